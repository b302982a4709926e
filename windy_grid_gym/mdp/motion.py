"""The cell on which a move lands, given slip, walls, wind and the border."""

from itertools import product

import numpy as np

from windy_grid_gym.mdp.world_arrays import MOVES, Cell, WorldArrays

LEFT, RIGHT, BACK = 1, -1, 2  # rotations of a move, in quarter turns
STRAIGHT, BUMP, DIAGONAL = range(3)  # move types, which may differ in reward

type Perturbation = tuple[int, int, int]  # rotation, gust of the column's wind, gust of the row's wind


def list_moves(arrays: WorldArrays) -> list[Cell]:
    """Return the `(row step, column step)` of each action."""
    moves = list(MOVES)[: 8 if arrays.moves >= 8 else 4]
    return [*moves, (0, 0)] if arrays.moves in (5, 9) else moves


def get_outcome_probabilities(arrays: WorldArrays) -> dict[Perturbation, float]:
    """Return the probability of each possible perturbation, in the order of the outcome indices."""
    left, right, back = arrays.slip
    forward = 1 - (left + right + back)
    rotations = {0: forward if forward > 1e-12 else 0, RIGHT: right, LEFT: left, BACK: back}
    gusts = {gust: arrays.gusts[1 + gust] / sum(arrays.gusts) for gust in (0, -1, 1)}
    column_gusts, row_gusts = (gusts if wind.any() else {0: 1.0} for wind in (arrays.wind, arrays.row_wind))
    return {
        (rotation, gust, row_gust): probability
        for rotation, gust, row_gust in product(rotations, column_gusts, row_gusts)
        if (probability := rotations[rotation] * column_gusts[gust] * row_gusts[row_gust]) > 0
    }


def compute_landing_cells(arrays: WorldArrays) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the landing cell and the move type of each `[joint_cell, action, outcome]`.

    The move types are None if no reward depends on them.
    """
    moves, perturbations = list_moves(arrays), list(get_outcome_probabilities(arrays))
    layout_count, height, width = arrays.wall.shape
    # The padding copies the border, so until the final clip a cell off the grid is treated as the nearest one on it.
    wall = np.pad(arrays.wall, [(0, 0), (1, 1), (1, 1)], mode="edge")
    wall_or_border = np.ones_like(wall)
    wall_or_border[:, 1:-1, 1:-1] = arrays.wall
    layouts, rows, cols = (axis.astype(np.int32) for axis in np.ogrid[:layout_count, : height + 2, : width + 2])
    wind, row_wind = arrays.wind.astype(np.int32)[:, None], arrays.row_wind.astype(np.int32)[..., None]
    row_bounds = _compute_wind_bounds(wall, rows, axis=1) if wind.any() else None
    col_bounds = _compute_wind_bounds(wall, cols, axis=2) if row_wind.any() else None
    rows, cols = rows[:, 1:-1], cols[..., 1:-1]

    def shift_mask(mask: np.ndarray, row_step: int, col_step: int) -> np.ndarray:
        return mask[:, 1 + row_step :, 1 + col_step :][:, :height, :width]

    def get_bounds(bounds: tuple[np.ndarray, np.ndarray], row: np.ndarray, col: np.ndarray) -> list[np.ndarray]:
        padded_cells = (layouts * (height + 2) + row) * (width + 2) + col
        return [bound.take(padded_cells) for bound in bounds]

    landing_cells = np.empty((layout_count, height, width, len(moves), len(perturbations)), np.int32)
    move_types = None if arrays.bump is None and arrays.diagonal is None else np.empty(landing_cells.shape, np.uint8)
    for (action, move), (outcome, (rotation, gust, row_gust)) in product(enumerate(moves), enumerate(perturbations)):
        row_step, col_step = _rotate_move(move, rotation)
        is_blocked = shift_mask(wall, row_step, col_step)
        if row_step and col_step and not arrays.cut_corners:
            is_blocked = is_blocked | shift_mask(wall_or_border, row_step, 0) | shift_mask(wall_or_border, 0, col_step)
        if move_types is not None:
            is_bump = is_blocked | shift_mask(wall_or_border, row_step, col_step)
            move_types[..., action, outcome] = np.where(is_bump, BUMP, DIAGONAL if row_step and col_step else STRAIGHT)
        row, col = rows + ~is_blocked * np.int32(row_step), cols + ~is_blocked * np.int32(col_step)
        if row_bounds:
            row = clip_indices(row - wind - gust * np.sign(wind), *get_bounds(row_bounds, row, col))
        row = clip_indices(row, 1, height)
        if col_bounds:
            col = clip_indices(col + row_wind + row_gust * np.sign(row_wind), *get_bounds(col_bounds, row, col))
        landing_cells[..., action, outcome] = (layouts * height + row - 1) * width + clip_indices(col, 1, width) - 1
    shape = (-1, len(moves), len(perturbations))
    return landing_cells.reshape(shape), None if move_types is None else move_types.reshape(shape)


def clip_indices(indices: np.ndarray, low: np.ndarray | int, high: np.ndarray | int) -> np.ndarray:
    """Return `np.clip(indices, low, high)`, without the microseconds that it spends on checking integer bounds."""
    return np.minimum(np.maximum(indices, low), high)


def _rotate_move(move: Cell, rotation: int) -> Cell:
    row_step, col_step = move
    return {0: move, LEFT: (-col_step, row_step), RIGHT: (col_step, -row_step), BACK: (-row_step, -col_step)}[rotation]


def _compute_wind_bounds(wall: np.ndarray, indices: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each cell, the lowest and the highest index along `axis` that no wall separates from it."""
    low = np.maximum.accumulate(np.where(wall, indices + 1, 0), axis)
    high = np.minimum.accumulate(np.flip(np.where(wall, indices - 1, wall.shape[axis]), axis), axis)
    return low, np.flip(high, axis).copy()
