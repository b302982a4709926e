"""Compare Deep SARSA with default settings against a DQN that is tuned for each env. Each run uses one core.

A full run also writes DQN's best settings to windy_agents/algorithms/tuned.json. An interrupted run resumes.
"""

import json
import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import windy_agents
from common import Benchmark, format_value
from dqn import get_tuned_runs
from learning_tasks import DEVELOPMENT_TASKS, Run, compute_median_cost, count_solved, get_cost_to_solve, get_run
from windy_agents.plots.axes import COLORS

type RunsByAgent = dict[str, list[Run]]

OUR_AGENTS = {"Deep SARSA": "deep-sarsa", "with replay": "deep-sarsa-tuned"}
TUNED_SETTINGS_PATH = Path(windy_agents.__file__).parent / "algorithms" / "tuned.json"


def plot_solved_seeds(ax: Axes, task_name: str, runs_by_agent: RunsByAgent) -> None:
    """Plot the percentage of seeds that have solved the task against env steps."""
    task = DEVELOPMENT_TASKS[task_name]
    for color, line_style, (label, runs) in zip(COLORS, ["-", "--", ":"], runs_by_agent.items(), strict=False):
        steps_to_solve = np.sort([get_cost_to_solve(run, task, "steps") for run in runs])
        steps = np.concatenate([[100], steps_to_solve[steps_to_solve < math.inf], [runs[0]["steps"][-1]]])
        percentages = 100 * np.searchsorted(steps_to_solve, steps, "right") / len(runs)
        ax.step(steps, percentages, line_style, where="post", color=color, label=label)
    title = task.env_id + (", 20x20" if task_name == "random" else "")
    ax.set(xscale="log", ylim=(-3, 103), title=title, xlabel="env steps", ylabel="solved seeds (%)")
    ax.spines[["top", "right"]].set_visible(False)


def add_task_rows(benchmark: Benchmark, task_name: str, runs_by_agent: RunsByAgent) -> None:
    task = DEVELOPMENT_TASKS[task_name]
    for label, runs in runs_by_agent.items():
        final_value = float(np.median([run["relative_return" if task.is_grid else "return"][-1] for run in runs]))
        benchmark.add_row(
            "each env",
            env=task_name,
            agent=label,
            solved_seeds=f"{count_solved(runs, task)} of {len(runs)}",
            steps_to_solve=compute_median_cost(runs, task, "steps"),
            seconds_to_solve=compute_median_cost(runs, task, "seconds"),
            total_steps=float(runs[0]["steps"][-1]),
            total_seconds=float(np.mean([run["seconds"][-1] for run in runs])),
            final_result=f"{100 * (1 - final_value):.1f}% regret" if task.is_grid else format_value(final_value),
        )


def add_summary_row(benchmark: Benchmark, label: str, runs_by_task: dict[str, RunsByAgent]) -> None:
    def compute_speedup(unit: str, task_names: list[str]) -> float:
        """Return the geometric mean of DQN's cost divided by the agent's."""
        ratios = [
            compute_median_cost(runs_by_task[name]["DQN"], DEVELOPMENT_TASKS[name], unit)
            / compute_median_cost(runs_by_task[name][label], DEVELOPMENT_TASKS[name], unit)
            for name in task_names
        ]
        return math.prod(ratios) ** (1 / len(ratios)) if ratios else math.nan

    less_efficient_tasks = [name for name in runs_by_task if compute_speedup("steps", [name]) < 1]
    less_reliable_tasks = [
        name
        for name, runs in runs_by_task.items()
        if count_solved(runs[label], DEVELOPMENT_TASKS[name]) < count_solved(runs["DQN"], DEVELOPMENT_TASKS[name])
    ]
    grid_tasks = [name for name in runs_by_task if DEVELOPMENT_TASKS[name].is_grid]
    control_tasks = [name for name in runs_by_task if not DEVELOPMENT_TASKS[name].is_grid]
    row = {
        "agent": label,
        "steps relative to DQN": 1 / compute_speedup("steps", list(runs_by_task)),
        "more steps than DQN on": ", ".join(less_efficient_tasks) or "none",
        "speedup, grids": compute_speedup("seconds", grid_tasks),
        "speedup, classic control": compute_speedup("seconds", control_tasks),
        "fewer solved seeds on": ", ".join(less_reliable_tasks) or "none",
    }
    benchmark.add_row("summary", **row)


def run_benchmark() -> None:
    benchmark = Benchmark(
        "versus_dqn", __doc__, envs={"nargs": "+", "choices": DEVELOPMENT_TASKS, "default": list(DEVELOPMENT_TASKS)}
    )
    figure = Figure(figsize=(13, 9), layout="constrained")
    runs_by_task: dict[str, RunsByAgent] = {}
    for plot_number, task_name in enumerate(benchmark.select_size(benchmark.args.envs, ["cliff"]), 1):
        seeds = DEVELOPMENT_TASKS[task_name].seeds[: benchmark.select_size(None, 1)]
        runs_by_task[task_name] = {
            label: [get_run(benchmark, task_name, seed, agent_name) for seed in seeds]
            for label, agent_name in OUR_AGENTS.items()
        } | {"DQN": get_tuned_runs(benchmark, task_name)}
        add_task_rows(benchmark, task_name, runs_by_task[task_name])
        plot_solved_seeds(figure.add_subplot(3, 3, plot_number), task_name, runs_by_task[task_name])
    figure.axes[0].legend(frameon=False)
    figure.savefig(benchmark.results_directory / "versus_dqn.png", dpi=90)
    for label in benchmark.select_size(OUR_AGENTS, []):
        add_summary_row(benchmark, label, runs_by_task)
    if len(runs_by_task) == len(DEVELOPMENT_TASKS):
        del runs_by_task["random"]  # its world differs between seeds
        tuned_settings = {
            DEVELOPMENT_TASKS[name].env_id: runs["DQN"][0]["settings"] for name, runs in runs_by_task.items()
        }
        TUNED_SETTINGS_PATH.write_text(json.dumps({"dqn": tuned_settings}, indent=1) + "\n")
    benchmark.save_results()


if __name__ == "__main__":
    run_benchmark()
