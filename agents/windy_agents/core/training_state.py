"""The loop's counters and the episode history. They are arrays, so that a run can be paused and saved."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from windy_agents.core.parts import Part, validate_range
from windy_agents.core.protocols import NO_ACTION

MAX_EPISODES = 2**22  # 64 MB
UNLIMITED = 2**62  # a step count or an episode count that is never reached
# Indices into `TrainingState`'s counters. Their order is part of the file format.
STEPS, EPISODES, NEXT_ACTION, EPISODE_LENGTH, EPISODE_RETURN, TOTAL_RETURN, EPSILON, STEP_SIZE = range(8)


class History(NamedTuple):
    """The latest `MAX_EPISODES` episodes, oldest first. `dropped` is the number of earlier ones."""

    returns: np.ndarray
    lengths: np.ndarray
    dropped: int


class TrainingState(Part):
    """`returns` and `lengths` are ring buffers, whose size is a power of 2."""

    def __init__(self, n_actions: int) -> None:
        self.n_actions = n_actions
        self.counters = np.zeros(8)
        self.returns, self.lengths = np.zeros(1), np.zeros(1, np.int64)

    def resume(self) -> tuple[int, int, int, float, float, float]:
        """Return the loop's variables, in the order of the parameters of `pause`."""
        counters = self.counters
        action = int(counters[NEXT_ACTION])
        # Clear the pending action, so that an interrupted loop resets the env on resume.
        counters[NEXT_ACTION] = NO_ACTION
        length, episode_return = int(counters[EPISODE_LENGTH]), float(counters[EPISODE_RETURN])
        return (
            int(counters[STEPS]),
            action,
            length,
            episode_return,
            float(counters[EPSILON]),
            float(counters[STEP_SIZE]),
        )

    def pause(
        self, steps: int, action: int, length: int, episode_return: float, epsilon: float, step_size: float
    ) -> None:
        """Store the loop's variables."""
        counters = self.counters
        counters[STEPS], counters[NEXT_ACTION] = steps, action
        counters[EPISODE_LENGTH], counters[EPISODE_RETURN] = length, episode_return
        counters[EPSILON], counters[STEP_SIZE] = epsilon, step_size

    def record_episode(self, steps: int, length: int, episode_return: float) -> int:
        """Append a finished episode to the history, and return the episode count."""
        episodes = int(self.counters[EPISODES])
        index = episodes & (len(self.returns) - 1)
        self.returns[index], self.lengths[index] = episode_return, length
        self.counters[STEPS], self.counters[EPISODES] = steps, episodes + 1
        self.counters[TOTAL_RETURN] += episode_return
        return episodes + 1

    def record_episodes(self, lengths: np.ndarray, returns: np.ndarray) -> None:
        """Append the episodes that several envs finished in one step."""
        self.counters[EPISODES] += len(lengths)
        self.counters[TOTAL_RETURN] += returns.sum()
        self.reserve_episodes(int(self.counters[EPISODES]))
        indices = self._get_indices(len(lengths))
        self.returns[indices], self.lengths[indices] = returns, lengths

    def reserve_episodes(self, episodes: int) -> bool:
        """Grow the buffers to hold `episodes` episodes, up to `MAX_EPISODES`. Return whether they were reallocated."""
        growth = min(1 << (episodes - 1).bit_length(), MAX_EPISODES) - len(self.returns)
        if growth > 0:
            self.returns, self.lengths = np.pad(self.returns, (0, growth)), np.pad(self.lengths, (0, growth))
        return growth > 0

    @property
    def capacity(self) -> int:
        """The episode count at which the buffers must grow."""
        return len(self.returns) if len(self.returns) < MAX_EPISODES else UNLIMITED

    def get_history(self, max_count: int = UNLIMITED) -> History:
        """Return a copy of the latest episodes, at most `max_count` of them."""
        indices = self._get_indices(max_count)
        return History(self.returns[indices], self.lengths[indices], int(self.counters[EPISODES]) - len(indices))

    def get_arrays(self) -> dict[str, np.ndarray]:
        returns, lengths, _ = self.get_history()
        return {"progress": self.counters, "returns": returns, "lengths": lengths}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.counters[:] = arrays["progress"]
        validate_range("a step or episode count", self.counters[[STEPS, EPISODES, EPISODE_LENGTH]], 0, 2**53)
        validate_range("the next action", self.counters[NEXT_ACTION], NO_ACTION, self.n_actions - 1)
        self.reserve_episodes(int(self.counters[EPISODES]))
        indices = self._get_indices(UNLIMITED)
        self.returns[indices], self.lengths[indices] = arrays["returns"], arrays["lengths"]

    def _get_indices(self, max_count: int) -> np.ndarray:
        episodes = int(self.counters[EPISODES])
        return np.arange(episodes - min(episodes, len(self.returns), max_count), episodes) % len(self.returns)
