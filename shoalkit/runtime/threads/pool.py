"""Running one function on several threads at once."""

import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


def take(queue: deque[int]) -> int | None:
    """The next item of a queue that threads share, or None."""
    try:
        return queue.popleft()
    except IndexError:
        return None


class Crew:
    """The calling thread and `size - 1` others, which start when first needed.

    A pass over small data takes about as long as an executor's futures do, hence bare queues.
    """

    def __init__(self, size: int) -> None:
        self.size, self._started = size, 0
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()

    def together(self, drain: Callable[[], T], stop: Callable[[], None], count: int) -> list[T]:
        """Call `drain` on up to `count` threads. A failure, or Ctrl-C, calls `stop` first."""
        answers: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

        def call() -> None:
            try:
                answers.put((drain(), None))
            except BaseException as error:
                stop()
                answers.put((None, error))

        count = max(1, min(self.size, count))
        while self._started < count - 1:
            threading.Thread(
                target=_serve, args=[self._calls], name="shoalkit", daemon=True
            ).start()
            self._started += 1
        for _ in range(count - 1):
            self._calls.put(call)
        call()
        outcomes = [answers.get() for _ in range(count)]
        for _, error in outcomes:
            if error:
                raise error
        return [value for value, _ in outcomes]

    def close(self) -> None:
        for _ in range(self._started):
            self._calls.put(None)
        self._started = 0

    __del__ = close


def _serve(calls: SimpleQueue[Callable[[], None] | None]) -> None:
    while call := calls.get():
        call()
        del call  # it holds the pass's data
