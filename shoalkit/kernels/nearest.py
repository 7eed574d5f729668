"""The k-means pass: find each row's nearest centre and keep the clusters' sums.

`scoring` explains how centres are ranked, and `bounds` what slack and gaps are.

The *state* of some rows is their labels, their slack and their clusters' sums. It starts with
labels of -1 and no slack. Empty sums are not kept, empty `weights` mean 1, and a row that is not
finite keeps the label -1.
"""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.bounds import KEPT, SCAN, find_drift, find_unsettled
from shoalkit.kernels.jit import borrowing_helper, kernel
from shoalkit.kernels.ranking import squared_error
from shoalkit.kernels.scoring import (
    FOUND,
    LABEL,
    MAX_BOUND,
    NEAR,
    NORM,
    SLACK,
    rank,
    recheck,
    suits_int16,
    tabulate,
    workspace,
)
from shoalkit.kernels.simd import (
    TILE,
    WIDE,
    bits,
    fma,
    from_bfloat,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    smallest,
    splat,
    sqrt,
    store,
    to_bfloat,
    where,
)
from shoalkit.kernels.sums import COUNT, WEIGHT, add_row, add_rows, recenter
from shoalkit.kernels.tiles import (
    FAR_ROW,
    PAD,
    ROUNDOFF,
    append_set_bits,
)

BATCH = 4096  # rows whose slack is checked at once; their labels and slack fill a 32 kB cache
# Sums hold 53 bits more than float64. Subtracting a row that is 1e9 (30 bits) times as long or as
# heavy as the rest uses up most of those, so the sums are then recomputed.
HUGE_NORM, HUGE_WEIGHT = 1e18, 1e9

