"""A cluster's rows about its centre, and the dip in density between two clusters."""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import helper, kernel

# Density is estimated along the line from one centre, at 0, to the other, at 1.
BANDWIDTH = 0.1
PLACES = np.linspace(-0.2, 1.2, 15)
FIRST_VALLEY, LAST_VALLEY = 4, 10  # the places from 0.2 to 0.8
BINS = np.linspace(-0.7, 1.7, 97)
KERNEL = np.exp(-0.5 * ((BINS[:, None] - PLACES) / BANDWIDTH) ** 2)


@kernel
def center_rows(
    rows: ndarray, weights: ndarray, members: ndarray, center: ndarray, offsets: ndarray
) -> None:
    """Fill in the weighted mean of the `members`, and each one's offset from it."""
    mass, d = 0.0, rows.shape[1]
    center[:] = 0
    for i in members:
        mass += weights[i]
        for f in range(d):
            center[f] += weights[i] * rows[i, f]
    for f in range(d):
        center[f] /= mass
    for place, i in enumerate(members):
        for f in range(d):
            offsets[place, f] = rows[i, f] - center[f]


@kernel
def dip(a: tuple[ndarray, ...], b: tuple[ndarray, ...], length: float, fisher: bool) -> float:
    """The standard errors by which the density between two clusters is below that on each side.

    Each cluster is given as three values a row: its weight, the inner product of its offset with
    the way to the other centre, and that of its offset with itself. `length` is the way's inner
    product with itself. With `fisher`, inner products use the inverse of the clusters' scatter.
    """
    counts = np.zeros((len(BINS), 2))
    mean_weight = _count(a, length, fisher, False, counts)
    _count(b, length, fisher, True, counts)
    density, unit = np.zeros(len(PLACES)), np.zeros(len(PLACES))
    for i in range(len(BINS)):
        for p in range(len(PLACES)):
            density[p] += KERNEL[i, p] * counts[i, 0]
            unit[p] += KERNEL[i, p] ** 2 * counts[i, 1]
    # What one row adds, by which the density becomes a count. A count's root has variance 1/4.
    for p in range(len(PLACES)):
        unit[p] = max(unit[p] / (density[p] + 1e-300), mean_weight / np.sqrt(2))
    deepest = 0.0
    for valley in range(FIRST_VALLEY, LAST_VALLEY + 1):
        left = right = 0.0
        for p in range(len(PLACES)):
            peak = np.sqrt(max(density[p] - unit[p], 0))  # one row makes no peak
            depth = (peak - np.sqrt(density[valley])) * 2 / np.sqrt(unit[p] + unit[valley])
            left, right = (max(left, depth), right) if p < valley else (left, max(right, depth))
        deepest = max(deepest, min(left, right))
    return deepest


@helper
def _count(
    cluster: tuple[ndarray, ...], length: float, fisher: bool, back: bool, counts: ndarray
) -> float:
    """Add the weights and their squares to the bins. Gives the mean weight.

    Each row is placed on the axis that the other rows alone would give, as in many columns its own
    pull on the axis would feign a dip.
    """
    weights, along, own = cluster
    mass = weights.sum()
    for i, weight in enumerate(weights):
        pull = weight / max(mass - weight, 1e-9 * mass)  # on the centre, as a share of the offset
        ahead = along[i] + pull * own[i]
        if fisher:  # Sherman and Morrison's formula takes the row out of the scatter
            share = weight * (1 + pull)
            rest = max(1 - share * own[i], 1e-9)
            whole = length + pull * (along[i] + ahead) + share * ahead**2 / rest
            place = (1 + pull) * ahead / rest / max(whole, 1e-300)
        else:
            place = ahead / length
        step = ((1 - place if back else place) - BINS[0]) * (1 / (BINS[1] - BINS[0]))
        at = int(min(step, len(BINS) - 1) + 0.5) if step > 0 else 0
        counts[at, 0] += weight
        counts[at, 1] += weight * weight
    return mass / len(weights)
