"""Adaptive clipping of the TD error, which the intentional update is published with."""

import math

import numpy as np

from windy_agents.core.parts import Part

RMS_DECAY = 0.9998
PUBLISHED_THRESHOLD = 20.0


class ErrorClipper(Part):
    """Clip errors at `threshold` times their running root mean square. A `threshold` of 0 disables clipping."""

    stored_keys = frozendict(square_sum="square_sum", weight_sum="weight_sum")

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold
        self.square_sum, self.weight_sum = np.zeros(1), np.zeros(1)  # both decay by RMS_DECAY at each update

    def clip_error(self, error: float) -> float:
        """The mean includes `error` itself, so the first nonzero error after a run of zeros is not clipped to 0."""
        if not self.threshold:
            return error
        self.square_sum[0] = RMS_DECAY * self.square_sum[0] + error * error
        self.weight_sum[0] = RMS_DECAY * self.weight_sum[0] + 1
        return self.clamp_error(error)

    def clamp_error(self, error: float) -> float:
        if error * error * self.weight_sum[0] <= self.threshold * self.threshold * self.square_sum[0]:
            return error
        return math.copysign(self.threshold * math.sqrt(self.square_sum[0] / self.weight_sum[0]), error)

    def restart(self) -> None:
        self.square_sum[0] = self.weight_sum[0] = 0
