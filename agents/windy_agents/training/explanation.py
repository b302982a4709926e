"""Record the updates of the training loop, one step at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

import numpy as np

from windy_agents.core.parts import walk_parts
from windy_agents.core.protocols import NO_ACTION, ActionValues, Learner, Source, State, Step
from windy_agents.training.sources import EnvSource
from windy_agents.values.spaces import Observation
from windy_agents.values.table import Table


class Update(NamedTuple):
    """One transition and the update that followed it. States are observations, and `str(update)` is the equation.

    Attributes:
        next_action: The action of the next step, or None at the end of an episode.
        learned: The (state, action) that `target`, `td_error`, `before` and `after` refer to. It is the step's own
            pair for a one-step rule, an earlier pair for n-step returns and Monte Carlo, or None without an update.
        others: The number of additional updates in this step, such as planning updates.
        position, next_position: On a gridworld, the indices of the two states, as in the "index" observation.
    """

    state: Observation
    action: int
    reward: float
    next_state: Observation
    next_action: int | None
    target: float
    td_error: float
    before: float
    after: float
    step_size: float
    discount: float
    terminated: bool
    truncated: bool
    learned: tuple[Observation, int] | None
    others: int
    position: int | None
    next_position: int | None

    @property
    def is_linear_step(self) -> bool:
        """Whether `after == before + step_size * td_error`, which holds for a table and not for a network."""
        return bool(np.isclose(self.after, self.before + self.step_size * self.td_error, rtol=1e-7))

    @property
    def bootstrap_value(self) -> float:
        """The value of S' in a one-step target, or 0 if `discount` is 0."""
        return round((self.target - self.reward) / self.discount, 12) + 0.0 if self.discount else 0.0

    @property
    def updates_own_pair(self) -> bool:
        """Whether `learned` is this step's (state, action)."""
        return bool(self.learned and self.learned[1] == self.action and np.array_equal(self.learned[0], self.state))

    def __str__(self) -> str:
        ending = "end" if self.terminated else "time limit" if self.truncated else f"A' = {self.next_action}"
        transition = (
            f"S = {_format_observation(self.state)}, A = {self.action}, R = {self.reward:.6g}, "
            f"S' = {_format_observation(self.next_state)}, {ending}"
        )
        if self.learned is None:
            return f"{transition}\n  no update yet"
        target = f"{self.target:.6g}"
        if self.discount and self.updates_own_pair:
            target = f"{self.reward:.6g} + {self.discount:.6g} * {_format_operand(self.bootstrap_value)}"
        relation = "=" if self.is_linear_step else "is approximated by a gradient step to"
        suffix = f", and {self.others} more" if self.others else ""
        return (
            f"{transition}\n  Q({_format_observation(self.learned[0])}, {self.learned[1]}) <- {self.before:.6g} + "
            f"{self.step_size:.6g} * ({target} - {_format_operand(self.before)}) {relation} {self.after:.6g}"
            f"   target {self.target:.6g}, TD error {self.td_error:.6g}{suffix}"
        )


def _format_operand(value: float) -> str:
    return f"({value:.6g})" if value < 0 else f"{value:.6g}"


def _format_observation(observation: Observation) -> str:
    if not isinstance(observation, np.ndarray):
        return str(observation)
    return np.array2string(observation.ravel(), max_line_width=999, precision=3, threshold=8, edgeitems=2)


class ValueChange(NamedTuple):
    observation: Observation
    action: int
    target: float
    before: float
    after: float
    step_size: float


