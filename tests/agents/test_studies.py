"""Sampled evaluation, several evaluation envs, env sweeps and stored agents."""

from copy import deepcopy
from functools import partial
from itertools import combinations

import gymnasium as gym
import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from commands import run_command
from toys import GoRight
from windy_agents import DeepSarsa, Entrant, Results, Sarsa, make_agent, plots, run
from windy_grid_gym import World, evaluate, solve

CORRIDOR = World("S..G", name="corridor")
SMALL_PPO = {"n_steps": 32, "batch_size": 32, "n_epochs": 1}


class ConstantAction(GoRight):
    def __init__(self, env, seed=None, action=0):
        self.env, self.action = env, action

    def learn(self, total_timesteps):
        for _ in range(total_timesteps):
            if any(self.env.step(self.action)[2:4]):
                self.env.reset()

    def predict(self, observations, deterministic=False):
        return np.full(len(observations), self.action), None


class BalancesPole(ConstantAction):
    def predict(self, observations, deterministic=False):
        return (np.asarray(observations)[:, 2:].sum(axis=1) > 0).astype(int), None


class FollowsSolver(GoRight):
    def learn(self, total_timesteps):
        self.policy = solve(self.env).policy

    def predict(self, observations, deterministic=False):
        return self.policy[observations], None


def draw_plot(plot, *arguments, size=(6.4, 4.2), **keywords):
    ax = Figure(figsize=size, layout="constrained").subplots()
    plot(*arguments, ax=ax, **keywords)
    return ax


