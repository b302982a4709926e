"""Default settings on worlds with custom rewards."""

import gymnasium as gym
import numpy as np
import pytest

from windy_agents import DeepSarsa, LinearSarsa, QLearning, Sarsa, make_agent
from windy_agents.defaults import reward_analysis
from windy_grid_gym import World, evaluate, solve
from windy_grid_gym.validation import InputError

FREE_STEPS = {"step": 0, "goal": 1}


def make_env(world):
    return gym.make("WindyGrid-v0", world=world)


def make_bonus_world(reward, cells=((2, 2),), size=6, **world_fields):
    grid = np.full((size, size), ".")
    grid[0, 0], grid[-1, -1] = "S", "G"
    grid[tuple(np.transpose(cells))] = "M"
    return World(["".join(row) for row in grid], tiles={"M": {"reward": reward}}, **world_fields)


def make_toll_world(scale=1.0):
    rewards = {"step": -scale, "goal": -scale}
    return World(["S.MM.G", "..MM..", "..MM.."], rewards=rewards, tiles={"M": {"reward": -25 * scale}})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sarsa", "expected-sarsa", "q-learning", "dyna-q", "deep-sarsa"])
def test_agents_collect_a_small_bonus_and_reach_the_goal(name):
    env = make_env(make_bonus_world(0.5))
    assert evaluate(env, make_agent(name, env, 0).learn()).start_value == -8.5


@pytest.mark.slow
@pytest.mark.parametrize("scale", [0.01, 1, 1000])
def test_deep_sarsa_crosses_an_unavoidable_toll(scale):
    env = make_env(make_toll_world(scale))
    assert evaluate(env, DeepSarsa(env, seed=0).learn()).start_value == pytest.approx(-53 * scale)


@pytest.mark.parametrize("agent_class", [Sarsa, QLearning])
def test_optimism_decays_on_a_cycle_that_costs_nothing(agent_class):
    env = make_env(make_bonus_world(1, rewards={"goal": 20}))
    assert evaluate(env, agent_class(env, seed=0).learn()).start_value == 20 + 1 - 8


@pytest.mark.slow
def test_dyna_q_averages_the_outcomes_of_a_stochastic_world():
    env = gym.make("WindyGridStochastic-v0")
    assert evaluate(env, make_agent("dyna-q", env, 10).learn()).relative_regret <= 0.002


@pytest.mark.slow
def test_q_learning_stays_on_a_profitable_cycle():
    """The bonus is on the border, five steps from the start, and each bump earns it again."""
    env = make_env(make_bonus_world(0.5, cells=[(0, 5)]))
    assert evaluate(env, QLearning(env, seed=0).learn()).start_value == -4 + 0.5 * (1000 - 4)


@pytest.mark.parametrize(
    ("world", "expected_gain"),
    [
        (make_bonus_world(0.5), 0),
        (make_bonus_world(3), (3 - 1) / 2),
        (make_bonus_world(0.5, cells=[(0, 3)]), 0.5),
        (make_bonus_world(0.5, cells=[(2, 2), (2, 3)]), 0.5),
        (make_bonus_world(0.5, moves=5), 0.5),
        (World(["S.G#M"], tiles={"M": {"reward": 5}}), 0),
        (World(["S..M", "G###"], tiles={"M": {"reward": 2, "jump": "start"}}), 0),
        (World(["S..M", "G###"], tiles={"M": {"reward": 5, "jump": "start"}}), (5 - 2) / 3),
    ],
    ids=["small", "large", "border", "adjacent", "stay", "unreachable", "small jump", "large jump"],
)
def test_gain_is_the_mean_reward_of_the_best_reachable_cycle(world, expected_gain):
    assert reward_analysis.get_reward_profile(world.model, world).income.gain == pytest.approx(expected_gain)


