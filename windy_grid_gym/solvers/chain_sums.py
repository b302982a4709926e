"""Finite-horizon sums of a Markov chain, at about the cost of one linear solve for any horizon."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from windy_grid_gym.solvers.graph_search import find_reachable
from windy_grid_gym.solvers.markov_chain import MarkovChain

NEGLIGIBLE = 1e-16
MAX_DENSE_STATES = 160  # up to this size, squaring a dense matrix is fastest
MAX_STEPWISE_HORIZON = 400  # up to this horizon, summing step by step is fastest
MAX_BASIS_SIZE = 150  # Arnoldi vectors
MAX_STEPWISE_OPERATIONS = 1e11  # steps x transitions: some minutes
RARE_EVENT_COUNT = 20  # a transition that is expected less often within the horizon does not break a cycle's period
MAX_RESOLVED_CYCLES = 100  # Arnoldi resolves an oscillation with up to this many cycles within the horizon
DECAY_EXPONENT = 25  # an oscillation is negligible once it has decayed by exp(-DECAY_EXPONENT)

type Matrix = np.ndarray | sparse.csr_array


def sum_rewards(
    chain: MarkovChain,
    rewards: np.ndarray,
    discount: float,
    horizon: int | None,
    block_index: np.ndarray,
    initial_distribution: np.ndarray,
    period: int,
) -> np.ndarray:
    """Return each state's expected discounted sum of each column of `rewards[state]`.

    Args:
        chain: A block-diagonal chain.
        rewards: `[state, column]`.
        discount: The discount factor.
        horizon: The number of steps, or None for all.
        block_index: Each state's block, in ascending order.
        initial_distribution: Sums may be wrong for the states where it is 0.
        period: A state can recur only after a multiple of this many steps.
    """
    matrix = chain.matrix
    if horizon is None:
        return _sum_to_infinity(chain, rewards, discount)
    if len(rewards) <= MAX_DENSE_STATES:
        return _sum_by_squaring(discount * matrix.toarray(), rewards, horizon)[0]
    if np.diff(matrix.indptr).max() <= 1:  # powers of a deterministic chain stay sparse
        return _sum_by_squaring(discount * matrix, rewards, horizon)[0]

    # If no state expects more than M further steps, each step leaves at most 1 - 1/M of the remaining sum.
    block_starts = np.flatnonzero(np.diff(block_index, prepend=-1))
    is_truncated = (discount == 1) & np.isin(block_index[block_starts], block_index[chain.anchors])
    if not is_truncated.all():
        max_steps = np.maximum.reduceat(chain.compute_values(np.ones(len(rewards)), discount), block_starts).clip(1)
        is_truncated = ~(max_steps * (1 - 1 / max_steps) ** horizon < NEGLIGIBLE)
    sums = np.empty(rewards.shape) if is_truncated.all() else _sum_to_infinity(chain, rewards, discount)
    for start, end in np.column_stack([block_starts, [*block_starts[1:], len(rewards)]])[is_truncated]:
        block = slice(start, end)
        if end - start <= MAX_DENSE_STATES:
            sums[block] = _sum_by_squaring(discount * _get_dense_block(matrix, block), rewards[block], horizon)[0]
        else:
            sums[block] = _sum_large_chain(
                matrix[block, block], rewards[block], discount, horizon, initial_distribution[block], period
            )
    return sums


def _sum_to_infinity(chain: MarkovChain, rewards: np.ndarray, discount: float) -> np.ndarray:
    return np.transpose([chain.compute_values(column, discount) for column in rewards.T])


def _get_dense_block(matrix: sparse.csr_array, block: slice) -> np.ndarray:
    """Return `matrix[block, block].toarray()` without SciPy's checks, which would cost more than the sums."""
    offsets, size = matrix.indptr[block.start : block.stop + 1], block.stop - block.start
    dense, entries = np.zeros((size, size)), slice(offsets[0], offsets[-1])
    rows = np.arange(size).repeat(offsets[1:] - offsets[:-1])
    dense[rows, matrix.indices[entries] - block.start] = matrix.data[entries]
    return dense


