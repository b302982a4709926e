"""Track which entries of a table have been tried too rarely for their values to be meaningful."""

import numpy as np

from windy_agents.base.online_agent import Agent
from windy_agents.core.exploration import Exploration

# Updates with step sizes that sum to s leave a weight of at most exp(-s) on the initial value: 5% for s = 3.
MIN_STEP_SIZE_SUM = 3.0


class ActionCoverage:
    """The sum of step sizes over the tries of each (state, action).

    The compiled loop counts visits per state only. Between snapshots, a state's visits are therefore divided among
    its actions by the mean of the behaviour policy before and after.
    """

    def __init__(self, agent: Agent, observations: np.ndarray) -> None:
        self.agent, self.observations = agent, observations
        self.step_size_sums = agent.visits[:, None] * self._get_expected_step_sizes()

    @staticmethod
    def supports(agent: Agent) -> bool:
        """Return whether `agent` has a table and its exploration defines action probabilities."""
        return bool(agent.n_states) and type(agent.exploration).probability is not Exploration.probability

    def learn_steps(self, step_count: int, episodes: int | None) -> None:
        visits, step_sizes = self.agent.visits, self._get_expected_step_sizes()
        self.agent.learn(step_count, episodes=episodes)
        mean_step_sizes = (step_sizes + self._get_expected_step_sizes()) / 2
        self.step_size_sums += (self.agent.visits - visits)[:, None] * mean_step_sizes

    def _get_expected_step_sizes(self) -> np.ndarray:
        return self.agent.learning_rate * self.agent.action_probabilities(self.observations)
