"""Map plots, curves, animations and formatted numbers."""

import gymnasium as gym
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver
from PIL import Image, ImageSequence
from scipy import stats

from loops import learn
from windy_agents import Entrant, Linear, Sarsa, plots, run
from windy_agents.core.formatting import format_compact, format_setting
from windy_grid_gym import World, random_world, solve


def draw_plot(plot, *arguments, **keywords):
    ax = Figure().subplots()
    assert plot(*arguments, ax=ax, **keywords) is ax.figure
    ax.figure.draw_without_rendering()
    return ax


def list_arrows(ax):
    """Return for each quiver the set of (row, col, sign of the row step, sign of the column step)."""
    quivers = [collection for collection in ax.collections if isinstance(collection, Quiver)]
    return [set(zip(quiver.Y, quiver.X, np.sign(quiver.V), np.sign(quiver.U), strict=True)) for quiver in quivers]


def list_labels(ax, tiles=False):
    return [text.get_text() for text in ax.texts if (text.get_gid() == "tile") == tiles]


def test_policy_shows_ties():
    world = World(["S.", ".G"])
    assert list_arrows(draw_plot(plots.policy, world)) == [{(0, 0, 1, 0), (0, 0, 0, 1), (0, 1, 1, 0), (1, 0, 0, 1)}]


def test_versus_optimal_marks_suboptimal_actions():
    optimal, suboptimal, alternatives = list_arrows(draw_plot(plots.versus_optimal, World("S.G"), np.array([2, 3, 0])))
    assert (optimal, suboptimal, alternatives) == ({(0, 1, 0, 1)}, {(0, 0, 0, -1)}, {(0, 0, 0, 1)})


def test_path_separates_the_move_from_the_push():
    ax = draw_plot(plots.path, "WindyGrid-v0")
    moves, pushes = list_arrows(ax)
    assert (len(moves), ax.get_title()) == (15, "15 steps to the goal")
    assert pushes == {(3, 4, -1, 0), (2, 5, -1, 0), (1, 6, -1, 0), (4, 7, -1, 0)}
    assert "without reaching" in draw_plot(plots.path, "WindyGrid-v0", np.zeros(70, int)).get_title()


def test_path_and_policy_use_the_initial_observation():
    class WaitsAtStepZero:  # only then is the patrol at its left end and heading right
        def predict(self, observations, deterministic=False):
            return np.where((observations[:, 0] == 1) & (observations[:, 3] == -1), 4, 3), None

    world = World(["S..G", "...."], moves=5, patrols=[{"route": [(1, 1), (1, 2)]}])
    env = gym.make("WindyGrid-v0", world=world, observation="relative")
    assert draw_plot(plots.path, env, WaitsAtStepZero()).get_title() == "4 steps to the goal"
    assert (0, 0, 0, 1) not in list_arrows(draw_plot(plots.policy, env, WaitsAtStepZero()))[0]


def test_heat_maps():
    assert list_labels(draw_plot(plots.values, World("S.G#."))) == ["-2", "-1", "-inf"]
    assert list_labels(draw_plot(plots.action_values, World("SG"))) == ["-2", "-2", "-2", "-1"]
    env = gym.make("MovingObstacleGrid-v0")
    agent = Sarsa(env, seed=0).learn(500)
    assert draw_plot(plots.visits, env, agent).images[-1].get_array().sum() == 500
    assert draw_plot(plots.visits, env, agent, phase=1).images[-1].get_array().sum() == agent.visits[25:50].sum()


@pytest.mark.slow
@pytest.mark.parametrize("plot", [plots.policy, plots.values, plots.action_values, plots.path])
def test_phases_and_large_maps(plot):
    with pytest.raises(ValueError, match="phase must be from 0 to 15"):
        draw_plot(plot, "MovingObstacleGrid-v0", phase=16)
    assert draw_plot(plot, random_world(60, patrol_density=0.1), phase=3).get_xlim() == (-0.5, 59.5)


