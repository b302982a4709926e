"""Evaluate a policy, and compare it with the optimum."""

import math
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from windy_grid_gym import validation
from windy_grid_gym.envs.wrapper_inspection import get_time_limit
from windy_grid_gym.evaluation import rollouts
from windy_grid_gym.evaluation.batched_rollouts import estimate_from_all_starts
from windy_grid_gym.evaluation.policies import PolicyAdapter
from windy_grid_gym.evaluation.policy_outputs import UNKNOWN_ACTION
from windy_grid_gym.evaluation.report import Estimate, Optimum, Report, compare_with_optimum
from windy_grid_gym.evaluation.sampling import evaluate_by_sampling
from windy_grid_gym.evaluation.solving import solve_task
from windy_grid_gym.evaluation.task import EnvLike, Task, get_single_env, split_by_layout
from windy_grid_gym.evaluation.vector_env_adapters import is_vector_env
from windy_grid_gym.solvers import markov_chain
from windy_grid_gym.solvers.chain_sums import sum_rewards
from windy_grid_gym.solvers.graph_search import find_reachable
from windy_grid_gym.solvers.linear_system import TooLargeError
from windy_grid_gym.solvers.markov_chain import MarkovChain
from windy_grid_gym.solvers.mdp import Mdp, NotExactError
from windy_grid_gym.solvers.problem import Problem, UnboundedError, create_problem, validate_horizon
from windy_grid_gym.solvers.time_limit import compute_limited_optimum

type OptimumCache = dict[tuple[float, int | None], Optimum]  # by discount and horizon

# With the lock, concurrent threads compute each optimum once.
_OPTIMUM_CACHES: WeakKeyDictionary[Mdp, tuple[threading.Lock, OptimumCache]] = WeakKeyDictionary()


def evaluate(
    env: EnvLike,
    policy: Any = None,
    discount: float | None = None,
    *,
    q: Any = None,
    deterministic: bool = True,
    epsilon: float = 0.0,
    horizon: float | None = None,
    episodes: int | None = None,
    goal_states: Iterable[int] | None = None,
    use_action_mask: bool = False,
) -> Report:
    """Compute a policy's expected discounted return on an env, and its regret.

    Args:
        env: An env, a vector env, a `World`, an id or the path of a world file.
        policy: An action or probabilities for each state, as an array, a dict or a function of one observation;
            a torch module; or any object with Stable-Baselines3's `predict`.
        discount: By default the world's, and 1 for other envs.
        q: Action values in any of those forms, in place of `policy`.
        deterministic: Take a model's greedy action. If false, it samples as its `predict` would.
        epsilon: The probability of a random action. Regret is still relative to the true optimum.
        horizon: The number of steps that count; by default the env's time limit, and with `math.inf` all of them.
        episodes: The sample size where no exact result exists: on an env without a model, or for a policy with memory.
        goal_states: The goals of a toy-text env, where its table does not identify them.
        use_action_mask: Choose only among the actions that the env's mask allows. Our agents bring their own setting.

    Returns:
        The policy's return, regret, success rate and episode length.

    Raises:
        TypeError: If `env` has no exact model and `episodes` is None, or `policy` has no supported form.
        ValueError: If a parameter is out of range, the policy's outputs are invalid, or the world is too large.
    """
    episodes = None if episodes is None else validation.validate_int("episodes", episodes, 2)
    single_env, _ = get_single_env(env)
    try:
        task = Task(env if is_vector_env(env) else single_env, goal_states)
        evaluator = PolicyEvaluator(task, discount, epsilon, horizon)
        return evaluator.evaluate_policy(PolicyAdapter(task, policy, q, deterministic, use_action_mask), episodes)
    except (NotExactError, TooLargeError) as error:
        if episodes is None:
            raise type(error)(f"{error}. To estimate the return by sampling, pass episodes=") from None
        if goal_states is not None:
            raise type(error)(f"{error}. Sampling cannot use goal_states, got {goal_states}") from None
    columns = evaluate_by_sampling(
        env,
        policy,
        q=q,
        episodes=episodes,
        discount=discount,
        deterministic=deterministic,
        epsilon=epsilon,
        horizon=horizon,
        use_action_mask=use_action_mask,
    )
    return _create_report(columns, horizon or get_time_limit(single_env), partial(np.empty, 0))


