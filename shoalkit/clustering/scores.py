"""How good a clustering is, at a cost that grows no faster than the data."""

import warnings
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial.distance import cdist
from scipy.special import entr

from shoalkit.clustering.base.assignment import LENGTHS, MASS, SIZE, SQUARES, nearest_labels
from shoalkit.clustering.base.first_pass import dense_sample
from shoalkit.clustering.contingency import contingency
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.errors import InputError
from shoalkit.runtime.data.blocks import frozen

SILHOUETTE_ROWS = 32  # their distances to a sample stay in the cache


def internal(
    totals: np.ndarray, frame: Frame, centers: np.ndarray, mean: np.ndarray, sample: np.ndarray
) -> dict[str, float | None]:
    """The scores that need no known classes, from a tally of all rows and a uniform sample."""
    scale, sample = frame.scale / frame.unit, dense_sample(sample)
    found = dict.fromkeys(("calinski_harabasz", "davies_bouldin", "silhouette"))
    try:
        found["calinski_harabasz"] = calinski_harabasz(totals, centers * scale, mean * scale)
        found["davies_bouldin"] = davies_bouldin(totals, centers * scale)
        labels = nearest_labels(frame, centers, frozen(sample, sample.dtype))
        found["silhouette"] = silhouette(frame.enter(sample), labels)
    except Exception as error:  # which is no reason to lose the fit
        warnings.warn(f"some scores could not be worked out: {error!r}", stacklevel=2)
    return found


def calinski_harabasz(totals: np.ndarray, centers: np.ndarray, mean: np.ndarray) -> float | None:
    """From a tally; centres and mean are in the tally's units."""
    k, n, within = (
        np.count_nonzero(totals[:, MASS]),
        totals[:, SIZE].sum(),
        totals[:, SQUARES].sum(),
    )
    between = totals[:, MASS] @ ((centers - mean) ** 2).sum(axis=1)
    return float(between / (k - 1) / (within / (n - k))) if 1 < k < n and within else None


def davies_bouldin(totals: np.ndarray, centers: np.ndarray) -> float | None:
    filled = totals[:, MASS] > 0
    if filled.sum() < 2:
        return None
    centers, radius = centers[filled], totals[filled, LENGTHS] / totals[filled, MASS]
    worst = []
    for j, center in enumerate(centers):  # a line at a time, as k can be in the thousands
        apart = cdist(center[None], centers)[0]
        worst.append(((radius + radius[j]) / np.where(apart > 0, apart, np.inf)).max())
    return float(np.mean(worst))


def silhouette(rows: np.ndarray, labels: np.ndarray) -> float | None:
    """The mean silhouette of a uniform sample.

    Importing scikit-learn's would take a quarter of a small command's time.
    """
    order = np.argsort(labels, kind="stable")
    _, starts, labels, sizes = np.unique(labels[order], True, True, True)
    if not 1 < len(sizes) < len(labels):
        return None
    rows, total = rows[order].astype(np.float64), 0.0
    # With these two more columns, one product gives |x|^2 - 2 x.y + |y|^2.
    norms, ones = np.square(rows).sum(axis=1), np.ones(len(rows))
    left, right = np.c_[-2 * rows, norms, ones], np.c_[rows, ones, norms].T.copy()
    for at in range(0, len(rows), SILHOUETTE_ROWS):
        own = labels[part := slice(at, at + SILHOUETTE_ROWS)]
        lines, squares = np.arange(len(own)), left[part] @ right
        squares[lines, lines + at] = 0
        sums = np.add.reduceat(np.sqrt(np.abs(squares, out=squares), out=squares), starts, axis=1)
        inside = sums[lines, own] / np.maximum(sizes[own] - 1, 1)
        sums[lines, own] = np.inf
        outside = (sums / sizes).min(axis=1)
        each = (outside - inside) / np.maximum(np.maximum(inside, outside), 1e-300)
        total += each[sizes[own] > 1].sum()
    return float(total / len(rows))


def agreement(labels: Any, truth: Any) -> dict[str, float]:
    """Score clusters against known classes.

    Parameters
    ----------
    labels : array-like of int, shape (n_samples,)
        Each row's cluster. Rows labelled -1 are left out. May be lazy.
    truth : array-like of shape (n_samples,)
        Each row's class, of any type. Rows without one are left out. May be lazy.

    Returns
    -------
    scores : dict
        "accuracy" under the best one-to-one matching, "f_measure" (each class's best F1, weighted
        by class size), the adjusted Rand index "ari" [1]_, and the normalised mutual information
        "nmi".

    References
    ----------
    .. [1] Hubert and Arabie, "Comparing partitions", Journal of Classification 2, 1985.

    Examples
    --------
    >>> from shoalkit import agreement
    >>> agreement([0, 0, 1, 1], ["b", "b", "a", "b"])["accuracy"]
    0.75
    """
    return agreement_of(contingency(labels, truth).tables[0])


def agreement_of(table: sparse.csr_array) -> dict[str, float]:
    """From the rows counted by cluster and class."""
    if not table.nnz:
        raise InputError("no row has both a cluster and a known class")
    table = table[np.diff(table.indptr) > 0]
    clusters, classes = table.sum(axis=1).astype(float), table.sum(axis=0).astype(float)
    n, both, joint, best_f1 = clusters.sum(), 0.0, 0.0, np.zeros(len(classes))
    for size, (columns, counts) in zip(clusters, _lines(table), strict=True):
        best_f1[columns] = np.maximum(best_f1[columns], 2 * counts / (size + classes[columns]))
        both, joint = both + _pairs(counts), joint + entr(counts / n).sum()

    ours, theirs = _pairs(clusters), _pairs(classes)
    chance = ours * theirs / max(_pairs(n), 1)
    room = (ours + theirs) / 2 - chance
    apart = entr(clusters / n).sum() + entr(classes / n).sum()
    return {
        "accuracy": float(_matched(table) / n),
        "f_measure": float(best_f1 @ classes / n),
        "ari": float((both - chance) / room) if room else 1.0,
        "nmi": float(max(0, 2 - 2 * joint / apart)) if apart else 1.0,
    }


def _pairs(counts: Any) -> float:
    return float(np.sum(counts * (counts - 1.0) / 2))


def _lines(table: sparse.csr_array) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each line's columns and counts. A line at a time, temporaries stay small."""
    for start, stop in pairwise(table.indptr):
        yield table.indices[start:stop], table.data[start:stop]


def _matched(table: sparse.csr_array) -> float:
    """The most rows that a one-to-one pairing of clusters and classes can get right."""
    table = table.T.tocsr() if table.shape[0] > table.shape[1] else table
    (k, width), partners, worth = table.shape, [], []
    for j, (columns, counts) in enumerate(_lines(table)):
        # The other lines can take k - 1 partners, so one of a line's k best is always free.
        best = np.argsort(counts)[-k:]
        # SciPy pairs every line and takes 0 for no edge, so each gets a spare, and all gain 1.
        partners.append(np.append(columns[best], width + j).astype(np.int32))
        worth.append(np.append(counts[best], 0) + 1.0)
    starts = np.cumsum([0, *map(len, worth)], dtype=np.int32)
    graph = sparse.csr_array((np.concatenate(worth), np.concatenate(partners), starts))
    graph.sort_indices()
    return graph[min_weight_full_bipartite_matching(graph, maximize=True)].sum() - k
