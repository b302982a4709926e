"""Sources of experience in Python: any env through `reset` and `step`, or a gridworld with a resumable state."""

from collections.abc import Mapping
from functools import cached_property

import gymnasium as gym
import numpy as np

from windy_agents.compiled import pcg
from windy_agents.compiled.layout_source import LayoutSource, RelativeSource, ViewSource
from windy_agents.compiled.model_source import ELAPSED_STEPS, STATE, IndexSource, ModelSource, SourceState
from windy_agents.core.parts import validate_range
from windy_agents.core.protocols import State
from windy_agents.values.encoding import Encoding, FloatEncoding, NetworkEncoding
from windy_grid_gym.envs.grid_env import GridEnv
from windy_grid_gym.envs.lazy_observations import LazyObservationTable
from windy_grid_gym.envs.wrapper_inspection import DEFAULT_WRAPPERS, get_time_limit, list_layers
from windy_grid_gym.mdp.step_rules import MAX_VISIT_COUNT, to_layout_state

NO_TIME_LIMIT = 2**62


def find_compile_blocker(env: gym.Env, encoding: Encoding) -> str | None:
    """Return the name of what prevents stepping `env` from its model's arrays, or None if nothing does."""
    for layer in list_layers(env):
        if type(layer) not in (GridEnv, *DEFAULT_WRAPPERS):
            return type(layer).__name__
    if _has_lazy_box_observations(env.unwrapped) and type(encoding) not in (NetworkEncoding, FloatEncoding):
        return type(encoding).__name__
    return "human rendering" if env.render_mode == "human" else None


def _has_lazy_box_observations(env: gym.Env) -> bool:
    is_lazy = isinstance(env, GridEnv) and isinstance(env.observations.table, LazyObservationTable)
    return is_lazy and isinstance(env.observation_space, gym.spaces.Box)


class EnvSource(SourceState):
    """Any Gymnasium env. Other code may use it between calls of `learn`, so each call starts a new episode.

    The loop must step it inside a `with` block.
    """

    is_resumable = False  # whether an episode continues across calls of `learn`
    stored_keys = frozendict(place="episode_state", noise="rng_state", visits="visits", visit_counts="visit_counts")
    transient_attributes = frozenset({"state", "previous_state", "encoded_rows"})

    def __init__(self, env: gym.Env, encoding: Encoding, blank_state: State) -> None:
        assert isinstance(env.action_space, gym.spaces.Discrete)
        self.env = env
        self.grid = env.unwrapped if isinstance(env.unwrapped, GridEnv) else None
        self.encoding = encoding
        self.action_offset, self.n_actions = int(env.action_space.start), int(env.action_space.n)
        self.episode_state = np.zeros(2, np.int64)
        self.rng_state = np.zeros(4, np.uint64)
        self.visits = np.zeros(self.grid.arrays.phase_count * self.grid.model.cell_count if self.grid else 0, np.int64)
        if self.grid and self.grid.view_visit_counts:
            self.visit_counts = self.grid.views.create_visit_counts(1)
        self.state = self.previous_state = blank_state  # These keep alive the states that the compiled loop borrows.
        self._next_seed: int | None = None
        self._step_target = env
        self._encode, self._identity_count = encoding.encode, encoding.identity_limit

    @cached_property
    def encoded_rows(self) -> np.ndarray:
        """The encoded observation table of a gridworld; with layouts, the rows of the first layout."""
        assert self.grid
        table, model = self.grid.observations.table, self.grid.model
        if isinstance(table, LazyObservationTable):
            phase_offsets = model.joint_cell_count * np.arange(self.grid.arrays.phase_count)
            table = table[np.add.outer(phase_offsets, range(model.cell_count)).ravel()]
        return self.encoding.encode_rows(self.encoding.flatten_batch(table)[0])

    @property
    def position(self) -> int | None:
        """The agent's state in a gridworld; None in another env, or before the first reset."""
        return self.grid.state if self.grid and self.grid.state >= 0 else None

    def seed(self, seed: int) -> None:
        self._next_seed = seed

    def __enter__(self) -> None:
        self._visits_memoryview = self.visits.data  # It is faster to increment than the array, but not picklable.

    def __exit__(self, *exception_info: object) -> None:
        del self._visits_memoryview

    def observe(self) -> State:
        return self.state

    def reset(self) -> State:
        seed, self._next_seed = self._next_seed, None
        self.state = self._encode(self.env.reset(seed=seed)[0])
        return self.state

    def step(self, action: int) -> tuple[State, float, bool, bool]:
        if not 0 <= action < self.n_actions:
            raise ValueError(
                f"the exploration chose an action that the env does not have: {action} is not in [0, {self.n_actions})"
            )
        if self.grid is not None:
            self._visits_memoryview[self.grid.state] += 1
        state, reward, terminated, truncated, _ = self._step_target.step(action + self.action_offset)
        if type(state) is not int or not 0 <= state < self._identity_count:
            state = self._encode(state)
            self.previous_state = self.state
        self.state = state
        return state, float(reward), terminated, truncated

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        max_state = len(self.visits) * self.grid.model.n_layouts - 1 if self.grid else 0
        validate_range("the env's state", self.episode_state[STATE], 0, max_state)
        validate_range("the episode's step count", self.episode_state[ELAPSED_STEPS], 0, 2**53)
        if self.grid and self.grid.view_visit_counts:
            validate_range("visit_counts", self.visit_counts, 0, MAX_VISIT_COUNT)


