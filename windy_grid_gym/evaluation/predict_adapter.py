"""Call an object's `predict`: Stable-Baselines3's, or one that takes fewer keywords or only one observation."""

import inspect
import math
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from typing import Any

import numpy as np

from windy_grid_gym.evaluation.policy_outputs import NO_OUTPUT, convert_scalar, convert_to_numpy, stack_observations


class Predictor:
    """Maps a batch of observations to actions.

    Attributes:
        state: The recurrent state that `predict` last returned.
        keywords: The names of the keywords that `predict` accepts.
        accepts_batches: False once `predict` has failed on a batch.
    """

    def __init__(self, model: Any, deterministic: bool, action_shape: tuple[int, ...] = ()) -> None:
        self._model, self._deterministic, self._action_shape = model, deterministic, action_shape
        self.state: Any = None
        self.accepts_batches = True
        parameters = inspect.signature(model.predict).parameters
        self.keywords = set(list(parameters)[1:])  # the first is the observation, which many call "state"
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            self.keywords.add("deterministic")
        self._initial_contents = _list_contents(model)

    def __call__(self, observations: Sequence[Any], **keywords: Any) -> np.ndarray:
        """`action_masks`, if among `keywords`, has a row for each observation."""
        shape = len(observations), *self._action_shape
        if self.accepts_batches:
            with suppress(Exception):  # if it fails on one observation too, that error is raised below
                actions = self._predict(stack_observations(observations), keywords)
                if actions.shape in [shape, (*shape, 1)]:
                    return actions.reshape(shape)
        self.accepts_batches = False
        results = [self._predict_one(observation, index, keywords) for index, observation in enumerate(observations)]
        if invalid_shapes := [action.shape for action in results if action.size != math.prod(self._action_shape)]:
            raise ValueError(f"predict must return one action for each observation, got shape {invalid_shapes[0]}")
        return np.array([action.reshape(self._action_shape) for action in results])

    def copy_with_model(self) -> Predictor:
        """Return a predictor of a shallow copy of the model, so that probing it leaves the model's counters alone."""
        return Predictor(copy(self._model), self._deterministic, self._action_shape)

    @property
    def has_unresettable_memory(self) -> bool:
        """Whether `predict` has changed the model's attributes, and cannot be told that an episode starts."""
        has_changed = list(map(id, _list_contents(self._model))) != list(map(id, self._initial_contents))
        return has_changed and "episode_start" not in self.keywords

    def _predict_one(self, observation: Any, index: int, keywords: dict[str, Any]) -> np.ndarray:
        if "action_masks" in keywords:
            keywords = keywords | {"action_masks": keywords["action_masks"][index]}
        try:
            return self._predict(convert_scalar(observation), keywords)
        except KeyError:  # its table may omit the states that it never reaches
            return np.array(NO_OUTPUT)
        except (TypeError, ValueError, IndexError, RuntimeError) as error:
            raise ValueError(f"predict cannot take this env's observations: {error}") from error

    def _predict(self, observations: Any, keywords: dict[str, Any]) -> np.ndarray:
        keywords = {"deterministic": self._deterministic} | keywords
        result = self._model.predict(observations, **{name: keywords[name] for name in keywords.keys() & self.keywords})
        actions, self.state = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
        return convert_to_numpy(actions)


def _list_contents(model: Any) -> list[object]:
    """Return the values of the model's attributes, and the items of those that are lists, deques or sets."""
    values = list(getattr(model, "__dict__", {}).values())
    return values + [item for value in values if isinstance(value, list | deque | set) for item in value]
