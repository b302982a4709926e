"""Acting in a vector env, and recording what the update needs."""

import numpy as np
import torch

from windy_agents.vector.defaults import VectorConfig
from windy_agents.vector.environments import AutoresetAdapter, ObservationBatch
from windy_agents.vector.exploration import BatchExploration, sample_actions
from windy_agents.vector.values import QFunction


class Rollout:
    """Arrays of shape `[step, env, ...]`, of which `length` steps are filled.

    `observations`, `episode_starts`, `actions` and `action_values` have one more row, for the step that comes next.
    Its action is the A' in the last target, and is executed after the update.
    `initial_state` is the GRU's state before row 0.
    """

    def __init__(self, q: QFunction, step_count: int, num_envs: int) -> None:
        self.observations = [
            q.to_device(np.zeros((step_count + 1, num_envs, *component.shape), component.dtype))
            for component in q.components
        ]
        self.episode_starts = np.zeros((step_count + 1, num_envs), bool)
        self.actions = np.zeros((step_count + 1, num_envs), np.int64)
        self.action_values = np.zeros((step_count + 1, num_envs))  # Q(S, A) as seen while acting
        self.rewards, self.next_values, self.next_action_values = (np.zeros((step_count, num_envs)) for _ in range(3))
        self.terminated, self.truncated, self.valid = (np.zeros((step_count, num_envs), bool) for _ in range(3))
        self.next_is_repeat = np.zeros((step_count, num_envs), bool)
        self.initial_state, self.length = q.make_initial_state(num_envs), 0

    @property
    def is_full(self) -> bool:
        return self.length == len(self.rewards)


class RolloutCollector:
    """Fills a `Rollout` one step at a time. `rate` is epsilon or the temperature."""

    def __init__(
        self, envs: AutoresetAdapter, q: QFunction, config: VectorConfig, generator: np.random.Generator
    ) -> None:
        self.envs, self.q, self.target, self.generator = envs, q, config.target, generator
        self.exploration = BatchExploration(config.exploration, config.num_envs)
        self.rollout = Rollout(q, config.rollout_steps, config.num_envs)
        self._env_indices = np.arange(config.num_envs)
        # The GRU's state before and after the latest observation.
        self._previous_state = self._state = self.rollout.initial_state

    def reset(self, seed: int, rate: float) -> None:
        """Start new episodes. Steps that are already in the rollout stay, as truncated episodes."""
        rollout = self.rollout
        if rollout.length:
            rollout.truncated[rollout.length - 1] = True
        self._observe(rollout.length, self.envs.reset(seed), np.ones(len(self._env_indices), bool), rate)

    def step(self, rate: float) -> None:
        """Execute the pending actions, and choose the next ones."""
        rollout, t, state = self.rollout, self.rollout.length, self._state
        step = self.envs.step(rollout.actions[t])
        rollout.rewards[t], rollout.valid[t] = step.rewards, step.valid
        rollout.terminated[t], rollout.truncated[t] = step.terminated, step.truncated

        rollout.next_values[t] = self._observe(t + 1, step.batch, step.episode_starts, rate)
        rollout.next_is_repeat[t] = self.exploration.is_repeat
        # Peng's Q(lambda) has the maximum in the lambda term too.
        is_max = self.target == "max"
        rollout.next_action_values[t] = rollout.next_values[t] if is_max else rollout.action_values[t + 1]

        if step.final_batch is not None:
            indices, (components, masks) = step.final_indices, step.final_batch
            observations = list(map(self.q.to_device, components))
            values, _ = self.q.compute_values(
                observations, state[self.q.to_device(indices)], np.zeros(len(indices), bool)
            )
            probabilities = self.exploration.compute_probabilities(values, masks, rate)
            actions = sample_actions(probabilities, self.generator)
            rollout.next_values[t, indices] = self._compute_state_values(values, masks, probabilities, actions)
        rollout.length = t + 1

    def start_next_rollout(self) -> None:
        rollout = self.rollout
        for component in rollout.observations:
            component[0] = component[-1]
        rollout.episode_starts[0], rollout.actions[0] = rollout.episode_starts[-1], rollout.actions[-1]
        rollout.action_values[0] = rollout.action_values[-1]
        rollout.initial_state, rollout.length = self._previous_state, 0

    def _observe(self, row: int, batch: ObservationBatch, episode_starts: np.ndarray, rate: float) -> np.ndarray:
        """Store the observations and the actions chosen for them in `row`. Returns the observations' V."""
        rollout = self.rollout
        pairs = zip(rollout.observations, batch.components, strict=True)
        observations = [stored[row].copy_(torch.from_numpy(component)) for stored, component in pairs]
        values, state = self.q.compute_values(observations, self._state, episode_starts)
        self._previous_state, self._state = self._state, state
        masks = batch.action_masks
        probabilities = self.exploration.compute_probabilities(values, masks, rate)
        actions = self.exploration.choose_actions(probabilities, masks, rate, episode_starts, self.generator)
        rollout.episode_starts[row], rollout.actions[row] = episode_starts, actions
        rollout.action_values[row] = values[self._env_indices, actions]
        return self._compute_state_values(values, masks, probabilities, actions)

    def _compute_state_values(
        self, values: np.ndarray, masks: np.ndarray, probabilities: np.ndarray, actions: np.ndarray
    ) -> np.ndarray:
        """V, which is all that differs between the three targets."""
        if self.target == "sarsa":
            return values[np.arange(len(values)), actions]
        if self.target == "expected":
            return np.einsum("ea,ea->e", probabilities, values)
        return values.max(axis=1, where=masks, initial=-np.inf)
