"""Each row's few nearest centres, among many.

Three tests, each dearer and sharper than the last, decide which centres can be among them:

1. A group of centres is skipped if its bounding box in the leading coordinates is too far.
2. 8-bit dot products give a lower bound on the distance to each centre of the other groups.
3. Centres whose bound is low enough are measured in float32, and near ties in float64.

Every bound allows for the worst rounding, so the order is that of float64 on any CPU.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import borrowing_helper, kernel
from shoalkit.kernels.products import add_byte_products, add_halves
from shoalkit.kernels.quantize import (
    CHUNK,
    ERROR,
    LEADING,
    MAX_CODE,
    NORM,
    RESIDUAL,
    STEP,
    choose_step,
    clear,
    enter,
    project,
    round_off,
)
from shoalkit.kernels.simd import (
    LANES,
    bits,
    cast,
    line_items,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    quick_fma,
    smallest,
    splat,
    store,
    total,
    where,
)
from shoalkit.kernels.tiles import FAR_ROW, PAD, ROUNDOFF, append_set_bits, distance

PANEL = 2 * LANES  # centres that are scored at once; with four rows their sums take 8 registers
WORDS = CHUNK // 4  # a word is an int32 that holds the codes of four columns
SCAN = 64  # scores that are compared at once, to give the bits of one integer
NO_LIMIT = 3e38  # above every score but the infinite ones of a panel's padding
CACHED_SCORES = 4096  # 16 kB, half of the fastest cache
PREFETCH_ROWS = 4


class Packed(NamedTuple):
    """Centres in groups of `group_size`, and within those side by side in panels."""

    order: ndarray  # (k,): the centre at each position
    words: ndarray  # (panels, words, PANEL): signed codes
    offsets: ndarray  # (panels, chunks, PANEL): two int16 that cancel the rows' added MAX_CODE
    terms: ndarray  # (panels, 2 + leading, PANEL): NORM, then STEP and the coordinates times -2
    boxes: ndarray  # (groups, 1 + leading, 2): the range of RESIDUAL and of each coordinate
    group_size: int
    longest: float  # the most that any centre's RESIDUAL and ERROR are, in its steps
    roughest: float


@kernel
def pack(codes: ndarray, terms: ndarray, packed: Packed) -> None:
    """Fill the words, offsets, terms and boxes of `packed`, which start as zeros."""
    words = codes.view(np.uint32)
    for at in range(len(packed.words) * PANEL):
        panel, lane, group = at // PANEL, at % PANEL, at // packed.group_size
        if at >= len(packed.order):
            packed.terms[panel, 0, lane] = np.inf
            continue
        j = packed.order[at]
        low = high = 0
        for w in range(packed.words.shape[1]):
            word = np.int64(words[j, w])
            a, b = (word & 255) - MAX_CODE, (word >> 8 & 255) - MAX_CODE
            c, e = (word >> 16 & 255) - MAX_CODE, (word >> 24) - MAX_CODE
            packed.words[panel, w, lane] = a & 255 | (b & 255) << 8 | (c & 255) << 16 | e << 24
            if w % WORDS == 0:
                low = high = 0
            low, high = low - (a + b) * MAX_CODE, high - (c + e) * MAX_CODE
            packed.offsets[panel, w // WORDS, lane] = low & 0xFFFF | high << 16
        packed.terms[panel, 0, lane] = terms[NORM, j]
        for f in range(packed.boxes.shape[1]):
            value, first = terms[RESIDUAL + f, j], at % packed.group_size == 0
            packed.terms[panel, 1 + f, lane] = -2 * (value if f else terms[STEP, j])
            if first or value < packed.boxes[group, f, 0]:
                packed.boxes[group, f, 0] = value
            if first or value > packed.boxes[group, f, 1]:
                packed.boxes[group, f, 1] = value


@kernel
def find_nearest(
    rows: ndarray,
    picks: ndarray,
    frame: ndarray,
    near_frame: ndarray,
    centers: ndarray,
    center_points: ndarray,
    basis: ndarray,
    packed: Packed,
    batch: int,
    labels: ndarray,
    squared: ndarray,
    norms: ndarray,
) -> None:
    """Write the nearest centres of `rows[picks]` to `labels` (picks, m), which starts as -1.

    `squared` starts as infinity and gets their squared distances, `norms` the rows' own.
    """
    d, width, groups, last = rows.shape[1], centers.shape[1], len(packed.boxes), labels.shape[1] - 1
    points = np.empty((batch, width), np.float32)
    residuals = np.empty((batch, width), np.float32) if len(basis) else points
    codes, terms = (
        np.empty((batch, width), np.uint8),
        np.empty((LEADING + len(basis), batch), np.float32),
    )
    words, bounds = codes.view(np.int32), np.empty((groups, batch), np.float32)
    homes, limits = np.empty(batch, np.float32), np.empty(batch, np.float32)
    allowances, visitors = np.empty(batch, np.int32), np.empty(batch + PAD, np.int32)
    at_once = min(32, max(4, CACHED_SCORES // packed.group_size & -4))
    scores = np.empty((at_once, packed.group_size + SCAN), np.float32)
    lows = np.empty((at_once, PANEL), np.float32)
    pairs, found = np.empty(scores.size, np.int32), np.empty(scores.size, np.float32)
    # With D the true squared distance and N the row's NORM, rounding in the projection and in the
    # scores, and in a float32 distance, moves them by less than `slop * (D + N)` in all.
    slop = np.float32(
        4 * (2 * np.sqrt(len(basis)) + 2) * (width / PAD + len(basis) + 12) * ROUNDOFF
    )
    owners, lists = np.empty(len(pairs), np.int32), (rows, frame, centers, labels, squared)

    for start in range(0, len(picks), batch):
        count = min(batch, len(picks) - start)
        # One loop for each stage, so that the CPU overlaps the latencies of successive rows.
        for r in range(count):
            ahead = np.int64(picks[min(start + r + PREFETCH_ROWS, len(picks) - 1)]) * d
            for f in range(0, d, line_items(rows)):
                prefetch(rows, ahead + f)
            i = np.int64(picks[start + r])
            norm = norms[start + r] = terms[NORM, r] = enter(rows, i, near_frame, points, r)
            limits[r] = NO_LIMIT
            if not norm < FAR_ROW:
                clear(points, r)
                limits[r] = -np.inf
                for j in range(len(centers)):
                    exact = distance(rows, i, centers, j, frame)
                    if exact != exact:
                        break
                    if exact < np.inf:
                        _insert(lists, i, start + r, j, np.float32(exact), np.float32(np.inf))
        for r in range(count if len(basis) else 0):
            project(points, r, basis, terms, residuals)
        for r in range(count):
            choose_step(residuals, r, terms)
        for r in range(count):
            round_off(residuals, r, terms, codes)
        for r in range(count):
            length = terms[RESIDUAL, r] / terms[STEP, r] + terms[ERROR, r]
            error = terms[ERROR, r] * packed.longest + length * packed.roughest
            allowances[r] = np.int32(error * (1 + slop)) + 1
        for r in range(count, batch):
            limits[r] = -np.inf
        _box_bounds(terms, packed.boxes, count, bounds, homes)

        # Each row first visits its home, the nearest box, to get a limit that rules out others.
        for visit in range(2 * groups):
            group, n = visit % groups, 0
            for r in range(0, count, PAD):
                home = bits(load(homes, r, PAD) == group)
                near = bits(load(bounds, group * batch + r, PAD) <= load(limits, r, PAD))
                n = append_set_bits(near & (home if visit < groups else ~home), PAD, r, visitors, n)
            for at in range(n, n + 3):
                visitors[at] = 0
            first = group * packed.group_size
            size = min(packed.group_size, len(packed.words) * PANEL - first)
            for run in range(0, n, len(scores)):
                members = min(len(scores), n - run)
                for t in range(0, members, 4):
                    _score(
                        words,
                        terms,
                        allowances,
                        visitors,
                        run + t,
                        packed,
                        first,
                        size,
                        scores,
                        lows,
                        t,
                    )
                # At home the most promising centres come first, to bring the limit down.
                for wanted in range(last + 1 if visit < groups else 0, -1, -last - 1):
                    n_pairs = 0
                    for t in range(members):
                        r = np.int64(visitors[np.uint64(run + t)])
                        limit = limits[np.uint64(r)] - terms[NORM, np.uint64(r)]
                        n_pairs = _candidates(scores, lows, t, size, wanted, limit, pairs, n_pairs)
                    for at in range(n_pairs):
                        t, place = pairs[at] >> 16, pairs[at] & 0xFFFF
                        scores[np.uint64(t), np.uint64(place)] = np.inf  # so as to take it once
                        r = owners[at] = visitors[np.uint64(run + t)]
                        j = pairs[at] = packed.order[np.uint64(first + place)]
                        found[at] = _squared(points, r, center_points, np.int64(j))
                    for at in range(n_pairs):
                        r, line = np.int64(owners[at]), np.uint64(owners[at])
                        if found[at] <= limits[line] or limits[line] == np.float32(NO_LIMIT):
                            i, norm = np.int64(picks[np.uint64(start + r)]), terms[NORM, line]
                            _insert(lists, i, start + r, np.int64(pairs[at]), found[at], norm)
                            worst = squared[np.uint64(start + r), np.uint64(last)]
                            worst += slop * (worst + norm) + np.float32(1e-30)
                            limits[line] = min(worst, np.float32(NO_LIMIT))


@borrowing_helper
def _candidates(
    scores: ndarray,
    lows: ndarray,
    t: int,
    size: int,
    wanted: int,
    limit: np.float32,
    pairs: ndarray,
    n: int,
) -> int:
    """Append the places in line `t` whose score is within `limit` to `n` pairs; give their number.

    A pair is `t << 16 | place`. Unless `wanted` is 0, only about that many of the lowest are taken.
    """
    low = load(lows, t * PANEL, PANEL)
    if wanted:
        for _ in range(wanted - 1):
            low = where(low > smallest(low), low, NO_LIMIT)
        limit = min(smallest(low), limit)
    elif not bits(low <= limit):
        return n
    for scan in range(0, size, SCAN):
        mask = bits(load(scores, t * scores.shape[1] + scan, SCAN) <= limit)
        mask &= -1 if scan + SCAN <= size else (1 << size - scan) - 1
        while True:
            for _ in range(3):  # without a branch, which would be mispredicted
                pairs[np.uint64(n)] = (t << 16) + scan + lowest_bit(mask)
                n, mask = n + (mask != 0), mask & mask - 1
            if not mask:
                break
    return n


@borrowing_helper
def _box_bounds(
    terms: ndarray, boxes: ndarray, count: int, bounds: ndarray, homes: ndarray
) -> None:
    """The squared distance from each row to each box, and the nearest box."""
    batch, zero = terms.shape[1], splat(np.float32(0), PAD)
    for r in range(0, count, PAD):
        least, home = zero + np.inf, zero
        for group in range(len(boxes)):
            squares = zero
            for f in range(boxes.shape[1]):
                x = load(terms, (RESIDUAL + f) * batch + r, PAD)
                gap = x - minimum(maximum(x, boxes[group, f, 0]), boxes[group, f, 1])
                squares = quick_fma(gap, gap, squares)
            store(bounds, group * batch + r, squares)
            least, home = minimum(squares, least), where(squares < least, group, home)
        store(homes, r, home)


@borrowing_helper
def _score(
    words: ndarray,
    terms: ndarray,
    allowances: ndarray,
    visitors: ndarray,
    at: int,
    packed: Packed,
    first: int,
    size: int,
    scores: ndarray,
    lows: ndarray,
    t: int,
) -> None:
    """Lower bounds on `|c|^2 - 2xc` for four rows and a group, and the least in each lane."""
    p, q = np.uint64(visitors[np.uint64(at)]), np.uint64(visitors[np.uint64(at + 1)])
    r, s = np.uint64(visitors[np.uint64(at + 2)]), np.uint64(visitors[np.uint64(at + 3)])
    n_words, n_chunks, n_terms = (
        packed.words.shape[1],
        packed.offsets.shape[1],
        packed.terms.shape[1],
    )
    low_p = low_q = low_r = low_s = splat(np.float32(np.inf), PANEL)
    line = scores.shape[1]
    for place in range(0, size, PANEL):
        panel = (first + place) // PANEL
        dot_p, dot_q = splat(allowances[p], PANEL), splat(allowances[q], PANEL)
        dot_r, dot_s = splat(allowances[r], PANEL), splat(allowances[s], PANEL)
        for chunk in range(n_chunks):
            a = b = c = e = load(packed.offsets, (panel * n_chunks + chunk) * PANEL, PANEL)
            for w in range(chunk * WORDS, min((chunk + 1) * WORDS, n_words)):
                theirs, f = load(packed.words, (panel * n_words + w) * PANEL, PANEL), np.uint64(w)
                a = add_byte_products(a, words[p, f], theirs)
                b = add_byte_products(b, words[q, f], theirs)
                c = add_byte_products(c, words[r, f], theirs)
                e = add_byte_products(e, words[s, f], theirs)
            dot_p, dot_q = dot_p + add_halves(a), dot_q + add_halves(b)
            dot_r, dot_s = dot_r + add_halves(c), dot_s + add_halves(e)
        norms = load(packed.terms, panel * n_terms * PANEL, PANEL)
        steps = load(packed.terms, (panel * n_terms + 1) * PANEL, PANEL)
        u = quick_fma(cast(dot_p, scores) * steps, terms[STEP, p], norms)
        v = quick_fma(cast(dot_q, scores) * steps, terms[STEP, q], norms)
        x = quick_fma(cast(dot_r, scores) * steps, terms[STEP, r], norms)
        y = quick_fma(cast(dot_s, scores) * steps, terms[STEP, s], norms)
        for term in range(2, n_terms):
            along = load(packed.terms, (panel * n_terms + term) * PANEL, PANEL)
            f = np.uint64(LEADING - 2 + term)
            u, v = quick_fma(along, terms[f, p], u), quick_fma(along, terms[f, q], v)
            x, y = quick_fma(along, terms[f, r], x), quick_fma(along, terms[f, s], y)
        store(scores, t * line + place, u)
        store(scores, (t + 1) * line + place, v)
        store(scores, (t + 2) * line + place, x)
        store(scores, (t + 3) * line + place, y)
        low_p, low_q = minimum(u, low_p), minimum(v, low_q)
        low_r, low_s = minimum(x, low_r), minimum(y, low_s)
    store(lows, t * PANEL, low_p)
    store(lows, (t + 1) * PANEL, low_q)
    store(lows, (t + 2) * PANEL, low_r)
    store(lows, (t + 3) * PANEL, low_s)


@borrowing_helper
def _squared(points: ndarray, r: int, center_points: ndarray, j: int) -> np.float32:
    """With a fixed vector length and no fused multiply-add, so that every CPU rounds alike."""
    width, squares = points.shape[1], splat(np.float32(0), PAD)
    for f in range(0, width, PAD):
        gap = load(points, r * width + f, PAD) - load(center_points, j * width + f, PAD)
        squares = squares + gap * gap
    return total(squares)


@borrowing_helper
def squared_error(squared: np.float32, norm: np.float32, width: int) -> np.float32:
    """The most that `_squared` can be off, for a row of this squared length."""
    growth = np.float32((width // 8 + 32) * ROUNDOFF)
    return growth * squared + np.float32(10 * ROUNDOFF) * norm + np.float32(1e-30)


@borrowing_helper
def _insert(lists: tuple, i: int, at: int, j: int, found: np.float32, norm: np.float32) -> None:
    """Put centre `j` in its place in list `at`, which is row `i`'s. Ties go to the lower label."""
    rows, frame, centers, labels, squared = lists
    line, place = np.uint64(at), labels.shape[1]
    while place:
        before = np.uint64(place - 1)
        other, theirs = np.int64(labels[line, before]), squared[line, before]
        if other >= 0:
            if abs(found - theirs) > squared_error(found + theirs, norm + norm, centers.shape[1]):
                if found > theirs:
                    break
            else:
                gap = distance(rows, i, centers, j, frame) - distance(
                    rows, i, centers, other, frame
                )
                if gap > 0 or (not gap < 0 and j > other):
                    break
        if place < labels.shape[1]:
            labels[line, np.uint64(place)], squared[line, np.uint64(place)] = other, theirs
        place -= 1
    if place < labels.shape[1]:
        labels[line, np.uint64(place)], squared[line, np.uint64(place)] = j, found
