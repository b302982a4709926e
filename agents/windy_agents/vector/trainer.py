"""Alternating between collecting a rollout and learning from it."""

from contextlib import AbstractContextManager, nullcontext
from time import perf_counter
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from windy_agents.core.exploration import Exploration
from windy_agents.core.guards import detect_env_use
from windy_agents.core.parts import Part
from windy_agents.core.schedules import get_decay_parameters
from windy_agents.core.training_state import EPISODES, EPSILON, STEP_SIZE, STEPS, TrainingState
from windy_agents.training.trainer import CHUNK_SECONDS
from windy_agents.vector.defaults import VectorConfig
from windy_agents.vector.environments import AutoresetAdapter
from windy_agents.vector.rollouts import RolloutCollector
from windy_agents.vector.update import update_q
from windy_agents.vector.values import QFunction
from windy_grid_gym.envs.grid_env import GridEnv


class VectorSource(NamedTuple):
    """Where transitions come from.

    Attributes:
        env: Describes one sub-env.
        adapter: Steps all of them.
        is_shared: Whether the vector env is the user's, who may step it between calls of `learn`.
    """

    env: gym.Env
    adapter: AutoresetAdapter
    is_shared: bool

    @property
    def grid(self) -> GridEnv | None:
        return self.env.unwrapped if isinstance(self.env.unwrapped, GridEnv) else None


class VectorTrainer:
    """The counterpart of `Trainer` for a vector env. It implements `TrainerProtocol`."""

    why_not_compiled = "a torch network"

    def __init__(self, source: VectorSource, q: QFunction, config: VectorConfig) -> None:
        self.source, self.learner, self.config, self.exploration = source, q, config, config.exploration
        own_rate = config.exploration.schedule()
        self._exploration_rate = get_decay_parameters(config.epsilon if own_rate is None else own_rate, config.budget)
        self._learning_rate = get_decay_parameters(config.learning_rate, config.budget)
        self.seed = 0
        self.schedule_start = (0, 0)

    @property
    def parts(self) -> dict[str, Part]:
        """What a saved agent holds. The envs' episodes and an unfinished rollout are not part of it."""
        return {"learner.q": self.learner, "tally": self.training_state}

    @property
    def counts(self) -> tuple[int, int]:
        """The number of steps and of episodes."""
        return int(self.training_state.counters[STEPS]), int(self.training_state.counters[EPISODES])

    def restart(self, seed: int) -> None:
        self.seed, self.training_state = seed, TrainingState(self.learner.action_count)
        self.update_statistics: dict[str, float] = {}  # of the latest rollout
        self.learner.restart(seed)
        self.restart_schedules()

    def restart_schedules(self) -> None:
        """Start the schedules again, in new episodes."""
        self.schedule_start = self.counts
        self.update_rates()
        self.discard_rollout()

    def set_parts(self, exploration: Exploration, learner: QFunction) -> None:
        """Continue with parts that `load` has restored."""
        self.exploration, self.learner = exploration, learner
        self.discard_rollout()

    def discard_rollout(self) -> None:
        self._collector: RolloutCollector | None = None
        self._needs_reset = True

    def _get_elapsed_counts(self) -> tuple[int, int]:
        (steps, episodes), (start_step, start_episode) = self.counts, self.schedule_start
        return steps - start_step, episodes - start_episode

    def update_rates(self) -> None:
        elapsed = self._get_elapsed_counts()
        self.training_state.counters[EPSILON] = self._exploration_rate.compute_value(*elapsed)
        self.training_state.counters[STEP_SIZE] = self._learning_rate.compute_value(*elapsed)

    def begin_learning(self) -> None:
        """Before a call of `learn`."""
        self._needs_reset |= self.source.is_shared

    def guard_env(self) -> AbstractContextManager[None]:
        """If a callback uses the user's vector env, new episodes start afterwards."""
        return detect_env_use(self.source.adapter.envs, self.begin_learning) if self.source.is_shared else nullcontext()

    def run_chunk(self, last_step: int, last_episode: int) -> tuple[int, int]:
        """Learn until either count is reached, or for `CHUNK_SECONDS`."""
        if self._collector is None:
            generator = np.random.default_rng([self.seed, self.counts[0]])
            self._collector = RolloutCollector(self.source.adapter, self.learner, self.config, generator)
        deadline = perf_counter() + CHUNK_SECONDS
        try:
            self._update_if_full(self._collector)  # the previous call may have been interrupted in its update
            while self.counts[0] < last_step and self.counts[1] < last_episode:
                self._step(self._collector)
                self._update_if_full(self._collector)
                if perf_counter() > deadline:
                    break
        except FloatingPointError:
            self.discard_rollout()
            raise
        return self.counts

    def _step(self, collector: RolloutCollector) -> None:
        rate = float(self.training_state.counters[EPSILON])
        if self._needs_reset:
            # Sub-env i gets seed + i, so consecutive agent seeds would share episodes if they were passed on.
            collector.reset(int(collector.generator.integers(2**31)), rate)
            self._episode_returns = np.zeros(self.config.num_envs)
            self._episode_lengths = np.zeros(self.config.num_envs, np.int64)
        self._needs_reset = True  # stays set if the step is interrupted, since the envs' state is then unknown
        collector.step(rate)
        rollout, t = collector.rollout, collector.rollout.length - 1
        if not np.isfinite(rollout.rewards[t]).all():
            raise FloatingPointError
        self._record_step(rollout.rewards[t], rollout.terminated[t] | rollout.truncated[t], rollout.valid[t])
        self._needs_reset = False

    def _record_step(self, rewards: np.ndarray, ended: np.ndarray, valid: np.ndarray) -> None:
        self.training_state.counters[STEPS] += np.count_nonzero(valid)
        self._episode_returns += rewards * valid
        self._episode_lengths += valid
        if len(indices := ended.nonzero()[0]):
            self.training_state.record_episodes(self._episode_lengths[indices], self._episode_returns[indices])
            self._episode_returns[indices] = self._episode_lengths[indices] = 0
        self.update_rates()

    def _update_if_full(self, collector: RolloutCollector) -> None:
        rollout = collector.rollout
        if rollout.is_full:
            # The rate at the rollout's first step, so that a schedule that ends at 0 does not waste the last rollout.
            steps, episodes = self._get_elapsed_counts()
            learning_rate = self._learning_rate.compute_value(steps - int(rollout.valid.sum()), episodes)
            with self.learner.rollback_on_error():
                returns = update_q(self.learner, rollout, self.config, learning_rate, collector.generator)
            if rollout.valid.any():
                values = rollout.action_values[:-1][rollout.valid]
                td_error = np.abs(returns[rollout.valid] - values).mean()
                self.update_statistics = {"td_error": float(td_error), "mean_q": float(values.mean())}
            collector.start_next_rollout()
