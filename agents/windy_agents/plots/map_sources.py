"""Read the `source` of a map plot, which is a solution, a policy or action values, into arrays by state."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from windy_agents.plots.rollouts import EpisodePolicy
from windy_grid_gym import validation
from windy_grid_gym.evaluation.policies import PolicyAdapter
from windy_grid_gym.evaluation.policy_evaluator import compute_state_values
from windy_grid_gym.evaluation.solving import solve_task
from windy_grid_gym.evaluation.task import EnvLike, make_grid_task
from windy_grid_gym.solvers.solution import Solution


class SourceValues(NamedTuple):
    state_values: np.ndarray
    action_values: np.ndarray
    is_computed: bool = False  # by policy evaluation, since the source has no values


class SourceReader:
    """Reads sources for one env, at one phase of its patrols. A source of None is the optimal solution."""

    def __init__(self, env: EnvLike, phase: int) -> None:
        self.task, self.env = make_grid_task(env)
        self.world = self.env.world
        self.model = self.world.model
        self.phase = validation.validate_int("phase", phase, 0, self.model.phase_count - 1)

    def index_by_state(self, rows: np.ndarray) -> np.ndarray:
        """Select each state's row of the observation table. For a start, that is its observation at step 0."""
        row_indices = np.arange(self.model.n_states)
        row_indices[self.model.starts] += self.task.initial_offset
        return rows[row_indices]

    def mask_best_actions(self, source: Any) -> np.ndarray:
        """Return a `[state, action]` mask of the actions that tie for best."""
        if solution := self._get_solution(source):
            return solution.optimal_actions
        scores, is_q = self._read_scores(source)
        return self.index_by_state((scores == scores.max(axis=1, keepdims=True)) & (is_q | (scores > 0)))

    def read_greedy_actions(self, source: Any) -> np.ndarray:
        """Return an action for each row of the observation table."""
        if solution := self._get_solution(source):
            return np.resize(solution.policy, len(self.task.observation_table))
        return self._read_scores(source)[0].argmax(axis=1)

    def requires_rollout(self, source: Any) -> bool:
        """Return whether visit counts or a recurrent state rule out a table of the actions of `source`."""
        if self.env.view_visit_counts:
            return hasattr(source, "predict") or callable(source)
        if not hasattr(source, "predict") or self.task.observation_wrappers:
            return False
        reader = PolicyAdapter(self.task, source).reader
        reader.read_step(list(self.task.observation_table[self.model.starts[:1]]), True)
        return reader.predictor is not None and reader.predictor.state is not None

    def read_episode_policy(self, source: Any) -> np.ndarray | EpisodePolicy:
        """Return `read_greedy_actions`, or a function of the observation if `source` must be played."""
        if not self.requires_rollout(source):
            return self.read_greedy_actions(source)
        reader = PolicyAdapter(self.task, source).reader

        def select_action(observation: np.ndarray, is_episode_start: bool) -> int:
            output = reader.read_step([observation], is_episode_start)[0]
            return int(output.argmax() if output.ndim else output)

        return select_action

    def read_values(self, source: Any) -> SourceValues:
        """Return the source's own values, or else the expected returns of its policy."""
        if solution := self._get_solution(source):
            return SourceValues(solution.values, solution.q)
        scores, is_q = self._read_scores(source)
        if is_q:
            q = self.index_by_state(scores)
            return SourceValues(q.max(axis=1), q)
        mdp, limit = self.task.mdp, self.task.time_limit
        state_values, next_values = (
            compute_state_values(mdp, scores, mdp.discount, 0, steps) for steps in (limit, limit and limit - 1)
        )
        q = mdp.compute_node_values(next_values, mdp.discount)[mdp.next_node[: mdp.n_states]] @ mdp.probability
        return SourceValues(state_values, q, is_computed=True)

    def _get_solution(self, source: Any) -> Solution | None:
        if not isinstance(source, Solution):
            return solve_task(self.task) if source is None else None
        if source.q.shape != (shape := (self.model.n_states, self.model.n_actions)):
            raise ValueError(f"source is a Solution of another world: q must have shape {shape}, got {source.q.shape}")
        return source

    def _read_scores(self, source: Any) -> tuple[np.ndarray, bool]:
        """Return `[row, action]` action values and True, or else action probabilities and False."""
        is_q = hasattr(source, "action_values") or self._is_q_table(source)
        policy = PolicyAdapter(self.task, q=source) if is_q else PolicyAdapter(self.task, source)
        if (table := policy.build_table()) is None:
            reason = "on an env with view_visit_counts=True" if self.env.view_visit_counts else "with memory"
            raise ValueError(f"source must be a policy without memory, got a {type(source).__name__} {reason}")
        if is_q:
            return policy.outputs, True
        return table if table.ndim == 2 else (table[:, None] == np.arange(self.model.n_actions)).astype(float), False

    def _is_q_table(self, source: Any) -> bool:
        """Return whether `source` is an array or a dict with a number for each action, other than probabilities."""
        if hasattr(source, "predict") or callable(source):
            return False
        try:
            rows = PolicyAdapter(self.task, q=source).outputs[self.task.is_decision_row]
        except ValueError:
            return False
        if isinstance(source, Mapping):
            rows = rows[rows.any(axis=1)]  # a missing state reads as zeros
        return not (len(rows) and rows.min() >= 0 and np.allclose(rows.sum(axis=1), 1))
