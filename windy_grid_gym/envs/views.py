"""Egocentric views: a window around the agent, with the same shape and channels in every world."""

from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.lib.stride_tricks import as_strided
lazy from scipy.ndimage import distance_transform_cdt

from windy_grid_gym.mdp.step_rules import MAX_VISIT_COUNT, record_visit
from windy_grid_gym.mdp.world_arrays import WorldArrays
from windy_grid_gym.validation import InputError

WALL, HAZARD, GOAL, GOAL_DISTANCE, WIND_UP, WIND_RIGHT, PATROL, HEADING, VISIT_COUNT = range(9)
MAX_DISTANCE, MAX_WIND = 16, 3  # Goal distances and winds are clipped to these magnitudes.
DEFAULT_RADIUS, MAX_RADIUS = 4, MAX_DISTANCE
MAX_BYTES = 1_000_000_000


class Views:
    """Builds the view of any joint state, as `[row, col, channel]`.

    The layouts are padded by `radius` cells on every side and stored consecutively, `stride` padded cells to a row.
    Each row of a view is then contiguous in memory, and fast to copy.

    With `has_visit_counts`, views have the channel VISIT_COUNT. It depends on the episode, so the caller keeps the
    counts, and only `draw_visit_counts` and `build_counted_batch` fill it.

    Attributes:
        terrain: The static channels of each `[padded_cell, channel]`.
        corners: For each joint cell, the padded cell at the top left of its view.
        goal_codes: For each joint cell, a code for its offset to the nearest goal.
        marker_indices: For each goal code, the flat indices of the three entries of a view that indicate the goal.
        marker_values: The values of those entries.
    """

    def __init__(self, arrays: WorldArrays, radius: int, has_visit_counts: bool) -> None:
        layout_count, height, width = arrays.symbols.shape
        self.side = side = 2 * radius + 1
        self.stride = stride = width + 2 * radius
        self.channel_count = channel_count = VISIT_COUNT + 1 if has_visit_counts else VISIT_COUNT
        self.radius = radius
        self._map_shape = height, width
        self._joint_cell_count = arrays.symbols.size
        self._patrol_phase_count = arrays.phase_count if arrays.has_patrols else 0
        padded_cell_count = layout_count * (height + 2 * radius) * stride
        if padded_cell_count * (channel_count + 2 * self._patrol_phase_count) > MAX_BYTES:
            raise InputError(
                f"view_radius={radius} on {layout_count:,} maps of {height}x{width} "
                f"exceeds the limit of {MAX_BYTES:,} bytes"
            )
        padded_cells = np.arange(padded_cell_count, dtype=np.int32).reshape(layout_count, -1, stride)
        self.corners = padded_cells[:, :height, :width].ravel()
        self.terrain = _build_terrain(arrays, radius, channel_count).reshape(padded_cell_count, channel_count)
        self.goal_codes = _compute_goal_codes(arrays.mask_terminals("goal"))
        high = np.ones((side, side, channel_count), np.int8)
        high[..., GOAL_DISTANCE] = MAX_DISTANCE
        high[..., [WIND_UP, WIND_RIGHT]] = MAX_WIND
        high[..., VISIT_COUNT:] = MAX_VISIT_COUNT
        self.space = spaces.Box(-high, high, dtype=np.int8)  # Symmetric bounds, so that scaling by them preserves 0.
        marker_coordinates, self.marker_values = _build_goal_markers(radius)
        self.marker_indices = marker_coordinates @ np.array(high.strides)
        self._patrol_overlay = PatrolOverlay(arrays, self) if arrays.has_patrols else None

        # `_windows[corner]` is a view of `terrain`. `_window_rows` has each row as one item, which gathers faster.
        window_count = padded_cell_count - 2 * radius * (stride + 1)
        byte_strides = (channel_count, stride * channel_count, channel_count, 1)
        self._windows = as_strided(self.terrain, (window_count, *high.shape), byte_strides, writeable=False)
        self._window_rows = self._windows.reshape(window_count, side, -1).view(f"V{side * channel_count}")[..., 0]
        # Memoryviews and lists are faster than arrays for building one view.
        self._corners, self._goal_codes = self.corners.data, self.goal_codes.data
        self._markers = [
            [(tuple(index), value) for index, value in zip(indices, values, strict=True) if value]
            for indices, values in zip(marker_coordinates.tolist(), self.marker_values.tolist(), strict=True)
        ]

    @cached_property
    def patrol_channels(self) -> np.ndarray:
        """The PATROL and HEADING channels of each `[phase, padded_cell]`. Without patrols, there are no phases."""
        channels = np.zeros((self._patrol_phase_count, len(self.terrain), 2), np.int8)
        if self._patrol_overlay:
            cells, channel_indices = np.divmod(self._patrol_overlay.keys, self.channel_count)
            channels.reshape(-1, 2)[cells, channel_indices - PATROL] = self._patrol_overlay.values
        return channels

    def build_view(self, joint_state: int) -> np.ndarray:
        """Return the view of one state."""
        joint_cell = joint_state % self._joint_cell_count
        corner = self._corners[joint_cell]
        view = self._windows[corner].copy()
        for index, value in self._markers[self._goal_codes[joint_cell]]:
            view[index] = value
        if self._patrol_overlay:
            self._patrol_overlay.draw_view(view, joint_state // self._joint_cell_count * len(self.terrain) + corner)
        return view

    def build_batch(self, joint_states: np.ndarray) -> np.ndarray:
        """Return the views of many states, as `[state, row, col, channel]`."""
        phases = joint_states // self._joint_cell_count if self._patrol_overlay else 0
        joint_cells = joint_states - phases * self._joint_cell_count
        corners = self.corners.take(joint_cells).astype(np.intp)
        goal_codes = self.goal_codes.take(joint_cells).astype(np.intp)
        views = self._window_rows[corners].view(np.int8).reshape(len(corners), *self.space.shape)
        flat_views = views.reshape(-1)
        view_offsets = np.arange(0, views.size, self.side**2 * self.channel_count)
        marker_indices = self.marker_indices.T.take(goal_codes, axis=1) + view_offsets
        flat_views[marker_indices] = self.marker_values.T.take(goal_codes, axis=1)
        if self._patrol_overlay:
            self._patrol_overlay.draw_batch(flat_views, view_offsets, phases * len(self.terrain) + corners)
        return views

    def create_visit_counts(self, episode_count: int) -> np.ndarray:
        """Return zeroed counts for each `[episode, row, col]` of a padded layout."""
        return np.zeros((episode_count, self._map_shape[0] + 2 * self.radius, self.stride), np.int8)

    def record_visits(self, counts: np.ndarray, joint_states: Any, episodes: Any = None) -> None:
        """Count a visit to each of `joint_states` in the corresponding entry of `episodes`; by default, of all."""
        episodes = np.arange(len(counts)) if episodes is None else episodes
        centers = self._find_count_corners(counts, joint_states, episodes) + self.radius * (self.stride + 1)
        record_visit(counts.reshape(-1, copy=False), centers)

    def draw_visit_counts(self, view: np.ndarray, counts: np.ndarray, joint_state: int) -> None:
        """Write the `counts` of a single episode into the `view` of `joint_state`."""
        row, col = divmod(self._find_count_corners(counts, joint_state, 0), self.stride)
        view[..., VISIT_COUNT] = counts[0, row : row + self.side, col : col + self.side]

    def build_counted_batch(self, counts: np.ndarray, joint_states: np.ndarray) -> np.ndarray:
        """Return the view of each `joint_states[i]` with the visit counts `counts[i]`."""
        views = self.build_batch(joint_states)
        if len(counts):  # As for the terrain, each row of a window is gathered as one item.
            shape = counts.size - 2 * self.radius * (self.stride + 1), self.side
            window_rows = np.ndarray(shape, f"V{self.side}", np.ascontiguousarray(counts), strides=(1, self.stride))
            corners = self._find_count_corners(counts, joint_states, np.arange(len(counts)))
            views.reshape(-1)[VISIT_COUNT :: self.channel_count] = window_rows[corners].view(np.int8).reshape(-1)
        return views

    def _find_count_corners(self, counts: np.ndarray, joint_states: Any, episodes: Any) -> Any:
        """Return the flat index into `counts` of the top left cell of each view."""
        height, width = self._map_shape
        cells = joint_states - joint_states // (height * width) * (height * width)  # on arrays, faster than `%`
        return episodes * (counts.shape[1] * self.stride) + cells + cells // width * (self.stride - width)


class PatrolOverlay:
    """The nonzero entries of the PATROL and HEADING channels. They are sparse, so a view tests only those in its rows.

    A window index is `phase * padded_cell_count + corner`.

    Attributes:
        keys: For each entry, `(phase * padded_cell_count + padded_cell) * channel_count + channel`, in ascending order.
        values: The value of each entry.
    """

    def __init__(self, arrays: WorldArrays, views: Views) -> None:
        self._side = side = views.side
        self._stride = stride = views.stride
        self._channel_count = channel_count = views.channel_count
        center_offsets = np.arange(arrays.phase_count)[:, None] * len(views.terrain) + side // 2 * (stride + 1)
        _, cells, next_cells = (views.corners[joint_cells] for joint_cells in arrays.tracks)
        moves_next_step = np.roll(cells, -1, axis=0) != cells
        heading_keys = (center_offsets + next_cells) * channel_count + HEADING
        key_groups = [
            ((center_offsets + cells) * channel_count + PATROL).ravel(),
            heading_keys[moves_next_step],
            heading_keys[~moves_next_step & (next_cells != cells)],
        ]
        self.keys, first_indices = np.unique(np.concatenate(key_groups), return_index=True)  # Earlier groups win.
        self.values = np.array([1, 1, -1], np.int8).repeat([len(keys) for keys in key_groups])[first_indices]

        row_count = arrays.phase_count * len(views.terrain) // stride
        row_sizes = np.bincount(self.keys // (stride * channel_count) + 1, minlength=row_count + 1)
        self._row_starts = row_sizes.cumsum(dtype=np.int32)  # the first entry of each padded row
        self._candidate_offsets = np.arange((self._row_starts[side:] - self._row_starts[:-side]).max())[:, None]
        # Both tables map a key, relative to the window's first key, to an index into the view. The flat one has -1
        # outside the view, including at both of its ends, to which out-of-range keys are clipped.
        self._view_indices = {
            (row * stride + col) * channel_count + channel: (row, col, channel)
            for row, col, channel in product(range(side), range(side), (PATROL, HEADING))
        }
        self._flat_indices = np.full(max(self._view_indices) + 2, -1)
        view_strides = [side * channel_count, channel_count, 1]
        self._flat_indices[list(self._view_indices)] = np.dot(list(self._view_indices.values()), view_strides)
        self._memoryviews = self._row_starts.data, self.keys.data, self.values.data

    def draw_view(self, view: np.ndarray, window_index: int) -> None:
        """Write the entries of one window into `view`."""
        row_starts, keys, values = self._memoryviews
        row, first_key = window_index // self._stride, window_index * self._channel_count
        for entry in range(row_starts[row], row_starts[row + self._side]):
            if index := self._view_indices.get(keys[entry] - first_key):
                view[index] = values[entry]

    def draw_batch(self, flat_views: np.ndarray, view_offsets: np.ndarray, window_indices: np.ndarray) -> None:
        """Write the entries of many windows into `flat_views`, in which the views begin at `view_offsets`."""
        entries = self._row_starts.take(window_indices // self._stride) + self._candidate_offsets
        relative_keys = self.keys.take(entries, mode="clip") - window_indices * self._channel_count
        indices = self._flat_indices.take(relative_keys, mode="clip")
        visible = np.flatnonzero(indices >= 0)
        indices += view_offsets
        flat_views[indices.take(visible)] = self.values.take(entries.take(visible), mode="clip")


def _build_terrain(arrays: WorldArrays, radius: int, channel_count: int) -> np.ndarray:
    layout_count, height, width = arrays.symbols.shape
    terrain = np.zeros((layout_count, height + 2 * radius, width + 2 * radius, channel_count), np.int8)
    terrain[:, radius - 1 : height + radius + 1, radius - 1 : width + radius + 1, WALL] = 1
    hazard_by_code = np.zeros(256, np.int8)
    for symbol, effect in arrays.effects.items():
        if effect.ends == "hole" or effect.jump == "start":
            hazard_by_code[ord(symbol)] = 1
        elif effect.ends is None and effect.reward is not None:
            hazard_by_code[ord(symbol)] = np.sign(arrays.step - effect.reward)
    interior = terrain[:, radius:-radius, radius:-radius]
    interior[..., WALL] = arrays.wall
    interior[..., HAZARD] = hazard_by_code[arrays.symbols]
    interior[..., GOAL] = arrays.mask_terminals("goal")
    interior[..., WIND_UP] = arrays.wind.clip(-MAX_WIND, MAX_WIND).astype(np.int8)[:, None] * ~arrays.wall
    interior[..., WIND_RIGHT] = arrays.row_wind.clip(-MAX_WIND, MAX_WIND).astype(np.int8)[..., None] * ~arrays.wall
    return terrain


def _compute_goal_codes(is_goal: np.ndarray) -> np.ndarray:
    """Encode each joint cell's clipped offset to the nearest goal. The highest code is for a layout without goals."""
    layout_count, height, width = is_goal.shape
    offset_count = 2 * MAX_DISTANCE + 1
    goal_counts = is_goal.sum(axis=(1, 2))

    def encode_offsets(goal_rows: np.ndarray, goal_cols: np.ndarray) -> np.ndarray:
        row_codes = (goal_rows - np.arange(height)[:, None]).clip(-MAX_DISTANCE, MAX_DISTANCE) + MAX_DISTANCE
        col_codes = (goal_cols - np.arange(width)).clip(-MAX_DISTANCE, MAX_DISTANCE) + MAX_DISTANCE
        return (row_codes * offset_count).astype(np.int16) + col_codes.astype(np.int16)

    codes = encode_offsets(*np.divmod(is_goal.reshape(layout_count, -1).argmax(axis=1)[:, None, None], width))
    codes[goal_counts == 0] = offset_count**2
    for layout in np.flatnonzero(goal_counts > 1):
        nearest_goals = distance_transform_cdt(~is_goal[layout], "taxicab", return_distances=False, return_indices=True)
        codes[layout] = encode_offsets(*nearest_goals)
    return codes.ravel()


def _build_goal_markers(radius: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `(row, col, channel)` and the value of each `[goal_code, marker]`.

    The markers are the goal, clipped to the view, and its row and column distances on the sides that face it.
    """
    row_offsets, col_offsets = np.indices((2 * MAX_DISTANCE + 1,) * 2).reshape(2, -1) - MAX_DISTANCE
    zeros = np.zeros_like(row_offsets)
    rows = radius + np.column_stack([row_offsets.clip(-radius, radius), radius * np.sign(row_offsets), zeros])
    cols = radius + np.column_stack([col_offsets.clip(-radius, radius), zeros, radius * np.sign(col_offsets)])
    coordinates = np.stack(np.broadcast_arrays(rows, cols, [GOAL, GOAL_DISTANCE, GOAL_DISTANCE]), axis=-1)
    values = np.column_stack([zeros + 1, abs(row_offsets), abs(col_offsets)])
    # The markers of a layout without goals write 0 to an entry that is always 0.
    null_markers = np.tile([radius, radius, GOAL_DISTANCE], (1, 3, 1))
    return np.concatenate([coordinates, null_markers]), np.vstack([values, [0, 0, 0]]).astype(np.int8)
