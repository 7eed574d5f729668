"""Who owns which blocks, and what has been measured of each worker and of moving a block."""

import math
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Generic, TypeVar

import numpy as np

from shoalkit.runtime.balance import stealing as balance
from shoalkit.runtime.balance.placement import schedule
from shoalkit.runtime.balance.stealing import CALL, HISTORY, Progress

W = TypeVar("W", bound=Hashable)


class Ledger(Generic[W]):
    """Feeds the balancing rules and applies them. A pass without moves costs nothing per block."""

    def __init__(self, overhead: float, cost: float | None) -> None:
        """`cost` is a guess at moving a block; None if that is like its first visit."""
        self.overhead, self.cost, self._first_like_moved = overhead, cost or 0.0, cost is None
        self.blocks: dict[W, list[int]] = {}
        self.changed: set[W] = set()  # those who have yet to hear of a change to their blocks
        self.passes = 0
        self._shared_at = -math.inf  # the pass before which blocks last moved
        self._threads: dict[W, int] = {}
        self._history = np.empty((0, HISTORY))  # a row for each of `blocks`

    def join(self, worker: W, threads: int) -> None:
        """Until it is measured, its threads count as being as fast as the others'."""
        each = np.median(self.paces() * list(self._threads.values())) if self.blocks else 1.0
        self._history = np.vstack([self._history, np.full(HISTORY, each / threads)])
        self.blocks[worker], self._threads[worker] = [], threads
        self._shared_at = -math.inf

    def leave(self, worker: W) -> list[int]:
        self._history = np.delete(self._history, list(self.blocks).index(worker), axis=0)
        del self._threads[worker]
        self.changed.discard(worker)
        return self.blocks.pop(worker)

    def place(self, blocks: Sequence[int]) -> dict[W, list[int]]:
        """Share out blocks that have no owner, in runs of neighbours."""
        workers, placed = list(self.blocks), dict[W, list[int]]()
        owners = schedule(np.ones(len(blocks)), 1 / self.paces(), self._counts())
        for block, owner in zip(sorted(blocks), owners.tolist(), strict=True):
            placed.setdefault(workers[owner], []).append(block)
        for worker, share in placed.items():
            self.assign(share, worker)
        return placed

    def assign(self, blocks: Sequence[int], worker: W, former: W | None = None) -> None:
        if former is not None:
            gone = set(blocks)
            self.blocks[former] = [block for block in self.blocks[former] if block not in gone]
            self.changed.add(former)
        self.blocks[worker] = [*self.blocks[worker], *blocks]
        self.changed.add(worker)

    def measure(self, warm: Mapping[W, float], fresh: Mapping[W, float]) -> None:
        """End a pass with the workers' paces on blocks that they had before, and on new ones."""
        if fresh and (self.passes or self._first_like_moved):
            usual = np.median(list(warm.values())) if warm else 0.0
            extra = [pace - warm.get(worker, usual) for worker, pace in fresh.items()]
            self.cost = max(float(np.median(extra)), 0.0)
        paces = warm or fresh
        measured = np.array([paces.get(worker, np.nan) for worker in self.blocks])
        self._history = balance.remember(self._history, measured)
        self.passes += 1

    def rebalance(self, passes: float | None) -> Iterator[tuple[W, W, list[int]]]:
        """Before a pass: make the moves that pay, and yield each as (from, to, blocks)."""
        if not self.passes or len(self.blocks) < 2:
            return
        passes = max(self.passes, balance.USUAL_PASSES) if passes is None else passes
        # Where speeds wander, a new sharing will hold only about as long as the last one did.
        passes = min(passes, max(self.passes - self._shared_at, balance.USUAL_PASSES))
        workers, counts = list(self.blocks), self._counts()
        change = balance.rebalance(counts, self._history, passes, self.overhead, self.cost) - counts
        if change.any():
            self._shared_at = self.passes
        takers = np.flatnonzero(change > 0).tolist()
        for giver in np.flatnonzero(change < 0).tolist():
            while change[giver]:
                taker = takers[-1]
                count = min(-change[giver], change[taker])
                blocks = self.blocks[workers[giver]][-count:]
                self.assign(blocks, workers[taker], workers[giver])
                yield workers[giver], workers[taker], blocks
                change[[giver, taker]] += count, -count
                if not change[taker]:
                    takers.pop()

    def paces(self) -> np.ndarray:
        return np.median(self._history[:, -3:], axis=1)

    def _counts(self) -> np.ndarray:
        return np.array([len(blocks) for blocks in self.blocks.values()])


