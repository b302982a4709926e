import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode
from hypothesis import given, settings
from hypothesis import strategies as st

import naive
from windy_grid_gym import GridVectorEnv, World


def assert_equals_sync(env_id, mode, seed=0, **kwargs):
    envs = gym.make_vec(env_id, 5, autoreset_mode=mode, max_episode_steps=19, **kwargs)
    sync_envs = gym.make_vec(env_id, 5, "sync", {"autoreset_mode": mode}, max_episode_steps=19, **kwargs)
    assert isinstance(envs, GridVectorEnv)
    assert (envs.observation_space, envs.action_space) == (sync_envs.observation_space, sync_envs.action_space)
    assert data_equivalence(envs.reset(seed=seed), sync_envs.reset(seed=seed), exact=True)
    for actions in np.random.default_rng(0).integers(envs.single_action_space.n, size=(60 if seed == 0 else 150, 5)):
        (*actual, info), (*expected, expected_info) = envs.step(actions), sync_envs.step(actions)
        assert data_equivalence(actual, expected, exact=True)
        assert info.keys() == expected_info.keys()
        assert data_equivalence(info.get("final_info"), expected_info.get("final_info"), exact=True)
        for key in info.keys() - {"final_info"}:
            assert all(map(np.array_equal, info[key], expected_info[key], strict=True))
        if mode is AutoresetMode.DISABLED and (done := actual[2] | actual[3]).any():
            options = {"reset_mask": done}
            assert data_equivalence(envs.reset(options=options), sync_envs.reset(options=dict(options)), exact=True)
            assert "reset_mask" in options


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("observation", ["index", "coords", "relative", "view"])
@pytest.mark.parametrize("env_id", ["CliffGrid-v0", "ObstacleGrid-v0", "MovingObstacleGrid-v0"])
def test_matches_sync_vector_env(env_id, observation, mode):
    assert_equals_sync(env_id, mode, observation=observation)


@pytest.mark.slow
@given(naive.any_worlds(stochastic=False), st.sampled_from(AutoresetMode))
@settings(max_examples=40)
def test_matches_sync_vector_env_on_any_deterministic_world(world, mode):
    assert_equals_sync("WindyGrid-v0", mode, world=world, observation="relative" if world.goals else "coords")


def test_equal_seeds_reproduce_a_run():
    def run_with_seed(seed):
        envs = gym.make_vec("WindyGridStochastic-v0", 3)
        envs.reset(seed=seed)
        return [envs.step([7, 7, 7])[0].tolist() for _ in range(9)]

    assert run_with_seed(1) == run_with_seed(np.int64(1)) != run_with_seed(2)
    assert run_with_seed([1, 2, 3]) == run_with_seed([1, 2, 3]) != run_with_seed([1, 2, 4])
    with pytest.raises(ValueError, match="num_envs=3"):
        run_with_seed([1, 2])


@pytest.mark.parametrize("actions", [[0, 4], [-1, 0], [0.5, 1], [0], None])
def test_invalid_actions_raise_and_keep_the_state(actions):
    envs = gym.make_vec("WindyGrid-v0", 2)
    envs.reset()
    with pytest.raises(ValueError, match="2 integers from 0 to 3"):
        envs.step(actions)
    assert envs.step(np.array([3, 0], np.uint8))[0].tolist() == [31, 20]


def test_reset_restarts_the_time_limit_and_disabled_autoreset_requires_reset():
    envs = gym.make_vec("WindyGrid-v0", 1, max_episode_steps=2, autoreset_mode="Disabled")
    with pytest.raises(gym.error.ResetNeeded):
        envs.step([0])
    envs.reset()
    envs.step([0])
    envs.reset()
    assert [envs.step([0])[3][0] for _ in range(2)] == [False, True]
    with pytest.raises(gym.error.ResetNeeded):
        envs.step([0])
    unlimited_envs = gym.make_vec("ObstacleGrid-v0", 1, max_episode_steps=-1)
    unlimited_envs.reset()
    assert not any(unlimited_envs.step([0])[3][0] for _ in range(300))
    assert unlimited_envs.metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP != envs.metadata["autoreset_mode"]


def test_render_returns_a_frame_for_each_sub_env():
    envs = gym.make_vec("ObstacleGrid-v0", 2, render_mode="ansi")
    with pytest.raises(gym.error.ResetNeeded):
        envs.render()
    envs.reset()
    envs.step([3, 1])
    assert tuple(frame.index("@") for frame in envs.render()) == (2, 10)
    assert isinstance(envs.render(), tuple)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_matches_sync_vector_env_on_a_large_world(mode):
    assert_equals_sync("WindyGrid-v0", mode, world=World(["S.G" + "." * 97, "CH" + "." * 98, *["." * 100] * 98]))


