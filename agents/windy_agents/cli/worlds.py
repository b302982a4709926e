"""The `list`, `show`, `solve` and `play` commands."""

import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import gymnasium as gym
import numpy as np
import typer
from typer import Option

from windy_agents.algorithms.catalog import AGENTS
from windy_agents.cli import options
from windy_agents.cli.options import make_count_option, make_file_option
from windy_agents.cli.output import (
    print_fields,
    print_json,
    print_line,
    print_policy,
    print_table,
    write_image,
    write_panels,
)
from windy_agents.cli.parsing import parse_pairs
from windy_grid_gym import IDS, validation
from windy_grid_gym.envs.factory import make_env
from windy_grid_gym.envs.grid_env import GridEnv
from windy_grid_gym.render.text import ANY_ACTION, render_text
lazy from windy_agents import plots
lazy from windy_grid_gym.evaluation import solving
lazy from windy_grid_gym.evaluation.goal_avoidance import describe_timeout_risk, why_goals_are_avoided
lazy from windy_grid_gym.evaluation.task import make_grid_task
lazy from windy_grid_gym.render.image import WorldImage

# The letter for each arrow key's escape sequence, on Unix and on Windows
ARROW_KEYS = frozendict(
    (prefix + code, key)
    for prefixes, codes in [(["\x1b[", "\x1bO"], "ABDC"), (["\xe0", "\x00"], "HPKM")]
    for prefix in prefixes
    for code, key in zip(codes, "wsad", strict=True)
)
CLEAR_SCREEN = "\x1b[H\x1b[2J"


def list_catalog(json: options.Json = False) -> None:
    """List the built-in worlds and the agents."""
    listing = {
        "worlds": [{"id": name, "summary": summary} for name, (_, _, summary) in IDS.items()],
        "agents": [{"name": name, "summary": preset.summary} for name, preset in AGENTS.items()],
    }
    if json:
        return print_json(listing)
    for title, rows in listing.items():
        print_table(title.title(), rows)


