"""Loops that turn raw rows into the rows that are measured."""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import kernel
from shoalkit.kernels.simd import WIDE, fma, load, store

ROWS_AT_ONCE = 4  # in `multiply`; with two vectors for each, the sums hide a multiply-add's latency
AXES_AT_ONCE = 2 * WIDE
FEATURES_AT_ONCE = 256  # so that their part of the axes stays in the first-level cache


@kernel
def column_moments(rows: ndarray, weights: ndarray, out: ndarray) -> None:
    """Each column's weight, mean and scatter over the values that are not NaN, as (3, d)."""
    mass, first, second = out[0], out[1], out[2]
    origin = np.full(rows.shape[1], np.nan)
    for i in range(len(rows)):
        row, weight = rows[i], weights[i]
        if weight > 0:
            for f in range(len(row)):
                known = row[f] == row[f]
                origin[f] = origin[f] if origin[f] == origin[f] else row[f]
                gap = row[f] - origin[f] if known else 0.0
                mass[f] += weight if known else 0.0
                first[f] += weight * gap
                second[f] += weight * gap * gap
    for f in range(len(origin)):
        if mass[f] > 0:
            second[f] -= first[f] * first[f] / mass[f]
            first[f] = origin[f] + first[f] / mass[f]


@kernel
def fill_and_scale(rows: ndarray, steps: ndarray, out: ndarray, usable: ndarray) -> None:
    """`(row - shift) * scale` with NaN replaced by `fill`, for `steps` = (fill, shift, scale).

    A column of scale 0 becomes 0 whatever it holds. A row is `usable` if it has a value in some
    other column and none is left NaN; one with no such value becomes all NaN.
    """
    fill, shift, scale = steps[0], steps[1], steps[2]
    for i in range(len(rows)):
        row, target, known, unknown = rows[i], out[i], 0, 0
        for f in range(len(row)):
            value = row[f] if row[f] == row[f] else fill[f]
            value = (value - shift[f]) * scale[f] if scale[f] != 0 else 0.0
            known += (row[f] == row[f]) & (scale[f] != 0)
            unknown += value != value
            target[f] = value
        usable[i] = known > 0 and unknown == 0
        if known == 0:
            for f in range(len(row)):
                target[f] = np.nan


@kernel
def multiply(rows: ndarray, axes: ndarray, out: ndarray) -> None:
    """Add `rows @ axes` to `out`. Unlike BLAS, it rounds a row alike in any batch.

    `out` has its rows padded to ROWS_AT_ONCE, and like `axes` its columns to AXES_AT_ONCE.
    """
    (n, d), width = rows.shape, axes.shape[1]
    for start in range(0, d, FEATURES_AT_ONCE):
        for i in range(0, n, ROWS_AT_ONCE):
            w, x = rows[i], rows[min(i + 1, n - 1)]
            y, z = rows[min(i + 2, n - 1)], rows[min(i + 3, n - 1)]
            for j in range(0, width, AXES_AT_ONCE):
                at = i * width + j
                a, b = load(out, at, AXES_AT_ONCE), load(out, at + width, AXES_AT_ONCE)
                c, e = (
                    load(out, at + 2 * width, AXES_AT_ONCE),
                    load(out, at + 3 * width, AXES_AT_ONCE),
                )
                for f in range(np.uint64(start), np.uint64(min(start + FEATURES_AT_ONCE, d))):
                    line = load(axes, np.int64(f) * width + j, AXES_AT_ONCE)
                    a, b = fma(line, w[f], a), fma(line, x[f], b)
                    c, e = fma(line, y[f], c), fma(line, z[f], e)
                store(out, at, a)
                store(out, at + width, b)
                store(out, at + 2 * width, c)
                store(out, at + 3 * width, e)
