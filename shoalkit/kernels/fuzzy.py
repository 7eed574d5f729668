"""The fuzzy c-means pass: distances, memberships and weighted sums in one visit to each row.

With `r` the nearest centre's squared distance over another's, `t = r^(1/(m-1))` and `S` the sum
of `t`, a membership is `t / S` and its m-th power is `t r / S^m`. No `t` exceeds 1, so nothing
overflows however near m is to 1. A batch is worked in the rows' type, and added up in float64.
"""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.exponential import exp2, log2
from shoalkit.kernels.jit import borrowing_helper, kernel
from shoalkit.kernels.simd import (
    LANES,
    TILE,
    fma,
    line_items,
    load,
    maximum,
    minimum,
    n_lanes,
    prefetch,
    sqrt,
    store,
    total,
    where,
    zeros,
)
from shoalkit.kernels.tiles import fill_tile

BATCH = 256  # rows whose memberships are held at once, few enough to stay in the cache
# Rows are summed in vectors of one size on every CPU, so that the sums round alike. The rest is
# done lane by lane, in at least two registers so that their latencies overlap.
SUM_BYTES, SPAN_BYTES = 64, max(64, 8 * LANES)
RATIO_BYTES = 2 * SPAN_BYTES  # logarithms and powers are long chains, and need more overlap
# Weighted sums over rows: of 1, u^m d^2, u^2, -u ln u and u^2 d^2.
TOTALS = MASS, OBJECTIVE, CRISPNESS, ENTROPY, COMPACTNESS = range(5)


