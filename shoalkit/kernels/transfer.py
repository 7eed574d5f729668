"""Hartigan's rule: move single rows where that pays once both centres have followed."""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import kernel
from shoalkit.kernels.simd import bits, cast, load, splat
from shoalkit.kernels.sums import COUNT, WEIGHT, add_row, recenter
from shoalkit.kernels.tiles import distance

SPAN = 32  # centres measured at once
ROUNDING_ROOM = 1.001  # for float32's error in the screening


@kernel
def transfer(
    rows: ndarray,
    weights: ndarray,
    frame: ndarray,
    centers: ndarray,
    labels: ndarray,
    slack: ndarray,
    sums: ndarray,
) -> int:
    """One sweep over the state that `nearest.lloyd` keeps for a sample; gives the rows moved."""
    (n, d), k = rows.shape, len(centers)
    spans = (k + SPAN - 1) // SPAN
    # Centres are screened in float32, a span at a time, and the promising ones measured in float64.
    columns, masses = np.empty((spans, d, SPAN), np.float32), np.empty(spans * SPAN, np.float64)
    lightest, moved = np.inf, 0
    for j in range(spans * SPAN):
        for f in range(d):
            columns[j // SPAN, f, j % SPAN] = centers[j, f] if j < k else np.inf
        masses[j] = sums[0, j, WEIGHT] if j < k else np.inf
        lightest = min(lightest, masses[j])

    # The first turn moves nothing, and only marks the rows that could. `slack` is then a safe
    # bound, so that its last digits, which differ between CPUs, decide nothing.
    marked = np.zeros(n, np.bool_)
    for turn in range(2 * n):
        moving = turn >= n
        i = turn - n * moving
        old, weight = labels[i] + 0, weights[i]
        mass = masses[old]
        if moving != marked[i] or sums[0, old, COUNT] < 2 or mass < weight * 1.001:
            continue
        own = distance(rows, i, centers, old, frame)
        best, new = own * mass / (mass - weight) * (1 - 1e-9), old
        if not moving and (np.sqrt(own) + slack[i]) ** 2 * lightest >= best * (lightest + weight):
            continue
        for first in range(0, k, SPAN):
            squares, theirs = splat(np.float32(0), SPAN), load(masses, first, SPAN)
            for f in range(d):
                gap = load(columns, first * d + f * SPAN, SPAN) - rows[i, f]
                squares = squares + gap * gap
            promising = bits(
                cast(squares, np.float64) * theirs < (theirs + weight) * (best * ROUNDING_ROOM)
            )
            if 0 <= old - first < SPAN:
                promising &= ~(1 << (old - first))
            for j in range(first, min(first + SPAN, k) if promising else first):
                if promising >> (j - first) & 1:
                    cost = distance(rows, i, centers, j, frame) * masses[j] / (masses[j] + weight)
                    if cost < best:
                        best, new = cost, j
        marked[i] = new != old
        if moving and new != old:
            for j, change in ((old, -weight), (new, weight)):
                add_row(sums, j, rows, i, change)
                recenter(sums, j, centers)
                masses[j] = sums[0, j, WEIGHT]
                for f in range(d):
                    columns[j // SPAN, f, j % SPAN] = centers[j, f]
            labels[i], slack[i] = new, 0
            moved += 1
    return moved
