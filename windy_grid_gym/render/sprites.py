"""Colors and sprites. The colors are from Okabe and Ito's palette, and each object also has a distinct shape."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from windy_grid_gym.mdp.world_arrays import TileEffect

BACKGROUND = "#ffffff"
FOREGROUND = "#1f2733"
GRID_LINE = "#c9ced6"
WALL = "#3d4654"
AGENT = "#0072b2"
TRAIL = "#5ea3cc"
GOAL = "#009e73"
HAZARD = "#d55e00"
CLIFF_HATCH = "#8f3f00"
PATROL = "#e69f00"
ROUTE = "#f7dfab"
WIND = "#56b4e9"
CHEVRON = "#6f9fbd"
JUMP = "#9c3f76"
PORTAL = "#ebc9dc"
BONUS_TILE = "#f0e442"
PENALTY_TILE = "#d9bfa0"
WIND_BY_DIRECTION = frozendict(up=WIND, down="#8c7ae6", right="#2fbf9b", left="#e0709b")
FILL_COLORS = frozendict({"S": "#fff3c4", "#": WALL, "G": GOAL, "H": HAZARD, "C": HAZARD})

MIN_DETAIL_SIZE = 10  # pixels; a smaller cell is a solid color
MIN_CHEVRON_SIZE = 20  # pixels; a smaller cell also shows the wind's direction by color
MAX_DISPLAYED_WIND = 3
SUPERSAMPLING = 4


@cache
def load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(max(size, 1))


class TileStyle(NamedTuple):
    symbol: str
    fill: str | None  # None if the wind determines the color
    corner_label: str = ""  # the label in the top left corner
    center_label: str = ""  # the label in the center
    is_open: bool = False


def get_tile_style(symbol: str, effect: TileEffect | None, step_reward: float) -> TileStyle:
    if effect is None or symbol in FILL_COLORS:
        return TileStyle(
            symbol, FILL_COLORS.get(symbol), "S" if symbol == "S" else "", "G" if symbol == "G" else "", symbol in ".S"
        )
    reward_label = "" if effect.reward is None else f"{effect.reward:+.3g}" if effect.reward else "0"
    if effect.ends:
        return TileStyle(symbol, GOAL if effect.ends == "goal" else HAZARD, "", reward_label or symbol)
    if effect.jump:
        return TileStyle(symbol, PORTAL, f"{symbol} {reward_label}")
    if effect.reward is None or effect.reward == step_reward:
        return TileStyle(symbol, None, symbol, is_open=True)
    return TileStyle(symbol, BONUS_TILE if effect.reward > step_reward else PENALTY_TILE, reward_label, is_open=True)


def tint_color(color: str, fraction: float) -> tuple[int, ...]:
    """Interpolate from white, at `fraction` 0, to `color`, at 1."""
    return tuple(round(255 + fraction * (channel - 255)) for channel in ImageColor.getrgb(color))


@lru_cache(1024)
def draw_tile(size: int, style: TileStyle, wind_up: int, wind_right: int, show_arrows: bool) -> np.ndarray:
    """Return the `[size, size, 3]` pixels of one cell."""
    solid_color = _get_solid_color(style, wind_up, wind_right)
    if size < MIN_DETAIL_SIZE:
        return np.full((size, size, 3), solid_color, np.uint8)
    side = size * SUPERSAMPLING
    wind_color = _tint_wind(WIND, max(abs(wind_up), abs(wind_right))) if size >= MIN_CHEVRON_SIZE else solid_color
    image = Image.new("RGB", (side, side), style.fill or wind_color)
    draw = ImageDraw.Draw(image)
    if style.is_open and show_arrows:
        offset = np.array([0.2 if wind_up and wind_right else 0, 0])  # two winds are drawn side by side
        _draw_chevrons(draw, side, 0.5 - offset, np.array([0, -1]), wind_up)
        _draw_chevrons(draw, side, 0.5 + offset, np.array([1, 0]), wind_right)
    if style.symbol == "H":
        draw.ellipse(_scale_points(side, (0.2, 0.2), (0.8, 0.8)), FOREGROUND)
    elif style.symbol == "C":
        for shift in np.arange(-1, 1, 0.25):
            draw.line(_scale_points(side, (shift - 0.1, 1.1), (shift + 1.1, -0.1)), CLIFF_HATCH, round(0.04 * side))
    if style.center_label:
        font = load_font(int(min(0.55, 1.1 / len(style.center_label)) * side))
        draw.text((side / 2, side / 2), style.center_label, BACKGROUND, font, "mm")
    if style.corner_label:
        scale = 0.34 if len(style.corner_label) == 1 else min(0.26, 1.6 / len(style.corner_label))
        draw.text((0.06 * side, 0.19 * side), style.corner_label, FOREGROUND, load_font(int(scale * side)), "lm")
    pixels = np.array(image.reduce(SUPERSAMPLING))
    pixels[-1] = pixels[:, -1] = ImageColor.getrgb(GRID_LINE)
    return pixels


@cache
def draw_agent(size: int) -> Image.Image:
    side = size * SUPERSAMPLING
    image = Image.new("RGBA", (side, side))
    bounds = _scale_points(side, (0.22, 0.22), (0.78, 0.78))
    ImageDraw.Draw(image).ellipse(bounds, AGENT, BACKGROUND, round(0.04 * side))
    return image.reduce(SUPERSAMPLING)


@cache
def draw_patrol(size: int, row_step: int, col_step: int) -> Image.Image:
    """Return an arrowhead in the direction of the patrol's next move, or a diamond if it is stationary."""
    forward, normal = np.array([col_step, row_step]), np.array([row_step, col_step])
    arrowhead = [0.42 * forward, -0.34 * forward + 0.38 * normal, -0.16 * forward, -0.34 * forward - 0.38 * normal]
    vertices = np.array(arrowhead if forward.any() else [(0, 0.42), (0.42, 0), (0, -0.42), (-0.42, 0)])
    side = size * SUPERSAMPLING
    image = Image.new("RGBA", (side, side))
    ImageDraw.Draw(image).polygon(_scale_points(side, *(0.5 + vertices)), PATROL, FOREGROUND, round(0.025 * side))
    return image.reduce(SUPERSAMPLING)


