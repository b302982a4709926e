"""Classify Q table changes that are not one-step updates, and detect updates that are missing."""

import numpy as np

from windy_agents.teaching.diagnosis.trajectory import Trajectory


def is_reset_each_episode(trajectory: Trajectory) -> bool:
    """Return whether the unattributed changes reinitialize the table, to constants or randomly, between episodes."""
    changes, state_count = trajectory.unattributed_changes, trajectory.state_count
    visited = np.column_stack([trajectory.state, trajectory.next_state]).ravel()
    first_visits = np.unique(trajectory.episode.repeat(2) * state_count + visited, return_index=True)[1]
    states, times = visited[first_visits], first_visits // 2
    # A reset is observed at the start of an episode, or when the episode first visits the state.
    at_first_visit = np.isin(changes.time * state_count + changes.state, times * state_count + states)
    if not (at_first_visit | np.append(trajectory.is_episode_start, True)[changes.time]).all():
        return False
    if _changes_untried_entry(trajectory):
        return bool(trajectory.changed.mean() > 0.5)
    initial_times = np.full(state_count, len(trajectory.time))
    np.minimum.at(initial_times, states, times)
    differences = trajectory.get_values(states, times) - trajectory.get_values(states, initial_times[states])
    retained_row_count = (np.abs(differences) > 0).any(axis=1).sum()
    return bool(retained_row_count < 0.1 * len(changes.time))


def updates_wrong_entry(trajectory: Trajectory) -> bool:
    """Return whether the unattributed changes rule out eligibility traces, multi-step returns and planning.

    Those methods update only pairs that were tried, and are not confined to the row of S or of S'.
    """
    changes = trajectory.unattributed_changes
    steps = changes.time - 1
    in_one_row = any((changes.state == states[steps]).all() for states in (trajectory.state, trajectory.next_state))
    return _changes_untried_entry(trajectory) or (in_one_row and not trajectory.changed[steps].all())


def find_required_updates(trajectory: Trajectory, learning_rate: np.ndarray | None, gamma: float | None) -> np.ndarray:
    """Return a mask of the steps whose TD error is nonzero under every rule."""
    discount = ~trajectory.terminated[:, None] * (1 if gamma is None else gamma)
    reward_error = trajectory.reward - np.nan_to_num(trajectory.before)
    errors = np.nan_to_num(trajectory.next_values) * discount + reward_error[:, None]
    if trajectory.half_precision_epsilon and learning_rate is not None:  # Small increments round to zero.
        errors *= learning_rate[0, :, None]
    return (errors.min(axis=1) > trajectory.absolute_tolerance) | (errors.max(axis=1) < -trajectory.absolute_tolerance)


def _changes_untried_entry(trajectory: Trajectory) -> bool:
    changes = trajectory.unattributed_changes
    first_tried = np.full(trajectory.state_count * trajectory.action_count, len(trajectory.time))
    np.minimum.at(first_tried, trajectory.pair_index, trajectory.time)
    return bool((first_tried[changes.state * trajectory.action_count + changes.action] >= changes.time).any())
