"""Record agents as they train: the first and last steps individually, and snapshots in between."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from windy_agents.base.online_agent import Agent
from windy_agents.plots.rollouts import find_likely_path
from windy_agents.teaching.watch.coverage import MIN_STEP_SIZE_SUM, ActionCoverage
from windy_agents.teaching.watch.equations import Equation, format_equation, format_number
from windy_grid_gym import World
from windy_grid_gym.evaluation.task import make_grid_task

INITIAL_STEP_FRAMES, FINAL_STEP_FRAMES, SNAPSHOT_FRAMES, EPISODE_FRAMES = 300, 60, 120, 60
MAX_TOTAL_BYTES = 1_350_000  # For the frames of all agents.
FRAME_OVERHEAD_BYTES = 380  # Excluding action values and the path.
MAX_VALUE_READS = 60_000_000  # Action values per agent, over all frames.
MAX_SIDE_WITH_ACTIONS, MAX_BLOCKS_PER_SIDE = 32, 64
MAX_PATH_POINTS = 150


class MapSampling:
    """The values to display: every action on a small map, the maximum on a large one, one cell per block if huge."""

    def __init__(self, world: World) -> None:
        model, side = world.model, max(world.height, world.width)
        self.stride = -(-side // MAX_BLOCKS_PER_SIDE)
        self.values_per_cell = model.n_actions if side <= MAX_SIDE_WITH_ACTIONS else 1
        cells = np.flatnonzero(model.is_decision_state[: model.cell_count])
        rows, cols = np.divmod(cells, world.width)
        self.cells = cells[np.unique(rows // self.stride * side + cols // self.stride, return_index=True)[1]]
        self.value_count = len(self.cells) * self.values_per_cell


class AgentRecording:
    """One agent's frames. Each has the action values of one patrol phase, in full or as a delta.

    Attributes:
        value_buffer: For each frame, all float32 values, or (uint32 index, float32 value) for each that changed.
        paths: The index of each distinct greedy path, by (caption, cells).
    """

    def __init__(self, agent: Agent, sampling: MapSampling) -> None:
        self.agent, self.sampling = agent, sampling
        self.start_step, self.start_episode = agent.num_timesteps, agent.num_episodes
        self.task, self.grid = make_grid_task(agent.env)
        self.model = self.grid.world.model
        self.frames: list[dict[str, Any]] = []
        self.paths: dict[tuple[str, tuple[int, ...]], int] = {}
        self.value_buffer, self.byte_count = bytearray(), 0
        has_coverage = sampling.values_per_cell > 1 and ActionCoverage.supports(agent)
        self.coverage = (
            ActionCoverage(agent, self.task.observation_table[: self.model.n_states]) if has_coverage else None
        )
        self._values_by_phase: dict[int, np.ndarray] = {}
        self._tried_by_phase = defaultdict[int, np.ndarray](lambda: np.zeros(sampling.value_count, bool))
        state = int(self.model.starts[0]) if agent.position is None else agent.position
        prompt = Equation("Press play, or step with the arrow keys.")
        self._add_frame(
            state, self.task.query_policy(agent.action_values), nextState=state, equation=prompt, transition=[]
        )

    @property
    def step_count(self) -> int:
        return self.agent.num_timesteps - self.start_step

    def skip_steps(self, step_count: int, episodes: int | None = None) -> None:
        """Train without recording frames, for `step_count` steps or `episodes` episodes, whichever ends first."""
        if step_count and self.coverage:
            self.coverage.learn_steps(step_count, episodes)
        elif step_count:
            self.agent.learn(step_count, episodes=episodes)

    def record_step(self) -> None:
        """Train for one step, and add its frame."""
        (update,) = self.agent.explain(1)
        state, next_state = update.position, update.next_position
        assert state is not None
        assert next_state is not None
        if self.coverage:
            self.coverage.step_size_sums[state, update.action] += update.step_size
        q, action_names = self.task.query_policy(self.agent.action_values), self.grid.get_action_meanings()
        equation, updated = Equation("No update yet: the return needs more rewards."), None
        if update.learned:
            observation, action = update.learned
            updated_state = state if update.updates_own_pair else self._find_state(observation)
            phase, cell = divmod(updated_state, self.model.cell_count)
            label = "S, A" if update.updates_own_pair else f"{self.model.get_cell(cell)}, {action_names[action]}"
            equation = format_equation(update, self.agent.learner, label, float(q[updated_state, action]))
            if phase == state // self.model.cell_count:
                updated = cell, action
            else:
                equation = equation._replace(remark=f"That value belongs to phase {phase}, which is not displayed.")
        ending = "terminated" if update.terminated else "truncated" if update.truncated else None
        transition = [
            str(self.model.get_cell(state)),
            action_names[update.action],
            format_number(float(f"{update.reward:.4g}")),
            str(self.model.get_cell(next_state)),
            ending or action_names[update.next_action or 0],
        ]
        frame = {"nextState": next_state, "nextAction": None if ending else update.next_action, "updated": updated}
        self._add_frame(state, q, **frame, transition=transition, equation=equation)

    def _find_state(self, observation: Any) -> int:
        observations = self.task.observation_table[np.arange(len(self.task.observation_table))]
        matches = (observations == observation).reshape(len(observations), -1).all(axis=1)
        return int(matches.argmax()) % self.model.n_states

    def _add_frame(self, state: int, q: np.ndarray, **frame: Any) -> None:
        phase = state // self.model.cell_count
        states = phase * self.model.cell_count + self.sampling.cells
        values = (q[states] if self.sampling.values_per_cell > 1 else q[states].max(axis=1)).astype("<f4").ravel()
        changed = np.flatnonzero(values != self._values_by_phase.get(phase, np.nan))
        is_dense = 2 * len(changed) >= len(values)
        encoded = values if is_dense else np.column_stack([changed, values[changed].view("<u4")]).astype("<u4")
        self.value_buffer += encoded.tobytes()
        self._values_by_phase[phase] = values
        if self.coverage:
            is_tried = self.coverage.step_size_sums[states].ravel() >= MIN_STEP_SIZE_SUM
            frame["newlyTried"] = np.flatnonzero(is_tried & ~self._tried_by_phase[phase]).tolist()
            self._tried_by_phase[phase] = is_tried
        frame |= {"state": state, "phase": phase, "valueCount": len(encoded), "path": self._add_greedy_path(q)}
        self.frames.append(frame | {"episodes": self.agent.num_episodes - self.start_episode})
        self.byte_count += FRAME_OVERHEAD_BYTES + len(frame["equation"].remark) + encoded.nbytes * 4 // 3
        self.byte_count += 5 * len(frame.get("newlyTried", ()))

    def _add_greedy_path(self, q: np.ndarray) -> int:
        states, terminated = find_likely_path(self.grid, q)
        cells, length = [state % self.model.cell_count for state in states], len(states) - 1
        outcome = "" if self.model.is_goal_state[states[-1]] else "a hole in "
        caption = f"path: {outcome}{length:,} step{'s' * (length > 1)}" if terminated else "path: a loop"
        path = caption, (*cells[: -1 : 1 + len(cells) // MAX_PATH_POINTS], cells[-1])
        if path not in self.paths:
            self.byte_count += 60 + 6 * len(path[1])
        return self.paths.setdefault(path, len(self.paths))


def record_training(
    agents: Sequence[Agent], total_steps: int, sampling: MapSampling
) -> tuple[list[int], list[AgentRecording]]:
    """Return the step of each frame, and each agent's recording. Larger maps get fewer frames."""
    recordings = [AgentRecording(agent, sampling) for agent in agents]
    first, frame_steps = recordings[0], [0]
    max_frames = max(30, MAX_VALUE_READS // (first.model.n_states * first.model.n_actions))

    def get_budget_used() -> float:
        byte_count = sum(recording.byte_count for recording in recordings)
        return max(byte_count / MAX_TOTAL_BYTES, len(frame_steps) / max_frames)

    def record_frame(step: int) -> None:
        for recording in recordings:
            recording.skip_steps(step - 1 - recording.step_count)
            recording.record_step()
        frame_steps.append(step)

    while frame_steps[-1] < min(total_steps, INITIAL_STEP_FRAMES) and get_budget_used() < 0.4:
        record_frame(frame_steps[-1] + 1)
    max_frame_bytes = len(recordings) * (FRAME_OVERHEAD_BYTES + 500 + sampling.value_count * 16 / 3)
    budget_per_frame = max(max_frame_bytes / MAX_TOTAL_BYTES, 1 / max_frames)
    last_snapshot = total_steps - int(min(FINAL_STEP_FRAMES, max(1, 0.1 * len(frame_steps) / get_budget_used())))
    # Snapshots are spaced geometrically, since values change fastest early in training.
    min_ratio = (total_steps / min(INITIAL_STEP_FRAMES, total_steps)) ** (1 / SNAPSHOT_FRAMES)
    while (step := frame_steps[-1]) < last_snapshot:
        frames_left = max(1, (0.9 - get_budget_used()) / budget_per_frame)
        ratio = max(min_ratio, (last_snapshot / max(step, 1)) ** (1 / frames_left))
        next_step = min(last_snapshot, max(step + 1, round(max(step, 1) * ratio)))
        if frames_left > 40 and first.agent.num_episodes - first.start_episode < EPISODE_FRAMES:
            first.skip_steps(next_step - 1 - step, episodes=1)  # Stop early, so that each episode starts a frame.
            next_step = first.step_count + 1
        record_frame(next_step)
    while frame_steps[-1] < total_steps:
        record_frame(frame_steps[-1] + 1 if get_budget_used() < 1 else total_steps)
    return frame_steps, recordings
