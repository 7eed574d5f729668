"""Points as a few float32 coordinates along leading directions, and one byte a column for the rest.

The rest, or *residual*, is `step * code` plus a rounding error whose length is recorded. By the
Cauchy-Schwarz inequality, that length bounds the error of any dot product of codes.
"""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import borrowing_helper, kernel
from shoalkit.kernels.simd import (
    WIDE,
    cast,
    fma,
    largest,
    load,
    load_first,
    low_bytes,
    maximum,
    quick_fma,
    splat,
    store,
    swap,
    total,
)
from shoalkit.kernels.tiles import FAR_CENTER, PAD

# Codes lie within +-MAX_CODE and are stored with MAX_CODE added. Two products of a stored code and
# a plain one then fit in an int16: 2 * 180 * 90 < 2^15.
MAX_CODE = 90
# A dot product is summed in two int16, each over half of the columns of a CHUNK. The codes of a
# half have a length of at most MAX_LENGTH + sqrt(32) / 2 after rounding, whose square is < 2^15.
CHUNK, MAX_LENGTH = 64, 178
MIN_STEP = 1e-17  # the product of two steps must not underflow
# The lines of `terms`, which has a column for each point. NORM is the squared length of the point
# and RESIDUAL the length of its residual. ERROR is in steps. The leading coordinates come last.
NORM, STEP, ERROR, RESIDUAL, LEADING = range(5)
POWER_ITERATIONS = 2  # a rough direction costs some pruning, and never a wrong label


@borrowing_helper
def enter(rows: ndarray, i: int, frame: ndarray, points: ndarray, at: int) -> np.float32:
    """Write row `i` in the frame's coordinates to `points[at]`; give its squared length."""
    d, width = rows.shape[1], points.shape[1]
    squares = splat(np.float32(0), PAD)
    for f in range(0, width, PAD):
        if f + PAD <= d:
            values = load(rows, i * d + f, PAD)
        else:
            values = load_first(rows, i * d + f, d - f, PAD)
        point = (cast(values, frame) - load(frame, f, PAD)) * load(frame, width + f, PAD)
        narrow = cast(point, points)
        store(points, at * width + f, narrow)
        squares = fma(narrow, narrow, squares)
    return total(squares)


@borrowing_helper
def project(points: ndarray, at: int, basis: ndarray, terms: ndarray, residuals: ndarray) -> None:
    """Split a point into its coordinates in `basis`, four at a time, and `residuals[at]`."""
    width, source = points.shape[1], points
    for first in range(0, len(basis), 4):
        a = b = c = e = splat(np.float32(0), PAD)
        for f in range(0, width, PAD):
            x, to = load(points, at * width + f, PAD), first * width + f
            a, b = (
                quick_fma(x, load(basis, to, PAD), a),
                quick_fma(x, load(basis, to + width, PAD), b),
            )
            c = quick_fma(x, load(basis, to + 2 * width, PAD), c)
            e = quick_fma(x, load(basis, to + 3 * width, PAD), e)
        p, q, r, s = total(a), total(b), total(c), total(e)
        line, column = np.uint64(LEADING + first), np.uint64(at)
        terms[line, column], terms[line + np.uint64(1), column] = p, q
        terms[line + np.uint64(2), column], terms[line + np.uint64(3), column] = r, s
        for f in range(0, width, PAD):
            x, to = load(source, at * width + f, PAD), first * width + f
            x = quick_fma(load(basis, to + width, PAD), -q, quick_fma(load(basis, to, PAD), -p, x))
            x = quick_fma(load(basis, to + 2 * width, PAD), -r, x)
            store(residuals, at * width + f, quick_fma(load(basis, to + 3 * width, PAD), -s, x))
        source = residuals


@borrowing_helper
def choose_step(residuals: ndarray, at: int, terms: ndarray) -> None:
    """Set the smallest step that keeps a residual's codes within MAX_CODE and MAX_LENGTH."""
    width, zero = residuals.shape[1], splat(np.float32(0), PAD)
    peak = longest = whole = zero
    for start in range(0, width, CHUNK):
        squares = zero
        for f in range(start, min(start + CHUNK, width), PAD):
            x = load(residuals, at * width + f, PAD)
            peak, squares = maximum(x * x, peak), squares + x * x
        whole = whole + squares
        # Of every four columns, the first two go to one int16 and the last two to the other.
        squares = squares + swap(squares, 8)
        squares = squares + swap(squares, 4)
        longest = maximum(squares + swap(squares, 1), longest)
    squared_step = largest(maximum(peak * MAX_CODE**-2.0, longest * MAX_LENGTH**-2.0))
    terms[STEP, np.uint64(at)] = np.sqrt(max(squared_step, np.float32(MIN_STEP**2)))
    terms[RESIDUAL, np.uint64(at)] = np.sqrt(total(whole))


