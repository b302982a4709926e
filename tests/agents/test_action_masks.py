import gymnasium as gym
import numpy as np
import pytest

from windy_agents import Agent, Persistent, QLearning, Sarsa, Softmax, make_agent

SAMPLED_TARGET_AGENTS = ["sarsa", "n-step-sarsa", "sarsa-lambda", "monte-carlo", "linear-sarsa"]
TABULAR_AGENTS = ["q-learning", "expected-sarsa", "double-q-learning", "dyna-q"]


class StrictTaxi(gym.Wrapper):
    """Raises on an action that the mask disallows."""

    def __init__(self):
        super().__init__(gym.make("Taxi-v4"))

    def step(self, action):
        assert self.unwrapped.action_mask(self.unwrapped.s)[action]
        return self.env.step(action)


class Corridor(gym.Env):
    """State 0 leads to state 1, whose step ends the episode with reward -2. State s allows only action s."""

    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, {"action_mask": [1, 0]}

    def step(self, action):
        assert action == self.state
        self.state += 1
        terminated = self.state == 2
        return self.state, -2.0 if terminated else 0.0, terminated, False, {} if terminated else {"action_mask": [0, 1]}


def learn_without_compiling(agent, steps):
    """`explain` runs the same loop as Python, which saves a compilation for each agent."""
    agent.explain(steps)
    return agent


@pytest.mark.slow
@pytest.mark.parametrize("name", TABULAR_AGENTS + SAMPLED_TARGET_AGENTS)
def test_targets_use_only_allowed_actions(name):
    """The disallowed action keeps its value of 5, so an unmasked target would give Q(0, 0) > 0."""
    agent = make_agent(
        name, Corridor(), 0, use_action_mask=True, initial_q=5, gamma=0.5, epsilon=0.5, learning_rate=0.5
    )
    assert learn_without_compiling(agent, 200).q[:2] == pytest.approx(np.array([[-1, 5], [5, -2]]), abs=1e-3)


@pytest.mark.slow
def test_an_expected_target_of_a_network_is_finite():
    """An expectation that included a disallowed action would be -inf."""
    agent = make_agent("deep-sarsa", Corridor(), 0, use_action_mask=True, expected=True, epsilon=1)
    assert np.isfinite([update.target for update in agent.explain(4)]).all()


@pytest.mark.slow
def test_replay_bootstraps_only_from_allowed_actions():
    settings = {"replay": 3, "memory": 7, "hidden": (), "shared": 0, "initial_q": 5, "gamma": 0.5, "epsilon": 1}
    agent = make_agent("deep-sarsa", Corridor(), 0, use_action_mask=True, budget=4000, **settings).learn()
    assert agent.q[[0, 1], [0, 1]] == pytest.approx([-1, -2], abs=0.05)


@pytest.mark.parametrize("exploration", [Persistent(), Softmax(100)])
def test_each_exploration_takes_only_allowed_actions(exploration):
    settings = {} if exploration.schedule() else {"epsilon": 0.9}
    agent = Sarsa(StrictTaxi(), seed=0, use_action_mask=True, exploration=exploration, **settings)
    assert {update.action for update in agent.explain(600)} >= {0, 1, 2, 3}


@pytest.mark.slow
@pytest.mark.parametrize("name", TABULAR_AGENTS)
def test_compiled_python_and_resumed_runs_are_identical(name, tmp_path):
    first, second = (make_agent(name, StrictTaxi(), 0, use_action_mask=True) for _ in range(2))
    first.learn(300).save(tmp_path / "agent.npz")
    loaded = Agent.load(tmp_path / "agent.npz", StrictTaxi())
    assert loaded.use_action_mask
    assert np.array_equal(loaded.learn(100).q, learn_without_compiling(learn_without_compiling(second, 300), 100).q)


@pytest.mark.slow
def test_q_learning_solves_taxi():
    """The optimal policy delivers the passenger within 18 steps from every start."""
    env = StrictTaxi()
    agent = QLearning(env, seed=0, use_action_mask=True, learning_rate=1, epsilon=1, budget=100_000).learn()
    for seed in range(50):
        observation, info = env.reset(seed=seed)
        for _ in range(18):
            action, _ = agent.predict(observation, deterministic=True, action_masks=info["action_mask"])
            observation, _, terminated, _, info = env.step(action)
            if terminated:
                break
        assert terminated


def test_predict_is_epsilon_greedy_over_allowed_actions():
    agent = Sarsa(StrictTaxi(), seed=0, use_action_mask=True, epsilon=0.6)
    agent.q[0] = [9, 1, 2, 3, 0, 0]
    mask, expected = [0, 1, 1, 0, 1, 0], [0, 0.2, 0.6, 0, 0.2, 0]
    assert agent.predict(0, deterministic=True, action_masks=mask) == (2, None)
    assert agent.action_probabilities(0, action_masks=mask) == pytest.approx(expected)
    actions, _ = agent.predict(np.zeros(3000, int), action_masks=np.tile(mask, (3000, 1)))
    assert np.bincount(actions, minlength=6) / 3000 == pytest.approx(expected, abs=0.03)


def test_an_expected_target_is_over_the_masked_policy():
    agent = make_agent("expected-sarsa", StrictTaxi(), 0, use_action_mask=True)
    values = np.array([-np.inf, 1, 2, -np.inf, 0, -np.inf])
    assert agent.make_target_policy().expectation(0, values, 0.6) == pytest.approx(0.2 * 1 + 0.6 * 2)


def test_missing_and_invalid_masks_raise():
    with pytest.raises(ValueError, match=r'use_action_mask=True needs info\["action_mask"\]'):
        Sarsa(gym.make("FrozenLake-v1"), use_action_mask=True).explain(1)
    agent = Sarsa(StrictTaxi(), use_action_mask=True)
    with pytest.raises(ValueError, match="action_masks must allow at least one action"):
        agent.predict(0, action_masks=[0] * 6)
    with pytest.raises(ValueError, match=r"action_masks must be booleans of shape \(2, 6\)"):
        agent.predict([0, 1], action_masks=[1] * 6)
