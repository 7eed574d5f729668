"""Odd series: those much farther from their cluster's shape than its other members are."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from shoalkit.clustering.series.matching import outlier_scores

BINS, BIN_WIDTH = 400, 0.005  # of a histogram of distances; unit series are at most 2 apart
# A series is odd if its distance passes three tests. Tukey's fence alone would flag many in a tight
# cluster, and the tail of any very noisy one.
FENCE = 1.5  # interquartile ranges above its cluster's upper quartile
MIN_ODD_RATIO = 1.2  # times its cluster's median
MIN_ODD_DISTANCE = 0.8  # a correlation of 0.68; DTW seldom brings white noise nearer to a shape
MOST_LISTED = 100


@dataclass
class Tally:
    """What the labelling pass finds. Two merge by adding."""

    histogram: np.ndarray  # of the distances, as (cluster, bin)
    squares: np.ndarray  # each cluster's sum of squared distances
    distortion: float
    farthest: np.ndarray  # rows of (position, cluster, distance): those that may be listed

    @classmethod
    def of(
        cls, labels: np.ndarray, distances: np.ndarray, distortion: float, k: int, start: int
    ) -> Self:
        places = np.flatnonzero(labels >= 0)
        labels, distances = labels[places].astype(np.intp), distances[places]
        bins = np.minimum(distances / BIN_WIDTH, BINS - 1).astype(np.intp)
        histogram = np.bincount(labels * BINS + bins, minlength=k * BINS).reshape(k, BINS)
        rows = np.stack([start + places, labels, distances], axis=1)
        farthest = _farthest(rows[distances >= MIN_ODD_DISTANCE])
        return cls(histogram, np.bincount(labels, distances**2, k), distortion, farthest)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.histogram + other.histogram,
            self.squares + other.squares,
            self.distortion + other.distortion,
            _farthest(np.concatenate([self.farthest, other.farthest])),
        )

    def odd(self, limits: np.ndarray, radii: np.ndarray) -> tuple[int, list[dict[str, Any]]]:
        """How many series reach their cluster's limit, and the farthest of them."""
        beyond = np.arange(BINS) >= np.round(limits / BIN_WIDTH)[:, None]
        rows = self.farthest[self.farthest[:, 2] >= limits[self.farthest[:, 1].astype(int)]]
        listed = [
            {
                "row": int(row),
                "cluster": int(cluster),
                "distance": float(distance),
                "outlier_score": float(outlier_scores(distance, radii[int(cluster)])),
            }
            for row, cluster, distance in rows[:MOST_LISTED]
        ]
        return int(self.histogram[beyond].sum()), listed


def odd_limits(histogram: np.ndarray) -> np.ndarray:
    """For each cluster, the distance from which a series is odd. It is the edge of a bin."""
    running = histogram.cumsum(axis=1)
    low, median, high = ((running < p * running[:, -1:]).sum(axis=1) for p in (0.25, 0.5, 0.75))
    bins = np.maximum(high + 1 + FENCE * (high + 1 - low), MIN_ODD_RATIO * (median + 1))
    return np.maximum(np.ceil(bins) * BIN_WIDTH, MIN_ODD_DISTANCE)


def _farthest(rows: np.ndarray) -> np.ndarray:
    """Each cluster's MOST_LISTED farthest, all in order of falling distance."""
    rows = rows[np.lexsort((rows[:, 0], -rows[:, 2]))]
    kept = np.zeros(len(rows), bool)
    for cluster in np.unique(rows[:, 1]):
        kept[np.flatnonzero(rows[:, 1] == cluster)[:MOST_LISTED]] = True
    return rows[kept]
