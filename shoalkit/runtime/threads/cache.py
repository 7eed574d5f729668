"""The blocks that one process holds, and its share of a pass: map, then combine."""

import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from shoalkit.compile_log import work_clock
from shoalkit.errors import InputError
from shoalkit.runtime.data.blocks import (
    COPIES_WHILE_READING,
    HEADROOM_SHARE,
    NO_WEIGHTS,
    Block,
    BlockSource,
    Merge,
    RowReader,
    Work,
    affordable_threads,
)
from shoalkit.runtime.threads.pool import ThreadPool


def _merged(merge: Merge, others: list[Any], value: Any) -> Any:
    """`value` merged with all that it can take from a list that threads share."""
    while True:
        try:
            other = others.pop()
        except IndexError:
            return value
        value = merge(other, value)


class Timing(NamedTuple):
    seconds: float
    fresh: bool  # the block was new here, so it was loaded and had no memo


class BlockCache:
    """Keeps blocks and their memos within `budget` bytes, and reads the rest again each pass."""

    def __init__(self, source: BlockSource, n_columns: int, threads: int, budget: int) -> None:
        self._edges, self._free = source.edges.tolist(), budget
        if not source.rows.held:  # what threads hold while they read counts too
            lengths, row_bytes = (
                np.diff(source.rows.offsets),
                n_columns * source.rows.dtype.itemsize,
            )
            each = max(int(lengths.max()), self._edges[1]) * row_bytes
            if self._edges[-1] * row_bytes * COPIES_WHILE_READING > budget:
                threads = affordable_threads(threads, each, budget)
            reading = min(threads * each, self._edges[-1] * row_bytes) * COPIES_WHILE_READING
            self._free = max(min(budget, int(budget * (1 + HEADROOM_SHARE)) - reading), 0)
        self._checksums: dict[int, int] | None = None if source.rows.held else {}
        self._rows = RowReader(source.rows, threads)
        self._weights = RowReader(source.weights, threads) if source.weights else None
        self._pool = ThreadPool(threads)
        self._blocks: dict[int, Block] = {}
        self._memos: dict[int, dict[str, Any]] = {}
        self._block_bytes: dict[int, int] = {}
        self._memo_bytes: dict[int, int] = {}
        self._lock = threading.Lock()
        # The pass under way: blocks not yet begun, when the others began, and those that are done.
        self.queue: deque[int] = deque()
        self.active: dict[int, float] = {}
        self.timings: list[Timing] = []

    def run(self, work: Work, merge: Merge, indices: Sequence[int]) -> tuple[Any, float]:
        """The merged work on these blocks (None if there are none), and the seconds it took."""
        started = time.perf_counter()
        self.active, self.timings = {}, []
        # Threads start far apart, so that they seldom wait for the same piece.
        step = max(1, -(-len(indices) // self._pool.size))
        runs = [indices[at : at + step] for at in range(0, len(indices), step)]
        self.queue = queue = deque(i for turn in zip_longest(*runs) for i in turn if i is not None)

        # Threads merge with each other as they go. Kept apart, the results of `reduce_in_order`
        # would pile up, each waiting for a neighbour that another thread holds.
        values: list[Any] = []  # at most one for each thread

        def fold(taken: Iterator[int]) -> None:
            for index in taken:
                values.append(_merged(merge, values, self._visit(index, work)))

        try:
            self._pool.drain(queue, fold, len(indices))
        finally:
            for reader in filter(None, (self._rows, self._weights)):
                reader.clear()
        return reduce(merge, values) if values else None, time.perf_counter() - started

    def give_up(self, count: int) -> list[int]:
        """Take up to `count` blocks that have not begun out of the pass under way."""
        given: list[int] = []
        with suppress(IndexError):
            while len(given) < count:
                given.append(self.queue.pop())
        return given

    def knows(self, index: int) -> bool:
        return index in self._memos

    def holds(self, index: int) -> bool:
        return index in self._blocks

    def keep_only(self, indices: Sequence[int]) -> None:
        with self._lock:
            for index in self._memo_bytes.keys() - set(indices):
                self._drop_block(index)
                self._memos.pop(index, None)
                self._free += self._memo_bytes.pop(index)

    def close(self) -> None:
        self.queue.clear()
        self.keep_only([])
        self._pool.close()

    def _visit(self, index: int, work: Work) -> Any:
        self.active[index] = work_clock()
        block, size, fresh = self._blocks.get(index), 0, not self.knows(index)
        if block is None:
            start, stop = self._edges[index : index + 2]
            rows, size = self._rows.read(start, stop)
            weights, more = self._weights.read(start, stop) if self._weights else (NO_WEIGHTS, 0)
            block = Block(index, start, rows, weights, self._memos.get(index, {}))
            size += more
            if not fresh:
                self._check(block)
        value = work(block)
        self._keep(block, size)
        if fresh and not self.holds(index):
            self._check(block)
        self.timings.append(Timing(work_clock() - self.active.pop(index), fresh))
        return value

    def _check(self, block: Block) -> None:
        """Note the checksum of a block that is not cached, or compare it with the noted one."""
        if self._checksums is None:
            return
        from isal.isal_zlib import crc32

        checksum = crc32(block.rows.data, crc32(block.weights.data))
        if self._checksums.setdefault(block.index, checksum) != checksum:
            raise InputError(
                f"rows {block.start:,} to {block.start + len(block.rows) - 1:,} changed during the "
                "fit. Fit on a copy that nothing writes to; if Dask computes them anew in another "
                "order, call persist() first."
            )

    def _keep(self, block: Block, size: int) -> None:
        """Cache what fits. Rows are evicted before memos, which save more time for each byte."""
        index, memo_size = block.index, sum([part.nbytes for part in block.memo.values()])
        with self._lock:
            self._free += self._memo_bytes.get(index, 0) - memo_size
            self._memos[index], self._memo_bytes[index] = block.memo, memo_size
            if index not in self._blocks and size <= max(self._free, 0):
                self._blocks[index] = block
                self._free -= size
                if size:
                    self._block_bytes[index] = size
            while self._free < 0 and self._block_bytes:
                last = next(reversed(self._block_bytes))
                self._check(self._blocks[last])
                self._drop_block(last)
            if self._free < 0:
                block.memo.clear()
                self._free += memo_size
                self._memo_bytes[index] = 0

    def _drop_block(self, index: int) -> None:
        self._blocks.pop(index, None)
        self._free += self._block_bytes.pop(index, 0)
