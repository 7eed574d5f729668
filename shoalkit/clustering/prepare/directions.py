"""Rows as directions, for the cosine metric. A row of zeros has none, and becomes missing."""

from dataclasses import replace
from typing import Any

import numpy as np

from shoalkit.kernels import sparse
from shoalkit.runtime.data.blocks import frozen
from shoalkit.runtime.data.sparse import SparseRows


def unit_rows(rows: Any) -> Any:
    """Dense or sparse rows, scaled to length 1."""
    rows, (n, d), empty = frozen(rows, rows.dtype), rows.shape, np.empty(len(rows), bool)
    if not isinstance(rows, SparseRows):
        out = np.empty(rows.shape, rows.dtype)
        sparse.unit_rows(rows.reshape(-1), np.arange(n + 1) * d, out.reshape(-1), empty)
        return frozen(out, out.dtype)  # 0 / 0 has made NaN of the empty rows
    rows, data = replace(rows, data=np.empty_like(rows.data)), rows.data
    sparse.unit_rows(data, rows.indptr, rows.data, empty)
    if (blank := np.diff(rows.indptr) == 0).any():  # they need an entry to hold their NaN
        at, indptr = rows.indptr[:-1][blank], rows.indptr + np.append(0, blank.cumsum())
        rows = SparseRows(
            np.insert(rows.data, at, np.nan), np.insert(rows.indices, at, 0), indptr, d
        )
    return frozen(rows, rows.dtype)
