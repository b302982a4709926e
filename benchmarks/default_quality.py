"""Measure the policies that default settings learn, on seeds and worlds that were not used to choose the defaults."""

import json
from contextlib import suppress
from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import MAPS, generate_random_map
from joblib import Parallel, delayed

from common import Benchmark
from learning_tasks import sample_mean_return
from reward_worlds import generate_reward_world
from windy_agents import make_agent, run
from windy_agents.defaults.env_properties import get_env_properties
from windy_grid_gym import World, evaluate, random_world, solve
from windy_grid_gym.solvers.problem import UnboundedError

TEST_SEEDS = range(80_000, 80_100)  # of both agents and layouts
TABULAR_AGENTS = ("sarsa", "expected-sarsa", "q-learning", "n-step-sarsa", "sarsa-lambda")
ENV_IDS = (
    "WindyGrid-v0",
    "WindyGridKings-v0",
    "WindyGridStochastic-v0",
    "CliffGrid-v0",
    "MazeGrid-v0",
    "ObstacleGrid-v0",
    "MovingObstacleGrid-v0",
)
TOY_TEXT_ENVS = {"Taxi-v4": {}, "FrozenLake-v1": {}, "CliffWalking-v1": {"max_episode_steps": 200}}


def compute_shortfall(value: np.ndarray | float, target: np.ndarray | float) -> np.ndarray:
    """Return how far `value` is below `target`, relative to the magnitude of `target`."""
    gap = np.where(np.isclose(value, target, rtol=1e-9, atol=1e-12), 0, np.subtract(target, value))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(gap <= 0, 0, gap / np.abs(target))


def count_successes(value: np.ndarray, target: np.ndarray, goal_probability: np.ndarray) -> dict[str, int]:
    shortfall = compute_shortfall(value, target)
    masks = {
        "optimal": shortfall == 0,
        "within 2%": shortfall <= 0.02,
        "within 5%": shortfall <= 0.05,
        "always arrive": goal_probability > 1 - 1e-9,
    }
    return {column: int(mask.sum()) for column, mask in masks.items()}


def generate_hazard_world(seed: int) -> World:
    """By `seed % 5`: a random world (0, 1), with more cliffs (2), or a lake, with our (3) or FrozenLake's rewards."""
    generator = np.random.default_rng(seed)
    size = int(generator.integers(8, 21))
    slip = float(generator.choice([0, 0.05, 0.1, 0.15, 0.2]))
    variant = seed % 5
    if variant < 3:
        world = random_world(size, seed, hazard_density=0.08 if variant == 2 else 0.03).replace(slip=slip)
        return world if (world.grid == b"C").any() else generate_hazard_world(seed + 5000)
    rewards = {"step": 0, "goal": 1, "hole": 0} if variant == 4 else {}
    return World(generate_random_map(size, 0.9, seed), slip=slip, rewards=rewards)


def compute_target(env: gym.Env, epsilon: float) -> float:
    """Return the epsilon-greedy return of `solve`'s policy within the time limit. Like an agent's, it is stationary.

    Positive-reward cycles and traps make infinite-horizon values infinite. The target is therefore the better of that
    policy and the first-step policy of the finite-horizon problem.
    """
    policies = [solve(env, epsilon=epsilon, horizon=env.unwrapped.world.time_limit).policy]
    with suppress(UnboundedError):
        policies.append(solve(env, epsilon=epsilon).policy)
    return max(evaluate(env, policy, epsilon=epsilon).start_value for policy in policies)


def measure_shortfall(agent_name: str, world: World, seed: int, steps: int | None) -> float:
    """Train an agent, and return its shortfall from its own target.

    On a world with hazards, an on-policy agent and its target explore at the final epsilon. Otherwise both are greedy.
    """
    env = gym.make("WindyGrid-v0", world=world)
    agent = make_agent(agent_name, env, seed).learn(steps)
    epsilon = agent.epsilon if agent_name != "q-learning" and get_env_properties(env).has_hazards else 0.0
    report = evaluate(env, agent, epsilon=epsilon)
    is_stationary_known = epsilon == 0 and not np.isnan(report.stationary_value)
    target = report.stationary_value if is_stationary_known else compute_target(env, epsilon)
    return float(compute_shortfall(report.start_value, target))


