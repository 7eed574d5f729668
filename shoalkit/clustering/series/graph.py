"""Clustering the subclusters: cuts of their neighbour graph, or average linkage.

Series of one kind form an elongated, curved group as their features drift in time. Spectral
clustering follows such groups, while distances to a centre, or between all members, do not.
"""

import numpy as np
from scipy.linalg import eigh, qr, svd

from shoalkit.clustering.series.subclusters import Subclusters, agglomerate

# The values are empirical. `python -m benchmarks series quality` measures their effect.
MAX_NEIGHBOURS = 15  # edges from each prototype
MIN_GROUP_SERIES = 5  # the fewest series that can be a cluster, if far from the rest
# The share of a node's usual degree that is spread over all nodes (regularised spectral
# clustering). It keeps the graph connected, so that one outlier does not become a cluster.
REGULARIZATION = 0.01
# A cluster of n series has CUT_PRIOR / n added to its conductance, since a few series
# may have no outward edges by chance.
CUT_PRIOR = 0.3
# One group cut in parts has a separation of about 1. By chance, n generated random walks reach up
# to about MIN_SEPARATION + CHANCE / n, and far more when cut in two: into rising and falling ones.
MIN_SEPARATION, CHANCE, CHANCE_IN_TWO = 1.8, 45, 400
MAX_CHANCE = 9  # as CUT_PRIOR bounds the separation of a few series


class Graph:
    """`distances` are the squared ones between prototypes; `most` is the most clusters wanted."""

    def __init__(
        self, found: Subclusters, distances: np.ndarray, edges: np.ndarray, most: int
    ) -> None:
        self.found, self.distances, self.edges = found, distances, edges
        n = len(found)
        self.degrees = self.edges.sum(axis=1)
        scale = self.degrees**-0.5
        wanted = [max(n - most - 1, 0), n - 1]
        values, vectors = eigh(self.edges * np.outer(scale, scale), subset_by_index=wanted)
        self.values, self.vectors = 1 - values[::-1], vectors[:, ::-1]

    def cut(self, k: int) -> np.ndarray:
        """Spectral clustering, started from a pivoted QR so that it needs no random restarts."""
        points = self.vectors[:, :k]
        pivots = qr(points.T, mode="r", pivoting=True)[1][:k]
        left, _, right = svd(points[pivots].T)
        labels = (points @ left @ right).argmax(axis=1)
        labels[pivots] = np.arange(k)
        points = points / np.linalg.norm(points, axis=1, keepdims=True)
        for _ in range(30):
            members = np.eye(k)[labels]
            centers = members.T @ points / members.sum(axis=0)[:, None]
            moved = (np.square(centers).sum(axis=1) - 2 * points @ centers.T).argmin(axis=1)
            if (moved == labels).all() or len(np.unique(moved)) < k:
                break
            labels = moved
        return labels

    def average_linkage(self, k: int) -> np.ndarray:
        """By the root mean square distance between members, which the summaries give."""
        lengths = np.sqrt(1 - self.found.scatter)
        squares = 2 - np.outer(lengths, lengths) * (2 - self.distances)
        return agglomerate(np.sqrt(np.maximum(squares, 0)), self.found.counts, k, ward=False)

    def conductances(self, labels: np.ndarray) -> np.ndarray:
        """The share of each cluster's edge weight that leads to other clusters."""
        outward = (self.edges * (labels[:, None] != labels)).sum(axis=1)
        return np.bincount(labels, outward) / np.bincount(labels, self.degrees)

    def modularity(self, labels: np.ndarray) -> float:
        """The share of edge weight inside clusters, less the share that chance would put there."""
        shares = np.bincount(labels, self.degrees) / self.degrees.sum()
        return float(shares @ (1 - self.conductances(labels) - shares))

    def clear_separation(self, k: int) -> float:
        """The separation of k clusters that chance seldom gives."""
        chance = (CHANCE if k > 2 else CHANCE_IN_TWO) / self.found.counts.sum()
        return MIN_SEPARATION + min(chance, MAX_CHANCE)

    def separation(self, labels: np.ndarray) -> float:
        """Eigenvalue k + 1 of the normalised Laplacian, over the highest of k conductances.

        By Cheeger's inequality, it is high if these k clusters cut few edges and any k + 1 must
        cut many.
        """
        labels = np.unique(labels, return_inverse=True)[1]
        k = labels.max() + 1
        cuts = self.conductances(labels) + CUT_PRIOR / np.bincount(labels, self.found.counts)
        return float(self.values[k] / cuts.max()) if 1 < k < len(self.values) else 0.0


def edge_weights(
    counts: np.ndarray, scatter: np.ndarray, distances: np.ndarray, k: int
) -> np.ndarray:
    """Edge weights exp(-d^2 / (s_i s_j)) between neighbours, with a local scale s for each node.

    `k` is the fewest clusters wanted, as small clusters need fewer neighbours.
    """
    n = len(counts)
    neighbours = min(max(n // (2 * max(k, 2)), 2), MAX_NEIGHBOURS, n - 1)
    if n == 1:
        return np.ones((1, 1))
    order = np.argsort(distances - np.eye(n), axis=1, kind="stable")[:, : neighbours + 1]
    near = np.take_along_axis(distances, order, axis=1)
    # s^2 is the squared distance to the last neighbour. In a small, distant group that neighbour
    # lies in another group, so s^2 is capped at twice the squared distance that encloses
    # MIN_GROUP_SERIES series, though not below the median over all nodes.
    enough = (counts[order].cumsum(axis=1) < min(MIN_GROUP_SERIES, neighbours + 1)).sum(axis=1)
    own = np.maximum(near[np.arange(n), enough], scatter)
    scales = np.sqrt(np.minimum(near[:, -1], np.maximum(2 * own, np.median(near[:, -1]))) + 1e-6)
    edges = np.zeros((n, n))
    weights = np.exp(-near / (scales[:, None] * scales[order]))
    np.put_along_axis(edges, order[:, 1:], weights[:, 1:], axis=1)
    edges = (edges + edges.T) / 2
    # Self-loops stand for edges among a subcluster's members, and top up a low degree.
    usual = neighbours / np.e
    inner = np.clip(usual - edges.sum(axis=1), 0, (counts - 1) / np.e)
    everywhere = np.exp(-distances / (distances.mean() + 1e-6)) * (1 - np.eye(n))
    everywhere = (everywhere + 1e-9) * REGULARIZATION * usual / everywhere.sum(axis=1).mean()
    return edges + np.diag(inner) + everywhere
