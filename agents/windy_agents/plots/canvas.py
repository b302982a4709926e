"""A world's map on Matplotlib axes, with the layers that map plots draw over it."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from matplotlib.text import Text

from windy_agents.core.formatting import format_number
from windy_agents.plots.axes import COLORS, add_legend, ensure_axes, escape_mathtext
from windy_agents.plots.map_sources import SourceReader
from windy_agents.plots.tile_labels import list_tile_labels, mask_action_dependent_cells
from windy_grid_gym.evaluation.task import EnvLike
from windy_grid_gym.render import sprites
from windy_grid_gym.render.image import draw_board

# The longest side of a map, in cells, that gets each kind of detail
MAX_SIDE_FOR_ALL_ARROWS = 32
MAX_SIDE_FOR_WIND_LABELS = 30
MAX_SIDE_FOR_CELL_LABELS = 16
MAX_SIDE_FOR_ACTION_LABELS = 12
BLUE, RED = COLORS[:2]


class CellText(Text):
    """A label whose font size is `cell_fraction` of a cell's side, at any figure size."""

    def __init__(self, x: float, y: float, text: str, cell_fraction: float, **style: Any) -> None:
        super().__init__(x, y, text, verticalalignment="center_baseline", in_layout=False, **style)
        self.cell_fraction = cell_fraction

    def draw(self, renderer: Any) -> None:
        (left, _), (right, _) = self.get_transform().transform([(0, 0), (1, 0)])
        self.set_fontsize(min(22, self.cell_fraction * (right - left) / renderer.points_to_pixels(1)))
        super().draw(renderer)


