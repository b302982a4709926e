"""Plots of policies, values and episodes on a world's map."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from windy_agents.core.formatting import format_compact
from windy_agents.plots.canvas import BLUE, MAX_SIDE_FOR_ACTION_LABELS, RED, MapCanvas
from windy_agents.plots.map_sources import SourceValues
from windy_agents.plots.rollouts import run_episode
from windy_grid_gym.evaluation.task import EnvLike
from windy_grid_gym.render import sprites

MAX_ACTION_VALUE_CELLS = 250_000
SLIDE_WIDTH = 12.8  # inches
GRAY = "#8a929e"


def policy(env: EnvLike, source: Any = None, *, phase: int = 0, ax: Axes | None = None) -> Figure:
    """Draw an arrow for each action that ties for best, and a dot for staying.

    Args:
        env: A gridworld with one map, as an env, a `World` or an id.
        source: A `Solution`, an array of action values, or any policy without memory that `evaluate` takes. By
            default the optimal solution.
        phase: The step of the patrols' cycle to draw.
        ax: The axes to draw on. By default those of a new figure.

    Returns:
        The figure.

    Raises:
        TypeError, ValueError: `env` has no single map, `source` does not fit it, or `phase` is out of range.
    """
    canvas = MapCanvas(env, phase, ax, "Optimal policy" if source is None else "Policy")
    canvas.draw_actions(canvas.mask_best_actions(source), sprites.FOREGROUND)
    return canvas.ax.figure


def versus_optimal(env: EnvLike, source: Any, *, phase: int = 0, ax: Axes | None = None) -> Figure:
    """Draw the greedy actions, colored by whether they are optimal, and the optimal actions where they are not.

    Args:
        env, source, phase, ax: As for `policy`, which also lists the errors.

    Returns:
        The figure.
    """
    canvas = MapCanvas(env, phase, ax, "Learned against optimal")
    is_greedy = np.eye(canvas.model.n_actions, dtype=bool)[canvas.index_by_state(canvas.read_greedy_actions(source))]
    is_optimal = canvas.mask_best_actions(None)
    is_suboptimal = is_greedy & ~is_optimal
    layers = {
        "optimal": (is_greedy & is_optimal, BLUE, 0.045),
        "not optimal": (is_suboptimal, RED, 0.09),
        "would be optimal": (is_optimal & is_suboptimal.any(axis=1, keepdims=True), GRAY, 0.02),
    }
    for layer in layers.values():
        canvas.draw_actions(*layer)
    handles = [Line2D([], [], color=color, linewidth=45 * width) for _, color, width in layers.values()]
    canvas.add_legend(handles, list(layers))
    return canvas.ax.figure


def values(env: EnvLike, source: Any = None, *, phase: int = 0, ax: Axes | None = None) -> Figure:
    """Draw a heat map of each state's highest action value, or of a policy's expected return.

    Args:
        env, phase, ax: As for `policy`, which also lists the errors.
        source: As for `policy`, or an array with a value for each state. An array whose entries are all actions is a
            policy, unless it has only the floats 0 and 1.

    Returns:
        The figure.
    """
    canvas = MapCanvas(env, phase, ax, "Optimal values" if source is None else "Values")
    state_values = np.ravel(source) if _is_value_array(canvas, source) else _read_values(canvas, source).state_values
    canvas.draw_heat_map(state_values, "value", Normalize())
    return canvas.ax.figure


def visits(env: EnvLike, agent: Any, *, phase: int | None = None, ax: Axes | None = None) -> Figure:
    """Draw a heat map of how often an agent acted in each cell while learning.

    Args:
        env, ax: As for `policy`.
        agent: An agent of this package that learned on `env`, or an array with a count for each state.
        phase: The step of the patrols' cycle to count. By default all phases together.

    Returns:
        The figure.

    Raises:
        ValueError: `agent` does not have a count for each state.
    """
    canvas = MapCanvas(env, phase or 0, ax, "Visits")
    counts = np.asarray(getattr(agent, "visits", agent))
    if counts.shape != (canvas.model.n_states,):
        raise ValueError(
            f"agent must be one of our agents that learned on this world, or {canvas.model.n_states} counts, "
            f"got {type(agent).__name__} with counts of shape {counts.shape}"
        )
    if phase is None:
        counts = counts.reshape(canvas.model.phase_count, -1).sum(axis=0)
        canvas.ax.set_title("Visits")
    canvas.draw_heat_map(counts, "visits", LogNorm(1, max(10, counts.max())))
    return canvas.ax.figure


def action_values(env: EnvLike, source: Any = None, *, phase: int = 0, ax: Axes | None = None) -> Figure:
    """Split each cell into a patch for each action, on the side to which it moves. The highest values are in bold.

    Args:
        env, source, phase, ax: As for `policy`, which also lists the errors. The map has at most 250,000 cells.

    Returns:
        The figure.
    """
    canvas = MapCanvas(env, phase, ax, "Optimal action values" if source is None else "Action values", SLIDE_WIDTH)
    model, world = canvas.model, canvas.world
    if model.cell_count > MAX_ACTION_VALUE_CELLS:
        raise ValueError(
            f"env must have at most {MAX_ACTION_VALUE_CELLS:,} cells, got {model.cell_count:,}; plot values instead"
        )
    cells = np.flatnonzero(model.is_decision_state[canvas.states])
    q = _read_values(canvas, source).action_values[canvas.states[cells]]
    centers = np.column_stack(np.divmod(cells, world.width))
    corner_offsets = np.array([_compute_patch_corners(move, model.n_actions) for move in model.moves])
    corners = (centers[:, None, None] + corner_offsets).reshape(-1, 4, 2)[..., ::-1]
    patches = PolyCollection(corners, array=np.ma.masked_invalid(q.ravel()), cmap="cividis", zorder=2)
    canvas.add_color_bar(canvas.ax.add_collection(patches), "action value")
    canvas.label_tiles(row_offset=-0.175)  # between two rows of numbers
    patches.set(edgecolor="white", linewidth=2 / canvas.side)
    grid_style = {"color": "white", "linewidth": min(2.5, 30 / canvas.side), "zorder": 3}
    canvas.ax.hlines(np.arange(world.height) - 0.5, *canvas.extent[:2], **grid_style)
    canvas.ax.vlines(np.arange(world.width) - 0.5, *canvas.extent[2:], **grid_style)
    if canvas.side <= MAX_SIDE_FOR_ACTION_LABELS:
        _label_action_values(canvas, q, centers, patches.norm)
    return canvas.ax.figure


def path(env: EnvLike, source: Any = None, *, seed: int = 0, phase: int = 0, ax: Axes | None = None) -> Figure:
    """Draw one greedy episode: each move, and then the push by wind, slip, cliff or jump.

    Args:
        env, source, ax: As for `policy`, which also lists the errors.
        seed: The seed of the episode.
        phase: The step of the patrols' cycle at which the episode starts.

    Returns:
        The figure.
    """
    canvas = MapCanvas(env, phase, ax, "")
    states, actions = run_episode(canvas.env, canvas.read_episode_policy(source), seed, phase, canvas.task.time_limit)
    cells, targets = canvas.trace_episode(states, actions)
    for starts, ends, color, width in [(cells[:-1], targets, BLUE, 0.07), (targets, cells[1:], RED, 0.035)]:
        segments = np.unique(np.hstack([starts, ends - starts])[(starts != ends).any(axis=1)], axis=0)
        if len(segments):
            head_size = np.array([0.24, 0.26, 0.22]) / width
            canvas.draw_arrows(segments[:, :2], segments[:, 2:], color, width * max(1, canvas.side / 20), head_size)
    is_goal_state = canvas.model.is_goal_state
    outcome = "to the goal" if is_goal_state[states[-1]] else "without reaching the goal"
    canvas.ax.set_title(f"{len(actions)} steps {outcome}" if is_goal_state.any() else f"{len(actions)} steps")
    canvas.add_legend([Line2D([], [], color=BLUE, linewidth=3), Line2D([], [], color=RED)], ["move", "push"])
    return canvas.ax.figure


def _read_values(canvas: MapCanvas, source: Any) -> SourceValues:
    """Read the source's values, and say in the title if they come from policy evaluation."""
    source_values = canvas.read_values(source)
    if source_values.is_computed:
        canvas.ax.set_title(f"{canvas.ax.get_title()} under the policy")
    return source_values


