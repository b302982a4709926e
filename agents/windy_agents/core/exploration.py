"""Exploration strategies: how an action is selected during learning."""

import math
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from windy_agents.core.parts import Part
from windy_agents.core.protocols import State
from windy_agents.core.rng import Rng
from windy_agents.core.schedules import Schedule, validate_schedule
from windy_agents.core.write_guards import Lockable
from windy_grid_gym import validation


class Exploration(Part, Lockable):
    """The base class of exploration strategies. Each agent uses its own copy of the one that it is given.

    A subclass must implement `choose`. Expected targets and exact evaluation of the exploring policy also need
    `probability`.
    """

    def __init_subclass__(cls) -> None:
        """Keep a subclass with another distribution from inheriting methods that describe its parent's."""
        super().__init_subclass__()
        if vars(cls).keys() & {"choose", "probability"}:
            for name in {"probability", "expectation", "probabilities"} - vars(cls).keys():
                setattr(cls, name, vars(Exploration)[name])

    def choose(self, state: State, values: np.ndarray, epsilon: float, rng: Rng) -> int:
        """Select an action.

        Args:
            state: The encoded observation.
            values: The value of each action in `state`.
            epsilon: The current value of the agent's `epsilon`, or of this strategy's `schedule`.
            rng: The agent's random number generator.

        Returns:
            An index into `values`.
        """
        raise NotImplementedError

    def probability(self, state: State, values: np.ndarray, epsilon: float, action: int) -> float:
        """Return the probability that `choose` selects `action`."""
        raise NotImplementedError

    def expectation(self, state: State, values: np.ndarray, epsilon: float) -> float:
        """Return the expectation of `values` under the distribution of `choose`."""
        total = 0.0
        for action in range(len(values)):
            total += self.probability(state, values, epsilon, action) * values[action]
        return total

    def start(self, n_states: int, n_actions: int) -> None:
        """Allocate state, such as visit counts, before learning. `n_states` is 0 unless the agent has a table."""

    def schedule(self) -> Schedule | None:
        """Return a schedule that replaces the agent's `epsilon`, or None."""
        return None

    def for_predicting(self) -> Exploration:
        """Return the strategy for `predict`: a copy, so that predictions do not change this one's state."""
        return deepcopy(self)

    def probabilities(self, states: np.ndarray, values: np.ndarray, epsilon: float) -> np.ndarray:
        """Return `probability` for a batch, as an array of shape `[state, action]`."""
        self.require_probability("action probabilities")
        actions = range(values.shape[1])
        rows = [
            [self.probability(state, row, epsilon, action) for action in actions]
            for state, row in zip(states, values, strict=True)
        ]
        return np.reshape(rows, values.shape)

    def require_probability(self, purpose: str) -> None:
        """Raise a TypeError that names `purpose`, unless `probability` is implemented."""
        if type(self).probability is Exploration.probability:
            raise TypeError(f"{type(self).__name__} needs a probability() method for {purpose}")


@dataclass
class EpsilonGreedy(Exploration):
    """A uniformly random action with probability `epsilon`, and otherwise a greedy one, with random tie-breaking."""

    def choose(self, state: State, values: np.ndarray, epsilon: float, rng: Rng) -> int:
        uniform, random_bits = rng.draw_float_and_bits()
        if uniform < epsilon:
            return random_bits * len(values) >> 32
        return _find_argmax(values, random_bits)

    def probability(self, state: State, values: np.ndarray, epsilon: float, action: int) -> float:
        max_value = find_max(values)
        greedy_probability = (1 - epsilon) / _count_equal(values, max_value) if values[action] == max_value else 0.0
        return epsilon / len(values) + greedy_probability

    def expectation(self, state: State, values: np.ndarray, epsilon: float) -> float:
        total = 0.0
        for value in values:
            total += value
        return (1 - epsilon) * find_max(values) + epsilon * total / len(values)

    def probabilities(self, states: np.ndarray, values: np.ndarray, epsilon: float) -> np.ndarray:
        is_greedy = values == values.max(axis=1, keepdims=True)
        return epsilon / values.shape[1] + (1 - epsilon) * is_greedy / is_greedy.sum(axis=1, keepdims=True)


