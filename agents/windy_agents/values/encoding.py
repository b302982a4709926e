"""Encode observations as the states that action values take."""

import math
from collections.abc import Iterable
from operator import mul

import numpy as np
from gymnasium import spaces

from windy_agents.core.protocols import State
from windy_agents.values.spaces import (
    Component,
    Observation,
    flatten_observations,
    has_fixed_size,
    list_components,
    unflatten_observation,
)

MAX_INDEX_BITS = 62


def is_categorical(space: spaces.Space) -> bool:
    """Return whether `space` consists of Discrete and MultiDiscrete spaces, which a network takes one-hot."""
    return has_fixed_size(space) and all(component.is_categorical for component in list_components(space))


class Encoding:
    """Flatten the observations of one space to rows, and encode those as states.

    Attributes:
        sizes: The number of values of each element if all elements are discrete, and otherwise None.
        is_nested: Whether an observation is more than one array. `shape` is then that of the concatenated components.
        identity_limit: An int observation below this is its own state.
    """

    def __init__(self, space: spaces.Space, agent_name: str) -> None:
        if not has_fixed_size(space):
            raise TypeError(f"{agent_name} cannot learn from {space}: expected a space with a fixed, nonzero flatdim")
        self.space, self.components = space, list_components(space)
        is_flat_tuple = isinstance(space, spaces.Tuple) and all(isinstance(part, spaces.Discrete) for part in space)
        self.is_nested = not is_flat_tuple and (bool(self.components[0].path) or not self.components[0].is_array)
        self.low = np.concatenate([component.low for component in self.components], dtype=float)
        self.high = np.concatenate([component.high for component in self.components], dtype=float)
        self.shape = self.low.shape if self.is_nested or is_flat_tuple else space.shape or ()
        self.categorical_mask = np.concatenate([np.full(part.size, part.is_categorical) for part in self.components])
        self.category_indices = np.flatnonzero(self.categorical_mask)
        self.sizes: list[int] | None = None
        self.identity_limit = 0
        if all(map(self.is_discrete, self.components)):
            self.lows = [int(low) for component in self.components for low in component.low.tolist()]
            highs = (high for component in self.components for high in component.high.tolist())
            self.sizes = [high - low + 1 for low, high in zip(self.lows, highs, strict=True)]
        # A dot product with these cannot overflow, and is the fastest test that a state is finite.
        self._finite_probe = np.full(math.prod(self.shape), 2.0**-30, np.float32)

    @staticmethod
    def is_discrete(component: Component) -> bool:
        return component.is_categorical

    def encode(self, observation: Observation) -> State:
        raise NotImplementedError

    def encode_rows(self, rows: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def decode(self, state: State) -> Observation:
        """Return the observation for `state`, with discrete elements as an int or a tuple."""
        if self.sizes is None and self.is_nested:
            return unflatten_observation(self.space, self.components, state)
        if self.sizes is None:
            return state.reshape(self.shape).copy()
        elements = [int(index) + low for index, low in zip(self.decode_indices(state), self.lows, strict=True)]
        if self.is_nested or len(self.shape) > 1:
            return unflatten_observation(self.space, self.components, np.array(elements))
        return tuple(elements) if self.shape else elements[0]

    def decode_indices(self, state: State) -> Iterable[int]:
        return state

    def flatten_batch(self, observations: Observation) -> tuple[np.ndarray, bool]:
        """Return `[batch, element]` rows, with discrete elements from 0, and whether the input was one observation."""
        if self.is_nested:
            array = flatten_observations(self.space, self.components, observations)
        elif isinstance(self.space, spaces.Tuple) and not isinstance(observations, list | np.ndarray):
            array = np.asarray(observations).T  # vector envs batch a Tuple part by part
        else:
            array = np.asarray(observations)
        is_single = array.shape == self.shape
        if not (is_single or array.shape[1:] == self.shape):
            raise ValueError(
                f"observation must have shape {self.shape}, with an optional batch axis, got {array.shape}"
            )
        rows = array.reshape(-1, math.prod(self.shape))
        if self.sizes is None:
            is_valid = bool(np.isfinite(rows).all()) and (not self.is_nested or self._has_valid_categories(rows))
        elif is_valid := rows.dtype.kind in "iub":
            rows = rows.astype(np.int64) - self.lows
            is_valid = bool((rows.view(np.uint64) < np.array(self.sizes, np.uint64)).all())
        if not is_valid:
            raise ValueError(f"observation {observations!r} is not in {self.space}")
        return rows, is_single

    def _has_valid_categories(self, rows: np.ndarray) -> bool:
        indices = self.category_indices
        categories = rows.take(indices, axis=1)
        nearest_valid = np.minimum(np.maximum(categories // 1, self.low[indices]), self.high[indices])
        return bool((nearest_valid == categories).all())

    def flatten_discrete(self, observation: Observation) -> list[int]:
        """Flatten one discrete observation, without the overhead of NumPy in `flatten_batch`."""
        assert self.sizes is not None
        values = flatten_observations(self.space, self.components, observation) if self.is_nested else observation
        values = values.ravel().tolist() if type(values) is np.ndarray else values
        elements = []
        for value, low, size in zip(values if self.shape else [observation], self.lows, self.sizes, strict=True):
            if not 0 <= value - low < size:
                raise ValueError(f"observation {observation!r} is not in {self.space}")
            elements.append(int(value) - low)
        return elements

    def flatten_continuous(self, observation: Observation) -> np.ndarray:
        """Flatten one observation that is not discrete to float32."""
        if self.is_nested and len(self.category_indices):
            return self.encode_rows(self.flatten_batch(observation)[0])[0]
        elements = flatten_observations(self.space, self.components, observation) if self.is_nested else observation
        state = np.array(elements, np.float32).reshape(len(self._finite_probe))
        if not math.isfinite(state.dot(self._finite_probe)):
            raise ValueError(f"observation must be finite, got {observation!r}")
        return state


class TableEncoding(Encoding):
    """Encode an observation as the index of a table's row."""

    def __init__(self, space: spaces.Space, agent_name: str) -> None:
        super().__init__(space, agent_name)
        if self.sizes is None:
            raise TypeError(
                f"{agent_name} cannot learn from {space}: a table needs a finite observation space. "
                "LinearSarsa and DeepSarsa take a Box of floats"
            )
        if sum(map(math.log2, self.sizes)) > MAX_INDEX_BITS:
            raise ValueError(
                f"observation space {space} exceeds the table limit of 2^{MAX_INDEX_BITS} states; use DeepSarsa"
            )
        self.strides = [math.prod(self.sizes[i + 1 :]) for i in range(len(self.sizes))]
        self.size = math.prod(self.sizes)
        self.identity_limit = self.size if not self.shape and self.lows == [0] else 0

    @staticmethod
    def is_discrete(component: Component) -> bool:
        return component.is_finite

    def encode(self, observation: Observation) -> int:
        if not self.shape and 0 <= observation < self.identity_limit:
            return int(observation)
        return sum(map(mul, self.flatten_discrete(observation), self.strides, strict=False))

    def encode_rows(self, rows: np.ndarray) -> np.ndarray:
        return (rows @ self.strides).astype(np.int32)

    def decode_indices(self, state: State) -> Iterable[int]:
        return map(int, np.unravel_index(state, self.sizes or ()))


class NetworkEncoding(Encoding):
    """Encode a categorical observation as its one-hot indices, and any other as by `spaces.flatten`."""

    def __init__(self, space: spaces.Space, agent_name: str) -> None:
        super().__init__(space, agent_name)
        self.size = spaces.flatdim(space)
        self.state_shape = (self.size,) if self.is_nested else self.shape  # of a state that is not one-hot
        ranges = np.subtract(self.high, self.low, out=np.zeros_like(self.low), where=self.categorical_mask)
        widths = 1 + ranges.astype(int)
        self.offsets = np.cumsum(widths) - widths  # the index of each element's first input

    def encode(self, observation: Observation) -> np.ndarray:
        return (
            self.flatten_continuous(observation)
            if self.sizes is None
            else self.offsets + self.flatten_discrete(observation)
        )

    def encode_rows(self, rows: np.ndarray) -> np.ndarray:
        if self.sizes is not None:
            return np.ascontiguousarray(rows + self.offsets)
        if not self.is_nested:
            return rows.astype(np.float32, order="C")
        states, indices = np.zeros((len(rows), self.size), np.float32), self.category_indices
        states[:, self.offsets] = rows * ~self.categorical_mask
        columns = self.offsets[indices] + (rows.take(indices, axis=1) - self.low[indices]).astype(np.int64)
        states[np.arange(len(rows))[:, None], columns] = 1
        return states

    def decode(self, state: State) -> Observation:
        if self.sizes is None and self.is_nested:
            return unflatten_observation(self.space, self.components, self._decode_one_hot(state))
        return super().decode(state)

    def _decode_one_hot(self, state: np.ndarray) -> np.ndarray:
        segments = np.split(state, self.offsets[1:])
        return np.where(self.categorical_mask, self.low + list(map(np.argmax, segments)), state[self.offsets])

    def decode_indices(self, state: State) -> Iterable[int]:
        return state - self.offsets


class FloatEncoding(Encoding):
    """Encode any observation as a vector of floats."""

    @staticmethod
    def is_discrete(component: Component) -> bool:
        return component.is_categorical or isinstance(component.space, spaces.MultiBinary)

    def encode(self, observation: Observation) -> np.ndarray:
        return (
            self.flatten_continuous(observation)
            if self.sizes is None
            else np.array(self.flatten_discrete(observation), np.float32)
        )

    def encode_rows(self, rows: np.ndarray) -> np.ndarray:
        return rows.astype(np.float32, order="C")
