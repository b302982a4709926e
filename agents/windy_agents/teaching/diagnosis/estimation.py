"""Estimate hyperparameters from the recorded updates, for when they are omitted or declared incorrectly."""

from bisect import bisect_right
from collections.abc import Iterator

import numpy as np

from windy_agents.teaching.diagnosis.trajectory import Trajectory
from windy_agents.teaching.diagnosis.update_rules import RULE_NAMES, Hyperparameters, compute_bootstrap_values

MIN_AGREEING_PAIRS = 12  # Pairs of consecutive updates that must imply the same gamma.

type Candidate = tuple[Hyperparameters, bool]  # The flag is True for exact values and False for per-step bounds.


def generate_candidates(
    trajectory: Trajectory, learning_rate: np.ndarray | None, gamma: float, epsilon: np.ndarray | None
) -> Iterator[Candidate]:
    """Yield hyperparameters to try: the declared ones, then constant estimates, then decaying ones."""
    tolerance, increment = trajectory.relative_tolerance, trajectory.after - trajectory.before
    if trajectory.half_precision_epsilon and learning_rate is not None:  # Too imprecise for estimation.
        yield Hyperparameters(learning_rate, gamma, epsilon), True
        if epsilon is None:
            yield Hyperparameters(learning_rate, gamma, np.repeat([[0.0], [1.0]], len(increment), axis=1)), False
        return
    bootstraps, reward_error = _compute_bootstraps(trajectory, epsilon), trajectory.reward - trajectory.before
    if learning_rate is not None:
        yield from _vary_epsilon(trajectory, Hyperparameters(learning_rate, gamma, epsilon))
        numerator, denominators = increment - learning_rate[0] * reward_error, learning_rate[0] * bootstraps
        implied_gammas = _compute_ratios(trajectory, numerator, denominators, trajectory.continues, tolerance)
        if (estimate := _find_mode(implied_gammas, tolerance)) is not None:
            yield Hyperparameters(learning_rate, round(estimate, trajectory.decimals), epsilon), True
    td_errors = trajectory.reward + gamma * bootstraps - trajectory.before
    implied_rates = _compute_ratios(trajectory, increment, td_errors, ~trajectory.interrupted, tolerance)
    if (estimate := _find_mode(implied_rates, tolerance)) is not None:
        constant = Hyperparameters(_bound_constant(estimate, len(increment), tolerance), gamma, epsilon)
        # Two free parameters can overfit a short run, so a declared epsilon is not varied here.
        yield from _vary_epsilon(trajectory, constant) if epsilon is None else [(constant, True)]
    for groups in (np.zeros_like(trajectory.pair_index), trajectory.pair_index):  # Decay per step, or per visit.
        schedules = [_bound_decaying(rates, groups, tolerance) for rates in implied_rates]
        # Each rule implies its own learning rates, and those of several rules may be non-increasing.
        max_support = max(support for _, support in schedules)
        bounds = np.array([bounds for bounds, support in schedules if support >= 0.99 * max_support])
        yield Hyperparameters(np.array([bounds[:, 0].min(axis=0), bounds[:, 1].max(axis=0)]), gamma, epsilon), False


def estimate_gamma(trajectory: Trajectory, epsilon: np.ndarray | None) -> float | None:
    """Solve `increment = alpha * (R - Q + gamma * bootstrap)` for gamma, from pairs of updates that share alpha."""
    steps, tolerance = np.flatnonzero(trajectory.changed & ~trajectory.interrupted), trajectory.relative_tolerance
    increment = (trajectory.after - trajectory.before)[steps]
    reward_error = (trajectory.reward - trajectory.before)[steps]
    bootstraps = _compute_bootstraps(trajectory, epsilon)[:, steps]
    numerator = reward_error[:-1] * increment[1:] - reward_error[1:] * increment[:-1]
    gammas = numerator / (increment[:-1] * bootstraps[:, 1:] - increment[1:] * bootstraps[:, :-1])
    rounding_error = trajectory.absolute_tolerance[steps[1:]] * (np.abs(reward_error[:-1]) + np.abs(reward_error[1:]))
    is_valid = (np.abs(numerator) * tolerance > rounding_error) & (gammas > 0) & (gammas <= 1 + tolerance)
    gamma = _find_mode(gammas[is_valid], tolerance)
    if gamma is None or (is_valid & np.isclose(gammas, gamma, tolerance, 0)).sum(axis=1).max() < MIN_AGREEING_PAIRS:
        return None
    return round(gamma, trajectory.decimals)


def estimate_default_value(trajectory: Trajectory, learning_rate: np.ndarray | None, gamma: float | None) -> float:
    """Estimate the value of a plain dict's missing entries, from inserted entries or else from the first update."""
    inserted = trajectory.inserted_values
    values, counts = np.unique(inserted[~np.isnan(inserted)], return_counts=True)
    if len(values) and counts.max() > trajectory.state_count:
        return float(values[counts.argmax()])
    if learning_rate is None or gamma is None:
        return 0.0
    alpha, discount = learning_rate[:, 0].mean(), gamma * ~trajectory.terminated[0]
    estimate = (trajectory.after[0] - alpha * trajectory.reward[0]) / (1 - alpha + alpha * discount)
    return round(estimate, 2) if abs(estimate - np.round(estimate, 2)) < 1e-6 else 0.0


