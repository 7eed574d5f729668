"""Choosing the number of series clusters from three scores, since each misses some groups.

*Separation* (`Graph.separation`) finds elongated groups with few graph edges between them, but
needs some dozens of series in each. *Contrast*, a silhouette, finds compact groups of any size.
*Modularity* counts groups that overlap, but would also cut up series that have no groups.
"""

from typing import Any

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from shoalkit.clustering.series.blend import CONVOLUTION, Neighbours
from shoalkit.clustering.series.graph import MIN_SEPARATION, Graph
from shoalkit.clustering.series.surrogates import clumped

MOST_CLUSTERS = 40  # the highest k tried, unless `k_range` is given
# Empirical margins above the scores of one group cut in parts: separation about 1, contrast
# about 0. `python -m benchmarks series quality` measures their effect.
CLEAR_SEPARATION = 2.5
MIN_CONTRAST, CLEAR_CONTRAST = 0.3, 0.4
# Convolution features of white noise reach a separation that is higher by about this than DTW's.
CONVOLUTION_MARGIN = 2
# If one cluster holds more of the series, the gaps only set small groups apart from the main part,
# which may have overlapping groups of its own.
MAX_MAIN_SHARE = 0.75

Scores = list[dict[str, Any]]


def search_metrics(
    neighbours: Neighbours, low: int, high: int, rng: np.random.Generator
) -> tuple[int, Scores, bool]:
    """k under the automatic metric, the scores of each k, and whether the groups overlap."""
    graph = neighbours.graph({"dtw": 1.0}, low, max(low, high))
    k, scores = _with_gaps(graph, low, high, of_cuts=True)
    if not scores:
        return k, scores, False
    if not (gaps := _clear(graph, scores, k)):
        convolved = neighbours.graph({CONVOLUTION: 1.0}, low, high)
        other, others = _with_gaps(convolved, low, high, of_cuts=True)
        best = max(row["separation"] for row in others)
        if gaps := best >= convolved.clear_separation(2) + CONVOLUTION_MARGIN:
            graph, k, scores = convolved, other, others
    found = neighbours.found
    if not gaps and not clumped(found.exemplars, rng):
        return (k if low > 1 else 1), scores, False
    if gaps or _contrast_at(scores, k) >= MIN_CONTRAST:
        sizes = np.bincount(labels := graph.cut(k), found.counts)
        main = found.exemplars[labels == sizes.argmax()]
        if sizes.max() <= MAX_MAIN_SHARE * sizes.sum() or not clumped(main, rng):
            return k, scores, False
    both = neighbours.graph({"dtw": 0.5, CONVOLUTION: 0.5}, low, high)
    scores = [row | {"modularity": both.modularity(both.cut(row["k"]))} for row in scores]
    best_k = max(scores, key=lambda row: row["modularity"])["k"]
    return (k, scores, False) if gaps and best_k <= k else (best_k, scores, True)


def choose_k(graph: Graph, low: int, high: int, strict: bool) -> tuple[int, Scores]:
    """k under one given metric, and the scores of each k. `strict` asks for clear evidence."""
    k, scores = _with_gaps(graph, low, high, of_cuts=strict)
    return low if strict and scores and not _clear(graph, scores, k) else k, scores


def _clear(graph: Graph, scores: Scores, k: int) -> bool:
    """Whether the scores are beyond what a few random walks reach by chance."""
    separate = any(row["separation"] >= graph.clear_separation(row["k"]) for row in scores)
    return separate or _contrast_at(scores, k) >= CLEAR_CONTRAST


def _contrast_at(scores: Scores, k: int) -> float:
    return next((row["contrast"] for row in scores if row["k"] == k), 0)


def _with_gaps(graph: Graph, low: int, high: int, of_cuts: bool) -> tuple[int, Scores]:
    """The most groups with gaps between them, and the scores of each k.

    Contrast is that of the graph's cuts with `of_cuts`, and else that of average linkage, which
    also counts a single odd series as a group.
    """
    tried = range(max(low, 2), min(high, len(graph.values) - 1) + 1)
    if not tried:
        return low, []
    # The mean squared distance between members of two subclusters: that between the prototypes
    # plus both variances.
    scatter = graph.found.scatter
    distances = np.sqrt(graph.distances + np.add.outer(scatter, scatter))
    cuts = {k: graph.cut(k) for k in tried}
    separations = {k: graph.separation(labels) for k, labels in cuts.items()}
    if not of_cuts:
        tree = linkage(squareform(distances, checks=False), "average")
        cuts = {k: fcluster(tree, k, "maxclust") for k in tried}
    contrasts = {k: _contrast(distances, graph.found.counts, cut) for k, cut in cuts.items()}
    best = max(tried, key=separations.__getitem__)
    # A score below CLEAR_SEPARATION must also reach half of the best, and 80% of that at k - 1.
    chosen = max(
        (
            k
            for k, score in separations.items()
            if score >= CLEAR_SEPARATION
            or score >= max(MIN_SEPARATION, separations[best] / 2, 0.8 * separations.get(k - 1, 0))
        ),
        default=best if low > 1 else 1,
    )
    compact = max(tried, key=contrasts.__getitem__)
    if contrasts[compact] >= max(MIN_CONTRAST, contrasts.get(chosen, 0) + MIN_CONTRAST / 3):
        chosen = max(chosen, compact) if separations[best] >= MIN_SEPARATION else compact
    rows = [{"k": k, "separation": separations[k], "contrast": contrasts[k]} for k in tried]
    return chosen, rows


def _contrast(distances: np.ndarray, counts: np.ndarray, labels: np.ndarray) -> float:
    """The mean silhouette, with b the distance to the nearest series of another cluster.

    A cluster of one series scores 0.
    """
    same = labels[:, None] == labels
    mates = same @ counts - 1
    inside = ((distances * same) @ counts - distances.diagonal()) / np.maximum(mates, 1)
    outside = np.where(same, 2, distances).min(axis=1)
    each = (outside - inside) / np.maximum(np.maximum(inside, outside), 1e-9)
    return float(np.average(each * (mates > 0), weights=counts))
