"""Sampled evaluation, on envs that have no model."""

import math
import pickle
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers

from toys import Guess, Scripted
from windy_grid_gym import World, evaluate, solve
from windy_grid_gym.evaluation import rollouts
from windy_grid_gym.solvers import linear_system


def balance_pole(observation):
    return int(observation[2] + observation[3] > 0)


def double_rewards(env):
    return wrappers.TransformReward(env, lambda reward: 2 * reward)


def test_refusal_names_the_episodes_parameter():
    with pytest.raises(TypeError, match="pass episodes="):
        evaluate("CartPole-v1", balance_pole)


def test_report_without_a_model():
    report = pickle.loads(
        pickle.dumps(evaluate(gym.make("CartPole-v1", max_episode_steps=30), balance_pole, episodes=3))
    )
    assert (report.start_value, report.expected_steps, report.horizon, report.standard_error) == (30, 30, 30, 0)
    assert (report.exact, report.optimal, report.note) == (False, False, None)
    assert np.isnan([report.optimal_value, report.regret, report.relative_regret, report.goal_probability]).all()
    assert repr(report) == "<Report: value 30 +- 0, 30 steps>"
    assert "nan" not in report._repr_html_()


@pytest.mark.slow
@pytest.mark.parametrize("keywords", [{}, {"epsilon": 0.3}, {"discount": 0.9}, {"horizon": 12}], ids=str)
@pytest.mark.parametrize("form", ["solution", "dict", "probabilities", "q"])
def test_sample_mean_estimates_the_exact_value(form, keywords):
    env = gym.make("WindyGridStochastic-v0")
    solution = solve(env)
    arguments = {
        "solution": {"policy": solution},
        "dict": {"policy": dict(enumerate(solution.policy))},
        "probabilities": {"policy": 0.9 * np.eye(8)[solution.policy] + 0.1 / 8},
        "q": {"q": solution.q},
    }[form] | keywords
    report = evaluate(double_rewards(env), episodes=60, **arguments)
    assert report.start_value == pytest.approx(
        2 * evaluate(env, **arguments).start_value, abs=4 * report.standard_error
    )


def test_standard_error_is_that_of_the_mean():
    report = evaluate(Scripted([(0, 1, True, False), (0, 3, False, True)]), lambda _: 0, episodes=4)
    assert [report.start_value, report.standard_error] == pytest.approx([2, math.sqrt(4 / 3 / 4)])


def test_env_is_unchanged_and_results_repeat():
    env, control_env = wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1")), gym.make("CartPole-v1")
    env.reset(seed=1), control_env.reset(seed=1)
    first, second = (evaluate(env, lambda _: 0, episodes=5).start_value for _ in range(2))
    assert (first, env.episode_count) == (second, 0)
    assert env.step(0)[0].tolist() == control_env.step(0)[0].tolist()
    assert env.reset()[0].tolist() == control_env.reset()[0].tolist()


def test_endless_episode_is_an_error(monkeypatch):
    monkeypatch.setattr(rollouts, "MAX_EPISODE_STEPS", 50)
    env = Scripted([(0, 1, False, False)])
    with pytest.raises(ValueError, match="did not end within 50 steps"):
        evaluate(env, lambda _: 0, episodes=2)
    assert evaluate(env, lambda _: 0, episodes=2, horizon=70).start_value == 70
    assert evaluate(wrappers.TimeLimit(env, 80), lambda _: 0, episodes=2).start_value == 80


def test_recurrent_state_is_carried_and_reset():
    class StepCounter:
        def predict(self, observations, state=None, episode_start=None, deterministic=False):
            step_count = 0 if episode_start[0] else state + 1
            return np.array([[3, 3, 2, 2, 1][step_count]]), step_count

    env = double_rewards(gym.make("WindyGrid-v0", world=World(["S..", "G.."])))
    assert evaluate(env, StepCounter(), episodes=3).start_value == -10


def test_action_masks_come_from_info():
    class FirstAllowed:
        use_action_mask = True

        def predict(self, observations, action_masks=None):
            return np.where(action_masks[:, 4], 4, 0)

    taxi_id = max(key for key in gym.registry if key.startswith("Taxi-v"))
    env = gym.make(taxi_id, max_episode_steps=3)
    assert (
        evaluate(double_rewards(env), FirstAllowed(), episodes=20).start_value == -6
    )  # an illegal pickup would cost 10


def test_continuous_actions():
    class ZeroTorque:
        def predict(self, observations, deterministic=False):
            return np.zeros((len(observations), 1), np.float32), None

    env = gym.make("Pendulum-v1", max_episode_steps=5)
    expected = evaluate(env, lambda _: np.zeros(1, np.float32), episodes=3).start_value
    assert evaluate(env, ZeroTorque(), episodes=3).start_value == expected < 0


def test_actions_that_start_above_zero():
    env = Guess(spaces.MultiBinary(2))
    assert evaluate(env, env.answer, episodes=20).start_value == 1
    assert evaluate(env, q=np.array([np.eye(2)] * 2), episodes=20).start_value == 1
    with pytest.raises(ValueError, match=r"must be in Discrete\(2, start=5\), got 0"):
        evaluate(env, lambda _: 0, episodes=2)


def test_vector_env_is_sampled_as_one_copy():
    envs = gym.make_vec("CartPole-v1", 2, "sync", max_episode_steps=30)
    negated_envs = wrappers.vector.TransformObservation(envs, np.negative)
    assert evaluate(negated_envs, lambda observation: balance_pole(-observation), episodes=3).start_value == 30


def test_model_that_is_too_large_is_sampled(monkeypatch):
    monkeypatch.setattr(linear_system, "MAX_FACTOR_ENTRIES", 20_000)
    world = World(["SG" + "." * 58, *["." * 60] * 59])
    report = evaluate(world, lambda state: [0, 1e-12, 0, 1] if state == 0 else np.full(4, 0.25), episodes=2)
    assert (report.start_value, report.exact) == (-1, False)


class BatchRecorder:
    """A policy without memory, which records the size of each batch."""

    def __init__(self, select_action):
        self.select_action, self.batch_sizes = select_action, []

    def predict(self, observations):
        self.batch_sizes.append(len(observations))
        return np.array([self.select_action(observation) for observation in observations])

    def action_probabilities(self, observations):
        return np.eye(2)[self.predict(observations)]


def test_batched_episodes_equal_sequential_ones():
    def follow_angle(observation):
        return int(observation[2] > 0)

    policy = BatchRecorder(follow_angle)
    batched, sequential = (evaluate("CartPole-v1", form, episodes=40, discount=0.9) for form in (policy, follow_angle))
    assert max(policy.batch_sizes) == 32
    assert (batched.start_value, batched.standard_error) == (sequential.start_value, sequential.standard_error)


def test_episodes_that_depend_on_earlier_ones_are_played_in_sequence():
    env = Scripted([(0, reward, True, False) for reward in range(6)])
    assert evaluate(env, BatchRecorder(lambda _: 0), episodes=6).start_value == 2.5


def test_copies_that_share_a_handle_are_not_stepped_side_by_side():
    env, policy = gym.make("CartPole-v1", max_episode_steps=5), BatchRecorder(balance_pole)
    env.unwrapped.simulator = threading.Lock()
    evaluate(env, policy, episodes=5)
    assert max(policy.batch_sizes) == 1
