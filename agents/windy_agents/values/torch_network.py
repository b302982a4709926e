"""Action values from any torch module."""

from collections.abc import Mapping
from functools import partial, reduce
from typing import Self

import numpy as np
import torch

from windy_agents.core.parts import validate_range
from windy_agents.values.encoding import NetworkEncoding
from windy_agents.values.gradient import GradientActionValues
from windy_agents.values.network import NetworkConfig
from windy_agents.values.optimizers import Optimizer, Vector
from windy_agents.values.torch_modules import InputConverter, ModuleFactory, copy_to_device, fork_generators


class TorchNetwork(GradientActionValues):
    """Q = value_scale * module(observation) + initial_q.

    The module stays in eval mode: batch statistics of one example are undefined, and dropout would draw
    from torch's global generator.

    network: a module, or a function that builds one. `restart` calls the function under its seed.
    residuals: for a half-precision module, the float32 master weights minus the module's own. Most updates are smaller
        than its rounding error. Storing the difference lets a user still write to the module's parameters.
    """

    compiles = False

    def __init__(
        self,
        network: torch.nn.Module | ModuleFactory,
        encoding: NetworkEncoding,
        n_actions: int,
        optimizer_class: type[Optimizer],
        config: NetworkConfig,
        scale_images: bool = False,
        device: torch.device | str | None = None,
    ) -> None:
        self.encoding, self.n_actions, self.offset = encoding, n_actions, config.initial_q
        self.scale_images, self.device = scale_images, device
        self.factory = None if isinstance(network, torch.nn.Module) else network
        if self.factory is None:
            self.attach_module(network)
            self.initial_state = {name: tensor.clone() for name, tensor in self.module.state_dict().items()}
        else:
            with fork_generators(0):  # only the shapes matter until `restart`
                self.attach_module(self.factory())
        self.dtype = reduce(
            torch.promote_types, (parameter.dtype for parameter in self.trainable_parameters), torch.float32
        )
        make_zeros = partial(torch.zeros, sum(self.parameter_sizes), dtype=self.dtype, device=self.converter.device)
        has_half_precision = any(parameter.dtype.itemsize < 4 for parameter in self.trainable_parameters)
        self.residuals = make_zeros() if has_half_precision else None
        scale = config.value_scale or 1.0
        super().__init__(
            encoding, n_actions, optimizer_class, make_zeros, scale, config.max_target, config.td_error_clip
        )

    def attach_module(self, module: object) -> None:
        """Validate `module` with one forward pass, which also initializes lazy layers."""
        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"network() must return a torch.nn.Module, got {type(module).__name__}")
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise TypeError(f"network must have trainable parameters, but {type(module).__name__} has none")
        self.module = (module if self.device is None else module.to(self.device)).eval()
        first_parameter = next(module.parameters())
        self.converter = InputConverter(self.encoding, self.scale_images, first_parameter.dtype, first_parameter.device)
        sizes = self.encoding.sizes
        states = np.zeros((1, len(sizes)), int) if sizes else np.zeros((1, self.encoding.size), np.float32)
        inputs = self.converter.convert_states(states)
        try:
            output_shape = tuple(module(inputs).shape)
        except RuntimeError as error:
            raise ValueError(f"network must accept a batch of shape {tuple(inputs.shape)}: {error}") from None
        if output_shape != (1, self.n_actions):
            raise ValueError(
                f"network output must have shape (1, {self.n_actions}) for one observation, got {output_shape}"
            )
        self.trainable_parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self.parameter_sizes = [parameter.numel() for parameter in self.trainable_parameters]

    def forward(self, states: np.ndarray, requires_grad: bool) -> np.ndarray:
        return self.scale * _convert_to_numpy(self.call_module(states, requires_grad)) + self.offset

    def call_module(self, states: np.ndarray, requires_grad: bool) -> torch.Tensor:
        with torch.set_grad_enabled(requires_grad):
            outputs = self.module(self.converter.convert_states(states))
        if requires_grad:
            self.outputs = outputs
        return outputs

    def backward(self, actions: np.ndarray, coefficients: np.ndarray) -> torch.Tensor:
        output_gradients = coefficients[:, None] * np.eye(self.n_actions)[actions]
        return self.compute_gradient(copy_to_device(output_gradients, self.converter.device))

    def compute_gradient(self, output_gradients: torch.Tensor) -> torch.Tensor:
        """Return the gradient of sum(output_gradients * outputs), for the last `call_module`."""
        outputs = vars(self).pop("outputs")  # its graph could not be copied or pickled
        gradients = torch.autograd.grad(
            outputs, self.trainable_parameters, output_gradients.to(outputs), materialize_grads=True
        )
        return torch.cat([gradient.reshape(-1) for gradient in gradients]).to(self.dtype)

    def apply_change(self, change: torch.Tensor) -> None:
        if not change.sum().isfinite():
            raise FloatingPointError
        self.add_to_weights(change)

    def add_to_weights(self, change: torch.Tensor) -> None:
        if self.residuals is None:
            for parameter, segment in zip(self.trainable_parameters, change.split(self.parameter_sizes), strict=True):
                parameter.data += segment.view_as(parameter)
            return
        self.residuals += change
        for parameter, residual in zip(
            self.trainable_parameters, self.residuals.split(self.parameter_sizes), strict=True
        ):
            master_weights = parameter.data + residual.view_as(parameter)
            parameter.data.copy_(master_weights)
            residual.copy_((master_weights - parameter.data).reshape(-1))

    def restart(self, seed: int) -> Self:
        if self.factory is None:
            self.module.load_state_dict(self.initial_state)
        else:
            previous = self.trainable_parameters
            with fork_generators(seed):
                self.attach_module(self.factory())
            if set(map(id, previous)) & set(map(id, self.trainable_parameters)):
                raise ValueError("network() must create new trainable parameters at each call, but it reused some")
        self.clipper.restart()
        for key, vector in self.get_state_vectors().items():
            if key != "scale":
                vector[:] = 0
        return self

    def get_state_vectors(self) -> dict[str, Vector]:
        return super().get_state_vectors() | ({} if self.residuals is None else {"residuals": self.residuals})

    def get_arrays(self) -> dict[str, np.ndarray]:
        return {name: _convert_to_numpy(tensor) for name, tensor in self.get_tensors().items()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, tensor in self.get_tensors().items():
            tensor.copy_(torch.tensor(arrays[name]))
        validate_range("updates", self.optimizer.update_count, 0, 2**53)

    def get_tensors(self) -> dict[str, torch.Tensor]:
        module_state = {f"module.{name}": tensor for name, tensor in self.module.state_dict().items()}
        return module_state | {name: torch.as_tensor(vector) for name, vector in self.get_state_vectors().items()}


def _convert_to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """Convert `tensor`. NumPy has no bfloat16, and float32 holds both half-precision types exactly."""
    return (tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor).numpy(force=True)
