"""Rows matched to their nearest centres, kept up to date as the centres move."""

import os
import threading
from typing import Any

import numpy as np

from shoalkit.clustering.base.sparse import CenterTable, SparseAssignment
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.kernels import bounds, measures, nearest
from shoalkit.kernels.costs import Costs
from shoalkit.kernels.index import CenterIndex
from shoalkit.kernels.simd import TILE
from shoalkit.kernels.sums import cluster_sums, recenter_all
from shoalkit.kernels.tiles import PAD, padded
from shoalkit.runtime.data.blocks import NO_WEIGHTS, Block
from shoalkit.runtime.data.sparse import SparseRows

# The columns of a tally.
SIZE, MASS, SQUARES, LENGTHS = range(4)

# Rows are first sorted into tiles in this pass, as labels from random rows say little, and again
# after this many times as many passes. Sorting costs a full pass, which takes a few to repay.
FIRST_SORT, SORT_SPACING, MIN_PASSES_AHEAD = 3, 3, 4
# Ranking the centres within this many of their longest moves gives rows slack for several passes.
# It is done when it adds little to the pass.
SLACK_MOVES, MAX_SLACK_COST = 8.0, 1.2

_NO_SUMS, _NO_GAPS, _NOTHING = np.empty((0, 0, 0)), np.empty((0, PAD), np.uint16), np.empty(0)


class Targets:
    """The padded centres of one pass, and their index, which a process builds once if at all.

    `passes_ahead` is about how many more passes will follow these centres as they move.
    """

    def __init__(self, frame: Frame, centers: np.ndarray, passes_ahead: float = 0) -> None:
        self.frame, self.centers, self.passes_ahead = frame, centers, passes_ahead
        self.key = os.urandom(16)  # tells a block that it has followed these centres already
        self._index: CenterIndex | None = None
        self._table: CenterTable | None = None
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_index": None, "_table": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def index(self, rows: np.ndarray) -> CenterIndex:
        with self._lock:
            self._index = self._index or CenterIndex(self.frame.array, self.centers, rows)
        return self._index

    def for_sparse(self, rows: SparseRows, every: bool = False) -> SparseAssignment:
        with self._lock:
            self._table = self._table or CenterTable(self.frame, self.centers)
        return SparseAssignment(rows, self._table, every)


