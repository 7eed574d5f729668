"""The pass that measures given centres on all rows."""

from functools import partial

import numpy as np

from shoalkit.clustering.base.assignment import SQUARES, Targets, block_assignment
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.kernels import sums
from shoalkit.kernels.tiles import padded
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import Block
from shoalkit.runtime.data.rows import LabelRecord

# A tally as a sum, each cluster's closest row as (squared distance, position), and checksums.
_Measured = tuple[np.ndarray, np.ndarray, dict[int, int]]


def measure(
    runtime: Runtime, frame: Frame, centers: np.ndarray, record: LabelRecord | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """One pass, which fills the `record`.

    Gives the clusters' tally in the metric's units, and the position of the row of each that is
    nearest its centre: the first such, or -1 if no row of the cluster has weight.
    """
    work = partial(_measure_block, Targets(frame, padded(centers)), record)
    totals, closest, checksums = runtime.reduce("measure", work, _merge)
    if record:
        record.checksums = checksums
    exemplars = np.where(closest[:, 0] < np.inf, closest[:, 1], -1).astype(np.int64)
    return totals.sum(axis=0) / [1, 1, frame.unit**2, frame.unit], exemplars


def sum_of_squares(runtime: Runtime, frame: Frame, centers: np.ndarray) -> float:
    return float(measure(runtime, frame, centers)[0][:, SQUARES].sum())


def _measure_block(targets: Targets, record: LabelRecord | None, block: Block) -> _Measured:
    state = block_assignment(targets, block, last=True)
    checksums = record.add(block, state.labels) if record else {}
    closest = np.full((len(targets.centers), 2), np.inf)
    totals = state.tally(block.rows, block.weights, closest=closest)
    closest[:, 1] += block.start
    return sums.as_sum(totals), closest, checksums


def _merge(some: _Measured, others: _Measured) -> _Measured:
    a, b = some[1], others[1]
    first = np.where(a[:, :1] == b[:, :1], a[:, 1:] < b[:, 1:], a[:, :1] < b[:, :1])
    return sums.merge(some[0], others[0]), np.where(first, a, b), some[2] | others[2]
