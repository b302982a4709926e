"""Animations of an episode, and of an agent while it learns."""

import base64
import io
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from windy_agents.plots.learning_frames import generate_frames
from windy_agents.plots.map_sources import SourceReader
from windy_agents.plots.rollouts import run_episode
from windy_grid_gym import validation
from windy_grid_gym.evaluation.task import EnvLike
from windy_grid_gym.file_writing import atomic_write
from windy_grid_gym.render.image import WorldImage
lazy from windy_agents.base.base_agent import BaseAgent

MAX_EPISODE_FRAMES = 200  # a longer episode is subsampled evenly
TRAIL_LENGTH = 200  # steps that are drawn behind the agent
LAST_FRAME_MILLISECONDS = 2500


class Animation:
    """A sequence of images, which plays in a notebook.

    Args:
        frames: The images, all of one size.
        frame_milliseconds: The duration of each frame except the last.
    """

    def __init__(self, frames: Iterable[Image.Image], frame_milliseconds: int = 150) -> None:
        self.frames = [frame.quantize() for frame in frames]
        self.frame_milliseconds = frame_milliseconds

    def save(self, path: str | PathLike[str]) -> None:
        """Write the animation as a GIF.

        Args:
            path: The file to write or replace.

        Raises:
            ValueError: `path` has a suffix other than ".gif".
        """
        if (suffix := Path(path).suffix).lower() not in ("", ".gif"):
            raise ValueError(f"path must end in .gif, got {suffix}")
        with atomic_write(path) as file:
            file.write(self._encode_gif())

    def _encode_gif(self) -> bytes:
        first, *rest = self.frames
        durations = [*(self.frame_milliseconds for _ in rest), LAST_FRAME_MILLISECONDS]
        buffer = io.BytesIO()
        first.save(buffer, "gif", save_all=True, append_images=rest, duration=durations, loop=0)
        return buffer.getvalue()

    def _repr_html_(self) -> str:
        gif = base64.b64encode(self._encode_gif()).decode()
        return f'<img alt="An animation" style="max-width: min(100%, 44rem)" src="data:image/gif;base64,{gif}">'

    def __repr__(self) -> str:
        return f"<Animation of {len(self.frames)} frames>"


def episode(env: EnvLike, source: Any = None, *, seed: int = 0, phase: int = 0) -> Animation:
    """Animate one greedy episode.

    Args:
        env, source, seed, phase: As for `path`.

    Returns:
        An animation with a frame for each step, up to 200 frames.

    Raises:
        TypeError, ValueError: As for `policy`.
    """
    reader = SourceReader(env, phase)
    states, _ = run_episode(reader.env, reader.read_episode_policy(source), seed, reader.phase, reader.task.time_limit)
    steps = np.linspace(0, len(states) - 1, min(len(states), MAX_EPISODE_FRAMES)).round().astype(int)
    world_image = WorldImage(reader.world)
    frames = (world_image.draw_image(states[step], states[max(0, step - TRAIL_LENGTH) : step]) for step in steps)
    return Animation(frames, 300 if len(steps) < 40 else 100)


def film(agent: BaseAgent, steps: int | None = None, *, episodes: int | None = None) -> Animation:
    """Train an agent, and animate its position, action values and greedy path.

    Args:
        agent: An agent of this package, on a gridworld with one map.
        steps: The steps to train for. By default the rest of the agent's budget.
        episodes: The episodes to train for, instead of `steps`.

    Returns:
        An animation of up to 60 frames.

    Raises:
        TypeError: `agent` is not an agent of this package.
        ValueError: Both `steps` and `episodes` are set.
    """
    if not isinstance(agent, BaseAgent):
        raise TypeError(f"agent must be one of this package's agents, got {type(agent).__name__}")
    if steps is not None and episodes is not None:
        raise ValueError(f"pass steps or episodes, not both; got steps={steps!r} and episodes={episodes!r}")
    if episodes is not None:
        return Animation(generate_frames(agent, validation.validate_int("episodes", episodes, 1), by_episodes=True))
    steps = validation.validate_int("steps", agent.steps_left if steps is None else steps, 1, 1e15)
    return Animation(generate_frames(agent, steps, by_episodes=False))
