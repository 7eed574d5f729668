"""Compression: series gathered by affinity into a bounded number of subclusters.

Series are centred and scaled to length 1. The similarity of two is 1 - d^2 / 4 for their Euclidean
distance d, or (1 + r) / 2 for their correlation r. It is linear in each series, so the affinity
(mean similarity) to a subcluster follows exactly from its mean, and no member need be kept.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from shoalkit.kernels import series as kernels
from shoalkit.runtime.data.blocks import frozen

ALIKE = 1 - 1e-5  # the highest threshold: identical series pass it despite float32 rounding
# The automatic threshold is this quantile of the similarities to nearest neighbours. The value
# is empirical; `automatic_threshold` says why it is high.
THRESHOLD_QUANTILE = 0.95


def normalized(rows: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows as unit series, and their means and standard deviations: NaN for an unusable row."""
    series, levels = np.empty((len(rows), length), np.float32), np.empty((len(rows), 2))
    rounding = float(np.finfo(rows.dtype).eps) / 2
    kernels.normalize(frozen(rows, rows.dtype), rounding, series, levels)
    return series, levels


def unit(series: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(series, axis=1, keepdims=True)
    return np.ascontiguousarray(series / np.maximum(lengths, 1e-12), np.float32)


def products(series: np.ndarray) -> np.ndarray:
    """All pairs' dot products."""
    return products_with(series, kernels.table_of(series), len(series)).astype(np.float64)


def products_with(series: np.ndarray, table: np.ndarray, count: int) -> np.ndarray:
    """With a table's first `count` series. BLAS would round by its number of threads."""
    out = np.empty((len(series), table.size // series.shape[1]), np.float32)
    kernels.all_products(np.ascontiguousarray(series, np.float32), table, count, out)
    return out[:, :count]


def automatic_threshold(sample: np.ndarray) -> float:
    """A similarity that few of the sample have with their nearest neighbour.

    It errs high: the bound on prototypes corrects that by merging the closest subclusters, while
    nothing can part what a low threshold has mixed.
    """
    nearest = (products(sample) - 2 * np.eye(len(sample))).max(axis=1)
    return min(float(1 + np.quantile(nearest, THRESHOLD_QUANTILE)) / 2, ALIKE)


def agglomerate(costs: np.ndarray, masses: np.ndarray, count: int, ward: bool) -> np.ndarray:
    """Each item's group, after merging down to `count` by Ward's rule or average linkage."""
    np.fill_diagonal(costs, np.inf)
    into = np.arange(len(masses))
    kernels.agglomerate(costs, masses.copy(), int(count), ward, into)
    return np.unique(into, return_inverse=True)[1]


@dataclass
class Subclusters:
    """Sums over each subcluster's members (BIRCH's clustering features). Two merge by adding."""

    counts: np.ndarray
    sums: np.ndarray
    squares: np.ndarray
    levels: np.ndarray  # of the members' means and standard deviations, in the input's units
    # One member of each. A mean has lost the fine detail that convolutions measure.
    exemplars: np.ndarray

    def __len__(self) -> int:
        return len(self.counts)

    def __add__(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*map(np.concatenate, pairs))

    @property
    def means(self) -> np.ndarray:
        return self.sums / self.counts[:, None]

    @property
    def scatter(self) -> np.ndarray:
        """The members' mean squared distance to their mean."""
        return np.maximum(1 - np.square(self.means).sum(axis=1), 0)

    def squared_distances(self) -> np.ndarray:
        """The squared distances between all means."""
        dots = products(self.means)
        return np.add.outer(dots.diagonal(), dots.diagonal()) - 2 * dots

    def merged(self, groups: np.ndarray) -> Self:
        """Each group keeps the exemplar of its largest part."""
        parts = self.counts, self.sums, self.squares, self.levels
        counts, sums, squares, levels = (_add_up(values, groups) for values in parts)
        return type(self)(counts, sums, squares, levels, self.exemplars[_best(self.counts, groups)])


def _best(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The place of the highest score in each group."""
    order = np.lexsort((-scores, groups))
    return order[np.flatnonzero(np.diff(groups[order], prepend=-1))]


def _add_up(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    order = np.argsort(groups, kind="stable")
    return np.add.reduceat(values[order], np.flatnonzero(np.diff(groups[order], prepend=-1)))


@dataclass(frozen=True)
class Compressor:
    threshold: float
    capacity: int  # the most subclusters to keep

    def compress(
        self, series: np.ndarray, levels: np.ndarray, rng: np.random.Generator
    ) -> Subclusters:
        labels, affinities = self._gather(
            series, np.ones(len(series)), rng.permutation(len(series)), self.capacity
        )
        counts = np.bincount(labels).astype(np.float64)
        sums, squares = np.zeros((2, len(counts), series.shape[1]))
        kernels.add_moments(series, labels, sums, squares)
        exemplars = series[_best(affinities, labels)]
        found = Subclusters(counts, sums, squares, _add_up(levels, labels), exemplars)
        return found.merged(self._shrink(found, np.full(len(found), -1)))

    def join(
        self, both: Subclusters, sides: np.ndarray | None = None
    ) -> tuple[Subclusters, np.ndarray]:
        """Compress concatenated subclusters again. Also gives the new index of each.

        Those with different `sides` are never merged (cannot-link); -1 may merge with any.
        """
        order = np.argsort(-both.counts, kind="stable")
        labels = self._gather(both.means.astype(np.float32), both.counts, order, len(both))[0]
        taken = np.full(labels.max(initial=-1) + 1, -1)
        if sides is not None:
            np.maximum.at(taken, labels, sides)
            sides = np.where(sides < 0, taken[labels], sides)
            (_, taken), labels = np.unique([labels, sides], axis=1, return_inverse=True)
            labels = labels.ravel()
        labels = self._shrink(both.merged(labels), taken)[labels]
        return both.merged(labels), labels

    def _gather(
        self, series: np.ndarray, weights: np.ndarray, order: np.ndarray, capacity: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each series' subcluster, and its mean correlation with the other members."""
        least, spare = 2 * min(self.threshold, ALIKE) - 1, capacity + capacity // 2 + 1
        table, masses = kernels.table_of(series[:0], spare), np.zeros(spare)
        labels, affinities = np.full(len(series), -1), np.empty(len(series))
        kernels.sweep(series, weights, order, least, table, masses[:capacity], labels)
        # Members that are now below the threshold leave and choose again. The worst go first, so
        # that the spare slots go to rare shapes.
        kernels.affinities(series, weights, table, masses, labels, affinities)
        leaving = np.argsort(affinities, kind="stable")[: np.count_nonzero(affinities < least)]
        kernels.sweep(series, weights, leaving, least, table, masses, labels)
        kernels.affinities(series, weights, table, masses, labels, affinities)
        return labels, affinities

    def _shrink(self, found: Subclusters, sides: np.ndarray) -> np.ndarray:
        """Each subcluster's group, after Ward merging down to the most that may be kept."""
        if len(found) <= self.capacity:
            return np.arange(len(found))
        costs = found.squared_distances() / np.add.outer(1 / found.counts, 1 / found.counts)
        costs[(sides[:, None] != sides) & (np.minimum.outer(sides, sides) >= 0)] += 1e30
        return agglomerate(costs, found.counts, self.capacity, ward=True)