def _is_value_array(canvas: MapCanvas, source: Any) -> bool:
    """Return whether `source` has a value for each state, as opposed to an action for each state."""
    model = canvas.model
    shapes = [(model.n_states,), canvas.world.grid.shape] if model.phase_count == 1 else [(model.n_states,)]
    if not (isinstance(source, np.ndarray | list) and np.shape(source) in shapes):
        return False
    entries = np.ravel(source)
    has_only_actions = np.isin(entries[model.is_decision_state], range(model.n_actions)).all()
    return not (has_only_actions and (entries.dtype.kind in "iu" or entries.max() > 1))


def _label_action_values(canvas: MapCanvas, q: np.ndarray, centers: np.ndarray, norm: Any) -> None:
    action_count = canvas.model.n_actions
    texts = [format_compact(value) for value in q.flat]
    is_best = np.isclose(q, q.max(axis=1, keepdims=True), rtol=1e-10, atol=0)
    label_width, spacing = (0.42, (0.36, 0.28)) if action_count == 4 else (0.32, (1 / 3, 1 / 3))  # in cells
    font_size = min(0.2, label_width / (0.61 * max(map(len, texts))))
    positions = centers[:, None] + np.array(canvas.model.moves) * spacing
    canvas.move_patrols(*((1 / 6, -1 / 6, 0.09) if action_count >= 8 else (0.36, -0.33, 0.14)))
    for (row, col), value, text, is_bold in zip(positions.reshape(-1, 2), q.flat, texts, is_best.flat, strict=True):
        weight, cell_fraction = ("bold", 0.92 * font_size) if is_bold else (None, font_size)
        canvas.label_value(row, col, value, norm, text, cell_fraction, weight=weight)


def _compute_patch_corners(move: tuple[int, int], action_count: int) -> np.ndarray:
    """Return four `(row, col)` offsets: a ninth of the cell if there are diagonal moves, and otherwise a wedge."""
    forward, sideways = np.array(move), np.array(move[::-1])
    if action_count >= 8 or not forward.any():
        return (forward + np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)]) / 2) / 3
    inner_radius = 1 / 6 if action_count == 5 else 0
    left, right = forward - sideways, forward + sideways
    return np.array([left / 2, right / 2, right * inner_radius, left * inner_radius])
