"""Measure the time and peak memory of each feature through each interface, on a small and a large world.

The worlds are WindyGrid-v0 and a random 300x300, or 30x30 for `watch`. Layouts are 100 of 10x10 and 10,000 of 16x16.
Memory is what one call allocates through Python and NumPy; for a command it is that of the whole process.
"""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from matplotlib.figure import Figure

from common import BENCHMARKS_DIRECTORY, Benchmark, format_value, measure_seconds, pin_to_one_core
from env_speed import step_env
from windy_agents import Agent, Recorder, diagnose, make_agent, plots, watch
from windy_grid_gym import World, evaluate, random_world, solve
from windy_grid_gym.envs.transition_table import Transitions

TABULAR_AGENTS = (
    "sarsa",
    "expected-sarsa",
    "q-learning",
    "n-step-sarsa",
    "sarsa-lambda",
    "double-q-learning",
    "monte-carlo",
    "dyna-q",
    "linear-sarsa",
)
NETWORK_AGENTS = ("deep-sarsa", "deep-sarsa-tuned")
OBSERVATION_MODES = ("index", "coords", "relative", "view")
EXPERIMENT_ARGUMENTS = "world.toml --seeds 10 --steps 100000 --out out --overwrite"
COMMANDS = (
    "list",
    "show world.toml",
    "solve world.toml",
    "play world.toml",
    "evaluate world.toml agent.npz",
    "train world.toml --steps 1000000",
    f"compare {EXPERIMENT_ARGUMENTS} -a sarsa",
    f"sweep {EXPERIMENT_ARGUMENTS} --over epsilon=0,0.1",
    "watch watch_world.toml --steps 100000",
)


class Feature(NamedTuple):
    label: str
    function: Callable[[], Any]
    unit_count: int = 1  # the steps or frames in one call


@dataclass
class Workload:
    world: World
    layout_kwargs: dict[str, int]
    watch_world: World
    step_count: int
    output_directory: Path

    def make_env(self, **kwargs: Any) -> gym.Env:
        return gym.make("WindyGrid-v0", world=self.world, **kwargs)

    def make_layouts_env(self, **kwargs: Any) -> gym.Env:
        return gym.make("RandomGrid-v0", observation="view", **self.layout_kwargs | kwargs)


def add_tiles(world: World) -> World:
    tiles = {"M": {"reward": -5}, "J": {"reward": -2, "jump": world.starts[0]}}
    rows = [row.replace("....", ".M..") for row in world.map]
    rows[0] = rows[0].replace(".", "J", 1)
    return world.replace(map=rows, tiles=tiles, rewards={"bump": -2})


def generate_world_features(workload: Workload) -> Iterator[Feature]:
    world = workload.world
    path = workload.output_directory / "world.toml"
    text = "\n".join(world.map)
    moving_ai_header = f"type octile\nheight {world.height}\nwidth {world.width}\nmap\n"
    make_world = partial(World, starts=world.starts, goals=world.goals)
    yield Feature("World.save", partial(world.save, path))
    yield Feature("gym.make from a file", partial(gym.make, "WindyGrid-v0", world=path))
    yield Feature("random_world", partial(random_world, (world.height, world.width)))
    yield Feature("World from text", partial(World, text))
    moving_ai_text = moving_ai_header + text.replace("#", "@").replace("C", "T")
    yield Feature("World from a Moving AI map", partial(make_world, moving_ai_text))
    yield Feature("World from an array", partial(make_world, (world.grid == b"#").astype(int)))
    yield Feature("World with tiles", partial(add_tiles, world))
    yield Feature("P, one state", lambda: [Transitions(world.model)[state] for state in range(9)], 9)
    yield Feature("gym.make with layouts and views", workload.make_layouts_env)


