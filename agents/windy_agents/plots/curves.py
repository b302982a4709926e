"""Plots of measures over training, and over swept settings: means over seeds with 95% confidence intervals."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from windy_agents.experiments.series import MEASURES, Series
from windy_agents.experiments.statistics import estimate_measure
from windy_agents.plots.axes import escape_mathtext
from windy_agents.plots.curve_drawing import Curve, draw_curves
from windy_agents.plots.curve_sources import list_series, read_curve_sources
from windy_agents.plots.rollouts import has_goal_reward_only
from windy_grid_gym.validation import suggest_choice

MAX_BINS = 200  # in the learning curve of a single run
MAX_POINTS = 2000  # in its curve of episodes against steps


def learning_curve(
    results: Any, env: str | None = None, *, x: str | None = None, y: str | None = None, ax: Axes | None = None
) -> Figure:
    """Plot the returns or the lengths of the training episodes.

    Args:
        results: A `Results`, one of its series, an agent, a `Recorder` or a list of returns; or a list of those, or a
            dict of them by label. Beside a single run, a band contains 90% of a series' seeds.
        env: The label of the env to plot, if `results` has several.
        x: "steps", "episodes" or "seconds". By default steps, if they are known.
        y: "return" or "steps". By default the return, unless it is the same for all episodes that reach the goal.
        ax: The axes to draw on. By default those of a new figure.

    Returns:
        The figure.

    Raises:
        TypeError: `results` has another type.
        ValueError: `env` does not select one env with finished runs, or `results` lacks `x` or `y`.
    """
    all_series, runs = read_curve_sources(results, env)
    if y not in (None, "return", "steps"):
        raise ValueError(f"y must be 'return' or 'steps', got {y!r}")
    x = x or ("steps" if all("steps" in run.columns for run in runs.values()) else "episodes")
    worlds = [series.world for series in all_series.values()] + [run.world for run in runs.values()]
    measure = "length" if y == "steps" or (y is None and all(map(has_goal_reward_only, worlds))) else "mean_return"
    curves = _build_curves(all_series, x, measure, shows_percentiles=bool(runs))
    checkpoints = next((curve.x for curve in curves.values()), None)
    for label, run in runs.items():
        curves[label] = _bin_episodes(run.get_column(x), run.get_column(measure), checkpoints)
    has_geometric_bins = not all_series and any(len(run.get_column(x)) > MAX_BINS for run in runs.values())
    return draw_curves(curves, x, measure, _get_title(all_series), ax, log_x=has_geometric_bins)


def regret_curve(results: Any, env: str | None = None, *, x: str = "steps", ax: Axes | None = None) -> Figure:
    """Plot the regret of the greedy policy, or its return on an env without a known optimum.

    An infinite regret, which is possible without a time limit, leaves a gap.

    Args:
        results, env, x, ax: As for `evaluation_curve`, which also lists the errors.

    Returns:
        The figure.
    """
    has_optimum = all(series.has_optimum for series in _select_series(results, env).values())
    return evaluation_curve(results, env, measure="regret" if has_optimum else "start_value", x=x, ax=ax)


def evaluation_curve(
    results: Any, env: str | None = None, *, measure: str = "start_value", x: str = "steps", ax: Axes | None = None
) -> Figure:
    """Plot a measure at each checkpoint, with a line for each agent and evaluation env.

    Args:
        results: A `Results`, or a list or dict of its series.
        env: The label of the training env to plot, if `results` has several.
        measure: A column of `results.table`. By default the return of the greedy policy.
        x: "steps", "episodes" or "seconds".
        ax: The axes to draw on. By default those of a new figure.

    Returns:
        The figure.

    Raises:
        TypeError: `results` has another type.
        ValueError: `env` does not select one env with finished runs, or `measure` has no values there.
    """
    all_series = _select_series(results, env)
    _validate_measure(list(all_series.values()), measure)
    return draw_curves(_build_curves(all_series, x, measure), x, measure, _get_title(all_series), ax)


def episodes_against_steps(results: Any, env: str | None = None, *, ax: Axes | None = None) -> Figure:
    """Plot the number of finished episodes against the steps, as in Sutton & Barto's Example 6.5.

    Args:
        results, env, ax: As for `learning_curve`, which also lists the errors. A list of returns is not enough.

    Returns:
        The figure.
    """
    all_series, runs = read_curve_sources(results, env)
    curves = _build_curves(all_series, "steps", "episodes", shows_percentiles=bool(runs))
    for label, run in runs.items():
        stride = len(run.get_column("episodes")) // MAX_POINTS + 1
        curves[label] = Curve(run.get_column("steps")[::stride], run.get_column("episodes")[::stride])
    return draw_curves(curves, "steps", "episodes", _get_title(all_series), ax)


def sensitivity(
    results: Any, setting: str, env: str | None = None, *, measure: str | None = None, ax: Axes | None = None
) -> Figure:
    """Plot a measure at the last checkpoint against a swept setting, with a line for each choice of the others.

    Args:
        results, env, ax: As for `evaluation_curve`.
        setting: An agent's setting, or an env keyword such as "env.slip".
        measure: A column of `results.table`, or "learning_return". By default the regret, or else the return.

    Returns:
        The figure.

    Raises:
        ValueError: `setting` was not swept, `env` does not select one env, or `measure` has no values there.
    """
    all_series, title = _select_swept_series(results, setting, env)
    main_measures = {series.main_measure for series in all_series}
    measure = measure or next(name for name in ("learning_return", "start_value", "regret") if name in main_measures)
    if measure != "learning_return":
        _validate_measure(all_series, measure)

    groups: dict[tuple[str, str], list[Series]] = {}
    for series in all_series:
        others = (f"{key}={value}" for key, value in (series.swept_labels | series.env_swept).items() if key != setting)
        groups.setdefault((" ".join([series.agent, *others]), series.evaluation_env), []).append(series)
    x_values = {series: (series.swept | series.env_swept)[setting] for series in all_series}
    is_numeric = all(type(value) in (int, float) for value in x_values.values())
    if not is_numeric:
        x_values = {series: escape_mathtext(series.key_columns[setting]) for series in all_series}
    has_several_envs = len({series.evaluation_env for series in all_series}) > 1
    curves = {}
    for (label, evaluation_env), group in groups.items():
        group = sorted(group, key=x_values.__getitem__) if is_numeric else group
        samples = [series.get_final_samples(measure) for series in group]
        estimates = np.column_stack([estimate_measure(measure, values) for values in samples])
        curves[f"{label} on {evaluation_env}" if has_several_envs else label] = Curve(
            x=np.array([x_values[series] for series in group]),
            y=estimates[0],
            interval=estimates[1:],
            sample_range=_find_finite_range(np.concatenate(samples)),
            seed_count=max(map(len, samples)),
            style_keys=(label, evaluation_env),
        )
    return draw_curves(curves, setting, measure, title, ax)


def _select_series(results: Any, env: str | None) -> dict[str, Series]:
    all_series, runs = read_curve_sources(results, env, by_evaluation_env=True)
    if runs:
        raise TypeError(f"results must be a Results or a list of its series, got the single run {next(iter(runs))!r}")
    return all_series


def _select_swept_series(results: Any, setting: str, env: str | None) -> tuple[list[Series], str]:
    """Return the series of one env and its label. For an env keyword, those are the series of all its values."""
    all_series = list_series(results)
    swept_names = dict.fromkeys(name for series in all_series for name in series.swept | series.env_swept)
    if setting not in swept_names:
        advice = suggest_choice(setting, swept_names) if swept_names else "the results have none"
        raise ValueError(f"setting must be a swept setting, got {setting!r}; {advice}")
    if not (all_series := [series for series in all_series if setting in series.env_swept]):
        series_by_label = _select_series(results, env)
        return list(series_by_label.values()), _get_title(series_by_label)
    env_labels = sorted({series.base_env for series in all_series})
    if env not in env_labels and (env is not None or len(env_labels) > 1):
        raise ValueError(f"env must be one of {env_labels}, got {env!r}")
    return [series for series in all_series if env in (None, series.base_env)], env or env_labels[0]


def _validate_measure(all_series: list[Series], measure: str) -> None:
    if measure not in MEASURES:
        raise ValueError(f"measure must be one of {', '.join(MEASURES)}, got {measure!r}")
    if measure != "mean_return" and all(np.isnan(series[measure]).all() for series in all_series):
        raise ValueError(
            f"measure={measure!r} has no values on {all_series[0].env}; learning_curve needs no evaluation"
        )


def _get_title(all_series: dict[str, Series]) -> str:
    return next((series.env for series in all_series.values()), "")


def _find_finite_range(samples: np.ndarray) -> tuple[float, float]:
    finite_samples = samples[np.isfinite(samples)]
    return (finite_samples.min(), finite_samples.max()) if len(finite_samples) else (-np.inf, np.inf)


def _bin_episodes(x: np.ndarray, values: np.ndarray, checkpoints: np.ndarray | None) -> Curve:
    """Average a run's episodes between `checkpoints`, or without any in at most `MAX_BINS` geometric bins."""
    episode_count = len(values)
    if checkpoints is not None and episode_count:
        extra_count = len(checkpoints) if x[-1] > 1.05 * checkpoints[-1] else 0
        edges = [*checkpoints, *np.linspace(checkpoints[-1], x[-1], extra_count)]
        bin_ends = np.setdiff1d(x.searchsorted(edges, "right"), [0])
    elif episode_count <= MAX_BINS:
        bin_ends = np.arange(1, episode_count + 1)
    else:
        bin_ends = np.unique(np.geomspace(1, episode_count, MAX_BINS).round().astype(int))
    return Curve(x[bin_ends - 1], np.diff(np.cumsum(values)[bin_ends - 1], prepend=0) / np.diff(bin_ends, prepend=0))


