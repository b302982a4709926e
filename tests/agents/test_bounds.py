"""Invalid arguments from a user's rule raise, and never index out of bounds."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from windy_agents import DeepSarsa, Exploration, LinearSarsa, Sarsa, SarsaLambda, SarsaRule

AGENT_FACTORIES = {
    "tiles": lambda: LinearSarsa(gym.make("CartPole-v1")),
    "one_hot": lambda: DeepSarsa(gym.make("WindyGrid-v0")),
    "box": lambda: DeepSarsa(gym.make("CartPole-v1")),
    "batched": lambda: DeepSarsa(gym.make("CartPole-v1"), replay=4),
    "torch": lambda: DeepSarsa(gym.make("WindyGrid-v0"), network=torch.nn.Linear(70, 4)),
}


def list_invalid_states(state):
    invalid_lengths = [state[:0].copy(), np.tile(state, 100_000)]
    return invalid_lengths + ([state + 10**9, state - 1, state + 70] if state.dtype.kind == "i" else [])


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENT_FACTORIES)
def test_invalid_arguments_raise_and_change_nothing(name):
    q = AGENT_FACTORIES[name]().learner.q
    states, actions, targets = q.blank_states(3), np.zeros(3, np.int64), np.ones(3)
    values, initial_arrays = np.zeros((3, q.n_actions)), {key: array.copy() for key, array in q.get_arrays().items()}
    calls = [(q.fill_values, states, values[:2]), (q.fill_values, states, values[:, :1].copy())]
    batches = [(states[:0], actions[:0], targets[:0]), (states, actions[:1], targets), (states, actions, targets[:1])]
    for state in list_invalid_states(states[0]):
        invalid_states = np.tile(state, (3, 1))
        calls += [(q.values, state), (q.update, state, 0, 1.0, 0.1), (q.trace, state, 0)]
        calls += [(q.batch, invalid_states), (q.fill_values, invalid_states, values)]
        batches.append((invalid_states, actions, targets))
    for action in (-1, q.n_actions, 10**9):
        calls += [(q.update, states[0], action, 1.0, 0.1), (q.trace, states[0], action)]
        batches.append((states, np.array([0, 0, action]), targets))
    if hasattr(q, "update_many"):
        calls += [(q.update_many, *batch, 0.1) for batch in batches]
    for method, *arguments in calls:
        with pytest.raises((IndexError, ValueError)):
            method(*arguments)
    assert all(np.array_equal(array, initial_arrays[key]) for key, array in q.get_arrays().items())


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_tile_coding_rejects_a_non_finite_state(value):
    with pytest.raises(ValueError, match="state must be finite"):
        AGENT_FACTORIES["tiles"]().learner.q.values(np.full(4, value, np.float32))


@pytest.mark.parametrize("state", [-1, 70, 10**9])
def test_a_table_rejects_an_invalid_state(state):
    q = SarsaLambda(gym.make("WindyGrid-v0")).learner.q
    for method, *arguments in [(q.values, state), (q.update, state, 0, 1.0, 0.1), (q.trace, state, 0)]:
        with pytest.raises(IndexError):
            method(*arguments)


class OutOfBoundsRule(SarsaRule):
    def __init__(self, q):
        self.q, self.state = q, q.blank_states(1)[0] + 10**9

    def target(self, step):
        return self.q.values(self.state)[0]


@pytest.mark.slow
@pytest.mark.parametrize("compiled", [True, False])
def test_a_rule_that_reads_an_invalid_state_of_a_network_raises(compiled):
    agent_class = type("Custom", (DeepSarsa,), {"make_learner": lambda self, q: OutOfBoundsRule(q)})
    with pytest.raises(IndexError, match="one-hot indices"):
        agent_class(gym.make("WindyGrid-v0"), compiled=compiled).learn(1)


class InvalidNextAction(Exploration):
    def choose(self, state, values, epsilon, rng):
        return 0 if state == 30 else 10**12  # 30 is the start state


@pytest.mark.slow
def test_an_invalid_next_action_does_not_index_the_next_values():
    with pytest.raises(ValueError, match="an action that the env does not have"):
        Sarsa(gym.make("WindyGrid-v0"), exploration=InvalidNextAction(), compiled=True).learn(1)
