"""How far two clusterings of the same weighted rows agree."""

from typing import Any

import numpy as np
from scipy.sparse import coo_array

from shoalkit.clustering.base.assignment import assign
from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.population import SAME_COST, Population

MAX_RIVAL_EXCESS = 0.005  # of the objective, within which a finalist counts as equally good
MAX_RIVAL_ARI = 0.8  # above this, two finalists tell the same story
RIVAL_ROWS, RIVAL_ROWS_PER_CLUSTER, MAX_RIVALS = 1000, 20, 3  # which keep the check nearly free


def overlap(
    ours: np.ndarray, theirs: np.ndarray, weights: np.ndarray, k: int
) -> tuple[float, np.ndarray]:
    """The adjusted Rand index, and each of our k clusters' best Jaccard index (NaN if empty).

    Pairs are counted by weight, as in a population that the rows stand for.
    """
    table = coo_array((weights / weights.sum(), (ours, theirs)), (k, theirs.max() + 1))
    table.sum_duplicates()
    lines, columns, shared = table.sum(axis=1), table.sum(axis=0), table.data
    jaccard = np.full(k, np.nan)
    np.fmax.at(jaccard, table.row, shared / (lines[table.row] + columns[table.col] - shared))
    a, b = lines @ lines, columns @ columns
    room = (a + b) / 2 - a * b
    return float((shared @ shared - a * b) / room) if room > 1e-12 else 1.0, jaccard


def rival(sample: Sample, population: Population) -> dict[str, Any] | None:
    """The member that is about as good as the best and least like it, if it is unlike it."""
    costs, k = population.costs, population.centers.shape[1]
    best, *others = np.argsort(costs, kind="stable")
    excess = costs / max(costs[best], 1e-300) - 1
    close = [i for i in others if SAME_COST < excess[i] <= MAX_RIVAL_EXCESS][:MAX_RIVALS]
    if not close:
        return None
    stride = max(len(sample) // max(RIVAL_ROWS, RIVAL_ROWS_PER_CLUSTER * k), 1)
    few = Sample.of(
        sample.rows, sample.weights[::stride], sample.frame, np.arange(0, len(sample), stride)
    )
    ours, *theirs = (assign(few.rows, few.frame, population.centers[i]) for i in (best, *close))
    ari, i = min(
        (overlap(ours.labels, other.labels, few.weights, k)[0], i)
        for other, i in zip(theirs, close, strict=True)
    )
    return {"ari": ari, "excess": float(excess[i])} if ari < MAX_RIVAL_ARI else None
