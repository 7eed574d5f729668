"""The pass that measures given centres on all rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from shoalkit.clustering.base.assignment import SQUARES, block_assignment
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.kernels import sums
from shoalkit.kernels.tiles import padded
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import Block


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


def _measure_block(
    frame: Frame, centers: np.ndarray, out: np.ndarray | None, block: Block
) -> np.ndarray:
    state = block_assignment(frame, centers, block, keep_sums=False)
    if out is not None:
        out[block.start : block.start + len(block.rows)] = state.labels
    return sums.as_sum(state.tally(block.rows, block.weights))
