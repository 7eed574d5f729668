"""What an algorithm sees of its data: passes over row blocks, wherever they are."""

from abc import ABC, abstractmethod
from functools import partial
from operator import add
from typing import Any, Self

from shoalkit.runtime.data.blocks import Block, BlockSource, Merge, T, Work


class Runtime(ABC):
    """Runs passes over an array's blocks. As a context manager, it frees them at the end."""

    def __init__(self, source: BlockSource, n_columns: int) -> None:
        self.source, self.n_columns = source, n_columns
        self.n_rows, self.n_blocks = int(source.edges[-1]), len(source.edges) - 1
        self.dtype = source.rows.dtype
        self.busy: dict[str, float] = {}  # seconds of work, by worker
        self.moves: list[dict[str, Any]] = []  # of blocks between workers
        self.passes_ahead: float | None = None

    @abstractmethod
    def reduce(self, name: str, work: Work[T], merge: Merge[T]) -> T:
        """One pass: `work` on every block, merged in any order and grouping.

        Both must be picklable, `merge` must leave its arguments alone, and `work` may run twice
        on a block when a worker is lost.
        """

    def collect(self, name: str, work: Work[T]) -> list[T]:
        """One pass that brings back every block's result, in row order."""
        pairs = self.reduce(name, partial(_numbered, work), add)
        return [value for _, value in sorted(pairs, key=lambda pair: pair[0])]

    def expect(self, passes: float) -> None:
        """Estimate the passes still to come, which decide whether moving a block pays."""
        self.passes_ahead = passes

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _numbered(work: Work[T], block: Block) -> list[tuple[int, T]]:
    return [(block.index, work(block))]