class Lookout(Generic[W]):
    """Within one pass, once a worker is idle: when to ask the others, and what to take from them.

    Times are seconds since the pass began. Asking costs the driver a call to each busy worker, so
    it is done seldom, and answers are extrapolated in between.
    """

    def __init__(self, ledger: Ledger[W]) -> None:
        self._ledger = ledger
        self._reports: dict[W, tuple[Progress, float]] = {}
        self._ask_at, self._plan_at, self._planned = math.inf, math.inf, 0.0
        self._free_at = 0.0  # when the driver will have sent all that it has decided
        self._quiet_until = 0.0  # the pause after a round of questions, which outlasts a rest

    @property
    def wake_at(self) -> float:
        return min(self._ask_at, self._plan_at)

    def rest(self) -> None:
        """Nobody is idle."""
        self._ask_at = self._plan_at = math.inf

    def should_ask(self, now: float, busy: int) -> bool:
        ledger, due = self._ledger, now >= self._ask_at
        # Less idleness than a move costs is not worth a question; nor is less than asking costs,
        # unless the pass is long enough to hide that.
        moving = 2 * (ledger.overhead + (ledger.cost if ledger.passes else 0))
        asking = busy * CALL
        if due:
            self._free_at = max(self._free_at, now) + asking
            self._ask_at = self._quiet_until = now + max(moving, 4 * asking, now / 20)
        elif self._ask_at == math.inf:
            self._ask_at = max(now + max(moving, 2 * asking - now / 8), self._quiet_until)
        return due

    def hear(self, worker: W, progress: Progress | None, now: float) -> None:
        """A worker's report; None if it has finished."""
        if progress:
            self._reports[worker] = progress, now
        else:
            self._reports.pop(worker, None)
        if self._reports:
            pause = max(now / 200, len(self._reports) * CALL / 10)
            self._plan_at = min(self._plan_at, max(now, self._planned + pause))

    def should_plan(self, now: float) -> bool:
        return now >= self._plan_at

    def steals(
        self, now: float, idle: Mapping[W, float | None], busy: Collection[W]
    ) -> list[tuple[W, W, int]]:
        """(from, to, how many blocks), given the idle workers' paces in this pass, if any."""
        self._plan_at, self._planned = math.inf, now
        ledger = self._ledger
        known = dict(zip(ledger.blocks, ledger.paces().tolist(), strict=True))
        reports = {worker: self._reports[worker] for worker in busy if worker in self._reports}
        seen = {**idle, **{worker: report.pace for worker, (report, _) in reports.items()}}
        ratios = [pace / known[worker] for worker, pace in seen.items() if pace]
        if not (ratios and idle and reports):
            return []
        scale, givers, takers = float(np.median(ratios)), list(reports), list(idle)
        facts = [
            report.after(now - then, known[worker] * scale)
            for worker, (report, then) in reports.items()
        ]
        paces = [pace or known[worker] * scale for worker, pace in idle.items()]
        moves, backlog = [], max(self._free_at - now, 0)
        # Workers start unevenly, and what moves for that in the first pass has to move back.
        overhead = ledger.overhead + backlog + (0 if ledger.passes else now / 10)
        for giver, taker, count in balance.steals(paces, facts, ledger.cost, overhead):
            report, then = self._reports[givers[giver]]
            self._reports[givers[giver]] = report._replace(queued=report.queued - count), then
            moves.append((givers[giver], takers[taker], count))
        self._free_at = now + backlog + 2 * CALL * len(moves)
        return moves
