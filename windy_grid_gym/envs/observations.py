"""The observation of each state, in each observation mode."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from gymnasium import spaces

from windy_grid_gym import validation
from windy_grid_gym.envs.lazy_observations import LazyObservationTable, NonMarkovTable, ObservationCache
from windy_grid_gym.envs.views import DEFAULT_RADIUS, MAX_RADIUS, Views
from windy_grid_gym.mdp.step_rules import to_layout_state
from windy_grid_gym.mdp.world_arrays import MAX_ENTRIES, WorldArrays
from windy_grid_gym.validation import InputError

MODES = ("index", "coords", "relative", "view")
MAX_LISTED_ROWS = 100_000  # A list of rows is faster to index than an array, and takes more memory.


class ObservationConfig(NamedTuple):
    """The validated keywords of `GridEnv` that determine its observations."""

    observation: str
    view_radius: int | None
    view_visit_counts: bool


@dataclass(frozen=True, eq=False)
class Observations:
    """An observation space and its table.

    Attributes:
        table: The observation of each joint state. It is lazy for views and for several layouts.
        initial_offset: The observation at step 0 is `table[initial_offset + joint_state]`. It differs from the later
            ones only in the relative heading of a patrol that has not moved yet.
    """

    space: spaces.Space
    table: np.ndarray | LazyObservationTable
    initial_offset: int = 0
    views: Views | None = None

    def make_row_lookup(self) -> ObservationCache | list[np.ndarray] | np.ndarray:
        """Return the rows of `table` in the container that is fastest for reading one at a time."""
        if isinstance(self.table, LazyObservationTable):
            return ObservationCache(self.views.build_view if self.views else self.table.build_row, self.table.row_bytes)
        return list(self.table) if len(self.table) < MAX_LISTED_ROWS else self.table


_CACHE: WeakValueDictionary[tuple[WorldArrays, ObservationConfig], Observations] = WeakValueDictionary()


def parse_observation_config(mode: str, radius: int | None, has_visit_counts: bool) -> ObservationConfig:
    """Validate the keywords `observation`, `view_radius` and `view_visit_counts`, and apply the default radius."""
    if mode not in MODES:
        raise ValueError(f"unknown observation {mode!r}; {validation.suggest_choice(mode, MODES)}")
    has_visit_counts = validation.validate_bool("view_visit_counts", has_visit_counts)
    if mode == "view":
        radius = DEFAULT_RADIUS if radius is None else validation.validate_int("view_radius", radius, 1, MAX_RADIUS)
    elif radius is not None:
        raise InputError(f"view_radius={radius!r} requires observation='view', got {mode!r}")
    elif has_visit_counts:
        raise InputError(f"view_visit_counts=True requires observation='view', got {mode!r}")
    return ObservationConfig(mode, radius, has_visit_counts)


def get_observations(arrays: WorldArrays, config: ObservationConfig) -> Observations:
    """Return the observations of `arrays`. All envs with the same world and `config` share them."""
    if (observations := _CACHE.get((arrays, config))) is None:
        observations = _CACHE[arrays, config] = _build_observations(arrays, config)
    return observations


def _build_observations(arrays: WorldArrays, config: ObservationConfig) -> Observations:
    layout_count, height, width = arrays.symbols.shape
    cell_count, joint_cell_count = height * width, arrays.symbols.size
    state_count = arrays.phase_count * joint_cell_count
    if config.view_radius:
        views = Views(arrays, config.view_radius, config.view_visit_counts)
        view_table = LazyObservationTable(state_count, views.build_batch, views.build_view)
        return Observations(
            views.space, NonMarkovTable(view_table) if config.view_visit_counts else view_table, 0, views
        )

    coordinate_count = 3 if arrays.has_patrols else 2

    def build_coords(states: np.ndarray) -> np.ndarray:
        return np.column_stack([*np.divmod(states % cell_count, width), states // joint_cell_count][:coordinate_count])

    def build_relative(states: np.ndarray) -> np.ndarray:
        rows = origin_rows[states // cell_count]
        rows -= cell_offsets[states % cell_count]
        return rows

    space: spaces.Space
    row_count, initial_offset = state_count, 0
    if config.observation == "relative":
        space, origin_rows, cell_offsets = _build_relative_tables(arrays)
        build_rows = build_relative
        if arrays.has_patrols:
            row_count, initial_offset = state_count + joint_cell_count, state_count
    elif config.observation == "coords":
        space = spaces.MultiDiscrete([height, width, arrays.phase_count][:coordinate_count])
        build_rows = build_coords
    else:
        space = spaces.Discrete(arrays.phase_count * cell_count)
        build_rows = partial(to_layout_state, joint_cell_count=joint_cell_count, cell_count=cell_count)
    table = build_rows(np.arange(row_count)) if layout_count == 1 else LazyObservationTable(row_count, build_rows)
    return Observations(space, table, initial_offset)


def _build_relative_tables(arrays: WorldArrays) -> tuple[spaces.Box, np.ndarray, np.ndarray]:
    """Return the space, cell 0's observation in each `phase * layout_count + layout`, and each cell's offset."""
    layout_count, height, width = arrays.symbols.shape
    cell_count = height * width
    previous_cells, patrol_cells, next_cells = arrays.tracks
    goal_cells = np.flatnonzero(arrays.mask_terminals("goal"))
    if any(np.ptp(np.bincount(cells // cell_count, minlength=layout_count)) for cells in (goal_cells, patrol_cells[0])):
        raise InputError(
            "observation='relative' requires equal numbers of goals and patrols in all layouts; use 'view'"
        )
    goal_count, patrol_count = len(goal_cells) // layout_count, patrol_cells.shape[1] // layout_count
    # For each entry of an observation: "x" is a column offset, "y" a row offset, and "." independent of the agent.
    axes = np.array(["x", "y", ".", "."] * patrol_count + ["x", "y", "."] * goal_count)
    if not axes.size:
        raise InputError("observation='relative' requires a goal or a patrol, and this world has none; use 'coords'")
    if arrays.phase_count * max(cell_count, layout_count) * axes.size > MAX_ENTRIES:
        raise InputError(
            f"observation='relative' with {goal_count:,} goals and {patrol_count:,} patrols in "
            f"{arrays.phase_count * cell_count:,} states exceeds the limit of {MAX_ENTRIES:,} numbers; use 'coords'"
        )
    last_moves = patrol_cells - previous_cells
    if patrol_count:  # Append a phase for step 0, in which a patrol's heading is that of its first move.
        last_moves = np.vstack([last_moves, next_cells[0] - patrol_cells[0]])
        patrol_cells = np.vstack([patrol_cells, patrol_cells[0]])

    def stack_entries(cells: np.ndarray, *labels: np.ndarray | int) -> np.ndarray:
        return np.stack(np.broadcast_arrays(cells % width, cells % cell_count // width, *labels), axis=-1)

    patrols = stack_entries(patrol_cells, -1, np.where(last_moves < 0, 1, -1))
    goals = np.tile(stack_entries(goal_cells, 1).reshape(layout_count, -1), (len(patrol_cells), 1))
    origin_rows = np.hstack([patrols.reshape(len(goals), 4 * patrol_count), goals]).astype(np.float32)
    rows, cols = np.indices((height, width), np.float32).reshape(2, -1, 1)
    high = np.select([axes == "x", axes == "y"], [width - 1, height - 1]).clip(min=1).astype(np.float32)
    return spaces.Box(-high, high), origin_rows, cols * (axes == "x") + rows * (axes == "y")
