"""The behaviour that every step-by-step agent must have."""

import copy
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from toys import Guess, Scripted
from windy_agents import (
    Agent,
    AgentFileError,
    DivergenceError,
    Linear,
    QLearning,
    Sarsa,
    SarsaRule,
    Softmax,
    make_agent,
)
from windy_grid_gym import GridEnv, World, evaluate

TABULAR = [
    "sarsa",
    "expected-sarsa",
    "q-learning",
    "n-step-sarsa",
    "sarsa-lambda",
    "double-q-learning",
    "monte-carlo",
    "dyna-q",
]
COMPILABLE = [*TABULAR, "linear-sarsa", "deep-sarsa", "deep-replay"]


def make_all_features_world(moves=4):
    """A table is compiled for each number of actions, so most tests keep to 4."""
    rules = {"slip": 0.1, "moves": moves, "discount": 0.9, "patrols": [{"route": [(0, 1), (0, 2)]}]}
    return World(["S...G", "S.C#.", ".H..."], [0, 1, 0, 1, 0], [0, 0, -1], [1, 2, 1], **rules)


def make_stochastic_env():
    return gym.make("WindyGrid-v0", gusts=[1, 1, 1])


def make_linear_network(env):
    layer = torch.nn.utils.skip_init(torch.nn.Linear, spaces.flatdim(env.observation_space), env.action_space.n)
    torch.nn.init.zeros_(layer.weight), torch.nn.init.zeros_(layer.bias)
    return layer


def create_agent(name, env, seed=0, **settings):
    if name == "torch":
        return make_agent(
            "deep-sarsa", env, seed, **{"network": make_linear_network(env), "learning_rate": 0.02} | settings
        )
    if name == "deep-replay":
        return make_agent("deep-sarsa", env, seed, replay=3, memory=50, **settings)
    return make_agent(name, env, seed, **settings)


def save_and_load(agent, path, env, **keywords):
    agent.save(path)
    network = {"network": make_linear_network(env)} if getattr(agent, "network", None) else {}
    return Agent.load(path, env, **network, **keywords)


def are_identical(first, second):
    pairs = [(first.q, second.q), (first.visits, second.visits), *zip(first.history, second.history, strict=True)]
    return all(np.array_equal(a, b) for a, b in pairs)


@pytest.fixture(params=[*COMPILABLE, "torch"])
def name(request):
    return request.param


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent_name", "observation"),
    [
        *((agent_name, "index") for agent_name in COMPILABLE),
        ("sarsa", "coords"),
        ("deep-sarsa", "coords"),
        ("deep-sarsa", "relative"),
    ],
)
@pytest.mark.parametrize("limit", [-1, 20, 7])
def test_all_execution_paths_are_bit_identical(agent_name, observation, limit):
    """On the world's arrays, through reset and step, and in the Python loop that `explain` runs."""
    keywords = {"observation": observation, "max_episode_steps": limit}
    if limit == 7:
        keywords["world"] = make_all_features_world(9 if (agent_name, observation) == ("sarsa", "index") else 4)
    compiled_agent, stepping_agent = (
        create_agent(agent_name, gym.make("WindyGrid-v0", **keywords), 3, compiled=c).learn(3000) for c in (True, False)
    )
    assert (compiled_agent.compiled, stepping_agent.compiled) == (True, False)
    assert are_identical(compiled_agent, stepping_agent)
    explained = create_agent(agent_name, gym.make("WindyGrid-v0", **keywords), 3).learn(100)
    assert len(explained.explain(150)) == 150
    assert are_identical(compiled_agent, explained.learn(2750))
    wrapped = create_agent(
        agent_name, gym.wrappers.RecordEpisodeStatistics(gym.make("WindyGrid-v0", **keywords)), 3
    ).learn(3000)
    assert are_identical(compiled_agent, wrapped)
    assert list(wrapped.env.length_queue) == compiled_agent.history.lengths[-100:].tolist()
    assert list(wrapped.env.return_queue) == compiled_agent.history.returns[-100:].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("compiled", ["auto", False])
