"""Evaluate one policy, print its report and plot it, for `train` and `evaluate`."""

import math
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

from windy_agents.base.base_agent import BaseAgent
from windy_agents.cli.output import print_fields, print_json, print_line, print_policy, save_figure, write_panels
from windy_grid_gym.envs.grid_env import GridEnv
from windy_grid_gym.evaluation.policies import PolicyAdapter
from windy_grid_gym.evaluation.policy_evaluator import evaluate
from windy_grid_gym.evaluation.report import Report
from windy_grid_gym.evaluation.task import Task, make_grid_task
from windy_grid_gym.solvers.mdp import NotExactError
from windy_grid_gym.validation import InputError
lazy from windy_agents import plots
lazy from windy_agents.plots.map_sources import SourceReader


def report_agent(
    agent: Any, env: gym.Env, extra_fields: dict[str, Any], plot: Path | None, json: bool, **options: Any
) -> None:
    """Evaluate `agent` on `env` and print the result. `options` are keywords of `evaluate`."""
    is_builtin = isinstance(agent, BaseAgent)
    counters = {"steps": agent.num_timesteps, "episodes": agent.num_episodes} if is_builtin else {}
    fields = {"agent": type(agent).__name__} | counters | extra_fields
    if is_builtin and agent.num_episodes:
        fields["mean_return_of_last_100"] = float(agent.history.returns[-100:].mean())
    try:
        task = Task(env)
    except (NotExactError, InputError) as error:  # InputError is for too many layouts
        if options.get("episodes"):
            fields |= get_report_fields(evaluate(env, agent, **options))
        else:
            fields["no_grade" if json else "not_evaluated"] = str(error)
    else:
        fields |= get_report_fields(evaluate(env, agent, **options))
        if task.world and not json and (actions := PolicyAdapter(task, agent).build_table()) is not None:
            print_policy(task.world, actions[: task.mdp.n_states])
    if plot:
        write_plot(plot, agent, env)
    if is_builtin and json:
        fields |= {"seed": agent.seed, "settings": agent.settings}
    print_report(fields, json)


def get_report_fields(report: Report) -> dict[str, Any]:
    return asdict(report) | {"optimal": report.optimal, "limit_binds": report.limit_binds, "note": report.note}


def print_report(fields: dict[str, Any], json: bool) -> None:
    """Print all fields as JSON, or the main ones as text with the note on the time limit below them."""
    if json:
        return print_json(fields)
    hidden_keys = {"exact", "stationary_value", "limit_binds", "note"}
    if fields.get("exact"):
        hidden_keys.add("standard_error")
    if math.isnan(fields.get("optimal_value", 0)):
        hidden_keys |= {"optimal_value", "regret", "relative_regret", "optimal"}
    print_fields({key: value for key, value in fields.items() if key not in hidden_keys})
    if fields.get("note"):
        print_line(fields["note"])


def check_plottable(env: gym.Env) -> None:
    """Raise unless `env` has layouts or a single map."""
    if not _has_layouts(env):
        make_grid_task(env)


def write_plot(path: Path, policy: Any, env: gym.Env) -> None:
    if _has_layouts(env):
        return save_figure(plots.paths(env, policy), path, dpi=80)
    has_history = isinstance(policy, BaseAgent)
    first_panel = partial(plots.learning_curve, policy) if has_history else partial(plots.policy, env, policy)
    has_table = not SourceReader(env, 0).requires_rollout(policy)
    map_plots = (plots.path, plots.versus_optimal, plots.values) if has_table else (plots.path,)
    map_panels = [partial(plot, env, policy) for plot in map_plots]
    write_panels(path, first_panel, *map_panels)


def _has_layouts(env: gym.Env) -> bool:
    return isinstance(env.unwrapped, GridEnv) and bool(env.unwrapped.layouts)
