"""The vector env, which steps all sub-envs with array operations."""

from copy import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import ResetNeeded
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from windy_grid_gym import validation
from windy_grid_gym.envs.grid_env import GridEnv
from windy_grid_gym.envs.reset_options import parse_reset_options
from windy_grid_gym.envs.specs import make_spec_portable
from windy_grid_gym.envs.streams import RandomStreams
from windy_grid_gym.mdp.step_rules import advance_patrols, to_layout_state
from windy_grid_gym.worlds.world import FIELD_NAMES

MAX_FUSED_ENTRIES = 32_768  # Larger tables that are indexed by entry would not fit in the CPU cache.
ZERO = np.array(0)  # NumPy compares with an array faster than with a Python number.
VECTOR_KEYWORDS = ("num_envs", "vectorization_mode", "autoreset_mode", "max_episode_steps")
STATE_ATTRIBUTES = ("state", "s", "joint_state")


class GridVectorEnv(VectorEnv):
    """The vector env that `gym.make_vec` returns.

    Args:
        num_envs: The number of sub-envs.
        max_episode_steps: The time limit; by default the world's, and -1 for none.
        autoreset_mode: One of Gymnasium's three `AutoresetMode`s, or its value.
        **kwargs: The arguments of `GridEnv`.

    Raises:
        ValueError: If an argument is invalid, or `render_mode` is "human".
    """

    _spec: EnvSpec | None = None
    _streams: RandomStreams | None = None  # None while the sub-envs share `np_random`

    def __init__(
        self,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **kwargs: Any,
    ) -> None:
        self._template = template = GridEnv(**kwargs)
        if template.render_mode == "human":
            raise ValueError("render_mode must be 'rgb_array' or 'ansi', got 'human'; wrap the env in HumanRendering")
        self.world, self.layouts, self.render_mode = template.world, template.layouts, template.render_mode
        self.num_envs = validation.validate_int("num_envs", num_envs, 1, 1e8)
        limit = self.world.time_limit if max_episode_steps is None else max_episode_steps
        self._time_limit = np.inf if limit == -1 else validation.validate_int("max_episode_steps", limit, 1, 1e18)
        self._autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = template.metadata | {
            "render_modes": ["rgb_array", "ansi"],
            "autoreset_mode": self._autoreset_mode,
        }
        self.single_action_space = template.action_space
        self.single_observation_space = template.observation_space
        self.action_space = batch_space(template.action_space, self.num_envs)
        self.observation_space = batch_space(template.observation_space, self.num_envs)

        # Each table lookup is a pass over all sub-envs, so `_next_state` combines three: it resolves pools of one
        # state, and holds `~state` for a terminal one. In a small world the tables are fused with `next_node`, that
        # is, indexed by its flat entry and not by node.
        model = template.model
        pooled_nodes = np.flatnonzero(model.pool_index >= 0)
        next_state = np.arange(len(model.pool_index))
        next_state[pooled_nodes] = model.pool_states[model.pool_offsets[model.pool_index[pooled_nodes]]]
        np.invert(next_state, next_state, where=model.terminal)
        self._is_fused = model.next_node.size <= MAX_FUSED_ENTRIES
        nodes = model.next_node.ravel() if self._is_fused else slice(None)
        self._next_state, self._reward, self._pool = next_state[nodes], model.reward[nodes], model.pool_index[nodes]
        has_random_pool = np.append(np.diff(model.pool_offsets) > 1, False)[self._pool]
        self._has_random_pool = has_random_pool if has_random_pool.any() else None
        self._landing_cell = model.landing_cell[nodes] if self.layouts and template.arrays.has_patrols else None
        self._layout_names = np.array(() if self.layouts is None else self.layouts.names, np.int64)
        self._action_count = np.array(model.n_actions)

        # States are stored as `state * action_count`, so that `step` can return its array of states without a copy.
        self._state_offsets = np.full(self.num_envs, -model.n_actions)
        self._phase_offsets = np.zeros(self.num_envs, np.int64)  # as in GridEnv
        # One step counter and each episode's start step are cheaper to maintain than a counter for each sub-env.
        self._step_count = self._earliest_start_step = 0
        self._start_steps = np.zeros(self.num_envs, np.int64)
        self._pending_resets = np.arange(self.num_envs)  # indices of sub-envs
        self._has_reset = False
        self._visit_counts = template.views.create_visit_counts(self.num_envs) if template.view_visit_counts else None
        self._user_attributes: dict[str, tuple[Any, ...]] = {}

    @property
    def spec(self) -> EnvSpec | None:
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        if spec is not None:
            spec.max_episode_steps = None if self._time_limit == np.inf else int(self._time_limit)
            make_spec_portable(spec, self.world, self.layouts)
        self._spec = spec

    @property
    def np_random(self) -> Any:
        """The shared generator; after a list of seeds, a tuple with the generator of each sub-env."""
        return super().np_random if self._streams is None else self._streams.expose_generators()

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self._np_random, self._np_random_seed = generator, -1
        self._streams = None

    @property
    def np_random_seed(self) -> Any:
        """The seed of `np_random`, or a tuple of seeds."""
        return super().np_random_seed if self._streams is None else tuple(self._streams.seeds)

    @property
    def state(self) -> np.ndarray:
        """A read-only copy of each sub-env's state. To move agents, use `set_attr` or the options of `reset`."""
        states = self._get_joint_states()
        if self._has_reset:
            states = to_layout_state(states, self._template.model.joint_cell_count, self._template.model.cell_count)
        return np.broadcast_to(states, self.num_envs)

    def make_single_env(self) -> gym.Env:
        """Return a new single env with the same worlds, observations and time limit."""
        env = GridEnv(**self._template.get_constructor_kwargs())
        return env if self._time_limit == np.inf else gym.wrappers.TimeLimit(env, int(self._time_limit))

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        """Start an episode in each sub-env.

        Args:
            seed: With an int, all sub-envs share one generator, so a run repeats only with the same `num_envs`. With a
                list, each sub-env has its own, and its episodes are those of a single env with that seed.
            options: Those of `GridEnv.reset`, and "reset_mask", a boolean array of the sub-envs to reset.

        Returns:
            The observations and the info dict.

        Raises:
            ValueError: If `seed` or an option is invalid.
            ResetNeeded: If the first reset omits a sub-env.
        """
        options = dict(options or {})
        mask = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise ValueError(f"reset_mask must be {self.num_envs} booleans, got {mask.dtype} of shape {mask.shape}")
        if not (self._has_reset or mask.all()):
            raise ResetNeeded("reset all sub-envs once before using reset_mask")
        model = self._template.model
        layout_index, joint_cell, phase = parse_reset_options(options, self._template.arrays, model, self.layouts)
        self._apply_seed(seed, mask)

        states = self._state_offsets // self._action_count
        self._start_episodes(states, np.flatnonzero(mask), layout_index)
        if joint_cell is not None:
            states[mask] = joint_cell
        (states if self.layouts is None else self._phase_offsets)[mask] += phase * model.joint_cell_count
        self._record_visits(states, np.flatnonzero(mask))
        self._state_offsets = states * self._action_count
        self._pending_resets = self._pending_resets[~mask[self._pending_resets]]
        self._has_reset = True
        is_initial = (self._start_steps == self._step_count) & (states + self._phase_offsets < model.joint_cell_count)
        return self._build_observations(states, np.flatnonzero(is_initial)), self._build_info(states, mask)

    def step(self, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        """Take one action in each sub-env.

        Returns:
            The observations, the rewards, `terminated`, `truncated` and the info dict.

        Raises:
            ValueError: If `actions` is not in the action space. The env is then unchanged.
            ResetNeeded: If a sub-env needs a reset that the autoreset mode does not provide.
        """
        reset_indices = self._pending_resets
        if not self._has_reset or (len(reset_indices) and self._autoreset_mode is AutoresetMode.DISABLED):
            raise ResetNeeded(f"sub-envs {reset_indices} need reset() before step()")
        states, rewards = self._sample_transitions(self._state_offsets + self._validate_actions(actions))
        self._step_count += 1
        if len(reset_indices):
            self._start_episodes(states, reset_indices)
            rewards[reset_indices] = 0.0
        done = terminated = states < ZERO
        self._pending_resets = done_indices = terminated.nonzero()[0]
        if len(done_indices):
            states[done_indices] = ~states[done_indices]
        if self._step_count - self._earliest_start_step >= self._time_limit:  # That episode may have ended since.
            self._earliest_start_step = self._start_steps.item(self._start_steps.argmin())
        if self._step_count - self._earliest_start_step >= self._time_limit:
            truncated = self._start_steps == self._earliest_start_step
            done = terminated | truncated
            self._pending_resets = done_indices = done.nonzero()[0]
        else:
            truncated = np.zeros(self.num_envs, bool)
        if self._visit_counts is not None:
            self._template.views.record_visits(self._visit_counts, states)

        info: dict[str, Any] = {}
        if self._autoreset_mode is AutoresetMode.SAME_STEP and len(done_indices):
            reset_indices, self._pending_resets = done_indices, done_indices[:0]
            info = self._build_final_info(states, done, done_indices)
            self._start_episodes(states, reset_indices)
            self._record_visits(states, reset_indices)
        if self.layouts is not None:
            info |= self._build_info(states, np.ones(self.num_envs, bool))
        np.multiply(states, self._action_count, self._state_offsets)
        return self._build_observations(states, reset_indices), rewards, terminated, truncated, info

    def render(self) -> tuple[Any, ...]:
        """Return the frame of each sub-env."""
        return self.call("render")

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Return, for each sub-env, the result of its method `name`, or the attribute `name` if it is not callable.

        Raises:
            ValueError: If `name` is "reset", "step" or "close".
            AttributeError: If the sub-envs have no such attribute.
        """
        if name in ("reset", "step", "close"):
            raise ValueError(f"call({name!r}) is not supported; use the vector env's own {name}()")
        values = self._get_vector_attribute(name)
        results = []
        for index, joint_state in enumerate(self._get_joint_states().tolist()):
            if self._has_reset:
                self._template.joint_state = joint_state
            value = getattr(self._template, name) if values is None else values[index]
            results.append(value(*args, **kwargs) if callable(value) else value)
        return tuple(results)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Return the attribute `name` of each sub-env."""
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute of each sub-env.

        Args:
            name: "state", "np_random", or the name of a new attribute.
            values: A list or tuple with a value for each sub-env, or any other value for all of them.

        Raises:
            ValueError: If `values` has the wrong length or holds an invalid state.
            AttributeError: If `name` is fixed by the world or by the constructor.
        """
        values = tuple(values) if isinstance(values, list | tuple) else (values,) * self.num_envs
        if len(values) != self.num_envs:
            raise ValueError(f"values must have num_envs={self.num_envs} entries, got {len(values)}")
        if name in STATE_ATTRIBUTES:
            self._set_states(name, values)
        elif name == "np_random":
            if not all(isinstance(value, np.random.Generator) for value in values):
                raise TypeError(f"np_random must be numpy Generators, got {values!r}")
            self._streams = RandomStreams(values, [-1] * self.num_envs, prefetch=False)
        elif name in (*dir(self._template), *FIELD_NAMES, *VECTOR_KEYWORDS, "_max_episode_steps", "_elapsed_steps"):
            raise AttributeError(f"{name} cannot be set on sub-envs; pass other keywords to gym.make_vec instead")
        else:
            self._user_attributes[name] = values

    def _get_vector_attribute(self, name: str) -> tuple[Any, ...] | None:
        """Return the values of an attribute that the template `GridEnv` does not hold; None for any other."""
        if name in ("np_random", "np_random_seed"):
            value = getattr(self, name)
            return (value,) * self.num_envs if self._streams is None else value
        if name == "_elapsed_steps":
            return tuple((self._step_count - self._start_steps).tolist())
        if name == "_max_episode_steps" and self._time_limit != np.inf:
            return (self._time_limit,) * self.num_envs
        if name == "visit_counts" and self._visit_counts is not None:
            return tuple(self._visit_counts[:, None].copy())
        if name == "spec" and self.spec is not None:
            spec = copy(self.spec)
            spec.kwargs = {key: value for key, value in spec.kwargs.items() if key not in VECTOR_KEYWORDS}
            return (spec,) * self.num_envs
        return self._user_attributes.get(name)

    def _get_joint_states(self) -> np.ndarray:
        return self._state_offsets // self._action_count + self._phase_offsets

    def _set_states(self, name: str, values: tuple[Any, ...]) -> None:
        if not self._has_reset:
            raise ResetNeeded(f"call reset() before set_attr({name!r}, ...)")
        joint_states = self._get_joint_states()
        for index, value in enumerate(values):  # The template validates all values before any takes effect.
            self._template.joint_state = joint_states.item(index)
            setattr(self._template, name, value)
            joint_states[index] = self._template.joint_state
        states = joint_states % self._template.model.n_states
        self._state_offsets = states * self._action_count
        self._phase_offsets = joint_states - states
        if self._visit_counts is not None:
            self._visit_counts.fill(0)
            self._template.views.record_visits(self._visit_counts, states)

    def _apply_seed(self, seed: Any, mask: np.ndarray) -> None:
        """Seed the sub-envs in `mask`. None, alone or in a list, leaves a stream unchanged."""
        if seed is None:
            return
        if np.ndim(seed) == 0:
            if self._streams is None or mask.all():
                super().reset(seed=int(seed))
                self._streams = None
                return
            seed = range(int(seed), int(seed) + self.num_envs)
        if len(seed) != self.num_envs:
            raise ValueError(f"a list of seeds must have num_envs={self.num_envs} entries, got {len(seed)}")
        seeds = {
            index: validation.validate_int(f"seed[{index}]", entry, 0, np.inf)
            for index, entry in enumerate(seed)
            if entry is not None and mask[index]
        }
        if self._streams is not None:
            for index, entry in seeds.items():
                self._streams.reseed(index, entry)
        elif seeds:
            # Sub-envs without a seed derive theirs from the shared generator, so a seeded run stays reproducible.
            derived_seeds = self.np_random.integers(2**63, size=self.num_envs).tolist()
            all_seeds = [seeds.get(index, derived) for index, derived in enumerate(derived_seeds)]
            generators = [seeding.np_random(entry)[0] for entry in all_seeds]
            self._streams = RandomStreams(generators, all_seeds, prefetch=True)

    def _exclude_pending_resets(self, indices: np.ndarray) -> np.ndarray:
        """Remove the sub-envs that this step only resets, because a single env samples no outcome for them."""
        pending = self._pending_resets
        return indices[~np.isin(indices, pending, kind="table")] if len(pending) else indices

    def _validate_actions(self, actions: ArrayLike) -> np.ndarray:
        array = np.asarray(actions)
        if array.shape == (self.num_envs,) and array.dtype.kind in "iu":
            array = array.astype(np.int64, copy=False)
            unsigned = array.view(np.uint64)  # A negative action becomes a huge one.
            if unsigned.item(unsigned.argmax()) < self.world.moves:  # `argmax` is twice as fast as `max`.
                return array
        raise ValueError(f"actions must be {self.num_envs} integers from 0 to {self.world.moves - 1}, got {array!r}")

    def _sample_transitions(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the next state (`~state` if terminal) and the reward of each `state * action_count + action`."""
        model = self._template.model
        if len(model.thresholds):
            if self._streams is None:
                samples = super().np_random.random(self.num_envs)
            else:
                samples = np.zeros(self.num_envs)
                active_indices = self._exclude_pending_resets(np.arange(self.num_envs))
                samples[active_indices] = self._streams.sample_uniform(active_indices)
            outcomes = np.zeros(self.num_envs, np.uint8)
            for threshold in model.thresholds:  # With so few thresholds, this is much faster than `searchsorted`.
                outcomes += (samples >= threshold).view(np.uint8)
            entries *= len(model.probability)
            entries += outcomes
        # The indices are known to be in range, and "wrap" is the mode that checks them fastest.
        rows = entries if self._is_fused else model.next_node.take(entries, mode="wrap").astype(np.intp)
        states, rewards = self._next_state.take(rows, mode="wrap"), self._reward.take(rows, mode="wrap")
        if self._has_random_pool is not None:
            indices = self._has_random_pool.take(rows).nonzero()[0]
            if self._streams is not None:
                indices = self._exclude_pending_resets(indices)
            states[indices] = self._sample_pools(self._pool[rows[indices]], indices)
        if self._landing_cell is not None and self.layouts:
            self._phase_offsets, collision_rewards = advance_patrols(
                self._phase_offsets,
                self._landing_cell.take(rows),
                self.layouts.patrol_counts,
                model.joint_cell_count,
                self.layouts.arrays.collision,
            )
            rewards += collision_rewards
        return states, rewards

    def _sample_integers(self, indices: np.ndarray, upper_bounds: np.ndarray | int) -> np.ndarray:
        if self._streams is None:
            return self.np_random.integers(upper_bounds, size=len(indices) if isinstance(upper_bounds, int) else None)
        return self._streams.sample_integers(indices, upper_bounds)

    def _sample_pools(self, pools: np.ndarray, indices: np.ndarray) -> np.ndarray:
        model = self._template.model
        offsets = model.pool_offsets[pools]
        return model.pool_states[offsets + self._sample_integers(indices, model.pool_offsets[pools + 1] - offsets)]

    def _start_episodes(self, states: np.ndarray, indices: np.ndarray, layout_index: int | None = None) -> None:
        """Write a sampled start state into `states` for each sub-env in `indices`."""
        model = self._template.model
        if self.layouts is None:
            start_count = len(model.starts)
            states[indices] = model.starts[self._sample_integers(indices, start_count) if start_count > 1 else 0]
        else:
            is_sampled = layout_index is None
            pools = (
                self._sample_integers(indices, model.n_layouts) if is_sampled else np.full(len(indices), layout_index)
            )
            states[indices] = self._sample_pools(pools, indices)
            self._phase_offsets[indices] = 0
        self._start_steps[indices] = self._step_count
        if self._visit_counts is not None:
            self._visit_counts[indices] = 0

    def _record_visits(self, states: np.ndarray, indices: np.ndarray) -> None:
        if self._visit_counts is not None:
            self._template.views.record_visits(self._visit_counts, states[indices], indices)

    def _build_info(self, states: np.ndarray, mask: np.ndarray) -> dict[str, np.ndarray]:
        if self.layouts is None:
            return {}
        names = self._layout_names.take(states // self._template.model.cell_count)
        return {"layout": names * mask, "_layout": mask.copy()}

    def _build_final_info(self, states: np.ndarray, done: np.ndarray, indices: np.ndarray) -> dict[str, Any]:
        """Return the info entries of the episodes that end in this step: those of the sub-envs `indices`."""
        joint_states = states[indices] + self._phase_offsets[indices]
        if self._visit_counts is None:
            observations = self._template.observations.table[joint_states]
        else:
            observations = self._template.views.build_counted_batch(self._visit_counts[indices], joint_states)
        final_observations = np.full(self.num_envs, None)
        final_observations[indices] = np.fromiter(observations, object)
        return {
            "final_obs": final_observations,
            "_final_obs": done.copy(),
            "final_info": self._build_info(states, done),
            "_final_info": done.copy(),
        }

    def _build_observations(self, states: np.ndarray, initial_indices: np.ndarray) -> np.ndarray:
        """Return the observations of `states`. The sub-envs `initial_indices` are at step 0 of their episodes."""
        if self.layouts is not None:
            states = states + self._phase_offsets
        elif self._template.observation_config.observation == "index":
            return states
        if self._visit_counts is not None:
            return self._template.views.build_counted_batch(self._visit_counts, states)
        table, initial_offset = self._template.observations.table, self._template.observations.initial_offset
        observations = table.take(states, axis=0)
        if initial_offset:
            observations[initial_indices] = table[initial_offset + states[initial_indices]]
        return observations
