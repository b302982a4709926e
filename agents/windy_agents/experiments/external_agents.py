"""Train external agents, with checkpoints from inside their `learn` and the last one after it returns."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from time import perf_counter
from typing import Any, SupportsFloat

import gymnasium as gym
lazy from stable_baselines3.common.callbacks import BaseCallback

from windy_agents.algorithms.catalog import is_stable_baselines, make_agent
from windy_agents.experiments.checkpoint_evaluator import (
    NOT_EVALUATED,
    Checkpoint,
    CheckpointEvaluator,
    PolicySnapshot,
    take_snapshots,
)
from windy_agents.experiments.config import RunConfig
from windy_agents.experiments.step_monitor import StepMonitor
from windy_grid_gym.envs.wrapper_inspection import PassiveWrapper, get_time_limit

DEFAULT_EPISODE_STEPS = 1000  # the assumed maximum length of an episode, if there is no time limit
OVERRUN_STEPS = 100_000  # beyond twice the requested steps, after which `learn` is assumed not to return


class StopTraining(BaseException):
    """Interrupts an agent's `learn`. It is a BaseException, so that `except Exception` there does not catch it."""


def train_external_agent(
    config: RunConfig, seed: int, evaluators: Sequence[CheckpointEvaluator], total_timesteps: int | None = None
) -> tuple[Any, list[Checkpoint]]:
    """Return the trained agent and its checkpoints.

    `learn` counts steps. For a number of episodes, a first run measures their steps, and a second run takes those.
    """
    env = CheckpointRecorder(config.env.make(), config, seed)
    agent = make_agent(config.agent, env, seed, **deepcopy(config.settings))
    counts_episodes = config.by_episodes and total_timesteps is None
    episode_steps = (get_time_limit(env) or DEFAULT_EPISODE_STEPS) if counts_episodes else 1
    total_timesteps = total_timesteps or config.checkpoints[-1] * episode_steps
    uses_callback = counts_episodes and is_stable_baselines(type(agent))
    snapshot_functions = [evaluator.bind_agent(agent, env, seed) for evaluator in evaluators]
    env.start_clock(snapshot_functions, 2 * total_timesteps + OVERRUN_STEPS, counts_episodes and not uses_callback)
    try:
        with env.step_monitor.monitor_calls():
            if uses_callback:
                _learn_for_episodes(agent, env, total_timesteps)
            else:
                agent.learn(total_timesteps)
    except StopTraining:
        if env.step_count >= env.max_step_count:
            raise RuntimeError(
                f"learn({total_timesteps}) was still running after {env.step_count:,} steps; it must return"
            ) from None
        if not uses_callback:
            return train_external_agent(config, seed, evaluators, env.step_count)
    _check_steps_were_counted(agent, env, total_timesteps)
    return agent, env.finish_checkpoints()


def _check_steps_were_counted(agent: Any, env: CheckpointRecorder, total_timesteps: int) -> None:
    """Raise if the agent trained on another env. One that completed its run on `env` may also use others."""
    monitor = env.step_monitor
    used_other_env = monitor.other_env_was_stepped or (monitor.builtin_agent_was_trained and not env.step_count)
    stopped_early = env.progress < env.config.checkpoints[-1] and env.step_count < total_timesteps
    if stopped_early and used_other_env:
        raise RuntimeError(
            f"{type(agent).__name__}.learn({total_timesteps}) took {env.step_count:,} steps on the env that it was "
            "given and stepped another env, so its checkpoints cannot be measured. Step only the given env; for "
            "a vector interface, use gym.vector.SyncVectorEnv([lambda: env])"
        )


def _learn_for_episodes(model: Any, env: CheckpointRecorder, max_timesteps: int) -> None:
    """Train a Stable-Baselines3 model until the last checkpoint, with schedules that span those episodes."""
    episode_count = env.config.checkpoints[-1]

    class StopAtRolloutStart(BaseCallback):
        """At the start of a rollout, the model has learned from every earlier step."""

        def _on_rollout_start(self) -> None:
            if env.episode_count >= episode_count:
                raise StopTraining

        def _on_step(self) -> bool:
            return True

    def update_progress(num_timesteps: int, total_timesteps: int) -> None:
        model._current_progress_remaining = max(0.0, 1 - env.episode_count / episode_count)

    model._update_current_progress_remaining = update_progress  # there is no public way to set the progress
    try:
        model.learn(max_timesteps, callback=StopAtRolloutStart())
    finally:
        del model._update_current_progress_remaining


class CheckpointRecorder(PassiveWrapper):
    """Counts an agent's steps, and takes its checkpoints from inside one uninterrupted `learn`."""

    def __init__(self, env: gym.Env, config: RunConfig, seed: int) -> None:
        super().__init__(env)
        self.config = config
        self.checkpoints: list[Checkpoint] = []
        self.step_monitor = StepMonitor(env)
        self.step_count = self.episode_count = 0
        self.total_return = self.episode_return = 0.0
        # The agent's constructor may step the env too.
        self.start_clock([lambda: NOT_EVALUATED] * len(config.evaluations), OVERRUN_STEPS, stops_at_end=False)
        env.reset(seed=seed)  # for an agent that does not seed its env
        env.action_space.seed(seed)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as in a stored agent, records nothing and holds no reference to the experiment."""
        return gym.Wrapper, (self.env,)

    @property
    def progress(self) -> int:
        return self.episode_count if self.config.by_episodes else self.step_count

    def start_clock(
        self, snapshot_functions: Sequence[Callable[[], PolicySnapshot]], max_step_count: int, stops_at_end: bool
    ) -> None:
        self.snapshot_functions = snapshot_functions
        self.max_step_count = max_step_count
        self.stops_at_end = stops_at_end
        self.seconds = 0.0
        self.resume_time = perf_counter()

    def reset(self, **keywords: Any) -> tuple[Any, dict[str, Any]]:
        self.episode_return = 0.0
        return self.env.reset(**keywords)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        self.step_monitor.is_paused = True
        try:
            # Checkpoints are taken before the next step, by when the agent has learned from the last one.
            targets = self.config.checkpoints
            while len(self.checkpoints) < len(targets) - 1 and self.progress >= targets[len(self.checkpoints)]:
                self._record_checkpoint(is_final=False)
            if self.step_count >= self.max_step_count or (self.stops_at_end and self.progress >= targets[-1]):
                raise StopTraining
            _, reward, terminated, truncated, _ = result = self.env.step(action)
        finally:
            self.step_monitor.is_paused = False
        self.step_count += 1
        self.episode_return += float(reward)
        if terminated or truncated:
            self.episode_count += 1
            self.total_return += self.episode_return
            self.episode_return = 0.0
        return result

    def finish_checkpoints(self) -> list[Checkpoint]:
        """Return all checkpoints. Those that were not reached repeat the final one."""
        self._record_checkpoint(is_final=True)
        return self.checkpoints + self.checkpoints[-1:] * (len(self.config.checkpoints) - len(self.checkpoints))

    def _record_checkpoint(self, is_final: bool) -> None:
        self.seconds += perf_counter() - self.resume_time
        snapshots = take_snapshots(self.snapshot_functions, is_final)
        self.checkpoints.append(
            Checkpoint(self.step_count, self.episode_count, self.seconds, self.total_return, snapshots)
        )
        self.resume_time = perf_counter()
