"""The actor that holds the blocks on a Dask worker.

Messages are pickled here and by the driver, not by Dask: the work is then pickled once for all
workers, and Dask never answers an actor call that it cannot serialise.
"""

import pickle
import threading
import time
import traceback
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import getitem
from statistics import fmean, median
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import cloudpickle
import numpy as np
import psutil
from dask.task_spec import Task, TaskRef
from distributed import get_client, get_worker, secede

from shoalkit.dask_internals import is_spilling
from shoalkit.resources import memory_bytes
from shoalkit.runtime.balance.stealing import Progress
from shoalkit.runtime.data.blocks import BlockSource, Pieces
from shoalkit.runtime.threads.cache import BlockCache

# Dask starts to spill at 60% of a worker's limit and pauses it at 80%.
WORKER_MEMORY_SHARE = 0.6

_actors: WeakValueDictionary[str, "WorkerActor"] = WeakValueDictionary()


class Request(NamedTuple):
    number: int  # of the pass
    job: bytes  # its work and merge
    todo: list[int] | None = None  # None: all that the worker owns
    owned: list[int] | None = None  # None: as before
    fetch: Sequence[dict[int, Any]] = ()  # for the pieces of new blocks: rows, then weights


class Reply(NamedTuple):
    value: Any
    blocks: int
    seconds: float
    warm_pace: float | None
    fresh_pace: float | None


def without_fetchers(source: BlockSource) -> BlockSource:
    """The source without the means to fetch its pieces, which travel with the blocks."""
    rows, weights = (p and replace(p, fetch={}, futures=()) for p in (source.rows, source.weights))
    return BlockSource(source.edges, rows, weights)  # type: ignore[arg-type]


class WorkerActor:
    """Coroutines run on the worker's event loop, so they get through during a pass."""

    def __init__(self, key: str, setup: bytes, threads: int, memory: int | None) -> None:
        # The first job comes along, so that what it imports is loaded before we count as ready.
        source, n_columns, budget, job, self._local = pickle.loads(setup)
        pickle.loads(job)
        worker = get_worker()
        if budget is None:
            limit = min(memory or np.inf, memory_bytes())
            budget = int(limit * WORKER_MEMORY_SHARE) - psutil.Process().memory_info().rss
        self._pieces = source.arrays
        for pieces in self._pieces:
            if callable(pieces.held):
                pieces.held = partial(pieces.held, worker, pieces.fetch)
        self._worker, self._threads = worker, threads
        self._cache = BlockCache(source, n_columns, self._threads, max(budget, 0))
        self._owned, self._running = list[int](), 0
        self._ended, self._changed = 0.0, threading.Condition()
        _actors[key] = self

    def run(self, message: bytes) -> bytes:
        """A Reply, or the exception that stopped it."""
        try:
            return cloudpickle.dumps(self._run(pickle.loads(message)))
        except Exception as error:
            error.add_note(f"On the worker {self._worker.address}:\n{traceback.format_exc()}")
            return cloudpickle.dumps(error)

    def _run(self, request: Request) -> Reply:
        for pieces, calls in zip(self._pieces, request.fetch, strict=False):
            for i, call in calls.items():
                pieces.fetch[i] = call.on(self._worker) if isinstance(call, _Key) else call
        if request.owned is not None:
            # New blocks go first, since it is the last ones that are given up.
            self._owned = sorted(request.owned, key=self._cache.knows)
            self._cache.keep_only(request.owned)
        self._running = request.number
        try:
            todo = self._owned if request.todo is None else request.todo
            work, merge = pickle.loads(request.job)
            value, seconds = self._cache.run(work, merge, todo)
        finally:
            self._end(request.number)
        timings = self._cache.timings
        warm, fresh = ([v.seconds for v in timings if v.fresh == kind] for kind in (False, True))
        # The very first visit also loads the kernels, which a median leaves out.
        warm_pace = fmean(warm) / self._threads if warm else None
        fresh_pace = median(fresh) / self._threads if fresh else None
        return Reply(value, len(timings), seconds, warm_pace, fresh_pace)

    async def progress(self) -> bytes:
        cache, now = self._cache, time.perf_counter()
        queue, begun = cache.queue.copy(), list(cache.active.values())
        first = self._running == 1  # when every block is new
        # The slowest block is left out, since a single stall says little about the rest.
        done = sorted(v.seconds for v in cache.timings if first or not v.fresh)[:-1]
        pace = fmean(done) / self._threads if done else None
        # Blocks that have just moved here must not move straight back.
        movable = len(queue) if first else sum(map(cache.knows, queue))
        resident = bool(queue) and (self._local or cache.holds(queue[-1]))
        stalled = now - min(begun, default=now)
        others = len(begun) + len(queue) - movable
        return pickle.dumps(Progress(movable, others, pace, stalled, resident))

    async def give_up(self, number: int, counts: list[int]) -> bytes:
        """Lists of blocks, at most this long, that we will leave out of that pass."""
        wanted = counts if number == self._running else [0] * len(counts)
        return pickle.dumps([self._cache.give_up(count)[::-1] for count in wanted])

    async def close(self) -> bytes:
        self._cache.close()
        self._end(np.inf)
        return pickle.dumps(None)

    def _end(self, number: float) -> None:
        with self._changed:
            self._running, self._ended = 0, max(self._ended, number)
            self._changed.notify_all()


def dashboard_task(key: str, number: int) -> None:
    """A task that lasts as long as a pass does, since the dashboard shows no actor calls."""
    secede()
    if actor := _actors.get(key):
        with actor._changed:
            actor._changed.wait_for(lambda: actor._ended >= number, timeout=3600)


class _Key(NamedTuple):
    """A piece that Dask keeps."""

    key: Any

    def on(self, worker: Any) -> Any:
        return partial(_fetch, self.key, worker, get_client())


@dataclass
class _RemotePiece:
    """A piece on another worker, or lost and being computed again. Only the rows wanted travel."""

    key: Any
    client: Any

    def __getitem__(self, rows: slice) -> np.ndarray:
        name = f"cut-rows-{uuid.uuid4().hex}"
        return self.client.get({name: Task(name, getitem, TaskRef(self.key), rows)}, name)


def _fetch(key: Any, worker: Any, client: Any) -> Any:
    try:
        return worker.data[key]
    except KeyError:
        return _RemotePiece(key, client)


def _held(worker: Any, fetch: dict[int, Any], i: int) -> bool:
    """Once Dask is spilling, a view would pin memory that it wants back."""
    return fetch[i].args[0] in worker.data and not is_spilling(worker)


def kept_by_dask(offsets: list[int], futures: list[Any], dtype: np.dtype) -> Pieces:
    """Pieces that only a WorkerActor can fetch."""
    keys: dict[int, Any] = {i: _Key(future.key) for i, future in enumerate(futures)}
    return Pieces(offsets, keys, dtype, _held, futures)  # type: ignore[arg-type]
