"""The rendering state of an env. Image libraries are imported on first use, to keep `gym.make` fast."""

from collections import deque

import numpy as np

from windy_grid_gym import validation
from windy_grid_gym.render.text import render_text
from windy_grid_gym.validation import InputError
from windy_grid_gym.worlds.world import World
lazy from windy_grid_gym.render.image import WorldImage
lazy from windy_grid_gym.render.window import Window

TRAIL_LENGTH = 30
MAX_PIXELS = 64_000_000


class Renderer:
    """Renders the states of an env as text, as images or in a window.

    Attributes:
        trail: The previous states, oldest first. By default only a window has a trail, so that an "rgb_array" frame
            depends on the state alone.
    """

    def __init__(self, world: World, mode: str | None, cell_size: int | None, trail: bool | None) -> None:
        self.cell_size = None if cell_size is None else validation.validate_int("cell_size", cell_size, 1, 256)
        if (pixel_count := world.model.cell_count * (self.cell_size or 0) ** 2) > MAX_PIXELS:
            raise InputError(
                f"cell_size={cell_size} gives frames of {pixel_count:,} pixels; the limit is {MAX_PIXELS:,}"
            )
        self.has_trail = mode == "human" if trail is None else validation.validate_bool("trail", trail)
        self.trail: deque[int] = deque(maxlen=TRAIL_LENGTH if self.has_trail else 0)
        self.window: Window | None = None
        self._image: WorldImage | None = None

    def render_state(self, world: World, state: int, mode: str, fps: int) -> np.ndarray | str | None:
        """Return the result of `GridEnv.render` for `state`."""
        if mode == "ansi":
            return render_text(world, state)
        if self._image is None or self._image.world is not world:
            self._image = WorldImage(world, wind_labels=mode == "human", cell_size=self.cell_size)
        frame = self._image.draw_frame(state, self.trail)
        if mode != "human":
            return frame
        if self.window is None:
            self.window = Window(world.name or "windy-grid-gym", fps)
        self.window.show_frame(frame)
        return None

    def close(self) -> None:
        if self.window:
            self.window.close()
        self.window = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"window": None, "_image": None}
