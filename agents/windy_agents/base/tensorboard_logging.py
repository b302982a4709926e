"""Write training metrics as TensorBoard scalars, under Stable-Baselines3's tags where it has them."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
lazy from tensorboard.compat.proto.event_pb2 import Event
lazy from tensorboard.compat.proto.summary_pb2 import Summary
lazy from tensorboard.summary.writer.event_file_writer import EventFileWriter

from windy_agents.core.training_state import EPSILON, STEP_SIZE
from windy_agents.training.trainer_protocol import TrainerProtocol

MIN_LOG_INTERVAL = 100  # steps; later the interval is 1% of the step count
SAMPLE_STEPS = 20  # recording an update runs the loop as Python, so only this many are sampled for each point
EPISODE_WINDOW = 100  # as in Stable-Baselines3

type Samples = Mapping[str, list[float]]


def create_run_directory(log_directory: Path, agent_name: str) -> Path:
    """Create and return the first of `agent_name_1`, `agent_name_2`, ... that is not yet in `log_directory`."""
    log_directory.mkdir(parents=True, exist_ok=True)
    for index in itertools.count(1):
        run_directory = log_directory / f"{agent_name}_{index}"
        with suppress(FileExistsError):
            run_directory.mkdir()
            break
    return run_directory


class TensorboardLogger:
    """Splits learning at the steps to log, and writes one point of each metric there.

    Args:
        run_chunk: Learns up to a step count or an episode count.
        sample_chunk: Learns identically, and returns samples of "td_error" and "mean_q".
    """

    def __init__(
        self,
        run_directory: Path,
        trainer: TrainerProtocol,
        run_chunk: Callable[[int, int], object],
        sample_chunk: Callable[[int, int], Samples],
    ) -> None:
        self._trainer = trainer
        self._run_chunk = run_chunk
        self._sample_chunk = sample_chunk
        self._samples = defaultdict[str, list[float]](list)
        self._logged_step = trainer.counts[0]
        self._writer = EventFileWriter(str(run_directory), flush_secs=5)

    def run_chunk(self, last_step: int, last_episode: int) -> tuple[int, int]:
        """Learn as the trainer's method of this name does, and log if that is due."""
        steps = self._trainer.counts[0]
        log_step = self._logged_step + max(MIN_LOG_INTERVAL, self._logged_step // 100)
        if steps < log_step - SAMPLE_STEPS:
            self._run_chunk(min(last_step, log_step - SAMPLE_STEPS), last_episode)
        else:
            # A vector env takes many steps at once, so it may already be past `log_step`.
            for name, values in self._sample_chunk(min(last_step, max(log_step, steps + 1)), last_episode).items():
                self._samples[name] += values
            if self._trainer.counts[0] >= log_step:
                self._write_scalars()
        return self._trainer.counts

    def close(self) -> None:
        """Log the final step, and flush the event file."""
        if self._trainer.counts[0] > self._logged_step:
            self._write_scalars()
        self._writer.close()

    def _write_scalars(self) -> None:
        state = self._trainer.training_state
        returns, lengths, _ = state.get_history(EPISODE_WINDOW)
        samples: dict[str, np.ndarray | list[float]] = {
            "rollout/ep_rew_mean": returns,
            "rollout/ep_len_mean": lengths,
            "rollout/exploration_rate": state.counters[[EPSILON]],
            "train/learning_rate": state.counters[[STEP_SIZE]],
            **{f"train/{name}": values for name, values in self._samples.items()},
        }
        scalars = [
            Summary.Value(tag=tag, simple_value=np.mean(values)) for tag, values in samples.items() if len(values)
        ]
        self._logged_step = self._trainer.counts[0]
        self._writer.add_event(Event(wall_time=time.time(), step=self._logged_step, summary=Summary(value=scalars)))
        self._samples.clear()
