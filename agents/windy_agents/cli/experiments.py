"""The `compare` and `sweep` commands."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from windy_agents.cli import options
from windy_agents.cli.options import make_count_option
from windy_agents.cli.output import print_json, print_line, print_table, warn_of_avoided_goals
from windy_agents.cli.parsing import ENV_PREFIX, parse_choices, parse_keyword_list, parse_pairs
lazy from windy_agents.core.fingerprint import compute_digest
lazy from windy_agents.experiments.config import Entrant, ExperimentConfig, build_experiment_config
lazy from windy_agents.experiments.results import Results
lazy from windy_agents.experiments.series import TRAINING_ENV_LABEL, group_series
lazy from windy_agents.experiments.tables import build_comparison_tables, build_summary_tables, list_notes
lazy from windy_agents.study.runner import execute_experiment

DEFAULT_AGENTS = ("sarsa", "deep-sarsa", "deep-sarsa-tuned", "dqn")
AGENT_HELP = f"{options.AGENT_HELP} Repeat for more."
Seeds = Annotated[int, make_count_option(1, "The number of seeds.")]
FirstSeed = Annotated[int, make_count_option(0, "The first seed. DQN was tuned on seeds 0 to 11.")]
Checkpoints = Annotated[int, make_count_option(1, "The number of evaluations of each run.")]
Out = Annotated[Path | None, Option(help="The output directory. By default results/COMMAND-DIGEST.")]
Jobs = Annotated[int, Option("--jobs", "-j", help="The number of workers; -1 for all cores.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")]
EvaluationEnvs = Annotated[
    list[str] | None,
    Option(
        "--evaluation-env",
        metavar="KEYWORDS",
        help='Changes to --env, such as "size=32 layouts=900:920"; or "training", an id or a file. Repeat for more.',
    ),
]
EvaluationEpisodes = Annotated[
    int | None, make_count_option(0, "Episodes to sample if the env has no exact model. By default 20.")
]
KeepAgents = Annotated[bool, Option("--keep-agents", help="Store each final agent in the output directory.")]


def compare(
    worlds: Annotated[
        list[str] | None,
        Argument(metavar="[WORLD]...", help="Ids or world files. By default WindyGrid-v0 and MovingObstacleGrid-v0."),
    ] = None,
    agents: Annotated[
        list[str] | None, Option("--agent", "-a", help=f"{AGENT_HELP} By default {', '.join(DEFAULT_AGENTS)}.")
    ] = None,
    seeds: Seeds = 3,
    first_seed: FirstSeed = 100,
    steps: options.Steps = None,
    episodes: options.Episodes = None,
    checkpoints: Checkpoints = 40,
    settings: options.Settings = None,
    env_keywords: options.EnvKeywords = None,
    grade_on: options.GradeOn = None,
    evaluation_envs: EvaluationEnvs = None,
    evaluation_episodes: EvaluationEpisodes = None,
    keep_agents: KeepAgents = False,
    out: Out = None,
    overwrite: options.Overwrite = False,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    json: options.Json = False,
) -> None:
    """Train several agents on many seeds, and write tables, curves and a report. An interrupted run resumes."""
    experiment = build_experiment_config(
        [Entrant(agent, settings=parse_pairs(settings)) for agent in agents or DEFAULT_AGENTS],
        worlds or ["WindyGrid-v0", "MovingObstacleGrid-v0"],
        seeds=range(first_seed, first_seed + seeds),
        steps=steps,
        episodes=episodes,
        checkpoints=checkpoints,
        env_kwargs=parse_pairs(env_keywords),
        grade_on=_parse_evaluation_envs(grade_on, evaluation_envs),
        evaluation_episodes=evaluation_episodes,
    )
    results = _run_experiment(
        experiment, "compare", out, overwrite=overwrite, keep_agents=keep_agents, n_jobs=jobs, scheduler=scheduler
    )
    _print_results(results, json, shows_comparisons=True)


def sweep(
    worlds: Annotated[list[str], Argument(metavar="WORLD...", help="Ids or world files.")],
    over: Annotated[
        list[str],
        Option(metavar="KEY=A,B,...", help="Values to try for a setting, or for env.KEYWORD. Repeat for a grid."),
    ],
    agents: Annotated[list[str] | None, Option("--agent", "-a", help=f"{AGENT_HELP} By default sarsa.")] = None,
    seeds: Seeds = 30,
    first_seed: FirstSeed = 100,
    steps: options.Steps = None,
    episodes: options.Episodes = None,
    checkpoints: Checkpoints = 20,
    settings: options.Settings = None,
    env_keywords: options.EnvKeywords = None,
    grade_on: options.GradeOn = None,
    evaluation_envs: EvaluationEnvs = None,
    evaluation_episodes: EvaluationEpisodes = None,
    keep_agents: KeepAgents = False,
    out: Out = None,
    overwrite: options.Overwrite = False,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    json: options.Json = False,
) -> None:
    """Try every combination of some settings on many seeds. An interrupted run resumes."""
    grid = parse_choices(over)
    experiment = build_experiment_config(
        [Entrant(agent, settings=parse_pairs(settings)) for agent in agents or ["sarsa"]],
        worlds,
        {key: values for key, values in grid.items() if not key.startswith(ENV_PREFIX)},
        seeds=range(first_seed, first_seed + seeds),
        steps=steps,
        episodes=episodes,
        checkpoints=checkpoints,
        env_kwargs=parse_pairs(env_keywords),
        env_sweep={key.removeprefix(ENV_PREFIX): values for key, values in grid.items() if key.startswith(ENV_PREFIX)},
        grade_on=_parse_evaluation_envs(grade_on, evaluation_envs),
        evaluation_episodes=evaluation_episodes,
    )
    results = _run_experiment(
        experiment, "sweep", out, overwrite=overwrite, keep_agents=keep_agents, n_jobs=jobs, scheduler=scheduler
    )
    _print_results(results, json, shows_comparisons=False)


def _parse_evaluation_envs(grade_on: list[str] | None, evaluation_envs: list[str] | None) -> list[Any]:
    """All `--grade-on` options together describe one env, and each `--evaluation-env` describes another."""
    entries: list[Any] = [parse_pairs(grade_on)] if grade_on or not evaluation_envs else []
    for text in evaluation_envs or []:
        entries.append({} if text == TRAINING_ENV_LABEL else parse_keyword_list(text) if "=" in text else text)
    return entries


def _run_experiment(experiment: ExperimentConfig, command: str, out: Path | None, **execution_options: Any) -> Results:
    for config in {config.record["env"]: config for config in experiment.run_configs}.values():
        if config.record["world"] or "layouts" in config.record["env_kwargs"]:
            warn_of_avoided_goals(config.env.make())
    directory = out.expanduser() if out else Path("results", f"{command}-{compute_digest(experiment.record)[:8]}")
    return execute_experiment(experiment, out=directory, report=True, progress=True, **execution_options)


def _print_results(results: Results, json: bool, shows_comparisons: bool) -> None:
    """Print the summary, and exit with status 1 if a run failed."""
    if json:
        print_json({"folder": str(results.directory), "summary": results.summary(), "failures": results.failures})
    else:
        for env, group in group_series(results, "env").items():
            comparisons = build_comparison_tables(group) if shows_comparisons else []
            for title, rows in build_summary_tables(group) + comparisons:
                print_table(f"{env}: {title}", rows)
            print_line("".join(f"{note}\n" for note in list_notes(group)))
        print_line(f"Curves and policies: {Path(results.directory or '', 'report.html')}")
    if results.failures:
        first_failure = "{agent} on {env}, seed {seed}: {error}".format(**results.failures[0])
        print(f"windy-grid: {len(results.failures)} runs failed, first {first_failure}", file=sys.stderr)
        raise Exit(1)
