"""Exact float64 statistics of a block: of its columns, and of its rows about their centres."""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import kernel
from shoalkit.kernels.simd import (
    WIDE,
    cast,
    fma,
    line_items,
    load,
    load_first,
    prefetch,
    splat,
    sqrt,
    store,
    total,
)
from shoalkit.kernels.tiles import distance_parts

CACHED_ROWS = 64  # few enough to stay in the cache while their columns are summed, WIDE at a time
PREFETCH_BYTES = 4096  # a page: hardware prefetchers stop at its end
CENTERS_AT_ONCE = 2 * WIDE  # with four rows, their sums fill the registers of AVX2


@kernel
def moments(rows: ndarray, weights: ndarray, origin: ndarray, out: ndarray) -> None:
    """Add up each column's weighted offsets from `origin`, their squares, and a checksum.

    `out` is (3, padded d). The checksum is a sum of running sums, so it sees the rows' order.
    Rows of weight 0 are not read; empty `weights` mean 1.
    """
    (n, d), width = rows.shape, out.shape[1]
    stretch = min(CACHED_ROWS, max(8, 2 * PREFETCH_BYTES // (d * rows.itemsize)))
    for start in range(0, n, stretch):
        ahead = (start + stretch) * d
        for f in range(0, d, WIDE):
            zero = load(origin, f, WIDE)
            first, second = load(out, f, WIDE), load(out, width + f, WIDE)
            check = load(out, 2 * width + f, WIDE)
            for i in range(start, min(start + stretch, n)):
                prefetch(rows, ahead)  # the next stretch, in the order of its addresses
                ahead += WIDE
                weight = weights[np.uint64(i)] if weights.size else 1.0
                if weight > 0:
                    gap = cast(load_first(rows, i * d + f, d - f, WIDE), np.float64) - zero
                    first = first + gap * weight
                    second = second + gap * weight * gap
                check = check + first
            store(out, f, first)
            store(out, width + f, second)
            store(out, 2 * width + f, check)


@kernel
def tally(
    rows: ndarray,
    weights: ndarray,
    frame: ndarray,
    centers: ndarray,
    labels: ndarray,
    totals: ndarray,
    each: ndarray,
    closest: ndarray,
) -> None:
    """Add each cluster's rows, weight, squared distances and distances to `totals` (k, 4).

    Unless `each` is empty, it takes every labelled row's squared distance. `closest` (k, 2) is
    lowered to the squared distance and position of each cluster's nearest row that has weight.
    """
    (n, d), squares = rows.shape, np.empty(CACHED_ROWS, np.float64)
    lengths, ahead, lead = np.empty(CACHED_ROWS, np.float64), 0, PREFETCH_BYTES // rows.itemsize
    parts = np.empty(CACHED_ROWS * WIDE, np.float64)
    # One loop for each stage, so that the CPU overlaps the latencies of successive rows.
    for start in range(0, n, CACHED_ROWS):
        count = min(CACHED_ROWS, n - start)
        for at in range(count):
            i = start + at
            while ahead < i * d + lead:
                prefetch(rows, ahead)
                prefetch(rows, ahead + line_items(rows))
                ahead += 2 * line_items(rows)
            own = max(labels[np.uint64(i)], 0)
            store(parts, at * WIDE, distance_parts(rows, i, centers, own, frame))
        for at in range(count):
            squares[at] = total(load(parts, at * WIDE, WIDE))
        for at in range(0, count, WIDE):
            store(lengths, at, sqrt(load(squares, at, WIDE)))
        for at in range(count):
            place = np.uint64(start + at)
            if labels[place] >= 0:
                weight, j = weights[place] if weights.size else 1.0, np.uint64(labels[place])
                totals[j, 0] += 1
                totals[j, 1] += weight
                totals[j, 2] += weight * squares[at]
                totals[j, 3] += weight * lengths[at]
                if squares[at] < closest[j, 0] and weight > 0:
                    closest[j, 0], closest[j, 1] = squares[at], start + at
                if each.size:
                    each[place] = squares[at]


@kernel
def distances(rows: ndarray, frame: ndarray, centers: ndarray, factor: float, out: ndarray) -> None:
    """Write every row's distance to every centre, times `factor`, to `out`."""
    (n, d), (k, width) = rows.shape, centers.shape
    columns = np.zeros(((k + CENTERS_AT_ONCE - 1) // CENTERS_AT_ONCE, d, CENTERS_AT_ONCE))
    line, points = np.empty(CENTERS_AT_ONCE), np.zeros((CACHED_ROWS, width))
    for j in range(k):
        for f in range(d):
            columns[j // CENTERS_AT_ONCE, f, j % CENTERS_AT_ONCE] = (
                centers[j, f] - frame[0, f]
            ) * frame[1, f]
    for start in range(0, n, CACHED_ROWS):
        count = min(CACHED_ROWS, n - start)
        for i in range(count):
            for f in range(0, d, WIDE):
                values = cast(load_first(rows, (start + i) * d + f, d - f, WIDE), np.float64)
                values = (values - load(frame, f, WIDE)) * load(frame, width + f, WIDE)
                store(points, i * width + f, values)
        for j in range(0, k, CENTERS_AT_ONCE):
            for first in range(0, count, 4):
                a = b = c = e = splat(0.0, CENTERS_AT_ONCE)
                for f in range(d):
                    x = load(columns, j * d + f * CENTERS_AT_ONCE, CENTERS_AT_ONCE)
                    p, q = x - points[first, f], x - points[first + 1, f]
                    r, s = x - points[first + 2, f], x - points[first + 3, f]
                    a, b, c, e = fma(p, p, a), fma(q, q, b), fma(r, r, c), fma(s, s, e)
                for step, squares in ((0, a), (1, b), (2, c), (3, e)):
                    i, found = start + first + step, sqrt(squares) * factor
                    if i < n and j + CENTERS_AT_ONCE <= k:
                        store(out, i * k + j, cast(found, out.dtype))
                    elif i < n:
                        store(line, 0, found)
                        for lane in range(k - j):
                            out[i, j + lane] = line[lane]
