"""Ablate each component of Deep SARSA's defaults, and all of them at once for rlcode's network."""

from typing import Any

from common import Benchmark, format_value
from learning_tasks import TASKS, compute_median_cost, count_solved, get_run
from windy_agents import DeepSarsa, EpsilonGreedy, Linear

SEED_COUNTS = {"stochastic": 10, "moving": 10, "random": 30, "cartpole": 4, "mountaincar": 4}
ABLATIONS: dict[str, dict[str, Any]] = {
    "running normalization": {"normalize": False, "value_scale": 1},
    "layer norm": {"layer_norm": False},
    "the intentional optimizer": {"optimizer": "adam", "learning_rate": Linear(1e-3, 1e-6)},
    "TD-error clipping": {"td_error_clip": 0},
    "the expected target": {"expected": False},
    "traces": {"trace_decay": 0},
    "the shared output": {"shared": 0},
    "the direct path": {"direct": 0},
    "persistent exploration": {"exploration": EpsilonGreedy()},
}
RLCODE_OVERRIDES = {key: value for overrides in ABLATIONS.values() for key, value in overrides.items()}
RLCODE_OVERRIDES |= {"hidden": (30, 30), "learning_rate": 1e-3}
VARIANTS = {
    "rlcode's network and Adam": RLCODE_OVERRIDES,
    **{f"without {component}": overrides for component, overrides in ABLATIONS.items()},
    "default": {},
}


def measure_variant(benchmark: Benchmark, task_name: str, overrides: dict[str, Any]) -> str:
    """Return the number of solved seeds and their median steps. Settings not in `overrides` keep their defaults."""
    task = TASKS[task_name]
    defaults = {"exploration": EpsilonGreedy()} | dict(DeepSarsa(task.make_env(0)).settings)
    settings = defaults | overrides if overrides else {}
    if settings == defaults:
        return "-"
    seeds = range(task.seeds[0], task.seeds[0] + benchmark.select_size(SEED_COUNTS[task_name], 1))
    runs = [get_run(benchmark, task_name, seed, "deep-sarsa", **settings) for seed in seeds]
    solved_count = count_solved(runs, task)
    summary = f"{solved_count} of {len(runs)}"
    return f"{summary}, {format_value(compute_median_cost(runs, task, 'steps'))}" if solved_count else summary


def run_benchmark() -> None:
    benchmark = Benchmark("ablation", __doc__)
    task_names = benchmark.select_size(SEED_COUNTS, ["stochastic"])
    for label in benchmark.select_size(VARIANTS, ["without TD-error clipping", "default"]):
        row = {task_name: measure_variant(benchmark, task_name, VARIANTS[label]) for task_name in task_names}
        benchmark.add_row("ablation", agent=label, **row)
    benchmark.save_results()


if __name__ == "__main__":
    run_benchmark()
