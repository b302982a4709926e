"""The HTML representation of `Results` in a notebook."""

from collections.abc import Iterable
from html import escape

from windy_agents.experiments.series import Series, group_series
from windy_agents.experiments.tables import build_summary_tables

MAX_SERIES = 60


def render_results_html(all_series: list[Series]) -> str:
    """Render the summary tables of the first `MAX_SERIES` series."""
    tables = "".join(
        _render_table(f"{env}: {title}", rows)
        for env, group in group_series(all_series[:MAX_SERIES], "env").items()
        for title, rows in build_summary_tables(group)
    )
    omitted_count = len(all_series) - MAX_SERIES
    return tables + (f"<p>and {omitted_count:,} more in summary()</p>" if omitted_count > 0 else "")


def _render_table(caption: str, rows: list[dict[str, str]]) -> str:
    body = _render_row("th", rows[0]) + "".join(_render_row("td", row.values()) for row in rows)
    return (
        '<table class="tex2jax_ignore mathjax_ignore" style="margin-left: 0">'
        f'<caption style="caption-side: top; text-align: left"><b>{escape(caption)}</b></caption>{body}</table>'
    )


def _render_row(tag: str, cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
