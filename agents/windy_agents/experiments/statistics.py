"""Summaries and comparisons of final policies, over seeds."""

from typing import Any, NamedTuple

import numpy as np

from windy_agents.experiments import intervals
from windy_agents.experiments.series import Series, is_at_least

COMPARABLE_MEASURES = ("regret", "start_value", "learning_return", "goal_probability")


class Versus(NamedTuple):
    """A comparison of two agents on one measure, over their seeds.

    Attributes:
        difference: The first's mean minus the second's.
        low, high: Its 95% confidence interval. NaN with one seed, or with an infinite value.
        chance_better: The probability that a run of the first has a lower regret, or a higher value of any other
            measure, than a run of the second. A tie counts half.
        chance_better_low, chance_better_high: Its 95% confidence interval.
    """

    difference: float
    low: float
    high: float
    chance_better: float
    chance_better_low: float
    chance_better_high: float


def estimate_measure(measure: str, samples: np.ndarray) -> np.ndarray:
    """Return `[mean, low, high]` along axis 0, within the range of `measure`."""
    if measure == "goal_probability":
        return np.apply_along_axis(intervals.estimate_probability, 0, samples)
    estimate = intervals.estimate_mean(samples)
    return estimate if measure in ("start_value", "learning_return", "mean_return") else estimate.clip(0)


def compare_series(first: Series, second: Series, measure: str) -> Versus:
    samples = [series.get_final_samples(measure) for series in (first, second)]
    difference = intervals.estimate_difference(*(estimate_measure(measure, values) for values in samples))
    superiority = intervals.estimate_superiority(*(samples[::-1] if measure == "regret" else samples))
    return Versus(*difference.tolist(), *superiority.tolist())


def summarize_series(series: Series) -> dict[str, Any]:
    """Return one row of `Results.summary`, in which each statistic is followed by the limits of its interval."""
    regret, start_value = series.get_final_samples("regret"), series.get_final_samples("start_value")
    goal_probability = series.get_final_samples("goal_probability")
    steps_to_threshold, seconds_to_threshold = (
        series.measure_convergence(unit) if series.has_optimum else np.zeros(0) for unit in ("steps", "seconds")
    )
    final_value, final_regret, solver_value = (
        series[measure][:, -1] for measure in ("start_value", "regret", "stationary_value")
    )
    is_optimal = ((final_regret == 0) & series["exact"][:, -1])[~np.isnan(final_regret)]
    estimates = {
        "regret_mean": estimate_measure("regret", regret),
        "regret_iqm": intervals.estimate_interquartile_mean(regret).clip(0),
        "start_value_mean": estimate_measure("start_value", start_value),
        "start_value_iqm": intervals.estimate_interquartile_mean(start_value),
        "share_optimal": intervals.estimate_proportion(is_optimal),
        "share_matching_solver": intervals.estimate_proportion(
            is_at_least(final_value, solver_value)[~np.isnan(solver_value)]
        ),
        "share_never_arrive": intervals.estimate_proportion(goal_probability < 1e-9),
        "goal_probability": intervals.estimate_probability(goal_probability),
        "share_within_2_percent": intervals.estimate_proportion(np.isfinite(steps_to_threshold)),
        "median_steps_to_2_percent": intervals.estimate_median(steps_to_threshold),
        "median_seconds_to_2_percent": intervals.estimate_median(seconds_to_threshold),
    }
    if series.has_optimum and series["exact"][:, -1].all():  # no return exceeds the optimum
        for name in ("start_value_mean", "start_value_iqm"):
            estimates[name][2] = np.minimum(
                estimates[name][2], max(series["optimal_value"][:, -1].max(), estimates[name][0])
            )
    for measure in ("learning_return", "mean_return", "steps", "seconds"):
        estimates[measure] = estimate_measure(measure, series.get_final_samples(measure))
    row = series.key_columns | {"seeds": len(series.seeds), "failed": len(series.failures)}
    for name, estimate in estimates.items():
        row |= zip([name, f"{name}_low", f"{name}_high"], estimate.tolist(), strict=True)
    return row
