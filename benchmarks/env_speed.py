"""Time the envs and the renderer against Gymnasium's toy-text envs and Minigrid, on one core."""

import math
import os
import re
import subprocess
import sys

import gymnasium as gym
import numpy as np

import windy_grid_gym  # noqa: F401
from common import BENCHMARKS_DIRECTORY, OURS_ONLY_OPTION, Benchmark, measure_seconds, pin_to_one_core

VIEW_KWARGS = {"size": 11, "layouts": 10_000, "observation": "view", "view_radius": 3}
MINIGRID_CROSSING = "MiniGrid-SimpleCrossingS11N5-v0"  # 11x11, with a 7x7 view and a new layout for each episode
MINIGRID_OBSTACLES = "MiniGrid-Dynamic-Obstacles-6x6-v0"


def step_env(env: gym.Env, actions: list[int]) -> None:
    env.reset(seed=0)
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()


def measure_step_rate(env: gym.Env, step_count: int) -> float:
    actions = np.random.default_rng(0).integers(env.action_space.n, size=step_count).tolist()
    return step_count / measure_seconds(lambda: step_env(env, actions), 5)


def measure_vector_step_rate(envs: gym.vector.VectorEnv, call_count: int) -> float:
    actions = np.random.default_rng(0).integers(envs.single_action_space.n, size=(call_count, envs.num_envs))
    envs.reset(seed=0)

    def step_envs() -> None:
        for batch in actions:
            envs.step(batch)

    return actions.size / measure_seconds(step_envs, 5)


def measure_frame_rate(env: gym.Env, frame_count: int) -> float:
    def render_frames() -> None:
        env.reset(seed=0)
        for action in np.random.default_rng(0).integers(4, size=frame_count).tolist():
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
            env.render()

    return frame_count / measure_seconds(render_frames)


def compare_stepping(benchmark: Benchmark) -> None:
    step_count, call_count, num_envs = benchmark.select_size((200_000, 1000, 4096), (200, 2, 8))
    env_configs = {
        " ".join([env_id, *(f"{key}={value}" for key, value in kwargs.items())]): (env_id, kwargs)
        for env_id, kwargs in [
            ("CliffGrid-v0", {}),
            ("WindyGrid-v0", {}),
            ("CliffGrid-v0", {"observation": "coords"}),
            ("MovingObstacleGrid-v0", {"observation": "relative"}),
            ("WindyGridStochastic-v0", {}),
            ("CliffGrid-v0", {"slip": 0.2}),
            ("RandomGrid-v0", {"size": benchmark.select_size(1000, 9)}),
        ]
    }
    peer_rate = vector_peer_rate = math.nan
    if not benchmark.args.ours_only:
        peer_rate = measure_step_rate(gym.make("CliffWalking-v1"), step_count // 5)
    for task, (env_id, kwargs) in env_configs.items():
        rate = measure_step_rate(gym.make(env_id, **kwargs), step_count)
        benchmark.add_comparison("single env, steps per second", task, rate, "CliffWalking-v1", peer_rate)
    if not benchmark.args.ours_only:
        vector_peer_rate = measure_vector_step_rate(gym.make_vec("CliffWalking-v1", num_envs, "sync"), 5)
    for task, (env_id, kwargs) in env_configs.items():
        rate = measure_vector_step_rate(gym.make_vec(env_id, num_envs, **kwargs), call_count)
        benchmark.add_comparison("4,096 envs, steps per second", task, rate, "SyncVectorEnv", vector_peer_rate)


def compare_views(benchmark: Benchmark) -> None:
    step_count = benchmark.select_size(200_000, 200)
    env_kwargs = VIEW_KWARGS | benchmark.select_size({}, {"layouts": 10})
    peer_rates = {
        peer: measure_step_rate(gym.make(f"minigrid:{peer}"), step_count // 20)
        for peer in (MINIGRID_CROSSING, MINIGRID_OBSTACLES)
        if not benchmark.args.ours_only
    }
    for task, patrol_density, peers in [
        ("11x11", 0, [MINIGRID_CROSSING]),
        ("11x11 with patrols", 0.2, [MINIGRID_CROSSING, MINIGRID_OBSTACLES]),
    ]:
        rate = measure_step_rate(gym.make("RandomGrid-v0", **env_kwargs, patrol_density=patrol_density), step_count)
        for peer in peers:
            peer_rate = peer_rates.get(peer, math.nan)
            benchmark.add_comparison("7x7 views of new layouts, steps per second", task, rate, peer, peer_rate)


def measure_layout_generation(benchmark: Benchmark) -> None:
    """Each measurement has its own process, so that the peak memory is its own."""
    env_kwargs = VIEW_KWARGS | {"size": 16, "view_radius": 5, "random_starts": True}
    env_kwargs |= benchmark.select_size({}, {"layouts": 10})
    for patrol_density in benchmark.select_size([0, 0.2], [0.2]):
        code = f"""
import common, windy_grid_gym
reset_env = lambda: windy_grid_gym.GridEnv(**{env_kwargs}, patrol_density={patrol_density}).reset()
print(common.measure_seconds(reset_env, 1), common.get_peak_megabytes())"""
        output = subprocess.check_output([sys.executable, "-c", code], cwd=BENCHMARKS_DIRECTORY)
        seconds, megabytes = map(float, output.split())
        benchmark.add_row("10,000 layouts of 16x16", patrol_density=patrol_density, seconds=seconds, peak_MB=megabytes)


def compare_rendering(benchmark: Benchmark) -> None:
    os.environ.update(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy", SDL_NO_SIGNAL_HANDLERS="1")

    def measure_env(env_id: str, **kwargs: object) -> tuple[str, float]:
        env = gym.make(env_id, render_mode="rgb_array", **kwargs)
        rate = measure_frame_rate(env, benchmark.select_size(200, 1))
        height, width, _ = env.render().shape
        return f"{width}x{height} pixels", rate

    for map_name, env_kwargs in [("4x4", {"map": ["S..", "..G"], "wind": ()}), ("8x8", {})]:
        resolution, rate = measure_env("WindyGrid-v0", **env_kwargs)
        peer_resolution, peer_rate = (
            ("-", math.nan) if benchmark.args.ours_only else measure_env("FrozenLake-v1", map_name=map_name)
        )
        benchmark.add_comparison("frames per second", resolution, rate, f"FrozenLake-v1, {peer_resolution}", peer_rate)


def measure_import_time(benchmark: Benchmark) -> None:
    command = [sys.executable, "-X", "importtime", "-c", "import gymnasium, windy_grid_gym"]
    logs = [
        subprocess.run(command, capture_output=True, text=True, check=True).stderr
        for _ in range(benchmark.select_size(7, 1))
    ]
    gymnasium_seconds, our_seconds = (
        min(int(re.search(rf"(\d+) \| {package}\n", log)[1]) for log in logs) / 1e6
        for package in ("gymnasium", "windy_grid_gym")
    )
    benchmark.add_row(
        "import",
        gymnasium_seconds=gymnasium_seconds,
        windy_grid_gym_seconds=our_seconds,
        percent_added=100 * our_seconds / gymnasium_seconds,
    )


@pin_to_one_core()
def run_benchmark() -> None:
    benchmark = Benchmark("env_speed", __doc__, ours_only=OURS_ONLY_OPTION)
    compare_stepping(benchmark)
    compare_views(benchmark)
    compare_rendering(benchmark)
    if not benchmark.args.ours_only:
        measure_layout_generation(benchmark)
        measure_import_time(benchmark)
        benchmark.save_results()


if __name__ == "__main__":
    run_benchmark()