@kernel
def fuzzy_pass(
    rows: ndarray,
    weights: ndarray,
    frame: ndarray,
    centers: ndarray,
    m: float,
    sums: ndarray,
    totals: ndarray,
    shares: ndarray,
) -> None:
    """Add the rows' part to `totals` and to `sums`, which is (k, d + 1).

    `sums` takes `u^m (row - centre)` in the rows' units, then `u^m`. If it is empty, the pass fills
    all of `totals`, and not only the first two, and writes memberships to `shares` unless that is
    empty too. Empty `weights` mean 1. A row with NaN counts for nothing, and its shares are NaN.
    """
    (n, d), k, width = rows.shape, len(centers), frame.shape[1]
    fours, stride = (k + 3) // 4 * 4, (width + 1) * TILE
    space = np.empty(BATCH * (width + fours + 8) + LANES * LANES + 16, rows.dtype)
    space = space[(64 - np.int64(space.ctypes.data) % 64) // rows.itemsize :]
    terms, mass, each, tiles = space, space[5 * BATCH :], space[6 * BATCH :], space[7 * BATCH :]
    table, square = space[BATCH * (width + 8) :], space[BATCH * (width + fours + 8) :]
    near_frame, packed = np.empty((2, width), rows.dtype), np.empty((d, fours), rows.dtype)
    picks = np.empty(BATCH + TILE, np.int64)
    for f in range(width):
        # A column that the metric ignores is still summed, so that its centres mean something.
        near_frame[0, f], near_frame[1, f] = frame[0, f], frame[1, f] if frame[1, f] else 1.0
    # Each column's place in a tile: first those that the metric counts, as in `packed`.
    places, live = np.empty(d, np.int64), 0
    for f in range(d):
        places[live if frame[1, f] else d - 1 - f + live] = f * TILE
        for j in range(fours):
            # Rounded as a row is, so that a row on a centre is at a distance of exactly 0.
            packed[live, j] = centers[min(j, k - 1), f] - near_frame[0, f]
            packed[live, j] *= near_frame[1, f]
        live += frame[1, f] != 0

    # Powers below 2^least are dropped, well before they would become slow subnormal numbers.
    least, zero = -80.0 if rows.itemsize == 4 else -800.0, zeros(rows, SPAN_BYTES)
    floor, span = 2.0 ** (least * (1 - 1 / m)), zeros(rows, RATIO_BYTES)
    for start in range(0, n, BATCH):
        count = min(BATCH, n - start)
        heaviest = _weigh(weights, start, count, mass)
        for i in range(BATCH + TILE):
            picks[i] = min(start + i, n - 1)
        for first in range(0, count, n_lanes(zero)):
            tile = tiles[first // TILE * stride + first % TILE :]
            if first % TILE == 0:
                fill_tile(rows, picks, first, near_frame, square, tile)
            store(each, first, _distances(tile, packed, places, live, table[first:], zero))
        for first in range(0, count, n_lanes(span)):
            column, nearest = table[first:], load(each, first, span)
            whole, squares, logs, spread = _ratios(column, k, nearest, m, floor, sums.size > 0)

            weight = where(nearest == nearest, load(mass, first, span), 0)
            usable, log_whole = weight > 0, log2(whole)
            factor = exp2(maximum(log_whole * -m, least)) * weight
            store(terms, MASS * BATCH + first, weight)
            store(terms, OBJECTIVE * BATCH + first, where(usable, factor * whole * nearest, 0))
            if sums.size:
                store(each, first, where(usable, factor, 0))
                continue
            part, entropy = weight / (whole * whole), (log_whole - logs / whole) * np.log(2.0)
            store(terms, CRISPNESS * BATCH + first, where(usable, squares * part, 0))
            store(terms, ENTROPY * BATCH + first, where(usable, entropy * weight, 0))
            store(terms, COMPACTNESS * BATCH + first, where(usable, spread * part, 0))
            if shares.size:
                store(each, first, whole + nearest * 0)  # NaN for a row that is not finite
                for i in range(min(n_lanes(span), count - first)):
                    for j in range(k):
                        shares[start + first + i, j] = column[j * BATCH + i] / each[first + i]
        for line in range(OBJECTIVE + 1 if sums.size else len(totals)):
            added = zeros(rows, SUM_BYTES)
            for first in range(0, count, n_lanes(added)):
                added = added + load(terms, line * BATCH + first, added)
            totals[line] += total(added) * heaviest
        if sums.size:
            for first in range(0, count, n_lanes(zero)):
                at, pull = first // TILE * stride + first % TILE, load(each, first, zero)
                for f in range(at, at + d * TILE, TILE):
                    store(tiles, f, where(pull > 0, load(tiles, f, zero) * pull, 0))
                store(tiles, at + d * TILE, pull)
            _accumulate(tiles, stride, table, count, heaviest, sums, rows, start + BATCH)

    for j in range(len(sums)):
        for f in range(d):
            offset = centers[j, f] - near_frame[0, f]
            sums[j, f] = sums[j, f] / near_frame[1, f] - offset * sums[j, d]


@borrowing_helper
def _weigh(weights: ndarray, start: int, count: int, mass: ndarray) -> float:
    """Fill `mass` with a batch's weights over the largest, which float32 can hold; give that."""
    heaviest = 1e-300 if weights.size else 1.0
    for i in range(BATCH):
        mass[i] = i < count
    if weights.size:
        for i in range(count):
            heaviest = max(heaviest, weights[np.uint64(start + i)])
        for i in range(count):
            mass[i] = weights[np.uint64(start + i)] / heaviest
    return heaviest


@borrowing_helper
def _distances(
    tile: ndarray, packed: ndarray, places: ndarray, live: int, table: ndarray, zero: ndarray
) -> ndarray:
    """Write squared distances to `table`, four centres at a time; give the least, or NaN."""
    nearest = zero + np.inf
    for j in range(0, packed.shape[1], 4):
        a = b = c = e = zero
        for f in range(np.uint64(live)):
            x, at = load(tile, places[f], zero), np.uint64(j)
            p, q = x - packed[f, at], x - packed[f, at + np.uint64(1)]
            r, s = x - packed[f, at + np.uint64(2)], x - packed[f, at + np.uint64(3)]
            a, b, c, e = fma(p, p, a), fma(q, q, b), fma(r, r, c), fma(s, s, e)
        store(table, j * BATCH, a)
        store(table, (j + 1) * BATCH, b)
        store(table, (j + 2) * BATCH, c)
        store(table, (j + 3) * BATCH, e)
        nearest = minimum(nearest, minimum(minimum(a, b), minimum(c, e)))
    for f in range(live, len(places)):  # NaN in an ignored column leaves a row out too
        nearest = fma(load(tile, places[f], zero), 0, nearest)
    return nearest


@borrowing_helper
def _ratios(
    table: ndarray, k: int, nearest: ndarray, m: float, floor: float, stepping: bool
) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """Turn squared distances into `t r` for a step, or else into `t`.

    Gives the sums of t, t^2, t log2 t and t^2 d^2. Ratios below `floor` count as 0.
    """
    power = 1 / (m - 1)
    halves = np.int64(min(2 * power, 1e3) + 0.5)
    # The default m makes the power a whole or half number, which needs no logarithm.
    by_squaring = stepping and halves < 256 and abs(2 * power - halves) < 1e-12 * power
    whole = squares = logs = spread = zero = where(nearest < 0, nearest, 0)
    for j in range(k):
        squared = load(table, j * BATCH, zero)
        ratio = where(squared > nearest, nearest / squared, 1)
        faint, ratio = ratio < floor, maximum(ratio, floor)
        if by_squaring:
            t, base, left = sqrt(ratio) if halves & 1 else zero + 1, ratio, halves >> 1
            while left > 1:
                t, base, left = t * base if left & 1 else t, base * base, left >> 1
            t, log_t = t * base if left else t, zero
        else:
            log_t = log2(ratio) * power
            t = exp2(log_t)
        t = where(faint, 0, t)
        whole = whole + t
        store(table, j * BATCH, t * ratio if stepping else t)
        if not stepping:
            squares, logs = fma(t, t, squares), fma(t, log_t, logs)
            spread = spread + where(faint, 0, t * t * squared)
    return whole, squares, logs, spread


@borrowing_helper
def _accumulate(
    tiles: ndarray,
    stride: int,
    table: ndarray,
    count: int,
    scale: float,
    sums: ndarray,
    rows: ndarray,
    following: int,
) -> None:
    """Add the product of the table and the batch, four centres at a time.

    Its operands are in the cache, so the rows from `following` on are prefetched meanwhile.
    """
    k, line, zero = len(sums), line_items(rows), zeros(rows, SUM_BYTES)
    ahead, last = following * rows.shape[1], (following + BATCH) * rows.shape[1]
    for j in range(0, k, 4):
        for f in range(sums.shape[1]):
            a = b = c = e = zero
            for i in range(0, count, n_lanes(zero)):
                prefetch(rows, min(ahead, last))
                ahead += line
                x = load(tiles, (i & -TILE) * (stride // TILE) + f * TILE + (i & TILE - 1), zero)
                a = fma(x, load(table, j * BATCH + i, zero), a)
                b = fma(x, load(table, (j + 1) * BATCH + i, zero), b)
                c = fma(x, load(table, (j + 2) * BATCH + i, zero), c)
                e = fma(x, load(table, (j + 3) * BATCH + i, zero), e)
            sums[np.uint64(j), f] += total(a) * scale
            if j + 1 < k:
                sums[np.uint64(j + 1), f] += total(b) * scale
            if j + 2 < k:
                sums[np.uint64(j + 2), f] += total(c) * scale
            if j + 3 < k:
                sums[np.uint64(j + 3), f] += total(e) * scale
