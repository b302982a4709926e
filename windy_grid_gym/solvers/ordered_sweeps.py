"""The optimal values of a large MDP by a few wavefront passes, without a linear solve of all its states."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from windy_grid_gym.solvers.markov_chain import MarkovChain, build_policy_transitions
from windy_grid_gym.solvers.mdp import Mdp
from windy_grid_gym.solvers.wavefront import PassConfig, Wavefront

RELATIVE_TOLERANCE = 5e-11  # of a Bellman residual, as a fraction of the cost of a step
ROUNDING_ERROR = 1e-15
REORDER_THRESHOLD = 3 / RELATIVE_TOLERANCE  # in tolerances: a residual of three steps still changes the states' order
FAST_PASS = PassConfig(24, 1e-3, 2)  # before another pass
PRECISE_PASS = PassConfig(24, 1e-10, 3)  # before a linear solve
MIN_LEVEL_SIZE = 30  # states in a level, below which linear solves are faster
LOCAL_SOLVE_FRACTION = 0.02  # of the states, which get a linear solve after each pass
LOCAL_SOLVE_DEPTH = 2  # steps beyond those states that the solve includes


@dataclass(frozen=True)
class OrderedSweeps:
    """Sweeps of the active states, ordered at first by their `distances` from the goal, and later by their values."""

    mdp: Mdp
    discount: float
    epsilon: float
    is_active: np.ndarray
    distances: np.ndarray

    def is_preferred(self, policy: np.ndarray) -> bool:
        """Whether `converge` is valid, and probably faster than linear solves for policies such as `policy`.

        Without a discount, the Bellman equations have spurious solutions unless every step has a cost. A linear solve
        is fast where levels are small, as in a maze, and where stochastic outcomes seldom lead back, as with gusts.
        """
        state_count = self.is_active.sum()
        if state_count < MIN_LEVEL_SIZE**2 or not self._is_supported or not (self.epsilon or self.mdp.n_outcomes > 1):
            return False
        if self.discount == 1 and not self._min_step_cost:
            return False
        if state_count < MIN_LEVEL_SIZE * (len(self._level_starts) + MIN_LEVEL_SIZE):
            return False
        if self.epsilon:
            return True
        components = MarkovChain(build_policy_transitions(self.mdp, policy, 0, self.is_active).matrix).components
        return (np.bincount(components)[components] > MIN_LEVEL_SIZE).sum() > state_count / 3

    def improve_values(self, values: np.ndarray, order_by_value: bool) -> None:
        """Propagate each improvement on a policy's `values` by one pass, in place."""
        if self._is_supported:
            wavefront = self._create_wavefront(values if order_by_value else None)
            wavefront.run_pass(values, PRECISE_PASS, ROUNDING_ERROR * abs(values[wavefront.order]))

    def compute_tolerance(self, values: np.ndarray) -> np.ndarray:
        """Return each state's tolerance. Their sum over an episode is about `RELATIVE_TOLERANCE` of its value."""
        relative_tolerance = RELATIVE_TOLERANCE * (1 - self.discount) + ROUNDING_ERROR
        return RELATIVE_TOLERANCE * self._min_step_cost + relative_tolerance * abs(values) + 1e-300

    def converge(self) -> tuple[np.ndarray, bool]:
        """Return values, and whether all their residuals are within tolerance. Slow convergence stops it early."""
        values = self._create_initial_values()
        self._create_wavefront(None).run_pass(values, FAST_PASS, self.compute_tolerance(values[self._distance_order]))
        wavefront, acceleration = self._create_wavefront(values), AndersonAcceleration()
        errors: list[float] = []
        while True:
            old_values = values[wavefront.order]
            tolerance = self.compute_tolerance(old_values)
            residuals = wavefront.compute_residuals(values) / tolerance
            errors.append(error := residuals.max())
            if error <= 1 or self._has_stalled(errors):
                return values, error <= 1
            worst = np.flatnonzero(residuals > 1)
            if len(worst) > (max_count := int(LOCAL_SOLVE_FRACTION * len(residuals))):
                worst = worst[np.argpartition(residuals[worst], -max_count)[-max_count:]]
            self._solve_locally(wavefront.order[worst], values)
            # A pass gains only a few digits, so it can ignore changes far below the largest residual.
            pass_tolerance = 1e-5 * min(error, REORDER_THRESHOLD) * tolerance + ROUNDING_ERROR * abs(old_values)
            wavefront.run_pass(values, FAST_PASS, pass_tolerance)
            if error > REORDER_THRESHOLD:
                wavefront, acceleration = self._create_wavefront(values), AndersonAcceleration()
            elif error > 100:  # below that it would extrapolate rounding errors
                values[wavefront.order] = acceleration.extrapolate(old_values, values[wavefront.order])

    def _has_stalled(self, errors: list[float]) -> bool:
        """Policy iteration takes about as long as (number of states)^(1/3) passes."""
        pass_budget = len(self._distance_order) ** (1 / 3)
        window = max(4, round(pass_budget / 15))
        required_factor = RELATIVE_TOLERANCE ** (window / pass_budget)
        return len(errors) > window and not min(errors[-window:]) < min(errors[:-window]) * required_factor

    def _create_initial_values(self) -> np.ndarray:
        """They are pessimistic, or the states ahead of the wavefront would attract those within it."""
        steps, discount = 2 * self.distances[self.is_active], self.discount
        discounted_steps = steps if discount == 1 else (1 - discount**steps) / (1 - discount)
        values = np.where(self.mdp.is_decision_state, -np.inf, 0)
        values[self.is_active] = min(self.mdp.step_reward, 0) * discounted_steps
        return values

    def _create_wavefront(self, values: np.ndarray | None) -> Wavefront:
        """Order the states by `values` if given, and break ties by distance."""
        order = self._distance_order
        if values is not None:
            tie_breaks = RELATIVE_TOLERANCE * abs(values[order]) * self.distances[order].clip(max=1e6)
            order = order[np.argsort(tie_breaks - values[order], kind="stable")]
        return Wavefront(self.mdp, order, self._level_starts, self.discount, self.epsilon)

    def _solve_locally(self, states: np.ndarray, values: np.ndarray) -> None:
        """Give `states` the exact values of their greedy actions. Sweeps converge slowly where exits are improbable."""
        mdp = self.mdp
        is_selected, policy = np.zeros(mdp.n_nodes, bool), np.zeros(mdp.n_nodes, int)
        node_values = mdp.compute_node_values(values, self.discount)
        for _ in range(LOCAL_SOLVE_DEPTH + 1):
            states = states[self.is_active[states] & ~is_selected[states]]
            is_selected[states] = True
            policy[states] = mdp.successors.compute_expectations_at(node_values, states).argmax(axis=0)
            states = mdp.acting_node[mdp.next_node[states, policy[states]]].ravel()
        states = np.flatnonzero(is_selected)
        matrix, rewards = (array[states] for array in build_policy_transitions(mdp, policy, self.epsilon, is_selected))
        residuals = rewards[:, 0] + self.discount * (matrix @ mdp.fill_relay_values(values)) - values[states]
        # Where values are still too high, the greedy policy may be improper, so the decrease is bounded.
        change = MarkovChain(matrix[:, states]).compute_values(residuals, min(self.discount, 1 - 1e-9))
        values[states] += change.clip(-5 * abs(values[states]) - self._min_step_cost)

    @property
    def _is_supported(self) -> bool:
        """A `Wavefront` explores uniformly over all actions, which is wrong where some are unavailable."""
        return not self.epsilon or self.mdp.is_available is None

    @cached_property
    def _distance_order(self) -> np.ndarray:
        return np.flatnonzero(self.is_active)[np.argsort(self.distances[self.is_active])]

    @cached_property
    def _level_starts(self) -> np.ndarray:
        return 1 + np.flatnonzero(np.diff(self.distances[self._distance_order].clip(max=1e300).round()))

    @cached_property
    def _min_step_cost(self) -> float:
        return max(0, -self.mdp.reward[~self.mdp.terminal].max())


class AndersonAcceleration:
    """Finds the combination of the last three passes that has the smallest residual.

    A cliff leads back to the start, which a pass updates last, so plain passes converge only geometrically.
    """

    def __init__(self) -> None:
        self._results: deque[np.ndarray] = deque(maxlen=3)
        self._changes: deque[np.ndarray] = deque(maxlen=3)

    def extrapolate(self, old_values: np.ndarray, new_values: np.ndarray) -> np.ndarray:
        self._results.append(new_values)
        self._changes.append((new_values - old_values) / (abs(new_values) + abs(old_values) + 1e-300))
        if len(self._results) == 1:
            return new_values
        differences = np.diff(self._changes, axis=0)
        weights = np.linalg.lstsq(differences @ differences.T, differences @ self._changes[-1], rcond=1e-14)[0]
        max_correction = 20 * abs(new_values - old_values)  # or a converged state would regain its earlier errors
        return new_values - (weights @ np.diff(self._results, axis=0)).clip(-max_correction, max_correction)
