"""SARSA, section 6.4."""

from windy_agents.algorithms.tabular import TabularAgent
from windy_agents.core.protocols import ActionValues, Learner, Step


class SarsaRule(Learner):
    """A one-step update rule. Other one-step rules override only `target`."""

    def target(self, step: Step) -> float:
        """Return the value that Q(S, A) moves towards."""
        return step.reward + step.discount * step.next_values[step.next_action]

    def learn(self, step: Step) -> None:
        self.q.update(step.state, step.action, self.target(step), step.step_size)


class Sarsa(TabularAgent):
    """Q(S, A) <- Q(S, A) + alpha [R + gamma Q(S', A') - Q(S, A)]"""

    def make_learner(self, q: ActionValues) -> Learner:
        return SarsaRule(q)
