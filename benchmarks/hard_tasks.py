"""VectorDeepSarsa with its defaults on LunarLander, classic control and MinAtar, beside Stable-Baselines3.

Each finished run is appended to results/hard_tasks.jsonl and is not repeated, so the script can be stopped, resumed,
and started several times side by side with different --rows or --first-seed. LunarLander needs
`pip install "gymnasium[box2d]"` and MinAtar `pip install minatar`; --quick needs neither.
"""

import math
from collections.abc import Callable, Mapping
from time import perf_counter, process_time
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec
lazy from stable_baselines3 import DQN, PPO
lazy from stable_baselines3.common.callbacks import BaseCallback
lazy from stable_baselines3.common.vec_env import DummyVecEnv

from common import Benchmark, append_json_line, read_json_lines
from windy_agents import VectorDeepSarsa

EVALUATION_SEED = 1_000_000
MAX_EVALUATION_STEPS = 10_000  # MinAtar has no time limit
FINAL_EPISODES, CHECKPOINT_EPISODES = 100, 10
SOLVED_RETURN = 200  # LunarLander's; "seconds to 200" is the first checkpoint from which every later one reaches it

# rl-zoo 2.9.2's settings for LunarLander, with torch's fused Adam. Its PPO uses 16 envs.
PPO_ENV_COUNT = 16
PPO_SETTINGS = frozendict(
    n_steps=1024, batch_size=64, gae_lambda=0.98, gamma=0.999, n_epochs=4, ent_coef=0.01,
    policy_kwargs={"optimizer_kwargs": {"fused": True, "eps": 1e-5}},
)  # fmt: skip
DQN_SETTINGS = frozendict(
    learning_rate=6.3e-4, batch_size=128, buffer_size=50_000, learning_starts=0, gamma=0.99, target_update_interval=250,
    train_freq=4, gradient_steps=-1, exploration_fraction=0.12, exploration_final_eps=0.1,
    policy_kwargs={"net_arch": [256, 256], "optimizer_kwargs": {"fused": True}},
)  # fmt: skip
# Stable-Baselines3's defaults, which take a gradient step for every four env steps.
MINATAR_DQN_SETTINGS = frozendict(buffer_size=50_000, policy_kwargs={"optimizer_kwargs": {"fused": True}})


class Row(NamedTuple):
    env_id: str
    steps: int
    seed_count: int
    target: float = math.nan  # for MinAtar, the published DQN's return at 5M steps, read from the paper's plots
    agent: str = "vector-deep-sarsa"
    checkpoint_count: int = 1
    env_kwargs: Mapping[str, Any] = frozendict()
    settings: Mapping[str, Any] = frozendict()
    first_seed: int = 4000  # no seed from this one on was used to choose the defaults of the row's agent and env


VIEWS = frozendict(observation="view", size=16, layouts=range(1000))
ROWS = frozendict({
    "lunar-lander": Row("LunarLander-v3", 1_000_000, 10, 250, checkpoint_count=20),
    "lunar-lander-wind": Row("LunarLander-v3", 1_000_000, 10, 200, env_kwargs={"enable_wind": True}),
    "lunar-lander-ppo": Row("LunarLander-v3", 1_000_000, 3, 200, "ppo", 20, settings=PPO_SETTINGS, first_seed=1000),
    "lunar-lander-dqn": Row("LunarLander-v3", 100_000, 3, 200, "dqn", 20, settings=DQN_SETTINGS, first_seed=1000),
    "cartpole": Row("CartPole-v1", 1_000_000, 10, 475),
    "acrobot": Row("Acrobot-v1", 1_000_000, 10, -100),
    "mountain-car": Row("MountainCar-v0", 1_000_000, 10, -120),
    "breakout": Row("minatar:breakout", 5_000_000, 3, 10),
    "asterix": Row("minatar:asterix", 5_000_000, 3, 17),
    "freeway": Row("minatar:freeway", 5_000_000, 3, 50, first_seed=5000),
    "seaquest": Row("minatar:seaquest", 5_000_000, 3, 20),
    "space-invaders": Row("minatar:space_invaders", 5_000_000, 3, 45),
    # These two measure only speed.
    "breakout-dqn-speed": Row(
        "minatar:breakout", 30_000, 1, agent="dqn", settings=MINATAR_DQN_SETTINGS, first_seed=1000
    ),
    "views-speed": Row("windy_grid_gym:RandomGrid-v0", 20_000_000, 1, env_kwargs=VIEWS, settings={"num_envs": 8192}),
})  # fmt: skip
QUICK_ROWS = frozendict({
    "cartpole": Row("CartPole-v1", 2048, 1, 475, checkpoint_count=2),
    "cartpole-ppo": Row("CartPole-v1", 128, 1, 475, "ppo", 2, settings=PPO_SETTINGS | {"n_steps": 4}),
    "cartpole-dqn": Row("CartPole-v1", 20, 1, 475, "dqn", 2, settings=DQN_SETTINGS),
})  # fmt: skip


def make_env(row: Row) -> gym.Env:
    if row.env_id.startswith("minatar:"):  # with all six actions, as in the paper
        game = row.env_id.removeprefix("minatar:")
        return gym.make(EnvSpec(f"MinAtar/{game}-v0", "minatar.gym:BaseEnv"), game=game, disable_env_checker=True)
    return gym.make(row.env_id, **row.env_kwargs)


