"""The distance and sum loops for compressed sparse rows."""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import kernel
from shoalkit.kernels.simd import load, store

CENTERS_AT_ONCE = 32  # their float64 sums fill half of AVX2's registers


@kernel
def nearest(
    data: ndarray,
    indices: ndarray,
    indptr: ndarray,
    table: ndarray,
    norms: ndarray,
    squares: ndarray,
    labels: ndarray,
    squared: ndarray,
    every: ndarray,
) -> None:
    """Each row's nearest centre and squared distance, as |c|^2 - 2 x.c + |x|^2 in float64.

    `table` is (d, padded k) and holds -2 c times `squares`, each column's squared scale. `norms`
    holds |c|^2, and infinity for the padding. Unless it is empty, `every` takes all distances.
    A row that is not finite gets -1 and NaN.
    """
    width, scores = table.shape[1], np.empty(table.shape[1])
    for i in range(len(labels)):
        own = 0.0
        for at in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            own += squares[np.uint32(indices[at])] * data[at] * data[at]
        for j in range(0, width, CENTERS_AT_ONCE):
            sums = load(norms, j, CENTERS_AT_ONCE)
            for at in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                line = load(table, indices[at] * width + j, CENTERS_AT_ONCE)
                sums = sums + line * np.float64(data[at])
            store(scores, j, sums)
        best = 0
        for j in range(1, width):
            best = j if scores[j] < scores[best] else best
        finite = abs(own + scores[best]) < np.inf
        labels[i], squared[i] = (best, max(own + scores[best], 0.0)) if finite else (-1, np.nan)
        for j in range(every.shape[1]):
            every[i, j] = np.sqrt(max(own + scores[j], 0.0)) if finite else np.nan


@kernel
def add_rows(
    data: ndarray,
    indices: ndarray,
    indptr: ndarray,
    weights: ndarray,
    groups: ndarray,
    out: ndarray,
) -> None:
    """Add each weighted row to its group's row of `out`. Groups beyond `out` are passed over."""
    for i in range(len(groups)):
        if 0 <= groups[i] < len(out) and weights[i] > 0:
            target = out[groups[i]]
            for at in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                target[np.uint32(indices[at])] += weights[i] * data[at]


@kernel
def moments(
    data: ndarray, indices: ndarray, indptr: ndarray, weights: ndarray, out: ndarray
) -> None:
    """Each column's weighted sum, its sum of squares, and a checksum that sees the rows' order."""
    for i in range(len(indptr) - 1):
        weight = weights[i] if weights.size else 1.0
        if weight > 0:
            for at in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                f, value = np.uint32(indices[at]), weight * data[at]
                out[0, f] += value
                out[1, f] += value * data[at]
                out[2, f] += value * i


@kernel
def unit_rows(data: ndarray, indptr: ndarray, out: ndarray, empty: ndarray) -> None:
    """Scale each row to length 1, not counting NaN, and mark those of length 0. Dense rows too."""
    for i in range(len(empty)):
        row, target, size, squares = data[indptr[i] : indptr[i + 1]], out[indptr[i] :], 0.0, 0.0
        a = b = c = d = 0.0  # four sums, as each addition waits for the one before
        for at in range(0, len(row) - 3, 4):
            a += np.float64(row[at]) * row[at]
            b += np.float64(row[at + 1]) * row[at + 1]
            c += np.float64(row[at + 2]) * row[at + 2]
            d += np.float64(row[at + 3]) * row[at + 3]
        for at in range(len(row) // 4 * 4, len(row)):
            a += np.float64(row[at]) * row[at]
        length = np.sqrt((a + b) + (c + d))
        if not 1e-150 < length < 1e150:  # NaN, or squares that float64 cannot hold
            for value in row:
                size = abs(value) if abs(value) > size else size
            for value in row:
                squares += (value / size) ** 2 if abs(value) > 0 else 0.0
            length = size * np.sqrt(squares) if size < np.inf else 1.0
        empty[i], factor = length == 0, 1 / length
        for at in range(len(row)):
            target[at] = row[at] * factor
