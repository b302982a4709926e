"""Action values and action selection outside of learning, for the agents that run the step-by-step loop."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from windy_agents.base.base_agent import BaseAgent
from windy_agents.core.action_masks import MaskedExploration, validate_batch_masks
from windy_agents.core.rng import Rng
from windy_agents.training.trainer import Trainer
from windy_agents.values.encoding import Encoding
from windy_agents.values.spaces import Observation
from windy_grid_gym.envs.lazy_observations import LazyObservationTable


class PredictionMixin(BaseAgent):
    """The methods of `Agent` that read its policy. None of them affects later learning."""

    encoding: Encoding
    _trainer: Trainer
    _predict_rng: Rng | None

    def action_values(self, observation: Observation) -> np.ndarray:
        """Return the learned value of each action.

        Args:
            observation: One observation or a batch.

        Returns:
            An array of shape `[action]`, or `[batch, action]`.

        Raises:
            ValueError: If `observation` is not in the observation space.
        """
        _, values, is_single = self._evaluate_observations(observation)
        return values[0] if is_single else values

    def action_probabilities(self, observation: Observation, action_masks: ArrayLike | None = None) -> np.ndarray:
        """Return the probability of each action during learning.

        Args:
            observation: One observation or a batch.
            action_masks: As for `predict`.

        Returns:
            An array of shape `[action]`, or `[batch, action]`.

        Raises:
            TypeError: If the exploration strategy does not implement `probability`.
            ValueError: If `observation` is not in the observation space.
        """
        states, values, is_single = self._evaluate_observations(observation)
        exploration = self.exploration
        if action_masks is not None:
            values = np.where(validate_batch_masks(action_masks, values.shape, is_single), values, -np.inf)
            exploration = MaskedExploration(exploration)
        probabilities = exploration.probabilities(states, values, self.epsilon)
        return probabilities[0] if is_single else probabilities

    def predict(
        self,
        observation: Observation,
        state: object = None,
        episode_start: object = None,
        deterministic: bool = False,
        action_masks: ArrayLike | None = None,
    ) -> tuple[Any, None]:
        """Select actions, by Stable-Baselines3's protocol.

        Args:
            observation: One observation or a batch.
            state: Unused, because the agent is not recurrent.
            episode_start: Unused.
            deterministic: Select the first greedy action; otherwise explore as during learning.
            action_masks: For each observation, which actions are allowed. By default all are.

        Returns:
            The action or actions, and None.

        Raises:
            ValueError: If `observation` is not in the observation space, or `action_masks` does not fit it.
        """
        states, values, is_single = self._evaluate_observations(observation)
        if action_masks is not None:
            values = np.where(validate_batch_masks(action_masks, values.shape, is_single), values, -np.inf)
        if deterministic:
            actions = values.argmax(axis=1)
        else:
            self._predict_rng = rng = self._predict_rng or Rng(-1 - self.seed)
            exploration = self.exploration.for_predicting()
            choose = (exploration if action_masks is None else MaskedExploration(exploration)).choose
            actions = np.array([choose(*pair, self.epsilon, rng) for pair in zip(states, values, strict=True)], int)
        return (actions[0] if is_single else actions) + self._trainer.source.action_offset, None

    def greedy_actions(self) -> np.ndarray:
        """Return the deterministic action for each row of an unwrapped gridworld's table of observations."""
        grid = self._trainer.source.grid
        if grid and isinstance(table := grid.observations.table, LazyObservationTable):
            return np.concatenate([self.action_values(rows).argmax(axis=1) for rows in table.iterate_batches()])
        return self._compute_values(self._trainer.source.encoded_rows).argmax(axis=1)

    def _evaluate_observations(self, observation: Observation) -> tuple[np.ndarray, np.ndarray, bool]:
        """Return the encoded states, their values, and whether `observation` is a single observation."""
        rows, is_single = self.encoding.flatten_batch(observation)
        states = self.encoding.encode_rows(rows)
        return states, self._compute_values(states), is_single

    def _compute_values(self, states: np.ndarray) -> np.ndarray:
        with self._thread_guard:
            values = self._trainer.learner.batch(states)
        if self.uses_network and not np.isfinite(values).all():
            raise self._create_divergence_error()
        return values
