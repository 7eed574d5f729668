"""Labelling series by their nearest prototype, and measuring them against their cluster's shape."""

from collections.abc import Iterator

import numpy as np

from shoalkit.clustering.series.blend import CONVOLUTION, Blend
from shoalkit.clustering.series.gaps import Normalizer, averaged
from shoalkit.clustering.series.subclusters import Subclusters, products, products_with, unit
from shoalkit.kernels import elastic
from shoalkit.kernels.series import table_of

MAX_BATCH_VALUES = 2**19  # normalised at once: 2 MB
MAX_BATCH_PAIRS = 2**20  # of a series and a prototype, whose convolution distances are held: 4 MB


class Matcher:
    """Gives series the cluster of their nearest prototype.

    `shapes` are the clusters', in z-scores, and `step` times of a row are averaged into one.
    """

    def __init__(
        self,
        blend: Blend,
        found: Subclusters,
        clusters: np.ndarray,
        shapes: np.ndarray,
        *,
        step: int = 1,
        missing: str = "skip",
        ragged: bool = False,
    ) -> None:
        self.blend, self.metric, self.clusters = blend, blend.aligned, clusters
        self.shapes, self.step, self.missing = shapes, step, missing
        prototypes = unit(found.means)
        self.table, self.coarse = table_of(prototypes), self.metric.coarse(prototypes)
        if blend.convolutions:
            self.features = table_of(blend.convolutions(found.exemplars))
        # Convolutions would see a gap that was filled from a mean as unusually smooth.
        donors = found.exemplars if blend.convolutions else prototypes
        self.normalizer = Normalizer.with_donors(donors, self.metric.channels, ragged)
        # A series outside its best correlated prototype's radius is compared with all prototypes,
        # not just a shortlist. radius^2 = 2 * scatter + min(2 * gap^2, 1), where gap is the
        # distance to the nearest other prototype. Correlation is 1 - distance^2 / 2.
        neighbour = (products(prototypes) - 2 * np.eye(len(found))).max(axis=1)
        self.min_corr = np.maximum(1 - found.scatter - 2 * (1 - neighbour), 0.5 - found.scatter)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        labels = np.full(len(rows), -1, np.int32)
        for places, _, found in self._batches(rows):
            labels[places] = found
        return labels

    def measure(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Labels, aligned distances to the clusters' shapes, and the distortion."""
        labels, squares = np.full(len(rows), -1, np.int32), np.full(len(rows), np.nan)
        models = self.metric.coarse(self.normalizer(self.shapes)[1])
        shapes, distortion = self.shapes.astype(np.float32), 0.0
        for places, series, found in self._batches(rows):
            labels[places], coarse = found, self.metric.coarse(series)
            for j in np.unique(found):
                squares[places[found == j]] = self.metric.to_one(coarse[found == j], models[j])
            errors = self.metric.z_scores(series) - shapes[found]
            distortion += float(np.square(errors).sum(axis=1).sum(dtype=np.float64))
        return labels, np.sqrt(squares), distortion * self.step

    def own_distances(self, radii: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Each row's distance, outlier score and label."""
        labels, distances, _ = self.measure(rows)
        scores = outlier_scores(distances, radii[labels])
        return np.stack([distances, scores, labels], axis=1).astype(rows.dtype)

    def _batches(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The places of some usable rows, those as unit series, and their labels."""
        size = max(MAX_BATCH_VALUES // self.table.shape[1], 1)
        if self.blend.convolutions:
            size = min(size, MAX_BATCH_PAIRS // len(self.clusters))
        for at in range(0, len(rows), size):
            batch = rows[at : at + size]
            usable, series, _ = self.normalizer(averaged(batch, self.step, self.metric.channels))
            if self.missing == "error":
                complete = ~np.isnan(batch).any(axis=1)
                usable, series = usable & complete, series[complete[usable]]
            yield at + np.flatnonzero(usable), series, self.clusters[self._nearest(series)]

    def _nearest(self, series: np.ndarray) -> np.ndarray:
        blend, added = self.blend, np.empty((0, 0), np.float32)
        if blend.convolutions:
            alike = products_with(blend.convolutions(series), self.features, len(self.clusters))
            if (weight := blend.weights[CONVOLUTION]) == 1:
                return alike.argmax(axis=1)
            added = (1 - alike) * np.float32(2 * blend.scale * weight / (1 - weight))
        nearest = np.empty(len(series), np.intp)
        elastic.nearest_prototypes(
            series, self.table, self.clusters, self.min_corr, self.metric.coarse(series),
            self.coarse, added, *self.metric.arguments(self.coarse.shape[1]), nearest,
        )  # fmt: skip
        return nearest


def outlier_scores(distances: np.ndarray, radii: np.ndarray) -> np.ndarray:
    # A cluster of copies has a radius of float32 rounding, or of 0.
    return distances / np.maximum(radii, 1e-3)
