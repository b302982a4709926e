"""The optimizers of values/optimizers.py, in SIMD instructions and on a network's active rows only."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from windy_agents.compiled.simd import SIMD_WIDTH, SimdVector, flush_to_zero, fma, load, splat, sqrt, store, sum_lanes
from windy_agents.jit.compiler import signed, unsigned
from windy_agents.values.optimizers import (
    BETA1,
    BETA2,
    EPSILON,
    Adam,
    Intentional,
    Normalized,
    Optimizer,
    compute_mean_factor,
)

DENORMAL_FLOOR = 1e-30  # decaying sums stop here, because arithmetic on denormal numbers is slow


class Layer(NamedTuple):
    """The position of a layer's weights: a row for the bias and then one for each input, each of length `row_size`.

    Rows are numbered through the whole network, and input i of a layer is row `bias_row + 1 + i`.
    """

    input_count: int
    output_count: int
    row_size: int  # `output_count`, padded to a multiple of SIMD_WIDTH
    bias_row: int
    output_row: int  # the row whose input is this layer's first output
    weight_offset: int  # the weights of row r start at `weight_offset + r * row_size`


class SparseNetwork(Protocol):
    """The members of `FastNetwork` that an optimizer uses."""

    layers: np.ndarray
    weights: np.ndarray
    directions: np.ndarray
    deltas: np.ndarray
    active_rows: np.ndarray
    active_ends: np.ndarray
    decay: float

    def get_layer(self, layer_index: int) -> Layer: ...

    def get_gradient_input(self, row: int, update: int) -> SimdVector: ...

    def advance_trace(self, index: int, gradient: SimdVector) -> tuple[SimdVector, SimdVector]: ...


class FastOptimizer(Optimizer):
    """Two passes over the weights: one computes the direction and its norms, and one applies the step."""

    momentum = 0.0

    def step(self, network: SparseNetwork, error: float, step_size: float) -> None:
        self.update_count[0] = update = self.update_count[0] + 1
        gradient_squares = trace_squares = splat(0)
        mean_factor = splat(compute_mean_factor(BETA2, update))
        for layer_index in range(len(network.layers)):
            layer = network.get_layer(layer_index)
            for i in range(layer.bias_row, network.active_ends[layer_index]):
                row = network.active_rows[unsigned(i)]
                unit = network.get_gradient_input(row, update)
                start = layer.weight_offset + signed(row) * layer.row_size
                for column in range(0, layer.row_size, SIMD_WIDTH):
                    index, delta = start + column, load(network.deltas, layer.output_row + column)
                    gradient, trace = network.advance_trace(index, unit * delta)
                    rho = self.update_preconditioner(index, gradient, mean_factor)
                    gradient_squares = fma(rho * gradient, gradient, gradient_squares)
                    trace_squares = fma(rho * trace, trace, trace_squares)
                    store(network.directions, index, rho * trace)
        factor = self.compute_step_factor(
            sum_lanes(gradient_squares), sum_lanes(trace_squares), network.decay, error, step_size
        )
        for layer_index in range(len(network.layers)):
            layer = network.get_layer(layer_index)
            for i in range(layer.bias_row, network.active_ends[layer_index]):
                start = layer.weight_offset + signed(network.active_rows[unsigned(i)]) * layer.row_size
                for index in range(start, start + layer.row_size, SIMD_WIDTH):
                    weights = fma(splat(factor), load(network.directions, index), load(network.weights, index))
                    store(network.weights, index, weights)

    def update_preconditioner(self, index: int, gradient: SimdVector, mean_factor: SimdVector) -> SimdVector:
        """Return rho for the weights at `index`."""
        return splat(1)

    def decay_moments(self, index: int, decay: SimdVector) -> None:
        """Apply the `decay` of the second moment that the weights at `index` skipped while they were inactive."""


class FastNormalized(FastOptimizer, Normalized):
    pass


class FastIntentional(FastOptimizer, Intentional):
    def update_preconditioner(self, index: int, gradient: SimdVector, mean_factor: SimdVector) -> SimdVector:
        square = fma(splat(BETA2), load(self.second_moment, index), fma(gradient, gradient, splat(DENORMAL_FLOOR)))
        store(self.second_moment, index, square)
        return splat(1) / (sqrt(mean_factor * square) + splat(EPSILON))

    def decay_moments(self, index: int, decay: SimdVector) -> None:
        store(self.second_moment, index, load(self.second_moment, index) * decay)


class FastAdam(FastOptimizer, Adam):
    momentum = BETA1

    def step(self, network: SparseNetwork, error: float, step_size: float) -> None:
        self.update_count[0] = update = self.update_count[0] + 1
        correction = math.sqrt(compute_mean_factor(BETA2, update))
        factor = splat(-step_size * compute_mean_factor(BETA1, update) / correction)
        epsilon, floor = splat(EPSILON / correction), splat(DENORMAL_FLOOR)
        for layer_index in range(len(network.layers)):
            layer = network.get_layer(layer_index)
            for i in range(layer.bias_row, network.active_ends[layer_index]):
                row = network.active_rows[unsigned(i)]
                unit = network.get_gradient_input(row, update)
                start = layer.weight_offset + signed(row) * layer.row_size
                for column in range(0, layer.row_size, SIMD_WIDTH):
                    index, delta = start + column, load(network.deltas, layer.output_row + column)
                    gradient = splat(-2 * error) * network.advance_trace(index, unit * delta)[1]
                    mean = flush_to_zero(fma(splat(BETA1), load(self.first_moment, index), gradient), floor)
                    square = fma(splat(BETA2), load(self.second_moment, index), fma(gradient, gradient, floor))
                    store(self.first_moment, index, mean)
                    store(self.second_moment, index, square)
                    direction = mean / (sqrt(square) + epsilon)
                    store(network.weights, index, fma(factor, direction, load(network.weights, index)))

    def decay_moments(self, index: int, decay: SimdVector) -> None:
        store(self.first_moment, index, splat(0))
        store(self.second_moment, index, load(self.second_moment, index) * decay)


FAST_OPTIMIZERS: frozendict[type[Optimizer], type[FastOptimizer]] = frozendict(
    {Intentional: FastIntentional, Adam: FastAdam, Normalized: FastNormalized}
)
