"""Statistical tests of a loop's action selection.

The null hypothesis of most is that an action is at least as probable as any action of lower value, which holds for
epsilon-greedy, softmax and uniformly random policies.
"""

import numpy as np
from scipy.special import bdtr

from windy_agents.teaching.diagnosis.trajectory import Trajectory

SIGNIFICANCE_LEVEL = 1e-6  # The upper bound on each test's false positive rate.
MIN_INFORMATIVE_STEPS = 500  # With fewer, the diagnosis notes that the tests have little power.


def find_old_state_selections(
    trajectory: Trajectory, next_actions: np.ndarray, mask: np.ndarray, significance_level: float = SIGNIFICANCE_LEVEL
) -> np.ndarray:
    """Return the steps in `mask` whose next action is greedy in S but not in S', if their number is significant."""
    old = _get_greedy_mask(trajectory.get_values(trajectory.state, trajectory.time))
    new = _get_greedy_mask(trajectory.get_values(trajectory.next_state, trajectory.time))
    mask = mask & trajectory.continues & np.roll(_has_stable_values(trajectory), -1) & old.any(axis=1) & new.any(axis=1)
    return _find_preferred_steps(old & ~new, new & ~old, next_actions, mask, significance_level)


def find_argmin_selections(trajectory: Trajectory) -> np.ndarray:
    """Return the steps that select a lowest-valued action, if they are a majority and their number is significant."""
    values = trajectory.get_values(trajectory.state, trajectory.time)
    best, worst = _get_greedy_mask(values), _get_greedy_mask(-values)
    # An argmin policy tends to stay in one state, so include repeated states whose ranking the update did not change.
    earlier = trajectory.get_values(trajectory.state, trajectory.time - 1 - trajectory.is_delayed)
    has_same_ranking = ((_get_greedy_mask(earlier) == best) & (_get_greedy_mask(-earlier) == worst)).all(axis=1)
    mask = (_has_stable_values(trajectory) | has_same_ranking) & (best ^ worst).any(axis=1)
    steps = _find_preferred_steps(worst & ~best, best & ~worst, trajectory.action, mask, SIGNIFICANCE_LEVEL)
    return steps & (steps.sum() > mask.sum() / 2)


def find_unexplored_action(trajectory: Trajectory, is_uniform: bool) -> tuple[int, int] | None:
    """Return an action that is significantly absent from the non-greedy selections, and the number of those.

    `is_uniform` asserts that all non-greedy actions are equally probable, as in epsilon-greedy, which adds power.
    """
    values = trajectory.get_values(trajectory.state, trajectory.time)
    non_greedy = ~_get_greedy_mask(values) & (_has_stable_values(trajectory) & ~np.isnan(values).any(axis=1))[:, None]
    steps = np.flatnonzero(non_greedy[trajectory.time, trajectory.action])
    values, non_greedy, selected = values[steps], non_greedy[steps], trajectory.action[steps]
    for action in np.setdiff1d(np.arange(trajectory.action_count), selected):
        # Given a selection among the k actions that are no better, `action` has a probability of at least 1 / k.
        no_better = non_greedy[:, [action]] & non_greedy & (is_uniform | (values <= values[:, [action]]))
        set_sizes = no_better[no_better[np.arange(len(steps)), selected]].sum(axis=1)
        if np.prod(1 - 1 / set_sizes) < SIGNIFICANCE_LEVEL / trajectory.action_count:
            return int(action), len(steps)
    return None


def find_epsilon_mismatch(trajectory: Trajectory, epsilon: np.ndarray) -> tuple[int, float, float] | None:
    """If `epsilon` is rejected, return the actual and expected numbers of non-greedy actions and estimated epsilon."""
    greedy = _get_greedy_mask(trajectory.get_values(trajectory.state, trajectory.time))
    usable, non_greedy_fraction = _has_stable_values(trajectory) & greedy.any(axis=1), 1 - greedy.mean(axis=1)
    explored = ~greedy[trajectory.time, trajectory.action]
    lower, upper = non_greedy_fraction * epsilon
    # Episodes that did not change the table may be evaluation episodes, so reject only if both samples do.
    training = usable & trajectory.in_training_episode
    is_too_high = all(_is_significant(explored[mask].sum(), upper[mask]) for mask in (usable, training))
    is_too_low = all(_is_significant((~explored)[mask].sum(), 1 - lower[mask]) for mask in (usable, training))
    if not (is_too_high or is_too_low):
        return None
    count = int(explored[training].sum())
    return count, float((lower + upper)[training].sum() / 2), count / float(non_greedy_fraction[training].sum())


def count_informative_steps(trajectory: Trajectory) -> int:
    """Count the steps at which at most half of the actions are greedy."""
    greedy = _get_greedy_mask(trajectory.get_values(trajectory.state, trajectory.time))
    return int((_has_stable_values(trajectory) & (greedy.mean(axis=1) <= 0.5)).sum())


def _get_greedy_mask(values: np.ndarray) -> np.ndarray:
    """Return a `[step, action]` mask. Nearly equal values tie, since some loops break ties with `isclose`."""
    return np.isclose(values, values.max(axis=1, keepdims=True), rtol=2e-5, atol=2e-8)


def _has_stable_values(trajectory: Trajectory) -> np.ndarray:
    """Return the steps whose Q(S, .) is the same whether the action was selected before or after pending updates."""
    state = trajectory.state
    return (state != np.roll(state, 1)) & ((state != np.roll(state, 2)) | (not trajectory.is_delayed))


def _find_preferred_steps(
    worse: np.ndarray, better: np.ndarray, actions: np.ndarray, mask: np.ndarray, significance_level: float
) -> np.ndarray:
    """Return the steps in `mask` that select from `worse`, if it is significantly preferred to `better`."""
    steps, candidates = np.arange(len(actions)), worse | better
    trials, successes = candidates[steps, actions] & mask, worse[steps, actions] & mask
    probabilities = worse[trials].sum(axis=1) / candidates[trials].sum(axis=1)
    return successes & _is_significant(successes.sum(), probabilities, significance_level)


def _is_significant(count: int, probabilities: np.ndarray, significance_level: float = SIGNIFICANCE_LEVEL) -> bool:
    """Test the upper tail with the binomial of the mean probability, which is conservative (Hoeffding, 1956)."""
    trial_count = len(probabilities)
    return (
        count > probabilities.sum() + 1
        and bdtr(trial_count - count, trial_count, 1 - probabilities.mean()) < significance_level
    )
