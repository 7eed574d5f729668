"""One actor on each Dask worker, as workers come and go, with all answers in one queue."""

import asyncio
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import cloudpickle

from shoalkit.dask_internals import ActorAddress, call_actor, call_soon
from shoalkit.errors import ClusterError
from shoalkit.runtime.dask.kept import KeptPiece
from shoalkit.runtime.dask.worker import Request, Setup, WorkerActor, dashboard_task
from shoalkit.runtime.data.blocks import BlockSource
from shoalkit.tls import contain_tls_errors
from shoalkit.waiting import workers_of

REFRESH_SECONDS = 1.0  # between looks at the scheduler's list of workers
LISTED_WORKERS_PER_SECOND = 200  # slows the refresh on large clusters, as Dask slows heartbeats
CLOSE_SECONDS = 2.0  # the longest wait for workers to free their blocks


@dataclass(eq=False)
class Worker:
    """The driver's handle on one worker's actor."""

    actor: ActorAddress
    threads: int
    future: Any
    ready: bool = False
    owned: list[int] | None = None  # its blocks, as last sent to it
    fetchable: set[int] = field(default_factory=set)  # blocks that it knows how to fetch
    cut_off_from: Worker | None = None  # one with which a transfer failed

    @property
    def address(self) -> str:
        return self.actor.worker

    def forget(self) -> None:
        """Send everything again next time, as a request may not have arrived."""
        self.owned, self.fetchable = None, set()


class Event(NamedTuple):
    worker: Worker
    kind: str  # "joined", "left", or the method that answered
    tag: int = 0  # the pass that the answer belongs to
    key: Any = None  # the call's first argument
    answer: Any = None


