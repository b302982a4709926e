"""Expected SARSA, section 6.6."""

from windy_agents.algorithms.sarsa import SarsaRule
from windy_agents.algorithms.tabular import TabularAgent
from windy_agents.core.exploration import Exploration
from windy_agents.core.protocols import ActionValues, Learner, Step


class ExpectedSarsaRule(SarsaRule):
    needs_next_action = False
    stored_keys = frozendict(policy="policy")

    def __init__(self, q: ActionValues, policy: Exploration) -> None:
        policy.require_probability("an expected target; with DeepSarsa, expected=False avoids it")
        self.q, self.policy = q, policy

    def target(self, step: Step) -> float:
        return step.reward + step.discount * self.policy.expectation(step.next_state, step.next_values, step.epsilon)


class ExpectedSarsa(TabularAgent):
    """Q(S, A) <- Q(S, A) + alpha [R + gamma sum_a pi(a | S') Q(S', a) - Q(S, A)]"""

    choose_early = False

    def make_learner(self, q: ActionValues) -> Learner:
        return ExpectedSarsaRule(q, self.make_target_policy())
