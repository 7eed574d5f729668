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

_Measured = tuple[np.ndarray, dict[int, int]]


def measure(
    runtime: Runtime, frame: Frame, centers: np.ndarray, record: LabelRecord | None = None
) -> np.ndarray:
    """One pass. Gives the clusters' tally in the metric's units, and fills the `record`."""
    work = partial(_measure_block, Targets(frame, padded(centers)), record)
    totals, checksums = runtime.reduce("measure", work, _merge)
    if record:
        record.checksums = checksums
    return totals.sum(axis=0) / [1, 1, frame.unit**2, frame.unit]


def sum_of_squares(runtime: Runtime, frame: Frame, centers: np.ndarray) -> float:
    return float(measure(runtime, frame, centers)[:, SQUARES].sum())


def _measure_block(targets: Targets, record: LabelRecord | None, block: Block) -> _Measured:
    state = block_assignment(targets, block, last=True)
    checksums = record.add(block, state.labels) if record else {}
    return sums.as_sum(state.tally(block.rows, block.weights)), checksums


def _merge(some: _Measured, others: _Measured) -> _Measured:
    return sums.merge(some[0], others[0]), some[1] | others[1]
