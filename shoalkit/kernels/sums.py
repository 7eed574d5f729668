"""Sums that do not depend on the order of their terms.

A sum is a pair of float64 arrays, `sums[0] + sums[1]`: the running value and its accumulated
rounding error (compensated summation). With about 106 bits, adding rows in any order, taking them
out again and merging blocks in any grouping all round to the same float64.

Cluster sums have the shape (2, k, padded d + WIDE): the weighted rows, then weight and count.
"""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import borrowing_helper, kernel
from shoalkit.kernels.simd import WIDE, cast, load, load_first, store

WEIGHT, COUNT = -WIDE, 1 - WIDE


def cluster_sums(centers: ndarray) -> ndarray:
    return np.zeros((2, len(centers), centers.shape[1] + WIDE))


def as_sum(values: ndarray) -> ndarray:
    return np.stack([values, np.zeros_like(values)])


@borrowing_helper
def _two_sum(a: float, b: float) -> tuple[float, float]:
    """Knuth's error-free addition, of scalars or vectors."""
    rounded = a + b
    part = rounded - a
    return rounded, (a - (rounded - part)) + (b - part)


def merge(a: ndarray, b: ndarray) -> ndarray:
    """Add two sums of any one shape."""
    out = np.empty_like(a)
    _merge(a.reshape(2, -1), b.reshape(2, -1), out.reshape(2, -1))
    return out


@kernel
def _merge(a: ndarray, b: ndarray, out: ndarray) -> None:
    for i in range(a.shape[1]):
        out[0, i], lost = _two_sum(a[0, i], b[0, i])
        out[1, i] = a[1, i] + b[1, i] + lost


@borrowing_helper
def add_row(sums: ndarray, j: int, rows: ndarray, i: int, weight: float) -> None:
    """Add row `i` to cluster `j`; a negative weight takes it out."""
    d, width = rows.shape[1], sums.shape[2]
    high, low = j * width, (sums.shape[1] + j) * width
    for f in range(0, d, WIDE):
        values = cast(load_first(rows, i * d + f, d - f, WIDE), np.float64) * weight
        rounded, lost = _two_sum(load(sums, high + f, WIDE), values)
        store(sums, high + f, rounded)
        store(sums, low + f, load(sums, low + f, WIDE) + lost)
    at, cluster = np.uint64(width + WEIGHT), np.uint64(j)
    sums[0, cluster, at], error = _two_sum(sums[0, cluster, at], weight)
    sums[1, cluster, at] += error
    sums[0, cluster, np.uint64(width + COUNT)] += (weight > 0) - (weight < 0)


@borrowing_helper
def add_rows(sums: ndarray, first: int, rows: ndarray, weights: ndarray, labels: ndarray) -> None:
    """Add every row whose cluster is in `sums`, which begins with cluster `first`."""
    for i in range(len(rows)):
        if 0 <= labels[i] - first < sums.shape[1]:
            add_row(sums, labels[i] - first, rows, i, weights[i] if weights.size else 1.0)


@kernel
def sum_clusters(
    rows: ndarray, weights: ndarray, labels: ndarray, first: int, sums: ndarray
) -> None:
    add_rows(sums, first, rows, weights, labels)


@kernel
def recenter_all(sums: ndarray, centers: ndarray) -> None:
    for j in range(len(centers)):
        recenter(sums, j, centers)


@borrowing_helper
def recenter(sums: ndarray, j: int, centers: ndarray) -> None:
    """Move centre `j` to the mean of its rows, if it has any."""
    if sums[0, j, COUNT] > 0:
        weight = sums[0, j, WEIGHT] + sums[1, j, WEIGHT]
        high, low = j * sums.shape[2], (sums.shape[1] + j) * sums.shape[2]
        for f in range(0, centers.shape[1], WIDE):
            mean = (load(sums, high + f, WIDE) + load(sums, low + f, WIDE)) / weight
            store(centers, j * centers.shape[1] + f, mean)
