"""Whether a partition's clusters are real groups. Both tests cost time linear in the rows."""

import numpy as np
from scipy.spatial.distance import cdist

from shoalkit.clustering.base.assignment import MASS
from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.partition import Partition

MAX_AXES = 32  # principal axes in which clusters' shapes are judged
ROWS_PER_AXIS = 8  # with fewer, shapes cannot be told from chance and clusters count as round
# Cutting evenly spread data gains exactly what naming the parts costs. A little more must be paid.
NAMING_COST = 1.05
THINNEST = 1e-4  # of the mean variance, so that a column of few values cannot gain without bound
NEIGHBOURS = 4
DOUBT = 1.5  # standard errors by which a dip must show
TAIL = 3.0  # one row is a group of its own from this many times its neighbour's radius
DIP = 0.85  # the density between two groups, as a share of the thinner one's, at most


class Likelihood:
    """The penalised classification likelihood of partitions, for each row (ICL).

    Each cluster is a normal distribution. The best of three models counts: round clusters of
    their own size, one shape for all, or a shape for each. Higher is better.
    """

    def __init__(self, sample: Sample) -> None:
        self._weights = sample.weights / sample.weights.mean()
        rows = sample.rows - sample.mean
        spread, axes = np.linalg.eigh((rows.T * self._weights) @ rows)
        self._rows = rows @ axes[:, spread >= 1e-12 * spread[-1]][:, -MAX_AXES:]
        self._tiny = 1e-24 * spread[-1] / len(rows) + 1e-300

    def __call__(self, labels: np.ndarray) -> float:
        n, d = self._rows.shape
        mass, scatter = self._scatter(labels)
        k, count = len(mass), np.maximum(mass, 1)
        pooled = scatter.sum(axis=0) / max(n - k, 1)
        typical = np.trace(pooled) / d + self._tiny
        pooled += np.eye(d) * typical * THINNEST
        # Each cluster borrows a few rows' worth of the pooled shape, so that none collapses.
        sizes = (np.trace(scatter, axis1=1, axis2=2) / d + typical) / count
        models = [(mass @ np.log(sizes) * d, k)]
        if n - k >= ROWS_PER_AXIS * d:
            shapes = (scatter + (d + 2) * pooled) / (count + d + 1)[:, None, None]
            models.append((n * np.linalg.slogdet(pooled)[1], d * (d + 1) / 2))
            models.append((mass @ np.linalg.slogdet(shapes)[1], k * d * (d + 1) / 2))
        lengths = [volume + np.log(n) * (shape + k * (d + 1)) for volume, shape in models]
        return float(NAMING_COST * mass @ np.log(mass / n) - min(lengths) / 2) / n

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
    """Each row's group, after joining clusters that no dip in density parts, down to `fewest`.

    k-means cuts a large, wide or skewed group in two before it isolates a small one, and normal
    distributions fit such pieces well. Along the line between two pieces, though, rows stay dense.
    A piece joins one heavier neighbour at most, so that it cannot bridge two groups.
    """
    centers, mass = partition.centers, partition.totals[:, MASS]
    members, rank = _members(partition.labels, len(mass)), mass.argsort().argsort()
    joins = []
    for a in np.flatnonzero(mass).tolist():
        near = np.argsort(cdist(centers[a, None], centers)[0])[: NEIGHBOURS + 1]
        ties = [(_tie(partition, members, a, b), a, b) for b in near if rank[b] > rank[a]]
        joins += [max(ties)] if ties else []
    group = np.arange(len(mass))
    for tie, a, b in sorted(joins, reverse=True)[: max(int(np.count_nonzero(mass)) - fewest, 0)]:
        if tie >= DIP:
            group[group == group[a]] = group[b]
    return np.unique(group[partition.labels], return_inverse=True)[1]


def _tie(partition: Partition, members: list[np.ndarray], a: int, b: int) -> float:
    """The lowest density between two centres, as a share of the lower one at the centres."""
    sample, way = partition.sample, partition.centers[b] - partition.centers[a]
    # The mean of a few rows from the other's tail can stand apart by chance.
    if len(members[a]) * (way @ way) <= TAIL**2 * partition.squared[members[b]].max():
        return 1.0
    rows = np.concatenate([members[a], members[b]])
    along = (sample.rows[rows] - partition.centers[a]) @ way / (way @ way)
    spots = np.array([0, 1, 0.3, 0.5, 0.7])
    shares = np.exp(-0.5 * ((along - spots[:, None]) / 0.1) ** 2) * sample.weights[rows]
    density, noise = shares.sum(axis=1), np.linalg.norm(shares, axis=1)
    return float((density + DOUBT * noise)[2:].min() / (density[:2].min() + 1e-300))
