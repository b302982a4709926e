"""Run the loop, compiled or as Python, in chunks between which Ctrl-C and callbacks are handled."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from time import perf_counter
from typing import Any

import gymnasium as gym

from windy_agents.core.action_masks import ActionMasks, ActionMaskWrapper, MaskedExploration, MaskedLearner
from windy_agents.core.early_truncation import EarlyTruncationSource, EpisodeTimeout
from windy_agents.core.exploration import Exploration
from windy_agents.core.guards import detect_env_use
from windy_agents.core.loop import LoopConfig, run_loop
from windy_agents.core.parts import Part, walk_parts
from windy_agents.core.protocols import NO_ACTION, Learner, Source, State
from windy_agents.core.rng import Rng
from windy_agents.core.source_files import is_built_in
from windy_agents.core.training_state import EPISODES, EPSILON, NEXT_ACTION, STEP_SIZE, STEPS, TrainingState
from windy_agents.core.write_guards import lock_attributes
from windy_agents.jit import compiler
from windy_agents.jit.callback import CallbackSource
from windy_agents.jit.functions import NotCompilableError
from windy_agents.training.explanation import RecordingLearner
from windy_agents.training.sources import EnvSource, GridSource, find_compile_blocker
from windy_agents.values.encoding import Encoding

CHUNK_SECONDS = 0.05  # the latency of Ctrl-C and of the progress bar


class Trainer:
    """The `TrainerProtocol` for one env.

    Args:
        compile_mode: The agent's `compiled` setting.
        timeout_factor: The factor of an `EpisodeTimeout`, or 0 for none.
        use_action_mask: Restrict the loop to the actions that `info["action_mask"]` allows.
    """

    source: EnvSource
    exploration: Exploration
    learner: Learner

    def __init__(
        self, config: LoopConfig, n_actions: int, compile_mode: bool | str, timeout_factor: float, use_action_mask: bool
    ) -> None:
        self.config = config
        self.compile_mode = compile_mode
        self.training_state = TrainingState(n_actions)
        self.rng = Rng(0)
        self.timeout = EpisodeTimeout(timeout_factor) if timeout_factor else None
        self.masks = ActionMasks(1, n_actions) if use_action_mask else None
        self.seed = 0
        self.schedule_start = (0, 0)
        self.why_not_compiled: str | None = None
        self._chunk_steps = 256
        self._compiled_loop: Callable[[int, int], None] | None = None
        self._bound_parts: tuple[object, ...] = ()  # keeps the loop's arguments alive; empty if it must be rebound
        self._bound_attributes: list[object] = []

    @property
    def parts(self) -> dict[str, Part]:
        parts = {"rng": self.rng, "exploration": self.exploration, "learner": self.learner}
        parts |= {"tally": self.training_state, "env": self.source}
        return parts | {"patience": self.timeout} if self.timeout else parts

    @property
    def counts(self) -> tuple[int, int]:
        return int(self.training_state.counters[STEPS]), int(self.training_state.counters[EPISODES])

    def connect_env(self, env: gym.Env, encoding: Encoding, example_state: State) -> None:
        """Take experience from `env`."""
        if self.masks:
            env = ActionMaskWrapper(env, self.masks)
        source_class = EnvSource if find_compile_blocker(env, encoding) else GridSource
        self.source = source_class(env, encoding, example_state)
        self._example_state = example_state
        self._bound_parts = ()

    def set_parts(self, exploration: Exploration, learner: Learner) -> None:
        self.exploration, self.learner = exploration, learner
        self._bound_parts = ()
        self._are_parts_built_in = compiler.are_built_in([exploration, learner])
        if learner.needs_next_action:
            self.config = self.config._replace(choose_early=True)
        self._lock_built_in_parts()

    def _lock_built_in_parts(self) -> None:
        """Users' parts stay writable, as does a built-in rule beside them: `run_chunk` detects those writes."""
        if is_built_in(type(self.exploration)):
            lock_attributes(self.exploration)
        if self._are_parts_built_in:
            for _, part in walk_parts({"learner": self.learner}):
                lock_attributes(part)

    def restart(self, seed: int) -> None:
        """Reset the counters, the schedules and the generators."""
        self.seed = seed
        self.schedule_start = (0, 0)
        self.training_state.counters[:] = (
            0,
            0,
            NO_ACTION,
            0,
            0,
            0,
            self.config.epsilon.start,
            self.config.step_size.start,
        )
        self.rng.seed(seed)
        self.source.seed(seed)
        self.source.visits.fill(0)
        if self.timeout:
            self.timeout.env_changed()

    def restart_schedules(self) -> None:
        self.schedule_start = self.counts
        self._abandon_episode()
        self.update_rates()
        for _, part in walk_parts(self.parts):
            part.env_changed()

    def update_rates(self) -> None:
        (steps, episodes), (start_step, start_episode) = self.counts, self.schedule_start
        for index, parameters in [(EPSILON, self.config.epsilon), (STEP_SIZE, self.config.step_size)]:
            rate = parameters.compute_value(steps - start_step, episodes - start_episode)
            # Keep the loop's accumulated rounding, so that a resumed run is identical to an uninterrupted one.
            if not math.isclose(rate, self.training_state.counters[index], rel_tol=1e-6, abs_tol=1e-12):
                self.training_state.counters[index] = rate

    def begin_learning(self) -> None:
        if self._compiled_loop and not self._are_parts_built_in:
            self._bound_parts = ()  # the user's code, or a variable that it reads, may have been edited
        if not self.source.is_resumable:
            self._abandon_episode()

    def _abandon_episode(self) -> None:
        self.training_state.counters[NEXT_ACTION] = NO_ACTION
        self.source.seed(self.seed + self.counts[0])

    def guard_env(self) -> AbstractContextManager[None]:
        return nullcontext() if self.source.is_resumable else detect_env_use(self.source.env, self.begin_learning)

    def run_chunk(self, last_step: int, last_episode: int, recorder: RecordingLearner | None = None) -> tuple[int, int]:
        """Call the loop once. With a `recorder`, it runs as Python."""
        steps, episodes = self.counts
        has_reallocated = self.training_state.reserve_episodes(episodes + 256)
        if has_reallocated or not self._bound_parts or self._bound_attributes != self._list_user_attributes():
            self.compile_loop()
        loop = self._compiled_loop
        if recorder or not loop:
            loop = partial(run_loop, *self._build_loop_arguments(self.source, recorder), self.config)
        steps_env = recorder is not None or self.why_not_compiled is not None
        chunk_end, start_time = steps + self._chunk_steps, perf_counter()
        with self.source if steps_env else nullcontext():
            try:
                loop(min(last_step, chunk_end), min(last_episode, self.training_state.capacity))
            except BaseException:
                self.update_rates()
                raise
        counts = self.counts
        if counts[0] == chunk_end:
            growth = min(8, CHUNK_SECONDS / (perf_counter() - start_time + 1e-6))
            self._chunk_steps = 1 + int(self._chunk_steps * growth)
        return counts

    def _build_loop_arguments(
        self, source: Source, recorder: RecordingLearner | None = None
    ) -> tuple[Source, Exploration, Learner, Rng, TrainingState]:
        exploration, learner = self.exploration, self.learner
        if self.timeout:
            source = EarlyTruncationSource(source, self.timeout)
        if recorder:
            source = learner = recorder.wrap_parts(source, learner)
        if self.masks:
            exploration, learner = MaskedExploration(exploration), MaskedLearner(learner, self.masks)
        return source, exploration, learner, self.rng, self.training_state

    def _list_user_attributes(self) -> list[object]:
        """Compiled code has its own copy of a part's numbers, which a callback may change in a user's part."""
        if self._are_parts_built_in or not self._compiled_loop:
            return []
        parts = walk_parts({"exploration": self.exploration, "learner": self.learner})
        values = [value for _, part in parts for value in vars(part).values()]
        return [value if isinstance(value, int | float) else id(value) for value in values]

    def compile_loop(self) -> None:
        """Select the fastest path: compiled on the world's arrays, compiled with calls to the env, or Python.

        Raises:
            ValueError: If `compile_mode` is True and the first path is not available.
        """
        blocker = find_compile_blocker(self.source.env, self.source.encoding)
        if not (blocker or self.compile_mode):
            blocker = "compiled=False"
        if isinstance(self.source, GridSource) and self.compile_mode:
            self._bound_parts = self._build_loop_arguments(self.source.make_compiled_source())
        else:
            self._bound_parts = self._build_loop_arguments(CallbackSource(self.source, self._example_state))
        self._compiled_loop = None
        if compiler.JIT_DISABLED:
            blocker = "NUMBA_DISABLE_JIT"
        elif python_parts := [part for _, part in walk_parts(self.parts) if _needs_python(part)]:
            blocker = type(python_parts[0]).__name__
        elif self._are_parts_built_in or self.compile_mode:
            try:
                self._compiled_loop = compiler.bind_with_int_arguments(run_loop, [*self._bound_parts, self.config], 2)
            except NotCompilableError as error:
                blocker = f"a part that numba cannot compile: {error}"
        if blocker and self.compile_mode is True and not compiler.JIT_DISABLED:
            raise ValueError(f"compiled=True cannot run {blocker}")
        self.why_not_compiled = blocker
        self._bound_attributes = self._list_user_attributes()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled_loop": None, "_bound_parts": ()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._lock_built_in_parts()


def _needs_python(part: Part) -> bool:
    """Return whether `part` opts out of compilation, or has a method that was replaced on the instance."""
    return not part.compiles or any(callable(value) and hasattr(type(part), name) for name, value in vars(part).items())
