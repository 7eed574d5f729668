"""The k-means pass: find each row's nearest centre and keep the clusters' sums.

Distances are ranked in float32, a tile of rows against four centres at a time. A row whose two
best are closer than float32's worst-case error is decided again in float64, so labels are those
of float64 on every CPU. Each row keeps its *slack*, a lower bound on how much farther its second
centre is than its first (Hamerly's two bounds, as one number). When centres move, slack is reduced
by the most that the move could have changed it, and only rows whose slack reaches 0 are read.
"""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import helper, kernel
from shoalkit.kernels.simd import (
    LANES,
    TILE,
    bits,
    fma,
    load,
    lookup,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    where,
)
from shoalkit.kernels.sums import COUNT, WEIGHT, add_row, recenter
from shoalkit.kernels.tiles import (
    FAR_CENTER,
    FAR_ROW,
    ROUNDOFF,
    append_set_bits,
    distance,
    fill_tile,
)

BATCH = 4096  # rows whose slack is checked at once; their labels and slack fill a 32 kB cache
# Sums hold 53 bits more than float64. Subtracting a row that is 1e9 (30 bits) times as long or as
# heavy as the rest uses up most of those, so the sums are then recomputed.
HUGE_NORM, HUGE_WEIGHT = 1e18, 1e9

SCAN = max(LANES, 8)


