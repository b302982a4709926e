"""The Markov chains of fixed policies, and their infinite-horizon sums by one sparse linear solve."""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from windy_grid_gym.solvers.graph_search import find_reachable
from windy_grid_gym.solvers.linear_system import LinearSystem
from windy_grid_gym.solvers.mdp import Mdp

MAX_EXPECTED_STEPS = 1e12  # beyond this, float64 cannot distinguish slow progress from none
MAX_BATCH_OUTCOMES = 30_000_000  # at about 60 bytes each


class Transitions(NamedTuple):
    """One step: the probabilities `matrix[row, next node]`, and the expected `rewards[row, reward function]`."""

    matrix: sparse.csr_array
    rewards: np.ndarray


class _Sources(NamedTuple):
    """The step from `states[i]` adds to row `rows[i]` of a policy's transitions, with weight `weights[i]`."""

    states: np.ndarray
    weights: np.ndarray
    rows: np.ndarray


def make_epsilon_greedy(mdp: Mdp, policy: np.ndarray, epsilon: float, is_allowed: np.ndarray | None) -> np.ndarray:
    """Mix `policy` (actions or probabilities) with the uniform policy over `is_allowed[state, action]`, or over all."""
    probabilities = np.eye(mdp.n_actions)[policy] if policy.dtype.kind in "iu" else policy
    if is_allowed is None:
        return (1 - epsilon) * probabilities + epsilon / mdp.n_actions
    is_allowed = is_allowed[: probabilities.shape[-2]]
    return (1 - epsilon) * probabilities + epsilon * is_allowed / is_allowed.sum(axis=1, keepdims=True)


def build_policy_transitions(mdp: Mdp, policy: np.ndarray, epsilon: float, is_active: np.ndarray) -> Transitions:
    """Return the transitions and rewards of the epsilon-greedy policy with the actions `policy[node]`."""
    behaviour = make_epsilon_greedy(mdp, policy, epsilon, mdp.is_available) if epsilon else policy
    return build_transitions(mdp, behaviour[None], [mdp.reward], is_active)


def build_transitions(
    mdp: Mdp, policies: np.ndarray, reward_functions: list[np.ndarray], is_active: np.ndarray
) -> Transitions:
    """Return the block-diagonal transitions of a batch of policies, with a row for each `[policy, node]`.

    A relay takes no time, so the row of a hub is the weighted mean of the rows of its pool.

    Args:
        mdp: The MDP.
        policies: Actions `[policy, state]` or probabilities `[policy, state, action]`.
        reward_functions: Each has a reward for entering each node.
        is_active: For each node, whether it acts. Other rows are empty.
    """
    sources = _Sources(states := np.flatnonzero(is_active), np.ones(len(states)), states)
    if not mdp.is_random_pool.any():
        return _sum_outcomes(mdp, policies[:, states], reward_functions, sources, mdp.n_nodes)
    pools = mdp.pools.tocoo()
    members = np.flatnonzero(mdp.is_random_pool[pools.row])
    active, inactive = members[is_active[pools.col[members]]], members[~is_active[pools.col[members]]]
    hub_sources = _Sources(pools.col[active], pools.data[active], mdp.hubs[pools.row[active]])
    sources = _Sources(*map(np.append, sources, hub_sources, strict=True))
    matrix, rewards = _sum_outcomes(mdp, policies[:, sources.states], reward_functions, sources, mdp.n_nodes)
    if len(inactive):
        edges = mdp.hubs[pools.row[inactive]], pools.col[inactive]
        exits = sparse.csr_array((pools.data[inactive], edges), shape=(mdp.n_nodes, mdp.n_nodes))
        matrix = matrix + sparse.kron(sparse.eye_array(len(policies)), exits, "csr")
    return Transitions(matrix, rewards)


def build_first_transitions(mdp: Mdp, policies: np.ndarray, reward_functions: list[np.ndarray]) -> Transitions:
    """Return an episode's first step, with one row for each policy. `policies` is indexed `[policy, start]`."""
    sources = _Sources(mdp.starts, mdp.start_probabilities, np.zeros_like(mdp.starts))
    return _sum_outcomes(mdp, policies, reward_functions, sources, 1)