def show(
    world: options.World,
    env_keywords: options.EnvKeywords = None,
    picture: Annotated[Path | None, make_file_option("Write an image to this .png, .svg or .pdf file.")] = None,
    save: Annotated[Path | None, make_file_option("Write the world to this file, which you can edit.")] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Show a world's map and rules."""
    options.check_outputs(overwrite, save, image=picture)
    grid_world = _unwrap_grid(make_env(world, **parse_pairs(env_keywords))).world
    if picture:
        write_image(picture, WorldImage(grid_world).draw_image(grid_world.model.starts[0]))
    if save:
        grid_world.save(save)
    if json:
        keys = ("name", "moves", "gusts", "slip", "discount", "time_limit", "cut_corners", "map", "wind", "row_wind")
        fields = {key: getattr(grid_world, key) for key in keys} | {"states": grid_world.model.n_states}
        return print_json(fields | {"tiles": {}, "patrols": []} | grid_world.to_fields())
    print_line(render_text(grid_world))
    print_fields({"name": grid_world.name} | grid_world.describe_rules())


def solve(
    world: options.World,
    env_keywords: options.EnvKeywords = None,
    discount: options.Discount = None,
    epsilon: Annotated[float, Option(help="Optimize with this probability of a random action.")] = 0.0,
    horizon: options.Horizon = None,
    phase: Annotated[int, Option(min=0, help="The step of the patrols' cycle to show.")] = 0,
    values: Annotated[bool, Option("--values", help="Print the values as a grid.")] = False,
    sweeps: Annotated[int | None, make_count_option(1, "First show up to this many sweeps of value iteration.")] = None,
    plot: options.Plot = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Find the optimal policy and its values, exactly."""
    options.check_outputs(overwrite, image=plot)
    env = make_env(world, **parse_pairs(env_keywords))
    has_one_map = isinstance(env.unwrapped, GridEnv) and env.unwrapped.layouts is None
    grid = make_grid_task(env)[1] if plot or values or sweeps or has_one_map else None
    validation.validate_int("phase", phase, 0, grid.world.model.phase_count - 1 if grid else 0)
    solution = solving.solve(env, discount, epsilon=epsilon, horizon=horizon)
    has_horizon = horizon not in (None, np.inf)
    is_plain_optimum = not (has_horizon or epsilon)
    messages = {
        "warning": why_goals_are_avoided(env, discount, solution if is_plain_optimum else None),
        "note": describe_timeout_risk(env, discount, solution) if is_plain_optimum else None,
    }
    for message in filter(None, messages.values()):
        print(message, file=sys.stderr)
    iterates = solving.value_iteration(env, discount, epsilon=epsilon, sweeps=sweeps) if sweeps else iter(())
    if plot:
        write_panels(plot, *(partial(panel, env, solution, phase=phase) for panel in (plots.values, plots.policy)))
    if json:
        fields = {key: getattr(solution, key) for key in ("start_value", "values", "policy", "optimal_actions")}
        optional_fields = messages | {"sweeps": [iterate.values for iterate in iterates]}
        return print_json(fields | {key: value for key, value in optional_fields.items() if value})
    previous_values = np.zeros_like(solution.values)
    for sweep, iterate in enumerate(iterates, 1):
        largest_change = np.abs(iterate.values - previous_values).max()
        print_line(f"sweep {sweep}, largest change {largest_change:.3g}\n{iterate.grid(phase)}\n")
        previous_values = iterate.values
    if values:
        print_line(f"optimal values\n{solution.grid(phase)}\n")
    fields = {"start_value": solution.start_value}
    if grid:
        # Without a horizon, tied actions can differ in whether the episode ever ends.
        all_actions_tie = solution.optimal_actions.all(axis=1) & grid.world.model.is_decision_state & has_horizon
        print_policy(grid.world, np.where(all_actions_tie, ANY_ACTION, solution.policy), phase)
        fields |= {"+": "all actions tie"} if all_actions_tie.any() else {}
    elif solution.policy.ndim == 1:
        fields["policy"] = np.array2string(solution.policy, max_line_width=100)
    print_fields(fields)


def play(
    world: options.World,
    env_keywords: options.EnvKeywords = None,
    seed: Annotated[int | None, make_count_option(0, "The seed of the env.")] = None,
) -> None:
    """Play an episode by keyboard: arrows or W A S D, Q E Z C for diagonals, space to stay, X to quit."""
    env = make_env(world, **parse_pairs(env_keywords) | {"render_mode": "ansi"})
    grid = _unwrap_grid(env)
    action_by_key = {chr(key): action for (key,), action in grid.get_keys_to_action().items()}
    meanings = grid.get_action_meanings()
    key_help = "  ".join(f"{key.strip() or 'space'} {meanings[action]}" for key, action in action_by_key.items())

    def print_state(step_count: int, episode_return: float) -> None:
        prefix = CLEAR_SCREEN if sys.stdout.isatty() else ""
        print_line(f"{prefix}{env.render()}\nsteps {step_count}   return {episode_return:.6g}\n{key_help}  x quit")

    env.reset(seed=seed)
    episode_return = 0.0
    print_state(0, episode_return)
    for step, key in enumerate(key for key in _read_keys() if key in action_by_key):
        _, reward, terminated, truncated, _ = env.step(action_by_key[key])
        episode_return += grid.world.discount**step * float(reward)
        print_state(step + 1, episode_return)
        if terminated or truncated:
            is_success = terminated and grid.world.model.is_goal_state[grid.state]
            outcome = "You reached the goal" if is_success else "The episode is over"
            return print_line(f"{outcome}. The best expected return is {solving.solve(grid.world).start_value:.6g}.")


def _unwrap_grid(env: gym.Env) -> GridEnv:
    if not isinstance(env.unwrapped, GridEnv):
        raise TypeError(f"WORLD must be one of our gridworlds, which have a map, got {type(env.unwrapped).__name__}")
    return env.unwrapped


def _read_keys() -> Iterator[str]:
    """Yield each key until X or Escape. One read can return several keys, if they are held or typed quickly."""
    while text := typer.getchar() if sys.stdin.isatty() else sys.stdin.readline():
        for key in re.findall("|".join([*map(re.escape, ARROW_KEYS), "."]), text):
            if key in ("x", "X", "\x1b"):
                return
            yield ARROW_KEYS.get(key, key.lower())