class MapCanvas(SourceReader):
    """Draws one phase of a world, with x as the column and y as the row. `states` has each cell's state."""

    def __init__(self, env: EnvLike, phase: int, ax: Axes | None, title: str, figure_width: float = 6.4) -> None:
        super().__init__(env, phase)
        world = self.world
        self.states = np.arange(self.model.cell_count) + self.phase * self.model.cell_count
        self.side = max(world.height, world.width)
        self.extent = (-0.5, world.width - 0.5, world.height - 0.5, -0.5)
        self.ax = ax = ensure_axes(ax, self._compute_figure_size(figure_width))
        ax.imshow(draw_board(world, int(np.clip(1000 // self.side, 1, 96)), arrows=False), extent=self.extent)
        ax.set(xticks=[], yticks=[], title=escape_mathtext(f"{title}, phase {phase}" if world.patrols else title))
        if world.wind and self.side <= MAX_SIDE_FOR_WIND_LABELS:
            ax.set(xticks=range(world.width), xticklabels=world.wind, xlabel="wind up")
        if world.row_wind and self.side <= MAX_SIDE_FOR_WIND_LABELS:
            ax.set(yticks=range(world.height), yticklabels=world.row_wind, ylabel="wind to the right")
        ax.tick_params(length=0)
        if self.side > MAX_SIDE_FOR_ALL_ARROWS:
            self._mark_starts_and_goals()
        self.patrol_images = []
        for patrol in world.patrols:
            row, col = patrol.get_position(phase)
            sprite = sprites.draw_patrol(64, *(patrol.get_position(phase, 1) - (row, col)).tolist())
            image = ax.imshow(sprite, extent=(col + 0.05, col + 0.5, row - 0.05, row - 0.5), zorder=4)
            self.patrol_images.append((row, col, image))
        ax.set(xlim=self.extent[:2], ylim=self.extent[2:], autoscale_on=False)

    def _compute_figure_size(self, width: float) -> tuple[float, float]:
        width = max(width, 8) if self.side > MAX_SIDE_FOR_CELL_LABELS else min(width, 6.4 + self.world.width * 0.7)
        height = np.clip((width - 1) * self.world.height / self.world.width + 1, 2.6, min(0.97 * width, 8.4))
        return width, float(height)

    def _mark_starts_and_goals(self) -> None:
        goals = np.flatnonzero(self.model.is_goal_state[: self.model.cell_count])
        for cells, marker, color in [(self.model.starts, "o", sprites.AGENT), (goals, "*", sprites.GOAL)]:
            if len(cells) <= 10:
                rows, cols = np.divmod(cells, self.world.width)
                self.ax.scatter(cols, rows, 260, color, marker=marker, edgecolors="white", zorder=6, clip_on=False)

    def draw_actions(self, action_mask: np.ndarray, color: str, width: float = 0.045) -> None:
        """Draw an arrow for each move in the `[state, action]` mask, and a dot for staying."""
        action_mask = action_mask[self.states] & mask_action_dependent_cells(self.world)[:, None]
        stride = math.ceil(self.side / MAX_SIDE_FOR_ALL_ARROWS)
        if stride > 1:
            self.ax.images[0].set_alpha(0.35)  # the walls would hide the arrows
        action_mask = action_mask.reshape(self.world.height, self.world.width, -1)[::stride, ::stride]
        rows, cols, actions = action_mask.nonzero()
        positions = stride * np.column_stack([rows, cols])
        moves = np.array(self.model.moves)[actions]
        is_move = moves.any(axis=1)
        self.ax.scatter(*positions[~is_move].T[::-1], (250 * (0.08 + width) * stride / self.side) ** 2, color, zorder=5)
        if not is_move.any():
            return
        directions = stride * moves[is_move] / np.linalg.norm(moves[is_move], axis=1, keepdims=True)
        tails, vectors = positions[is_move], 0.42 * directions
        head_size = np.array([0.1 / width + 2, 0.18 / width, 0.16 / width])
        if self.side > MAX_SIDE_FOR_ACTION_LABELS:
            # In small cells arrows are wider, and the arrow of a single best action spans its cell.
            is_single = action_mask.sum(axis=2)[rows, cols][is_move, None] == 1
            vectors = np.where(is_single, 0.84, 0.5) * directions
            tails = np.where(is_single, tails - vectors / 2, tails)
            width *= 2 * stride
            head_size *= 0.75
        self.draw_arrows(tails, vectors, color, width, head_size)

    def draw_arrows(
        self, tails: np.ndarray, vectors: np.ndarray, color: str, width: float, head_size: np.ndarray
    ) -> None:
        """Draw `(row, col)` vectors. `head_size` is the head's width, length and axis length, in units of `width`."""
        self.ax.quiver(
            *tails.T[::-1], *vectors.T[::-1], angles="xy", scale_units="xy", scale=1, units="xy", width=width,
            headwidth=head_size[0], headlength=head_size[1], headaxislength=head_size[2], color=color, zorder=5,
        )  # fmt: skip

    def trace_episode(self, states: list[int], actions: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return the `(row, col)` of each state, and of each action's target before wind, slip or jump."""
        cells = np.array([self.model.get_cell(state) for state in states])
        targets = (cells[:-1] + np.array(self.model.moves)[actions]).clip(0, np.array(self.world.grid.shape) - 1)
        can_move = mask_action_dependent_cells(self.world)[np.array(states[:-1]) % self.model.cell_count]
        is_moved = can_move & (self.world.grid[tuple(targets.T)] != b"#")
        return cells, np.where(is_moved[:, None], targets, cells[:-1])

    def draw_heat_map(self, state_values: np.ndarray, label: str, norm: Normalize) -> None:
        values = state_values[self.states].astype(float)
        is_drawn = self.model.is_decision_state[self.states]
        grid = np.where(is_drawn & np.isfinite(values), values, np.nan).reshape(self.world.grid.shape)
        image = self.ax.imshow(grid, "cividis", norm, extent=self.extent, interpolation="nearest", zorder=2)
        self.add_color_bar(image, label)
        self.label_tiles(row_offset=-0.38)
        if self.side <= MAX_SIDE_FOR_CELL_LABELS:
            self.move_patrols(0.32, -0.32, 0.18)
            for cell in np.flatnonzero(is_drawn):
                self.label_value(*self.model.get_cell(cell), values[cell], norm, format_number(values[cell]), 0.28)

    def label_value(
        self, row: float, col: float, value: float, norm: Any, text: str, cell_fraction: float, **style: Any
    ) -> None:
        """Draw `text` in a color that contrasts with the heat map's color for `value`."""
        is_dark = np.isfinite(value) and bool(np.ma.filled(norm(value) < 0.55, False))
        color = "white" if is_dark else "black"
        self.ax.add_artist(CellText(col, row, text, cell_fraction, ha="center", color=color, zorder=3.5, **style))

    def label_tiles(self, row_offset: float) -> None:
        """Label the special tiles, which a heat map covers, at `row_offset` from each cell's center."""
        for cell, text, color in list_tile_labels(self.world) if self.side <= MAX_SIDE_FOR_CELL_LABELS else ():
            row, col = self.model.get_cell(cell)
            style: dict[str, Any] = {"bbox": {"facecolor": color, "linewidth": 0, "pad": 1}, "zorder": 3.4}
            self.ax.add_artist(CellText(col - 0.46, row + row_offset, escape_mathtext(text), 0.13, gid="tile", **style))

    def move_patrols(self, x: float, y: float, radius: float) -> None:
        """Center each patrol's sprite at offset (x, y) from its cell's center, where it covers no number."""
        for row, col, image in self.patrol_images:
            image.set_extent((col + x - radius, col + x + radius, row + y + radius, row + y - radius))

    def add_color_bar(self, mappable: Any, label: str) -> None:
        self.ax.figure.colorbar(mappable, cax=self.ax.inset_axes((1.03, 0, 0.035, 1)), label=label)

    def add_legend(self, handles: list[Line2D], labels: list[str]) -> None:
        padding = 3.6 if self.ax.get_xlabel() else 0.5
        add_legend(
            self.ax, handles, labels, loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=padding, ncols=3
        )
