"""Rows and their weights, totalled by cluster and known class in one pass over the labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from shoalkit.errors import InputError

READ_ROWS = 2**21  # lazy labels computed at once: four chunks of a store, for threads to share
COUNT_ROWS = 2**19  # labels counted at once, with about 50 MB of temporaries


@dataclass
class Contingency:
    """Tables with a line for each of `clusters` and a column for each of `classes`.

    They are the rows' count and, given weights, the sums of those and of their squares. Only the
    pairs that occur take room. `unknown` has the same totals for the rows without a class.
    """

    clusters: pd.Index
    classes: pd.Index
    tables: list[sparse.csr_array]
    unknown: np.ndarray  # (table, cluster)


def contingency(labels: Any, truth: Any = None, weights: Any = None) -> Contingency:
    """Any of the arrays may be lazy. Rows labelled -1 are left out."""
    clusters, classes, count = pd.Index([]), pd.Index([]), 1 if weights is None else 3
    tables = [sparse.csr_array((0, 0), dtype=t) for t in (np.int64, float, float)[:count]]
    unknown = np.zeros((count, 0))
    for ours, theirs, weight in _parts(labels, truth, weights):
        kept = ours >= 0
        clusters, lines = _coded(clusters, ours[kept])
        terms = [np.ones(len(lines), np.int64)]
        if weight is not None:
            weight = np.nan_to_num(weight[kept].astype(float))
            terms += [weight, weight**2]
        known = np.zeros(len(lines), bool) if theirs is None else pd.notna(theirs[kept])
        unknown = np.pad(unknown, [(0, 0), (0, len(clusters) - unknown.shape[1])])
        unknown += [np.bincount(lines[~known], term[~known], len(clusters)) for term in terms]
        classes, columns = _coded(classes, lines[:0] if theirs is None else theirs[kept][known])
        shape = len(clusters), len(classes)
        codes, pairs = pd.factorize(lines[known] * shape[1] + columns)
        for i, term in enumerate(terms):
            sums = np.bincount(codes, term[known], len(pairs)).astype(term.dtype)
            tables[i].resize(shape)
            tables[i] += sparse.csr_array((sums, divmod(pairs, shape[1])), shape)
    return Contingency(clusters, classes, tables, unknown)


def _coded(seen: pd.Index, values: np.ndarray) -> tuple[pd.Index, np.ndarray]:
    """`seen` with any new values at its end, and each value's place in that."""
    local, names = pd.factorize(values)
    seen = seen.union(names, sort=False) if len(seen) else pd.Index(names)
    return seen, seen.get_indexer(names)[local]


def _parts(labels: Any, truth: Any, weights: Any) -> Iterator[list[Any]]:
    """The arrays, flat and in memory, up to COUNT_ROWS rows at a time. None stays None."""
    import dask
    import dask.array

    def flat(values: Any) -> Any:
        values = values.data if hasattr(values, "dims") else values
        lazy = isinstance(values, dask.array.Array)
        if lazy and np.isnan(values.size):
            values = values.copy().compute_chunk_sizes()
        return (values if lazy else np.asarray(values)).ravel()

    def cut(arrays: Any, start: int, length: int) -> list[Any]:
        return [None if values is None else values[start : start + length] for values in arrays]

    arrays: list[Any] = [
        None if values is None else flat(values) for values in (labels, truth, weights)
    ]
    n = len(arrays[0])
    if truth is not None and len(arrays[1]) != n:
        raise InputError(f"there are {n:,} labels but {len(arrays[1]):,} known classes")
    # A step is at least a chunk long, so that no chunk is computed more than twice.
    step = max(READ_ROWS, *(getattr(values, "chunksize", [0])[0] for values in arrays))
    for start in range(0, n, step):
        loaded = dask.compute(*cut(arrays, start, step))
        for at in range(0, len(loaded[0]), COUNT_ROWS):
            yield cut(loaded, at, COUNT_ROWS)
