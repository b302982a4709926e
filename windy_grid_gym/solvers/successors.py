"""Expectations over a step's outcomes, for many nodes at once."""

import numpy as np

BLOCK_SIZE = 2048  # nodes whose successors fit in the CPU cache


class SuccessorTable:
    """An MDP's successors without duplicates. A move that slips equals another move, so 4 x 3 outcomes need 4 rows.

    Attributes:
        nodes: `[row, node]`, the successor nodes.
        row_index: `[outcome, action]`, the row of `nodes` that holds this outcome.
    """

    def __init__(self, next_node: np.ndarray, probability: np.ndarray) -> None:
        rows: dict[bytes, int] = {}
        self.row_index = np.array(
            [[rows.setdefault(nodes.tobytes(), len(rows)) for nodes in by_action] for by_action in next_node.T]
        )
        self.nodes = np.array([np.frombuffer(row, next_node.dtype) for row in rows])
        self.probability = probability

    def compute_expectations(self, node_values: np.ndarray) -> np.ndarray:
        """Return the expected `node_values[successor]` for each `[action, node]`."""
        means = np.empty((self.row_index.shape[1], len(node_values)))
        for start in range(0, len(node_values), BLOCK_SIZE):
            block = slice(start, start + BLOCK_SIZE)
            means[:, block] = self.compute_expectations_at(node_values, block)
        return means

    def compute_expectations_at(self, node_values: np.ndarray, nodes: np.ndarray | slice) -> np.ndarray:
        """Return the columns `nodes` of `compute_expectations`."""
        return self.average_outcomes(node_values.take(self.nodes[:, nodes], mode="wrap"), nodes)

    def average_outcomes(self, successor_values: np.ndarray, nodes: np.ndarray | slice) -> np.ndarray:
        """Reduce `successor_values[row, node]` to an expectation for each `[action, node]`."""
        by_outcome = successor_values[self.row_index]
        if self.probability.ndim > 1:
            return (self.probability[nodes].T * by_outcome).sum(axis=0)
        return self.probability.dot(by_outcome.reshape(len(self.probability), -1)).reshape(by_outcome.shape[1:])
