"""The Gymnasium env."""

import operator
from bisect import bisect_right
from copy import deepcopy
from typing import Any, SupportsIndex

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import ResetNeeded

from windy_grid_gym import validation
from windy_grid_gym.envs.buffered_random import BufferedRandomEnv
from windy_grid_gym.envs.keywords import LayoutSource, WorldSource, make_worlds
from windy_grid_gym.envs.observations import get_observations, parse_observation_config
from windy_grid_gym.envs.renderer import Renderer
from windy_grid_gym.envs.reset_options import DEFAULT_RESET_OPTIONS, ResetOptions, parse_reset_options
from windy_grid_gym.envs.specs import make_spec_portable
from windy_grid_gym.envs.transition_table import Transitions, reject_edit
from windy_grid_gym.envs.views import Views
from windy_grid_gym.mdp.step_rules import advance_patrols, to_layout_state
from windy_grid_gym.mdp.world_arrays import MOVES, WorldArrays
from windy_grid_gym.worlds.world import World

# Attributes that are omitted from pickles and copies, and rebuilt from the world.
DERIVED_ATTRIBUTES = frozenset({
    "model", "observations", "_next_node", "_reward", "_has_event", "_event_tables", "_patrol_tables",
    "_observation_rows", "_transitions",
})  # fmt: skip


