"""Independent tasks that share one input, on threads or as Dask futures."""

import time
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar

from shoalkit.resources import thread_count
from shoalkit.runtime.start import current_client
from shoalkit.runtime.threads import Crew

T = TypeVar("T")

# The least work in one call to `map` that repays waking threads, or a round trip to Dask.
THREAD_SECONDS = 0.002
CLUSTER_SECONDS = 0.25


class Tasks:
    """Maps functions over items, wherever the previous call's cost says that it pays."""

    def __init__(self, shared: Any, n_jobs: int | None = None) -> None:
        self.shared = shared
        self._crew, self._client = Crew(thread_count(n_jobs)), current_client()
        self._scattered: Any = None
        self._seconds_each = THREAD_SECONDS

    def map(self, name: str, function: Callable[[Any, Any], T], items: Sequence[Any]) -> list[T]:
        """`function(shared, item)` for each item. `name` shows on the dashboard."""
        expected, timed = self._seconds_each * len(items), None
        if self._client and expected >= CLUSTER_SECONDS:
            timed = self._on_cluster(name, function, items)
        if timed is None:
            timed = self._on_threads(
                function, items, len(items) if expected > THREAD_SECONDS else 1
            )
        self._seconds_each = sum(seconds for _, seconds in timed) / max(len(items), 1)
        return [value for value, _ in timed]

    def _on_threads(self, function: Any, items: Sequence[Any], threads: int) -> list[Any]:
        queue, timed = deque(enumerate(items)), {}

        def drain() -> None:
            while True:
                try:
                    place, item = queue.popleft()
                except IndexError:
                    return
                (timed[place],) = _batch(function, self.shared, [item])

        self._crew.together(drain, queue.clear, threads)
        return [timed[place] for place in range(len(items))]

    def _on_cluster(self, name: str, function: Any, items: Sequence[Any]) -> list[Any] | None:
        """None if workers are missing or lost: this process has all it needs to go on alone."""
        from concurrent.futures import CancelledError

        from distributed import KilledWorker, wait

        client = self._client
        slots = sum(client.nthreads().values())
        if not slots:
            return None
        futures = []
        with suppress(CancelledError, KilledWorker, OSError):
            if self._scattered is None or self._scattered.status != "finished":
                self._scattered = client.scatter(self.shared, broadcast=True, hash=False)
            count = min(slots, len(items))
            try:
                futures = [
                    client.submit(
                        _batch,
                        function,
                        self._scattered,
                        list(items[slot::count]),
                        key=f"{name}-{uuid.uuid4().hex}",
                    )
                    for slot in range(count)
                ]
                while not all(future.done() for future in futures):
                    with suppress(TimeoutError):
                        wait(futures, timeout=2)
                        break
                    if not client.nthreads():
                        return None
                batches = client.gather(futures)
            finally:
                for future in futures:
                    future.release()
            return [batches[place % count][place // count] for place in range(len(items))]
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._crew.close()
        self._scattered = None


def _batch(function: Any, shared: Any, items: list[Any]) -> list[tuple[Any, float]]:
    timed = []
    for item in items:
        started = time.thread_time()
        timed.append((function(shared, item), time.thread_time() - started))
    return timed
