"""The methods that every agent has: learning, saving and loading."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, nullcontext
from os import PathLike
from pathlib import Path
from typing import Any, Self, cast

import gymnasium as gym
from gymnasium.vector import VectorEnv

from windy_agents.base.agent_attributes import AgentAttributes
from windy_agents.base.arguments import validate_action_space, validate_count
from windy_agents.base.tensorboard_logging import Samples, TensorboardLogger, create_run_directory
from windy_agents.core.guards import ThreadGuard
from windy_agents.core.progress import show_progress
from windy_agents.core.training_state import UNLIMITED
from windy_agents.storage import archive
from windy_agents.storage.loading import AgentLoader
from windy_agents.values.spaces import Observation
from windy_grid_gym import validation
from windy_grid_gym.extras import require_extra
lazy from windy_agents.base.notebook import render_agent_html


class DivergenceError(ArithmeticError):
    """Learning stopped because a value became NaN or too large. The agent keeps its last finite values."""


class BaseAgent(AgentAttributes):
    """The base of `Agent`, which learns from one env, and of `VectorDeepSarsa`, which learns from a vector env."""

    _thread_guard: ThreadGuard
    _run_directory: Path | None = None  # of TensorBoard

    @abstractmethod
    def restart(self, seed: int | None = None) -> Self:
        """Reset the agent to the state of a new one with the same settings and `seed`."""

    @abstractmethod
    def predict(
        self, observation: Observation, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        """Return the actions for one observation or a batch, and the next recurrent state."""

    def learn(
        self,
        total_timesteps: int | None = None,
        *,
        episodes: int | None = None,
        callback: Callable[[Self], bool | None] | None = None,
        callback_steps: int | None = None,
        progress_bar: bool = False,
        tensorboard_log: str | PathLike[str] | None = None,
    ) -> Self:
        """Learn for more steps or episodes, whichever limit is reached first; by default, to the end of the budget.

        Schedules follow the budget and not this call, so a run is the same however it is split into calls.

        Args:
            total_timesteps: The number of additional steps.
            episodes: The number of additional episodes.
            callback: Called with the agent after each episode. Returning False stops learning.
            callback_steps: Call `callback` at each multiple of this step count instead.
            progress_bar: Show a progress bar on a terminal.
            tensorboard_log: A directory, in which TensorBoard's event files are written to a subdirectory for the run.

        Returns:
            The agent.

        Raises:
            DivergenceError: If a value becomes NaN or too large.
            ImportError: If `tensorboard_log` is given and tensorboard is not installed.
            RuntimeError: If another thread is training this agent.
            TypeError: If `callback` is not callable, or `tensorboard_log` is not a path.
            ValueError: If a count is not a non-negative integer.
        """
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of the agent, got {type(callback).__name__}")
        if tensorboard_log is not None and not isinstance(tensorboard_log, str | PathLike):
            raise TypeError(f"tensorboard_log must be a directory, got {tensorboard_log!r}")
        if total_timesteps is None and episodes is None:
            total_timesteps = self.steps_left
        step_count = UNLIMITED if total_timesteps is None else validate_count("total_timesteps", total_timesteps)
        episode_count = UNLIMITED if episodes is None else validate_count("episodes", episodes)
        interval = None if callback_steps is None else validate_count("callback_steps", callback_steps, low=1)
        self._thread_guard.run_exclusively(
            self._run_learning, step_count, episode_count, callback, interval, progress_bar, tensorboard_log
        )
        return self

    def _run_learning(
        self,
        step_count: int,
        episode_count: int,
        callback: Callable[[Self], bool | None] | None,
        callback_steps: int | None,
        progress_bar: bool,
        tensorboard_log: str | PathLike[str] | None,
    ) -> None:
        first_step, first_episode = steps, episodes = self._trainer.counts
        last_step, last_episode = steps + step_count, episodes + episode_count
        by_episodes = step_count == UNLIMITED
        self._trainer.begin_learning()
        total = episode_count if by_episodes else step_count
        with (
            show_progress(type(self).__name__, total, visible=progress_bar) as set_progress,
            nullcontext() if tensorboard_log is None else closing(self._create_logger(tensorboard_log)) as logger,
        ):
            run_chunk = logger.run_chunk if logger else self._run_chunk
            while steps < last_step and episodes < last_episode:
                callback_step = (
                    steps + callback_steps - steps % callback_steps if callback and callback_steps else UNLIMITED
                )
                callback_episode = episodes + 1 if callback and not callback_steps else UNLIMITED
                steps, episodes = run_chunk(min(last_step, callback_step), min(last_episode, callback_episode))
                set_progress(episodes - first_episode if by_episodes else steps - first_step)
                if callback and (steps >= callback_step or episodes >= callback_episode):
                    with self._trainer.guard_env():
                        should_continue = callback(self)
                    if should_continue is not None and not should_continue:
                        break

    def _create_logger(self, tensorboard_log: str | PathLike[str]) -> TensorboardLogger:
        """Continue this agent's run in `tensorboard_log`, or start one if it has none there or was restarted."""
        require_extra("tensorboard")
        log_directory = Path(tensorboard_log).expanduser().absolute()
        if not (self.num_timesteps and self._run_directory and self._run_directory.parent == log_directory):
            self._run_directory = create_run_directory(log_directory, type(self).__name__)
        return TensorboardLogger(self._run_directory, self._trainer, self._run_chunk, self._sample_chunk)

    @abstractmethod
    def _sample_chunk(self, last_step: int, last_episode: int) -> Samples:
        """Learn as `_run_chunk` does, and return samples of the absolute TD error and of Q(S, A)."""

    def learn_until(
        self, checkpoints: Iterable[int], by_episodes: bool = False, stop_event: threading.Event | None = None
    ) -> Iterator[tuple[int, int]]:
        """Learn in one continuous run that pauses at each checkpoint.

        Args:
            checkpoints: Ascending step counts.
            by_episodes: Treat `checkpoints` as episode counts.
            stop_event: Another thread can set it to end the run early.

        Yields:
            The step count and the episode count at each checkpoint.
        """
        with self._thread_guard:
            self._trainer.begin_learning()
        counts = self._trainer.counts
        for checkpoint in checkpoints:
            limits = (UNLIMITED, checkpoint) if by_episodes else (checkpoint, UNLIMITED)
            while counts[0] < limits[0] and counts[1] < limits[1]:
                if stop_event and stop_event.is_set():
                    return
                counts = self._thread_guard.run_exclusively(self._run_chunk, *limits)
            with self._trainer.guard_env():
                yield counts

    def _run_chunk(self, *arguments: Any) -> tuple[int, int]:
        try:
            return self._trainer.run_chunk(*arguments)
        except FloatingPointError:
            raise self._create_divergence_error() from None

    def _create_divergence_error(self) -> DivergenceError:
        return DivergenceError(
            f"{type(self).__name__} diverged after step {self.num_timesteps:,}: a value was NaN or too large. "
            "Lower learning_rate or gamma, and check that rewards and observations are finite"
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write everything that is needed to resume learning. A failed write leaves an existing file intact.

        Args:
            path: The file to write, usually with the suffix `.npz`.

        Raises:
            DivergenceError: If a value is not finite.
            OSError: If the file cannot be written.
            TypeError: If a user's part has an attribute that cannot be stored.
        """
        unsaved = {name: getattr(self, name) for name in self.unsaved_settings if getattr(self, name, None) is not None}
        with self._thread_guard:
            try:
                archive.write_agent(path, type(self), self.settings | unsaved, self._trainer, self._initial_snapshot)
            except FloatingPointError:
                raise self._create_divergence_error() from None

    @classmethod
    def load(cls, path: str | PathLike[str], env: Any, *, transfer: bool = False, **keywords: Any) -> Self:
        """Read a saved agent.

        Args:
            path: A file from `save`.
            env: An env like the one that the agent learned on.
            transfer: Allow another env with the same spaces, as `set_env` does.
            **keywords: Passed to the constructor: `compiled=`, `network=`, or settings to change.

        Returns:
            The agent, of the class that was saved.

        Raises:
            AgentFileError: If the file is damaged, or does not fit `env`, `keywords` or this class.
        """
        if not isinstance(env, VectorEnv):
            validate_action_space(env, "load")
        keywords = validation.lowercase_keys("load", keywords)
        transfer = validation.validate_bool("transfer", transfer)
        with archive.open_archive(path, keywords) as zip_file:
            loader = AgentLoader(path, zip_file, keywords)
            agent_class = loader.find_agent_class(cls._get_loadable_class(), BaseAgent)
            single_env, env_settings = agent_class._resolve_env(env)
            is_same_env = loader.check_env(single_env, transfer)
            agent = loader.create_agent(agent_class, env, env_settings)
            loader.restore_trainer(agent._trainer, is_same_env)
        return cast(Self, agent)

    @classmethod
    def _get_loadable_class(cls) -> type[BaseAgent]:
        """Return the class whose subclasses `load` may return."""
        return cls

    @classmethod
    def _resolve_env(cls, env: Any) -> tuple[gym.Env, dict[str, Any]]:
        """Return the single env that describes `env`, and the settings that `env` determines."""
        if isinstance(env, VectorEnv):
            raise archive.AgentFileError(
                f"the file holds a {cls.__name__}, which needs one env, got {type(env).__name__}"
            )
        return env, {}

    def _repr_html_(self) -> str:
        return render_agent_html(self, self._trainer.source.env)
