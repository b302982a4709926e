"""VectorDeepSarsa: its returns, its networks, and its use as one of the package's agents."""

import json
import subprocess
import sys
import threading
from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from windy_agents import (
    Agent,
    AgentFileError,
    DivergenceError,
    Entrant,
    EpsilonGreedy,
    Exploration,
    Linear,
    Persistent,
    Sarsa,
    Softmax,
    VectorDeepSarsa,
    run,
)
from windy_agents.__main__ import main
from windy_agents.vector import update
from windy_agents.vector.exploration import BatchExploration
from windy_agents.vector.scaling import StandardScaler
from windy_grid_gym import evaluate

SMALL = frozendict(seed=0, num_envs=4, rollout_steps=4, minibatch_count=2, hidden=8)
Q_TABLE = np.array([[0, 0], [8, 0], [16, 32], [100, 100]], np.float32)


@pytest.fixture(autouse=True)
def use_one_thread():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture
def recorded_returns(monkeypatch):
    """The lambda-returns of each update, of shape [step, env]."""
    recorded, compute = [], update.compute_lambda_returns
    monkeypatch.setattr(update, "compute_lambda_returns", lambda *args: recorded.append(compute(*args)) or recorded[-1])
    return recorded


class ScriptedEnv(gym.Env):
    """Repeats two episodes: 0 -> 1 -> 2 with rewards 1 and 2, truncated; and 0 -> 3 with reward 4, terminated."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)
    SCRIPT = ((1, 1.0, False, False), (2, 2.0, False, True), (3, 4.0, True, False))
    MASKS = np.array([[1, 0], [0, 1], [1, 0], [0, 0]], np.int8)

    def __init__(self):
        self.actions = []

    def reset(self, *, seed=None, options=None):
        return 0, {"action_mask": self.MASKS[0]}

    def step(self, action):
        result = self.SCRIPT[len(self.actions) % 3]
        self.actions.append(int(action))
        return *result, {"action_mask": self.MASKS[result[0]]}


class SampledEnv(gym.Env):
    """Random observations of any space, in episodes that are truncated after three steps."""

    action_space = spaces.Discrete(3, start=5)

    def __init__(self, space, reward=1.0):
        self.observation_space, self.reward = deepcopy(space), reward

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.step_count = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        self.step_count += 1
        return self.observation_space.sample(), self.reward, False, self.step_count == 3, {}


class CueEnv(gym.Env):
    """The first observation is a cue, and the action two steps later is rewarded if it equals the cue."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.step_count = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.step_count += 1
        terminated = self.step_count == 3
        return min(3, 1 + self.step_count), float(terminated and action == self.cue), terminated, False, {}


def make_table_network():
    network = torch.nn.Linear(4, 2, bias=False)
    network.load_state_dict({"weight": torch.tensor(Q_TABLE.T)})
    return network


def run_scripted_rollout(mode, recorded_returns, **settings):
    """Return the agent, and for each of 16 envs the returns of its first four transitions and its five actions."""
    envs = SyncVectorEnv([ScriptedEnv] * 16, autoreset_mode=mode, copy=False)
    valid_rows = [0, 1, 3, 5] if mode is AutoresetMode.NEXT_STEP else [0, 1, 2, 3]
    agent = VectorDeepSarsa(
        envs, seed=0, network=make_table_network(), rollout_steps=valid_rows[-1] + 1, gamma=0.5, trace_decay=0.5,
        epsilon=0.5, exploration=EpsilonGreedy(), **settings,
    )  # fmt: skip
    agent.learn(5 * 16)
    return agent, recorded_returns[0][valid_rows].T.tolist(), [env.actions for env in envs.envs]


def get_weights(agent):
    return torch.cat([parameter.detach().flatten() for parameter in agent.torch_network.parameters()])


