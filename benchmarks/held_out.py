"""Compare our agents with default settings against a tuned DQN, on envs that played no part in any default.

DQN gets a random search on each env, and Q-learning runs where states are one-hot. Each run uses one core, and an
interrupted benchmark resumes.
"""

from statistics import geometric_mean

import numpy as np

from common import Benchmark, format_value
from dqn import get_tuned_runs
from learning_tasks import HELD_OUT_TASKS, LearningTask, Run, count_solved, get_cost_to_solve, get_run
from versus_dqn import OUR_AGENTS, RunsByAgent
from windy_agents.experiments.intervals import estimate_median, estimate_proportion


def collect_runs(benchmark: Benchmark, task_name: str) -> RunsByAgent:
    task = HELD_OUT_TASKS[task_name]
    agents = OUR_AGENTS | {"Q-learning": "q-learning"} if task.observation == "one-hot" else OUR_AGENTS
    seeds = task.seeds[: benchmark.select_size(None, 1)]
    runs = {label: [get_run(benchmark, task_name, seed, agent) for seed in seeds] for label, agent in agents.items()}
    return {"DQN": get_tuned_runs(benchmark, task_name)} | runs


def estimate_median_cost(runs: list[Run], task: LearningTask, unit: str) -> np.ndarray:
    """Return the median with its 95% interval. A run that fails has an infinite cost."""
    return estimate_median(np.array([get_cost_to_solve(run, task, unit) for run in runs], float))


def format_median_cost(runs: list[Run], task: LearningTask, unit: str) -> str:
    return "{} ({} to {})".format(*map(format_value, estimate_median_cost(runs, task, unit).tolist()))


def add_task_rows(benchmark: Benchmark, task_name: str, runs_by_agent: RunsByAgent) -> None:
    task = HELD_OUT_TASKS[task_name]
    for label, runs in runs_by_agent.items():
        is_solved = np.arange(len(runs)) < count_solved(runs, task)
        benchmark.add_row(
            "each env",
            observation=task.observation,
            env=task_name,
            agent=label,
            **{"solved seeds (%)": "{:.0f} ({:.0f} to {:.0f})".format(*100 * estimate_proportion(is_solved))},
            steps=format_median_cost(runs, task, "steps"),
            seconds=format_median_cost(runs, task, "seconds"),
            budget=float(runs[0]["steps"][-1]),
        )


def compute_relative_cost(runs_by_agent: RunsByAgent, label: str, task: LearningTask, unit: str) -> float:
    """Divide an agent's median by DQN's. Where DQN's median run fails, its whole budget is its cost."""
    dqn_cost = min(estimate_median_cost(runs_by_agent["DQN"], task, unit)[0], runs_by_agent["DQN"][0][unit][-1])
    return float(estimate_median_cost(runs_by_agent[label], task, unit)[0] / dqn_cost)


def add_summary_rows(benchmark: Benchmark, observation: str, runs_by_task: dict[str, RunsByAgent]) -> None:
    """Add the geometric means over the held-out tasks that have this kind of observation."""
    groups = [(HELD_OUT_TASKS[name], runs) for name, runs in runs_by_task.items()]
    groups = [(task, runs) for task, runs in groups if task.observation == observation]
    for label in list(groups[0][1])[1:]:
        steps, seconds = (
            geometric_mean([compute_relative_cost(runs, label, task, unit) for task, runs in groups])
            for unit in ("steps", "seconds")
        )
        our_count, dqn_count = (sum(count_solved(runs[key], task) for task, runs in groups) for key in (label, "DQN"))
        seed_count = sum(len(runs[label]) for _, runs in groups)
        row = {"steps / DQN's": steps, "DQN's time / ours": 1 / seconds}
        row |= {"solved seeds": f"{our_count} of {seed_count}", "DQN's": f"{dqn_count} of {seed_count}"}
        benchmark.add_row("summary", observation=observation, agent=label, **row)


def run_benchmark() -> None:
    all_names = list(HELD_OUT_TASKS)
    envs_option = {"nargs": "+", "choices": all_names, "default": all_names, "help": "with a subset, save nothing"}
    benchmark = Benchmark("held_out", __doc__, envs=envs_option)
    task_names = benchmark.select_size(benchmark.args.envs, ["swamp"])
    runs_by_task = {name: collect_runs(benchmark, name) for name in task_names}
    for name, runs in runs_by_task.items():
        add_task_rows(benchmark, name, runs)
    for observation in dict.fromkeys(HELD_OUT_TASKS[name].observation for name in task_names):
        add_summary_rows(benchmark, observation, runs_by_task)
    for label in ("DQN", *OUR_AGENTS):
        solved_count = sum(count_solved(runs[label], HELD_OUT_TASKS[name]) for name, runs in runs_by_task.items())
        seed_count = sum(len(runs[label]) for runs in runs_by_task.values())
        benchmark.add_row("all envs", agent=label, solved_seeds=f"{solved_count} of {seed_count}")
    if len(runs_by_task) == len(HELD_OUT_TASKS):
        benchmark.save_results()


if __name__ == "__main__":
    run_benchmark()
