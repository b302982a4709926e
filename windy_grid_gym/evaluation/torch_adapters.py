"""Torch modules and Stable-Baselines3 models as policies. Torch is never imported here: the caller has loaded it."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
lazy from scipy.special import softmax

from windy_grid_gym.envs.wrapper_inspection import get_loaded_classes
from windy_grid_gym.evaluation.policy_outputs import convert_to_numpy, stack_observations


def is_module(value: object) -> bool:
    return isinstance(value, get_loaded_classes("torch.nn", "Module"))


def find_probability_function(model: Any) -> Callable[[Any], np.ndarray] | None:
    """Return a function from a batch to the probabilities of an SB3 model's `predict(deterministic=False)`, or None."""
    if isinstance(model, get_loaded_classes("stable_baselines3", "DQN")):
        return partial(_compute_dqn_probabilities, model)
    network = getattr(model, "policy", model)
    if is_module(network) and hasattr(network, "get_distribution") and not hasattr(network, "lstm_actor"):
        return partial(_compute_actor_probabilities, network)
    return None


def _compute_dqn_probabilities(model: Any, observations: Any) -> np.ndarray:
    actions, action_count = model.predict(observations, deterministic=True)[0], model.action_space.n
    return (1 - model.exploration_rate) * np.eye(action_count)[actions] + model.exploration_rate / action_count


def _compute_actor_probabilities(network: Any, observations: Any) -> np.ndarray:
    with _use_eval_mode(network):
        return convert_to_numpy(network.get_distribution(network.obs_to_tensor(observations)[0]).distribution.probs)


@contextmanager
def _use_eval_mode(module: Any) -> Iterator[None]:
    """Disable gradients and dropout, and afterwards restore each submodule's mode."""
    modes = [(submodule, submodule.training) for submodule in module.modules()]
    try:
        with sys.modules["torch"].no_grad():
            module.eval()
            yield
    finally:
        for submodule, training in modes:
            submodule.training = training


@dataclass(frozen=True)
class ModuleReader:
    """Maps a batch of observations to a module's action values, or to the actions or probabilities of its policy."""

    module: Any
    space: spaces.Space
    actions: range
    is_q: bool
    deterministic: bool

    def __call__(self, observations: Sequence[Any]) -> np.ndarray:
        outputs = self._compute_outputs(observations)
        if not np.array_equal(outputs, self._compute_outputs(observations), equal_nan=True):
            raise ValueError(
                "the module returned different outputs for the same observations. If it has memory or is stochastic, "
                "pass an object with predict(observations, state, episode_start, deterministic)"
            )
        if self.is_q:
            return outputs
        if outputs.ndim == 1:
            return self.actions.start + outputs
        if not (is_finite := np.isfinite(outputs.max(axis=1))).all():
            raise ValueError(f"the module's outputs must be finite, got {outputs[is_finite.argmin()]}")
        if self.deterministic:
            return self.actions.start + outputs.argmax(axis=1)
        are_probabilities = (outputs >= 0).all() and np.allclose(outputs.sum(axis=1), 1, atol=1e-5)
        return outputs if are_probabilities else softmax(outputs, axis=1)

    def _compute_outputs(self, observations: Sequence[Any]) -> np.ndarray:
        """Use the first encoding that the module accepts, as a batch or one observation at a time."""
        errors = []
        with _use_eval_mode(self.module):
            if hasattr(self.module, "obs_to_tensor"):  # a network of a Stable-Baselines3 model
                return self._forward(self.module.obs_to_tensor(stack_observations(observations))[0], len(observations))
            for batch in self._iterate_encodings(observations):
                for is_batched in (True, False):
                    try:
                        if is_batched:
                            return self._forward(batch, len(batch))
                        return np.array([self._forward(item) for item in batch])
                    except (RuntimeError, TypeError, ValueError, IndexError) as error:
                        errors.append(f"for an input of {batch.dtype} {tuple(batch.shape)}: {error}")
        raise ValueError(
            f"the module must return {len(self.actions)} numbers for each observation ({errors[0]}); "
            "pass a function that calls it, or if it has memory, an object with predict()"
        )

    def _forward(self, inputs: Any, *batch_shape: int) -> np.ndarray:
        if isinstance(result := self.module(inputs), tuple):
            raise TypeError("the output must be a Tensor, got tuple")
        outputs = convert_to_numpy(getattr(result, "probs", result))
        are_actions = outputs.shape == batch_shape and outputs.dtype.kind in "iu" and not self.is_q
        if not (are_actions or outputs.shape == (*batch_shape, len(self.actions))):
            raise ValueError(f"the output must have shape {(*batch_shape, len(self.actions))}, got {outputs.shape}")
        return outputs

    def _iterate_encodings(self, observations: Any) -> Iterator[Any]:
        torch, space = sys.modules["torch"], self.space
        parameter = next((p for p in self.module.parameters() if p.is_floating_point()), torch.zeros(0))
        if isinstance(space, spaces.Tuple | spaces.Discrete | spaces.MultiDiscrete):
            yield torch.as_tensor(np.array([spaces.flatten(space, item) for item in observations])).to(parameter)
        if isinstance(space, spaces.Tuple) and not all(isinstance(subspace, spaces.Discrete) for subspace in space):
            return
        array = np.asarray(observations)
        if array.dtype == object or (array.dtype == np.uint8 and array.ndim > 2 and isinstance(space, spaces.Box)):
            raise ValueError(
                f"a module's input encoding is unknown for images and Dict spaces, got {space}; "
                "pass a function that calls it"
            )
        tensor = torch.as_tensor(array, device=parameter.device)
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            yield tensor.long()
        yield tensor.to(parameter)
        yield tensor.to(parameter).reshape(len(tensor), -1)
