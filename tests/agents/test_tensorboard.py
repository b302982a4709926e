import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from toys import Scripted
from windy_agents import DeepSarsa, Linear, MonteCarlo, QLearning, Sarsa, VectorDeepSarsa


def read_scalars(run_directory):
    accumulator = EventAccumulator(str(run_directory)).Reload()
    return {
        tag: {event.step: event.value for event in accumulator.Scalars(tag)} for tag in accumulator.Tags()["scalars"]
    }


def test_each_tag_has_its_known_value(tmp_path):
    """Q stays at 10, so the TD errors are |-1 + 5 - 10| and |3 - 10|."""
    env = Scripted([(1, -1.0, False, False), (2, 3.0, True, False)])
    agent = Sarsa(env, gamma=0.5, initial_q=10, learning_rate=0, epsilon=Linear(1, 0, steps=400))
    agent.learn(300, tensorboard_log=tmp_path)
    scalars = read_scalars(tmp_path / "Sarsa_1")
    assert scalars.pop("rollout/exploration_rate") == pytest.approx({100: 0.75, 200: 0.5, 300: 0.25})
    expected = {"rollout/ep_rew_mean": 2, "rollout/ep_len_mean": 2, "train/learning_rate": 0}
    expected |= {"train/td_error": 6.5, "train/mean_q": 10}
    assert scalars == {tag: dict.fromkeys([100, 200, 300], value) for tag, value in expected.items()}


@pytest.mark.slow
@pytest.mark.parametrize("agent_class", [Sarsa, QLearning, MonteCarlo, DeepSarsa, VectorDeepSarsa])
def test_logging_does_not_change_the_run(agent_class, tmp_path):
    settings = {"num_envs": 32, "rollout_steps": 4} if agent_class is VectorDeepSarsa else {}
    logged, expected = (
        agent_class(gym.make("WindyGrid-v0", gusts=[1, 1, 1], max_episode_steps=5), seed=0, **settings)
        for _ in range(2)
    )
    callback_steps = []
    logged.learn(
        960, callback=lambda a: callback_steps.append(a.num_timesteps), callback_steps=320, tensorboard_log=tmp_path
    )
    assert callback_steps == [320, 640, 960]
    assert np.array_equal(logged.q, expected.learn(960).q)
    scalars = read_scalars(tmp_path / f"{agent_class.__name__}_1")
    assert len(scalars) == 6
    assert scalars["rollout/ep_rew_mean"][960] == pytest.approx(expected.history.returns[-100:].mean())
    assert scalars["train/learning_rate"][960] == pytest.approx(expected.learning_rate)


def test_later_calls_continue_a_run_and_other_runs_get_new_directories(tmp_path):
    agent = Sarsa(gym.make("WindyGrid-v0"))
    agent.learn(150, tensorboard_log=tmp_path).learn(100, tensorboard_log=str(tmp_path))
    agent.restart().learn(5, tensorboard_log=tmp_path)
    Sarsa(agent.env).learn(7, tensorboard_log=tmp_path)
    steps = {path.name: list(read_scalars(path)["train/learning_rate"]) for path in tmp_path.iterdir()}
    assert steps == {"Sarsa_1": [100, 150, 250], "Sarsa_2": [5], "Sarsa_3": [7]}


def test_errors_name_the_parameter_or_the_extra(tmp_path, monkeypatch):
    agent = Sarsa(gym.make("WindyGrid-v0"))
    with pytest.raises(TypeError, match="tensorboard_log must be a directory, got True"):
        agent.learn(5, tensorboard_log=True)
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(ImportError, match=r"windy-grid-gym\[tensorboard\]"):
        agent.learn(5, tensorboard_log=tmp_path)
    assert (agent.num_timesteps, list(tmp_path.iterdir())) == (0, [])


@pytest.mark.slow
def test_tensorboard_is_imported_only_for_logging_and_torch_never(tmp_path):
    script = """
import sys, gymnasium as gym, windy_agents
agent = windy_agents.Sarsa(gym.make("windy_grid_gym:WindyGrid-v0")).learn(5)
assert "tensorboard" not in sys.modules
agent.learn(5, tensorboard_log=sys.argv[1])
assert "tensorboard" in sys.modules and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
