"""Updating the clusters after a batch, so that existing clusters keep their numbers."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components

from shoalkit.clustering.series.graph import MIN_SEPARATION, Graph
from shoalkit.clustering.series.subclusters import Compressor, Subclusters

# The values are empirical. `python -m benchmarks series quality` measures their effect.
# A group is a new shape if its share of earlier series is below this times their overall share.
MAX_EARLIER_RATIO = 0.05
# A subcluster is novel if its squared distance to the nearest earlier one exceeds this times
# the usual squared distance between earlier neighbours.
MIN_NOVELTY = 1.5
MIN_NEW_SERIES = 3  # the fewest series that open a cluster
# A fresh partition replaces a settled one if its total conductance is below this times the old.
MAX_CUT_RATIO = 0.7


def absorb(
    compressor: Compressor, earlier: Subclusters, clusters: np.ndarray, batch: Subclusters
) -> tuple[Subclusters, np.ndarray]:
    """All subclusters, and how many earlier series of each cluster they hold.

    Ward merging alone would dissolve a small cluster, or a few series of a new shape, into a
    long history. So subclusters of different clusters, and novel ones, are not merged.
    """
    both, n, k = earlier + batch, len(earlier), clusters.max() + 1
    nearest = (both.squared_distances()[:, :n] + 4 * np.eye(len(both), n)).min(axis=1)
    usual = np.median(np.minimum(nearest[:n], 1) + earlier.scatter)
    sides = np.append(clusters, np.where(nearest[n:] > MIN_NOVELTY * usual, k, -1))
    found, labels = compressor.join(both, sides)
    history = np.zeros((len(found), k))
    np.add.at(history, (labels[:n], clusters), earlier.counts)
    return found, history


def extend(
    graph: Graph, earlier: np.ndarray, natural: int, most: int, provisional: bool
) -> tuple[np.ndarray, int]:
    """The present clusters spread over all subclusters, with one more for each new shape.

    `earlier` counts each subcluster's series from before the batch by their cluster, and `natural`
    is the number of clearly separate groups. Gives each subcluster's cluster, and their number.
    """
    k, old = earlier.shape[1], earlier.sum(axis=1)
    known = np.flatnonzero(old)
    kept = earlier[known[graph.distances[:, known].argmin(axis=1)]].argmax(axis=1)
    opened, number = kept.copy(), k
    for group in _new_shapes(graph, old, natural):
        if number < most and (opened[group] < k).all():
            opened[group], number = number, number + 1
    # The first batches of a stream may have split one shape only to reach the number asked for.
    if not provisional or graph.separation(opened) >= MIN_SEPARATION:
        return opened, number
    return kept, k


def _new_shapes(graph: Graph, old: np.ndarray, natural: int) -> Iterator[np.ndarray]:
    """Masks of new shapes: spectral clusters with few earlier series, then distant components."""
    counts, distances, known = graph.found.counts, graph.distances, old > 0
    groups = graph.cut(natural)
    expected = np.bincount(groups, counts) * old.sum() / counts.sum()
    for group in np.flatnonzero(np.bincount(groups, old) < MAX_EARLIER_RATIO * expected):
        if counts[groups == group].sum() >= MIN_NEW_SERIES:
            yield groups == group
    to_known = np.sort(distances[:, known], axis=1)
    usual = max(
        np.quantile(to_known[known, :3][:, -1], 0.9), np.median(graph.found.scatter[known]) / 2
    )
    gaps = np.where(to_known[:, 0] > MIN_NOVELTY * usual, to_known[:, 0], 0)
    groups = connected_components(2 * distances < np.minimum.outer(gaps, gaps))[1]
    for group in np.flatnonzero(np.bincount(groups, counts * (gaps > 0)) >= MIN_NEW_SERIES):
        yield groups == group


def revise(graph: Graph, fresh: np.ndarray, kept: np.ndarray, settled: bool) -> np.ndarray:
    """The `fresh` partition under the numbers that fit best, or else `kept`.

    Settled clusters give way only to a finer or clearly better partition that merges none of them.
    """
    k = fresh.max() + 1
    shared = np.zeros((k, max(k, kept.max() + 1)))
    np.add.at(shared, (fresh, kept), graph.found.counts)
    if settled and shared[:, : kept.max() + 1].any(axis=0).all():
        successors = shared[:, : kept.max() + 1].argmax(axis=0)
        better = graph.conductances(fresh).sum() < MAX_CUT_RATIO * graph.conductances(kept).sum()
        if not (better or k > len(successors)) or len(set(successors)) < len(successors):
            return kept
    return linear_sum_assignment(shared[:, :k], maximize=True)[1][fresh]
