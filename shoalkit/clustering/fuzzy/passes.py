"""Fuzzy c-means as passes: over a runtime's blocks, over a sample, and for each row."""

from functools import partial

import numpy as np
from scipy.spatial import KDTree

from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.descent import Moved
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.kernels import sums
from shoalkit.kernels.fuzzy import (
    COMPACTNESS,
    CRISPNESS,
    ENTROPY,
    MASS,
    OBJECTIVE,
    TOTALS,
    fuzzy_pass,
)
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import NO_WEIGHTS, Block, frozen

MAX_FLOAT32_M = 4.0  # beyond this, memberships to the power m are too small for float32
# Over-relaxation: a step minimises a quadratic upper bound on the objective, so any factor below
# 2 still descends. The first steps are long anyway, and stay plain.
RELAXATION, PLAIN_STEPS = 1.6, 2
MAX_CATCH_UP_STEPS = 12  # a candidate is dropped if so many at its latest gain would not win


def _visit(
    rows: np.ndarray,
    weights: np.ndarray,
    frame: Frame,
    centers: np.ndarray,
    m: float,
    stepping: bool,
    shares: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The kernel's sums and totals, in float64 throughout if float32 cannot hold them."""
    centers = np.array(centers, np.float64, order="C")
    for wide in (m > MAX_FLOAT32_M, True):
        rows = frozen(rows, np.float64) if wide else rows
        pulls = np.zeros((len(centers) * stepping, rows.shape[1] + 1))
        totals, out = np.zeros(len(TOTALS)), rows[:0].copy() if shares is None else shares
        fuzzy_pass(rows, weights, frame.array, centers, m, pulls, totals, out)
        if rows.itemsize == 8 or np.isfinite(totals.sum() + pulls.sum()):
            break
    return pulls, totals


def _shift(pulls: np.ndarray) -> np.ndarray:
    """Each centre's offset to the weighted mean of the rows; 0 if no row belongs to it."""
    return pulls[:, :-1] / np.maximum(pulls[:, -1:], 1e-300)


def _block(m: float, frame: Frame, centers: np.ndarray, stepping: bool, block: Block) -> np.ndarray:
    pulls, totals = _visit(block.rows, block.weights, frame, centers, m, stepping)
    # A step's objective travels as one more line of its sums.
    return sums.as_sum(
        np.vstack([pulls, np.full(pulls.shape[1], totals[OBJECTIVE])]) if stepping else totals
    )


def fuzzy_step(m: float, runtime: Runtime, frame: Frame, centers: np.ndarray) -> Moved:
    """One pass; gives the new centres, and the objective of the old."""
    pulls = runtime.reduce("fuzzy", partial(_block, m, frame, centers, True), sums.merge)
    pulls, cost = np.split(pulls.sum(axis=0), [-1])
    return Moved(centers + _shift(pulls), pulls[:, -1], cost[0, :1], float(cost[0, 0]))


def validity(
    m: float, runtime: Runtime, frame: Frame, centers: np.ndarray
) -> tuple[float, dict[str, float | None]]:
    """One pass; gives the objective in the metric's units, and the fuzzy validity indices."""
    work = partial(_block, m, frame, centers, False)
    totals = runtime.reduce("validity", work, sums.merge).sum(axis=0)
    index = _xie_beni(totals, frame.enter(centers))
    return float(totals[OBJECTIVE] / frame.unit**2), {
        "partition_coefficient": float(totals[CRISPNESS] / totals[MASS]),
        "partition_entropy": float(totals[ENTROPY] / totals[MASS]),
        "xie_beni": index if np.isfinite(index) else None,
    }


def objective(m: float, runtime: Runtime, frame: Frame, centers: np.ndarray) -> float:
    return validity(m, runtime, frame, centers)[0]


def memberships(m: float, frame: Frame, centers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    shares = np.empty((len(rows), len(centers)), rows.dtype)
    _visit(rows, NO_WEIGHTS, frame, centers, m, False, shares)
    return shares


def settle(
    sample: Sample, m: float, centers: np.ndarray, steps: int, tol: float, rival: float = np.inf
) -> tuple[np.ndarray, float]:
    """Centres and their objective after up to `steps` steps on a sample.

    Ends once a step saves at most `tol` of the objective, or too little to get below `rival`.
    """
    cost = np.inf
    for step in range(steps + 1):
        pulls, totals = _visit(sample.rows, sample.weights, sample.frame, centers, m, True)
        gain, cost = cost - totals[OBJECTIVE], float(totals[OBJECTIVE])
        if step == steps or gain <= tol * cost or cost - MAX_CATCH_UP_STEPS * gain > rival:
            break
        centers = centers + _shift(pulls) * (1 if step < PLAIN_STEPS else RELAXATION)
    return centers, cost


def xie_beni(sample: Sample, m: float, centers: np.ndarray) -> float:
    totals = _visit(sample.rows, sample.weights, sample.frame, centers, m, False)[1]
    return _xie_beni(totals, centers)


def _xie_beni(totals: np.ndarray, centers: np.ndarray) -> float:
    """Infinite where it is undefined: for one centre, or two that are the same."""
    gap = nearest_others(centers)[0].min()
    return float(totals[COMPACTNESS] / totals[MASS] / gap**2) if 0 < gap < np.inf else np.inf


def nearest_others(centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distance from each centre to the nearest other one, and which that is."""
    gaps, others = KDTree(centers).query(centers, [2])
    return gaps[:, 0], others[:, 0]