def read_report(directory):
    return (directory / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_binding_time_limit_is_reported_with_the_return_of_solve(tmp_path):
    results = run([FollowsSolver, ConstantAction], "FrozenLake-v1", seeds=2, steps=9, n_jobs=1, out=tmp_path)
    solver, constant = results.summary()
    assert solver["regret_mean"] == pytest.approx(0.744190 - 0.740165, abs=1e-6)
    assert [solver["share_optimal"], solver["share_matching_solver"], constant["share_matching_solver"]] == [0, 1, 0]
    assert "The time limit binds: the optimum, 0.74419," in read_report(tmp_path)
    assert "policy earns 0.740165." in read_report(tmp_path)


@pytest.mark.parametrize(
    "make_vector_env",
    [
        lambda env: gym.make_vec("WindyGrid-v0", 2),
        lambda env: gym.vector.SyncVectorEnv([lambda: env, partial(deepcopy, env)]),
    ],
)
def test_a_learn_that_steps_its_own_vector_env_is_refused(make_vector_env):
    class StepsVectorEnv(GoRight):
        def learn(self, total_timesteps):
            envs = make_vector_env(self.env)
            envs.reset(seed=0)
            for _ in range(total_timesteps // 2):
                envs.step(np.full(2, 3))

    results = run(StepsVectorEnv, "WindyGrid-v0", seeds=1, steps=40, n_jobs=1)
    assert (len(results.table["steps"]), "stepped another env" in results.failures[0]["error"]) == (0, True)


def test_an_agent_may_use_a_second_env_beside_its_own():
    class Simulates(GoRight):
        def learn(self, total_timesteps):
            GoRight(deepcopy(self.env)).learn(5)
            super().learn(total_timesteps)

    (series,) = run(Simulates, CORRIDOR, seeds=1, steps=12, checkpoints=2, n_jobs=1)
    assert series["steps"].tolist() == [[6, 12]]


def test_sb3_schedules_span_a_number_of_episodes():
    entrant = Entrant(DQN, settings={"exploration_fraction": 0.5, "exploration_final_eps": 0.25})
    results = run(entrant, World("SG"), seeds=1, episodes=6, checkpoints=1, n_jobs=1, keep_agents=True)
    assert results.load_agent().exploration_rate == 0.25


@pytest.mark.slow
def test_a_users_class_must_name_its_observation_on_layouts(tmp_path):
    run_study = partial(run, envs="RandomGrid-v0", env_kwargs={"size": 4, "layouts": 2}, seeds=1, steps=9, n_jobs=1)
    with pytest.raises(ValueError, match="GoRight needs an explicit observation"):
        run_study(GoRight)
    run_study([Entrant(GoRight, observation="view"), "sarsa"], out=tmp_path)
    assert "<td>observation</td><td>view, Box(9, 9, 8)</td><td>index, Discrete(16)</td>" in read_report(tmp_path)


@pytest.mark.slow
def test_custom_networks_are_reported_and_reloaded(tmp_path):
    def make_network():
        return torch.nn.Linear(4, 4)

    networks = {"shared": make_network(), "fresh": make_network}
    agents = [Entrant(DeepSarsa, name, {"network": network}) for name, network in networks.items()]
    results = run(agents, CORRIDOR, seeds=1, steps=9, checkpoints=1, n_jobs=1, out=tmp_path, keep_agents=True)
    assert "<td>a module: the same initial weights for every seed</td><td>a function:" in read_report(tmp_path)
    assert [results.load_agent(name).num_timesteps for name in networks] == [9, 9]


@pytest.mark.slow
def test_an_env_without_an_exact_model_is_sampled(tmp_path):
    results = run(
        [ConstantAction, BalancesPole], "CartPole-v1", env_kwargs={"max_episode_steps": 40}, seeds=3, steps=20,
        checkpoints=2, evaluation_episodes=8, n_jobs=1, out=tmp_path,
    )  # fmt: skip
    falling, balancing = results.summary()
    assert (8 <= falling["start_value_mean"] <= 11, balancing["start_value_mean"]) == (True, 40)
    assert (results.table["exact"].any(), np.isnan(results.table["regret"]).all()) == (False, True)
    assert len(set(results.series[0]["start_value"][:, -1])) > 1, "each seed has its own episodes"
    comparison = results.versus("BalancesPole", "ConstantAction")
    assert (comparison.difference, comparison.chance_better) == (pytest.approx(40 - falling["start_value_mean"]), 1)
    assert draw_plot(plots.regret_curve, results).get_ylabel() == "return of the greedy policy"
    assert "BalancesPole has the higher final return" in read_report(tmp_path)
    with pytest.raises(ValueError, match="no regret to compare; it has start_value"):
        results.versus("BalancesPole", "ConstantAction", measure="regret")


@pytest.mark.slow
def test_an_env_that_never_ends_is_refused_before_training():
    class EndlessEnv(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(1)

        def reset(self, **keywords):
            return 0, {}

        def step(self, action):
            return 0, 1.0, False, False, {}

    with pytest.raises(ValueError, match=r"did not end.*evaluation_episodes=0"):
        run(ConstantAction, EndlessEnv())
    (series,) = run(ConstantAction, gym.wrappers.TimeLimit(EndlessEnv(), 7), seeds=1, steps=3, checkpoints=1, n_jobs=1)
    assert series["start_value"].item() == 7


def test_sampling_does_not_change_the_learning():
    run_study = partial(run, "sarsa", "Blackjack-v1", seeds=1, steps=300, checkpoints=3, n_jobs=1)
    sampled, unevaluated = run_study().table, run_study(evaluation_episodes=0).table
    assert sampled["mean_return"].tolist() == unevaluated["mean_return"].tolist()
    assert (np.isfinite(sampled["start_value"]).all(), np.isnan(unevaluated["start_value"]).all()) == (True, True)


def test_several_evaluation_envs(tmp_path):
    calm_env = gym.make("WindyGrid-v0", wind=[], name="calm")
    grade_on = [{}, {"slip": 0.2}, calm_env]
    results = run(
        ["sarsa", "q-learning"], "WindyGrid-v0", grade_on=grade_on, seeds=2, steps=9000, checkpoints=2,
        out=tmp_path, report=False,
    )  # fmt: skip
    labels = ["training", "slip=0.2", "calm"]
    table = Results.load(tmp_path).table
    is_selected = (table["agent"] == "q-learning") & (table["seed"] == 1) & (table["checkpoint"] == 9000)
    agent = make_agent("q-learning", gym.make("WindyGrid-v0"), 1, budget=9000).learn()
    envs = ["WindyGrid-v0", gym.make("WindyGrid-v0", slip=0.2), calm_env]
    assert table["evaluation_env"][is_selected].tolist() == labels
    assert table["start_value"][is_selected] == pytest.approx([evaluate(env, q=agent.q).start_value for env in envs])
    assert (
        len(draw_plot(plots.evaluation_curve, results).lines),
        len(draw_plot(plots.learning_curve, results).lines),
    ) == (6, 2)
    with pytest.raises(ValueError, match="evaluation_env must be one label"):
        results.versus("sarsa", "q-learning")
    first, second = (row["learning_return"] for row in results.summary()[::3])
    assert results.versus("sarsa", "q-learning", measure="learning_return").difference == pytest.approx(first - second)


def test_a_sweep_over_env_keywords():
    run_study = partial(run, GoRight, CORRIDOR, seeds=1, steps=9, checkpoints=1, n_jobs=1)
    results = run_study(env_sweep={"rewards.step": [-2, -1]})
    assert results.envs == ["corridor rewards.step=-2", "corridor rewards.step=-1"]
    assert results.table["env.rewards.step"].tolist() == [-2, -1]
    (line,) = draw_plot(plots.sensitivity, results, "env.rewards.step", measure="learning_return").lines
    expected = [evaluate(gym.make("WindyGrid-v0", world=CORRIDOR, rewards={"step": r}), lambda _: 3) for r in (-2, -1)]
    assert line.get_ydata().tolist() == [report.start_value for report in expected]
    with pytest.raises(ValueError, match="slip is in both"):
        run_study(env_kwargs={"slip": 0}, env_sweep={"slip": [0.1]})


@pytest.mark.slow
def test_the_commands_sweep_env_keywords_and_take_evaluation_envs(tmp_path):
    output = run_command(
        "sweep RandomGrid-v0 -e size=4 --over env.slip=0,0.1 --steps 50 --seeds 2 --checkpoints 2 --json "
        f"--evaluation-env 'layouts=3:5 wind_density=0' --evaluation-env layouts=7:9 --out '{tmp_path}'"
    )
    keys = [(row["env.slip"], row["evaluation_env"]) for row in output["summary"]]
    assert keys == [(slip, label) for slip in (0, 0.1) for label in ("layouts=3:5 wind_density=0", "layouts=7:9")]
    assert "<h2>RandomGrid-v0, over env.slip</h2>" in read_report(tmp_path)


@pytest.mark.slow
def test_compare_reports_the_higher_return_while_learning(tmp_path):
    output = run_command(f"compare CliffGrid-v0 -a sarsa -a q-learning --checkpoints 10 --out '{tmp_path}'")
    for text in (output, read_report(tmp_path)):
        assert "sarsa has the higher return while learning" in text


@pytest.mark.slow
def test_stored_agents_reproduce_their_evaluations(tmp_path):
    def make_normalized_ppo(env, seed):
        return PPO("MlpPolicy", VecNormalize(DummyVecEnv([lambda: env])), seed=seed, device="cpu", **SMALL_PPO)

    world = World(["S.", ".G"], slip=0.3)
    agents = ["linear-sarsa", Entrant(PPO, settings=SMALL_PPO), make_normalized_ppo, GoRight]
    run_study = partial(
        run, agents, world, env_kwargs={"observation": "relative"}, seeds=2, steps=64, checkpoints=1, n_jobs=1,
        out=tmp_path, report=False,
    )  # fmt: skip
    with pytest.raises(ValueError, match="keep_agents=True"):
        run_study().load_agent()
    assert run_study(keep_agents=True).failures == []
    results, env = Results.load(tmp_path), gym.make("WindyGrid-v0", world=world, observation="relative")
    for series in results:
        agent = results.load_agent(series.agent, seed=1)
        report = evaluate(agent.get_env() if hasattr(agent, "get_env") else env, agent)
        assert report.start_value == pytest.approx(series["start_value"][1, -1])
    best = max(results, key=lambda series: series["start_value"].mean())
    assert evaluate(env, results.load_agent()).start_value == pytest.approx(best["start_value"].max())
    (tmp_path / "agents" / "notes.txt").write_text("user data")
    run("sarsa", world, seeds=1, steps=9, out=tmp_path, overwrite=True, report=False)
    assert [path.name for path in tmp_path.glob("agents/**/*.*")] == ["notes.txt"]


@pytest.mark.parametrize("env_kwargs", [{"size": 4}, {"size": 4, "layouts": range(3), "slip": 0.1}])
def test_an_agent_stored_in_memory_equals_a_standalone_agent(env_kwargs):
    results = run("sarsa", "RandomGrid-v0", env_kwargs=env_kwargs, seeds=3, steps=200, keep_agents=True)
    expected = Sarsa(gym.make("RandomGrid-v0", **env_kwargs), seed=1, budget=200).learn(300)
    assert results.load_agent("sarsa", seed=1).learn(100).q.tolist() == expected.q.tolist()
    with pytest.raises(ValueError, match=r"seed must be one of \[0, 1, 2\]"):
        results.load_agent("sarsa", seed=3)


@pytest.mark.slow
@pytest.mark.parametrize("size", [(6.4, 4.2), (3, 2)])
@pytest.mark.parametrize("returns", [[-1e5, -300, -2, 0.5, 40], [-900, -500, -20], np.arange(700.0), [0, 1e6]])
def test_tick_labels_do_not_overlap(returns, size):
    ax = draw_plot(plots.learning_curve, returns, size=size)
    ax.figure.draw_without_rendering()
    for axis in (ax.xaxis, ax.yaxis):
        boxes = [label.get_window_extent() for label in axis.get_ticklabels(which="both") if label.get_text()]
        assert len(boxes) >= 2
        assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
