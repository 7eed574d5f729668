"""A second look at rows that seem one cloud, with their columns on one scale and without skew.

A dip in density depends on the units: one wide column drowns the others, and a long tail spreads a
group too thinly to make a peak. Rescaling can also make a dip where there are no groups, so the
separation must beat that of reference rows with the same margins and correlations.
"""

import numpy as np
from scipy.special import ndtri

from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.partition import Partition
from shoalkit.clustering.selection.components import group_means, leading_components
from shoalkit.clustering.selection.overlap import overlap
from shoalkit.clustering.selection.separation import Boundary, Groups, weakest_separation
from shoalkit.clustering.selection.view import View
from shoalkit.runtime.data.blocks import frozen

# Tuned on the tuning sets of benchmarks/auto_k.py.
MIN_CLOUD_SHARE = 0.95  # of the rows, in the one group that gets a second look
MIN_ROWS, MAX_ROWS = 50, 4000  # that are looked at
MAX_GROUPS, STARTS, STEPS = 6, 3, 20  # of k-means on them
LEAST_NEEDED = 2.0  # the separation, whatever the references show
REFERENCES, REFERENCE_DEVIATIONS = 12, 3.2  # the bar is so many deviations above their mean
MIN_JACCARD = 0.5  # the mean, of the groups with the clusters that k-means makes of them
POWERS = np.linspace(-1, 3, 9)  # of Yeo and Johnson's transformation; 1 changes nothing
MAX_DEVIATIONS = 4  # rescaled values are clipped here, so that stray rows make no cluster


def rescaled_groups(
    view: View, first: Groups, most: int, rng: np.random.Generator
) -> Groups | None:
    """The `first` groups with their one large cloud divided, if it has groups after all."""
    sizes = np.bincount(first.labels)
    cloud = np.flatnonzero(first.labels == sizes.argmax())
    most, least = min(most - first.k + 1, MAX_GROUPS), max(MIN_CLOUD_SHARE * sizes.sum(), MIN_ROWS)
    if view.columns is None or most < 2 or len(cloud) < least:
        return None
    picks = rng.permutation(cloud)[:MAX_ROWS]
    rows, weights = _without_skew(view.columns[picks]), frozen(view.sample.weights[picks], float)
    if not rows.size:
        return None
    cuts = _cuts(rows, weights, most, rng)
    if max(separation for separation, _ in cuts.values()) < LEAST_NEEDED:
        return None
    copula = _Copula(rows)
    chance = [
        max(separation for separation, _ in _cuts(copula.draw(rng), weights, most, rng).values())
        for _ in range(REFERENCES)
    ]
    bar = float(max(LEAST_NEEDED, np.mean(chance) + REFERENCE_DEVIATIONS * np.std(chance, ddof=1)))
    given = Sample(frozen(view.sample.rows[picks], view.sample.rows.dtype), weights)
    for k in range(most, 1, -1):
        separation, labels = cuts[k]
        if separation < bar:
            continue
        # The fit is made in the given units, where it must be able to follow the groups.
        fitted = Partition(given, group_means(given, labels), STEPS)
        if overlap(labels, fitted.labels, weights, k)[1].mean() > MIN_JACCARD:
            every, numbers = first.labels.copy(), np.r_[sizes.argmax(), first.k + np.arange(k - 1)]
            every[cloud] = numbers[Partition(view.sample, fitted.centers).labels[cloud]]
            refused = Boundary(cuts[k + 1][0], bar) if k < most else None
            return Groups(every, Boundary(separation, bar), refused, rescaled=True)
    return None


def _without_skew(rows: np.ndarray) -> np.ndarray:
    """The columns that vary, each standardised after the power that makes it most nearly normal."""
    low, middle, high = np.quantile(rows := rows.astype(float), [0.05, 0.5, 0.95], axis=0)
    varies = high > low
    units = (rows - middle)[:, varies] / (high - low)[varies] * (2 * ndtri(0.95))
    signs, logs = np.sign(units), np.log1p(np.abs(units).clip(max=10 * MAX_DEVIATIONS))
    best, slope = np.full(units.shape[1], -np.inf), (signs * logs).mean(axis=0)
    for power in POWERS:
        exponents = 1 + (power - 1) * signs + 1e-9  # never 0, where the limit is the logarithm
        values = signs * np.expm1(exponents * logs) / exponents
        values = (values - values.mean(axis=0)) / (spread := values.std(axis=0))
        better = (likelihood := (power - 1) * slope - np.log(spread)) > best
        units[:, better], best[better] = values[:, better], likelihood[better]
    return units.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)


def _cuts(
    rows: np.ndarray, weights: np.ndarray, most: int, rng: np.random.Generator
) -> dict[int, tuple[float, np.ndarray]]:
    """For each k from 2, the weakest separation of the k-means clusters, and their labels."""
    sample, cuts = leading_components(Sample(rows, weights)), {}
    for k in range(2, most + 1):
        starts = (Partition(sample, sample.plus_plus(k, rng), STEPS) for _ in range(STARTS))
        labels = min(starts, key=lambda found: found.cost).labels
        cuts[k] = weakest_separation(sample, labels), labels
    return cuts


class _Copula:
    """A Gaussian copula: the values of each column, ordered as in one correlated normal cloud."""

    def __init__(self, rows: np.ndarray) -> None:
        self.ordered = np.sort(rows, axis=0)
        scores = ndtri((rows.argsort(axis=0).argsort(axis=0) + 0.5) / len(rows))
        self.factor = np.linalg.qr(scores, mode="r")

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        normal = rng.standard_normal((len(self.ordered), len(self.factor))) @ self.factor
        rows = np.empty_like(self.ordered)
        np.put_along_axis(rows, normal.argsort(axis=0), self.ordered, axis=0)
        return rows
