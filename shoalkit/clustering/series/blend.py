"""The metric of a model: one that aligns series, convolution features, or a blend of the two."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from shoalkit.clustering.series.convolution import Convolutions
from shoalkit.clustering.series.graph import Graph, edge_weights
from shoalkit.clustering.series.metrics import METRICS, Metric
from shoalkit.clustering.series.subclusters import Subclusters, products, unit

CONVOLUTION = "convolution"
NAMES = ["auto", *METRICS, CONVOLUTION]
MIN_WEIGHT = 0.1  # a metric with less changes few labels, and is not worth its time


@dataclass(frozen=True)
class Blend:
    """Its squared distance is the weighted sum of its metrics' squared distances."""

    weights: dict[str, float]  # by the metrics' names; they sum to 1
    aligned: Metric  # gives the clusters' shapes, even if it has no weight
    convolutions: Convolutions | None = None
    scale: float = 1.0  # puts squared distances between convolution features in those of `aligned`

    def with_weights(self, weights: dict[str, float]) -> Self:
        convolutions = self.convolutions if CONVOLUTION in weights else None
        return replace(self, weights=weights, convolutions=convolutions)


class Neighbours:
    """Graphs of the subclusters under any weights. Each metric is measured once, if needed."""

    def __init__(self, found: Subclusters, blend: Blend, n_jobs: int | None) -> None:
        self.found, self.blend = found, blend
        self.aligned = blend.aligned.pairs(unit(found.means), n_jobs)
        self._convolved: np.ndarray | None = None
        self._latest: tuple[tuple, Graph] | None = None

    def graph(self, weights: dict[str, float], k: int, most: int) -> Graph:
        """For `k` to `most` clusters.

        Each metric picks its own neighbours, and the edges are blended. Neighbours under the
        blended distance gave clearly worse clusters.
        """
        found, key = self.found, (*weights.items(), k, most)
        if self._latest and self._latest[0] == key:  # as when the weights were just chosen
            return self._latest[1]
        distances, edges = np.zeros((2, len(found), len(found)))
        for name, weight in weights.items():
            own = self.convolved() if name == CONVOLUTION else self.aligned
            scatter = found.scatter * (name != CONVOLUTION)  # an exemplar is a single series
            distances += weight * own
            edges += weight * edge_weights(found.counts, scatter, own, k)
        self._latest = key, Graph(found, distances, edges, most)
        return self._latest[1]

    def convolved(self) -> np.ndarray:
        if self._convolved is None:
            blend, exemplars = self.blend, self.found.exemplars
            convolutions = blend.convolutions or Convolutions.fit(exemplars, blend.aligned.channels)
            squares = np.maximum(2 - 2 * products(convolutions(exemplars)), 0)
            np.fill_diagonal(squares, 0)
            if not blend.convolutions:
                scale = float((self.aligned.mean() + 1e-9) / (squares.mean() + 1e-9))
                self.blend = replace(blend, convolutions=convolutions, scale=scale)
            self._convolved = squares * self.blend.scale
        return self._convolved

    def choose_weights(self, k: int) -> dict[str, float]:
        """DTW alone if it parts k clusters clearly, else both by their squared separations."""
        if not 1 < k < len(self.found):
            return {"dtw": 1.0}
        graph = self.graph({"dtw": 1.0}, k, k)
        if (warped := graph.separation(graph.cut(k))) >= graph.clear_separation(k):
            return {"dtw": 1.0}
        graph = self.graph({CONVOLUTION: 1.0}, k, k)
        convolved = graph.separation(graph.cut(k))
        share = round(convolved**2 / max(convolved**2 + warped**2, 1e-12), 2)
        if MIN_WEIGHT <= share <= 1 - MIN_WEIGHT:
            return {"dtw": round(1 - share, 2), CONVOLUTION: share}
        return {CONVOLUTION if share > MIN_WEIGHT else "dtw": 1.0}
