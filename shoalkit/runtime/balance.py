"""Dynamic balancing (DBS): which blocks should change hands. Arithmetic only; no clock, no Dask.

A pace is a worker's seconds for one block. Blocks move when the time at stake, T, is more than
twice what moving them costs: within a pass T is what the slowest worker has left, and between
passes it also counts the saving over the passes to come.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shoalkit.runtime.placement import shares

HISTORY = 8  # passes whose paces are remembered
SUDDEN = 1.15  # the doubt about a pace that only the last two passes show
LEAST_SAVING = 0.02  # of a pass
USUAL_PASSES = 10


class Progress(NamedTuple):
    """A worker in the middle of a pass."""

    queued: int  # blocks not begun, which can move
    active: int
    pace: float | None  # None until enough blocks are done
    stalled: float  # seconds for which the oldest active block has run
    resident: bool  # whether the blocks that would move are already loaded there

    def remaining(self, expected_pace: float) -> float:
        """A block that has run long is taken to need as long again."""
        pace = self.pace or expected_pace
        return self.queued * pace + max(self.stalled, self.active * pace / 2)


def worth_moving(at_stake: float, overhead: float, transfer: float) -> bool:
    """`overhead` is to suspend and resume; `transfer` is to load the blocks again."""
    return at_stake > 2 * (overhead + transfer)


def split(remaining: float, queued: int, idle_pace: float, overhead: float, cost: float) -> int:
    """How many queued blocks an idle worker takes so that both end together; often none.

    `cost` is the extra time that it needs for each.
    """
    pace, theirs = remaining / (queued + 0.5), idle_pace + cost
    even = (remaining - overhead) / (pace + theirs)
    options = {min(max(rounded(even), 0), queued) for rounded in (math.floor, math.ceil)}
    count = min(options, key=lambda m: max(remaining - m * pace, m and overhead + m * theirs))
    return count if worth_moving(remaining, overhead, count * cost) else 0


def steals(
    idle_paces: Sequence[float], busy: Sequence[tuple[float, int, float]], overhead: float
) -> list[tuple[int, int, int]]:
    """(busy worker, idle worker, blocks) for a pass under way.

    `busy` has each one's remaining seconds, queued blocks and cost of moving one. The fastest idle
    worker relieves the one with the longest to go, and so on down.
    """
    left, queued, costs = (list(column) for column in zip(*busy, strict=True))
    longest, moves = np.where(queued, left, 0.0), []
    for idle in np.argsort(idle_paces, kind="stable").tolist():
        at = int(longest.argmax())
        count = split(longest[at], queued[at], idle_paces[idle], overhead, costs[at])
        if not count:
            longest[at] = 0
            continue
        moves.append((at, idle, count))
        longest[at] *= 1 - count / (queued[at] + 0.5) if count < queued[at] else 0
        queued[at] -= count
    return moves


def look_again(elapsed: float, busy: int, overhead: float, cost: float) -> float:
    """Seconds for which idle workers wait before the busy ones are asked how far they are."""
    return max(2 * (overhead + cost), elapsed / 30, busy * overhead / 4)


def rebalance(
    counts: np.ndarray, history: np.ndarray, passes: float, overhead: float, cost: float
) -> np.ndarray:
    """Each worker's number of blocks for the next pass; `counts` unless a change pays.

    `history` has each worker's paces, the latest last. Noise must not move blocks to and fro, so
    the saving has to hold with those who give at their fastest and those who take at their slowest.
    """
    last, ranked = np.sort(history[:, -2:]), np.sort(history)
    quarter = history.shape[1] // 4
    lasting = ranked[:, quarter : history.shape[1] - quarter]
    for paces, doubt in ((lasting, 1.0), (last, SUDDEN)):
        pace, fast, slow = paces.mean(axis=1), paces[:, 0] / doubt, paces[:, -1] * doubt
        before = (counts * fast).max()
        if before * (1 - LEAST_SAVING) <= counts.sum() / (1 / pace).sum():
            continue
        # Only those who would end after the best possible pass give blocks up.
        best = (shares(counts.sum(), 1 / pace, np.zeros(len(pace))) * pace).max()
        kept = np.minimum(counts, (best / pace + 1e-9).astype(np.intp))
        after = kept + shares((counts - kept).sum(), 1 / pace, kept)
        saving = before - (after * np.where(after > counts, slow, fast)).max()
        transfer = (after - counts).max() * cost
        if saving > LEAST_SAVING * before and worth_moving(
            (2 + passes) * saving, overhead, transfer
        ):
            return after
    return counts


def remember(history: np.ndarray, paces: np.ndarray) -> np.ndarray:
    """The history with one more pass (NaN: not measured), in that pass's seconds.

    Passes differ in cost, so it is the ratios between workers that carry over.
    """
    known, measured = np.median(history, axis=1), paces > 0
    if not measured.any():
        return history
    scale = np.exp(np.median(np.log(paces[measured] / known[measured])))
    return np.column_stack([history[:, 1:] * scale, np.where(measured, paces, known * scale)])


def passes_left(shifts: Sequence[float], tol: float, max_iter: int) -> float:
    """A guess at the passes to come, from centres' shifts that fall about as 1 / pass^2."""
    most = max_iter - len(shifts)
    if not tol:
        return most
    if not shifts:
        return min(most, USUAL_PASSES)
    return min(most, len(shifts) * (math.sqrt(max(shifts[-1] / tol, 1)) - 1))
