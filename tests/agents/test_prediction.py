"""Prediction against the book's pseudocode on recorded episodes, and against values in closed form."""

from collections import defaultdict

import gymnasium as gym
import numpy as np
import pytest

from toys import Tape
from windy_agents import Agent, MonteCarloPrediction, Softmax, TdPrediction
from windy_grid_gym import World, solve

ALPHA, GAMMA = 0.1, 0.9
PROBABILITIES = [0.1, 0.4, 0.2, 0.3]
WALK_POLICY = np.tile([0, 0, 0.5, 0.5], (7, 1))
WALK_VALUES = np.arange(1, 6) / 6


def make_random_walk():
    return gym.make("WindyGrid-v0", world=World("H..S..G", rewards={"step": 0, "goal": 1, "hole": 0}))


def record_prediction(agent_class, **settings):
    env = Tape()
    agent = agent_class(env, lambda state: PROBABILITIES, seed=0, gamma=GAMMA, **settings).learn(episodes=40)
    return agent.state_values, env.episodes


def compute_return(rewards):
    return sum(GAMMA**i * reward for i, reward in enumerate(rewards))


@pytest.mark.slow
@pytest.mark.parametrize("n", [1, 3])
def test_n_step_td_matches_the_pseudocode(n):
    actual, episodes = record_prediction(TdPrediction, learning_rate=ALPHA, n=n, initial_q=2)
    values = np.full(9, 2.0)
    for states, _, rewards in episodes:
        for t in range(len(rewards)):
            bootstrap = GAMMA**n * values[states[t + n]] if t + n < len(rewards) else 0
            values[states[t]] += ALPHA * (compute_return(rewards[t : t + n]) + bootstrap - values[states[t]])
    assert actual == pytest.approx(values, rel=1e-12)


@pytest.mark.slow
def test_td_lambda_matches_the_pseudocode():
    actual, episodes = record_prediction(TdPrediction, learning_rate=ALPHA, trace_decay=0.8)
    values = np.zeros(9)
    for states, _, rewards in episodes:
        traces = np.zeros(9)
        for t, reward in enumerate(rewards):
            traces = GAMMA * 0.8 * traces + np.eye(9)[states[t]]
            next_value = values[states[t + 1]] if t + 1 < len(rewards) else 0
            values += ALPHA * (reward + GAMMA * next_value - values[states[t]]) * traces
    assert actual == pytest.approx(values, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("first_visit", [True, False])
def test_monte_carlo_prediction_averages_the_returns(first_visit):
    actual, episodes = record_prediction(MonteCarloPrediction, first_visit=first_visit)
    returns = defaultdict(list)
    for states, _, rewards in episodes:
        for t in range(len(rewards)):
            if not (first_visit and states[t] in states[:t]):
                returns[states[t]].append(compute_return(rewards[t:]))
    assert actual[list(returns)] == pytest.approx([np.mean(samples) for samples in returns.values()])
    actions = np.concatenate([actions for _, actions, _ in episodes])
    assert np.bincount(actions) / len(actions) == pytest.approx(PROBABILITIES, abs=0.08)


@pytest.mark.slow
@pytest.mark.parametrize("agent_class", [TdPrediction, MonteCarloPrediction])
def test_defaults_converge_on_the_random_walk_and_resume_from_a_file(agent_class, tmp_path):
    env = make_random_walk()
    agent = agent_class(env, WALK_POLICY, seed=0).learn(1001)
    agent.save(tmp_path / "agent.npz")
    loaded = Agent.load(tmp_path / "agent.npz", env).learn()
    assert loaded.compiled
    assert np.array_equal(loaded.state_values, agent.learn().state_values)
    assert loaded.state_values[1:6] == pytest.approx(WALK_VALUES, abs=0.02)


def test_rms_error_is_over_the_states_with_a_value():
    agent = TdPrediction(make_random_walk(), WALK_POLICY, initial_q=0.5)
    assert agent.exact_values == pytest.approx([np.nan, *WALK_VALUES, np.nan], nan_ok=True)
    assert agent.compute_rms_error() == pytest.approx((1 / 18) ** 0.5)
    assert agent.compute_rms_error([9, 1, 0, 3, 0, 0, 9]) == pytest.approx(1 / 6)
    for weights in ([1, 1], np.zeros(7), [0, 1, -1, 0, 0, 0, 0]):
        with pytest.raises(ValueError, match="weights must"):
            agent.compute_rms_error(weights)


@pytest.mark.parametrize("observation", ["index", "coords"])
def test_the_values_of_a_solution_are_its_path_lengths(observation):
    env = gym.make("WindyGrid-v0", world=World(["S.#", "#.G"]), observation=observation)
    agent = TdPrediction(env, solve(env), learning_rate=1, compiled=False).learn(episodes=3)
    assert agent.state_values.ravel().tolist() == [-3, -2, 0, 0, -1, 0]
    assert agent.compute_rms_error() == 0


def test_a_partial_policy_is_saved_and_raises_only_where_it_is_undefined(tmp_path):
    env = make_random_walk()
    TdPrediction(env, {3: 3, 4: 3, 5: 3}).save(tmp_path / "agent.npz")
    agent = Agent.load(tmp_path / "agent.npz", env).learn(episodes=200)
    assert agent.compute_rms_error() < 1e-3
    assert agent.predict(3, deterministic=True)[0] == agent.predict(3)[0] == 3
    assert agent.explain()[0].target == pytest.approx(1, abs=1e-3)
    with pytest.raises(ValueError, match="policy must have an action for every state"):
        TdPrediction(env, {3: 3}).learn(2)


def test_blackjack_has_estimates_but_no_exact_values():
    """Example 5.1's policy sticks on 20 and 21, which almost always wins against a dealer's 6."""
    agent = MonteCarloPrediction(gym.make("Blackjack-v1"), lambda hand: int(hand[0] < 20), seed=0).learn(3000)
    assert agent.state_values[20:22, 6, 0].min() > 0.4
    with pytest.raises(TypeError, match="exact answers need"):
        agent.compute_rms_error()


def test_exact_values_need_observations_that_identify_the_state():
    env = gym.make("WindyGrid-v0", layouts=[["S.G"], ["G.S"]])
    with pytest.raises(ValueError, match="distinct observation"):
        TdPrediction(env, lambda state: 3).compute_rms_error()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epsilon": 0.1}, "epsilon=0.1 has no effect"),
        ({"exploration": Softmax()}, "has no effect"),
        ({"n": 2, "trace_decay": 0.5}, "mutually exclusive"),
        ({"policy": np.full((7, 4), 0.3)}, "sum to 1"),
        ({"policy": np.full(7, 4)}, "action must be in"),
        ({"policy": np.zeros(6, int)}, r"policy must have shape \(7,\) or \(7, 4\), got \(6,\)"),
    ],
)
def test_invalid_settings_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        TdPrediction(make_random_walk(), **{"policy": WALK_POLICY} | settings)