@kernel
def lloyd(
    rows: ndarray,
    weights: ndarray,
    frame: ndarray,
    seen: ndarray,
    centers: ndarray,
    labels: ndarray,
    slack: ndarray,
    sums: ndarray,
    steps: int,
    tol: float,
) -> int:
    """Bring `labels`, `slack` and `sums` from the centres `seen` up to date with `centers`.

    Then take up to `steps` Lloyd steps in place, ending early once the squared shift is at most
    `tol`. Empty `weights` mean 1, empty `sums` are not kept, and a row that is not finite gets
    label -1. Start from labels of -1 and no slack. Returns the number of rows read.
    """
    (n, d), (k, width) = rows.shape, centers.shape
    # Scratch space, carved from one allocation so that every part starts on a cache line.
    space = np.empty((width + 3) * TILE + LANES * LANES + 16, np.float32)
    space = space[(64 - np.int64(space.ctypes.data) % 64) // 4 :]
    found, square, tile = space, space[3 * TILE :], space[3 * TILE + LANES * LANES :]
    packed = np.empty((k + 3) // 4 * 4 * (d + 1), np.float32)
    drift = np.empty(max(k + 1, SCAN), np.float32)
    picks = np.empty(BATCH + 4 * TILE, np.int32)
    before = np.empty((k, width), np.float64)
    near_frame = np.empty((2, width), rows.dtype)
    for f in range(width):
        near_frame[0, f], near_frame[1, f] = frame[0, f], frame[1, f]
    for j in range(k):
        for f in range(width):
            before[j, f] = seen[j, f]

    read, step = 0, 0
    while True:
        shift = _drift(before, centers, frame, drift)
        reach = _pack(centers, near_frame, frame, d, packed)
        waiting, stale = 0, False
        for start in range(0, n, BATCH):
            waiting = _unsettled(labels, slack, drift, start, min(start + BATCH, n), picks, waiting)
            # The last full tile waits for the next batch, so that there is always one to prefetch.
            ready = waiting if start + BATCH >= n else max(0, waiting // TILE - 1) * TILE
            for at in range(waiting, waiting + 2 * TILE):
                picks[at] = start
            for first in range(0, ready, TILE):
                fill_tile(rows, picks, first, near_frame, square, tile)
                _rank(tile, packed, k, d, reach, found)
                for lane in range(min(TILE, ready - first)):
                    i = np.int64(picks[np.uint64(first + lane)])
                    label, margin = np.int64(found[lane]), found[np.uint64(TILE + lane)]
                    if not margin > 0:
                        label, margin = _rank_exactly(rows, i, centers, frame)
                    old, slack[np.uint64(i)] = labels[np.uint64(i)], margin
                    if label == old:
                        continue
                    labels[np.uint64(i)] = label
                    if sums.size:
                        weight = weights[np.uint64(i)] if weights.size else 1.0
                        if label >= 0:
                            add_row(sums, label, rows, i, weight)
                        if old >= 0:
                            add_row(sums, np.int64(old), rows, i, -weight)
                            stale |= not found[2 * TILE + lane] < HUGE_NORM
                            left = sums[0, old, WEIGHT] + sums[1, old, WEIGHT]
                            stale |= weight > HUGE_WEIGHT * left and sums[0, old, COUNT] > 0
            read += ready
            waiting -= ready
            for at in range(waiting):
                picks[at] = picks[ready + at]

        if stale:
            _sum_afresh(rows, weights, labels, sums)
        if step == steps or (step and shift <= tol):
            return read
        step += 1
        for j in range(k):
            for f in range(width):
                before[j, f] = centers[j, f]
            recenter(sums, j, centers)


@helper
def _drift(before: ndarray, centers: ndarray, frame: ndarray, drift: ndarray) -> float:
    """Set `drift[j + 1]` to the slack that rows of cluster j lose; give the squared shift."""
    shift, most, next_most = 0.0, np.float32(0), np.float32(0)
    for j in range(len(centers)):
        moved = distance(before, j, centers, j, frame)
        shift += moved
        step = np.float32(np.sqrt(moved) * (1 + 8 * ROUNDOFF))
        drift[j + 1] = step
        if step > most:
            most, next_most = step, most
        elif step > next_most:
            next_most = step
    drift[0] = 0
    for j in range(len(centers)):
        drift[j + 1] += next_most if drift[j + 1] == most else most
    return shift


@helper
def _pack(centers: ndarray, near_frame: ndarray, frame: ndarray, d: int, packed: ndarray) -> float:
    """Lay out -2c and |c|^2 in fours, in the order of their use; give the largest norm."""
    largest = 0.0
    for j in range(len(packed) // (d + 1)):
        at, norm = j // 4 * 4 * (d + 1) + j % 4, FAR_CENTER
        if j < len(centers):
            norm = 0.0
            for f in range(d):
                value = (centers[j, f] - near_frame[0, f]) * frame[1, f]
                packed[at + 4 * (f + 1)] = -2 * value
                norm += value * value
            largest = norm if norm > largest else largest
        if not norm < FAR_CENTER:
            norm = FAR_CENTER
            for f in range(d):
                packed[at + 4 * (f + 1)] = 0
        packed[at] = norm
    return np.sqrt(largest)


@helper
def _unsettled(
    labels: ndarray, slack: ndarray, drift: ndarray, start: int, stop: int, picks: ndarray, n: int
) -> int:
    """Subtract the drift from each row's slack, and append rows with none left to `n` picks."""
    kept, few = np.float32(1 - 4 * ROUNDOFF), load(drift, 0, SCAN)
    whole = stop - (stop - start) % SCAN
    for at in range(start, whole, SCAN):
        clusters = load(labels, at, SCAN) + 1
        lost = lookup(few, clusters) if len(drift) == SCAN else lookup(drift, clusters)
        lefts = load(slack, at, SCAN) * kept - lost
        store(slack, at, lefts)
        n = append_set_bits(~bits(lefts > 0), SCAN, at, picks, n)
    for i in range(np.uint64(whole), np.uint64(stop)):
        left = slack[i] * kept - drift[np.uint64(labels[i] + 1)]
        slack[i] = left
        picks[np.uint64(n)] = i
        n += not left > 0
    return n


@helper
def _rank(tile: ndarray, packed: ndarray, k: int, d: int, reach: float, found: ndarray) -> None:
    """Write the tile's nearest centres, slack (none if in doubt) and squared norms to `found`."""
    zero = splat(np.float32(0), TILE)
    best = second = zero + FAR_CENTER
    label = norm = zero
    for j in range(0, k, 4):
        at = j * (d + 1)
        a, b = zero + packed[np.uint64(at)], zero + packed[np.uint64(at + 1)]
        c, e = zero + packed[np.uint64(at + 2)], zero + packed[np.uint64(at + 3)]
        for f in range(d):
            at += 4
            x = load(tile, f * TILE, TILE)
            a, b = fma(x, packed[np.uint64(at)], a), fma(x, packed[np.uint64(at + 1)], b)
            if j == 0:
                norm = fma(x, x, norm)
            if k > 2:
                c, e = fma(x, packed[np.uint64(at + 2)], c), fma(x, packed[np.uint64(at + 3)], e)
        for score, index in ((a, j), (b, j + 1), (c, j + 2), (e, j + 3)):
            second = minimum(second, maximum(best, score))
            label = where(score < best, index, label)
            best = minimum(score, best)

    # A score |c|^2 - 2xc is off by at most growth * |c| (|c| + 2|x|), and a centre that could be
    # among the best two is no longer than the row plus the distance between them.
    growth = (d + 10) * ROUNDOFF
    length, far = sqrt(norm), sqrt(maximum(fma(norm, 1 + growth, second), 0))
    size = minimum((length + far) * 1.5, reach)
    error = fma(size * growth, fma(length, 2, size), 1e-30)
    near = sqrt(maximum(fma(norm, 1 + growth, best) + error, 0))
    margin = (second - best - error * 2) / (near + far) * (1 - 16 * ROUNDOFF)
    store(found, 0, label)
    store(found, TILE, where(norm < FAR_ROW, margin, 0))
    store(found, 2 * TILE, norm)


@helper
def _rank_exactly(
    rows: ndarray, i: int, centers: ndarray, frame: ndarray
) -> tuple[int, np.float32]:
    label, best, second = -1, np.inf, np.inf
    for j in range(len(centers)):
        squared = distance(rows, i, centers, j, frame)
        if squared < best:
            label, best, second = j, squared, best
        elif squared < second:
            second = squared
        elif squared != squared:
            return -1, np.float32(np.inf)
    margin = np.sqrt(second) * (1 - 1e-12) - np.sqrt(best)
    return label, np.float32(min(margin, FAR_ROW) * (1 - 4 * ROUNDOFF))


@helper
def _sum_afresh(rows: ndarray, weights: ndarray, labels: ndarray, sums: ndarray) -> None:
    for j in range(sums.shape[1]):
        for f in range(sums.shape[2]):
            sums[0, j, f] = sums[1, j, f] = 0
    for i in range(len(rows)):
        if labels[i] >= 0:
            add_row(sums, np.int64(labels[i]), rows, i, weights[i] if weights.size else 1.0)
