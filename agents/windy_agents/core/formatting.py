"""Format numbers, settings and labels as text."""

import math
import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass
from typing import Any


def format_number(number: float) -> str:
    """Format with about three significant digits, and the suffix k, M or G for a large number."""
    if math.isnan(number):
        return "-"
    for unit, size in [("G", 1e9), ("M", 1e6), ("k", 1e3)]:
        if 0.9995 * size <= abs(number) < math.inf:
            return f"{number / size:.3g}{unit}"
    return f"{number:.{3 if abs(number) >= 1 else 2}g}"


def format_compact(number: float) -> str:
    """Format in at most four characters where possible, for a label inside a map cell."""
    if abs(number) < 0.995:
        return "0" if abs(number) < 0.005 else f"{number:.2f}".rstrip("0").replace("0.", ".")
    if not abs(number) < 999.5:
        return format_number(number)
    return min((f"{number:.3g}", f"{number:.1f}", f"{number:.0f}"), key=lambda text: max(4, len(text)))


def format_interval(number: float, low: float, high: float) -> str:
    """Format an estimate with its interval, which is omitted if it is NaN or has no width."""
    has_width = low < high and not math.isclose(low, high, rel_tol=1e-9, abs_tol=1e-12)
    return format_number(number) + (f" ({format_number(low)} to {format_number(high)})" if has_width else "")


def format_percentage(proportion: float, low: float, high: float) -> str:
    """Format a proportion with its interval, in percent."""
    if math.isnan(proportion):
        return "-"
    text, low_text, high_text = (f"{round(100 * value, 1):.3g}" for value in (proportion, low, high))
    return f"{text}%" + (f" ({low_text} to {high_text})" if low < high else "")


def format_keywords(keywords: Mapping[str, Any]) -> str:
    """Format env keywords in the syntax of the command line, such as "size=32 layouts=900:920"."""

    def format_value(value: object) -> str:
        if isinstance(value, range) and value.step == 1:
            return f"{value.start}:{value.stop}"
        return textwrap.shorten(str(value), 200)

    return " ".join(f"{key}={format_value(value)}" for key, value in keywords.items())


def format_setting(value: object) -> str:
    """Format an agent's setting, either as the agent takes it or as an experiment's record stores it."""
    if isinstance(value, bool | None):
        return {True: "yes", False: "no", None: "none"}[value]
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
    if isinstance(value, list | tuple):
        return ", ".join(map(format_setting, value))
    fields = vars(value) if is_dataclass(value) else value
    if not isinstance(fields, dict):
        return str(value)
    if {"start", "end"} <= fields.keys():
        return _format_schedule(fields)
    text = ", ".join(f"{key} {format_setting(field)}" for key, field in fields.items())
    return text if fields is value else f"{type(value).__name__}({text})"


def _format_schedule(fields: Mapping[str, Any]) -> str:
    if fields["start"] == fields["end"]:
        return format_setting(fields["start"])
    endpoints = f"{format_setting(fields['start'])} to {format_setting(fields['end'])}"
    unit = fields.get("per", "step")
    if "decay" in fields:
        period = "an episode" if unit == "episode" else "a step"
        return endpoints + (f", times {fields['decay']:.10g} {period}" if fields["decay"] else ", exponentially")
    if fields.get("steps"):
        return f"{endpoints}, in a line over {fields['steps']:,} {unit}s"
    share = fields.get("share", 1)
    return f"{endpoints}, in a line" + (f" over {share:.0%} of the budget" if share != 1 else "")


def number_duplicates(labels: Iterable[str]) -> list[str]:
    """Make `labels` unique by appending " (2)", " (3)" and so on to repeated ones."""
    unique_labels: list[str] = []
    for label in labels:
        candidate, number = label, 1
        while candidate in unique_labels:
            number += 1
            candidate = f"{label} ({number})"
        unique_labels.append(candidate)
    return unique_labels


def escape_formula(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value
