"""The base class of the agents whose action values are a table."""

import numpy as np

from windy_agents.base.online_agent import Agent
from windy_agents.compiled.table import MAX_UNROLLED_ACTIONS, UnrolledTable
from windy_agents.core.schedules import PerVisit
from windy_agents.core.settings import Settings
from windy_agents.defaults.tabular_defaults import get_table_defaults
from windy_agents.values.encoding import TableEncoding
from windy_agents.values.table import Table
from windy_grid_gym.envs.grid_env import GridEnv

MAX_PAIRS = 100_000_000


class TabularAgent(Agent):
    """An agent for any finite observation space. A subclass needs to implement only `make_learner`.

    Attributes:
        on_policy: Whether its targets include the cost of exploration. This affects the default schedules.
        multistep: Whether its targets span more than one step. This affects them too.
    """

    encoding: TableEncoding
    on_policy = True
    multistep = False

    @property
    def q(self) -> np.ndarray:
        """The writable table: `q[observation][action]`, or `q[*observation][action]`, with indices from 0.

        If the agent acts by other values, as Double Q-learning does, this is a read-only copy of those.
        """
        if isinstance(table := self.learner.q, Table) and self.learner.acts_by_q:
            values = table.entries
        else:
            values = self.learner.batch(np.arange(self.n_states, dtype=np.int32))
            values.flags.writeable = False
        return values.reshape(*self.encoding.sizes or (), self.n_actions)

    @property
    def n_states(self) -> int:
        return self.encoding.size

    def make_encoding(self) -> TableEncoding:
        return TableEncoding(self.env.observation_space, type(self).__name__)

    def get_default_settings(self, overrides: Settings) -> Settings:
        return get_table_defaults(self.env, self.n_states * self.n_actions, overrides, self.multistep, self.on_policy)

    def make_values(self) -> Table:
        if self.n_states * self.n_actions > MAX_PAIRS:
            space = self.env.observation_space
            raise ValueError(
                f"observation space {space} exceeds the table limit of {MAX_PAIRS:,} values; use DeepSarsa"
            )
        # Unrolling needs a compilation for each number of actions, and gains little where the env runs in Python.
        is_unrolled = self.n_actions <= MAX_UNROLLED_ACTIONS and isinstance(self.env.unwrapped, GridEnv)
        table_class = UnrolledTable if is_unrolled else Table
        rate = self.settings["learning_rate"]
        return table_class(self.n_states, self.n_actions, self.initial_q, rate if isinstance(rate, PerVisit) else None)
