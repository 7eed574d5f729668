"""Whether a partition's clusters are real groups. Both tests cost time linear in the rows."""

import numpy as np
from scipy.spatial.distance import cdist

from shoalkit.clustering.base.assignment import MASS
from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.partition import Partition
from shoalkit.clustering.selection.components import leading_components

# The values are empirical, checked on the labelled sets of `python -m benchmarks search`.
MIN_ROWS_PER_AXIS = 8  # with fewer rows, only spherical covariances are fitted
# Cutting uniform data into k equal parts raises the log-likelihood by log(k) a row, and the
# labels' entropy by log(k) too. Weighting the entropy above 1 breaks that tie towards fewer parts.
ENTROPY_WEIGHT = 1.05
# Times the mean variance, added to the diagonal. A column that is constant within clusters would
# otherwise give an infinite likelihood.
COVARIANCE_FLOOR = 1e-4
NEIGHBOURS = 4  # the nearest centres with which a cluster may be joined
# Two clusters stay apart if the density between them, plus DIP_STANDARD_ERRORS standard errors,
# is below MAX_DIP_RATIO times the density at the sparser centre. Without the standard errors,
# thin tails passed for groups; with a lower ratio, two true groups of the set a1 were joined.
DIP_STANDARD_ERRORS = 1.5
MAX_DIP_RATIO = 0.85
# A cluster of n rows is joined to a neighbour within MIN_OUTLIER_RADII / sqrt(n) times that
# neighbour's radius (the distance to its farthest member).
MIN_OUTLIER_RADII = 3.0


class Likelihood:
    """The integrated completed likelihood (ICL) of partitions, divided by the number of rows.

    Each cluster is a normal distribution. The best of three covariance models counts: spherical,
    tied or full. Higher is better.
    """

    def __init__(self, sample: Sample) -> None:
        self._weights = sample.weights / sample.weights.mean()
        self._rows = leading_components(sample).rows.astype(np.float64)
        self._tiny = 1e-24 * self._rows[:, 0].var() + 1e-300

    def __call__(self, labels: np.ndarray) -> float:
        n, d = self._rows.shape
        mass, scatter = self._scatter(labels)
        k, count = len(mass), np.maximum(mass, 1)
        pooled = scatter.sum(axis=0) / max(n - k, 1)
        typical = np.trace(pooled) / d + self._tiny
        pooled += np.eye(d) * typical * COVARIANCE_FLOOR
        # Shrink towards the pooled covariance, so that a small cluster's is not singular.
        sizes = (np.trace(scatter, axis1=1, axis2=2) / d + typical) / count
        models = [(mass @ np.log(sizes) * d, k)]
        if n - k >= MIN_ROWS_PER_AXIS * d:
            shapes = (scatter + (d + 2) * pooled) / (count + d + 1)[:, None, None]
            models.append((n * np.linalg.slogdet(pooled)[1], d * (d + 1) / 2))
            models.append((mass @ np.linalg.slogdet(shapes)[1], k * d * (d + 1) / 2))
        lengths = [volume + np.log(n) * (shape + k * (d + 1)) for volume, shape in models]
        return float(ENTROPY_WEIGHT * mass @ np.log(mass / n) - min(lengths) / 2) / n

    def _scatter(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mass, scatter = [], []
        for members in _members(labels):
            if len(members):
                rows, weights = self._rows[members], self._weights[members]
                mass.append(weights.sum())
                rows -= weights @ rows / mass[-1]
                scatter.append((rows.T * weights) @ rows)
        return np.array(mass), np.array(scatter)


def _members(labels: np.ndarray, k: int = 0) -> list[np.ndarray]:
    ends = np.bincount(labels, minlength=k).cumsum()
    return np.split(np.argsort(labels, kind="stable"), ends[:-1])


def separate_groups(partition: Partition, fewest: int) -> np.ndarray:
    """Each row's group, after joining clusters with no density dip between, down to `fewest`.

    k-means cuts a large, wide or skewed group in two before it isolates a small one, and normal
    distributions fit such pieces well. Along the line between two pieces, though, rows stay dense.
    A piece joins one heavier neighbour at most, so that it cannot bridge two groups.
    """
    centers, mass = partition.centers, partition.totals[:, MASS]
    members, rank = _members(partition.labels, len(mass)), mass.argsort().argsort()
    joins = []
    for a in np.flatnonzero(mass).tolist():
        near = np.argsort(cdist(centers[a, None], centers)[0])[: NEIGHBOURS + 1]
        ratios = [(_dip_ratio(partition, members, a, b), a, b) for b in near if rank[b] > rank[a]]
        joins += [max(ratios)] if ratios else []
    group = np.arange(len(mass))
    for ratio, a, b in sorted(joins, reverse=True)[: max(int(np.count_nonzero(mass)) - fewest, 0)]:
        if ratio >= MAX_DIP_RATIO:
            group[group == group[a]] = group[b]
    return np.unique(group[partition.labels], return_inverse=True)[1]


def _dip_ratio(partition: Partition, members: list[np.ndarray], a: int, b: int) -> float:
    """The lowest density between two centres, as a share of the lower one at the centres."""
    sample, axis = partition.sample, partition.centers[b] - partition.centers[a]
    # A few rows from the tail of b can look like a separate group by chance.
    if (
        len(members[a]) * (axis @ axis)
        <= MIN_OUTLIER_RADII**2 * partition.squared[members[b]].max()
    ):
        return 1.0
    rows = np.concatenate([members[a], members[b]])
    along = (sample.rows[rows] - partition.centers[a]) @ axis / (axis @ axis)
    positions = np.array([0, 1, 0.3, 0.5, 0.7])
    shares = np.exp(-0.5 * ((along - positions[:, None]) / 0.1) ** 2) * sample.weights[rows]
    density, noise = shares.sum(axis=1), np.linalg.norm(shares, axis=1)
    return float((density + DIP_STANDARD_ERRORS * noise)[2:].min() / (density[:2].min() + 1e-300))
