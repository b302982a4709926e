"""Expected SARSA with experience replay. The target uses the current policy, so old transitions remain valid."""

from collections.abc import Mapping

import numpy as np

from windy_agents.algorithms.expected_sarsa import ExpectedSarsaRule
from windy_agents.core.action_masks import NoMasks
from windy_agents.core.exploration import Exploration
from windy_agents.core.parts import Part, validate_range
from windy_agents.core.protocols import State, Step
from windy_agents.core.rng import Rng
from windy_agents.jit.rows import prefetch_row, store_state
from windy_agents.values.gradient import GradientActionValues


class TransitionBuffer(Part):
    stored_keys = frozendict(
        states="states", next_states="next_states", actions="actions", rewards="rewards", discounts="discounts"
    )

    def __init__(self, q: GradientActionValues, capacity: int) -> None:
        self.states, self.next_states = q.blank_states(capacity), q.blank_states(capacity)
        self.actions = np.zeros(capacity, np.int64)
        self.rewards, self.discounts = np.zeros(capacity), np.zeros(capacity)

    def store_transition(
        self, index: int, state: State, action: int, reward: float, discount: float, next_state: State
    ) -> None:
        store_state(self.states, index, state)
        store_state(self.next_states, index, next_state)
        self.actions[index], self.rewards[index], self.discounts[index] = action, reward, discount

    def prefetch_transition(self, index: int) -> None:
        """Start loading a transition into the CPU's cache, so that the cache misses of a minibatch overlap."""
        prefetch_row(self.states, index)
        prefetch_row(self.next_states, index)
        prefetch_row(self.actions, index)
        prefetch_row(self.rewards, index)
        prefetch_row(self.discounts, index)


class Replay(ExpectedSarsaRule):
    """One update for each step, on that transition and `replay` others sampled from the last `memory`."""

    q: GradientActionValues
    stored_keys = frozendict(rng="rng", masks="masks", stored="buffer", count="step_count")
    transient_attributes = frozenset({"minibatch", "next_values", "sampled_indices"})

    def __init__(
        self,
        q: GradientActionValues,
        policy: Exploration,
        replay: int,
        memory: int,
        rng: Rng,
        masks: NoMasks | None = None,
    ) -> None:
        super().__init__(q, policy)
        self.rng = rng
        self.masks = masks or NoMasks()
        self.sampled_indices = np.zeros(1 + replay, np.int64)
        self.buffer, self.step_count = TransitionBuffer(q, memory), np.zeros(1, np.int64)
        self.minibatch, self.next_values = TransitionBuffer(q, 1 + replay), np.zeros((1 + replay, q.n_actions))

    def learn(self, step: Step) -> None:
        buffer, minibatch, capacity = self.buffer, self.minibatch, len(self.buffer.actions)
        newest = self.step_count[0] % capacity
        buffer.store_transition(newest, step.state, step.action, step.reward, step.discount, step.next_state)
        self.masks.store_mask(newest, step)
        self.step_count[0] += 1
        for i in range(len(minibatch.actions)):
            self.sampled_indices[i] = j = self.rng.integers(min(self.step_count[0], capacity)) if i else newest
            buffer.prefetch_transition(j)
        for i, j in enumerate(self.sampled_indices):
            minibatch.store_transition(
                i, buffer.states[j], buffer.actions[j], buffer.rewards[j], buffer.discounts[j], buffer.next_states[j]
            )
        self.q.fill_values(minibatch.next_states, self.next_values)
        targets = minibatch.rewards  # overwritten in place, since compiled code does not allocate
        for i in range(len(targets)):
            next_values = self.masks.apply_mask(self.sampled_indices[i], self.next_values[i])
            next_value = self.policy.expectation(minibatch.next_states[i], next_values, step.epsilon)
            targets[i] += minibatch.discounts[i] * next_value
        self.q.update_many(minibatch.states, minibatch.actions, targets, step.step_size)

    def env_changed(self) -> None:
        self.step_count[0] = 0

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        validate_range("count", self.step_count, 0, 2**53)
        self.q.check_states(self.buffer.states)
        self.q.check_states(self.buffer.next_states)
