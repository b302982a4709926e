"""State values, stored as action values that are equal for all actions."""

from windy_agents.core.protocols import State
from windy_agents.values.table import Table
from windy_agents.values.traces import Traces


class StateValueTable(Table):
    """Every column of `entries` is V. An update applies to the state's whole row, whatever the action."""

    update_entry = Table.update
    trace_entry = Table.trace

    def get_value(self, state: State) -> float:
        return self.values(state)[0]

    def update(self, state: State, action: int, target: float, step_size: float) -> None:
        self.update_entry(state, 0, target, step_size)
        for column in range(1, self.n_actions):
            self.entries[state, column] = self.entries[state, 0]

    def keep_traces(self, decay: float, accumulating: bool) -> None:
        self.traces = Traces(self.entries.shape, self.n_actions, decay, accumulating)

    def trace(self, state: State, action: int) -> float:
        for column in range(self.n_actions):
            self.trace_entry(state, column)
        return self.get_value(state)