@borrowing_helper
def round_off(residuals: ndarray, at: int, terms: ndarray, codes: ndarray) -> None:
    """Write a residual's codes, and the length of their rounding error."""
    width, squares = residuals.shape[1], splat(np.float32(0), PAD)
    # Adding this rounds to a whole number, and leaves that plus MAX_CODE in the lowest byte.
    large, factor = 1.5 * 2.0**23 + MAX_CODE, np.float32(1) / terms[STEP, np.uint64(at)]
    for f in range(0, width, PAD):
        x = load(residuals, at * width + f, PAD) * factor
        rounded = x + large
        store(codes, at * width + f, low_bytes(rounded))
        error = x - (rounded - large)
        squares = quick_fma(error, error, squares)
    terms[ERROR, np.uint64(at)] = np.sqrt(total(squares))


@borrowing_helper
def clear(points: ndarray, at: int) -> None:
    for f in range(0, points.shape[1], PAD):
        store(points, at * points.shape[1] + f, splat(np.float32(0), PAD))


@kernel
def encode_centers(
    centers: ndarray,
    frame: ndarray,
    basis: ndarray,
    points: ndarray,
    terms: ndarray,
    codes: ndarray,
) -> None:
    """Fill `points`, `terms` and `codes`. A centre beyond FAR_CENTER gets the origin's codes."""
    residuals = np.empty(points.shape, np.float32) if len(basis) else points
    for j in range(len(centers)):
        norm = enter(centers, j, frame, points, j)
        if not norm < FAR_CENTER:
            clear(points, j)
        terms[NORM, j] = norm if norm < FAR_CENTER else FAR_CENTER / 2
        project(points, j, basis, terms, residuals)
        choose_step(residuals, j, terms)
        round_off(residuals, j, terms, codes)
        if not norm < FAR_CENTER:
            points[j, 0] = np.inf


@kernel
def leading_directions(points: ndarray, basis: ndarray, left: ndarray) -> None:
    """Fill `basis`, which starts as zeros, with orthonormal rows along which `points` spread most.

    `left[t]` gets the sum of squares that the first t rows leave, and `points` are used up. Rows
    stay zero once next to nothing is left.
    """
    n, width = points.shape
    direction = np.empty((2, width), np.float64)
    for t in range(len(basis) + 1):
        longest, length = 0, 0.0
        for i in range(n):
            squared = _dot(points, i, points, i)
            left[t] += squared
            if squared > length:
                longest, length = i, squared
        if t == len(basis) or not left[t] > 1e-12 * left[0] + 1e-60:
            return
        for f in range(width):
            direction[0, f] = points[longest, f] / np.sqrt(length)
        for _ in range(POWER_ITERATIONS):
            for f in range(width):
                direction[1, f] = 0
            for i in range(n):
                _add(direction, 1, points, i, _dot(points, i, direction, 0))
            length = np.sqrt(_dot(direction, 1, direction, 1))
            for f in range(width):
                basis[t, f] = direction[0, f] = direction[1, f] / length
        for i in range(n):
            _add(points, i, basis, t, -_dot(points, i, basis, t))


@borrowing_helper
def _dot(a: ndarray, i: int, b: ndarray, j: int) -> float:
    width, products = a.shape[1], splat(0.0, PAD)
    for f in range(0, width, PAD):
        products = fma(load(a, i * width + f, PAD), load(b, j * width + f, PAD), products)
    return total(products)


@borrowing_helper
def _add(a: ndarray, i: int, b: ndarray, j: int, factor: float) -> None:
    """`a[i] += factor * b[j]`."""
    width = a.shape[1]
    for f in range(0, width, WIDE):
        at = i * width + f
        store(a, at, fma(load(b, j * width + f, WIDE), factor, load(a, at, WIDE)))
