"""Lloyd's algorithm as passes over a runtime: map to the nearest centre, combine, reduce."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from shoalkit.clustering.base.assignment import SQUARES, Assignment
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.kernels import sums
from shoalkit.kernels.sums import COUNT, WEIGHT
from shoalkit.kernels.tiles import padded
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import Block


def lloyd_step(runtime: Runtime, frame: Frame, centers: np.ndarray) -> np.ndarray:
    """One pass; gives the new centres."""
    totals = runtime.reduce("lloyd", partial(_sum_block, frame, padded(centers)), sums.merge)
    totals = totals[0] + totals[1]
    if not totals[:, COUNT].all():
        _repair(runtime, frame, centers, totals)
    filled = totals[:, COUNT, None] > 0
    means = totals[:, : centers.shape[1]]
    return np.divide(means, totals[:, WEIGHT, None], out=centers.copy(), where=filled)


@dataclass
class Measured:
    """The clusters of some centres: a tally in the metric's units, and labels if asked for."""

    totals: np.ndarray
    labels: np.ndarray | None


def measure(runtime: Runtime, frame: Frame, centers: np.ndarray, labels: bool = False) -> Measured:
    """One pass. Labels can be had only from a runtime in this process."""
    out = np.empty(runtime.n_rows, np.int32) if labels else None
    work = partial(_measure_block, frame, padded(centers), out)
    totals = runtime.reduce("measure", work, sums.merge).sum(axis=0)
    return Measured(totals / [1, 1, frame.unit**2, frame.unit], out)


def sum_of_squares(runtime: Runtime, frame: Frame, centers: np.ndarray) -> float:
    return float(measure(runtime, frame, centers).totals[:, SQUARES].sum())


def _assignment(frame: Frame, centers: np.ndarray, block: Block, keep_sums: bool) -> Assignment:
    # Taken out meanwhile, so that a failure cannot leave it half updated.
    state = block.memo.pop("assignment", None)
    if not (
        state
        and state.centers.shape == centers.shape
        and (state.frame is frame or np.array_equal(state.frame.array, frame.array))
    ):
        state = Assignment(len(block.rows), frame, centers, keep_sums)
    state.update(block.rows, block.weights, centers)
    if keep_sums:
        block.memo["assignment"] = state
    return state


def _sum_block(frame: Frame, centers: np.ndarray, block: Block) -> np.ndarray:
    return _assignment(frame, centers, block, keep_sums=True).sums


def _measure_block(
    frame: Frame, centers: np.ndarray, out: np.ndarray | None, block: Block
) -> np.ndarray:
    state = _assignment(frame, centers, block, keep_sums=False)
    if out is not None:
        out[block.start : block.start + len(block.rows)] = state.labels
    return sums.as_sum(state.tally(block.rows, block.weights))


# Minus its squared distance, its position, its label, its weight, and the row.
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
    state, squared = _assignment(frame, centers, block, keep_sums=True), np.zeros(len(block.rows))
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
