"""Write the report of an experiment: CSV files, figures, and one self-contained HTML page."""

import base64
import csv
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import jinja2
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from windy_agents import plots
from windy_agents.core.formatting import escape_formula
from windy_agents.experiments import report_files, tables
from windy_agents.experiments.results import Results, to_scalar
from windy_agents.experiments.series import Series, group_series
from windy_agents.plots.axes import escape_mathtext
from windy_grid_gym import GridEnv
from windy_grid_gym.file_writing import atomic_write

MAX_DRAWN_POLICIES = 6  # for each env


class NamedFigure(NamedTuple):
    name: str
    caption: str
    figure: Figure


class Section(NamedTuple):
    title: str
    notes: list[str]
    tables: list[tables.Table]
    figures: Iterable[NamedFigure]


def write_report(results: Results, directory: Path) -> None:
    """Write the report into `directory`, replacing an earlier report there."""
    _write_tables(results, directory)
    _write_page(results, directory)


def _write_tables(results: Results, directory: Path) -> None:
    table = results.table
    columns = [
        map(escape_formula, column) if column.dtype == object else map(column.item, range(len(column)))
        for column in table.values()
    ]
    _write_csv(directory / "results.csv", table, zip(*columns, strict=True))
    summary = results.summary()
    summary_rows = ([escape_formula(to_scalar(value)) for value in row.values()] for row in summary)
    _write_csv(directory / "summary.csv", summary[0], summary_rows)


def _write_page(results: Results, directory: Path) -> None:
    sections, png_files = [], {}
    for number, section in enumerate(_build_sections(results), 1):
        images = []
        for name, caption, figure in section.figures:
            figure.savefig(
                png := io.BytesIO(), format="png", dpi=110, metadata={"Software": report_files.FIGURE_SOFTWARE}
            )
            png_files[re.sub(r"[^A-Za-z0-9.-]+", "-", f"{number}-{section.title[:40]}-{name[:60]}")] = png.getvalue()
            images.append((caption, base64.b64encode(png.getvalue()).decode()))
        sections.append((section, images))

    template = jinja2.Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"), autoescape=True)
    settings = {env: tables.build_settings_table(group) for env, group in group_series(results, "env").items()}
    page = template.render(sections=sections, failures=results.failures, settings=settings, record=results.record)
    for path in report_files.list_report_files(directory):
        if path.parent != directory:
            path.unlink()
    with atomic_write(directory / "report.html") as file:
        file.write(page.encode())
    for stem, content in png_files.items():
        if not (path := directory / "figures" / f"{stem}.png").exists():  # never replace a user's file
            with atomic_write(path) as file:
                file.write(content)


def _write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    with atomic_write(path) as file:
        writer = csv.writer(text := io.TextIOWrapper(file, "utf-8", newline=""))
        writer.writerow(map(escape_formula, header))
        writer.writerows(rows)
        text.detach()


def _build_sections(results: Results) -> Iterator[Section]:
    for base_env, group in group_series((series for series in results if len(series.seeds)), "base_env").items():
        if keywords := list(group[0].env_swept):
            yield Section(f"{base_env}, over {', '.join(keywords)}", [], [], _draw_sensitivities(group, keywords))
    for env, group in group_series(results, "env").items():
        env_tables = tables.build_summary_tables(group) + tables.build_comparison_tables(group)
        finished = [series for series in group if len(series.seeds)]
        yield Section(env, list(tables.list_notes(group)), env_tables, _draw_figures(finished) if finished else [])


def _create_axes() -> Axes:
    return Figure(figsize=(6.4, 4.2), layout="constrained").subplots()


def _draw_sensitivities(group: list[Series], names: Iterable[str]) -> Iterator[NamedFigure]:
    for number, name in enumerate(names, 1):
        figure = plots.sensitivity(group, name, ax=_create_axes())
        yield NamedFigure(f"sensitivity-{number}", f"At the last checkpoint, against {name}", figure)


def _draw_figures(group: list[Series]) -> Iterator[NamedFigure]:
    yield from _draw_sensitivities(group, group[0].swept)
    unit = group[0].record["unit"]
    figure = plots.learning_curve(group, x=unit, ax=_create_axes())
    yield NamedFigure("learning", f"Training episodes against {unit}", figure)
    if evaluated := [series for series in group if series.is_evaluated]:
        name = "regret" if all(series.has_optimum for series in evaluated) else "return"
        for x in (unit, "seconds"):
            figure = plots.regret_curve(evaluated, x=x, ax=_create_axes())
            yield NamedFigure(f"{name}-{x}", f"The greedy policy's {name} against {x}", figure)
        if name == "regret" and len(group_series(evaluated, "evaluation_env")) > 1:
            figure = plots.evaluation_curve(evaluated, measure="goal_probability", x=unit, ax=_create_axes())
            yield NamedFigure("goal", f"The greedy policy's goal probability against {unit}", figure)
    drawn = [series for series in group if series.policy is not None and series.world][:MAX_DRAWN_POLICIES]
    for name, plot in [("policy", plots.versus_optimal), ("path", plots.path)]:
        for number, series in enumerate(drawn, 1):
            env = GridEnv(series.world, series.record["env_kwargs"]["observation"])
            ax = _create_axes()
            figure = plot(env, series.policy, ax=ax)
            ax.set_title(f"{escape_mathtext(series.label)}: {ax.get_title()}")
            location = f" on {series.evaluation_env}" if "graded_on" in series.record else ""
            caption = f"Final {name} of {series.label}{location}, seed {series.seeds[0]}"
            yield NamedFigure(f"{name}-{number}-{series.label}", caption, figure)
