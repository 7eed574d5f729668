"""Bounds from the triangle inequality, which spare a pass most of its distances.

A row's *slack* is a lower bound on how much farther its second centre is than its first (Hamerly's
two bounds, as one number). Only rows without slack need to be read.

On wide rows slack seldom outlasts a step, so rows are also sorted by cluster into tiles. A tile's
*gap* to a centre is a lower bound, over its rows, on how much farther that centre is than the
row's nearest (Elkan's bounds, shared by a tile). Only centres without a gap need to be ranked.
Gaps are kept as bfloat16, in lines padded with infinity.
"""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import borrowing_helper, kernel
from shoalkit.kernels.simd import (
    LANES,
    bits,
    from_bfloat,
    largest,
    load,
    lookup,
    maximum,
    splat,
    store,
    to_bfloat,
    total,
    where,
)
from shoalkit.kernels.tiles import PAD, ROUNDOFF, append_set_bits, distance

SCAN = max(LANES, 8)  # rows whose slack is checked at once
KEPT = np.float32(1 - 4 * ROUNDOFF)  # of a bound, so that rounding never raises it
MAX_MOVE = 1e37  # beyond every bound, yet finite, so that infinite ones stay infinite
NO_CENTER = 0x7F80  # infinity in bfloat16


@borrowing_helper
def find_drift(
    before: ndarray, centers: ndarray, frame: ndarray, moves: ndarray, drift: ndarray
) -> float:
    """Set how far each centre `moves`, and the slack that its rows lose; give the squared shift.

    Cluster j's loss is `drift[j + 1]`, which leaves a place for rows labelled -1.
    """
    shift, most, next_most = 0.0, np.float32(0), np.float32(0)
    for j in range(len(centers)):
        moved = distance(before, j, centers, j, frame)
        shift += moved
        moves[j] = step = np.float32(min(MAX_MOVE, np.sqrt(moved) * (1 + 8 * ROUNDOFF)))
        if step > most:
            most, next_most = step, most
        elif step > next_most:
            next_most = step
    drift[0] = 0
    store(drift, 1, splat(np.float32(0), SCAN))
    for j in range(len(centers)):
        drift[j + 1] = moves[j] + (next_most if moves[j] == most else most)
    return shift


@borrowing_helper
def find_unsettled(
    labels: ndarray, slack: ndarray, drift: ndarray, start: int, stop: int, picks: ndarray, n: int
) -> int:
    """Subtract the drift from each row's slack, and append rows with none left to `n` picks.

    `drift` has at least SCAN + 1 places, and `picks` SCAN to spare.
    """
    few, whole = load(drift, 1, SCAN), stop - (stop - start) % SCAN
    for at in range(start, whole, SCAN):
        own = load(labels, at, SCAN)
        # Any drift suits a row labelled -1: it has no slack yet, or infinite slack.
        lost = lookup(few, own & SCAN - 1) if len(drift) == SCAN + 1 else lookup(drift, own + 1)
        lefts = load(slack, at, SCAN) * KEPT - lost
        store(slack, at, lefts)
        n = append_set_bits(~bits(lefts > 0), SCAN, at, picks, n)
    for i in range(np.uint64(whole), np.uint64(stop)):
        left = slack[i] * KEPT - drift[np.uint64(labels[i] + 1)]
        slack[i] = left
        picks[np.uint64(n)] = i
        n += not left > 0
    return n


@kernel
def loosen(
    before: ndarray,
    centers: ndarray,
    frame: ndarray,
    labels: ndarray,
    slack: ndarray,
    gaps: ndarray,
    reach: float,
    picks: ndarray,
) -> tuple[int, float, float, float]:
    """Reduce `slack` and `gaps` by the centres' moves, and put the rows without slack in `picks`.

    Gives their number, the longest move, the number of gaps that are 0, and the number that are at
    most `reach` times that move.
    """
    k, zero = len(centers), splat(np.float32(0), PAD)
    moves, drift = np.empty(k + PAD, np.float32), np.empty(max(k, SCAN) + 1, np.float32)
    find_drift(before, centers, frame, moves, drift)
    for j in range(k, k + PAD):
        moves[j] = 0
    longest = zero
    for j in range(0, k, PAD):
        longest = maximum(load(moves, j, PAD), longest)
    near, closed, close = largest(longest) * reach, 0.0, 0.0
    for line in range(0, gaps.size, gaps.shape[1]):
        # Each row's nearest centre is among those without a gap.
        own = closed_here = close_here = zero
        for j in range(0, k, PAD):
            gap = from_bfloat(load(gaps, line + j, PAD))
            own = maximum(where(gap > 0, 0, load(moves, j, PAD)), own)
        own_move = largest(own)
        for j in range(0, k, PAD):
            gap = from_bfloat(load(gaps, line + j, PAD))
            gap = maximum(gap * KEPT - (load(moves, j, PAD) + own_move), 0)
            store(gaps, line + j, to_bfloat(gap))
            closed_here = closed_here + where(gap > 0, zero, 1)
            close_here = close_here + where(gap > near, zero, 1)
        closed, close = closed + total(closed_here), close + total(close_here)
    count = find_unsettled(labels, slack, drift, 0, len(labels), picks, np.int64(0))
    return count, largest(longest), closed, close
