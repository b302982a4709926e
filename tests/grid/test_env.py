import copy
import dataclasses
import json
import pickle
import subprocess
import sys
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

from windy_grid_gym import IDS, GridEnv, Patrol, Rewards, World

MODES = ["index", "coords", "relative", "view"]
CORRIDOR = World(["S" + "." * 1498 + "G"])


@pytest.mark.parametrize("observation", MODES)
@pytest.mark.parametrize("env_id", IDS)
def test_env_passes_gymnasium_checker(env_id, observation, monkeypatch):
    monkeypatch.setitem(GridEnv.metadata, "render_fps", 1000)
    kwargs = {"goals": [(4, 4)]} if (env_id, observation) == ("JumpGrid-v0", "relative") else {}
    env = gym.make(env_id, observation=observation, **kwargs).unwrapped
    check_env(env)
    assert all(env.observation_space.contains(row) for row in env.observations.table)


@pytest.mark.slow
def test_module_id_needs_no_import_and_loads_no_heavy_library():
    code = """
import sys, gymnasium as gym
env = gym.make("windy_grid_gym:WindyGrid-v0", render_mode="rgb_array")
env.reset(), env.step(0)
print([name for name in ["scipy", "PIL", "numba", "torch", "pygame"] if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize("action", [3, np.int64(3), np.uint8(3), np.array(3)])
def test_step_accepts_any_integer_and_returns_python_types(action):
    env = gym.make("WindyGrid-v0")
    env.reset()
    result = env.step(action)
    assert result == (31, -1.0, False, False, {})
    assert list(map(type, result)) == [int, float, bool, bool, dict]


@pytest.mark.parametrize("action", [-1, 4, 1.5, None, "up", np.array([1, 2])])
def test_invalid_action_raises_and_keeps_the_state(action):
    env = gym.make("WindyGrid-v0")
    env.reset()
    with pytest.raises(ValueError, match="from 0 to 3"):
        env.step(action)
    assert env.step(3)[0] == 31


def test_step_requires_reset_and_terminal_states_absorb():
    env = gym.make("ObstacleGrid-v0")
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
    with pytest.raises(ValueError, match="cannot stand"):
        env.reset(options={"cell": (1, 2)})
    assert env.reset(options={"cell": (3, 2)})[0] == 17
    assert env.step(0)[:3] == (12, 100, True)
    assert env.step(1)[:3] == (12, 0, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"cell": (9, 0)}, "off the 5x5"), ({"phase": 16}, "0 to 15"), ({"cel": (0, 0)}, "did you mean 'cell'")],
)
def test_invalid_reset_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        gym.make("MovingObstacleGrid-v0").reset(options=options)


def test_observation_modes_encode_the_same_state():
    options = {"cell": (2, 3), "phase": 5}
    assert gym.make("MovingObstacleGrid-v0").reset(options=options)[0] == 5 * 25 + 13
    assert gym.make("MovingObstacleGrid-v0", observation="coords").reset(options=options)[0].tolist() == [2, 3, 5]
    assert gym.make("WindyGrid-v0", observation="relative").reset()[0].tolist() == [7, 0, 1]


@pytest.mark.parametrize("observation", MODES[1:])
def test_returned_observations_and_infos_are_not_aliased(observation):
    env = gym.make("WindyGrid-v0", observation=observation)
    first, info = env.reset()
    expected = first.tolist()
    for array, returned_info in [(first, info), env.step(2)[::4]]:
        array[:] = 99
        returned_info["written"] = True
    assert env.reset()[0].tolist() == env.step(2)[0].tolist() == expected
    assert env.reset()[1] == env.step(2)[4] == {}


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("mode", ["rgb_array", "ansi"])
def test_mid_episode_copy_continues_identically(clone, mode):
    env = gym.make("WindyGridStochastic-v0", render_mode=mode)
    env.reset(seed=1)
    for _ in range(4):
        env.step(3)
    env.render()  # This call and the next fill caches that a copy must rebuild.
    assert env.unwrapped.P[0]
    copied_env = clone(env)
    assert [env.step(a) for a in [7, 7, 1, 6] * 5] == [copied_env.step(a) for a in [7, 7, 1, 6] * 5]
    assert np.array_equal(env.render(), copied_env.render())


@pytest.mark.parametrize(
    ("env_id", "kwargs", "limit"),
    [
        ("WindyGrid-v0", {}, 1000),
        ("ObstacleGrid-v0", {}, 200),
        ("ObstacleGrid-v0", {"world": CORRIDOR}, 12_000),
        ("ObstacleGrid-v0", {"map": CORRIDOR.map}, 12_000),
        ("RandomGrid-v0", {"size": 30}, 7200),
        ("WindyGrid-v0", {"max_episode_steps": 1500}, 1500),
        ("WindyGrid-v0", {"world": CORRIDOR, "max_episode_steps": 1000}, 1000),
    ],
)
def test_time_limit_follows_the_world_unless_specified(env_id, kwargs, limit):
    env, envs = gym.make(env_id, **kwargs), gym.make_vec(env_id, 1, **kwargs)
    env.reset()
    envs.reset()
    assert env.spec.max_episode_steps == limit
    assert [env.step(2)[3] for _ in range(limit)].index(True) == limit - 1
    assert [envs.step([2])[3][0] for _ in range(limit)].index(True) == limit - 1
    assert gym.spec(env_id).max_episode_steps == (200 if env_id == "ObstacleGrid-v0" else 1000)


@pytest.mark.parametrize("env_id", IDS)
def test_spec_recreates_the_world_and_time_limit(env_id):
    env = gym.make(env_id)
    assert json.loads(gym.spec(env_id).to_json())["max_episode_steps"] == env.spec.max_episode_steps
    assert gym.make(env.spec).unwrapped.world == env.unwrapped.world
    assert gym.make(env_id, max_episode_steps=-1).spec.max_episode_steps is None


def test_overrides_modify_the_id_world_and_an_explicit_world_inherits_nothing():
    world = gym.make("ObstacleGrid-v0", moves=9, rewards={"hole": -5}).unwrapped.world
    assert (world.moves, world.rewards.hole, world.rewards.goal) == (9, -5, 100)
    for env_id in IDS:
        assert gym.make(env_id, world=World("SG")).unwrapped.world == World("SG")
    with pytest.raises(ValueError, match="did you mean 'gusts'"):
        gym.make("WindyGrid-v0", gust=[1, 1, 1])
    with pytest.raises(ValueError, match="did you mean 'coords'"):
        gym.make("WindyGrid-v0", observation="coord")


def test_unknown_keyword_raises_standard_type_error():
    with pytest.raises(TypeError, match="unexpected keyword argument 'frameskip'"):
        gym.make("WindyGrid-v0", frameskip=1)


@pytest.mark.parametrize("mode", ["vector_entry_point", "sync"])
@pytest.mark.parametrize(
    ("kwargs", "limit"),
    [({"size": 30}, 7200), ({"size": 5}, 200), ({"max_episode_steps": 7}, 7), ({"max_episode_steps": -1}, None)],
)
def test_vector_env_spec_reports_its_time_limit(mode, kwargs, limit):
    spec = gym.make_vec("RandomGrid-v0", 2, mode, **kwargs).spec
    assert spec.max_episode_steps == gym.make_vec(EnvSpec.from_json(spec.to_json())).spec.max_episode_steps == limit


def test_time_limit_follows_the_world_when_make_is_wrapped(monkeypatch):
    for name in ("make", "make_vec"):
        wrapped = mock.Mock(wraps=getattr(gym, name))
        monkeypatch.setattr(gym, name, wrapped)
        monkeypatch.setattr(gym.envs.registration, name, wrapped)
        assert wrapped("RandomGrid-v0", size=30).spec.max_episode_steps == 7200


@pytest.mark.parametrize(
    "kwargs",
    [
        {},
        {"world": World(["S.", ".G"], patrols=[{"route": [(0, 1)]}], name="mine"), "slip": 0.5},
        {"world": Path(__file__).parents[1] / "fixtures" / "world.toml"},
        {"wind": np.zeros(10, int), "rewards": Rewards(goal=3), "patrols": [Patrol([(0, 0), (0, 2)])]},
        {"wind": range(10), "moves": 8, "map": ["S.......G."]},
    ],
)
def test_spec_round_trips_through_json_without_paths(kwargs):
    vector_envs = [gym.make_vec("WindyGrid-v0", 2, mode, **kwargs) for mode in ("vector_entry_point", "sync")]
    for env in (gym.make("WindyGrid-v0", **kwargs), *vector_envs):
        text = env.spec.to_json()
        restored_env = (gym.make if isinstance(env, gym.Env) else gym.make_vec)(EnvSpec.from_json(text))
        worlds = [getattr(candidate, "envs", [candidate])[0].unwrapped.world for candidate in (restored_env, env)]
        assert (worlds[0], restored_env.spec.max_episode_steps) == (worlds[1], env.spec.max_episode_steps)
        assert ".toml" not in text


@pytest.mark.parametrize("name", ["state", "s"])
def test_setting_the_state_takes_effect(name):
    env = gym.make("ObstacleGrid-v0").unwrapped
    env.reset(options={"cell": (3, 2)})
    assert env.step(0)[2]
    setattr(env, name, np.int64(0))
    assert env.step(3)[:3] == (1, 0, False)
    with pytest.raises(ValueError, match="from 0 to 24"):
        setattr(env, name, 25)
    with pytest.raises(ValueError, match="wall or a cliff"):
        setattr(gym.make("CliffGrid-v0").unwrapped, name, 37)


@pytest.mark.parametrize(
    "edit", ["env.P = {}", "env.P[0] = {}", "env.P[0][1] = []", "env.P[0][1][0] = ()", "env.P[0][1].clear()"]
)
def test_editing_the_transition_table_raises(edit):
    env = gym.make("WindyGrid-v0").unwrapped
    with pytest.raises(TypeError, match="cannot be edited"):
        exec(edit, {"env": env})
    copied_table = copy.deepcopy(env.P)
    copied_table[0][1].clear()
    assert (copied_table[0][1], env.P[0][1]) == ([], [(1, 10, -1, False)])


def test_restoring_the_generator_takes_effect():
    def collect_states(env):
        env.unwrapped.state = 34
        return [env.step(action)[0] for action in [1, 1, 6, 7] * 3]

    env, reference_env = gym.make("WindyGridStochastic-v0"), gym.make("WindyGridStochastic-v0")
    env.reset(seed=0)
    reference_env.reset(seed=0)
    assert collect_states(env) == collect_states(reference_env)
    generator = env.np_random
    saved = generator.bit_generator.state
    first = collect_states(env)
    generator.bit_generator.state = saved
    assert collect_states(env) == first == collect_states(reference_env) != collect_states(env)


def test_module_id_works_in_a_spawned_worker():
    envs = gym.make_vec("windy_grid_gym:WindyGrid-v0", 1, "async", vector_kwargs={"context": "spawn"})
    assert envs.reset()[0].tolist() == [30]
    envs.close()


@pytest.mark.parametrize("limit", [999, 1000, 1001, None])
def test_limit_chosen_in_a_spec_is_kept(limit):
    spec = dataclasses.replace(gym.spec("RandomGrid-v0"), max_episode_steps=limit)
    assert gym.make(spec, size=40).spec.max_episode_steps == limit
    assert gym.make_vec(spec, 2, size=40).spec.max_episode_steps == limit


def test_default_limit_follows_the_world_after_another_spec_field_is_replaced():
    spec = dataclasses.replace(gym.spec("RandomGrid-v0"), reward_threshold=0)
    assert gym.make(spec, size=40).spec.max_episode_steps == 8 * 40 * 40
