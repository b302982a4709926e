"""Time the agents against a tutorial loop and eager torch on one core, and time experiments with many runs."""

import math
import os
import subprocess
import sys
import tempfile
from functools import partial

import gymnasium as gym

from baselines import run_eager_deep_sarsa, run_tutorial_sarsa
from common import OURS_ONLY_OPTION, Benchmark, measure_seconds, pin_to_one_core
from windy_agents import make_agent, run

COLD_START_ARGUMENTS = (
    "WindyGrid-v0 -a sarsa",
    "MountainCar-v0 -a linear-sarsa",
    "WindyGrid-v0 -a deep-sarsa",
    "CartPole-v1 -a deep-sarsa",
    "CartPole-v1 -a deep-sarsa-tuned",
    "RandomGrid-v0 -a deep-sarsa -e layouts=100",
)


def measure_step_rate(agent_name: str, env: gym.Env, step_count: int, **settings: object) -> float:
    return step_count / measure_seconds(lambda: make_agent(agent_name, env, 0, **settings).learn(step_count))


def run_python(*arguments: str, **environment: str) -> None:
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=os.environ | environment)


def measure_single_runs(benchmark: Benchmark) -> None:
    peer_rates = {}
    for peer, run_peer, full_steps in [
        ("tutorial loop", run_tutorial_sarsa, 40_000),
        ("eager torch", run_eager_deep_sarsa, 3000),
    ]:
        steps = benchmark.select_size(full_steps, 10)
        peer_rates[peer] = math.nan if benchmark.args.ours_only else steps / measure_seconds(partial(run_peer, steps))
    windy_env = gym.make("WindyGrid-v0")
    moving_env = gym.make("MovingObstacleGrid-v0", observation="relative")
    # These peers step the env, so we do too. peers.py times the compiled loop, against JAX.
    for task, agent_name, env, full_steps, peer in [
        ("SARSA through `reset` and `step`", "example-6.5", windy_env, 200_000, "tutorial loop"),
        ("rlcode's Deep SARSA through `reset` and `step`", "rlcode-deep-sarsa", moving_env, 50_000, "eager torch"),
    ]:
        rate = measure_step_rate(agent_name, env, benchmark.select_size(full_steps, 100), compiled=False)
        benchmark.add_comparison("steps per second", task, rate, peer, peer_rates[peer])


def measure_trace_scaling(benchmark: Benchmark) -> None:
    """With epsilon 1 the agent does a random walk, so the work per step is the same at every size."""
    step_count = benchmark.select_size(5_000_000, 100)
    for size in benchmark.select_size([10, 100, 1000], [5]):
        env = gym.make("RandomGrid-v0", size=size, hazard_density=0, wind_density=0)
        rate = measure_step_rate("sarsa-lambda", env, step_count, trace_decay=0.8, epsilon=1.0)
        benchmark.add_row("SARSA(lambda)", table_entries=4 * size**2, nanoseconds_per_step=1e9 / rate)


def measure_many_runs(benchmark: Benchmark) -> None:
    """Time whole calls of `run`, including setup and exact evaluation."""
    add_comparison = partial(benchmark.add_comparison, "many runs")
    run_example = partial(run, "example-6.5", checkpoints=1)
    repeat_count = benchmark.select_size(2, 1)

    seed_count, tutorial_steps = benchmark.select_size((1000, 16_000), (2, 10))
    our_seconds = measure_seconds(
        partial(run_example, "WindyGrid-v0", seeds=seed_count, env_kwargs={"max_episode_steps": -1})
    )
    peer_seconds = measure_seconds(partial(run_tutorial_sarsa, tutorial_steps))
    add_comparison(
        "1,000 seeds of Example 6.5, per second", 1 / our_seconds, "2 seeds of the tutorial loop", 1 / peer_seconds
    )

    short_runs = partial(run_example, "CliffGrid-v0", seeds=benchmark.select_size(50_000, 2), episodes=100, n_jobs=1)
    with pin_to_one_core():
        step_count = int(short_runs().series[0]["steps"].sum())
        long_run = partial(run_example, "CliffGrid-v0", seeds=1, steps=step_count, n_jobs=1)
        short_rate, long_rate = (step_count / measure_seconds(runs, repeat_count) for runs in (short_runs, long_run))
    add_comparison("50,000 runs of 100 episodes, steps per second", short_rate, "one long run", long_rate)

    run_windy = partial(run, envs="WindyGrid-v0", steps=benchmark.select_size(None, 100))
    for task, experiment in [
        ("100 runs of SARSA", partial(run_windy, "sarsa", seeds=benchmark.select_size(100, 2))),
        ("10 runs of Deep SARSA", partial(run_windy, "deep-sarsa", seeds=benchmark.select_size(10, 2))),
        ("50,000 short runs", short_runs),
    ]:
        serial, parallel = (measure_seconds(partial(experiment, n_jobs=n_jobs), repeat_count) for n_jobs in (1, 2))
        add_comparison(f"{task} on two cores, per second", 1 / parallel, "one core", 1 / serial)


def measure_command_startup(benchmark: Benchmark) -> None:
    run_train = partial(run_python, "-m", "windy_agents", "train")
    repeat_count = benchmark.select_size(5, 1)
    our_seconds = measure_seconds(partial(run_train, "WindyGrid-v0"), repeat_count)
    peer_code = benchmark.select_size("import stable_baselines3", "pass")
    peer_seconds = measure_seconds(partial(run_python, "-c", peer_code), repeat_count)
    benchmark.add_comparison(
        "many runs", "`windy-grid train WindyGrid-v0`, per second", 1 / our_seconds, f"`{peer_code}`", 1 / peer_seconds
    )
    for arguments in benchmark.select_size(COLD_START_ARGUMENTS, []):
        with tempfile.TemporaryDirectory() as cache_directory:
            command = partial(run_train, *arguments.split(), "--steps", "1000", NUMBA_CACHE_DIR=cache_directory)
            cold_seconds = measure_seconds(command, 1)
            warm_seconds = measure_seconds(command, 1)
        row = {
            "`windy-grid train`": f"`{arguments}`",
            "seconds, cold cache": cold_seconds,
            "seconds, warm cache": warm_seconds,
            "compilation seconds": cold_seconds - warm_seconds,
        }
        benchmark.add_row("first run", **row)


def run_benchmark() -> None:
    benchmark = Benchmark("agent_speed", __doc__, ours_only=OURS_ONLY_OPTION)
    with pin_to_one_core():
        measure_single_runs(benchmark)
        if benchmark.args.ours_only:
            return
        measure_trace_scaling(benchmark)
    measure_many_runs(benchmark)
    measure_command_startup(benchmark)
    benchmark.save_results()


if __name__ == "__main__":
    run_benchmark()
