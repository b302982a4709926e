"""The default network for each observation space, and the adapter for a user's module."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn

from windy_agents.vector.observations import Component
from windy_agents.vector.scaling import InputScaler, make_scaler

GRID_FILTER_COUNT = 16
MIN_UNPADDED_SIDE = 7
MIN_STRIDED_SIDE = 36  # the smallest image that STRIDED_LAYERS accept
STRIDED_LAYERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # filters, kernel size and stride, as in DQN for Atari


class QNetwork(nn.Module):
    """Maps `[step, batch, ...]` observations and a `[batch, state_size]` state to outputs and the next state."""

    state_size = 0

    def __init__(self, components: Sequence[Component]) -> None:
        super().__init__()
        self.scalers = nn.ModuleList(map(make_scaler, components))

    def scale_inputs(self, observations: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [scaler(batch.flatten(0, 1)) for scaler, batch in zip(self.scalers, observations, strict=True)]

    def update_scalers(self, observations: Sequence[torch.Tensor]) -> None:
        for scaler, batch in zip(self.scalers, observations, strict=True):
            assert isinstance(scaler, InputScaler)
            scaler.update(batch.flatten(0, 1))

    def rescale_outputs(self, factor: float) -> None:
        """Multiply the outputs by `factor`, if the architecture is known."""


class DefaultNetwork(QNetwork):
    """An encoder for each component, hidden layers with layer norm, optionally a GRU, and a linear output."""

    def __init__(
        self,
        components: Sequence[Component],
        action_count: int,
        hidden: Sequence[int],
        convolution: bool,
        recurrent: bool,
        shared_gain: float,
    ) -> None:
        super().__init__(components)
        self.action_count, self.shared_gain = action_count, shared_gain
        self.encoders = nn.ModuleList(_make_encoder(component, hidden[0], convolution) for component in components)
        widths = [hidden[0] * len(components), *hidden[1:]]
        self.trunk = nn.Sequential(*(_make_dense_layer(*sizes) for sizes in pairwise(widths)))
        self.state_size = hidden[-1] if recurrent else 0
        self.gru = nn.GRUCell(widths[-1], self.state_size) if recurrent else None
        # One more output is added to every action's. It learns the state's value, which is most of each target.
        self.head = nn.Linear(widths[-1] + self.state_size, action_count + 1)
        self.rescale_outputs(0.0)

    def forward(
        self, observations: Sequence[torch.Tensor], state: torch.Tensor, episode_starts: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        encoded = [
            encoder(inputs) for encoder, inputs in zip(self.encoders, self.scale_inputs(observations), strict=True)
        ]
        features = self.trunk(torch.cat(encoded, 1) if len(encoded) > 1 else encoded[0])
        if self.gru is not None:
            states = []
            for step_features, starts in zip(features.chunk(len(episode_starts)), episode_starts, strict=True):
                state = self.gru(step_features, state.masked_fill(starts[:, None], 0))
                states.append(state)
            features = torch.cat([features, torch.cat(states)], 1)
        advantages, shared = self.head(features).split_with_sizes([self.action_count, 1], 1)
        return advantages.add(shared, alpha=self.shared_gain).view(*episode_starts.shape, -1), state

    def rescale_outputs(self, factor: float) -> None:
        with torch.no_grad():
            self.head.weight.mul_(factor)
            self.head.bias.mul_(factor)


class UserNetwork(QNetwork):
    """Calls a user's module with one batch of inputs, or for a `Dict` or mixed `Tuple` with a dict of batches."""

    def __init__(self, components: Sequence[Component], action_count: int, module: nn.Module) -> None:
        super().__init__(components)
        self.module, self.action_count = module, action_count
        self.keys = [".".join(map(str, component.path)) for component in components]

    def forward(
        self, observations: Sequence[torch.Tensor], state: torch.Tensor, episode_starts: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        inputs = self.scale_inputs(observations)
        outputs = self.module(dict(zip(self.keys, inputs, strict=True)) if self.keys[0] else inputs[0].contiguous())
        if not isinstance(outputs, torch.Tensor):
            raise TypeError(f"network output must be a Tensor, got {type(outputs).__name__}")
        if outputs.shape != (expected := (episode_starts.numel(), self.action_count)):
            raise ValueError(f"network output must have shape {expected}, got {tuple(outputs.shape)}")
        return outputs.unflatten(0, episode_starts.shape), state


class ChannelsLast(nn.Module):
    """Moves the channel axis to the end. That is the order in memory, so flattening then copies nothing."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.permute(0, 2, 3, 1)


def _make_dense_layer(input_size: int, output_size: int) -> nn.Module:
    return nn.Sequential(nn.Linear(input_size, output_size), nn.LayerNorm(output_size), nn.ReLU(inplace=True))


def _make_encoder(component: Component, output_size: int, has_convolution: bool) -> nn.Module:
    if component.kind != "image":
        return nn.Sequential(nn.Flatten(), _make_dense_layer(component.encoding.size, output_size))
    if not has_convolution:
        return nn.Sequential(ChannelsLast(), nn.Flatten(), _make_dense_layer(component.encoding.size, output_size))
    frame_count, height, width, channel_count = component.shape
    channel_count *= frame_count
    padding = int(min(height, width) < MIN_UNPADDED_SIDE)
    specs = STRIDED_LAYERS if min(height, width) >= MIN_STRIDED_SIDE else ((GRID_FILTER_COUNT, 3, 1),)
    layers: list[nn.Module] = []
    for filter_count, kernel_size, stride in specs:
        convolution = nn.Conv2d(channel_count, filter_count, kernel_size, stride, padding)
        layers += [convolution, nn.GroupNorm(1, filter_count), nn.ReLU(inplace=True)]
        height, width = ((side + 2 * padding - kernel_size) // stride + 1 for side in (height, width))
        channel_count = filter_count
    dense_layer = _make_dense_layer(height * width * channel_count, output_size)
    return nn.Sequential(*layers, ChannelsLast(), nn.Flatten(), dense_layer)
