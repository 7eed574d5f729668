"""Leaving the rows farthest from their centres out of a fit.

This is trimmed k-means (Cuesta-Albertos, Gordaliza and Matran, Annals of Statistics 25(2), 1997).
"""

from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from shoalkit.clustering.base.assignment import nearest_squared
from shoalkit.clustering.base.center_fit import CenterFit, Step
from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.first_pass import Scanner, first_pass
from shoalkit.clustering.base.fit import Fit
from shoalkit.clustering.base.partition import Partition
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import Block, frozen
from shoalkit.runtime.data.rows import SET_ASIDE
from shoalkit.runtime.mapped import MappedRuntime

ROUGH_STARTS, ROUGH_STEPS = 6, 8  # the rough centres need only lie among the bulk of the rows
MAX_STEPS = 30  # on all rows, after the search; each takes three passes
HALF = 2**16  # a float32's bits are counted in two halves


@dataclass
class Trimmer:
    """Sets aside the rows whose squared distance in the frame is above `limit`."""

    frame: Frame
    centers: np.ndarray
    limit: float = np.inf

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """The rows, with those that are set aside made missing."""
        rows, far = rows.copy(), self.labels(rows) == SET_ASIDE
        rows[far] = np.nan
        return rows

    def labels(self, rows: np.ndarray) -> np.ndarray:
        labels, squared = self.nearest(rows)
        return np.where(squared > self.limit, np.int32(SET_ASIDE), labels)

    def nearest(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Labels, and squared distances as float32, so that two histograms can rank them."""
        labels, squared = nearest_squared(self.frame, self.centers, rows)
        return labels, squared.clip(max=np.finfo(np.float32).max).astype(np.float32)


def labels_within(limit: float, frame: Frame, centers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`limit` is a squared distance in the metric's units."""
    return Trimmer(frame, centers, limit * frame.unit**2).labels(rows)


def trimmed(fit: Fit, scanner: Scanner, trimmer: Trimmer) -> Fit:
    """The fit on the rows that `trimmer` keeps."""
    runtime = MappedRuntime(fit.runtime, trimmer)
    stats = first_pass(runtime, replace(scanner, missing="skip", quiet=True))
    return replace(fit, runtime=runtime, stats=stats)


def concentrate(
    runtime: Runtime, fit: CenterFit, centers: np.ndarray, count: int, step: Step
) -> Trimmer:
    """Set aside the farthest rows and move the centres to the rest, in turn, until they stay."""
    for _ in range(min(fit.max_iter, MAX_STEPS)):
        trimmer = trimmer_for(runtime, fit.frame, centers, count)
        moved = step(MappedRuntime(runtime, trimmer), fit.frame, centers).centers
        before, centers = centers, moved.astype(centers.dtype)
        if fit.shift(before, centers) <= fit.tol:
            break
    return trimmer_for(runtime, fit.frame, centers, count)


def rough_centers(sample: Sample, k: int, share: float, rng: np.random.Generator) -> np.ndarray:
    """Centres that no outlier has pulled: random rows, then Lloyd steps on the nearer rows.

    k-means++ would pick the outliers first.
    """
    # Twice the share, as a sample may hold more outliers than the data does.
    kept, found = max(len(sample) - int(np.ceil(2 * share * len(sample))), len(sample) // 2, 1), []
    for _ in range(ROUGH_STARTS):
        centers = sample.random_rows(min(k, kept), rng)
        for _ in range(ROUGH_STEPS):
            near = np.argsort(Partition(sample, centers).squared, kind="stable")[:kept]
            rows, weights = sample.rows[near], sample.weights[near]
            core = Sample(frozen(rows, rows.dtype), frozen(weights, np.float64))
            centers = (partition := Partition(core, centers, steps=2)).centers
        found.append((partition.cost, centers))
    return min(found, key=lambda pair: pair[0])[1]


def trimmer_for(runtime: Runtime, frame: Frame, centers: np.ndarray, count: int) -> Trimmer:
    """One that sets aside the `count` farthest rows, or fewer where distances tie. Two passes."""
    trimmer, bits = Trimmer(frame, centers), 0
    for upper in (True, False):  # positive floats are in the order of their bits
        work = partial(_histogram, trimmer, None if upper else bits)
        farther = runtime.reduce("trim", work, add)[::-1].cumsum()
        at = int(np.searchsorted(farther, count, "right"))
        bits, count = bits * HALF + HALF - 1 - at, count - (farther[at - 1] if at else 0)
    return Trimmer(frame, centers, float(np.uint32(bits).view(np.float32)))


def _histogram(trimmer: Trimmer, upper: int | None, block: Block) -> np.ndarray:
    labels, squared = trimmer.nearest(block.rows)
    counted = (labels >= 0) & (block.weights > 0 if block.weights.size else True)
    high, low = np.divmod(squared[counted].view(np.uint32), HALF)
    return np.bincount(high if upper is None else low[high == upper], minlength=HALF)
