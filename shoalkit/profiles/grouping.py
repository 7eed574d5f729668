"""Grouping ranks by their severities.

The estimator's choice of k is free of scale. Severities share one unit, though, in which small
differences are jitter: that knowledge is added here, before the fit and after it.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from shoalkit import FuzzyCMeans, KMeans
from shoalkit.profiles.imputation import Gaps, Totals, blocks, evened, renumbered
from shoalkit.progress import stage

FUZZIFIER = 1.5  # at most: with 2, many faint members pull a lone rank's centre away from it
PIECES = 96  # clusters from which the kinds of rank are put together
SEARCH_RANKS = 4096
BLUR = 0.25  # of the resolution
JITTER = 0.1  # of a severity
FEW_GROUPS = 4
OVERLAP = 1.7  # of two groups' summed spreads; the halves of one normal cloud lie 1.3 apart
MEMBERS = 256  # of a group, on which its spread is measured
ODD_GAP, ODD_SPREADS = 2.5, 6  # what parts odd ranks from their group, in resolutions and spreads
LEAST_CROWD = 6  # ranks, below which a spread, and so k, cannot be estimated
MOST_ODD = 3  # more sets of odd ranks than this are noise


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
    m = min(FUZZIFIER, 1 + 2 / len(columns))
    settings = {"m": m, "standardize": False, "feature_weights": None} | settings
    search = FuzzyCMeans(**settings)
    automatic = search.n_clusters == "auto" and not search.k_range
    if automatic and spread.max() < resolution:
        labels = np.zeros(len(rows), np.intp)
    elif automatic and len(rows) < LEAST_CROWD:
        labels = _join_alike(rows, np.arange(len(rows)), ODD_GAP * resolution)
    else:
        if gappy and not rows.all():
            with stage("Looking for missed findings"), evened(rows, resolution):
                gaps = _fill_gaps(rows, resolution, _pieces(rows, search))
        noise = max(resolution, 2 * np.sqrt(gaps.variance) if gaps else 0)
        labels = _search(rows, BLUR * noise * automatic, search)
        if automatic:
            labels = _join_alike(rows, labels, resolution)
            labels = _part_odd(rows, labels, resolution, gappy)
    totals = Totals.of(rows, labels)
    centers = totals.mean[np.argsort(-totals.sizes[:, 0], kind="stable")]
    with stage("Memberships"):
        # One step only: left to settle, a small group's centre drifts into a large group.
        for _ in range(2):
            start = {"n_clusters": len(centers), "k_range": None, "init": centers, "max_iter": 1}
            final = FuzzyCMeans(**settings | start).fit(rows)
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


def _pieces(rows: np.ndarray, search: Any) -> np.ndarray:
    """Labels of a quick cut into far more clusters than there are groups."""
    shared = {name: getattr(search, name) for name in ("random_state", "n_jobs", "memory_limit")}
    cutter = KMeans(min(PIECES, len(rows)), init="k-means++", max_iter=5, **shared)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # repeated rows
        return renumbered(cutter.fit(rows).labels_)


def _fill_gaps(rows: np.ndarray, resolution: float, pieces: np.ndarray) -> Gaps:
    gaps = Gaps.learn(rows, pieces, resolution)
    kinds = Totals.of(rows, gaps.kinds(rows, pieces))
    gaps.fill(rows, kinds.level * kinds.usual, kinds.sizes[:, 0])
    return gaps


def _search(rows: np.ndarray, blur: float, search: Any) -> np.ndarray:
    """Labels from a fit to a blurred copy, of a large run's sample if need be.

    Unblurred, exact zeros and repeated rows look infinitely precise to the choice of k.
    """
    rng, picks, weights = np.random.default_rng(0), np.arange(len(rows)), None
    if len(rows) > SEARCH_RANKS:
        # Half is shared equally between the pieces, which keeps small groups in the sample.
        pieces = _pieces(rows, search)
        sizes = np.bincount(pieces)
        chance = (SEARCH_RANKS / 2 * (1 / len(rows) + 1 / (len(sizes) * sizes))).clip(max=1)[pieces]
        picks = np.flatnonzero(rng.random(len(rows)) < chance)
        weights = 1 / chance[picks]
    sample = rows[picks]
    sample += blur * rng.standard_normal(sample.shape, sample.dtype)
    return renumbered(search.fit(sample, sample_weight=weights).predict(rows))


def _join_alike(rows: np.ndarray, labels: np.ndarray, resolution: float) -> np.ndarray:
    """Join the groups that differ by jitter alone, or that run into each other.

    A tool that rounds severities leaves many small sets of equal ranks. Beyond the square root of
    the number of ranks, therefore, groups stay apart only if they are very different.
    """
    totals, labels = Totals.of(rows, labels), labels.copy()
    centers, sizes = totals.mean, totals.sizes[:, 0]

    def some(group: int) -> np.ndarray:
        return rows[np.flatnonzero(labels == group)[:: 1 + sizes[group] // MEMBERS]]

    def apart(a: int) -> np.ndarray:
        """How far each group is from this one, where less than 1 is too near."""
        ways, ratios = centers - centers[a], np.full(len(sizes), np.inf)
        least = np.maximum(resolution, JITTER * np.maximum(centers, centers[a]))
        for b in np.flatnonzero(sizes):
            spread = OVERLAP * ((members[a] @ ways[b]).std() + (members[b] @ ways[b]).std())
            ratios[b] = np.abs(ways[b] / least[b]).max()
            if ways[b] @ ways[b] < spread:
                ratios[b] = min(ratios[b], ways[b] @ ways[b] / spread)
        ratios[a] = np.inf
        return ratios

    members = [some(group) for group in range(len(sizes))]
    table = np.array([apart(group) for group in range(len(sizes))])
    most = max(FEW_GROUPS, np.sqrt(len(rows)))
    while table.min() < (1 if np.count_nonzero(sizes) <= most else 0.9 / JITTER):
        a, b = divmod(int(table.argmin()), len(sizes))
        centers[a] = np.average(centers[[a, b]], axis=0, weights=sizes[[a, b]])
        sizes[a], sizes[b], labels[labels == b] = sizes[a] + sizes[b], 0, a
        members[a], table[b], table[:, b] = some(a), np.inf, np.inf
        table[a] = table[:, a] = apart(a)
    return renumbered(labels)


def _part_odd(rows: np.ndarray, labels: np.ndarray, resolution: float, gappy: bool) -> np.ndarray:
    """Give a group to the ranks that a wide gap in one bottleneck parts from their own.

    To a likelihood, one rank among many is worth little. To an engineer it is often the cause.
    """
    before, labels = labels, labels.copy()
    for group in range(labels.max() + 1):
        members = np.flatnonzero(labels == group)
        for column in rows.T:
            values = column[members]
            if len(values) < LEAST_CROWD or np.ptp(values) < ODD_GAP * resolution:
                continue
            ordered = np.sort(values)
            cut = int(np.diff(ordered).argmax()) + 1
            high = 2 * cut >= len(values)  # whether the fewer ranks are those above the gap
            rest, gap = ordered[:cut] if high else ordered[cut:], ordered[cut] - ordered[cut - 1]
            least = max(ODD_GAP * resolution, ODD_SPREADS * rest.std(), 2 * JITTER * ordered[cut])
            if gap >= least and (high or not gappy or ordered[cut - 1] > BLUR * resolution):
                odd = (values >= ordered[cut]) == high
                labels[members[odd]], members = labels.max() + 1, members[~odd]
    return labels if labels.max() - before.max() <= MOST_ODD else before
