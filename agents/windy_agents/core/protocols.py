"""The interfaces between the loop, the source of experience, the learner and the action values."""

from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from windy_agents.core.parts import Part
from windy_agents.core.write_guards import Lockable

# An encoded observation: the index of a table's row, or a feature vector.
# A vector's buffer is reused after the current step, so a learner that needs it later must copy it.
type State = Any

NO_ACTION = -1


class Step(NamedTuple):
    """One transition S, A, R, S', A', and the current values of the schedules.

    Attributes:
        discount: Gamma, or 0 after termination. After truncation it is still gamma.
        next_action: `NO_ACTION` after termination, and where the rule does not need it.
        next_values: Q(S', a) for every action. It may be a view of the table, so read it before updating.
    """

    state: State
    action: int
    reward: float
    discount: float
    next_state: State
    next_action: int
    next_values: np.ndarray
    step_size: float
    epsilon: float


class Source(Protocol):
    """A source of experience."""

    def observe(self) -> State:
        """Return the state in which the previous call of the loop stopped."""

    def reset(self) -> State:
        """Begin an episode, and return its first state."""

    def step(self, action: int) -> tuple[State, float, bool, bool]:
        """Take `action`, and return the next state, the reward, `terminated` and `truncated`."""


class ActionValues(Part):
    """The base class of Q(state, action), as a table or a function approximator.

    An update raises FloatingPointError if its target is NaN or too large.
    """

    n_actions: int

    def values(self, state: State) -> np.ndarray:
        """Return Q(state, a) for every action. The caller must not modify the result, or keep it past this step."""
        raise NotImplementedError

    def update(self, state: State, action: int, target: float, step_size: float) -> None:
        """Move Q(state, action) towards `target`."""
        raise NotImplementedError

    def keep_traces(self, decay: float, accumulating: bool) -> None:
        """Allocate the eligibility trace z, which `trace`, `follow` and `clear_traces` use."""
        raise NotImplementedError

    def trace(self, state: State, action: int) -> float:
        """Set z <- decay z + the gradient of Q(state, action), and return Q(state, action)."""
        raise NotImplementedError

    def follow(self, td_error: float, step_size: float) -> None:
        """Set weights <- weights + step_size td_error z. Called once after each `trace`."""
        raise NotImplementedError

    def clear_traces(self) -> None:
        """Set z <- 0."""
        raise NotImplementedError

    def batch(self, states: np.ndarray) -> np.ndarray:
        """Return the values of `states` in a new array of shape `[state, action]`."""
        raise NotImplementedError

    def blank_states(self, count: int) -> np.ndarray:
        """Return a buffer in which a learner can store `count` states."""
        raise NotImplementedError

    def check_states(self, states: np.ndarray) -> None:
        """Raise a ValueError unless `states`, which were read from a file, are valid."""

    def restart(self, seed: int) -> Self:
        """Reinitialize the values with `seed`, and return `self`."""
        raise NotImplementedError


class Learner(Part, Lockable):
    """The base class of update rules. A subclass must implement `learn`.

    Args:
        q: The action values to update.

    Attributes:
        needs_next_action: False lets an agent such as `QLearning` choose A' after the update. It is not inherited,
            because a subclass may read `step.next_action` where its parent does not.
    """

    stored_keys = frozendict(q="q")
    needs_next_action: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.needs_next_action = vars(cls).get("needs_next_action", True)

    def __init__(self, q: ActionValues) -> None:
        self.q = q

    def learn(self, step: Step) -> None:
        """Update the action values from one transition."""
        raise NotImplementedError

    def values(self, state: State) -> np.ndarray:
        """Return the values by which the agent selects an action in `state`."""
        return self.q.values(state)

    def begin_episode(self) -> None:
        """Prepare for an episode. The previous one may have been interrupted, without a call of `end_episode`."""

    def end_episode(self, step_size: float) -> None:
        """Finish an episode, after `learn` has been called for its last step."""

    @property
    def acts_by_q(self) -> bool:
        """Whether `values` is not overridden, and so returns those of `self.q`."""
        return type(self).values is Learner.values

    def batch(self, states: np.ndarray) -> np.ndarray:
        """Return `values` for a batch, as an array of shape `[state, action]`."""
        if self.acts_by_q:
            return self.q.batch(states)
        return np.array([self.values(state).copy() for state in states]).reshape(len(states), self.q.n_actions)
