import gymnasium as gym
import numpy as np
import pytest

from commands import run_command
from windy_agents import Agent, DeepSarsa, LinearSarsa, Results, Sarsa, plots, run
from windy_agents.storage.archive import read_header
from windy_grid_gym import World, evaluate

STOCHASTIC_KWARGS = {"size": 6, "hazard_density": 0.1, "random_starts": True, "slip": 0.1, "rewards": {"bump": -2}}
VIEW_KWARGS = {"size": 6, "observation": "view", "view_radius": 2}
SMALL_NETWORK = {"hidden": 16, "seed": 1}


def assert_same_run(compiled, interpreted, steps=1500):
    assert (compiled.compiled, interpreted.compiled) == (True, False)
    compiled.learn(steps)
    interpreted.learn(steps // 3)
    interpreted.learn(steps - steps // 3)
    grid = compiled.env.unwrapped
    if grid.view_visit_counts:
        observations = np.array([grid.observation_space.sample() for _ in range(20)])
    else:
        observations = grid.observations.table[:200]
    assert compiled.num_episodes > 3
    assert np.array_equal(compiled.history.returns, interpreted.history.returns)
    assert np.array_equal(compiled.action_values(observations), interpreted.action_values(observations))
    assert (compiled.visits.tolist(), compiled.position) == (interpreted.visits.tolist(), interpreted.position)


@pytest.mark.parametrize("patrols", [0, 0.4])
@pytest.mark.parametrize("observation", ["index", "coords"])
def test_compiled_table_on_layouts_matches_python(observation, patrols):
    env = gym.make(
        "RandomGrid-v0", layouts=range(5, 12), observation=observation, patrol_density=patrols, **STOCHASTIC_KWARGS
    )
    assert_same_run(Sarsa(env, seed=1), Sarsa(env, seed=1, compiled=False))


@pytest.mark.parametrize("name", ["JumpGrid-v0", "FourByThreeGrid-v0"])
def test_compiled_table_on_tiles_matches_python(name):
    assert_same_run(Sarsa(gym.make(name), seed=1), Sarsa(gym.make(name), seed=1, compiled=False))


@pytest.mark.slow
@pytest.mark.parametrize(
    "kwargs",
    [
        {"layouts": 7, "observation": "view"},
        {"layouts": 7, "observation": "view", "patrol_density": 0.4},
        {"observation": "view", "view_radius": 1, "patrol_density": 0.4},
        {"layouts": 7, "observation": "view", "view_radius": 2, "view_visit_counts": True, "patrol_density": 0.4},
        {"observation": "view", "view_radius": 2, "view_visit_counts": True},
    ],
)
def test_compiled_network_on_views_matches_python(kwargs):
    env = gym.make("RandomGrid-v0", max_episode_steps=50, **STOCHASTIC_KWARGS, **kwargs)
    assert_same_run(DeepSarsa(env, **SMALL_NETWORK), DeepSarsa(env, compiled=False, **SMALL_NETWORK))


@pytest.mark.parametrize("compiled", [True, False])
def test_time_limit_counts_across_calls_of_learn_and_other_uses_of_the_env(compiled):
    env = gym.wrappers.TimeLimit(gym.make("JumpGrid-v0", max_episode_steps=7), 9)
    agent = Sarsa(env, seed=0, compiled=compiled)
    for _ in range(6):
        agent.learn(5)
        env.reset()
    assert agent.history.lengths.tolist() == [7, 7, 7, 7]


@pytest.mark.slow
def test_compiled_relative_observations_match_python():
    env = gym.make(
        "RandomGrid-v0",
        max_episode_steps=50,
        layouts=7,
        observation="relative",
        patrol_density=0.2,
        **STOCHASTIC_KWARGS,
    )
    assert_same_run(LinearSarsa(env, seed=1), LinearSarsa(env, seed=1, compiled=False))


def test_saved_agent_resumes_on_its_layouts_and_requires_transfer_for_others(tmp_path):
    def make_env(layouts):
        return gym.make("RandomGrid-v0", layouts=layouts, patrol_density=0.2, **VIEW_KWARGS)

    agent = DeepSarsa(make_env(20), **SMALL_NETWORK).learn(777)
    agent.save(path := tmp_path / "agent.npz")
    loaded = Agent.load(path, make_env(list(range(20))))
    assert np.array_equal(loaded.learn(3000).history.returns, agent.learn(3000).history.returns)
    for other in (make_env(21), make_env(None)):
        with pytest.raises(ValueError, match="transfer"):
            Agent.load(path, other)
        assert Agent.load(path, other, transfer=True).learn(10).num_timesteps == 787


@pytest.mark.parametrize("compiled", [True, False])
def test_saved_agent_resumes_with_its_visit_counts(compiled, tmp_path):
    env = gym.make("RandomGrid-v0", layouts=20, view_visit_counts=True, **VIEW_KWARGS)
    reference = DeepSarsa(env, **SMALL_NETWORK).learn(600)
    agent = DeepSarsa(env, compiled=compiled, **SMALL_NETWORK).learn(307)
    agent.save(path := tmp_path / "agent.npz")
    with np.load(path) as archive:
        assert np.count_nonzero(archive["env.visit_counts"]) > 1, "the agent must be saved in mid-episode"
    view, _ = env.reset()
    assert np.array_equal(Agent.load(path, env).learn(293).action_values(view), reference.action_values(view))
    larger_env = gym.make("RandomGrid-v0", layouts=2, view_visit_counts=True, **VIEW_KWARGS | {"size": 9})
    assert Agent.load(path, larger_env, transfer=True).learn(10).num_timesteps == 317


@pytest.mark.parametrize("has_counts", [True, False])
def test_loading_with_another_channel_count_names_the_keyword(has_counts, tmp_path):
    env, other_env = (
        gym.make("RandomGrid-v0", view_visit_counts=x, **VIEW_KWARGS) for x in (has_counts, not has_counts)
    )
    DeepSarsa(env, **SMALL_NETWORK).save(path := tmp_path / "agent.npz")
    with pytest.raises(ValueError, match=f"it learned with view_visit_counts={has_counts}"):
        Agent.load(path, other_env)


@pytest.mark.slow
@pytest.mark.parametrize("grade_on", [None, {"layouts": range(50, 55), "size": 8}, World(["S.", ".G"])])
def test_run_evaluates_on_the_grade_on_env(grade_on, tmp_path):
    kwargs = VIEW_KWARGS | {"layouts": 10}
    results = run(
        DeepSarsa, "RandomGrid-v0", {"hidden": [16]}, env_kwargs=kwargs, grade_on=grade_on,
        seeds=1, steps=3000, checkpoints=2, n_jobs=1, out=tmp_path, report=False,
    )  # fmt: skip
    agent = DeepSarsa(gym.make("RandomGrid-v0", **kwargs), hidden=16, seed=0, budget=3000).learn()
    if isinstance(grade_on, World):
        evaluated = gym.make("RandomGrid-v0", world=grade_on, observation="view", view_radius=2)
    else:
        evaluated = gym.make("RandomGrid-v0", **kwargs | (grade_on or {}))
    expected = evaluate(evaluated, agent)
    for series in (results.series[0], Results.load(tmp_path).series[0]):
        assert series["regret"][0, -1] == pytest.approx(expected.regret)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_kwargs", "channel_count"),
    [
        ({}, 9),
        ({"view_visit_counts": False}, 8),
        ({"observation": "view"}, 8),
        ({"observation": "view", "view_visit_counts": True}, 9),
    ],
)
def test_run_gives_networks_visit_counts_by_default(env_kwargs, channel_count):
    kwargs = {"size": 5, "layouts": 3}
    results = run(
        DeepSarsa, "RandomGrid-v0", {"hidden": [16]}, env_kwargs=kwargs | env_kwargs, grade_on=[{}, {"size": 6}],
        seeds=1, steps=300, checkpoints=1, n_jobs=1,
    )  # fmt: skip
    kwargs |= {"observation": "view", "view_visit_counts": channel_count == 9}
    agent = DeepSarsa(gym.make("RandomGrid-v0", **kwargs), hidden=16, seed=0, budget=300).learn()
    for series, size in zip(results.series, (5, 6), strict=True):
        assert series.record["observation"] == f"view, Box(9, 9, {channel_count})"
        expected = evaluate(gym.make("RandomGrid-v0", **kwargs | {"size": size}), agent)
        assert series["regret"][0, -1] == pytest.approx(expected.regret)


def test_grade_on_requires_equal_spaces():
    with pytest.raises(ValueError, match=r"cannot evaluate on the env of grade_on.*Discrete\(36"):
        run(Sarsa, "RandomGrid-v0", env_kwargs={"size": 6, "layouts": 3}, grade_on={"size": 7})


@pytest.mark.slow
def test_commands_train_on_some_layouts_and_evaluate_on_others(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    arguments = "RandomGrid-v0 -a deep-sarsa -s hidden=16 -e size=6 -e layouts=10 --steps 2000 --grade-on layouts=50:55"
    trained = run_command(f"train {arguments} --seed 100 --save agent.npz --plot paths.png --json")
    assert (tmp_path / "paths.png").stat().st_size > 10_000
    assert read_header(tmp_path / "agent.npz")["env"]["view_visit_counts"]
    optimal_value = run_command("solve RandomGrid-v0 -e size=6 -e layouts=50:55 --json")["start_value"]
    evaluated = run_command("evaluate RandomGrid-v0 agent.npz -e size=6 -e layouts=50:55 --transfer --json")
    run_command(f"compare {arguments} --seeds 1 --checkpoints 2 --out compared")
    assert (trained["optimal_value"], trained["regret"]) == (pytest.approx(optimal_value), evaluated["regret"])
    run_command("evaluate RandomGrid-v0 agent.npz -e size=6 --transfer --plot one_map.png")
    assert (tmp_path / "one_map.png").stat().st_size > 10_000
    assert Results.load("compared").series[0]["regret"][0, -1] == pytest.approx(trained["regret"])


def test_paths_plots_the_successes_on_each_layout():
    env = gym.make("WindyGrid-v0", layouts=[["S.G", "S#."], ["S#G", "..."]])
    right, left = plots.paths(env, lambda state: 3).axes
    assert (right.get_title(), left.get_title()) == (
        "Layout 0: 1 of 2 reach the goal",
        "Layout 1: 0 of 1 reach the goal",
    )
    assert np.round(plots.paths(env, count=2).axes[1].lines[0].get_xydata()[::2]).tolist() == [
        [0, 0], [0, 1], [1, 1], [2, 1], [2, 0]
    ]  # fmt: skip
    with pytest.raises(TypeError, match="needs an env with layouts"):
        plots.paths(gym.make("WindyGrid-v0"))


def test_paths_plays_a_policy_that_uses_visit_counts():
    env = gym.make("WindyGrid-v0", layouts=[["G.S."]], observation="view", view_radius=1, view_visit_counts=True)

    def explore_right_then_go_left(view):
        return 3 if not (view[1, 2, 0] or view[1, 2, 8]) else 2

    (axes,) = plots.paths(env, explore_right_then_go_left).axes
    assert np.round(axes.lines[0].get_xdata()[::2]).tolist() == [2, 3, 2, 1, 0]


def test_paths_plays_a_recurrent_policy():
    class RightThenLeft:
        def predict(self, observations, state=None, episode_start=None, deterministic=True):
            is_start = np.ones(len(observations), bool) if state is None else episode_start
            return np.where(is_start, 3, 2), np.zeros((len(observations), 1))

    env = gym.make("WindyGrid-v0", layouts=[["G.S."]], observation="view", view_radius=1)
    (axes,) = plots.paths(env, RightThenLeft()).axes
    assert np.round(axes.lines[0].get_xdata()[::2]).tolist() == [2, 3, 2, 1, 0]
