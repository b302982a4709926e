"""Compute the data of the page's learning curve."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from windy_agents.plots.rollouts import has_goal_reward_only
from windy_agents.teaching.watch.recording import AgentRecording
from windy_grid_gym import evaluate, solve

BIN_COUNT = 70
MAX_SOLVED_STATES = 100_000


def compute_learning_curve(recordings: Sequence[AgentRecording]) -> dict[str, Any]:
    """Return the axes, the optimum, and a series of `(step, mean)` points for each agent."""
    first, total_steps = recordings[0], recordings[0].step_count
    use_length = has_goal_reward_only(first.grid.world)
    episodes = [_get_episodes(recording, use_length) for recording in recordings]
    first_end = min((int(end_steps[0]) for end_steps, _ in episodes if len(end_steps)), default=total_steps)
    log_start = first_end if total_steps > 100 * first_end else 0  # 0 selects a linear step axis.
    bin_edges = (np.geomspace if log_start else np.linspace)(log_start, total_steps, BIN_COUNT)
    series = [_compute_bin_means(end_steps, values, bin_edges) for end_steps, values in episodes]

    optimum = _compute_optimum(first, use_length)
    means = [mean for points in series for _, mean in points] + ([] if optimum is None else [optimum]) or [0.0]
    # Early returns are far larger in magnitude than the final differences, so the value axis is an asinh scale.
    linear_width = max(abs(optimum or 0) / 2, max(map(abs, means)) / 1000) or 1
    low, high = math.asinh(min(means) / linear_width), math.asinh(max(means) / linear_width)
    margin = 0.04 * (high - low) or 0.5
    bottom, top = linear_width * math.sinh(low - margin), linear_width * math.sinh(high + margin)
    return {
        "series": series,
        "label": "Episode length" if use_length else "Episode return",
        "optimum": optimum,
        "logStart": log_start,
        "linearWidth": linear_width,
        "range": [bottom, top],
        "valueTicks": _choose_ticks(bottom, top, linear_width),
        "stepTicks": [tick for tick in _choose_ticks(log_start, total_steps, log_start or total_steps) if not tick % 1],
    }


def _get_episodes(recording: AgentRecording, use_length: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the step at which each recorded episode ended, and its length or return."""
    returns, lengths, dropped_count = recording.agent.history
    dropped_steps = recording.agent.num_timesteps - lengths.sum() if dropped_count else 0
    end_steps = lengths.cumsum() + dropped_steps - recording.start_step
    return end_steps[end_steps > 0], (lengths if use_length else returns)[end_steps > 0]


def _compute_bin_means(end_steps: np.ndarray, values: np.ndarray, bin_edges: np.ndarray) -> list[tuple[int, float]]:
    counts = np.setdiff1d(end_steps.searchsorted(bin_edges.round(), "right"), [0])
    means = np.diff(values.cumsum()[counts - 1], prepend=0) / np.diff(counts, prepend=0)
    return [(step, float(f"{mean:.5g}")) for step, mean in zip(end_steps[counts - 1].tolist(), means, strict=True)]


def _compute_optimum(recording: AgentRecording, use_length: bool) -> float | None:
    """Return the optimal undiscounted return within the time limit, or the episode length of `solve`'s policy."""
    if recording.model.n_states > MAX_SOLVED_STATES:
        return None
    try:
        report = evaluate(recording.agent.env, solve(recording.agent.env), discount=1)
    except ValueError:  # A cycle has positive reward, so the undiscounted return is unbounded.
        return None
    optimum = report.expected_steps if use_length else report.optimal_value
    return optimum if math.isfinite(optimum) else None


def _choose_ticks(low: float, high: float, linear_width: float) -> list[float]:
    """Return round numbers in [low, high]: logarithmically spaced if the range is many times `linear_width`."""
    largest, smallest = max(abs(low), abs(high)), min(abs(low), abs(high)) * (low * high > 0)
    if largest > 8 * max(linear_width, smallest):
        powers = range(math.floor(math.log10(linear_width)), math.ceil(math.log10(largest)) + 1)
        ticks = [0, *(factor * 10.0**power for factor in (-3, -1, 1, 3) for power in powers)]
    else:
        ticks = list(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high))
    return sorted(float(tick) for tick in ticks if low <= tick <= high)
