"""A Gaussian mixture's E-step, and the sums for its M-step, in one visit to each row.

A batch of rows is transposed, so that each vector lane holds one row. It is worked in the rows'
type and added up in float64. Vectors have one size on every CPU, so that sums round alike.
"""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.exponential import exp2, log2
from shoalkit.kernels.jit import borrowing_helper, kernel
from shoalkit.kernels.simd import fma, load, maximum, n_lanes, sqrt, store, total, where, zeros

BATCH = 256  # rows; 32 columns of them in float32 fill the first-level cache
COLUMNS_AT_ONCE = 4  # parameters are padded with zeros to a multiple of this
LOG2_E = 1 / np.log(2.0)
# Smaller responsibilities are 0, well before their products would be slow subnormal numbers.
LEAST_LOG2_32, LEAST_LOG2_64 = -60.0, -600.0


@kernel
def em_pass(
    rows: ndarray,
    weights: ndarray,
    scale: ndarray,
    means: ndarray,
    factors: ndarray,
    offsets: ndarray,
    sums: ndarray,
    log_density: ndarray,
    labels: ndarray,
    shares: ndarray,
) -> None:
    """Fill `log_density`, and those of `sums`, `labels` and `shares` that are not empty.

    Parameters are for `row * scale`, in the rows' type. `factors` is (k, d, d), the lower triangle
    that whitens each component, or (k, 1, d) for diagonal covariances. `offsets` is each log
    density at the mean. `sums[j]` takes the weighted products of offsets from the mean, in the
    layout of `factors[j]`, then a line of the offsets, then one that starts with the weight.
    `weights` are at most 1, and empty ones mean 1. A row with NaN gets NaN, and counts for nothing.
    """
    (n, d), (k, width), full = rows.shape, means.shape, factors.shape[1] > 1
    columns, gaps = np.zeros(width * BATCH, rows.dtype), np.zeros(width * BATCH, rows.dtype)
    table, mass = np.empty(k * BATCH, rows.dtype), np.empty(BATCH, rows.dtype)
    density, zero = np.empty(BATCH, rows.dtype), zeros(rows, 64)
    least = LEAST_LOG2_32 if rows.itemsize == 4 else LEAST_LOG2_64
    for start in range(0, n, BATCH):
        count = min(BATCH, n - start)
        for f in range(d):
            line, factor = columns[f * BATCH :], scale[f]
            for i in range(np.uint64(count)):
                line[i] = rows[np.uint64(start) + i, np.uint64(f)] * factor
        mass[:] = 0
        for i in range(count):
            mass[i] = weights[start + i] if weights.size else 1.0

        for at in range(0, BATCH, n_lanes(zero)):
            top = zero - np.inf
            for j in range(k):
                if full:
                    squared = _mahalanobis(columns, at, means[j], factors[j], gaps, zero)
                else:
                    squared = _diagonal_mahalanobis(columns, at, means[j], factors[j, 0], zero)
                log_share = squared * -0.5 + offsets[j]
                store(table, j * BATCH + at, log_share)
                top = maximum(top, log_share)
            whole = zero
            for j in range(k):
                power = (load(table, j * BATCH + at, zero) - top) * LOG2_E
                share = where(power > least, exp2(maximum(power, least)), 0)
                store(table, j * BATCH + at, share)
                whole = whole + share
            usable = whole > 0
            store(density, at, where(usable, top + log2(whole) * (1 / LOG2_E), np.nan))
            part = where(usable, (load(mass, at, zero) if sums.size else zero + 1) / whole, 0)
            for j in range(k):
                store(table, j * BATCH + at, load(table, j * BATCH + at, zero) * part)

        for i in range(count):
            log_density[start + i] = density[i]
            if density[i] != density[i]:
                for f in range(d):
                    columns[f * BATCH + i] = 0
        for i in range(count if labels.size else 0):
            best = 0
            for j in range(1, k):
                best = j if table[j * BATCH + i] > table[best * BATCH + i] else best
            labels[start + i] = best if density[i] == density[i] else -1
        for i in range(count if shares.size else 0):
            for j in range(k):
                shares[start + i, j] = table[j * BATCH + i] + density[i] * 0
        for j in range(len(sums)):
            if full:
                _add_products(columns, means[j], table[j * BATCH :], gaps, sums[j])
            else:
                _add_squares(columns, means[j], table[j * BATCH :], sums[j], zero)


