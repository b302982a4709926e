"""Validation of the `options` of `reset`."""

from typing import Any, NamedTuple

from windy_grid_gym import validation
from windy_grid_gym.mdp.model import Model
from windy_grid_gym.mdp.world_arrays import WorldArrays
from windy_grid_gym.worlds.layouts import Layouts


class ResetOptions(NamedTuple):
    """The start of an episode. A field that is None is sampled."""

    layout_index: int | None = None
    joint_cell: int | None = None
    phase: int = 0


DEFAULT_RESET_OPTIONS = ResetOptions()


def parse_reset_options(
    options: dict[str, Any], arrays: WorldArrays, model: Model, layouts: Layouts | None
) -> ResetOptions:
    """Convert the options "layout", "cell" and "phase" to indices. Raise ValueError if one is invalid or unknown."""
    options = validation.validate_table("reset's options", options, ["cell", "phase", "layout"])
    phase = validation.validate_int("phase", options.get("phase", 0), 0, arrays.phase_count - 1)
    layout_index = None
    if (layout := options.get("layout")) is not None:
        if layouts is None:
            raise ValueError(f"the option layout={layout!r} requires an env made with layouts=; this one has one world")
        layout_index = layouts.get_index(layout)
    if options.get("cell") is None:
        return ResetOptions(layout_index, None, phase)

    row, col = validation.validate_cell("cell", options["cell"])
    if layout_index is None and model.n_layouts > 1:
        raise ValueError(f'the option cell={(row, col)} requires the option "layout", because layouts differ in walls')
    _, height, width = arrays.symbols.shape
    if not (0 <= row < height and 0 <= col < width):
        raise ValueError(f"cell {(row, col)} is off the {height}x{width} map")
    joint_cell = ((layout_index or 0) * height + row) * width + col
    if not model.is_decision_state[joint_cell]:
        raise ValueError(f"an agent cannot stand on cell {(row, col)}, a {chr(arrays.symbols.item(joint_cell))!r}")
    return ResetOptions(layout_index or 0, joint_cell, phase)