def _build_curves(
    all_series: dict[str, Series], x: str, measure: str, shows_percentiles: bool = False
) -> dict[str, Curve]:
    """With `shows_percentiles`, an interval spans the 5th to the 95th percentile of the seeds."""
    curves = {}
    for label, series in all_series.items():
        samples = _read_samples(series, measure)
        if shows_percentiles:
            estimates = np.vstack([samples.mean(axis=0), *np.percentile(samples, [5, 95], axis=0)])
            label = f"{label}, with 90% of {len(samples):,} seeds"
        else:
            estimates = estimate_measure(measure, samples)
        curves[label] = Curve(
            x=series[x].mean(axis=0),
            y=estimates[0],
            interval=estimates[1:],
            sample_range=_find_finite_range(samples),
            seed_count=None if shows_percentiles else len(samples),
            style_keys=(series.config_digest, series.evaluation_env),
        )
    return curves


def _read_samples(series: Series, measure: str) -> np.ndarray:
    """Return a measure, or the mean episode "length", as `[seed, checkpoint]`."""
    if measure == "length":
        steps, episodes = (np.diff(series[name], prepend=0) for name in ("steps", "episodes"))
        samples = np.divide(steps, episodes, out=np.full_like(steps, np.nan), where=episodes > 0)
    else:
        samples = series[measure].astype(float)
    if measure in ("length", "mean_return"):
        # Where a seed finished no episode since the previous checkpoint, use the value of its episode in progress.
        for column in reversed(range(samples.shape[1] - 1)):
            samples[:, column] = np.where(np.isnan(samples[:, column]), samples[:, column + 1], samples[:, column])
    return samples
