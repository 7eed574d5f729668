"""Greedy k-means++ on a sample."""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import helper, kernel
from shoalkit.kernels.simd import TILE, fma, load, minimum, splat, store, total


@kernel
def add_centers(
    tiles: ndarray, weights: ndarray, nearest: ndarray, draws: ndarray, chosen: ndarray
) -> None:
    """Fill `chosen` with rows, each the most useful of a few drawn in proportion to their cost.

    `tiles` is (tiles, d, TILE); `weights` and `nearest` (the squared distance to the centres so
    far, updated in place) are padded to match. `draws` holds uniform numbers, a line a centre.
    """
    running = np.empty(len(tiles), np.float64)
    for c in range(len(chosen)):
        cost = 0.0
        for t in range(len(tiles)):
            cost += total(load(nearest, t * TILE, TILE) * load(weights, t * TILE, TILE))
            running[t] = cost
        lowest = np.inf
        for trial in range(draws.shape[1]):
            row = _draw(running, weights, nearest, draws[c, trial] * cost)
            left = 0.0
            for t in range(len(tiles)):
                closer = minimum(_distances(tiles, t, row), load(nearest, t * TILE, TILE))
                left += total(closer * load(weights, t * TILE, TILE))
            if left < lowest or trial == 0:
                lowest, chosen[c] = left, row
        for t in range(len(tiles)):
            closer = minimum(_distances(tiles, t, chosen[c]), load(nearest, t * TILE, TILE))
            store(nearest, t * TILE, closer)


@helper
def _draw(running: ndarray, weights: ndarray, nearest: ndarray, target: float) -> int:
    t = 0
    while t < len(running) - 1 and running[t] <= target:
        t += 1
    reached, row = running[t - 1] if t else 0.0, 0
    for i in range(t * TILE, (t + 1) * TILE):
        if weights[i] * nearest[i] > 0 and reached <= target:
            reached, row = reached + weights[i] * nearest[i], i
    return row


@helper
def _distances(tiles: ndarray, t: int, row: int) -> ndarray:
    d, squares = tiles.shape[1], splat(np.float32(0), TILE)
    for f in range(d):
        gap = load(tiles, (t * d + f) * TILE, TILE) - tiles[row // TILE, f, row % TILE]
        squares = fma(gap, gap, squares)
    return squares