def compute_mean_interval(samples):
    """Return [low, high] for each column: Student's t interval, with the Cornish-Fisher term of the manual."""
    seed_count = len(samples)
    quantile = stats.t.ppf(0.975, seed_count - 1)
    skewness = np.array([stats.skew(column) if np.ptp(column) else 0 for column in samples.T])
    correction = (2 * quantile**2 + 1) / (6 * seed_count**0.5)
    below = quantile + correction * np.maximum(2 / seed_count**0.5 - skewness, 0)
    above = quantile + correction * np.maximum(2 / seed_count**0.5 + skewness, 0)
    return samples.mean(axis=0) + stats.sem(samples) * np.array([-below, above])


def read_band(collection, x_values):
    """Return [low, high] of a filled band at each x."""
    x, y = collection.get_paths()[0].vertices.T
    return np.transpose([(y[x == value].min(), y[x == value].max()) for value in x_values])


def run_epsilon_sweep(seed_count):
    return run("sarsa", "CliffGrid-v0", {"epsilon": [0.2, 0.1]}, seeds=seed_count, episodes=50, checkpoints=5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plot", "measure", "minimum"),
    [
        (plots.learning_curve, "mean_return", -np.inf),
        (plots.regret_curve, "regret", 0),
        (plots.evaluation_curve, "start_value", -np.inf),
        (plots.episodes_against_steps, "episodes", 0),
    ],
)
def test_curves_are_means_with_t_intervals(plot, measure, minimum):
    results = run_epsilon_sweep(6)
    ax = draw_plot(plot, results)
    for series, line, band in zip(results, ax.lines, ax.collections, strict=True):
        assert line.get_xydata() == pytest.approx(np.array([series["steps"], series[measure]]).mean(axis=1).T)
        expected = compute_mean_interval(series[measure]).clip(minimum)
        assert read_band(band, line.get_xdata()) == pytest.approx(expected)


def test_sensitivity_is_sorted_by_the_setting():
    first, second = results = run_epsilon_sweep(6)
    ax = draw_plot(plots.sensitivity, results, "epsilon", measure="mean_return")
    samples = np.column_stack([second["mean_return"][:, -1], first["mean_return"][:, -1]])
    assert ax.lines[0].get_xydata() == pytest.approx(np.column_stack([[0.1, 0.2], samples.mean(axis=0)]))
    assert read_band(ax.collections[0], [0.1, 0.2]) == pytest.approx(compute_mean_interval(samples))


def test_few_seeds_get_error_bars_that_do_not_set_the_limits():
    results = run_epsilon_sweep(3)
    ax = draw_plot(plots.learning_curve, results)
    all_bars = [collection for collection in ax.collections if isinstance(collection, LineCollection)]
    for series, bars in zip(results, all_bars, strict=True):
        segments = np.array(bars.get_segments())[::-1]
        assert segments[:, 0, 0] == pytest.approx(series["steps"].mean(axis=0))
        assert pytest.approx(compute_mean_interval(series["mean_return"])) == segments[:, :, 1].T
    returns = results.table["mean_return"]
    assert returns.min() <= ax.dataLim.y0 < ax.dataLim.y1 <= returns.max()


@pytest.mark.slow
def test_values_of_a_policy_are_its_expected_returns():
    def draw_labels(plot, source):
        return list_labels(draw_plot(plot, World("S..G"), source))

    for policy in (np.full(4, 3), np.full(4, 3.0), np.eye(4)[[3] * 4], dict.fromkeys(range(3), 3), lambda state: 3):
        assert draw_labels(plots.values, policy) == ["-3", "-2", "-1"]
        assert draw_labels(plots.action_values, policy)[:4] == ["-4", "-4", "-4", "-3"]
    assert draw_labels(plots.values, np.array([0.5, 1, 2, 0])) == ["0.5", "1", "2"]
    assert draw_labels(plots.values, np.arange(16).reshape(4, 4)) == ["3", "7", "11"]
    assert draw_labels(plots.values, dict(np.ndenumerate(np.arange(16).reshape(4, 4)))) == ["3", "7", "11"]
    assert draw_labels(plots.values, np.array([[-7, -8, -9, 0]])) == ["-7", "-8", "-9"]


