"""Print results and write figures."""

import csv
import io
import json
import math
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import gymnasium as gym
import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
lazy from matplotlib.figure import Figure
lazy from PIL.Image import Image

from windy_agents.core.formatting import escape_formula
from windy_grid_gym.file_writing import atomic_write
from windy_grid_gym.render.text import ARROWS, render_text
from windy_grid_gym.worlds.world import World
lazy from windy_grid_gym.evaluation.goal_avoidance import why_goals_are_avoided


def print_line(line: object) -> None:
    """Print, with backslash escapes for characters that the encoding of stdout lacks."""
    print(_escape_unencodable(str(line)))


def print_policy(world: World, policy: np.ndarray, phase: int = 0) -> None:
    """Print the policy as arrows on the map, or as ASCII if the encoding of stdout has no arrows."""
    arrows = "".join(ARROWS.values())
    text = render_text(world, policy=policy, phase=phase)
    if _escape_unencodable(arrows) != arrows:
        text = text.translate(str.maketrans(arrows, "^v<>7913o"))
        if world.moves >= 8:
            text += "7 9 1 3: diagonals, as on a number pad\n"
        if world.moves in (5, 9):
            text += "o: stay\n"
    print_line(text)


def _escape_unencodable(line: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return line.encode(encoding, "backslashreplace").decode(encoding)


def print_json(result: object) -> None:
    """Print strict JSON: infinities become "inf" and "-inf", and NaN becomes null."""

    def to_strict_json(item: object) -> object:
        item = item.tolist() if isinstance(item, np.ndarray | np.generic) else item
        if isinstance(item, dict):
            return {key: to_strict_json(value) for key, value in item.items()}
        if isinstance(item, list | tuple):
            return [to_strict_json(value) for value in item]
        if isinstance(item, float) and not math.isfinite(item):
            return None if math.isnan(item) else str(item)
        return item

    print(json.dumps(to_strict_json(result), default=vars))


def print_csv(rows: list[dict[str, object]]) -> None:
    """Print rows with equal keys. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer = csv.writer(buffer := io.StringIO(), lineterminator="\n")
    writer.writerows([rows[0], *(map(escape_formula, row.values()) for row in rows)])
    print_line(buffer.getvalue().removesuffix("\n"))


def print_fields(fields: Mapping[str, object]) -> None:
    width = max(map(len, fields))
    for key, value in fields.items():
        print_line(f"{key.replace('_', ' '):{width}}  {f'{value:.8g}' if isinstance(value, float) else value}")


def print_table(title: str, rows: list[dict[str, str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in rows[0]:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(_escape_unencodable, row.values()))
    print_line(title)
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200).print(table)


def write_panels(path: Path, *panels: Callable[..., object]) -> None:
    """Write a figure with two columns of panels, each drawn by a function of `ax`."""
    row_count = math.ceil(len(panels) / 2)
    figure = Figure(figsize=(12.8, 4.8 * row_count), layout="constrained")
    for panel, ax in zip(panels, figure.subplots(row_count, 2).flat, strict=True):
        panel(ax=ax)
    save_figure(figure, path, dpi=110)


def write_image(path: Path, image: Image) -> None:
    """Write `image` without resampling, in the format of the suffix of `path`."""
    if path.suffix.lower() in ("", ".png"):
        with atomic_write(path) as file:
            return image.save(file, "png")
    figure = Figure(figsize=(image.width / 64, image.height / 64), dpi=64)
    figure.figimage(np.asarray(image))
    save_figure(figure, path, dpi=64)


def save_figure(figure: Figure, path: Path, dpi: int) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower() or "png", dpi=dpi)


def warn_of_avoided_goals(env: gym.Env) -> None:
    if reason := why_goals_are_avoided(env):
        print(f"windy-grid: {reason}", file=sys.stderr)
