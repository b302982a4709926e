"""The public solvers, which take an env and return a `Solution`."""

from collections.abc import Iterator

import numpy as np

from windy_grid_gym import validation
from windy_grid_gym.evaluation.task import EnvLike, Task, split_by_layout
from windy_grid_gym.solvers.problem import NodeSolution, Problem, UnboundedError, create_problem, validate_horizon
from windy_grid_gym.solvers.solution import Solution


def solve(
    env: EnvLike, discount: float | None = None, *, epsilon: float = 0.0, horizon: float | None = None
) -> Solution:
    """Compute the optimal values and an optimal policy. The env's time limit is ignored.

    Args:
        env: An env, a vector env, a `World`, an id or the path of a world file.
        discount: By default the world's, and 1 for other envs.
        epsilon: Find the best policy that takes a random action with this probability, which SARSA converges to.
        horizon: Count only this many steps, such as the time limit. The policy is that of the first step.

    Returns:
        The optimal values, action values and actions.

    Raises:
        TypeError: If `env` has no exact model.
        ValueError: If a parameter is out of range, the values are unbounded, or the world is too large.
    """
    return solve_task(Task(env), discount, epsilon, horizon)


def value_iteration(
    env: EnvLike, discount: float | None = None, *, epsilon: float = 0.0, sweeps: int = 1000, tolerance: float = 1e-6
) -> Iterator[Solution]:
    """Run synchronous value iteration from zero.

    Args:
        env: As for `solve`.
        discount: As for `solve`.
        epsilon: As for `solve`. With 1, this is iterative policy evaluation of the random policy.
        sweeps: The maximum number of sweeps.
        tolerance: Stop after the first sweep that changes no value by more than this.

    Returns:
        An iterator with a `Solution` after each sweep. That of sweep k is optimal for a horizon of k steps.

    Raises:
        TypeError: If `env` has no exact model.
        ValueError: If a parameter is out of range.
    """
    task = Task(env)
    solutions = create_problem(task.mdp, discount, epsilon).iterate_values(
        validation.validate_int("sweeps", sweeps, 1), validation.validate_float("tolerance", tolerance, 0)
    )
    return (_convert_solution(task, solution) for solution in solutions)


def policy_iteration(env: EnvLike, discount: float | None = None, *, epsilon: float = 0.0) -> Iterator[Solution]:
    """Run policy iteration from the equiprobable random policy.

    Args:
        env: As for `solve`.
        discount: As for `solve`.
        epsilon: Improve among the policies that take a random action with this probability.

    Returns:
        An iterator with a `Solution` after each improvement. Its `values` and `q` are those of the policy that was
        evaluated, and its `policy` is the improved one. The last has the optimal values.

    Raises:
        TypeError: If `env` has no exact model.
        ValueError: As for `solve`.
    """
    task = Task(env)
    problem = create_problem(task.mdp, discount, epsilon)
    return (_convert_solution(task, solution) for solution in problem.iterate_policies(_solve_unlimited(task, problem)))


def solve_task(
    task: Task, discount: float | None = None, epsilon: float = 0.0, horizon: float | None = None
) -> Solution:
    """`solve`, for an env that has been read already."""
    problem, step_count = create_problem(task.mdp, discount, epsilon), validate_horizon(horizon)
    solution = problem.solve_finite_horizon(step_count) if step_count else _solve_unlimited(task, problem)
    return _convert_solution(task, solution)


def _solve_unlimited(task: Task, problem: Problem) -> NodeSolution:
    try:
        return problem.solve_infinite_horizon()
    except UnboundedError as error:
        raise UnboundedError(
            f"values are unbounded with discount=1: from {task.describe_state(error.args[0])} an agent can collect "
            "reward indefinitely; use a discount below 1, or a finite horizon"
        ) from None


def _convert_solution(task: Task, solution: NodeSolution) -> Solution:
    mdp, (values, q, is_greedy, policy) = task.mdp, solution
    if mdp.is_available is not None:
        q = np.where(mdp.is_available.T, q, -np.inf)
        is_greedy = is_greedy & mdp.is_available.T
    start_value = float(np.average(values[mdp.starts], weights=mdp.start_probabilities))
    values, q, is_greedy, policy = (
        split_by_layout(array[: mdp.n_states], mdp.period, task.layout_count)
        for array in (values, q.T, is_greedy.T, mdp.replace_unavailable(policy))
    )
    return Solution(values, q, is_greedy, policy, start_value, task.world)
