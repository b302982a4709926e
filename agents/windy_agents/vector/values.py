"""Action values from a torch network, with its optimizer and the scale of its outputs."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch

from windy_agents.core.parts import Part
from windy_agents.vector.defaults import VectorConfig
from windy_agents.vector.networks import DefaultNetwork, QNetwork, UserNetwork
from windy_agents.vector.observations import Component

MAX_VALUE = 1e18
_GLOBAL_GENERATOR_LOCK = threading.Lock()

type NetworkSource = torch.nn.Module | Callable[[], torch.nn.Module]


class OutputScale(NamedTuple):
    """The size of a network's outputs.

    Adam moves every output at about the same rate, so a change in a state's value also moves the executed action's own
    output. If that exceeds the gap between actions, the greedy policy collapses, as on MountainCar and Freeway. Large
    targets and a large shared gain prevent it, but need more gradient steps, especially through a GRU.

    Attributes:
        target_rms: The value scale keeps the root mean square of the targets at or below this, in output units.
        shared_gain: The factor of the default network's output that is added to every action's.
    """

    target_rms: float
    shared_gain: float


def _select_output_scale(components: Sequence[Component], config: VectorConfig) -> OutputScale:
    if not config.recurrent and all(component.kind != "image" for component in components):
        return OutputScale(4.0, 10.0)
    if not config.recurrent and config.convolution and config.hidden is not None:
        return OutputScale(15.0, 50.0)
    return OutputScale(1.5, 3.0)


class QFunction(Part):
    """Q = value_scale * network(observation) + initial_q. The network stays in eval mode."""

    compiles = False

    def __init__(
        self,
        components: Sequence[Component],
        action_count: int,
        config: VectorConfig,
        source: NetworkSource | None,
        device: torch.device | str,
    ) -> None:
        self.components, self.action_count, self.config, self.source = components, action_count, config, source
        try:
            self.device = torch.empty(0, device=device).device
        except (RuntimeError, AssertionError, TypeError) as error:
            raise ValueError(f"device must be an available torch device, got {device!r}: {error}") from None
        self._output_scale = _select_output_scale(components, config)
        self._initial_weights = None
        if isinstance(source, torch.nn.Module):
            self._initial_weights = {name: tensor.clone() for name, tensor in source.state_dict().items()}

    def restart(self, seed: int) -> None:
        """Initialize the network from `seed`, and clear the optimizer."""
        # torch.nn initializes from the global generator, whose state fork_rng restores afterwards.
        with _GLOBAL_GENERATOR_LOCK, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.network = self._make_network().to(self.device).eval()
        self.parameters = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        if not self.parameters:
            raise ValueError(f"network must have trainable parameters, got {self.source!r}")
        self.optimizer = torch.optim.Adam(self.parameters, fused=True)
        for parameter in self.parameters:  # Adam would create these at its first step, too late for `load`
            moments = {"exp_avg": torch.zeros_like(parameter), "exp_avg_sq": torch.zeros_like(parameter)}
            self.optimizer.state[parameter] = {"step": torch.zeros((), device=self.device), **moments}
        self.largest_target_rms = torch.zeros((), dtype=torch.float64, device="cpu")

    def _make_network(self) -> QNetwork:
        if self.source is None:
            config, shared_gain = self.config, self._output_scale.shared_gain
            assert config.hidden is not None
            return DefaultNetwork(
                self.components, self.action_count, config.hidden, config.convolution, config.recurrent, shared_gain
            )
        module = self.source if isinstance(self.source, torch.nn.Module) else self.source()
        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"network() must return a torch.nn.Module, got {type(module).__name__}")
        if self._initial_weights is not None:
            module.load_state_dict(self._initial_weights)
        return UserNetwork(self.components, self.action_count, module)

    def check_network(self) -> None:
        """Raise a ValueError if the network cannot take this env's observations."""
        inputs = [self.to_device(np.zeros((2, *component.shape), component.dtype)) for component in self.components]
        try:
            self.compute_values(inputs, self.make_initial_state(2), np.ones(2, bool))
        except RuntimeError as error:
            shapes = [tuple(batch.shape) for batch in self.network.scale_inputs([batch[None] for batch in inputs])]
            raise ValueError(f"network must accept float32 inputs of shapes {shapes}: {error}") from None

    @property
    def value_scale(self) -> float:
        return float(self.largest_target_rms) / self._output_scale.target_rms or 1.0

    def to_device(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device)

    def to_output_units(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.config.initial_q) / self.value_scale).astype(np.float32)

    def make_initial_state(self, batch_size: int) -> torch.Tensor:
        return torch.zeros(batch_size, self.network.state_size, device=self.device)

    def compute_values(
        self, observations: Sequence[torch.Tensor], state: torch.Tensor, episode_starts: np.ndarray
    ) -> tuple[np.ndarray, torch.Tensor]:
        """Return `[batch, action]` values and the next state for one step.

        Raises:
            FloatingPointError: If a value is NaN or exceeds `MAX_VALUE`.
        """
        with torch.no_grad():
            outputs, state = self.network(
                [batch[None] for batch in observations], state, self.to_device(episode_starts[None])
            )
        values = outputs[0].numpy(force=True).astype(float) * self.value_scale + self.config.initial_q
        _check_magnitude(values)
        return values, state

    def update_scaling(self, observations: Sequence[torch.Tensor], targets: np.ndarray) -> None:
        """Adapt the scales of inputs and outputs, so that one learning rate suits any units of either."""
        _check_magnitude(targets)
        self.network.update_scalers(observations)
        previous_scale = self.value_scale
        if len(targets):
            self.largest_target_rms.clamp_(min=np.sqrt(np.mean(np.square(targets - self.config.initial_q))))
        self.network.rescale_outputs(previous_scale / self.value_scale)

    @contextmanager
    def rollback_on_error(self) -> Iterator[None]:
        """Undo the block's changes if it is interrupted or leaves a weight that is not finite."""
        tensors = list(self._get_tensors().values())
        backups = [tensor.clone() for tensor in tensors]
        try:
            yield
            if not torch.nn.utils.get_total_norm(self.parameters).isfinite():
                raise FloatingPointError
        except BaseException:
            for tensor, backup in zip(tensors, backups, strict=True):
                tensor.copy_(backup)
            raise

    def get_arrays(self) -> dict[str, np.ndarray]:
        return {name: tensor.numpy(force=True) for name, tensor in self._get_tensors().items()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, tensor in self._get_tensors().items():
            tensor.copy_(torch.tensor(arrays[name]))

    def _get_tensors(self) -> dict[str, torch.Tensor]:
        """All that learning changes, by its key in a saved agent."""
        tensors = {f"network.{name}": tensor for name, tensor in self.network.state_dict().items()}
        for index, parameter in enumerate(self.parameters):
            tensors |= {f"adam.{index}.{name}": tensor for name, tensor in self.optimizer.state[parameter].items()}
        return tensors | {"largest_target_rms": self.largest_target_rms}


def _check_magnitude(values: np.ndarray) -> None:
    if not np.abs(values).max(initial=0) < MAX_VALUE:
        raise FloatingPointError
