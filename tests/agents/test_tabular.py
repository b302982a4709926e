"""The update rules against the book's pseudocode, and what the defaults reach."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import MAPS

from toys import Scripted, Tape
from windy_agents import ExpectedSarsa, NStepSarsa, QLearning, Sarsa, SarsaLambda, make_agent, run
from windy_agents.algorithms.catalog import get_preset_settings
from windy_agents.compiled import pcg
from windy_agents.core import training_state
from windy_grid_gym import World, evaluate, random_world, solve

ALPHA, GAMMA, EPSILON = 0.4, 0.9, 0.3


def record_training(agent_class, **settings):
    tape = Tape()
    agent = agent_class(tape, seed=0, learning_rate=ALPHA, gamma=GAMMA, epsilon=EPSILON, **settings).learn(episodes=40)
    return agent.q, tape.episodes


@pytest.mark.parametrize(
    ("agent_class", "next_value"),
    [
        (Sarsa, lambda values, action: values[action]),
        (QLearning, lambda values, action: values.max()),
        (ExpectedSarsa, lambda values, action: (1 - EPSILON) * values.max() + EPSILON * values.mean()),
    ],
)
def test_one_step_rules(agent_class, next_value):
    """The next action in the target is the one that is then taken."""
    table, episodes = record_training(agent_class)
    q = np.zeros((9, 4))
    for states, actions, rewards in episodes:
        for t, reward in enumerate(rewards):
            bootstrap = next_value(q[states[t + 1]], actions[t + 1]) if t + 1 < len(rewards) else 0
            q[states[t], actions[t]] += ALPHA * (reward + GAMMA * bootstrap - q[states[t], actions[t]])
    assert table == pytest.approx(q, rel=1e-12)


@pytest.mark.parametrize("n", [1, 3, 500])
def test_n_step_sarsa(n):
    table, episodes = record_training(NStepSarsa, n=n)
    q = np.zeros((9, 4))
    for states, actions, rewards in episodes:
        for tau in range(len(rewards)):
            target = sum(GAMMA**i * reward for i, reward in enumerate(rewards[tau : tau + n]))
            if tau + n < len(rewards):
                target += GAMMA**n * q[states[tau + n], actions[tau + n]]
            q[states[tau], actions[tau]] += ALPHA * (target - q[states[tau], actions[tau]])
    assert table == pytest.approx(q, rel=1e-12)


@pytest.mark.parametrize("decay", [0, 0.2, 0.9, 1])
@pytest.mark.parametrize("trace_type", ["replacing", "accumulating"])
def test_sarsa_lambda(decay, trace_type):
    table, episodes = record_training(SarsaLambda, trace_decay=decay, traces=trace_type)
    q = np.zeros((9, 4))
    for states, actions, rewards in episodes:
        traces = np.zeros_like(q)
        for t, reward in enumerate(rewards):
            bootstrap = q[states[t + 1], actions[t + 1]] if t + 1 < len(rewards) else 0
            traces[states[t], actions[t]] = traces[states[t], actions[t]] + 1 if trace_type == "accumulating" else 1
            q += ALPHA * (reward + GAMMA * bootstrap - q[states[t], actions[t]]) * traces
            traces *= GAMMA * decay
    assert table == pytest.approx(q, rel=1e-5, abs=1e-3)


@pytest.mark.parametrize(("agent_class", "repeats"), [(QLearning, False), (ExpectedSarsa, False), (Sarsa, True)])
def test_only_sarsa_chooses_before_it_updates(agent_class, repeats):
    is_repeated = []
    for seed in range(20):
        env = Scripted([(0, -1.0, False, False)], actions=2)
        agent_class(env, seed=seed, epsilon=0).learn(2)
        is_repeated.append(env.taken[0] == env.taken[1])
    assert any(is_repeated) == repeats


def test_pcg_matches_numpys_generator():
    generator = np.random.default_rng(5)
    words = pcg.export_state(generator)
    assert [pcg.sample_uniform(words) for _ in range(500)] == generator.random(500).tolist()
    assert pcg.restore_generator(words).random() == generator.random()


def test_example_6_5_completes_the_books_episode_count():
    """Choosing the next action in the old state would give about 72 episodes."""
    (series,) = run("example-6.5", "WindyGrid-v0", seeds=200, checkpoints=1, env_kwargs={"max_episode_steps": -1})
    assert series["steps"].max() == 8000
    assert 157 <= series["episodes"].mean() <= 163


def test_rlcodes_preset_reaches_the_optimum():
    env = gym.make("ObstacleGrid-v0")
    assert evaluate(env, make_agent("rlcode-sarsa", env, 0).learn(episodes=1000)).optimal


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "world"),
    [
        *[("sarsa", f"{name}-v0") for name in ["WindyGrid", "WindyGridKings", "MazeGrid", "ObstacleGrid"]],
        ("sarsa", random_world(20, 12345, hazard_density=0)),
        ("sarsa", World(["SFFF", "FHFH", "FFFH", "HFFG"], rewards={"step": 0, "goal": 1, "hole": 0})),
        ("q-learning", "CliffGrid-v0"),
        *[(agent, "WindyGrid-v0") for agent in ["expected-sarsa", "n-step-sarsa", "sarsa-lambda"]],
    ],
)
def test_defaults_reach_the_optimum(agent, world):
    (series,) = run(agent, world, seeds=5, checkpoints=1)
    assert series["regret"].ravel().tolist() == [0] * 5


def test_sarsa_has_small_regret_with_stochastic_wind():
    (series,) = run("sarsa", "WindyGridStochastic-v0", seeds=5, checkpoints=1)
    assert series["relative_regret"].max() <= 0.002


@pytest.mark.slow
def test_sarsa_takes_a_detour_of_two_steps_around_patrols():
    """It is on-policy and keeps exploring among hazards, so it prefers a safer route. The discount is 0.99."""
    (series,) = run("sarsa", "MovingObstacleGrid-v0", seeds=2, checkpoints=1)
    assert series["relative_regret"].ravel() == pytest.approx([1 - 0.99**2] * 2)


HAZARDOUS_ENVS = [
    gym.make("CliffGrid-v0", slip=0.1),
    gym.make("RandomGrid-v0", layout_seed=1, slip=0.1),
    gym.make("WindyGrid-v0", world=World(MAPS["8x8"], slip=0.2)),
]


@pytest.mark.slow
@pytest.mark.parametrize("env", HAZARDOUS_ENVS, ids=["cliff", "random", "lake"])
@pytest.mark.parametrize("agent_class", [Sarsa, ExpectedSarsa, NStepSarsa, SarsaLambda, QLearning])
def test_among_hazards_defaults_approach_the_algorithms_fixed_point(agent_class, env):
    agent = agent_class(env, seed=0).learn()
    assert agent.epsilon == pytest.approx(0.1)
    if agent_class is QLearning:
        assert evaluate(env, agent).relative_regret <= 0.003
    else:
        best = solve(env, epsilon=agent.epsilon).start_value
        assert evaluate(env, agent, epsilon=agent.epsilon).start_value == pytest.approx(best, rel=0.012)


@pytest.mark.parametrize("name", ["sarsa", "q-learning"])
def test_epsilon_decays_to_0_only_without_hazards(name):
    def get_final_epsilon(env_id, **settings):
        return make_agent(name, gym.make(env_id), budget=100, **settings).learn().epsilon

    assert (
        min(
            get_final_epsilon("ObstacleGrid-v0"),
            get_final_epsilon("CliffGrid-v0", initial_q=-50),
            get_final_epsilon("CliffWalking-v1"),
        )
        > 0
    )
    assert get_final_epsilon("WindyGridStochastic-v0") == pytest.approx(0, abs=1e-12)


def test_example_6_6_has_the_books_online_returns():
    """In the book's figure, SARSA levels off near -25 and Q-learning near -50."""
    sarsa, q_learning = run(
        ["example-6.6", "example-6.6-q-learning"], "CliffGrid-v0", seeds=100, episodes=500, checkpoints=5
    )
    assert [series["mean_return"][:, -1].mean() for series in (sarsa, q_learning)] == pytest.approx([-25, -50], abs=4)
    assert (np.median(sarsa["expected_steps"][:, -1]), q_learning["expected_steps"][:, -1].max()) == (17, 13)


