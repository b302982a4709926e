"""Reachability and shortest paths in an MDP's graph, which has an edge for every outcome of every action.

Masks of allowed actions are indexed `[action, node]`.
"""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from windy_grid_gym.solvers.mdp import Mdp

MAX_OUTCOME_PENALTY = 100  # the factor by which an improbable outcome lengthens an edge


def find_reachable(graph: sparse.sparray, sources: np.ndarray) -> np.ndarray:
    """Return a mask of the nodes that `sources` can reach."""
    if not len(sources):
        return np.zeros(graph.shape[0], bool)
    return np.isfinite(dijkstra(graph, indices=sources, min_only=True, unweighted=True))


def find_shortest_paths(
    mdp: Mdp,
    is_allowed: np.ndarray,
    is_target: np.ndarray,
    node_costs: np.ndarray | None = None,
    use_all_outcomes: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each state's distance to the nearest target (inf if there is no path), and the path's first action.

    An action costs the expected `node_costs[successor]`, by default 1, times a penalty for an improbable outcome.
    Without `use_all_outcomes`, each action has only its first outcome.
    """
    successors, probability = mdp.successors, np.atleast_2d(mdp.probability).T
    expected_costs = 1 if node_costs is None else successors.compute_expectations(node_costs)
    costs = np.where(is_allowed & mdp.is_decision_state, expected_costs, np.inf)
    penalties = np.minimum(probability.max(axis=0) / probability, MAX_OUTCOME_PENALTY)
    penalties = np.broadcast_to(penalties, (*successors.row_index.shape, *probability.shape[2:]))
    row_index = successors.row_index if use_all_outcomes else successors.row_index[:1]

    lengths = np.full(successors.nodes.shape, np.inf)
    for (outcome, action), row in np.ndenumerate(row_index):
        np.minimum(lengths[row], costs[action] * penalties[outcome, action], out=lengths[row])
    distances = dijkstra(_build_reversed_graph(mdp, lengths), indices=np.flatnonzero(is_target), min_only=True)

    totals, next_distances = np.full(costs.shape, np.inf), distances.take(successors.nodes)
    for (outcome, action), row in np.ndenumerate(row_index):
        np.minimum(totals[action], next_distances[row] + costs[action] * penalties[outcome, action], out=totals[action])
    return distances, totals.argmin(axis=0)


def find_proper_paths(
    mdp: Mdp, is_target: np.ndarray, node_costs: np.ndarray, explores: bool
) -> tuple[np.ndarray, np.ndarray]:
    """`find_shortest_paths`, restricted to the states that can reach a target with probability 1."""
    changes_node = mdp.successors.nodes != np.arange(mdp.n_nodes)
    pruner = ActionPruner(mdp, changes_node[mdp.successors.row_index].any(axis=0), explores)
    while True:
        distances, actions = find_shortest_paths(mdp, pruner.is_allowed, is_target, node_costs)
        is_disconnected = mdp.is_decision_state & np.isinf(distances) & ~pruner.is_removed
        if not is_disconnected.any():
            return distances, actions
        pruner.remove_states(is_disconnected, is_protected=is_target)


def find_zero_reward_actions(mdp: Mdp, explores: bool) -> np.ndarray:
    """Return a mask of the actions after which an agent can ensure that every reward is 0."""
    has_reward = (mdp.reward != 0).take(mdp.successors.nodes)
    is_free = _find_safe_actions(mdp, has_reward, explores) & mdp.is_decision_state
    if is_free.any():
        pruner = ActionPruner(mdp, is_free, explores)
        pruner.remove_states(mdp.is_decision_state & ~is_free.any(axis=0), is_protected=mdp.terminal)
    return is_free


class ActionPruner:
    """Clears `is_allowed`, in place, for actions that may enter a removed node, and removes states without actions."""

    def __init__(self, mdp: Mdp, is_allowed: np.ndarray, explores: bool) -> None:
        self.mdp, self.is_allowed, self.explores = mdp, is_allowed, explores
        self.is_removed = np.zeros(mdp.n_nodes, bool)

    def remove_states(self, mask: np.ndarray, is_protected: np.ndarray) -> None:
        mdp, frontier = self.mdp, np.flatnonzero(mask)
        while len(frontier):
            self.is_removed[frontier] = True
            self.is_allowed[:, frontier] = False
            nodes = np.unique(self._predecessors[frontier].indices)
            nodes = nodes[~self.is_removed[nodes] & ~is_protected[nodes]]
            is_unsafe = self.is_removed[mdp.successors.nodes[:, nodes]]
            self.is_allowed[:, nodes] &= _find_safe_actions(mdp, is_unsafe, self.explores)
            is_relay = ~mdp.is_decision_state[nodes]  # it has no action with which to avoid the removed node
            frontier = nodes[~self.is_allowed[:, nodes].any(axis=0) | is_relay]

    @cached_property
    def _predecessors(self) -> sparse.csr_array:
        return build_predecessor_graph(self.mdp)


def build_predecessor_graph(mdp: Mdp) -> sparse.csr_array:
    """Return `graph[node, predecessor]`, for every outcome of every action."""
    lengths = np.where(mdp.is_decision_state, np.float32(1), np.float32(np.inf))
    return _build_reversed_graph(mdp, np.broadcast_to(lengths, mdp.successors.nodes.shape))


def _find_safe_actions(mdp: Mdp, is_unsafe: np.ndarray, explores: bool) -> np.ndarray:
    """`is_unsafe` is indexed as `mdp.successors.nodes`. With exploration, a state is safe only if all actions are."""
    is_safe = ~is_unsafe[mdp.successors.row_index].any(axis=0)
    return is_safe & is_safe.all(axis=0) if explores else is_safe


def _build_reversed_graph(mdp: Mdp, lengths: np.ndarray) -> sparse.csr_array:
    """Return `graph[node, predecessor]` from the finite `lengths`, which are indexed as `mdp.successors.nodes`."""
    is_edge = np.isfinite(lengths)
    offsets = np.append(0, is_edge.sum(axis=0).cumsum()).astype(np.int32)
    targets, weights = mdp.successors.nodes.T[is_edge.T], lengths.T[is_edge.T]
    if len(mdp.relays):
        # Edges of length 0 lead from relays to hubs, and on to pools. Adding a matrix would sum parallel edges.
        pool, member = mdp.pools.nonzero()
        sources = np.append(mdp.relays, mdp.hubs[pool])
        order = np.argsort(sources, kind="stable")
        targets = np.insert(targets, offsets[sources[order]], np.append(mdp.hubs[mdp.pool_index], member)[order])
        weights = np.insert(weights, offsets[sources[order]], 0)
        offsets[1:] += np.bincount(sources, minlength=mdp.n_nodes).cumsum(dtype=np.int32)
    return sparse.csc_array((weights, targets, offsets), shape=(mdp.n_nodes, mdp.n_nodes)).tocsr()
