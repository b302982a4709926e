"""RGB rendering. The background is drawn once, and each frame adds only the agent and the patrols."""

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

import numpy as np
from PIL import Image, ImageDraw

from windy_grid_gym.mdp.world_arrays import WorldArrays
from windy_grid_gym.render import sprites
from windy_grid_gym.render.renderable import RenderableWorld, get_display_symbols, list_patrol_poses

# Sizes are in pixels.
MAX_CELL_SIZE = 96
TARGET_BOARD_SIZE = 768
MAX_BOARD_SIZE = 1024
MIN_MARKER_SIZE = 18
MAX_JUMP_ARROWS = 12  # for each tile symbol


def draw_board(world: RenderableWorld, cell_size: int, arrows: bool = True) -> Image.Image:
    """Return the map without margins, at `cell_size` pixels per cell. `arrows` enables wind and jump arrows."""
    arrays = world.arrays
    symbols = get_display_symbols(arrays)
    height, width = symbols.shape
    # Draw each distinct combination of row wind, column wind and symbol once.
    col_winds, col_wind_indices = np.unique(arrays.wind[0], return_inverse=True)
    row_winds, row_wind_indices = np.unique(arrays.row_wind[0], return_inverse=True)
    key_shape = len(row_winds), len(col_winds), 256
    keys = np.ravel_multi_index((row_wind_indices[:, None], col_wind_indices, symbols), key_shape)
    distinct_keys, tile_indices = np.unique(keys, return_inverse=True)
    tiles = []
    for row_wind_index, col_wind_index, code in zip(*np.unravel_index(distinct_keys, key_shape), strict=True):
        style = sprites.get_tile_style(chr(code), arrays.effects.get(chr(code)), arrays.step)
        winds = int(col_winds[col_wind_index]), int(row_winds[row_wind_index])
        tiles.append(sprites.draw_tile(cell_size, style, *winds, arrows))
    pixels = np.array(tiles)[tile_indices.reshape(symbols.shape)].swapaxes(1, 2)
    image = Image.fromarray(pixels.reshape(height * cell_size, width * cell_size, 3))
    _draw_routes(ImageDraw.Draw(image), arrays, cell_size)
    if cell_size >= sprites.MIN_DETAIL_SIZE:
        _draw_jumps(ImageDraw.Draw(image), arrays, cell_size, arrows)
    return image


def _draw_routes(draw: ImageDraw.ImageDraw, arrays: WorldArrays, cell_size: int) -> None:
    """Draw a line between the cell centers of each distinct patrol move."""
    moves = np.unique(np.sort(np.reshape(arrays.tracks[1:], (2, -1)), axis=0), axis=1)
    rows, cols = np.divmod(moves, arrays.symbols.shape[2])
    half_width = cell_size / 28
    for (x0, y0), (x1, y1) in ((np.stack([cols, rows]).T + 0.5) * cell_size).tolist():
        if (x0, y0) != (x1, y1):
            draw.rectangle([x0 - half_width, y0 - half_width, x1 + half_width, y1 + half_width], sprites.ROUTE)


