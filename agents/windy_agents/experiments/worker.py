"""Run some seeds of one run config. The clock is stopped while checkpoints are evaluated."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from importlib import import_module
from time import perf_counter
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from windy_agents.algorithms.catalog import make_agent
from windy_agents.base.base_agent import BaseAgent
from windy_agents.experiments.agent_files import serialize_agent
from windy_agents.experiments.checkpoint_evaluator import Checkpoint, CheckpointEvaluator, take_snapshots
from windy_agents.experiments.config import RunConfig
from windy_agents.experiments.external_agents import train_external_agent
from windy_agents.experiments.series import MEASURES, TRAINING_MEASURES, ResultChunk

# External agents may seed global generators, so a process runs one of them at a time.
_RUN_LOCK = threading.Lock()

type TrainFunction = Callable[[int], tuple[Any, list[Checkpoint]]]  # from a seed to the agent and its checkpoints


class Job(NamedTuple):
    config: RunConfig
    seeds: list[int]
    keep_agents: bool = False


def run_job(job: Job, stop_event: threading.Event | None = None) -> ResultChunk | None:
    """Run each seed, and record one that raises as a failure. Return None soon after `stop_event` is set."""
    config = job.config
    env = config.env.make()
    evaluators = [CheckpointEvaluator(env, evaluation, config.evaluation_episodes) for evaluation in config.evaluations]
    finished_seeds: list[int] = []
    failures, training_rows, agent_files = {}, [], {}
    policies = [np.zeros(0, int)] * len(evaluators)
    train = _make_train_function(config, env, evaluators, stop_event)
    for seed in job.seeds:
        try:
            agent, checkpoints = train(seed)
            if job.keep_agents:
                agent_files[seed] = serialize_agent(agent, config.env.make_arguments)
        except Exception as error:
            failures[seed] = f"{type(error).__name__}: {error}"
            continue
        if stop_event and stop_event.is_set():
            return None
        training_rows += [checkpoint[:-1] for checkpoint in checkpoints]
        for index, evaluator in enumerate(evaluators):
            for checkpoint in checkpoints:
                evaluator.add_snapshot(checkpoint.snapshots[index])
            if not finished_seeds and isinstance(policy := checkpoints[-1].snapshots[index], np.ndarray):
                policies[index] = policy
        finished_seeds.append(seed)

    training_data = np.reshape(training_rows, (-1, len(TRAINING_MEASURES)))
    data = np.stack([np.column_stack([training_data, evaluator.collect_results()]) for evaluator in evaluators])
    data = data.reshape(len(evaluators), len(finished_seeds), len(config.checkpoints), len(MEASURES))
    total_returns = data[..., MEASURES.index("mean_return")]  # so far, each is the sum over all episodes
    episodes, returns = np.diff(data[..., MEASURES.index("episodes")], prepend=0), np.diff(total_returns, prepend=0)
    total_returns[:] = np.divide(returns, episodes, out=np.full_like(returns, np.nan), where=episodes > 0)
    seeds = np.array(finished_seeds, int)
    return ResultChunk(config.digest, seeds, data, policies, failures, job.keep_agents, agent_files)


def _make_train_function(
    config: RunConfig, env: gym.Env, evaluators: list[CheckpointEvaluator], stop_event: threading.Event | None
) -> TrainFunction:
    agent: BaseAgent | None = None

    def train_builtin(seed: int) -> tuple[BaseAgent, list[Checkpoint]]:
        nonlocal agent
        if agent is None or not config.is_reusable:
            agent = make_agent(config.agent, env, seed, **deepcopy(config.settings))
            agent.learn(1)  # loads the compiled code before the clock starts
        agent.restart(seed)
        snapshot_functions = [evaluator.bind_agent(agent, env, seed) for evaluator in evaluators]
        checkpoints: list[Checkpoint] = []
        seconds, resume_time = 0.0, perf_counter()
        for steps, episodes in agent.learn_until(config.checkpoints, config.by_episodes, stop_event):
            seconds += perf_counter() - resume_time
            snapshots = take_snapshots(snapshot_functions, is_final=len(checkpoints) == len(config.checkpoints) - 1)
            checkpoints.append(Checkpoint(steps, episodes, seconds, agent.total_return, snapshots))
            resume_time = perf_counter()
        return agent, checkpoints

    def train_exclusively(seed: int) -> tuple[Any, list[Checkpoint]]:
        with _run_exclusively():
            return train_builtin(seed) if config.is_builtin else train_external_agent(config, seed, evaluators)

    return train_builtin if config.is_compiled else train_exclusively


@contextmanager
def _run_exclusively() -> Iterator[None]:
    """Allow one run at a time, on one core, so that neither results nor times depend on the workers."""
    with _RUN_LOCK:
        torch = import_module("torch") if "torch" in sys.modules else None  # waits if a thread is loading it
        thread_count = torch.get_num_threads() if torch else 1
        try:
            if torch:
                torch.set_num_threads(1)
            yield
        finally:
            if torch:
                torch.set_num_threads(thread_count)
