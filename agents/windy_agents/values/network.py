"""A ReLU network in NumPy. This is the reference implementation of compiled/network.py."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np

from windy_agents.core.parts import validate_range
from windy_agents.core.protocols import State
from windy_agents.values.encoding import NetworkEncoding
from windy_agents.values.gradient import GradientActionValues
from windy_agents.values.optimizers import Optimizer
from windy_agents.values.scaling import InputScaler, StandardScaler

NORM_EPSILON = 1e-5  # torch's default
MIN_SCALE = 1e-15
SCALED_TARGET = 6  # an adaptive scale keeps the largest target between this and twice this
MAX_INITIAL_BIAS = 3  # in the first layer, for inputs of variance 1


@dataclass(frozen=True)
class NetworkConfig:
    """The settings of a network, as `DeepSarsa` documents them. A `value_scale` of None adapts to the targets."""

    hidden: tuple[int, ...]
    layer_norm: bool
    direct: float
    shared: float
    active_share: float
    initial_q: float
    value_scale: float | None
    max_target: float
    td_error_clip: float = 0.0

    def compute_shapes(self, input_count: int, action_count: int) -> list[tuple[int, int]]:
        """Return the shape of each layer's matrix, whose first row holds the biases."""
        output_count = action_count + 1 if self.shared else action_count
        shapes = [(1 + fan_in, fan_out) for fan_in, fan_out in pairwise([input_count, *self.hidden, output_count])]
        if self.direct and self.hidden:
            shapes[-1] = (shapes[-1][0] + input_count, output_count)
        return shapes