def test_map_plots_apply_observation_wrappers():
    env = gym.wrappers.TransformObservation(gym.make("WindyGrid-v0"), lambda state: 69 - state, gym.spaces.Discrete(70))
    assert draw_plot(plots.path, env, Sarsa(env, seed=0, budget=60_000).learn()).get_title() == "15 steps to the goal"


def test_learning_curve_shows_steps_if_only_the_goal_has_a_reward():
    agent = Sarsa(gym.make("MazeGrid-v0"), seed=0).learn()
    for source in (agent, run("sarsa", "MazeGrid-v0", seeds=3)):
        ax = draw_plot(plots.learning_curve, source)
        first, *_, last = ax.lines[0].get_ydata()
        assert (ax.get_ylabel(), first > 50, last) == ("steps in an episode", True, pytest.approx(14, abs=0.5))


def test_one_agents_curves_on_a_new_figure():
    agent = Sarsa(gym.make("CliffGrid-v0"), seed=0).learn(episodes=30)
    assert plots.learning_curve(agent).axes[0].lines[0].get_ydata().tolist() == agent.history.returns.tolist()
    assert plots.episodes_against_steps(agent).axes[0].lines[0].get_xydata()[-1].tolist() == [agent.num_timesteps, 30]
    pyplot.close("all")


def test_curves_of_lists_and_of_steps():
    ax = draw_plot(plots.learning_curve, [-9, -5.5, np.float32(-3)])
    assert (ax.lines[0].get_xydata().tolist(), ax.get_xlabel()) == ([[1, -9], [2, -5.5], [3, -3]], "episodes")
    ax = draw_plot(plots.learning_curve, {"a": np.array([1, 2]), "$b$": [[3, 4], [5, 6]]})
    assert [line.get_ydata().tolist() for line in ax.lines] == [[1, 2], [3, 4], [5, 6]]
    agent = Sarsa(gym.make("CliffGrid-v0"), seed=0).learn(episodes=30)
    assert (
        draw_plot(plots.learning_curve, agent, y="steps").lines[0].get_ydata().tolist()
        == agent.history.lengths.tolist()
    )
    for source, keywords, message in [([1], {"y": "steps"}, "has no step counts"), ([], {}, "empty list")]:
        with pytest.raises(ValueError, match=message):
            draw_plot(plots.learning_curve, source, **keywords)


def test_a_single_run_is_compared_with_percentile_bands():
    recorder, _ = learn(gym.make("CliffGrid-v0"), 0, 4000, gamma=1, epsilon=0.1)
    (series,) = run("example-6.6", "CliffGrid-v0", seeds=21, episodes=40, checkpoints=4, n_jobs=1)
    ax = draw_plot(plots.learning_curve, {"series": series, "recorder": recorder}, x="episodes")
    assert ax.lines[1].get_ydata()[:4] == pytest.approx(recorder.history.returns[:40].reshape(4, 10).mean(axis=1))
    expected = np.sort(series["mean_return"], axis=0)[[1, -2]]  # the 5th and 95th percentiles of 21 seeds
    assert read_band(ax.collections[0], [10, 20, 30, 40]) == pytest.approx(expected)


def test_action_value_labels_are_large_and_do_not_overlap():
    figure = plots.action_values("WindyGrid-v0", np.full((70, 4), -12.345))
    figure.draw_without_rendering()
    labels = [text for text in figure.axes[0].texts if not text.get_gid()]
    boxes = [text.get_window_extent() for text in labels]
    assert min(text.get_fontsize() for text in labels) > 12
    assert all(box.count_overlaps(boxes) == 1 for box in boxes[:60])
    pyplot.close(figure)


