import sys

import gymnasium as gym
import numpy as np
import pygame
import pytest

from windy_grid_gym import World
from windy_grid_gym.render.image import WorldImage

BLUE, GREEN, ORANGE = [0, 114, 178], [0, 158, 115], [230, 159, 0]


def find_centroid(frame, color):
    """Return the centroid of the pixels of `color`, as fractions of the height and width."""
    return np.argwhere((frame == color).all(axis=2)).mean(axis=0) / frame.shape[:2]


def test_sprites_are_at_their_cells_without_pygame(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygame", None)
    world = World(["S....", *["....."] * 3, "....G"], patrols=[{"route": [(2, 0), (2, 4)]}])
    env = gym.make("WindyGrid-v0", world=world, render_mode="rgb_array", trail=True)
    env.reset()
    first = env.render()
    env.step(3)
    second = env.render()
    assert (first.dtype, first.shape[2], first.shape) == (np.uint8, 3, second.shape)
    assert not np.shares_memory(first, second)
    for frame, color, expected in [
        (first, BLUE, [0.1, 0.1]),
        (second, BLUE, [0.1, 0.3]),
        (second, GREEN, [0.9, 0.9]),
        (second, ORANGE, [0.5, 0.3]),
    ]:
        assert find_centroid(frame, color) == pytest.approx(expected, abs=0.03)
    env.reset(options={"cell": (0, 1), "phase": 1})
    assert (env.render() != second).any(), "the trail must be visible"


def test_winds_differ_in_grayscale():
    frames = []
    for wind in (0, 1, 2, -1):
        env = gym.make("WindyGrid-v0", map=["S.G"], wind=[0, wind, 0], render_mode="rgb_array")
        env.reset()
        frames.append(env.render()[:96].mean(axis=2).tobytes())
    assert len(set(frames)) == 4


@pytest.mark.slow
@pytest.mark.parametrize("size", [(1000, 1000), (2, 5000)])
def test_huge_worlds_have_bounded_frames(size):
    for mode in ("rgb_array", "ansi"):
        env = gym.make("RandomGrid-v0", size=size, render_mode=mode)
        env.reset()
        assert max(env.render().shape) < 1100 if mode == "rgb_array" else len(env.render()) < 12_000


def test_ansi_shows_agent_patrol_and_wind():
    world = World(["S.#", "H.G"], wind=[0, 1, 0], moves=8, gusts=[1, 1, 1], patrols=[{"route": [(0, 1), (1, 1)]}])
    env = gym.make("WindyGrid-v0", world=world, render_mode="ansi")
    env.reset()
    assert env.render() == "@ v #\nH . G\n0 1 0\n"
    env.step(3)
    assert env.render() == "S @ #\nH ^ G\n0 1 0\n"


def test_closing_one_window_keeps_the_others_open():
    first, second = (gym.make("ObstacleGrid-v0", render_mode="human") for _ in range(2))
    first.reset()
    second.reset()
    first.close()
    first.close()  # idempotent
    second.step(3)
    pixels = pygame.surfarray.array3d(second.unwrapped.renderer.window._window.get_surface()).swapaxes(0, 1)
    assert find_centroid(pixels, BLUE) == pytest.approx([0.1, 0.3], abs=0.03)
    pygame.quit()
    assert second.step(3)[0] == 2
    second.close()


@pytest.mark.parametrize("classic", [False, True])
def test_window_reopens_after_pygame_quit(classic, monkeypatch):
    if classic:
        monkeypatch.delattr(pygame, "Window", raising=False)
    env = gym.make("ObstacleGrid-v0", render_mode="human")
    env.reset()
    pygame.quit()
    pygame.display.init()  # as when one of Gymnasium's envs closes and another opens
    env.step(3)
    pixels = pygame.surfarray.array3d(env.unwrapped.renderer.window._window.get_surface()).swapaxes(0, 1)
    assert find_centroid(pixels, BLUE) == pytest.approx([0.1, 0.3], abs=0.03)
    env.close()


def test_missing_extra_error_has_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygame", None)
    with pytest.raises(ImportError, match=r'pip install "windy-grid-gym\[human\]"'):
        gym.make("ObstacleGrid-v0", render_mode="human").reset()


def test_add_render_observation_wrapper():
    pixels = gym.wrappers.AddRenderObservation(gym.make("WindyGrid-v0", render_mode="rgb_array"))
    assert pixels.observation_space.contains(pixels.reset()[0])


@pytest.mark.slow
def test_record_video_writes_an_mp4(tmp_path):
    video = gym.wrappers.RecordVideo(gym.make("ObstacleGrid-v0", render_mode="rgb_array"), str(tmp_path / "v"))
    video.reset()
    video.step(3)
    video.close()
    assert (tmp_path / "v" / "rl-video-episode-0.mp4").stat().st_size > 1000


def test_gymnasium_play_reads_the_keyboard(monkeypatch):
    monkeypatch.setattr("matplotlib.use", lambda backend: None)  # importing play selects a GUI backend
    from gymnasium.utils.play import play

    observations = []

    def post_key_events(observation, next_observation, *_):
        observations.append(next_observation)
        if len(observations) != 2:  # in between, the key stays down
            pygame.event.post(
                pygame.event.Event(pygame.KEYDOWN if len(observations) == 1 else pygame.QUIT, key=pygame.K_d)
            )

    play(gym.make("ObstacleGrid-v0", render_mode="rgb_array"), callback=post_key_events)
    assert observations == [0, 1, 2]


@pytest.mark.parametrize("cell_size", [None, 1, 5])
def test_draw_frame_equals_draw_image(cell_size):
    world_image = WorldImage(gym.make("MovingObstacleGrid-v0").unwrapped.world, cell_size=cell_size)
    for state in (0, 5, 24, 131):  # corners, and a collision
        assert np.array_equal(world_image.draw_frame(state), world_image.draw_image(state))
