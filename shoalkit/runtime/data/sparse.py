"""Sparse rows, with as much of an array's behaviour as blocks need."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

# Blocks are cut by shape alone, as if a row had this many values: a hundredth of its columns,
# within these bounds. Rows within the first are cut as dense ones are, and fitted as such.
MAX_DENSIFIED_COLUMNS, MAX_NOMINAL_COLUMNS, NOMINAL_DENSITY = 128, 512, 0.01


@dataclass(frozen=True)
class SparseRows:
    """Compressed sparse rows with no duplicate entries. A slice is a view."""

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray  # starts at 0
    width: int
    ndim = 2

    @classmethod
    def of(cls, matrix: Any) -> Self:
        """From any SciPy sparse matrix, which is left as it is."""
        if isinstance(matrix, cls):
            return matrix
        matrix = matrix.tocsr()
        if not matrix.has_canonical_format:
            (matrix := matrix.copy()).sum_duplicates()
        parts = matrix.indices.astype(np.int32, copy=False), matrix.indptr.astype(np.int64)
        return cls(matrix.data, *parts, matrix.shape[1])

    @property
    def csr(self) -> Any:
        from scipy.sparse import csr_array

        indptr = self.indptr.astype(np.int32) if len(self.data) < 2**31 else self.indptr
        return csr_array((self.data, self.indices, indptr), self.shape)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.indices.nbytes + self.indptr.nbytes

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, rows: Any) -> Self:
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            return self.of(self.csr[rows])
        start, stop, _ = rows.indices(len(self))
        indptr = self.indptr[start : max(start, stop) + 1]
        own = slice(indptr[0], indptr[-1])
        return type(self)(self.data[own], self.indices[own], indptr - indptr[0], self.width)

    def astype(self, dtype: Any) -> Self:
        return replace(self, data=self.data.astype(dtype, copy=False))

    def row_of(self, entries: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.indptr, entries, "right") - 1


def is_sparse(rows: Any) -> bool:
    """Also for a Dask array of sparse chunks."""
    if hasattr(rows, "dask"):
        rows = sys.modules["dask.array"].utils.meta_from_array(rows)
    scipy = sys.modules.get("scipy.sparse")
    return isinstance(rows, SparseRows) or bool(scipy and scipy.issparse(rows))


def nominal_width(rows: Any) -> int:
    """About how many values a row holds."""
    d = rows.shape[1]
    if not is_sparse(rows):
        return d
    return min(d, max(MAX_DENSIFIED_COLUMNS, int(d * NOMINAL_DENSITY)), MAX_NOMINAL_COLUMNS)


def dense(rows: Any) -> np.ndarray:
    return rows.csr.toarray() if isinstance(rows, SparseRows) else rows


def stacked(parts: Sequence[Any]) -> Any:
    """Dense or sparse rows, end to end."""
    if not isinstance(parts[0], SparseRows):
        return np.concatenate(parts)
    from scipy.sparse import vstack

    return SparseRows.of(vstack([part.csr for part in parts], "csr"))
