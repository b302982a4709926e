"""The input of a model: one or more layouts of one size as arrays, and the parameters that they share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from windy_grid_gym.validation import InputError

MAX_STATES = 10_000_000
MAX_ENTRIES = 250_000_000  # states x actions x outcomes, at 4 bytes each

type Cell = tuple[int, int]

# The name of each (row step, column step), in action order.
MOVES = frozendict({
    (-1, 0): "up", (1, 0): "down", (0, -1): "left", (0, 1): "right",
    (-1, -1): "up-left", (-1, 1): "up-right", (1, -1): "down-left", (1, 1): "down-right",
    (0, 0): "stay",
})  # fmt: skip


@dataclass(frozen=True)
class TileEffect:
    """The effect of entering a cell, or of any action taken in it. A `reward` of None keeps the move's reward."""

    reward: float | None = None
    ends: Literal["goal", "hole"] | None = None
    jump: Cell | Literal["start"] | None = None
    on: Literal["enter", "leave"] = "enter"

    @property
    def is_decision_cell(self) -> bool:
        """Whether an agent can act in a cell with this effect."""
        return self.on == "leave" or not (self.ends or self.jump)


class PatrolTracks(NamedTuple):
    """The joint cell of each `[phase, patrol]`: before its last move, in that phase, and after its next move."""

    previous_cells: np.ndarray
    current_cells: np.ndarray
    next_cells: np.ndarray


NO_PATROLS = PatrolTracks(*np.zeros((3, 1, 0), np.int32))


@dataclass(frozen=True, eq=False)
class WorldArrays:
    """Layouts as arrays. A joint cell is a flat index into them: `(layout_index * height + row) * width + col`.

    Attributes:
        symbols: The ASCII code of each `[layout, row, col]`.
        wall: A mask of the same shape.
        start: A mask of the same shape.
        wind: The upward displacement in each `[layout, col]`.
        row_wind: The rightward displacement in each `[layout, row]`.
        effects: The effect of each symbol that has one.
        gusts: The weights of a wind that is weaker by 1, unchanged, and stronger by 1.
        slip: The probabilities that a move is rotated left, right and back.
        step: The reward for a move. `bump` and `diagonal` replace it, unless they are None.
        collision: The reward for each patrol on the landing cell.
    """

    symbols: np.ndarray
    wall: np.ndarray
    start: np.ndarray
    wind: np.ndarray
    row_wind: np.ndarray
    effects: Mapping[str, TileEffect]
    tracks: PatrolTracks = NO_PATROLS
    gusts: tuple[float, ...] = (0, 1, 0)
    slip: tuple[float, ...] = (0, 0, 0)
    moves: int = 4
    cut_corners: bool = True
    step: float = -1.0
    bump: float | None = None
    diagonal: float | None = None
    collision: float = 0.0

    @property
    def phase_count(self) -> int:
        """The common period of the patrols, or 1 without patrols."""
        return len(self.tracks.current_cells)

    @property
    def has_patrols(self) -> bool:
        return self.tracks.current_cells.size > 0

    def mask_symbols(self, symbols: list[str]) -> np.ndarray:
        """Return a mask of the cells that have one of `symbols`."""
        is_selected = np.zeros(256, bool)
        is_selected[[ord(symbol) for symbol in symbols]] = True
        return is_selected[self.symbols]

    def mask_terminals(self, ending: str) -> np.ndarray:
        """Return a mask of the cells that terminate an episode with `ending`, which is "goal" or "hole"."""
        return self.mask_symbols([symbol for symbol, effect in self.effects.items() if effect.ends == ending])

    def mask_decision_cells(self) -> np.ndarray:
        """Return a mask of the cells in which an agent can act."""
        excluded_symbols = [symbol for symbol, effect in self.effects.items() if not effect.is_decision_cell]
        return ~(self.wall | self.mask_symbols(excluded_symbols))


def check_size(state_count: int, action_count: int, outcome_count: int, description: str) -> None:
    """Raise InputError if a model would exceed the size limits. `description` gives the factors of `state_count`."""
    if state_count > MAX_STATES or state_count * action_count * outcome_count > MAX_ENTRIES:
        raise InputError(
            f"the world is too large: {description}, with {action_count} actions of {outcome_count} outcomes each; "
            f"the limit is {MAX_STATES:,} states and {MAX_ENTRIES:,} states x actions x outcomes"
        )