def test_saving_and_resuming_equals_an_uninterrupted_run(name, compiled, tmp_path):
    def make_env():
        return gym.make("WindyGrid-v0", world=make_all_features_world(), max_episode_steps=9)

    uninterrupted = create_agent(name, make_env(), compiled=compiled).learn(900)
    agent = create_agent(name, make_env(), compiled=compiled).learn(401)
    agent.env.reset(seed=99), agent.env.step(0), agent.predict(0)  # none of which may matter
    agent = save_and_load(agent.learn(100), tmp_path / "agent.npz", make_env(), compiled=compiled).learn(399)
    assert are_identical(agent, uninterrupted)
    assert (type(agent), agent.settings, agent.epsilon) == (
        type(uninterrupted),
        uninterrupted.settings,
        uninterrupted.epsilon,
    )
    assert not are_identical(create_agent(name, make_env(), seed=1).learn(900), uninterrupted)
    assert are_identical(agent.restart(0).learn(900), uninterrupted)


@pytest.mark.parametrize(("terminated", "target"), [(False, 9), (True, -1)])
def test_truncation_bootstraps_and_termination_does_not(name, terminated, target):
    env = Scripted([(1, -1.0, terminated, True)])
    (update,) = create_agent(name, env, gamma=1, initial_q=10).explain()
    assert update.target == pytest.approx(target)


@pytest.mark.slow
def test_ties_break_at_random_while_learning(name):
    env = Scripted([(0, 0.0, True, False)], actions=4)
    optimizer = {"optimizer": "intentional"} if name.startswith("deep") else {}
    create_agent(name, env, epsilon=0, learning_rate=0, **optimizer).learn(800)
    assert np.bincount(env.taken) / 800 == pytest.approx([0.25] * 4, abs=0.06)


@pytest.mark.slow
@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3], [1, 2]], start=[[1, -1], [4, 0]]),
        spaces.Tuple([spaces.Discrete(2, start=7), spaces.Discrete(2)]),
    ],
)
def test_predict_on_each_finite_space(name, space):
    env = Guess(space)
    agent = create_agent(name, env, budget=1500).learn()
    observations = [space.sample() for _ in range(9)]
    answers = [env.answer(observation) for observation in observations]
    assert [agent.predict(observation, deterministic=True) for observation in observations] == [
        (a, None) for a in answers
    ]
    assert agent.predict(np.array(observations), None, None, True)[0].tolist() == answers
    assert np.shape(agent.predict(observations[0])[0]) == ()
    assert set(create_agent(name, env, epsilon=1).predict(np.array(observations * 9))[0]) == {5, 6}
    with pytest.raises(ValueError, match="is not in"):
        agent.predict(np.array(observations[0]) - 9)


def test_errors_name_an_unsupported_space(name):
    env = Guess(spaces.Discrete(2))
    env.observation_space = spaces.Sequence(spaces.Discrete(2))
    with pytest.raises(TypeError, match="cannot learn from Sequence"):
        create_agent(name.replace("torch", "deep-sarsa"), env)
    with pytest.raises(TypeError, match="Discrete actions, got Box"):
        make_agent("sarsa", gym.make("Pendulum-v1"))
    with pytest.raises(TypeError, match="cannot learn from Box"):
        make_agent("sarsa", gym.make("CartPole-v1"))


