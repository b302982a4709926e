"""Turn a policy into a table with a row for each state of a task, or find that it must be played."""

from copy import copy
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from windy_grid_gym.envs.wrapper_inspection import list_layers
from windy_grid_gym.evaluation import table_readers, torch_adapters
from windy_grid_gym.evaluation.action_masks import MISSING_MASK_MESSAGE, read_action_masks
from windy_grid_gym.evaluation.policy_outputs import UNKNOWN_ACTION, sample_action
from windy_grid_gym.evaluation.policy_reader import PolicyReader
from windy_grid_gym.evaluation.task import Task, list_observation_wrappers
from windy_grid_gym.solvers.solution import Solution

# The number of steps in which a policy is compared with its table.
MIN_PROBE_STEPS = 300
PROBE_STEPS_PER_STATE = 12
MAX_PROBE_STEPS = 20_000


class PolicyAdapter:
    """A policy on a task. The parameters are those of `evaluate`.

    Attributes:
        action_masks: `[row, action]`, if the policy uses masks.
        is_inconsistent: Whether `build_table` saw two different outputs for one observation.
    """

    def __init__(
        self, task: Task, policy: Any = None, q: Any = None, deterministic: bool = True, use_action_mask: bool = False
    ) -> None:
        action_space = spaces.Discrete(task.mdp.n_actions)
        self.task, self.is_inconsistent = task, False
        self.reader = reader = PolicyReader(
            task.observation_space, action_space, policy, q, deterministic, use_action_mask
        )
        self.action_masks = read_action_masks(task) if reader.uses_masks else None
        if reader.requires_masks and self.action_masks is None:
            raise ValueError(f"{MISSING_MASK_MESSAGE}, which {type(task.env.unwrapped).__name__} lacks")
        self._uses_torch = any(map(torch_adapters.is_module, [reader.source, getattr(reader.source, "policy", None)]))
        self._state_array = None
        if reader.array is not None and not self._is_indexed_by_observation():
            self._state_array = expand_state_array(task, reader.array, reader.is_q)
        check_observation_wrappers(task.observation_wrappers, reader.source)

    @cached_property
    def outputs(self) -> np.ndarray:
        """The policy's raw output for each row."""
        if self._state_array is not None:
            return self._state_array
        keywords = {} if self.action_masks is None else {"action_masks": self.action_masks}
        return self.task.query_policy(self.reader.read_outputs, self._uses_torch, **keywords)

    def build_table(self) -> np.ndarray | None:
        """Return actions `[row]` or probabilities `[row, action]`, or None if the policy must be played."""
        task, reader = self.task, self.reader
        if reader.predictor and not reader.deterministic:
            return None
        table = None
        if self._state_array is not None or task.is_markov:
            table = reader.convert_outputs(self.outputs, self.action_masks, task.is_decision_row, self._describe_row)
        if reader.is_pure:
            return table
        is_recurrent = reader.predictor is not None and reader.predictor.state is not None
        probe = copy(reader)
        probe.predictor = reader.predictor and reader.predictor.copy_with_model()
        if table is None or is_recurrent or self._uses_torch:
            self.is_inconsistent = not self._is_repeatable(probe)
        else:
            self.is_inconsistent = not self._matches_table(probe, table)
        may_have_memory = probe.predictor is None or probe.predictor.has_unresettable_memory
        if self.is_inconsistent and reader.deterministic and may_have_memory and not is_recurrent:
            raise ValueError(
                "policy returned different outputs for the same observation. If it is stochastic, return its "
                "probabilities, or pass deterministic=False to sample episodes. If it has memory, give it "
                "predict(observations, state, episode_start, deterministic), so that the memory can be reset"
            )
        return None if self.is_inconsistent or is_recurrent else table

    def _describe_row(self, row: int) -> str:
        state = row % self.task.mdp.n_states
        return self.task.describe_state(state) if self.task.layouts else f"state {state}"

    def _get_masks(self, rows: list[int]) -> np.ndarray | None:
        return None if self.action_masks is None else self.action_masks[rows]

    def _is_indexed_by_observation(self) -> bool:
        """Whether the shape of the policy's array means `array[*observation]`, and that differs from `array[state]`."""
        task, space = self.task, self.task.observation_space
        is_state = isinstance(space, spaces.Discrete | spaces.Tuple) and not task.observation_wrappers
        if is_state or isinstance(self.reader.source, Solution) or not self.reader.is_array_by_observation:
            return False
        if table_readers.get_index_shape(space) != (task.mdp.n_states,):
            return True
        if task.is_markov:
            indices = task.query_policy(lambda batch: np.array([table_readers.list_integers(o)[0] for o in batch]))
            if (indices == np.arange(len(indices)))[task.is_decision_row].all():
                return False
        raise ValueError(
            "the wrappers renumber the states, so an array's rows could be states or observations; "
            "pass a function of the observation, or the whole result of solve"
        )

    def _is_repeatable(self, reader: PolicyReader) -> bool:
        observations, rows = self.task.sample_observations()
        first, *later = (reader.read_outputs(observations, self._get_masks(rows)) for _ in range(3))
        return all(np.array_equal(first, outputs, equal_nan=True) for outputs in later)

    def _matches_table(self, reader: PolicyReader, table: np.ndarray) -> bool:
        """Whether the policy follows `table` in real episodes, where randomness and memory would matter most."""
        task, env, generator = self.task, self.task.copy_env(), np.random.default_rng(0)
        visited_rows: set[int] = set()
        episode_length = 0
        for step in range(MAX_PROBE_STEPS):
            if step >= MIN_PROBE_STEPS + PROBE_STEPS_PER_STATE * len(visited_rows):
                break
            if is_start := episode_length == 0:
                observation = env.reset(seed=None if step else 0)[0]
            visited_rows.add(row := task.get_state(env, observation) + (task.initial_offset if is_start else 0))
            output = reader.read_step([observation], is_start, self._get_masks([row]))[0]
            if output.ndim < table[row].ndim:
                output = reader.expand_to_probabilities(output)
            if output.shape != table[row].shape or np.abs(output - table[row]).max() > 1e-6:
                return False
            action, is_available = sample_action(output, generator), task.mdp.is_available
            if action == UNKNOWN_ACTION or (is_available is not None and not is_available[row, action]):
                break  # the evaluation of the table reports it
            observation, _, terminated, *_ = env.step(action)
            episode_length = 0 if terminated or episode_length + 1 == task.time_limit else episode_length + 1
        return True


