"""Time `solve` against QuantEcon, and measure how `solve` and `evaluate` scale, on one core."""

import math
import subprocess
import sys
from collections.abc import Callable
from functools import partial

import gymnasium as gym
import numpy as np
from scipy import sparse
lazy from quantecon.markov import DiscreteDP

from common import BENCHMARKS_DIRECTORY, OURS_ONLY_OPTION, Benchmark, measure_seconds, pin_to_one_core
from windy_grid_gym import World, evaluate, random_world, solve

BOOK_WIND = (0, 0, 0, 1, 1, 1, 2, 2, 1, 0)
# Value iteration, and modified policy iteration with k sweeps per iteration. Policy iteration is much slower here.
QUANTECON_METHODS = {"vi": {"method": "vi"}} | {f"mpi, k={k}": {"method": "mpi", "k": k} for k in (20, 50)}


def make_windy_world(size: int, stretch_wind: bool, moves: int) -> World:
    """Return Exercise 6.10's world at another size. Its wind repeats every ten columns, or spans the whole width."""
    goal_col = size * 7 // 10
    wind = [BOOK_WIND[col * 10 // size if stretch_wind else col % 10] for col in range(size)]
    rows = ["." * size] * size
    rows[size // 2] = "S".ljust(goal_col, ".") + "G".ljust(size - goal_col, ".")
    return World(rows, wind, moves=moves, gusts=[1, 1, 1], discount=0.99)


def describe_world(size: int, slip: float) -> str:
    return f"{size}x{size}, slip {slip}" if slip else f"{size}x{size}"


def solve_with_quantecon(world: World, method: str) -> np.ndarray:
    """Return the optimal values. It reads our model's transitions, so its time excludes building the world."""
    model = world.model
    state_count, action_count, outcome_count = model.next_node.shape
    pair_count = state_count * action_count
    states = np.arange(state_count, dtype=np.int32)
    state_by_node = np.where(model.pool_index < 0, states, model.starts[0].item())  # cliffs lead to the only start
    next_states = np.where(
        model.is_decision_state[:, None, None], state_by_node[model.next_node], states[:, None, None]
    )
    row_offsets = np.arange(pair_count + 1) * outcome_count
    transitions = sparse.csr_matrix((np.tile(model.probability, pair_count), next_states.ravel(), row_offsets))
    rewards = model.reward[model.next_node].reshape(-1, outcome_count) @ model.probability
    rewards *= model.is_decision_state.repeat(action_count)
    problem = DiscreteDP(rewards, transitions, world.discount, *np.divmod(np.arange(pair_count), action_count))
    return problem.solve(**QUANTECON_METHODS[method], max_iter=10**5, epsilon=1e-6).v


def compare_with_quantecon(benchmark: Benchmark, table: str, task: str, build_world: Callable[[], World]) -> None:
    """Our time includes building the world. QuantEcon's is that of its fastest method."""
    values: list[np.ndarray] = []
    our_seconds = measure_seconds(lambda: values.append(solve(build_world()).values), 2)
    if benchmark.args.ours_only:
        benchmark.add_row(table, task=task, our_rate=1 / our_seconds)
        return
    world = build_world()
    fastest = min(
        QUANTECON_METHODS, key=lambda method: measure_seconds(partial(solve_with_quantecon, world, method), 1)
    )
    peer_seconds = measure_seconds(lambda: values.append(solve_with_quantecon(world, fastest)), 2)
    np.testing.assert_allclose(values[0], values[-1], atol=1e-5)
    benchmark.add_comparison(table, task, 1 / our_seconds, f"QuantEcon, {fastest}", 1 / peer_seconds)


def compare_solvers(benchmark: Benchmark) -> None:
    for method in () if benchmark.args.ours_only else QUANTECON_METHODS:  # QuantEcon compiles at its first call
        solve_with_quantecon(make_windy_world(10, stretch_wind=False, moves=4), method)
    size = benchmark.select_size(300, 20)
    for moves, stretch_wind in [(4, False), (8, False), (8, True)]:
        task = f"{size}x{size}, {moves} moves, wind {'stretched' if stretch_wind else 'repeated'}"
        build_world = partial(make_windy_world, size, stretch_wind, moves)
        compare_with_quantecon(benchmark, "stochastic wind, worlds built and solved per second", task, build_world)
    for size in benchmark.select_size([100, 300], [20]):
        build_world = partial(random_world(size).replace, slip=0.1, discount=0.99)
        task = describe_world(size, 0.1)
        compare_with_quantecon(benchmark, "slip, worlds built and solved per second", task, build_world)


def measure_scaling(benchmark: Benchmark, table: str, size: int, slip: float, repeat_count: int) -> None:
    """Generate and solve a random world in a separate process, so that the peak memory is its own."""
    code = f"""
import gymnasium as gym, common
from windy_grid_gym import solve
solve("WindyGrid-v0")
seconds = common.measure_seconds(lambda: solve(gym.make("RandomGrid-v0", size={size}, slip={slip})), {repeat_count})
print(seconds, common.get_peak_megabytes())"""
    output = subprocess.check_output([sys.executable, "-c", code], cwd=BENCHMARKS_DIRECTORY)
    seconds, megabytes = map(float, output.split())
    benchmark.add_row(
        table, side=size, seconds=seconds, microseconds_per_cell=1e6 * seconds / size**2, peak_MB=megabytes
    )


def measure_evaluation(benchmark: Benchmark, size: int, slip: float) -> None:
    """Time `evaluate` within the time limit, as a multiple of `solve`. Each call gets a new world, with no cache."""

    def measure_uncached(function: Callable[[gym.Env], object]) -> float:
        envs = [gym.make("RandomGrid-v0", size=size, slip=slip) for _ in range(1 if size >= 200 else 3)]
        return min(measure_seconds(partial(function, env), 1) for env in envs)

    solutions = []
    solve_seconds = measure_uncached(lambda env: solutions.append(solve(env)))
    optimal_policy = solutions[0].policy
    policies = {
        "optimal": optimal_policy,
        "always up": np.zeros_like(optimal_policy),
        "random deterministic": np.random.default_rng(0).integers(4, size=len(optimal_policy)),
        "uniform stochastic": np.full((len(optimal_policy), 4), 0.25),
    }
    ratios = {
        label: measure_uncached(partial(evaluate, policy=policy)) / solve_seconds for label, policy in policies.items()
    }
    benchmark.add_row("evaluation", world=describe_world(size, slip), solve_seconds=solve_seconds, **ratios)


def measure_time_limit_overhead(benchmark: Benchmark, size: int, slip: float) -> None:
    """Time the first `evaluate` within the time limit, as a multiple of one with `horizon=math.inf`."""
    ratios_by_binding: dict[bool, list[float]] = {}
    for seed in range(benchmark.select_size(20, 2)):
        make_env = partial(gym.make, "RandomGrid-v0", size=size, slip=slip, layout_seed=seed)
        policy = solve(make_env()).policy
        env = make_env()
        unlimited_seconds = measure_seconds(partial(evaluate, make_env(), policy, horizon=math.inf), 1)
        limited_seconds = measure_seconds(partial(evaluate, env, policy), 1)
        ratios_by_binding.setdefault(evaluate(env, policy).limit_binds, []).append(limited_seconds / unlimited_seconds)
    for limit_binds, ratios in sorted(ratios_by_binding.items()):
        benchmark.add_row(
            "time limit overhead",
            world=describe_world(size, slip),
            limit_binds="yes" if limit_binds else "no",
            worlds=len(ratios),
            median_ratio=float(np.median(ratios)),
            max_ratio=max(ratios),
        )


def measure_rewarding_loop(benchmark: Benchmark, size: int, slip: float) -> None:
    """Time the first `evaluate` on an open map whose center tile has reward 3, so that `solve` is unbounded."""
    cells = np.full((size, size), ".")
    cells[0, 0] = "S"
    cells[-1, -1] = "G"
    cells[size // 2, size // 2] = "M"
    env = gym.make("WindyGrid-v0", world=World(cells, tiles={"M": {"reward": 3}}, slip=slip))
    seconds = measure_seconds(partial(evaluate, env, np.zeros(size**2, int)), 1)
    benchmark.add_row("rewarding loop", world=describe_world(size, slip), seconds=seconds)


@pin_to_one_core()
def run_benchmark() -> None:
    benchmark = Benchmark("solver_speed", __doc__, ours_only=OURS_ONLY_OPTION)
    compare_solvers(benchmark)
    if benchmark.args.ours_only:
        return
    for size in benchmark.select_size([250, 500, 1000], []):
        measure_scaling(benchmark, "large worlds", size, slip=0, repeat_count=2)
    for size in benchmark.select_size([100, 300, 1000], [20]):
        measure_scaling(benchmark, "large worlds with slip", size, slip=0.1, repeat_count=1 if size == 1000 else 3)
    for slip, evaluation_sizes in [(0, [10, 100, 300, 1000]), (0.1, [10, 100, 200])]:
        for size in benchmark.select_size(evaluation_sizes, [5]):
            measure_evaluation(benchmark, size, slip)
        for size in benchmark.select_size([10, 40, 120], [10]):
            measure_time_limit_overhead(benchmark, size, slip)
        for size in benchmark.select_size([141, 282], [15]):
            measure_rewarding_loop(benchmark, size, slip)
    benchmark.save_results()


if __name__ == "__main__":
    run_benchmark()
