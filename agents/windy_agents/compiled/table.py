"""A table whose number of actions is a compile-time constant."""

import numpy as np

from windy_agents.core.protocols import State
from windy_agents.core.schedules import PerVisit
from windy_agents.jit.compiler import unsigned
from windy_agents.values.table import Table

MAX_UNROLLED_ACTIONS = 9


class UnrolledTable(Table):
    """A tuple's length is part of its numba type, so the compiler can unroll loops over the actions."""

    def __init__(self, n_states: int, n_actions: int, initial_q: float, per_visit: PerVisit | None) -> None:
        super().__init__(n_states, n_actions, initial_q, per_visit)
        self.actions = tuple(range(n_actions))

    def values(self, state: State) -> np.ndarray:
        if not 0 <= state < self.entries.shape[0]:
            raise IndexError("state must be in [0, q.n_states)")
        row = self.entries[unsigned(state)]
        assert len(row) == len(self.actions)
        return row
