"""The highest expected return within a time limit: from bounds where they meet, and else by backward induction."""

import math
from typing import NamedTuple

import numpy as np

from windy_grid_gym.solvers.graph_search import build_predecessor_graph, find_reachable
from windy_grid_gym.solvers.induction import BackwardInduction
from windy_grid_gym.solvers.problem import TIE_TOLERANCE, Problem

RELATIVE_TOLERANCE = 2.5e-10  # between a lower and an upper bound that count as equal
COARSE_TOLERANCE = 1e-4  # the same, after MAX_PRECISE_UPDATES state updates
MAX_PRECISE_UPDATES = 5e8
DECAY_EXPONENT = 25  # the step-cost bound leaves a relative gap of exp(-DECAY_EXPONENT)
FIRST_CHECKPOINT = 64  # sweeps before the first extrapolation
MIN_SKIPPED_FACTOR = 4  # an extrapolation must skip this many times the sweeps that it costs


class Bounds(NamedTuple):
    """Bounds on the optimal value within the horizon, for each start."""

    lower: np.ndarray
    upper: np.ndarray


def compute_limited_optimum(
    problem: Problem, horizon: int, unlimited_values: np.ndarray | None, stationary_value: float
) -> float:
    """The optimal value within `horizon` steps, averaged over the starts.

    Args:
        problem: The MDP and the discount.
        horizon: The number of steps.
        unlimited_values: The optimal value of each node without a horizon, or None if there is none.
        stationary_value: The expected return of any one policy within `horizon`, as a lower bound; or NaN.
    """
    mdp, start_probabilities = problem.mdp, problem.mdp.start_probabilities
    lower, upper = np.full(len(mdp.starts), -np.inf), np.full(len(mdp.starts), np.inf)
    if unlimited_values is not None:
        for compute_bounds in (_bound_by_tail, _bound_deterministic, _bound_by_step_cost):
            if bounds := compute_bounds(problem, horizon, unlimited_values):
                lower, upper = np.maximum(lower, bounds.lower), np.minimum(upper, bounds.upper)
                if _are_bounds_tight(stationary_value, mean_upper := float(start_probabilities @ upper)):
                    return min(stationary_value, mean_upper)

    # Only the states that the unresolved starts can reach are swept, so resolved layouts cost nothing.
    is_resolved = _are_bounds_tight(lower, upper)
    resolved_value = float(start_probabilities[is_resolved] @ lower[is_resolved])
    if is_resolved.all():
        return resolved_value
    weights = start_probabilities[~is_resolved]
    induction = BackwardInduction(mdp, problem.discount, mdp.starts[~is_resolved], weights)
    return resolved_value + _sweep_until_tight(
        induction, horizon, stationary_value - resolved_value, weights @ upper[~is_resolved]
    )


def _are_bounds_tight(
    lower: np.ndarray | float, upper: np.ndarray | float, tolerance: float = RELATIVE_TOLERANCE
) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.isfinite(lower) & (np.subtract(upper, lower) <= tolerance * np.abs(lower))


def _bound_by_tail(problem: Problem, horizon: int, values: np.ndarray) -> Bounds:
    """The horizon removes the discounted value of the state that the episode has reached by then."""
    start_values, tail_weight = values[problem.mdp.starts], problem.discount**horizon
    lower = start_values - tail_weight * max(values.max(), 0)
    if np.isneginf(values.min()):
        return Bounds(lower, np.full(len(lower), np.inf))
    return Bounds(lower, start_values - tail_weight * min(values.min(), 0))


def _bound_deterministic(problem: Problem, horizon: int, values: np.ndarray) -> Bounds | None:
    """A deterministic episode terminates, and earns at most its start's value, or it lasts for the whole horizon."""
    mdp, discount = problem.mdp, problem.discount
    if mdp.n_outcomes > 1 or mdp.is_random_pool.any():
        return None
    discounted_steps = horizon if discount == 1 else (1 - discount**horizon) / (1 - discount)
    upper = np.maximum(values[mdp.starts], discounted_steps * mdp.reward[~mdp.terminal].max())
    return Bounds(np.full(len(upper), -np.inf), upper)


