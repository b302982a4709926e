"""Each write to an agent takes effect or raises."""

import copy
import json
import operator
import pickle

import gymnasium as gym
import pytest

from windy_agents import LinearSarsa, NStepSarsa, Sarsa, Softmax


def make_env():
    return gym.make("WindyGrid-v0")


@pytest.mark.parametrize(
    "name", ["epsilon", "epsilom", "alpha", "gamma", "seed", "env", "n_actions", "on_policy", "history", "settings"]
)
def test_attribute_write_raises(name):
    with pytest.raises(AttributeError, match=name):
        setattr(Sarsa(make_env()), name, 0.5)


def test_writes_to_copies_of_agent_state_raise():
    agent = LinearSarsa(make_env(), seed=0).learn(episodes=1)
    for array in (agent.q, agent.visits, agent.history.returns, agent.history.lengths):
        with pytest.raises(ValueError, match="read-only"):
            array[:] = 3
    with pytest.raises(AttributeError, match="read-only"):
        agent.q = 3


def test_writes_to_a_table_take_effect():
    agent = Sarsa(make_env())
    agent.q = 2
    agent.q += 1
    agent.q[0, 1] = 7
    assert agent.action_values(0).tolist() == [3, 7, 3, 3]


def test_settings_are_read_only_and_copies_are_plain_dicts():
    settings = Sarsa(make_env(), epsilon=0.1, learning_rate=0.5).settings
    for write in (lambda: operator.setitem(settings, "epsilon", 0.5), lambda: settings.update(epsilon=0.5)):
        with pytest.raises(TypeError, match="read-only"):
            write()
    assert Sarsa(make_env(), **settings | {"epsilon": 0.5}).epsilon == 0.5
    assert json.loads(json.dumps(settings)) == settings
    assert {type(result) for result in (settings.copy(), copy.deepcopy(settings), settings | {})} == {dict}


@pytest.mark.parametrize("clone", [lambda agent: agent, copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))])
def test_writes_to_built_in_parts_raise(clone):
    exploration = Softmax(1)
    agent = clone(NStepSarsa(make_env(), exploration=exploration))
    for part, name in [
        (agent.exploration, "epsilon"),
        (agent.exploration, "temperature"),
        (agent.settings["exploration"], "temperature"),
        (agent.learner, "n"),
    ]:
        with pytest.raises(AttributeError, match=f"cannot set {name}"):
            setattr(part, name, 5)
    exploration.temperature = 2  # the caller's own object is not the agent's
    assert agent.epsilon == NStepSarsa(make_env(), exploration=agent.exploration).epsilon == 1


def test_subclass_keeps_its_own_attributes():
    class Logged(Sarsa):
        def __init__(self, env, **settings):
            super().__init__(env, **settings)
            self.env, self.log = env, []

    agent = Logged(make_env())
    agent.label = "custom"
    assert (agent.log, agent.label) == ([], "custom")
    with pytest.raises(AttributeError, match="set_env"):
        agent.env = make_env()
