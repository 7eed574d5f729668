"""Series as unit vectors, and their subclusters.

A *table* holds float32 series side by side, as (groups, time, LANES), so that one series is
compared with LANES others at once.
"""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import helper, kernel
from shoalkit.kernels.simd import LANES, fma, load, splat, store

GROUPS = 4  # groups that `products` sums at once: a multiply-add takes about four cycles


def table_of(series: ndarray, room: int = 0) -> ndarray:
    """Rows as a table, followed by zeros up to at least `room` series."""
    groups = -(-max(len(series), room) // (GROUPS * LANES)) * GROUPS
    flat = np.zeros((groups * LANES, series.shape[1]), np.float32)
    flat[: len(series)] = series
    return flat.reshape(groups, LANES, series.shape[1]).transpose(0, 2, 1).copy()


@kernel
def normalize(rows: ndarray, rounding: float, out: ndarray, levels: ndarray) -> None:
    """Stretch each row's known span to the width of `out`, centre it, and scale it to length 1.

    `levels` gets the means and standard deviations; NaN for a row with infinity or no number.
    A constant row becomes the constant unit vector, which is orthogonal to all centred ones.
    """
    width, length = rows.shape[1], out.shape[1]
    filled, even = np.empty(width + 1), np.empty(length)
    for i in range(len(rows)):
        first, last, size = -1, -1, 0.0
        for t in range(width):
            value = filled[t] = rows[i, t]
            if value == value:
                if first < 0:
                    first = t
                elif last < t - 1:
                    for gap in range(last + 1, t):
                        share = (gap - last) / (t - last)
                        filled[gap] = filled[last] * (1 - share) + value * share
                last, size = t, max(size, abs(value))
        if first < 0 or size == np.inf:
            levels[i, 0] = levels[i, 1] = np.nan
            continue
        size = max(size, 1e-300)
        shrink, mean, squares = 1 / size, 0.0, 0.0
        if last - first + 1 == length:
            for t in range(length):
                even[t] = filled[np.uint64(first + t)] * shrink
        else:
            filled[last + 1], step = filled[last], (last - first) / max(length - 1, 1)
            for t in range(length):
                at = first + int(t * step)
                low, high = filled[at] * shrink, filled[at + 1] * shrink
                even[t] = low + (high - low) * (first + t * step - at)
        for t in range(length):
            mean += even[t]
        mean /= length
        for t in range(length):
            squares += (even[t] - mean) ** 2
        spread = np.sqrt(squares / length)
        constant = spread <= rounding + length * 1e-16
        levels[i, 0], levels[i, 1] = mean * size, 0.0 if constant else spread * size
        scale = 1 / np.sqrt(length if constant else squares)
        for t in range(length):
            out[i, t] = scale if constant else (even[t] - mean) * scale


@helper
def products(x: ndarray, table: ndarray, count: int, out: ndarray) -> None:
    """The dot products of `x` with the table's first `count` series."""
    size = len(x) * LANES
    for g in range(0, (count + LANES - 1) // LANES, GROUPS):
        a = b = c = d = splat(np.float32(0), LANES)
        for t in range(len(x)):
            at, value = g * size + t * LANES, x[t]
            a = fma(load(table, at, LANES), value, a)
            b = fma(load(table, at + size, LANES), value, b)
            c = fma(load(table, at + 2 * size, LANES), value, c)
            d = fma(load(table, at + 3 * size, LANES), value, d)
        store(out, g * LANES, a)
        store(out, (g + 1) * LANES, b)
        store(out, (g + 2) * LANES, c)
        store(out, (g + 3) * LANES, d)


@kernel
def all_products(series: ndarray, table: ndarray, count: int, out: ndarray) -> None:
    for i in range(len(series)):
        products(series[i], table, count, out[i])


@helper
def _add_to_mean(x: ndarray, weight: float, j: int, table: ndarray, masses: ndarray) -> None:
    """Add `x` to subcluster `j`'s mean, or with a negative weight take it out."""
    masses[j] += weight
    share, g, lane = np.float32(weight / masses[j]), np.uint64(j // LANES), np.uint64(j % LANES)
    for t in range(len(x)):
        table[g, t, lane] += share * (x[t] - table[g, t, lane])


@kernel
def sweep(
    series: ndarray,
    weights: ndarray,
    order: ndarray,
    least: float,
    table: ndarray,
    masses: ndarray,
    homes: ndarray,
) -> None:
    """Put each series in the subcluster of highest mean correlation, or open one below `least`.

    The mean correlation with the members is the product with their mean, which `table` holds.
    A series that has a home leaves it first, unless it is alone there. Once all of `masses` are in
    use, no subcluster opens.
    """
    scores, count = np.empty(len(table) * LANES, np.float32), 0
    while count < len(masses) and masses[count] > 0:
        count += 1
    for i in order:
        if homes[i] >= 0:
            if masses[homes[i]] <= weights[i]:
                continue
            _add_to_mean(series[i], -weights[i], homes[i], table, masses)
        products(series[i], table, count, scores)
        best, fit = 0, np.float32(-2)
        for j in range(count):
            if scores[j] > fit:
                best, fit = j, scores[j]
        if fit < least and count < len(masses):
            best, count = count, count + 1
        homes[i] = best
        _add_to_mean(series[i], weights[i], best, table, masses)


@kernel
def affinities(
    series: ndarray, weights: ndarray, table: ndarray, masses: ndarray, homes: ndarray, out: ndarray
) -> None:
    """Each series' mean correlation with the other members of its subcluster; 1 if it is alone."""
    for i in range(len(series)):
        j, both, own = np.uint64(homes[i]), 0.0, 0.0
        means = table[j // np.uint64(LANES), :, j % np.uint64(LANES)]
        for t in range(series.shape[1]):
            both += series[i, t] * means[t]
            own += series[i, t] * series[i, t]
        others = masses[j] - weights[i]
        out[i] = (both * masses[j] - own * weights[i]) / others if others > 0 else 1


@kernel
def add_moments(series: ndarray, homes: ndarray, sums: ndarray, squares: ndarray) -> None:
    for i in range(len(series)):
        x, first, second = series[i], sums[homes[i]], squares[homes[i]]
        for t in range(len(x)):
            first[t] += x[t]
            second[t] += np.float64(x[t]) * x[t]


@kernel
def agglomerate(costs: ndarray, masses: ndarray, count: int, ward: bool, into: ndarray) -> None:
    """Merge the cheapest pairs until `count` groups are left, by Ward's rule or average linkage.

    `costs` is symmetric with an infinite diagonal. It and `masses` are used up. `into` starts as
    0, 1, 2... and ends with each item's group, named by one of its members.
    """
    n = len(masses)
    mate, cheapest = np.empty(n, np.int64), np.empty(n)
    a = b = -1
    for _ in range(n - count):
        top = -1
        for i in range(n):
            if masses[i] > 0:
                # Under both rules a merger is never nearer than the nearer of its parts.
                if a < 0 or i == a or mate[i] == a or mate[i] == b:
                    cheapest[i] = np.inf
                    for j in range(n):
                        if costs[i, j] < cheapest[i] and masses[j] > 0:
                            mate[i], cheapest[i] = j, costs[i, j]
                if top < 0 or cheapest[i] < cheapest[top]:
                    top = i
        a, b = top, mate[top]
        for i in range(n):
            if into[i] == b:
                into[i] = a
            if masses[i] > 0 and i != a and i != b:
                own = masses[i] if ward else 0.0
                cost = (masses[a] + own) * costs[a, i] + (masses[b] + own) * costs[b, i]
                cost = (cost - own * costs[a, b]) / (masses[a] + masses[b] + own)
                costs[a, i] = costs[i, a] = cost
        masses[a] += masses[b]
        masses[b] = 0
