"""Double Q-learning, section 6.7."""

from copy import deepcopy

import numpy as np

from windy_agents.algorithms.q_learning import QLearning
from windy_agents.core.action_masks import NoMasks
from windy_agents.core.exploration import greedy
from windy_agents.core.protocols import ActionValues, Learner, State, Step
from windy_agents.core.rng import Rng


class DoubleRule(Learner):
    needs_next_action = False
    stored_keys = frozendict(other="second_q", rng="rng", mean="mean_values")
    transient_attributes = frozenset({"masks"})

    def __init__(self, q: ActionValues, rng: Rng, masks: NoMasks | None = None) -> None:
        self.q, self.second_q, self.rng = q, deepcopy(q), rng
        self.mean_values = np.zeros(q.n_actions)
        self.masks = masks or NoMasks()

    def learn(self, step: Step) -> None:
        q1, q2 = (self.q, self.second_q) if self.rng.random() < 0.5 else (self.second_q, self.q)
        self.masks.store_mask(0, step)
        best_action = greedy(self.masks.apply_mask(0, q1.values(step.next_state)), self.rng)
        target = step.reward + step.discount * q2.values(step.next_state)[best_action]
        q1.update(step.state, step.action, target, step.step_size)

    def values(self, state: State) -> np.ndarray:
        first_values, second_values = self.q.values(state), self.second_q.values(state)
        for action in range(len(first_values)):
            self.mean_values[action] = (first_values[action] + second_values[action]) / 2
        return self.mean_values

    def batch(self, states: np.ndarray) -> np.ndarray:
        return (self.q.batch(states) + self.second_q.batch(states)) / 2


class DoubleQLearning(QLearning):
    """Q1(S, A) <- Q1(S, A) + alpha [R + gamma Q2(S', argmax_a Q1(S', a)) - Q1(S, A)]

    With probability 0.5 the tables swap roles. The agent acts by their mean, which is also what `q` returns.
    """

    def make_learner(self, q: ActionValues) -> Learner:
        return DoubleRule(q, self.rng, self.make_mask_buffer(1))
