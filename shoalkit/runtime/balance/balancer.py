"""Who owns which blocks, and what has been measured of each worker and of moving a block."""

import math
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence

import numpy as np

from shoalkit.runtime.balance import stealing
from shoalkit.runtime.balance.placement import schedule
from shoalkit.runtime.balance.stealing import CALL_SECONDS, HISTORY_PASSES, Progress


class LoadBalancer[W: Hashable]:
    """Places blocks and moves them between passes. Its cost grows only with the blocks moved."""

    def __init__(self, overhead: float, cost: float | None) -> None:
        """Seconds to start a move, and to transfer a block (None: as long as its first load)."""
        self.overhead, self.cost, self._first_like_moved = overhead, cost or 0.0, cost is None
        self.blocks: dict[W, list[int]] = {}  # a list is replaced when it changes, never edited
        self.unplaced: list[int] = []  # new blocks, and those of workers that left
        self.passes = 0
        self._moved_at = -math.inf  # the pass before which blocks last moved
        self._threads: dict[W, int] = {}
        self._history = np.empty((0, HISTORY_PASSES))  # a row for each of `blocks`

    def join(self, worker: W, threads: int) -> None:
        """Until it is measured, its threads count as being as fast as the others'."""
        each = np.median(self.paces() * list(self._threads.values())) if self.blocks else 1.0
        self._history = np.vstack([self._history, np.full(HISTORY_PASSES, each / threads)])
        self.blocks[worker], self._threads[worker] = [], threads
        self._moved_at = -math.inf

    def leave(self, worker: W) -> None:
        self._history = np.delete(self._history, list(self.blocks).index(worker), axis=0)
        del self._threads[worker]
        self.unplaced += self.blocks.pop(worker)

    def place(self) -> dict[W, list[int]]:
        """Share out blocks that have no owner, in runs of neighbours."""
        blocks, self.unplaced = self.unplaced, []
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
        self.blocks[worker] = [*self.blocks[worker], *blocks]

    def measure(self, warm: Mapping[W, float], fresh: Mapping[W, float]) -> None:
        """End a pass with the workers' paces on blocks that they had before, and on new ones."""
        if fresh and (self.passes or self._first_like_moved):
            usual = np.median(list(warm.values())) if warm else 0.0
            extra = [pace - warm.get(worker, usual) for worker, pace in fresh.items()]
            self.cost = max(float(np.median(extra)), 0.0)
        paces = warm or fresh
        measured = np.array([paces.get(worker, np.nan) for worker in self.blocks])
        self._history = stealing.record_paces(self._history, measured)
        self.passes += 1

    def rebalance(self, passes: float | None) -> Iterator[tuple[W, W, list[int]]]:
        """Before a pass: make the moves that pay, and yield each as (from, to, blocks)."""
        if not self.passes or len(self.blocks) < 2:
            return
        passes = max(self.passes, stealing.DEFAULT_PASSES) if passes is None else passes
        # Speeds drift, so expect a new placement to stay good only as long as the last one did.
        passes = min(passes, max(self.passes - self._moved_at, stealing.DEFAULT_PASSES))
        workers, counts = list(self.blocks), self._counts()
        change = (
            stealing.rebalance(counts, self._history, passes, self.overhead, self.cost) - counts
        )
        if change.any():
            self._moved_at = self.passes
        thieves = np.flatnonzero(change > 0).tolist()
        for victim in np.flatnonzero(change < 0).tolist():
            while change[victim]:
                thief = thieves[-1]
                count = min(-change[victim], change[thief])
                blocks = self.blocks[workers[victim]][-count:]
                self.assign(blocks, workers[thief], workers[victim])
                yield workers[victim], workers[thief], blocks
                change[[victim, thief]] += count, -count
                if not change[thief]:
                    thieves.pop()

    def paces(self) -> np.ndarray:
        return np.median(self._history[:, -3:], axis=1)

    def _counts(self) -> np.ndarray:
        return np.array([len(blocks) for blocks in self.blocks.values()])


class WorkStealer[W: Hashable]:
    """Within one pass, once a worker is idle: when to ask the others, and what to take from them.

    Times are seconds since the pass began. Asking costs the driver a call to each busy worker, so
    it is done seldom, and answers are extrapolated in between.
    """

    def __init__(self, balancer: LoadBalancer[W]) -> None:
        self._balancer = balancer
        self._reports: dict[W, tuple[Progress, float]] = {}
        self._poll_at, self._plan_at, self._planned = math.inf, math.inf, 0.0
        self._free_at = 0.0  # when the driver will have sent all that it has decided
        self._quiet_until = 0.0  # the earliest next poll, which `pause` does not reset

    @property
    def wake_at(self) -> float:
        return min(self._poll_at, self._plan_at)

    def pause(self) -> None:
        """Stop polling, as no worker is idle."""
        self._poll_at = self._plan_at = math.inf

    def should_poll(self, now: float, busy: int) -> bool:
        balancer, due = self._balancer, now >= self._poll_at
        # The first poll waits for as long as a move or the poll itself would take. Later ones use
        # at most a quarter of the driver's time, and are at least 5% of the pass so far apart.
        moving = 2 * (balancer.overhead + (balancer.cost if balancer.passes else 0))
        asking = busy * CALL_SECONDS
        if due:
            self._free_at = max(self._free_at, now) + asking
            self._poll_at = self._quiet_until = now + max(moving, 4 * asking, now / 20)
        elif self._poll_at == math.inf:
            self._poll_at = max(now + max(moving, 2 * asking - now / 8), self._quiet_until)
        return due

    def update(self, worker: W, progress: Progress | None, now: float) -> None:
        """A worker's report; None if it has finished."""
        if progress:
            self._reports[worker] = progress, now
        else:
            self._reports.pop(worker, None)
        if self._reports:
            pause = max(now / 200, len(self._reports) * CALL_SECONDS / 10)
            self._plan_at = min(self._plan_at, max(now, self._planned + pause))

    def should_plan(self, now: float) -> bool:
        return now >= self._plan_at

    def steals(
        self, now: float, idle: Mapping[W, float | None], busy: Collection[W]
    ) -> list[tuple[W, W, int]]:
        """(from, to, how many blocks), given the idle workers' paces in this pass, if any."""
        self._plan_at, self._planned = math.inf, now
        balancer = self._balancer
        known = dict(zip(balancer.blocks, balancer.paces().tolist(), strict=True))
        reports = {worker: self._reports[worker] for worker in busy if worker in self._reports}
        seen = {**idle, **{worker: report.pace for worker, (report, _) in reports.items()}}
        ratios = [pace / known[worker] for worker, pace in seen.items() if pace]
        if not (ratios and idle and reports):
            return []
        scale, victims, thieves = float(np.median(ratios)), list(reports), list(idle)
        facts = [
            report.after(now - then, known[worker] * scale)
            for worker, (report, then) in reports.items()
        ]
        paces = [pace or known[worker] * scale for worker, pace in idle.items()]
        moves, backlog = [], max(self._free_at - now, 0)
        # Workers start the first pass at different times, which must not look like slowness.
        overhead = balancer.overhead + backlog + (0 if balancer.passes else now / 10)
        for victim, thief, count in stealing.steals(paces, facts, balancer.cost, overhead):
            report, then = self._reports[victims[victim]]
            self._reports[victims[victim]] = report._replace(queued=report.queued - count), then
            moves.append((victims[victim], thieves[thief], count))
        self._free_at = now + backlog + 2 * CALL_SECONDS * len(moves)
        return moves
