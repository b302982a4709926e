"""Export the built-in network as a torch module."""

import numpy as np
import torch

from windy_agents.values.network import NORM_EPSILON, Network
from windy_agents.values.scaling import InputScaler


class InputScaling(torch.nn.Module):
    """A frozen copy of an `InputScaler`."""

    def __init__(self, scaler: InputScaler) -> None:
        super().__init__()
        self.centre = torch.nn.Parameter(torch.tensor(scaler.center), requires_grad=False)
        self.stretch = torch.nn.Parameter(torch.tensor(scaler.factor), requires_grad=False)
        self.limit = scaler.limit

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.flatten(1) if x.ndim > 2 else x
        return ((x - self.centre) * self.stretch).clamp(-self.limit, self.limit)


class SkipConnection(torch.nn.Module):
    """Concatenate the output of `hidden` with the input times `direct`."""

    def __init__(self, hidden: torch.nn.Module, direct: float) -> None:
        super().__init__()
        self.hidden, self.direct = hidden, direct

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.hidden(x), self.direct * x], -1)


def export_network(network: Network) -> torch.nn.Sequential:
    """Return a copy of `network` that maps float observations to action values."""
    *hidden_matrices, last_matrix = network.split_layers(network.unpack_vector(network.weights))
    modules: list[torch.nn.Module] = []
    for matrix in hidden_matrices:
        modules.append(_make_linear(matrix))
        if network.layer_norm:
            modules.append(torch.nn.LayerNorm(matrix.shape[1], NORM_EPSILON, elementwise_affine=False))
        modules.append(torch.nn.ReLU())
    if network.direct:
        modules = [SkipConnection(torch.nn.Sequential(*modules), network.direct)]
    if not network.is_one_hot:
        modules.insert(0, InputScaling(network.scaler))
    return torch.nn.Sequential(*modules, _make_linear(network.scale * last_matrix @ network.output_matrix.T))


def _make_linear(matrix: np.ndarray) -> torch.nn.Linear:
    linear = torch.nn.utils.skip_init(torch.nn.Linear, len(matrix) - 1, matrix.shape[1])  # draws no random numbers
    linear.load_state_dict({"weight": torch.tensor(matrix[1:].T), "bias": torch.tensor(matrix[0])})
    return linear