def test_tuned_settings_follow_the_world_and_not_its_name():
    def get_settings(env_id, **keywords):
        return get_preset_settings("dqn", gym.make(env_id, **keywords))

    general = get_settings("Taxi-v4")
    assert get_settings("WindyGrid-v0", name="mine") == get_settings("WindyGrid-v0") != general
    assert get_settings("WindyGrid-v0", slip=0.1) == general != get_settings("CartPole-v1")


def test_setting_names_are_case_insensitive():
    env = gym.make("WindyGrid-v0")
    assert Sarsa(env, Initial_Q=-5, BUDGET=99).settings == Sarsa(env, initial_q=-5, budget=99).settings
    assert make_agent("example-6.5", env, Initial_Q=-5).q.max() == -5


def test_q_learning_solves_gymnasiums_cliff_walking():
    agent = QLearning(gym.make("CliffWalking-v1"), seed=0, budget=20_000).learn()
    policy = np.array([0, 3, 1, 2])[agent.predict(np.arange(48), deterministic=True)[0]]
    assert evaluate("CliffGrid-v0", policy).start_value == -13


def test_history_is_bounded_and_keeps_the_latest(monkeypatch, tmp_path):
    env = gym.make("ObstacleGrid-v0")
    full_history = Sarsa(env, seed=0, epsilon=0.5).learn(episodes=3000).history
    monkeypatch.setattr(training_state, "MAX_EPISODES", 1024)
    Sarsa(env, seed=0, epsilon=0.5).learn(episodes=2500).save(tmp_path / "a")
    latest = Sarsa.load(tmp_path / "a", env).learn(episodes=500).history
    assert latest.dropped == 3000 - 1024
    assert latest.lengths.tolist() == full_history.lengths[-1024:].tolist()


def test_a_table_above_the_size_limit_raises():
    env = Scripted([], states=10**9)
    with pytest.raises(ValueError, match="exceeds the table limit"):
        Sarsa(env)
