"""Scaling of a network's inputs: x <- clip((x - center) * factor, -limit, limit)."""

import math

import numpy as np

from windy_agents.core.parts import Part
from windy_agents.core.protocols import State


class InputScaler(Part):
    """The identity."""

    stored_keys = frozendict(centre="center", stretch="factor")

    def __init__(self, size: int) -> None:
        self.center, self.factor = np.zeros(size, np.float32), np.ones(size, np.float32)
        self.limit = math.inf

    def observe_state(self, state: State) -> None:
        """Update the statistics with a state that the agent is about to learn from."""

    def restart(self) -> None:
        """Reset the statistics."""


class BoundsScaler(InputScaler):
    """Map each bounded dimension of a Box to [-1, 1]."""

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        super().__init__(len(low))
        is_bounded = (np.abs(low) < 1e9) & (np.abs(high) < 1e9) & (low < high)
        low, high = np.where(is_bounded, low, -1), np.where(is_bounded, high, 1)
        self.center[:], self.factor[:] = (low + high) / 2, 2 / (high - low)


class StandardScaler(InputScaler):
    """Standardize by the running mean and variance, with Welford's algorithm."""

    stored_keys = frozendict(count="count", mean="mean", squares="squared_deviations")

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.count, self.mean, self.squared_deviations = np.zeros(1), np.zeros(size), np.zeros(size)
        self.limit = 10.0

    def observe_state(self, state: State) -> None:
        self.count[0] += 1
        weight = 1 / self.count[0]
        for i in range(len(state)):
            deviation = state[i] - self.mean[i]
            self.mean[i] += deviation * weight
            self.squared_deviations[i] += deviation * (state[i] - self.mean[i])
            self.center[i] = self.mean[i]
            is_varying = self.squared_deviations[i] > 1e-60
            self.factor[i] = 1 / math.sqrt(self.squared_deviations[i] * weight) if is_varying else 0

    def restart(self) -> None:
        for array in self.get_arrays().values():
            array.fill(0)


class MaxAbsScaler(InputScaler):
    """Divide each dimension by its largest magnitude so far. Zeros stay zeros, so sparse images stay sparse."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.limit = 1.0

    def observe_state(self, state: State) -> None:
        for i in range(len(state)):
            self.factor[i] = min(self.factor[i], np.float32(1) / max(abs(state[i]), np.float32(1e-20)))

    def restart(self) -> None:
        self.factor.fill(1e20)