def _sum_large_chain(
    matrix: sparse.csr_array, rewards: np.ndarray, discount: float, horizon: int, distribution: np.ndarray, period: int
) -> np.ndarray:
    """Sum one block whose episodes may reach the horizon."""
    discounted = discount * matrix
    if horizon > MAX_STEPWISE_HORIZON and not _has_drifting_cycle(matrix, rewards, discount, horizon, period):
        period = math.lcm(period, *_find_periods(matrix, rewards, horizon))
        period_count, remainder = divmod(horizon, period)
        if period_count > MAX_STEPWISE_HORIZON:
            # Arnoldi resolves only slow modes, so it runs on the chain whose step is a whole period.
            sums, power = _sum_by_squaring(discounted, rewards.copy(), period)
            for _ in range(remainder):
                distribution = distribution @ discounted
            states = find_reachable(power, np.flatnonzero(distribution))
            chain = MarkovChain(power[states][:, states])
            if (result := _sum_by_arnoldi(chain, sums[states], period_count, distribution[states])) is not None:
                sums[states] = result
                return _sum_stepwise(discounted, rewards, remainder, sums)
    return _sum_stepwise(discounted, rewards, horizon, np.zeros(rewards.shape))


def _sum_by_squaring(matrix: Matrix, rewards: np.ndarray, horizon: int) -> tuple[np.ndarray, Matrix]:
    """Return the sums and `matrix` to the power `horizon`, by binary exponentiation."""
    if not horizon:
        return np.zeros(rewards.shape), sparse.eye_array(len(rewards))
    sums, power = rewards, matrix
    for bit in f"{horizon:b}"[1:]:
        sums, power = sums + power @ sums, power @ power
        if bit == "1":
            sums, power = rewards + matrix @ sums, matrix @ power
        entries = power if isinstance(power, np.ndarray) else power.data
        entries[abs(entries) < NEGLIGIBLE**3] = 0  # denormal numbers are slow
        if not entries.any():
            break
    return sums, power


def _sum_stepwise(matrix: sparse.csr_array, rewards: np.ndarray, horizon: int, sums: np.ndarray) -> np.ndarray:
    if horizon * matrix.nnz > MAX_STEPWISE_OPERATIONS:
        raise ValueError(
            f"this policy's return within {horizon + 1:,} steps can only be summed step by step, which exceeds the "
            f"limit of {MAX_STEPWISE_OPERATIONS:.0e} operations; pass a smaller horizon, or horizon=math.inf for none"
        )
    for _ in range(horizon):
        sums = rewards + matrix @ sums
    return sums


def _has_drifting_cycle(
    matrix: sparse.csr_array, rewards: np.ndarray, discount: float, horizon: int, period: int
) -> bool:
    """Whether a nearly periodic cycle with varying rewards still oscillates at the horizon, which Arnoldi would miss.

    A cycle consists of most probable transitions. By renewal theory, if its duration has mean L and variance v, the
    oscillation decays by 2 pi^2 v / L^3 in each step. The probability of leaving the cycle approximates v.
    """
    chain = MarkovChain(matrix.multiply(matrix > 0.5).tocsr())
    components, anchors = chain.components, chain.anchors
    lengths = np.bincount(components)
    anchor_rewards = np.zeros((len(lengths), rewards.shape[1]))
    anchor_rewards[components[anchors]] = rewards[anchors]
    varies = np.bincount(components, ~np.isclose(rewards, anchor_rewards[components], 1e-12, 0).all(axis=1)) > 0
    deviations = 1 - chain.matrix.sum(axis=1)
    variances = np.bincount(components, np.where(deviations > RARE_EVENT_COUNT / horizon, deviations, 0))
    exponents = horizon * (2 * math.pi**2 * variances / lengths.astype(float) ** 3 + 1 - discount)
    is_drifting = varies & (variances > 0) & (exponents < DECAY_EXPONENT)
    is_unresolved = (lengths > 2 * period) & (lengths * MAX_RESOLVED_CYCLES < horizon)
    return bool((is_drifting & is_unresolved)[components[anchors]].any())


