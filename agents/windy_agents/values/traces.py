"""Eligibility traces for binary features. Only nonzero traces are stored, so the table's size adds no cost."""

import math
from collections.abc import Mapping
from typing import Protocol

import numpy as np

from windy_agents.core.parts import Part, validate_range
from windy_agents.jit.compiler import unsigned

MIN_TRACE = 1e-6  # a smaller trace is dropped


class Rates(Protocol):
    """The step size of each weight."""

    def get_step_size(self, state: int, action: int, step_size: float) -> float: ...


class Traces(Part):
    """A list of `(row, action, trace)` for weights of shape `shape`. A step increments `feature_count` of them."""

    stored_keys = frozendict(rows="rows", actions="actions", strengths="traces", live="length")

    def __init__(self, shape: tuple[int, ...], feature_count: int, decay: float, accumulating: bool) -> None:
        max_trace = 1 / max(1 - decay, 1e-9) if accumulating else 1
        max_age = math.log(MIN_TRACE / max_trace, max(decay, MIN_TRACE)) if decay < 1 else math.inf
        capacity = int(min(math.prod(shape), feature_count * (max_age + 2)))
        self.shape, self.decay, self.accumulating = shape, decay, accumulating
        self.rows, self.actions = np.zeros(capacity, np.uint32), np.zeros(capacity, np.uint32)
        self.traces, self.length = np.zeros(capacity), np.zeros(1, np.int64)

    def increment_trace(self, row: int, action: int) -> None:
        """Add 1 to a weight's trace, or set it to 1 with replacing traces."""
        index = length = self.length[0]
        for i in range(length):  # a search without an early exit is vectorized
            index -= (length - i) * ((self.rows[unsigned(i)] == row) & (self.actions[unsigned(i)] == action))
        if index < length:
            self.traces[index] = self.traces[index] + 1 if self.accumulating else 1
        elif length < len(self.rows) and 0 <= row < self.shape[0] and 0 <= action < self.shape[1]:
            self.rows[length], self.actions[length], self.traces[length] = row, action, 1
            self.length[0] += 1
        else:
            raise IndexError("state and action must be in range, and each trace() must be followed by follow()")

    def update_weights(self, weights: np.ndarray, rates: Rates, td_error: float, step_size: float) -> None:
        """Add `step_size * td_error * trace` to each weight, and decay the traces."""
        length = unsigned(0)
        for i in range(self.length[0]):
            row, action, trace = self.rows[unsigned(i)], self.actions[unsigned(i)], self.traces[unsigned(i)]
            weights[row, action] += rates.get_step_size(row, action, step_size) * td_error * trace
            self.rows[length], self.actions[length], self.traces[length] = row, action, trace * self.decay
            length += unsigned(trace * self.decay >= MIN_TRACE)
        self.length[0] = length

    def clear(self) -> None:
        self.length[0] = 0

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        validate_range("traces.live", self.length, 0, len(self.rows))
        validate_range("traces.rows", self.rows, 0, self.shape[0] - 1)
        validate_range("traces.actions", self.actions, 0, self.shape[1] - 1)
