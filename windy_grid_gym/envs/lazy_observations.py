"""Observation tables that are too large to store."""

from collections.abc import Callable, Iterator
from typing import NoReturn

import numpy as np

MAX_CACHE_BYTES = 500_000
CACHE_ENTRY_OVERHEAD_BYTES = 200
BATCH_BYTES = 4_000_000


class LazyObservationTable:
    """An array-like with one row for each state, which builds the rows when they are read."""

    def __init__(
        self,
        row_count: int,
        build_rows: Callable[[np.ndarray], np.ndarray],
        build_row: Callable[[int], np.ndarray] | None = None,
    ) -> None:
        self.build_rows = build_rows
        self.build_row = build_row or (lambda index: build_rows(np.array([index]))[0])
        first_row = self.build_row(0)
        self.shape = (row_count, *first_row.shape)
        self.ndim = len(self.shape)
        self.row_bytes = first_row.nbytes

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | np.integer | slice | np.ndarray) -> np.ndarray:
        if isinstance(index, int | np.integer):
            return self.build_row(range(len(self))[index])
        return self.build_rows(np.arange(*index.indices(len(self))) if isinstance(index, slice) else np.asarray(index))

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def iterate_batches(self) -> Iterator[np.ndarray]:
        """Yield all rows in order, in arrays of about BATCH_BYTES."""
        batch_size = 1 + BATCH_BYTES // self.row_bytes
        return (self[start : start + batch_size] for start in range(0, len(self), batch_size))

    def take(self, indices: np.ndarray, axis: int = 0) -> np.ndarray:
        """Return the rows at `indices`, as `ndarray.take` does for `axis=0`."""
        return self.build_rows(indices)


class NonMarkovTable(LazyObservationTable):
    """The shape of `table`, for observations that the state does not determine. Reading a row raises ValueError."""

    def __init__(self, table: LazyObservationTable) -> None:
        super().__init__(len(table), table.build_rows, table.build_row)
        self.build_rows = self.build_row = _reject_read


def _reject_read(index: object) -> NoReturn:
    raise ValueError(
        "with view_visit_counts=True an observation depends on the episode, so there is no table by state; "
        "use evaluate(), plots.paths() or predict(), or make the env with view_visit_counts=False"
    )


class ObservationCache(dict[int, np.ndarray]):
    """The recently built rows of a table. Agents revisit states, and copying a row is faster than building it."""

    def __init__(self, build_row: Callable[[int], np.ndarray], row_bytes: int) -> None:
        self._build_row = build_row
        self._max_size = MAX_CACHE_BYTES // (row_bytes + CACHE_ENTRY_OVERHEAD_BYTES)

    def __missing__(self, index: int) -> np.ndarray:
        if len(self) > self._max_size:
            self.clear()
        self[index] = row = self._build_row(index)
        return row