@pytest.mark.slow
def test_sb3_evaluate_policy_accepts_the_agent(name):
    env = Monitor(gym.make("WindyGrid-v0", world=World("S.G")))
    assert evaluate_policy(create_agent(name, env, budget=1500).learn(), env, 2) == (-2, 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sarsa", "deep-sarsa"])
def test_sb3_evaluates_a_learned_blackjack_policy(name):
    """The optimum is -0.04, always sticking earns -0.18, and random actions -0.39. The standard error is 0.02."""
    env = Monitor(gym.make("Blackjack-v1"))
    agent = create_agent(name, env, budget=10_000).learn()
    env.reset(seed=0)
    assert -0.12 <= evaluate_policy(agent, env, 2000)[0] <= 0.02


@pytest.mark.slow
def test_global_generators_are_unchanged(name):
    def get_states():
        return random.getstate(), str(np.random.get_state()), torch.get_rng_state().tolist()  # noqa: NPY002

    before = get_states()
    create_agent(name, make_stochastic_env(), seed=None).learn(50).predict(0)
    assert get_states() == before


@pytest.mark.slow
def test_a_reward_wrapper_changes_what_is_learned(name):
    plain = gym.make("WindyGrid-v0", world=World("HSG", discount=0.9))
    flipped = gym.wrappers.TransformReward(plain, lambda reward: -reward / 100)
    agent = create_agent(name, flipped, budget=1500).learn()
    assert not agent.compiled
    assert agent.predict(1, deterministic=True)[0] == 2
    assert evaluate(plain, create_agent(name, plain, budget=1500).learn()).optimal


def test_only_an_unmodified_grid_env_is_compiled(name):
    subclass = type("Custom", (GridEnv,), {})(World("SG"))
    for env in [subclass, gym.make("WindyGrid-v0", render_mode="human"), gym.make("CliffWalking-v1")]:
        assert not create_agent(name, env).compiled
        with pytest.raises(ValueError, match="compiled=True cannot run"):
            create_agent(name, env, compiled=True)
    assert create_agent(name, gym.make("WindyGrid-v0", disable_env_checker=False)).compiled == (name != "torch")


@pytest.mark.slow
def test_stopping_callbacks_and_schedules(name):
    env = gym.make("ObstacleGrid-v0")
    agent = create_agent(name, env, epsilon=Linear(0.8, 0.2, steps=100), budget=300)
    assert agent.learn(50).epsilon == pytest.approx(0.5)
    assert agent.learn(progress_bar=True).num_timesteps == 300
    assert agent.epsilon == 0.2
    episode_count = agent.num_episodes
    assert len(agent.learn(episodes=7).history.returns) == episode_count + 7
    assert agent.history.lengths.sum() == agent.num_timesteps == agent.visits.sum()
    calls = []
    create_agent(name, env).learn(callback=lambda a: calls.append(a.num_episodes) or len(calls) < 3)
    create_agent(name, env).learn(25, callback=lambda a: calls.append(a.num_timesteps), callback_steps=10)
    assert calls == [1, 2, 3, 10, 20]


@pytest.mark.slow
@pytest.mark.parametrize("compiled", ["auto", False])
def test_ctrl_c_leaves_a_usable_agent(name, compiled, tmp_path):
    env = gym.make("WindyGrid-v0")
    agent = create_agent(name, env, compiled=compiled).learn(10)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        agent.learn(10**12)
    steps = agent.num_timesteps
    assert save_and_load(agent, tmp_path / "a", env).learn(10).num_timesteps == steps + 10
    if agent.compiled:
        assert are_identical(agent, create_agent(name, env).learn(steps))


class StepRecorder(gym.Wrapper):
    """Records the state and the action of each step."""

    def __init__(self):
        super().__init__(gym.make("CliffWalking-v1", max_episode_steps=30))
        self.state_action_pairs = []

    def step(self, action):
        self.state_action_pairs.append((int(self.unwrapped.s), action))
        return self.env.step(action)


@pytest.mark.parametrize("agent_name", TABULAR)
def test_a_new_episode_begins_after_a_callback_steps_the_env(agent_name):
    env = StepRecorder()

    def step_env(agent):
        env.env.reset(seed=0), env.env.step(0), env.env.step(0), env.env.step(3)

    agent = create_agent(
        agent_name, env, epsilon=1, initial_q=0, gamma=0, **{"trace_decay": 0} if "lambda" in agent_name else {}
    )
    agent.learn(300, callback=step_env, callback_steps=7)
    assert set(map(tuple, np.argwhere(agent.q).tolist())) <= set(env.state_action_pairs)
    assert {state for state, _ in env.state_action_pairs[7::7]} == {36}, "a new episode begins after each callback"


@pytest.mark.slow
def test_evaluating_in_a_callback_does_not_change_the_run(name):
    def make_env():
        return gym.wrappers.RecordEpisodeStatistics(make_stochastic_env())

    def evaluate_agent(agent):
        evaluate(agent.env, agent)

    assert are_identical(
        create_agent(name, make_env()).learn(60, callback=evaluate_agent, callback_steps=20),
        create_agent(name, make_env()).learn(60),
    )


@pytest.mark.slow
@pytest.mark.parametrize("compiled", ["auto", False])
def test_stepping_a_grid_env_in_a_callback_does_not_change_the_run(name, compiled):
    def step_env(agent):
        agent.env.reset(seed=3), agent.env.step(3)

    first, second = (create_agent(name, make_stochastic_env(), compiled=compiled) for _ in range(2))
    assert are_identical(first.learn(90, callback=step_env, callback_steps=7), second.learn(90))


@pytest.mark.slow
def test_a_second_thread_gets_an_error(name):
    agent = create_agent(name, gym.make("WindyGrid-v0"))

    def call_from_another_thread(agent):
        with ThreadPoolExecutor(1) as other:
            for call in (partial(agent.learn, 5), partial(agent.predict, 0), agent.restart):
                with pytest.raises(RuntimeError, match="another thread"):
                    other.submit(call).result()

    agent.learn(20, callback=call_from_another_thread, callback_steps=10)
    assert are_identical(agent, create_agent(name, gym.make("WindyGrid-v0")).learn(20))
    with ThreadPoolExecutor(4) as threads:
        assert all(np.array_equal(q, agent.q) for q in threads.map(agent.action_values, [np.arange(70)] * 40))


def test_a_deep_copy_continues_the_same_run(name):
    agent = create_agent(name, make_stochastic_env(), compiled="auto" if name == "sarsa" else False).learn(20)
    assert are_identical(copy.deepcopy(agent).learn(5), agent.learn(5))


@pytest.mark.parametrize("reward", [np.nan, np.inf])
def test_divergence_is_an_error_and_never_nan(name, reward):
    agent = create_agent(name, Scripted([(1, 1.0, False, False), (2, reward, False, False)]))
    with pytest.raises(DivergenceError, match="learning_rate"):
        agent.learn(10)
    assert np.isfinite(agent.q).all()


@pytest.mark.slow
def test_a_mismatched_env_is_refused(name, tmp_path):
    agent, path = create_agent(name, gym.make("WindyGrid-v0")).learn(50), tmp_path / "a"
    for env, message in [("CliffGrid-v0", r"observations Discrete\(70"), ("WindyGridKings-v0", r"actions Discrete\(4")]:
        with pytest.raises(AgentFileError, match=message):
            save_and_load(agent, path, gym.make(env))
    stochastic_env = make_stochastic_env()
    with pytest.raises(AgentFileError, match="another world"):
        save_and_load(agent, path, stochastic_env)
    transferred = save_and_load(agent, path, stochastic_env, transfer=True)
    assert np.array_equal(transferred.q, agent.q)
    assert (transferred.epsilon, transferred.steps_left) == (create_agent(name, agent.env).epsilon, agent.budget)
    assert are_identical(transferred.learn(50), agent.set_env(make_stochastic_env()).learn(50))
    assert transferred.num_timesteps == 100
    with pytest.raises(ValueError, match=r"is for observations Discrete\(70"):
        agent.set_env(gym.make("CliffGrid-v0"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epsilon": 1.5}, "epsilon"), ({"gamma": np.nan}, "gamma"), ({"learning_rate": -1}, "learning_rate"),
        ({"epsilon": Linear(0.1, 0.5)}, "end"), ({"epsilom": 0.1}, "did you mean 'epsilon'"), ({"seed": -1}, "seed"),
        ({"exploration": "softmax"}, "Softmax"), ({"exploration": Softmax(), "epsilon": 0.1}, "drop epsilon"),
        ({"budget": 0}, "budget"), ({"compiled": "yes"}, "compiled"), ({"epsilon": lambda step: 0.1}, "Linear"),
    ],
)  # fmt: skip
def test_invalid_settings_raise(name, settings, message):
    with pytest.raises(ValueError, match=message):
        create_agent(name, gym.make("WindyGrid-v0"), **settings)


def get_next_action(step):
    return step.next_action


class IndirectSarsaRule(SarsaRule):
    compiles = False

    def target(self, step):
        return step.reward + step.discount * step.next_values[get_next_action(step)]


class MaxRule(SarsaRule):
    compiles = False
    needs_next_action = False

    def target(self, step):
        return step.reward + step.discount * max(step.next_values)


class InheritingSarsaRule(MaxRule):
    target = IndirectSarsaRule.target


@pytest.mark.parametrize(
    ("make_learner", "expected_class"),
    [
        (lambda self, q: SarsaRule(q), Sarsa),
        (lambda self, q: IndirectSarsaRule(q), Sarsa),
        (lambda self, q: InheritingSarsaRule(q), Sarsa),
        (lambda self, q: MaxRule(q), QLearning),
        (QLearning.make_learner, QLearning),
    ],
)
def test_a_rule_gets_the_next_action_unless_it_declares_otherwise(make_learner, expected_class):
    settings = {"seed": 0, "epsilon": 0.3, "learning_rate": 0.5}
    agent = type("Custom", (QLearning,), {"make_learner": make_learner})(gym.make("WindyGrid-v0"), **settings)
    assert are_identical(agent.learn(500), expected_class(gym.make("WindyGrid-v0"), **settings).learn(500))
