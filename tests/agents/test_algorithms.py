"""Monte Carlo, Dyna-Q, Double Q-learning and tile coding against the book's pseudocode and figures."""

from collections import defaultdict

import gymnasium as gym
import numpy as np
import pytest

from toys import Scripted, Tape
from windy_agents import (
    DeepSarsa,
    DoubleQLearning,
    DynaQ,
    ExpectedSarsa,
    LinearSarsa,
    MonteCarlo,
    NStepSarsa,
    PerVisit,
    QLearning,
    Sarsa,
    SarsaLambda,
    Softmax,
)
from windy_grid_gym import World, evaluate

BOOK_SETTINGS = {"epsilon": 0.1, "learning_rate": 0.1, "initial_q": 0}


@pytest.mark.slow
@pytest.mark.parametrize("first_visit", [True, False])
def test_monte_carlo_averages_the_returns(first_visit):
    tape, returns = Tape(), defaultdict(list)
    agent = MonteCarlo(tape, seed=0, gamma=0.9, learning_rate=PerVisit(), first_visit=first_visit).learn(episodes=40)
    for states, actions, rewards in tape.episodes:
        pairs = list(zip(states, actions, strict=False))
        for t, pair in enumerate(pairs):
            if not (first_visit and pair in pairs[:t]):
                returns[pair].append(sum(0.9**i * reward for i, reward in enumerate(rewards[t:])))
    assert [agent.q[pair] for pair in returns] == pytest.approx([np.mean(samples) for samples in returns.values()])


@pytest.mark.slow
def test_per_visit_step_sizes():
    env = Scripted([(0, reward, True, False) for reward in (1.0, 2.0, 6.0)])
    updates = Sarsa(env, learning_rate=PerVisit(0.5, end=0.55)).explain(4)
    assert [update.step_size for update in updates] == pytest.approx([1, 2**-0.5, 3**-0.5, 0.55])
    assert Sarsa(env, learning_rate=PerVisit()).learn(30).q[0, 0] == pytest.approx(3)
    with pytest.raises(ValueError, match="has no table"):
        LinearSarsa(env, learning_rate=PerVisit())


@pytest.mark.slow
def test_softmax_samples_and_averages_with_boltzmann_probabilities():
    values, env = np.array([1.0, 0.0, -1.0]), Scripted([(0, 0.0, False, False)], actions=3)
    probabilities = np.exp(values / 0.8) / np.exp(values / 0.8).sum()
    agent = ExpectedSarsa(env, seed=0, exploration=Softmax(0.8), learning_rate=0, gamma=1)
    agent.q[0] = values
    assert agent.action_probabilities(0) == pytest.approx(probabilities)
    assert agent.explain()[0].target == pytest.approx(probabilities @ values)
    agent.learn(10_000)
    assert np.bincount(env.taken) / len(env.taken) == pytest.approx(probabilities, abs=0.015)


@pytest.mark.slow
def test_planning_reduces_episodes_as_in_figure_8_2():
    """In the book, 50 planning steps take about 3 episodes to near the best path, 5 about 5, and none about 25."""
    env = gym.make("MazeGrid-v0", max_episode_steps=-1)
    episodes_needed = {}
    for n in (0, 5, 50):
        runs = [
            DynaQ(env, seed=seed, planning_steps=n, **BOOK_SETTINGS).learn(episodes=50).history.lengths
            for seed in range(30)
        ]
        episodes_needed[n] = 1 + np.argmax(np.mean(runs, axis=0) < 25)
    assert episodes_needed[50] <= 4 < episodes_needed[5] <= 9
    assert 20 <= episodes_needed[0] <= 35


def test_dyna_q_adapts_to_the_blocking_maze():
    """Example 8.2: after 1,000 steps the short way on the right closes, and a longer one opens on the left."""

    def make_maze(wall):
        rows = ["........G", "." * 9, "." * 9, wall, "." * 9, "...S....."]
        return gym.make("MazeGrid-v0", map=rows, max_episode_steps=-1)

    before, after, episode_counts = make_maze("########."), make_maze(".########"), []
    for seed in range(30):
        agent = DynaQ(before, seed=seed, planning_steps=10, **BOOK_SETTINGS | {"learning_rate": 1}).learn(1000)
        initial_count = agent.num_episodes
        agent.set_env(after)
        episode_counts.append(
            np.diff([0, initial_count, *(agent.learn(steps).num_episodes for steps in (100, 900, 1000))])
        )
    first, blocked, _, last = np.mean(episode_counts, axis=0)  # Figure 8.4 rises to about 45, is flat, and rises again
    assert (35 < first < 55, blocked, last > 15) == (True, 0, True)
    for agent_class in (Sarsa, DynaQ):
        assert evaluate(after, agent_class(before, seed=0).learn().set_env(after).learn()).optimal


