"""Independent tasks that share one input, on threads or as Dask futures."""

import pickle
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from math import ceil
from queue import Empty, SimpleQueue
from statistics import fmean
from typing import Any, Self

from shoalkit.compile_log import work_clock
from shoalkit.resources import thread_count
from shoalkit.runtime.threads.pool import ThreadPool
from shoalkit.waiting import current_client, running_workers

Timed = dict[int, tuple[Any, float]]  # by an item's position: its result, and its CPU seconds

# The least time that one call to `map` must take here to repay waking threads, or a round trip to
# Dask: about ten times what each costs.
THREAD_SECONDS, CLUSTER_SECONDS = 0.002, 0.25
BATCH_SECONDS = 0.05  # the least work in one future
MAX_TASK_BYTES = 2**20  # larger batches go straight to their worker, not through the scheduler
POLL_SECONDS = 2  # between checks that workers are left
FETCH_SECONDS = 60  # the longest wait for a finished result


class Tasks:
    """Maps functions over items: serially, on threads or on Dask, according to their cost."""

    def __init__(self, shared: Any, n_jobs: int | None = None) -> None:
        self.shared = shared
        self._pool = ThreadPool(thread_count(n_jobs))
        self._client: Any = current_client()
        self._scattered: Any = None
        self._seconds: dict[str, float] = {}  # of an item, in the last call of each name

    def map[T](
        self,
        name: str,
        function: Callable[[Any, Any], T],
        items: Sequence[Any],
        seconds: float | None = None,
    ) -> list[T]:
        """`function(shared, item)` for each item. `name` shows on the dashboard.

        `seconds` estimates one item's CPU time; by default it is that of the last call with this
        name. It decides only where the items run.
        """
        known = seconds or self._seconds.get(name)
        each, timed = known or THREAD_SECONDS, Timed()

        def here(left: deque[int], threads: int) -> None:
            def run(places: Iterator[int]) -> None:
                for place in places:
                    timed[place] = _timed(function, self.shared, items[place])

            self._pool.drain(left, run, threads if each * len(left) > THREAD_SECONDS else 1)

        if self._client and len(items) > 1:
            left = deque(range(len(items)))
            with ThreadPoolExecutor(1) as background, ExitStack() as stack:
                stack.callback(left.clear)
                if each * ceil(len(items) / self._pool.size) < CLUSTER_SECONDS:
                    # It looks cheap. Start here, but send out what has not begun after a while.
                    local = background.submit(here, left, len(items) // (1 if known else 2))
                    deadline = work_clock() + CLUSTER_SECONDS
                    while not local.done() and work_clock() < deadline:
                        wait([local], max(deadline - work_clock(), BATCH_SECONDS))
                    each = max(each, CLUSTER_SECONDS / (len(timed) + 1))
                    self._on_cluster(name, function, items, left, each, timed)
                    local.result()
                else:
                    self._on_cluster(name, function, items, left, each, timed)
        rest = deque(place for place in range(len(items)) if place not in timed)
        here(rest, len(rest))
        if timed:
            self._seconds[name] = max(fmean(took for _, took in timed.values()), 1e-9)
        return [timed[place][0] for place in range(len(items))]

    def _on_cluster(
        self, name: str, function: Any, items: Any, left: deque[int], each: float, timed: Timed
    ) -> None:
        """Take over the items in `left`. If workers are lost, the rest is left to the caller."""
        import cloudpickle
        from distributed import KilledWorker

        client, todo = self._client, list[int]()
        with suppress(IndexError):
            while True:
                todo.append(left.popleft())
        running: dict[Any, tuple[str, list[int]]] = {}
        done: SimpleQueue[Any] = SimpleQueue()

        def submit(address: str) -> None:
            """Batches shrink towards the end, so that uneven items still end together."""
            size = max(least, len(todo) // (2 * len(slots)))
            places, todo[:size] = todo[:size], []
            if not places:
                return
            batch = cloudpickle.dumps((function, [items[place] for place in places]))
            where = {"workers": [address]}
            if len(batch) > MAX_TASK_BYTES:
                [batch] = client.scatter([batch], hash=False, timeout=POLL_SECONDS, **where)
            key = f"{name}-{uuid.uuid4().hex}"
            future = client.submit(
                _run_batch, self._scattered, batch, key=key, allow_other_workers=True, **where
            )
            running[future] = address, places
            future.add_done_callback(done.put)

        with suppress(CancelledError, KilledWorker, OSError), ExitStack() as stack:
            stack.callback(lambda: [future.release() for future in running])
            threads = sorted(client.nthreads().items()) if todo else []
            # Every worker's first thread comes before any worker's second.
            slots = [a for _, a in sorted((i, a) for a, count in threads for i in range(count))]
            if not slots:
                return
            least = max(min(ceil(BATCH_SECONDS / each), len(todo) // len(slots)), 1)
            if self._scattered is None or self._scattered.status != "finished":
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


def _timed(function: Any, shared: Any, item: Any) -> tuple[Any, float]:
    """An item's CPU time leaves out a busy machine, and the work clock leaves out compiling."""
    cpu, clock = time.thread_time(), work_clock()
    return function(shared, item), min(time.thread_time() - cpu, work_clock() - clock)


def _run_batch(shared: Any, batch: bytes) -> list[tuple[Any, float]]:
    function, items = pickle.loads(batch)
    return [_timed(function, shared, item) for item in items]
