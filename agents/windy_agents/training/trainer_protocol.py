"""The interface through which agents and storage use a trainer."""

from contextlib import AbstractContextManager
from typing import Any, Protocol

from windy_agents.core.exploration import Exploration
from windy_agents.core.parts import Part
from windy_agents.core.training_state import TrainingState


class TrainerProtocol(Protocol):
    """Implemented by `Trainer` for one env, and by `VectorTrainer` for a vector env.

    Attributes:
        source: Has the attributes `env`, one Gymnasium env, and `grid`, its `GridEnv` or None.
        schedule_start: The step count and the episode count at which the schedules started.
    """

    source: Any
    learner: Any
    exploration: Exploration
    training_state: TrainingState
    seed: int
    schedule_start: tuple[int, int]

    @property
    def why_not_compiled(self) -> str | None:
        """What prevents compiled learning on a world's arrays, or None."""

    @property
    def parts(self) -> dict[str, Part]:
        """The parts that learning changes, by archive key."""

    @property
    def counts(self) -> tuple[int, int]:
        """The step count and the episode count."""

    def set_parts(self, exploration: Exploration, learner: Any) -> None:
        """Continue with these parts, which are new or were just restored."""

    def restart_schedules(self) -> None:
        """Restart the schedules, and begin a new episode."""

    def update_rates(self) -> None:
        """Compute the exploration rate and the step size from the counts."""

    def begin_learning(self) -> None:
        """Prepare for a call of `learn`."""

    def guard_env(self) -> AbstractContextManager[None]:
        """Return a context in which a callback may use the env."""

    def run_chunk(self, last_step: int, last_episode: int) -> tuple[int, int]:
        """Learn until either count is reached, or for about `CHUNK_SECONDS`. Return `counts`."""
