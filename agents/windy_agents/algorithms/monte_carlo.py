"""On-policy Monte Carlo control, section 5.4."""

import math
from collections.abc import Mapping
from typing import Unpack

import gymnasium as gym
import numpy as np

from windy_agents.algorithms.learner_settings import AgentWithLearnerSettings, LearnerSetting
from windy_agents.algorithms.sarsa import SarsaRule
from windy_agents.algorithms.tabular import TabularAgent
from windy_agents.core.parts import validate_range
from windy_agents.core.protocols import ActionValues, Learner, Step
from windy_agents.core.settings import Settings
from windy_agents.defaults import tabular_defaults
from windy_grid_gym import validation

MAX_EPISODE_LENGTH = 20_000  # a longer episode is learned from in segments, each as if it were truncated


class MonteCarloRule(SarsaRule):
    stored_keys = frozendict(
        pairs="pairs", rewards="rewards", length="length", last_target="last_target", visits="visit_counts"
    )

    def __init__(self, q: ActionValues, n_states: int, gamma: float, first_visit: bool) -> None:
        self.q, self.gamma, self.first_visit = q, gamma, first_visit
        self.pairs, self.rewards = np.zeros((MAX_EPISODE_LENGTH, 2), np.uint32), np.zeros(MAX_EPISODE_LENGTH)
        self.length, self.last_target = np.zeros(1, np.int64), np.zeros(1)
        self.visit_counts = np.zeros((n_states, q.n_actions), np.int32)  # in this episode

    def learn(self, step: Step) -> None:
        self.record_step(step, step.action)

    def record_step(self, step: Step, action: int) -> None:
        t = self.length[0]
        self.pairs[t, 0], self.pairs[t, 1], self.rewards[t] = step.state, action, step.reward
        self.visit_counts[step.state, action] += 1
        self.last_target[0] = self.target(step)  # the reward after termination; it bootstraps after truncation
        self.length[0] = t + 1
        if t + 1 == len(self.rewards) or not math.isfinite(step.reward):  # `update` raises on such a reward
            self.end_episode(step.step_size)

    def end_episode(self, step_size: float) -> None:
        last_t, sampled_return = self.length[0] - 1, self.last_target[0]
        for t in range(last_t, -1, -1):
            state, action = self.pairs[t, 0], self.pairs[t, 1]
            if t < last_t:
                sampled_return = self.rewards[t] + self.gamma * sampled_return  # G <- gamma G + R
            self.length[0] = t
            self.visit_counts[state, action] -= 1
            if not (self.first_visit and self.visit_counts[state, action]):  # unless the pair appears earlier
                self.q.update(state, action, sampled_return, step_size)

    def begin_episode(self) -> None:
        for t in range(self.length[0]):
            self.visit_counts[self.pairs[t, 0], self.pairs[t, 1]] = 0
        self.length[0] = 0

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        validate_range("length", self.length, 0, MAX_EPISODE_LENGTH - 1)
        validate_range("pairs", self.pairs, 0, np.subtract(self.visit_counts.shape, 1))


class MonteCarlo(AgentWithLearnerSettings, TabularAgent):
    """Q(S, A) <- Q(S, A) + alpha [G - Q(S, A)] at the end of each episode, where G is the return after (S, A).

    Args:
        env: An env with a finite observation space and Discrete actions.
        first_visit: Whether to update a pair only for its first visit in an episode.
        **settings: The settings of `Agent`. `learning_rate=PerVisit()` gives the book's sample average.
    """

    first_visit = LearnerSetting[bool]()

    def __init__(self, env: gym.Env, *, first_visit: bool = True, **settings: Unpack[Settings]) -> None:
        self.first_visit = validation.validate_bool("first_visit", first_visit)
        self._record_arguments(MonteCarlo.__init__, first_visit=first_visit)
        super().__init__(env, **settings)

    def get_default_settings(self, overrides: Settings) -> Settings:
        return tabular_defaults.get_monte_carlo_defaults(super().get_default_settings(overrides))

    def make_learner(self, q: ActionValues) -> Learner:
        return MonteCarloRule(q, self.n_states, self.gamma, self.first_visit)
