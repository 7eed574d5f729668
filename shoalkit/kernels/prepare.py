"""Loops that turn raw rows into the rows that are measured."""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import kernel
from shoalkit.kernels.simd import WIDE, cast, load, load_first, prefetch, splat, store, where

STRETCH_ROWS = 8  # summed in registers; reading more wide rows at once would defeat prefetching


@kernel
def column_moments(rows: ndarray, weights: ndarray, out: ndarray) -> None:
    """Each column's first value, weight, sum of offsets from that value, and sum of their squares.

    NaN is passed over. `out` is (4, padded d), and starts as NaN in its first row and 0 elsewhere.
    """
    (n, d), width, one = rows.shape, out.shape[1], splat(1.0, WIDE)
    for start in range(0, n, STRETCH_ROWS):
        for f in range(0, d, WIDE):
            origin, mass = load(out, f, WIDE), load(out, width + f, WIDE)
            first, second = load(out, 2 * width + f, WIDE), load(out, 3 * width + f, WIDE)
            for i in range(start, min(start + STRETCH_ROWS, n)):
                prefetch(rows, (i + STRETCH_ROWS) * d + f)
                weight = weights[np.uint64(i)]
                if weight > 0:
                    values = cast(load_first(rows, i * d + f, d - f, WIDE), np.float64)
                    origin = where(origin == origin, origin, values)
                    gap = where(values == values, values - origin, 0.0)
                    mass = mass + where(values == values, one * weight, 0.0)
                    first, second = first + gap * weight, second + gap * weight * gap
            store(out, f, origin)
            store(out, width + f, mass)
            store(out, 2 * width + f, first)
            store(out, 3 * width + f, second)


@kernel
def add_by_period(rows: ndarray, periods: ndarray, sums: ndarray, counts: ndarray) -> None:
    """Add each row to its period's sums, and count its values, passing over NaN."""
    for i in range(len(rows)):
        row, total, count = rows[i], sums[periods[i]], counts[periods[i]]
        for f in range(len(row)):
            total[f] += row[f] if row[f] == row[f] else 0
            count[f] += row[f] == row[f]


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
