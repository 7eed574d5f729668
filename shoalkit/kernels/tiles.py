"""Reading rows: as transposed tiles for fast ranking, or singly in float64 for exact distances.

A *frame* is a (2, padded d) float64 array of a shift and a scale for each column; kernels see
`(row - shift) * scale`. Centres are float64, in the rows' units, padded with zeros alike.
"""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import borrowing_helper
from shoalkit.kernels.simd import (
    LANES,
    TILE,
    WIDE,
    cast,
    line_items,
    load,
    load_first,
    lookup,
    prefetch,
    splat,
    store,
    total,
    transpose,
)

PAD = 16  # a multiple of every vector length used along a row
# Up to this many columns, values are gathered one by one: a transpose would move mostly padding.
MAX_GATHERED_COLUMNS = 3
# Longer rows are not prefetched while a tile is filled, as the CPU would drop most of the requests.
MAX_SHORT_ROW_LINES = 2.5  # cache lines; timed on Zen 3

ROUNDOFF = 2.0**-24  # float32's largest relative rounding error
# Limits on squared norms in the frame, which keep scores below float32's 3e38. A centre beyond
# FAR_CENTER gets one score for every row. It cannot be nearest to a row within FAR_ROW, and other
# rows are decided in float64.
FAR_CENTER, FAR_ROW = 1e36, 1e30

# Where each byte has set bits, and how many: this turns a mask into indices without a branch.
_BITS = np.arange(256)[:, None] >> np.arange(8) & 1
SET_BITS, BIT_COUNT = np.argsort(-_BITS, kind="stable").astype(np.int32), _BITS.sum(axis=1)


def padded(values: ndarray) -> ndarray:
    """A float64 copy of a 2-D array, with zeros added so that rows hold whole vectors."""
    out = np.zeros((len(values), -(-values.shape[1] // PAD) * PAD))
    out[:, : values.shape[1]] = values
    return out


@borrowing_helper
def has_short_rows(rows: ndarray) -> bool:
    return rows.shape[1] <= int(MAX_SHORT_ROW_LINES * line_items(rows))


@borrowing_helper
def fill_tile(
    rows: ndarray, picks: ndarray, first: int, frame: ndarray, square: ndarray, tile: ndarray
) -> None:
    """Put rows `picks[first:first + TILE]` into `tile`, column by column.

    `frame` has the rows' type here, and `picks` must hold a further tile, to prefetch if short.
    """
    d, width = rows.shape[1], frame.shape[1]
    if d <= MAX_GATHERED_COLUMNS and rows.size < 2**31:  # as `picks` may be int32
        for f in range(d):
            for group in range(0, TILE, LANES):
                column = lookup(rows, load(picks, first + group, LANES) * d + f)
                store(tile, f * TILE + group, cast((column - frame[0, f]) * frame[1, f], tile))
        return
    short = has_short_rows(rows)
    for group in range(0, TILE, LANES):
        # Rows may start anywhere in a cache line, so the last value can lie in one more.
        for lane in range(LANES if short else 0):
            prefetch(rows, picks[np.uint64(first + group + lane + TILE)] * d + d - 1)
        for step in range(0, d, LANES):
            # The last load overlaps the one before, so as not to reach into the next row.
            f = max(0, min(step, d - LANES))
            shift, scale = load(frame, f, LANES), load(frame, width + f, LANES)
            for lane in range(LANES):
                at = np.uint64(first + group + lane)
                for ahead in range(0, LANES if short else 0, line_items(rows)):
                    prefetch(rows, picks[at + np.uint64(TILE)] * d + step + ahead)
                if d < LANES:
                    values = load_first(rows, picks[at] * d, d, LANES)
                else:
                    values = load(rows, picks[at] * d + f, LANES)
                store(square, lane * LANES, cast((values - shift) * scale, tile))
            transpose(square, tile, f * TILE + group, TILE)


@borrowing_helper
def distance(rows: ndarray, i: int, centers: ndarray, j: int, frame: ndarray) -> float:
    """The squared distance from row `i` to centre `j`."""
    return total(distance_parts(rows, i, centers, j, frame))


@borrowing_helper
def distance_parts(rows: ndarray, i: int, centers: ndarray, j: int, frame: ndarray) -> ndarray:
    """A vector whose lanes add up to `distance`."""
    d, width = rows.shape[1], frame.shape[1]
    squares, last = splat(0.0, WIDE), (d - 1) & -WIDE
    for f in range(0, last, WIDE):
        values = cast(load(rows, i * d + f, WIDE), np.float64)
        gap = (values - load(centers, j * width + f, WIDE)) * load(frame, width + f, WIDE)
        squares = squares + gap * gap
    values = cast(load_first(rows, i * d + last, d - last, WIDE), np.float64)
    gap = (values - load(centers, j * width + last, WIDE)) * load(frame, width + last, WIDE)
    return squares + gap * gap


@borrowing_helper
def append_set_bits(mask: int, lanes: int, first: int, picks: ndarray, n: int) -> int:
    """Append `first` plus the position of each set bit to `n` picks; give their new number.

    `lanes` is a multiple of 8, and up to 8 places after the last pick are overwritten.
    """
    for eight in range(0, lanes, 8):
        pattern = np.uint64(mask >> eight & 255)
        store(picks, n, load(SET_BITS, np.int64(pattern) * 8, 8) + (first + eight))
        n += BIT_COUNT[pattern]
    return n
