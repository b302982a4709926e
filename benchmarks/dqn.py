"""Stable-Baselines3's DQN on each task: select among candidate settings, then run the best on the test seeds.

DQN is slow, so every run is cached in results/dqn/. Hosts differ in speed, so one seed is timed again on the host that
runs our agents, and its seconds at each checkpoint apply to all seeds.
"""

import math
import random
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from common import Benchmark, append_json_line, read_json_lines
from learning_tasks import HELD_OUT_TASKS, TASKS, LearningCurve, Run, get_cost_to_solve
from windy_agents import make_agent

type Settings = dict[str, Any]

SEARCH_SEED_COUNT = 12  # detects a failure rate of 20% with probability 0.93
SEARCH_SEED_COUNT_OVERRIDES = dict.fromkeys(["random", *HELD_OUT_TASKS], 3)
CANDIDATE_COLUMNS = (
    "budget", "learning_rate", "gamma", "net_arch", "batch_size", "train_freq", "target_update_interval",
    "learning_starts", "exploration_fraction", "exploration_final_eps", "n_steps", "gradient_steps", "buffer_size",
)  # fmt: skip
# On the first four tasks these are the best trials of search.py. The last three tasks use rl-zoo's settings.
# A learning rate with a "start" decays linearly to 0, which lets the values converge on stochastic worlds.
CANDIDATES = {
    "windy": [
        (30_000, 3e-3, 0.9, [128, 128], 128, 2, 500, 1000, 0.1, 0.02, 3),
        (30_000, 3e-3, 0.95, [128, 128], 128, 2, 500, 100, 0.1, 0.02, 3),
        (30_000, 1e-3, 0.95, [128, 128], 32, 4, 100, 100, 0.05, 0.05, 1),
        (30_000, 3e-3, 0.95, [128, 128], 128, 4, 100, 1000, 0.1, 0.2, 1),
    ],
    "stochastic": [
        (120_000, 3e-3, 0.9, [64], 128, 4, 50, 100, 0.025, 0.1, 1),
        (120_000, {"start": 3e-3}, 0.9, [64], 128, 4, 50, 100, 0.025, 0.1, 1),
        (120_000, {"start": 3e-3}, 0.95, [64], 256, 8, 100, 100, 0.05, 0.2, 1),
    ],
    "obstacle": [(10_000, 3e-3, 0.95, [128, 128], 128, 4, 100, 1000, 0.1, 0.2, 1)],
    "moving": [(50_000, 3e-3, 0.9, [64, 64], 128, 8, 250, 1000, 0.3, 0.1, 3)],
    "cliff": [
        (20_000, 3e-3, 0.95, [128, 128], 128, 4, 100, 1000, 0.1, 0.2, 1),
        (20_000, 1e-3, 0.95, [128, 128], 32, 4, 100, 100, 0.05, 0.05, 1),
        (20_000, 3e-3, 0.9, [64], 128, 4, 50, 100, 0.05, 0.1, 1),
        (30_000, {"start": 4e-3}, 0.95, [128, 128], 128, 4, 100, 1000, 0.07, 0.2, 1),
    ],
    "random": [
        (100_000, {"start": 3e-3}, 0.99, [64], 128, 8, 100, 100, 0.05, 0.1, 1),
        (100_000, 3e-3, 0.95, [64], 128, 8, 100, 100, 0.05, 0.05, 1),
        (100_000, 1e-3, 0.99, [64, 64], 64, 8, 250, 1000, 0.1, 0.05, 3),
    ],
    "cartpole": [(50_000, 2.3e-3, 0.99, [256, 256], 64, 256, 10, 1000, 0.16, 0.04, 1, 128, 100_000)],
    "acrobot": [(100_000, 6.3e-4, 0.99, [256, 256], 128, 4, 250, 0, 0.12, 0.1, 1, -1, 50_000)],
    "mountaincar": [(120_000, 4e-3, 0.98, [256, 256], 128, 16, 600, 1000, 0.2, 0.07, 1, 8, 10_000)],
}
# A held-out task gets a random search, in the ranges from which the best candidates above came.
TRIAL_COUNT = 8
HELD_OUT_SEARCH_SPACE = (
    [40_000], [1e-3, 3e-3, {"start": 3e-3}], [0.9, 0.95, 0.99], [[64], [64, 64], [128, 128]], [64, 128], [4, 4, 8],
    [50, 100, 250, 500], [100, 1000], [0.05, 0.1, 0.3], [0.05, 0.1, 0.2], [1, 3],
)  # fmt: skip
MAX_INPUT_DIVISOR = 16  # MiniGrid declares 255 for codes below 11


class ScaledInputs(BaseFeaturesExtractor):
    """Divides a Box by its bounds and flattens it, since our agents scale theirs. `width` adds a dense layer."""

    def __init__(self, space: gym.spaces.Box, width: int | None = None) -> None:
        super().__init__(space, width or space.high.size)
        self.register_buffer("divisor", torch.tensor(space.high.astype(np.float32).clip(max=MAX_INPUT_DIVISOR)))
        dense_layers = [torch.nn.Linear(space.high.size, width), torch.nn.ReLU()] if width else []
        self.layers = torch.nn.Sequential(torch.nn.Flatten(), *dense_layers)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations / self.divisor)


