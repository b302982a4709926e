"""Compare each recorded update with the one-step TD rules and with their common bugs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from windy_agents.teaching.diagnosis.trajectory import Trajectory

RULE_NAMES = {"sarsa": "SARSA", "q-learning": "Q-learning", "expected-sarsa": "Expected SARSA"}
DEFAULT_EPSILON = 0.1  # Tried first for Expected SARSA when epsilon is not declared.


class Hyperparameters(NamedTuple):
    """`learning_rate` and `epsilon` are lower and upper bounds per step, with shape `[2, step]`."""

    learning_rate: np.ndarray
    gamma: float
    epsilon: np.ndarray | None


class RuleFit(NamedTuple):
    """The steps at which a run deviates from one rule, as boolean masks.

    Attributes:
        bugs: For each problem kind, the deviations that this bug explains.
        unexplained: The deviations that no known bug explains.
        ignored: The deviations in episodes that did not change the table, which may be evaluation episodes.
    """

    rule: str
    hyperparameters: Hyperparameters
    bugs: dict[str, np.ndarray]
    unexplained: np.ndarray
    ignored: np.ndarray

    @property
    def deviations(self) -> np.ndarray:
        return np.any([self.unexplained, *self.bugs.values()], axis=0)

    @property
    def deviation_counts(self) -> tuple[int, int]:
        """The numbers of unexplained and of explained deviations."""
        return int(self.unexplained.sum()), sum(int(mask.sum()) for mask in self.bugs.values())


def compute_bootstrap_values(trajectory: Trajectory, rule: str, epsilon: np.ndarray | None) -> np.ndarray:
    """Return the value of S' under `rule`, with shape `[1, step]`, or `[2, step]` for the bounds of `epsilon`."""
    if rule == "sarsa":
        return trajectory.next_values[trajectory.time, trajectory.next_action][None]
    max_values = trajectory.next_values.max(axis=1)[None]
    if rule == "q-learning":
        return max_values
    mean_values = trajectory.next_values.mean(axis=1)
    return max_values + (DEFAULT_EPSILON if epsilon is None else epsilon) * (mean_values - max_values)


def match_updates(
    trajectory: Trajectory, hyperparameters: Hyperparameters, bootstrap: np.ndarray | float
) -> np.ndarray:
    """Return a mask of the updates that are consistent with `bootstrap` as the value of S'. NaN matches any update."""
    td_errors = np.atleast_2d(trajectory.reward + hyperparameters.gamma * bootstrap - trajectory.before)
    increments = (hyperparameters.learning_rate[:, None] * td_errors).reshape(-1, len(trajectory.time))
    residuals, tolerance = increments - (trajectory.after - trajectory.before), trajectory.absolute_tolerance
    return ~((residuals.min(axis=0) > tolerance) | (residuals.max(axis=0) < -tolerance))


def match_target_actions(trajectory: Trajectory, hyperparameters: Hyperparameters) -> np.ndarray:
    """Return a `[step, action]` mask of the actions a for which Q(S', a) in the target gives the update."""
    return np.column_stack([match_updates(trajectory, hyperparameters, values) for values in trajectory.next_values.T])


def fit_rules(trajectory: Trajectory, hyperparameters: Hyperparameters) -> Iterator[RuleFit]:
    """Yield the fit of each rule in `RULE_NAMES`."""
    terminated, interrupted, training = trajectory.terminated, trajectory.interrupted, trajectory.in_training_episode
    matches_reward = match_updates(trajectory, hyperparameters, 0.0)
    matches_any_action = match_target_actions(trajectory, hyperparameters).any(axis=1)
    is_significant = np.abs(trajectory.after - trajectory.before) > trajectory.absolute_tolerance
    # A loop may skip the update on truncation. If it makes some, and the target R fits all, none counts as skipped.
    skipped = interrupted & ~trajectory.changed & trajectory.checkable
    if (interrupted & trajectory.changed).any() and matches_reward[interrupted & trajectory.checkable & training].all():
        skipped &= ~training
    for rule in RULE_NAMES:
        bootstrap = compute_bootstrap_values(trajectory, rule, hyperparameters.epsilon)
        matches_rule = match_updates(trajectory, hyperparameters, bootstrap)
        if rule == "sarsa":  # A' is not observable after an episode's last step.
            matches_rule = np.where(trajectory.continues, matches_rule, matches_any_action)
        remaining = trajectory.checkable & ~np.where(terminated, matches_reward, matches_rule | skipped)
        ignored = remaining & ~training
        bugs = {
            "time-limit": (interrupted | trajectory.truncated) & ~terminated & matches_reward,
            "end-not-learned": terminated & ~(terminated & is_significant).any(),
            "past-end": terminated & matches_rule,
            "redrawn": trajectory.continues & matches_any_action & (rule == "sarsa"),
        }
        for mask in bugs.values():  # Attribute each deviation to the first bug that explains it.
            mask &= remaining
            remaining &= ~mask
        has_evaluation_episodes = (remaining & ~training).any()
        for mask in bugs.values():
            if has_evaluation_episodes or not (mask & training).any():
                mask &= training
            ignored &= ~mask
        yield RuleFit(rule, hyperparameters, bugs, remaining & training, ignored)
