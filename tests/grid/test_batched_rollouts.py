"""Policies with memory on deterministic worlds, against episodes that are played one by one on the env."""

import math

import gymnasium as gym
import numpy as np
import pytest

from windy_grid_gym import World, evaluate, solve
from windy_grid_gym.evaluation import batched_rollouts

NEIGHBOURS = [3, 5, 4, 4], [4, 4, 3, 5]  # of the centre of a view, by action


class LeastVisited:
    """Prefers the neighbours that it has visited least, and no walls. It cycles once the counts saturate."""

    def predict(self, observations, state=None):
        neighbours = observations[:, *NEIGHBOURS].astype(int)
        return (neighbours[..., -1] + 100 * neighbours[..., 0]).argmin(axis=1), None


class RecurrentHash:
    """Its state is a hash of the episode's observations, in our layout or in Stable-Baselines3's."""

    def __init__(self, is_lstm):
        self.is_lstm = is_lstm

    def predict(self, observations, state=None, episode_start=None, deterministic=False):
        memory = 0 if state is None else state[0][0, :, 0] if self.is_lstm else state[:, 0]
        memory = (3 * memory + np.reshape(observations, (len(observations), -1)).sum(axis=1).astype(int)) % 7
        return memory % 4, (memory[None, :, None],) * 2 if self.is_lstm else memory[:, None]


def play_every_start(env, policy, discount):
    """Return the mean return, length, success and SPL, with equal weights for the layouts."""
    layout_means = []
    for name in env.unwrapped.layouts.names:
        world, rows = env.unwrapped.layouts[name], []
        shortest_lengths = -solve(world.replace(rewards={"collision": 0}), 1).values
        for start in world.model.starts:
            observation, _ = env.reset(options={"layout": name, "cell": world.model.get_cell(start)})
            state, rewards, terminated, truncated = None, [], False, False
            while not (terminated or truncated):
                actions, state = policy.predict(np.array([observation]), state)
                observation, reward, terminated, truncated, _ = env.step(actions[0])
                rewards.append(reward)
            efficiency = shortest_lengths[start] / len(rewards) if terminated else 0
            rows.append([rewards @ discount ** np.arange(len(rewards)), len(rewards), terminated, efficiency])
        layout_means.append(np.mean(rows, axis=0))
    return np.mean(layout_means, axis=0)


def make_layout_env(**keywords):
    defaults = {"size": 6, "layouts": range(3), "random_starts": True, "hazard_density": 0, "max_episode_steps": 151}
    return gym.make("RandomGrid-v0", **defaults | keywords)


@pytest.mark.slow
@pytest.mark.parametrize("discount", [1, 0.97])
@pytest.mark.parametrize(
    ("policy", "keywords"),
    [
        (LeastVisited(), {"observation": "view", "view_visit_counts": True}),
        (RecurrentHash(False), {"observation": "view", "view_visit_counts": True, "patrol_density": 0.2}),
        (RecurrentHash(False), {"patrol_density": 0.2}),
        (RecurrentHash(True), {"observation": "coords"}),
    ],
)
def test_report_matches_episodes_from_every_start(monkeypatch, policy, keywords, discount):
    monkeypatch.setattr(batched_rollouts, "MAX_BATCH_SIZE", 40)
    env = make_layout_env(**keywords)
    report = evaluate(env, policy, discount)
    actual = [report.start_value, report.expected_steps, report.goal_probability, report.spl]
    assert actual == pytest.approx(play_every_start(env, policy, discount), rel=1e-12)
    assert (report.exact, 0 < report.goal_probability < 1) == (True, True)


def test_first_observation_shows_the_initial_heading():
    class WaitsAtStepZero:
        def predict(self, observations, state=None):
            is_heading_right = observations[:, 3] == -1
            return np.where(is_heading_right & (state is None), 4, 3), np.zeros(len(observations))

    world = World(["S..G", "...."], moves=5, patrols=[{"route": [(1, 1), (1, 2)]}])
    report = evaluate(gym.make("WindyGrid-v0", world=world, observation="relative"), WaitsAtStepZero())
    assert (report.expected_steps, report.spl) == (4, 3 / 4)


@pytest.mark.parametrize(
    ("horizon", "discount", "expected"), [(10**9, 1, -1e9), (math.inf, 1, -math.inf), (math.inf, 0.9, -10)]
)
def test_periodic_episode_is_summed_in_closed_form(horizon, discount, expected):
    world, policy = World(["G" + "." * 5, "####.#", "S....#"]), LeastVisited()
    env = gym.make("WindyGrid-v0", world=world, observation="view", view_visit_counts=True)
    report = evaluate(env, lambda view: 2 if view[4, 4, -1] > 1 else 3, discount, horizon=horizon)
    assert (report.start_value, report.expected_steps, report.spl) == (pytest.approx(expected), horizon, 0)
    assert evaluate(env, policy).goal_probability == 1


def test_random_restart_is_not_exact():
    env = gym.make("WindyGrid-v0", world=World("CS.S.G"), observation="view", view_visit_counts=True)
    assert evaluate(env, lambda _: 3).exact
    assert not evaluate(env, lambda view: 2 if view[4, 4, -1] < 3 else 3, episodes=5).exact


def test_stochastic_recurrent_policy_is_not_exact():
    generator = np.random.default_rng(0)

    class RandomRecurrent:
        def predict(self, observations, state=None):
            return generator.integers(4, size=len(observations)), np.zeros(len(observations))

    report = evaluate(World("S....G"), RandomRecurrent(), episodes=20)
    assert (report.exact, math.isnan(report.spl)) == (False, True)


def test_visit_counts_with_slip_are_sampled():
    env = gym.make("WindyGrid-v0", world=World("S.G"), slip=0.2, observation="view", view_visit_counts=True)
    report = evaluate(env, lambda _: 3, episodes=200)
    assert not report.exact
    assert report.start_value == pytest.approx(-2 / 0.8, abs=4 * report.standard_error)
    assert evaluate(env, solve(env)).optimal