def _find_periods(matrix: sparse.csr_array, rewards: np.ndarray, horizon: int) -> set[int]:
    """Return the periods of the classes that may last until the horizon, and whose sums depend on the phase there."""
    chain = MarkovChain(matrix.multiply(matrix > RARE_EVENT_COUNT / horizon).tocsr())
    components = chain.components
    anchor = np.full(components.max() + 1, -1)
    anchor[components[chain.anchors]] = chain.anchors
    has_rare_exit = np.diff(chain.matrix.indptr) < np.diff(matrix.indptr)
    varies = ~np.isclose(rewards, rewards[anchor[components]], 1e-12, 0).all(axis=1)
    if not len(classes := np.unique(components[(anchor[components] >= 0) & (has_rare_exit | varies)])):
        return set()
    depth = dijkstra(chain.matrix, indices=anchor[classes], min_only=True, unweighted=True)
    source, target = chain.matrix.nonzero()
    is_inside = np.isfinite(depth[source])
    source, target = source[is_inside], target[is_inside]
    periods = np.zeros(len(anchor), int)
    np.gcd.at(periods, components[source], (depth[source] + 1 - depth[target]).astype(int))
    return set(periods[classes].tolist())


def _sum_by_arnoldi(
    chain: MarkovChain, rewards: np.ndarray, horizon: int, distribution: np.ndarray
) -> np.ndarray | None:
    """Shift-and-invert Arnoldi: project the chain onto a small matrix, and sum that by squaring.

    Each basis vector is the discounted sum of the previous one, with an effective horizon of `horizon / 10`. The inner
    product is weighted by the occupancy measure, in which the projection is a contraction. Returns None if the sums do
    not converge.
    """
    discount = 1 - 10 / horizon
    system = chain.get_system(discount)
    occupancy = system.solve(distribution + NEGLIGIBLE**2, transposed=True)
    tolerance = 1e-10 + 10 * NEGLIGIBLE * horizon  # the rounding of each row's probabilities accumulates
    sums, basis = np.zeros(rewards.shape), np.empty((MAX_BASIS_SIZE + 1, len(rewards)))
    for column in np.flatnonzero(rewards.any(axis=0)):
        norm = math.sqrt(occupancy @ rewards[:, column] ** 2)
        basis[0] = rewards[:, column] / norm
        hessenberg, previous = np.zeros((MAX_BASIS_SIZE + 1, MAX_BASIS_SIZE)), np.zeros(MAX_BASIS_SIZE)
        for size in range(1, MAX_BASIS_SIZE + 1):
            vector = system.solve(basis[size - 1])
            for _ in range(2):  # Gram-Schmidt with reorthogonalization
                hessenberg[:size, size - 1] += (projections := basis[:size] @ (occupancy * vector))
                vector -= projections @ basis[:size]
            hessenberg[size, size - 1] = residual = math.sqrt(occupancy @ vector**2)
            is_invariant = residual < 1e-13 * np.abs(hessenberg).max()
            if is_invariant or size % 5 == 0:
                projected = (np.eye(size) - np.linalg.inv(hessenberg[:size, :size])) / discount
                weights = _sum_by_squaring(projected, np.eye(size)[0], horizon)[0]
                if is_invariant or np.linalg.norm(weights - previous[:size]) <= tolerance * np.linalg.norm(weights):
                    sums[:, column] = norm * weights @ basis[:size]
                    break
                previous[:size] = weights
            basis[size] = vector / residual
        else:
            return None
    return sums
