"""`EpsilonGreedy`, `Persistent` and `Softmax` for a batch of envs, with action masks."""

import numpy as np

from windy_agents.core.exploration import EpsilonGreedy, Exploration, Persistent, Softmax


class BatchExploration:
    """Chooses an action for each env. Values and masks have shape `[env, action]`; a mask is True where allowed."""

    def __init__(self, exploration: Exploration, num_envs: int) -> None:
        if type(exploration) not in (EpsilonGreedy, Persistent, Softmax):
            raise TypeError(
                "exploration on a vector env must be EpsilonGreedy, Persistent or Softmax, "
                f"got {type(exploration).__name__}"
            )
        self.is_softmax = isinstance(exploration, Softmax)
        self.max_repeats = exploration.longest if isinstance(exploration, Persistent) else 1
        self.mean_repeats = float(np.sum(1 / np.arange(1, self.max_repeats + 1)))
        self.remaining_repeats, self.repeated_actions = np.zeros((2, num_envs), np.int64)
        self.is_repeat = np.zeros(num_envs, bool)  # whether the latest action continued a run of `Persistent`

    def compute_probabilities(self, values: np.ndarray, masks: np.ndarray, rate: float) -> np.ndarray:
        """`rate` is epsilon or the temperature. For `Persistent` these are epsilon-greedy's, its long-run average."""
        # NumPy reduces several times faster across rows than within short rows, hence the transposes.
        allowed = np.ascontiguousarray(masks.T)
        gaps = np.where(allowed, np.ascontiguousarray(values.T), -np.inf)
        gaps -= gaps.max(axis=0)
        if self.is_softmax:
            weights = np.exp(np.maximum(gaps, -800 * rate) / rate) if rate else gaps == 0
            return (weights / weights.sum(axis=0)).T
        is_best = gaps == 0
        return (allowed * (rate / allowed.sum(axis=0)) + is_best * ((1 - rate) / is_best.sum(axis=0))).T

    def choose_actions(
        self,
        probabilities: np.ndarray,
        masks: np.ndarray,
        rate: float,
        episode_starts: np.ndarray,
        generator: np.random.Generator,
    ) -> np.ndarray:
        """Choose the actions to execute, from the result of `compute_probabilities`."""
        if self.max_repeats == 1:
            return sample_actions(probabilities, generator)
        remaining, repeated = self.remaining_repeats, self.repeated_actions
        # A repeated action ends with its episode, or when it is masked.
        remaining[episode_starts | ~masks[np.arange(len(masks)), repeated]] = 0
        self.is_repeat = remaining > 0
        start_probability = rate / (rate + (1 - rate) * self.mean_repeats)
        starting = np.flatnonzero(~self.is_repeat & (generator.random(len(masks)) < start_probability))
        if len(starting):
            remaining[starting] = np.minimum(self.max_repeats, 1 / (1 - generator.random(len(starting))))
            repeated[starting] = sample_actions(masks[starting], generator)
        greedy_actions = sample_actions((probabilities.T.max(axis=0) == probabilities.T).T, generator)
        is_exploring = remaining > 0
        remaining -= is_exploring
        return np.where(is_exploring, repeated, greedy_actions)


def sample_actions(weights: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Draw an action for each row, with probability proportional to its weight."""
    cumulative = weights.T.cumsum(axis=0)
    return (cumulative <= generator.random(len(weights)) * cumulative[-1]).sum(axis=0)