def _draw_chevrons(draw: ImageDraw.ImageDraw, side: int, center: np.ndarray, axis: np.ndarray, strength: int) -> None:
    """Draw one chevron for each unit of wind `strength` along `axis`."""
    direction = axis * np.sign(strength)
    count = min(abs(strength), MAX_DISPLAYED_WIND)
    for index in range(count):
        tip = center + direction * (0.05 + 0.13 * (index - (count - 1) / 2))
        first_end, last_end = (tip - 0.1 * direction + 0.12 * sign * direction[::-1] for sign in (-1, 1))
        draw.line(_scale_points(side, first_end, tip, last_end), CHEVRON, round(0.035 * side), "curve")


def _get_solid_color(style: TileStyle, wind_up: int, wind_right: int) -> tuple[int, ...]:
    """Return a color that distinguishes holes from cliffs, and encodes the wind's direction and strength."""
    if style.fill:
        return ImageColor.getrgb(CLIFF_HATCH if style.symbol == "C" else style.fill)
    vertical = _tint_wind(WIND_BY_DIRECTION["up" if wind_up > 0 else "down"], wind_up)
    horizontal = _tint_wind(WIND_BY_DIRECTION["right" if wind_right > 0 else "left"], wind_right)
    return tuple((np.add(vertical, horizontal) - 255).tolist())


def _tint_wind(color: str, strength: int) -> tuple[int, ...]:
    return tint_color(color, 0.2 * min(abs(strength), MAX_DISPLAYED_WIND))


def _scale_points(side: int, *points: np.ndarray | tuple[float, float]) -> list[float]:
    """Convert points in the unit square to a flat list of pixel coordinates."""
    return (side * np.array(points, float)).ravel().tolist()
