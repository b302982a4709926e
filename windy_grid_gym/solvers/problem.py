"""Optimal values and policies: shortest paths give the initial policy, and sweeps or policy iteration improve it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np

from windy_grid_gym import validation
from windy_grid_gym.solvers.graph_search import find_proper_paths, find_shortest_paths, find_zero_reward_actions
from windy_grid_gym.solvers.markov_chain import MarkovChain, build_policy_transitions
from windy_grid_gym.solvers.mdp import Mdp
from windy_grid_gym.solvers.ordered_sweeps import OrderedSweeps

TIE_TOLERANCE = 1e-10  # action values within this fraction of their magnitude are equal
MAX_SWEEPS_PER_SOLVE = 128  # in the search for a cycle with positive reward


class NodeSolution(NamedTuple):
    """A `Solution` indexed by node. `q` and `is_greedy` are `[action, node]`."""

    values: np.ndarray
    q: np.ndarray
    is_greedy: np.ndarray
    policy: np.ndarray


class UnboundedError(ValueError):
    """Some cycle has a positive expected reward, so there is no optimal policy. `Problem` passes a node as `args`."""


def validate_horizon(horizon: float | None) -> int | None:
    """Return `horizon` as a number of steps, or None if it is None or infinite."""
    return None if horizon in (None, math.inf) else validation.validate_int("horizon", horizon, 1, 1e18)


def create_problem(mdp: Mdp, discount: float | None, epsilon: float) -> Problem:
    """Validate a user's `discount`, which defaults to the MDP's, and `epsilon`."""
    discount = mdp.discount if discount is None else validation.validate_float("discount", discount, 0, 1)
    return Problem(mdp, discount, validation.validate_float("epsilon", epsilon, 0, 1))


@dataclass(frozen=True)
class Problem:
    """The search for the best epsilon-greedy policy of a discounted MDP. Action values are `[action, node]`."""

    mdp: Mdp
    discount: float
    epsilon: float = 0.0

    def compute_backup(self, values: np.ndarray) -> np.ndarray:
        """Apply the Bellman optimality operator."""
        return self._reduce_actions(self._compute_q(values))

    def solve_finite_horizon(self, horizon: int) -> NodeSolution:
        """Return the first step's solution, by backward induction."""
        values = np.zeros(self.mdp.n_nodes)
        for _ in range(horizon - 1):
            values, previous_values = self.compute_backup(values), values
            if np.array_equal(values, previous_values):
                break
        return self._solve_one_step(values)

    def solve_infinite_horizon(self) -> NodeSolution:
        """Return the optimum without a horizon, or raise `UnboundedError`."""
        mdp, is_active, can_idle = self.mdp, self.mdp.is_decision_state, False
        if self.discount < 1:
            is_allowed = np.ones((mdp.n_actions, mdp.n_nodes), bool)
            distances, policy = find_shortest_paths(
                mdp, is_allowed, mdp.terminal, self._compute_node_costs(), use_all_outcomes=False
            )
        else:
            # Some states cannot avoid infinite costs, and some can idle with zero reward. The others start from a
            # proper policy, and strict improvements keep it proper.
            self._check_bounded()
            is_idle_action = find_zero_reward_actions(mdp, self.epsilon > 0)
            is_idle = is_idle_action.any(axis=0)
            is_target = mdp.terminal | is_idle
            distances, policy = find_proper_paths(mdp, is_target, self._compute_node_costs(), self.epsilon > 0)
            policy[is_idle] = is_idle_action[:, is_idle].argmax(axis=0)
            is_active = mdp.is_decision_state & np.isfinite(distances)
            can_idle = bool(is_idle.any())

        sweeps = OrderedSweeps(mdp, self.discount, self.epsilon, is_active, distances)
        values, q, is_greedy, policy = self._optimize_policy(policy, sweeps, can_idle)

        if not self.epsilon and (mdp.is_decision_state & ~is_active)[mdp.starts].any():
            # All actions tie at -inf, so choose by a discount whose effective horizon is about a default time limit.
            discounted_problem = Problem(mdp, 1 - mdp.period / (8 * mdp.n_nodes))
            policy = np.where(is_active, policy, discounted_problem.solve_infinite_horizon().policy)
        if self.discount < 1 or not (mdp.reward[mdp.is_decision_state] >= 0).any():
            return NodeSolution(values, q, is_greedy, policy)
        if self.epsilon or mdp.n_outcomes == 1:
            return NodeSolution(values, q, is_greedy, self._break_ties_by_distance(is_greedy & is_active, policy))
        policy = self._break_ties_by_expected_steps(is_greedy & is_active, policy)
        values = self._evaluate_policy(policy, is_active)
        return NodeSolution(values, self._compute_q(values), is_greedy, policy)

    def iterate_values(self, max_sweeps: int, tolerance: float) -> Iterator[NodeSolution]:
        """Yield each sweep of value iteration from zero."""
        values = np.zeros(self.mdp.n_nodes)
        for _ in range(max_sweeps):
            solution = self._solve_one_step(values)
            values, previous_values = solution.values.copy(), values
            yield solution
            if np.abs(values - previous_values).max() <= tolerance:
                return

    def iterate_policies(self, optimum: NodeSolution) -> Iterator[NodeSolution]:
        """Yield each improvement of policy iteration from the random policy.

        Without a discount, a stable policy can be suboptimal: all actions tie where the policy's value is -inf, and
        a cycle without reward ties with the exit that it would avoid. Those states then take `optimum`'s actions.
        """
        mdp, nodes = self.mdp, np.arange(self.mdp.n_nodes)
        previous_policies: set[bytes] = set()
        policy = np.zeros(mdp.n_nodes, int)
        values = replace(self, epsilon=1)._evaluate_policy(policy, mdp.is_decision_state)
        while True:
            q, is_greedy = self._find_greedy_actions(values)
            next_policy = self._break_ties_by_distance(is_greedy, is_greedy.argmax(axis=0))
            if previous_policies:  # keep tied actions, or the policy could alternate between them
                next_policy = np.where(is_greedy[policy, nodes], policy, next_policy)
            if next_policy.tobytes() in previous_policies:
                is_suboptimal = ~np.isclose(values, optimum.values, 1e-8, 1e-12 * np.abs(mdp.reward).max())
                next_policy = np.where(is_suboptimal, optimum.policy, policy)
            yield NodeSolution(values.copy(), q, is_greedy, next_policy.copy())
            if next_policy.tobytes() in previous_policies:
                return
            previous_policies.add((policy := next_policy).tobytes())
            values = self._evaluate_policy(policy, mdp.is_decision_state)

    def _optimize_policy(self, initial_policy: np.ndarray, sweeps: OrderedSweeps, can_idle: bool) -> NodeSolution:
        """Use passes alone where they converge quickly, and otherwise policy iteration with one pass per iteration."""
        is_active, nodes, policy = sweeps.is_active, np.arange(self.mdp.n_nodes), initial_policy.copy()
        if has_swept := sweeps.is_preferred(policy):
            values, has_converged = sweeps.converge()
            q, is_greedy = self._find_greedy_actions(values)
            improvable = np.flatnonzero(q[policy, nodes] < q.max(axis=0) - sweeps.compute_tolerance(values))
            policy[improvable] = q[:, improvable].argmax(axis=0)
            if has_converged:
                return NodeSolution(values, q, is_greedy, policy)

        values = self._evaluate_policy(policy, is_active)
        if has_swept and (is_improper := is_active & np.isinf(values)).any():  # unconverged values can favour a cycle
            policy[is_improper] = initial_policy[is_improper]
            values = self._evaluate_policy(policy, is_active)
        policy_hashes: set[int] = set()  # with rounding, each of two equal policies can seem better than the other
        while True:
            q, is_greedy = self._find_greedy_actions(values)
            if (is_greedy[policy, nodes] | ~is_active).all() or (key := hash(policy.tobytes())) in policy_hashes:
                return NodeSolution(values, q, is_greedy, policy)
            sweeps.improve_values(values, order_by_value=has_swept or bool(policy_hashes))
            policy_hashes.add(key)
            # With the full tolerance, small losses would accumulate and cost another iteration.
            q, is_greedy = self._find_greedy_actions(values, TIE_TOLERANCE / 1000)
            improvable = np.flatnonzero(~is_greedy[policy, nodes])
            policy[improvable] = q[:, improvable].argmax(axis=0)
            if can_idle:
                policy = self._break_ties_by_distance(is_greedy & is_active, policy)
            values = self._evaluate_policy(policy, is_active)

    def _solve_one_step(self, values: np.ndarray) -> NodeSolution:
        q, is_greedy = self._find_greedy_actions(values)
        policy = self._break_ties_by_distance(is_greedy, is_greedy.argmax(axis=0))
        return NodeSolution(self._reduce_actions(q), q, is_greedy, policy)

    def _evaluate_policy(self, policy: np.ndarray, is_active: np.ndarray) -> np.ndarray:
        matrix, rewards = build_policy_transitions(self.mdp, policy, self.epsilon, is_active)
        values = MarkovChain(matrix).compute_values(rewards[:, 0], self.discount)
        return np.where(is_active, values, np.where(self.mdp.is_decision_state, -np.inf, 0))

    def _compute_q(self, values: np.ndarray) -> np.ndarray:
        return self._compute_expectations(self.mdp.compute_node_values(values, self.discount))

    def _compute_expectations(self, node_values: np.ndarray) -> np.ndarray:
        q = self.mdp.successors.compute_expectations(node_values)
        q[:, np.flatnonzero(~self.mdp.is_decision_state)] = 0
        return q

    def _reduce_actions(self, q: np.ndarray) -> np.ndarray:
        """Return the state values of the epsilon-greedy policy. Epsilon 0 and 1 are special, since 0 * inf is NaN."""
        if not self.epsilon:
            return np.maximum.reduce(q)
        mean = q.mean(axis=0, where=True if self.mdp.is_available is None else self.mdp.is_available.T)
        return mean if self.epsilon == 1 else (1 - self.epsilon) * q.max(axis=0) + self.epsilon * mean

    def _find_greedy_actions(
        self, values: np.ndarray, tolerance: float = TIE_TOLERANCE
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the action values one step before `values`, and a mask of the actions that tie for the highest."""
        node_values = self.mdp.compute_node_values(values, self.discount)
        q = self._compute_expectations(node_values)
        # Where positive and negative terms cancel, the rounding error is relative to the terms and not to their sum.
        has_both_signs = node_values.min() < 0 < node_values.max()
        margin = self._compute_expectations(np.abs(node_values)) if has_both_signs else np.abs(q)
        margin[margin == np.inf] = 0
        margin *= tolerance
        return q, q + margin >= (q - margin).max(axis=0)

    def _break_ties_by_distance(self, is_greedy: np.ndarray, default_policy: np.ndarray) -> np.ndarray:
        """Choose a greedy action on a shortest path to a terminal node, where there is one."""
        distances, actions = find_shortest_paths(self.mdp, is_greedy, self.mdp.terminal)
        return np.where(np.isfinite(distances), actions, default_policy)

    def _break_ties_by_expected_steps(self, is_greedy: np.ndarray, default_policy: np.ndarray) -> np.ndarray:
        """Choose the greedy actions that minimize the expected episode length, by solving a second MDP.

        Where steps have no cost, tied actions can take 10^9 steps, over which losses below the tolerance accumulate.
        """
        mdp, nodes = self.mdp, np.arange(self.mdp.n_nodes)
        can_terminate = mdp.is_decision_state & np.isfinite(find_shortest_paths(mdp, is_greedy, mdp.terminal)[0])
        actions = np.where(is_greedy.T, np.arange(mdp.n_actions), is_greedy.argmax(axis=0)[:, None])
        step_count_mdp = replace(
            mdp,
            next_node=mdp.next_node[nodes[:, None], actions],
            probability=mdp.get_probabilities(nodes[:, None], actions),
            reward=np.full(mdp.n_nodes, -1.0),
            step_reward=-1.0,
            is_decision_state=can_terminate,
            terminal=mdp.terminal | (mdp.is_decision_state & ~can_terminate),
        )
        fastest_policy = Problem(step_count_mdp, 1).solve_infinite_horizon().policy
        return np.where(can_terminate, actions[nodes, fastest_policy], default_policy)

    def _compute_node_costs(self) -> np.ndarray:
        """Convert rewards to costs of at least 1 step, for the shortest paths of the initial policy."""
        mdp = self.mdp
        max_terminal_reward = mdp.reward[mdp.terminal].max(initial=-np.inf)
        loss = np.where(mdp.terminal, max_terminal_reward, mdp.step_reward) - mdp.reward
        step_cost = abs(mdp.step_reward) or np.abs(mdp.reward).max() * mdp.period / mdp.n_nodes or 1
        return 1 + (loss / step_cost).clip(0, 1e6)

    def _check_bounded(self) -> None:
        """Raise `UnboundedError` if a cycle has positive reward: policy iteration with the option to stop anywhere."""
        mdp = self.mdp
        if not (mdp.reward[~mdp.terminal] > 0).any():
            return
        values, policy, continues = np.zeros(mdp.n_nodes), np.zeros(mdp.n_nodes, int), np.zeros(mdp.n_nodes, bool)
        tolerance = 1e-9 * np.abs(mdp.reward).max()
        for iteration in count():
            # A reward propagates one step in each sweep, and a sweep is far cheaper than a linear solve.
            for sweep in range(min(2**iteration, MAX_SWEEPS_PER_SOLVE)):
                q = self._compute_q(values)
                next_values = self._reduce_actions(q)
                improved = np.flatnonzero(next_values - values > tolerance + TIE_TOLERANCE * values)
                if not len(improved):
                    if sweep == 0:
                        return
                    break
                policy[improved], values[improved] = q[:, improved].argmax(axis=0), next_values[improved]
                continues[improved] = True
            values = np.where(continues, self._evaluate_policy(policy, continues), 0)
            if not np.isfinite(values).all():
                raise UnboundedError(int(np.isfinite(values).argmin()))
