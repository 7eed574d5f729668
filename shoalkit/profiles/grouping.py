"""Grouping ranks by their severities.

The estimator's choice of k does not depend on scale, so it would report differences of any size.
Here, differences below the resolution are masked with noise before the fit and merged after it.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from shoalkit import FuzzyCMeans, KMeans
from shoalkit.profiles.imputation import Gaps, Totals, blocks, evened, renumbered
from shoalkit.progress import stage

# The values are empirical. `python -m benchmarks profiles quality` measures their effect. The
# resolution is the smallest difference in severity that counts as real.
MAX_M = 1.5  # with m = 2, many low memberships pull a single rank's centre away from it
MICROCLUSTERS = 96  # k for a first, rough k-means: far more than any run has groups
MAX_SEARCH_RANKS = 4096  # larger runs choose k on a sample of this size
DITHER_RESOLUTIONS = 0.25  # the standard deviation of the noise added while k is chosen
JITTER = 0.1  # severities that differ by less than this share count as equal
MIN_GROUP_LIMIT = 4  # more than max(this, sqrt(ranks)) groups must be very different to stay apart
# Groups are joined if their means are closer than this times the sum of their standard deviations
# along the line between them. The two halves of one normal distribution give 1.3.
MIN_SEPARATION = 1.7
MAX_SPREAD_RANKS = 256  # a group's standard deviation is measured on at most this many ranks
# Ranks are outliers if, in one bottleneck, the gap to the rest of their group is at least ODD_GAP
# resolutions and OUTLIER_DEVIATIONS standard deviations of that rest.
ODD_GAP, OUTLIER_DEVIATIONS = 2.5, 6
MAX_OUTLIER_GROUPS = 3  # more are taken for heavy-tailed noise, and none is split off
MIN_RANKS = 6  # fewer ranks give no estimate of a standard deviation, or of k


@dataclass
class Grouping:
    estimator: Any  # fitted to the `columns`, with their gaps filled
    columns: np.ndarray
    membership: np.ndarray
    gaps: Gaps | None


def group_ranks(
    values: np.ndarray, resolution: float, *, gappy: bool, settings: dict[str, Any]
) -> Grouping:
    """Groups in order of size. `settings` are the estimator's."""
    spread = values.max(axis=0) - values.min(axis=0)
    columns = np.flatnonzero(spread >= min(resolution, spread.max()))
    rows, gaps = take(values, columns), None
    m = min(MAX_M, 1 + 2 / len(columns))
    settings = {"m": m, "standardize": False, "feature_weights": None} | settings
    search = FuzzyCMeans(**settings)
    automatic = search.n_clusters == "auto" and not search.k_range
    if automatic and spread.max() < resolution:
        labels = np.zeros(len(rows), np.intp)
    elif automatic and len(rows) < MIN_RANKS:
        labels = _join_alike(rows, np.arange(len(rows)), ODD_GAP * resolution)
    else:
        if gappy and not rows.all():
            with stage("Looking for missed findings"), evened(rows, resolution):
                gaps = _fill_gaps(rows, resolution, _microclusters(rows, search))
        noise = max(resolution, 2 * np.sqrt(gaps.variance) if gaps else 0)
        labels = _search(rows, DITHER_RESOLUTIONS * noise * automatic, search)
        if automatic:
            joined = _join_alike(rows, labels, resolution)
            labels = _split_outliers(rows, joined, resolution, gappy)
            labels = _keep_outliers_apart(rows, labels, joined.max() + 1, settings)
    totals = Totals.of(rows, labels)
    centers = totals.mean[np.argsort(-totals.sizes[:, 0], kind="stable")]
    with stage("Memberships"):
        for _ in range(2):
            final = _one_step(rows, centers, settings)
            order = np.argsort(-final.sizes_, kind="stable")[: np.count_nonzero(final.sizes_)]
            if np.array_equal(order, np.arange(len(centers))):
                break
            centers = centers[order]
        return Grouping(final, columns, final.predict_proba(rows), gaps)


