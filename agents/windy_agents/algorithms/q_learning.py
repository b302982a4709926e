"""Q-learning, section 6.5."""

from windy_agents.algorithms.sarsa import SarsaRule
from windy_agents.algorithms.tabular import TabularAgent
from windy_agents.core.exploration import find_max
from windy_agents.core.protocols import ActionValues, Learner, Step


class QLearningRule(SarsaRule):
    needs_next_action = False

    def target(self, step: Step) -> float:
        return step.reward + step.discount * find_max(step.next_values)


class QLearning(TabularAgent):
    """Q(S, A) <- Q(S, A) + alpha [R + gamma max_a Q(S', a) - Q(S, A)]"""

    choose_early = on_policy = False

    def make_learner(self, q: ActionValues) -> Learner:
        return QLearningRule(q)