State = tuple[ndarray, ndarray, ndarray]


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
    """Bring the state from the centres `seen` up to date with `centers`, by slack alone.

    Then take up to `steps` Lloyd steps in place, ending early once the squared shift is at most
    `tol`. Returns the number of rows read.
    """
    (n, d), (k, width), state = rows.shape, centers.shape, (labels, slack, sums)
    work = workspace(rows, frame, k)
    moves, drift = np.empty(k, np.float32), np.empty(max(k, SCAN) + 1, np.float32)
    picks, before = np.empty(BATCH + 4 * TILE, np.int32), np.empty((k, width), np.float64)
    for at in range(0, k * width, WIDE):
        store(before, at, load(seen, at, WIDE))

    read, doubts, step = np.int64(0), np.int64(0), 0
    while True:
        shift = find_drift(before, centers, frame, moves, drift)
        reach = tabulate(centers, frame, work)
        waiting, stale = np.int64(0), False
        for start in range(0, n, BATCH):
            stop = min(start + BATCH, n)
            waiting = find_unsettled(labels, slack, drift, start, stop, picks, waiting)
            # The last full tile waits for the next batch, so that there is always one to prefetch.
            ready = waiting if stop == n else max(0, waiting // TILE - 1) * TILE
            for at in range(waiting, waiting + 2 * TILE):
                picks[at] = start
            for first in range(0, ready, TILE):
                count = min(TILE, ready - first)
                int16 = suits_int16(d, k, read + first, doubts)
                rank(rows, picks, first, work, k, reach, int16)
                doubts += recheck(rows, picks, first, count, frame, centers, k, work)
                stale |= _commit(rows, weights, picks, first, count, work.found, state)
            read += ready
            waiting -= ready
            for at in range(waiting):
                picks[at] = picks[ready + at]

        if stale:
            _sum_afresh(rows, weights, labels, sums)
        if step == steps or (step and shift <= tol):
            return read
        step += 1
        for at in range(0, k * width, WIDE):
            store(before, at, load(centers, at, WIDE))
        for j in range(k):
            recenter(sums, j, centers)


@kernel
def rank_tiles(
    rows: ndarray,
    weights: ndarray,
    frame: ndarray,
    centers: ndarray,
    labels: ndarray,
    slack: ndarray,
    sums: ndarray,
    order: ndarray,
    gaps: ndarray,
    margin: float,
) -> None:
    """Rank each tile of `rows[order]` against the centres whose gap is at most `margin`.

    This renews those gaps. `order` is padded with repeated rows, to one tile more than `gaps` has.
    """
    d, k, state, stale = rows.shape[1], len(centers), (labels, slack, sums), False
    work, doubts = workspace(rows, frame, k), np.int64(0)
    reach, wanted, found = tabulate(centers, frame, work), work.wanted, work.found
    for t in range(len(gaps)):
        first, count, skipped = t * TILE, np.int64(0), splat(np.float32(MAX_BOUND), PAD)
        for lane in range(first + TILE, first + 2 * TILE):
            prefetch(labels, order[np.uint64(lane)])
            prefetch(slack, order[np.uint64(lane)])
        for j in range(0, k, PAD):
            gap = from_bfloat(load(gaps, t * gaps.shape[1] + j, PAD))
            count = append_set_bits(bits(gap <= margin), PAD, j, wanted, count)
            skipped = minimum(where(gap <= margin, MAX_BOUND, gap), skipped)
        for at in range(count, count + 3):
            wanted[at] = k
        int16 = suits_int16(d, count, first, doubts)
        growth = rank(rows, order, first, work, count, reach, int16)
        doubts += recheck(rows, order, first, np.int64(TILE), frame, centers, count, work)
        store(found, SLACK, minimum(load(found, SLACK, TILE), smallest(skipped)))
        stale |= _commit(rows, weights, order, first, np.int64(TILE), found, state)

        norm = load(found, NORM, TILE)
        base = where(norm < FAR_ROW, fma(norm, 1 - 7 * growth, -1e-30), -np.inf)
        near = load(found, NEAR, TILE) * (1 + 4 * ROUNDOFF)
        for at in range(count):
            far = sqrt(maximum(load(work.scores, at * TILE, TILE) + base, 0))
            least = smallest(maximum(far * (1 - 2 * growth) - near, 0))
            least = splat(min(least, np.float32(MAX_BOUND)), 1)
            store(gaps, t * gaps.shape[1] + wanted[at], to_bfloat(least))
    if stale:
        _sum_afresh(rows, weights, labels, sums)


@kernel
def adopt(
    rows: ndarray,
    weights: ndarray,
    labels: ndarray,
    slack: ndarray,
    sums: ndarray,
    picks: ndarray,
    nearest: ndarray,
    squared: ndarray,
    norms: ndarray,
) -> None:
    """Put what `CenterIndex.search` found for `rows[picks]` in the state.

    Rows get slack only if it found two centres for each.
    """
    found, stale, width = np.empty(FOUND, np.float32), False, rows.shape[1] + PAD
    for first in range(0, len(picks), TILE):
        count = min(TILE, len(picks) - first)
        for lane in range(count):
            at, norm = first + lane, norms[first + lane]
            best, second = squared[at, 0], min(squared[at, -1], np.float32(MAX_BOUND**2))
            near = np.sqrt(best + squared_error(best, norm, width))
            far = np.sqrt(max(second - squared_error(second, norm, width), np.float32(0)))
            margin = far * KEPT - near if norm < FAR_ROW else 0
            found[LABEL + lane], found[NORM + lane] = nearest[at, 0], norm
            found[SLACK + lane] = margin if nearest[at, 0] >= 0 else np.inf
        stale |= _commit(rows, weights, picks, first, count, found, (labels, slack, sums))
    if stale:
        _sum_afresh(rows, weights, labels, sums)


@borrowing_helper
def _commit(
    rows: ndarray,
    weights: ndarray,
    picks: ndarray,
    first: int,
    count: int,
    found: ndarray,
    state: State,
) -> bool:
    """Put a tile's results in the state; give whether the sums must be recomputed."""
    (labels, slack, sums), changed, stale = state, 0, False
    for lane in range(count):
        i, label = np.uint64(picks[np.uint64(first + lane)]), np.int32(found[LABEL + lane])
        slack[i] = found[SLACK + lane]
        if sums.size:
            changed |= np.int64(labels[i] != label) << lane
        else:
            labels[i] = label
    while changed:
        lane, changed = lowest_bit(changed), changed & changed - 1
        i = np.uint64(picks[np.uint64(first + lane)])
        old, labels[i] = np.int64(labels[i]), found[np.uint64(LABEL + lane)]
        weight = weights[i] if weights.size else 1.0
        for j, change in ((np.int64(labels[i]), weight), (old, -weight)):
            if j >= 0 and old != labels[i]:
                add_row(sums, j, rows, np.int64(i), change)
        if old >= 0:
            left = sums[0, old, WEIGHT] + sums[1, old, WEIGHT]
            stale |= not found[np.uint64(NORM + lane)] < HUGE_NORM
            stale |= weight > HUGE_WEIGHT * left and sums[0, old, COUNT] > 0
    return stale


@borrowing_helper
def _sum_afresh(rows: ndarray, weights: ndarray, labels: ndarray, sums: ndarray) -> None:
    for at in range(0, sums.size, WIDE):
        store(sums, at, splat(0.0, WIDE))
    add_rows(sums, np.int64(0), rows, weights, labels)
