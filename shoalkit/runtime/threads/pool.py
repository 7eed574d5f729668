"""Sharing a queue of work between the calling thread and a few others."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from queue import SimpleQueue
from typing import Any

from shoalkit.resources import single_threaded_blas


class ThreadPool:
    """The calling thread and `size - 1` others, which start when first needed.

    `ThreadPoolExecutor` was measured in its place: a small pass took 235 microseconds, not 170.
    """

    def __init__(self, size: int) -> None:
        self.size, self._started = size, 0
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()

    def drain[T](
        self, queue: deque[int], consume: Callable[[Iterator[int]], T], most: int
    ) -> list[T]:
        """Call `consume` on up to `most` threads, each with the items that it takes from `queue`.

        A failure or Ctrl-C empties the queue, and is raised once every thread has stopped.
        """
        answers: SimpleQueue[Any] = SimpleQueue()

        def items() -> Iterator[int]:
            with suppress(IndexError):
                while True:
                    yield queue.popleft()

        def call() -> None:
            try:
                answers.put(consume(items()))
            except BaseException as error:
                queue.clear()
                answers.put(error)

        helpers = max(min(self.size, most) - 1, 0)
        for _ in range(helpers - self._started):
            threading.Thread(None, _serve, "shoalkit", [self._calls], daemon=True).start()
            self._started += 1
        with single_threaded_blas() if helpers else nullcontext():
            for _ in range(helpers):
                self._calls.put(call)
            call()
            results = [answers.get() for _ in range(helpers + 1)]
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return results

    def close(self) -> None:
        for _ in range(self._started):
            self._calls.put(None)
        self._started = 0

    __del__ = close


def _serve(calls: SimpleQueue[Callable[[], None] | None]) -> None:
    while call := calls.get():
        call()
        del call  # it holds the pass's data
