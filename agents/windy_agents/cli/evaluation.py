"""The `evaluate` command."""

import dataclasses
import os
from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
from typer import Argument, Option

from windy_agents.algorithms import catalog
from windy_agents.cli import options
from windy_agents.cli.options import make_count_option
from windy_agents.cli.output import print_csv, print_json, print_line, print_policy, print_table
from windy_agents.cli.parsing import parse_goal_states, parse_pairs
from windy_grid_gym.envs.factory import make_env
lazy from windy_agents.cli.agent_setup import load_agent
lazy from windy_agents.cli.reporting import check_plottable, get_report_fields, print_report, report_agent, write_plot
lazy from windy_agents.cli.table_evaluation import GreedyPolicy, TableEvaluator, is_table_file
lazy from windy_grid_gym.evaluation import policy_evaluator
lazy from windy_grid_gym.evaluation.task import Task, split_by_layout
lazy from windy_grid_gym.solvers.mdp import NotExactError

SUMMARY_COLUMNS = ("file", "agent", "start_value", "regret", "goal_probability", "expected_steps", "optimal")


def evaluate(
    world: options.World,
    files: Annotated[list[Path], Argument(help="Saved agents, and Q tables as .npy or CSV.")],
    agent_class: Annotated[
        str | None, Option("--agent", "-a", metavar="MODULE:CLASS", help="The class of a saved agent, if it is yours.")
    ] = None,
    env_keywords: options.EnvKeywords = None,
    discount: options.Discount = None,
    epsilon: Annotated[float, Option(help="Evaluate with this probability of a random action.")] = 0.0,
    horizon: options.Horizon = None,
    episodes: Annotated[int | None, make_count_option(2, "Episodes to sample if the env has no exact model.")] = None,
    goal_states: options.GoalStates = None,
    transfer: options.Transfer = False,
    plot: options.Plot = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
    csv: Annotated[bool, Option("--csv", help="Print a row for each file as CSV.")] = False,
) -> None:
    """Evaluate saved agents and Q tables against the optimum, exactly, within the env's time limit."""
    options.check_outputs(overwrite, image=plot)
    if json and csv:
        raise ValueError("pass --json or --csv, not both")
    if plot and (csv or len(files) > 1):
        raise ValueError(f"--plot takes exactly one file and no --csv, got {len(files)} files")
    if agent_class:
        catalog.get_agent_class(agent_class)  # imports the class, which loading needs
    env_kwargs = parse_pairs(env_keywords)
    keywords: dict[str, Any] = {"discount": discount, "epsilon": epsilon, "horizon": horizon}
    keywords |= parse_goal_states(goal_states)
    if csv or len(files) > 1:
        return _print_rows(_evaluate_files(files, world, env_kwargs, transfer, keywords, episodes), json, csv)
    if is_table_file(files[0]):
        return _report_table(files[0], make_env(world, **env_kwargs), keywords, plot, json)
    agent = load_agent(files[0], world, env_kwargs, transfer)
    if plot:
        check_plottable(agent.env)
    elif not episodes:
        _require_exact_model(agent.env)
    report_agent(agent, agent.env, {}, plot, json, episodes=episodes, **keywords)


def _require_exact_model(env: gym.Env) -> None:
    try:
        Task(env)
    except NotExactError as error:
        raise NotExactError(f"{error}. To estimate a saved agent's return by sampling, add --episodes N") from None


def _report_table(path: Path, env: gym.Env, keywords: dict[str, Any], plot: Path | None, json: bool) -> None:
    evaluator = TableEvaluator(env, **keywords)
    task = evaluator.task
    if plot:
        check_plottable(env)
    try:
        policy = evaluator.read_policy(path)
        (report,) = evaluator.evaluate_batch([policy.actions])
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    actions = policy.actions[: task.mdp.n_states]
    if task.world and not json:
        print_policy(task.world, actions)
    if plot:
        actions = split_by_layout(actions, task.mdp.period, len(task.layouts or ()))
        is_shared_by_layouts = actions.ndim == 2 and (actions == actions[0]).all()
        write_plot(plot, actions[0] if is_shared_by_layouts else actions, env)
    warning = {"warning": "; ".join(policy.notes)} if policy.notes else {}
    print_report({"agent": "Q table"} | get_report_fields(report) | warning, json)


def _evaluate_files(
    files: list[Path],
    world: str,
    env_kwargs: dict[str, Any],
    transfer: bool,
    keywords: dict[str, Any],
    episodes: int | None,
) -> list[dict[str, Any]]:
    """Return a row for each file. An error in the env or the options raises; one in a file goes into its row."""
    env = make_env(world, **env_kwargs)
    rows: list[dict[str, Any]] = [{"file": str(path)} for path in files]
    if not episodes:
        _require_exact_model(env)
    evaluator = TableEvaluator(env, **keywords) if not episodes or any(map(is_table_file, files)) else None
    policies: dict[int, GreedyPolicy] = {}
    for index, (path, row) in enumerate(zip(files, rows, strict=True)):
        try:
            if evaluator and is_table_file(path):
                policies[index] = evaluator.read_policy(path)
                row |= {"agent": "Q table", "warning": "; ".join(policies[index].notes) or None}
            else:
                agent = load_agent(path, world, env_kwargs, transfer)
                row |= {"agent": type(agent).__name__, "steps": agent.num_timesteps}
                row |= get_report_fields(policy_evaluator.evaluate(agent.env, agent, episodes=episodes, **keywords))
        except Exception as error:  # a user's agent class may raise anything
            row["error"] = str(error) or type(error).__name__
    reports = evaluator.evaluate_policies([policy.actions for policy in policies.values()]) if evaluator else []
    for index, report in zip(policies, reports, strict=True):
        rows[index] |= {"error": str(report)} if isinstance(report, Exception) else get_report_fields(report)
    report_keys = [field.name for field in dataclasses.fields(policy_evaluator.Report)]
    columns = ["file", "agent", "steps", *report_keys, "optimal", "limit_binds", "note", "warning", "error"]
    return [{column: row.get(column) for column in columns} for row in rows]


def _print_rows(rows: list[dict[str, Any]], json: bool, csv: bool) -> None:
    """Print all rows, then raise if any file failed, so that the exit status is not 0."""
    if json:
        print_json(rows)
    elif csv:
        print_csv([row | {"file": _format_path_as_text(row["file"])} for row in rows])
    else:
        optional_columns = ("standard_error", "warning", "error")
        columns = [*SUMMARY_COLUMNS, *(key for key in optional_columns if any(row[key] for row in rows))]
        evaluated_row = next((row for row in rows if not row["error"]), None)
        title = f"optimal value {evaluated_row['optimal_value']:.8g}" if evaluated_row else "no results"
        print_table(title, [{key.replace("_", " "): _format_cell(row[key]) for key in columns} for row in rows])
        if evaluated_row and evaluated_row["note"]:
            print_line(evaluated_row["note"])
    if failure_count := sum(bool(row["error"]) for row in rows):
        raise ValueError(f"{failure_count} of {len(rows)} files could not be evaluated")


def _format_path_as_text(path: str) -> str:
    """Return an equivalent path that a spreadsheet cannot take for a formula, a number or a date."""
    is_text = Path(path).is_absolute() or (path[0].isalnum() and Path(path).suffix[1:].isalpha())
    return path if is_text else os.path.join(os.curdir, path)


def _format_cell(cell: object) -> str:
    return "" if cell is None else f"{cell:.6g}" if isinstance(cell, float) else str(cell)
