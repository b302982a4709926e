"""Run an experiment from its arguments to its report."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from windy_agents.experiments import backends, store
from windy_agents.experiments.config import ExperimentConfig, build_experiment_config
from windy_agents.experiments.results import Results
from windy_agents.experiments.scheduling import run_missing_seeds
from windy_grid_gym import validation
lazy from windy_agents.study.report import write_report


def run(
    agents: Any,
    envs: Any,
    settings: Mapping[str, Any] | None = None,
    *,
    seeds: int | Iterable[int] = 10,
    steps: int | None = None,
    episodes: int | None = None,
    checkpoints: int | Iterable[int] = 20,
    env_kwargs: Mapping[str, Any] | None = None,
    env_sweep: Mapping[str, Any] | None = None,
    grade_on: Any = None,
    evaluation_episodes: int | None = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    report: bool = True,
    keep_agents: bool = False,
    n_jobs: int = -1,
    scheduler: str | None = None,
    progress: bool = False,
    **unknown_keywords: object,
) -> Results:
    """Train and evaluate every agent on every env, with every combination of settings and every seed.

    Args:
        agents: An agent as `Entrant.agent` takes it, an `Entrant`, or a list of those.
        envs: An id, a world file, a map, a `World`, an env with its wrappers, a function that makes an env, or a
            list of those.
        settings: For each agent setting to sweep, the list of its values.
        seeds: The seeds, or their count, which starts at 0.
        steps: The length of a run. By default each agent's budget.
        episodes: The length of a run in episodes, instead of `steps`.
        checkpoints: The steps or episodes at which to evaluate, or their count. A count is spaced evenly over
            `steps` or `episodes`, and geometrically over a budget.
        env_kwargs: Keywords for `gym.make`, or for the function that makes the env.
        env_sweep: For each env keyword to sweep, the list of its values.
        grade_on: The evaluation env, or a list of several. Each is a dict of changes to `env_kwargs`, such as other
            `layouts`, or anything that `envs` takes. `{}` is the training env, which is the default.
        evaluation_episodes: The episodes to sample at each checkpoint where exact evaluation is impossible. By
            default 20. With 0, such an env is not evaluated.
        out: The output directory. Its stored runs are reused, and new seeds and agents are added to it.
        overwrite: Whether to delete the results in `out` first.
        report: Whether to write the CSV files, the figures and the HTML page, for all runs in `out`.
        keep_agents: Whether to store each final agent, for `Results.load_agent`.
        n_jobs: The number of local workers, as in joblib. By default one for each core.
        scheduler: The address of a Dask scheduler, whose workers replace the local ones.
        progress: Whether to show a progress bar.

    Returns:
        The results of exactly the requested runs. A run that raised is listed in `Results.failures`.

    Raises:
        ValueError, TypeError: An argument is invalid. Nothing has been written.
        FileExistsError: `out` holds results that cannot be extended, or another experiment is running in it.
    """
    if unknown_keywords:
        key = min(unknown_keywords)
        raise TypeError(f"run has no parameter {key}; pass an agent's setting as settings={{{key!r}: [...]}}")
    experiment = build_experiment_config(
        agents, envs, settings, seeds=seeds, steps=steps, episodes=episodes, checkpoints=checkpoints,
        env_kwargs=env_kwargs, env_sweep=env_sweep, grade_on=grade_on, evaluation_episodes=evaluation_episodes,
    )  # fmt: skip
    return execute_experiment(
        experiment, out=out, overwrite=overwrite, report=report, keep_agents=keep_agents, n_jobs=n_jobs,
        scheduler=scheduler, progress=progress,
    )  # fmt: skip


def execute_experiment(
    experiment: ExperimentConfig,
    *,
    out: str | PathLike[str] | None,
    overwrite: bool,
    report: bool,
    keep_agents: bool,
    n_jobs: int,
    scheduler: str | None,
    progress: bool,
) -> Results:
    """Run a validated experiment. `run` describes the keywords."""
    overwrite = validation.validate_bool("overwrite", overwrite)
    report = validation.validate_bool("report", report)
    keep_agents = validation.validate_bool("keep_agents", keep_agents)
    if not validation.validate_int("n_jobs", n_jobs):
        raise ValueError("n_jobs (--jobs) must be a number of workers, or -1 for all cores, got 0")
    # Connect first, so that nothing is overwritten for an experiment that cannot start.
    with backends.connect_client(scheduler) as client:
        if out is None:
            results = Results(store.create_record(experiment.record))
            run_missing_seeds(results, experiment, keep_agents, n_jobs, client, progress)
            return results
        directory = Path(out)
        with store.lock_directory(directory, report, keep_agents):
            record, all_series = store.prepare_directory(directory, experiment, overwrite, report, keep_agents)
            results = Results(record, all_series, directory)
            run_missing_seeds(results, experiment, keep_agents, n_jobs, client, progress)
            if report:
                write_report(Results.load(directory), directory)
    return results
