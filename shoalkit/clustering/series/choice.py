"""Choosing the number of series clusters from two scores, since each misses some groups.

*Separation* (`Graph.separation`) finds elongated groups with few graph edges between them, but
needs some dozens of series in each. *Contrast*, a silhouette, finds compact groups of any size.
"""

from typing import Any

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from shoalkit.clustering.series.graph import Graph

MOST_CLUSTERS = 40  # the highest k tried, unless `k_range` is given
# Empirical margins above the scores of one group cut in parts: separation about 1, contrast
# about 0. `python -m benchmarks series quality` measures their effect.
MIN_SEPARATION, CLEAR_SEPARATION = 1.8, 2.5
MIN_CONTRAST = 0.3


def choose_k(graph: Graph, low: int, high: int) -> tuple[int, list[dict[str, Any]]]:
    """The most groups for which there is clear evidence, and the scores of each k."""
    tried = range(max(low, 2), min(high, len(graph.values) - 1) + 1)
    if not tried:
        return low, []
    # The mean squared distance between members of two subclusters: that between the prototypes
    # plus both variances.
    scatter = graph.found.scatter
    distances = np.sqrt(graph.distances + np.add.outer(scatter, scatter))
    tree = linkage(squareform(distances, checks=False), "average")
    separations = {k: graph.separation(graph.cut(k)) for k in tried}
    contrasts = {
        k: _contrast(distances, graph.found.counts, fcluster(tree, k, "maxclust")) for k in tried
    }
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