class Network(GradientActionValues):
    """Each hidden layer is relu(layer_norm(bias + x W)). The last layer also takes the inputs, times `direct`.

    There is an output for each action, and a shared one that is added to each of them, times `shared`.
    `output_matrix` maps those outputs to action values.
    """

    stored_keys = frozendict(scaling="scaler")

    def __init__(
        self,
        encoding: NetworkEncoding,
        n_actions: int,
        scaler: InputScaler,
        optimizer_class: type[Optimizer],
        config: NetworkConfig,
    ) -> None:
        self.config, self.scaler = config, scaler
        self.shapes = config.compute_shapes(encoding.size, n_actions)
        self.layer_norm, self.shared = config.layer_norm, config.shared
        self.direct = config.direct if config.hidden else 0.0
        self.output_matrix = np.eye(n_actions, self.shapes[-1][1])
        self.output_matrix[:, n_actions:] = self.shared
        self.has_adaptive_scale = config.value_scale is None
        weight_count, self.last_layer_start = self.build_layout()
        make_zeros = partial(self.allocate_vector, weight_count)
        super().__init__(encoding, n_actions, optimizer_class, make_zeros, 1.0, config.max_target, config.td_error_clip)
        self.weights = make_zeros()

    def forward(self, states: np.ndarray, requires_grad: bool) -> np.ndarray:
        *hidden_layers, last_layer = self.split_layers(self.weights)
        x = inputs = self.compute_inputs(states)
        self.layer_cache = []
        for matrix in hidden_layers:
            units, deviation = matrix[0] + x @ matrix[1:], 1.0
            if self.layer_norm:
                deviation = np.sqrt(units.var(axis=1, keepdims=True) + NORM_EPSILON)
                units = (units - units.mean(axis=1, keepdims=True)) / deviation
            self.layer_cache.append((x, units, deviation))
            x = np.maximum(units, 0)
        self.last_inputs = x = np.hstack([x, self.direct * inputs]) if self.direct else x
        return self.scale * (last_layer[0] + x @ last_layer[1:]) @ self.output_matrix.T

    def backward(self, actions: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        gradient = self.make_zeros()
        gradients, matrices = self.split_layers(gradient), self.split_layers(self.weights)
        delta = coefficients[:, None] * self.output_matrix[actions]
        gradients[-1][0], gradients[-1][1:] = delta.sum(axis=0), self.last_inputs.T @ delta
        for layer, (x, units, deviation) in reversed(list(enumerate(self.layer_cache))):
            delta = delta @ matrices[layer + 1][1 : 1 + units.shape[1]].T * (units > 0)
            if self.layer_norm:
                delta -= delta.mean(axis=1, keepdims=True) + units * (delta * units).mean(axis=1, keepdims=True)
                delta /= deviation
            gradients[layer][0], gradients[layer][1:] = delta.sum(axis=0), x.T @ delta
        return gradient

    def apply_change(self, change: np.ndarray) -> None:
        self.weights += change

    def compute_inputs(self, states: np.ndarray) -> np.ndarray:
        if not self.is_one_hot:
            return ((states - self.scaler.center) * self.scaler.factor).clip(-self.scaler.limit, self.scaler.limit)
        inputs = np.zeros((len(states), self.n_inputs), np.float32)
        np.put_along_axis(inputs, states, 1, axis=1)
        return inputs

    def observe_state(self, state: State) -> None:
        self.scaler.observe_state(state)

    def observe_target(self, target: float) -> None:
        """Increase an adaptive scale for a large target, and rescale the last layer to preserve the values."""
        self.check_divergence(target)
        if self.has_adaptive_scale and abs(target) > 2 * SCALED_TARGET * self.scale[0]:
            factor = self.scale[0] * SCALED_TARGET / abs(target)
            self.scale[0] = abs(target) / SCALED_TARGET
            for i in range(self.last_layer_start, len(self.weights)):
                self.weights[i] *= factor

    def restart(self, seed: int) -> Self:
        config, generator = self.config, np.random.default_rng([seed, 1])
        for vector in [self.weights, *self.get_state_vectors().values()]:
            vector.fill(0)
        self.scaler.restart()
        self.clipper.restart()
        self.scale[0] = config.value_scale or max(abs(config.initial_q) / SCALED_TARGET, MIN_SCALE)
        matrices = [np.zeros(shape) for shape in self.shapes]
        matrices[-1][0, : self.n_actions] = config.initial_q / self.scale[0]  # the last layer's weights stay 0
        for layer, matrix in enumerate(matrices[:-1]):
            fan_in = len(matrix) - 1 if layer else self.state_size  # the number of nonzero inputs
            matrix[1:] = generator.uniform(-1, 1, matrix[1:].shape) * math.sqrt(6 / fan_in)  # He et al., 2015
            if layer == 0 and config.active_share != 0.5:
                # Sparse activations reduce interference between states, which preserves an optimistic `initial_q`.
                weights, inputs = generator.uniform(-1, 1, (2, 4096, min(fan_in, 64)))
                sums = (weights if self.is_one_hot else weights * inputs).sum(axis=1) * math.sqrt(6 / min(fan_in, 64))
                matrix[0] = -np.quantile(sums, 1 - config.active_share)
            elif layer == 0 and self.layer_norm and isinstance(self.scaler, StandardScaler):
                # Without large biases, layer norm would remove the magnitude of the observation.
                matrix[0] = generator.uniform(-MAX_INITIAL_BIAS, MAX_INITIAL_BIAS, matrix.shape[1])
        self.pack_vector(np.concatenate([matrix.ravel() for matrix in matrices]), self.weights)
        return self

    def split_layers(self, vector: np.ndarray) -> list[np.ndarray]:
        """Return a view of each layer's matrix in an unpadded vector of weights or gradients."""
        segments = np.split(vector, np.cumsum([math.prod(shape) for shape in self.shapes])[:-1])
        return [segment.reshape(shape) for segment, shape in zip(segments, self.shapes, strict=True)]

    def get_arrays(self) -> dict[str, np.ndarray]:
        return {
            key: self.unpack_vector(vector) if vector.size == self.weights.size else vector
            for key, vector in {"weights": self.weights, **self.get_state_vectors()}.items()
        }

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        for key, vector in {"weights": self.weights, **self.get_state_vectors()}.items():
            if vector.size == self.weights.size:
                self.pack_vector(arrays[key], vector)
            else:
                vector[:] = arrays[key]
        validate_range("updates", self.optimizer.update_count, 0, 2**53)
        validate_range("scale", self.scale, MIN_SCALE, math.inf)

    # `FastNetwork` overrides these to pad and align its vectors.

    def build_layout(self) -> tuple[int, int]:
        """Return the size of the weight vector, and the index at which the last layer starts."""
        sizes = [math.prod(shape) for shape in self.shapes]
        return sum(sizes), sum(sizes[:-1])

    @staticmethod
    def allocate_vector(size: int) -> np.ndarray:
        return np.zeros(size, np.float32)

    def pack_vector(self, unpadded: np.ndarray, vector: np.ndarray) -> None:
        vector[:] = unpadded

    def unpack_vector(self, vector: np.ndarray) -> np.ndarray:
        return vector