@pytest.mark.parametrize("mode", AutoresetMode)
def test_expected_returns_equal_hand_computed_ones(mode, recorded_returns):
    # V(1) = 6 and V(2) = 28. G[1] = 2 + 28 / 2, and G[0] = 1 + (6 + (16 - Q(1, A)) / 2) / 2.
    agent, returns, actions = run_scripted_rollout(mode, recorded_returns, target="expected")
    assert {executed[1] for executed in actions} == {0, 1}
    assert returns == [[(6, 8)[executed[1]], 16, 4, 4] for executed in actions]
    assert (agent.num_timesteps, agent.num_episodes) == (80, 48)
    assert agent.history.returns[::16].tolist() == [3, 4, 3]
    assert agent.history.lengths[::16].tolist() == [2, 1, 2]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_max_returns_equal_hand_computed_ones(mode, recorded_returns):
    # G[1] = 2 + 32 / 2, and G[0] = 1 + (8 + (18 - 8) / 2) / 2, whichever action follows.
    _, returns, _ = run_scripted_rollout(mode, recorded_returns, target="max")
    assert returns == [[7.5, 18, 4, 5]] * 16


@pytest.mark.parametrize("mode", AutoresetMode)
def test_sarsa_returns_use_the_executed_next_action(mode, recorded_returns):
    _, returns, actions = run_scripted_rollout(mode, recorded_returns, target="sarsa")
    first_returns = {(0, 10): 5.5, (0, 18): 7.5, (1, 10): 3.5, (1, 18): 5.5}  # by A[1] and G[1]
    assert {row[1] for row in returns} == {10, 18}
    assert {executed[4] for executed in actions} == {0, 1}
    for row, executed in zip(returns, actions, strict=True):
        assert row == [first_returns[executed[1], row[1]], row[1], 4, (5, 1)[executed[4]]]


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("target", ["sarsa", "expected", "max"])
def test_action_masks_restrict_actions_and_targets(mode, target, recorded_returns):
    # Only the worse action is allowed: V(1) = 0 and V(2) = 16.
    agent, returns, actions = run_scripted_rollout(mode, recorded_returns, target=target, use_action_mask=True)
    assert actions == [[0, 1, 0, 0, 1]] * 16
    assert returns == [[3.5, 10, 4, 1]] * 16
    assert agent.predict([1, 2], deterministic=True, action_masks=[[0, 1], [1, 0]])[0].tolist() == [1, 0]
    assert agent.action_probabilities(1, action_masks=[0, 1]).tolist() == [0, 1]


def test_the_lambda_term_is_cut_where_persistent_repeats_an_action(recorded_returns):
    # With epsilon 1, V(1) = 4 and G[1] = 2 + 24 / 2. G[0] is 1 + 4 / 2 after a repeat, and else 4.5 or 6.5 by A[1].
    envs = SyncVectorEnv([ScriptedEnv] * 64)
    settings = {"gamma": 0.5, "trace_decay": 0.5, "epsilon": 1, "rollout_steps": 2, "exploration": Persistent()}
    VectorDeepSarsa(envs, seed=0, network=make_table_network, **settings).learn(128)
    outcomes = {(*env.actions, first) for env, first in zip(envs.envs, recorded_returns[0][0], strict=True)}
    assert outcomes == {(0, 0, 3), (1, 1, 3), (0, 0, 4.5), (1, 0, 4.5), (0, 1, 6.5), (1, 1, 6.5)}


def test_update_statistics_cover_the_valid_steps(recorded_returns):
    # With masks, every Q(S, A) is 0, and the returns are 3.5, 10, 4 and 1.
    agent, _, _ = run_scripted_rollout(AutoresetMode.NEXT_STEP, recorded_returns, use_action_mask=True)
    assert agent._trainer.update_statistics == {"td_error": 4.625, "mean_q": 0}


