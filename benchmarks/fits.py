"""Whole k-means fits by shoalkit and its peers, each at its defaults and labelling every row."""

import warnings
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.common import timed

WARM_ROWS, WARM_CLUSTERS = 40_000, 512


def ours(effort, X, k, seed):
    from shoalkit import KMeans

    model = KMeans(k, effort=effort, random_state=seed).fit(X)
    return model.cluster_centers_, model.labels_


def scikit_learn(X, k, seed):
    from sklearn.cluster import KMeans

    model = KMeans(k, random_state=seed).fit(X)
    return model.cluster_centers_, model.labels_


def faiss(X, k, seed):
    from faiss import Kmeans

    # The second setting only silences a warning.
    model = Kmeans(X.shape[1], k, seed=seed, min_points_per_centroid=1)
    model.train(X)
    return model.centroids, model.assign(X)[1]


def superkmeans(X, k, seed):
    from superkmeans import SuperKMeans

    model = SuperKMeans(k, X.shape[1], seed=seed)
    centers = model.train(X)
    return centers, model.assign(X, centers)


PEERS = {"scikit-learn": scikit_learn, "faiss": faiss, "SuperKMeans": superkmeans}


class Figures(NamedTuple):
    seconds: float
    objective: float

    def against(self, peer):
        """How many times as fast as the peer, and the objective's excess over the peer's."""
        return f"{peer.seconds / self.seconds:.3g}, {self.objective / peer.objective - 1:+.3%}"


def labelled_objective(X, centers, labels):
    """The sum of squares in float64. A label that is not the nearest could only raise it."""
    centers, parts = np.asarray(centers, np.float64), range(0, len(X), 4096)
    return sum(np.square(X[i : i + 4096] - centers[labels[i : i + 4096]]).sum() for i in parts)


def measure(fit, X, k, seeds):
    """After one small fit to warm up: the median time and the mean objective over the seeds."""
    with warnings.catch_warnings(action="ignore"):
        fit(X[:WARM_ROWS], min(k, WARM_CLUSTERS), 0)
    runs = [timed(partial(fit, X, k, seed)) for seed in range(seeds)]
    objectives = [labelled_objective(X, *found) for _, found in runs]
    return Figures(float(np.median([seconds for seconds, _ in runs])), np.mean(objectives))


def add_options(parser, peers):
    parser.add_argument("--efforts", nargs="+", type=float, default=[0, 1])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=peers)
    parser.add_argument("--seeds", type=int, default=3, help="for shoalkit and each peer alike")


def columns(options):
    peers = [(f"{peer} (s)", f"{peer} / ours, objective") for peer in options.peers]
    return ["data", "rows x columns", "k", "effort", "ours (s)", *sum(peers, ())]


def compare(name, X, k, options):
    """A line of the table for each effort."""
    found = [measure(partial(ours, effort), X, k, options.seeds) for effort in options.efforts]
    # Peers come last: their threads spin for a while after a call.
    peers = [measure(PEERS[peer], X, k, options.seeds) for peer in options.peers]
    for effort, own in zip(options.efforts, found, strict=True):
        cells = [cell for peer in peers for cell in (peer.seconds, own.against(peer))]
        yield name, f"{len(X):,} x {X.shape[1]:,}", f"{k:,}", f"{effort:g}", own.seconds, *cells
