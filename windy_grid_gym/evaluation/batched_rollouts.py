"""Play a deterministic policy with memory from every start of a deterministic gridworld, in batches."""

import math
from typing import Any

import numpy as np

from windy_grid_gym.evaluation.policies import PolicyAdapter
from windy_grid_gym.evaluation.policy_outputs import UNKNOWN_ACTION
from windy_grid_gym.evaluation.report import Estimate
from windy_grid_gym.evaluation.rollouts import MAX_EPISODE_COUNT, MAX_EPISODE_STEPS, create_endless_episode_error
from windy_grid_gym.solvers.graph_search import find_shortest_paths
from windy_grid_gym.solvers.mdp import Mdp

MAX_START_COUNT = 500_000  # with more, episodes are sampled
MAX_BATCH_SIZE = 32_768  # large, since each batch takes as many calls of the policy as its longest episode
MAX_BATCH_CELLS = 50_000_000  # of the visit counts of a batch


class NotBatchableError(Exception):
    """The policy is stochastic, or its recurrent state has no known batch axis."""


def estimate_from_all_starts(policy: PolicyAdapter, discount: float, horizon: int | None) -> Estimate | None:
    """Play one episode from each start. Return None where this method does not apply.

    The result is exact unless an episode restarts at random, as after a cliff in a world with several starts.
    """
    task, mdp = policy.task, policy.task.mdp
    is_deterministic = mdp.n_outcomes == 1 and policy.reader.deterministic and not policy.is_inconsistent
    if task.grid is None or task.observation_wrappers or not is_deterministic or len(mdp.starts) > MAX_START_COUNT:
        return None
    player = BatchPlayer(policy, discount, horizon or math.inf)
    batch_size = min(MAX_BATCH_SIZE, 1 + MAX_BATCH_CELLS // task.grid.model.cell_count)
    try:
        batches = np.array_split(mdp.starts, math.ceil(len(mdp.starts) / batch_size))
        returns, lengths, successes = np.hstack([player.play(starts) for starts in batches])
    except NotBatchableError:
        return None
    if player.has_sampled and len(mdp.starts) < MAX_EPISODE_COUNT:
        return None
    path_efficiencies = successes * (_find_shortest_lengths(mdp) / lengths.clip(max=1e300)).clip(max=1)
    start_value, expected_steps, goal_probability, spl = (
        np.average(column, weights=mdp.start_probabilities)
        for column in (returns, lengths, successes, path_efficiencies)
    )
    # This error also counts the variance between starts, so it is an upper bound.
    error = float(np.linalg.norm(mdp.start_probabilities * (returns - start_value))) if player.has_sampled else 0.0
    return Estimate(start_value, expected_steps, goal_probability, error, not player.has_sampled, spl)


class BatchPlayer:
    """Steps many episodes on the MDP's arrays, and drops each one when it ends.

    An episode in which the state, the visit counts and the recurrent state all repeat is periodic. Brent's algorithm
    detects that, and the whole periods until the horizon are added in closed form.

    Attributes:
        has_sampled: Whether any episode has restarted at random.
    """

    def __init__(self, policy: PolicyAdapter, discount: float, horizon: float) -> None:
        assert policy.task.grid is not None
        self.task, self.reader, self.discount, self.horizon = policy.task, policy.reader, discount, horizon
        self.has_sampled = False
        self._views = policy.task.grid.observations.views if policy.task.has_visit_counts else None
        self._generator = np.random.default_rng(0)
        self._pool_index = np.full(self.task.mdp.n_nodes, -1)
        self._pool_index[self.task.mdp.relays] = self.task.mdp.pool_index

    def play(self, starts: np.ndarray) -> np.ndarray:
        """Return `[(discounted return, length, success), start]`."""
        mdp, views = self.task.mdp, self._views
        returns, lengths, successes = results = np.zeros((3, len(starts)))
        episodes, states = np.arange(len(starts)), starts.astype(np.int64)  # of the episodes that are running
        counts = views.create_visit_counts(len(starts)) if views else np.zeros((len(starts), 0))
        # Brent's checkpoint has a row for every episode. A state of -1 matches nothing.
        saved_states, saved_memory, saved_results = np.full(len(starts), -1), list[np.ndarray](), results
        step = 0
        while len(episodes):
            if step == MAX_EPISODE_STEPS and self.horizon == math.inf:
                raise create_endless_episode_error()
            nodes = mdp.next_node[states, self._select_actions(states, counts, step == 0), 0]
            returns[episodes] += self.discount ** lengths[episodes] * mdp.reward[nodes]
            lengths[episodes] += 1
            successes[episodes] = mdp.goal[nodes]
            states, is_sampled = self._enter_nodes(nodes)
            saved_states[episodes[is_sampled]] = -1
            step += 1

            memory = [counts, *self._get_recurrent_state(len(episodes))]
            rows = np.flatnonzero((states == saved_states[episodes]) & ~mdp.terminal[nodes])
            for array, saved_array in zip(memory, saved_memory, strict=False):
                rows = rows[(array[rows] == saved_array[episodes[rows]]).all(axis=tuple(range(1, array.ndim)))]
            if len(periodic := episodes[rows]):
                results[:2, periodic] = self._skip_periods(results[:2, periodic], saved_results[:2, periodic])
                saved_states[periodic] = -1
            if step.bit_count() == 1:
                saved_states[episodes], saved_results = states, results.copy()
                saved_memory = saved_memory or [np.empty((len(starts), *a.shape[1:]), a.dtype) for a in memory]
                for array, saved_array in zip(memory, saved_memory, strict=True):
                    saved_array[episodes] = array

            if not (is_running := ~mdp.terminal[nodes] & (lengths[episodes] < self.horizon)).all():
                episodes, states, counts = episodes[is_running], states[is_running], counts[is_running]
                self._select_recurrent_state(is_running)
        return results

    def _select_actions(self, states: np.ndarray, counts: np.ndarray, is_episode_start: bool) -> np.ndarray:
        observations: Any
        if self._views:
            self._views.record_visits(counts, states)
            observations = self._views.build_counted_batch(counts, states)
        else:
            observations = self.task.observation_table[states + (self.task.initial_offset if is_episode_start else 0)]
        actions = self.reader.read_step(observations, is_episode_start)
        if actions.ndim > 1:
            if (actions.max(axis=1) < 1).any():
                raise NotBatchableError
            return actions.argmax(axis=1)
        if len(unknown_states := states[actions == UNKNOWN_ACTION]):
            raise ValueError(f"the policy has no action for {self.task.describe_state(unknown_states[0])}")
        return actions

    def _enter_nodes(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the next states, and a mask of those that were drawn at random."""
        pools, states, is_sampled = self.task.mdp.pools, nodes.astype(np.int64), np.zeros(len(nodes), bool)
        if len(relays := np.flatnonzero(self._pool_index[nodes] >= 0)):
            pool = self._pool_index[nodes[relays]]
            states[relays] = pools.indices[self._generator.integers(pools.indptr[pool], pools.indptr[pool + 1])]
            is_sampled[relays] = self.task.mdp.is_random_pool[pool]
            self.has_sampled |= bool(is_sampled.any())
        return states, is_sampled

    def _skip_periods(self, results: np.ndarray, previous_results: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Advance `(returns, lengths)`, which are one period after `previous_results`, by all periods that fit."""
        returns, lengths = results
        period_returns, periods = results - previous_results
        period_counts, factors = np.floor((self.horizon - lengths) / periods), self.discount**periods
        multiples = period_counts if self.discount == 1 else factors * (1 - factors**period_counts) / (1 - factors)
        return returns + period_returns * np.where(period_returns == 0, 0, multiples), lengths + period_counts * periods

    def _get_recurrent_state(self, episode_count: int) -> list[np.ndarray]:
        """Return its arrays with the batch axis first. Ours is `[episode, unit]`; SB3's, `[layer, episode, unit]`s."""
        if (predictor := self.reader.predictor) is None or (state := predictor.state) is None:
            return []
        if predictor.accepts_batches:
            if isinstance(state, np.ndarray) and state.ndim in (1, 2) and len(state) == episode_count:
                return [state]
            if isinstance(state, tuple) and all(
                isinstance(array, np.ndarray) and array.ndim == 3 and array.shape[1] == episode_count for array in state
            ):
                return [array.swapaxes(0, 1) for array in state]
        raise NotBatchableError

    def _select_recurrent_state(self, mask: np.ndarray) -> None:
        if (predictor := self.reader.predictor) and (state := predictor.state) is not None:
            predictor.state = tuple(array[:, mask] for array in state) if isinstance(state, tuple) else state[mask]


def _find_shortest_lengths(mdp: Mdp) -> np.ndarray:
    """Return each start's minimum number of steps to a goal, without random restarts."""
    is_random = np.zeros(mdp.n_nodes, bool)
    is_random[mdp.relays] = mdp.is_random_pool[mdp.pool_index]
    return find_shortest_paths(mdp, ~is_random[mdp.next_node[..., 0].T], mdp.goal)[0][mdp.starts]