def test_steps_that_only_reset_are_not_learned_from():
    # The rows of final observations would move if the NEXT_STEP transitions out of them were in the loss.
    network = make_table_network()
    VectorDeepSarsa(SyncVectorEnv([ScriptedEnv] * 2), seed=0, network=network, rollout_steps=6).learn(8)
    assert (network.weight.T.detach().numpy() != Q_TABLE).any(axis=1).tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    ("exploration", "rate", "expected"),
    [
        (EpsilonGreedy(), 0.3, [0.1, 0.45, 0.45, 0]),
        (Persistent(), 0.3, [0.1, 0.45, 0.45, 0]),
        (Softmax(), 1 / np.log(2), [0.2, 0.4, 0.4, 0]),
        (Softmax(), 0, [0, 0.5, 0.5, 0]),
    ],
)
def test_actions_have_the_stated_probabilities(exploration, rate, expected):
    policy, generator = BatchExploration(exploration, 1000), np.random.default_rng(0)
    values, masks = np.tile([0.0, 1, 1, 9], (1000, 1)), np.tile([True, True, True, False], (1000, 1))
    probabilities = policy.compute_probabilities(values, masks, rate)
    actions = [policy.choose_actions(probabilities, masks, rate, np.zeros(1000, bool), generator) for _ in range(100)]
    assert probabilities[0] == pytest.approx(expected)
    assert np.bincount(np.ravel(actions), minlength=4) / 100_000 == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("space", "convolution_channels"),
    [
        (spaces.Box(-1, 1, ()), []),
        (spaces.Box(-1, 1, (4, 8)), []),
        (spaces.Discrete(3, start=-1), []),
        (spaces.MultiBinary(5), []),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), []),
        (spaces.Box(0, 255, (9, 8), np.uint8), [1]),
        (spaces.Box(-4, 4, (3, 3, 8), np.int8), [8]),
        (spaces.Box(0, 1, (2, 8, 10), bool), [2]),
        (spaces.Box(0, 255, (2, 36, 40, 3), np.uint8), [6, 32, 64]),
        (spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(0, 1, (2,))]), []),
        (spaces.Dict(image=spaces.Box(0, 255, (7, 7, 3), np.uint8), more=spaces.Dict(x=spaces.Discrete(4))), [3]),
    ],
)
def test_each_space_has_a_default_network(space, convolution_channels):
    agent = VectorDeepSarsa(SampledEnv(space), **SMALL).learn(32)
    convolutions = [module for module in agent.torch_network.modules() if isinstance(module, torch.nn.Conv2d)]
    assert [convolution.in_channels for convolution in convolutions] == convolution_channels
    batch_space = gym.vector.utils.batch_space(space, 5)
    batch = batch_space.sample()
    singles = [agent.action_values(observation) for observation in gym.vector.utils.iterate(batch_space, batch)]
    assert np.allclose(agent.action_values(batch), singles, atol=1e-5)
    assert np.ptp(singles) > 0
    assert set(agent.predict(batch)[0]) <= {5, 6, 7}


@pytest.mark.parametrize(("convolution", "expected_count"), [(None, 0), (True, 1)])
def test_views_have_a_convolution_only_on_request(convolution, expected_count):
    agent = VectorDeepSarsa(gym.make("WindyGrid-v0", observation="view"), convolution=convolution, **SMALL).learn(16)
    assert sum(isinstance(module, torch.nn.Conv2d) for module in agent.torch_network.modules()) == expected_count


def test_images_are_scaled_by_observed_values_and_not_by_bounds():
    image = np.zeros((7, 7, 3), np.uint8)
    image[0, 1], image[2, 3] = (10, 4, 0), (5, 1, 0)
    space = spaces.Box(0, 255, image.shape, np.uint8)
    env = gym.wrappers.TransformObservation(SampledEnv(space), lambda _: image, space)
    network, inputs = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(147, 3)), []
    network.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    VectorDeepSarsa(env, network=network, **SMALL | {"hidden": None}).learn(16).predict(image)
    assert inputs[-1][0, :, 2, 3].tolist() == [0.5, 0.25, 0]


