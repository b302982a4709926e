"""The interface of a world that renderers use, and queries that they share."""

from typing import Protocol

import numpy as np

from windy_grid_gym.mdp.model import Model
from windy_grid_gym.mdp.world_arrays import WorldArrays

MAX_ALWAYS_MARKED_STARTS = 4


class RenderableWorld(Protocol):
    """Implemented by `World`, which imports this package and so cannot be imported here."""

    @property
    def arrays(self) -> WorldArrays: ...

    @property
    def model(self) -> Model: ...


def get_display_symbols(arrays: WorldArrays) -> np.ndarray:
    """Return the map's ASCII codes. If most decision cells are starts, they are displayed as open cells."""
    symbols = arrays.symbols[0]
    if np.count_nonzero(arrays.start) > max(MAX_ALWAYS_MARKED_STARTS, arrays.mask_decision_cells().sum() / 2):
        return np.where(symbols == ord("S"), np.uint8(ord(".")), symbols)
    return symbols


def list_patrol_poses(arrays: WorldArrays, phase: int) -> list[list[int]]:
    """Return `[row, col, row_step, col_step]` for each patrol: its cell in `phase`, and its next move."""
    if not arrays.tracks.current_cells.size:
        return []
    width = arrays.symbols.shape[2]
    cells, next_cells = (np.array(np.divmod(cell_indices[phase], width)) for cell_indices in arrays.tracks[1:])
    return np.vstack([cells, next_cells - cells]).T.tolist()
