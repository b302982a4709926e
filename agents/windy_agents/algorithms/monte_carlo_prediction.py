"""Monte Carlo prediction for a fixed policy, section 5.1."""

from typing import Any, Unpack

import gymnasium as gym

from windy_agents.algorithms.learner_settings import LearnerSetting
from windy_agents.algorithms.monte_carlo import MonteCarloRule
from windy_agents.algorithms.prediction import PredictionAgent
from windy_agents.core.protocols import ActionValues, Learner, Step
from windy_agents.core.schedules import PerVisit
from windy_agents.core.settings import Settings
from windy_grid_gym.validation import validate_bool


class MonteCarloPredictionRule(MonteCarloRule):
    def learn(self, step: Step) -> None:
        self.record_step(step, 0)  # with one action for all steps, a first visit is the state's


class MonteCarloPrediction(PredictionAgent):
    """V(S) <- V(S) + alpha [G - V(S)] at the end of each episode, where G is the return after S.

    Args:
        env: An env with a finite observation space and Discrete actions.
        policy: The policy to follow, in any form that `evaluate` takes.
        first_visit: Whether to update a state only for its first visit in an episode.
        **settings: The settings of `Agent`, except those of exploration. By default V is the sample average.

    Raises:
        ValueError: If `policy` or a setting is invalid.
    """

    default_learning_rate = PerVisit()
    first_visit = LearnerSetting[bool]()

    def __init__(self, env: gym.Env, policy: Any, *, first_visit: bool = True, **settings: Unpack[Settings]) -> None:
        self.first_visit = validate_bool("first_visit", first_visit)
        self._record_arguments(MonteCarloPrediction.__init__, first_visit=first_visit)
        super().__init__(env, policy, **settings)

    def make_learner(self, q: ActionValues) -> Learner:
        return MonteCarloPredictionRule(q, self.n_states, self.gamma, self.first_visit)
