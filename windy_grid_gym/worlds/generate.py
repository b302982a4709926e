"""Seeded generation of random worlds, singly or in batches."""

import dataclasses
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csc_array
lazy from scipy.sparse.csgraph import breadth_first_order

from windy_grid_gym.mdp.motion import clip_indices, compute_landing_cells
from windy_grid_gym.mdp.world_arrays import MAX_STATES, PatrolTracks, WorldArrays
from windy_grid_gym.validation import InputError, validate_bool, validate_cell, validate_float, validate_int
from windy_grid_gym.worlds.patrol import Patrol, compute_tracks
from windy_grid_gym.worlds.world import World

OPEN, WALL, START, GOAL, CLIFF = np.frombuffer(b".#SGC", np.uint8)
WIND_STRENGTHS = np.array([1, 1, 2, -1, -1, -2])
MAX_BATCH_CELLS = 250_000


def random_world(
    size: int | tuple[int, int] = 10,
    layout_seed: int = 0,
    *,
    wall_density: float = 0.15,
    hazard_density: float = 0.03,
    wind_density: float = 0.3,
    patrol_density: float = 0.0,
    random_starts: bool = False,
) -> World:
    """Generate a solvable world with a start on the left edge and a goal on the right edge.

    Args:
        size: The side length, or `(height, width)`.
        layout_seed: The seed. The same arguments give the same world on every machine.
        wall_density: The fraction of cells that are walls.
        hazard_density: The fraction of cells that are cliffs.
        wind_density: The fraction of columns that have wind.
        patrol_density: The fraction of rows that have a patrol.
        random_starts: Whether every open cell from which the goal is reachable is a start.

    Returns:
        The world.

    Raises:
        InputError: If an argument is out of range.
    """
    config = GeneratorConfig(
        *_parse_size(size), wall_density, hazard_density, wind_density, patrol_density, random_starts
    )
    return config.generate_world(validate_int("layout_seed", layout_seed, 0, 2**64))


GENERATOR_DEFAULTS = frozendict(
    {name: parameter.default for name, parameter in inspect.signature(random_world).parameters.items()}
)


class LayoutBatch(NamedTuple):
    symbols: np.ndarray  # [layout, row, col]
    wind: np.ndarray  # [layout, col]
    patrols: np.ndarray  # [layout, patrol, (row, first column, start offset)]


