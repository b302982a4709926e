"""`TorchNetwork` without host synchronization in an update: the TD error and all other scalars stay on the device."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import torch

from windy_agents.core.protocols import State
from windy_agents.values.clipping import ErrorClipper
from windy_agents.values.optimizers import Intentional, Normalized, Optimizer, Vector
from windy_agents.values.torch_modules import copy_to_device
from windy_agents.values.torch_network import TorchNetwork

type Scalar = Any  # a float or a 0-d tensor


class CudaOptimizer(Optimizer):
    def sum_elements(self, vector: Vector) -> Scalar:
        return vector.sum().double()

    def compute_sqrt(self, value: Scalar) -> Scalar:
        return value.sqrt()


class CudaNormalized(CudaOptimizer, Normalized):
    pass


class CudaIntentional(CudaOptimizer, Intentional):
    def __init__(self, make_zeros: Callable[[], Vector]) -> None:
        super().__init__(make_zeros)
        self.sigma = self.second_moment.new_zeros(1, dtype=torch.float64)


CUDA_OPTIMIZERS: frozendict[type[Optimizer], type[Optimizer]] = frozendict(
    {Normalized: CudaNormalized, Intentional: CudaIntentional}
)


class CudaErrorClipper(ErrorClipper):
    square_sum: Vector
    weight_sum: Vector

    def __init__(self, threshold: float, device: torch.device) -> None:
        self.threshold = threshold
        self.square_sum, self.weight_sum = (torch.zeros(1, dtype=torch.float64, device=device) for _ in range(2))

    def clamp_error(self, error: Scalar) -> Scalar:
        limit = self.threshold * (self.square_sum[0] / self.weight_sum[0]).sqrt()
        return error.clamp(-limit, limit)

    def restart(self) -> None:
        self.square_sum.zero_()
        self.weight_sum.zero_()

    def get_arrays(self) -> dict[str, np.ndarray]:
        return {"square_sum": self.square_sum.numpy(force=True), "weight_sum": self.weight_sum.numpy(force=True)}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name in ("square_sum", "weight_sum"):
            getattr(self, name).copy_(torch.tensor(arrays[name]))


class CudaNetwork(TorchNetwork):
    """Only `values`, `batch` and `fill_values` wait for the device. `trace` returns a 0-d tensor.

    has_diverged: set by an update that is not finite. Updates are then skipped, until `values` reads it and raises.
    """

    traced_value: Vector

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        device, optimizer_class = self.converter.device, type(self.optimizer)
        if optimizer_class in CUDA_OPTIMIZERS:
            self.optimizer = CUDA_OPTIMIZERS[optimizer_class](self.make_zeros)
        self.clipper = CudaErrorClipper(self.clipper.threshold, device)
        self.traced_value = torch.zeros(1, dtype=torch.float64, device=device)
        self.has_diverged = torch.zeros(1, dtype=torch.bool, device=device)

    def forward(self, states: np.ndarray, requires_grad: bool) -> Vector:
        """With `requires_grad`, the values stay on the device."""
        values = self.compute_values(states, requires_grad)
        return values if requires_grad else values.numpy(force=True)

    def compute_values(self, states: np.ndarray, requires_grad: bool) -> torch.Tensor:
        return float(self.scale[0]) * self.call_module(states, requires_grad).detach().double() + self.offset

    def values(self, state: State) -> np.ndarray:
        self.validate_state(state)
        result = torch.cat([self.compute_values(state[None], False)[0], self.has_diverged]).numpy(force=True)
        if result[-1]:
            self.has_diverged.zero_()
            raise FloatingPointError
        return result[:-1]

    def observe_target(self, target: Scalar) -> None:
        self.has_diverged |= ~(target.abs() < self.max_target)

    def scale_error(self, td_error: Scalar) -> Scalar:
        td_error = torch.zeros_like(self.traced_value[0]) + td_error  # a user's rule may pass a float
        return self.clipper.clip_error(td_error) / float(self.scale[0])

    def update_many(self, states: np.ndarray, actions: np.ndarray, targets: np.ndarray, step_size: float) -> None:
        self.validate_batch(states, actions, targets)
        device = self.converter.device
        device_targets = copy_to_device(np.array(targets, float), device)
        action_mask = copy_to_device(np.eye(self.n_actions)[actions], device)
        self.observe_target(device_targets.abs().max())
        errors = device_targets - (self.forward(states, True) * action_mask).sum(1)
        norm = errors.norm()
        gradient = self.compute_gradient(action_mask * (errors / (norm + 1e-30))[:, None])
        self.apply_change(self.optimizer.compute_change(gradient, gradient, 0.0, self.scale_error(norm), step_size))

    def apply_change(self, change: torch.Tensor) -> None:
        self.has_diverged |= ~change.sum().isfinite()
        self.add_to_weights(change.masked_fill(self.has_diverged, 0))

    def restart(self, seed: int) -> Self:
        self.has_diverged.zero_()
        return super().restart(seed)