def test_running_statistics_equal_those_of_all_batches():
    data = np.random.default_rng(0).normal([5, -300], [0.1, 40], (60, 2)).astype(np.float32)
    data[20:] *= 2
    scaler = StandardScaler(2, (2,))
    for batch in np.split(data, [7, 20]):
        scaler.update(torch.tensor(batch))
    assert np.allclose(scaler(torch.tensor(data)), (data - data.mean(0)) / data.std(0), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("reward", [1e-3, 1e4])
def test_values_converge_in_any_units_of_reward(reward):
    # Every episode is truncated, so Q = reward / (1 - gamma).
    env = SampledEnv(spaces.Discrete(2), reward)
    agent = VectorDeepSarsa(env, gamma=0.5, budget=1200, learning_rate=Linear(0.02), epsilon=1, **SMALL).learn()
    assert agent.action_values([0, 1]) == pytest.approx(np.full((2, 3), 2 * reward), rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("mode", AutoresetMode)
def test_recurrent_agent_remembers_a_cue(mode):
    envs = SyncVectorEnv([CueEnv] * 16, autoreset_mode=mode)
    settings = {"hidden": 32, "rollout_steps": 7, "minibatch_count": 4, "learning_rate": Linear(0.01), "epsilon": 1}
    agent = VectorDeepSarsa(envs, seed=0, recurrent=True, budget=4000, **settings).learn()
    _, state = agent.predict([1, 0], deterministic=True)
    _, state = agent.predict([0, 1], state, episode_start=[True, True], deterministic=True)
    _, state = agent.predict([2, 2], state, episode_start=[False, False], deterministic=True)
    assert agent.predict([3, 3], state, deterministic=True)[0].tolist() == [0, 1]
    assert agent.action_values([3, 3], state) == pytest.approx(np.eye(2), abs=0.2)
    with pytest.raises(ValueError, match="pass state="):
        agent.action_values(3)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_recurrent_bootstrap_uses_the_memory_of_the_truncated_episode(mode, recorded_returns):
    settings = {"recurrent": True, "target": "max", "gamma": 0.5, "rollout_steps": 2, "minibatch_count": 1}
    agent = VectorDeepSarsa(SyncVectorEnv([ScriptedEnv], autoreset_mode=mode), seed=0, hidden=8, **settings)
    torch.nn.init.normal_(agent.torch_network.head.weight, generator=torch.Generator().manual_seed(0))
    final_values = agent.action_values(2, agent.predict(1, agent.predict(0)[1])[1])
    agent.learn(2)
    assert recorded_returns[0][1, 0] == pytest.approx(2 + 0.5 * final_values.max())


def test_a_seed_fixes_the_run_however_it_is_split():
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    whole = VectorDeepSarsa("CartPole-v1", recurrent=True, **SMALL).learn(200)
    split = VectorDeepSarsa("CartPole-v1", recurrent=True, **SMALL | {"seed": 1}).learn(200)
    assert not torch.equal(get_weights(whole), get_weights(split))
    split.restart(0).learn(12).predict(np.zeros(4))
    assert [steps for steps, _ in split.learn_until([50, 200])] == [52, 200]
    assert torch.equal(get_weights(whole), get_weights(split))
    assert whole.history.returns.tolist() == split.history.returns.tolist()
    assert torch.equal(torch.get_rng_state(), torch_state)
    assert (np.random.get_state()[1] == numpy_state).all()  # noqa: NPY002


def test_a_network_function_is_called_under_the_seed():
    agents = [VectorDeepSarsa(CueEnv(), seed=seed, network=lambda: torch.nn.Linear(4, 2)) for seed in (0, 0, 1)]
    first, same, other = map(get_weights, agents)
    assert torch.equal(first, same)
    assert not torch.equal(first, other)


def test_callbacks_run_when_a_count_is_passed():
    agent, steps = VectorDeepSarsa(CueEnv(), **SMALL), []
    agent.learn(100, callback=lambda agent: steps.append(agent.num_timesteps) or len(steps) < 3, callback_steps=10)
    assert steps == [12, 20, 32]
    assert agent.learn(episodes=5).num_episodes == 16


def test_short_calls_on_a_users_vector_env_still_learn(recorded_returns):
    # Each call starts new episodes, so the first step of the rollout is truncated: G = 1 + 8 / 2, with no lambda term.
    envs = SyncVectorEnv([ScriptedEnv])
    settings = {"target": "max", "gamma": 0.5, "rollout_steps": 2, "minibatch_count": 1}
    VectorDeepSarsa(envs, network=make_table_network, **settings).learn(1).learn(1)
    assert recorded_returns[0][:, 0].tolist() == [5, 18]


def test_an_interrupted_update_is_undone_and_repeated(monkeypatch):
    agent, take_step = VectorDeepSarsa("CartPole-v1", **SMALL).learn(16), update.take_gradient_step
    before = get_weights(agent)

    def interrupt_after_step(*arguments):
        take_step(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(update, "take_gradient_step", interrupt_after_step)
        with pytest.raises(KeyboardInterrupt):
            agent.learn(16)
    assert torch.equal(get_weights(agent), before)
    assert not torch.equal(get_weights(agent.learn(4)), before)


@pytest.mark.parametrize("reward", [np.nan, 1e30])
def test_divergence_raises_and_keeps_finite_values(reward):
    agent = VectorDeepSarsa(SampledEnv(spaces.Discrete(2), reward), **SMALL)
    with pytest.raises(DivergenceError):
        agent.learn(100)
    assert agent.action_values(0).tolist() == [0, 0, 0]


def test_a_saved_agent_loads_without_pickle(tmp_path):
    path, observations = tmp_path / "agent.npz", np.linspace(-1, 1, 12).reshape(3, 4)
    agent = VectorDeepSarsa("CartPole-v1", recurrent=True, target="max", budget=400, **SMALL).learn(200)
    agent.save(path)
    with np.load(path, allow_pickle=False) as archive:
        assert archive["learner.q.adam.0.step"] == 12 * 2 * 2
    loaded = Agent.load(path, gym.make("CartPole-v1"))
    assert (type(loaded), loaded.settings, loaded.epsilon) == (VectorDeepSarsa, agent.settings, agent.epsilon)
    assert loaded.history.returns.tolist() == agent.history.returns.tolist()
    assert (loaded.action_values(observations, None, True) == agent.action_values(observations, None, True)).all()
    assert loaded.learn().num_timesteps == 400
    assert VectorDeepSarsa.load(path, gym.make_vec("CartPole-v1", 2, "sync")).learn(8).num_envs == 2
    with pytest.raises(AgentFileError, match="holds a VectorDeepSarsa"):
        Sarsa.load(path, gym.make("CartPole-v1"))
    with pytest.raises(AgentFileError, match="is for observations"):
        VectorDeepSarsa.load(path, "Acrobot-v1")


def test_a_users_network_is_given_again_to_load(tmp_path):
    path = tmp_path / "agent.npz"
    agent = VectorDeepSarsa(CueEnv(), network=make_table_network(), **SMALL | {"hidden": None}).learn(32)
    agent.save(path)
    with pytest.raises(AgentFileError, match="network="):
        VectorDeepSarsa.load(path, CueEnv())
    loaded = VectorDeepSarsa.load(path, CueEnv(), network=make_table_network)
    assert (loaded.action_values([0, 1]) == agent.action_values([0, 1])).all()


def test_set_env_keeps_the_network_and_restarts_the_schedules():
    agent = VectorDeepSarsa(CueEnv(), budget=32, **SMALL).learn()
    before = get_weights(agent)
    agent.set_env(SyncVectorEnv([ScriptedEnv] * 4))
    assert torch.equal(get_weights(agent), before)
    assert agent.epsilon == 0.3
    assert agent.learn(8).history.returns[-1] == 3


@pytest.mark.parametrize("recurrent", [False, True])
def test_run_has_true_checkpoints(recurrent):
    settings = {key: value for key, value in SMALL.items() if key != "seed"} | {"recurrent": recurrent}
    env_kwargs = {"max_episode_steps": 20}
    entrant = Entrant("vector-deep-sarsa", settings=settings)
    table = run(entrant, "WindyGrid-v0", seeds=[3], steps=160, checkpoints=[30, 80], env_kwargs=env_kwargs).table
    assert (table["steps"].tolist(), table["episodes"].tolist()) == ([32, 80, 160], [0, 4, 8])
    env = gym.make("WindyGrid-v0", **env_kwargs)
    agent = VectorDeepSarsa(env, seed=3, budget=160, **settings).learn()
    assert table["regret"][-1] == evaluate(env, agent).regret == 5  # 20 steps without the goal, where 15 reach it


def test_the_commands_train_resume_and_evaluate(tmp_path, monkeypatch, capsys):
    def run_command(line):
        monkeypatch.setattr(sys, "argv", ["windy-grid", *line.split(), "--json"])
        with pytest.raises(SystemExit) as exit_info:
            main()
        output = capsys.readouterr()
        assert not exit_info.value.code, output.err
        return json.loads(output.out)

    monkeypatch.chdir(tmp_path)
    trained = run_command("train WindyGrid-v0 -a vector-deep-sarsa --steps 64 --set num_envs=2 --save a.npz")
    assert (trained["agent"], trained["steps"], trained["settings"]["num_envs"]) == ("VectorDeepSarsa", 64, 2)
    assert run_command("evaluate WindyGrid-v0 a.npz")["start_value"] == trained["start_value"]
    assert run_command("train WindyGrid-v0 --resume a.npz --steps 64")["steps"] == 128


@pytest.mark.parametrize(
    ("envs", "settings", "error", "message"),
    [
        ("Pendulum-v1", {}, TypeError, "Discrete actions"),
        ([CueEnv()], {}, TypeError, "envs must be .* got list"),
        (SampledEnv(spaces.Dict(mission=spaces.Text(5))), {}, TypeError, r"Text at observation\['mission'\]"),
        (SyncVectorEnv([CueEnv] * 2), {"num_envs": 3}, ValueError, "num_envs is 3.* has 2"),
        (CueEnv(), {"target": "mean"}, ValueError, "target 'mean'"),
        (CueEnv(), {"gama": 0.9}, ValueError, "did you mean 'gamma'"),
        (CueEnv(), {"convolution": True}, ValueError, "convolution=True needs an image"),
        (CueEnv(), {"hidden": ()}, ValueError, "hidden must have"),
        (CueEnv(), {"recurrent": True, "num_envs": 2}, ValueError, "minibatch_count must be at most .* 2, got 8"),
        (CueEnv(), {"num_envs": 10**6, "rollout_steps": 10**6}, ValueError, "above the limit"),
        (CueEnv(), {"exploration": Exploration()}, TypeError, "EpsilonGreedy, Persistent or Softmax"),
        (CueEnv(), {"exploration": Softmax(), "epsilon": 0.1}, ValueError, "drop epsilon"),
        (CueEnv(), {"device": "gpu"}, ValueError, "device must be .* 'gpu'"),
        (CueEnv(), {"network": make_table_network, "recurrent": True}, ValueError, "recurrent=True configures"),
        (CueEnv(), {"network": lambda: torch.nn.Linear(4, 3)}, ValueError, r"shape \(2, 2\), got \(2, 3\)"),
        (CueEnv(), {"network": lambda: torch.nn.Linear(5, 2)}, ValueError, r"shapes \[\(2, 4\)\]"),
        (CueEnv(), {"use_action_mask": True}, ValueError, r"needs info\['action_mask'\]"),
    ],
)
def test_bad_input_is_named(envs, settings, error, message):
    with pytest.raises(error, match=message):
        VectorDeepSarsa(envs, **settings).learn(1)


@pytest.mark.slow
def test_without_torch_the_error_names_the_extra():
    program = (
        "import sys; sys.modules['torch'] = None; import windy_agents; windy_agents.VectorDeepSarsa('CartPole-v1')"
    )
    stderr = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False).stderr
    assert stderr.splitlines()[-1] == 'ImportError: torch is not installed; run: pip install "windy-grid-gym[torch]"'


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("recurrent", [False, True])
def test_a_gradient_step_does_not_synchronize_with_the_host(recurrent, monkeypatch):
    take_step = update.take_gradient_step

    def take_checked_step(*arguments):
        torch.cuda.set_sync_debug_mode("error")
        try:
            take_step(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(update, "take_gradient_step", take_checked_step)
    space = spaces.Dict(a=spaces.Box(0, 9, (7, 7, 3), np.uint8), b=spaces.Discrete(4), c=spaces.Box(0, 1, (2,)))
    agent = VectorDeepSarsa(SampledEnv(space), device="cuda", recurrent=recurrent, **SMALL).learn(32)
    assert get_weights(agent).is_cuda
    assert agent.action_values(space.sample(), episode_start=True).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("recurrent", [False, True])
def test_a_gpu_learns_what_the_cpu_learns(recurrent, tmp_path):
    # With epsilon 1 the actions do not depend on rounding.
    settings = SMALL | {"recurrent": recurrent, "epsilon": 1, "budget": 160}
    on_cpu, on_gpu = (VectorDeepSarsa("CartPole-v1", device=device, **settings).learn() for device in ("cpu", "cuda"))
    assert torch.allclose(get_weights(on_gpu).cpu(), get_weights(on_cpu), atol=1e-4)
    on_gpu.save(tmp_path / "agent.npz")
    loaded = VectorDeepSarsa.load(tmp_path / "agent.npz", "CartPole-v1")
    assert torch.equal(get_weights(loaded), get_weights(on_gpu).cpu())


def test_an_env_whose_copies_would_share_a_handle_is_refused():
    env = gym.make("CartPole-v1")
    env.unwrapped.simulator = threading.Lock()
    with pytest.raises(ValueError, match=r"share the attributes \['simulator'\]"):
        VectorDeepSarsa(env)
