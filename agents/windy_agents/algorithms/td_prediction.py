"""TD(0), n-step TD and TD(lambda) for a fixed policy, sections 6.1, 7.1 and 12.2."""

from typing import Any, Unpack

import gymnasium as gym

from windy_agents.algorithms.learner_settings import LearnerSetting
from windy_agents.algorithms.n_step_sarsa import MAX_N
from windy_agents.algorithms.prediction import PredictionAgent
from windy_agents.algorithms.sarsa import SarsaRule
from windy_agents.algorithms.sarsa_lambda import wrap_multistep_rule
from windy_agents.core.protocols import ActionValues, Learner, Step
from windy_agents.core.schedules import PerVisit
from windy_agents.core.settings import Settings
from windy_agents.values.state_value_table import StateValueTable
from windy_grid_gym.validation import validate_float, validate_int


class TdRule(SarsaRule):
    q: StateValueTable

    def target(self, step: Step) -> float:
        return step.reward + step.discount * self.q.get_value(step.next_state)


class TdPrediction(PredictionAgent):
    """V(S) <- V(S) + alpha [R + gamma V(S') - V(S)]

    Args:
        env: An env with a finite observation space and Discrete actions.
        policy: The policy to follow, in any form that `evaluate` takes.
        n: The number of rewards in a return.
        trace_decay: The book's lambda, for accumulating traces.
        **settings: The settings of `Agent`, except those of exploration.

    Raises:
        ValueError: If `policy` or a setting is invalid, or both `n` > 1 and `trace_decay` > 0.
    """

    default_learning_rate = PerVisit(0.6)
    n = LearnerSetting[int]()
    trace_decay = LearnerSetting[float]()

    def __init__(
        self, env: gym.Env, policy: Any, *, n: int = 1, trace_decay: float = 0.0, **settings: Unpack[Settings]
    ) -> None:
        self.n = validate_int("n", n, 1, MAX_N)
        self.trace_decay = validate_float("trace_decay", trace_decay, 0, 1)
        self._record_arguments(TdPrediction.__init__, n=n, trace_decay=trace_decay)
        super().__init__(env, policy, **settings)

    def make_learner(self, q: ActionValues) -> Learner:
        return wrap_multistep_rule(TdRule(q), self.gamma, self.n, self.trace_decay, accumulating=True)
