"""An env's random numbers, generated in blocks."""

from typing import Any

import gymnasium as gym
import numpy as np

BUFFER_SIZE = 64  # One NumPy call for each sample would cost as much as the rest of a step.


class BufferedRandomEnv(gym.Env[Any, Any]):
    """An env that prefetches uniform samples from `np_random` until other code obtains that generator.

    Prefetching does not change the sequence of samples.
    """

    def __init__(self) -> None:
        self._discard_samples(prefetch=True)

    @property
    def np_random(self) -> np.random.Generator:
        """The env's generator. Reading it stops prefetching, because the caller may save and restore its state."""
        generator = super().np_random
        if self._samples:
            generator.bit_generator.advance(-len(self._samples))  # type: ignore[attr-defined]
        self._discard_samples(prefetch=False)
        return generator

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self._np_random, self._np_random_seed = generator, -1
        self._discard_samples(prefetch=False)

    def adopt_generator(self, generator: np.random.Generator) -> None:
        """Set `np_random` to a PCG64 generator that the caller does not keep, so that prefetching continues."""
        self.np_random = generator
        self._prefetch = True

    def _discard_samples(self, prefetch: bool) -> None:
        self._samples: list[float] = []  # The next sample is last.
        self._prefetch = prefetch

    def _sample_uniform(self) -> float:
        if not self._samples:
            if not self._prefetch:
                return super().np_random.random()
            self._samples += reversed(super().np_random.random(BUFFER_SIZE).tolist())
        return self._samples.pop()
