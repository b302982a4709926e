import copy
import pickle
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode

from windy_grid_gym import World

UP, DOWN, LEFT, RIGHT = range(4)
VIEW_KWARGS = {"observation": "view", "view_radius": 2, "view_visit_counts": True}
WORLD_KWARGS = {"size": (4, 6), "hazard_density": 0.15, "patrol_density": 0.3, "slip": 0.2, "max_episode_steps": 25}


def test_counts_include_the_start_and_saturate_at_eight():
    env = gym.make("WindyGrid-v0", world=World("S..G"), **VIEW_KWARGS)
    views = [env.reset()[0], *(env.step(action)[0] for action in [RIGHT, LEFT, *[UP] * 7, RIGHT])]
    assert [view[2, :, 8].tolist() for view in views] == [
        [0, 0, 1, 0, 0],
        [0, 1, 1, 0, 0],
        *([0, 0, count, 1, 0] for count in (2, 3, 4, 5, 6, 7, 8, 8)),
        [0, 8, 2, 0, 0],
    ]
    assert env.observation_space.high[0, 0, 8] == 8
    assert np.array_equal(env.reset()[0], views[0])


@pytest.mark.parametrize("layouts", [None, 5])
def test_channel_matches_a_counter_and_leaves_the_other_channels_unchanged(layouts):
    env = gym.make("RandomGrid-v0", layouts=layouts, **WORLD_KWARGS, **VIEW_KWARGS)
    plain_env = gym.make("RandomGrid-v0", layouts=layouts, observation="view", view_radius=2, **WORLD_KWARGS)
    check_env(env.unwrapped, skip_render_check=True)
    done = True
    for step, action in enumerate(np.random.default_rng(0).integers(4, size=200)):
        if done:
            counts, done = Counter(), False
            view, plain_view = env.reset(seed=step)[0], plain_env.reset(seed=step)[0]
        else:
            (view, _, terminated, truncated, _), plain_view = env.step(action), plain_env.step(action)[0]
            done = terminated or truncated
        row, col = divmod(env.unwrapped.state % 24, 6)
        counts[row, col] += 1
        expected = [[min(8, counts[row + i, col + j]) for j in range(-2, 3)] for i in range(-2, 3)]
        assert view[..., 8].tolist() == expected
        assert np.array_equal(view[..., :8], plain_view)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("layouts", [None, 5])
def test_vector_env_matches_sync_vector_env(layouts, mode):
    kwargs = {"layouts": layouts} | WORLD_KWARGS | VIEW_KWARGS
    envs = gym.make_vec("RandomGrid-v0", 4, autoreset_mode=mode, **kwargs)
    sync_envs = gym.make_vec("RandomGrid-v0", 4, "sync", {"autoreset_mode": mode}, **kwargs)
    assert np.array_equal(envs.reset(seed=[1, 2, 3, 4])[0], sync_envs.reset(seed=[1, 2, 3, 4])[0])
    for actions in np.random.default_rng(0).integers(4, size=(80, 4)):
        (*actual, info), (*expected, expected_info) = envs.step(actions), sync_envs.step(actions)
        assert data_equivalence(actual, expected, exact=True)
        assert all(map(np.array_equal, info.get("final_obs", []), expected_info.get("final_obs", []), strict=True))
        if mode is AutoresetMode.DISABLED and (done := actual[2] | actual[3]).any():
            views, expected_views = (each.reset(options={"reset_mask": done})[0] for each in (envs, sync_envs))
            assert np.array_equal(views, expected_views)


def test_setting_the_state_restarts_the_counts():
    env, envs = gym.make("CliffGrid-v0", **VIEW_KWARGS), gym.make_vec("CliffGrid-v0", 1, **VIEW_KWARGS)
    env.reset()
    envs.reset()
    env.unwrapped.state = 24
    envs.set_attr("state", 24)
    for view in (env.step(RIGHT)[0], envs.step([RIGHT])[0][0]):
        assert np.argwhere(view[..., 8]).tolist() == [[2, 1], [2, 2]]


def test_copies_pickles_and_specs_keep_the_channel():
    env = gym.make("RandomGrid-v0", layouts=5, **WORLD_KWARGS, **VIEW_KWARGS)
    env.reset(seed=0)
    env.step(LEFT)
    copies = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    expected = [env.step(action) for action in range(4)]
    for copied_env in copies:
        assert data_equivalence([copied_env.step(action) for action in range(4)], expected, exact=True)
    assert gym.make(EnvSpec.from_json(env.spec.to_json())).observation_space.shape == (5, 5, 9)


def test_observation_table_cannot_be_read():
    table = gym.make("WindyGrid-v0", **VIEW_KWARGS).unwrapped.observations.table
    for index in (0, slice(3)):
        with pytest.raises(ValueError, match="view_visit_counts=True"):
            table[index]
