"""Truncate unusually long episodes. A network that repeats one cycle for hundreds of steps forgets the other states."""

import numpy as np

from windy_agents.core.parts import Part
from windy_agents.core.protocols import Source, State

ELAPSED_STEPS, TERMINATION_COUNT, MEAN_LENGTH = range(3)  # indices into `EpisodeTimeout.counters`
AVERAGING_WINDOW = 1000  # episodes, in the moving average of their lengths


class EpisodeTimeout(Part):
    """Expires at `factor` times the mean length of the episodes that have terminated."""

    stored_keys = frozendict(lengths="counters")

    def __init__(self, factor: float) -> None:
        self.factor = factor
        self.counters = np.zeros(3)

    def record_step(self, terminated: bool) -> bool:
        """Count one step, and return whether the timeout has expired."""
        counters = self.counters
        counters[ELAPSED_STEPS] += 1
        if terminated:
            counters[TERMINATION_COUNT] += 1
            window = min(counters[TERMINATION_COUNT], AVERAGING_WINDOW)
            counters[MEAN_LENGTH] += (counters[ELAPSED_STEPS] - counters[MEAN_LENGTH]) / window
            return False
        return counters[TERMINATION_COUNT] > 0 and counters[ELAPSED_STEPS] >= self.factor * counters[MEAN_LENGTH]

    def env_changed(self) -> None:
        self.counters.fill(0)


class EarlyTruncationSource(Part):
    """A source whose episodes are also truncated when `timeout` expires."""

    def __init__(self, source: Source, timeout: EpisodeTimeout) -> None:
        self.source = source
        self.timeout = timeout

    def observe(self) -> State:
        return self.source.observe()

    def reset(self) -> State:
        self.timeout.counters[ELAPSED_STEPS] = 0
        return self.source.reset()

    def step(self, action: int) -> tuple[State, float, bool, bool]:
        state, reward, terminated, truncated = self.source.step(action)
        return state, reward, terminated, self.timeout.record_step(terminated) or truncated
