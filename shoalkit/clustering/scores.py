"""How good a clustering is, at a cost that grows no faster than the data."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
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
    labels = nearest_labels(frame, centers, frozen(sample, sample.dtype))
    return {
        "calinski_harabasz": calinski_harabasz(totals, centers * scale, mean * scale),
        "davies_bouldin": davies_bouldin(totals, centers * scale),
        "silhouette": silhouette(frame.enter(sample), labels),
    }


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
    table = _contingency(labels, truth).astype(np.float64)
    clusters, classes, n = table.sum(axis=1), table.sum(axis=0), table.sum()
    f1 = 2 * table / np.add.outer(clusters, classes)

    both, ours, theirs, pairs = ((c * (c - 1) / 2).sum() for c in (table, clusters, classes, n))
    chance = ours * theirs / max(pairs, 1)
    room = (ours + theirs) / 2 - chance
    apart = entropy(clusters) + entropy(classes)
    return {
        "accuracy": float(table[linear_sum_assignment(table, maximize=True)].sum() / n),
        "f_measure": float(f1.max(axis=0) @ classes / n),
        "ari": float((both - chance) / room) if room else 1.0,
        "nmi": float(max(0, 2 - 2 * entropy(table.ravel()) / apart)) if apart else 1.0,
    }


def _contingency(labels: Any, truth: Any) -> np.ndarray:
    """Rows counted by cluster and class."""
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
    return counts.groupby(level=[0, 1], sort=False).sum().unstack(fill_value=0).to_numpy()


def _count_pairs(labels: np.ndarray, truth: np.ndarray) -> pd.Series:
    pairs = pd.DataFrame({"cluster": labels, "class": truth})
    return pairs[labels >= 0].value_counts(sort=False)
