"""Imputing findings that a tool has missed.

In a list of findings, a 0 is either a bottleneck that the rank does not have or one that went
unreported. Taken at face value, the ranks that lack the same finding would form a group. The model
here is a latent class model: each class of ranks has a level for each bottleneck, which is observed
with normal noise or missed at random. Missed findings are set to that level, for clustering only.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import chdtri

BLOCK_VALUES = 2**18  # bounds temporary arrays, at 2 MB each
# The rest are empirical. `python -m benchmarks profiles quality` measures their effect.
ROUNDS = 3  # of merging classes and reassigning ranks
LINEAR_RESOLUTIONS = 5  # noise is taken as constant up to this severity, and proportional above
MIN_FINDING_DEVIATIONS = 4  # a severity of this many standard deviations is not noise
MIN_MISSED, MAX_MISSED = 1e-5, 0.1  # bounds on the estimated chance that a finding is missed
MERGE_ALPHA = 1e-4  # two classes merge unless a likelihood-ratio test separates them at this level


def blocks(values: np.ndarray) -> Iterator[slice]:
    step = max(BLOCK_VALUES // max(values.shape[1], 1), 1)
    return (slice(start, start + step) for start in range(0, len(values), step))


@dataclass
class Totals:
    """What the ranks of each group add up to, as arrays of groups by bottlenecks."""

    sizes: np.ndarray  # one column
    sums: np.ndarray
    counts: np.ndarray  # of the ranks that have the finding

    @classmethod
    def of(cls, values: np.ndarray, labels: np.ndarray, k: int = 0) -> Self:
        sizes = np.bincount(labels, minlength=k)
        sums, counts = np.zeros((2, len(sizes), values.shape[1]))
        for block in blocks(values):
            for group in np.unique(labels[block]):
                rows = values[block][labels[block] == group]
                sums[group] += rows.sum(axis=0, dtype=float)
                counts[group] += np.count_nonzero(rows, axis=0)
        return cls(sizes[:, None], sums, counts)

    @property
    def mean(self) -> np.ndarray:
        return self.sums / np.maximum(self.sizes, 1)

    @property
    def usual(self) -> np.ndarray:
        return 2 * self.counts >= self.sizes

    @property
    def level(self) -> np.ndarray:
        """The mean severity, not counting the ranks that lack a usual finding."""
        return self.sums / np.maximum(np.where(self.usual, self.counts, self.sizes), 1)


@dataclass
class Gaps:
    variance: float  # of a severity about its level
    missed: float  # the chance that a finding is not reported

    @classmethod
    def learn(cls, values: np.ndarray, micro: np.ndarray, resolution: float) -> Self:
        """`micro` labels the ranks with many more clusters than there are classes."""
        floor = resolution**2 / 4
        classes = cls(_variance(values, micro) + floor, MAX_MISSED).classes(values, micro)
        # Ranks without any finding say nothing of the chance, and go in a group of their own.
        totals = Totals.of(values, np.where(values.any(axis=1), classes, classes.max() + 1))
        expected = totals.usual & (totals.level >= resolution)
        cells = (totals.sizes * expected).sum(axis=0)
        gaps = cells - (totals.counts * expected).sum(axis=0)
        # Gaps in one column, or just a couple, may be real: leave out the worst column and 2 gaps.
        others = np.argsort(gaps / np.maximum(cells, 1))[:-1]
        missed = (gaps[others].sum() - 2) / max(cells[others].sum(), 1)
        missed = float(np.clip(missed, MIN_MISSED, MAX_MISSED))
        return cls(_variance(values, classes) + floor, missed)

    def classes(self, values: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each rank's class, by joining clusters and moving ranks between them in turn."""
        for _ in range(ROUNDS):
            labels = renumbered(self._joined(Totals.of(values, labels))[labels])
            totals = Totals.of(values, labels)
            labels = renumbered(self._likeliest(values, totals.level, totals.sizes[:, 0]))
        return labels

    def fill(self, values: np.ndarray, levels: np.ndarray, sizes: np.ndarray) -> None:
        """Replace each rank's zeros with the values in its likeliest row of `levels`."""
        labels = self._likeliest(values, levels, sizes)
        for block in blocks(values):
            rows = values[block]
            # If no findings seem to be missed elsewhere, a rank without any is left as it is.
            eligible = rows.any(axis=1, keepdims=True) | (self.missed > MIN_MISSED)
            # So is a rank with a bottleneck that its class does not have.
            imputed, noise = levels[labels[block]], MIN_FINDING_DEVIATIONS * np.sqrt(self.variance)
            eligible &= ~((rows > noise) & (imputed == 0)).any(axis=1, keepdims=True)
            np.copyto(rows, imputed, where=(rows == 0) & eligible)

    def _likeliest(self, values: np.ndarray, levels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        levels, labels = levels.T / np.sqrt(self.variance), np.empty(len(values), np.intp)
        if_shown = levels**2 / 2
        if_absent = np.minimum(if_shown, -np.log(self.missed))
        base = if_absent.sum(axis=0) - np.log(np.maximum(sizes, 1))
        for block in blocks(values):
            rows = values[block] / np.sqrt(self.variance)
            costs = base + (rows > 0) @ (if_shown - if_absent) - rows @ levels
            labels[block] = costs.argmin(axis=1)
        return labels

    def _cost(self, sizes: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Each group's negative log-likelihood, up to terms that do not depend on the grouping."""
        explained = sums**2 / (2 * self.variance)
        with_gaps = (counts - sizes) * np.log(self.missed) - explained / np.maximum(counts, 1)
        columns = np.minimum(np.where(2 * counts >= sizes, with_gaps, 0), -explained / sizes)
        return columns.sum(axis=-1) - (sizes * np.log(sizes))[..., 0]

    def _joined(self, totals: Totals) -> np.ndarray:
        """Each group's new label, after joining those that a likelihood ratio cannot separate."""
        parts = totals.sizes, totals.sums, totals.counts
        labels, costs = np.arange(len(totals.sizes)), self._cost(*parts)
        limits = chdtri(np.arange(totals.sums.shape[1] + 1).clip(1), MERGE_ALPHA) / 2

        def excess(a: int) -> np.ndarray:
            sizes, sums, counts = (part + part[a] for part in parts)
            loss = self._cost(sizes, sums, counts) - costs - costs[a]
            loss -= limits[np.count_nonzero(2 * counts >= sizes, axis=1)]
            return np.where((labels == np.arange(len(labels))) & (labels != a), loss, np.inf)

        table = np.array([excess(a) for a in range(len(labels))])
        while table.min() < 0:
            a, b = divmod(int(table.argmin()), len(labels))
            for part in parts:
                part[a] += part[b]
            labels[labels == b] = a
            costs[a] = self._cost(*(part[a] for part in parts))
            table[b] = table[:, b] = np.inf
            table[a] = table[:, a] = excess(a)
        return labels


@contextmanager
def evened(values: np.ndarray, resolution: float) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
    """Apply the variance-stabilising transform s * asinh(x / s) in place, and undo it on exit.

    Noise grows with severity, but `Gaps` assumes one variance. Yields the transform.
    """
    scale = LINEAR_RESOLUTIONS * resolution
    values /= scale
    np.multiply(np.arcsinh(values, out=values), scale, out=values)
    yield lambda levels: scale * np.arcsinh(levels / scale)
    values /= scale
    np.multiply(np.sinh(values, out=values), scale, out=values)


def renumbered(labels: np.ndarray) -> np.ndarray:
    return (np.cumsum(np.bincount(labels) > 0) - 1)[labels]


def _variance(values: np.ndarray, labels: np.ndarray) -> float:
    level, spread = Totals.of(values, labels).level, np.empty(len(values))
    for block in blocks(values):
        rows = values[block]
        squares = np.where(rows > 0, rows - level[labels[block]], 0) ** 2
        spread[block] = squares.sum(axis=1) / np.maximum(np.count_nonzero(rows, axis=1), 1)
    # The upper quartile: a lower estimate splits classes by noise, and a mean follows outliers.
    return float(np.quantile(spread, 0.75))
