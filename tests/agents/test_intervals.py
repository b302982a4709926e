"""Confidence intervals against SciPy's, and their coverage in simulation."""

import numpy as np
import pytest
from scipy import stats

from windy_agents.experiments import intervals

TRIAL_COUNT = 1000


def measure_coverage(estimates, true_value):
    _, low, high = np.transpose(estimates)
    return np.mean((low <= true_value) & (true_value <= high))


def test_values_match_scipy():
    symmetric = np.tile([1.0, 4, 5, 6, 9], 200)
    expected = [5, *stats.ttest_1samp(symmetric, 0).confidence_interval()]
    assert intervals.estimate_mean(symmetric) == pytest.approx(expected, abs=0.001)
    for success_count in (0, 3, 7):
        expected = [success_count / 7, *stats.binomtest(success_count, 7).proportion_ci()]
        assert intervals.estimate_proportion(np.arange(7) < success_count) == pytest.approx(expected)
    samples = np.array([-900.0, 1, 2, 3, 4, 5, 6, 900])
    assert intervals.estimate_interquartile_mean(samples)[0] == stats.trim_mean(samples, 0.25) == 3.5
    samples = np.arange(20.0) ** 2
    assert intervals.estimate_median(samples)[1:] == pytest.approx(stats.quantile_test(samples).confidence_interval())


def test_too_few_or_infinite_samples_give_no_interval():
    assert intervals.estimate_mean(np.array([2.0])) == pytest.approx([2, np.nan, np.nan], nan_ok=True)
    assert intervals.estimate_mean(np.array([2, np.inf])) == pytest.approx([np.inf, np.nan, np.nan], nan_ok=True)
    assert intervals.estimate_median(np.arange(5.0)) == pytest.approx([2, np.nan, np.nan], nan_ok=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed_count", [3, 5, 10, 30])
@pytest.mark.parametrize(
    "distribution", [stats.norm(), stats.uniform(), stats.expon()], ids=["normal", "flat", "skewed"]
)
def test_coverage_of_continuous_measures(distribution, seed_count):
    first, second = distribution.rvs((2, TRIAL_COUNT, seed_count), random_state=0)
    means, other_means = intervals.estimate_mean(first.T), intervals.estimate_mean(3 * second.T + 1)
    assert 0.92 <= measure_coverage(means.T, distribution.mean()) <= 0.995
    differences = [intervals.estimate_difference(*pair) for pair in zip(means.T, other_means.T, strict=True)]
    assert measure_coverage(differences, -2 * distribution.mean() - 1) >= 0.92
    trimmed_count = seed_count // 4 / seed_count
    true_iqm = distribution.ppf(np.linspace(trimmed_count, 1 - trimmed_count, 10_001)[1:-1]).mean()
    assert measure_coverage([intervals.estimate_interquartile_mean(row) for row in first], true_iqm) >= 0.92


@pytest.mark.slow
@pytest.mark.parametrize("seed_count", [3, 10])
def test_coverage_of_proportions_and_of_superiority(seed_count):
    generator = np.random.default_rng(0)
    for probability in (0.05, 0.5, 0.9):
        outcomes = 1.0 * (generator.random((TRIAL_COUNT, seed_count)) < probability)
        assert measure_coverage([intervals.estimate_probability(row) for row in outcomes], probability) >= 0.94
    first, second = generator.normal(size=(2, 400, seed_count))
    estimates = [intervals.estimate_superiority(a + 1, b) for a, b in zip(first, second, strict=True)]
    assert measure_coverage(estimates, stats.norm.cdf(1 / np.sqrt(2))) >= 0.92
