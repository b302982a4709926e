"""Run `DeepSarsa(env).learn()` on third-party envs.

LunarLander requires `pip install box2d`, and Breakout `pip install minatar`. They are skipped otherwise.
"""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from time import process_time
from typing import NamedTuple

import gymnasium as gym
import numpy as np
lazy from minatar.gym import BaseEnv
lazy from minigrid.wrappers import ImgObsWrapper

from common import Benchmark
from learning_tasks import sample_mean_return
from windy_agents import DeepSarsa
from windy_grid_gym import evaluate

FIRST_TEST_SEED = 91_000


class EnvConfig(NamedTuple):
    make_env: Callable[[], gym.Env]
    target_return: float | None
    seed_count: int
    required_module: str


def make_minigrid() -> gym.Env:
    return ImgObsWrapper(gym.make("minigrid:MiniGrid-Empty-5x5-v0"))


def make_breakout() -> gym.Env:
    return gym.wrappers.TimeLimit(BaseEnv("breakout", use_minimal_action_set=True), 5000)


ENV_CONFIGS = {
    "Taxi-v4": EnvConfig(partial(gym.make, "Taxi-v4"), 7, 10, "gymnasium"),
    "MiniGrid-Empty-5x5-v0": EnvConfig(make_minigrid, 0.9, 10, "minigrid"),
    "LunarLander-v3": EnvConfig(partial(gym.make, "LunarLander-v3"), 200, 3, "Box2D"),
    "MinAtar Breakout": EnvConfig(make_breakout, None, 3, "minatar"),
}


def compute_greedy_return(make_env: Callable[[], gym.Env], agent: DeepSarsa, episode_count: int) -> float:
    """Return the exact value if the env has a transition table, or else a sample mean."""
    env = make_env()
    if hasattr(env.unwrapped, "P"):
        return evaluate(env, agent).start_value
    return sample_mean_return(make_env, agent, episode_count)


def measure_env(benchmark: Benchmark, name: str, config: EnvConfig) -> None:
    returns, durations = [], []
    for seed in range(FIRST_TEST_SEED, FIRST_TEST_SEED + benchmark.select_size(config.seed_count, 1)):
        agent = DeepSarsa(config.make_env(), seed=seed)
        start_time = process_time()
        agent.learn(benchmark.select_size(None, 50))
        durations.append(process_time() - start_time)
        returns.append(compute_greedy_return(config.make_env, agent, benchmark.select_size(50, 1)))
    target = config.target_return
    benchmark.add_row(
        "other envs",
        env=name,
        seeds="-"
        if target is None
        else f"{sum(value >= target for value in returns)} of {len(returns)} reach {target}",
        median_return=float(np.median(returns)),
        min_return=min(returns),
        max_seconds=max(durations),
    )


def run_benchmark() -> None:
    benchmark = Benchmark("deep_defaults", __doc__)
    for name in benchmark.select_size(ENV_CONFIGS, ["Taxi-v4"]):
        if find_spec(ENV_CONFIGS[name].required_module):
            measure_env(benchmark, name, ENV_CONFIGS[name])
    benchmark.save_results()


if __name__ == "__main__":
    run_benchmark()
