"""From subclusters to clusters: the metric, the number of clusters, and the cut."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from shoalkit.clustering.selection.result import KChoice
from shoalkit.clustering.series.blend import Neighbours
from shoalkit.clustering.series.choice import MOST_CLUSTERS, Scores, choose_k, search_metrics
from shoalkit.clustering.series.update import extend, revise


@dataclass
class History:
    """What an update has to respect."""

    counts: np.ndarray  # of earlier series, as (subcluster, cluster)
    provisional: bool  # whether the model may not have met all of its n_clusters shapes yet
    long: bool  # whether there are enough earlier series for their clusters to stand


@dataclass
class Partition:
    clusters: np.ndarray  # of each subcluster
    weights: dict[str, float]  # of the metrics
    choice: KChoice | None  # with automatic k
    overlapping: bool  # whether automatic k found groups, but no gaps between them


@dataclass
class Partitioner:
    """`bounds` are the fewest and the most clusters allowed, and are equal for a given k."""

    bounds: tuple[int, int | None]
    automatic: bool  # whether k is to be chosen
    automatic_metric: bool
    linkage: str
    rng: np.random.Generator

    def __call__(
        self, neighbours: Neighbours, weights: dict[str, float] | None, history: History | None
    ) -> Partition:
        """Without `weights`, they are chosen."""
        found, (low, high), automatic = neighbours.found, self.bounds, self.automatic
        earlier = history.counts.shape[1] if history else 0
        least = max(low, earlier)
        most = high if automatic and high else max(MOST_CLUSTERS, 2 * least)
        widest = max(most, least) if automatic or history else low
        tried = most if automatic and high else min(most, int(found.counts.sum()) // 2)
        natural, scores, overlapping = low, Scores(), False
        # Overlapping groups have no one right number, so updates would keep raising it.
        if searched := automatic and self.automatic_metric and earlier <= 1:
            natural, scores, overlapping = search_metrics(neighbours, low, tried, self.rng)
            natural = min(natural, len(found))
            weights = None
        weights = weights or neighbours.choose_weights(max(natural, least))
        graph = None
        if (automatic or history) and not searched:
            graph = neighbours.graph(weights, low, widest)
            natural, scores = choose_k(
                graph, low if automatic else 1, tried, automatic and self.automatic_metric
            )
            natural = min(natural, len(found))
        # Small groups need a graph with fewer neighbours.
        if not graph or (automatic and natural > 2):
            graph = neighbours.graph(weights, natural, widest)
        cut = graph.cut if self.linkage == "graph" else graph.average_linkage
        if low > len(found):
            message = (
                f"only {len(found)} of the {low} clusters are real: "
                "the series form no more subclusters at this threshold"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=6)
        if history:
            kept, k = extend(graph, history.counts, natural, most, history.provisional)
            settled = k > earlier or (history.long and not history.provisional)
            k = max(k, natural if automatic else low)
            clusters = revise(graph, cut(min(k, len(found))), kept, settled)
        else:  # numbered from the largest
            clusters = cut(min(natural, len(found)))
            clusters = np.argsort(np.argsort(-np.bincount(clusters, found.counts)))[clusters]
        choice = KChoice(natural, scores, low < natural == most) if automatic else None
        return Partition(clusters, weights, choice, overlapping)
