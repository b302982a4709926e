"""Dense matrix products for `FastNetwork`, which are faster than its sparse ones on a batch of dense vectors."""

from typing import NamedTuple

import numpy as np

from windy_agents.compiled.network import FastNetwork
from windy_agents.compiled.simd import SIMD_WIDTH, fma, load, mask_positive, round_up_to_simd_width, splat, store
from windy_agents.jit.compiler import unsigned
from windy_agents.values.encoding import NetworkEncoding
from windy_agents.values.network import NetworkConfig
from windy_agents.values.optimizers import Optimizer
from windy_agents.values.scaling import InputScaler


class MatrixView(NamedTuple):
    """Entry (i, j) is `array[start + i * row_stride + j * column_stride]`."""

    array: np.ndarray
    start: int
    row_stride: int
    column_stride: int


class DenseBatchNetwork(FastNetwork):
    """A `FastNetwork` for replay on inputs that are not one-hot. It has no direct path.

    Attributes:
        inputs: `units` after the ReLU.
        transposed: A buffer for one layer's transposed weights.
    """

    max_batch_size = 32

    def __init__(
        self,
        encoding: NetworkEncoding,
        n_actions: int,
        scaler: InputScaler,
        optimizer_class: type[Optimizer],
        config: NetworkConfig,
    ) -> None:
        super().__init__(encoding, n_actions, scaler, optimizer_class, config)
        self.inputs = self.allocate_vector(len(self.units))
        self.inputs.fill(1)  # for the bias rows
        self.transposed = self.allocate_vector(max(round_up_to_simd_width(rows) * size for rows, size in self.shapes))

    def multiply_inputs(self, layer_index: int, batch_size: int) -> None:
        layer = self.get_layer(layer_index)
        for example in range(batch_size if layer_index else 0):
            start = example * self.stride + layer.bias_row + 1
            for index in range(start, start + layer.input_count, SIMD_WIDTH):
                store(self.inputs, index, mask_positive(load(self.units, index)) * load(self.units, index))
        outputs = MatrixView(self.units, layer.output_row, self.stride, 1)
        inputs = MatrixView(self.inputs if layer_index else self.units, layer.bias_row, self.stride, 1)
        weights = MatrixView(self.weights, layer.weight_offset + layer.bias_row * layer.row_size, layer.row_size, 1)
        _multiply_matrices(outputs, inputs, weights, (batch_size, 1 + layer.input_count, layer.row_size), False)

    def multiply_deltas(self, layer_index: int, batch_size: int) -> None:
        layer, previous = self.get_layer(layer_index), self.get_layer(layer_index - 1)
        start = layer.weight_offset + (layer.bias_row + 1) * layer.row_size
        for column in range(layer.output_count):
            for row in range(previous.output_count):
                weight = self.weights[unsigned(start + row * layer.row_size + column)]
                self.transposed[unsigned(column * previous.row_size + row)] = weight
        results = MatrixView(self.deltas, previous.output_row, self.stride, 1)
        deltas = MatrixView(self.deltas, layer.output_row, self.stride, 1)
        transposed = MatrixView(self.transposed, 0, previous.row_size, 1)
        _multiply_matrices(results, deltas, transposed, (batch_size, layer.output_count, previous.row_size), False)
        for example in range(batch_size):
            start = example * self.stride + previous.output_row
            for index in range(start, start + previous.row_size, SIMD_WIDTH):
                store(self.deltas, index, mask_positive(load(self.units, index)) * load(self.deltas, index))

    def accumulate_gradient(self, layer_index: int, batch_size: int) -> None:
        layer = self.get_layer(layer_index)
        gradient = MatrixView(self.buffer, layer.weight_offset + layer.bias_row * layer.row_size, layer.row_size, 1)
        inputs = MatrixView(self.inputs if layer_index else self.units, layer.bias_row, 1, self.stride)
        deltas = MatrixView(self.deltas, layer.output_row, self.stride, 1)
        _multiply_matrices(gradient, inputs, deltas, (1 + layer.input_count, batch_size, layer.row_size), True)

    def reset_active_rows(self) -> None:
        """Every row counts as nonzero."""
        super().reset_active_rows()
        self.nonzero_ends[:] = self.active_ends + [row_count for row_count, _ in self.shapes]

    def get_input(self, row: int) -> np.float32:
        return self.inputs[row] if row > self.n_inputs else self.units[row]


def _multiply_matrices(
    result: MatrixView, left: MatrixView, right: MatrixView, sizes: tuple[int, int, int], accumulate: bool
) -> None:
    """Assign or add `left @ right` to `result`, four rows at a time. `result` and `right` have SIMD-padded rows."""
    row_count, inner_count, column_count = sizes
    for i in range(0, row_count, 4):
        j, k, m = min(i + 1, row_count - 1), min(i + 2, row_count - 1), min(i + 3, row_count - 1)
        for column in range(0, column_count, SIMD_WIDTH):
            sum_i = sum_j = sum_k = sum_m = splat(0)
            start = result.start + column
            if accumulate:
                sum_i = load(result.array, start + i * result.row_stride)
                sum_j = load(result.array, start + j * result.row_stride)
                sum_k = load(result.array, start + k * result.row_stride)
                sum_m = load(result.array, start + m * result.row_stride)
            for inner in range(inner_count):
                vector = load(right.array, right.start + inner * right.row_stride + column)
                index = left.start + inner * left.column_stride
                sum_i = fma(splat(left.array[unsigned(index + i * left.row_stride)]), vector, sum_i)
                sum_j = fma(splat(left.array[unsigned(index + j * left.row_stride)]), vector, sum_j)
                sum_k = fma(splat(left.array[unsigned(index + k * left.row_stride)]), vector, sum_k)
                sum_m = fma(splat(left.array[unsigned(index + m * left.row_stride)]), vector, sum_m)
            store(result.array, start + i * result.row_stride, sum_i)
            store(result.array, start + j * result.row_stride, sum_j)
            store(result.array, start + k * result.row_stride, sum_k)
            store(result.array, start + m * result.row_stride, sum_m)