def measure_built_in_worlds(benchmark: Benchmark) -> None:
    seeds = TEST_SEEDS[: benchmark.select_size(None, 1)]
    agent_names = benchmark.select_size(TABULAR_AGENTS, ["sarsa"])
    run_defaults = partial(run, checkpoints=1, steps=benchmark.select_size(None, 50))
    env_ids = list(ENV_IDS[: benchmark.select_size(None, 1)])
    for series in run_defaults([*agent_names, "deep-sarsa"], env_ids, seeds=seeds):
        counts = count_successes(series["start_value"], series["stationary_value"], series["goal_probability"])
        steps = float(series["steps"].max())
        benchmark.add_row("of 100 seeds", world=series.env, agent=series.agent, steps=steps, **counts)
    worlds = [random_world(20, seed, hazard_density=0) for seed in seeds[:30]]
    for agent_name in agent_names:
        table = run_defaults(agent_name, worlds, seeds=seeds[:1]).table
        counts = count_successes(table["start_value"], table["stationary_value"], table["goal_probability"])
        benchmark.add_row("of 30 random 20x20 worlds", agent=agent_name, **counts)


def measure_hazard_worlds(benchmark: Benchmark) -> None:
    seeds = TEST_SEEDS[: benchmark.select_size(None, 1)]
    steps = benchmark.select_size(None, 50)
    worlds_by_column = {
        "100 worlds": [generate_hazard_world(seed) for seed in seeds],
        "slippery cliff, 20 seeds": [gym.make("CliffGrid-v0", slip=0.1).unwrapped.world] * 20,
        "random layout 1, 20 seeds": [random_world(10, 1).replace(slip=0.1)] * 20,
        "8x8 lake, 20 seeds": [World(MAPS["8x8"], slip=0.2)] * 20,
    }
    for agent_name in benchmark.select_size([*TABULAR_AGENTS, "deep-sarsa"], ["sarsa"]):
        tolerance = 0.02 if agent_name == "q-learning" else 0.1
        counts = {}
        for column, worlds in worlds_by_column.items():
            shortfalls = Parallel(n_jobs=-1, backend="threading")(
                delayed(measure_shortfall)(agent_name, world, seed, steps)
                for world, seed in zip(worlds, seeds, strict=False)
            )
            counts[column] = sum(shortfall <= tolerance for shortfall in shortfalls)
        benchmark.add_row("among hazards", agent=agent_name, within=f"{tolerance:.0%}", **counts)


def measure_custom_rewards(benchmark: Benchmark) -> None:
    worlds = {seed: generate_reward_world(seed) for seed in TEST_SEEDS[: benchmark.select_size(None, 1)]}
    steps = benchmark.select_size(None, 50)
    for agent_name, tolerance in [("q-learning", 0.02), ("sarsa", 0.1), ("deep-sarsa", 0.1)]:
        shortfalls = {seed: measure_shortfall(agent_name, world, seed, steps) for seed, world in worlds.items()}
        missed_seeds = [str(seed) for seed, shortfall in shortfalls.items() if not shortfall <= tolerance]
        row = {"100 worlds": len(worlds) - len(missed_seeds), "missed seeds": " ".join(missed_seeds) or "none"}
        benchmark.add_row("custom rewards", agent=agent_name, within=f"{tolerance:.0%}", **row)


def measure_other_envs(benchmark: Benchmark) -> None:
    steps = benchmark.select_size(None, 50)
    for env_id, env_kwargs in TOY_TEXT_ENVS.items():
        env = gym.make(env_id, **env_kwargs)
        for agent_name in benchmark.select_size(TABULAR_AGENTS, ["sarsa"]):
            agent = make_agent(agent_name, env, TEST_SEEDS[0]).learn(steps)
            returns = {
                "exact return": evaluate(env, agent).start_value,
                "optimal policy's": evaluate(env, solve(env)).start_value,
            }
            benchmark.add_row("other envs", env=env_id, agent=agent_name, steps=float(agent.num_timesteps), **returns)

    make_env = partial(gym.make, "MountainCar-v0")
    seed_count, episode_count = benchmark.select_size((10, 100), (1, 1))
    mean_returns = [
        sample_mean_return(make_env, make_agent("linear-sarsa", make_env(), seed).learn(steps), episode_count)
        for seed in TEST_SEEDS[:seed_count]
    ]
    benchmark.add_row(
        "tile coding",
        median=float(np.median(mean_returns)),
        worst=min(mean_returns),
        at_least_minus_120=sum(value >= -120 for value in mean_returns),
    )


SECTIONS = {
    "built-in": measure_built_in_worlds,
    "hazards": measure_hazard_worlds,
    "custom-rewards": measure_custom_rewards,
    "other-envs": measure_other_envs,
}


def run_benchmark() -> None:
    section_option = {"choices": SECTIONS, "help": "run only this section, and keep the results of the others"}
    benchmark = Benchmark("default_quality", __doc__, section=section_option)
    for section in [benchmark.args.section] if benchmark.args.section else SECTIONS:
        SECTIONS[section](benchmark)
    if benchmark.args.section and benchmark.results_path.exists():
        benchmark.tables = json.loads(benchmark.results_path.read_text())["tables"] | benchmark.tables
    benchmark.save_results()


if __name__ == "__main__":
    run_benchmark()
