"""Sweeps of backward induction, and bounds on what later sweeps can add to the values."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from windy_grid_gym.solvers.graph_search import build_predecessor_graph, find_reachable
from windy_grid_gym.solvers.linear_system import TooLargeError
from windy_grid_gym.solvers.mdp import Mdp

MAX_STATE_UPDATES = 2e11  # sweeps x states: about half an hour
MIN_SWEEP_COST = 1000  # in state updates: the overhead of a sweep of a small MDP


class BackwardInduction:
    """Finite-horizon Bellman backups of the states that `starts` can reach.

    A value array has an entry for each of those states, then one for each pool of several states, and last a 0 that
    stands for all terminal nodes.
    """

    def __init__(self, mdp: Mdp, discount: float, starts: np.ndarray, start_weights: np.ndarray) -> None:
        is_reachable = find_reachable(build_predecessor_graph(mdp).T, starts)
        states = np.flatnonzero(is_reachable & mdp.is_decision_state)
        pools = np.flatnonzero(is_reachable[mdp.hubs] & mdp.is_random_pool)
        self.discount, self._state_count, self._size = discount, len(states), len(states) + len(pools) + 1
        index_of_node = np.full(mdp.n_nodes, self._size - 1)
        index_of_node[np.append(states, mdp.hubs[pools])] = np.arange(self._size - 1)
        self._starts, self._start_weights = index_of_node[starts], start_weights
        self._period_step, self.update_count = math.lcm(2, mdp.period), 0

        pool_rows = mdp.pools[pools]
        self._pools = sparse.csr_array(
            (pool_rows.data, index_of_node[pool_rows.indices], pool_rows.indptr), (len(pools), self._size)
        )
        self._row_index = mdp.successors.row_index  # [outcome, action]: a row of `_successors`
        self._successors = index_of_node[mdp.acting_node[mdp.successors.nodes.take(states, axis=1)]]
        self._rewards = mdp.successors.compute_expectations_at(mdp.reward, states)
        if mdp.probability.ndim == 1:  # [action, successor row], the same in every state
            self._weights = discount * np.array(
                [np.bincount(rows, mdp.probability, len(self._successors)) for rows in self._row_index.T]
            )
        else:  # [outcome, action, state]
            self._weights = discount * np.ascontiguousarray(mdp.probability[states].T)

    def create_zero_values(self) -> np.ndarray:
        return np.zeros(self._size)

    def compute_start_value(self, values: np.ndarray, sweep_count: int) -> float:
        """The weighted sum over the starts, after `sweep_count` sweeps from `values`."""
        self._count_sweeps(sweep_count)
        values = values.copy()
        for _ in range(sweep_count):
            self._sweep(values)
        return float(self._start_weights @ values[self._starts])

    def sweep_and_find_period(self, values: np.ndarray, sweep_count: int) -> tuple[np.ndarray, int]:
        """The values after `sweep_count` sweeps, and the lag at which their increments repeat most closely.

        The lag is estimated from a random projection of the values. A wrong one only makes later bounds looser.
        """
        self._count_sweeps(sweep_count)
        values, direction = values.copy(), np.random.default_rng(0).random(self._size)
        projections = np.empty(sweep_count)
        for index in range(sweep_count):
            self._sweep(values)
            projections[index] = direction @ values
        increments = np.diff(projections)[::-1]  # the latest first
        lags = np.arange(self._period_step, len(increments), self._period_step)
        if not len(lags):
            return values, self._period_step
        errors = np.abs(increments[0] - increments[lags] * self.discount**lags)
        rounding_error = 1e-13 * (direction @ np.abs(values))
        return values, int(lags[np.argmax(errors <= 2 * errors.min() + rounding_error)])

    def sweep_and_bound_increments(self, values: np.ndarray, period: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The values after `period` sweeps, and lower and upper bounds on what each later `period` sweeps add to them.

        Before discounting, a state's later increment is a mean of the present increments of states that it can reach:
        at most the highest under any actions, and at least the lowest under the actions that are greedy now.
        """
        self._count_sweeps(period)
        next_values, is_greedy = values.copy(), np.zeros(self._rewards.shape, bool)
        for _ in range(period):
            is_greedy[self._sweep(next_values).argmax(axis=0), np.arange(self._state_count)] = True
        is_greedy_edge = np.zeros(self._successors.shape, bool)
        for (_, action), row in np.ndenumerate(self._row_index):
            is_greedy_edge[row] |= is_greedy[action]
        increments = next_values - values
        min_increments = self._find_reachable_minimum(increments, is_greedy_edge)
        max_increments = -self._find_reachable_minimum(-increments, np.ones_like(is_greedy_edge))
        return next_values, min_increments, max_increments

    def _sweep(self, values: np.ndarray) -> np.ndarray:
        """Back up `values` in place, and return the action values `[action, state]`."""
        successor_values = values.take(self._successors, mode="wrap")
        if self._weights.ndim == 2:
            q = self._weights @ successor_values
        else:
            q = np.einsum("oas,oas->as", self._weights, successor_values[self._row_index])
        q += self._rewards
        np.maximum.reduce(q, out=values[: self._state_count])
        if self._size > self._state_count + 1:
            values[self._state_count : -1] = self._pools @ values
        return q

    def _find_reachable_minimum(self, values: np.ndarray, is_allowed: np.ndarray) -> np.ndarray:
        """For each entry, the minimum of `values` over all that it can reach by the allowed `[successor row, state]`.

        That is a shortest path in the reversed graph, with edges of length 0, from an extra node whose edge to each
        entry is as long as the rank of its value.
        """
        size, pools = self._size, self._pools.tocoo()
        sources = np.concatenate([self._successors[is_allowed], pools.col, np.full(size, size)], dtype=np.int32)
        order = np.argsort(values)
        targets = np.concatenate([is_allowed.nonzero()[1], self._state_count + pools.row, order], dtype=np.int32)
        lengths = np.append(np.zeros(len(sources) - size), np.arange(size))
        ranks = dijkstra(sparse.csr_array((lengths, (sources, targets)), (size + 1, size + 1)), indices=size)
        return values[order[ranks[:size].astype(int)]]

    def _count_sweeps(self, sweep_count: int) -> None:
        self.update_count += sweep_count * max(self._state_count, MIN_SWEEP_COST)
        if self.update_count > MAX_STATE_UPDATES:
            raise TooLargeError(
                f"the optimum within the time limit needs {sweep_count:,} more sweeps of {self._state_count:,} states, "
                f"which exceeds the limit of {MAX_STATE_UPDATES:.0e} state updates; pass a smaller horizon, or "
                "horizon=math.inf for none"
            )
