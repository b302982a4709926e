"""LU factorization of a Markov chain's linear system, in an order that keeps the factors sparse."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import spilu, splu

MAX_SMALL_COMPONENT_SIZE = 1000  # states
MAX_FILL_PER_STATE = 20  # entries of the factors that need no reordering
MAX_ORDINARY_DEGREE = 60  # a state with more neighbours is a hub
MAX_FACTOR_ENTRIES = 500_000_000  # at about 10 bytes each

MINIMUM_DEGREE = "MMD_AT_PLUS_A"
# The diagonal dominates, so no pivoting is needed; and the factors are too sparse to gain from dense blocks.
LU_OPTIONS = frozendict(diag_pivot_thresh=0, relax=1, panel_size=1, options={"SymmetricMode": True})


class TooLargeError(ValueError):
    """An exact result would exceed the limit on memory or on time."""


class LinearSystem:
    """A factorized `I - discount * P`. `components` labels the strongly connected components of P."""

    def __init__(self, matrix: sparse.csr_array, components: np.ndarray) -> None:
        self._order = np.argsort(components, kind="stable")
        ordering = "NATURAL"
        if not _is_nearly_triangular(matrix, components):
            is_hub = np.maximum(np.diff(matrix.indptr), np.bincount(matrix.indices)) > MAX_ORDINARY_DEGREE
            ordinary_states = np.flatnonzero(~is_hub)
            graph = matrix[ordinary_states][:, ordinary_states] if is_hub.any() else matrix
            _check_factor_size(graph)
            if not is_hub.any():
                ordering = MINIMUM_DEGREE
            elif len(ordinary_states):
                # SuperLU would take quadratic time to order a hub, such as the start that cliffs lead to.
                self._order = np.append(ordinary_states[_order_by_minimum_degree(graph)], np.flatnonzero(is_hub))
        self._factors = splu(matrix[self._order][:, self._order].T, ordering, **LU_OPTIONS)

    def solve(self, rewards: np.ndarray, transposed: bool = False) -> np.ndarray:
        values = np.empty(len(rewards))
        values[self._order] = self._factors.solve(rewards[self._order], trans="N" if transposed else "T")
        return values


def _is_nearly_triangular(matrix: sparse.csr_array, components: np.ndarray) -> bool:
    """In the order of its components, a system fills in only within them and along the edges between them."""
    sizes = np.bincount(components)
    if not MAX_FILL_PER_STATE < sizes.max() <= MAX_SMALL_COMPONENT_SIZE:
        return bool(sizes.max() <= MAX_FILL_PER_STATE)
    source, target = components.repeat(np.diff(matrix.indptr)), components[matrix.indices]
    return np.maximum(sizes[source], sizes[target])[source != target].sum() <= MAX_FILL_PER_STATE * len(components)


def _order_by_minimum_degree(graph: sparse.csr_array) -> np.ndarray:
    """SuperLU exposes its ordering only with a factorization, so it gets a trivial one: all edge weights are 0."""
    is_diagonal = graph.indices == np.arange(graph.shape[0]).repeat(np.diff(graph.indptr))
    pattern = sparse.csc_array((is_diagonal.astype(float), graph.indices, graph.indptr), graph.shape)
    return np.argsort(spilu(pattern, drop_tol=1, fill_factor=1, permc_spec=MINIMUM_DEGREE, **LU_OPTIONS).perm_c)


def _check_factor_size(graph: sparse.csr_array) -> None:
    """A tree has no fill-in. On grids, each edge beyond a spanning tree adds about log2(states)^2 / 5 entries."""
    if graph.nnz * np.log2(1 + graph.shape[0]) ** 2 / 5 <= MAX_FACTOR_ENTRIES:
        return
    graph = graph.astype(bool)
    components = connected_components(graph, directed=False)[1]
    sizes, degrees = np.bincount(components), np.diff((graph + graph.T).indptr) - 1
    entry_count = (np.bincount(components, degrees) / 2 - sizes + 1) @ np.log2(sizes) ** 2 / 5
    if entry_count > MAX_FACTOR_ENTRIES:
        raise TooLargeError(
            f"stochastic transitions connect {sizes[sizes > 1].sum():,} states, so exact values would take about "
            f"{entry_count / 1e8:.0f} GB of memory, and the limit is {MAX_FACTOR_ENTRIES / 1e8:.0f} GB; "
            "use a smaller world"
        )
