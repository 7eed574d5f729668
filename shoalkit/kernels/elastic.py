"""Squared DTW and shape-based distances between unit series, LANES pairs at a time.

A series holds its channels one after the other, and one alignment serves them all.
"""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import helper, kernel
from shoalkit.kernels.series import products
from shoalkit.kernels.simd import LANES, fma, load, maximum, minimum, splat, store, total, where

EUCLIDEAN, SHAPE, DTW = range(3)
# Prototypes that are measured for a series: one vector of the widest CPU. It must not follow
# LANES, or labels would depend on the CPU.
SHORTLIST = 16
FAR = 1e30  # stands for infinity, with room in float32 to add to it


@helper
def _warped(
    x: ndarray,
    table: ndarray,
    g: int,
    channels: int,
    band: int,
    penalty: float,
    limit: float,
    line: ndarray,
) -> object:
    """DTW that adds `penalty` for each step off the diagonal; FAR once all lanes pass `limit`."""
    n, far, one = len(x) // channels, splat(np.float32(FAR), LANES), splat(np.float32(1), LANES)
    for j in range(n + 1):
        store(line, j * LANES, far)
    store(line, 0, splat(np.float32(0), LANES))
    for i in range(n):
        low, value = max(0, i - band), x[i]
        corner, left, least = load(line, low * LANES, LANES), far, far
        store(line, low * LANES, far)
        for j in range(low, min(n, i + band + 1)):
            gap = load(table, (g * len(x) + j) * LANES, LANES) - value
            cost, above = gap * gap, load(line, (j + 1) * LANES, LANES)
            for c in range(1, channels):
                gap = load(table, (g * len(x) + c * n + j) * LANES, LANES) - x[np.uint64(c * n + i)]
                cost = cost + gap * gap
            # Grouped so that only one addition and one minimum depend on the previous cell.
            left = minimum(cost + minimum(corner, above + penalty), left + (cost + penalty))
            store(line, (j + 1) * LANES, left)
            corner, least = above, minimum(least, left)
        if i % 8 == 7 and total(where(least > limit, one, 0)) == LANES:
            return far
    return load(line, n * LANES, LANES)


@helper
def _shifted(x: ndarray, table: ndarray, g: int, channels: int, line: ndarray) -> object:
    """2 - 2 times the highest cross-correlation: twice k-Shape's distance."""
    n, zero = len(x) // channels, splat(np.float32(0), LANES)
    padded = 3 * n + 4
    for channel in range(channels):
        for t in range(padded):
            line[channel * padded + t] = x[channel * n + t - n] if n <= t < 2 * n else 0
    best = zero
    for shift in range(0, 2 * n, 4):
        a = b = c = d = zero
        for channel in range(channels):
            for t in range(max(0, n - shift - 3), min(n, 2 * n - shift)):
                values = load(table, (g * len(x) + channel * n + t) * LANES, LANES)
                at = np.uint64(channel * padded + t + shift)
                a = fma(values, line[at], a)
                b = fma(values, line[at + np.uint64(1)], b)
                c = fma(values, line[at + np.uint64(2)], c)
                d = fma(values, line[at + np.uint64(3)], d)
        best = maximum(best, maximum(maximum(a, b), maximum(c, d)))
    return maximum(best * -2 + 2, 0)


