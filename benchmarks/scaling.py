"""Time evaluation, masks, `Dict` observations and prediction at a usual size and at ten times it, on one core.

Each case is timed through Python, after a warm-up, and as a `windy-grid` command, which includes starting Python.
"""

import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch

from common import Benchmark, measure_seconds, pin_to_one_core
from features import measure_command
from windy_agents import MonteCarloPrediction, TdPrediction, make_agent
from windy_grid_gym import evaluate, solve

LAYOUT_SEED = 7000  # the first layout; no code was tuned on these worlds


class Job(NamedTuple):
    function: Callable[[], Any]
    command: str | None = None


def format_env_options(env_kwargs: dict[str, Any]) -> str:
    return " ".join(f"--env {key}={value}" for key, value in env_kwargs.items())


def make_slip_kwargs(cell_count: int) -> dict[str, Any]:
    return {"size": math.isqrt(cell_count), "slip": 0.15, "layout_seed": LAYOUT_SEED}


def prepare_limited_evaluation(cell_count: int, directory: Path) -> Job:
    """Each call makes a new env, so that the optimum is not cached."""
    env_kwargs = make_slip_kwargs(cell_count)
    make_env = partial(gym.make, "RandomGrid-v0", **env_kwargs)
    np.save(directory / "q.npy", q := solve(make_env()).q.clip(-1e9))
    return Job(lambda: evaluate(make_env(), q=q), f"evaluate RandomGrid-v0 q.npy {format_env_options(env_kwargs)}")


def prepare_sampled_evaluation(agent_name: str, episode_count: int, directory: Path) -> Job:
    agent = make_agent(agent_name, gym.make("CartPole-v1"), 0, budget=min(20_000, 200 * episode_count)).learn()
    agent.save(directory / "agent.npz")
    command = f"evaluate CartPole-v1 agent.npz --episodes {episode_count}"
    return Job(partial(evaluate, "CartPole-v1", agent, episodes=episode_count), command)


def prepare_played_evaluation(layout_count: int, directory: Path) -> Job:
    """The agent has had little training, so it fails from many starts."""
    env_kwargs = {"size": 12, "observation": "view", "view_visit_counts": True, "random_starts": True}
    training_env = gym.make("RandomGrid-v0", layouts=100, **env_kwargs)
    agent = make_agent("deep-sarsa", training_env, 0, budget=min(200_000, 2000 * layout_count)).learn()
    agent.save(directory / "agent.npz")
    layouts = range(LAYOUT_SEED, LAYOUT_SEED + layout_count)
    options = format_env_options(env_kwargs | {"layouts": f"{layouts.start}:{layouts.stop}"})
    env = gym.make("RandomGrid-v0", layouts=layouts, **env_kwargs)
    return Job(partial(evaluate, env, agent), f"evaluate RandomGrid-v0 agent.npz --transfer {options}")


def prepare_training(agent_name: str, env_id: str, steps: int, _directory: Path, **settings: Any) -> Job:
    options = " ".join(f"--set {key}={value}" for key, value in settings.items())
    return Job(
        lambda: make_agent(agent_name, gym.make(env_id), 0, budget=steps, **settings).learn(),
        f"train {env_id} --agent {agent_name} --steps {steps} {options}",
    )


def prepare_prediction(agent_class: type[TdPrediction | MonteCarloPrediction], cell_count: int, _: Path) -> Job:
    """The default budget, and the error against the exact values. There is no command for prediction."""
    env = gym.make("RandomGrid-v0", **make_slip_kwargs(cell_count))
    solution = solve(env)
    return Job(lambda: agent_class(env, solution, seed=0).learn().compute_rms_error())


def prepare_q_tables(table_count: int, directory: Path) -> Job:
    env = gym.make("WindyGridStochastic-v0")
    optimal_q = solve(env).q
    tables = optimal_q + np.random.default_rng(0).normal(size=(table_count, *optimal_q.shape))
    for index, table in enumerate(tables):
        np.savetxt(directory / f"{index}.csv", table, delimiter=",")
    file_names = " ".join(f"{index}.csv" for index in range(table_count))
    return Job(lambda: [evaluate(env, q=table) for table in tables], f"evaluate WindyGridStochastic-v0 {file_names}")


# For each case: its usual size, the unit of that size, and the function that prepares a job of a given size.
CASES: dict[str, tuple[int, str, Callable[[int, Path], Job]]] = {
    "evaluation within the time limit, with slip": (2500, "cells", prepare_limited_evaluation),
    "sampled evaluation of deep-sarsa": (100, "episodes", partial(prepare_sampled_evaluation, "deep-sarsa")),
    "sampled evaluation of vector-deep-sarsa": (
        100, "episodes", partial(prepare_sampled_evaluation, "vector-deep-sarsa")
    ),
    "played evaluation, with visit counts": (100, "layouts", prepare_played_evaluation),
    "q-learning on Taxi": (50_000, "steps", partial(prepare_training, "q-learning", "Taxi-v4")),
    "the same with masks": (50_000, "steps", partial(prepare_training, "q-learning", "Taxi-v4", use_action_mask=True)),
    "deep-sarsa on CartPole": (20_000, "steps", partial(prepare_training, "deep-sarsa", "CartPole-v1")),
    "the same with a Dict": (20_000, "steps", partial(prepare_training, "deep-sarsa", "dict_env:DictCartPole-v0")),
    "TD prediction": (100, "cells", partial(prepare_prediction, TdPrediction)),
    "Monte Carlo prediction": (100, "cells", partial(prepare_prediction, MonteCarloPrediction)),
    "evaluating Q tables": (300, "tables", prepare_q_tables),
}  # fmt: skip


@pin_to_one_core()
def run_benchmark() -> None:
    benchmark = Benchmark("scaling", __doc__)
    torch.set_num_threads(1)
    for label, (usual_size, unit, prepare_job) in CASES.items():
        row: dict[str, Any] = {"case": label, "usual size": f"{usual_size:,} {unit}"}
        sizes = benchmark.select_size({"": usual_size, ", 10x": 10 * usual_size}, {"": max(16, usual_size // 25)})
        for suffix, size in sizes.items():
            with tempfile.TemporaryDirectory() as directory:
                function, command = prepare_job(size, Path(directory))
                row[f"Python{suffix}"] = measure_seconds(function, 1 if suffix or benchmark.quick else 2)
                has_command = command and not benchmark.quick
                row[f"command{suffix}"] = measure_command(command, Path(directory))[0] if has_command else math.nan
        benchmark.add_row("seconds", **row)
    benchmark.save_results()


if __name__ == "__main__":
    run_benchmark()
