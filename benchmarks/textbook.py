"""Reproduce Sutton & Barto's chapter 6 and rlcode's Deep SARSA curve, with their settings and no time limit."""

from time import perf_counter

import gymnasium as gym
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from common import Benchmark
from windy_agents import Entrant, MonteCarloPrediction, TdPrediction, make_agent, plots, run
from windy_agents.plots.axes import COLORS
from windy_grid_gym import World, evaluate, solve

NO_TIME_LIMIT = {"max_episode_steps": -1}
BOOK_SETTINGS = {"epsilon": 0.1, "learning_rate": 0.5, "gamma": 1, "initial_q": 0}
AGENT_NAMES = {"SARSA": "sarsa", "Expected SARSA": "expected-sarsa", "Q-learning": "q-learning"}
WINDY_VARIANTS = (
    ("Example 6.5", "WindyGrid-v0", {}),
    ("Exercise 6.9, 8 moves", "WindyGridKings-v0", {}),
    ("Exercise 6.9, 9 moves", "WindyGridKings-v0", {"moves": 9}),
    ("Exercise 6.10", "WindyGridStochastic-v0", {}),
)


def reproduce_example_6_2(benchmark: Benchmark) -> None:
    """Plot TD(0)'s estimates on the five-state random walk, and its RMS error against constant-alpha Monte Carlo's."""
    world = World("H..S..G", rewards={"step": 0, "goal": 1, "hole": 0})
    env, policy = gym.make("WindyGrid-v0", world=world, **NO_TIME_LIMIT), np.tile([0, 0, 0.5, 0.5], (7, 1))
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    value_axes, error_axes = figure.subplots(1, 2)

    td_agent = TdPrediction(env, policy, seed=0, learning_rate=0.1, initial_q=0.5)
    for episode_count, color in zip((0, 1, 10, 100), COLORS, strict=False):
        td_agent.learn(episodes=episode_count - td_agent.num_episodes)
        value_axes.plot(list("ABCDE"), td_agent.state_values[1:6], "o-", color=color, label=f"after {episode_count}")
    value_axes.plot(list("ABCDE"), td_agent.exact_values[1:6], "k.--", label="true values")
    value_axes.set(xlabel="state", ylabel="estimated value", ylim=(0, 1), title="TD(0), step size 0.1, seed 0")
    value_axes.legend(frameon=False, title="episodes")

    methods = [
        ("TD(0)", TdPrediction, {}, (0.05, 0.1, 0.15), "-"),
        ("Monte Carlo", MonteCarloPrediction, {"first_visit": False}, (0.01, 0.02, 0.03, 0.04), "--"),
    ]
    run_count = benchmark.select_size(100, 1)
    for name, agent_class, settings, step_sizes, line_style in methods:
        for step_size, color in zip(step_sizes, COLORS, strict=False):
            agent = agent_class(env, policy, learning_rate=step_size, initial_q=0.5, **settings)
            errors = np.mean(
                [
                    [agent.compute_rms_error() for _ in agent.restart(seed).learn_until(range(101), by_episodes=True)]
                    for seed in range(run_count)
                ],
                axis=0,
            )
            error_axes.plot(errors, line_style, color=color, label=f"{name}, {step_size}")
            columns = {f"after {count}": errors[count] for count in (25, 50, 100)}
            benchmark.add_row("random walk", method=name, step_size=step_size, **columns)
    error_axes.set(xlabel="episodes", ylabel="RMS error", ylim=(0, 0.25), title=f"Mean of {run_count} runs")
    error_axes.legend(frameon=False, title="method, step size", fontsize="small")
    figure.savefig(benchmark.results_directory / "random_walk.png", dpi=90)


def reproduce_example_6_5(benchmark: Benchmark, curve_ax: Axes, path_ax: Axes, exercises_ax: Axes) -> None:
    """Also run Exercises 6.9 and 6.10, which use the same agent on other worlds."""
    all_series = []
    for label, env_id, env_kwargs in WINDY_VARIANTS:
        (series,) = run(
            Entrant("example-6.5", label),
            env_id,
            seeds=benchmark.select_size(1000, 2),
            steps=8000,
            checkpoints=16,
            env_kwargs=NO_TIME_LIMIT | env_kwargs,
        )
        series.env = "Mean of 1,000 seeds"  # the plot's title
        all_series.append(series)
        episode_counts = series["episodes"][:, -1]
        row = {
            "world": label,
            "optimal steps": -series["optimal_value"][0, 0],
            "mean episodes": episode_counts.mean(),
            "5th to 95th percentile": "{:.0f} to {:.0f}".format(*np.percentile(episode_counts, [5, 95])),
            "optimal seeds (%)": 100 * (series["regret"][:, -1] == 0).mean(),
            "seeds that never reach the goal (%)": 100 * (series["goal_probability"][:, -1] < 1e-9).mean(),
        }
        benchmark.add_row("windy", **row)
    plots.episodes_against_steps(all_series[:1], ax=curve_ax)
    plots.episodes_against_steps(all_series, ax=exercises_ax)
    env = gym.make("WindyGrid-v0", **NO_TIME_LIMIT)
    best_seed = int(all_series[0]["regret"][:, -1].argmin())
    plots.path(env, make_agent("example-6.5", env, best_seed).learn(), ax=path_ax)
    path_ax.set_title(f"Example 6.5, seed {best_seed}: {path_ax.get_title()}")


