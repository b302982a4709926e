"""`DeepSarsa(network=...)`: factory functions, image inputs and half precision."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from stored import FIXTURES
from windy_agents import Agent, DeepSarsa


class ConstantEnv(gym.Env):
    """One observation, one action, and episodes of one step with reward `reward`."""

    action_space = gym.spaces.Discrete(1)

    def __init__(self, observation, reward=1.0):
        self.observation, self.reward = observation, reward
        self.observation_space = gym.spaces.Box(0, 255, observation.shape, observation.dtype)

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        return self.observation, self.reward, True, False, {}


def make_module():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(70, 8), torch.nn.Tanh(), torch.nn.LazyLinear(4))


def test_a_function_builds_the_module_under_the_agents_seed(tmp_path):
    env, generator_state = gym.make("WindyGrid-v0"), torch.get_rng_state()
    first, second = (DeepSarsa(env, network=make_module, seed=seed) for seed in (1, 2))
    assert not np.array_equal(first.q, second.q)
    assert np.array_equal(second.learn(5).restart(1).learn(20).q, first.learn(20).q)
    assert second.network(torch.eye(70)).detach().numpy() == pytest.approx(second.q)
    first.save(tmp_path / "agent.npz")
    assert np.array_equal(Agent.load(tmp_path / "agent.npz", env, network=make_module).learn(9).q, first.learn(9).q)
    assert torch.equal(torch.get_rng_state(), generator_state)
    others = DeepSarsa(env, network=make_module()), DeepSarsa(env)
    assert [agent.network_init for agent in (first, *others)] == ["function", "module", None]


def test_an_invalid_network_function_raises():
    env, module = gym.make("WindyGrid-v0"), make_module()
    with pytest.raises(TypeError, match=r"must return a torch\.nn\.Module, got int"):
        DeepSarsa(env, network=lambda: 3)
    with pytest.raises(ValueError, match="must create new trainable parameters"):
        DeepSarsa(env, network=lambda: module)


def make_recording_module(inputs):
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.LazyLinear(1))
    module.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0].numpy()))
    return module


def make_frames(shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


@pytest.mark.parametrize(
    ("shape", "list_channels"),
    [
        ((6, 7), lambda frame: [frame]),
        ((6, 7, 3), lambda frame: [frame[:, :, channel] for channel in range(3)]),
        ((4, 6, 7), list),
        ((2, 6, 7, 3), lambda frames: [frame[:, :, channel] for frame in frames for channel in range(3)]),
    ],
)
def test_frames_reach_the_module_channels_first_from_0_to_1(shape, list_channels):
    frames, inputs = make_frames(shape), []
    DeepSarsa(ConstantEnv(frames), network=make_recording_module(inputs)).predict(frames)
    assert inputs[-1] == pytest.approx(np.array([list_channels(frames)]) / 255)
    DeepSarsa(ConstantEnv(frames), network=make_recording_module(inputs), normalize=False).predict(frames)
    assert np.array_equal(inputs[-1], [frames])


def test_frames_in_a_dict_are_scaled():
    env, inputs = ConstantEnv(make_frames((2, 2))), []
    env.observation_space = gym.spaces.Dict(frame=env.observation_space, speed=gym.spaces.Box(0, 9))
    DeepSarsa(env, network=make_recording_module(inputs)).predict({"frame": env.observation, "speed": np.array([5.0])})
    assert inputs[-1][0] == pytest.approx([*env.observation.ravel() / 255, 5])


@pytest.mark.parametrize(("name", "shape"), [("grayscale", (6, 7)), ("rgb", (6, 7, 3))])
def test_format_3_keeps_the_scaling_that_it_learned_with(name, shape, tmp_path):
    frame, inputs = make_frames(shape), []
    path = FIXTURES / "format-3-networks" / f"{name}.npz"
    Agent.load(path, ConstantEnv(frame), network=make_recording_module([])).save(tmp_path / "agent.npz")
    Agent.load(tmp_path / "agent.npz", ConstantEnv(frame), network=make_recording_module(inputs)).predict(frame)
    assert inputs[-1][0] == pytest.approx(frame if name == "grayscale" else frame.transpose(2, 0, 1) / 255)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("optimizer", ["adam", "intentional"])
def test_half_precision_accumulates_updates_below_its_rounding_error(dtype, optimizer, tmp_path):
    """At 1.0, float16 rounds away a change below 4.9e-4, and bfloat16 one below 3.9e-3."""

    def make_linear(dtype=dtype):
        module = torch.nn.Linear(1, 1, bias=False, dtype=dtype)
        torch.nn.init.ones_(module.weight)
        return module

    env = ConstantEnv(np.ones(1, np.float32), reward=2.0)
    settings = {"optimizer": optimizer, "learning_rate": 2e-4, "seed": 0}
    expected = DeepSarsa(env, network=make_linear(torch.float32), **settings).learn(300).network.weight.item()
    agent = DeepSarsa(env, network=make_linear(), **settings).learn(155)
    agent.save(tmp_path / "agent.npz")
    loaded = Agent.load(tmp_path / "agent.npz", env, network=make_linear()).learn(145)
    assert expected > 1.05
    assert loaded.action_values(env.observation) == pytest.approx([expected], abs=0.005)
    assert torch.equal(loaded.learner.q.residuals, agent.learn(145).learner.q.residuals)
    assert (loaded.network.weight.dtype, loaded.learner.q.optimizer.second_moment.dtype) == (dtype, torch.float32)