def take(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """A copy in row order. `ndarray.take` would first copy the whole of a column-major matrix."""
    rows = np.empty((len(values), len(columns)), values.dtype)
    for block in blocks(values):
        rows[block] = values[block][:, columns]
    return rows


def _one_step(rows: np.ndarray, centers: np.ndarray, settings: dict[str, Any]) -> Any:
    """One fuzzy c-means step. With more, a small group's centre would drift into a large group."""
    start = {"n_clusters": len(centers), "k_range": None, "init": centers, "max_iter": 1}
    return FuzzyCMeans(**settings | start).fit(rows)


def _microclusters(rows: np.ndarray, search: Any) -> np.ndarray:
    """Labels from a rough k-means with far more clusters than there are groups."""
    shared = {name: getattr(search, name) for name in ("random_state", "n_jobs", "memory_limit")}
    model = KMeans(min(MICROCLUSTERS, len(rows)), init="k-means++", max_iter=5, **shared)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # repeated rows
        return renumbered(model.fit(rows).labels_)


def _fill_gaps(rows: np.ndarray, resolution: float, micro: np.ndarray) -> Gaps:
    gaps = Gaps.learn(rows, micro, resolution)
    classes = Totals.of(rows, gaps.classes(rows, micro))
    gaps.fill(rows, classes.level * classes.usual, classes.sizes[:, 0])
    return gaps


def _search(rows: np.ndarray, dither: float, search: Any) -> np.ndarray:
    """Labels from a fit to the rows, or a sample of them, with normal noise added.

    Without the noise, repeated rows have no variance, and each set of them becomes a cluster.
    """
    rng, picks, weights = np.random.default_rng(0), np.arange(len(rows)), None
    if len(rows) > MAX_SEARCH_RANKS:
        # Half of the sample is uniform, and half stratified by microcluster to keep small groups.
        micro = _microclusters(rows, search)
        sizes = np.bincount(micro)
        chance = (MAX_SEARCH_RANKS / 2 * (1 / len(rows) + 1 / (len(sizes) * sizes))).clip(max=1)[
            micro
        ]
        picks = np.flatnonzero(rng.random(len(rows)) < chance)
        weights = 1 / chance[picks]
    sample = rows[picks]
    sample += dither * rng.standard_normal(sample.shape, sample.dtype)
    return renumbered(search.fit(sample, sample_weight=weights).predict(rows))


def _join_alike(rows: np.ndarray, labels: np.ndarray, resolution: float) -> np.ndarray:
    """Join the groups that differ by jitter alone, or that overlap.

    A tool that rounds severities leaves many small sets of equal ranks. Beyond the square root of
    the number of ranks, therefore, groups stay apart only if they are very different.
    """
    totals, labels = Totals.of(rows, labels), labels.copy()
    centers, sizes = totals.mean, totals.sizes[:, 0]

    def sample_of(group: int) -> np.ndarray:
        return rows[np.flatnonzero(labels == group)[:: 1 + sizes[group] // MAX_SPREAD_RANKS]]

    def separations(a: int) -> np.ndarray:
        """Each group's distance from `a`, over the least distance that keeps them apart."""
        offsets, ratios = centers - centers[a], np.full(len(sizes), np.inf)
        least = np.maximum(resolution, JITTER * np.maximum(centers, centers[a]))
        for b in np.flatnonzero(sizes):
            spread = MIN_SEPARATION * (
                (members[a] @ offsets[b]).std() + (members[b] @ offsets[b]).std()
            )
            ratios[b] = np.abs(offsets[b] / least[b]).max()
            if offsets[b] @ offsets[b] < spread:
                ratios[b] = min(ratios[b], offsets[b] @ offsets[b] / spread)
        ratios[a] = np.inf
        return ratios

    members = [sample_of(group) for group in range(len(sizes))]
    table = np.array([separations(group) for group in range(len(sizes))])
    most = max(MIN_GROUP_LIMIT, np.sqrt(len(rows)))
    while table.min() < (1 if np.count_nonzero(sizes) <= most else 0.9 / JITTER):
        a, b = divmod(int(table.argmin()), len(sizes))
        centers[a] = np.average(centers[[a, b]], axis=0, weights=sizes[[a, b]])
        sizes[a], sizes[b], labels[labels == b] = sizes[a] + sizes[b], 0, a
        members[a], table[b], table[:, b] = sample_of(a), np.inf, np.inf
        table[a] = table[:, a] = separations(a)
    return renumbered(labels)


def _split_outliers(
    rows: np.ndarray, labels: np.ndarray, resolution: float, gappy: bool
) -> np.ndarray:
    """Make a new group of ranks that lie beyond a wide gap in one bottleneck.

    One rank among many adds too little likelihood to raise k, yet it often causes the slowdown.
    """
    before, labels = labels, labels.copy()
    for group in range(labels.max() + 1):
        members = np.flatnonzero(labels == group)
        for column in rows.T:
            values = column[members]
            if len(values) < MIN_RANKS or np.ptp(values) < ODD_GAP * resolution:
                continue
            ordered = np.sort(values)
            cut = int(np.diff(ordered).argmax()) + 1
            high = 2 * cut >= len(values)  # whether the fewer ranks are those above the gap
            rest, gap = ordered[:cut] if high else ordered[cut:], ordered[cut] - ordered[cut - 1]
            least = max(
                ODD_GAP * resolution, OUTLIER_DEVIATIONS * rest.std(), 2 * JITTER * ordered[cut]
            )
            if gap >= least and (
                high or not gappy or ordered[cut - 1] > DITHER_RESOLUTIONS * resolution
            ):
                outlying = (values >= ordered[cut]) == high
                labels[members[outlying]], members = labels.max() + 1, members[~outlying]
    return labels if labels.max() - before.max() <= MAX_OUTLIER_GROUPS else before


def _keep_outliers_apart(
    rows: np.ndarray, labels: np.ndarray, first_outlier: int, settings: dict[str, Any]
) -> np.ndarray:
    """Make a new group of the ranks that an outlier's centre would draw from a wide group."""
    if labels.max() < first_outlier:
        return labels
    nearest = _one_step(rows, Totals.of(rows, labels).mean, settings).labels_
    ordinary, labels = labels < first_outlier, labels.copy()
    for outlier in range(first_outlier, labels.max() + 1):
        drawn = ordinary & (nearest == outlier)
        if drawn.sum() >= MIN_RANKS:
            labels[drawn] = labels.max() + 1
    return renumbered(labels)
