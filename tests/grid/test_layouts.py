import copy
import pickle
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env, data_equivalence
from hypothesis import given, settings
from hypothesis import strategies as st

import naive
from windy_grid_gym import GridEnv, GridVectorEnv, World, evaluate, random_world, solve, why_goals_are_avoided

MODES = ["index", "coords", "relative", "view"]
HAZARD_KWARGS = {"size": (4, 6), "hazard_density": 0.15, "patrol_density": 0.5, "rewards": {"bump": -2}}
SEEDS = [3, 8, 40]


def generate_reference_views(world, state, radius):
    phase, (row, col) = state // world.model.cell_count, world.model.get_cell(state)
    view = np.zeros((2 * radius + 1, 2 * radius + 1, 8), int)
    for i, j in np.ndindex(view.shape[:2]):
        r, c = row + i - radius, col + j - radius
        if not (0 <= r < world.height and 0 <= c < world.width) or world.map[r][c] == "#":
            view[i, j, 0] = -1 <= r <= world.height and -1 <= c <= world.width
            continue
        view[i, j, 1:3] = world.map[r][c] in "HC", world.map[r][c] == "G"
        view[i, j, 4:6] = np.clip(
            [world.wind[c] if world.wind else 0, world.row_wind[r] if world.row_wind else 0], -3, 3
        )
        for patrol in world.patrols:
            patrol_cell, *future_cells = (
                naive.get_patrol_cell(patrol, phase + steps) for steps in range(1 + patrol.pace)
            )
            view[i, j, 6] |= patrol_cell == (r, c)
            if future_cells[-1] == (r, c) != patrol_cell:
                view[i, j, 7] = 1 if future_cells[0] != patrol_cell or view[i, j, 7] == 1 else -1
    min_distance = min(abs(r - row) + abs(c - col) for r, c in world.goals)
    for row_offset, col_offset in [
        (r - row, c - col) for r, c in world.goals if abs(r - row) + abs(c - col) == min_distance
    ]:
        marked = view.copy()
        marked[radius + np.clip(row_offset, -radius, radius), radius + np.clip(col_offset, -radius, radius), 2] = 1
        marked[radius + radius * np.sign(row_offset), radius, 3] = abs(row_offset)
        marked[radius, radius + radius * np.sign(col_offset), 3] = abs(col_offset)
        yield marked.tolist()


