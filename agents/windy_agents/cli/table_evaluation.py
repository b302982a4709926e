"""Evaluate files of action values on one env, as a batch."""

import math
import zipfile
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from windy_agents.cli.q_tables import SUFFIXES, TableLayout, read_q_table
from windy_grid_gym.evaluation.policies import PolicyAdapter
from windy_grid_gym.evaluation.policy_evaluator import PolicyEvaluator
from windy_grid_gym.evaluation.report import Report
from windy_grid_gym.evaluation.task import Task

MAX_BATCH_STATES = 500_000  # summed over the policies that are evaluated together


class GreedyPolicy(NamedTuple):
    """The first best action for each row of the task's table, and what was assumed in reading the file."""

    actions: np.ndarray
    notes: list[str]


def is_table_file(path: Path) -> bool:
    """Return whether `path` names a Q table. A saved agent is a zip file, whatever its suffix."""
    return path.suffix.lower() in SUFFIXES and not zipfile.is_zipfile(path)


class TableEvaluator:
    """Takes the keywords of `evaluate`, and computes the optimum once for all tables."""

    def __init__(
        self, env: gym.Env, discount: float | None, epsilon: float, horizon: float | None, **task_options: Any
    ) -> None:
        self.task = task = Task(env, **task_options)
        self.evaluator = PolicyEvaluator(task, discount, epsilon, horizon)
        self.layout = TableLayout(
            task.mdp.n_states // (len(task.layouts or ()) or 1),
            task.mdp.n_actions,
            task.grid.get_action_meanings() if task.grid else (),
            task.grid.arrays.symbols.shape[1:] if task.grid else None,
        )

    def read_policy(self, path: Path) -> GreedyPolicy:
        """Return the greedy policy of the table in `path`. Raises ValueError or OSError for a bad file."""
        values, notes = read_q_table(path, self.layout)
        actions = PolicyAdapter(self.task, q=values).build_table()
        assert actions is not None  # an array has no memory
        return GreedyPolicy(actions, notes)

    def evaluate_policies(self, policies: Sequence[np.ndarray]) -> list[Report | Exception]:
        """Return a report for each policy, or the error that its evaluation raised."""
        results: dict[int, Report | Exception] = {}
        batch_size = max(1, MAX_BATCH_STATES // self.task.mdp.n_states)
        pending = list(batched(range(len(policies)), batch_size, strict=False))
        while pending:
            indices = pending.pop()
            try:
                results.update(zip(indices, self.evaluate_batch([policies[index] for index in indices]), strict=True))
            except (ValueError, ArithmeticError) as error:
                if len(indices) == 1:
                    results[indices[0]] = error
                else:  # bisect, to find the policy that fails
                    pending += [indices[::2], indices[1::2]]
        return [results[index] for index in range(len(policies))]

    def evaluate_batch(self, policies: list[np.ndarray]) -> list[Report]:
        """Return a report for each policy. Raises if the evaluation of any fails."""
        columns = self.evaluator.evaluate_tables(np.stack(policies))
        return [
            Report(
                **{name: column[index].item() for name, column in columns.items()},
                horizon=self.evaluator.horizon or math.inf,
                find_values=lambda: np.full(self.layout.state_count, np.nan),  # the commands print no state values
            )
            for index in range(len(policies))
        ]
