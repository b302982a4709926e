"""Tabular Dyna-Q, section 8.2."""

from collections.abc import Mapping
from typing import Unpack

import gymnasium as gym
import numpy as np

from windy_agents.algorithms.learner_settings import AgentWithLearnerSettings, LearnerSetting
from windy_agents.algorithms.q_learning import QLearning, QLearningRule
from windy_agents.core.action_masks import NoMasks
from windy_agents.core.exploration import find_max
from windy_agents.core.parts import validate_range
from windy_agents.core.protocols import ActionValues, Learner, Step
from windy_agents.core.rng import Rng
from windy_agents.core.settings import Settings
from windy_agents.defaults import tabular_defaults
from windy_grid_gym import validation


class DynaRule(QLearningRule):
    """The model is `rewards`, `discounts` and `next_states`, which is -1 for a pair that has not been tried."""

    needs_next_action = False
    stored_keys = frozendict(
        rng="rng", masks="masks", rewards="rewards", discounts="discounts", next_states="next_states",
        seen="visited_states", n_seen="visited_count", tried="tried_actions", n_tried="tried_counts",
    )  # fmt: skip

    def __init__(
        self, q: ActionValues, n_states: int, planning_steps: int, rng: Rng, masks: NoMasks | None = None
    ) -> None:
        self.q, self.planning_steps, self.rng = q, planning_steps, rng
        self.masks = masks or NoMasks()
        shape = n_states, q.n_actions
        self.rewards, self.discounts, self.next_states = np.zeros(shape), np.zeros(shape), np.full(shape, -1, np.int32)
        self.visited_states, self.visited_count = np.zeros(n_states, np.int32), np.zeros(1, np.int32)
        self.tried_actions, self.tried_counts = np.zeros(shape, np.int32), np.zeros(n_states, np.int32)

    def learn(self, step: Step) -> None:
        self.q.update(step.state, step.action, self.target(step), step.step_size)
        self.update_model(step)
        for _ in range(self.planning_steps):
            state = self.visited_states[self.rng.integers(self.visited_count[0])]  # S <- a random observed state
            action = self.tried_actions[state, self.rng.integers(self.tried_counts[state])]  # A <- one taken in S
            next_state = self.next_states[state, action]
            next_value = find_max(self.masks.apply_mask(next_state, self.q.values(next_state)))
            target = self.rewards[state, action] + self.discounts[state, action] * next_value
            self.q.update(state, action, target, step.step_size)

    def update_model(self, step: Step) -> None:
        """Model(S, A) <- R, S'."""
        state, pair = step.state, (step.state, step.action)
        if not self.tried_counts[state]:
            self.visited_states[self.visited_count[0]] = state
            self.visited_count[0] += 1
        if self.next_states[pair] < 0:
            self.tried_actions[state, self.tried_counts[state]] = step.action
            self.tried_counts[state] += 1
        self.rewards[pair], self.discounts[pair], self.next_states[pair] = step.reward, step.discount, step.next_state
        self.masks.store_mask(step.next_state, step)

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        validate_range("next_states", self.next_states, -1, len(self.visited_states) - 1)
        validate_range("seen", self.visited_states, 0, len(self.visited_states) - 1)
        validate_range("tried", self.tried_actions, 0, self.q.n_actions - 1)
        validate_range("n_tried minus its true value", self.tried_counts - (self.next_states >= 0).sum(axis=1), 0, 0)
        validate_range("n_seen minus its true value", self.visited_count - np.count_nonzero(self.tried_counts), 0, 0)


class DynaQ(AgentWithLearnerSettings, QLearning):
    """Q-learning on each env step, and then on steps sampled from a model.

    As in the book, the model stores each pair's last outcome, which suits deterministic envs.

    Args:
        env: An env with a finite observation space and Discrete actions.
        planning_steps: The number of updates from the model after each env step.
        **settings: The settings of `Agent`.
    """

    planning_steps = LearnerSetting[int]()

    def __init__(self, env: gym.Env, *, planning_steps: int = 10, **settings: Unpack[Settings]) -> None:
        self.planning_steps = validation.validate_int("planning_steps", planning_steps, 0, 100_000)
        self._record_arguments(DynaQ.__init__, planning_steps=planning_steps)
        super().__init__(env, **settings)

    def get_default_settings(self, overrides: Settings) -> Settings:
        return tabular_defaults.get_planning_defaults(
            self.env, super().get_default_settings(overrides), self.planning_steps
        )

    def make_learner(self, q: ActionValues) -> Learner:
        return DynaRule(q, self.n_states, self.planning_steps, self.rng, self.make_mask_buffer(self.n_states))
