"""The three metrics, as they are used on prototypes: all pairs, the nearest, and alignment."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import fftconvolve

from shoalkit.clustering.series.gaps import Normalizer
from shoalkit.clustering.series.subclusters import Subclusters, products, unit
from shoalkit.kernels import elastic
from shoalkit.kernels.series import table_of
from shoalkit.runtime.tasks import Tasks

METRICS = {"dtw": elastic.DTW, "shape": elastic.SHAPE, "euclidean": elastic.EUCLIDEAN}
# Added for each DTW step off the diagonal, in units of the series' variance (amerced DTW).
# Without it, noise is warped to fit and peaks at different hours match. The value was chosen on
# the UCR and generated sets that docs/benchmarks/series.md lists.
WARP_PENALTY = 0.2
# Round numbers that bound time and memory.
MAX_ELASTIC_LENGTH = 512  # longer series are averaged down to this for the shape and DTW metrics
ROWS_PER_TASK = 64  # of the distance matrix
MAX_BATCH_VALUES = 2**19  # normalised at once while labelling: 2 MB


@dataclass(frozen=True)
class Metric:
    name: str
    window: float

    def coarse(self, series: np.ndarray) -> np.ndarray:
        if (length := series.shape[1]) <= MAX_ELASTIC_LENGTH or self.name == "euclidean":
            return series
        edges = np.linspace(0, length, MAX_ELASTIC_LENGTH + 1).astype(int)
        return unit(np.add.reduceat(series, edges[:-1], axis=1) / np.diff(edges))

    def arguments(self, length: int) -> tuple[int, int, float]:
        """For the kernels: the metric's code, the Sakoe-Chiba band and the warping penalty."""
        return METRICS[self.name], int(np.ceil(self.window * length)), WARP_PENALTY / length

    def pairs(self, prototypes: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
        """The squared distances between all of some unit series."""
        if self.name == "euclidean":
            lower = np.maximum(2 - 2 * products(prototypes), 0)
        else:
            series = self.coarse(prototypes)
            shared = series, table_of(series), self.arguments(series.shape[1])
            with Tasks(shared, n_jobs) as tasks:
                starts = range(0, len(series), ROWS_PER_TASK)[::-1]  # longest rows first
                strips = tasks.map("distances", _distance_rows, starts)
            lower = np.concatenate(strips[::-1])[:, : len(series)].astype(np.float64)
        lower = np.tril(lower, -1)
        return lower + lower.T

    def alignment(self, prototypes: np.ndarray, model: np.ndarray) -> np.ndarray:
        """For each prototype, its time that matches each time of `model`; it may lie outside."""
        times = np.arange(length := len(model), dtype=np.float64)
        if self.name == "euclidean":
            return np.broadcast_to(times, prototypes.shape)
        if self.name == "shape":
            shifts = fftconvolve(prototypes, model[None, ::-1], axes=1).argmax(axis=1)
            return times + shifts[:, None] - (length - 1)
        series, model = self.coarse(prototypes), self.coarse(unit(model[None]))[0]
        paths, steps = np.empty(series.shape), np.linspace(0, length - 1, len(model))
        elastic.warp_paths(series, model, *self.arguments(len(model))[1:], paths)
        if len(model) == length:
            return paths
        return np.array([np.interp(times, steps, path * steps[1]) for path in paths])


def _distance_rows(shared: tuple, first: int) -> np.ndarray:
    series, table, arguments = shared
    strip = series[first : first + ROWS_PER_TASK]
    out = np.zeros((len(strip), table.size // series.shape[1]), np.float32)
    elastic.lower_triangle(strip, table, *arguments, first, out)
    return out


def typical(
    metric: Metric, found: Subclusters, members: np.ndarray, distances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of some subclusters' series, aligned, in z-scores."""
    counts, length = found.counts[members, None], found.sums.shape[1]
    moments = found.sums[members] / counts, found.squares[members] / counts
    prototypes = unit(moments[0])
    mean = prototypes[(distances[np.ix_(members, members)] @ counts).argmin()]
    for _ in range(2):  # align to the medoid, then to the smoother mean that this gives
        times = metric.alignment(prototypes, mean)
        weights = counts * np.where((times > -0.5) & (times < length - 0.5), 1, 1e-9)
        places = times.round().clip(0, length - 1).astype(np.intp)
        mean, square = (
            np.average(np.take_along_axis(moment, places, axis=1), axis=0, weights=weights)
            for moment in moments
        )
    spread = np.sqrt(np.maximum(square - mean**2, 0) * length)
    return (mean - mean.mean()) * np.sqrt(length), spread


class Matcher:
    """Gives series the cluster of their nearest prototype."""

    def __init__(
        self, metric: Metric, found: Subclusters, clusters: np.ndarray, missing: str, ragged: bool
    ):
        self.metric, self.clusters, self.missing = metric, clusters, missing
        prototypes = unit(found.means)
        length = prototypes.shape[1]
        self.normalizer = Normalizer(length, None) if ragged else Normalizer.with_donors(prototypes)
        self.table, self.coarse = table_of(prototypes), metric.coarse(prototypes)
        # A series outside its best correlated prototype's radius is compared with all prototypes,
        # not just a shortlist. radius^2 = 2 * scatter + min(2 * gap^2, 1), where gap is the
        # distance to the nearest other prototype. Correlation is 1 - distance^2 / 2.
        neighbour = (products(prototypes) - 2 * np.eye(len(found))).max(axis=1)
        self.min_corr = np.maximum(1 - found.scatter - 2 * (1 - neighbour), 0.5 - found.scatter)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.measure(rows)[0]

    def measure(
        self, rows: np.ndarray, shapes: np.ndarray | None = None
    ) -> tuple[np.ndarray, float]:
        """Labels, and the z-scored series' squared distances to their clusters' `shapes`."""
        labels, squares, length = np.full(len(rows), -1, np.int32), 0.0, self.table.shape[1]
        arguments = self.metric.arguments(self.coarse.shape[1])
        for at in range(0, len(rows), step := max(MAX_BATCH_VALUES // length, 1)):
            usable, series, _ = self.normalizer(rows[at : at + step])
            nearest, coarse = np.empty(len(series), np.intp), self.metric.coarse(series)
            elastic.nearest_prototypes(
                series, self.table, self.clusters, self.min_corr, coarse, self.coarse,
                *arguments, nearest,
            )  # fmt: skip
            labels[at : at + step][usable] = self.clusters[nearest]
            if shapes is not None:
                # Centring turns a constant series back into zeros.
                scores = (series - series.mean(axis=1, keepdims=True)) * np.sqrt(length)
                squares += float(np.square(scores - shapes[self.clusters[nearest]]).sum())
        if self.missing == "error":
            labels[np.isnan(rows).any(axis=1)] = -1
        return labels, squares
