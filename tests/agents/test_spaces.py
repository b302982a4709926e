"""Observation spaces beyond Discrete and Box, for tables, tile coding and networks."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from windy_agents import Agent, DeepSarsa, LinearSarsa, QLearning
from windy_agents.values.encoding import NetworkEncoding

FINITE_SPACES = {
    "dict": spaces.Dict(b=spaces.Discrete(3, start=-1), a=spaces.Dict(c=spaces.MultiDiscrete([2, 2]))),
    "multi_binary": spaces.MultiBinary([2, 2]),
    "integer_box": spaces.Box(-1, 1, (2,), np.int8),
    "tuple": spaces.Tuple([spaces.Discrete(2), spaces.MultiDiscrete([2, 3], start=[5, 0])]),
    "mixed": spaces.Dict(a=spaces.MultiBinary(2), b=spaces.Discrete(3, start=1), c=spaces.Box(0, 2, (), np.uint64)),
    "one_of": spaces.OneOf([spaces.Discrete(2), spaces.Discrete(3)]),
}
CONTINUOUS_SPACE = spaces.Dict(a=spaces.Discrete(3, start=1), b=spaces.Box(-1, 1, (2, 2)))


class ContextualBandit(gym.Env):
    """One step per episode. Observation i has reward 1 for action i, and 0 for the others."""

    def __init__(self, space):
        self.observation_space, self.action_space = space, spaces.Discrete(3)
        space.seed(0)
        samples = [space.sample() for _ in range(50)]
        self.observations = list({spaces.flatten(space, sample).tobytes(): sample for sample in samples}.values())[:3]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.index = self.np_random.integers(3)
        return self.observations[self.index], {}

    def step(self, action):
        return self.observations[0], float(action == self.index), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent_class", "space"),
    [
        *(
            pytest.param(agent_class, space, id=f"{agent_class.__name__}-{name}")
            for agent_class in (QLearning, LinearSarsa, DeepSarsa)
            for name, space in FINITE_SPACES.items()
        ),
        (LinearSarsa, CONTINUOUS_SPACE),
        (DeepSarsa, CONTINUOUS_SPACE),
    ],
)
def test_agents_learn_predict_batches_save_and_explain(agent_class, space, tmp_path):
    env = ContextualBandit(space)
    agent_class(env, seed=0, epsilon=1, budget=600).learn().save(tmp_path / "agent.npz")
    agent = Agent.load(tmp_path / "agent.npz", env)
    assert [agent.predict(observation, deterministic=True)[0] for observation in env.observations] == [0, 1, 2]
    vector_env_batch = concatenate(space, env.observations, create_empty_array(space, 3))
    for batch in (vector_env_batch, env.observations):
        assert agent.predict(batch, deterministic=True)[0].tolist() == [0, 1, 2]
    (update,) = agent.explain()
    assert np.array_equal(spaces.flatten(space, update.state), spaces.flatten(space, env.observations[env.index]))
    assert "TD error" in str(update)


@pytest.mark.parametrize("space", [CONTINUOUS_SPACE, FINITE_SPACES["mixed"], spaces.Text(3, charset="ab")])
def test_features_equal_gymnasiums_flatten(space):
    encoding = NetworkEncoding(space, "test")
    for observation in ContextualBandit(space).observations:
        assert np.array_equal(encoding.encode(observation), spaces.flatten(space, observation))
        decoded = encoding.decode(encoding.encode(observation))
        assert np.array_equal(spaces.flatten(space, decoded), spaces.flatten(space, observation))


def test_a_module_gets_a_flattened_dict():
    env, module = ContextualBandit(CONTINUOUS_SPACE), torch.nn.Linear(7, 3)
    expected = module(torch.tensor(spaces.flatten(CONTINUOUS_SPACE, env.observations[1])).float()).detach().numpy()
    assert DeepSarsa(env, network=module).action_values(env.observations[1]) == pytest.approx(expected)


@pytest.mark.parametrize(
    "observation",
    [{"a": 1}, {"a": 0, "b": np.zeros((2, 2))}, {"a": 1.5, "b": np.zeros((2, 2))}, {"a": 1, "b": np.zeros(4)}, 3],
)
def test_an_observation_outside_the_space_raises(observation):
    with pytest.raises(ValueError, match="is not in Dict"):
        LinearSarsa(ContextualBandit(CONTINUOUS_SPACE)).predict(observation)


def test_unsupported_spaces_raise():
    with pytest.raises(TypeError, match="a table needs a finite observation space"):
        QLearning(ContextualBandit(CONTINUOUS_SPACE))
    with pytest.raises(ValueError, match="exceeds the table limit"):
        QLearning(ContextualBandit(spaces.Box(0, 255, (84, 84, 3), np.uint8)))
    env = ContextualBandit(CONTINUOUS_SPACE)
    env.observation_space = spaces.Sequence(spaces.Discrete(2))
    with pytest.raises(TypeError, match="DeepSarsa cannot learn from Sequence"):
        DeepSarsa(env)
