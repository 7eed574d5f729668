"""Lloyd's algorithm as passes over a runtime: map to the nearest centre, combine, reduce."""

from functools import partial

import numpy as np

from shoalkit.clustering.base import sparse
from shoalkit.clustering.base.assignment import Targets, block_assignment
from shoalkit.clustering.base.descent import Moved
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.kernels import sums
from shoalkit.kernels.simd import WIDE
from shoalkit.kernels.sums import COUNT, WEIGHT
from shoalkit.kernels.tiles import padded
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import Block
from shoalkit.runtime.data.sparse import dense

# A block keeps its clusters' sums between passes if they take at most this share of its rows'
# bytes, or are small anyway. Otherwise finding the labels costs far more than summing afresh.
MAX_KEPT_SHARE, SMALL_SUMS_BYTES = 1 / 8, 2**19


def lloyd_step(runtime: Runtime, frame: Frame, centers: np.ndarray) -> Moved:
    """Move each centre to its cluster's mean. One whose cluster stays empty stays put.

    This is one pass, unless the sums are so large that they are taken a range of clusters a pass.
    """
    ahead = np.inf if runtime.passes_ahead is None else runtime.passes_ahead
    (k, d), targets = centers.shape, Targets(frame, padded(centers), ahead)
    means, mass, counts = np.empty((k, d)), np.empty(k), np.empty(k)
    step = max(1, runtime.max_result_bytes // (16 * (targets.centers.shape[1] + WIDE)))
    for first in range(0, k, step):
        part = slice(first, first + step)
        found = runtime.reduce("lloyd", partial(_sum_block, targets, part), sums.merge)
        totals = found[0] + found[1]
        means[part], mass[part], counts[part] = totals[:, :d], totals[:, WEIGHT], totals[:, COUNT]
    if counts.all():
        means /= mass[:, None]
    else:
        _repair(runtime, targets, means, mass, counts)
        means[counts == 0], mass[counts == 0] = centers[counts == 0], 0
        means /= np.where(counts > 0, mass, 1)[:, None]
    del targets  # at large k its index is as large as the temporaries that follow
    return Moved.to_means(frame, means, mass)


def _sum_block(targets: Targets, part: slice, block: Block) -> np.ndarray:
    size = 2 * targets.centers.nbytes
    is_dense = isinstance(block.rows, np.ndarray)
    keep = is_dense and size <= max(MAX_KEPT_SHARE * block.rows.nbytes, SMALL_SUMS_BYTES)
    state = block_assignment(targets, block, keep_sums=keep)
    if keep:
        return np.ascontiguousarray(state.sums[:, part])
    fresh = sums.cluster_sums(targets.centers[part])
    (sums if is_dense else sparse).sum_clusters(
        block.rows, block.weights, state.labels, part.start, fresh
    )
    return fresh


# (-squared distance, position, label, weight, row): sorted, the farthest row comes first.
_FarRow = tuple[float, int, int, float, np.ndarray]


def _repair(
    runtime: Runtime, targets: Targets, totals: np.ndarray, mass: np.ndarray, counts: np.ndarray
) -> None:
    """Hand each empty cluster one of the rows that are farthest from their centres."""
    empty = np.flatnonzero(counts == 0)
    work = partial(_far_rows, targets, len(empty))
    far = runtime.reduce("repair", work, partial(_farthest, len(empty)))
    for new, (_, _, old, weight, row) in zip(empty, far, strict=False):
        if counts[old] > 1 and mass[old] > weight:
            for values, moved in ((totals, row * weight), (mass, weight), (counts, 1)):
                values[new] = moved
                values[old] -= moved


def _farthest(count: int, some: list[_FarRow], others: list[_FarRow]) -> list[_FarRow]:
    return sorted(some + others)[:count]


def _far_rows(targets: Targets, count: int, block: Block) -> list[_FarRow]:
    state, squared = block_assignment(targets, block), np.zeros(len(block.rows))
    state.tally(block.rows, block.weights, squared)
    if block.weights.size:
        squared[block.weights == 0] = 0
    least = np.partition(squared, -count)[-count] if count < len(squared) else 0
    picks, far = np.flatnonzero((squared >= least) & (squared > 0)), []
    for i in picks[np.argsort(-squared[picks], kind="stable")[:count]].tolist():
        row = dense(block.rows[i : i + 1])[0].astype(np.float64)
        # A row that differs from its centre only by the mean's rounding is no new cluster.
        if squared[i] > np.sum((row * targets.frame.scale * 1e-15) ** 2):
            weight = block.weights[i] if block.weights.size else 1.0
            far.append((-squared[i], block.start + i, state.labels[i], weight, row))
    return far
