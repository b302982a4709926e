"""Action masking. The loop is unchanged: proxies give disallowed actions the value -inf, and never select them."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from windy_agents.core.exploration import Exploration
from windy_agents.core.parts import Part
from windy_agents.core.protocols import Learner, State, Step
from windy_agents.core.rng import Rng


def validate_masks(name: str, masks: object, shape: tuple[int, ...]) -> np.ndarray:
    """Return `masks` as booleans, if they have `shape` and allow an action in every row."""
    array = np.asarray(masks)
    if array.shape != shape or array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be booleans of shape {shape}, got {array.dtype} of shape {array.shape}")
    if not (np.count_nonzero(array) if array.ndim == 1 else array.any(axis=-1).all()):  # one row is checked each step
        raise ValueError(f"{name} must allow at least one action for each observation, got {array}")
    return array.astype(bool)


def validate_batch_masks(action_masks: object, shape: tuple[int, ...], is_single: bool) -> np.ndarray:
    """Return the `action_masks` of `predict` with `shape`, `[batch, action]`. A single observation's may be 1-D."""
    expected_shape = shape[1:] if is_single and np.asarray(action_masks).ndim == 1 else shape
    return validate_masks("action_masks", action_masks, expected_shape).reshape(shape)


class NoMasks(Part):
    """The `ActionMasks` of an agent that uses none. Its methods compile to nothing."""

    def store_mask(self, index: int, step: Step) -> None:
        pass

    def apply_mask(self, index: int, values: np.ndarray) -> np.ndarray:
        return values


class ActionMasks(NoMasks):
    """A buffer of `count` masks, for a rule that computes a next state's values itself, or again later."""

    stored_keys = frozendict(is_allowed="is_allowed")
    transient_attributes = frozenset({"masked_values"})

    def __init__(self, count: int, n_actions: int) -> None:
        self.is_allowed = np.ones((count, n_actions), bool)
        self.masked_values = np.zeros(n_actions)

    def store_mask(self, index: int, step: Step) -> None:
        """Store the mask of `step.next_state` at `index`. A terminal state has none."""
        if step.discount:
            for action in range(len(step.next_values)):
                self.is_allowed[index, action] = step.next_values[action] != -math.inf

    def apply_mask(self, index: int, values: np.ndarray) -> np.ndarray:
        """Return `values` with -inf where the mask at `index` disallows an action. The result's buffer is reused."""
        for action in range(len(values)):
            self.masked_values[action] = values[action] if self.is_allowed[index, action] else -math.inf
        return self.masked_values


class ActionMaskWrapper(gym.Wrapper):
    """Copies `info["action_mask"]` to index 0 of `masks`, where a `MaskedLearner` reads it."""

    def __init__(self, env: gym.Env, masks: ActionMasks) -> None:
        super().__init__(env)
        self.masks = masks

    def reset(self, **keywords: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**keywords)
        self._store_mask(info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated:
            self.masks.is_allowed.fill(True)  # a target multiplies these values by 0, so they must be finite
        else:
            self._store_mask(info)
        return observation, reward, terminated, truncated, info

    def _store_mask(self, info: dict[str, Any]) -> None:
        if "action_mask" not in info:
            raise ValueError(f'use_action_mask=True needs info["action_mask"], got info with the keys {list(info)}')
        is_allowed = self.masks.is_allowed
        is_allowed[0] = validate_masks('info["action_mask"]', info["action_mask"], is_allowed.shape[1:])


class MaskedLearner(Learner):
    """A proxy whose `values` are masked by the env's current mask. The loop asks only for the env's current state."""

    def __init__(self, learner: Learner, masks: ActionMasks) -> None:
        self.learner = learner
        self.masks = masks

    def values(self, state: State) -> np.ndarray:
        return self.masks.apply_mask(0, self.learner.values(state))

    def learn(self, step: Step) -> None:
        self.learner.learn(step)

    def begin_episode(self) -> None:
        self.learner.begin_episode()

    def end_episode(self, step_size: float) -> None:
        self.learner.end_episode(step_size)


class MaskedExploration(Exploration):
    """A proxy that replaces a disallowed choice of `strategy` by a uniformly random allowed action.

    For `EpsilonGreedy`, the result is exactly epsilon-greedy over the allowed actions.
    """

    stored_keys = frozendict(strategy="strategy")

    def __init__(self, strategy: Exploration) -> None:
        self.strategy = strategy

    def choose(self, state: State, values: np.ndarray, epsilon: float, rng: Rng) -> int:
        action = int(self.strategy.choose(state, values, epsilon, rng))
        while 0 <= action < len(values) and values[action] == -math.inf:  # the loop rejects an action out of range
            action = rng.integers(len(values))
        return action

    def probability(self, state: State, values: np.ndarray, epsilon: float, action: int) -> float:
        if values[action] == -math.inf:
            return 0.0
        allowed_count, replaced_probability = 0, 0.0
        for other_action in range(len(values)):
            if values[other_action] == -math.inf:
                replaced_probability += self.strategy.probability(state, values, epsilon, other_action)
            else:
                allowed_count += 1
        return self.strategy.probability(state, values, epsilon, action) + replaced_probability / allowed_count

    def expectation(self, state: State, values: np.ndarray, epsilon: float) -> float:
        allowed_count, allowed_sum, allowed_probability, total = 0, 0.0, 0.0, 0.0
        for action in range(len(values)):
            if values[action] != -math.inf:
                probability = self.strategy.probability(state, values, epsilon, action)
                allowed_count += 1
                allowed_sum += values[action]
                allowed_probability += probability
                total += probability * values[action]
        return total + (1 - allowed_probability) * allowed_sum / allowed_count

    def require_probability(self, purpose: str) -> None:
        self.strategy.require_probability(purpose)