class PolicyEvaluator:
    """Evaluates policies on one task. The parameters are those of `evaluate`."""

    def __init__(
        self, task: Task, discount: float | None = None, epsilon: float = 0.0, horizon: float | None = None
    ) -> None:
        problem = create_problem(task.mdp, discount, epsilon)
        self.task, self.discount, self.epsilon = task, problem.discount, problem.epsilon
        self.horizon = validate_horizon(task.time_limit if horizon is None else horizon)

    def evaluate_policy(self, policy: PolicyAdapter, episodes: int | None) -> Report:
        mdp, table, epsilon = self.task.mdp, policy.build_table(), self.epsilon
        if table is not None and epsilon and policy.action_masks is not None:  # explore among the allowed actions
            probabilities, is_unknown = _add_exploration(mdp, table[None], epsilon, policy.action_masks)
            table, epsilon = np.where(is_unknown[0, :, None], 0, probabilities[0]), 0
        if table is None:
            columns = self.evaluate_by_rollouts(policy, episodes)
        else:
            columns = self.evaluate_tables(table[None], epsilon)
        arguments = mdp, table, self.discount, epsilon, self.horizon, self.task.layout_count
        return _create_report(columns, self.horizon, partial(compute_state_values, *arguments))

    def evaluate_tables(self, policies: np.ndarray, epsilon: float | None = None) -> dict[str, np.ndarray]:
        """Return the columns of `compare_with_optimum` for a stack of policy tables, far faster than one by one."""
        mdp, epsilon = self.task.mdp, self.epsilon if epsilon is None else epsilon
        reward_functions = [mdp.reward, mdp.goal.astype(float), np.ones(mdp.n_nodes)]
        values, goal_probabilities, lengths = self.compute_start_totals(policies, reward_functions, epsilon).T
        return compare_with_optimum(Estimate(values, lengths, goal_probabilities.clip(0, 1)), self.get_optimum())

    def evaluate_by_rollouts(self, policy: PolicyAdapter, episodes: int | None) -> dict[str, np.ndarray]:
        """Return the columns of `compare_with_optimum` for a policy that has no table."""
        estimate = None if self.epsilon else estimate_from_all_starts(policy, self.discount, self.horizon)
        estimate = estimate or rollouts.estimate_by_episodes(
            policy, self.discount, self.epsilon, self.horizon, episodes
        )
        return compare_with_optimum(estimate, self.get_optimum())

    def get_optimum(self) -> Optimum:
        """Return the optimum for this MDP, discount and horizon, which is computed on first use."""
        lock, optima = _OPTIMUM_CACHES.setdefault(self.task.mdp, (threading.Lock(), {}))
        key = self.discount, self.horizon
        with lock:
            if key not in optima:
                optima[key] = self._compute_optimum()
            return optima[key]

    def compute_start_totals(
        self, policies: np.ndarray, reward_functions: list[np.ndarray], epsilon: float = 0.0
    ) -> np.ndarray:
        """Return the expected sums `[policy, reward function]` over an episode. Only the first is discounted."""
        task, mdp = self.task, self.task.mdp
        behaviours, is_unknown = _add_exploration(mdp, policies, epsilon, mdp.is_available)
        # The first step is separate, since a start can have another observation then than later.
        start_rows = task.initial_offset + mdp.starts
        first = markov_chain.build_first_transitions(mdp, behaviours[:, start_rows], reward_functions)
        is_active = mdp.is_decision_state.copy()
        is_active[: mdp.n_states] &= ~is_unknown[0, : mdp.n_states]  # a table with unknown rows is never in a batch
        later = markov_chain.build_transitions(mdp, behaviours, reward_functions, is_active)
        reachable = np.flatnonzero(find_reachable(later.matrix, np.unique(first.matrix.indices)))
        policy_index, node = np.divmod(reachable, mdp.n_nodes)
        if is_unknown.any():
            rows = np.append(start_rows, node[mdp.is_decision_state[node]])
            if len(rows := rows[is_unknown[0, rows]]):
                description = task.describe_state(rows[0] % mdp.n_states)
                raise ValueError(f"the policy has no action for {description}, which it can reach")
        if mdp.is_available is not None:
            is_visited = np.zeros((len(policies), mdp.n_nodes), bool)
            is_visited[policy_index, node] = is_visited[:, mdp.starts] = True
            is_invalid = _find_unavailable_choices(mdp.is_available, policies) & is_visited[:, : mdp.n_states, None]
            if is_invalid.any():
                raise rollouts.create_unavailable_action_error(mdp.is_available, *np.argwhere(is_invalid)[0, 1:])

        chain, rewards = MarkovChain(later.matrix[reachable][:, reachable]), later.rewards[reachable]
        first_matrix, totals = first.matrix[:, reachable], first.rewards
        horizon, distribution = self.horizon and self.horizon - 1, first_matrix.sum(axis=0)
        groups = [(1.0, slice(None))] if self.discount == 1 else [(self.discount, slice(1)), (1.0, slice(1, None))]
        for discount, columns in groups[: len(reward_functions)]:
            sums = sum_rewards(chain, rewards[:, columns], discount, horizon, policy_index, distribution, mdp.period)
            totals[:, columns] += discount * (first_matrix @ sums)
        return totals

    def _compute_optimum(self) -> Optimum:
        task, mdp = self.task, self.task.mdp
        if self.horizon is None:
            start_value = solve_task(task, self.discount).start_value
            return Optimum(start_value, start_value)
        problem = Problem(mdp, self.discount)
        try:
            values, _, _, policy = problem.solve_infinite_horizon()
            table = task.expand_to_rows(mdp.replace_unavailable(policy)[: mdp.n_states])
            unlimited_values, stationary_value = values, self.compute_start_totals(table[None], [mdp.reward]).item()
        except UnboundedError, TooLargeError:
            unlimited_values, stationary_value = None, math.nan
        optimal_value = compute_limited_optimum(problem, self.horizon, unlimited_values, stationary_value)
        return Optimum(optimal_value, stationary_value)


