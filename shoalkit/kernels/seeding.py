"""Adding centres to a sample by greedy k-means++, and the cost of taking one away."""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import helper, kernel
from shoalkit.kernels.simd import load, maximum, minimum, splat, store, total

# Rows in a tile. It is fixed, and no operation is fused, so that every CPU draws the same rows.
SPAN = 32


@kernel
def add_centers(
    tiles: ndarray, weights: ndarray, nearest: ndarray, draws: ndarray, chosen: ndarray
) -> None:
    """Fill `chosen` with rows, each the most useful of a few drawn in proportion to their cost.

    `tiles` is (tiles, d, SPAN); `weights` and `nearest` (the squared distance to the centres so
    far, updated in place) are padded to match. `draws` holds uniform numbers, a line a centre.
    """
    (count, d, _), trials = tiles.shape, draws.shape[1]
    pairs = trials + trials % 2
    running, left = np.empty(count, np.float64), np.empty(pairs, np.float64)
    rows, points = np.empty(pairs, np.int64), np.empty((pairs, d), np.float32)
    closer = np.empty((pairs, count * SPAN), np.float32)  # `nearest`, were each trial chosen
    for c in range(len(chosen)):
        cost = 0.0
        for t in range(count):
            cost += total(load(nearest, t * SPAN, SPAN) * load(weights, t * SPAN, SPAN))
            running[t] = cost
        for trial in range(pairs):
            row = _draw(running, weights, nearest, draws[c, min(trial, trials - 1)] * cost)
            rows[trial], left[trial] = row, 0.0
            for f in range(d):
                points[trial, f] = tiles[row // SPAN, f, row % SPAN]
        # All trials visit a tile together, as a sample of wide rows does not fit in the cache.
        for t in range(count):
            for first in range(0, pairs, 2):
                a = b = splat(np.float32(0), SPAN)
                for f in range(d):
                    x = load(tiles, (t * d + f) * SPAN, SPAN)
                    p, q = x - points[np.uint64(first), f], x - points[np.uint64(first + 1), f]
                    a, b = a + p * p, b + q * q
                for trial, squares in ((first, a), (first + 1, b)):
                    least = minimum(squares, load(nearest, t * SPAN, SPAN))
                    store(closer, (trial * count + t) * SPAN, least)
                    left[np.uint64(trial)] += total(least * load(weights, t * SPAN, SPAN))
        best = 0
        for trial in range(1, trials):
            best = trial if left[trial] < left[best] else best
        chosen[c] = rows[best]
        for t in range(count):
            store(nearest, t * SPAN, load(closer, (best * count + t) * SPAN, SPAN))


@kernel
def runner_up_gaps(tiles: ndarray, centers: ndarray, gaps: ndarray) -> None:
    """Write how much each row's squared distance to its second centre exceeds that to its first."""
    (count, d, _), k = tiles.shape, len(centers)
    for t in range(count):
        best = second = splat(np.float32(1e37), SPAN)
        for j in range(k):
            squares = splat(np.float32(0), SPAN)
            for f in range(d):
                gap = load(tiles, (t * d + f) * SPAN, SPAN) - centers[np.uint64(j), np.uint64(f)]
                squares = squares + gap * gap
            best, second = minimum(squares, best), minimum(maximum(squares, best), second)
        store(gaps, t * SPAN, second - best)


@helper
def _draw(running: ndarray, weights: ndarray, nearest: ndarray, target: float) -> int:
    t = 0
    while t < len(running) - 1 and running[t] <= target:
        t += 1
    reached, row = running[t - 1] if t else 0.0, 0
    for i in range(t * SPAN, (t + 1) * SPAN):
        if weights[i] * nearest[i] > 0 and reached <= target:
            reached, row = reached + weights[i] * nearest[i], i
    return row
