"""The tables and notes about one env's series, as the terminal, a notebook and the report show them."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

from windy_agents.core.formatting import format_interval, format_keywords, format_percentage, format_setting
from windy_agents.experiments.series import TRAINING_ENV_LABEL, Series, group_series
from windy_agents.experiments.statistics import compare_series, summarize_series

MAX_PAIRED_SERIES = 5  # up to this many are all compared with one another; more are compared with the best
MAX_SETTINGS_COLUMNS = 6
MEASURE_NAMES = frozendict(
    regret="final regret",
    start_value="final return",
    goal_probability="goal probability",
    learning_return="return while learning",
)


class Table(NamedTuple):
    title: str
    rows: list[dict[str, str]]


def build_summary_tables(env_series: list[Series]) -> list[Table]:
    """Build a table of final policies for each evaluation env, and one of the training."""
    summaries = {series: summarize_series(series) for series in env_series}
    tables = [
        Table(
            _add_env_label("Final greedy policy", label),
            [_format_policy_row(series, summaries[series], group) for series in group],
        )
        for label, group in group_series(env_series, "evaluation_env").items()
        if any(series.is_evaluated for series in group)
    ]
    learning_rows = [
        _format_learning_row(series, summaries[series]) for series in env_series if not series.evaluation_index
    ]
    return [*tables, Table("While learning", learning_rows)]


def build_comparison_tables(env_series: list[Series]) -> list[Table]:
    """Build a table of pairwise comparisons for each evaluation env."""
    tables = []
    for label, group in group_series(env_series, "evaluation_env").items():
        if len(finished := [series for series in group if len(series.seeds)]) < 2:
            continue
        main_measure = finished[0].main_measure
        measures = [main_measure, "goal_probability", *(() if finished[0].evaluation_index else ["learning_return"])]
        ranked = sorted(
            (series for series in finished if len(series.get_final_samples(main_measure))),
            key=lambda series: series.get_final_samples(main_measure).mean(),
            reverse=main_measure != "regret",
        )
        is_small = len(ranked) <= MAX_PAIRED_SERIES
        rows = [
            _format_comparison_row(first, second, measure)
            for first, second in (combinations(ranked, 2) if is_small else ((ranked[0], other) for other in ranked[1:]))
            for measure in dict.fromkeys(measures)
            if len(first.get_final_samples(measure)) and len(second.get_final_samples(measure))
        ]
        tables += [Table(_add_env_label("Comparisons", label), rows)] if rows else []
    return tables


def build_settings_table(env_series: list[Series]) -> list[list[str]]:
    """Build rows of cells, with a column for each series, or a row for each if there are many."""
    settings = {series.label: _collect_settings(series.record) for series in env_series}
    names = list(dict.fromkeys(name for values in settings.values() for name in values))
    rows = [["agent", *names]]
    rows += [
        [label, *(format_setting(values[name]) if name in values else "" for name in names)]
        for label, values in settings.items()
    ]
    return rows if len(settings) > MAX_SETTINGS_COLUMNS else [list(row) for row in zip(*rows, strict=True)]


def list_notes(env_series: list[Series]) -> Iterator[str]:
    """Yield sentences on how the policies were evaluated."""
    groups = group_series((series for series in env_series if len(series.seeds)), "evaluation_env")
    for label, group in groups.items():
        prefix = f"{label}: " if len(groups) > 1 else ""
        yield from (prefix + note for note in _list_evaluation_notes(group))


def _list_evaluation_notes(group: list[Series]) -> Iterator[str]:
    first = group[0]
    record = first.record
    if not first.is_evaluated:
        yield f"Not evaluated: {record['not_exact_reason'] or 'no run has a policy'}."
        return
    location = "the training env"
    if other_env := record.get("graded_on"):
        changes = {
            key: value for key, value in other_env["env_kwargs"].items() if record["env_kwargs"].get(key) != value
        }
        location = other_env["env"] + (f" with {format_keywords(changes)}" if changes else "")
    limit = "without a time limit" if first.horizon == math.inf else f"within the time limit of {first.horizon:,} steps"
    yield f"Evaluated on {location}, {limit}."
    if not first.has_optimum:
        yield (
            f"This env has no exact model, so there is no regret. Each return is the mean of "
            f"{record['evaluation_episodes']:,} sampled episodes."
        )
    elif sampled_labels := [series.label for series in group if not series["exact"][:, -1].all()]:
        yield f"Estimated from sampled episodes: {', '.join(sampled_labels)}."
    if first.limit_binds:
        yield (
            f"The time limit binds: the optimum, {first['optimal_value'][0, -1]:.6g}, needs a policy that knows the "
            f"remaining time, and solve's policy earns {first['stationary_value'][0, -1]:.6g}."
        )
    if "evaluations" not in record and first.horizon < math.inf:
        yield "These results have format 2: their regret is against solve's policy, which a time limit can make lower."


def _add_env_label(title: str, evaluation_env: str) -> str:
    return title if evaluation_env == TRAINING_ENV_LABEL else f"{title}, on {evaluation_env}"


def _get_estimate(summary: dict[str, Any], name: str) -> tuple[float, float, float]:
    return summary[name], summary[f"{name}_low"], summary[f"{name}_high"]


def _format_policy_row(series: Series, summary: dict[str, Any], group: list[Series]) -> dict[str, str]:
    def format_estimate(name: str) -> str:
        return format_interval(*_get_estimate(summary, name))

    def format_proportion(name: str) -> str:
        return format_percentage(*_get_estimate(summary, name))

    row = {"agent": series.label, "return": format_estimate("start_value_mean")}
    if not any(other.has_optimum for other in group):
        return row | {"return IQM": format_estimate("start_value_iqm")}
    row |= {"regret": format_estimate("regret_mean"), "regret IQM": format_estimate("regret_iqm")}
    row["optimal"] = format_proportion("share_optimal")
    if any(other.limit_binds for other in group):
        row["matches solve"] = format_proportion("share_matching_solver")
    row["goal probability"] = format_proportion("goal_probability")
    for unit in ("steps", "seconds"):
        row[f"{unit} to 2%"] = format_estimate(f"median_{unit}_to_2_percent").replace("inf", "never")
    return row


def _format_learning_row(series: Series, summary: dict[str, Any]) -> dict[str, str]:
    return {
        "agent": series.label,
        "seeds": f"{summary['seeds']:,}" + (f", {summary['failed']:,} failed" if summary["failed"] else ""),
        "return while learning": format_interval(*_get_estimate(summary, "learning_return")),
        "steps": format_interval(*_get_estimate(summary, "steps")),
        "seconds": format_interval(*_get_estimate(summary, "seconds")),
    }


def _format_comparison_row(first: Series, second: Series, measure: str) -> dict[str, str]:
    comparison = compare_series(first, second, measure)
    name = MEASURE_NAMES[measure]
    direction = "lower" if measure == "regret" else "higher"
    verdict = "no clear difference"
    if comparison.low > 0 or comparison.high < 0:
        better = first if (comparison.difference < 0) == (measure == "regret") else second
        verdict = f"{better.label} has the {direction} {name}"
    return {
        "first against second": f"{first.label} against {second.label}",
        "measure": f"{name} ({direction} is better)",
        "first minus second": format_interval(*comparison[:3]),
        "probability that the first is better": format_percentage(*comparison[3:]),
        "verdict": verdict,
    }


def _collect_settings(record: dict[str, Any]) -> dict[str, Any]:
    observation = record.get("observation") or record["env_kwargs"].get("observation")
    settings = ({"observation": observation} if observation else {}) | record["settings"]
    if network_init := record.get("network_init"):
        weights = "the same initial weights for every seed" if network_init == "module" else "called for each seed"
        settings["network"] = f"a {network_init}: {weights}"
    return settings
