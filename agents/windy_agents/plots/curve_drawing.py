"""Draw curves with their intervals, on axes whose scales and limits follow the data."""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from windy_agents.plots.axes import COLORS, add_legend, ensure_axes, escape_mathtext
from windy_agents.plots.ticks import format_ticks

MEASURE_LABELS = frozendict(
    mean_return="return while learning",
    regret="regret of the greedy policy",
    length="steps in an episode",
    learning_return="return at the end of learning",
    start_value="return of the greedy policy",
    goal_probability="goal probability of the greedy policy",
)
LINE_STYLES = ("-", "--", "-.", ":")
MIN_SEEDS_FOR_BANDS = 5  # with fewer, t intervals are so wide that the bands of several curves fill the axes
MAX_ERROR_BARS = 8  # for each curve
MAX_MARKERS = 12


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    interval: np.ndarray | None = None  # [low, high] at each x
    sample_range: tuple[float, float] = (-np.inf, np.inf)  # the interval widens the y axis only this far
    seed_count: int | None = None  # of a confidence interval
    style_keys: tuple[str, str] | None = None  # select the color and the line style


def draw_curves(
    curves: dict[str, Curve], x_label: str, measure: str, title: str, ax: Axes | None, log_x: bool = False
) -> Figure:
    """Draw `curves`, which are by label. `measure` selects the label and the scale of the y axis."""
    axes = ensure_axes(ax)
    lines = []
    for index, (curve, (color, line_style)) in enumerate(zip(curves.values(), _choose_styles(curves), strict=True)):
        marker = "o" if len(curve.x) <= MAX_MARKERS else ""
        lines += axes.plot(curve.x, curve.y, line_style, color=color, marker=marker, markersize=4)
        _draw_interval(axes, curve, color, index, len(curves))

    numeric_xs = [curve.x for curve in curves.values() if len(curve.x) and curve.x.dtype.kind in "if"]
    if numeric_xs and min(x[0] for x in numeric_xs) > 0 and (log_x or _spans_magnitudes(numeric_xs)):
        axes.set_xscale("log")
    _scale_y_axis(axes, np.concatenate([curve.y for curve in curves.values()]), measure)
    format_ticks(axes.yaxis)
    if numeric_xs:
        format_ticks(axes.xaxis)
    elif sum(len(label.get_text()) + 2 for label in axes.get_xticklabels()) > 40:
        axes.tick_params(axis="x", labelrotation=30, labelrotation_mode="xtick")
    axes.set(xlabel=escape_mathtext(x_label), ylabel=MEASURE_LABELS.get(measure, measure), title=escape_mathtext(title))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    position: dict[str, Any] = {}
    if len(lines) > 5:
        position = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    elif any(_uses_error_bars(curve, len(curves)) for curve in curves.values()):  # the bars leave no free area
        position = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4.5, "ncols": 2}
    add_legend(axes, lines, list(curves), handlelength=3.5, **position)
    return axes.figure


def _choose_styles(curves: dict[str, Curve]) -> list[tuple[str, str]]:
    """Return each curve's color and line style. With several evaluation envs, those identify the agent and the env."""
    keys = [curve.style_keys for curve in curves.values() if curve.style_keys]
    agents, envs = (list(dict.fromkeys(key[part] for key in keys)) for part in (0, 1))
    indices = [(index, index) for index in range(len(curves))]
    if len(envs) > 1 and len(keys) == len(curves):
        indices = [(agents.index(agent), envs.index(env)) for agent, env in keys]
    return [(COLORS[color % len(COLORS)], LINE_STYLES[style % len(LINE_STYLES)]) for color, style in indices]


def _uses_error_bars(curve: Curve, curve_count: int) -> bool:
    return curve_count > 1 and curve.seed_count is not None and curve.seed_count < MIN_SEEDS_FOR_BANDS


def _draw_interval(ax: Any, curve: Curve, color: str, curve_index: int, curve_count: int) -> None:
    if curve.interval is None:
        return
    data_limits = ax.dataLim.frozen()
    if _uses_error_bars(curve, curve_count):
        # Each curve has its bars at different checkpoints, so that they do not cover one another.
        indices = np.flatnonzero(curve.interval[0] < curve.interval[1])[::-1]
        stride = max(1, math.ceil(len(indices) / MAX_ERROR_BARS))
        indices = indices[curve_index % stride :: stride]
        ax.vlines(curve.x[indices], *curve.interval[:, indices], color=color, alpha=0.4, linewidth=1)
        ax.scatter(np.tile(curve.x[indices], 2), curve.interval[:, indices].ravel(), 30, color, marker="_", alpha=0.6)
    else:
        alpha = np.clip(0.3 / curve_count, 0.05, 0.18)  # overlapping bands must not hide the lines
        ax.fill_between(curve.x, *curve.interval, color=color, alpha=alpha, linewidth=0)
    # An interval can be far wider than the samples, and would flatten the lines if it set the limits.
    ax.dataLim.set_points(data_limits.get_points())
    visible_limits = curve.interval.clip(*curve.sample_range)[np.isfinite(curve.interval)]
    ax.update_datalim(np.column_stack([np.ones_like(visible_limits), visible_limits]), updatex=False)


def _spans_magnitudes(xs: list[np.ndarray]) -> bool:
    """Return whether a curve's points are spaced geometrically, or the curves end at very different x."""
    is_geometric = any(len(x) > 2 and x[1] < 20 * x[0] and x[-1] - x[-2] > 8 * (x[1] - x[0]) > 0 for x in xs)
    return is_geometric or max(x[-1] for x in xs) > 8 * min(x[-1] for x in xs)


def _scale_y_axis(ax: Any, values: np.ndarray, measure: str) -> None:
    """Use a symmetric log scale where early values are much larger than the final differences."""
    magnitudes = np.abs(values[np.isfinite(values)])
    linear_threshold = 1.0
    if measure == "regret":
        linear_threshold = 10.0 ** min(0, np.floor(np.log10(magnitudes.max(initial=0) or 1)) - 2)
    if (
        measure in MEASURE_LABELS
        and len(magnitudes)
        and magnitudes.max() > 30 * max(linear_threshold, magnitudes.min())
    ):
        ax.set_yscale("symlog", linthresh=linear_threshold)
    ax.autoscale_view()
    if measure == "regret" or (measure == "length" and ax.get_yscale() == "linear"):
        ax.set_ylim(bottom=-0.05 * linear_threshold)
