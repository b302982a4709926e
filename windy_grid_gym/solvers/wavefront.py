"""Gauss-Seidel value iteration on a wavefront that moves away from the goal, so that one pass updates every state."""

from bisect import bisect
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from windy_grid_gym.solvers.mdp import Mdp

BLOCK_SIZE = 1024  # states that are updated at once; fewer would take NumPy about as long
MAX_SWEEPS_PER_BLOCK = 100


class PassConfig(NamedTuple):
    """How the wavefront advances. A level is a set of states at one distance from the goal.

    Attributes:
        level_count: The width of the wavefront.
        relative_tolerance: A block is finished when a sweep adds at most this fraction of its change in this pass.
        max_sweeps_per_level: After that many it is finished anyway. A linear solve handles slower states better.
    """

    level_count: int
    relative_tolerance: float
    max_sweeps_per_level: int


class Block(NamedTuple):
    """Bellman equations: `q[action, i] = rewards + weights * (the expected value of successors[:, i])`."""

    span: slice
    states: np.ndarray
    successors: np.ndarray
    rewards: np.ndarray
    weights: np.ndarray


class Wavefront:
    """The Bellman equations of an MDP, in the order in which values depend on each other.

    Args:
        mdp: The MDP.
        order: The active states, each after its successors as far as possible. Other states have the value -inf.
        level_starts: The indices in `order` at which the distance from the goal increases.
        discount: The discount factor.
        epsilon: The probability of a uniformly random action.
    """

    def __init__(self, mdp: Mdp, order: np.ndarray, level_starts: np.ndarray, discount: float, epsilon: float) -> None:
        self.mdp, self.order, self.epsilon = mdp, order, epsilon
        cuts = np.unique(level_starts.searchsorted(np.arange(BLOCK_SIZE, level_starts.max(initial=0), BLOCK_SIZE)))
        self._levels = [0, *(cuts + 1).tolist(), len(level_starts) + 1]  # the first level of each block

        zero_index = len(order) + len(mdp.hubs)
        index = np.full(mdp.n_nodes, zero_index)  # in the result of `_gather_values`
        index[np.append(order, mdp.hubs)] = np.arange(zero_index)
        inactive_values = np.where(mdp.is_decision_state & (index == zero_index), -np.inf, 0)
        rewards = mdp.successors.compute_expectations(mdp.compute_node_values(inactive_values, discount))
        index = index[mdp.acting_node]
        self._blocks: list[Block] = []
        for start, end in pairwise([0, *level_starts[cuts].tolist(), len(order)]):
            states = order[start:end]
            successors = index.take(mdp.successors.nodes.take(states, axis=1))
            # An agent may push against a wall until it slips. Such self-loops are summed as a geometric series.
            is_exit = successors != np.arange(start, end)
            exit_probability = self._average_outcomes(is_exit.astype(float), states)
            repeats = 1 / np.maximum(1 - discount + discount * exit_probability, 1e-100)
            block_rewards = repeats * self._add_exploration(rewards.take(states, axis=1))
            successors = np.where(is_exit, successors, zero_index)
            self._blocks.append(Block(slice(start, end), states, successors, block_rewards, repeats * discount))

    def run_pass(self, node_values: np.ndarray, config: PassConfig, tolerance: np.ndarray) -> None:
        """Update `node_values` in place. Values that some policy attains remain attainable, and only increase.

        `tolerance` is an absolute one, for each state in `order`.
        """
        values, levels = self._gather_values(node_values), self._levels
        initial_values = values.copy()
        first = sweep_count = 0
        while first < len(self._blocks):
            end = min(max(bisect(levels, levels[first] + config.level_count), first + 2), len(self._blocks))
            middle = (first + end + 1) // 2  # later blocks still depend on states ahead of the wavefront
            for index, block in enumerate(self._blocks[first:end], first):
                old_values, new_values = values[block.span], self._compute_backup(values, block)
                if index == first < middle:
                    sweep_count += 1
                    limit = min(config.max_sweeps_per_level * (levels[index + 1] - levels[index]), MAX_SWEEPS_PER_BLOCK)
                    threshold = config.relative_tolerance * abs(new_values - initial_values[block.span])
                    if sweep_count > limit or (abs(new_values - old_values) <= threshold + tolerance[block.span]).all():
                        first, sweep_count = first + 1, 0
                old_values[:] = new_values
        node_values[self.order] = values[: len(self.order)]

    def compute_residuals(self, node_values: np.ndarray) -> np.ndarray:
        """Return the absolute Bellman residual of each state in `order`, with self-loops summed."""
        values = self._gather_values(node_values)
        return abs(np.concatenate([self._compute_backup(values, block) - values[block.span] for block in self._blocks]))

    def _gather_values(self, node_values: np.ndarray) -> np.ndarray:
        """Return the values of the states in `order`, then of the hubs, and last a 0 for all other nodes."""
        return np.concatenate([node_values[self.order], (self.mdp.pools @ node_values).clip(-1e100), [0]])

    def _compute_backup(self, values: np.ndarray, block: Block) -> np.ndarray:
        q = self._average_outcomes(values.take(block.successors, mode="wrap"), block.states)
        q *= block.weights
        q += block.rewards
        return np.maximum.reduce(q)

    def _average_outcomes(self, successor_values: np.ndarray, states: np.ndarray) -> np.ndarray:
        if self._shared_probabilities is not None:
            return self._shared_probabilities.dot(successor_values)
        return self._add_exploration(self.mdp.successors.average_outcomes(successor_values, states))

    @cached_property
    def _shared_probabilities(self) -> np.ndarray | None:
        """Of each `[action, successor row]`, if they are the same in every state."""
        if self.mdp.probability.ndim > 1:
            return None
        successors = self.mdp.successors
        return self._add_exploration(successors.average_outcomes(np.eye(len(successors.nodes)), slice(None)))

    def _add_exploration(self, q: np.ndarray) -> np.ndarray:
        return (1 - self.epsilon) * q + self.epsilon / len(q) * np.add.reduce(q) if self.epsilon else q
