import math
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import MAPS
from hypothesis import given, settings

import naive
from windy_grid_gym import GridEnv, GridVectorEnv, World

UP, DOWN, LEFT, RIGHT, STAY = range(5)


def merge_outcomes(outcomes):
    result = Counter()
    for probability, next_state, reward, terminated in outcomes:
        result[int(next_state), float(reward), bool(terminated)] += probability
    return dict(result)


@pytest.mark.slow
@given(naive.any_worlds())
@settings(max_examples=120)
def test_transition_table_matches_reference_implementation(world):
    table, phase_count = GridEnv(world).P, naive.count_phases(world)
    assert len(table) == phase_count * len(world.map) * len(world.map[0])
    for state, row in table.items():
        assert len(row) == world.moves
        for action, outcomes in row.items():
            actual, expected = merge_outcomes(outcomes), naive.list_outcomes(world, phase_count, state, action)
            assert actual.keys() == expected.keys()
            assert all(math.isclose(actual[key], expected[key]) for key in expected)
            assert len(outcomes) == len(actual)
            assert math.isclose(sum(actual.values()), 1)


@pytest.mark.slow
@given(naive.any_worlds())
@settings(max_examples=40)
def test_both_envs_sample_reference_probabilities(world):
    sample_count, rng, model = 1500, np.random.default_rng(0), world.model
    state, action = rng.choice(np.flatnonzero(model.is_decision_state)), rng.integers(world.moves)
    options = {"cell": model.get_cell(state), "phase": state // model.cell_count}
    env, envs = GridEnv(world), GridVectorEnv(sample_count, world=world)
    env.reset(seed=0)
    envs.reset(seed=0, options=options)
    single = []
    for _ in range(sample_count):
        env.reset(options=options)
        single.append(env.step(action)[:3])
    batch = zip(*(array.tolist() for array in envs.step(np.full(sample_count, action))[:3]), strict=True)
    expected = naive.list_outcomes(world, naive.count_phases(world), state, action)
    for counts in (Counter(single), Counter(batch)):
        assert set(counts) <= set(expected)
        assert {key: counts[key] / sample_count for key in expected} == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("has_layouts", [False, True])
def test_phases_and_collisions_follow_the_step_count_over_two_periods(has_layouts):
    # The periods are 4 and 6. The agent stays on (0, 1), where the first patrol is after each odd step, and the second
    # after steps 1, 2 and 3 of every 6.
    patrols = [{"route": [(0, 0), (0, 2)]}, {"route": [(1, 1), (0, 1)], "pace": 3}]
    world = World([".S.", "..G"], patrols=patrols, moves=5, rewards={"step": 0, "collision": -1})
    kwargs = {"layouts": [world]} if has_layouts else {"world": world}
    env, envs = GridEnv(**kwargs), GridVectorEnv(1, **kwargs)
    env.reset()
    envs.reset()
    expected = [(step % 12 * 6 + 1, reward) for step, reward in enumerate([-2, -1, -2, 0, -1, 0] * 4, start=1)]
    assert [env.step(STAY)[:2] for _ in range(24)] == expected
    assert [tuple(array.item() for array in envs.step([STAY])[:2]) for _ in range(24)] == expected


@given(naive.generate_worlds())
@settings(max_examples=30)
def test_mirrored_world_has_mirrored_transitions(world):
    world = world.replace(patrols=[])
    mirror = world.replace(
        map=[row[::-1] for row in world.map], wind=world.wind[::-1], row_wind=[-w for w in world.row_wind]
    )
    mirrored_states = np.arange(world.model.cell_count).reshape(world.height, -1)[:, ::-1].ravel()
    mirrored_actions = {2: 3, 3: 2} | ({4: 5, 5: 4, 6: 7, 7: 6} if world.moves >= 8 else {})
    mirrored_table = GridEnv(mirror).P
    for state, row in GridEnv(world).P.items():
        for action, outcomes in row.items():
            expected = merge_outcomes((p, mirrored_states[s], r, t) for p, s, r, t in outcomes)
            assert merge_outcomes(
                mirrored_table[mirrored_states[state]][mirrored_actions.get(action, action)]
            ) == pytest.approx(expected)


def assert_same_transitions(env, reference_env, reference_actions):
    for state in np.flatnonzero(env.unwrapped.world.model.is_decision_state):
        for action, reference_action in enumerate(reference_actions):
            expected = merge_outcomes(reference_env.unwrapped.P[state][reference_action])
            assert merge_outcomes(env.unwrapped.P[state][action]) == pytest.approx(expected)


def test_cliff_grid_matches_cliff_walking():
    assert_same_transitions(gym.make("CliffGrid-v0"), gym.make("CliffWalking-v1"), [0, 2, 3, 1])


@pytest.mark.parametrize("name", MAPS)
def test_frozen_lake_maps_give_frozen_lake_transitions(name):
    world = World(MAPS[name], slip=2 / 3, rewards={"step": 0, "goal": 1, "hole": 0})
    assert_same_transitions(GridEnv(world), gym.make("FrozenLake-v1", map_name=name), [3, 1, 0, 2])


def test_published_policy_follows_the_path_of_example_6_5():
    policy = "DRURRRRRRD RRRRURRDRD RDURRRRURD RRRRRRRGRD DDRURRUDLL RRRRRUUDDD RRRRUUUUUL".split()  # noqa: SIM905
    env = gym.make("WindyGrid-v0", observation="coords")
    path, terminated = [tuple(env.reset()[0])], False
    while not terminated and len(path) < 99:
        cell, _, terminated, _, _ = env.step("UDLR".index(policy[path[-1][0]][path[-1][1]]))
        path.append(tuple(cell))
    assert len(path) - 1 == 15
    assert {(0, 9), (4, 9), (4, 8)} < set(path)
    assert path[-1] == (3, 7)


def test_gusts_match_exercise_6_10_and_the_border_clips_last():
    stochastic = gym.make("WindyGridStochastic-v0").unwrapped.P
    third = pytest.approx(1 / 3)
    assert merge_outcomes(stochastic[38][LEFT]) == {
        (37, -1, True): third,
        (27, -1, False): third,
        (17, -1, False): third,
    }
    assert gym.make("WindyGrid-v0").unwrapped.P[63][DOWN] == [(1, 63, -1, False)]


def test_moving_obstacles_match_rlcode_recording():
    env = gym.make("MovingObstacleGrid-v0", observation="relative")
    assert env.reset()[0].tolist() == [0, 1, -1, -1, 1, 2, -1, -1, 2, 3, -1, -1, 4, 4, 1]
    steps = [env.step(action) for action in [3, 0, 0, 1, 1, 0, 2, 2, 4, 2, 3, 3]]
    assert steps[4][0].tolist() == [2, -1, -1, -1, 3, 0, -1, -1, 2, 1, -1, 1, 3, 2, 1]
    assert steps[-1][0].tolist() == [0, 0, -1, 1, -1, 1, -1, 1, -2, 2, -1, 1, 2, 3, 1]
    assert [step[1] for step in steps] == [0] * 11 + [-1]


def test_patrol_heading_after_a_full_period_is_its_last_move():
    env = gym.make("MovingObstacleGrid-v0", observation="relative")
    first = env.reset()[0]
    after_period = [env.step(4)[0] for _ in range(16)][-1]
    assert (first[3], after_period[3]) == (-1, 1)
    assert np.flatnonzero(first != after_period).tolist() == [3]


def test_static_obstacles_match_rlcode_recording():
    env = gym.make("ObstacleGrid-v0", observation="coords")
    env.reset()
    cell, *rest = [env.step(action) for action in [3, 2, 1, 1, 1, 2, 2, 3, 0]][-1]
    assert (cell.tolist(), *rest[:2]) == ([2, 1], -100, True)