def _sum_outcomes(
    mdp: Mdp, policies: np.ndarray, reward_functions: list[np.ndarray], sources: _Sources, row_count: int
) -> Transitions:
    """`policies` is indexed `[policy, source]`, and each policy has `row_count` rows."""
    if policies.size * mdp.n_outcomes > MAX_BATCH_OUTCOMES and (middle := len(sources.states) // 2):
        first, second = (
            _sum_outcomes(mdp, policies[:, half], reward_functions, _Sources(*(a[half] for a in sources)), row_count)
            for half in (slice(middle), slice(middle, None))
        )
        return Transitions(first.matrix + second.matrix, first.rewards + second.rewards)
    if policies.ndim == 2:
        policy, source = np.indices(policies.shape).reshape(2, -1)
        action, weight = policies.ravel(), sources.weights[source]
    else:
        policy, source, action = np.nonzero(policies)
        weight = sources.weights[source] * policies[policy, source, action]
    state = sources.states[source]
    next_node, probability = mdp.next_node[state, action], weight[:, None] * mdp.get_probabilities(state, action)
    rows = (policy * row_count + sources.rows[source]).astype(np.int32).repeat(mdp.n_outcomes)
    shape = len(policies) * row_count, len(policies) * mdp.n_nodes
    rewards = [np.bincount(rows, (probability * reward[next_node]).ravel(), shape[0]) for reward in reward_functions]
    if len(mdp.relays):
        next_node = mdp.acting_node[next_node]
    columns = ((policy * mdp.n_nodes).astype(np.int32)[:, None] + next_node).ravel()
    return Transitions(sparse.csr_array((probability.ravel(), (rows, columns)), shape), np.array(rewards, float).T)


class MarkovChain:
    """A chain with the transition probabilities `matrix[state, next state]`. An empty row is terminal."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self.matrix = matrix
        self._systems: dict[float, LinearSystem] = {}

    @cached_property
    def components(self) -> np.ndarray:
        """Each state's strongly connected component. SciPy numbers them in reverse topological order."""
        return connected_components(self.matrix, connection="strong")[1]

    @cached_property
    def anchors(self) -> np.ndarray:
        """One state of each recurrent class."""
        source = np.arange(len(self.components)).repeat(np.diff(self.matrix.indptr))
        source_component, target_component = self.components[source], self.components[self.matrix.indices]
        member = np.full(len(self.components), -1)
        member[source_component] = source
        member[source_component[source_component != target_component]] = -1
        return member[member >= 0]

    def compute_values(self, rewards: np.ndarray, discount: float) -> np.ndarray:
        """Return each state's expected discounted sum of `rewards[state]` over an infinite horizon.

        An undiscounted sum that diverges is +-inf, or NaN if it has no sign.
        """
        if discount < 1:
            return self.get_system(discount).solve(rewards)
        values = self._sum_until_anchor(rewards)
        if not len(anchors := self.anchors):
            return values
        # The expected reward between two visits to an anchor gives the sign of the divergence.
        cycle_reward = rewards[anchors] + self.matrix[anchors] @ np.where(self._is_anchor, 0, values)
        magnitude = np.abs(rewards[anchors]) + self.matrix[anchors] @ self._sum_until_anchor(np.abs(rewards))
        is_balanced = np.abs(cycle_reward) <= 1e-9 * magnitude
        may_gain, may_lose = (
            find_reachable(self.matrix.T, anchors[(magnitude > 0) & (is_balanced | has_sign)])
            for has_sign in (cycle_reward > 0, cycle_reward < 0)
        )
        return np.select([may_gain & may_lose, may_gain, may_lose], [np.nan, np.inf, -np.inf], values)

    def get_system(self, discount: float) -> LinearSystem:
        """Return the cached factorization for a `discount` below 1."""
        if discount not in self._systems:
            self._systems[discount] = self._factorize(np.full(self.matrix.shape[0], discount))
        return self._systems[discount]

    @cached_property
    def _is_anchor(self) -> np.ndarray:
        return np.bincount(self.anchors, minlength=len(self.components)) > 0

    def _sum_until_anchor(self, rewards: np.ndarray) -> np.ndarray:
        return self._anchored_system.solve(np.where(self._is_anchor, 0, rewards))

    @cached_property
    def _anchored_system(self) -> LinearSystem:
        """The undiscounted system in which anchors are terminal."""
        discounts = np.where(self._is_anchor, 0.0, 1.0)
        with suppress(RuntimeError):  # singular within rounding
            system = self._factorize(discounts)
            expected_steps = system.solve(np.ones(len(discounts)))
            if expected_steps.min() > 0 and expected_steps.max() < MAX_EXPECTED_STEPS:
                return system
        return self._factorize(discounts * (1 - 0.01 / MAX_EXPECTED_STEPS))

    def _factorize(self, discounts: np.ndarray) -> LinearSystem:
        matrix = self.matrix
        weights = matrix.data * discounts.repeat(np.diff(matrix.indptr))
        discounted = sparse.csr_array((weights, matrix.indices, matrix.indptr), matrix.shape)
        return LinearSystem(sparse.eye_array(len(discounts), format="csr") - discounted, self.components)
