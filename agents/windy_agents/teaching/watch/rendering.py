"""Render recorded training as a self-contained HTML page."""

import base64
import html
import io
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from windy_agents.core.formatting import format_setting
from windy_agents.plots.tile_labels import list_tile_labels, mask_action_dependent_cells
from windy_agents.teaching.watch.learning_curve import compute_learning_curve
from windy_agents.teaching.watch.recording import AgentRecording
from windy_grid_gym import World
from windy_grid_gym.file_writing import atomic_write
from windy_grid_gym.render.image import draw_board

# The Okabe-Ito palette, with a distinct dash pattern for each color.
LINE_STYLES = [
    ("#0072b2", []), ("#d55e00", [9, 4]), ("#009e73", [3, 3]),
    ("#cc79a7", [12, 3, 3, 3]), ("#000000", [16, 5]), ("#e69f00", [6, 6]),
]  # fmt: skip


class Page:
    """A self-contained HTML page, which displays inline in a notebook.

    Attributes:
        html: The page's source.
    """

    def __init__(self, source: str) -> None:
        self.html = source

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page atomically.

        Args:
            path: The file to create or replace.

        Raises:
            OSError: If the file cannot be written.
        """
        with atomic_write(path) as file:
            file.write(self.html.encode())

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 700px; border: 1px solid #d9dde3; border-radius: 6px"
        attributes = 'title="Training replay" sandbox="allow-scripts allow-forms" allow="fullscreen"'
        return f'<div><iframe {attributes} style="{style}" srcdoc="{html.escape(self.html)}"></iframe></div>'

    def __repr__(self) -> str:
        return f"<Page of {len(self.html.encode()) / 1e3:,.0f} kB; save() writes it>"


def render_page(labels: Sequence[str], frame_steps: list[int], recordings: Sequence[AgentRecording]) -> Page:
    """Fill watch.html with the recordings, as JSON, and with watch.js."""
    grid, sampling = recordings[0].grid, recordings[0].sampling
    data = _serialize_world(grid.world) | {
        "frameSteps": frame_steps,
        "curve": compute_learning_curve(recordings),
        "actionNames": grid.get_action_meanings(),
        "colorRange": _compute_color_range(recordings),
        "sampledCells": sampling.cells.tolist(),
        "stride": sampling.stride,
        "valuesPerCell": sampling.values_per_cell,
        "agents": list(map(_serialize_agent, labels, recordings, LINE_STYLES, strict=False)),
    }
    environment = jinja2.Environment(autoescape=True, loader=jinja2.FileSystemLoader(Path(__file__).parent))
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    return Page(environment.get_template("watch.html").render(data=data))


def _compute_color_range(recordings: Sequence[AgentRecording]) -> tuple[float, float]:
    """Span the final state values. Including very bad actions, such as a cliff's, would compress all the others."""
    values = [
        item.task.query_policy(item.agent.action_values)[item.task.is_decision_row].max(axis=1) for item in recordings
    ]
    low, high = np.percentile(np.hstack(values), [3, 100]).tolist()
    return low - (0.15 * (high - low) * (low < 0) if high > low else 1), high


def _serialize_agent(label: str, recording: AgentRecording, line_style: tuple[str, list[int]]) -> dict[str, Any]:
    settings = {"seed": recording.agent.seed, **recording.agent.settings}
    return {
        "label": label,
        "settings": "; ".join(f"{name} {format_setting(value)}" for name, value in settings.items()),
        "frames": recording.frames,
        "paths": [{"caption": caption, "cells": cells} for caption, cells in recording.paths],
        "valueBuffer": base64.b64encode(recording.value_buffer).decode(),
        "hasCoverage": recording.coverage is not None,
        "color": line_style[0],
        "dashes": line_style[1],
    }


def _serialize_world(world: World) -> dict[str, Any]:
    model, phases, cell_strides = world.model, np.arange(world.model.phase_count), (world.width, 1)
    cell_pixels = int(np.clip(1280 // max(world.height, world.width), 1, 128))
    draw_board(world, cell_pixels, arrows=False).quantize(64).save(png := io.BytesIO(), "png")
    patrols = [  # For each phase: the cell, and the row and column offsets of the next move.
        np.c_[
            patrol.get_position(phases) @ cell_strides, patrol.get_position(phases, 1) - patrol.get_position(phases)
        ].tolist()
        for patrol in world.patrols
    ]
    return {
        "title": world.name or "Training replay",
        "background": f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}",
        "height": world.height,
        "width": world.width,
        "cellCount": model.cell_count,
        "moves": model.moves,
        "wind": world.wind,
        "rowWind": world.row_wind,
        "patrols": patrols,
        "patrolRoutes": [(np.array(patrol.route) @ cell_strides).tolist() for patrol in world.patrols],
        "goals": np.flatnonzero(model.is_goal_state[: model.cell_count])[:100].tolist(),
        "tileLabels": list_tile_labels(world),
        "forcedCells": np.flatnonzero(
            model.is_decision_state[: model.cell_count] & ~mask_action_dependent_cells(world)
        )[:1000].tolist(),
    }
