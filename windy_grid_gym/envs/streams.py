"""One independent random stream for each sub-env of a vector env."""

from collections.abc import Sequence

import numpy as np
from gymnasium.utils import seeding

from windy_grid_gym.envs.buffered_random import BUFFER_SIZE


class RandomStreams:
    """Uniform samples in the order in which a single env with the same seed would draw them."""

    def __init__(self, generators: Sequence[np.random.Generator], seeds: Sequence[int], prefetch: bool) -> None:
        self._generators = list(generators)
        self.seeds = list(seeds)
        self._prefetch = prefetch
        self._buffer = np.empty((len(generators), BUFFER_SIZE))
        self._cursors = np.full(len(generators), BUFFER_SIZE)

    def reseed(self, index: int, seed: int) -> None:
        """Restart the stream of sub-env `index` from `seed`."""
        self._generators[index], self.seeds[index] = seeding.np_random(seed)
        self._cursors[index] = BUFFER_SIZE

    def sample_uniform(self, indices: np.ndarray) -> np.ndarray:
        """Return the next sample in [0, 1) of each sub-env in `indices`, which has no duplicates."""
        if not self._prefetch:
            return np.array([self._generators[index].random() for index in indices.tolist()])
        cursors = self._cursors[indices]
        for index in indices[cursors == BUFFER_SIZE].tolist():
            self._generators[index].random(out=self._buffer[index])
        cursors %= BUFFER_SIZE
        self._cursors[indices] = cursors + 1
        return self._buffer[indices, cursors]

    def sample_integers(self, indices: np.ndarray, upper_bounds: np.ndarray | int) -> np.ndarray:
        """Return an integer in [0, upper_bound) for each sub-env in `indices`. A bound of 1 consumes no sample."""
        samples = np.zeros(len(indices))
        is_random = np.broadcast_to(np.greater(upper_bounds, 1), samples.shape)
        samples[is_random] = self.sample_uniform(indices[is_random])
        return (samples * upper_bounds).astype(np.int64)

    def expose_generators(self) -> tuple[np.random.Generator, ...]:
        """Return the generators and stop prefetching, because the caller may save and restore their states."""
        for index in np.flatnonzero(self._cursors < BUFFER_SIZE).tolist():
            unused_count = BUFFER_SIZE - self._cursors.item(index)
            self._generators[index].bit_generator.advance(-unused_count)  # type: ignore[attr-defined]
        self._cursors.fill(BUFFER_SIZE)
        self._prefetch = False
        return tuple(self._generators)