def _draw_jumps(draw: ImageDraw.ImageDraw, arrays: WorldArrays, cell_size: int, arrows: bool) -> None:
    """Label the target of jump tile A with A', as in Sutton & Barto's Figure 3.2, and draw arrows to it."""
    for symbol, effect in arrays.effects.items():
        sources = np.argwhere(arrays.symbols[0] == ord(symbol)) if isinstance(effect.jump, tuple) else ()
        if not len(sources):
            continue
        end = cell_size * (np.flip(effect.jump) + np.array([0.78, 0.2]))  # type: ignore[arg-type]
        draw.text(tuple(end), f"{symbol}'", sprites.JUMP, sprites.load_font(round(0.26 * cell_size)), "mm")
        if arrows and len(sources) <= MAX_JUMP_ARROWS:
            for start in cell_size * (sources[:, ::-1] + np.array([0.78, 0.5])):  # type: ignore[call-overload]
                head = 0.14 * cell_size * (end - start) / np.linalg.norm(end - start)
                tip, normal = end - 1.2 * head, head[::-1] * (0.45, -0.45)
                draw.line([*start, *(tip - head)], sprites.JUMP, max(1, cell_size // 32))
                draw.polygon([*tip, *(tip - head + normal), *(tip - head - normal)], sprites.JUMP)


class WorldImage:
    """Draws frames of one world, all of the same size.

    Args:
        world: The world.
        zoom: A factor for the default cell size.
        arrows: Whether to draw wind and jump arrows.
        wind_labels: Whether to label the wind strengths along the edges, which enlarges the frame.
        cell_size: If set, draw only the map, without margins, at exactly this many pixels per cell.

    Attributes:
        cell_size: The side of a cell in pixels. It is below 1 on a very large map.
        marker_size: The side of the agent's and the patrols' sprites in pixels.
    """

    def __init__(
        self,
        world: RenderableWorld,
        zoom: float = 1,
        arrows: bool = True,
        wind_labels: bool = True,
        cell_size: int | None = None,
    ) -> None:
        self.world = world
        self._patrol_poses_by_phase: dict[int, list[list[int]]] = {}
        if cell_size:
            self.cell_size = float(cell_size)
            self.marker_size = cell_size
            self._margin = 0
            self._background = draw_board(world, cell_size, arrows)
        else:
            longest_side = max(world.arrays.symbols.shape[1:])
            tile_size = int(np.clip(zoom * TARGET_BOARD_SIZE // longest_side, 1, zoom * MAX_CELL_SIZE))
            self.cell_size = min(tile_size, MAX_BOARD_SIZE / longest_side)
            self.marker_size = max(tile_size, MIN_MARKER_SIZE)
            self._margin = 4 if tile_size >= MIN_MARKER_SIZE else MIN_MARKER_SIZE // 2
            self._background = self._draw_background(tile_size, arrows, wind_labels)

    def get_cell_center(self, row: float, col: float) -> tuple[float, float]:
        """Return the `(x, y)` of a cell in pixels."""
        return self._margin + (col + 0.5) * self.cell_size, self._margin + (row + 0.5) * self.cell_size

    def draw_image(self, state: int | None, trail: Iterable[int] = ()) -> Image.Image:
        """Draw the agent in `state`, with a line through the earlier states in `trail`. None omits the agent."""
        image = self._background.copy()
        path = [self.get_cell_center(*self.world.model.get_cell(visited)) for visited in (*trail, state or 0)]
        ImageDraw.Draw(image).line(path, sprites.TRAIL, max(2, self.marker_size // 14), "curve")
        for sprite, corner in self._iterate_sprites(state):
            image.paste(sprite, corner, sprite)
        return image

    def draw_frame(self, state: int, trail: Collection[int] = ()) -> np.ndarray:
        """Return the pixels of `draw_image` as an array."""
        if trail:
            return np.array(self.draw_image(state, trail))
        # Converting a whole image to an array is slow, so convert only the patches under the sprites.
        frame = self._background_pixels.copy()
        for sprite, (x, y) in self._iterate_sprites(state):
            region = frame[y : y + self.marker_size, x : x + self.marker_size]
            patch = Image.fromarray(region)
            patch.paste(sprite, (0, 0), sprite)
            region[:] = patch
        return frame

    @cached_property
    def _background_pixels(self) -> np.ndarray:
        return np.array(self._background)

    def _draw_background(self, tile_size: int, arrows: bool, wind_labels: bool) -> Image.Image:
        """Return the board, scaled to `cell_size`, with a border, margins and wind labels."""
        arrays, margin = self.world.arrays, self._margin
        _, row_count, col_count = arrays.symbols.shape
        width, height = (max(1, round(count * self.cell_size)) for count in (col_count, row_count))
        has_labels = wind_labels and tile_size >= 14
        col_winds = arrays.wind[0].tolist() if has_labels and arrays.wind.any() else []
        row_winds = arrays.row_wind[0].tolist() if has_labels and arrays.row_wind.any() else []
        label_size = 2 * tile_size // 3
        size = np.add((width, height), (label_size if row_winds else 0, label_size if col_winds else 0)) + 2 * margin

        image = Image.new("RGB", tuple((size + size % 2).tolist()), sprites.BACKGROUND)  # video codecs need even sides
        board = draw_board(self.world, tile_size, arrows)
        image.paste(board.resize((width, height), Image.Resampling.BOX), (margin, margin))
        draw = ImageDraw.Draw(image)
        draw.rectangle([margin - 1, margin - 1, margin + width, margin + height], None, sprites.WALL)
        labels = [(self.get_cell_center(row_count - 1 / 6, col), wind) for col, wind in enumerate(col_winds)]
        labels += [(self.get_cell_center(row, col_count - 1 / 6), wind) for row, wind in enumerate(row_winds)]
        for center, wind in labels:
            draw.text(center, str(wind), sprites.FOREGROUND, sprites.load_font(max(9, round(0.36 * tile_size))), "mm")
        if tile_size < sprites.MIN_DETAIL_SIZE:  # circle the goals, which are only a few pixels wide
            for row, col in np.argwhere(arrays.mask_terminals("goal")[0])[:100]:
                x, y = self.get_cell_center(row, col)
                draw.ellipse([x - 8, y - 8, x + 8, y + 8], None, sprites.GOAL, 3)
        return image

    def _iterate_sprites(self, state: int | None) -> Iterator[tuple[Image.Image, tuple[int, int]]]:
        """Yield the sprites of the patrols and then of the agent, each with the pixel of its top left corner."""
        model = self.world.model
        phase = (state or 0) // model.cell_count
        if phase not in self._patrol_poses_by_phase:
            self._patrol_poses_by_phase[phase] = list_patrol_poses(self.world.arrays, phase)
        for row, col, row_step, col_step in self._patrol_poses_by_phase[phase]:
            yield sprites.draw_patrol(self.marker_size, row_step, col_step), self._get_sprite_corner(row, col)
        if state is not None:
            yield sprites.draw_agent(self.marker_size), self._get_sprite_corner(*model.get_cell(state))

    def _get_sprite_corner(self, row: int, col: int) -> tuple[int, int]:
        x, y = self.get_cell_center(row, col)
        return round(x - self.marker_size / 2), round(y - self.marker_size / 2)
