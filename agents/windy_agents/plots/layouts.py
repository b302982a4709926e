"""A plot of one policy on several of an env's layouts."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
lazy from matplotlib import pyplot

from windy_agents.plots.axes import NotebookFigure
from windy_agents.plots.canvas import BLUE, RED, MapCanvas
from windy_agents.plots.rollouts import run_episode
from windy_grid_gym import GridEnv, validation
from windy_grid_gym.envs.wrapper_inspection import is_passive_wrapper, list_layers

MAX_COLUMNS = 4
MAX_STARTS = 4  # on each layout


def paths(env: gym.Env, source: Any = None, *, count: int = 8) -> Figure:
    """Draw greedy episodes on several layouts, each from up to four distant starts.

    Args:
        env: An env with `layouts=`, without a wrapper that changes its behavior.
        source: As for `policy`.
        count: The number of layouts to draw, from the first. At most 100.

    Returns:
        A new figure, with axes for each layout.

    Raises:
        TypeError: `env` has no layouts, or has such a wrapper.
    """
    grid = getattr(env, "unwrapped", None)
    if not (isinstance(grid, GridEnv) and grid.layouts and all(map(is_passive_wrapper, list_layers(env)[:-1]))):
        raise TypeError(
            f"paths needs an env with layouts= and no wrapper that changes it, got {env}; for one map, use path"
        )
    names = grid.layouts.names[: validation.validate_int("count", count, 1, 100)]
    column_count = min(MAX_COLUMNS, len(names))
    row_count = math.ceil(len(names) / MAX_COLUMNS)
    figure = pyplot.figure(
        figsize=(3.2 * column_count, 4 * row_count), layout="constrained", FigureClass=NotebookFigure
    )
    for index, name in enumerate(names, 1):
        layout_env = GridEnv(grid.layouts[name], **grid.observation_config._asdict())
        canvas = MapCanvas(layout_env, 0, figure.add_subplot(row_count, column_count, index), "")
        successes = _draw_episodes(canvas, source)
        canvas.ax.set_title(f"Layout {name}: {sum(successes)} of {len(successes)} reach the goal", fontsize="medium")
    return figure


def _draw_episodes(canvas: MapCanvas, source: Any) -> list[bool]:
    """Return whether each drawn episode reaches the goal."""
    policy = canvas.read_episode_policy(source)
    successes = []
    for index, start_state in enumerate(_select_distant_starts(canvas)):
        states, actions = run_episode(canvas.env, policy, start_state=start_state)
        successes.append(bool(canvas.model.is_goal_state[states[-1]]))
        cells, targets = canvas.trace_episode(states, actions)
        vertices = np.insert(cells, np.arange(1, len(cells)), targets, axis=0)
        rows, cols = vertices.T + 0.12 * (index - (MAX_STARTS - 1) / 2)  # offset, so that the paths do not overlap
        canvas.ax.plot(cols, rows, "o-", color=BLUE if successes[-1] else RED, markevery=[0], linewidth=2, zorder=5)
    return successes


def _select_distant_starts(canvas: MapCanvas) -> list[int]:
    """Select each start as the farthest from the first goal and from the starts before it."""
    model = canvas.model
    goals = np.flatnonzero(model.is_goal_state[: model.cell_count])
    cells = np.column_stack(np.divmod(model.starts, canvas.world.width))
    distances = abs(cells - model.get_cell(goals[0])).sum(axis=1) if len(goals) else np.full(len(cells), np.inf)
    selected_starts = []
    for _ in range(min(MAX_STARTS, len(cells))):
        index = distances.argmax()
        selected_starts.append(int(model.starts[index]))
        distances = np.minimum(distances, abs(cells - cells[index]).sum(axis=1))
    return selected_starts