def reproduce_example_6_6(benchmark: Benchmark, ax: Axes) -> None:
    entrants = [Entrant(AGENT_NAMES[label], label, BOOK_SETTINGS) for label in ("SARSA", "Q-learning")]
    seed_count = benchmark.select_size(1000, 2)
    results = run(entrants, "CliffGrid-v0", seeds=seed_count, episodes=500, checkpoints=50, env_kwargs=NO_TIME_LIMIT)
    plots.learning_curve(results, x="episodes", ax=ax)
    ax.set(yscale="linear", ylim=(-100, -15), title="Example 6.6, mean of 1,000 seeds")
    for series, target_epsilon in zip(results, [0.1, 0], strict=True):
        limit_policy = solve(series.world, epsilon=target_epsilon).policy
        row = {
            "agent": series.agent,
            "mean return, episodes 401 to 500": series["mean_return"][:, -10:].mean(),
            "exact return of the limit policy": evaluate(series.world, limit_policy, epsilon=0.1).start_value,
            "median greedy steps": float(np.median(series["expected_steps"][:, -1])),
            "seeds that never reach the goal (%)": 100 * (series["goal_probability"][:, -1] < 1e-9).mean(),
        }
        benchmark.add_row("cliff", **row)


def reproduce_figure_6_3(benchmark: Benchmark, ax: Axes) -> None:
    step_sizes = benchmark.select_size([tenths / 10 for tenths in range(1, 11)], [0.5])
    regimes = benchmark.select_size({"interim": (50_000, 100), "asymptotic": (10, 100_000)}, {"interim": (2, 9)})
    for regime, (seed_count, episode_count) in regimes.items():
        for (method, agent_name), color, marker in zip(AGENT_NAMES.items(), COLORS, "vxs", strict=False):
            start_time = perf_counter()
            results = run(
                Entrant(agent_name, settings=BOOK_SETTINGS),
                "CliffGrid-v0",
                settings={"learning_rate": step_sizes},
                seeds=seed_count,
                episodes=episode_count,
                checkpoints=1,
                env_kwargs=NO_TIME_LIMIT,
            )
            cost = {"steps": results.table["steps"].sum(dtype=float), "seconds": perf_counter() - start_time}
            returns = [series["mean_return"].mean() for series in results]
            label = f"{method}, {regime}"
            ax.plot(step_sizes, returns, ":" if regime == "interim" else "-", color=color, marker=marker, label=label)
            returns_by_step_size = dict(zip(map(str, step_sizes), returns, strict=True))
            benchmark.add_row("figure 6.3", method=label, **returns_by_step_size, **cost)
    ax.set(xlabel="step size", ylabel="mean return of an episode", ylim=(-160, 0), title="Figure 6.3")
    ax.legend(frameon=False, fontsize="x-small", ncols=2, loc="lower center")


def reproduce_rlcode_curve(benchmark: Benchmark, ax: Axes) -> None:
    env = gym.make("MovingObstacleGrid-v0", observation="relative", **NO_TIME_LIMIT)
    seed_count, episode_count = benchmark.select_size((100, 1000), (1, 5))
    agents = [make_agent("rlcode-deep-sarsa", env, seed).learn(episodes=episode_count) for seed in range(seed_count)]
    returns = np.array([agent.history.returns for agent in agents])
    ax.plot(returns[0], color=COLORS[5], linewidth=0.5, label="seed 0")
    ax.plot(returns.mean(axis=0), color=COLORS[0], label="mean of 100 seeds")
    ax.set(xlabel="episodes", ylabel="score", ylim=(-20, 2), title="rlcode's Deep SARSA")
    ax.legend(frameon=False, loc="lower right")
    success_rates = (returns[:, -100:] == 1).mean(axis=1)
    row = {
        "episodes 901 to 1,000 with return +1 (%)": 100 * success_rates.mean(),
        "seeds with over half of them (%)": 100 * (success_rates > 0.5).mean(),
        "median greedy steps": float(np.median([evaluate(env, agent).expected_steps for agent in agents])),
    }
    benchmark.add_row("rlcode", **row)


def run_benchmark() -> None:
    benchmark = Benchmark("textbook", __doc__)
    figure = Figure(figsize=(13, 12.5), layout="constrained")
    axes = figure.subplots(3, 2).ravel()
    reproduce_example_6_2(benchmark)
    reproduce_example_6_5(benchmark, *axes[:3])
    reproduce_example_6_6(benchmark, axes[3])
    reproduce_figure_6_3(benchmark, axes[4])
    reproduce_rlcode_curve(benchmark, axes[5])
    figure.savefig(benchmark.results_directory / "textbook.png", dpi=90)
    benchmark.save_results()


if __name__ == "__main__":
    run_benchmark()