class GridSource(EnvSource):
    """A gridworld with only the wrappers that `gym.make` adds.

    The source stores the env's state and generator, and applies the time limit itself. A run therefore continues
    exactly after other code has used the env, and in another process.
    """

    is_resumable = True
    grid: GridEnv

    def __init__(self, env: gym.Env, encoding: Encoding, blank_state: State) -> None:
        super().__init__(env, encoding, blank_state)
        self._time_limit = min(get_time_limit(env) or NO_TIME_LIMIT, NO_TIME_LIMIT)
        self._elapsed_steps = 0  # a copy of `episode_state[ELAPSED_STEPS]` inside the `with` block
        self._step_target = self.grid  # Bypass `TimeLimit`, whose step counter cannot be restored.

    @property
    def position(self) -> int:
        model = self.grid.model
        return to_layout_state(self.episode_state.item(STATE), model.joint_cell_count, model.cell_count)

    def seed(self, seed: int) -> None:
        self.episode_state[:] = self.grid.model.starts[0], 0
        if self.grid.model.stochastic:
            self.rng_state[:] = pcg.export_state(np.random.default_rng(seed))

    def __enter__(self) -> None:
        """Load the stored state into the env."""
        grid, model = self.grid, self.grid.model
        joint_state, self._elapsed_steps = self.episode_state.tolist()
        phase, joint_cell = divmod(joint_state, model.joint_cell_count)
        if model.is_decision_state[joint_cell]:  # Otherwise the episode has terminated, and the loop resets the env.
            layout = grid.layouts.names[joint_cell // model.cell_count] if grid.layouts else None
            self.env.reset(options={"layout": layout, "cell": model.get_cell(joint_cell), "phase": phase})
            if grid.visit_counts is not None:
                grid.visit_counts[...] = self.visit_counts
            self.state = self._encode(grid.observe_state()[0])
        if model.stochastic:
            grid.adopt_generator(pcg.restore_generator(self.rng_state))
        super().__enter__()

    def __exit__(self, *exception_info: object) -> None:
        """Store the env's state."""
        self.episode_state[:] = max(self.grid.joint_state, 0), self._elapsed_steps
        if self.grid.visit_counts is not None:
            self.visit_counts[...] = self.grid.visit_counts
        if self.grid.model.stochastic:
            self.rng_state[:] = pcg.export_state(self.grid.np_random)
        super().__exit__()

    def reset(self) -> State:
        self._elapsed_steps = 0
        return super().reset()

    def step(self, action: int) -> tuple[State, float, bool, bool]:
        state, reward, terminated, _ = super().step(action)
        self._elapsed_steps += 1
        return state, reward, terminated, self._elapsed_steps >= self._time_limit

    def make_compiled_source(self) -> ModelSource:
        """Return a compilable source that shares this one's state and yields the same transitions, without the env."""
        grid = self.grid
        if _has_lazy_box_observations(grid):
            return (ViewSource if grid.observations.views else RelativeSource)(grid, self._time_limit, self)
        source_class = LayoutSource if grid.layouts else IndexSource if self._identity_count else ModelSource
        return source_class(grid, self._time_limit, self, self.encoded_rows)