def generate_worlds(world_count):
    generator = np.random.default_rng(0)
    while world_count:
        grid = generator.choice(list(".#BTJX"), (5, 6), p=[0.74, 0.1, 0.04, 0.06, 0.03, 0.03])
        grid[0, 0], grid[2, 2], grid[-1, -1] = "S", ".", "G"
        bonus, toll, exit_reward = generator.uniform([0, -20, -20], [3, 0, 20])
        tiles = {
            "B": {"reward": bonus, "on": generator.choice(["enter", "leave"])},
            "T": {"reward": toll},
            "J": {"jump": (2, 2), "reward": bonus},
            "X": {"reward": exit_reward, "ends": "hole"},
        }
        rewards = {"step": generator.choice([-1, -1, 0]), "goal": generator.uniform(-5, 20)}
        slip, discount = generator.choice([0, 0.2]), generator.choice([1, 1, 0.9])
        try:
            yield World(["".join(row) for row in grid], slip=slip, discount=discount, rewards=rewards, tiles=tiles)
        except InputError:  # the goal is unreachable
            continue
        world_count -= 1


@pytest.mark.slow
@pytest.mark.parametrize("max_swept_transitions", [1, reward_analysis.MAX_SWEPT_TRANSITIONS])
def test_initial_q_is_an_upper_bound_on_reachable_action_values(monkeypatch, max_swept_transitions):
    monkeypatch.setattr(reward_analysis, "MAX_SWEPT_TRANSITIONS", max_swept_transitions)
    for world in generate_worlds(40):
        agent = Sarsa(make_env(world))
        is_reachable = reward_analysis.compute_distances(world.model)[: world.model.n_states] > 0
        q = solve(world, agent.gamma).q.reshape(-1, 4)[is_reachable & world.model.is_decision_state]
        # The bound omits what an agent gains by leaving a profitable cycle after lucky outcomes.
        is_exact = not (world.slip and reward_analysis.get_reward_profile(world.model, world).income.gain)
        assert q.max(initial=0) <= agent.initial_q * (1 + (1e-4 if is_exact else 0.02)) + 1e-9


@pytest.mark.parametrize("agent_class", [Sarsa, LinearSarsa, DeepSarsa])
@pytest.mark.parametrize(
    ("world", "expected_return"),
    [
        (make_toll_world(), -53),
        (World(["S....G"], rewards={"goal": -80}), -84),
        (World(["XS" + "." * 20 + "G"], rewards=FREE_STEPS, tiles={"X": {"reward": 0.9, "ends": "goal"}}), 1),
        (World(["ST" + "." * 20 + "G"], rewards=FREE_STEPS, tiles={"T": {"reward": -0.9}}), 0.1),
        (World(["XS" + "." * 40 + "G"], rewards={"goal": 50}, tiles={"X": {"reward": 5, "ends": "goal"}}), 10),
        (World(["GS......B"], rewards=FREE_STEPS, tiles={"B": {"reward": 0.01}}), 0.01 * (200 - 6)),
    ],
    ids=["toll", "costly goal", "near exit", "toll with free steps", "distant goal", "profitable cycle"],
)
def test_default_gamma_preserves_the_best_behaviour(agent_class, world, expected_return):
    policy = solve(world, agent_class(make_env(world)).gamma).policy
    assert evaluate(make_env(world), policy).start_value == pytest.approx(expected_return)


@pytest.mark.slow
@pytest.mark.parametrize("agent_class", [Sarsa, LinearSarsa, DeepSarsa])
@pytest.mark.parametrize("scale", [2**-7, 2**10])
def test_only_initial_q_depends_on_the_scale_of_rewards(agent_class, scale):
    for world in generate_worlds(10):
        rewards = {"step": scale * world.rewards.step, "goal": scale * world.rewards.goal}
        tiles = {symbol: {"reward": scale * tile.reward} for symbol, tile in world.tiles.items()}
        expected = agent_class(make_env(world)).settings
        scaled = agent_class(make_env(world.replace(rewards=rewards, tiles=tiles))).settings
        assert scaled == expected | {"initial_q": scale * expected["initial_q"]}


def test_the_bound_covers_every_layout():
    layouts = [make_bonus_world(0.5), make_bonus_world(0.5, cells=[(0, 3)])]
    agent = Sarsa(gym.make("RandomGrid-v0", layouts=layouts))
    assert agent.initial_q == pytest.approx(0.5 / (1 - agent.gamma))


def test_nodes_beyond_the_search_depth_count_as_reachable(monkeypatch):
    monkeypatch.setattr(reward_analysis, "MAX_SEARCH_DEPTH", 3)
    assert reward_analysis.compute_distances(World(["S....G"]).model).tolist() == [1, 1, 2, 3, 3, 3]
