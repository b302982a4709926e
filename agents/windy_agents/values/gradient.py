"""The base class of all networks: gradient updates for one example, with traces, or for a batch."""

from collections.abc import Callable

import numpy as np

from windy_agents.core.protocols import ActionValues, State
from windy_agents.values.clipping import ErrorClipper
from windy_agents.values.encoding import NetworkEncoding
from windy_agents.values.optimizers import Optimizer, Vector

MAX_BATCH_ELEMENTS = 2**20  # inputs in one forward pass


class GradientActionValues(ActionValues):
    """Q is `scale` times a network's outputs. A subclass implements `forward`, `backward` and `apply_change`.

    Attributes:
        make_zeros: Returns a zero vector with the layout of the weights.
        max_target: A target or value of this magnitude counts as divergence.
        decay: The decay of `traces` at each step, gamma times lambda. Without traces, `traces` is empty.
        traced_value: The value that the last call of `trace` returned.
    """

    stored_keys = frozendict(clipper="clipper")
    transient_attributes = frozenset({"optimizer"})  # `get_state_vectors` includes its state

    def __init__(
        self,
        encoding: NetworkEncoding,
        n_actions: int,
        optimizer_class: type[Optimizer],
        make_zeros: Callable[[], Vector],
        scale: float,
        max_target: float,
        td_error_clip: float,
    ) -> None:
        self.n_inputs, self.n_actions = encoding.size, n_actions
        self.is_one_hot = encoding.sizes is not None
        self.state_size = len(encoding.sizes) if encoding.sizes else encoding.size
        self.make_zeros, self.optimizer = make_zeros, optimizer_class(make_zeros)
        self.clipper = ErrorClipper(td_error_clip)
        self.scale, self.max_target = np.array([scale]), max_target
        self.decay, self.traces = 0.0, make_zeros()[:0]
        self.traced_value = np.zeros(1)

    def forward(self, states: np.ndarray, requires_grad: bool) -> np.ndarray:
        """Return the values of `states`, with shape `[state, action]`."""
        raise NotImplementedError

    def backward(self, actions: np.ndarray, coefficients: np.ndarray) -> Vector:
        """Return the gradient of sum(coefficients * the outputs for `actions`), for the last `forward`."""
        raise NotImplementedError

    def apply_change(self, change: Vector) -> None:
        """Add `change` to the weights."""
        raise NotImplementedError

    def observe_state(self, state: State) -> None:
        """Update the statistics that scale the inputs, if the network has any."""

    def observe_target(self, target: float) -> None:
        """Validate the target of an update. A subclass may adapt `scale` to it."""
        self.check_divergence(target)

    def check_divergence(self, value: float) -> None:
        if not abs(value) < self.max_target:
            raise FloatingPointError

    def values(self, state: State) -> np.ndarray:
        self.validate_state(state)
        return self.forward(state[None], False)[0]

    def update(self, state: State, action: int, target: float, step_size: float) -> None:
        self.follow(target - self.trace(state, action), step_size)

    def keep_traces(self, decay: float, accumulating: bool) -> None:
        if not accumulating:
            raise ValueError(
                "accumulating must be True for a network, got False: replacing traces need binary features"
            )
        self.decay, self.traces = decay, self.make_zeros()

    def trace(self, state: State, action: int) -> float:
        self.validate_state(state)
        self.validate_action(action)
        self.observe_state(state)
        self.traced_value[0] = self.forward(state[None], True)[0, action]
        self.gradient = self.backward(np.array([action]), np.ones(1))
        return self.traced_value[0]

    def follow(self, td_error: float, step_size: float) -> None:
        self.observe_target(self.traced_value[0] + td_error)
        trace = self.gradient
        if len(self.traces):
            self.traces[:] = trace = self.decay * self.traces + self.gradient
        error = self.scale_error(td_error)
        self.apply_change(self.optimizer.compute_change(self.gradient, trace, self.decay, error, step_size))

    def scale_error(self, td_error: float) -> float:
        """Return the clipped TD error, in units of the network's outputs."""
        return float(self.clipper.clip_error(td_error) / self.scale[0])

    def clear_traces(self) -> None:
        self.traces[:] = 0

    def update_many(self, states: np.ndarray, actions: np.ndarray, targets: np.ndarray, step_size: float) -> None:
        """Take one step that reduces the norm of a batch's errors. The first example is the newest transition."""
        self.validate_batch(states, actions, targets)
        self.observe_state(states[0])
        self.observe_target(np.abs(targets).max())
        errors = (targets - self.forward(states, True)[np.arange(len(states)), actions]) / self.scale[0]
        norm = float(np.linalg.norm(errors))
        gradient = self.backward(actions, errors / (norm + 1e-30))
        self.apply_change(self.optimizer.compute_change(gradient, gradient, 0.0, self.clip_norm(norm), step_size))

    def clip_norm(self, norm: float) -> float:
        """Clip the norm of a batch's errors. The clipper's statistics are in units of reward, since `scale` grows."""
        unscaled = norm * self.scale[0]
        clipped = self.clipper.clip_error(unscaled)
        return norm if clipped == unscaled else float(clipped / self.scale[0])

    def batch(self, states: np.ndarray) -> np.ndarray:
        self.fill_values(states, values := np.empty((len(states), self.n_actions)))
        return values

    def fill_values(self, states: np.ndarray, values: np.ndarray) -> None:
        """Write the values of `states` into `values`."""
        self.validate_fill_shapes(states, values)
        self.check_states(states)
        batch_size = min(1024, 1 + MAX_BATCH_ELEMENTS // self.n_inputs)
        for start in range(0, len(states), batch_size):
            values[start : start + batch_size] = self.forward(states[start : start + batch_size], False)

    def blank_states(self, count: int) -> np.ndarray:
        return np.zeros((count, self.state_size), np.int64 if self.is_one_hot else np.float32)

    def check_states(self, states: np.ndarray) -> None:
        if self.is_one_hot and not ((states >= 0) & (states < self.n_inputs)).all():
            raise IndexError(f"a one-hot index in states is out of range: expected [0, {self.n_inputs})")

    def get_state_vectors(self) -> dict[str, Vector]:
        """Return the mutable state other than the weights, by archive key."""
        return {"scale": self.scale, "traces": self.traces, **self.optimizer.get_stored_attributes(object)}

    # These methods are also compiled, and compiled code cannot format values into an error message.

    def validate_state(self, state: State) -> None:
        if len(state) != self.state_size:
            raise ValueError("len(state) must equal q.state_size")
        for i in range(len(state) if self.is_one_hot else 0):
            if not 0 <= state[i] < self.n_inputs:
                raise IndexError("the one-hot indices in state must be in [0, q.n_inputs)")

    def validate_action(self, action: int) -> None:
        if not 0 <= action < self.n_actions:
            raise IndexError("action must be in [0, q.n_actions)")

    def validate_batch(self, states: np.ndarray, actions: np.ndarray, targets: np.ndarray) -> None:
        if not 0 < len(states) == len(actions) == len(targets):
            raise ValueError("states, actions and targets must have the same nonzero length")
        for i in range(len(states)):
            self.validate_state(states[i])
            self.validate_action(actions[i])

    def validate_fill_shapes(self, states: np.ndarray, values: np.ndarray) -> None:
        if states.ndim != 2 or states.shape[-1] != self.state_size:
            raise ValueError("states must have shape (count, q.state_size)")
        if values.ndim != 2 or len(values) != len(states) or values.shape[-1] != self.n_actions:
            raise ValueError("values must have shape (len(states), q.n_actions)")
