"""Record what determines the dynamics of an env that is not one of our gridworlds."""

import hashlib
import inspect
import json
from annotationlib import Format
from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

import gymnasium as gym
import numpy as np

MAX_VALUE_LENGTH = 80  # a longer value is stored as its digest


def describe_dynamics(env: gym.Env) -> dict[str, str]:
    """Return the keywords of `env` that differ from their defaults, and a digest of its toy-text table, if any.

    Rendering keywords and values that are not plain data are omitted. With a table, so are all keywords but numbers
    and flags, because `desc=` and `map_name=` can describe the same map.
    """
    table_digest = _digest_transition_table(env.unwrapped)
    record = {"transition table": table_digest} if table_digest else {}
    spec = env.unwrapped.spec
    parameters = inspect.signature(type(env.unwrapped).__init__, annotation_format=Format.STRING).parameters
    for name, value in (spec.kwargs if spec else {}).items():
        text = _serialize_value(value)
        is_default = name in parameters and text == _serialize_value(parameters[name].default)
        is_in_table = table_digest and not isinstance(value, int | float | np.number | np.bool_)
        if text is not None and not (is_default or is_in_table or name.startswith("render")):
            record[name] = text if len(text) <= MAX_VALUE_LENGTH else _digest_text(text)
    return record


def _serialize_value(value: object) -> str | None:
    """Return JSON in which equal values are equal text, such as 1, 1.0 and True; None if `value` is not plain data."""
    with suppress(TypeError, RecursionError):
        return json.dumps(_normalize_value(value), sort_keys=True)
    return None


def _normalize_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, Mapping):
        return {str(key): _normalize_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_normalize_value(item) for item in value]
    if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    return value.decode("latin-1") if isinstance(value, bytes) else value


def _digest_transition_table(env: gym.Env) -> str | None:
    table = getattr(env, "P", None)
    if not (isinstance(env.observation_space, gym.spaces.Discrete) and isinstance(table, Mapping | list | tuple)):
        return None
    try:
        entries = sorted(
            (
                int(state),
                int(action),
                int(next_state),
                _round_number(reward),
                bool(terminated),
                _round_number(probability),
            )
            for state, row in _get_items(table)
            for action, outcomes in _get_items(row)
            for probability, next_state, reward, terminated in outcomes
            if probability
        )
        start_probabilities = [_round_number(probability) for probability in getattr(env, "initial_state_distrib", ())]
    except TypeError, ValueError:  # `P` is something other than a toy-text table
        return None
    return _digest_text(json.dumps([entries, start_probabilities]))


def _get_items(container: Any) -> Iterable[tuple[Any, Any]]:
    return container.items() if isinstance(container, Mapping) else enumerate(container)


def _round_number(number: float) -> float:
    """Round to 12 significant digits, so that 1 / 3 and (1 - 1 / 3) / 2 are equal."""
    return float(f"{float(number):.12g}") + 0.0


def _digest_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
