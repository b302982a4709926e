"""Compiled sources for envs with layouts or views, whose observation tables are too large to store."""

import numpy as np

from windy_agents.compiled.model_source import ELAPSED_STEPS, STATE, ModelSource, SourceState
from windy_agents.core.protocols import State
from windy_agents.jit.compiler import unsigned
from windy_grid_gym.envs.grid_env import GridEnv
from windy_grid_gym.envs.views import PATROL, VISIT_COUNT
from windy_grid_gym.mdp.step_rules import advance_patrols, record_visit, to_layout_state


class LayoutSource(ModelSource):
    """A source whose states are joint states. `encoded_rows` is the first layout's table, which applies to all."""

    def __init__(self, grid: GridEnv, time_limit: int, shared: SourceState, encoded_rows: np.ndarray) -> None:
        super().__init__(grid, time_limit, shared, encoded_rows)
        model = grid.model
        self.n_layouts, self.n_states = model.n_layouts, model.n_states
        self.joint_cell_count, self.cell_count = model.joint_cell_count, model.cell_count
        self.reward_per_collision = grid.arrays.collision
        self.patrol_counts, self.landing_cell = np.zeros(0, np.uint8), np.zeros(0, np.int32)
        if grid.layouts and grid.arrays.has_patrols:
            self.patrol_counts, self.landing_cell = grid.layouts.patrol_counts, model.landing_cell

    def encode_state(self, state: int) -> State:
        return self.encoded_rows[unsigned(to_layout_state(state, self.joint_cell_count, self.cell_count))]

    def record_state(self) -> None:
        """Called once for each state of an episode, before it is observed."""

    def reset(self) -> State:
        self.episode_state[STATE] = state = self.sample_pool(self.sample_integer(self.n_layouts))
        self.episode_state[ELAPSED_STEPS] = 0
        self.record_state()
        return self.encode_state(self.initial_offset + state)

    def step(self, action: int) -> tuple[State, float, bool, bool]:
        joint_state = self.episode_state[STATE]
        state = joint_state % self.n_states
        phase_offset = joint_state - state
        node = self.sample_node(state, action)
        self.visits[unsigned(to_layout_state(joint_state, self.joint_cell_count, self.cell_count))] += 1
        reward = self.reward[unsigned(node)]
        if len(self.patrol_counts):
            landing_cell = self.landing_cell[unsigned(node)]
            phase_offset, collision_reward = advance_patrols(
                phase_offset, landing_cell, self.patrol_counts, self.joint_cell_count, self.reward_per_collision
            )
            reward += collision_reward
        self.episode_state[STATE] = phase_offset + self.sample_next_state(node)
        self.episode_state[ELAPSED_STEPS] += 1
        self.record_state()
        truncated = self.episode_state[ELAPSED_STEPS] >= self.time_limit
        return self.observe(), reward, self.terminal[unsigned(node)], truncated


class BufferedSource(LayoutSource):
    """A source that writes each observation into one of two buffers, because the loop holds two states at a time."""

    def __init__(self, grid: GridEnv, time_limit: int, shared: SourceState, encoded_rows: np.ndarray) -> None:
        super().__init__(grid, time_limit, shared, encoded_rows)
        self.buffers = np.zeros((2, np.prod(grid.observations.table.shape[1:])), np.float32)
        self.buffer_index = np.zeros(1, np.int64)

    def swap_buffers(self) -> np.ndarray:
        self.buffer_index[0] ^= 1
        return self.buffers[unsigned(self.buffer_index[0])]


class RelativeSource(BufferedSource):
    """Relative observations. `encoded_rows` holds cell 0's in each phase and layout; other cells subtract an offset."""

    def __init__(self, grid: GridEnv, time_limit: int, shared: SourceState) -> None:
        table, cell_count = grid.observations.table, grid.model.cell_count
        super().__init__(grid, time_limit, shared, table[::cell_count])
        self.cell_offsets = table[0] - table[:cell_count]

    def encode_state(self, state: int) -> State:
        observation = self.swap_buffers()
        row, cell = unsigned(state // self.cell_count), unsigned(state % self.cell_count)
        for i in range(len(observation)):
            observation[i] = self.encoded_rows[row, i] - self.cell_offsets[cell, i]
        return observation


class ViewSource(BufferedSource):
    """Views, copied from the arrays of `Views`. `encoded_rows` is its flattened `terrain`."""

    def __init__(self, grid: GridEnv, time_limit: int, shared: SourceState) -> None:
        views = grid.views
        super().__init__(grid, time_limit, shared, views.terrain.ravel())
        self.side, self.stride, self.channel_count = views.side, views.stride, views.channel_count
        self.corners, self.goal_codes, self.patrol_channels = views.corners, views.goal_codes, views.patrol_channels
        self.marker_indices, self.marker_values = views.marker_indices, views.marker_values
        self.visit_counts = shared.visit_counts.reshape(-1) if grid.view_visit_counts else np.zeros(0, np.int8)
        self.center_offset = views.radius * (views.stride + 1)

    def record_state(self) -> None:
        if len(self.visit_counts):
            if self.episode_state[ELAPSED_STEPS] == 0:
                for i in range(len(self.visit_counts)):
                    self.visit_counts[i] = 0
            corner = self.corners[unsigned(self.episode_state[STATE] % self.cell_count)]  # in the first layout
            record_visit(self.visit_counts, unsigned(corner + self.center_offset))

    def encode_state(self, state: int) -> State:
        view = self.swap_buffers()
        phase, joint_cell = unsigned(state // self.joint_cell_count), unsigned(state % self.joint_cell_count)
        row_size = self.side * self.channel_count
        for row in range(self.side):
            first_cell = self.corners[joint_cell] + row * self.stride
            for i in range(row_size):
                view[unsigned(row * row_size + i)] = self.encoded_rows[unsigned(first_cell * self.channel_count + i)]
            for col in range(self.side if len(self.patrol_channels) else 0):
                offset = row * row_size + col * self.channel_count + PATROL
                for i in range(2):
                    view[unsigned(offset + i)] = self.patrol_channels[phase, unsigned(first_cell + col), i]
        goal_code = unsigned(self.goal_codes[joint_cell])
        for marker in range(self.marker_indices.shape[1]):
            view[unsigned(self.marker_indices[goal_code, marker])] = self.marker_values[goal_code, marker]
        if len(self.visit_counts):
            corner = self.corners[unsigned(state % self.cell_count)]
            for row in range(self.side):
                for col in range(self.side):
                    count = self.visit_counts[unsigned(corner + row * self.stride + col)]
                    view[unsigned(row * row_size + col * self.channel_count + VISIT_COUNT)] = count
        return view
