"""The actor that holds the blocks on a Dask worker.

Messages are pickled here and by the driver, not by Dask: the work is then pickled once for all
workers, and Dask never answers an actor call that it cannot serialise.
"""

import asyncio
import pickle
import threading
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import replace
from operator import add
from statistics import fmean, median
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import cloudpickle
import numpy as np
import psutil
from distributed import get_worker, secede

from shoalkit import compile_log
from shoalkit.dask_internals import ActorAddress, call_actor
from shoalkit.resources import memory_bytes
from shoalkit.runtime.balance.stealing import Progress
from shoalkit.runtime.dask.kept import KeptPiece
from shoalkit.runtime.data.blocks import BlockSource
from shoalkit.runtime.threads.cache import BlockCache
from shoalkit.tls import contain_tls_errors

# Dask starts to spill at 60% of a worker's limit and pauses it at 80%.
WORKER_MEMORY_SHARE = 0.6

_actors: WeakValueDictionary[str, WorkerActor] = WeakValueDictionary()


class Setup(NamedTuple):
    source: BlockSource  # without the means to fetch its pieces, which travel with the blocks
    n_columns: int
    budget: int | None  # None: a share of the worker's memory
    warm_ups: Sequence[bytes] = ()  # unpickled before the actor is ready, to import and compile


class Request(NamedTuple):
    number: int  # of the pass
    key: int  # for its result, which stays on the worker if it is as large as `keep_from`
    keep_from: float
    todo: list[int] | None  # None: all that the worker owns
    owned: list[int] | None = None  # None: as before
    fetch: Sequence[dict[int, Any]] = ()  # for the pieces of new blocks: rows, then weights


class Reply(NamedTuple):
    value: bytes | None  # pickled; None if it stays on the worker
    blocks: int
    seconds: float
    warm_pace: float | None
    fresh_pace: float | None
    compiled: list[bytes]  # kernels that this actor has not reported before


class Unreachable:
    """The answer when another worker could not be reached."""


def without_fetchers(source: BlockSource) -> BlockSource:
    rows, weights = (p and replace(p, fetch={}, futures=()) for p in (source.rows, source.weights))
    return BlockSource(source.edges, rows, weights)  # type: ignore[arg-type]


