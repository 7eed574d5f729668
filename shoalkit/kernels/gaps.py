"""Filling the gaps in series from the most alike of some complete ones."""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import kernel

MIN_VARIATION = 1e-6  # of a unit donor where a series is known; less is rounding


@kernel
def fill_gaps(rows: ndarray, donors: ndarray) -> None:
    """Replace NaN in place. `donors` is (time, donor), each of length 1.

    A row is regressed on the donor that correlates best where the row is known. A gap gets the
    fitted values plus the interpolated residuals, so that a short one is nearly a straight line.
    """
    length, count = donors.shape
    sums, squares, products = np.empty(count), np.empty(count), np.empty(count)
    for row in rows:
        known, mean = 0, 0.0
        for t in range(length):
            if row[t] == row[t]:
                known += 1
                mean += (row[t] - mean) / known
        for j in range(count):
            sums[j] = squares[j] = products[j] = 0.0
        for t in range(length):
            if row[t] == row[t]:
                offset = row[t] - mean
                for j in range(count):
                    sums[j] += donors[t, j]
                    squares[j] += donors[t, j] * donors[t, j]
                    products[j] += donors[t, j] * offset
        best, top, slope = 0, 0.0, 0.0
        for j in range(count):
            variation = squares[j] - sums[j] * sums[j] / known
            if variation > MIN_VARIATION and products[j] / np.sqrt(variation) > top:
                best, top, slope = j, products[j] / np.sqrt(variation), products[j] / variation
        level = mean - slope * sums[best] / known

        last, before = -1, 0.0  # the latest known time, and its residual
        for t in range(length + 1):
            if t == length or row[t] == row[t]:
                after = 0.0 if t == length else row[t] - level - slope * donors[t, best]
                for gap in range(last + 1, t):
                    residual = before + (after - before) * (gap - last) / (t - last)
                    row[gap] = level + slope * donors[gap, best] + residual
                last, before = t, after
