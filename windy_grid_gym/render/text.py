"""Text rendering for terminals."""

from itertools import chain, product

import numpy as np

from windy_grid_gym.mdp.world_arrays import MOVES, Cell
from windy_grid_gym.render.renderable import RenderableWorld, get_display_symbols, list_patrol_poses

MAX_MAP_VIEWPORT = 60  # rows or columns
MAX_VALUES_VIEWPORT = 20
ARROWS = frozendict(zip(MOVES, "↑↓←→↖↗↙↘·", strict=True))
PATROL_SYMBOLS = frozendict({(-1, 0): "^", (1, 0): "v", (0, -1): "<", (0, 1): ">", (0, 0): "*"})
ANY_ACTION = -1  # a policy entry for a state in which all actions tie, rendered as +


def render_text(
    world: RenderableWorld, state: int | None = None, policy: np.ndarray | None = None, phase: int = 0
) -> str:
    """Return the map and its wind. A large map is cropped around the agent, or else around the first start.

    Args:
        world: The world.
        state: The agent's state. It is rendered as `@`, or as `X` in a collision.
        policy: An action for each state, rendered as arrows instead of the patrols.
        phase: The patrol phase, if `state` is None.
    """
    model, arrays = world.model, world.arrays
    center = model.get_cell(model.starts[0] if state is None else state)
    phase = phase if state is None else state // model.cell_count
    symbols = arrays.symbols[0] if state is None else get_display_symbols(arrays)
    rows, cols = get_viewport(world, center, MAX_MAP_VIEWPORT)
    if policy is None:
        poses = list_patrol_poses(arrays, phase)
        overlay = {(row, col): PATROL_SYMBOLS[row_step, col_step] for row, col, row_step, col_step in poses}
    else:
        arrows = dict(enumerate(ARROWS[move] for move in model.moves)) | {ANY_ACTION: "+"}
        actions = _get_phase_grid(world, policy, phase)
        overlay = {cell: arrows[actions[cell]] for cell in product(rows, cols) if is_action_dependent(world, cell)}
    if state is not None:
        overlay[center] = "X" if policy is None and center in overlay else "@"
    table = [list(symbols[row, cols.start : cols.stop].tobytes().decode()) for row in rows]
    for (row, col), symbol in overlay.items():
        if row in rows and col in cols:
            table[row - rows.start][col - cols.start] = symbol
    return _format_table(world, table, rows, cols, separator=" ")


def render_values(world: RenderableWorld, values: np.ndarray, phase: int = 0, digits: int | None = None) -> str:
    """Return the map with the value of each decision state in `phase`, to `digits` decimals."""
    grid = _get_phase_grid(world, values, phase)
    is_decision_cell = _get_phase_grid(world, world.model.is_decision_state, phase)
    digits = choose_decimals(grid[is_decision_cell]) if digits is None else digits

    def format_cell(cell: Cell) -> str:
        return f"{grid[cell]:z.{digits}f}" if is_decision_cell[cell] else chr(world.arrays.symbols[0][cell])

    rows, cols = get_viewport(world, world.model.get_cell(world.model.starts[0]), MAX_VALUES_VIEWPORT)
    return _format_table(world, [[format_cell((row, col)) for col in cols] for row in rows], rows, cols, separator="  ")


def choose_decimals(values: np.ndarray) -> int:
    """Return the decimals that give the largest value three significant digits, or 0 if all values are integers."""
    finite_values = values[np.isfinite(values)]
    if np.allclose(finite_values, finite_values.round(), rtol=1e-9, atol=0):
        return 0
    return int(np.clip(3 - np.ceil(np.log10(np.abs(finite_values).max()) - 1e-9), 0, 8))


def is_action_dependent(world: RenderableWorld, cell: Cell) -> bool:
    """Return whether the action affects the transition from `cell`: it is no wall, terminal tile or jump tile."""
    symbol = chr(world.arrays.symbols[0][cell])
    effect = world.arrays.effects.get(symbol)
    return symbol != "#" and not (effect and (effect.ends or effect.jump))


def get_viewport(world: RenderableWorld, center: Cell, max_size: int) -> tuple[range, range]:
    """Return at most `max_size` rows and columns around `center`."""
    shape = world.arrays.symbols.shape[1:]
    top, left = (max(0, min(index - max_size // 2, size - max_size)) for index, size in zip(center, shape, strict=True))
    return range(top, min(top + max_size, shape[0])), range(left, min(left + max_size, shape[1]))


def describe_viewport(world: RenderableWorld, rows: range, cols: range) -> str:
    """Return a caption for a cropped map, or "" if the viewport is the whole map."""
    _, height, width = world.arrays.symbols.shape
    is_cropped = (len(rows), len(cols)) != (height, width)
    return f"rows {rows[0]}-{rows[-1]} and columns {cols[0]}-{cols[-1]} of {height}x{width}" if is_cropped else ""


def _get_phase_grid(world: RenderableWorld, by_state: np.ndarray, phase: int) -> np.ndarray:
    cell_count = world.model.cell_count
    return by_state[phase * cell_count : (phase + 1) * cell_count].reshape(world.arrays.symbols.shape[1:])


def _format_table(world: RenderableWorld, table: list[list[str]], rows: range, cols: range, separator: str) -> str:
    """Align the entries of `table`, with the column winds below it and the row winds to its right."""
    wind, row_wind = world.arrays.wind[0].tolist(), world.arrays.row_wind[0].tolist()
    if any(wind):
        table = [*table, list(map(str, wind[cols.start : cols.stop]))]
    if (entry_width := max(map(len, chain(*table)))) > 1:
        table = [[entry.rjust(entry_width) for entry in entries] for entries in table]
    lines = list(map(separator.join, table))
    if any(row_wind):
        lines[: len(rows)] = [f"{line}  {row_wind[row]}" for line, row in zip(lines, rows, strict=False)]
    return "\n".join(filter(None, [*lines, describe_viewport(world, rows, cols)])) + "\n"
