"""Clustering the subclusters: cuts of their neighbour graph, or average linkage.

The series of one kind form a long, bent cloud as their features drift in time. Cutting where few
neighbours cross follows such clouds; distances to a centre, or between all members, do not.
"""

import numpy as np
from scipy.linalg import eigh, qr, svd

from shoalkit.clustering.series.subclusters import Subclusters, agglomerate

NEIGHBOURS = 15
FEW = 5  # series that can be a group of their own, if far from the rest
LEAK = 0.01  # the share of links spread over all nodes, so that lone outliers are no clusters
DOUBT = 0.3  # added to a cluster's leak, over its size: a few series may lack links by chance


class Graph:
    """`distances` are the squared ones between prototypes; `k` is the fewest clusters wanted."""

    def __init__(self, found: Subclusters, distances: np.ndarray, k: int, most: int) -> None:
        self.found, self.distances = found, distances
        n = len(found)
        self.links = _links(found, distances, min(max(n // (2 * max(k, 2)), 2), NEIGHBOURS, n - 1))
        self.degrees = self.links.sum(axis=1)
        scale = self.degrees**-0.5
        wanted = [max(n - most - 1, 0), n - 1]
        values, vectors = eigh(self.links * np.outer(scale, scale), subset_by_index=wanted)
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

    def leaks(self, labels: np.ndarray) -> np.ndarray:
        """The share of each cluster's links that leave it."""
        outward = (self.links * (labels[:, None] != labels)).sum(axis=1)
        return np.bincount(labels, outward) / np.bincount(labels, self.degrees)

    def separation(self, labels: np.ndarray) -> float:
        """The least that a further cut must leak (the next eigenvalue), over the worst leak now."""
        labels = np.unique(labels, return_inverse=True)[1]
        k = labels.max() + 1
        leaks = self.leaks(labels) + DOUBT / np.bincount(labels, self.found.counts)
        return float(self.values[k] / leaks.max()) if 1 < k < len(self.values) else 0.0


def _links(found: Subclusters, distances: np.ndarray, neighbours: int) -> np.ndarray:
    """Symmetric weights that fall with distance, on the scale of each node's surroundings."""
    n = len(found)
    if n == 1:
        return np.ones((1, 1))
    order = np.argsort(distances - np.eye(n), axis=1, kind="stable")[:, : neighbours + 1]
    near = np.take_along_axis(distances, order, axis=1)
    # A far group with too few prototypes to fill its neighbourhood must not take its scale from
    # the other groups: its own first few series set a limit.
    enough = (found.counts[order].cumsum(axis=1) < min(FEW, neighbours + 1)).sum(axis=1)
    own = np.maximum(near[np.arange(n), enough], found.scatter)
    scales = np.sqrt(np.minimum(near[:, -1], np.maximum(2 * own, np.median(near[:, -1]))) + 1e-6)
    links = np.zeros((n, n))
    weights = np.exp(-near / (scales[:, None] * scales[order]))
    np.put_along_axis(links, order[:, 1:], weights[:, 1:], axis=1)
    links = (links + links.T) / 2
    # Links that such a group lacks are those among the members of each subcluster.
    usual = neighbours / np.e
    inner = np.clip(usual - links.sum(axis=1), 0, (found.counts - 1) / np.e)
    everywhere = np.exp(-distances / (distances.mean() + 1e-6)) * (1 - np.eye(n))
    everywhere = (everywhere + 1e-9) * LEAK * usual / everywhere.sum(axis=1).mean()
    return links + np.diag(inner) + everywhere