@kernel
def to_table(
    series: ndarray,
    table: ndarray,
    kind: int,
    channels: int,
    band: int,
    penalty: float,
    first: int,
    out: ndarray,
) -> None:
    """Distances from each series i to the table's series, up to number `first` + i."""
    line = np.empty((series.shape[1] + 2) * LANES, np.float32)
    for i in range(len(series)):
        for g in range((first + i) // LANES + 1):
            if kind == DTW:
                found = _warped(series[i], table, g, channels, band, penalty, FAR, line)
            else:
                found = _shifted(series[i], table, g, channels, line)
            store(out, i * out.shape[1] + g * LANES, found)


@kernel
def nearest_prototypes(
    series: ndarray,
    table: ndarray,
    clusters: ndarray,
    reach: ndarray,
    coarse: ndarray,
    prototypes: ndarray,
    added: ndarray,
    kind: int,
    channels: int,
    band: int,
    penalty: float,
    out: ndarray,
) -> None:
    """For each series, the prototype whose cluster it joins.

    The candidates are the SHORTLIST prototypes that are nearest without alignment, or all of them
    if the best correlation is below that prototype's `reach`. If the candidates belong to one
    cluster, the first is taken. Otherwise the nearest under the metric is.
    `coarse` and `prototypes` are the series and the table's rows at the metric's resolution.
    `added` is empty, or holds a further term of each squared distance, as (series, prototype).
    """
    count, n = prototypes.shape
    scores, found = np.empty(len(table) * LANES, np.float32), np.empty(LANES, np.float32)
    line, tile = np.empty((n + 2) * LANES, np.float32), np.zeros((1, n, LANES), np.float32)
    ranked = np.empty(count + 1, np.int64)
    for i in range(len(series)):
        products(series[i], table, count, scores)
        wanted = _rank(scores, count, 1 if kind == EUCLIDEAN or len(added) else SHORTLIST, ranked)
        unlike = kind != EUCLIDEAN and scores[ranked[0]] < reach[ranked[0]]
        if len(added):
            for j in range(count):
                scores[j] -= added[i, j] / 2  # a squared distance is 2 - 2 * score
        if unlike or len(added):
            wanted = _rank(scores, count, count if unlike else SHORTLIST, ranked)
        out[i], doubt = ranked[0], False
        for place in range(wanted):
            doubt |= clusters[ranked[place]] != clusters[ranked[0]]
        best = FAR
        for start in range(0, wanted if doubt else 0, LANES):
            least = FAR if len(added) else 0.0
            for place in range(start, min(start + LANES, wanted) if len(added) else 0):
                least = min(least, added[i, ranked[place]])
            if least >= best:
                continue
            for lane in range(LANES):
                candidate = prototypes[ranked[min(start + lane, wanted - 1)]]
                for t in range(n):
                    tile[0, t, lane] = candidate[t]
            if kind == DTW:
                store(found, 0, _warped(coarse[i], tile, 0, channels, band, penalty, best, line))
            else:
                store(found, 0, _shifted(coarse[i], tile, 0, channels, line))
            for lane in range(min(LANES, wanted - start)):
                if len(added):
                    found[lane] += added[i, ranked[start + lane]]
                if found[lane] < best:
                    out[i], best = ranked[start + lane], found[lane]


@helper
def _rank(scores: ndarray, count: int, wanted: int, ranked: ndarray) -> int:
    """Put the places of the highest scores in `ranked`, highest first; give their number."""
    held, lowest = 0, np.float32(-FAR)
    for j in range(count):
        if scores[j] > lowest:
            at = held
            while at and scores[np.uint64(ranked[np.uint64(at - 1)])] < scores[j]:
                ranked[np.uint64(at)] = ranked[np.uint64(at - 1)]
                at -= 1
            ranked[at], held = j, min(held + 1, wanted)
            if held == wanted:
                lowest = scores[ranked[held - 1]]
    return held


@kernel
def warp_paths(
    series: ndarray, model: ndarray, channels: int, band: int, penalty: float, out: ndarray
) -> None:
    """For each series and each time of `model`, the series' time that DTW matches to it."""
    n = len(model) // channels
    costs = np.empty((n + 1, n + 1))
    for i in range(n + 1):
        for j in range(n + 1):
            costs[i, j] = FAR if i or j else 0
    for s in range(len(series)):
        for i in range(n):
            for j in range(max(0, i - band), min(n, i + band + 1)):
                before = min(costs[i, j], min(costs[i, j + 1], costs[i + 1, j]) + penalty)
                for c in range(channels):
                    before += (model[c * n + i] - series[s, c * n + j]) ** 2
                costs[i + 1, j + 1] = before
        j = n - 1
        for i in range(n - 1, -1, -1):
            last = j
            while j and costs[i + 1, j] + penalty < min(costs[i, j], costs[i, j + 1] + penalty):
                j -= 1
            out[s, i] = (j + last) / 2
            if j and costs[i, j] <= costs[i, j + 1] + penalty:
                j -= 1
