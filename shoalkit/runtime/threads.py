"""Running one function on several threads at once."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")


class Crew:
    """The calling thread and `size - 1` others, which start when first needed."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._pool = ThreadPoolExecutor(max(size - 1, 1), thread_name_prefix="shoalkit")

    def together(self, drain: Callable[[], T], stop: Callable[[], None], count: int) -> list[T]:
        """Call `drain` on up to `count` threads. A failure, or Ctrl-C, calls `stop` first."""

        def guarded() -> T:
            try:
                return drain()
            except BaseException:
                stop()
                raise

        others = [self._pool.submit(guarded) for _ in range(min(self.size, count) - 1)]
        try:
            return [guarded(), *(other.result() for other in others if not other.cancel())]
        except BaseException:
            wait(others)
            raise

    def close(self) -> None:
        self._pool.shutdown(wait=False)
