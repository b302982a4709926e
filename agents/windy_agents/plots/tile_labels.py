"""Labels for a map's special tiles, for plots in which value colors cover the tiles."""

from typing import NamedTuple

import numpy as np

from windy_grid_gym import World
from windy_grid_gym.render import sprites

MAX_LABEL_COUNT = 300  # for each tile symbol
LIGHT_COLORS = frozendict({sprites.GOAL: "#8cd3c0", sprites.HAZARD: "#f2b78c"})  # backgrounds for dark text


class TileLabel(NamedTuple):
    cell: int
    text: str
    color: str


def list_tile_labels(world: World) -> list[TileLabel]:
    """Return labels for up to 8 starts, for reward, jump and terminal tiles, and A' for the target of jump tile A."""
    arrays, model = world.arrays, world.model
    labels = [
        TileLabel(start, "S", sprites.FILL_COLORS["S"]) for start in model.starts.tolist() if len(model.starts) <= 8
    ]
    for symbol, effect in arrays.effects.items():
        style = sprites.get_tile_style(symbol, effect, arrays.step)
        cells = np.flatnonzero(arrays.symbols[0] == ord(symbol))
        if effect.is_decision_cell and len(cells) <= MAX_LABEL_COUNT:
            color = LIGHT_COLORS.get(style.fill or "", style.fill) or sprites.BACKGROUND
            labels += [
                TileLabel(cell, (style.corner_label or style.center_label).strip(), color) for cell in cells.tolist()
            ]
        if len(cells) and effect.jump is not None and effect.jump != "start":
            labels.append(TileLabel(effect.jump[0] * world.width + effect.jump[1], f"{symbol}'", sprites.PORTAL))
    return labels


def mask_action_dependent_cells(world: World) -> np.ndarray:
    """Return a mask of the cells where the action affects the transition, which excludes exit and jump tiles."""
    forced_symbols = [symbol for symbol, effect in world.arrays.effects.items() if effect.ends or effect.jump]
    return world.model.is_decision_state[: world.model.cell_count] & ~world.arrays.mask_symbols(forced_symbols).ravel()
