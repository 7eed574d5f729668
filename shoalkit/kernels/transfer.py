"""Hartigan's rule: move single rows where that pays once both centres have followed."""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import kernel
from shoalkit.kernels.sums import COUNT, WEIGHT, add_row, recenter
from shoalkit.kernels.tiles import distance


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
    """One sweep over the state that `nearest.lloyd` keeps; gives the number of rows moved."""
    lightest, moved = np.inf, 0
    for j in range(len(centers)):
        lightest = min(lightest, sums[0, j, WEIGHT])
    for i in range(len(rows)):
        old, weight = labels[i] + 0, weights[i] if weights.size else 1.0
        mass = sums[0, old, WEIGHT]
        if sums[0, old, COUNT] < 2 or mass < weight * 1.001:
            continue
        own = distance(rows, i, centers, old, frame)
        best, new = own * mass / (mass - weight) * (1 - 1e-9), old
        if (np.sqrt(own) + slack[i]) ** 2 * lightest >= best * (lightest + weight):
            continue
        for j in range(len(centers)):
            squared, mass = distance(rows, i, centers, j, frame), sums[0, j, WEIGHT]
            if squared * mass < best * (mass + weight) and j != old:
                best, new = squared * mass / (mass + weight), j
        if new != old:
            for j, change in ((old, -weight), (new, weight)):
                add_row(sums, j, rows, i, change)
                recenter(sums, j, centers)
            labels[i], slack[i] = new, 0
            moved += 1
    return moved