def evaluate_greedy(agent: Any, row: Row, episode_count: int) -> float:
    """The mean return of the deterministic policy, in the same episodes for every agent."""
    envs = [make_env(row) for _ in range(episode_count)]
    running = {index: env.reset(seed=EVALUATION_SEED + index)[0] for index, env in enumerate(envs)}
    total_reward = 0.0
    for _ in range(MAX_EVALUATION_STEPS):
        actions, _ = agent.predict(np.array(list(running.values())), deterministic=True)
        for index, action in zip(list(running), actions, strict=True):
            running[index], reward, terminated, truncated, _ = envs[index].step(action)
            total_reward += float(reward)
            if terminated or truncated:
                del running[index]
        if not running:
            break
    return total_reward / episode_count


def build_agent(row: Row, seed: int, device: str) -> Any:
    if row.agent == "ppo":
        envs = DummyVecEnv([lambda: make_env(row)] * PPO_ENV_COUNT)
        return PPO("MlpPolicy", envs, seed=seed, device=device, **row.settings)
    if row.agent == "dqn":
        return DQN("MlpPolicy", make_env(row), seed=seed, device=device, **row.settings)
    return VectorDeepSarsa(make_env(row), seed=seed, device=device, budget=row.steps, **row.settings)


def train_agent(agent: Any, steps: int, on_progress: Callable[[], None]) -> None:
    """One unbroken run, which calls `on_progress` at least every thousandth of `steps`."""
    if isinstance(agent, VectorDeepSarsa):
        for _ in agent.learn_until(steps * index // 1000 for index in range(1, 1001)):
            on_progress()
        return

    class ProgressCallback(BaseCallback):
        def _on_step(self) -> bool:
            on_progress()
            return True

    agent.learn(steps, ProgressCallback())


def run_seed(row: Row, seed: int, device: str, final_episodes: int) -> dict[str, Any]:
    """Train once. A checkpoint is `[steps, seconds, greedy return]`, and evaluation is off the clock."""
    agent, checkpoints = build_agent(row, seed, device), list[list[float]]()
    get_time = process_time if device == "cpu" else perf_counter
    seconds, resumed = 0.0, get_time()

    def add_checkpoint(episode_count: int) -> None:
        nonlocal seconds, resumed
        seconds += get_time() - resumed
        mean_return = None if math.isnan(row.target) else evaluate_greedy(agent, row, episode_count)
        checkpoints.append([agent.num_timesteps, round(seconds, 2), mean_return])
        resumed = get_time()

    def add_due_checkpoint() -> None:
        index = len(checkpoints) + 1
        if index < row.checkpoint_count and agent.num_timesteps >= row.steps * index / row.checkpoint_count:
            add_checkpoint(min(CHECKPOINT_EPISODES, final_episodes))

    train_agent(agent, row.steps, add_due_checkpoint)
    add_checkpoint(final_episodes)
    return {"seed": seed, "device": device, "checkpoints": checkpoints}


def find_seconds_to_solve(checkpoints: list[list[float]]) -> float:
    seconds = math.inf
    for _, elapsed, mean_return in reversed(checkpoints):
        if mean_return < SOLVED_RETURN:
            break
        seconds = elapsed
    return seconds


def summarize_row(benchmark: Benchmark, name: str, row: Row, runs: list[dict[str, Any]]) -> None:
    steps, seconds, returns = np.array([run["checkpoints"][-1] for run in runs], float).T
    solve_times = [find_seconds_to_solve(run["checkpoints"]) for run in runs if row.checkpoint_count > 1]
    benchmark.add_row(
        "hard tasks",
        row=name,
        device=runs[0]["device"],
        seeds=len(runs),
        mean_return=float(returns.mean()),
        lowest_return=float(returns.min()),
        target=float(row.target),
        seeds_at_target=int((returns >= row.target).sum()),
        steps_a_second=float(np.median(steps / seconds)),
        seconds_to_200=float(np.median(solve_times)) if solve_times else math.nan,
    )


def run_benchmark() -> None:
    benchmark = Benchmark(
        "hard_tasks",
        __doc__,
        rows={"nargs": "*", "choices": list(ROWS), "help": "by default all; none only summarizes the finished runs"},
        device={"default": "cpu", "help": "a torch device"},
        seeds={"type": int, "help": "the number of seeds; by default each row's own"},
        **{"first-seed": {"type": int, "help": "by default each row's own"}},
    )
    arguments, rows = benchmark.args, benchmark.select_size(ROWS, QUICK_ROWS)
    torch.set_num_threads(1)
    log_path = benchmark.results_directory / "hard_tasks.jsonl"

    def read_runs(name: str, device: str) -> list[dict[str, Any]]:
        return [run for run in read_json_lines(log_path) if (run["row"], run["device"]) == (name, device)]

    for name in rows if benchmark.quick or arguments.rows is None else arguments.rows:
        first_seed = rows[name].first_seed if arguments.first_seed is None else arguments.first_seed
        for seed in range(first_seed, first_seed + (arguments.seeds or rows[name].seed_count)):
            if all(run["seed"] != seed for run in read_runs(name, arguments.device)):
                run = {"row": name} | run_seed(
                    rows[name], seed, arguments.device, benchmark.select_size(FINAL_EPISODES, 2)
                )
                append_json_line(log_path, run)
    devices = sorted({run["device"] for run in read_json_lines(log_path)})
    for name, row in rows.items():
        for device in devices:
            if runs := read_runs(name, device):
                summarize_row(benchmark, name, row, runs)
    benchmark.save_results()


if __name__ == "__main__":
    run_benchmark()
