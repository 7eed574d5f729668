"""How good a clustering is, at a cost that grows no faster than the data."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from sklearn import config_context
from sklearn.metrics import silhouette_score

from shoalkit.clustering.base.assignment import LENGTHS, MASS, SIZE, SQUARES, nearest_labels
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.errors import InputError
from shoalkit.runtime.data.blocks import frozen

COUNT_ROWS = 2**20  # labels counted at once


def internal(
    totals: np.ndarray, frame: Frame, centers: np.ndarray, mean: np.ndarray, sample: np.ndarray
) -> dict[str, float | None]:
    """The scores that need no known classes, from a tally of all rows and a uniform sample."""
    scale = frame.scale / frame.unit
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
    """The mean silhouette of a uniform sample."""
    if not 1 < len(np.unique(labels)) < len(labels):
        return None
    with config_context(working_memory=16):
        return float(silhouette_score(rows, labels))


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
    table = _contingency(labels, truth)
    counts, clusters, classes, n = table.data, table.sum(axis=1), table.sum(axis=0), table.sum()
    best_f1 = np.zeros(len(classes))
    np.maximum.at(best_f1, table.col, 2 * counts / (clusters[table.row] + classes[table.col]))

    both, ours, theirs, pairs = ((c * (c - 1) / 2).sum() for c in (counts, clusters, classes, n))
    chance = ours * theirs / max(pairs, 1)
    room = (ours + theirs) / 2 - chance
    apart = entropy(clusters) + entropy(classes)
    return {
        "accuracy": float(_matched(table) / n),
        "f_measure": float(best_f1 @ classes / n),
        "ari": float((both - chance) / room) if room else 1.0,
        "nmi": float(max(0, 2 - 2 * entropy(counts) / apart)) if apart else 1.0,
    }


def _matched(table: sparse.coo_array) -> float:
    """The most rows that a one-to-one pairing of clusters and classes can get right."""
    table = table.T if table.shape[0] > table.shape[1] else table
    # SciPy pairs every line of the table, and takes 0 for no edge. So each line gets a spare
    # partner that is worth 1, and real pairs are worth their count plus 1.
    real = sparse.coo_array((table.data + 1, table.coords), table.shape)
    graph = sparse.hstack([real, sparse.eye_array(table.shape[0])], format="csr")
    graph.indices, graph.indptr = graph.indices.astype(np.int32), graph.indptr.astype(np.int32)
    return graph[min_weight_full_bipartite_matching(graph, maximize=True)].sum() - table.shape[0]


def _contingency(labels: Any, truth: Any) -> sparse.coo_array:
    """Rows counted by cluster and class. Only the pairs that occur take room."""
    import dask
    import dask.array

    def flat(values: Any) -> Any:
        values = values.data if hasattr(values, "dims") else values
        lazy = isinstance(values, dask.array.Array)
        if lazy and np.isnan(values.size):
            values = values.copy().compute_chunk_sizes()
        return (values if lazy else np.asarray(values)).ravel()

    labels, truth = flat(labels), flat(truth)
    if len(labels) != len(truth):
        raise InputError(f"there are {len(labels):,} labels but {len(truth):,} known classes")
    spans = [slice(at, at + COUNT_ROWS) for at in range(0, len(labels), COUNT_ROWS)]
    lazy = dask.is_dask_collection(labels) or dask.is_dask_collection(truth)
    count = dask.delayed(_count_pairs) if lazy else _count_pairs
    counts = pd.concat(dask.compute(*[count(labels[span], truth[span]) for span in spans]))
    if counts.empty:
        raise InputError("no row has both a cluster and a known class")
    places = tuple(pd.factorize(codes)[0] for codes in counts.index.codes)
    table = sparse.coo_array((counts.to_numpy(np.float64), places))
    table.sum_duplicates()
    return table


def _count_pairs(labels: np.ndarray, truth: np.ndarray) -> pd.Series:
    pairs = pd.DataFrame({"cluster": labels, "class": truth})
    return pairs[labels >= 0].value_counts(sort=False)