class ActorPool:
    def __init__(self, client: Any, source: BlockSource, setup: Setup) -> None:
        contain_tls_errors()  # the cluster may be the user's own
        self.client, self._source, self._setup = client, source, setup
        self.workers: dict[str, Worker] = {}
        self.holders: dict[Any, Worker] = {}  # of the pieces that Dask keeps, by key
        self.compiled: set[bytes] = set()  # what a new worker compiles before it joins
        self.dashboard_tasks: list[Any] = []  # Dask does not show a task that is released too soon
        self._events: SimpleQueue[Event] = SimpleQueue()
        self._pending: set[asyncio.Task[None]] = set()
        self._refreshed = -inf

    def send(self, worker: Worker, method: str, tag: int, *arguments: Any) -> None:
        """Call an actor's method. The answer comes as an event."""

        async def relay() -> None:
            try:
                answer = await call_actor(self.client, worker.actor, method, *arguments)
            except Exception as error:
                answer = error
            self._events.put(Event(worker, method, tag, arguments and arguments[0], answer))

        def start() -> None:
            self._pending.add(task := asyncio.ensure_future(relay()))
            task.add_done_callback(self._pending.discard)

        call_soon(self.client, start)

    def run(self, worker: Worker, request: Request, owned: list[int], job: Any) -> None:
        """Start a worker's share of a pass, and tell it of any change to the blocks it owns.

        `job` is the job itself, the worker to pull it from, or None if it was sent before.
        """
        if owned is not worker.owned:
            spans = [self._source.edges[i : i + 2] for i in set(owned) - worker.fetchable]
            fetch = [
                {i: self._located(pieces.fetch[i]) for span in spans for i in pieces.between(*span)}
                for pieces in self._source.arrays
            ]
            request, worker.owned = request._replace(owned=owned, fetch=fetch), owned
            worker.fetchable.update(owned)
        message, number = cloudpickle.dumps(request), request.number
        if isinstance(job, Worker):
            self.send(worker, "pull_and_run", number, message, number, tuple(job.actor))
        else:
            self.send(worker, "run", number, message, job)

    def has(self, worker: Worker | None) -> bool:
        return worker is not None and self.workers.get(worker.address) is worker

    def isolated(self, worker: Worker) -> bool:
        """Whether it failed to reach a worker that is still there, as behind a firewall."""
        return self.has(worker.cut_off_from)

    def show(self, name: str, number: int, workers: Iterable[Worker]) -> None:
        """Make a pass appear on the dashboard."""
        submit = partial(self.client.submit, dashboard_task)
        self.dashboard_tasks = [
            submit(
                worker.actor.key, number, key=f"{name}-{uuid.uuid4().hex}", workers=[worker.address]
            )
            for worker in workers
        ]

    def events(self, timeout: float) -> Iterator[Event]:
        """What has happened, waiting up to `timeout` seconds for the first thing."""
        interval = max(REFRESH_SECONDS, len(self.workers) / LISTED_WORKERS_PER_SECOND)
        if time.monotonic() - self._refreshed >= interval:
            self._refresh()
        with suppress(Empty):
            event = self._events.get(timeout=min(max(timeout, 0), REFRESH_SECONDS))
            while True:
                if self.has(event.worker):
                    yield from self._checked(event)
                event = self._events.get_nowait()

    def close(self) -> None:
        """Free the workers' blocks now, since the next fit's budget depends on it."""
        self.dashboard_tasks = []
        closing = {worker for worker in self.workers.values() if worker.ready}
        if self.client.status == "running":
            for worker in closing:
                self.send(worker, "close", 0)
            deadline = time.monotonic() + CLOSE_SECONDS
            with suppress(Empty):
                while closing:
                    event = self._events.get(timeout=max(deadline - time.monotonic(), 0))
                    if event.kind == "close":
                        closing.discard(event.worker)
            call_soon(self.client, lambda: [task.cancel() for task in self._pending])
            self._release(*self.workers.values())

    def _located(self, fetch: Any) -> Any:
        holder = self.holders.get(fetch.key) if isinstance(fetch, KeptPiece) else None
        usable = holder and self.has(holder) and not self.isolated(holder)
        return replace(fetch, holder=holder.actor) if holder and usable else fetch

    def _refresh(self) -> None:
        present, self._refreshed = workers_of(self.client), time.monotonic()
        for address, worker in self.workers.items():
            if address not in present or (worker.ready and worker.future.status != "finished"):
                self._events.put(Event(worker, "left"))
        if new := sorted(present.keys() - self.workers.keys()):
            warm_ups = [*self._setup.warm_ups, *self.compiled]
            setup = cloudpickle.dumps(self._setup._replace(warm_ups=warm_ups))
            for address in new:
                self._add(address, setup, present[address])

    def _add(self, address: str, setup: bytes, facts: dict[str, Any]) -> None:
        key, threads = f"hold-blocks-{uuid.uuid4().hex}", facts["nthreads"]
        create = partial(WorkerActor, key, setup, threads, facts["memory_limit"])
        future = self.client.submit(create, actor=True, workers=[address], key=key)
        worker = self.workers[address] = Worker(ActorAddress(address, key), threads, future)
        events = self._events
        future.add_done_callback(lambda _: events.put(Event(worker, "joined")))

    def _checked(self, event: Event) -> Iterator[Event]:
        worker = event.worker
        if event.kind == "joined":
            worker.ready = worker.future.status == "finished"
            if worker.future.status == "error" and worker.address in workers_of(self.client):
                raise ClusterError(
                    f"the worker {worker.address} cannot run shoalkit: "
                    f"{worker.future.exception()!r}. "
                    "`shoalkit cluster check` compares its packages with ours."
                )
        if not worker.ready or event.kind == "left" or isinstance(event.answer, BaseException):
            self._release(worker)
            event = Event(worker, "left")
        if worker.ready:
            yield event

    def _release(self, *workers: Worker) -> None:
        for worker in workers:
            del self.workers[worker.address]
        # A traceback may hold on to an actor for long, so dropping the future is not enough.
        with suppress(OSError):
            self.client.cancel([worker.future for worker in workers])
