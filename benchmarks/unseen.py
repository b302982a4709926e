"""Train on 10,000 random layouts of 16x16, and evaluate on 200 others from every start. Each run uses one core.

Each finished row is cached in runs/unseen.jsonl, so the script can be resumed, and started side by side with --rows.
"""

from collections.abc import Mapping
from functools import partial
from time import process_time
from typing import Any, NamedTuple

import gymnasium as gym
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from common import BENCHMARKS_DIRECTORY, Benchmark, append_json_line, read_json_lines
from dqn import ScaledInputs
from windy_agents import make_agent, plots
from windy_grid_gym import evaluate

SEED = 1000  # the defaults were chosen with seeds below 100
TRAINING_LAYOUTS = range(10_000)
TEST_LAYOUTS = range(10_000, 10_200)  # the defaults were chosen on layouts from 20,000
SIZE, LARGE_SIZE = 16, 32
BASE_ENV_KWARGS = frozendict(size=SIZE, random_starts=True, hazard_density=0, observation="view")
WORLDS: Mapping[str, Mapping[str, Any]] = frozendict(
    plain={}, cliffs={"hazard_density": 0.03}, patrols={"patrol_density": 0.2}
)
PEER_ENV_COUNT, PEER_TIME_LIMIT, PEER_LEARNING_RATE = 32, 4 * SIZE, 2e-3
PPO_SETTINGS = frozendict(batch_size=512, n_steps=64, n_epochs=3, ent_coef=0.01, gae_lambda=0.8, gamma=0.97)


class Row(NamedTuple):
    """A peer trains for `time_factor` times the CPU time of the row `reference`.

    With `has_transfer`, the agent is also evaluated on layouts of `LARGE_SIZE`.
    """

    agent: str
    memory: str
    world: str = "plain"
    settings: Mapping[str, Any] = frozendict()
    reference: str = ""
    time_factor: int = 1
    has_transfer: bool = False


ROWS = frozendict({
    "deep-sarsa": Row("deep-sarsa", "visit counts", has_transfer=True),
    "ppo": Row("PPO", "visit counts", reference="deep-sarsa", has_transfer=True),
    "recurrent": Row("vector-deep-sarsa", "GRU", settings={"recurrent": True}),
    "recurrent-ppo": Row("RecurrentPPO", "LSTM", reference="recurrent", time_factor=4),
    "cliffs": Row("deep-sarsa", "visit counts", "cliffs"),
    "patrols": Row("deep-sarsa", "visit counts", "patrols"),
})  # fmt: skip


def make_env(row: Row, layouts: range, **overrides: Any) -> gym.Env:
    env_kwargs = BASE_ENV_KWARGS | WORLDS[row.world] | {"view_visit_counts": row.memory == "visit counts"}
    return gym.make("RandomGrid-v0", layouts=layouts, **env_kwargs | overrides)


def train_peer(row: Row, layouts: range, time_budget: float) -> Any:
    """Train with a short time limit, which keeps cycles out of the rollouts. The rate decays with CPU time."""
    envs = DummyVecEnv([partial(make_env, row, layouts, max_episode_steps=PEER_TIME_LIMIT)] * PEER_ENV_COUNT)
    policy_kwargs: dict[str, Any] = {"optimizer_kwargs": {"fused": True}, "features_extractor_class": ScaledInputs}
    if row.memory == "LSTM":  # the widths of ours: a dense layer before an LSTM that actor and critic share
        algorithm, policy = RecurrentPPO, "MlpLstmPolicy"
        policy_kwargs |= {"features_extractor_kwargs": {"width": 128}, "lstm_hidden_size": 64, "net_arch": [64]}
        policy_kwargs |= {"shared_lstm": True, "enable_critic_lstm": False}
    else:
        algorithm, policy = PPO, "MlpPolicy"
        policy_kwargs |= {"net_arch": [128, 64]}

    def get_remaining_fraction() -> float:
        return max(0, 1 - (process_time() - start_time) / time_budget)

    def get_learning_rate(_progress: float) -> float:
        return PEER_LEARNING_RATE * get_remaining_fraction()

    start_time = process_time()  # the constructor reads the learning rate
    model = algorithm(policy, envs, get_learning_rate, policy_kwargs=policy_kwargs, seed=SEED, **PPO_SETTINGS)
    start_time = process_time()
    return model.learn(10**12, lambda *_: get_remaining_fraction() > 0)


def measure_row(benchmark: Benchmark, name: str, finished_rows: dict[str, Any]) -> dict[str, Any]:
    row, layout_count = ROWS[name], benchmark.select_size(None, 2)
    training_layouts, test_layouts = TRAINING_LAYOUTS[:layout_count], TEST_LAYOUTS[:layout_count]
    if row.reference:
        seconds = row.time_factor * finished_rows[row.reference]["seconds"]
        agent = train_peer(row, training_layouts, seconds)
    else:
        agent = make_agent(row.agent, make_env(row, training_layouts), SEED, **row.settings)
        agent.learn(1).restart(SEED)  # load the compiled code before timing
        start_time = process_time()
        agent.learn(benchmark.select_size(None, 50))
        seconds = process_time() - start_time
    result = {"world": row.world, "agent": row.agent, "memory": row.memory}
    result |= {"steps": float(agent.num_timesteps), "seconds": seconds}
    sizes = {"": SIZE, f" at {LARGE_SIZE}x{LARGE_SIZE}": LARGE_SIZE}
    for suffix, size in sizes.items():
        if suffix and not row.has_transfer:
            result |= {f"success (%){suffix}": "-", f"SPL{suffix}": "-"}
            continue
        overrides = benchmark.select_size({"size": size}, {"size": 5, "max_episode_steps": 5})
        report = evaluate(make_env(row, test_layouts, **overrides), agent)
        result |= {f"success (%){suffix}": f"{100 * report.goal_probability:.2f}", f"SPL{suffix}": report.spl}
    if name == "deep-sarsa" and not benchmark.quick:
        figure = plots.paths(make_env(row, test_layouts), agent)
        figure.savefig(BENCHMARKS_DIRECTORY.parent / "docs" / "unseen.png", dpi=80)
    return result


def run_benchmark() -> None:
    rows_option = {"nargs": "*", "choices": list(ROWS), "default": list(ROWS), "help": "the rows to train"}
    benchmark = Benchmark("unseen", __doc__, rows=rows_option)
    torch.set_num_threads(1)
    log_path = benchmark.runs_directory / "unseen.jsonl"
    for name in benchmark.select_size(benchmark.args.rows, list(ROWS)[:4]):
        if name not in (finished_rows := dict(read_json_lines(log_path))):
            append_json_line(log_path, [name, measure_row(benchmark, name, finished_rows)])
    finished_rows = dict(read_json_lines(log_path))
    for name in filter(finished_rows.__contains__, ROWS):
        benchmark.add_row("unseen layouts", **finished_rows[name])
    if len(finished_rows) == len(ROWS):
        benchmark.save_results()


if __name__ == "__main__":
    run_benchmark()
