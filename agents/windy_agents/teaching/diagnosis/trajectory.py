"""A transition log as arrays, with each step aligned to its Q table update. A time is a count of completed steps."""

from typing import NamedTuple

import numpy as np

from windy_agents.teaching.diagnosis.recorder import TransitionLog
from windy_grid_gym.evaluation.table_readers import convert_to_key


class EntryChanges(NamedTuple):
    """Observed changes to Q table entries, as parallel arrays sorted by time."""

    time: np.ndarray
    state: np.ndarray
    action: np.ndarray
    before: np.ndarray
    after: np.ndarray

    def select(self, selection: np.ndarray) -> EntryChanges:
        return EntryChanges(*(column[selection] for column in self))


class Trajectory:
    """The recorded run. Array attributes have one element per step, unless stated otherwise.

    Args:
        log: The recorded transitions and rows.
        default_row: The action values of a state that is missing from a dict, if known.
        half_precision_epsilon: The machine epsilon of a 16-bit table, otherwise None.

    Attributes:
        continues: The next step belongs to the same episode.
        interrupted: The episode ended without termination, by truncation or by a reset.
        uses_action_masks: Whether info["action_mask"] excludes some actions, and the loop never took one of those.
        update_time: The time just before the step's update.
        is_delayed: Whether the loop applies each update after the following step.
        before, after: Q(S, A) before and after the update.
        next_values: Q(S', .) before the update.
        changed: The update changed Q(S, A).
        checkable: The update was observed.
        in_training_episode: The step's episode changed the table.
        unattributed_changes: The changes that are not the one-step update of any step.
        absolute_tolerance: The rounding error that a correct update may have.
        relative_tolerance, decimals: The precision of a hyperparameter that is estimated from one update.
    """

    def __init__(
        self, log: TransitionLog, default_row: np.ndarray | None, half_precision_epsilon: float | None
    ) -> None:
        self.log, self.half_precision_epsilon = log, half_precision_epsilon
        self.state_count, self.action_count = len(log.observations), len(log.actions)
        self.time = np.arange(log.step_count)
        columns = np.array(log.transitions).reshape(log.step_count, -1).T
        self.state, self.action, self.next_state = columns[[0, 1, 3]].astype(int)
        self.reward = columns[2].copy()
        self.terminated, self.truncated, self.is_episode_start = columns[4:].astype(bool)
        self.continues = np.append(~self.is_episode_start[1:], False) & ~self.terminated
        self.interrupted = ~self.continues & ~self.terminated
        self.next_action, self.episode = np.roll(self.action, -1), self.is_episode_start.cumsum() - 1
        self.pair_index = self.state * self.action_count + self.action
        self.action_masks = np.array(log.action_masks)
        self.uses_action_masks = (
            self.action_masks[self.state, self.action].all() and not self.action_masks[self.state].all()
        )
        changes = self._load_rows(default_row)

        # Updates are immediate, delayed by one step except at the end of an episode, or always delayed.
        timings = [self.time, self.time + self.continues, self.time + 1]
        self.update_time = max(timings, key=lambda update_time: self._is_attributed(changes, update_time).sum())
        self.is_delayed = self.update_time is not self.time
        self.unattributed_changes = changes.select(~self._is_attributed(changes, self.update_time))
        self.before = self.get_values(self.state, self.update_time)[self.time, self.action]
        self.after = self.get_values(self.state, self.update_time + 1)[self.time, self.action]
        self.next_values = self.get_values(self.next_state, self.update_time)
        self.changed = np.abs(self.after - self.before) > 0

        # A change in any other row was made at an unknown earlier step, so it identifies no episode.
        steps = _get_preceding_steps(changes.time)
        is_recent = ((self.state[steps] == changes.state) | (self.next_state[steps] == changes.state)).any(axis=0)
        self.in_training_episode = np.isin(self.episode, self.episode[changes.time[is_recent] - 1])
        may_be_pending = ~self.changed & (self.time >= log.step_count - 1 - self.is_delayed)
        self.checkable = np.isfinite(self.after - self.before) & ~may_be_pending
        self._separate_simultaneous_updates()

        magnitude = np.abs(np.nan_to_num([self.before, self.after, self.reward], posinf=0, neginf=0)).sum(axis=0)
        magnitude += np.abs(np.nan_to_num(self.next_values, posinf=0, neginf=0)).max(axis=1)
        if half_precision_epsilon:
            self.absolute_tolerance = magnitude * 2.5 * half_precision_epsilon + 3e-7
        else:
            self.absolute_tolerance = magnitude * 3e-7 + 1e-37 if self._is_float32 else magnitude * 1e-13 + 1e-300
        self.relative_tolerance, self.decimals = (1e-3, 4) if self._is_float32 else (1e-7, 9)

    def get_values(self, states: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the row of each of `states`, as last read at or before the corresponding time."""
        return self._rows[self._row_keys.searchsorted(self._make_row_keys(states, times), "right") - 1]

    def mask_next_values(self) -> None:
        """Replace masked values by the mean of the rest, so that the max and the mean are over allowed actions."""
        allowed = self.action_masks[self.next_state]
        allowed_means = np.where(allowed, self.next_values, 0).sum(axis=1) / allowed.sum(axis=1)
        self.next_values = np.where(allowed, self.next_values, allowed_means[:, None])

    def format_entry(self, state: int, action: int) -> str:
        return f"Q({self.format_state(state)}, {self.log.actions[action]})"

    def format_state(self, state: int) -> str:
        return str(convert_to_key(self.log.observations[state]))

    def _make_row_keys(self, states: np.ndarray, times: np.ndarray) -> np.ndarray:
        return states * (self.log.step_count + 3) + times

    def _load_rows(self, default_row: np.ndarray | None) -> EntryChanges:
        """Index the logged rows by state and time, and return the differences between consecutive reads."""
        records = np.array(self.log.rows).reshape(-1, 2 + self.action_count)
        records = records[records[:, 0].argsort(kind="stable")]
        (state, time), rows = records[:, :2].T.astype(int), records[:, 2:]
        self._is_float32 = np.array_equal(rows, rows.astype(np.float32), equal_nan=True)
        self.has_missing_entries = bool(np.isnan(rows).any())
        is_reread = np.append(False, state[1:] == state[:-1])[:, None]

        # An entry that is inserted into a dict reveals its initial value, unless an update has just written it.
        index, action = np.nonzero(is_reread & np.isnan(np.roll(rows, 1, axis=0)) & ~np.isnan(rows))
        recent_pairs = self.pair_index[_get_preceding_steps(time[index])]
        was_updated = (recent_pairs == state[index] * self.action_count + action).any(axis=0)
        self.inserted_values = np.full((self.state_count, self.action_count), np.nan)
        self.inserted_values[state[index], action] = np.where(was_updated, np.nan, rows[index, action])
        self._rows = np.where(np.isnan(rows), self.inserted_values[state] if default_row is None else default_row, rows)
        self._row_keys = self._make_row_keys(state, time)

        previous_rows = np.roll(self._rows, 1, axis=0)
        index, action = np.nonzero(is_reread & (np.abs(self._rows - previous_rows) > 0))
        before, after = previous_rows[index, action], self._rows[index, action]
        changes = EntryChanges(time[index], state[index], action, before, after)
        # Setting a terminal state's values to 0 is correct, and is not an update.
        terminal_states = np.setdiff1d(self.next_state[self.terminated], self.state)
        changes = changes.select((after != 0) | ~np.isin(changes.state, terminal_states))
        return changes.select(changes.time.argsort(kind="stable"))

    def _is_attributed(self, changes: EntryChanges, update_time: np.ndarray) -> np.ndarray:
        """Return a mask of the changes that are a step's own update, given the time of each update."""
        steps = _get_preceding_steps(changes.time)
        is_same_pair = self.pair_index[steps] == changes.state * self.action_count + changes.action
        return (is_same_pair & (update_time[steps] == changes.time - 1)).any(axis=0)

    def _separate_simultaneous_updates(self) -> None:
        """Handle two updates between consecutive reads, where the second may read or overwrite the first."""
        steps = np.flatnonzero(self.update_time[:-1] == self.update_time[1:])
        read_steps = steps[self.next_state[steps + 1] == self.state[steps]]
        self.next_values[read_steps + 1, self.action[read_steps]] = self.after[read_steps]
        overwritten_steps = steps[self.pair_index[steps] == self.pair_index[steps + 1]]
        self.checkable[overwritten_steps] = self.checkable[overwritten_steps + 1] = False


def _get_preceding_steps(times: np.ndarray) -> np.ndarray:
    """Return the indices of the two steps before each time, with shape `[2, len(times)]`."""
    return np.maximum(times - [[1], [2]], 0)
