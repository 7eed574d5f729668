"""Dynamic balancing (DBS): which blocks should change hands. Arithmetic only; no clock, no Dask.

A pace is a worker's seconds for one block. Blocks move when the time at stake, T, is more than
twice what moving them costs: within a pass T is what the slowest worker has left, and between
passes it also counts the saving over the passes to come.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shoalkit.runtime.balance.placement import shares

CALL_SECONDS = 0.0005  # the driver's time for a call to a worker, from benchmarks/driver.py
# The rest are round figures, checked with benchmarks/simulation.py and balance.py.
HISTORY_PASSES = 8  # passes whose paces are remembered
PACE_NOISE = 1.15  # the factor by which a pace seen in only two passes may be off
MIN_SAVING = 0.02  # the share of a pass that a new placement must save
DEFAULT_PASSES = 10  # assumed to be still to come, when there is no estimate


class Backlog(NamedTuple):
    """What a worker has left of a pass."""

    seconds: float
    queued: int
    pace: float
    resident: bool


class Progress(NamedTuple):
    """A worker in the middle of a pass."""

    queued: int  # blocks not begun that can move
    others: int  # under way, or just moved here
    pace: float | None  # None until enough blocks are done
    stalled: float  # seconds for which the oldest active block has run
    resident: bool  # whether the blocks that would move are already loaded there

    def after(self, seconds: float, expected_pace: float) -> Backlog:
        """The backlog `seconds` later. A stalled block is assumed to take as long again."""
        pace = self.pace or expected_pace
        left = self.queued * pace + max(self.stalled, (self.others - 0.5) * pace) - seconds
        queued = min(max(round(left / pace - 0.5), 0), self.queued)
        return Backlog(max(left, 0.0), queued, pace, self.resident)


def worth_moving(at_stake: float, overhead: float, transfer: float) -> bool:
    """`overhead` is to suspend and resume; `transfer` is to load the blocks again."""
    return at_stake > 2 * (overhead + transfer)


def split(
    busy: Backlog, idle_pace: float, cost: float, overhead: float, most: float = math.inf
) -> int:
    """How many queued blocks an idle worker takes so that both end together; often none."""
    pace, theirs = busy.seconds / (busy.queued + 0.5), idle_pace + cost
    even = min((busy.seconds - overhead) / (pace + theirs), most)
    options = {min(max(rounded(even), 0), busy.queued) for rounded in (math.floor, math.ceil)}
    count = min(options, key=lambda m: max(busy.seconds - m * pace, m and overhead + m * theirs))
    return count if worth_moving(busy.seconds, overhead, count * cost) else 0


def steals(
    idle_paces: Sequence[float], busy: Sequence[Backlog], cost: float, overhead: float
) -> list[tuple[int, int, int]]:
    """(busy worker, idle worker, blocks) for a pass under way.

    The fastest idle worker relieves the one with the longest to go, and so on down. None takes
    more than its part of all that is left, since others will soon be idle too.
    """
    busy, moves = list(busy), list[tuple[int, int, int]]()
    speed = sum(1 / pace for pace in idle_paces) + sum(1 / b.pace for b in busy)
    level = sum(b.seconds / b.pace for b in busy) / speed
    usual = (len(idle_paces) + len(busy)) / speed
    longest = np.array([b.seconds if b.queued else 0.0 for b in busy])
    for idle in np.argsort(idle_paces, kind="stable").tolist():
        at = int(longest.argmax())
        if not longest[at]:
            break
        worker, pace = busy[at], idle_paces[idle]
        # Loading is mostly decoding, so a slow worker is slow at that too.
        loading = cost * max(1.0, pace / usual) if worker.resident else 0.0
        if count := split(
            worker, pace, loading, overhead + 2 * CALL_SECONDS * len(moves), max(level / pace, 1)
        ):
            moves.append((at, idle, count))
            left = worker.seconds * (1 - count / (worker.queued + 0.5))
            busy[at] = worker._replace(seconds=left, queued=worker.queued - count)
        longest[at] = busy[at].seconds if count and busy[at].queued else 0
    return moves


def rebalance(
    counts: np.ndarray, history: np.ndarray, passes: float, overhead: float, cost: float
) -> np.ndarray:
    """Each worker's number of blocks for the next pass; `counts` unless a change pays.

    `history` has each worker's paces, the latest last. Noise must not move blocks to and fro, so
    the saving must hold even with senders at their fastest pace and receivers at their slowest.
    """
    latest, last, ranked = history[:, -1], np.sort(history[:, -2:]), np.sort(history)
    quarter = history.shape[1] // 4
    lasting = ranked[:, quarter : history.shape[1] - quarter]
    for paces, noise in ((lasting, 1.0), (last, PACE_NOISE)):
        # Stay near the latest pace, so that older ones cannot undo the last pass's moves.
        pace = paces.mean(axis=1).clip(latest / PACE_NOISE, latest * PACE_NOISE)
        fast, slow = (
            np.minimum(paces[:, 0] / noise, latest),
            np.maximum(paces[:, -1] * noise, latest),
        )
        before = (counts * fast).max()
        if before * (1 - MIN_SAVING) <= counts.sum() / (1 / pace).sum():
            continue
        # Only those who would end after the best possible pass give blocks up.
        best = (shares(counts.sum(), 1 / pace, np.zeros(len(pace))) * pace).max()
        kept = np.minimum(counts, (best / pace + 1e-9).astype(np.intp))
        after = kept + shares((counts - kept).sum(), 1 / pace, kept)
        saving = before - (after * np.where(after > counts, slow, fast)).max()
        transfer = (after - counts).max() * cost
        if saving > MIN_SAVING * before and worth_moving((2 + passes) * saving, overhead, transfer):
            return after
    return counts


def record_paces(history: np.ndarray, paces: np.ndarray) -> np.ndarray:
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
        return min(most, DEFAULT_PASSES)
    return min(most, len(shifts) * (math.sqrt(max(shifts[-1] / tol, 1)) - 1))
