"""Independent tasks that share one input, on threads or as Dask futures."""

import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from functools import partial
from math import ceil
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeVar

from shoalkit.resources import thread_count
from shoalkit.runtime.threads.pool import ThreadPool
from shoalkit.waiting import current_client, running_workers

T = TypeVar("T")

# The least work in one call to `map` that repays waking threads, or a round trip to Dask.
THREAD_SECONDS = 0.002
CLUSTER_SECONDS = 0.25
BATCH_SECONDS = 0.05  # the least work in one future
POLL_SECONDS = 2  # between checks that workers are left
FETCH_SECONDS = 60  # the longest wait for a finished result


class Tasks:
    """Maps functions over items: serially, on threads or on Dask, by the last call's cost."""

    def __init__(self, shared: Any, n_jobs: int | None = None) -> None:
        self.shared = shared
        self._pool = ThreadPool(thread_count(n_jobs))
        self._client: Any = current_client()
        self._scattered: Any = None
        self._seconds_each = THREAD_SECONDS

    def map(self, name: str, function: Callable[[Any, Any], T], items: Sequence[Any]) -> list[T]:
        """`function(shared, item)` for each item. `name` shows on the dashboard."""
        timed: dict[int, tuple[T, float]] = {}
        if self._client and self._seconds_each * len(items) >= CLUSTER_SECONDS:
            self._on_cluster(name, function, items, timed)
        left = deque(place for place in range(len(items)) if place not in timed)

        def run(places: Iterator[int]) -> None:
            for place in places:
                (timed[place],) = _batch(function, self.shared, [items[place]])

        threads = len(left) if self._seconds_each * len(left) > THREAD_SECONDS else 1
        self._pool.drain(left, run, threads)
        self._seconds_each = sum(seconds for _, seconds in timed.values()) / max(len(items), 1)
        return [timed[place][0] for place in range(len(items))]

    def _on_cluster(
        self, name: str, function: Any, items: Sequence[Any], timed: dict[int, Any]
    ) -> None:
        """Fill `timed`, but stop if workers are lost: this process can do the rest alone."""
        from distributed import KilledWorker

        client, start = self._client, 0
        running: dict[Any, tuple[str, range]] = {}
        done: SimpleQueue[Any] = SimpleQueue()

        def submit(address: str) -> None:
            """Batches shrink towards the end, so that uneven items still end together."""
            nonlocal start
            least = min(ceil(BATCH_SECONDS / self._seconds_each), ceil(len(items) / len(slots)))
            size = max(least, (len(items) - start) // (2 * len(slots)))
            if places := range(start, min(start + size, len(items))):
                start, batch = places.stop, [items[place] for place in places]
                future = client.submit(
                    partial(_batch, function, items=batch),
                    self._scattered,
                    key=f"{name}-{uuid.uuid4().hex}",
                    workers=[address],
                    allow_other_workers=True,
                )
                running[future] = address, places
                future.add_done_callback(done.put)

        with suppress(CancelledError, KilledWorker, OSError), ExitStack() as stack:
            stack.callback(lambda: [future.release() for future in running])
            threads = sorted(client.nthreads().items())
            slots = [a for _, a in sorted((i, a) for a, count in threads for i in range(count))]
            if slots and (self._scattered is None or self._scattered.status != "finished"):
                [self._scattered] = client.scatter([self.shared], hash=False, timeout=POLL_SECONDS)
            for address in slots:
                submit(address)
            while running:
                try:
                    future = done.get(timeout=POLL_SECONDS)
                except Empty:
                    if self._scattered.status == "finished" and running_workers(client):
                        continue
                    return
                address, places = running.pop(future)
                submit(address)
                timed.update(zip(places, future.result(FETCH_SECONDS), strict=True))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()
        self._scattered = None


def _batch(function: Any, shared: Any, items: list[Any]) -> list[tuple[Any, float]]:
    timed = []
    for item in items:
        started = time.thread_time()
        timed.append((function(shared, item), time.thread_time() - started))
    return timed
