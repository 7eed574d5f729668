"""What an algorithm sees of its data: passes over row blocks, wherever they are."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from operator import add
from typing import Any, Self, TypeVar

from shoalkit.runtime.data.blocks import Block
from shoalkit.runtime.threads.cache import BlockCache, BlockSource

T = TypeVar("T")


class Runtime(ABC):
    """Use as a context manager; blocks are let go at the end."""

    def __init__(self, source: BlockSource, n_columns: int) -> None:
        self.source, self.n_columns = source, n_columns
        self.n_rows, self.n_blocks = int(source.edges[-1]), len(source.edges) - 1
        self.dtype = source.rows.dtype
        # Seconds of work by worker, and blocks that changed hands.
        self.busy: dict[str, float] = {}
        self.moves: list[dict[str, Any]] = []
        self.passes_ahead: float | None = None

    @abstractmethod
    def reduce(self, name: str, work: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        """One pass: `work` on every block, merged in any order and grouping.

        Both must be picklable, `merge` must leave its arguments alone, and `work` may run twice
        on a block when a worker is lost.
        """

    def collect(self, name: str, work: Callable[[Block], T]) -> list[T]:
        """One pass that brings back every block's result, in row order."""
        pairs = self.reduce(name, partial(_numbered, work), add)
        return [value for _, value in sorted(pairs, key=lambda pair: pair[0])]

    def expect(self, passes: float) -> None:
        """Say about how many passes are still to come, over which moving a block could pay."""
        self.passes_ahead = passes

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _numbered(work: Callable[[Block], T], block: Block) -> list[tuple[int, T]]:
    return [(block.index, work(block))]


class ThreadRuntime(Runtime):
    """Blocks in this process: no server and no socket."""

    def __init__(self, source: BlockSource, n_columns: int, threads: int, budget: int) -> None:
        super().__init__(source, n_columns)
        self._shelf = BlockCache(source, threads, budget)

    def reduce(self, name: str, work: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        value, seconds = self._shelf.run(work, merge, range(self.n_blocks))
        self.busy["threads"] = self.busy.get("threads", 0.0) + seconds
        return value

    def close(self) -> None:
        self._shelf.close()