def list_candidates(task_name: str) -> list[tuple[Any, ...]]:
    if task_name in CANDIDATES:
        return CANDIDATES[task_name]
    generator = random.Random(task_name)
    return [tuple(map(generator.choice, HELD_OUT_SEARCH_SPACE)) for _ in range(TRIAL_COUNT)]


def make_settings(candidate: tuple[Any, ...]) -> Settings:
    settings = dict(zip(CANDIDATE_COLUMNS, candidate, strict=False))
    policy_kwargs = {"net_arch": settings.pop("net_arch"), "optimizer_kwargs": {"fused": True}}
    return settings | {"policy_kwargs": policy_kwargs}


class EvaluationCallback(BaseCallback):
    """Records each checkpoint of a learning curve except the last, which follows `learn`."""

    def __init__(self, curve: LearningCurve) -> None:
        super().__init__()
        self.curve = curve
        self.checkpoints = set(curve.checkpoints[:-1])

    def _on_step(self) -> bool:
        if self.num_timesteps in self.checkpoints:
            self.curve.record_checkpoint(self.model)
        return True


def train_dqn(task_name: str, settings: Settings, seed: int) -> Run:
    task, settings = TASKS[task_name], deepcopy(settings)
    if task_name in HELD_OUT_TASKS and task.observation != "one-hot":
        settings["policy_kwargs"] |= {"features_extractor_class": ScaledInputs, "normalize_images": False}
    model = make_agent("dqn-defaults", task.make_env(seed), seed, **settings)
    curve = LearningCurve(task, seed, settings["budget"])
    curve.record_checkpoint(model.learn(settings["budget"], EvaluationCallback(curve)))
    return curve.columns


def get_dqn_run(cache_directory: Path, task_name: str, settings: Settings, seed: int) -> Run:
    """Train DQN, unless the task's JSON Lines file in `cache_directory` has the run."""
    path = cache_directory / "dqn" / f"{task_name}.jsonl"
    for run in read_json_lines(path):
        if run["settings"] == settings and run["seed"] == seed:
            return run
    run = {"settings": settings, "seed": seed, **train_dqn(task_name, settings, seed)}
    append_json_line(path, run)
    return run


def compute_rank_key(task_name: str, runs: list[Run]) -> tuple[int, float, float]:
    """Return the number of failed runs, the others' geometric mean of steps x seconds, and the negated final metric."""
    task = TASKS[task_name]
    costs = np.array([get_cost_to_solve(run, task, "steps") * get_cost_to_solve(run, task, "seconds") for run in runs])
    solved_costs = costs[np.isfinite(costs)]
    mean_cost = math.exp(np.log(solved_costs).mean()) if len(solved_costs) else math.inf
    return len(costs) - len(solved_costs), mean_cost, -np.mean([run[task.metric][-1] for run in runs])


def select_settings(benchmark: Benchmark, task_name: str, candidates: list[Settings]) -> Settings:
    """Return the best candidate, and add a row for each. The current best runs its next seed until it has run all."""
    if len(candidates) == 1:
        return candidates[0]
    seed_count = benchmark.select_size(SEARCH_SEED_COUNT_OVERRIDES.get(task_name, SEARCH_SEED_COUNT), 1)
    get_run = partial(get_dqn_run, benchmark.results_directory, task_name)
    ranking = [(settings, [get_run(settings, 0)]) for settings in candidates]
    while True:
        ranking.sort(key=lambda entry: compute_rank_key(task_name, entry[1]))
        best_settings, best_runs = ranking[0]
        if len(best_runs) == seed_count:
            break
        best_runs.append(get_run(best_settings, len(best_runs)))
    for settings, runs in ranking:
        failure_count, cost, _ = compute_rank_key(task_name, runs)
        benchmark.add_row(
            "search", env=task_name, seeds=len(runs), failures=failure_count, steps_x_seconds=cost, settings=settings
        )
    return best_settings


def get_tuned_runs(benchmark: Benchmark, task_name: str) -> list[Run]:
    """Return the runs of the best settings on the test seeds."""
    torch.set_num_threads(1)
    candidates = [make_settings(candidate) for candidate in list_candidates(task_name)]
    if benchmark.quick:
        candidates = [settings | {"budget": 150} for settings in candidates[:2]]
    settings = select_settings(benchmark, task_name, candidates)
    seeds = TASKS[task_name].seeds[: benchmark.select_size(None, 1)]
    timing = {"seconds": get_dqn_run(benchmark.runs_directory, task_name, settings, seeds[0])["seconds"]}
    return [get_dqn_run(benchmark.results_directory, task_name, settings, seed) | timing for seed in seeds]
