"""A k-means step in which each row looks only at a short list of centres.

The arithmetic is in the rows' type, with a fixed vector length and no fused operations, so that
every CPU makes the same moves.
"""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import helper, kernel
from shoalkit.kernels.simd import WIDE, load, load_first, prefetch, splat, store, total
from shoalkit.kernels.sums import add_row

LISTED = 8  # centres on a row's list; a multiple of 4
# What a row keeps from its last visit: the squared distance to its centre, what the next best
# would add to that, and how far the two may drift before the row is visited again.
NOTES = OWN, RISE, SLACK = range(3)
# For each centre: 1 / its weight, its drift since the last step, and infinity if it is not in use.
TRAITS = LIGHTNESS, DRIFT, BARRED = range(3)
LARGEST = 1e30  # notes are float32
AHEAD = 4  # rows between a prefetch and its use


@kernel
def reassign(
    rows: ndarray,
    weights: ndarray,
    frame: ndarray,
    centers: ndarray,
    traits: ndarray,
    twins: ndarray,
    lists: ndarray,
    notes: ndarray,
    moved: ndarray,
    left: ndarray,
) -> tuple[int, float]:
    """Move each row whose slack has run out to the best centre on its list, by Hartigan's rule.

    `lists[i]` starts with row i's centre, or -1, and the next best. `frame` and the padded
    `centers`, which have entered it, are in the rows' type. The rows of cluster j first add
    `twins[j]` to their lists, unless that is -1. Gives the count of rows that moved, and what
    that saved at these centres. `moved` takes their positions, and `left` their former clusters.
    """
    (n, d), width = rows.shape, centers.shape[1]
    due = 0
    for i in range(n):
        own, other = lists[i, 0], lists[i, 1]
        if own >= 0:
            notes[i, SLACK] -= traits[np.uint32(own), DRIFT] + traits[np.uint32(other), DRIFT]
            moved[due] = i
            due += not notes[i, SLACK] > 0

    row, squared, count = np.zeros(width, rows.dtype), np.empty(LISTED), 0
    saved = 0.0
    for at in range(due):
        i, coming = np.int64(moved[at]), np.int64(moved[min(at + AHEAD, due - 1)])
        for f in range(0, d, WIDE):
            prefetch(rows, coming * d + f)
            values = load_first(rows, i * d + f, d - f, WIDE)
            store(row, f, (values - load(frame, f, WIDE)) * load(frame, width + f, WIDE))
        old = lists[i, 0]
        if twins[old] >= 0:
            _enlist(lists, i, twins[old])
        for first in range(0, LISTED, 4):
            _four_distances(row, d, centers, lists, i, first, squared)

        weight = weights[i] if weights.size else 1.0
        rest = 1 - weight * traits[np.uint32(old), LIGHTNESS]
        # A row that is all of its cluster costs nothing where it is.
        best = (squared[0] / rest if rest > 1e-3 else 0.0) + traits[np.uint32(old), BARRED]
        second, winner, runner_up = np.inf, 0, 1
        for slot in range(1, LISTED):
            j = np.uint32(lists[i, slot])
            cost = squared[slot] / (1 + weight * traits[j, LIGHTNESS]) + traits[j, BARRED]
            if cost < best:
                winner, runner_up, best, second = slot, winner, cost, best
            elif cost < second:
                runner_up, second = slot, cost
        notes[i, OWN] = min(squared[winner], LARGEST)
        notes[i, RISE] = min(second, LARGEST) - notes[i, OWN]
        notes[i, SLACK] = np.sqrt(min(second, LARGEST)) - np.sqrt(min(best, LARGEST))
        lists[i, 0], lists[i, winner] = lists[i, winner], old
        runner_up = runner_up if runner_up else winner
        lists[i, 1], lists[i, runner_up] = lists[i, runner_up], lists[i, 1]
        if winner:
            moved[count], left[count] = i, old
            count, saved = count + 1, saved + weight * (squared[0] - squared[winner])
    return count, saved


@helper
def _enlist(lists: ndarray, i: int, j: int) -> None:
    """Put centre j last on row i's list, unless it is there already."""
    for slot in range(LISTED):
        if lists[i, slot] == j:
            return
    lists[i, LISTED - 1] = j


@helper
def _four_distances(
    row: ndarray, d: int, centers: ndarray, lists: ndarray, i: int, first: int, out: ndarray
) -> None:
    width = centers.shape[1]
    j, k = lists[i, first] * width, lists[i, first + 1] * width
    m, n = lists[i, first + 2] * width, lists[i, first + 3] * width
    a = b = c = e = splat(row.dtype.type(0), WIDE)
    for f in range(0, d, WIDE):
        x = load(row, f, WIDE)
        p, q = x - load(centers, j + f, WIDE), x - load(centers, k + f, WIDE)
        r, s = x - load(centers, m + f, WIDE), x - load(centers, n + f, WIDE)
        a, b, c, e = a + p * p, b + q * q, c + r * r, e + s * s
    out[first], out[first + 1] = total(a), total(b)
    out[first + 2], out[first + 3] = total(c), total(e)


@kernel
def move_rows(rows: ndarray, weights: ndarray, old: ndarray, new: ndarray, sums: ndarray) -> None:
    """Take each row out of its `old` cluster's sums and add it to the `new`; -1 is no cluster."""
    for i in range(len(rows)):
        weight = weights[i] if weights.size else 1.0
        for j, change in ((old[i], -weight), (new[i], weight)):
            if j >= 0:
                add_row(sums, np.int64(j), rows, i, change)
