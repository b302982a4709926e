"""Optimizers, which compute the change of a network's weights from NumPy or torch vectors.

Moments are stored as decayed sums, and `compute_mean_factor` converts them to bias-corrected means.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from windy_agents.core.parts import Part

type Vector = Any  # a NumPy array or a torch tensor

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8  # torch's defaults


def compute_mean_factor(beta: float, count: int) -> float:
    """Return the factor that converts a sum of `count` terms, decayed by `beta` at each step, to their mean."""
    if count * (1 - beta) > 20:
        return 1 - beta
    return (1 - beta) / (1 - beta**count) if beta < 1 else 1 / count


class Optimizer(Part):
    stored_keys = frozendict(updates="update_count", mean="first_moment", square="second_moment", sigma="sigma")

    def __init__(self, make_zeros: Callable[[], Vector]) -> None:
        self.update_count = np.zeros(1, np.int64)

    def compute_change(self, gradient: Vector, trace: Vector, decay: float, error: float, step_size: float) -> Vector:
        """Return the change of the weights, and update the optimizer's state.

        Args:
            gradient: The gradient of the output.
            trace: Its eligibility trace, which equals `gradient` without traces.
            decay: The decay of the trace at each step.
            error: The target minus the output.
            step_size: The learning rate.
        """
        raise NotImplementedError

    def compute_step_factor(
        self, gradient_square: float, trace_square: float, decay: float, error: float, step_size: float
    ) -> float:
        """Return the multiple of the trace to add, given the squared norms of the gradient and the trace."""
        return step_size * error / (self.compute_sqrt(gradient_square * trace_square) + 1e-30)

    # On a GPU these two return tensors, which avoids a host synchronization.

    def sum_elements(self, vector: Vector) -> float:
        return float(vector.sum())

    def compute_sqrt(self, value: float) -> float:
        return math.sqrt(value)


class Adam(Optimizer):
    """Adam on the loss error^2 (Kingma and Ba, 2015)."""

    def __init__(self, make_zeros: Callable[[], Vector]) -> None:
        super().__init__(make_zeros)
        self.first_moment, self.second_moment = make_zeros(), make_zeros()

    def compute_change(self, gradient: Vector, trace: Vector, decay: float, error: float, step_size: float) -> Vector:
        self.update_count += 1
        loss_gradient, count = -2 * error * trace, int(self.update_count[0])
        self.first_moment[:] = BETA1 * self.first_moment + loss_gradient
        self.second_moment[:] = BETA2 * self.second_moment + loss_gradient**2
        denominator = (compute_mean_factor(BETA2, count) * self.second_moment) ** 0.5 + EPSILON
        return -step_size * compute_mean_factor(BETA1, count) * self.first_moment / denominator


class Normalized(Optimizer):
    """The gradient step that, to first order, removes the fraction `step_size` of the error."""

    def compute_change(self, gradient: Vector, trace: Vector, decay: float, error: float, step_size: float) -> Vector:
        self.update_count += 1
        gradient_square, trace_square = self.sum_elements(gradient**2), self.sum_elements(trace**2)
        return self.compute_step_factor(gradient_square, trace_square, decay, error, step_size) * trace


class Intentional(Optimizer):
    """A normalized step with a preconditioner `rho` for each weight (Sharifnassab and others, 2026)."""

    def __init__(self, make_zeros: Callable[[], Vector]) -> None:
        super().__init__(make_zeros)
        self.second_moment, self.sigma = make_zeros(), np.zeros(1)

    def compute_change(self, gradient: Vector, trace: Vector, decay: float, error: float, step_size: float) -> Vector:
        self.update_count += 1
        self.second_moment[:] = BETA2 * self.second_moment + gradient**2
        rho = 1 / ((compute_mean_factor(BETA2, int(self.update_count[0])) * self.second_moment) ** 0.5 + EPSILON)
        gradient_square, trace_square = self.sum_elements(rho * gradient**2), self.sum_elements(rho * trace**2)
        return self.compute_step_factor(gradient_square, trace_square, decay, error, step_size) * rho * trace

    def compute_step_factor(
        self, gradient_square: float, trace_square: float, decay: float, error: float, step_size: float
    ) -> float:
        self.sigma[0] = decay * self.sigma[0] + gradient_square
        mean_sigma = self.sigma[0] * compute_mean_factor(decay, self.update_count[0])
        return step_size * error / (self.compute_sqrt(mean_sigma * trace_square) + 1e-30)


OPTIMIZERS: frozendict[str, type[Optimizer]] = frozendict(intentional=Intentional, adam=Adam, normalized=Normalized)
