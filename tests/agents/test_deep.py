import gymnasium as gym
import numpy as np
import pytest
import torch

from stored import FIXTURES
from toys import Scripted
from windy_agents import Agent, DeepSarsa, DivergenceError, make_agent, run
from windy_grid_gym import World, evaluate


def test_zero_td_errors_leave_the_weights_unchanged():
    agent = DeepSarsa(
        gym.make("WindyGrid-v0", world=World("S" + "." * 99 + "G", rewards={"step": 0})), initial_q=0, seed=0
    )
    before = agent.learner.q.weights.copy()
    assert not agent.learn(90).q.any()
    assert np.array_equal(agent.learner.q.weights, before)


def test_no_moment_becomes_denormal():
    agent = make_agent("rlcode-deep-sarsa", gym.make("MovingObstacleGrid-v0", observation="relative"), 0).learn(200_000)
    moments = np.abs([agent.learner.q.optimizer.first_moment, agent.learner.q.optimizer.second_moment])
    assert moments[moments > 0].min() >= np.finfo(np.float32).tiny


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["WindyGrid-v0", "MountainCar-v0"])
def test_the_export_gives_the_same_values(env_id):
    env = gym.make(env_id)
    agent = DeepSarsa(env, seed=0, hidden=(20, 9)).learn(2000)
    observations = np.array([env.observation_space.sample() for _ in range(20)])
    inputs = torch.tensor(np.array([gym.spaces.flatten(env.observation_space, o) for o in observations])).float()
    assert agent.to_torch()(inputs).detach().numpy() == pytest.approx(agent.action_values(observations), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_a_cnn_learns_from_pixels(device, tmp_path):
    def make_cnn():
        torch.manual_seed(0)
        layers = [torch.nn.AvgPool2d(8), torch.nn.Conv2d(3, 4, 4, 4), torch.nn.ReLU(), torch.nn.Flatten()]
        return torch.nn.Sequential(*layers, torch.nn.LazyLinear(4))

    world = World("HS.G", discount=0.5, rewards={"step": 0, "goal": 1, "hole": -1})
    env = gym.wrappers.AddRenderObservation(gym.make("WindyGrid-v0", world=world, render_mode="rgb_array"))
    DeepSarsa(env, network=make_cnn(), device=device, seed=0, budget=800).learn().save(tmp_path / "a")
    agent, (frame, _) = DeepSarsa.load(tmp_path / "a", env, network=make_cnn(), device=device), env.reset()
    frame = env.step(agent.predict(frame, deterministic=True)[0])[0]
    assert env.step(agent.predict(frame, deterministic=True)[0])[1:3] == (1, True)


def test_a_module_of_the_wrong_shape_raises():
    with pytest.raises(ValueError, match=r"must have shape \(1, 4\)"):
        DeepSarsa(gym.make("WindyGrid-v0"), network=torch.nn.Linear(70, 3))
    with pytest.raises(ValueError, match=r"must accept a batch of shape \(1, 70\)"):
        DeepSarsa(gym.make("WindyGrid-v0"), network=torch.nn.Linear(7, 4))


@pytest.mark.parametrize("compiled", [True, False])
def test_divergence_raises_and_keeps_finite_weights(compiled):
    agent = DeepSarsa(gym.make("WindyGrid-v0"), seed=0, learning_rate=1e4, hidden=(8, 8), compiled=compiled)
    with pytest.raises(DivergenceError):
        agent.learn()
    assert np.isfinite(agent.learner.q.weights).all()


@pytest.mark.slow
def test_rlcodes_preset_mostly_scores_1():
    env = gym.make("MovingObstacleGrid-v0", observation="relative")
    returns = [make_agent("rlcode-deep-sarsa", env, seed).learn(episodes=1000).history.returns for seed in range(10)]
    assert (np.array(returns)[:, -100:] == 1).mean() > 0.6


@pytest.mark.slow
@pytest.mark.parametrize(("env_id", "seed_count"), [("WindyGrid-v0", 4), ("MovingObstacleGrid-v0", 2)])
def test_defaults_reach_the_optimum(env_id, seed_count):
    (series,) = run("deep-sarsa", env_id, seeds=seed_count, checkpoints=1)
    assert series["regret"].ravel().tolist() == [0] * seed_count


@pytest.mark.slow
def test_defaults_have_small_regret_with_stochastic_wind():
    (series,) = run("deep-sarsa", "WindyGridStochastic-v0", seeds=2, checkpoints=1)
    assert series["relative_regret"].max() <= 0.005


def test_evaluate_uses_the_envs_observation_mode():
    env = gym.make("MovingObstacleGrid-v0", observation="relative")
    agent = DeepSarsa(env, seed=0).learn(20_000)
    observation, discounted_return = env.reset()[0], 0
    for step in range(200):
        observation, reward, *_ = env.step(agent.predict(observation, deterministic=True)[0])
        discounted_return += 0.99**step * reward
    assert evaluate(env, agent, horizon=200).start_value == pytest.approx(discounted_return)


@pytest.mark.slow
def test_patience_truncates_an_episode_at_a_multiple_of_the_mean_length():
    env = gym.make("WindyGrid-v0", world=World("S..G"))
    agent = DeepSarsa(env, seed=0, epsilon=1.0, patience=2)
    lengths, length, truncation_count = [], 0, 0
    for update in agent.explain(1500):
        length += 1
        assert update.truncated == (bool(lengths) and not update.terminated and length >= 2 * np.mean(lengths) - 1e-9)
        lengths += [length] * update.terminated
        length, truncation_count = (
            0 if update.terminated or update.truncated else length,
            truncation_count + update.truncated,
        )
    assert truncation_count > 10
    compiled = DeepSarsa(env, seed=0, epsilon=1.0, patience=2).learn(agent.num_timesteps)
    assert np.array_equal(agent.history.lengths, compiled.history.lengths)
    with pytest.raises(ValueError, match="patience must be 0 or at least"):
        DeepSarsa(env, patience=1)


def test_many_layouts_get_patience_unless_there_are_holes():
    layout_sets = [[["S.", ".G"]] * 100, [["S.", ".G"]] * 99, [["SH", ".G"]] * 100]
    envs = [gym.make("WindyGrid-v0", layouts=layouts, observation="view") for layouts in layout_sets]
    assert [bool(DeepSarsa(env).patience) for env in envs] == [True, False, False]


def test_the_learning_rate_changes_no_other_setting():
    first, second = (DeepSarsa(gym.make("Acrobot-v1"), seed=0, learning_rate=rate).settings for rate in (0.02, 0.0199))
    assert {name for name in first if first[name] != second[name]} == {"learning_rate"}


@pytest.mark.parametrize("env_id", ["Acrobot-v1", "FrozenLake-v1", "WindyGrid-v0"])
def test_gamma_and_budget_depend_on_neither_optimizer_nor_network(env_id):
    env = gym.make(env_id)
    module = torch.nn.Linear(gym.spaces.flatdim(env.observation_space), env.action_space.n)
    variants = [{}, {"optimizer": "adam"}, {"optimizer": "normalized"}, {"network": module}]
    agents = [DeepSarsa(env, **settings) for settings in variants]
    assert len({(agent.gamma, agent.budget) for agent in agents}) == 1
    assert [agent.optimizer for agent in agents] == ["intentional", "adam", "normalized", "adam"]


def test_a_small_learning_rate_needs_an_explicit_optimizer():
    env = gym.make("WindyGrid-v0")
    for rate in (0.005, {"start": 0.001, "end": 0}):
        with pytest.raises(ValueError, match=r'learning_rate starts at 0\.00.*"adam".*"intentional"'):
            DeepSarsa(env, learning_rate=rate)
    assert DeepSarsa(env, learning_rate=0.005, optimizer="intentional").learning_rate == 0.005


def make_outlier_env():
    """One state and one action. Every 1,000th reward is 1,000, and the others alternate between 1 and -1."""
    return Scripted([(0, 1000.0 if step == 999 else (-1.0) ** step, True, False) for step in range(1000)], 1)


@pytest.mark.parametrize(("directory", "threshold"), [("format-3-networks", 0), ("format-4", 20)])
def test_only_format_4_resumes_with_clipping(directory, threshold):
    """The agents were saved before the outlier. Without clipping, a step of 0.5 moves Q halfway to its target."""
    env = Scripted([(0, 1000.0, True, False)], 1)
    agent = Agent.load(FIXTURES / directory / "outlier.npz", env)
    (update,) = agent.explain()
    assert agent.td_error_clip == threshold
    assert ((update.after - update.before) / update.td_error == pytest.approx(0.5, rel=1e-3)) == (threshold == 0)


@pytest.mark.slow
def test_the_default_optimizer_clips_an_outlier():
    agent = DeepSarsa(make_outlier_env(), seed=0, hidden=(), learning_rate=0.5)
    *_, outlier = updates = agent.explain(1000)
    weights = 0.9998 ** np.arange(1000)[::-1]
    rms = np.average([update.td_error**2 for update in updates], weights=weights) ** 0.5
    assert 20 * rms < outlier.td_error
    assert outlier.after - outlier.before == pytest.approx(0.5 * 20 * rms, rel=1e-3)
