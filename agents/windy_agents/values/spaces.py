"""An observation space as a flat list of components, each a bounded array."""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

type Observation = Any  # an observation of any space, or a batch of them

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Component:
    """A space that is neither a Dict nor a Tuple. `path` holds the keys and indices that lead to it.

    low, high: the flat, inclusive bounds. Text and OneOf are read as the Box that `spaces.flatten` maps them to.
    """

    def __init__(self, space: spaces.Space, path: tuple[str | int, ...]) -> None:
        self.space, self.path = space, path
        self.is_categorical = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        self.is_array = isinstance(space, ARRAY_SPACES)
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            self.low = np.ravel(space.start).astype(np.int64)
            self.high = self.low + np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
            self.is_finite = True
        else:
            box = spaces.flatten_space(space)
            assert isinstance(box, spaces.Box)
            self.low, self.high = np.asarray(box.low), np.asarray(box.high)
            self.is_finite = box.dtype.kind in "iub" and (space if isinstance(space, spaces.Box) else box).is_bounded()
        self.size = len(self.low)

    def flatten(self, observations: Observation) -> np.ndarray:
        """Return this component's elements, with shape `[size]` for one observation and `[batch, size]` for a batch."""
        value = reduce(getitem, self.path, observations)
        if not self.is_array:
            if self.space.contains(value):
                return np.asarray(spaces.flatten(self.space, value))
            return np.array([spaces.flatten(self.space, item) for item in value])
        array = np.asarray(value)
        if self.space.shape not in (array.shape, array.shape[1:]):
            raise ValueError(f"expected shape {self.space.shape} at {list(self.path)}, got {array.shape}")
        array = array.astype(np.int64) if array.dtype.kind in "iub" else array  # NumPy joins uint64 and int64 as floats
        return array.reshape(self.size) if array.shape == self.space.shape else array.reshape(-1, self.size)

    def unflatten(self, elements: np.ndarray) -> Observation:
        if not self.is_array:
            return spaces.unflatten(self.space, elements.astype(self.low.dtype))
        if isinstance(self.space, spaces.Discrete):
            return int(elements[0])
        return elements.astype(self.space.dtype).reshape(self.space.shape or ())


def list_components(space: spaces.Space, path: tuple[str | int, ...] = ()) -> list[Component]:
    """Return the components of `space`, in the order of `spaces.flatten`."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [Component(space, path)]
    children = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
    return [component for key, child in children for component in list_components(child, (*path, key))]


def has_fixed_size(space: spaces.Space) -> bool:
    """False for Sequence and Graph, for custom spaces that `spaces.flatten` does not support, and for empty ones."""
    try:
        return space.is_np_flattenable and spaces.flatdim(space) > 0
    except NotImplementedError:
        return False


def flatten_observations(space: spaces.Space, components: Sequence[Component], observations: Observation) -> np.ndarray:
    """Concatenate all components' elements, for one observation, a vector env's batch, or a list of observations."""
    try:
        if isinstance(observations, list):
            rows = [np.concatenate([component.flatten(item) for component in components]) for item in observations]
            return np.array(rows).reshape(len(rows), sum(component.size for component in components))
        return np.concatenate([component.flatten(observations) for component in components], axis=-1)
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"observation {observations!r} is not in {space}: {error!r}") from None


def unflatten_observation(space: spaces.Space, components: Sequence[Component], elements: np.ndarray) -> Observation:
    """The inverse of `flatten_observations`, for one observation."""
    segments = np.split(elements, np.cumsum([component.size for component in components])[:-1])
    return _nest_values(space, map(Component.unflatten, components, segments, strict=True))


def _nest_values(space: spaces.Space, values: Iterator[Observation]) -> Observation:
    if isinstance(space, spaces.Dict):
        return {key: _nest_values(child, values) for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest_values(child, values) for child in space.spaces)
    return next(values)


def is_image(space: spaces.Space) -> bool:
    """Whether it is a uint8 frame or a stack of frames: `[H, W, C]`, or 2 to 4 axes with bounds 0 and 255."""
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8:
        return False
    if len(space.shape) == 3 and has_channels_last(space.shape):
        return True
    return 2 <= len(space.shape) <= 4 and bool((space.low == 0).all() and (space.high == 255).all())


def has_channels_last(image_shape: Sequence[int]) -> bool:
    return len(image_shape) >= 3 and image_shape[-1] <= 4
