"""Images of an agent while it learns: its position, its action values and its greedy path."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from windy_agents.core.formatting import format_compact
from windy_agents.plots.rollouts import find_likely_path
from windy_grid_gym.evaluation.task import make_grid_task
from windy_grid_gym.render import sprites
from windy_grid_gym.render.image import WorldImage
lazy from windy_agents.base.base_agent import BaseAgent

FRAME_COUNT = 60
MIN_CELL_SIZE_FOR_ALL_VALUES = 80  # pixels
MIN_CELL_SIZE_FOR_BEST_VALUE = 36
CAPTION_HEIGHT = 48


def generate_frames(agent: BaseAgent, length: int, by_episodes: bool) -> Iterator[Image.Image]:
    """Train for `length` more steps or episodes. Frames are spaced geometrically, as values change most at first."""
    task, grid = make_grid_task(agent.env)
    model = grid.world.model
    world_image = WorldImage(grid.world, zoom=1.33, arrows=False)
    start = agent.num_episodes if by_episodes else agent.num_timesteps
    checkpoints = start + np.unique(np.geomspace(max(1, length // 2000), length, FRAME_COUNT).round().astype(int))
    for steps, episodes in agent.learn_until(checkpoints.tolist(), by_episodes):
        q = task.query_policy(agent.action_values)
        state = model.starts[0] if agent.position is None else agent.position
        frame = ImageOps.expand(world_image.draw_image(state), (0, 0, 0, CAPTION_HEIGHT), sprites.BACKGROUND)
        draw = ImageDraw.Draw(frame, "RGBA")
        points = [world_image.get_cell_center(*model.get_cell(visited)) for visited in find_likely_path(grid, q)[0]]
        draw.line(points, sprites.TRAIL + "b0", max(2, world_image.marker_size // 12), "curve")
        if world_image.cell_size >= MIN_CELL_SIZE_FOR_BEST_VALUE:
            phase_offset = state - state % model.cell_count
            for cell in np.flatnonzero(model.is_decision_state[: model.cell_count]):
                _draw_values(frame, world_image, int(cell), q[phase_offset + cell])
        # The labels may cover the agent's marker, so its cell gets an outline.
        x, y = world_image.get_cell_center(*model.get_cell(state))
        radius = max(world_image.cell_size, world_image.marker_size) / 2
        draw.rectangle([x - radius, y - radius, x + radius, y + radius], None, sprites.AGENT, 4)
        caption = f"{steps:,} steps    {episodes:,} episodes    epsilon {agent.epsilon:.2f}"
        draw.text((8, frame.height - CAPTION_HEIGHT / 2), caption, sprites.FOREGROUND, sprites.load_font(28), "lm")
        yield frame


def _draw_values(frame: Image.Image, world_image: WorldImage, cell: int, values: np.ndarray) -> None:
    model = world_image.world.model
    row, col = model.get_cell(cell)
    font_scale, col_spacing = (0.21, 0.27) if model.n_actions == 4 else (0.16, 0.32)
    values_by_move = dict(zip(model.moves, values, strict=True))
    if world_image.cell_size < MIN_CELL_SIZE_FOR_ALL_VALUES:
        values_by_move = {(0, 0): values.max()}
        font_scale = 0.4
    for (row_step, col_step), value in values_by_move.items():
        is_best = bool(value == values.max() > values.min())
        label = _render_label(format_compact(value), round(font_scale * world_image.cell_size), is_best)
        x, y = world_image.get_cell_center(row + 0.35 * row_step, col + col_spacing * col_step)
        frame.paste(label, (round(x - label.width / 2), round(y - label.height / 2)), label)


@lru_cache(4096)
def _render_label(text: str, font_size: int, is_best: bool) -> Image.Image:
    """Render a value, with inverted colors for a greedy action."""
    font = sprites.load_font(font_size)
    background, foreground = (sprites.FOREGROUND, sprites.BACKGROUND) if is_best else ("#ffffffc0", sprites.FOREGROUND)
    label = Image.new("RGBA", (round(font.getlength(text)) + 6, font_size + 3), background)
    ImageDraw.Draw(label).text((label.width / 2, label.height / 2), text, foreground, font, "mm")
    return label