@dataclass(frozen=True)
class GeneratorConfig:
    """The arguments of `random_world` other than the seed."""

    height: int
    width: int
    wall_density: float
    hazard_density: float
    wind_density: float
    patrol_density: float
    random_starts: bool

    def __post_init__(self) -> None:
        if min(self.height, self.width) < 2 or self.height * self.width > MAX_STATES:
            raise InputError(
                f"size must be at least 2x2 and within the limit of {MAX_STATES:,} cells, "
                f"got {self.height}x{self.width}"
            )
        fields = vars(self)
        fields |= {key: validate_float(key, value, 0, 1) for key, value in fields.items() if key.endswith("density")}
        fields["random_starts"] = validate_bool("random_starts", self.random_starts)
        if self.wall_density + self.hazard_density > 1:
            raise InputError(
                f"wall_density + hazard_density must be at most 1, got {self.wall_density} + {self.hazard_density}"
            )

    @classmethod
    def from_kwargs(cls, **kwargs: Any) -> GeneratorConfig:
        """Return the config for keyword arguments of `random_world`."""
        arguments = {key: value for key, value in (GENERATOR_DEFAULTS | kwargs).items() if key != "layout_seed"}
        return cls(*_parse_size(arguments.pop("size")), **arguments)

    @property
    def route_length(self) -> int:
        """All patrols have the same route length, so the phase count is one patrol's period."""
        return 5 if self.width >= 5 else 2

    def generate_world(self, seed: int, **fields: Any) -> World:
        """Return the world of one seed, with other `fields` of World."""
        fields.setdefault("rewards", {"collision": -10})
        symbols, wind, patrols = (array[0] for array in self._sample_layouts([seed]))
        return World(
            [row.tobytes().decode() for row in symbols],
            wind,
            patrols=[self._make_patrol(*patrol) for patrol in patrols.tolist()],
            name=f"Random {self.height}x{self.width}, seed {seed}",
            **fields,
        )

    def generate_arrays(self, seeds: Sequence[int], template: WorldArrays) -> WorldArrays:
        """Return `template` with its layout replaced by one layout for each seed."""
        batch_size = max(1, MAX_BATCH_CELLS // (self.height * self.width))
        batches = [
            self._sample_layouts(seeds[first : first + batch_size]) for first in range(0, len(seeds), batch_size)
        ]
        symbols, wind, patrols = map(np.concatenate, zip(*batches, strict=True))
        rows, cols, offsets = np.moveaxis(patrols, -1, 0)
        origins = ((np.arange(len(seeds))[:, None] * self.height + rows) * self.width + cols).astype(np.int32).ravel()
        # Each patrol is a translation of one at the origin with the same start offset.
        origin_patrols = [self._make_patrol(0, 0, offset) for offset in range(self.route_length)]
        origin_tracks = compute_tracks(origin_patrols, template.phase_count, self.width)
        tracks = PatrolTracks(*(origins + cell_indices[:, offsets.ravel()] for cell_indices in origin_tracks))
        return dataclasses.replace(_replace_layouts(template, symbols, wind), tracks=tracks)

    def _sample_layouts(self, seeds: Sequence[int]) -> LayoutBatch:
        """Sample a layout for each seed. RandomGrid-v0 depends on the order and the use of every draw."""
        height, width = self.height, self.width
        boundaries = np.cumsum([height * width, width, width, 2, width, height, height, height])
        # NumPy guarantees a stable stream only for the raw bits.
        uniform = (np.array([np.random.PCG64(seed).random_raw(boundaries[-1]) for seed in seeds]) >> 11) / 2**53
        cell_draws, strength_draws, wind_draws, endpoint_draws, detour_draws, row_draws, col_draws, offset_draws = (
            np.split(uniform, boundaries[:-1], axis=1)
        )

        cell_draws = cell_draws.reshape(-1, height, width)
        conditions = [cell_draws < self.wall_density, cell_draws < self.wall_density + self.hazard_density]
        symbols = np.select(conditions, [WALL, CLIFF], OPEN)
        strengths = WIND_STRENGTHS[_scale_to_indices(strength_draws, len(WIND_STRENGTHS))]
        wind = np.where(wind_draws < self.wind_density, strengths, 0)
        wind[:, -1] = 0
        start_rows, goal_rows = _scale_to_indices(endpoint_draws, height).T
        detours = np.where(wind == 0, _scale_to_indices(detour_draws, 7) - 3, 0)
        _carve_path(symbols, wind, start_rows, goal_rows, detours)

        patrol_columns = [
            np.argsort(row_draws, kind="stable"),
            _scale_to_indices(col_draws, width - self.route_length + 1),
            _scale_to_indices(offset_draws, self.route_length),
        ]
        patrols = np.stack([column[:, : round(self.patrol_density * height)] for column in patrol_columns], axis=-1)
        layouts = np.arange(len(seeds))
        symbols[layouts[:, None, None], patrols[..., :1], patrols[..., 1:2] + np.arange(self.route_length)] = OPEN
        symbols[layouts, start_rows, 0] = START
        symbols[layouts, goal_rows, -1] = GOAL
        if self.random_starts:
            arrays = _replace_layouts(_get_default_arrays(), symbols, wind)
            symbols[_mask_solvable_cells(arrays) & (symbols == OPEN)] = START
        return LayoutBatch(symbols, wind, patrols)

    def _make_patrol(self, row: int, col: int, offset: int) -> Patrol:
        return Patrol(((row, col), (row, col + self.route_length - 1)), start=(row, col + offset))


def _parse_size(size: int | tuple[int, int]) -> tuple[int, int]:
    return validate_cell("size", size if np.ndim(size) else (size, size))


def _scale_to_indices(uniform: np.ndarray, count: int) -> np.ndarray:
    return (uniform * count).astype(int)


def _replace_layouts(template: WorldArrays, symbols: np.ndarray, wind: np.ndarray) -> WorldArrays:
    row_wind = np.zeros(symbols.shape[:2], int)
    return dataclasses.replace(
        template, symbols=symbols, wall=symbols == WALL, start=symbols == START, wind=wind, row_wind=row_wind
    )


@cache
def _get_default_arrays() -> WorldArrays:
    return World("SG").arrays


def _carve_path(
    symbols: np.ndarray, wind: np.ndarray, start_rows: np.ndarray, goal_rows: np.ndarray, detours: np.ndarray
) -> None:
    """Open a path from the start to the goal in each layout, so that it is solvable at any density."""
    _, height, width = symbols.shape
    all_rows = np.arange(height)

    def open_between(col: int, first_rows: np.ndarray, last_rows: np.ndarray) -> None:
        symbols[..., col][(all_rows - first_rows[:, None]) * (all_rows - last_rows[:, None]) <= 0] = OPEN

    entry_rows = start_rows
    for col in range(width - 1):
        exit_rows = clip_indices(entry_rows + detours[:, col], 0, height - 1)
        open_between(col, entry_rows, exit_rows)
        entry_rows = clip_indices(exit_rows - wind[:, col], 0, height - 1)
        open_between(col + 1, exit_rows, entry_rows)
    open_between(width - 1, entry_rows, goal_rows)


def _mask_solvable_cells(arrays: WorldArrays) -> np.ndarray:
    """Return a mask of the cells from which the goal is reachable, directly or through a cliff and the start."""
    sink = arrays.symbols.size  # one extra vertex replaces all goals and cliffs
    successors = compute_landing_cells(arrays)[0].ravel()
    successors[arrays.mask_symbols(["G", "C"]).ravel()[successors]] = sink
    column_offsets = (arrays.moves * np.arange(sink + 2, dtype=np.int32)).clip(max=len(successors))
    reverse_graph = csc_array((np.ones(len(successors)), successors, column_offsets), shape=(sink + 1, sink + 1))
    is_solvable = np.zeros(sink + 1, bool)
    is_solvable[breadth_first_order(reverse_graph, sink, return_predecessors=False)] = True
    return is_solvable[:sink].reshape(arrays.symbols.shape)
