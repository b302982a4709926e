"""A finite MDP as arrays: all that the solvers know of an env."""

from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from windy_grid_gym.mdp.model import Model
from windy_grid_gym.solvers.successors import SuccessorTable


class NotExactError(TypeError):
    """The env or the policy has no model that could be evaluated exactly."""


@dataclass(frozen=True, eq=False)
class Mdp:
    """A step enters a node, which determines its reward. The first `n_states` nodes are the env's states.

    Attributes:
        next_node: `[node, action, outcome]`, the node that a step enters.
        probability: Of each `[outcome]`, or of each `[node, action, outcome]`; always positive.
        reward, terminal, goal: For each node, the reward for entering it, and whether and how the episode ends.
        is_decision_state: For each node, whether an agent acts from it.
        starts, start_probabilities: The initial state distribution.
        relays, pool_index, pools: Entering `relays[i]`, such as a cliff, continues in the same step to a state drawn
            from row `pool_index[i]` of the matrix `pools`. Relays share rows, to avoid cliffs x starts entries.
        step_reward: The reward of an ordinary step. It only guides the solver's initial policy.
        period: A state can recur only after a multiple of this many steps.
        is_available: `[node, action]`, or None if all actions are. An unavailable action has the outcomes of the first
            available one, so that it changes no maximum over actions.
        state_of_node: For each node of a toy-text env, the state that it stands for.
    """

    n_states: int
    next_node: np.ndarray
    probability: np.ndarray
    reward: np.ndarray
    terminal: np.ndarray
    goal: np.ndarray
    is_decision_state: np.ndarray
    starts: np.ndarray
    start_probabilities: np.ndarray
    relays: np.ndarray
    pool_index: np.ndarray
    pools: sparse.csr_array
    step_reward: float
    discount: float = 1.0
    period: int = 1
    is_available: np.ndarray | None = None
    state_of_node: np.ndarray | None = None

    @property
    def n_nodes(self) -> int:
        return len(self.next_node)

    @property
    def n_actions(self) -> int:
        return self.next_node.shape[1]

    @property
    def n_outcomes(self) -> int:
        return self.next_node.shape[2]

    @cached_property
    def successors(self) -> SuccessorTable:
        return SuccessorTable(self.next_node, self.probability)

    @cached_property
    def is_random_pool(self) -> np.ndarray:
        """For each pool, whether it has more than one state."""
        return np.diff(self.pools.indptr) > 1

    @cached_property
    def hubs(self) -> np.ndarray:
        """For each pool, the one relay that represents all of its relays."""
        return self.relays[np.unique(self.pool_index, return_index=True)[1]]

    @cached_property
    def acting_node(self) -> np.ndarray:
        """For each node, the one that takes the next step: itself, the only state of its pool, or the pool's hub."""
        pool_nodes = np.where(self.is_random_pool, self.hubs, self.pools.indices[self.pools.indptr[:-1]])
        nodes = np.arange(self.n_nodes, dtype=np.int32)
        nodes[self.relays] = pool_nodes[self.pool_index]
        return nodes

    def get_probabilities(self, node: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Return the probabilities of `next_node[node, action]`, in a shape that broadcasts with it."""
        return self.probability if self.probability.ndim == 1 else self.probability[node, action]

    def replace_unavailable(self, policy: np.ndarray) -> np.ndarray:
        """Replace each unavailable action of `policy[node]` by the action that it duplicates."""
        if self.is_available is None:
            return policy
        return np.where(self.is_available[np.arange(self.n_nodes), policy], policy, self.is_available.argmax(axis=1))

    def fill_relay_values(self, values: np.ndarray) -> np.ndarray:
        """Return `values`, with each relay set to the mean of its pool."""
        if len(self.relays):
            values = values.copy()
            values[self.relays] = (self.pools @ values)[self.pool_index]
        return values

    def compute_node_values(self, values: np.ndarray, discount: float) -> np.ndarray:
        """Return each node's reward plus its discounted value. `values` is indexed by state or by node."""
        if len(values) < self.n_nodes:
            values = np.pad(values, (0, self.n_nodes - len(values)))
        return self.reward + discount * self.fill_relay_values(values)


_WORLD_MDPS: WeakKeyDictionary[Model, Mdp] = WeakKeyDictionary()


def get_world_mdp(model: Model, step_reward: float, discount: float) -> Mdp:
    """Return the cached MDP of `model`, which shares its arrays. All layouts are equally likely."""
    if model not in _WORLD_MDPS:
        node_count, pool_sizes = len(model.reward), np.diff(model.pool_offsets)
        relays = np.flatnonzero((model.pool_index >= 0) & ~model.terminal)
        used_pools, pool_index = np.unique(model.pool_index[relays], return_inverse=True)
        weights = (1 / pool_sizes).repeat(pool_sizes)
        pools = sparse.csr_array((weights, model.pool_states, model.pool_offsets), (len(pool_sizes), node_count))
        padding = 0, node_count - model.n_states
        _WORLD_MDPS[model] = Mdp(
            n_states=model.n_states,
            next_node=np.pad(model.next_node, [padding, (0, 0), (0, 0)]) if any(padding) else model.next_node,
            probability=model.probability,
            reward=model.reward,
            terminal=model.terminal,
            goal=model.goal,
            is_decision_state=np.pad(model.is_decision_state, padding),
            starts=model.starts,
            start_probabilities=1 / (model.n_layouts * pool_sizes[model.starts // model.cell_count]),
            relays=relays,
            pool_index=pool_index,
            pools=pools[used_pools],
            step_reward=step_reward,
            discount=discount,
            period=model.phase_count,
        )
    return _WORLD_MDPS[model]