def test_numbers_and_settings_as_text():
    numbers = [0, 0.004, -0.256, 0.5, 0.999, -1.25, 15.26, -15.26, -100.4, 1234, -np.inf]
    assert " ".join(map(format_compact, numbers)) == "0 0 -.26 .5 1.0 -1.2 15.3 -15 -100 1.23k -inf"
    assert format_setting(Linear(0.5, 0.1, share=0.8)) == "0.5 to 0.1, in a line over 80% of the budget"
    assert format_setting({"start": 1.0, "end": 0.01, "decay": 0.9999}) == "1 to 0.01, times 0.9999 a step"
    assert format_setting({"start": 1, "end": 0, "steps": 9, "per": "episode"}) == "1 to 0, in a line over 9 episodes"
    assert [format_setting(value) for value in (True, 500_000, [64, 64], 1 / 3)] == [
        "yes",
        "500,000",
        "64, 64",
        "0.3333",
    ]


def test_episode_saves_a_frame_for_each_step(tmp_path):
    plots.episode(World("S..G")).save(tmp_path / "walk.gif")
    with Image.open(tmp_path / "walk.gif") as gif:
        markers = [
            (np.asarray(frame.convert("RGB")) == (0, 114, 178)).all(axis=2) for frame in ImageSequence.Iterator(gif)
        ]
    assert [int(4 * marker.nonzero()[1].mean() / marker.shape[1]) for marker in markers] == [0, 1, 2, 3]
    with pytest.raises(ValueError, match=r"end in \.gif, got \.mp4"):
        plots.episode(World("SG")).save(tmp_path / "walk.mp4")


def test_jumps_and_exits():
    ax = draw_plot(plots.values, "JumpGrid-v0")
    assert list_labels(ax)[:5] == ["22", "24.4", "22", "19.4", "17.5"]  # Sutton & Barto's Figure 3.5
    assert list_labels(ax, tiles=True) == ["A +10", "A'", "B +5", "B'"]
    assert list_labels(draw_plot(plots.values, "JumpGrid-v0", np.full((25, 4), 0.25)))[:2] == [
        "3.31",
        "8.79",
    ]  # and 3.2
    assert (0, 1, 1, 0) in list_arrows(draw_plot(plots.path, "JumpGrid-v0"))[1]
    (policy_arrows,) = list_arrows(draw_plot(plots.policy, "FourByThreeGrid-v0"))
    assert {arrow for arrow in policy_arrows if arrow[1] == 3} == {(2, 3, 0, -1)}


def test_film_marks_the_agents_position():
    world = World(["S" + "." * 30 + "G"])  # too wide for value labels, which would cover the marker
    agent, reference_agent = (Sarsa(gym.make("WindyGrid-v0", world=world), seed=0) for _ in range(2))
    last = plots.film(agent, 150).frames[-1].convert("RGB")
    state = reference_agent.explain(150)[-1].next_state
    columns = (np.asarray(last) == (0, 114, 178)).all(axis=2).nonzero()[1]
    assert (int(32 * columns.mean() / last.width), state > 0, agent.num_timesteps) == (state, True, 150)


def test_results_html_escapes_names():
    results = run(Entrant("sarsa", name="<b>&"), "CliffGrid-v0", seeds=2, steps=100, n_jobs=1)
    assert "<td>&lt;b&gt;&amp;</td>" in results._repr_html_()
    assert repr(results) == "<Results of 2 runs in 1 series, on CliffGrid-v0>"


@pytest.mark.slow
def test_the_report_formats_schedules(tmp_path):
    run("sarsa", "FrozenLake-v1", {"epsilon": [Linear(0.3, 0.1)]}, seeds=1, steps=50, n_jobs=1, out=tmp_path)
    assert "<td>epsilon</td><td>0.3 to 0.1, in a line</td>" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_solution_of_another_world_is_refused():
    for plot in (plots.policy, plots.values, plots.path):
        with pytest.raises(ValueError, match="Solution of another world"):
            plot("WindyGrid-v0", solve("CliffGrid-v0"))