def compute_state_values(
    mdp: Mdp, table: np.ndarray | None, discount: float, epsilon: float, horizon: int | None, layout_count: int = 0
) -> np.ndarray:
    """Return the expected return of a policy table from each state; as `[layout, state]` if `layout_count` is given."""
    values = np.full(mdp.n_nodes, np.nan)
    if table is not None:
        behaviours, is_unknown = _add_exploration(mdp, table[None], epsilon, mdp.is_available)
        if mdp.is_available is not None:
            is_unknown |= _find_unavailable_choices(mdp.is_available, table[None]).any(axis=2)
        matrix, rewards = markov_chain.build_transitions(mdp, behaviours, [mdp.reward], mdp.is_decision_state)
        block_index, distribution = np.zeros(mdp.n_nodes, int), np.full(mdp.n_nodes, 1 / mdp.n_nodes)
        values = sum_rewards(MarkovChain(matrix), rewards, discount, horizon, block_index, distribution, mdp.period)[
            :, 0
        ]
        unknown_states = np.flatnonzero(is_unknown[0, : mdp.n_states] & mdp.is_decision_state[: mdp.n_states])
        values[find_reachable(matrix.T, unknown_states)] = np.nan
    return split_by_layout(np.where(mdp.is_decision_state, values, 0)[: mdp.n_states], mdp.period, layout_count)


def _create_report(
    columns: dict[str, np.ndarray], horizon: float | None, find_values: Callable[[], np.ndarray]
) -> Report:
    fields = {name: column.item() for name, column in columns.items()}
    return Report(**fields, horizon=horizon or math.inf, find_values=find_values)


def _find_unavailable_choices(is_available: np.ndarray, policies: np.ndarray) -> np.ndarray:
    """Return `[policy, state, action]`: whether the policy may take that action although it is unavailable."""
    is_chosen = policies[..., None] == np.arange(is_available.shape[1]) if policies.ndim == 2 else policies > 0
    return is_chosen & ~is_available[: policies.shape[1]]


def _add_exploration(
    mdp: Mdp, policies: np.ndarray, epsilon: float, is_allowed: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the epsilon-greedy policies, and a mask of the `[policy, row]`s that have no action."""
    is_unknown = np.asarray(policies == UNKNOWN_ACTION if policies.ndim == 2 else ~policies.any(axis=2))
    policies = policies.clip(0) if is_unknown.any() else policies
    return markov_chain.make_epsilon_greedy(mdp, policies, epsilon, is_allowed) if epsilon else policies, is_unknown