def expand_state_array(task: Task, array: np.ndarray, is_q: bool) -> np.ndarray:
    """Return an entry for each row of `task`, from an array indexed by state, by map cell, or by layout and state."""
    action_count, layout_count = task.mdp.n_actions, task.layout_count
    state_count = task.mdp.n_states // (layout_count or 1)
    entry_shapes: list[tuple[int, ...]] = [(action_count,)] if is_q else [(action_count,), ()]
    map_shape = None if task.observation_wrappers else task.map_shape
    if map_shape and array.shape in [(*map_shape, *shape) for shape in entry_shapes]:
        array = array.reshape(state_count, *array.shape[len(map_shape) :])
    shapes = [(state_count, *shape) for shape in entry_shapes]
    if layout_count and array.shape in shapes:
        array = np.broadcast_to(array, (layout_count, *array.shape))
    if layout_count and array.shape in [(layout_count, *shape) for shape in shapes]:
        by_phase = array.reshape(layout_count, task.mdp.period, -1, *array.shape[2:]).swapaxes(0, 1)
        return task.expand_to_rows(by_phase.reshape(-1, *array.shape[2:]))
    if array.shape not in [*shapes, None if is_q else (len(task.observation_table),)]:
        expected = " or ".join(map(str, shapes))
        suffix = f", for all {layout_count} layouts or for each" if layout_count else ""
        raise ValueError(f"{'q' if is_q else 'policy'} must have shape {expected}{suffix}, got shape {array.shape}")
    return task.expand_to_rows(array)


def get_evaluation_env(agent: Any, env: gym.Env) -> Any:
    """Return the env to evaluate on: `env`, or the agent's own if it has put observation wrappers around `env`."""
    training_env = _get_training_env(agent)
    single_env = getattr(training_env, "envs", [training_env])[0]
    for wrapper in list_layers(single_env)[: -len(list_layers(env))]:
        if isinstance(wrapper, gym.ActionWrapper):
            raise TypeError(f"the agent acts through its own {type(wrapper).__name__}, so its actions are not env's")
    has_own_wrappers = len(list_observation_wrappers(training_env)) > len(list_observation_wrappers(env))
    return training_env if has_own_wrappers else env


def check_observation_wrappers(wrapper_types: list[type], agent: Any) -> None:
    """Raise ValueError if `agent` learned under an observation wrapper that is not among `wrapper_types`."""
    for wrapper_type in list_observation_wrappers(_get_training_env(agent)):
        if wrapper_type not in wrapper_types:
            raise ValueError(
                f"policy learned on observations from {wrapper_type.__name__}, which env lacks. Evaluate it on the "
                "result of its get_env(); or if env has the same observations, pass a function that calls it"
            )


def _get_training_env(agent: Any) -> Any:
    """Our agents and Stable-Baselines3's return the env whose observations their `predict` takes."""
    return agent.get_env() if hasattr(agent, "get_env") else None
