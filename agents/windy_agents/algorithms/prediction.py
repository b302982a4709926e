"""The base class of the agents that estimate the state values of a fixed policy."""

from typing import Any, ClassVar, Unpack

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from windy_agents.algorithms.learner_settings import AgentWithLearnerSettings
from windy_agents.algorithms.tabular import TabularAgent
from windy_agents.base.arguments import validate_action_space
from windy_agents.core.exploration import Exploration
from windy_agents.core.protocols import State
from windy_agents.core.rng import Rng
from windy_agents.core.schedules import PerVisit
from windy_agents.core.settings import Settings
from windy_agents.core.unused_settings import reject_settings
from windy_agents.core.write_guards import ReadOnlySettings
from windy_agents.defaults.tabular_defaults import get_prediction_defaults
from windy_agents.values.encoding import TableEncoding
from windy_agents.values.spaces import Observation
from windy_agents.values.state_value_table import StateValueTable
lazy from windy_grid_gym.evaluation.policies import expand_state_array
lazy from windy_grid_gym.evaluation.policy_evaluator import compute_state_values
lazy from windy_grid_gym.evaluation.policy_outputs import NO_OUTPUT
lazy from windy_grid_gym.evaluation.policy_reader import PolicyReader
lazy from windy_grid_gym.evaluation.task import Task
lazy from windy_grid_gym.solvers.solution import Solution

MAX_POLICY_SIZE = 2_000_000  # state-action pairs; the policy is queried in every state, and saved as JSON


class FixedPolicy(Exploration):
    """Sample from `table[state, action]`. A row of zeros is a state where the policy is undefined."""

    transient_attributes = frozenset({"table"})  # it is saved as the setting `policy`

    def __init__(self, table: np.ndarray) -> None:
        self.table = table

    def choose(self, state: State, values: np.ndarray, epsilon: float, rng: Rng) -> int:
        remainder, choice = rng.random(), -1
        for action in range(len(values)):
            if remainder >= 0 and self.table[state, action] > 0:
                choice = action
                remainder -= self.table[state, action]
        if choice < 0:
            raise ValueError("policy must have an action for every state that it reaches")
        return choice

    def probability(self, state: State, values: np.ndarray, epsilon: float, action: int) -> float:
        return self.table[state, action]

    def schedule(self) -> float:
        return 0.0

    def for_predicting(self) -> Exploration:
        return self


class PredictionAgent(AgentWithLearnerSettings, TabularAgent):
    """An agent that follows `policy` and learns its state values.

    Attributes:
        policy: The read-only probabilities `[*observation, action]`.
    """

    default_learning_rate: ClassVar[PerVisit]
    _exact_values: tuple[gym.Env, np.ndarray] | None = None  # cached with the env that they are for

    def __init__(self, env: gym.Env, policy: Any, **settings: Unpack[Settings]) -> None:
        validate_action_space(env, type(self).__name__)
        self.policy = _tabulate_policy(policy, TableEncoding(env.observation_space, type(self).__name__), env)
        super().__init__(env, **settings)

    def get_default_settings(self, overrides: Settings) -> Settings:
        reason = f"because {type(self).__name__} follows policy; pass the probabilities of the actions as policy"
        reject_settings(reason, epsilon=overrides.get("epsilon"), exploration=overrides.get("exploration"))
        reject_settings(reason, use_action_mask=overrides.get("use_action_mask") or None)
        exploration = FixedPolicy(self.policy.reshape(self.n_states, self.n_actions))
        settings = get_prediction_defaults(self.env, self.n_states * self.n_actions)
        return settings | {"learning_rate": self.default_learning_rate, "exploration": exploration, "epsilon": 0.0}

    def make_values(self) -> StateValueTable:
        rate = self.settings["learning_rate"]
        return StateValueTable(
            self.n_states, self.n_actions, self.initial_q, rate if isinstance(rate, PerVisit) else None
        )

    @property
    def settings(self) -> dict[str, Any]:
        """The effective settings, read-only."""
        return ReadOnlySettings({name: value for name, value in super().settings.items() if name != "exploration"})

    @property
    def q(self) -> np.ndarray:
        """A read-only view of `state_values`, repeated for each action."""
        return np.broadcast_to(self.state_values[..., None], self.policy.shape)

    @property
    def state_values(self) -> np.ndarray:
        """A read-only copy of the estimate V, indexed by observation."""
        values = super().q[..., 0].copy()
        values.flags.writeable = False
        return values

    @property
    def exact_values(self) -> np.ndarray:
        """The policy's true values without a time limit, in the shape of `state_values`. They are NaN where no agent
        acts, and where the policy is undefined. This needs a gridworld or a toy-text env."""
        if self._exact_values is None or self._exact_values[0] is not self.env:
            self._exact_values = self.env, self._compute_exact_values()
        return self._exact_values[1]

    def _compute_exact_values(self) -> np.ndarray:
        task = Task(self.env)
        indices, is_decision_state = _index_states(task, self.encoding)
        table = self.policy.reshape(self.n_states, self.n_actions)[indices]
        task_values = compute_state_values(task.mdp, table, self.gamma, epsilon=0, horizon=None)
        values = np.full(self.n_states, np.nan)
        values[indices[is_decision_state]] = task_values[is_decision_state]
        values.flags.writeable = False
        return values.reshape(self.policy.shape[:-1])

    def compute_rms_error(self, weights: ArrayLike | None = None) -> float:
        """Return the root mean square difference between `state_values` and `exact_values`.

        Args:
            weights: Each state's weight, in the shape of `state_values`. By default all states count equally.

        Returns:
            The error over the states that have an exact value. It is inf if one of those values is infinite.

        Raises:
            TypeError: If the env has no exact model.
            ValueError: If `weights` is invalid, or the observation does not identify the state.
        """
        errors = self.state_values - self.exact_values
        weights = np.ones(errors.shape) if weights is None else np.asarray(weights, float)
        if weights.shape != errors.shape:
            raise ValueError(f"weights must have shape {errors.shape}, got {weights.shape}")
        is_counted = ~np.isnan(errors) & (weights > 0)
        if not (is_counted.any() and np.isfinite(weights).all() and weights.min() >= 0):
            raise ValueError(f"weights must be finite, at least 0, and positive in a state with a value, got {weights}")
        return float(np.average(errors[is_counted] ** 2, weights=weights[is_counted]) ** 0.5)

    def predict(
        self,
        observation: Observation,
        state: object = None,
        episode_start: object = None,
        deterministic: bool = False,
        action_masks: ArrayLike | None = None,
    ) -> tuple[Any, None]:
        """Sample from `policy`, or with `deterministic` select its most probable action. Otherwise as in `Agent`."""
        reject_settings(f"because {type(self).__name__} follows policy", action_masks=action_masks)
        if deterministic:
            return self.action_probabilities(observation).argmax(axis=-1) + self._trainer.source.action_offset, None
        return super().predict(observation)

    def greedy_actions(self) -> np.ndarray:
        """Return the most probable action for each row of an unwrapped gridworld's table of observations."""
        return self.policy.reshape(self.n_states, self.n_actions)[self._trainer.source.encoded_rows].argmax(axis=1)


