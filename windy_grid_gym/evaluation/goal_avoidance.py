"""Explain why an optimal policy does not reach a goal: its rewards, or its time limit."""

import math
from itertools import islice

import gymnasium as gym
import numpy as np

from windy_grid_gym.envs.grid_env import GridEnv
from windy_grid_gym.envs.wrapper_inspection import has_world_dynamics
from windy_grid_gym.evaluation.policies import expand_state_array
from windy_grid_gym.evaluation.policy_evaluator import PolicyEvaluator
from windy_grid_gym.evaluation.solving import solve_task
from windy_grid_gym.evaluation.task import EnvLike, Task
from windy_grid_gym.solvers.linear_system import TooLargeError
from windy_grid_gym.solvers.mdp import NotExactError
from windy_grid_gym.solvers.problem import UnboundedError, create_problem
from windy_grid_gym.solvers.solution import Solution

MAX_LAYOUT_COUNT = 20  # layouts share their rewards, so a few are representative
PREFIX = "The best policy avoids every goal"


def why_goals_are_avoided(env: EnvLike, discount: float | None = None, solution: Solution | None = None) -> str | None:
    """Explain why the optimal policy avoids every goal.

    Args:
        env: As for `solve`.
        discount: As for `solve`.
        solution: The result of `solve(env, discount)`, if you have it already.

    Returns:
        The reason and a remedy; or None if the policy reaches a goal, or the env cannot be solved exactly.

    Raises:
        ValueError: If `discount` is out of range, or `solution` is of another world.
    """
    if solution is None and isinstance(env, gym.Env) and has_world_dynamics(env):  # noqa: SIM102
        if layouts := getattr(env.unwrapped, "layouts", None):
            env = GridEnv(layouts=islice(layouts, MAX_LAYOUT_COUNT))
    try:
        task = Task(env)
    except NotExactError:
        return None
    if task.grid is None or not (mdp := task.mdp).goal.any():
        return None
    # A short time limit would truncate even a policy that heads for a goal.
    horizon = max(task.time_limit or 0, task.grid.world.time_limit)
    discount, step_reward = create_problem(mdp, discount, 0).discount, mdp.step_reward
    goal_reward, max_reward = mdp.reward[mdp.goal].max(), mdp.reward[~mdp.terminal].max()
    try:
        solution = solution or solve_task(task, discount)
        goal_probability, termination_probability = _compute_entry_probabilities(
            task, horizon, solution, mdp.goal, mdp.terminal
        )
    except TooLargeError:
        return None
    except UnboundedError:
        return f"{PREFIX}: with no discount, it collects a reward of {max_reward:g} for ever."
    idle_value = step_reward / (1 - discount) if discount < 1 else step_reward and math.copysign(math.inf, step_reward)
    # Slip and gusts may move the agent to a goal that it tries to avoid.
    if goal_probability > 1e-12 and (goal_probability >= 0.5 or goal_reward >= idle_value):
        return None
    if goal_reward < idle_value:
        return (
            f"{PREFIX}: the best goal pays {goal_reward:g}, and wandering for ever at {step_reward:g} a step is worth "
            f"{idle_value:g}. Raise rewards.goal above {idle_value:g}, or lower rewards.step."
        )
    if np.isneginf(value := solution.start_value):
        return None
    if termination_probability >= 0.5:
        return (
            f"{PREFIX}: ending in a hole is worth {value:.6g}, and no path to a goal is worth more. Lower rewards.hole."
        )
    if max_reward > max(step_reward, 0):
        return (
            f"{PREFIX}: collecting rewards of up to {max_reward:g} for ever is worth {value:.6g}, and the best goal "
            f"pays {goal_reward:g}."
        )
    return (
        f"{PREFIX}: never arriving is worth {value:.6g}, and with a discount of {discount:g} a goal reward of "
        f"{goal_reward:g} does not offset the cost of the path. Raise rewards.goal or the discount."
    )


def describe_timeout_risk(env: EnvLike, discount: float | None = None, solution: Solution | None = None) -> str | None:
    """Return one line that says that the env's time limit would usually truncate `solve`'s policy, or None.

    A policy that never terminates, as in a continuing task, is not reported. The parameters are those of
    `why_goals_are_avoided`.
    """
    task = Task(env)
    if task.time_limit is None:
        return None
    try:
        solution = solution or solve_task(task, discount)
        probabilities = (
            _compute_entry_probabilities(task, horizon, solution, task.mdp.terminal)[0]
            for horizon in (task.time_limit, math.inf)
        )
        if (limited_probability := next(probabilities)) >= 0.5 or next(probabilities) < 0.5:
            return None
    except UnboundedError, TooLargeError:
        return None
    return (
        f"This policy ignores the time limit of {task.time_limit:,} steps, and would run out of time in "
        f"{1 - limited_probability:.0%} of episodes; a lower discount favours shorter episodes."
    )


def _compute_entry_probabilities(task: Task, horizon: float, solution: Solution, *masks: np.ndarray) -> np.ndarray:
    """Return, for each mask of terminal nodes, the probability that the solution's policy enters one."""
    policies = expand_state_array(task, solution.policy, is_q=False)[None]
    return PolicyEvaluator(task, 1, horizon=horizon).compute_start_totals(
        policies, [mask.astype(float) for mask in masks]
    )[0]
