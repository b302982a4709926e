"""Evaluate the policies of runs at their checkpoints."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from windy_agents.base.online_agent import Agent
from windy_agents.experiments.env_factory import EvaluationConfig
from windy_agents.experiments.series import EVALUATION_MEASURES
from windy_agents.storage.env_description import check_env_compatible
from windy_grid_gym.evaluation.policies import PolicyAdapter, get_evaluation_env
from windy_grid_gym.evaluation.policy_evaluator import PolicyEvaluator
from windy_grid_gym.evaluation.policy_outputs import UNKNOWN_ACTION
from windy_grid_gym.evaluation.sampling import evaluate_by_sampling
from windy_grid_gym.evaluation.task import Task, list_observation_wrappers

BATCH_STATE_COUNT = 200_000  # policies x states evaluated at once
SAMPLING_SEED_COUNT = 10**9  # `evaluate_by_sampling` takes no larger seed


class Evaluation(NamedTuple):
    """The measures of a policy that has no table of actions to evaluate later."""

    values: tuple[float, ...] = (np.nan,) * len(EVALUATION_MEASURES)


type PolicySnapshot = np.ndarray | Evaluation  # a table of actions, or else the finished evaluation
NOT_EVALUATED = Evaluation()


class Checkpoint(NamedTuple):
    steps: int
    episodes: int
    seconds: float
    total_return: float
    snapshots: Sequence[PolicySnapshot]  # one for each evaluation env


class CheckpointEvaluator:
    """Evaluates policies on one env: exactly where that is possible, and otherwise from sampled episodes.

    Tables of actions are evaluated in batches, and equal ones only once.
    """

    def __init__(self, training_env: gym.Env, config: EvaluationConfig, episodes: int | None) -> None:
        self.separate_env = config.make_env() if config.make_env else None
        self.episodes = episodes or None
        is_exact = config.record["not_exact_reason"] is None
        self.exact_evaluator = PolicyEvaluator(Task(self.separate_env or training_env)) if is_exact else None
        self.action_dtype = np.min_scalar_type(self.exact_evaluator.task.mdp.n_actions if self.exact_evaluator else 0)
        self.pending_rows: dict[bytes | Evaluation, int] = {}
        self.pending_order: list[int] = []
        self.finished_blocks = [np.zeros((0, len(EVALUATION_MEASURES)))]

    def bind_agent(self, agent: object, env: gym.Env, seed: int) -> Callable[[], PolicySnapshot]:
        """Return a function that snapshots the agent's policy, under the observation wrappers that it learns with."""
        if self.exact_evaluator is None and self.episodes is None:
            return lambda: NOT_EVALUATED
        if self.separate_env:
            check_env_compatible(get_evaluation_env(agent, env), self.separate_env)
        elif (
            self.exact_evaluator and isinstance(agent, Agent) and agent.compiled and self.exact_evaluator.task.is_markov
        ):
            return agent.greedy_actions
        env = self.separate_env or get_evaluation_env(agent, env)
        if self.exact_evaluator:
            return partial(_snapshot_policy, self.exact_evaluator, agent, env, self.episodes)
        assert self.episodes is not None
        sample = partial(evaluate_by_sampling, env, agent, episodes=self.episodes, seed=seed % SAMPLING_SEED_COUNT)
        return lambda: _to_evaluation(sample())

    def add_snapshot(self, snapshot: PolicySnapshot) -> None:
        key = snapshot if isinstance(snapshot, Evaluation) else snapshot.astype(self.action_dtype).tobytes()
        self.pending_order.append(self.pending_rows.setdefault(key, len(self.pending_rows)))
        if len(self.pending_rows) * len(key) >= BATCH_STATE_COUNT:
            self._evaluate_pending()

    def collect_results(self) -> np.ndarray:
        """Return the measures as `[snapshot, measure]`, in the order of `add_snapshot`."""
        if self.pending_order:
            self._evaluate_pending()
        return np.concatenate(self.finished_blocks)

    def _evaluate_pending(self) -> None:
        block = np.array([(key if isinstance(key, Evaluation) else NOT_EVALUATED).values for key in self.pending_rows])
        table_rows = {key: row for key, row in self.pending_rows.items() if isinstance(key, bytes)}
        if self.exact_evaluator and table_rows:
            tables = np.frombuffer(b"".join(table_rows), self.action_dtype).reshape(len(table_rows), -1)
            columns = self.exact_evaluator.evaluate_tables(tables)
            block[list(table_rows.values())] = np.column_stack([columns[name] for name in EVALUATION_MEASURES])
        self.finished_blocks.append(block[self.pending_order])
        self.pending_rows, self.pending_order = {}, []


def take_snapshots(functions: Sequence[Callable[[], PolicySnapshot]], is_final: bool) -> list[PolicySnapshot]:
    """Call each function. Only the final checkpoint raises, since an agent may have no usable policy before it."""
    snapshots = []
    for take_snapshot in functions:
        try:
            snapshots.append(take_snapshot())
        except Exception:
            if is_final:
                raise
            snapshots.append(NOT_EVALUATED)
    return snapshots


def _snapshot_policy(evaluator: PolicyEvaluator, agent: object, env: gym.Env, episodes: int | None) -> PolicySnapshot:
    if list_observation_wrappers(env):  # read the env again, since a wrapper's running statistics change
        evaluator = PolicyEvaluator(Task(env), horizon=evaluator.horizon or np.inf)
    policy = PolicyAdapter(evaluator.task, agent)
    table = policy.build_table()
    if table is None:
        return _to_evaluation(evaluator.evaluate_by_rollouts(policy, episodes))
    # A table that lacks some states cannot be part of a batch.
    return _to_evaluation(evaluator.evaluate_tables(table[None])) if (table == UNKNOWN_ACTION).any() else table


def _to_evaluation(columns: Mapping[str, np.ndarray]) -> Evaluation:
    return Evaluation(tuple(float(columns[name].item()) for name in EVALUATION_MEASURES))
