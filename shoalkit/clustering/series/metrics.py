"""The metrics that align series, as they are used on prototypes."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import fftconvolve

from shoalkit.clustering.series.subclusters import Subclusters, products, unit
from shoalkit.kernels import elastic
from shoalkit.kernels.series import table_of
from shoalkit.runtime.tasks import Tasks

METRICS = {"dtw": elastic.DTW, "shape": elastic.SHAPE, "euclidean": elastic.EUCLIDEAN}
# Added for each DTW step off the diagonal, in units of the series' variance (amerced DTW).
# Without it, noise is warped to fit and peaks at different hours match. The value was chosen on
# eleven UCR and UEA sets and the generated families of benchmarks/shapes.py.
WARP_PENALTY = 0.2
# Round numbers that bound time and memory.
MAX_ELASTIC_LENGTH = 512  # longer series are averaged down to this for the shape and DTW metrics
ROWS_PER_TASK = 64  # of the distance matrix


@dataclass(frozen=True)
class Metric:
    name: str
    window: float
    channels: int = 1

    def cube(self, series: np.ndarray) -> np.ndarray:
        """With the last axis split into (channel, time)."""
        return series.reshape(*series.shape[:-1], self.channels, series.shape[-1] // self.channels)

    def z_scores(self, series: np.ndarray) -> np.ndarray:
        """Of unit series or their means. Centring turns a constant channel back into zeros."""
        cube = self.cube(series)
        centred = cube - cube.mean(axis=-1, keepdims=True)
        return centred.reshape(series.shape) * series.shape[-1] ** 0.5

    def coarse(self, series: np.ndarray) -> np.ndarray:
        length = series.shape[1] // self.channels
        if length <= MAX_ELASTIC_LENGTH or self.name == "euclidean":
            return series
        edges = np.linspace(0, length, MAX_ELASTIC_LENGTH + 1).astype(int)
        means = np.add.reduceat(self.cube(series), edges[:-1], axis=2) / np.diff(edges)
        return unit(means.reshape(-1, self.channels * MAX_ELASTIC_LENGTH))

    def arguments(self, width: int) -> tuple[int, int, int, float]:
        """For the kernels: the metric's code, the channels, DTW's band and its penalty."""
        length = width // self.channels
        band = int(np.ceil(self.window * length))
        return METRICS[self.name], self.channels, band, WARP_PENALTY / length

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

    def to_one(self, series: np.ndarray, model: np.ndarray) -> np.ndarray:
        """The squared distances from unit series to one more, all as `coarse` gives them.

        DTW takes a plain shift where that fits better. A cluster can span shifts far beyond the
        band, as each member needs only its neighbours within it.
        """
        if self.name == "euclidean":
            return np.square(series - model).sum(axis=1)
        table, (kind, *arguments) = table_of(series), self.arguments(len(model))
        kinds = {kind, elastic.SHAPE}
        out = np.zeros((len(kinds), 1, table.size // len(model)), np.float32)
        for row, each in zip(out, kinds, strict=True):
            elastic.to_table(model[None], table, each, *arguments, len(series) - 1, row)
        return out[:, 0, : len(series)].min(axis=0)

    def alignment(self, prototypes: np.ndarray, model: np.ndarray) -> np.ndarray:
        """For each prototype, its time that matches each time of `model`; it may lie outside."""
        times = np.arange(length := len(model) // self.channels, dtype=np.float64)
        if self.name == "euclidean":
            return np.broadcast_to(times, (len(prototypes), length))
        if self.name == "shape":
            sums = fftconvolve(self.cube(prototypes), self.cube(model)[None, :, ::-1], axes=2)
            return times + sums.sum(axis=1).argmax(axis=1)[:, None] - (length - 1)
        series, model = self.coarse(prototypes), self.coarse(unit(model[None]))[0]
        paths = np.empty((len(series), len(model) // self.channels))
        elastic.warp_paths(series, model, *self.arguments(len(model))[1:], paths)
        if paths.shape[1] == length:
            return paths
        steps = np.linspace(0, length - 1, paths.shape[1])
        return np.array([np.interp(times, steps, path * steps[1]) for path in paths])


def _distance_rows(shared: tuple, first: int) -> np.ndarray:
    series, table, arguments = shared
    strip = series[first : first + ROWS_PER_TASK]
    out = np.zeros((len(strip), table.size // series.shape[1]), np.float32)
    elastic.to_table(strip, table, *arguments, first, out)
    return out


def typical(
    metric: Metric, found: Subclusters, members: np.ndarray, distances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of some subclusters' series, aligned, in z-scores."""
    counts, width = found.counts[members, None], found.sums.shape[1]
    length = width // metric.channels
    moments = found.sums[members] / counts, found.squares[members] / counts
    prototypes = unit(moments[0])
    mean = prototypes[(distances[np.ix_(members, members)] @ counts).argmin()]
    for _ in range(2):  # align to the medoid, then to the smoother mean that this gives
        times = np.tile(metric.alignment(prototypes, mean), metric.channels)
        weights = counts * np.where((times > -0.5) & (times < length - 0.5), 1, 1e-9)
        places = (
            times.round().clip(0, length - 1).astype(np.intp) + np.arange(width) // length * length
        )
        mean, square = (
            np.average(np.take_along_axis(moment, places, axis=1), axis=0, weights=weights)
            for moment in moments
        )
    spread = np.sqrt(np.maximum(square - mean**2, 0) * width)
    return metric.z_scores(mean), spread
