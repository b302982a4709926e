"""Moving obstacles."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from windy_grid_gym.mdp.world_arrays import PatrolTracks
from windy_grid_gym.validation import InputError, validate_cell, validate_int, validate_list

MAX_ROUTE_LENGTH = 1_000_000


@dataclass(frozen=True)
class Patrol:
    """An obstacle that moves back and forth along a route.

    Args:
        route: `(row, col)` waypoints, joined by horizontal or vertical lines. With one waypoint it is stationary.
        start: Its cell at the start of each episode. The default is the first waypoint.
        pace: It moves one cell on steps 1, 1 + pace, 1 + 2 * pace, ...

    Raises:
        InputError: If `route` is empty, diagonal or too long, or if `start` is not on it.
    """

    route: tuple[tuple[int, int], ...]
    start: tuple[int, int] | None = None
    pace: int = 1

    def __post_init__(self) -> None:
        route = tuple(validate_cell("a waypoint", waypoint) for waypoint in validate_list("route", self.route))
        if not route:
            raise InputError("route must have at least one [row, col] waypoint, got none")
        for source, target in pairwise(route):
            if source[0] != target[0] and source[1] != target[1]:
                raise InputError(f"consecutive waypoints of route must share a row or column, got {source}, {target}")
        if (length := np.abs(np.diff(route, axis=0)).sum()) > MAX_ROUTE_LENGTH:
            raise InputError(f"route must be at most {MAX_ROUTE_LENGTH:,} cells long, got {length:,}")
        start = route[0] if self.start is None else validate_cell("start", self.start)
        vars(self).update(route=route, start=start, pace=validate_int("pace", self.pace, low=1))
        if not (self.cells == start).all(axis=1).any():
            raise InputError(f"start must be a cell of the route, got {start}")

    @cached_property
    def cells(self) -> np.ndarray:
        """Every `(row, col)` of the route, in order."""
        segments = np.diff(self.route, axis=0)
        moves = np.repeat(np.sign(segments), np.abs(segments).sum(axis=1), axis=0)
        return np.cumsum(np.vstack([self.route[:1], moves]), axis=0)

    @property
    def period(self) -> int:
        """The number of steps in one round trip."""
        return max(1, 2 * (len(self.cells) - 1) * self.pace)

    def get_position(self, steps: np.ndarray | int, move_offset: int = 0) -> np.ndarray:
        """Return its `(row, col)` after `steps` steps of an episode and then `move_offset` moves of its own."""
        round_trip = np.vstack([self.cells, self.cells[-2:0:-1]])
        start_index = (self.cells == self.start).all(axis=1).argmax()
        move_count = (steps + self.pace - 1) // self.pace
        return round_trip[(start_index + move_count + move_offset) % len(round_trip)]


def compute_tracks(patrols: Sequence[Patrol], phase_count: int, width: int) -> PatrolTracks:
    """Return the previous, current and next cell index of each patrol in each phase, on a map of `width` columns."""
    cell_indices = np.empty((3, phase_count, len(patrols)), np.int32)
    for index, patrol in enumerate(patrols):
        cell_indices[..., index] = [
            patrol.get_position(np.arange(phase_count), move_offset) @ (width, 1) for move_offset in (-1, 0, 1)
        ]
    return PatrolTracks(*cell_indices)