def test_returned_arrays_do_not_alias_internal_state():
    envs = gym.make_vec("WindyGrid-v0", 2)
    envs.reset()[0].fill(0)
    first = envs.step([3, 0])
    assert envs.step([3, 0])[0].tolist() == [32, 10]
    assert first[0].tolist() == [31, 20]
    envs.step([3, 0])[0].fill(5)
    assert envs.state.tolist() == [33, 0]


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [
        ("WindyGridStochastic-v0", {}),
        ("FourByThreeGrid-v0", {}),
        ("WindyGrid-v0", {"world": World(["S.CS", "SC.G"], slip=0.3)}),
        ("RandomGrid-v0", {"layouts": 4, "size": 5, "random_starts": True, "slip": 0.2, "hazard_density": 0.2}),
    ],
)
def test_seed_list_reproduces_sync_vector_env_on_stochastic_worlds(env_id, kwargs, mode):
    assert_equals_sync(env_id, mode, seed=[5, 1, 2**70, 1, 0], **kwargs)


def collect_states(envs, step_count=70):
    return np.array([envs.step(np.full(envs.num_envs, 7))[0] for _ in range(step_count)])


def test_seed_list_entry_alone_determines_its_stream():
    first, second = gym.make_vec("WindyGridStochastic-v0", 2), gym.make_vec("WindyGridStochastic-v0", 3)
    first.reset(seed=[7, 1])
    second.reset(seed=[None, 2, 7])
    assert np.array_equal(collect_states(first)[:, 0], collect_states(second)[:, 2])
    second.reset(seed=[9, 9, 9], options={"reset_mask": np.array([True, False, False])})
    assert second.np_random_seed == (9, 2, 7)
    assert np.array_equal(collect_states(first)[:, 0], collect_states(second)[:, 2])
    assert first.np_random[0].bit_generator.state == second.get_attr("np_random")[2].bit_generator.state
    with pytest.raises(ValueError, match=r"seed\[1\]"):
        first.reset(seed=[0, -1])


def test_exposed_generators_continue_the_same_streams():
    exposed, reference = (gym.make_vec("WindyGridStochastic-v0", 2) for _ in range(2))
    for envs in (exposed, reference):
        envs.reset(seed=[3, 4])
        collect_states(envs, 5)
    assert len(exposed.np_random) == 2
    assert np.array_equal(collect_states(exposed), collect_states(reference))


def test_call_get_attr_and_set_attr_match_sync_vector_env():
    results = []
    for mode in ("vector_entry_point", "sync"):
        envs = gym.make_vec("MovingObstacleGrid-v0", 2, mode, render_mode="ansi")
        envs.reset(seed=0)
        envs.step([3, 1])
        envs.set_attr("label", ["a", "b"])
        names = ("state", "label", "render", "get_action_meanings", "world", "_elapsed_steps", "_max_episode_steps")
        result = [envs.call(name) for name in names]
        envs.set_attr("state", [3, 45])
        result += [envs.step([1, 0])[0].tolist(), envs.get_attr("P")[1][0], envs.get_attr("spec")[0].id]
        results.append(result)
    assert results[0] == results[1]


def test_invalid_set_attr_raises_and_changes_nothing():
    envs = gym.make_vec("CliffGrid-v0", 2)
    envs.reset()
    for name, values, error in [
        ("state", [0, 37], ValueError),
        ("state", [0], ValueError),
        ("slip", 0.5, AttributeError),
        ("P", {}, AttributeError),
    ]:
        with pytest.raises(error):
            envs.set_attr(name, values)
    assert envs.get_attr("state") == (36, 36)
    with pytest.raises(AttributeError):
        envs.get_attr("missing")


@pytest.mark.parametrize("mode", AutoresetMode)
def test_spec_with_autoreset_enum_survives_json(mode):
    envs = gym.make_vec("WindyGrid-v0", np.int64(2), autoreset_mode=mode)
    assert gym.make_vec(EnvSpec.from_json(envs.spec.to_json())).metadata["autoreset_mode"] is mode
    sync_envs = gym.make_vec("WindyGrid-v0", 2, "sync", {"autoreset_mode": mode})
    assert json.loads(sync_envs.spec.to_json())["kwargs"]["vector_kwargs"] == {"autoreset_mode": mode.value}
