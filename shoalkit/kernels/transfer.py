"""Hartigan's rule: move single rows where that pays once both centres have followed."""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import kernel
from shoalkit.kernels.simd import WIDE, bits, fma, load, splat, store
from shoalkit.kernels.sums import COUNT, WEIGHT, add_row, recenter

SPAN = 2 * WIDE  # centres measured at once


@kernel
def transfer(
    rows: ndarray,
    weights: ndarray,
    centers: ndarray,
    labels: ndarray,
    slack: ndarray,
    sums: ndarray,
) -> int:
    """One sweep over the state that `nearest.lloyd` keeps for a sample; gives the rows moved."""
    (n, d), k = rows.shape, len(centers)
    width = (k + SPAN - 1) // SPAN * SPAN
    # The centres by column, with their weights in the last line.
    columns, squared = np.empty((d + 1, width), np.float64), np.empty(SPAN, np.float64)
    lightest, moved = np.inf, 0
    for j in range(width):
        for f in range(d):
            columns[f, j] = centers[j, f] if j < k else np.inf
        columns[d, j] = sums[0, j, WEIGHT] if j < k else np.inf
        lightest = min(lightest, columns[d, j])

    for i in range(n):
        old, weight = labels[i] + 0, weights[i]
        mass, own = columns[d, old], 0.0
        if sums[0, old, COUNT] < 2 or mass < weight * 1.001:
            continue
        for f in range(d):
            own += (rows[i, f] - centers[np.uint64(old), f]) ** 2
        best, new = own * mass / (mass - weight) * (1 - 1e-9), old
        if (np.sqrt(own) + slack[i]) ** 2 * lightest >= best * (lightest + weight):
            continue
        for first in range(0, k, SPAN):
            squares, masses = splat(0.0, SPAN), load(columns, d * width + first, SPAN)
            for f in range(d):
                gap = load(columns, f * width + first, SPAN) - rows[i, f]
                squares = fma(gap, gap, squares)
            cheaper = bits(squares * masses < (masses + weight) * best)
            if 0 <= old - first < SPAN:
                cheaper &= ~(1 << (old - first))
            if cheaper:
                store(squared, 0, squares * masses / (masses + weight))
                for lane in range(SPAN):
                    if cheaper >> lane & 1 and squared[lane] < best:
                        best, new = squared[lane], first + lane
        if new != old:
            for j, change in ((old, -weight), (new, weight)):
                add_row(sums, j, rows, i, change)
                recenter(sums, j, centers)
                columns[d, j] = sums[0, j, WEIGHT]
                for f in range(d):
                    columns[f, j] = centers[j, f]
            labels[i], slack[i] = new, 0
            moved += 1
    return moved
