"""Rows matched to their nearest centres, kept up to date as the centres move."""

import numpy as np

from shoalkit.clustering.prepare.frame import Frame
from shoalkit.kernels import measures, nearest
from shoalkit.kernels.sums import cluster_sums
from shoalkit.kernels.tiles import padded
from shoalkit.runtime.data.blocks import NO_WEIGHTS, Block

# The columns of a tally.
SIZE, MASS, SQUARES, LENGTHS = range(4)

_NO_SUMS, _NOTHING = np.empty((0, 0, 0)), np.empty(0)


class Assignment:
    """The kernel's state for some rows. Centres are padded; the rows are passed to each call."""

    def __init__(self, n: int, frame: Frame, centers: np.ndarray, keep_sums: bool = True) -> None:
        self.frame, self.centers = frame, centers
        self.labels, self.slack = np.full(n, -1, np.int32), np.zeros(n, np.float32)
        self.sums = cluster_sums(centers) if keep_sums else _NO_SUMS

    @property
    def nbytes(self) -> int:
        return self.labels.nbytes + self.slack.nbytes + self.sums.nbytes

    def update(
        self,
        rows: np.ndarray,
        weights: np.ndarray,
        centers: np.ndarray,
        steps: int = 0,
        tol: float = 0.0,
    ) -> int:
        """Follow new centres, then take Lloyd steps in place. Gives the number of rows read."""
        seen, self.centers = self.centers, centers
        state = self.labels, self.slack, self.sums
        return nearest.lloyd(rows, weights, self.frame.array, seen, centers, *state, steps, tol)

    def tally(
        self, rows: np.ndarray, weights: np.ndarray, each: np.ndarray = _NOTHING
    ) -> np.ndarray:
        """Each cluster's size, weight, squared distances and distances, in the frame's units."""
        totals = np.zeros((len(self.centers), 4))
        measures.tally(rows, weights, self.frame.array, self.centers, self.labels, totals, each)
        return totals


def block_assignment(
    frame: Frame, centers: np.ndarray, block: Block, keep_sums: bool
) -> Assignment:
    """A block's rows matched to padded centres, reusing the bounds from its last pass."""
    # Out of the memo during the update, so that a failure cannot leave it half updated.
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


def assign(rows: np.ndarray, frame: Frame, centers: np.ndarray) -> Assignment:
    """Match rows to plain centres, once."""
    assignment = Assignment(len(rows), frame, padded(centers), keep_sums=False)
    assignment.update(rows, NO_WEIGHTS, assignment.centers)
    return assignment


def nearest_labels(frame: Frame, centers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return assign(rows, frame, centers).labels


def all_distances(frame: Frame, centers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    out = np.empty((len(rows), len(centers)), rows.dtype)
    measures.distances(rows, frame.array, padded(centers), 1 / frame.unit, out)
    return out