class GridEnv(BufferedRandomEnv):
    """A gridworld with wind, walls, holes, cliffs, tiles and patrols.

    Actions are 0 up, 1 down, 2 left and 3 right. With 8 or 9 moves, they continue with 4 up-left, 5 up-right,
    6 down-left and 7 down-right. With 5 or 9 moves, the last action stays in place.

    Args:
        world: A `World` or a dict of its fields, an id, a path, a map, or None for a `random_world`.
        observation: "index" (Discrete), "coords" (MultiDiscrete), "relative" or "view" (Box).
        render_mode: "human", "rgb_array", "ansi" or None.
        layouts: Seeds of random worlds, or a list of worlds. Each episode samples one, and `info["layout"]` names it.
        view_radius: The number of cells that a view extends in each direction; 4 by default.
        view_visit_counts: Whether views have a ninth channel with the current episode's visits to each cell.
        cell_size: Pixels per cell. If it is set, frames contain the map and nothing else.
        trail: Whether frames show the last steps; by default, only in a window.
        **overrides: Fields of `World`, and with `world=None` the arguments of `random_world`.

    Raises:
        ValueError: If an argument or the world is invalid.
        TypeError: If a keyword is unknown.
    """

    metadata: dict[str, Any] = {"render_modes": ["human", "rgb_array", "ansi"], "render_fps": 8}  # noqa: RUF012
    _spec: EnvSpec | None = None
    _transitions: Transitions | None = None

    def __init__(
        self,
        world: WorldSource = None,
        observation: str = "index",
        render_mode: str | None = None,
        *,
        layouts: LayoutSource | None = None,
        view_radius: int | None = None,
        view_visit_counts: bool = False,
        cell_size: int | None = None,
        trail: bool | None = None,
        **overrides: Any,
    ) -> None:
        super().__init__()
        if render_mode is not None and render_mode not in (modes := self.metadata["render_modes"]):
            raise ValueError(f"unknown render_mode {render_mode!r}; {validation.suggest_choice(render_mode, modes)}")
        self.observation_config = parse_observation_config(observation, view_radius, view_visit_counts)
        first_world, self.layouts = make_worlds(world, layouts, overrides)
        self._cached_world = 0, first_world  # a layout index and its World
        self.render_mode = render_mode
        self.renderer = Renderer(first_world, render_mode, cell_size, trail)
        # `_state` is a state of `model`, or -1 before the first reset. A model of layouts has no phases, so there
        # `_phase_offset` holds `phase * joint_cell_count`. The sum of the two is the joint state.
        self._state = -1
        self._phase_offset = 0
        self._layout_name = 0
        self._terminated = True
        self._bind_tables()
        self.visit_counts = self.views.create_visit_counts(1) if view_visit_counts else None
        self.observation_space = deepcopy(self.observations.space)
        self.action_space = gym.spaces.Discrete(self._action_count)

    def _bind_tables(self) -> None:
        """Store the tables that `step` reads as memoryviews, which return Python numbers much faster than NumPy does.

        CPython reads attributes more slowly from an object that has 30 or more, so the rarely read ones are in tuples.
        """
        layouts = self.layouts
        self.model = model = self.world.model if layouts is None else layouts.static_model
        self.observations = get_observations(self.arrays, self.observation_config)
        self._observation_rows = None if self.observation_mode == "index" else self.observations.make_row_lookup()
        self._action_count = model.n_actions
        self._outcome_count = len(model.probability)
        self._thresholds = model.thresholds.tolist()
        self._next_node = model.next_node.ravel().data
        self._reward = model.reward.data
        self._has_event = ((model.pool_index >= 0) | model.terminal).data
        self._event_tables = model.terminal.data, model.pool_index.data, model.pool_offsets.data, model.pool_states.data
        self._patrol_tables = (
            (model.landing_cell.data, layouts.patrol_counts.data, model.joint_cell_count, self.arrays.collision)
            if layouts and self.arrays.has_patrols
            else None
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        """Start an episode.

        Args:
            seed: A new seed for `np_random`, or None to continue its sequence.
            options: The start, as any of `{"layout": 7, "cell": (row, col), "phase": 0}`.

        Returns:
            The observation and the info dict.

        Raises:
            ValueError: If an option is unknown or invalid. The env is then unchanged.
        """
        start = (
            parse_reset_options(options, self.arrays, self.model, self.layouts) if options else DEFAULT_RESET_OPTIONS
        )
        if seed is not None:
            super().reset(seed=seed)
            self._discard_samples(prefetch=True)
        if options or self.layouts is not None:
            self._move_agent(self._sample_start(start))
        else:
            self._state = self._sample_pool(0)
        self._terminated = False
        self._restart_visit_counts()
        if self.render_mode:
            self.renderer.trail.clear()
            if self.render_mode == "human":
                self.render()
        return self.observe_state(0 if options and start.phase else self.observations.initial_offset)

    def step(self, action: SupportsIndex) -> tuple[Any, float, bool, bool, dict]:
        """Take `action`. After termination, the state no longer changes and the reward is 0.

        Returns:
            The observation, the reward, `terminated`, `truncated` (always False here) and the info dict.

        Raises:
            ValueError: If `action` is not in the action space. The env is then unchanged.
            ResetNeeded: If `reset` has never been called.
        """
        try:
            action_index = operator.index(action)
        except TypeError:
            action_index = -1
        if not 0 <= action_index < self._action_count:
            raise ValueError(f"action must be an integer from 0 to {self._action_count - 1}, got {action!r}")
        if self._terminated:
            if self._state < 0:
                raise ResetNeeded("call reset() before step()")
            observation, info = self.observe_state()
            return observation, 0.0, True, False, info
        if self.render_mode:
            self.renderer.trail.append(self.state)

        entry = self._state * self._action_count + action_index
        if self._thresholds:
            sample = self._samples.pop() if self._samples else self._sample_uniform()
            entry = entry * self._outcome_count + bisect_right(self._thresholds, sample)
        state = node = self._next_node[entry]
        reward: float = self._reward[node]
        if self._patrol_tables:
            landing_cell, patrol_counts, joint_cell_count, reward_per_collision = self._patrol_tables
            self._phase_offset, collision_reward = advance_patrols(
                self._phase_offset, landing_cell[node], patrol_counts, joint_cell_count, reward_per_collision
            )
            reward += collision_reward
        if self._has_event[node]:
            terminal, pool_index, _, _ = self._event_tables
            self._terminated = bool(terminal[node])
            if (pool := pool_index[node]) >= 0:
                state = self._sample_pool(pool)
        self._state = state
        if self.render_mode == "human":
            self.render()

        if self.visit_counts is not None:
            self.views.record_visits(self.visit_counts, state, 0)
            observation, info = self.observe_state()
            return observation, reward, self._terminated, False, info
        # This is `observe_state`, inlined because a call would add a tenth to the time of a step.
        rows = self._observation_rows
        if self.layouts is None:
            return state if rows is None else rows[state].copy(), reward, self._terminated, False, {}
        if rows is None:
            observation = to_layout_state(
                self._phase_offset + state, self.model.joint_cell_count, self.model.cell_count
            )
        else:
            observation = rows[self._phase_offset + state].copy()
        return observation, reward, self._terminated, False, {"layout": self._layout_name}

    def observe_state(self, row_offset: int = 0) -> tuple[Any, dict]:
        """Return the observation and the info dict of the current state. See `Observations` for `row_offset`."""
        rows = self._observation_rows
        observation: Any
        if rows is None:
            observation = self._state if self.layouts is None else self.state
        else:
            observation = rows[row_offset + self._phase_offset + self._state].copy()
            if self.visit_counts is not None:
                self.views.draw_visit_counts(observation, self.visit_counts, self._state)
        return observation, {} if self.layouts is None else {"layout": self._layout_name}

    def _restart_visit_counts(self) -> None:
        if self.visit_counts is not None:
            self.visit_counts.fill(0)
            self.views.record_visits(self.visit_counts, self._state, 0)

    def _sample_start(self, options: ResetOptions) -> int:
        layout_index, joint_cell, phase = options
        if layout_index is None:
            layout_index = int(self._sample_uniform() * self.model.n_layouts) if self.model.n_layouts > 1 else 0
        if joint_cell is None:
            joint_cell = self._sample_pool(layout_index)
        return phase * self.model.joint_cell_count + joint_cell

    def _sample_pool(self, pool: int) -> int:
        _, _, pool_offsets, pool_states = self._event_tables
        offset = pool_offsets[pool]
        size = pool_offsets[pool + 1] - offset
        return pool_states[offset + int(self._sample_uniform() * size) if size > 1 else offset]

    def _move_agent(self, joint_state: int) -> None:
        self._state = joint_state % self.model.n_states
        self._phase_offset = joint_state - self._state
        if self.layouts is not None:
            self._layout_name = self.layouts.names[self._state // self.model.cell_count]

    @property
    def observation_mode(self) -> str:
        return self.observation_config.observation

    @property
    def view_radius(self) -> int | None:
        return self.observation_config.view_radius

    @property
    def view_visit_counts(self) -> bool:
        return self.observation_config.view_visit_counts

    @property
    def views(self) -> Views:
        """The builder of views. Only an env with `observation="view"` has this attribute."""
        if self.observations.views is None:
            raise AttributeError(f"views requires observation='view', got {self.observation_mode!r}")
        return self.observations.views

    @property
    def arrays(self) -> WorldArrays:
        """The arrays of the world, or of all layouts."""
        return (self.layouts or self.world).arrays

    @property
    def world(self) -> World:
        """The env's world; with layouts, that of the current episode."""
        if self.layouts is not None and (layout_index := self._get_layout_index()) != self._cached_world[0]:
            self._cached_world = layout_index, self.layouts.get_world(layout_index)
        return self._cached_world[1]

    def _get_layout_index(self) -> int:
        return max(self._state, 0) // self.model.cell_count % self.model.n_layouts

    @property
    def state(self) -> int:
        """The agent's state, equal to the "index" observation. Setting it moves the agent, also after termination."""
        if self.layouts is None or self._state < 0:
            return self._state
        return to_layout_state(self._phase_offset + self._state, self.model.joint_cell_count, self.model.cell_count)

    @state.setter
    def state(self, state: int) -> None:
        cell_count = self.model.cell_count
        max_state = self.arrays.phase_count * cell_count - 1
        phase, cell = divmod(validation.validate_int("state", np.asarray(state).tolist(), 0, max_state), cell_count)
        self.joint_state = phase * self.model.joint_cell_count + self._get_layout_index() * cell_count + cell

    s = state  # the name in Gymnasium's toy-text envs

    @property
    def joint_state(self) -> int:
        """The state among those of all layouts: `phase * joint_cell_count + layout_index * cell_count + cell`."""
        return self._phase_offset + self._state

    @joint_state.setter
    def joint_state(self, joint_state: int) -> None:
        joint_cell = joint_state % self.model.joint_cell_count
        if not (self.model.is_decision_state[joint_cell] or self.model.terminal[joint_cell]):
            cell = self.model.get_cell(joint_cell)
            raise ValueError(f"state must not be on a wall or a cliff, or on a tile that jumps; got cell {cell}")
        self._move_agent(joint_state)
        self._terminated = self.model.terminal.item(joint_cell)
        self._restart_visit_counts()

    @property
    def spec(self) -> EnvSpec | None:
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        if spec is not None:
            make_spec_portable(spec, self.world, self.layouts)
        self._spec = spec

    def get_constructor_kwargs(self) -> dict[str, Any]:
        """Return the keywords that make another env with the same worlds, observations and frames."""
        return {
            **({"world": self.world} if self.layouts is None else {"layouts": self.layouts}),
            **self.observation_config._asdict(),
            "render_mode": self.render_mode,
            "cell_size": self.renderer.cell_size,
            "trail": self.renderer.has_trail,
        }

    @property
    def P(self) -> Transitions:
        """The read-only table in which `P[state][action]` lists `(probability, next_state, reward, terminated)`."""
        if self._transitions is None or self._transitions.model is not self.world.model:
            self._transitions = Transitions(self.world.model)
        return self._transitions

    @P.setter
    def P(self, table: object) -> None:
        reject_edit()

    def render(self) -> Any:
        """Return an image for "rgb_array" or text for "ansi". For "human", update the window and return None.

        Raises:
            ResetNeeded: If `reset` has never been called.
        """
        if self.render_mode is None:
            gym.logger.warn("render() requires a render_mode, such as gym.make(..., render_mode='rgb_array')")
            return None
        if self._state < 0:
            raise ResetNeeded("call reset() before render()")
        state = self.state % self.world.model.n_states  # This layout may have fewer phases than all layouts together.
        return self.renderer.render_state(self.world, state, self.render_mode, self.metadata["render_fps"])

    def close(self) -> None:
        """Close the window, if there is one."""
        self.renderer.close()

    def get_action_meanings(self) -> list[str]:
        """Return the name of each action, such as "up"."""
        return [MOVES[move] for move in self.model.moves]

    def get_keys_to_action(self) -> dict[tuple[int, ...], int]:
        """Return the key bindings for `gymnasium.utils.play`: W A S D, Q E Z C for the diagonals, and space to stay."""
        keys = dict(zip(MOVES, "wsadqezc ", strict=True))
        return {(ord(keys[move]),): action for action, move in enumerate(self.model.moves)}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in DERIVED_ATTRIBUTES}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._bind_tables()
