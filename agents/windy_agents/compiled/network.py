"""The forward and backward pass of values/network.py, in SIMD instructions and skipping inputs that are 0."""

import math
from collections.abc import Iterator, Mapping
from typing import Self

import numpy as np

from windy_agents.compiled.optimizers import DENORMAL_FLOOR, FAST_OPTIMIZERS, FastOptimizer, Layer
from windy_agents.compiled.simd import (
    SIMD_WIDTH,
    SimdVector,
    flush_to_zero,
    fma,
    load,
    round_up_to_simd_width,
    splat,
    store,
    sum_lanes,
)
from windy_agents.core.parts import validate_range
from windy_agents.core.protocols import State
from windy_agents.jit.compiler import compile_method, signed, unsigned
from windy_agents.values.encoding import NetworkEncoding
from windy_agents.values.network import NORM_EPSILON, Network, NetworkConfig
from windy_agents.values.optimizers import BETA2, Optimizer
from windy_agents.values.scaling import InputScaler

FLOAT32_RESOLUTION = 1.4e-7
LOG_BETA2 = math.log(BETA2)
RESULT_SLOT_COUNT = 16  # a ring buffer, so that the last few results of `values` stay valid


class FastNetwork(Network):
    """A pass takes up to `max_batch_size` examples, and a single state is a batch of one.

    The matrix products here are sparse and take one example. They read only the nonzero rows: those whose input is
    not 0. The optimizer visits only the active rows: those that were nonzero in the last `active_duration` updates.
    The update is still exact: an inactive row has no momentum or trace left, and its second moment is decayed when it
    becomes active again.

    Attributes:
        units: Each row's input before the ReLU, at `example * stride + row`. It stays 1 for biases and one-hot rows.
        deltas: The gradient with respect to `units`.
        nonzero_rows, active_rows: For each layer, a list that starts at the index `bias_row`.
        nonzero_ends, active_ends: The index at which each of those lists ends.
        last_nonzero: For each row, the last update in which it was nonzero.
        buffer: The gradient of a batch. It is 0 between updates.
        directions: The direction of the optimizer's step.
        batch_factor: What normalizes the gradient in `buffer`, or 0 if the update is for a single example.
    """

    max_batch_size = 1
    optimizer: FastOptimizer

    def __init__(
        self,
        encoding: NetworkEncoding,
        n_actions: int,
        scaler: InputScaler,
        optimizer_class: type[Optimizer],
        config: NetworkConfig,
    ) -> None:
        super().__init__(encoding, n_actions, scaler, FAST_OPTIMIZERS[optimizer_class], config)
        last_layer = self.get_layer(len(self.layers) - 1)
        self.stride = round_up_to_simd_width(last_layer.output_row + last_layer.row_size + 1)
        self.units, self.deltas = (self.allocate_vector(self.max_batch_size * self.stride) for _ in range(2))
        self.units.fill(1)
        self.output_mask = self.allocate_vector(self.stride)  # 0 for padding
        for layer in map(Layer._make, self.layers):
            self.output_mask[layer.output_row :][: layer.output_count] = 1
        self.deviations = np.ones((self.max_batch_size, len(self.layers)), np.float32)  # before each layer norm
        self.means = np.zeros(self.max_batch_size, np.float32)  # of each example, during a layer norm
        self.nonzero_rows, self.active_rows = (np.arange(self.stride, dtype=np.uint32) for _ in range(2))
        self.nonzero_ends, self.active_ends = (np.zeros(len(self.layers), np.int64) for _ in range(2))
        self.last_nonzero = np.zeros(self.stride, np.int64)
        self.buffer, self.batch_factor = self.make_zeros(), np.zeros(1, np.float32)
        self.directions = self.make_zeros()
        self.results, self.result_slot = np.zeros((RESULT_SLOT_COUNT, n_actions)), np.zeros(1, np.int64)
        self.reset_active_rows()

    # The interface of `GradientActionValues`

    def values(self, state: State) -> np.ndarray:
        return self.results[self.evaluate_state(state)]

    @compile_method
    def evaluate_state(self, state: State) -> int:
        """Compute the values of `state`, and return their index in `results`."""
        self.validate_state(state)
        self.set_inputs(0, state)
        self.run_forward_pass(1)
        self.result_slot[0] = slot = (self.result_slot[0] + 1) & (RESULT_SLOT_COUNT - 1)
        for action in range(self.n_actions):
            self.results[unsigned(slot), unsigned(action)] = self.get_output(0, action)
        return slot

    @compile_method
    def fill_values(self, states: np.ndarray, values: np.ndarray) -> None:
        self.validate_fill_shapes(states, values)
        for start in range(0, len(states), len(self.deviations)):
            for example in range(self.evaluate_batch(states, start)):
                for action in range(self.n_actions):
                    values[unsigned(start + example), unsigned(action)] = self.get_output(example, action)

    def evaluate_batch(self, states: np.ndarray, start: int) -> int:
        """Run the forward pass on as many of `states[start:]` as fit, and return their number."""
        batch_size = min(len(self.deviations), len(states) - start)
        for example in range(batch_size):
            self.validate_state(states[unsigned(start + example)])
            self.set_inputs(example, states[unsigned(start + example)])
        self.run_forward_pass(batch_size)
        return batch_size

    @compile_method
    def trace(self, state: State, action: int) -> float:
        self.validate_state(state)
        self.validate_action(action)
        self.observe_state(state)
        self.set_inputs(0, state)
        self.run_forward_pass(1)
        self.traced_value[0] = self.get_output(0, action)
        self.check_divergence(self.traced_value[0])
        self.set_output_deltas(0, action, 1.0)
        self.run_backward_pass(1)
        return self.traced_value[0]

    @compile_method
    def follow(self, td_error: float, step_size: float) -> None:
        self.observe_target(self.traced_value[0] + td_error)
        self.activate_rows()
        self.optimizer.step(self, self.scale_error(td_error), step_size)
        self.deactivate_rows()

    @compile_method
    def update_many(self, states: np.ndarray, actions: np.ndarray, targets: np.ndarray, step_size: float) -> None:
        self.validate_batch(states, actions, targets)
        self.observe_state(states[0])
        largest_target = squared_error = 0.0
        for target in targets:
            self.check_divergence(target)
            largest_target = max(largest_target, abs(target))
        self.observe_target(largest_target)
        for start in range(0, len(states), len(self.deviations)):
            batch_size = self.evaluate_batch(states, start)
            for example in range(batch_size):
                value = self.get_output(example, actions[start + example])
                self.check_divergence(value)
                error = (targets[start + example] - value) / self.scale[0]
                self.set_output_deltas(example, actions[start + example], error)
                squared_error += error**2
            self.run_backward_pass(batch_size)
            for layer_index in range(len(self.layers)):
                self.accumulate_gradient(layer_index, batch_size)
            self.activate_rows()
        self.batch_factor[0] = 1 / (math.sqrt(squared_error) + 1e-30)
        self.optimizer.step(self, self.clip_norm(math.sqrt(squared_error)), step_size)
        self.batch_factor[0] = 0
        self.deactivate_rows()

    @compile_method
    def clear_traces(self) -> None:
        for layer_index in range(len(self.layers) if len(self.traces) else 0):
            layer = self.get_layer(layer_index)
            for i in range(layer.bias_row, self.active_ends[layer_index]):
                start = layer.weight_offset + signed(self.active_rows[unsigned(i)]) * layer.row_size
                _clear_range(self.traces, start, layer.row_size)

    # The forward and backward pass

    def set_inputs(self, example: int, state: State) -> None:
        if self.is_one_hot:
            for i in range(len(state)):
                self.nonzero_rows[unsigned(1 + i)] = 1 + state[i]
            return
        scaler, limit = self.scaler, np.float32(self.scaler.limit)
        for i in range(len(state)):
            scaled = (state[unsigned(i)] - scaler.center[unsigned(i)]) * scaler.factor[unsigned(i)]
            self.units[unsigned(example * self.stride + 1 + i)] = min(max(scaled, -limit), limit)

    @compile_method
    def run_forward_pass(self, batch_size: int) -> None:
        for layer_index in range(len(self.layers)):
            self.multiply_inputs(layer_index, batch_size)
            if self.layer_norm and layer_index < len(self.layers) - 1:
                self.apply_layer_norm(layer_index, batch_size)

    def get_output(self, example: int, action: int) -> float:
        start = example * self.stride + self.get_layer(len(self.layers) - 1).output_row
        shared_output = self.shared * self.units[unsigned(start + self.n_actions)] if self.shared else 0.0
        return self.scale[0] * (self.units[unsigned(start + action)] + shared_output)

    def set_output_deltas(self, example: int, action: int, coefficient: float) -> None:
        layer = self.get_layer(len(self.layers) - 1)
        start = example * self.stride + layer.output_row
        _clear_range(self.deltas, start, layer.row_size)
        self.deltas[unsigned(start + action)] = coefficient
        self.deltas[unsigned(start + self.n_actions)] = coefficient * self.shared

    def run_backward_pass(self, batch_size: int) -> None:
        for layer_index in range(len(self.layers) - 1, 0, -1):
            self.multiply_deltas(layer_index, batch_size)
            if self.layer_norm:
                for example in range(batch_size):
                    self.backpropagate_layer_norm(example, layer_index - 1)

    def apply_layer_norm(self, layer_index: int, batch_size: int) -> None:
        """Each stage is a loop of its own, so that the CPU overlaps the latencies of the examples."""
        layer, units = self.get_layer(layer_index), self.units
        rows = range(layer.output_row, layer.output_row + layer.row_size, SIMD_WIDTH)
        weight = np.float32(1 / layer.output_count)
        for example in range(batch_size):
            sums = splat(0)
            for row in rows:
                sums = sums + load(units, example * self.stride + row)
            self.means[unsigned(example)] = weight * sum_lanes(sums)
        for example in range(batch_size):
            offset, negative_mean, squares = example * self.stride, splat(-self.means[unsigned(example)]), splat(0)
            for row in rows:
                centered = (load(units, offset + row) + negative_mean) * load(self.output_mask, row)
                squares = fma(centered, centered, squares)
                store(units, offset + row, centered)
            variance = weight * sum_lanes(squares) + np.float32(NORM_EPSILON)
            self.deviations[unsigned(example), unsigned(layer_index)] = np.sqrt(variance)
        for example in range(batch_size):
            offset = example * self.stride
            factor = splat(np.float32(1) / self.deviations[unsigned(example), unsigned(layer_index)])
            for row in rows:
                store(units, offset + row, load(units, offset + row) * factor)

    def backpropagate_layer_norm(self, example: int, layer_index: int) -> None:
        layer, offset = self.get_layer(layer_index), example * self.stride
        rows = range(layer.output_row, layer.output_row + layer.row_size, SIMD_WIDTH)
        sums = products = splat(0)
        for row in rows:
            sums = sums + load(self.deltas, offset + row)
            products = fma(load(self.deltas, offset + row), load(self.units, offset + row), products)
        weight = np.float32(1 / layer.output_count)
        negative_mean, negative_covariance = splat(-weight * sum_lanes(sums)), splat(-weight * sum_lanes(products))
        inverse_deviation = splat(np.float32(1) / self.deviations[unsigned(example), unsigned(layer_index)])
        for row in rows:
            centered = load(self.deltas, offset + row) + negative_mean
            delta = fma(negative_covariance, load(self.units, offset + row), centered)
            store(self.deltas, offset + row, delta * inverse_deviation * load(self.output_mask, row))

    # A layer's three matrix products, each with the ReLU of its inputs. `DenseBatchNetwork` overrides them.

    def multiply_inputs(self, layer_index: int, batch_size: int) -> None:
        """Set the layer's outputs in `units` to its inputs times its weights."""
        layer, end = self.get_layer(layer_index), self.list_nonzero_rows(layer_index)
        for column in range(0, layer.row_size, 2 * SIMD_WIDTH):
            # Two independent sums hide the latency of `fma`.
            next_column = min(column + SIMD_WIDTH, layer.row_size - SIMD_WIDTH)
            sums = next_sums = splat(0)
            for i in range(layer.bias_row, end):
                row = self.nonzero_rows[unsigned(i)]
                unit, start = splat(self.units[row]), layer.weight_offset + signed(row) * layer.row_size
                sums = fma(unit, load(self.weights, start + column), sums)
                next_sums = fma(unit, load(self.weights, start + next_column), next_sums)
            store(self.units, layer.output_row + column, sums)
            store(self.units, layer.output_row + next_column, next_sums)

    def multiply_deltas(self, layer_index: int, batch_size: int) -> None:
        """Set the previous layer's `deltas` to this layer's times its transposed weights."""
        layer, previous = self.get_layer(layer_index), self.get_layer(layer_index - 1)
        _clear_range(self.deltas, previous.output_row, previous.row_size)
        for i in range(layer.bias_row + 1, self.nonzero_ends[unsigned(layer_index)]):
            row, sums = self.nonzero_rows[unsigned(i)], splat(0)
            if row >= previous.output_row + previous.row_size:  # the direct inputs have no deltas
                break
            start = layer.weight_offset + signed(row) * layer.row_size
            for column in range(0, layer.row_size, SIMD_WIDTH):
                sums = fma(load(self.weights, start + column), load(self.deltas, layer.output_row + column), sums)
            self.deltas[row] = sum_lanes(sums)

    def accumulate_gradient(self, layer_index: int, batch_size: int) -> None:
        """Add the layer's transposed inputs times its `deltas` to `buffer`."""
        layer = self.get_layer(layer_index)
        for column in range(0, layer.row_size, SIMD_WIDTH):
            delta = load(self.deltas, layer.output_row + column)
            for i in range(layer.bias_row, self.nonzero_ends[unsigned(layer_index)]):
                row = self.nonzero_rows[unsigned(i)]
                index = layer.weight_offset + signed(row) * layer.row_size + column
                store(self.buffer, index, fma(splat(self.units[row]), delta, load(self.buffer, index)))

    # The lists of nonzero and active rows

    def list_nonzero_rows(self, layer_index: int) -> int:
        """List the layer's nonzero rows for the first example, and return the end of the list."""
        layer, units, rows = self.get_layer(layer_index), self.units, self.nonzero_rows
        end = layer.bias_row + 1
        if layer_index:
            for row in range(end, end + self.get_layer(layer_index - 1).output_count):
                rows[unsigned(end)] = row
                end += units[unsigned(row)] > 0  # the ReLU, without a branch
        elif self.is_one_hot:
            end += self.state_size
        else:
            for row in range(1, 1 + self.state_size):
                rows[unsigned(end)] = row
                end += units[unsigned(row)] != 0
        if self.direct and layer_index == len(self.layers) - 1:
            for i in range(1, self.nonzero_ends[0]):
                direct_row = rows[unsigned(i)] + layer.bias_row + layer.input_count - self.n_inputs
                units[unsigned(direct_row)] = self.direct * units[rows[unsigned(i)]]
                rows[unsigned(end)] = direct_row
                end += 1
        self.nonzero_ends[unsigned(layer_index)] = end
        return end

    def activate_rows(self) -> None:
        """Add the nonzero rows to the active ones, for the next update."""
        update = self.optimizer.update_count[0] + 1
        for layer_index in range(len(self.layers)):
            layer = self.get_layer(layer_index)
            for i in range(layer.bias_row, self.nonzero_ends[layer_index]):
                row = self.nonzero_rows[unsigned(i)]
                skipped_count = update - 1 - self.last_nonzero[row] - self.active_duration
                self.last_nonzero[row] = update
                if skipped_count < 0:  # it is already active
                    continue
                self.active_rows[self.active_ends[layer_index]] = row
                self.active_ends[layer_index] += 1
                if skipped_count or self.active_duration:
                    start = layer.weight_offset + signed(row) * layer.row_size
                    decay = splat(math.exp(skipped_count * LOG_BETA2))
                    for index in range(start, start + layer.row_size, SIMD_WIDTH):
                        self.optimizer.decay_moments(index, decay)
                        if len(self.traces):
                            store(self.traces, index, splat(0))

    def deactivate_rows(self) -> None:
        update = self.optimizer.update_count[0]
        for layer_index in range(len(self.layers)):
            end = self.get_layer(layer_index).bias_row
            for i in range(end, self.active_ends[layer_index]):
                self.active_rows[unsigned(end)] = row = self.active_rows[unsigned(i)]
                end += update - self.last_nonzero[row] < self.active_duration
            self.active_ends[layer_index] = end

    def get_gradient_input(self, row: int, update: int) -> SimdVector:
        """Return the factor of `deltas` in the gradient of an active row, for the first example."""
        return splat(self.get_input(row) * np.float32(self.last_nonzero[row] == update))

    def advance_trace(self, index: int, gradient: SimdVector) -> tuple[SimdVector, SimdVector]:
        """Return the gradient and the new trace of the weights at `index`, once for each index in an update.

        `gradient` is that of the first example. In an update for a batch, the gradient in `buffer` replaces it.
        """
        if self.batch_factor[0]:
            gradient = splat(self.batch_factor[0]) * load(self.buffer, index)
            store(self.buffer, index, splat(0))
            return gradient, gradient
        trace = gradient
        if len(self.traces):
            trace = flush_to_zero(fma(splat(self.decay), load(self.traces, index), gradient), splat(DENORMAL_FLOOR))
            store(self.traces, index, trace)
        return gradient, trace

    def get_input(self, row: int) -> np.float32:
        """Return the input of a nonzero row, for the first example."""
        return self.units[row]

    def get_layer(self, layer_index: int) -> Layer:
        fields = self.layers[unsigned(layer_index)]
        return Layer(fields[0], fields[1], fields[2], fields[3], fields[4], fields[5])

    # The remaining methods run only in Python.

    def keep_traces(self, decay: float, accumulating: bool) -> None:
        super().keep_traces(decay, accumulating)
        self.reset_active_rows()

    def restart(self, seed: int) -> Self:
        self.reset_active_rows()
        return super().restart(seed)

    def reset_active_rows(self) -> None:
        self.active_duration = _count_decay_steps(self.optimizer.momentum) + _count_decay_steps(self.decay)
        self.last_nonzero.fill(-self.active_duration)
        self.active_ends[:] = [layer.bias_row for layer in map(Layer._make, self.layers)]

    def get_arrays(self) -> dict[str, np.ndarray]:
        order = np.zeros_like(self.active_rows)  # the order of summation determines the rounding
        for layer, end in zip(map(Layer._make, self.layers), self.active_ends, strict=True):
            order[self.active_rows[layer.bias_row : end]] = range(end - layer.bias_row)
        stored_rows = np.concatenate(self.list_unpadded_rows())
        return super().get_arrays() | {"last_live": self.last_nonzero[stored_rows], "order": order[stored_rows]}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        update, order = self.optimizer.update_count[0], np.zeros_like(self.active_rows)
        stored_rows = np.concatenate(self.list_unpadded_rows())
        self.last_nonzero[stored_rows] = arrays.get("last_live", update)  # in `Network`, every row is active
        validate_range("last_live", self.last_nonzero, -(2**53), update)
        order[stored_rows] = arrays.get("order", 0)
        for layer_index, rows in enumerate(self.list_unpadded_rows()):
            active = rows[update - self.last_nonzero[rows] < self.active_duration]
            self.active_ends[layer_index] = end = rows[0] + len(active)
            self.active_rows[rows[0] : end] = active[np.argsort(order[active], kind="stable")]

    def build_layout(self) -> tuple[int, int]:
        layers: list[Layer] = []
        bias_row = weight_count = layer_start = 0
        for layer_index, (row_count, output_count) in enumerate(self.shapes):
            input_count, row_size = row_count - 1, round_up_to_simd_width(output_count)
            if self.direct and layer_index == len(self.shapes) - 1:  # the direct inputs follow the padding
                input_count += layers[-1].row_size - layers[-1].output_count
            output_row = round_up_to_simd_width(bias_row + 1 + round_up_to_simd_width(input_count) + 1)
            layer_start = weight_count
            weight_offset = layer_start - bias_row * row_size
            layers.append(Layer(input_count, output_count, row_size, bias_row, output_row, weight_offset))
            bias_row = output_row - 1
            weight_count += (input_count + 1) * row_size
        self.layers = np.array(layers)
        return weight_count, layer_start

    def list_unpadded_rows(self) -> list[np.ndarray]:
        """Return each layer's rows without the padding, in the order of `Network`."""
        rows = [self.get_layer(index).bias_row + np.arange(shape[0]) for index, shape in enumerate(self.shapes)]
        if self.direct:
            rows[-1][-self.n_inputs :] += self.get_layer(len(rows) - 1).input_count + 1 - len(rows[-1])
        return rows

    def pack_vector(self, unpadded: np.ndarray, vector: np.ndarray) -> None:
        for matrix, (view, rows) in zip(self.split_layers(unpadded), self.iterate_matrices(vector), strict=True):
            view[rows] = matrix

    def unpack_vector(self, vector: np.ndarray) -> np.ndarray:
        return np.concatenate([view[rows].ravel() for view, rows in self.iterate_matrices(vector)])

    def iterate_matrices(self, vector: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield a view of each layer's matrix in `vector`, and the indices of its rows that are not padding."""
        for layer, rows in zip(map(Layer._make, self.layers), self.list_unpadded_rows(), strict=True):
            weights = vector[layer.weight_offset + layer.bias_row * layer.row_size :]
            matrix = weights[: (layer.input_count + 1) * layer.row_size].reshape(-1, layer.row_size)
            yield matrix[:, : layer.output_count], rows - layer.bias_row

    @staticmethod
    def allocate_vector(size: int) -> np.ndarray:
        """Return zeros aligned to 64 bytes, so that no SIMD load spans two cache lines."""
        memory = np.zeros(size + SIMD_WIDTH, np.float32)
        return memory[-memory.ctypes.data % 64 // 4 :][:size]


def _clear_range(array: np.ndarray, start: int, size: int) -> None:
    for index in range(start, start + size, SIMD_WIDTH):
        store(array, index, splat(0))


def _count_decay_steps(decay: float) -> int:
    """Return the number of multiplications by `decay` after which a term is below float32's resolution."""
    return 0 if decay == 0 else min(math.ceil(math.log(FLOAT32_RESOLUTION, min(decay, 1 - 1e-12))), 2**40)
