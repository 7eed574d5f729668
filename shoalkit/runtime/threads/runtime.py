"""Passes in this process, with no server and no socket."""

from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import BlockSource, Merge, Work
from shoalkit.runtime.threads.cache import BlockCache


class ThreadRuntime(Runtime):
    def __init__(self, source: BlockSource, n_columns: int, threads: int, budget: int) -> None:
        super().__init__(source, n_columns)
        self._threads = threads
        self.in_memory = source.rows.held is True
        self._cache = BlockCache(source, n_columns, threads, budget)

    def reduce[T](self, name: str, work: Work[T], merge: Merge[T]) -> T:
        value, seconds = self._cache.run(work, merge, range(self.n_blocks))
        self.busy["threads"] = self.busy.get("threads", 0.0) + seconds
        return value

    @property
    def threads(self) -> int:
        return self._threads

    def close(self) -> None:
        self._cache.close()
