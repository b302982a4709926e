"""Action values in a table."""

from typing import Self

import numpy as np

from windy_agents.core.parts import Part, validate_range
from windy_agents.core.protocols import ActionValues, State
from windy_agents.core.schedules import PerVisit
from windy_agents.jit.compiler import unsigned
from windy_agents.values.traces import Traces

MAX_TARGET = 1e300  # a larger magnitude counts as divergence


class Table(ActionValues):
    """Q is `entries[state, action]`. The gradient of an entry is 1 at that entry and 0 elsewhere."""

    stored_keys = frozendict(entries="entries", rates="rates", traces="traces")

    def __init__(self, n_states: int, n_actions: int, initial_q: float, per_visit: PerVisit | None) -> None:
        self.n_states, self.n_actions, self.initial_q = n_states, n_actions, initial_q
        self.entries = np.full((n_states, n_actions), initial_q)
        self.rates = PerVisitRates(self.entries.shape, per_visit) if per_visit else UniformRates()

    def values(self, state: State) -> np.ndarray:
        if not 0 <= state < self.entries.shape[0]:
            raise IndexError("state must be in [0, q.n_states)")
        return self.entries[unsigned(state)]

    def update(self, state: State, action: int, target: float, step_size: float) -> None:
        if not (0 <= state < self.entries.shape[0] and 0 <= action < self.entries.shape[1]):
            raise IndexError("state must be in [0, q.n_states), and action in [0, q.n_actions)")
        if not abs(target) < MAX_TARGET:
            raise FloatingPointError
        self.rates.count_visit(state, action)
        alpha = self.rates.get_step_size(state, action, step_size)
        self.entries[state, action] += alpha * (target - self.entries[state, action])

    def keep_traces(self, decay: float, accumulating: bool) -> None:
        self.traces = Traces(self.entries.shape, 1, decay, accumulating)

    def trace(self, state: State, action: int) -> float:
        self.traces.increment_trace(state, action)
        self.rates.count_visit(state, action)
        return self.entries[state, action]

    def follow(self, td_error: float, step_size: float) -> None:
        if not abs(td_error) < MAX_TARGET:
            raise FloatingPointError
        self.traces.update_weights(self.entries, self.rates, td_error, step_size)

    def clear_traces(self) -> None:
        self.traces.clear()

    def batch(self, states: np.ndarray) -> np.ndarray:
        return self.entries.take(states, axis=0)

    def blank_states(self, count: int) -> np.ndarray:
        return np.zeros(count, np.int32)

    def check_states(self, states: np.ndarray) -> None:
        validate_range("states", states, 0, self.n_states - 1)

    def restart(self, seed: int) -> Self:
        self.entries.fill(self.initial_q)
        self.rates.env_changed()
        return self


class UniformRates(Part):
    """Every entry has the agent's step size."""

    def count_visit(self, state: State, action: int) -> None:
        pass

    def get_step_size(self, state: State, action: int, step_size: float) -> float:
        return step_size


class PerVisitRates(UniformRates):
    """Each entry's step size decays with the number of its own updates."""

    stored_keys = frozendict(counts="visit_counts")

    def __init__(self, shape: tuple[int, ...], schedule: PerVisit) -> None:
        self.visit_counts = np.zeros(shape)
        self.power, self.min_step_size = schedule.power, schedule.end

    def count_visit(self, state: State, action: int) -> None:
        self.visit_counts[state, action] += 1

    def get_step_size(self, state: State, action: int, step_size: float) -> float:
        visit_count = max(self.visit_counts[state, action], 1.0)
        return max(step_size / (visit_count if self.power == 1 else visit_count**self.power), self.min_step_size)

    def env_changed(self) -> None:
        self.visit_counts.fill(0)
