"""Estimates over seeds with 95% confidence intervals, by methods that keep their level with few seeds.

Each function returns `[estimate, low, high]`. An interval that cannot be computed is NaN.
"""

import numpy as np
lazy from scipy import special

TAIL_PROBABILITY = 0.025
NORMAL_QUANTILE = 1.959964
SKEWNESS_MARGIN = 2


def estimate_mean(samples: np.ndarray) -> np.ndarray:
    """Estimate the mean along axis 0, with Student's t interval extended for skewness."""
    sample_count = len(samples)
    missing = np.full(samples.shape[1:], np.nan)
    with np.errstate(invalid="ignore"):
        mean = samples.mean(axis=0) if sample_count else missing
        if sample_count < 2:
            return np.array([mean, missing, missing])
        return _add_t_interval(mean, samples.std(axis=0, ddof=1) / np.sqrt(sample_count), samples, sample_count)


def _add_t_interval(
    estimate: np.ndarray, standard_error: np.ndarray, samples: np.ndarray, sample_count: int
) -> np.ndarray:
    """Extend each side of the t interval by the first Cornish-Fisher term for the skewness of `samples`.

    A small sample underestimates its skewness, so this allows for `SKEWNESS_MARGIN / sqrt(sample_count)` more in either
    direction. Neither side is shortened.
    """
    deviations = samples - samples.mean(axis=0)
    skewness = np.nan_to_num((deviations**3).mean(axis=0) / (deviations**2).mean(axis=0) ** 1.5)
    quantile = special.stdtrit(sample_count - 1, 1 - TAIL_PROBABILITY)
    margin = SKEWNESS_MARGIN / np.sqrt(sample_count)
    weight = (1 + 2 * quantile**2) / (6 * np.sqrt(sample_count))
    below, above = (quantile + weight * np.maximum(margin + sign * skewness, 0) for sign in (-1, 1))
    return np.array([estimate, estimate - standard_error * below, estimate + standard_error * above])


def estimate_interquartile_mean(samples: np.ndarray) -> np.ndarray:
    """Estimate the mean of the middle half, with Tukey and McLaughlin's winsorized standard error."""
    sample_count = len(samples)
    if sample_count < 4 or np.isnan(samples).any():
        return estimate_mean(samples)
    middle = np.sort(samples)[sample_count // 4 : sample_count - sample_count // 4]
    with np.errstate(invalid="ignore"):
        winsorized = samples.clip(middle[0], middle[-1])
        standard_error = np.sqrt(winsorized.var() * sample_count / (len(middle) * (len(middle) - 1)))
        return _add_t_interval(middle.mean(), standard_error, winsorized, len(middle))


def estimate_proportion(successes: np.ndarray) -> np.ndarray:
    """Estimate the proportion of true values, with Clopper and Pearson's exact interval."""
    sample_count, success_count = len(successes), int(successes.sum())
    if not sample_count:
        return np.full(3, np.nan)
    failure_count = sample_count - success_count
    low = special.betaincinv(success_count, failure_count + 1, TAIL_PROBABILITY) if success_count else 0.0
    high = special.betaincinv(success_count + 1, failure_count, 1 - TAIL_PROBABILITY) if failure_count else 1.0
    return np.array([success_count / sample_count, low, high])


def estimate_probability(samples: np.ndarray) -> np.ndarray:
    """Estimate the mean of probabilities. If each is 0 or 1, they are binomial trials."""
    if np.allclose(samples, samples > 0.5, rtol=0, atol=1e-9):
        return estimate_proportion(samples > 0.5)
    return estimate_mean(samples).clip(0, 1)


def estimate_median(samples: np.ndarray) -> np.ndarray:
    """Estimate the median, between two order statistics. Fewer than 6 samples give no 95% interval."""
    sample_count, ordered = len(samples), np.sort(samples)
    if not sample_count:
        return np.full(3, np.nan)
    rank = np.count_nonzero(special.bdtr(np.arange(sample_count // 2 + 1), sample_count, 0.5) <= TAIL_PROBABILITY)
    return np.array([np.median(ordered), *(ordered[[rank - 1, -rank]] if rank else [np.nan, np.nan])])


def estimate_difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Subtract two independent estimates, whose margins add in quadrature (Newcombe's hybrid method)."""
    with np.errstate(invalid="ignore"):
        below = np.hypot(first[0] - first[1], second[2] - second[0])
        above = np.hypot(first[2] - first[0], second[0] - second[1])
        return first[0] - second[0] + np.array([0, -below, above])


def estimate_superiority(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Estimate P(first > second) for one sample of each, with a tie as half, and Newcombe's score interval."""
    ordered = np.sort(second)
    wins = (ordered.searchsorted(first, "left") + ordered.searchsorted(first, "right")) / 2
    probability = wins.mean() / len(second)
    candidates = np.append(np.linspace(0, 1, 20_001), probability)
    shape = (1 - candidates) / (2 - candidates) + candidates / (1 + candidates)
    mean_count = (len(first) + len(second)) / 2
    variance = candidates * (1 - candidates) * (1 + (mean_count - 1) * shape) / (len(first) * len(second))
    accepted = candidates[np.abs(candidates - probability) <= NORMAL_QUANTILE * np.sqrt(variance)]
    return np.array([probability, accepted.min(), accepted.max()])
