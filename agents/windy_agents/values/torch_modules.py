"""Building a user's torch module under a seed, and converting states to its input tensors."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from gymnasium import spaces

from windy_agents.values.encoding import NetworkEncoding
from windy_agents.values.spaces import has_channels_last, is_image

type ModuleFactory = Callable[[], torch.nn.Module]

_GENERATOR_LOCK = threading.RLock()  # torch's default generators are shared by all threads


@contextmanager
def fork_generators(seed: int) -> Iterator[None]:
    """Seed torch's default generators, and restore their states on exit. It does not initialize CUDA."""
    cuda_devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with _GENERATOR_LOCK, torch.random.fork_rng(cuda_devices, device_type="cuda"):
        for generator in [torch.default_generator, *(torch.cuda.default_generators[i] for i in cuda_devices)]:
            generator.manual_seed(seed)
        yield


def uses_cuda(network: torch.nn.Module | ModuleFactory, device: torch.device | str | None) -> bool:
    if device is not None:
        return torch.device(device).type == "cuda"
    return isinstance(network, torch.nn.Module) and any(parameter.is_cuda for parameter in network.parameters())


def copy_to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Without a host synchronization. CUDA stages pageable memory before it returns, so `array` may be reused."""
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")


class InputConverter:
    """Discrete states become one-hot, a Box keeps its shape, and other spaces have the layout of `spaces.flatten`.

    scale_images: divide uint8 frames by 255. A Box of frames is also reshaped to `[channel, height, width]`.
    """

    def __init__(self, encoding: NetworkEncoding, scale_images: bool, dtype: torch.dtype, device: torch.device) -> None:
        self.encoding, self.dtype, self.device = encoding, dtype, device
        self.is_image = scale_images and is_image(encoding.space)
        self.divisors: torch.Tensor | None = None
        if scale_images and not self.is_image:
            leaves = [component.space for component in encoding.components]
            divisors = np.repeat([255 if is_image(leaf) else 1 for leaf in leaves], list(map(spaces.flatdim, leaves)))
            self.divisors = torch.tensor(divisors, device=device)

    def convert_states(self, states: np.ndarray) -> torch.Tensor:
        batch, encoding = copy_to_device(states, self.device), self.encoding
        if encoding.sizes:
            return batch.new_zeros(len(batch), encoding.size, dtype=self.dtype).scatter_(1, batch, 1)
        batch = batch.to(torch.promote_types(self.dtype, torch.float32)).reshape(-1, *encoding.state_shape)
        if self.is_image:
            batch = batch.movedim(-1, -3) if has_channels_last(encoding.shape) else batch
            batch = batch.reshape(len(batch), -1, *batch.shape[-2:]) / 255  # stacked frames become channels
        elif self.divisors is not None:
            batch = batch / self.divisors
        return batch.to(self.dtype)