@borrowing_helper
def _mahalanobis(
    columns: ndarray, at: int, mean: ndarray, factor: ndarray, gaps: ndarray, zero: ndarray
) -> ndarray:
    lanes, squared = n_lanes(zero), zero
    for f in range(len(mean)):
        store(gaps, f * lanes, load(columns, f * BATCH + at, zero) - mean[f])
    for first in range(0, len(mean), COLUMNS_AT_ONCE):
        p, q, r, s = factor[first], factor[first + 1], factor[first + 2], factor[first + 3]
        a = b = c = d = zero
        for f in range(first + COLUMNS_AT_ONCE):
            gap = load(gaps, f * lanes, zero)
            a, b, c, d = fma(gap, p[f], a), fma(gap, q[f], b), fma(gap, r[f], c), fma(gap, s[f], d)
        squared = squared + (fma(a, a, b * b) + fma(c, c, d * d))
    return squared


@borrowing_helper
def _diagonal_mahalanobis(
    columns: ndarray, at: int, mean: ndarray, factor: ndarray, zero: ndarray
) -> ndarray:
    a = b = zero
    for f in range(0, len(mean), 2):
        x = (load(columns, f * BATCH + at, zero) - mean[np.uint64(f)]) * factor[np.uint64(f)]
        y = load(columns, (f + 1) * BATCH + at, zero) - mean[np.uint64(f + 1)]
        y = y * factor[np.uint64(f + 1)]
        a, b = fma(x, x, a), fma(y, y, b)
    return a + b


@borrowing_helper
def _add_products(
    columns: ndarray, mean: ndarray, shares: ndarray, gaps: ndarray, sums: ndarray
) -> None:
    """Only the lower triangle is whole."""
    width, zero = len(mean), zeros(columns, 32)
    lanes, mass = n_lanes(zero), zero
    for at in range(0, BATCH, lanes):
        mass = mass + load(shares, at, zero)
        store(shares, at, sqrt(load(shares, at, zero)))
    sums[width + 1, 0] += total(mass)
    for f in range(width):
        first = zero
        for at in range(0, BATCH, lanes):
            root = load(shares, at, zero)
            gap = (load(columns, f * BATCH + at, zero) - mean[f]) * root
            store(gaps, f * BATCH + at, gap)
            first = fma(gap, root, first)
        sums[width, f] += total(first)
    for f in range(0, width, 2):
        for g in range(0, f + 1, COLUMNS_AT_ONCE):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zero
            for at in range(0, BATCH, lanes):
                x, y = load(gaps, f * BATCH + at, zero), load(gaps, (f + 1) * BATCH + at, zero)
                p, q = load(gaps, g * BATCH + at, zero), load(gaps, (g + 1) * BATCH + at, zero)
                r, s = (
                    load(gaps, (g + 2) * BATCH + at, zero),
                    load(gaps, (g + 3) * BATCH + at, zero),
                )
                a0, a1, a2, a3 = fma(x, p, a0), fma(x, q, a1), fma(x, r, a2), fma(x, s, a3)
                b0, b1, b2, b3 = fma(y, p, b0), fma(y, q, b1), fma(y, r, b2), fma(y, s, b3)
            _add_totals(sums[f], g, a0, a1, a2, a3)
            _add_totals(sums[f + 1], g, b0, b1, b2, b3)


@borrowing_helper
def _add_totals(line: ndarray, at: int, a: ndarray, b: ndarray, c: ndarray, d: ndarray) -> None:
    line[np.uint64(at)] += total(a)
    line[np.uint64(at + 1)] += total(b)
    line[np.uint64(at + 2)] += total(c)
    line[np.uint64(at + 3)] += total(d)


@borrowing_helper
def _add_squares(
    columns: ndarray, mean: ndarray, shares: ndarray, sums: ndarray, zero: ndarray
) -> None:
    mass = zero
    for at in range(0, BATCH, n_lanes(zero)):
        mass = mass + load(shares, at, zero)
    sums[2, 0] += total(mass)
    for f in range(len(mean)):
        first = second = zero
        for at in range(0, BATCH, n_lanes(zero)):
            gap = load(columns, f * BATCH + at, zero) - mean[f]
            weighted = gap * load(shares, at, zero)
            first, second = first + weighted, fma(weighted, gap, second)
        sums[0, f] += total(second)
        sums[1, f] += total(first)