class RecordingLearner(Learner):
    """A proxy for both the source and the learner, which appends an `Update` to `updates` for each step."""

    def __init__(self, env_source: EnvSource) -> None:
        self.env_source = env_source
        self.updates: list[Update] = []
        self.changes: list[ValueChange] = []

    def wrap_parts(self, source: Source, learner: Learner) -> Self:
        """Delegate to `source` and `learner` from now on."""
        self.source, self.learner, self.q = source, learner, learner.q
        return self

    def observe(self) -> State:
        return self.source.observe()

    def reset(self) -> State:
        return self.source.reset()

    def step(self, action: int) -> tuple[State, float, bool, bool]:
        self.set_next_action(action)
        self.position = self._get_position()
        state, reward, terminated, truncated = self.source.step(action)
        self.terminated, self.truncated = bool(terminated), bool(truncated)
        return state, reward, terminated, truncated

    def _get_position(self) -> int | None:
        return self.env_source.grid.state if self.env_source.grid else None

    def set_next_action(self, action: int) -> None:
        """Set `next_action` of the latest update. Q-learning selects that action only after the update."""
        if self.updates and not (self.terminated or self.truncated):
            self.updates[-1] = self.updates[-1]._replace(next_action=self.env_source.action_offset + int(action))

    def values(self, state: State) -> np.ndarray:
        return self.learner.values(state)

    def begin_episode(self) -> None:
        self.learner.begin_episode()

    def learn(self, step: Step) -> None:
        to_observation, first_action = self.env_source.encoding.decode, self.env_source.action_offset
        value = float(self.values(step.state)[step.action])
        self.changes = []
        next_action = None if step.next_action == NO_ACTION else first_action + int(step.next_action)
        self.updates.append(Update(
            to_observation(step.state), first_action + int(step.action), step.reward,
            to_observation(step.next_state), next_action,
            target=value, td_error=0.0, before=value, after=value, step_size=step.step_size, discount=step.discount,
            terminated=self.terminated, truncated=self.truncated, learned=None, others=0,
            position=self.position, next_position=self._get_position(),
        ))  # fmt: skip
        with self._record_changes():
            self.learner.learn(step)

    def end_episode(self, step_size: float) -> None:
        with self._record_changes():
            self.learner.end_episode(step_size)

    @contextmanager
    def _record_changes(self) -> Iterator[None]:
        parts = walk_parts({"": self.learner})
        interceptors = [UpdateInterceptor(part, self) for _, part in parts if isinstance(part, ActionValues)]
        try:
            yield
        finally:
            for interceptor in interceptors:
                interceptor.uninstall()
        if self.changes:
            observation, action, target, before, after, step_size = self.changes[0]
            self.updates[-1] = self.updates[-1]._replace(
                target=target, td_error=target - before, before=before, after=after, step_size=step_size,
                learned=(observation, action), others=len(self.changes) - 1,
            )  # fmt: skip


class UpdateInterceptor:
    """Patch the update methods of `q`, and append a `ValueChange` to `recorder.changes` for each call."""

    def __init__(self, q: ActionValues, recorder: RecordingLearner) -> None:
        self.q, self.recorder = q, recorder
        self.original_methods = {
            name: getattr(q, name) for name in ("update", "trace", "follow", "update_many") if hasattr(q, name)
        }
        vars(q).update({name: getattr(self, name) for name in self.original_methods})

    def uninstall(self) -> None:
        for name in self.original_methods:
            del vars(self.q)[name]

    def update(self, state: State, action: int, target: float, step_size: float) -> None:
        before, change_count = self.q.values(state)[action], len(self.recorder.changes)
        self.original_methods["update"](state, action, target, step_size)
        if len(self.recorder.changes) == change_count:  # Otherwise `update` called `follow`, which recorded it.
            self._record_change(state, action, target, before, step_size)

    def trace(self, state: State, action: int) -> float:
        self.traced_entry = state, action, self.original_methods["trace"](state, action)
        return self.traced_entry[2]

    def follow(self, td_error: float, step_size: float) -> None:
        self.original_methods["follow"](td_error, step_size)
        state, action, before = self.traced_entry
        self._record_change(state, action, before + td_error, before, step_size)

    def update_many(self, states: np.ndarray, actions: np.ndarray, targets: np.ndarray, step_size: float) -> None:
        before = self.q.batch(states)
        self.original_methods["update_many"](states, actions, targets, step_size)
        for state, action, target, values in zip(states, actions, targets, before, strict=True):
            self._record_change(state, action, target, values[action], step_size)

    def _record_change(self, state: State, action: int, target: float, before: float, step_size: float) -> None:
        source = self.recorder.env_source
        after = self.q.values(state)[action]
        entry_step_size = (
            self.q.rates.get_step_size(state, action, step_size) if isinstance(self.q, Table) else step_size
        )
        numbers = map(float, (target, before, after, entry_step_size))
        observation, env_action = source.encoding.decode(state), source.action_offset + int(action)
        self.recorder.changes.append(ValueChange(observation, env_action, *numbers))
