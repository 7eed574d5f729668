"""Ranking centres for one tile of rows, four centres at a time.

A centre's *score* is `|c|^2 - 2xc`. Its dot product is taken in float32 or, among many centres, in
16-bit integers. A row whose two best scores are closer than their worst-case error is decided
again in float64, so labels are those of float64 on every CPU.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import borrowing_helper, helper
from shoalkit.kernels.products import FAST_INT16, add_int16_products, to_int16_pairs
from shoalkit.kernels.simd import (
    LANES,
    TILE,
    WIDE,
    bits,
    cast,
    evens,
    fma,
    line_items,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    quick_fma,
    splat,
    sqrt,
    store,
    swap,
    total,
    where,
)
from shoalkit.kernels.tiles import (
    FAR_CENTER,
    FAR_ROW,
    PAD,
    ROUNDOFF,
    distance,
    fill_tile,
    has_short_rows,
)

# Where the lines of `found` start. Each has a value for each row of a tile: its nearest centre,
# its slack, its squared length, an upper bound on its distance to that centre, and the highest
# score that either of its two nearest centres can have.
LABEL, SLACK, NORM, NEAR, CUTOFF, FOUND = range(0, 6 * TILE, TILE)
MAX_BOUND = 1e17  # below the true distance of a centre that was scored as FAR_CENTER
# Points are scaled to this length before they are rounded to int16. Any shorter than MIN_LENGTH,
# whose squares could underflow, are scaled as if they were that long.
CODE_LENGTH, MIN_LENGTH = 32_000, 1e-15
# Timed on Zen 3, integers repay their conversion from this many centres and columns. They also
# leave more rows in doubt, so they are given up while over a quarter of the rows so far were.
MIN_INT16_CENTERS, MIN_INT16_COLUMNS, MAX_DOUBT_SHARE = 16, 12, 0.25
MAX_INT16_COLUMNS = 4096  # keeps the rounding error below 0.1% of a point's length
_STEPS = np.arange(8, dtype=np.int32)


class Workspace(NamedTuple):
    frame: ndarray  # in the rows' type
    table: ndarray  # a line for each centre: -2c, then |c|^2, then the step of its codes
    codes: ndarray  # -2c as pairs of int16
    wanted: ndarray  # the centres to rank, filled up to a multiple of 4 with one that never wins
    ahead: ndarray  # positions in the rows to prefetch
    found: ndarray
    square: ndarray
    tile: ndarray
    words: ndarray  # the tile as pairs of int16
    scores: ndarray  # a line for each wanted centre


@helper
def workspace(rows: ndarray, frame: ndarray, k: int) -> Workspace:
    """Room for ranking, with all of the k centres wanted."""
    width = frame.shape[1]
    near_frame, wanted = np.empty((2, width), rows.dtype), np.empty(k + 2 * PAD, np.int32)
    for at in range(0, frame.size, WIDE):
        store(near_frame, at, cast(load(frame, at, WIDE), near_frame))
    for j in range(len(wanted)):
        wanted[j] = min(j, k)
    # One allocation, cut so that every part starts on a cache line.
    space = np.empty(FOUND + LANES * LANES + (2 * width + k + 4) * TILE + 16, np.float32)
    found = space[(64 - np.int64(space.ctypes.data) % 64) // 4 :]
    tile = found[FOUND + LANES * LANES :]
    for f in range(width):
        store(tile, f * TILE, splat(np.float32(0), TILE))
    table, codes = (
        np.empty((k + 1, width + 2), np.float32),
        np.empty((k + 1, width // 2), np.float32),
    )
    ahead = np.empty((TILE + 1) * (width + PAD), np.int32)
    for at in range(0, len(ahead), PAD):
        store(ahead, at, splat(np.int32(0), PAD))
    words, scores = tile[width * TILE :], tile[2 * width * TILE :]
    parts = wanted, ahead, found, found[FOUND:], tile, words, scores
    return Workspace(near_frame, table, codes, *parts)


@borrowing_helper
def tabulate(centers: ndarray, frame: ndarray, work: Workspace) -> float:
    """Fill the table and the codes, ending with a centre that never wins; give the largest |c|."""
    (k, width), table, largest = centers.shape, work.table, 0.0
    for j in range(k + 1):
        squares, line = splat(0.0, WIDE), j * table.shape[1]
        for f in range(0, width if j < k else 0, WIDE):
            shift = cast(load(work.frame, f, WIDE), np.float64)
            values = (load(centers, j * width + f, WIDE) - shift) * load(frame, width + f, WIDE)
            store(table, line + f, cast(values * -2, table))
            squares = squares + values * values
        norm = total(squares)
        largest = norm if norm > largest else largest
        if j == k or not norm < FAR_CENTER:
            norm = FAR_CENTER
            for f in range(0, width, WIDE):
                store(table, line + f, splat(np.float32(0), WIDE))
        step = 2 * max(np.sqrt(norm), MIN_LENGTH) / CODE_LENGTH
        table[j, width], table[j, width + 1] = norm, step
        for f in range(0, width if k >= MIN_INT16_CENTERS else 0, PAD):
            scaled = load(table, line + f, PAD) * (1 / step)
            store(
                work.codes,
                (j * width + f) // 2,
                to_int16_pairs(evens(scaled), evens(swap(scaled, 1))),
            )
    return np.sqrt(largest)


@borrowing_helper
def suits_int16(d: int, count: int, n_ranked: int, n_doubts: int) -> bool:
    fits = MIN_INT16_COLUMNS <= d <= MAX_INT16_COLUMNS and count >= MIN_INT16_CENTERS
    return FAST_INT16 and fits and n_doubts <= MAX_DOUBT_SHARE * (n_ranked + 4 * TILE)


@borrowing_helper
def _list_ahead(rows: ndarray, picks: ndarray, first: int, turns: int, ahead: ndarray) -> int:
    """List positions in a tile's rows, to prefetch one in each of `turns`; give their number.

    A CPU drops prefetches that come faster than memory serves them. So they are spread over the
    multiply-adds, in the order of their addresses, and up to four to a cache line.
    """
    d, line = rows.shape[1], line_items(rows)
    if has_short_rows(rows):
        return 0
    each = min(max(turns // TILE, (d - 2) // line + 2), 4 * d // line + 2)
    stride, steps = (d - 2) // (each - 1) + 1, load(_STEPS, 0, 8)
    for lane in range(TILE):
        start = np.int64(picks[np.uint64(first + lane)]) * d
        for at in range(0, each, 8):
            store(ahead, lane * each + at, steps * stride + (start + at * stride))
        ahead[np.uint64(lane * each + each - 1)] = start + d - 1
    return TILE * each


@borrowing_helper
def rank(
    rows: ndarray,
    picks: ndarray,
    first: int,
    work: Workspace,
    count: int,
    reach: float,
    int16: bool,
) -> float:
    """Rank the first `count` wanted centres for `rows[picks[first:first + TILE]]`.

    This fills the scores and `found`, and prefetches the next tile, which `picks` must hold. A
    row in doubt gets no slack. Gives g, such that the score of any centre at a distance D is off
    by less than `g * (5 |x|^2 + 3 D^2)`.
    """
    fill_tile(rows, picks, first, work.frame, work.square, work.tile)
    d = rows.shape[1]
    tile, table, codes, wanted = work.tile, work.table, work.codes, work.wanted
    zero, last = splat(np.float32(0), TILE), np.uint64(table.shape[1] - 2)
    a = b = c = e = zero
    for f in range(0, d * TILE, 4 * TILE):
        x, y = load(tile, f, TILE), load(tile, f + TILE, TILE)
        a, b = fma(x, x, a), fma(y, y, b)
        x, y = load(tile, f + 2 * TILE, TILE), load(tile, f + 3 * TILE, TILE)
        c, e = fma(x, x, c), fma(y, y, e)
    norm = a + b + (c + e)
    length = sqrt(maximum(norm, MIN_LENGTH**2))
    n_words, step = (d + 1) // 2, length * (1 / CODE_LENGTH)
    if int16:
        factor = (zero + 1) / step
        for w in range(n_words):
            x, y = load(tile, 2 * w * TILE, TILE), load(tile, (2 * w + 1) * TILE, TILE)
            store(work.words, w * TILE, to_int16_pairs(x * factor, y * factor))

    turns, cursor = n_words if int16 else d, 0
    n_ahead = _list_ahead(rows, picks, first + TILE, (count + 3) // 4 * turns, work.ahead)
    best = second = zero + FAR_CENTER
    label = zero
    for at in range(0, count, 4):
        p, q = np.uint64(wanted[np.uint64(at)]), np.uint64(wanted[np.uint64(at + 1)])
        r, s = np.uint64(wanted[np.uint64(at + 2)]), np.uint64(wanted[np.uint64(at + 3)])
        if int16:
            t = u = v = z = splat(np.int32(0), TILE)
            for w in range(n_words):
                if cursor < n_ahead:
                    prefetch(rows, work.ahead[np.uint64(cursor + w)])
                x = load(work.words, w * TILE, TILE)
                t, u = add_int16_products(t, x, codes[p, w]), add_int16_products(u, x, codes[q, w])
                v, z = add_int16_products(v, x, codes[r, w]), add_int16_products(z, x, codes[s, w])
            a = fma(cast(t, tile) * step, table[p, -1], table[p, last])
            b = fma(cast(u, tile) * step, table[q, -1], table[q, last])
            c = fma(cast(v, tile) * step, table[r, -1], table[r, last])
            e = fma(cast(z, tile) * step, table[s, -1], table[s, last])
        else:
            a, b = splat(table[p, last], TILE), splat(table[q, last], TILE)
            c, e = splat(table[r, last], TILE), splat(table[s, last], TILE)
            for f in range(d):
                if cursor < n_ahead:
                    prefetch(rows, work.ahead[np.uint64(cursor + f)])
                x = load(tile, f * TILE, TILE)
                a, b = quick_fma(x, table[p, f], a), quick_fma(x, table[q, f], b)
                if count > 2:
                    c, e = quick_fma(x, table[r, f], c), quick_fma(x, table[s, f], e)
        cursor += turns
        for score, index, place in ((a, p, at), (b, q, at + 1), (c, r, at + 2), (e, s, at + 3)):
            store(work.scores, place * TILE, score)
            second = minimum(second, maximum(best, score))
            label = where(score < best, np.int32(index), label)
            best = minimum(score, best)

    for at in range(cursor, n_ahead):
        prefetch(rows, work.ahead[np.uint64(at)])

    # Rounding to float32 moves a score by at most growth * |c| (|c| + 2|x|), and rounding to int16
    # by coarseness * |c| |x| more. A centre that could be among the best two is no longer than
    # the row plus the distance between them.
    growth = (d + 12) * ROUNDOFF
    coarseness = 2.02 * np.sqrt(d) / CODE_LENGTH if int16 else 0.0
    far = sqrt(maximum(fma(norm, 1 + growth, second), 0))
    size = minimum((length + far) * 1.5, reach) + MIN_LENGTH
    error = fma(size, fma(length, 2 * growth + coarseness, size * growth), 1e-30)
    near = sqrt(maximum(fma(norm, 1 + growth, best) + error, 0))
    margin = (second - best - error * 2) / (near + far) * (1 - 16 * ROUNDOFF)
    store(work.found, LABEL, label)
    store(work.found, SLACK, where(norm < FAR_ROW, minimum(zero + MAX_BOUND, margin), 0))
    store(work.found, NORM, norm)
    store(work.found, NEAR, near)
    store(work.found, CUTOFF, where(norm < FAR_ROW, fma(error, 2.5, second), np.inf))
    return growth + coarseness / 3


@borrowing_helper
def recheck(
    rows: ndarray,
    picks: ndarray,
    first: int,
    n: int,
    frame: ndarray,
    centers: ndarray,
    count: int,
    work: Workspace,
) -> int:
    """Decide those of the tile's `n` rows that are in doubt, in float64; give their number."""
    found, n_doubts = work.found, 0
    doubts = ~bits(load(found, SLACK, TILE) > 0)
    while lowest_bit(doubts) < n:
        lane, doubts, n_doubts = lowest_bit(doubts), doubts & doubts - 1, n_doubts + 1
        i, label, best, second = np.int64(picks[first + lane]), -1, np.inf, np.inf
        cutoff = found[CUTOFF + lane]
        for at in range(count):
            if work.scores[np.uint64(at * TILE + lane)] > cutoff:
                continue
            squared = distance(rows, i, centers, np.int64(work.wanted[at]), frame)
            if squared < best:
                label, best, second = work.wanted[at], squared, best
            elif squared < second:
                second = squared
            elif squared != squared:
                break
        margin = min(np.sqrt(second) * (1 - 1e-12) - np.sqrt(best), FAR_ROW) * (1 - 4 * ROUNDOFF)
        found[LABEL + lane], found[SLACK + lane] = label, margin if label >= 0 else np.inf
    return n_doubts
