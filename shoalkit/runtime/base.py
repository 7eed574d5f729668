"""What an algorithm sees of its data: passes over row blocks, wherever they are."""

from abc import ABC, abstractmethod
from functools import partial, reduce
from operator import add
from typing import Any, Self

from shoalkit.runtime.data.blocks import Block, BlockSource, Merge, Work


class Runtime(ABC):
    """Runs passes over an array's blocks. As a context manager, it frees them at the end."""

    # Work should split a larger result over several passes. A thread holds three while it merges.
    max_result_bytes = 2**23

    def __init__(self, source: BlockSource, n_columns: int) -> None:
        self.source, self.n_columns = source, n_columns
        self.n_rows, self.n_blocks = int(source.edges[-1]), len(source.edges) - 1
        self.dtype = source.rows.dtype
        self.busy: dict[str, float] = {}  # seconds of work, by worker
        self.moves: list[dict[str, Any]] = []  # of blocks between workers
        self.passes_ahead: float | None = None
        self.sparse = False  # whether work sees `SparseRows`
        self.in_memory = False  # whether the rows are an array of this process

    @abstractmethod
    def reduce[T](self, name: str, work: Work[T], merge: Merge[T]) -> T:
        """One pass: `work` on every block, merged in any order and grouping.

        Both must be picklable, `merge` must leave its arguments alone, and `work` may run twice
        on a block when a worker is lost.
        """

    def collect[T](self, name: str, work: Work[T]) -> list[T]:
        """One pass that brings back every block's result, in row order."""
        pairs = self.reduce(name, partial(_numbered, work), add)
        return [value for _, value in sorted(pairs, key=lambda pair: pair[0])]

    def reduce_in_order[T](self, name: str, work: Work[T], merge: Merge[T]) -> T:
        """As `reduce`, for a merge whose result depends on the grouping, such as a float sum.

        Blocks merge along one fixed binary tree, wherever they ran.
        """
        runs = self.reduce(name, partial(_as_run, work), partial(_merge_runs, merge))
        return reduce(merge, (runs[key] for key in sorted(runs)))

    @property
    def threads(self) -> int:
        """How many threads work on a pass now."""
        return 1

    def expect(self, passes: float) -> None:
        """Estimate the passes still to come, which decide whether moving a block pays."""
        self.passes_ahead = passes

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _numbered[T](work: Work[T], block: Block) -> list[tuple[int, T]]:
    return [(block.index, work(block))]


def _as_run[T](work: Work[T], block: Block) -> dict[tuple[int, int], T]:
    """Results for aligned runs of 2^level blocks, by (level, the run's number)."""
    return {(0, block.index): work(block)}


def _merge_runs[T](
    merge: Merge[T], some: dict[tuple[int, int], T], others: dict[tuple[int, int], T]
) -> dict[tuple[int, int], T]:
    runs = dict(some)
    for (level, number), value in others.items():
        while (mate := runs.pop((level, number ^ 1), None)) is not None:
            value = merge(mate, value) if number % 2 else merge(value, mate)
            level, number = level + 1, number // 2
        runs[level, number] = value
    return runs
