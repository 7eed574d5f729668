"""Large messages travel between workers, so that the driver sends one job and gets one result.

The driver still decides every transfer, and so knows which blocks each partial result covers.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

# A message goes through a tree if sending it takes longer than the extra call does (0.5 ms at
# 400 MB/s), and all copies together longer than the tree's extra round trips.
MIN_TREE_BYTES, MIN_TREE_TOTAL_BYTES = 2**18, 2**22


def tree_threshold(workers: int) -> float:
    """The size from which a job or a result goes through a tree."""
    return max(MIN_TREE_BYTES, MIN_TREE_TOTAL_BYTES / workers) if workers > 2 else float("inf")


def parent_of(position: int) -> int:
    """In a binary tree of workers, the one from which a worker pulls the job."""
    return (position - 1) // 2


@dataclass
class Partial[W: Hashable]:
    """A result that stays on a worker, and the shares of the pass that it covers."""

    worker: W
    key: int
    shares: list[list[int]]


class MergeTree[W: Hashable]:
    """Merges partial results in pairs as they come, so that a late one waits for one merge only."""

    def __init__(
        self, merge: Callable[[Partial[W], Partial[W]], None], fetch: Callable[[Partial[W]], None]
    ) -> None:
        """`merge` has the first one's worker pull the second; `fetch` brings one to the driver."""
        self._merge, self._fetch = merge, fetch
        self.ready: list[Partial[W]] = []
        self.pending: dict[int, list[Partial[W]]] = {}  # transfers under way, by the first's key

    def __bool__(self) -> bool:
        return bool(self.ready or self.pending)

    def advance(self, computing: bool, isolated: Callable[[W], bool] = lambda _: False) -> None:
        """Start every transfer that can start. An isolated worker cannot reach the others."""
        alone = [part for part in self.ready if isolated(part.worker)]
        self.ready = [part for part in self.ready if not isolated(part.worker)]
        while len(self.ready) > 1:
            target, source, *self.ready = self.ready
            self.pending[target.key] = [target, source]
            self._merge(target, source)
        if not (computing or self.pending):
            alone, self.ready = alone + self.ready, []
        for part in alone:
            self.pending[part.key] = [part]
            self._fetch(part)

    def merged(self, key: int) -> None:
        target, source = self.pending.pop(key)
        self.ready.append(Partial(target.worker, key, target.shares + source.shares))

    def abandon(self, key: int) -> list[int]:
        """Give up a transfer; returns the blocks that must run again."""
        return [block for part in self.pending.pop(key) for share in part.shares for block in share]

    def lose(self, worker: W) -> list[int]:
        """Give up all that is on a worker, or on its way from there; returns those blocks."""
        self.pending |= {part.key: [part] for part in self.ready if part.worker == worker}
        self.ready = [part for part in self.ready if part.worker != worker]
        lost = [key for key, parts in self.pending.items() if worker in [p.worker for p in parts]]
        return [block for key in lost for block in self.abandon(key)]