class WorkerActor:
    """Coroutines run on the worker's event loop, so they get through during a pass.

    A job is a pass's pickled work and merge. The driver gets pickled answers, or exceptions.
    """

    def __init__(self, key: str, setup: bytes, threads: int, memory: int | None) -> None:
        contain_tls_errors()
        source, n_columns, budget, warm_ups = pickle.loads(setup)
        for warm_up in warm_ups:
            pickle.loads(warm_up)
        if budget is None:
            limit = min(memory or np.inf, memory_bytes())
            budget = int(limit * WORKER_MEMORY_SHARE) - psutil.Process().memory_info().rss
        self._worker, self._key, self._threads, self._source = get_worker(), key, threads, source
        self._cache = BlockCache(source, n_columns, threads, max(budget, 0))
        self._owned, self._running, self._latest = list[int](), 0, 0.0
        self._jobs: dict[int, Future[bytes]] = {}  # by pass; others may ask before ours has come
        self._partials: dict[int, bytes] = {}
        self._reported = 0
        self._ended, self._changed = 0.0, threading.Condition()
        _actors[key] = self

    def run(self, message: bytes, job: bytes | None) -> bytes:
        """Our share of a pass. Without a job, we have it already."""
        return self._answer(lambda: self._run(pickle.loads(message), job))

    async def pull_and_run(self, message: bytes, number: int, parent: Sequence[str]) -> bytes:
        """`run`, with the job from another worker, or from `put_job` if that one is lost."""
        pull = asyncio.ensure_future(self._call(parent, "get_job", number))
        put = asyncio.wrap_future(self._job(number))
        await asyncio.wait([pull, put], return_when=asyncio.FIRST_COMPLETED)
        if not pull.cancel():
            if pull.exception():
                return pickle.dumps(Unreachable())
            await self.put_job(number, pull.result())
        return await self._call((self._worker.address, self._key), "run", message, None)

    async def put_job(self, number: int, job: bytes) -> bytes:
        self._set_job(number, job)
        return pickle.dumps(None)

    async def get_job(self, number: int) -> bytes:
        return await asyncio.shield(asyncio.wrap_future(self._job(number)))

    async def merge(self, key: int, number: int, other: Sequence[str], other_key: int) -> bytes:
        """Merge another worker's partial result into one of ours."""
        try:
            theirs = await self._call(other, "take", other_key)
        except Exception:
            return pickle.dumps(Unreachable())

        def merge() -> None:
            _, function = pickle.loads(self._job(number).result(0))
            value = function(pickle.loads(self._partials.pop(key)), pickle.loads(theirs))
            self._partials[key] = cloudpickle.dumps(value)

        return await asyncio.to_thread(self._answer, merge)

    async def take(self, key: int) -> bytes:
        return self._partials.pop(key)

    async def rows(self, key: Any, start: int, stop: int) -> np.ndarray:
        """Rows of a piece that Dask keeps on this worker."""
        return self._worker.data[key][start:stop]

    async def progress(self) -> bytes:
        cache, now = self._cache, compile_log.work_clock()
        queue, begun = cache.queue.copy(), list(cache.active.values())
        first = self._running == 1  # when every block is new
        # The slowest block is left out, since a single stall says little about the rest.
        done = sorted(v.seconds for v in cache.timings if first or not v.fresh)[:-1]
        pace = fmean(done) / self._threads if done else None
        # Blocks that have just moved here must not move straight back.
        movable = len(queue) if first else sum(map(cache.knows, queue))
        resident = bool(queue) and (callable(self._source.rows.held) or cache.holds(queue[-1]))
        stalled = now - min(begun, default=now)
        others = len(begun) + len(queue) - movable
        return pickle.dumps(Progress(movable, others, pace, stalled, resident))

    async def give_up(self, number: int, counts: list[int]) -> bytes:
        """Lists of blocks, at most this long, that we will leave out of that pass."""
        wanted = counts if number == self._running else [0] * len(counts)
        return pickle.dumps([self._cache.give_up(count)[::-1] for count in wanted])

    async def close(self) -> bytes:
        self._cache.close()
        self._begin(np.inf)
        self._end(np.inf)
        return pickle.dumps(None)

    def _run(self, request: Request, job: bytes | None) -> Reply | None:
        if request.number < self._latest:  # of a pass that failed elsewhere while we waited
            return None
        self._begin(request.number)
        if job:
            self._set_job(request.number, job)
        for pieces, calls in zip(self._source.arrays, request.fetch, strict=False):
            for i, call in calls.items():
                kept = isinstance(call, KeptPiece)
                pieces.fetch[i] = replace(call, worker=self._worker) if kept else call
        if request.owned is not None:
            # New blocks go first, since it is the last ones that are given up.
            self._owned = sorted(request.owned, key=self._cache.knows)
            self._cache.keep_only(request.owned)
        self._running = request.number
        try:
            work, merge = pickle.loads(self._job(request.number).result(0))
            todo = self._owned if request.todo is None else request.todo
            value, seconds = self._cache.run(work, merge, todo)
        finally:
            self._end(request.number)
        pickled: Any = cloudpickle.dumps(value)
        # Joining lists makes nothing smaller, so a tree would only send them more often.
        if len(pickled) >= request.keep_from and not (merge is add and isinstance(value, list)):
            self._partials[request.key], pickled = pickled, None
        timings = self._cache.timings
        warm, fresh = ([v.seconds for v in timings if v.fresh == kind] for kind in (False, True))
        warm_pace = fmean(warm) / self._threads if warm else None
        fresh_pace = median(fresh) / self._threads if fresh else None
        compiled = compile_log.recipes[self._reported :]
        self._reported += len(compiled)
        return Reply(pickled, len(timings), seconds, warm_pace, fresh_pace, compiled)

    def _answer(self, call: Callable[[], Any]) -> bytes:
        try:
            return cloudpickle.dumps(call())
        except Exception as error:
            error.add_note(f"On the worker {self._worker.address}:\n{traceback.format_exc()}")
            return cloudpickle.dumps(error)

    async def _call(self, actor: Sequence[str], method: str, *arguments: Any) -> bytes:
        return await call_actor(self._worker, ActorAddress(*actor), method, *arguments)

    def _job(self, number: int) -> Future[bytes]:
        return self._jobs.setdefault(number, Future())

    def _set_job(self, number: int, job: bytes) -> None:
        with suppress(InvalidStateError):  # it may come from both the parent and the driver
            self._job(number).set_result(job)

    def _begin(self, number: float) -> None:
        """Drop what earlier passes left, and release any worker that still waits for their jobs."""
        if number > self._latest:
            self._latest, self._partials = number, {}
        for old in [old for old in list(self._jobs) if old < number]:
            self._set_job(old, b"")
            self._jobs.pop(old, None)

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
