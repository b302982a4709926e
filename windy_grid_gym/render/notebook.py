"""HTML for notebooks. Styles are inline and set both text and background colors, so they work in any theme."""

import base64
import io
from collections.abc import Mapping
from html import escape

import numpy as np

from windy_grid_gym.render import sprites, text
from windy_grid_gym.render.image import WorldImage
from windy_grid_gym.render.renderable import RenderableWorld

CELL_STYLE = (
    f"border:1px solid {sprites.GRID_LINE};text-align:center;min-width:2.6em;height:2.6em;padding:0 0.25em;"
    "line-height:1.2"
)
PROPERTY_STYLE = "text-align:left;padding:0.2em 0.6em"
CAPTION_STYLE = "caption-side:top;text-align:left;font-weight:bold"


def render_png(world: RenderableWorld) -> bytes:
    buffer = io.BytesIO()
    WorldImage(world, zoom=0.6).draw_image(None).save(buffer, "png")
    return buffer.getvalue()


def render_world_html(world: RenderableWorld, title: str, properties: Mapping[str, object]) -> str:
    data_url = f"data:image/png;base64,{base64.b64encode(render_png(world)).decode()}"
    return join_horizontally(
        f'<img alt="the map" style="max-width:100%" src="{data_url}"/>', render_table_html(title, properties)
    )


def join_horizontally(*elements: str) -> str:
    return f'<div style="display:flex;flex-wrap:wrap;gap:1.5em;align-items:flex-start">{"".join(elements)}</div>'


def render_table_html(title: str, properties: Mapping[str, object]) -> str:
    rows = [
        f'<tr><th style="{PROPERTY_STYLE}">{escape(key.replace("_", " "))}</th>'
        f'<td style="{PROPERTY_STYLE}">{escape(f"{value:.6g}" if isinstance(value, float) else str(value))}</td></tr>'
        for key, value in properties.items()
    ]
    return _format_table(title, rows)


def render_values_html(world: RenderableWorld, values: np.ndarray, is_optimal: np.ndarray) -> str:
    """Return a heat map of `values[state]` in phase 0, with an arrow for each `is_optimal[state, action]`."""
    model, arrays = world.model, world.arrays
    rows, cols = text.get_viewport(world, model.get_cell(model.starts[0]), text.MAX_VALUES_VIEWPORT)
    states = np.add.outer(np.multiply(rows, model.width), cols)
    visible_values = values[states[model.is_decision_state[states]]]
    digits = text.choose_decimals(visible_values)
    finite_values = visible_values[np.isfinite(visible_values)]
    low, high = finite_values.min(initial=np.inf), finite_values.max(initial=-np.inf)

    def render_cell(state: int) -> str:
        symbol = chr(arrays.symbols[0][model.get_cell(state)])
        if not model.is_decision_state[state]:
            fill = sprites.get_tile_style(symbol, arrays.effects.get(symbol), arrays.step).fill
            color = sprites.FOREGROUND if fill == sprites.PORTAL else sprites.BACKGROUND
            return f'<td style="{CELL_STYLE};background:{fill};color:{color}"><b>{escape(symbol.strip("#"))}</b></td>'
        arrows = "".join(text.ARROWS[model.moves[action]] for action in np.flatnonzero(is_optimal[state]))
        action_label = "any" if is_optimal[state].all() else arrows
        label = action_label if text.is_action_dependent(world, model.get_cell(state)) else escape(symbol)
        fraction = max(0, (values[state] - low) / (high - low)) if high > low else 0
        colors = f"background:rgb{sprites.tint_color(sprites.WIND, 0.7 * fraction)};color:{sprites.FOREGROUND}"
        return f'<td style="{CELL_STYLE};{colors}">{values[state]:z.{digits}f}<br/>{label}</td>'

    html_rows = [f"<tr>{''.join(map(render_cell, row))}</tr>" for row in states.tolist()]
    if arrays.wind.any():
        wind_cells = "".join(f'<td style="text-align:center">{arrays.wind[0, col]}</td>' for col in cols)
        html_rows.append(f"<tr>{wind_cells}<td>wind</td></tr>")
    phase_caption = f"phase 0 of {model.phase_count}" if model.phase_count > 1 else ""
    return _format_table(", ".join(filter(None, [text.describe_viewport(world, rows, cols), phase_caption])), html_rows)


def _format_table(title: str, rows: list[str]) -> str:
    caption = f'<caption style="{CAPTION_STYLE}">{escape(title)}</caption>' if title else ""
    # The classes stop MathJax from typesetting dollar signs in a world's name.
    attributes = 'class="tex2jax_ignore mathjax_ignore" style="border-collapse:collapse"'
    return f"<table {attributes}>{caption}{''.join(rows)}</table>"
