"""The actor that holds a shelf on a Dask worker.

Messages are pickled here and by the driver, not by Dask: the work is then pickled once for all
workers, and Dask never answers an actor call that it cannot serialise.
"""

import pickle
import threading
import time
import traceback
import uuid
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

from shoalkit.runtime.balance.stealing import Progress
from shoalkit.runtime.data.blocks import Pieces
from shoalkit.runtime.threads.cache import BlockCache, BlockSource

# Dask starts to spill at 60% of a worker's limit and pauses it at 80%.
WORKER_SHARE = 0.6

_keepers: WeakValueDictionary[str, "WorkerActor"] = WeakValueDictionary()


class Order(NamedTuple):
    number: int  # of the pass
    job: bytes  # its work and merge
    todo: list[int] | None  # None: all that the worker owns
    owned: list[int] | None  # None: as before
    fetch: list[dict[int, Any]]  # how to get the pieces of new blocks: rows, then weights


class Outcome(NamedTuple):
    value: Any
    blocks: int
    seconds: float
    warm_pace: float | None
    fresh_pace: float | None


def outline(source: BlockSource) -> BlockSource:
    """The source without the means to fetch its pieces, which travel with the blocks."""
    rows, weights = (p and replace(p, fetch={}, futures=()) for p in (source.rows, source.weights))
    return BlockSource(source.edges, rows, weights)  # type: ignore[arg-type]


class WorkerActor:
    """Coroutines run on the worker's event loop, so they get through during a pass."""

    def __init__(self, key: str, setup: bytes) -> None:
        # The first job comes along, so that what it imports is loaded before we count as ready.
        source, budget, job, self._local = pickle.loads(setup)
        pickle.loads(job)
        worker = get_worker()
        if budget is None:
            limit = worker.memory_manager.memory_limit or psutil.virtual_memory().total
            budget = int(limit * WORKER_SHARE) - psutil.Process().memory_info().rss
        self._pieces = [pieces for pieces in (source.rows, source.weights) if pieces]
        for pieces in self._pieces:
            if callable(pieces.held):
                pieces.held = partial(pieces.held, worker, pieces.fetch)
        self._worker, self._threads = worker, worker.state.nthreads
        self._shelf = BlockCache(source, self._threads, max(budget, 0))
        self._owned, self._running = list[int](), 0
        self._ended, self._changed = 0.0, threading.Condition()
        _keepers[key] = self

    def run(self, message: bytes) -> bytes:
        """An Outcome, or the exception that stopped it."""
        try:
            return cloudpickle.dumps(self._run(pickle.loads(message)))
        except Exception as error:
            error.add_note(f"On the worker {self._worker.address}:\n{traceback.format_exc()}")
            return cloudpickle.dumps(error)

    def _run(self, order: Order) -> Outcome:
        for pieces, calls in zip(self._pieces, order.fetch, strict=False):
            for i, call in calls.items():
                pieces.fetch[i] = call.on(self._worker) if isinstance(call, _Key) else call
        if order.owned is not None:
            # New blocks go first, since it is the last ones that are given up.
            self._owned = sorted(order.owned, key=self._shelf.knows)
            self._shelf.keep_only(order.owned)
        self._running = order.number
        try:
            todo = self._owned if order.todo is None else order.todo
            work, merge = pickle.loads(order.job)
            value, seconds = self._shelf.run(work, merge, todo)
        finally:
            self._end(order.number)
        visits = self._shelf.visits
        warm, fresh = ([v.seconds for v in visits if v.fresh == kind] for kind in (False, True))
        # The very first visit also loads the kernels, which a median leaves out.
        warm_pace = fmean(warm) / self._threads if warm else None
        fresh_pace = median(fresh) / self._threads if fresh else None
        return Outcome(value, len(visits), seconds, warm_pace, fresh_pace)

    async def progress(self) -> bytes:
        shelf, now = self._shelf, time.perf_counter()
        queue, begun = shelf.queue.copy(), list(shelf.active.values())
        first = self._running == 1  # when every block is new
        done = sorted(v.seconds for v in shelf.visits if first or not v.fresh)[:-1]  # less a stall
        pace = fmean(done) / self._threads if done else None
        # Blocks that have just moved here must not move straight back.
        movable = len(queue) if first else sum(map(shelf.knows, queue))
        resident = bool(queue) and (self._local or shelf.holds(queue[-1]))
        stalled = now - min(begun, default=now)
        others = len(begun) + len(queue) - movable
        return pickle.dumps(Progress(movable, others, pace, stalled, resident))

    async def give_up(self, number: int, counts: list[int]) -> bytes:
        """Lists of blocks, at most this long, that we will leave out of that pass."""
        wanted = counts if number == self._running else [0] * len(counts)
        return pickle.dumps([self._shelf.give_up(count)[::-1] for count in wanted])

    async def close(self) -> bytes:
        self._shelf.close()
        self._end(np.inf)
        return pickle.dumps(None)

    def _end(self, number: float) -> None:
        with self._changed:
            self._running, self._ended = 0, max(self._ended, number)
            self._changed.notify_all()


def shadow(key: str, number: int) -> None:
    """A task that lasts as long as a pass does, since the dashboard shows no actor calls."""
    secede()
    if keeper := _keepers.get(key):
        with keeper._changed:
            keeper._changed.wait_for(lambda: keeper._ended >= number, timeout=3600)


class _Key(NamedTuple):
    """A piece that Dask keeps."""

    key: Any

    def on(self, worker: Any) -> Any:
        return partial(_fetch, self.key, worker, get_client())


@dataclass
class _Elsewhere:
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
        return _Elsewhere(key, client)


def _held(worker: Any, fetch: dict[int, Any], i: int) -> bool:
    """Once Dask is spilling, a view would pin memory that it wants back."""
    return fetch[i].args[0] in worker.data and not getattr(worker.data, "slow", None)


def kept_by_dask(offsets: list[int], futures: list[Any], dtype: np.dtype) -> Pieces:
    """Pieces that only a WorkerActor can fetch."""
    keys: dict[int, Any] = {i: _Key(future.key) for i, future in enumerate(futures)}
    return Pieces(offsets, keys, dtype, _held, futures)  # type: ignore[arg-type]