@given(naive.generate_worlds(), st.integers(1, 3))
@settings(max_examples=25)
def test_views_match_reference_implementation(world, radius):
    env = GridEnv(world, "view", view_radius=radius)
    states = np.flatnonzero(world.model.is_decision_state)[::3]
    for state, batch_view in zip(states, env.observations.table[states], strict=True):
        view = env.reset(options={"cell": world.model.get_cell(state), "phase": state // world.model.cell_count})[0]
        assert view.tolist() == batch_view.tolist()
        assert view.tolist() in generate_reference_views(world, state, radius)


def test_view_space_is_the_same_in_every_world():
    distant_goal_env = gym.make(
        "WindyGrid-v0", world=World(["S" + "." * 200 + "G"], row_wind=[200]), observation="view"
    )
    goalless_env = gym.make("JumpGrid-v0", observation="view")
    assert distant_goal_env.observation_space == goalless_env.observation_space
    assert distant_goal_env.observation_space.contains(view := distant_goal_env.reset()[0])
    assert (view.shape, view[4, 8, 3], view[4, 4, 5]) == ((9, 9, 8), 16, 3)
    view = goalless_env.reset(options={"cell": (0, 0)})[0]
    assert (view[4, 4:, 1].tolist(), view[..., 2:].any()) == ([0, -1, 0, -1, 0], False)


@pytest.mark.parametrize("observation", MODES)
def test_each_layout_steps_like_a_single_world(observation):
    env = gym.make("RandomGrid-v0", layouts=SEEDS, observation=observation, **HAZARD_KWARGS)
    envs = gym.make_vec("RandomGrid-v0", 1, layouts=SEEDS, observation=observation, **HAZARD_KWARGS)
    check_env(env.unwrapped, skip_render_check=True)
    for seed in SEEDS:
        single, options = (
            gym.make("RandomGrid-v0", layout_seed=seed, observation=observation, **HAZARD_KWARGS),
            {"layout": seed},
        )
        assert data_equivalence(env.reset(options=options), (first := single.reset()[0], options), exact=True)
        assert np.array_equal(envs.reset(options=options)[0][0], first)
        assert (env.unwrapped.world, env.unwrapped.P[0]) == (single.unwrapped.world, single.unwrapped.P[0])
        for action in np.random.default_rng(seed).integers(4, size=80):
            *expected, _ = single.step(action)
            *batch, info = envs.step([action])
            assert data_equivalence(env.step(action), (*expected, options), exact=True)
            assert all(map(np.array_equal, [item[0] for item in batch], expected, strict=True))
            assert (info["layout"][0], envs.state[0], env.unwrapped.state) == (seed, *[single.unwrapped.state] * 2)
            if expected[2]:
                break


def test_layouts_are_the_worlds_of_their_seeds():
    kwargs = {"size": 7, "random_starts": True, "wall_density": 0.3, "wind_density": 0.6}
    layouts = GridEnv(layouts=range(5, 25), **kwargs).layouts
    assert [item.tobytes() for item in layouts.arrays.symbols] == [world.grid.tobytes() for world in layouts]
    assert layouts[11] == random_world(layout_seed=11, **kwargs)


def test_digest_equals_the_value_in_saved_agents():
    layouts = GridEnv(layouts=5, patrol_density=0.2).layouts
    assert layouts.digest == GridEnv(layouts=list(layouts)).layouts.digest == "1718bba4d628251f"
    assert layouts.digest != GridEnv(layouts=5, patrol_density=0.2, slip=0.1).layouts.digest


def test_layouts_are_sampled_uniformly_regardless_of_start_count():
    worlds = [["SSSG"], ["S..G"]]
    env, envs = gym.make("CliffGrid-v0", layouts=worlds), gym.make_vec("CliffGrid-v0", 3000, layouts=worlds)
    env.reset(seed=0)
    states, info = envs.reset(seed=0)
    single = [(info["layout"], state) for state, info in (env.reset() for _ in range(3000))]
    for samples in (single, zip(info["layout"].tolist(), states.tolist(), strict=True)):
        frequencies = {key: count / 3000 for key, count in Counter(samples).items()}
        assert frequencies == pytest.approx({(0, 0): 1 / 6, (0, 1): 1 / 6, (0, 2): 1 / 6, (1, 0): 1 / 2}, abs=0.03)
    assert solve(env).start_value == pytest.approx(-2.5)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_vector_env_samples_a_new_layout_for_each_episode(mode):
    envs = GridVectorEnv(200, 2, mode, layouts=range(10, 20), observation="view", size=5)
    first = envs.reset(seed=0)[1]["layout"]
    infos = [envs.step(np.full(200, 2))[4] for _ in range(3)]
    assert np.array_equal(infos[1].get("final_info", infos[1])["layout"], first)
    assert set(infos[2]["layout"]) == set(range(10, 20))
    assert 0.8 < (infos[2]["layout"] != first).mean() < 1


def test_custom_layouts_may_differ_in_patrols():
    worlds = [World("S..G"), World("S..G", patrols=[{"route": [(0, 1), (0, 2)]}]), World("S.CG", row_wind=[1])]
    env = gym.make("WindyGrid-v0", layouts=worlds, render_mode="ansi")
    assert solve(env).values[:, 0].tolist() == [solve(world).start_value for world in worlds]
    env.reset(options={"layout": 0})
    assert (env.step(3)[0], env.render()) == (5, "S @ . G\n")


@pytest.mark.slow
@pytest.mark.parametrize("observation", MODES)
def test_evaluation_is_the_mean_over_layouts(observation):
    kwargs = HAZARD_KWARGS | {"observation": observation, "random_starts": True, "slip": 0.2, "max_episode_steps": 30}

    def policy(observation):
        return 3 if (total := int(np.sum(observation))) % 3 else total % 2

    report = evaluate(env := gym.make("RandomGrid-v0", layouts=SEEDS, **kwargs), policy)
    layout_reports = [evaluate(gym.make("RandomGrid-v0", layout_seed=seed, **kwargs), policy) for seed in SEEDS]
    for name in ("start_value", "optimal_value", "goal_probability", "expected_steps"):
        assert getattr(report, name) == pytest.approx(
            np.mean([getattr(layout_report, name) for layout_report in layout_reports])
        )
    assert report.values == pytest.approx(np.array([layout_report.values for layout_report in layout_reports]))
    assert evaluate(env, solve(env), horizon=np.inf).optimal  # the limit of 30 steps binds


def test_evaluation_accepts_wrapped_vector_and_frame_stacked_envs():
    kwargs = {"layouts": SEEDS, "size": 4, "wind_density": 0, "wall_density": 0, "hazard_density": 0}

    def move_towards_goal(view):
        distances = np.reshape(view, (-1, 3, 3, 8))[-1, ..., 3]
        return int(np.argmax([distances[0, 1], distances[2, 1], distances[1, 0], distances[1, 2]]))

    env = gym.make("RandomGrid-v0", observation="view", view_radius=1, **kwargs)
    envs = gym.make_vec("RandomGrid-v0", 2, observation="view", view_radius=1, **kwargs)
    assert all(evaluate(item, move_towards_goal).optimal for item in (env, envs, gym.wrappers.FlattenObservation(env)))
    assert evaluate(gym.wrappers.FrameStackObservation(env, 2), move_towards_goal, episodes=20).goal_probability == 1
    assert evaluate(env, np.zeros(16, int)).goal_probability == 0
    assert "wandering" in why_goals_are_avoided(gym.make("RandomGrid-v0", rewards={"step": 0}, **kwargs))


@pytest.mark.parametrize("layouts", [range(2, 9), "2:9", 4, np.array([7, 1]), [World("S.G", moves=5), ["G.S"]]])
def test_env_with_layouts_round_trips_through_json_copy_and_pickle(layouts):
    kwargs = {"layouts": layouts, "observation": "view", "moves": 8}
    env, envs = gym.make("RandomGrid-v0", **kwargs), gym.make_vec("RandomGrid-v0", 2, **kwargs)
    for spec in (env.spec, envs.spec):
        restored_env = (gym.make if spec is env.spec else gym.make_vec)(EnvSpec.from_json(spec.to_json()))
        assert list(restored_env.unwrapped.layouts) == list(env.unwrapped.layouts)
    env.reset(seed=0)
    copies = [copy.deepcopy(env), pickle.loads(pickle.dumps(env)), env]
    runs = [[(copied_env.step(3), copied_env.reset()) for _ in range(5)] for copied_env in copies]
    assert all(data_equivalence(run, runs[-1], exact=True) for run in runs)
    assert copies[1].unwrapped.layouts is env.unwrapped.layouts


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"layouts": []}, "from 1 to"),
        ({"layouts": range(10**12)}, "from 1 to"),
        ({"layouts": 10**6, "size": 100}, "too large: 1,000,000 layouts x 10,000 cells"),
        ({"layouts": [1, -2]}, "a seed of layouts must be from 0"),
        ({"layouts": "many"}, "a count, a range"),
        ({"layouts": 3, "layout_seed": 1}, "layout_seed describes a single world"),
        ({"layouts": 3, "world": "CliffGrid-v0"}, "only RandomGrid-v0 makes layouts from seeds"),
        ({"layouts": [["SG"], ["S.G"]]}, "layout 1 has width 3 where the first has 2"),
        ({"view_radius": 2}, "view_radius=2 requires observation='view', got 'index'"),
        ({"view_visit_counts": True}, "view_visit_counts=True requires observation='view'"),
        ({"observation": "view", "view_visit_counts": "no"}, "view_visit_counts must be true or false"),
        ({"observation": "view", "view_radius": 99}, "from 1 to 16"),
    ],
)
def test_invalid_keywords_raise(kwargs, message):
    with pytest.raises(ValueError, match=message):
        gym.make("RandomGrid-v0", **kwargs)


@pytest.mark.parametrize(
    ("options", "message"), [({"layout": 9}, "no layout 9"), ({"cell": (0, 0)}, 'requires the option "layout"')]
)
def test_invalid_reset_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        gym.make("RandomGrid-v0", layouts=3).reset(options=options)


@pytest.mark.parametrize("cell_size", [None, 1, 12])
def test_frames_depend_only_on_state_and_map_size(cell_size):
    worlds = [World(["S.G", "..."]), World(["S.G", "..."], wind=[0, 0, 1]), World(["S.G", "..."], row_wind=[0, -1])]
    env = gym.wrappers.AddRenderObservation(GridEnv(layouts=worlds, render_mode="rgb_array", cell_size=cell_size))
    frames = [env.reset(options={"layout": layout})[0] for layout in (1, 2, 0)]
    assert {frame.shape for frame in frames} == {(2 * cell_size, 3 * cell_size, 3) if cell_size else frames[0].shape}
    assert len({frame.tobytes() for frame in frames}) == 3
    assert not np.array_equal(env.step(1)[0], frames[2])
    assert np.array_equal(env.step(0)[0], frames[2])