class Example67(gym.Env):
    """From A (0), even actions go right and end. Odd ones go left to B, where each action has reward N(-0.1, 1)."""

    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.in_b = False
        return 0, {}

    def step(self, action):
        if self.in_b:
            return 0, self.np_random.normal(-0.1), True, False, {}
        self.in_b = action % 2 == 1
        return int(self.in_b), 0.0, not self.in_b, False, {}


@pytest.mark.slow
def test_double_q_learning_lacks_example_6_7s_bias():
    def compute_left_rates(agent_class):
        agent = agent_class(Example67(), gamma=1, **BOOK_SETTINGS)
        return np.mean([agent.restart(seed).learn(episodes=300).history.lengths - 1 for seed in range(150)], axis=0)

    single, double = compute_left_rates(QLearning), compute_left_rates(DoubleQLearning)
    assert single[20:60].mean() > 0.75
    assert double[20:].max() < 0.55
    assert double[-50:].mean() < 0.15


@pytest.mark.slow
def test_linear_sarsa_solves_mountain_car():
    agent, return_sum = LinearSarsa(gym.make("MountainCar-v0"), seed=0, budget=100_000).learn(), 0
    for seed in range(10):
        env = gym.make("MountainCar-v0")
        observation, is_done = env.reset(seed=seed)[0], False
        while not is_done:
            observation, reward, *flags, _ = env.step(agent.predict(observation, deterministic=True)[0])
            return_sum, is_done = return_sum + reward, any(flags)
    assert return_sum / 10 > -130


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent_class", "settings"),
    [(NStepSarsa, {"n": 3}), (SarsaLambda, {"trace_decay": 0.7, "traces": "accumulating"})],
)
def test_tile_coding_and_a_network_match_a_table_on_one_hot_features(agent_class, settings):
    """A network with no hidden layer has a bias too, so it gets a single state."""
    env, rates = gym.make("WindyGrid-v0", world=World(["S..", "..G"])), {"epsilon": 1, "gamma": 0.9, "initial_q": 0}
    expected = agent_class(env, seed=0, learning_rate=0.1, **rates, **settings).learn(300).q
    assert LinearSarsa(env, seed=0, learning_rate=0.1, **rates, **settings).learn(300).q == pytest.approx(expected)

    script = [(0, float(reward), reward == 5, False) for reward in range(1, 6)]
    settings = {key: value for key, value in settings.items() if key != "traces"}
    network = DeepSarsa(Scripted(script, 1), hidden=(), optimizer="normalized", learning_rate=0.1, **rates, **settings)
    value = 0.0
    for t, (_, reward, terminated, _) in enumerate(script):
        if "n" in settings:
            reward_sum = sum(0.9**i * later_reward for i, later_reward in enumerate(range(t + 1, 6)[:3]))
            value += 0.1 * (reward_sum + (0.729 * value if t < 2 else 0) - value)
        else:  # the length of a normalized step does not depend on the trace
            value += 0.1 * (reward + (0 if terminated else 0.9 * value) - value)
    assert network.learn(5).q.item() == pytest.approx(value, rel=1e-5)


def test_explain_gives_the_books_numbers():
    env = gym.make("WindyGrid-v0", world=World("SG", rewards={"goal": 5}), observation="coords")
    first, second = QLearning(env, seed=1, epsilon=0, learning_rate=0.5, gamma=0.9, initial_q=2).explain(2)
    assert first[:9] == ((0, 0), first.action, -1, (0, 0), second.action, *map(pytest.approx, (0.8, -1.2, 2, 1.4)))
    assert "<- 2 + 0.5 * (-1 + 0.9 * 2 - 2) = 1.4" in str(first)
    pending, updated = NStepSarsa(gym.make("WindyGrid-v0"), seed=0, gamma=1, initial_q=0).explain(2)
    assert (pending.learned, updated.learned, updated.target) == (None, (30, pending.action), -2)
    assert DynaQ(env, planning_steps=7).explain()[0].others == 7
