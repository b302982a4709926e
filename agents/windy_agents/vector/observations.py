"""Observations of any supported space as a flat list of arrays, one for each component of a `Dict` or `Tuple`."""

import math
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Literal

import numpy as np
from gymnasium import spaces

from windy_agents.values.encoding import NetworkEncoding
from windy_agents.values.spaces import Observation

MIN_IMAGE_SIDE = 3


class Component:
    """One leaf of an observation space.

    Attributes:
        path: The keys and indices that lead to it.
        kind: "discrete" is stored as the indices of the ones of a one-hot vector; the others as they are observed.
        shape: The shape in which one observation is stored. An image is `[frame, height, width, channel]`.
    """

    def __init__(self, path: tuple[str | int, ...], space: spaces.Space, agent_name: str) -> None:
        if isinstance(space, spaces.MultiBinary):
            space = spaces.Box(0, 1, space.shape, np.int8)
        if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.Tuple):
            raise TypeError(
                f"{agent_name} supports Box, Discrete, MultiDiscrete, MultiBinary, Dict and Tuple observations, "
                f"got {type(space).__name__} at observation{''.join(f'[{key!r}]' for key in path)}"
            )
        self.path, self.encoding = path, NetworkEncoding(space, agent_name)
        self.kind: Literal["discrete", "vector", "image"] = "vector" if self.encoding.sizes is None else "discrete"
        self.shape: tuple[int, ...] = (math.prod(self.encoding.shape),)
        self._channels_first = False
        if self.kind == "vector":
            self._detect_image(self.encoding.shape, np.dtype(space.dtype))
        self.dtype = np.dtype(np.int64 if self.kind == "discrete" else np.float32)
        if self.kind == "image" and np.dtype(space.dtype).itemsize == 1:  # torch converts bool to float slowly
            self.dtype = np.dtype(np.int8 if space.dtype == np.int8 else np.uint8)

    def _detect_image(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        if len(shape) == 2 and dtype.kind != "f":  # two axes of floats are usually a stack of vectors
            shape = (*shape, 1)
        if len(shape) not in (3, 4):
            return
        frame_count, first, middle, last = (1, *shape)[-4:]
        # The two equal axes are spatial. Otherwise the smaller outer axis holds the channels, as in Stable-Baselines3.
        channels_first = first != middle and (middle == last or first < last)
        height, width, channel_count = (middle, last, first) if channels_first else (first, middle, last)
        if min(height, width) >= MIN_IMAGE_SIDE:
            self.kind, self._channels_first = "image", channels_first
            self.shape = (frame_count, height, width, channel_count)

    def encode(self, observations: Observation) -> tuple[np.ndarray, bool]:
        """Return an array of shape `[batch, *shape]`, and whether `observations` was a single observation."""
        rows, is_single = self.encoding.flatten_batch(reduce(getitem, self.path, observations))
        if self.kind == "discrete":
            return self.encoding.encode_rows(rows), is_single
        if self._channels_first:
            frame_count, height, width, channel_count = self.shape
            rows = np.moveaxis(rows.reshape(-1, frame_count, channel_count, height, width), 2, -1)
        return np.require(rows.reshape(-1, *self.shape), self.dtype, ["C_CONTIGUOUS", "WRITEABLE"]), is_single


class ObservationEncoder:
    """Validates observations and splits them into their components."""

    def __init__(self, space: spaces.Space, agent_name: str) -> None:
        self.space = space
        self.components = [Component(path, leaf, agent_name) for path, leaf in _iterate_leaves(space, ())]
        if not self.components:
            raise ValueError(f"{agent_name} needs an observation space with at least one component, got {space}")

    def encode(self, observations: Observation) -> tuple[list[np.ndarray], bool]:
        """Return a batch for each component, and whether `observations` was a single observation."""
        if isinstance(observations, list) and self.components[0].path:  # a batch as a list of dicts or tuples
            encoded = [self.encode(observation)[0] for observation in observations]
            return [np.concatenate(arrays) for arrays in zip(*encoded, strict=True)], False
        arrays, is_single = zip(*(component.encode(observations) for component in self.components), strict=True)
        if len(batch_sizes := {len(array) for array in arrays}) > 1:
            raise ValueError(f"the components of observations must have one batch size, got {sorted(batch_sizes)}")
        return list(arrays), all(is_single)


def _iterate_leaves(
    space: spaces.Space, path: tuple[str | int, ...]
) -> Iterator[tuple[tuple[str | int, ...], spaces.Space]]:
    if isinstance(space, spaces.Dict):
        for key, child in space.items():
            yield from _iterate_leaves(child, (*path, key))
    elif isinstance(space, spaces.Tuple) and not all(isinstance(child, spaces.Discrete) for child in space):
        for index, child in enumerate(space):
            yield from _iterate_leaves(child, (*path, index))
    else:
        yield path, space