def _compute_bootstraps(trajectory: Trajectory, epsilon: np.ndarray | None) -> np.ndarray:
    """Return the value of S' with shape `[rule, step]`, which is 0 on termination."""
    values = [compute_bootstrap_values(trajectory, rule, epsilon).mean(axis=0) for rule in RULE_NAMES]
    return np.where(trajectory.terminated, 0, values)


def _vary_epsilon(trajectory: Trajectory, base: Hyperparameters) -> Iterator[Candidate]:
    """Yield `base`, then `base` with the epsilon that an Expected SARSA target implies."""
    yield base, True
    max_values, alpha = trajectory.next_values.max(axis=1), base.learning_rate.mean(axis=0)
    greedy_increment = alpha * (trajectory.reward + base.gamma * max_values - trajectory.before)
    numerator = trajectory.after - trajectory.before - greedy_increment
    denominator = alpha * base.gamma * (trajectory.next_values.mean(axis=1) - max_values)
    tolerance = 10 * trajectory.relative_tolerance
    epsilons = _compute_ratios(trajectory, numerator, denominator, trajectory.continues, tolerance)
    if (estimate := _find_mode(epsilons, tolerance)) is not None:
        yield base._replace(epsilon=_bound_constant(estimate, len(epsilons), tolerance)), True
        for groups in (np.zeros_like(trajectory.state), trajectory.next_state):
            yield base._replace(epsilon=_bound_decaying(epsilons, groups, tolerance)[0]), False


def _compute_ratios(
    trajectory: Trajectory, numerator: np.ndarray, denominator: np.ndarray, mask: np.ndarray, tolerance: float
) -> np.ndarray:
    """Return `numerator / denominator` where it is in (0, 1] and accurate to `tolerance`, and NaN elsewhere."""
    ratios = numerator / denominator
    is_accurate = np.abs(numerator) * tolerance > 2 * trajectory.absolute_tolerance
    is_valid = mask & trajectory.checkable & is_accurate & (ratios > 0) & (ratios <= 1 + tolerance)
    return np.where(is_valid, ratios, np.nan)


def _find_mode(samples: np.ndarray, tolerance: float) -> float | None:
    """Return the median of the largest cluster of relative width `tolerance`, ignoring NaN."""
    samples = np.sort(samples[~np.isnan(samples)])
    if not len(samples):
        return None
    cluster_ends = samples.searchsorted(samples * (1 + tolerance), "right")
    start = (cluster_ends - np.arange(len(samples))).argmax()
    return float(np.median(samples[start : cluster_ends[start]]))


def _bound_constant(value: float, step_count: int, tolerance: float) -> np.ndarray:
    return np.broadcast_to([[value * (1 - tolerance)], [value * (1 + tolerance)]], (2, step_count))


def _bound_decaying(samples: np.ndarray, groups: np.ndarray, tolerance: float) -> tuple[np.ndarray, int]:
    """Return per-step bounds on a rate that is non-increasing within each group, and the number of inliers.

    The inliers are the longest non-increasing subsequence. Every other step is bounded by its neighbouring inliers.
    """
    order = groups.argsort(kind="stable")
    samples, groups = samples[order], groups[order]
    known = np.flatnonzero(~np.isnan(samples))
    sort_keys = 100 * groups[known] - np.log(samples[known]).clip(-90)
    inliers = known[_find_longest_nondecreasing(sort_keys.tolist(), 2 * tolerance)]
    indices, bounds = np.arange(len(samples)), np.empty((2, len(samples)))
    inlier_samples, inlier_groups = np.append(samples[inliers], np.nan), np.append(groups[inliers], -1)
    following, preceding = inliers.searchsorted(indices), inliers.searchsorted(indices, "right") - 1
    bounds[0, order] = np.where(inlier_groups[following] == groups, inlier_samples[following], 0) * (1 - 3 * tolerance)
    bounds[1, order] = np.where(inlier_groups[preceding] == groups, inlier_samples[preceding], 1) * (1 + 3 * tolerance)
    return bounds, len(inliers)


def _find_longest_nondecreasing(values: list[float], tolerance: float) -> list[int]:
    """Return the indices of a longest subsequence that never decreases by more than `tolerance`, in O(n log n)."""
    tail_values, tail_indices, predecessors = list[float](), list[int](), list[int]()
    for index, value in enumerate(values):
        length = bisect_right(tail_values, value + tolerance)
        predecessors.append(tail_indices[length - 1] if length else -1)
        tail_values[length : length + 1], tail_indices[length : length + 1] = [value], [index]
    subsequence = tail_indices[-1:]
    while subsequence and predecessors[subsequence[-1]] >= 0:
        subsequence.append(predecessors[subsequence[-1]])
    return subsequence[::-1]
