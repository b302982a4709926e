"""Our envs and `evaluate` with Stable-Baselines3."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

from windy_agents import DeepSarsa, Sarsa, make_agent
from windy_agents.algorithms.catalog import AGENTS
from windy_grid_gym import IDS, World, evaluate, solve


@pytest.mark.parametrize("observation", ["index", "coords", "relative"])
@pytest.mark.parametrize("env_id", IDS)
def test_envs_pass_the_sb3_env_checker(env_id, observation):
    if observation == "relative" and not gym.make(env_id).unwrapped.world.goals:
        observation = "coords"  # there is nothing to be relative to
    check_env(gym.make(env_id, observation=observation, render_mode="rgb_array"), skip_render_check=False)


def test_make_vec_env():
    envs = make_vec_env("WindyGrid-v0", 2)
    assert envs.reset().tolist() == [30, 30]
    assert envs.step([3, 0])[0].tolist() == [31, 20]


@pytest.mark.slow
def test_exact_evaluation_matches_evaluate_policy():
    model = DQN("MlpPolicy", "WindyGrid-v0", seed=0, device="cpu").learn(200)
    sampled, _ = evaluate_policy(model, model.get_env(), 1)
    assert evaluate("WindyGrid-v0", model).start_value == evaluate("WindyGrid-v0", q=model).start_value == sampled


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
def test_every_listed_name_builds_and_learns(name):
    assert make_agent(name, gym.make("WindyGrid-v0"), 0).learn(128).num_timesteps == 128


BENT_CORRIDOR = {"world": World(["S.#", "#..", "##G"]), "observation": "relative", "max_episode_steps": 12}
PPO_SETTINGS = {"n_steps": 128, "learning_rate": 0.01, "seed": 0, "device": "cpu"}


@pytest.mark.slow
def test_model_under_vec_normalize():
    envs = VecNormalize(make_vec_env("WindyGrid-v0", 2, env_kwargs=BENT_CORRIDOR))
    model = PPO("MlpPolicy", envs, **PPO_SETTINGS).learn(2000)
    sample_count = envs.obs_rms.count
    for env in (envs, model.get_env()):
        assert evaluate(env, model).start_value == -4
    assert (envs.obs_rms.count, envs.training) == (sample_count, True)
    with pytest.raises(ValueError, match="learned on observations from VecNormalize"):
        evaluate(gym.make("WindyGrid-v0", **BENT_CORRIDOR), model)


def test_our_agent_under_a_wrapper():
    env = gym.wrappers.RescaleObservation(gym.make("WindyGrid-v0", **BENT_CORRIDOR), np.float32(0), np.float32(10))
    agent = DeepSarsa(env, seed=0, budget=5000).learn()
    assert evaluate(env, agent).start_value == evaluate(env, q=agent).start_value == -4
    with pytest.raises(ValueError, match="learned on observations from RescaleObservation"):
        evaluate(env.unwrapped, agent)


@pytest.mark.slow
@pytest.mark.parametrize(
    "train_model",
    [
        lambda env: PPO("MlpPolicy", env, **PPO_SETTINGS).learn(128),
        lambda env: DQN("MlpPolicy", env, exploration_final_eps=0.6, seed=0, device="cpu").learn(200),
        lambda env: make_agent("deep-sarsa", env, 0, epsilon=0.5).learn(300),
    ],
)
def test_stochastic_policies_use_exact_probabilities(train_model):
    model = train_model(gym.make("WindyGrid-v0", **BENT_CORRIDOR))
    envs = make_vec_env("WindyGrid-v0", 1, env_kwargs=BENT_CORRIDOR)
    report, (mean, deviation) = evaluate(envs, model, deterministic=False), evaluate_policy(model, envs, 400, False)
    assert (report.standard_error, deviation > 0) == (0, True)
    assert report.start_value == pytest.approx(mean, abs=4 * deviation / 20)


@pytest.mark.slow
@pytest.mark.parametrize("recurrent", [True, False])
def test_models_with_memory_are_played(recurrent):
    envs = make_vec_env("WindyGrid-v0", 1, env_kwargs=BENT_CORRIDOR | {"discount": 1, "rewards": {"goal": 5}})
    if recurrent:
        model = RecurrentPPO("MlpLstmPolicy", envs, policy_kwargs={"lstm_hidden_size": 8}, **PPO_SETTINGS).learn(512)
    else:
        model = PPO("MlpPolicy", envs := VecFrameStack(envs, 3), **PPO_SETTINGS).learn(1024)
    report = evaluate(envs, model)
    assert (report.start_value, report.standard_error) == (evaluate_policy(model, envs, 1)[0], 0)
    assert np.isnan(report.values[0])


@pytest.mark.slow
@pytest.mark.parametrize("model_class", [PPO, RecurrentPPO])
def test_sampled_evaluation_matches_evaluate_policy(model_class):
    class FixedStart(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=seed, options={"low": 0.01, "high": 0.01})

    envs = VecNormalize(make_vec_env("CartPole-v1", 1, wrapper_class=FixedStart))
    policy_name, keywords = ("MlpPolicy", {}) if model_class is PPO else ("MlpLstmPolicy", {"lstm_hidden_size": 8})
    model = model_class(policy_name, envs, policy_kwargs=keywords, **PPO_SETTINGS).learn(128)
    envs.training = False
    report = evaluate(model.get_env(), model, episodes=2)
    assert (report.start_value, report.exact) == (evaluate_policy(model, envs, 1)[0], False)


def test_models_under_structured_observations():
    grid = gym.make("WindyGrid-v0", **BENT_CORRIDOR | {"observation": "index"})
    row, column = gym.spaces.Discrete(3), gym.spaces.MultiDiscrete([3])
    dict_env = gym.wrappers.TransformObservation(
        grid, lambda s: {"row": s // 3, "column": np.array([s % 3])}, gym.spaces.Dict(row=row, column=column)
    )
    tuple_env = gym.wrappers.TransformObservation(
        grid, lambda s: (s // 3, np.array([s % 3])), gym.spaces.Tuple([row, column])
    )
    for env in (dict_env, tuple_env):
        agent = Sarsa(env, seed=0).learn(2000)
        assert evaluate(env, agent).start_value == evaluate(env, q=agent).start_value == -4

    model = DQN("MultiInputPolicy", dict_env, buffer_size=10, seed=0, device="cpu")
    assert evaluate(dict_env, q=model).start_value == evaluate_policy(model, model.get_env(), 1)[0]
    linear = torch.nn.Linear(6, 4, bias=False)  # down if the column exceeds the row, and else right
    linear.weight.data = torch.tensor([[0.0] * 6, [0, -2, -4, 0, 2, 4], [0] * 6, [1, 1, 1, 0, 0, 0]])
    assert evaluate(tuple_env, linear).start_value == -4


@pytest.mark.slow
def test_subprocess_envs_are_rebuilt():
    envs = make_vec_env(
        "windy_grid_gym:WindyGrid-v0",
        wrapper_class=gym.wrappers.FlattenObservation,
        env_kwargs={"max_episode_steps": 40},
        vec_env_cls=SubprocVecEnv,
        vec_env_kwargs={"start_method": "spawn"},
    )
    try:
        policy = solve(envs).policy
        report = evaluate(envs, lambda one_hot: policy[one_hot.argmax()])
        assert (report.start_value, report.horizon) == (-15, 40)
    finally:
        envs.close()


@pytest.mark.slow
def test_unpicklable_wrapper_is_refused_without_killing_the_worker():
    def make_wrapped_env():
        return gym.wrappers.TransformObservation(gym.make("windy_grid_gym:WindyGrid-v0"), lambda state: state, None)

    envs = SubprocVecEnv([make_wrapped_env], "spawn")
    try:
        with pytest.raises(TypeError, match="cannot read the sub-envs"):
            solve(envs)
        assert envs.reset().tolist() == [30]
    finally:
        envs.close()


def test_stacked_vector_wrappers():
    envs = make_vec_env(
        "FrozenLake-v1", 1, env_kwargs={"is_slippery": False}, wrapper_class=gym.wrappers.FlattenObservation
    )
    envs = VecFrameStack(VecNormalize(envs, training=False), 3)
    best = solve(envs).policy
    assert evaluate(envs, lambda frames: best[frames[-16:].argmax()]).start_value == 1


def test_torch_modules():
    best = torch.tensor(solve("WindyGrid-v0").q).float()
    linear = torch.nn.Linear(70, 4, bias=False)
    linear.weight.data = best.T
    one_hot = torch.nn.Sequential(torch.nn.Dropout(0.9), linear)
    for module in (one_hot, torch.nn.Embedding.from_pretrained(best)):
        assert evaluate("WindyGrid-v0", module).optimal
        assert evaluate("WindyGrid-v0", q=module).optimal
        sampled_value = evaluate("WindyGrid-v0", module, deterministic=False).start_value
        assert sampled_value == pytest.approx(evaluate("WindyGrid-v0", best.softmax(1)).start_value, rel=1e-5)
    assert one_hot.training
    pixels = gym.wrappers.AddRenderObservation(gym.make("WindyGrid-v0", world=World("SG"), render_mode="rgb_array"))
    with pytest.raises(ValueError, match="input encoding is unknown"):
        evaluate(pixels, torch.nn.Sequential(torch.nn.Flatten(), torch.nn.LazyLinear(4)))
    with pytest.raises(ValueError, match="must return 4 numbers"):
        evaluate("WindyGrid-v0", torch.nn.LSTM(70, 4))
