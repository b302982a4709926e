"""An env as evaluation needs it: an MDP, a time limit, and the observation of each state."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from functools import cached_property
from os import PathLike
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv

from windy_grid_gym.envs import wrapper_inspection
from windy_grid_gym.envs.factory import EnvName, make_env
from windy_grid_gym.envs.grid_env import GridEnv
from windy_grid_gym.envs.wrapper_inspection import inherits_dynamics, is_observation_wrapper, list_layers
from windy_grid_gym.evaluation import toy_text, vector_env_adapters
from windy_grid_gym.evaluation.vector_env_adapters import ObservationTransform
from windy_grid_gym.solvers.mdp import NotExactError, get_world_mdp
from windy_grid_gym.worlds.world import World

type EnvLike = gym.Env | VectorEnv | EnvName  # or a VecEnv of Stable-Baselines3

PROBE_STEP_COUNT = 300  # steps in which observation wrappers may reveal memory or noise
MAX_BATCH_ELEMENTS = 16_000_000  # of the observations that a policy gets at once
MAX_TOTAL_ELEMENTS = 10**10


class Task:
    """Reads an env, a vector env, a `World`, an id or a world file, without changing it.

    A policy table has a row for each state. If a start has another observation at step 0 than later, the row
    `initial_offset + start` is for step 0.

    Attributes:
        env: The single env, with its wrappers.
        grid: The `GridEnv` inside, or None for a toy-text env.
        world: Its only world, or None.
        observation_wrappers: The classes of the wrappers that change observations.
        observation_table: The observation of each row, before those wrappers.
    """

    def __init__(self, env: EnvLike, goal_states: Iterable[int] | None = None) -> None:
        self.env, self._transforms = get_single_env(env)
        self.time_limit = wrapper_inspection.get_time_limit(self.env)
        self.observation_wrappers = list_observation_wrappers(self.env, self._transforms)
        _check_dynamics(self.env)
        base_env = self.env.unwrapped
        self.grid = grid = base_env if isinstance(base_env, GridEnv) else None
        self.layouts = grid.layouts if grid else None
        self.layout_count = len(self.layouts or ())
        self.world = grid.world if grid and not self.layouts else None
        if grid is None:
            self.mdp = toy_text.read_mdp(base_env, goal_states)
        elif goal_states is None:
            world = self.layouts.first_world if self.layouts else grid.world
            self.mdp = get_world_mdp((self.layouts or world).model, world.rewards.step, world.discount)
        else:
            raise ValueError(f"goal_states must be None for a gridworld, whose map has its goals, got {goal_states}")
        self.has_visit_counts = bool(grid and grid.view_visit_counts)
        self.observation_table = grid.observations.table if grid else np.arange(self.mdp.n_states)
        self.initial_offset = grid.observations.initial_offset if grid else 0

    @cached_property
    def observation_space(self) -> gym.Space:
        return (self._probe_env if self._transforms else self.env).observation_space

    @cached_property
    def map_shape(self) -> tuple[int, ...] | None:
        """The shape of a map that has one cell for each state, if there is one."""
        if self.grid is None:
            return toy_text.get_map_shape(self.env.unwrapped)
        return self.grid.arrays.symbols.shape[1:] if self.mdp.period == 1 else None

    @cached_property
    def is_decision_row(self) -> np.ndarray:
        """For each row, whether a policy ever acts there."""
        mask = np.zeros(len(self.observation_table), bool)
        mask[: self.mdp.n_states] = self.mdp.is_decision_state[: self.mdp.n_states]
        mask[self.initial_offset + self.mdp.starts] = True
        return mask

    @cached_property
    def is_markov(self) -> bool:
        """Whether the observation is a function of the row: not with visit counts, frame stacks, clocks or noise."""
        if self.has_visit_counts or not self.observation_wrappers:
            return not self.has_visit_counts
        *wrappers, base_env = list_layers(self._probe_env)
        if not hasattr(base_env, "s") or not all(inherits_dynamics(w, [gym.ObservationWrapper]) for w in wrappers):
            return False
        samples = zip(*self.sample_observations(), strict=True)
        return all(data_equivalence(observation, self._observe_row(row), exact=True) for observation, row in samples)

    @cached_property
    def has_observation_noise(self) -> bool:
        return bool(self.observation_wrappers) and not data_equivalence(
            self.sample_observations(0)[0], self.sample_observations(1)[0], exact=True
        )

    def describe_state(self, state: int) -> str:
        if self.grid is None:
            return f"state {state}"
        model = self.grid.model
        if self.layouts is None:
            return f"cell {model.get_cell(state)}"
        layout = self.layouts.names[state % model.joint_cell_count // model.cell_count]
        return f"cell {model.get_cell(state)} of layout {layout}"

    def expand_to_rows(self, by_state: np.ndarray) -> np.ndarray:
        """Append the rows of step 0 to an array that has an entry for each state."""
        return np.concatenate([by_state, by_state[: len(self.observation_table) - len(by_state)]])

    def get_state(self, env_copy: gym.Env, observation: Any) -> int:
        """Return the state of a copy of the env. For a toy-text env under wrappers, this needs `is_markov`."""
        if isinstance(base_env := env_copy.unwrapped, GridEnv):
            return base_env.joint_state
        return int(getattr(base_env, "s", 0) if self.observation_wrappers else observation)

    def copy_env(self) -> gym.Env:
        """Return a single env with the same observations and no time limit."""
        return copy_single_env(self.env, self._transforms)

    def sample_observations(self, seed: int = 0) -> tuple[list[Any], list[int]]:
        """Return the observations and rows of a random walk. `seed` is the env's; the actions are always the same."""
        env, generator, is_available = self.copy_env(), np.random.default_rng(0), self.mdp.is_available
        observations, rows = [], []
        observation, offset = env.reset(seed=seed)[0], self.initial_offset
        for _ in range(min(PROBE_STEP_COUNT, 10 + MAX_BATCH_ELEMENTS // self._count_elements(observation))):
            observations.append(deepcopy(observation))
            rows.append(row := offset + self.get_state(env, observation))
            action = int(generator.integers(self.mdp.n_actions))
            if is_available is not None and not is_available[row, action]:
                action = int(is_available[row].argmax())
            observation, _, terminated, *_ = env.step(action)
            observation, offset = (env.reset()[0], self.initial_offset) if terminated else (observation, 0)
        return observations, rows

    def query_policy(
        self, function: Callable[..., np.ndarray], one_hot: bool = False, **row_arguments: np.ndarray
    ) -> np.ndarray:
        """Return `function(observations)` for every row, from batches that fit in memory.

        Args:
            function: Maps a batch of observations to an array with an entry for each.
            one_hot: Whether `function` may encode them one-hot, which takes more memory.
            row_arguments: Arrays indexed by row. `function` gets each batch's entries as keywords.
        """
        table, is_wrapped = self.observation_table, bool(self.observation_wrappers)
        example = self._observe_row(self.initial_offset + self.mdp.starts[0]) if is_wrapped else table[0]
        size = gym.spaces.flatdim(self.observation_space) if one_hot else self._count_elements(example)
        rows = np.flatnonzero(self.is_decision_row) if is_wrapped or self.layouts else np.arange(len(table))
        if len(rows) * size > MAX_TOTAL_ELEMENTS:
            raise ValueError(
                f"observations must have at most {MAX_TOTAL_ELEMENTS:,} elements in all, got {len(rows):,} x {size:,}"
            )
        results = []
        for batch in np.array_split(rows, min(len(rows), 1 + len(rows) * size // MAX_BATCH_ELEMENTS)):
            observations = [self._observe_row(row) for row in batch] if is_wrapped else table[batch]
            results.append(function(observations, **{name: array[batch] for name, array in row_arguments.items()}))
        outputs = np.zeros((len(table), *results[0].shape[1:]), np.result_type(*results))
        outputs[rows] = np.concatenate(results)
        return outputs

    def _count_elements(self, observation: Any) -> int:
        is_nested = isinstance(observation, dict | tuple)
        return gym.spaces.flatdim(self.observation_space) if is_nested else np.size(observation)

    @cached_property
    def _probe_env(self) -> gym.Env:
        env = self.copy_env()
        env.reset(seed=0)
        return env

    def _observe_row(self, row: int | np.integer) -> Any:
        *wrappers, base_env = list_layers(self._probe_env)
        setattr(base_env, "joint_state" if self.grid else "s", int(row) % self.mdp.n_states)
        observation = self.observation_table[row]
        observation = observation.copy() if self.observation_table.ndim > 1 else int(observation)
        for wrapper in reversed(wrappers):
            observation = wrapper.observation(observation)
        return deepcopy(observation)  # a wrapper may write every observation into the same array


def make_grid_task(env: EnvLike) -> tuple[Task, GridEnv]:
    """Return the task and the `GridEnv` of `env`, or raise TypeError unless it has exactly one map."""
    task = Task(env)
    if task.grid is None:
        raise TypeError(f"env must be one of our gridworlds, got {type(task.env.unwrapped).__name__}")
    if task.layouts:
        raise TypeError(
            f"env must have one map, got {task.layout_count:,} layouts; make an env of one of them, with "
            "layout_seed= or world=env.unwrapped.layouts[name]"
        )
    return task, task.grid


def get_single_env(env: EnvLike) -> tuple[gym.Env, list[ObservationTransform]]:
    """Return the one env that `env` stands for, and the observation transforms of its vector wrappers."""
    if isinstance(env, World):
        return GridEnv(env), []
    if isinstance(env, str | PathLike | EnvSpec | Sequence | np.ndarray):
        return make_env(env), []
    if isinstance(env, gym.Env):
        return env, []
    if not vector_env_adapters.is_vector_env(env):
        raise TypeError(f"env must be an env, a World, an id or a world file, got {type(env).__name__}")
    transforms = []
    for wrapper in vector_env_adapters.list_active_wrappers(env):
        if (transform := vector_env_adapters.create_transform(wrapper)) is None:
            raise _create_wrapper_error(wrapper)
        transforms.append(transform)
    first_env, *other_envs = vector_env_adapters.list_sub_envs(env)
    if any(get_env_signature(other) != get_env_signature(first_env) for other in other_envs):
        raise NotExactError("the sub-envs of this vector env differ; pass the one to evaluate on")
    return first_env, transforms


def copy_single_env(env: gym.Env, transforms: list[ObservationTransform], keep_time_limit: bool = False) -> gym.Env:
    """Return a copy to step, from the result of `get_single_env`."""
    env = wrapper_inspection.copy_for_rollouts(env, keep_time_limit)
    for transform in transforms:
        env = transform.wrap(env)
    return env


def list_observation_wrappers(env: Any, transforms: Iterable[ObservationTransform | None] = ()) -> list[type]:
    """Return the classes of the wrappers that change the observations of an env or a vector env."""
    if vector_env_adapters.is_vector_env(env):
        transforms = map(vector_env_adapters.create_transform, vector_env_adapters.list_active_wrappers(env))
        env = getattr(env.unwrapped, "envs", [None])[0]
    wrapper_types = [type(layer) for layer in list_layers(env) if is_observation_wrapper(layer)]
    return wrapper_types + [transform.wrapper_type for transform in transforms if transform]


def get_env_signature(env: gym.Env) -> tuple[object, ...]:
    """Return a value that is equal for two envs if they are the same task."""
    base_env = env.unwrapped
    if isinstance(base_env, GridEnv):
        model: object = base_env.layouts or base_env.world, base_env.observation_mode, base_env.observation_space
    else:
        model = getattr(base_env, "P", None)
    layer_types = [type(layer) for layer in list_layers(env) if not wrapper_inspection.is_passive_wrapper(layer)]
    return model, wrapper_inspection.get_time_limit(env), layer_types


def split_by_layout(by_state: np.ndarray, phase_count: int, layout_count: int) -> np.ndarray:
    """Reshape an array from `[joint state]` to `[layout, state]`, if there are layouts."""
    if not layout_count:
        return by_state
    shape = by_state.shape[1:]
    return by_state.reshape(phase_count, layout_count, -1, *shape).swapaxes(0, 1).reshape(layout_count, -1, *shape)


def _check_dynamics(env: gym.Env) -> None:
    """Raise `NotExactError` unless `env` has a model that its wrappers preserve."""
    *wrappers, base_env = list_layers(env)
    if wrapper_inspection.find_replaced_method(base_env):
        raise _create_wrapper_error(base_env)
    if not (inherits_dynamics(base_env, [GridEnv]) if isinstance(base_env, GridEnv) else hasattr(base_env, "P")):
        raise NotExactError(
            "exact answers need one of our gridworlds or an env that steps by a toy-text table P, "
            f"got {type(base_env).__name__}"
        )
    for wrapper in wrappers:
        if not (wrapper_inspection.is_passive_wrapper(wrapper) or is_observation_wrapper(wrapper)):
            raise _create_wrapper_error(wrapper)


def _create_wrapper_error(layer: object) -> NotExactError:
    prefix, name = "exact answers need the env's own rewards, actions and terminations", type(layer).__name__
    if method := wrapper_inspection.find_replaced_method(layer):
        return NotExactError(f"{prefix}, and {method}() was replaced on this {name} instance")
    return NotExactError(
        f"{prefix}, and {name} may change them. To evaluate on the underlying env, make it without that wrapper, "
        "but with the same observation wrappers"
    )
