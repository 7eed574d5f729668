"""Choosing the fuzzifier m, and noticing when it has drawn centres together."""

import numpy as np

from shoalkit.clustering.base.assignment import SIZE, SQUARES
from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.partition import Partition
from shoalkit.clustering.base.population import matched
from shoalkit.clustering.fuzzy.passes import nearest_others, settle

# Round numbers, not tuned.
HARDEST_M = 1.0001  # the lowest m tried: memberships are then 0 or 1 in effect, as in k-means
TRIAL_STEPS, TRIAL_TOL = 100, 1e-5  # for the fit on the sample that tests one value of m
MIN_GAP_RADII = 1e-2  # centres coincide within this multiple of a cluster's RMS radius


def usual_m(variances: np.ndarray) -> float:
    """min(2, 1 + 2/d), where d is the effective number of columns, sum(v)^2 / sum(v^2)."""
    shares = variances / (variances.max() or 1)
    return 1 + 2 / max(2, round(shares.sum() ** 2 / max(shares @ shares, 1)))


def harder(m: float) -> float:
    return 1 + (m - 1) / 2


def safe_m(
    sample: Sample, m: float, start: np.ndarray, keep: bool = False
) -> tuple[float, np.ndarray]:
    """Halve m - 1 until a fit from `start` has no coinciding centres. Gives m and the centres.

    With `keep`, the centres must also stay near `start` (see `strayed`), if any m allows that.
    """
    value = m
    while True:
        centers = settle(sample, value, start, TRIAL_STEPS, TRIAL_TOL)[0]
        if not (coinciding(sample, centers) or (keep and strayed(start, centers))):
            return value, centers
        if coinciding(sample, start):  # no m can separate centres that start together
            return m, start
        if value <= HARDEST_M:
            return safe_m(sample, m, start) if keep else (value, centers)
        value = harder(value)


def coinciding(sample: Sample, centers: np.ndarray) -> int:
    """How many centres are too near another to stand for different rows.

    A centre counts if most of its rows, projected on the line to the nearest centre, lie farther
    from it than that centre does. Within one normal distribution, this means a gap of less than
    about half a standard deviation.
    """
    if len(centers) == 1:
        return 0
    hard, (gaps, others) = Partition(sample, centers), nearest_others(centers)
    labels, sizes, axis = hard.labels, hard.totals[:, SIZE], centers[others] - centers
    along = np.einsum("ij,ij->i", sample.rows - centers[labels], axis[labels])
    beyond = np.bincount(labels, np.abs(along) > gaps[labels] ** 2, len(centers))
    mass = np.bincount(labels, sample.weights, len(centers))
    touching = gaps**2 * mass <= MIN_GAP_RADII**2 * hard.totals[:, SQUARES]
    close = (touching & (mass > 0)) | (gaps == 0) | (beyond > sizes / 2 + np.sqrt(sizes) + 1)
    return len(np.union1d(np.flatnonzero(close), others[close]))


def strayed(groups: np.ndarray, centers: np.ndarray) -> bool:
    """Whether some group has no centre within a third of the way to the next group."""
    moved = np.linalg.norm(matched(groups, centers) - groups, axis=1)
    return bool((moved > nearest_others(groups)[0] / 3).any())
