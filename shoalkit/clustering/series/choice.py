"""How many clusters there are. Two kinds of evidence count, as neither sees every group.

*Separation* finds long, bent clouds with few links between them, but needs some dozens of series
in each. *Contrast* finds compact groups of any size.
"""

from typing import Any

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from shoalkit.clustering.series.graph import Graph

MOST_CLUSTERS = 40  # that are tried, unless `k_range` is given
SEPARATE, PLAIN = 1.8, 2.5  # cutting up one cloud gives about 1
CONTRAST = 0.3  # cutting up one cloud gives about 0


def choose_k(graph: Graph, low: int, high: int) -> tuple[int, list[dict[str, Any]]]:
    """The most groups for which there is clear evidence, and the scores of each k."""
    tried = range(max(low, 2), min(high, len(graph.values) - 1) + 1)
    if not tried:
        return low, []
    # Members of one subcluster are as far apart as its scatter says.
    scatter = graph.found.scatter
    apart = np.sqrt(graph.distances + np.add.outer(scatter, scatter))
    tree = linkage(squareform(apart, checks=False), "average")
    separations = {k: graph.separation(graph.cut(k)) for k in tried}
    contrasts = {
        k: _contrast(apart, graph.found.counts, fcluster(tree, k, "maxclust")) for k in tried
    }
    best = max(tried, key=separations.__getitem__)
    # A modest score counts only if no other k stands out, and it does not just trail the last.
    chosen = max(
        (
            k
            for k, score in separations.items()
            if score >= PLAIN
            or score >= max(SEPARATE, separations[best] / 2, 0.8 * separations.get(k - 1, 0))
        ),
        default=best if low > 1 else 1,
    )
    compact = max(tried, key=contrasts.__getitem__)
    if contrasts[compact] >= max(CONTRAST, contrasts.get(chosen, 0) + CONTRAST / 3):
        chosen = max(chosen, compact) if separations[best] >= SEPARATE else compact
    rows = [{"k": k, "separation": separations[k], "contrast": contrasts[k]} for k in tried]
    return chosen, rows


def _contrast(apart: np.ndarray, counts: np.ndarray, labels: np.ndarray) -> float:
    """A silhouette against the nearest series of another cluster. A lone series scores 0."""
    same = labels[:, None] == labels
    mates = same @ counts - 1
    inside = ((apart * same) @ counts - apart.diagonal()) / np.maximum(mates, 1)
    outside = np.where(same, 2, apart).min(axis=1)
    each = (outside - inside) / np.maximum(np.maximum(inside, outside), 1e-9)
    return float(np.average(each * (mates > 0), weights=counts))