def _index_states(task: Task, encoding: TableEncoding) -> tuple[np.ndarray, np.ndarray]:
    """Return the table's row for each state of `task`, and a mask of the states where an agent acts."""
    if not task.is_markov:
        raise ValueError("env must have observations that depend only on the state, but a wrapper adds noise or memory")
    is_decision_state = task.mdp.is_decision_state[: task.mdp.n_states]
    indices = task.query_policy(lambda batch: np.array([encoding.encode(item) for item in batch]))[: task.mdp.n_states]
    if len(np.unique(indices[is_decision_state])) < is_decision_state.sum():
        raise ValueError("env must have a distinct observation for each state, but some states share one")
    return indices, is_decision_state


def _tabulate_policy(policy: Any, encoding: TableEncoding, env: gym.Env) -> np.ndarray:
    """Return the read-only probabilities `[*observation, action]`, with zeros where `policy` is undefined."""
    if policy is None:
        raise TypeError("policy must be an array, a dict, a function, a Solution or an agent, got None")
    reader = PolicyReader(encoding.space, env.action_space, policy, None, deterministic=True, use_action_mask=False)
    if (pair_count := encoding.size * len(reader.actions)) > MAX_POLICY_SIZE:
        raise ValueError(f"env must have at most {MAX_POLICY_SIZE:,} state-action pairs, got {pair_count:,}")
    if reader.requires_masks:
        raise ValueError("policy must not need action masks, got an agent with use_action_mask=True")
    observations = [encoding.decode(state) for state in range(encoding.size)]
    if isinstance(policy, Solution):  # it is indexed by state, not by observation
        task = Task(env)
        indices, is_decision_state = _index_states(task, encoding)
        outputs = np.full(encoding.size, NO_OUTPUT)
        actions = expand_state_array(task, policy.policy, is_q=False)[: len(indices)]
        outputs[indices[is_decision_state]] = actions[is_decision_state]
    elif reader.array is not None and not reader.is_array_by_observation:
        shape = tuple(encoding.sizes or ())
        raise ValueError(f"policy must have shape {shape} or {(*shape, len(reader.actions))}, got {reader.array.shape}")
    else:
        outputs = reader.read_outputs(observations)
    if outputs.ndim == 2:
        outputs = np.where(outputs.any(axis=1, keepdims=True), outputs, NO_OUTPUT)
    is_used = np.ones(encoding.size, bool)
    table = reader.convert_outputs(outputs, None, is_used, lambda state: f"observation {observations[state]!r}")
    if table.ndim == 1:
        table = np.equal.outer(table, np.arange(len(reader.actions))).astype(float)
    table.flags.writeable = False
    return table.reshape(*encoding.sizes or (), -1)
