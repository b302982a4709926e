"""Time envs and agents against JAX, gymnax, XLand-MiniGrid, NAVIX and EnvPool, with the same cores for both sides.

The peers require other versions of our dependencies, so the first run installs them in benchmarks/.peers.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import joblib
import numpy as np
lazy import torch

from baselines import run_eager_vector_sarsa
from common import BENCHMARKS_DIRECTORY, OURS_ONLY_OPTION, Benchmark, measure_seconds, pin_to_one_core
from env_speed import VIEW_KWARGS, measure_vector_step_rate
from windy_agents import Agent, Entrant, EpsilonGreedy, VectorDeepSarsa, make_agent, run
from windy_grid_gym import evaluate

RATE_TABLE = "steps per second"
NO_TIME_LIMIT = {"max_episode_steps": -1}
REQUIREMENTS = (BENCHMARKS_DIRECTORY / "peers.txt").read_text()
DEVICE_COUNT = 1 << (min(joblib.cpu_count(), 16).bit_length() - 1)  # a power of 2, so it divides every batch size
EVALUATED_SEED_COUNT = 16

# One device for each core lets pmap use them all. These operations are too small to gain from intra-op threads.
ENV_XLA_FLAGS = (
    f"--xla_force_host_platform_device_count={DEVICE_COUNT} --xla_disable_hlo_passes=cpu-parallel-task-assigner"
)
# Compile a whole loop as one kernel where XLA can, without library calls for small products.
AGENT_XLA_FLAGS = (
    f"{ENV_XLA_FLAGS} --xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=100000000 "
    "--xla_cpu_experimental_ynn_fusion_type= --xla_cpu_multi_thread_eigen=false"
)
# The settings of DeepSarsa that peer_agents.py hard-codes, besides having one hidden layer.
FIXED_PEER_SETTINGS = {
    "layer_norm": True,
    "direct": 0,
    "shared": 0,
    "normalize": True,
    "value_scale": "auto",
    "optimizer": "intentional",
    "expected": True,
    "trace_decay": 0,
    "n": 1,
}
VECTOR_PEER_SETTINGS = ("hidden", "num_envs", "rollout_steps", "minibatch_count", "epoch_count", "gamma", "trace_decay")


class AgentCase(NamedTuple):
    label: str
    job: str  # a key of peer_server.JOBS
    entrant: Entrant
    env_id: str
    single_seed_steps: int
    seed_count: int
    steps_per_seed: int


class PeerClient:
    """Sends jobs to a peer_server.py process, which is idle while our side is timed."""

    def __init__(self, process: subprocess.Popen[str], is_smoke_test: bool) -> None:
        self._process = process
        self._is_smoke_test = is_smoke_test

    def run_job(self, job: str, mode: str, batch_size: int, steps: int, **settings: Any) -> tuple[float, np.ndarray]:
        """Return the steps per second, and a row of outputs for each element of the batch."""
        # Unrolling takes seconds to compile, so skip it for vmap, which is slower than pmap with or without it.
        # Also skip it for NAVIX's step and for a whole update, whose loop bodies are already long.
        unroll_factors = [1] if (mode == "vmap" and DEVICE_COUNT > 1) or job in ("navix", "vector") else [1, 4]
        request = {
            "job": job,
            "settings": settings,
            "mode": mode,
            "batch_size": batch_size,
            "steps": steps,
            "unroll_factors": [] if self._is_smoke_test else unroll_factors,
        }
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (response := self._process.stdout.readline()):
            sys.exit(f"peer_server.py exited during the job {job!r}")
        rate, outputs = json.loads(response)
        return rate, np.array(outputs)


@contextmanager
def start_peer_server(benchmark: Benchmark, xla_flags: str) -> Iterator[PeerClient | None]:
    """Yield a client, or None with --ours-only."""
    if benchmark.args.ours_only:
        yield None
        return
    command = [install_peers(), BENCHMARKS_DIRECTORY / "peer_server.py"]
    environment = os.environ | {"XLA_FLAGS": xla_flags}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        yield PeerClient(process, benchmark.quick)


def install_peers() -> Path:
    """Create the peers' virtual environment unless it is up to date, and return its interpreter."""
    venv_directory = BENCHMARKS_DIRECTORY / ".peers"
    python = venv_directory / ("Scripts" if os.name == "nt" else "bin") / "python"
    stamp_path = venv_directory / "installed.txt"
    if not stamp_path.exists() or stamp_path.read_text() != REQUIREMENTS:
        subprocess.run([sys.executable, "-m", "venv", venv_directory], check=True)
        pip_install = [python, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"]
        # EnvPool depends on Atari and MuJoCo assets, and NAVIX on libraries for its agents. peers.txt lists what their
        # envs need, and six, which gymnax imports without declaring it.
        no_deps = [line for line in REQUIREMENTS.split() if line.startswith(("envpool==", "navix=="))]
        subprocess.run([*pip_install, *(line for line in REQUIREMENTS.split() if line not in no_deps)], check=True)
        subprocess.run([*pip_install, "--no-deps", *no_deps], check=True)
        stamp_path.write_text(REQUIREMENTS)
    return python


def add_comparisons(benchmark: Benchmark, our_rates: dict[str, float], peer_rates: dict[str, float]) -> None:
    """Add a row for each pair of task and peer, or for each task if there are no peers."""
    for task, our_rate in our_rates.items():
        if not peer_rates:
            benchmark.add_row(RATE_TABLE, task=task, our_rate=our_rate)
        for peer, peer_rate in peer_rates.items():
            benchmark.add_comparison(RATE_TABLE, task, our_rate, peer, peer_rate)


def compare_envs(benchmark: Benchmark, client: PeerClient | None) -> None:
    """gymnax's FourRooms slips with probability 1/3, as ours does. The cliff is deterministic."""
    num_envs, call_count = benchmark.select_size((4096, 1000), (8, 2))
    our_rates = {
        task: measure_vector_step_rate(gym.make_vec(env_id, num_envs), call_count)
        for task, env_id in [("4,096 envs", "CliffGrid-v0"), ("4,096 envs with slip", "FourRoomsGrid-v0")]
    }
    peer_rates = {
        f"gymnax FourRooms, {mode}": client.run_job("gymnax", mode, num_envs, 500, env_id="FourRooms-misc")[0]
        for mode in ("vmap", "pmap")
        if client
    }
    add_comparisons(benchmark, our_rates, peer_rates)
    if client:
        rate, _ = client.run_job("envpool", "threads", num_envs, benchmark.select_size(30, 2), env_id="CliffWalking-v0")
        peer = "EnvPool CliffWalking, best thread count"
        benchmark.add_comparison(RATE_TABLE, "4,096 envs", our_rates["4,096 envs"], peer, rate)


def compare_views(benchmark: Benchmark, client: PeerClient | None) -> None:
    """The peers run their smallest env, which is a static, empty room."""
    num_envs, call_count = benchmark.select_size((4096, 200), (8, 2))
    make_envs = partial(gym.make_vec, "RandomGrid-v0", **VIEW_KWARGS | benchmark.select_size({}, {"layouts": 10}))
    variants = {"": {}, " and visit counts": {"view_visit_counts": True}, " and patrols": {"patrol_density": 0.2}}
    our_rates = {
        f"4,096 envs with 7x7 views{suffix}": measure_vector_step_rate(make_envs(num_envs, **kwargs), call_count)
        for suffix, kwargs in variants.items()
    }
    peers = [("XLand-MiniGrid", "xland", "MiniGrid-Empty-5x5"), ("NAVIX", "navix", "Navix-Empty-5x5-v0")]
    peer_rates = {
        f"{peer} Empty-5x5, {mode}": client.run_job(job, mode, num_envs, 200, env_id=env_id)[0]
        for peer, job, env_id in peers
        for mode in benchmark.select_size(["vmap", "pmap"], ["pmap"])
        if client
    }
    add_comparisons(benchmark, our_rates, peer_rates)


def compare_agents(case: AgentCase, benchmark: Benchmark, client: PeerClient | None) -> None:
    """Time one seed, and then many. Our time for many seeds is a whole call of `run`, including evaluation."""
    if benchmark.quick:
        case = case._replace(single_seed_steps=100, seed_count=2, steps_per_seed=100)
    env = gym.make(case.env_id, observation=case.entrant.observation or "index", **NO_TIME_LIMIT)
    build_agent = partial(make_agent, case.entrant.agent, env, **case.entrant.settings)
    run_seeds = partial(
        run,
        case.entrant,
        case.env_id,
        seeds=case.seed_count,
        steps=case.steps_per_seed,
        checkpoints=1,
        env_kwargs=NO_TIME_LIMIT,
    )
    single_seconds = measure_seconds(lambda: build_agent(0, budget=case.single_seed_steps).learn())
    batch_seconds = measure_seconds(run_seeds, benchmark.select_size(2, 1))

    single_peer_rates, batch_peer_rates = {}, {}
    if client:
        settings = {"world": export_world(gym.make(case.env_id, observation="relative"))}
        settings |= export_network_settings(build_agent(0)) if case.job == "deep" else {}
        run_job = partial(client.run_job, case.job, **settings)
        single_peer_rates["JAX, scan"], _ = run_job("scan", 1, case.single_seed_steps)
        for mode in benchmark.select_size(["vmap", "pmap", "pmap, one seed at a time"], ["pmap"]):
            batch_peer_rates[f"JAX, {mode}"], peer_policies = run_job(mode, case.seed_count, case.steps_per_seed)

        seeds = range(min(case.seed_count, EVALUATED_SEED_COUNT))
        our_policies = [build_agent(seed, budget=case.steps_per_seed).learn().greedy_actions() for seed in seeds]
        evaluate_policies(benchmark, case, env, our_policies, "ours")
        success_rate = evaluate_policies(benchmark, case, env, peer_policies[:EVALUATED_SEED_COUNT], "JAX")
        if success_rate < 0.5 and not benchmark.quick:
            sys.exit(f"{case.label} in JAX must have a success rate of at least 0.5, got {success_rate}")

    single_rate = case.single_seed_steps / single_seconds
    batch_rate = case.seed_count * case.steps_per_seed / batch_seconds
    add_comparisons(benchmark, {f"{case.label}, 1 seed": single_rate}, single_peer_rates)
    add_comparisons(benchmark, {f"{case.label}, {case.seed_count} seeds": batch_rate}, batch_peer_rates)


def compare_vector_agents(benchmark: Benchmark, client: PeerClient | None) -> None:
    """We and the eager script step the same vector env. JAX compiles gymnax's CartPole, or the world's tables."""
    torch.set_num_threads(1)
    view_kwargs = {"size": 16, "hazard_density": 0, "observation": "view"} | NO_TIME_LIMIT
    for label, env_id, env_kwargs in [("CartPole", "CartPole-v1", {}), ("views", "RandomGrid-v0", view_kwargs)]:
        env = gym.make(env_id, **env_kwargs)
        defaults = VectorDeepSarsa(env).settings
        settings = {key: defaults[key] for key in VECTOR_PEER_SETTINGS}
        steps = settings["num_envs"] * settings["rollout_steps"] * benchmark.select_size(15, 1)
        envs = gym.make_vec(env_id, settings["num_envs"], **env_kwargs)
        # The script's exploration is epsilon-greedy, so ours is too.
        agent = VectorDeepSarsa(envs, seed=0, exploration=EpsilonGreedy(), epsilon=0.1)
        repeat_count, peer_rates = benchmark.select_size(3, 1), {}
        our_rate = steps / measure_seconds(partial(agent.learn, steps), repeat_count)
        if client:
            seconds = measure_seconds(partial(run_eager_vector_sarsa, envs, settings, steps), repeat_count)
            world = {"world": export_world(env)} if env_kwargs else {}
            jax_rate, _ = client.run_job("vector", "scan", 1, steps, **settings, **world)
            peer_rates = {"eager torch": steps / seconds, "JAX, scan": jax_rate}
        add_comparisons(benchmark, {f"VectorDeepSarsa on {label}": our_rate}, peer_rates)


def evaluate_policies(
    benchmark: Benchmark, case: AgentCase, env: gym.Env, policies: Iterable[np.ndarray], implementation: str
) -> float:
    """Add a row for the greedy `policies` of several seeds, and return their mean success rate."""
    grid_env = env.unwrapped
    observation_rows = np.arange(grid_env.model.n_states)
    observation_rows[grid_env.model.starts] += grid_env.observations.initial_offset
    reports = [evaluate(grid_env.world, policy[observation_rows]) for policy in policies]
    success_rate = float(np.mean([report.goal_probability for report in reports]))
    benchmark.add_row(
        "learned policies",
        task=case.label,
        implementation=implementation,
        steps=case.steps_per_seed,
        success_rate=success_rate,
        median_relative_regret=float(np.median([report.relative_regret for report in reports])),
    )
    return success_rate


def export_world(env: gym.Env) -> dict[str, Any]:
    """Return the tables of a deterministic world. The start is a separate state, since its observation differs."""
    env = env.unwrapped
    model, features = env.model, env.observations.table
    arrays = {
        "next_state": model.next_node[np.arange(len(features)) % model.n_states, :, 0],
        "reward": model.reward,
        "terminal": model.terminal,
        "features": features[np.arange(len(features))],  # a table of views builds its rows on demand
        "start": env.observations.initial_offset + model.starts[0],
    }
    return {name: array.tolist() for name, array in arrays.items()}


def export_network_settings(agent: Agent) -> dict[str, Any]:
    """Return the arguments of `peer_agents.make_deep_sarsa` that match `agent`."""
    settings = agent.settings
    if any(settings[key] != value for key, value in FIXED_PEER_SETTINGS.items()) or len(settings["hidden"]) != 1:
        sys.exit(f"peer_agents.py requires one hidden layer and {FIXED_PEER_SETTINGS}, got {settings}")
    return (
        {key: [settings[key].start, settings[key].end] for key in ("epsilon", "learning_rate")}
        | {key: settings[key] for key in ("gamma", "initial_q", "td_error_clip", "replay")}
        | {"memory": settings["memory"] or 0, "width": settings["hidden"][0]}
    )


RLCODE = Entrant("rlcode-deep-sarsa", settings={"epsilon": 0.1}, observation="relative")
DEEP = Entrant("deep-sarsa", observation="relative")
REPLAY = Entrant("deep-sarsa-tuned", observation="relative")
AGENT_CASES = {
    "sarsa": AgentCase("SARSA", "tabular", Entrant("example-6.5"), "WindyGrid-v0", 5_000_000, 256, 500_000),
    "rlcode": AgentCase("rlcode's Deep SARSA", "rlcode", RLCODE, "MovingObstacleGrid-v0", 200_000, 64, 20_000),
    "deep": AgentCase("Deep SARSA", "deep", DEEP, "MovingObstacleGrid-v0", 100_000, 16, 20_000),
    "replay": AgentCase("Deep SARSA with replay", "deep", REPLAY, "MovingObstacleGrid-v0", 60_000, 16, 20_000),
}
ENV_GROUPS = {"envs": compare_envs, "views": compare_views}
VECTOR_GROUPS = {"vector": compare_vector_agents}
AGENT_GROUPS = {name: partial(compare_agents, case) for name, case in AGENT_CASES.items()}


def run_benchmark() -> None:
    group_names = [*ENV_GROUPS, *AGENT_GROUPS, *VECTOR_GROUPS]
    only_option = {"nargs": "+", "choices": group_names, "help": "run only these groups of rows; save nothing"}
    benchmark = Benchmark("peers", __doc__, only=only_option, ours_only=OURS_ONLY_OPTION)
    for xla_flags, groups, limit_cores in [
        (ENV_XLA_FLAGS, ENV_GROUPS, nullcontext),
        (AGENT_XLA_FLAGS, AGENT_GROUPS, nullcontext),
        ("", VECTOR_GROUPS, pin_to_one_core),
    ]:
        if selected_names := [name for name in groups if name in (benchmark.args.only or group_names)]:
            with limit_cores(), start_peer_server(benchmark, xla_flags) as client:
                for name in selected_names:
                    groups[name](benchmark, client)
    if not (benchmark.args.only or benchmark.args.ours_only):
        benchmark.save_results(**dict(line.split("==") for line in REQUIREMENTS.split()))


if __name__ == "__main__":
    run_benchmark()
