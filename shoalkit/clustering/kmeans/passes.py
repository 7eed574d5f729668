"""Lloyd's algorithm as passes over a runtime: map to the nearest centre, combine, reduce."""

from collections.abc import Callable
from functools import partial
from operator import add

import numpy as np

from shoalkit.clustering.base.assignment import block_assignment
from shoalkit.clustering.base.descent import Moved
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.kernels import sums
from shoalkit.kernels.sums import COUNT, WEIGHT
from shoalkit.kernels.tiles import padded
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import Block


def lloyd_step(runtime: Runtime, frame: Frame, centers: np.ndarray) -> Moved:
    """One pass; gives the new centres."""
    totals = runtime.reduce("lloyd", partial(_sum_block, frame, padded(centers)), sums.merge)
    totals = totals[0] + totals[1]
    if not totals[:, COUNT].all():
        _repair(runtime, frame, centers, totals)
    filled = totals[:, COUNT, None] > 0
    means = totals[:, : centers.shape[1]]
    means = np.divide(means, totals[:, WEIGHT, None], out=centers.copy(), where=filled)
    return Moved.to_means(frame, means, totals[:, WEIGHT] * filled[:, 0])


def _sum_block(frame: Frame, centers: np.ndarray, block: Block) -> np.ndarray:
    return block_assignment(frame, centers, block, keep_sums=True).sums


# (-squared distance, position, label, weight, row): sorted, the farthest row comes first.
_FarRow = tuple[float, int, int, float, np.ndarray]


def _repair(runtime: Runtime, frame: Frame, centers: np.ndarray, totals: np.ndarray) -> None:
    """Hand each empty cluster one of the rows that are farthest from their centres."""
    empty, d = np.flatnonzero(totals[:, COUNT] == 0), centers.shape[1]
    work: Callable[[Block], list[_FarRow]] = partial(_far_rows, frame, padded(centers), len(empty))
    far = sorted(runtime.reduce("repair", work, add))
    for new, (_, _, old, weight, row) in zip(empty, far, strict=False):
        if totals[old, COUNT] > 1 and totals[old, WEIGHT] > weight:
            totals[new, :d], totals[new, WEIGHT], totals[new, COUNT] = row * weight, weight, 1
            totals[old] -= totals[new]


def _far_rows(frame: Frame, centers: np.ndarray, count: int, block: Block) -> list[_FarRow]:
    state, squared = (
        block_assignment(frame, centers, block, keep_sums=True),
        np.zeros(len(block.rows)),
    )
    state.tally(block.rows, block.weights, squared)
    if block.weights.size:
        squared[block.weights == 0] = 0
    far = []
    for i in np.argsort(-squared, kind="stable")[:count].tolist():
        row = block.rows[i].astype(np.float64)
        # A row that differs from its centre only by the mean's rounding is no new cluster.
        if squared[i] > np.sum((row * frame.scale * 1e-15) ** 2):
            weight = block.weights[i] if block.weights.size else 1.0
            far.append((-squared[i], block.start + i, state.labels[i], weight, row))
    return far
