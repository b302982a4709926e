"""Look up an observation in a user's array or dict. Lookups read the live table, and never modify or copy it."""

import reprlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

FUNCTION_HINT = "for any other layout, pass a function of the observation, such as q=lambda state: Q[state]"


def convert_to_key(observation: Any) -> Any:
    """Return the hashable form of `observation`, in which an array is a flat tuple and a dict is a frozendict."""
    match observation:
        case np.ndarray() | np.generic():
            return tuple(observation.ravel().tolist()) if observation.ndim else observation.item()
        case tuple():
            return tuple(map(convert_to_key, observation))
        case dict():
            return frozendict({name: convert_to_key(item) for name, item in observation.items()})
    return observation


def get_index_ranges(space: spaces.Space) -> list[range]:
    """Return the range of each integer of an observation, or an empty list if `space` is not discrete."""
    match space:
        case spaces.Discrete():
            return [range(space.start, space.start + space.n)]
        case spaces.MultiDiscrete():
            return list(map(range, space.start.ravel(), (space.start + space.nvec).ravel(), strict=True))
        case spaces.MultiBinary():
            return [range(2)] * spaces.flatdim(space)
        case spaces.Box() if np.issubdtype(space.dtype, np.integer):
            bounds = zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True)
            return [range(min(low, 0), high + 1) for low, high in bounds]
        case spaces.Tuple() if all(parts := [get_index_ranges(subspace) for subspace in space]):
            return [index_range for part in parts for index_range in part]
    return []


def get_index_shape(space: spaces.Space) -> tuple[int, ...]:
    """Return the shape of an array that has an axis for each integer of an observation."""
    return tuple(index_range.stop - index_range.start for index_range in get_index_ranges(space))


def list_integers(observation: Any) -> list[int]:
    if isinstance(observation, tuple):
        return [integer for item in observation for integer in list_integers(item)]
    return [observation] if type(observation) is int else np.ravel(observation).astype(int).tolist()


def create_array_lookup(
    table: Any, space: spaces.Space, state_shape: tuple[int, ...] | None = None
) -> Callable[[Any], Any]:
    """Return a function from an observation to its entry in `table`, or to None if that is out of bounds.

    Args:
        table: An array, a tensor or nested lists, with an axis for each integer of an observation.
        space: The observation space.
        state_shape: The leading axes of `table`, if they are a reshape of those axes.
    """
    index_ranges, index_shape = get_index_ranges(space), get_index_shape(space)

    def get_entry(observation: Any) -> Any:
        indices: Any = [
            value - axis.start for value, axis in zip(list_integers(observation), index_ranges, strict=True)
        ]
        if state_shape:
            indices = np.unravel_index(np.ravel_multi_index(indices, index_shape), state_shape)
        entry = table
        for index in indices:
            if index >= len(entry):  # a table may omit terminal states
                return None
            entry = entry[index]
        return entry

    return get_entry


def has_scalar_values(q: Mapping[Any, Any]) -> bool:
    """Whether a nonempty dict of action values has an entry for each (state, action) pair, and not for each state."""
    value = next(iter(q.values()))
    return not isinstance(value, Mapping) and np.ndim(value) == 0


class DictLookup:
    """Maps an observation to its action values in a dict `q`: a sequence, a mapping by action, or None if missing.

    `q` may start empty, so the key format is taken from its first entry. `get_cell` allows (row, col) keys where the
    observation is an index.
    """

    def __init__(self, q: Mapping[Any, Any], actions: range, get_cell: Callable[[int], Any] | None = None) -> None:
        self._q, self._actions, self._get_cell = q, actions, get_cell
        self._encode_state: Callable[[Any], Any] | None = None
        self._has_pair_keys = self._has_flat_keys = False

    def __call__(self, observation: Any) -> Any:
        if not (q := self._q):
            return None
        self._encode_state = self._encode_state or self._detect_key_format(observation)
        state = self._encode_state(observation)
        if not self._has_pair_keys:
            return q.get(state)
        prefix = state if self._has_flat_keys else (state,)
        entries = {action: q[key] for action in self._actions if (key := (*prefix, action)) in q}
        return defaultdict(getattr(q, "default_factory", None), entries)

    def _detect_key_format(self, observation: Any) -> Callable[[Any], Any]:
        state = key = next(iter(self._q))
        self._has_pair_keys = has_scalar_values(self._q)
        if self._has_pair_keys:
            if not isinstance(key, tuple) or key[-1] not in self._actions:
                raise ValueError(f"q's keys must be (state, action) pairs, got {reprlib.repr(key)}; {FUNCTION_HINT}")
            self._has_flat_keys = len(key) > 2
            state = key[:-1] if self._has_flat_keys else key[0]
        if isinstance(state, str):
            return str
        if isinstance(state, bytes):
            return np.ndarray.tobytes
        if isinstance(state, tuple) and isinstance(observation, Mapping):
            return lambda observation: tuple(map(convert_to_key, observation.values()))
        if _get_tuple_length(state) == _get_tuple_length(example := convert_to_key(observation)):
            return convert_to_key
        if self._get_cell and _get_tuple_length(state) == 2 and isinstance(example, int):
            return self._get_cell
        raise ValueError(f"q's keys must be states such as {observation!r}, got {reprlib.repr(key)}; {FUNCTION_HINT}")


def _get_tuple_length(key: object) -> int | None:
    return len(key) if isinstance(key, tuple) else None