@dataclass
class Persistent(EpsilonGreedy):
    """Temporally extended epsilon-greedy (Dabney, Ostrovski and Barreto, 2021).

    A random action is repeated for a run of steps, whose length is at least k with probability 1 / k. Runs start at
    the rate at which they fill the fraction `epsilon` of all steps. This helps where one step has little effect.

    Args:
        longest: The maximum length of a run.

    Raises:
        ValueError: If `longest` is not an integer from 1 to 1,000,000.
    """

    longest: int = 15
    stored_keys = frozendict(run="run")
    probability = EpsilonGreedy.probability
    probabilities = EpsilonGreedy.probabilities
    expectation = EpsilonGreedy.expectation

    def __post_init__(self) -> None:
        self.longest = validation.validate_int("longest", self.longest, 1, 1e6)

    def start(self, n_states: int, n_actions: int) -> None:
        self.mean_run_length = float(np.sum(1 / np.arange(1, self.longest + 1)))
        self.run = np.zeros(2, np.int64)  # the remaining steps, and the repeated action

    def choose(self, state: State, values: np.ndarray, epsilon: float, rng: Rng) -> int:
        if self.run[0] <= 0:
            if rng.random() * (epsilon + (1 - epsilon) * self.mean_run_length) >= epsilon:
                return greedy(values, rng)
            self.run[0] = min(self.longest, int(1 / (1 - rng.random())))
            self.run[1] = rng.integers(len(values))
        self.run[0] -= 1
        return self.run[1]

    def for_predicting(self) -> Exploration:
        return EpsilonGreedy()


@dataclass
class Softmax(Exploration):
    """Boltzmann exploration: each action has a probability proportional to exp(value / temperature).

    Args:
        temperature: A number, `Linear` or `Exponential`, in the units of the values. At 0 the choice is greedy.

    Raises:
        ValueError: If `temperature` is not a valid schedule.
    """

    temperature: Schedule = 1.0

    def __post_init__(self) -> None:
        self.temperature = validate_schedule("temperature", self.temperature, 1e15)

    def schedule(self) -> Schedule:
        return self.temperature

    def choose(self, state: State, values: np.ndarray, temperature: float, rng: Rng) -> int:
        max_value = find_max(values)
        while True:  # rejection sampling, with a uniform proposal
            uniform, random_bits = rng.draw_float_and_bits()
            action = random_bits * len(values) >> 32
            if uniform < _compute_weight(values[action], max_value, temperature):
                return action

    def probability(self, state: State, values: np.ndarray, temperature: float, action: int) -> float:
        max_value = find_max(values)
        total = 0.0
        for value in values:
            total += _compute_weight(value, max_value, temperature)
        return _compute_weight(values[action], max_value, temperature) / total


def find_max(values: np.ndarray) -> float:
    """Return `values.max()`, which numba compiles to slower code."""
    max_value = values[0]
    for value in values:
        max_value = max(max_value, value)
    return max_value


def greedy(values: np.ndarray, rng: Rng) -> int:
    """Select a greedy action.

    Args:
        values: The value of each action.
        rng: The generator that breaks ties.

    Returns:
        The index of a largest value.
    """
    return _find_argmax(values, rng.draw_float_and_bits()[1])


def _find_argmax(values: np.ndarray, random_bits: int) -> int:
    """Return the index of a largest value. The 32 `random_bits` select among ties."""
    argmax, max_value = 0, values[0]
    for action in range(1, len(values)):
        if values[action] > max_value:
            argmax, max_value = action, values[action]
    tie_count = _count_equal(values, max_value)
    if tie_count > 1:
        for _ in range(random_bits * tie_count >> 32):
            argmax += 1
            while values[argmax] != max_value:
                argmax += 1
    return argmax


def _count_equal(values: np.ndarray, expected: float) -> int:
    count = 0
    for value in values:
        count += int(value == expected)
    return count


def _compute_weight(value: float, max_value: float, temperature: float) -> float:
    """Return exp((value - max_value) / temperature), without underflow or division by 0."""
    if not value < max_value:
        return 1.0
    return math.exp((value - max_value) / temperature) if value - max_value > -700 * temperature else 0.0
