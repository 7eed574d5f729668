"""Products of centred rows with a few axes. Unlike BLAS, they round a row alike in any batch.

Rows are centred a panel at a time, so no copy of them leaves the cache. `steps` is (2, padded d)
in the rows' type: each feature's mean, and the centred value that stands in for NaN. `live` lists
the features that count, in order. The other operand has its columns padded to AXES_AT_ONCE.
"""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import borrowing_helper, kernel
from shoalkit.kernels.simd import (
    LANES,
    fma,
    load,
    load_first,
    n_lanes,
    prefetch,
    store,
    where,
    zeros,
)

AXES_AT_ONCE, PAIR_BYTES = 2 * LANES, 8 * LANES  # two vectors of float32
PANEL_ROWS, PANEL_FEATURES = 64, 256  # with their part of the axes, they fill the nearest caches
RUN = 64  # rows of the other operand that stay in the first-level cache
STRIDE = PANEL_FEATURES + 16  # at a power of two, all rows would compete for the same cache sets


@borrowing_helper
def _center(rows: ndarray, first: int, start: int, steps: ndarray, panel: ndarray) -> None:
    n, d = rows.shape
    for i in range(min(PANEL_ROWS, n - first)):
        for f in range(start, min(start + PANEL_FEATURES, d), LANES):
            at = (first + i) * d + f
            prefetch(rows, at + (PANEL_FEATURES if d > PANEL_FEATURES else PANEL_ROWS * d))
            gap = load_first(rows, at, d - f, LANES) - load(steps, f, LANES)
            fill = load(steps, steps.shape[1] + f, LANES)
            store(panel, i * STRIDE + f - start, where(gap == gap, gap, fill))


@borrowing_helper
def _add_products(
    panel: ndarray, outer: ndarray, inner: ndarray, other: ndarray, out: ndarray
) -> None:
    """`out[r] += panel[outer[r] + inner[k]] * other[k]`, summed over k in order."""
    width, pair, last = other.shape[1], zeros(out, PAIR_BYTES), len(outer) - 1
    for j in range(0, width, n_lanes(pair)):
        for p in range(0, len(outer), 6):  # past the end, the last one is done again
            q, r, s = min(p + 1, last), min(p + 2, last), min(p + 3, last)
            t, u = min(p + 4, last), min(p + 5, last)
            xp, xq, xr = panel[outer[p] :], panel[outer[q] :], panel[outer[r] :]
            xs, xt, xu = panel[outer[s] :], panel[outer[t] :], panel[outer[u] :]
            a, b = load(out, p * width + j, pair), load(out, q * width + j, pair)
            c, d = load(out, r * width + j, pair), load(out, s * width + j, pair)
            e, f = load(out, t * width + j, pair), load(out, u * width + j, pair)
            for k in range(len(inner)):
                line, at = load(other, k * width + j, pair), np.uint64(inner[k])
                a, b, c = fma(line, xp[at], a), fma(line, xq[at], b), fma(line, xr[at], c)
                d, e, f = fma(line, xs[at], d), fma(line, xt[at], e), fma(line, xu[at], f)
            store(out, p * width + j, a)
            store(out, q * width + j, b)
            store(out, r * width + j, c)
            store(out, s * width + j, d)
            store(out, t * width + j, e)
            store(out, u * width + j, f)


@kernel
def multiply(
    rows: ndarray, steps: ndarray, live: ndarray, other: ndarray, transposed: bool, out: ndarray
) -> None:
    """Add `C @ other` to `out`, or `C.T @ other`, where C is the centred rows' live features."""
    panel = np.empty(PANEL_ROWS * STRIDE, rows.dtype)
    row_offsets, feature_offsets = np.empty(PANEL_ROWS, np.int64), np.empty(STRIDE, np.int64)
    for i in range(PANEL_ROWS):
        row_offsets[i] = i * STRIDE
    for first in range(0, len(rows), PANEL_ROWS):
        down, high = row_offsets[: min(PANEL_ROWS, len(rows) - first)], 0
        while high < len(live):
            low, start = high, live[high] // LANES * LANES
            while high < len(live) and live[high] < start + PANEL_FEATURES:
                feature_offsets[high - low] = live[high] - start
                high += 1
            across = feature_offsets[: high - low]
            _center(rows, first, start, steps, panel)
            outer, inner = (across, down) if transposed else (down, across)
            taken, given = (first, low) if transposed else (low, first)
            for at in range(0, len(inner), RUN):
                _add_products(panel, outer, inner[at : at + RUN], other[taken + at :], out[given:])
