"""A wrapper that records the transitions and Q table changes of a user's training loop."""

from array import array
from collections import deque
from collections.abc import Hashable
from copy import deepcopy
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from windy_agents.core.training_state import History
from windy_agents.teaching.diagnosis.table_readers import RowReader, get_default_row, make_row_reader
from windy_grid_gym.envs.wrapper_inspection import PassiveWrapper
from windy_grid_gym.evaluation.table_readers import convert_to_key

MAX_LOGGED_STEPS = 1_000_000  # With up to 8 actions; proportionally fewer with more.
READ_WINDOW_STEPS = 3  # The rows of a transition's two states are read at that step and at the next two.


class TransitionLog:
    """Transitions, and changes to the Q table rows of recent states. States are indexed in order of first visit.

    Attributes:
        transitions: Flat records of (state, action, reward, next_state, terminated, truncated, is_episode_start).
        rows: Flat records of (state, step_count, *action_values), one for each row that was new or had changed.
    """

    def __init__(self, read_row: RowReader, actions: range) -> None:
        self.read_row, self.actions, self.step_count = read_row, actions, 0
        self.capacity = 8 * MAX_LOGGED_STEPS // max(8, len(actions))
        self.transitions, self.rows = array("d"), array("d")
        self.observations: list[Any] = []
        self.action_masks: list[np.ndarray] = []
        self.is_recording = True
        self._state_indices: dict[Hashable, int] = {}
        self._latest_rows: dict[int, list[float]] = {}
        self._recent_states: deque[int] = deque(maxlen=2 * READ_WINDOW_STEPS)

    def get_state_index(self, observation: Any, info: dict[str, Any]) -> int:
        state = self._state_indices.setdefault(convert_to_key(observation), len(self.observations))
        if state == len(self.observations):
            self.observations.append(deepcopy(observation))
            self.action_masks.append(np.array(info.get("action_mask", [True] * len(self.actions)), bool))
        return state

    def add_transition(self, state: int, action: int, reward: float, next_state: int, *flags: bool) -> None:
        self._recent_states.extend((state, next_state))
        self.read_recent_rows()
        self.is_recording = self.step_count < self.capacity
        if self.is_recording:
            self.transitions.extend((state, action - self.actions.start, reward, next_state, *flags))
            self.step_count += 1

    def read_recent_rows(self) -> None:
        for state in set(self._recent_states) if self.is_recording else ():
            if (row := self.read_row(self.observations[state])) != self._latest_rows.get(state):
                self.rows.extend((state, self.step_count, *row))
                self._latest_rows[state] = row


class Recorder(PassiveWrapper):
    """Record a training loop for `diagnose`, `evaluate` and the plots. Wrap the env and train on it as usual.

    Args:
        env: The env to wrap.
        q: The Q table that the loop updates in place: an array, nested lists, a DataFrame, or a dict keyed by state
            or by (state, action). For any other table, a function from an observation to its action values.
            If None, only episode returns and lengths are recorded.

    Raises:
        TypeError: If `env` is not a single Gymnasium env, or `q` is given and the action space is not Discrete.
        ValueError: If the shape of `q` does not match the env's spaces.
    """

    def __init__(self, env: gym.Env, q: Any = None) -> None:
        if not isinstance(env, gym.Env):
            raise TypeError(f"env must be a single Gymnasium env, as from gym.make, got {type(env).__name__}")
        super().__init__(env)
        self.q, self.num_timesteps, self._log = q, 0, None
        if q is not None:
            if not isinstance(space := env.action_space, gym.spaces.Discrete):
                raise TypeError(f"env.action_space must be Discrete when q is given, got {space}")
            actions = range(space.start, space.start + space.n)
            self._log = TransitionLog(make_row_reader(q, env, actions), actions)
        self._returns, self._lengths = array("d"), array("q")
        self._state, self._is_episode_start, self._is_episode_over = -1, True, True

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._is_episode_start = self._is_episode_over = True
        if self._log and self._log.is_recording:
            self._state = self._log.get_state_index(observation, info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = result = self.env.step(action)
        if self._log and self._log.is_recording:
            if self._state < 0:
                raise gym.error.ResetNeeded("call reset() on the Recorder, not on the wrapped env, before step()")
            state, self._state = self._state, self._log.get_state_index(observation, info)
            self._log.add_transition(
                state, int(action), float(reward), self._state, terminated, truncated, self._is_episode_start
            )
        if self._is_episode_start:
            self._returns.append(0)
            self._lengths.append(0)
        self._returns[-1] += float(reward)
        self._lengths[-1] += 1
        self.num_timesteps += 1
        self._is_episode_start, self._is_episode_over = False, terminated or truncated
        return result

    @property
    def log(self) -> TransitionLog:
        """The log that `diagnose` reads."""
        if self._log is None:
            raise ValueError("the Recorder's q must be a Q table, got None; construct it as Recorder(env, q=Q)")
        return self._log

    @property
    def history(self) -> History:
        """The returns and lengths of the episodes that ended or were interrupted by a reset."""
        return History(np.array(self._returns[: self.num_episodes]), np.array(self._lengths[: self.num_episodes]), 0)

    @property
    def num_episodes(self) -> int:
        return len(self._lengths) - (not self._is_episode_over)

    def action_values(self, observation: Any) -> np.ndarray:
        """Read the table's current action values.

        Args:
            observation: One observation or a batch.

        Returns:
            An array of shape `[action]`, or `[batch, action]` for a batch.

        Raises:
            ValueError: If the Recorder has no `q`.
        """
        shape = self.observation_space.shape  # None for a Tuple space.
        is_single = np.ndim(observation) == (1 if shape is None else len(shape))
        batch = [observation] if is_single else observation
        values = np.array([self.log.read_row(convert_to_key(item) if shape is None else item) for item in batch], float)
        if np.isnan(values).any():
            values = np.where(np.isnan(values), get_default_row(self.q, self.log.actions), values)
        return values[0] if is_single else values

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, None]:
        """Select the first greedy action, with Stable-Baselines3's signature.

        Args:
            observation: One observation or a batch.
            state: Unused.
            episode_start: Unused.
            deterministic: Unused; the action is always greedy.

        Returns:
            `(actions, None)`.
        """
        return self.action_values(observation).argmax(axis=-1) + self.log.actions.start, None

    def __repr__(self) -> str:
        return f"<Recorder of {self.num_timesteps:,} steps and {self.num_episodes:,} episodes>"
