"""From stored observations to a network's float inputs, scaled by what has been observed and not by declared bounds."""

import torch
from torch import nn

from windy_agents.vector.observations import Component

MAX_STANDARD_SCORE = 10.0


class InputScaler(nn.Module):
    """Maps a batch of one component to floats."""

    def update(self, batch: torch.Tensor) -> None:
        """Include `batch` in the statistics."""


class OneHotEncoder(InputScaler):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, indices: torch.Tensor) -> torch.Tensor:
        return torch.zeros(len(indices), self.size, device=indices.device).scatter_(1, indices, 1.0)


class StandardScaler(InputScaler):
    """To mean 0 and variance 1 over all observations. A feature that has never varied is only centred."""

    count: torch.Tensor
    mean: torch.Tensor
    variance: torch.Tensor
    inverse_deviation: torch.Tensor

    def __init__(self, size: int, output_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.output_shape = output_shape
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.zeros(size))
        self.register_buffer("inverse_deviation", torch.ones(size))

    def update(self, batch: torch.Tensor) -> None:
        variance, mean = torch.var_mean(batch, dim=0, correction=0)
        self.count += len(batch)
        weight, shift = len(batch) / self.count, mean - self.mean
        self.mean += weight * shift
        self.variance += weight * (variance - self.variance + (1 - weight) * shift.square())
        self.inverse_deviation.copy_(torch.where(self.variance > 0, self.variance.rsqrt(), 1))

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        scores = ((batch - self.mean) * self.inverse_deviation).clamp(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)
        return scores.reshape(-1, *self.output_shape)


class PeakScaler(InputScaler):
    """Divides each channel of an image by its largest magnitude so far, and returns `[batch, channel, row, column]`."""

    peak: torch.Tensor

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.register_buffer("peak", torch.zeros(channel_count))

    def update(self, batch: torch.Tensor) -> None:
        # Here and in `forward`, torch vectorizes over a whole image, and would not over the few channels of a pixel.
        for extremes in (batch.amin(dim=0), batch.amax(dim=0)):
            torch.maximum(self.peak, extremes.float().abs().flatten(0, -2).amax(dim=0), out=self.peak)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        scaled = batch / torch.where(self.peak > 0, self.peak, 1).expand(batch.shape[1:]).contiguous()
        return scaled.permute(0, 2, 3, 1, 4).flatten(3).permute(0, 3, 1, 2)  # stacked frames become channels


def make_scaler(component: Component) -> InputScaler:
    if component.kind == "discrete":
        return OneHotEncoder(component.encoding.size)
    if component.kind == "image":
        return PeakScaler(component.shape[-1])
    return StandardScaler(component.shape[0], component.encoding.shape or (1,))
