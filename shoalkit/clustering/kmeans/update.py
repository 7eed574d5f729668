"""Adding rows to a k-means fit, through a bounded weighted sample (a coreset) of all so far."""

from dataclasses import dataclass

import numpy as np

from shoalkit.clustering.base.coreset import Sample, coreset, every_row, joined
from shoalkit.clustering.base.fit import Fit
from shoalkit.clustering.base.streams import stream
from shoalkit.clustering.prepare.frame import Frame

# Centres from m rows a cluster cost about 1 / m more than those from all rows.
ROWS_PER_CLUSTER, MIN_ROWS_PER_CLUSTER, MIN_ROWS, MAX_VALUES = 1000, 100, 20_000, 2**23
# The search is repeated once the total weight, or the cost, has grown by its factor since the last.
SEARCH_AT_WEIGHT, SEARCH_AT_COST = 1.05, 1.05
MIN_GAIN_TO_REDRAW = 1e-3  # of the cost; a new search that saves less is discarded


@dataclass
class Coreset:
    """Measured rows, unscaled, with the weight that each stands for."""

    rows: np.ndarray
    weights: np.ndarray


def absorb(
    earlier: Coreset, fit: Fit, centers: np.ndarray, scale: np.ndarray, number: int
) -> Coreset:
    """The coreset of the earlier rows and the fit's. `number` tells this batch from the others."""
    # A column of weight 0 gets a tiny scale, so that its values survive to give the centres.
    scale = np.where(scale > 0, scale, scale.max() * 2.0**-30)
    frame, (k, d) = Frame.around(centers, scale), centers.shape
    capacity = min(
        max(ROWS_PER_CLUSTER * k, MIN_ROWS), max(MAX_VALUES // d, MIN_ROWS_PER_CLUSTER * k)
    )
    if (share := capacity / fit.stats.n_usable) < 1:
        batch = coreset(fit.runtime, frame, centers, share, fit.seed + number)
    else:
        batch = every_row(fit.runtime, frame)
    both = joined([Sample.of(earlier.rows.astype(batch.rows.dtype), earlier.weights, frame), batch])
    both = both.thinned(capacity, stream(fit.seed, "update", number), frame.enter(centers))
    return Coreset(frame.leave(both.rows).astype(both.rows.dtype), both.weights)
