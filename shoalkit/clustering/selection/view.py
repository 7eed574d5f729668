"""The sample as the choice of k sees it, without what would pass for groups or hide them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtri

from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.selection.components import MAX_EXACT_COLUMNS, leading_components

# These are round numbers from reasoning, checked with `python -m benchmarks auto_k`.
MAX_WEIGHT = 6  # times the mean weight, so that a sixth of the rows' evidence is left at least
MIN_FAR_RATIO = 100  # of a far row's distance from the median to that of any other row
MAX_FAR_ROWS, MAX_FAR_SHARE = 5, 0.01  # whichever is more
MIN_REPEATS = 5  # rows for each distinct value, in a column that counts as rounded
MAX_LEVELS, MAX_STEP_RATIO = 12, 2.5  # of a column of codes or ratings: few, and evenly spaced


@dataclass
class View:
    sample: Sample  # the rows that are not far, in their leading principal components
    columns: np.ndarray | None  # the same rows in their own columns, unless those are too many
    far: np.ndarray  # for each original row, its cluster among the far rows, or -1
    codes: list[int]  # the columns of codes or ratings

    @classmethod
    def of(cls, sample: Sample, rng: np.random.Generator, most: int) -> Self:
        """Far rows get fewer than `most` clusters, or stay in."""
        far = _far_clusters(sample.rows)
        if far.max() + 1 >= most:
            far[:] = -1
        rows, few = sample.rows[far < 0] if far.max() >= 0 else sample.rows, list[int]()
        if (
            narrow := rows.shape[1] <= MAX_EXACT_COLUMNS
        ):  # or the components blur single values anyway
            rows, few = _smoothed(rows, rng)
        turned = leading_components(Sample(rows, _capped(sample.weights[far < 0])))
        return cls(turned, rows if narrow else None, far, few)

    def all_labels(self, labels: np.ndarray) -> np.ndarray:
        """The labels of the original rows, from those of the view's."""
        every = self.far + labels.max() + 1
        every[self.far < 0] = labels
        return every


def _capped(weights: np.ndarray) -> np.ndarray:
    """A heavy row is one observation, and no peak in density."""
    while weights.max() > 1.01 * (cap := MAX_WEIGHT * weights.mean()):
        weights = np.minimum(weights, cap)
    return weights


def _far_clusters(rows: np.ndarray) -> np.ndarray:
    """A few rows far beyond all others would leave the rest no precision, so they go apart."""
    n, labels = len(rows), np.full(len(rows), -1)
    middle = np.median(rows[:: max(n // 32, 1)], axis=0)
    away = np.concatenate([cdist(part, [middle])[:, 0] for part in np.array_split(rows, 32)])
    order = np.argsort(-away)[: min(max(MAX_FAR_ROWS, int(MAX_FAR_SHARE * n)), n // 4) + 1]
    outer, inner = away[order[:-1]], away[order[1:]]
    gaps = np.flatnonzero((outer > MIN_FAR_RATIO * inner) & (inner > 0))
    left = order[: gaps.max(initial=-1) + 1]
    while len(left):
        near = cdist(rows[left], rows[left[:1]])[:, 0] <= away[left[0]] / 2
        labels[left[near]], left = labels.max() + 1, left[~near]
    return labels


def _smoothed(rows: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, list[int]]:
    """Rows without the gaps between a column's own values, and the columns that have few.

    A rounded column is spread over its step. A column of codes or ratings becomes normal, with
    ties in random order, so that only its relation to other columns can show groups.
    """
    n, steps = len(rows), np.diff(np.sort(rows.T, axis=1), axis=1)
    counts = np.count_nonzero(steps, axis=1)
    rounded = np.flatnonzero((counts > 0) & ((counts + 1) * MIN_REPEATS <= n))
    if not len(rounded):
        return rows, []
    # Independent columns would give more distinct rows than this, so these are exact groups.
    distinct = len(np.unique(np.einsum("ij,j->i", rows, rng.random(rows.shape[1]))))
    if distinct <= min(counts.sum(), n / MIN_REPEATS):
        return rows, []
    rows, few = rows.copy(), []
    for j in rounded:
        column, gaps = rows[:, j].astype(float), steps[j, steps[j] > 0]
        rows[:, j] = spread = column + gaps.min() * rng.uniform(-0.5, 0.5, n)
        if len(gaps) < MAX_LEVELS and gaps.max() <= MAX_STEP_RATIO * gaps.min():
            normal = ndtri((np.arange(n) + 0.5) / n)
            rows[spread.argsort(), j] = column.mean() + column.std() * normal
            few.append(int(j))
    return rows, few
