"""A random search for DQN's settings. Its best trials are the candidates in dqn.py.

Each world gets 24 samples of the search space below, on one seed, and the best few then get more seeds. Trials are
ranked by how often they fail to stay within 2% of the optimum, then by the final regret of those failures, then by the
steps x seconds until they stay within it. An interrupted search resumes.
"""

import json
import random
from typing import Any

import numpy as np

from common import Benchmark
from windy_agents import Entrant, run
from windy_agents.experiments.series import Series

TRIAL_COUNT = 24
FINALIST_COUNT = 4
FINALIST_SEEDS = [1, 2, 3]
BUDGETS = {
    "WindyGrid-v0": 30_000,
    "WindyGridStochastic-v0": 60_000,
    "ObstacleGrid-v0": 10_000,
    "MovingObstacleGrid-v0": 50_000,
}
# The first trial is the first value of each setting, which is a conventional choice.
SEARCH_SPACE = {
    "learning_rate": [1e-3, 3e-4, 3e-3],
    "gamma": [0.95, 0.9, 0.99],
    "policy_kwargs": [{"net_arch": widths} for widths in ([64, 64], [64], [128, 128])],
    "exploration_fraction": [0.3, 0.05, 0.1, 0.5],
    "exploration_final_eps": [0.05, 0.02, 0.1, 0.2],
    "batch_size": [64, 32, 128],
    "train_freq": [4, 1, 2, 8],
    "target_update_interval": [250, 50, 100, 500, 1000],
    "learning_starts": [100, 1000],
    "n_steps": [1, 1, 3],
}


def sample_trials(budget: int, count: int) -> list[dict[str, Any]]:
    generator = random.Random(0)
    search_space = SEARCH_SPACE | {"budget": [budget]}
    first_trial = {key: values[0] for key, values in search_space.items()}
    samples = [{key: generator.choice(values) for key, values in search_space.items()} for _ in range(count - 1)]
    return [first_trial, *samples]


def list_checkpoints(max_steps: int) -> list[int]:
    """Return steps that grow by 10%, so that fast and slow learners are timed at the same relative resolution."""
    return [round(100 * 1.1**index) for index in range(200) if 100 * 1.1**index < max_steps]


def compute_rank_key(all_series: list[Series]) -> tuple[float, float, float]:
    """Return the failure rate, the failures' regret and the geometric mean cost of the successes. Lower is better."""
    if any(series.failures for series in all_series):
        return 1.0, 1.0, np.inf
    costs = np.concatenate(
        [series.measure_convergence("steps") * series.measure_convergence("seconds") for series in all_series]
    )
    regrets = np.concatenate([series["relative_regret"][:, -1] for series in all_series])
    is_failure = np.isinf(costs)
    mean_cost = np.inf if is_failure.all() else np.exp(np.log(costs[~is_failure]).mean())
    return is_failure.mean(), (regrets.clip(0, 1) * is_failure).mean(), mean_cost


def search_settings(benchmark: Benchmark, env_id: str) -> None:
    budget = benchmark.select_size(BUDGETS[env_id], 150)
    trials = sample_trials(budget, benchmark.select_size(TRIAL_COUNT, 2))
    series_by_trial: dict[int, list[Series]] = {index: [] for index in range(len(trials))}

    def run_stage(stage: str, indices: list[int], seeds: list[int]) -> list[int]:
        """Run the trials at `indices` on `seeds`, and return `indices` from best to worst."""
        results = run(
            [Entrant("dqn-defaults", f"trial {index}", trials[index]) for index in indices],
            env_id,
            seeds=seeds,
            checkpoints=list_checkpoints(16 * budget),
            out=benchmark.runs_directory / f"search-{env_id}-{stage}",
            report=False,
            n_jobs=benchmark.args.jobs,
            progress=not benchmark.quick,
        )
        for index, series in zip(indices, results, strict=True):
            series_by_trial[index].append(series)
        return sorted(indices, key=lambda index: compute_rank_key(series_by_trial[index]))

    finalists = run_stage("all", list(series_by_trial), [0])[: benchmark.select_size(FINALIST_COUNT, 1)]
    winner = run_stage("finalists", finalists, benchmark.select_size(FINALIST_SEEDS, [1]))[0]
    for index, settings in enumerate(trials):
        failure_rate, regret, cost = compute_rank_key(series_by_trial[index])
        benchmark.add_row(
            f"dqn on {env_id}",
            trial=index,
            stage="winner" if index == winner else "finalist" if index in finalists else "",
            failure_rate=failure_rate,
            regret_of_failures=regret,
            steps_x_seconds=cost,
            settings=json.dumps(settings),
        )


def run_benchmark() -> None:
    jobs_option = {"type": int, "default": 1, "help": "the number of parallel runs, each on one core"}
    benchmark = Benchmark("search", __doc__, jobs=jobs_option)
    for env_id in benchmark.select_size(BUDGETS, ["ObstacleGrid-v0"]):
        search_settings(benchmark, env_id)
    benchmark.save_results()


if __name__ == "__main__":
    run_benchmark()
