"""New clusters after a batch, numbered so that what users know of the old ones stays true."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components

from shoalkit.clustering.series.choice import SEPARATE
from shoalkit.clustering.series.graph import Graph
from shoalkit.clustering.series.subclusters import Compressor, Subclusters

NEW_SHARE = 0.05  # a group with less than this part of its due of earlier series is a new shape
STRANGE = 1.5  # how much further than usual a new shape is from all earlier ones, squared
FEWEST = 3  # series that make a new shape
BETTER = 0.7  # a fresh partition replaces a settled one if it leaks less than this share


def absorb(
    compressor: Compressor, earlier: Subclusters, clusters: np.ndarray, batch: Subclusters
) -> tuple[Subclusters, np.ndarray]:
    """All subclusters, and how many earlier series of each cluster they hold.

    Next to a long history, a small cluster or a few series of a new shape cost little to merge
    away, so they are kept apart.
    """
    both, n, k = earlier + batch, len(earlier), clusters.max() + 1
    nearest = (both.apart()[:, :n] + 4 * np.eye(len(both), n)).min(axis=1)
    usual = np.median(np.minimum(nearest[:n], 1) + earlier.scatter)
    sides = np.append(clusters, np.where(nearest[n:] > STRANGE * usual, k, -1))
    found, homes = compressor.join(both, sides)
    history = np.zeros((len(found), k))
    np.add.at(history, (homes[:n], clusters), earlier.counts)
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
    if not provisional or graph.separation(opened) >= SEPARATE:
        return opened, number
    return kept, k


def _new_shapes(graph: Graph, old: np.ndarray, natural: int) -> Iterator[np.ndarray]:
    """Masks of groups that earlier series hardly have a part in: large clouds, then islands."""
    counts, distances, known = graph.found.counts, graph.distances, old > 0
    groups = graph.cut(natural)
    due = np.bincount(groups, counts) * old.sum() / counts.sum()
    for group in np.flatnonzero(np.bincount(groups, old) < NEW_SHARE * due):
        if counts[groups == group].sum() >= FEWEST:
            yield groups == group
    to_known = np.sort(distances[:, known], axis=1)
    usual = max(
        np.quantile(to_known[known, :3][:, -1], 0.9), np.median(graph.found.scatter[known]) / 2
    )
    gaps = np.where(to_known[:, 0] > STRANGE * usual, to_known[:, 0], 0)
    groups = connected_components(2 * distances < np.minimum.outer(gaps, gaps))[1]
    for group in np.flatnonzero(np.bincount(groups, counts * (gaps > 0)) >= FEWEST):
        yield groups == group


def revise(graph: Graph, fresh: np.ndarray, kept: np.ndarray, settled: bool) -> np.ndarray:
    """The `fresh` partition under the numbers that fit best, or else `kept`.

    Settled clusters give way only to a finer or clearly better partition that merges none of them.
    """
    k = fresh.max() + 1
    shared = np.zeros((k, max(k, kept.max() + 1)))
    np.add.at(shared, (fresh, kept), graph.found.counts)
    if settled and shared[:, : kept.max() + 1].any(axis=0).all():
        heirs = shared[:, : kept.max() + 1].argmax(axis=0)
        better = k > len(heirs) or graph.leaks(fresh).sum() < BETTER * graph.leaks(kept).sum()
        if not better or len(set(heirs)) < len(heirs):
            return kept
    return linear_sum_assignment(shared[:, :k], maximize=True)[1][fresh]