def generate_env_features(workload: Workload) -> Iterator[Feature]:
    step_count = workload.step_count
    frame_count = 5
    actions = np.random.default_rng(0).integers(4, size=(step_count // 10, 256))

    def step_vector_env(envs: gym.vector.VectorEnv) -> None:
        envs.reset(seed=0)
        for batch in actions:
            envs.step(batch)

    def render_frames(env: gym.Env) -> None:
        env.reset(seed=0)
        for _ in range(frame_count):
            env.step(3)
            env.render()

    env_kwargs = {mode: {"world": workload.world, "observation": mode} for mode in OBSERVATION_MODES}
    env_kwargs["tiles"] = {"world": add_tiles(workload.world)}
    env_kwargs["views of layouts"] = workload.layout_kwargs | {"observation": "view"}
    for label, kwargs in env_kwargs.items():
        env = gym.make("RandomGrid-v0", **kwargs)
        yield Feature(f"step, {label}", partial(step_env, env, actions.flat[:step_count].tolist()), step_count)
        for autoreset_mode in ("NextStep", "SameStep"):
            envs = gym.make_vec("RandomGrid-v0", 256, autoreset_mode=autoreset_mode, **kwargs)
            yield Feature(f"step of 256 envs, {label}, {autoreset_mode}", partial(step_vector_env, envs), len(actions))
    for mode, cell_size in [("ansi", None), ("rgb_array", None), ("rgb_array", 4), ("human", None)]:
        env = workload.make_env(render_mode=mode, cell_size=cell_size).unwrapped
        env.metadata = env.metadata | {"render_fps": 0}
        label = f"{mode}, cell_size {cell_size}" if cell_size else mode
        yield Feature(f"step and render, {label}", partial(render_frames, env), frame_count)


def generate_solver_features(workload: Workload) -> Iterator[Feature]:
    env = workload.make_env()
    policy = solve(workload.world).policy
    for suffix, kwargs in [("", {}), (", epsilon", {"epsilon": 0.1}), (", horizon 200", {"horizon": 200})]:
        yield Feature(f"solve{suffix}", partial(solve, env, **kwargs))
        yield Feature(f"evaluate{suffix}", partial(evaluate, env, policy, **kwargs))
    yield Feature("solve, tiles", partial(solve, add_tiles(workload.world)))
    env = workload.make_layouts_env(layouts=max(2, workload.layout_kwargs["layouts"] // 50))
    agent = make_agent("deep-sarsa", env, 0)
    yield Feature("evaluate a network on 2% of the layouts", partial(evaluate, env, agent))


def generate_training_features(workload: Workload, quick: bool) -> Iterator[Feature]:
    env_factories = {mode: partial(workload.make_env, observation=mode) for mode in OBSERVATION_MODES}
    env_factories["views of layouts"] = workload.make_layouts_env
    configurations = [(name, "index") for name in TABULAR_AGENTS] + [("sarsa", "coords")]
    configurations += [(name, mode) for name in NETWORK_AGENTS for mode in env_factories]
    for name, mode in configurations[:1] if quick else configurations:
        env_api_steps = workload.step_count // 10 if name in NETWORK_AGENTS else workload.step_count
        compiled_steps = env_api_steps * (4 if name in NETWORK_AGENTS else 20)
        for label, compiled, steps in [("compiled", True, compiled_steps), ("reset/step", False, env_api_steps)]:
            agent = make_agent(name, env_factories[mode](), 0, compiled=compiled).learn(steps)
            yield Feature(f"step of {name}, {mode}, {label}", partial(agent.learn, steps), steps)
    module = make_agent("deep-sarsa", env_factories["relative"](), 0).to_torch()
    agent = make_agent("deep-sarsa", env_factories["relative"](), 0, network=module)
    yield Feature("step of deep-sarsa, relative, torch network", partial(agent.learn, 50), 50)


def generate_agent_features(workload: Workload) -> Iterator[Feature]:
    def predict_repeatedly(agent: Agent) -> None:
        for _ in range(99):
            agent.predict(0, deterministic=True)

    env = workload.make_env()
    path = workload.output_directory / "agent.npz"
    for name in ("sarsa", "deep-sarsa"):
        agent = make_agent(name, env, 0).learn(workload.step_count)
        yield Feature(f"make {name}", partial(make_agent, name, env, 0))
        yield Feature(f"predict, {name}", partial(predict_repeatedly, agent), 99)
        yield Feature(f"explain a step, {name}", partial(agent.explain, 20), 20)
        yield Feature(f"evaluate {name}", partial(evaluate, env, agent))
        yield Feature(f"save {name}", partial(agent.save, path))
        yield Feature(f"load {name}", partial(Agent.load, path, env))


def generate_teaching_features(workload: Workload) -> Iterator[Feature]:
    recorded_steps = workload.step_count // 2
    watched_steps = 20 * workload.step_count

    def record_q_learning() -> Recorder:
        q = np.zeros((workload.world.model.n_states, 4))
        generator = np.random.default_rng(0)
        env = Recorder(workload.make_env(), q=q)
        state, _ = env.reset(seed=0)
        for _ in range(recorded_steps):
            action = generator.integers(4) if generator.random() < 0.1 else q[state].argmax()
            next_state, reward, terminated, truncated, _ = env.step(action)
            q[state, action] += 0.5 * (reward + (0 if terminated else q[next_state].max()) - q[state, action])
            state = env.reset()[0] if terminated or truncated else next_state
        return env

    def save_plot(plot: Callable[..., Figure], env: gym.Env) -> None:
        plot(env, ax=Figure().subplots()).savefig(workload.output_directory / "plot.png")

    yield Feature("step of your own loop under a Recorder", record_q_learning, recorded_steps)
    yield Feature(f"diagnose {recorded_steps:,} steps", partial(diagnose, record_q_learning()))
    yield Feature(f"watch {watched_steps:,} steps", partial(watch, workload.watch_world, steps=watched_steps))
    env = workload.make_env()
    for plot in (plots.policy, plots.values, plots.action_values, plots.path):
        yield Feature(f"plots.{plot.__name__}", partial(save_plot, plot, env))


def measure_feature(feature: Feature, max_repeat_seconds: float) -> tuple[float, float]:
    """Return the seconds per unit and the peak megabytes. A call faster than `max_repeat_seconds` is timed twice."""
    seconds = measure_seconds(feature.function, 1)
    if seconds < max_repeat_seconds:
        seconds = min(seconds, measure_seconds(feature.function, 1))
    tracemalloc.start()
    feature.function()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return seconds / feature.unit_count, peak_bytes / 2**20


def measure_command(command: str, working_directory: Path) -> tuple[float, float]:
    """Return the seconds and the peak megabytes of a `windy-grid` command."""
    code = f"""
import atexit, sys; sys.path.append({str(BENCHMARKS_DIRECTORY)!r})
import common, windy_agents.__main__ as cli
atexit.register(lambda: print(common.get_peak_megabytes()))
cli.main()"""
    outputs = []
    arguments = [sys.executable, "-c", code, *command.split()]
    run_command = partial(subprocess.check_output, arguments, cwd=working_directory, input=b"ddx")  # keys for `play`
    return measure_seconds(lambda: outputs.append(run_command()), 1), float(outputs[-1].split()[-1])


def measure_workload(workload: Workload, max_repeat_seconds: float, quick: bool) -> dict[str, tuple[float, float]]:
    workload.watch_world.save(workload.output_directory / "watch_world.toml")
    features = chain(
        generate_world_features(workload),
        generate_env_features(workload),
        generate_solver_features(workload),
        generate_training_features(workload, quick),
        generate_agent_features(workload),
        generate_teaching_features(workload),
    )
    if quick:  # one call each, since tracemalloc is slow
        measurements = {feature.label: (measure_seconds(feature.function, 1), 0.0) for feature in features}
    else:
        measurements = {feature.label: measure_feature(feature, max_repeat_seconds) for feature in features}
    for command in COMMANDS[:1] if quick else COMMANDS:
        measurements[f"`windy-grid {command.split()[0]}`"] = measure_command(command, workload.output_directory)
    return measurements


def format_duration(seconds: float) -> str:
    unit, scale = next(pair for pair in [("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)] if seconds >= pair[1])
    return f"{format_value(seconds / scale)} {unit}"


@pin_to_one_core()
def run_benchmark() -> None:
    benchmark = Benchmark("features", __doc__)
    torch.set_num_threads(1)
    os.environ["SDL_VIDEODRIVER"] = "dummy"
    windy_world = gym.make("WindyGrid-v0").unwrapped.world
    inputs_by_size = {"small": (windy_world, {"size": 10, "layouts": 100}, windy_world)}
    if not benchmark.quick:
        inputs_by_size["large"] = random_world(300), {"size": 16, "layouts": 10_000}, random_world(30)
    rows: dict[str, dict[str, Any]] = {}
    for size, inputs in inputs_by_size.items():
        max_repeat_seconds = np.inf if size == "small" else 0.5  # the small workload includes the warm-up
        with tempfile.TemporaryDirectory() as output_directory:
            workload = Workload(*inputs, benchmark.select_size(5000, 10), Path(output_directory))
            measurements = measure_workload(workload, max_repeat_seconds, benchmark.quick)
        for label, (seconds, megabytes) in measurements.items():
            rows.setdefault(label, {}).update({size: format_duration(seconds), f"{size}, MB": round(megabytes, 1)})
    for label, row in rows.items():
        benchmark.add_row("features", feature=label, **row)
    benchmark.save_results()


if __name__ == "__main__":
    run_benchmark()
