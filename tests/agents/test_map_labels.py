import gymnasium as gym
import pytest
from matplotlib import pyplot

from windy_agents import plots


@pytest.mark.slow
@pytest.mark.parametrize("plot", [plots.values, plots.action_values])
@pytest.mark.parametrize(
    ("name", "moves"), [("MovingObstacleGrid-v0", 5), ("MovingObstacleGrid-v0", 9), ("JumpGrid-v0", 4)]
)
def test_markers_do_not_cover_numbers(plot, name, moves):
    env = gym.make(name, moves=moves)
    figure = plot(env)
    figure.draw_without_rendering()
    ax, patrol_count = figure.axes[0], len(env.unwrapped.world.patrols)
    numbers = [text for text in ax.texts if text.get_gid() != "tile"]
    markers = [text for text in ax.texts if text.get_gid() == "tile"] + ax.images[1 : 1 + patrol_count]
    # A text's box includes line spacing above and below its digits.
    number_boxes = [text.get_window_extent().expanded(1, 0.7) for text in numbers]
    assert len(numbers) >= 24
    assert {marker.get_window_extent().count_overlaps(number_boxes) for marker in markers} == {0}
    pyplot.close(figure)
