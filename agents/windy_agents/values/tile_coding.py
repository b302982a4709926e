"""Action values that are linear in tile-coded features (Sutton & Barto, section 9.5.4)."""

import math
from typing import Self

import numpy as np

from windy_agents.core.protocols import ActionValues, State
from windy_agents.jit.compiler import compile_method
from windy_agents.values.table import MAX_TARGET, UniformRates
from windy_agents.values.traces import Traces

MAX_TILING_SIZE = 262_139  # a prime; in a larger tiling, tiles share weights by their index modulo this
RESULT_SLOT_COUNT = 16  # a ring buffer, so that the last few results of `values` stay valid


class TileCoding(ActionValues):
    """Each tiling is a grid over the state space with its own offset. A state activates one tile of each tiling, and
    Q(state, action) is the sum of those tiles' weights for the action.

    `low`, `high` and `tile_counts` have one entry for each dimension. An unbounded dimension is mapped to (-1, 1) by
    the softsign function. The step size is divided among the tilings, so a step size of 1 reaches the target.
    """

    stored_keys = frozendict(
        weights="weights", low="low", stretch="tiles_per_unit", squeezed="is_unbounded", rates="rates", traces="traces"
    )
    transient_attributes = frozenset({"tile_counts", "offsets", "active_rows", "results", "result_slot"})

    def __init__(
        self, low: np.ndarray, high: np.ndarray, tile_counts: np.ndarray, tilings: int, n_actions: int, initial_q: float
    ) -> None:
        self.is_unbounded = ~((np.abs(low) < 1e9) & (np.abs(high) < 1e9))
        self.low, high = np.where(self.is_unbounded, -1.0, low), np.where(self.is_unbounded, 1.0, high)
        self.tile_counts = tile_counts
        self.tiles_per_unit = tile_counts / np.where(high > self.low, high - self.low, 1)
        self.offsets = np.outer(np.arange(tilings), 2 * np.arange(len(low)) + 1) % tilings / tilings  # 1, 3, 5, ...
        self.tiling_size = min(math.prod(count + 1 for count in tile_counts.tolist()), MAX_TILING_SIZE)
        self.n_actions, self.initial_q = n_actions, initial_q
        self.weights = np.full((tilings * self.tiling_size, n_actions), initial_q / tilings)
        self.rates = UniformRates()
        self.active_rows = np.zeros(tilings, np.int64)
        self.results, self.result_slot = np.zeros((RESULT_SLOT_COUNT, n_actions)), np.zeros(1, np.int64)

    @compile_method
    def activate_tiles(self, state: State) -> None:
        """Set `active_rows` to the row of `weights` for the state's tile in each tiling."""
        if len(state) != len(self.low):
            raise ValueError("len(state) must equal the number of tiled dimensions, len(q.low)")
        for i in range(len(state)):
            if not math.isfinite(state[i]):
                raise ValueError("state must be finite")
        for tiling in range(len(self.active_rows)):
            tile = 0
            for i in range(len(self.low)):
                value = float(state[i]) / (1 + abs(float(state[i]))) if self.is_unbounded[i] else float(state[i])
                coordinate = min(max((value - self.low[i]) * self.tiles_per_unit[i], 0.0), self.tile_counts[i])
                tile = (tile * (self.tile_counts[i] + 1) + int(coordinate + self.offsets[tiling, i])) % MAX_TILING_SIZE
            self.active_rows[tiling] = tiling * self.tiling_size + tile

    def sum_active_weights(self, action: int) -> float:
        if not 0 <= action < self.n_actions:
            raise IndexError("action must be in [0, q.n_actions)")
        value = 0.0
        for row in self.active_rows:
            value += self.weights[row, action]
        return value

    def values(self, state: State) -> np.ndarray:
        return self.results[self.evaluate_state(state)]

    @compile_method
    def evaluate_state(self, state: State) -> int:
        """Compute the values of `state`, and return their index in `results`."""
        self.activate_tiles(state)
        self.result_slot[0] = slot = (self.result_slot[0] + 1) & (RESULT_SLOT_COUNT - 1)
        for action in range(self.n_actions):
            self.results[slot, action] = self.sum_active_weights(action)
        return slot

    def update(self, state: State, action: int, target: float, step_size: float) -> None:
        if not abs(target) < MAX_TARGET:
            raise FloatingPointError
        self.activate_tiles(state)
        change = step_size / len(self.active_rows) * (target - self.sum_active_weights(action))
        for row in self.active_rows:
            self.weights[row, action] += change

    def keep_traces(self, decay: float, accumulating: bool) -> None:
        self.traces = Traces(self.weights.shape, len(self.active_rows), decay, accumulating)

    def trace(self, state: State, action: int) -> float:
        self.activate_tiles(state)
        for row in self.active_rows:
            self.traces.increment_trace(int(row), action)
        return self.sum_active_weights(action)

    def follow(self, td_error: float, step_size: float) -> None:
        if not abs(td_error) < MAX_TARGET:
            raise FloatingPointError
        self.traces.update_weights(self.weights, self.rates, td_error, step_size / len(self.active_rows))

    def clear_traces(self) -> None:
        self.traces.clear()

    def batch(self, states: np.ndarray) -> np.ndarray:
        self.fill_values(states, values := np.empty((len(states), self.n_actions)))
        return values

    @compile_method
    def fill_values(self, states: np.ndarray, values: np.ndarray) -> None:
        """Write the values of `states` into `values`, without allocating."""
        if values.ndim != 2 or len(values) != len(states) or values.shape[-1] != self.n_actions:
            raise ValueError("values must have shape (len(states), q.n_actions)")
        for i in range(len(states)):
            self.activate_tiles(states[i])
            for action in range(self.n_actions):
                values[i, action] = self.sum_active_weights(action)

    def blank_states(self, count: int) -> np.ndarray:
        return np.zeros((count, len(self.low)), np.float32)

    def restart(self, seed: int) -> Self:
        self.weights.fill(self.initial_q / len(self.active_rows))
        return self