def _bound_by_step_cost(problem: Problem, horizon: int, values: np.ndarray) -> Bounds | None:
    """The bound for MDPs in which every step that does not terminate costs at least c > 0.

    Let J be the optimal cost, measured from a `ceiling` above every value, and M its maximum. The Bellman operator on
    costs is monotone and concave, so the optimal cost within H steps is at least J - (1 - c / M)^H J.
    That needs only J <= TJ. So J is clipped, which gives traps a finite cost, and the inequality is then checked.
    """
    mdp = problem.mdp
    if (step_cost := -mdp.reward[~mdp.terminal].max()) <= 0:
        return None
    ceiling = max(0, mdp.reward[mdp.terminal].max(initial=-np.inf) + step_cost)
    min_value = ceiling - step_cost * horizon / DECAY_EXPONENT
    clipped_values = np.where(mdp.is_decision_state, values.clip(min_value), 0)
    residuals = problem.compute_backup(clipped_values) - clipped_values
    violations = np.flatnonzero(residuals > 2 * TIE_TOLERANCE * (ceiling - clipped_values))
    start_values = clipped_values[mdp.starts]
    is_bounded = start_values > min_value
    if len(violations):
        is_bounded &= ~find_reachable(build_predecessor_graph(mdp), violations)[mdp.starts]
    gap = np.where(is_bounded, math.exp(-DECAY_EXPONENT) * (ceiling - start_values), np.inf)
    return Bounds(start_values - gap * max(1, ceiling / step_cost), start_values + gap)


def _sweep_until_tight(induction: BackwardInduction, horizon: int, lower: float, upper: float) -> float:
    """Backward induction that skips most of a long horizon. `lower` (or NaN) and `upper` bound the result.

    At each checkpoint the latest increments are extrapolated to a lower and an upper bound on the values shortly
    before the horizon, and those are swept for the remaining steps. The bounds meet in loops and traps once the
    increments have settled there, and the final sweeps remove the gap in the states that an episode only passes.
    In a trap that slip leaves only after about as many steps as the horizon, they never meet. Sweeping a large world
    for millions of steps would take hours, so the tolerance is then coarser, and the result is the lower bound.
    """
    values, step_count, checkpoint = induction.create_zero_values(), 0, FIRST_CHECKPOINT
    while checkpoint * MIN_SKIPPED_FACTOR < horizon:
        values, period = induction.sweep_and_find_period(values, checkpoint - step_count)
        if (step_count := checkpoint) + period > horizon:
            break
        values, min_increments, max_increments = induction.sweep_and_bound_increments(values, period)
        step_count += period
        checkpoint = 2 * step_count
        for final_sweep_count in (0, min(step_count, horizon - step_count)):
            period_count, remainder = divmod(horizon - step_count - final_sweep_count, period)
            factor = _sum_powers(induction.discount**period, period_count)
            sweep_count = final_sweep_count + remainder
            upper = min(upper, induction.compute_start_value(values + factor * max_increments, sweep_count))
            tolerance = COARSE_TOLERANCE if induction.update_count > MAX_PRECISE_UPDATES else RELATIVE_TOLERANCE
            if not _are_bounds_tight(lower, upper, tolerance):
                lower = np.fmax(lower, induction.compute_start_value(values + factor * min_increments, sweep_count))
            if _are_bounds_tight(lower, upper, tolerance):
                return float(min(lower, upper))
    return induction.compute_start_value(values, horizon - step_count)


def _sum_powers(base: float, count: int) -> float:
    """base + base^2 + ... + base^count."""
    return count if base == 1 else base * (1 - base**count) / (1 - base)
