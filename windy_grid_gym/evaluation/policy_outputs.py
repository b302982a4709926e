"""Convert between a policy's inputs and outputs and NumPy arrays, and validate the outputs."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from windy_grid_gym.envs.wrapper_inspection import get_loaded_classes

NO_OUTPUT = np.inf  # the output for an observation that a policy does not cover
UNKNOWN_ACTION = -1  # the same in a table of actions; in a table of probabilities, the row is all 0


def convert_to_numpy(value: Any) -> np.ndarray:
    is_tensor = isinstance(value, get_loaded_classes("torch", "Tensor"))
    return value.numpy(force=True) if is_tensor else np.asarray(value)


def convert_scalar(observation: Any) -> Any:
    """Return an entry of an observation table with the type that the env would give it."""
    return int(observation) if isinstance(observation, np.integer) else observation


def stack_observations(observations: Sequence[Any]) -> Any:
    """Return a batch, as Gymnasium's vector envs do. Tuples of integers become the rows of an array."""
    if isinstance(first := observations[0], dict):
        return {key: stack_observations([observation[key] for observation in observations]) for key in first}
    if isinstance(first, tuple) and not all(isinstance(item, int | np.integer) for item in first):
        return tuple(stack_observations(items) for items in zip(*observations, strict=True))
    return np.array(observations)


def parse_output(output: Any, actions: range, is_q: bool) -> np.ndarray:
    """Return an action, or a number for each action, from a scalar, a sequence, a dict or a torch distribution."""
    if type(output) is int and not is_q:
        return np.array(output)
    if isinstance(output, Mapping) and all(key in actions for key in output):
        default = (getattr(output, "default_factory", None) or int)()
        output = [output.get(action, default) for action in actions]
    if isinstance(output, tuple) and len(output) == 2 and output[1] is None:  # the result of `predict`
        output = output[0]
    try:
        array = convert_to_numpy(getattr(output, "probs", output))
    except ValueError:  # ragged
        array = np.array(None)
    if array.dtype.kind in "iufb" and array.size == 1 and not is_q:
        return array.reshape(())
    if array.dtype.kind in "iufb" and array.size == len(actions):
        return array.ravel()
    expected = f"{len(actions)} action values" if is_q else f"an action or {len(actions)} probabilities"
    raise ValueError(f"expected {expected} for an observation, got {reprlib.repr(output)}")


def convert_policy_outputs(
    outputs: np.ndarray, space: spaces.Discrete, is_used: np.ndarray, describe_row: Callable[[int], str]
) -> np.ndarray:
    """Return validated action indices `[row]` or probabilities `[row, action]`. Only the rows `is_used` are checked."""
    is_unknown = _find_unknown_rows(outputs)
    is_checked = is_used & ~is_unknown
    if outputs.ndim == 1:
        indices = outputs - space.start
        is_valid = (indices >= 0) & (indices < space.n) & (indices == np.floor(indices, dtype=float))
        _check_rows(is_checked & ~is_valid, outputs, f"the action must be in {space}", describe_row)
        return np.where(is_valid, indices, np.where(is_unknown, UNKNOWN_ACTION, 0)).astype(np.int32)
    is_valid = (np.abs(outputs.sum(axis=1) - 1) < 1e-5) & (outputs >= 0).all(axis=1)
    requirement = "probabilities must be non-negative and sum to 1 (pass action values as q=)"
    _check_rows(is_checked & ~is_valid, outputs, requirement, describe_row)
    return _normalize_rows(outputs, is_used, is_unknown)


def convert_action_values(
    q: np.ndarray,
    deterministic: bool,
    action_masks: np.ndarray | None,
    is_used: np.ndarray,
    describe_row: Callable[[int], str],
) -> np.ndarray:
    """Return each row's first greedy action, or unless `deterministic` the uniform distribution over greedy ones."""
    is_unknown = _find_unknown_rows(q)
    _check_rows(is_used & np.isnan(q).any(axis=1), q, "an action value cannot be NaN", describe_row)
    if action_masks is not None:  # an allowed action is greedy even if its value is -inf
        q = action_masks & (q == np.where(action_masks, q, -np.inf).max(axis=1, keepdims=True))
    if deterministic:
        return np.where(is_unknown, UNKNOWN_ACTION, q.argmax(axis=1))
    return _normalize_rows(q == q.max(axis=1, keepdims=True), is_used, is_unknown)


def sample_action(row: np.ndarray, generator: np.random.Generator) -> int:
    """Return the action index for one row of a policy table, which is an index or probabilities."""
    if not row.ndim:
        return int(row)
    return int(row.cumsum().searchsorted(generator.random() * row.sum(), "right")) if row.any() else UNKNOWN_ACTION


def _find_unknown_rows(outputs: np.ndarray) -> np.ndarray:
    if outputs.dtype.kind not in "iufb":
        raise ValueError(f"a policy's outputs must be numbers, got dtype {outputs.dtype}")
    return (outputs == NO_OUTPUT).reshape(len(outputs), -1).all(axis=1)


def _normalize_rows(weights: np.ndarray, is_used: np.ndarray, is_unknown: np.ndarray) -> np.ndarray:
    weights = np.where((is_used & ~is_unknown)[:, None], weights, 1.0).astype(float)
    return np.where((is_used & is_unknown)[:, None], 0, weights / weights.sum(axis=1, keepdims=True))


def _check_rows(is_invalid: np.ndarray, outputs: np.ndarray, message: str, describe_row: Callable[[int], str]) -> None:
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise ValueError(f"{message}, got {outputs[row]} for {describe_row(row)}")