class Assignment:
    """The kernel's state for some rows. Centres are padded; the rows are passed to each call.

    Labels and sums are the same on every CPU. Slack is not, so it may only prune.
    """

    def __init__(
        self,
        n: int,
        frame: Frame,
        centers: np.ndarray,
        keep_sums: bool = True,
    ) -> None:
        self.frame, self.centers, self.key = frame, centers, b""
        self.labels, self.slack = np.full(n, -1, np.int32), np.zeros(n, np.float32)
        self.sums = cluster_sums(centers) if keep_sums else _NO_SUMS
        self._order, self._gaps = self.labels[:0], _NO_GAPS
        self._passes, self._next_sort = 0, FIRST_SORT

    @property
    def nbytes(self) -> int:
        parts = self.labels, self.slack, self.sums, self._order, self._gaps
        return sum([part.nbytes for part in parts])

    def update(
        self,
        rows: np.ndarray,
        weights: np.ndarray,
        centers: np.ndarray,
        steps: int = 0,
        tol: float = 0.0,
    ) -> int:
        """Follow new centres, then take Lloyd steps in place. Gives the number of rows read.

        Each row that is read gets all of its slack, less rounding.
        """
        self._gaps, self.key = _NO_GAPS, b""
        if not Costs(rows, len(centers)).index_may_pay(len(rows)):
            return self._lloyd(rows, weights, centers, steps, tol)
        read = self.follow(rows, weights, Targets(self.frame, centers))
        for _ in range(steps):
            self.centers = before = centers.copy()
            recenter_all(self.sums, centers)
            read += self.follow(rows, weights, Targets(self.frame, centers))
            if np.square((centers - before) * self.frame.array[1]).sum() <= tol:
                break
        return read

    def follow(
        self, rows: np.ndarray, weights: np.ndarray, targets: Targets, last: bool = False
    ) -> int:
        """Follow new centres by the method that should be quickest; give the number of rows read.

        All methods give the same labels and sums. The `last` pass need leave no slack.
        """
        n, centers, costs = len(rows), targets.centers, Costs(rows, len(targets.centers))
        self._passes, self.key = self._passes + 1, targets.key
        if not (costs.index_may_pay(n) or (costs.tiles_may_pay(n) and self._passes >= FIRST_SORT)):
            return self._lloyd(rows, weights, centers)

        seen, self.centers, picks = self.centers, centers, np.empty(n + PAD, np.int32)
        state = self.labels, self.slack, self.sums
        count, move, closed, close = bounds.loosen(
            seen, centers, self.frame.array, *state[:2], self._gaps, SLACK_MOVES, picks
        )
        by_tiles = n * costs.tiles(closed / len(self._gaps)) if len(self._gaps) else np.inf
        by_rows, index = count * costs.plain, None
        if costs.index_may_pay(count) and count * costs.index(prunes=True) < by_tiles:
            index = targets.index(rows)
            by_rows = min(by_rows, count * costs.index(index.prunes))
        prunes = index is not None and index.prunes

        due = self._passes >= self._next_sort and targets.passes_ahead >= MIN_PASSES_AHEAD
        if due and costs.tiles_may_pay(n) and n * costs.new_tiles(prunes) < min(by_rows, by_tiles):
            self._sort()
            margin = 0.0
        elif by_tiles < by_rows:
            cheap = n * costs.tiles(close / len(self._gaps)) <= MAX_SLACK_COST * by_tiles
            margin = SLACK_MOVES * move * cheap
        elif index and by_rows < count * costs.plain:
            found = index.search(rows, picks[:count], 1 if last else 2)
            nearest.adopt(rows, weights, *state, picks[:count], *found)
            return count
        else:
            return self._lloyd(rows, weights, centers) if count else 0
        tiles = self._order, self._gaps, margin
        nearest.rank_tiles(rows, weights, self.frame.array, centers, *state, *tiles)
        return n

    def tally(
        self,
        rows: np.ndarray,
        weights: np.ndarray,
        each: np.ndarray = _NOTHING,
        closest: np.ndarray | None = None,
    ) -> np.ndarray:
        """Each cluster's size, weight, squared distances and distances, in the frame's units.

        `measures.tally` explains `each` and `closest`.
        """
        k = len(self.centers)
        out = np.zeros((k, 4)), each, np.zeros((k, 2)) if closest is None else closest
        measures.tally(rows, weights, self.frame.array, self.centers, self.labels, *out)
        return out[0]

    def _lloyd(
        self,
        rows: np.ndarray,
        weights: np.ndarray,
        centers: np.ndarray,
        steps: int = 0,
        tol: float = 0.0,
    ) -> int:
        seen, self.centers = self.centers, centers
        state = self.labels, self.slack, self.sums
        given = rows, weights, self.frame.array, seen, centers
        return nearest.lloyd(*given, *state, steps, tol)

    def _sort(self) -> None:
        """Put the labelled rows in tiles by cluster, with no gaps yet."""
        k = len(self.centers)
        order = np.argsort((self.labels + 1).astype(np.min_scalar_type(k)), kind="stable")
        order = order[min(np.count_nonzero(self.labels < 0), len(order) - 1) :].astype(np.int32)
        self._order = np.pad(order, (0, -len(order) % TILE + TILE), "edge")
        self._gaps = np.zeros((len(self._order) // TILE - 1, k + -k % PAD), np.uint16)
        self._gaps[:, k:] = bounds.NO_CENTER
        self._next_sort = self._passes * SORT_SPACING


def block_assignment(
    targets: Targets, block: Block, keep_sums: bool = False, last: bool = False
) -> Any:
    """A block's rows matched to the targets, with bounds that are kept until the `last` pass."""
    if isinstance(block.rows, SparseRows):
        return targets.for_sparse(block.rows)
    frame, centers = targets.frame, targets.centers
    # Out of the memo during the update, so that a failure cannot leave it half updated.
    state = block.memo.pop("assignment", None)
    if not (
        state
        and state.centers.shape == centers.shape
        and (state.sums.size or not keep_sums)
        and (state.frame is frame or np.array_equal(state.frame.array, frame.array))
    ):
        state = Assignment(len(block.rows), frame, centers, keep_sums)
    if last:
        state.sums = _NO_SUMS
    if state.key != targets.key:
        state.follow(block.rows, block.weights, targets, last)
    if not last:
        block.memo["assignment"] = state
    return state


def assign(rows: Any, frame: Frame, centers: np.ndarray) -> Any:
    """Match rows to plain centres, once. Gives an `Assignment`, or its sparse counterpart."""
    if isinstance(rows, SparseRows):
        return Targets(frame, centers).for_sparse(rows)
    assignment = Assignment(len(rows), frame, padded(centers), keep_sums=False)
    assignment.follow(rows, NO_WEIGHTS, Targets(frame, assignment.centers), last=True)
    return assignment


def nearest_labels(frame: Frame, centers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return assign(rows, frame, centers).labels


def all_distances(frame: Frame, centers: np.ndarray, rows: Any) -> np.ndarray:
    if isinstance(rows, SparseRows):
        every = Targets(frame, centers).for_sparse(rows, every=True).every
        return (every / frame.unit).astype(rows.dtype)
    out = np.empty((len(rows), len(centers)), rows.dtype)
    measures.distances(rows, frame.array, padded(centers), 1 / frame.unit, out)
    return out


def nearest_squared(
    frame: Frame, centers: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Labels, and squared distances in the frame that are NaN for a missing row."""
    state, squared = assign(rows, frame, centers), np.full(len(rows), np.nan)
    state.tally(rows, NO_WEIGHTS, squared)
    return state.labels, squared


def own_distances(
    radii: np.ndarray, limit: float, frame: Frame, centers: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Each row's distance to its nearest centre, that in the cluster's `radii`, and its label.

    The label is -1 where the squared distance is above `limit`, compared as trimming does.
    """
    labels, squared = nearest_squared(frame, centers, rows)
    distances = np.sqrt(squared) / frame.unit
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        scores = np.where(distances == 0, 0, distances / radii[labels])
        labels = np.where(squared.astype(np.float32) > limit * frame.unit**2, -1, labels)
        return np.stack([distances, scores, labels], axis=1).astype(rows.dtype)
