"""One actor on each Dask worker, as workers come and go, with all answers in one queue."""

import time
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import cloudpickle

from shoalkit.dask_internals import on_client_loop
from shoalkit.errors import ClusterError
from shoalkit.runtime.dask.worker import Request, WorkerActor, dashboard_task
from shoalkit.runtime.data.blocks import BlockSource
from shoalkit.waiting import workers_of

REFRESH_SECONDS = 1.0  # between looks at the scheduler's list of workers
LISTED_WORKERS_PER_SECOND = 200  # the rate to which Dask holds heartbeats too
CLOSE_SECONDS = 2.0  # the longest wait for workers to free their blocks


@dataclass(eq=False)
class Worker:
    """The driver's handle on one worker's actor."""

    address: str
    threads: int
    name: str  # of the actor
    future: Any
    actor: Any = None  # None until it is ready
    owned: list[int] | None = None  # its blocks, as last sent to it
    fetchable: set[int] = field(default_factory=set)  # blocks that it knows how to fetch


class Event(NamedTuple):
    worker: Worker
    kind: str  # "joined", "left", or the method that answered
    tag: int = 0  # the pass that the answer belongs to
    answer: Any = None


class ActorPool:
    def __init__(self, client: Any, source: BlockSource, setup: bytes) -> None:
        self.client, self._source, self._setup = client, source, setup
        self.workers: dict[str, Worker] = {}
        self.dashboard_tasks: list[Any] = []  # Dask does not show a task that is released too soon
        self._events: SimpleQueue[Event] = SimpleQueue()
        self._pending: set[Future[None]] = set()
        self._refreshed = -REFRESH_SECONDS

    def send(self, worker: Worker, method: str, tag: int, *arguments: Any) -> None:
        """Call an actor's method. The answer comes as an event."""
        self._relay(Event(worker, method, tag), lambda: getattr(worker.actor, method)(*arguments))

    def run(self, worker: Worker, request: Request, owned: list[int]) -> None:
        """Start a worker's share of a pass, and tell it of any change to the blocks it owns."""
        if owned is not worker.owned:
            spans = [self._source.edges[i : i + 2] for i in set(owned) - worker.fetchable]
            fetch = [
                {i: pieces.fetch[i] for span in spans for i in pieces.between(*span)}
                for pieces in self._source.arrays
            ]
            request, worker.owned = request._replace(owned=owned, fetch=fetch), owned
            worker.fetchable.update(owned)
        self.send(worker, "run", request.number, cloudpickle.dumps(request))

    def show(self, name: str, number: int, workers: Iterable[Worker]) -> None:
        """Make a pass appear on the dashboard."""
        submit = partial(self.client.submit, dashboard_task)
        self.dashboard_tasks = [
            submit(worker.name, number, key=f"{name}-{uuid.uuid4().hex}", workers=[worker.address])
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
                if self.workers.get(event.worker.address) is event.worker:
                    yield from self._checked(event)
                event = self._events.get_nowait()

    def close(self) -> None:
        """Free the workers' blocks now, since the next fit's budget depends on it."""
        self.dashboard_tasks = []
        closing = {worker for worker in self.workers.values() if worker.actor}
        if self.client.status == "running":
            for worker in closing:
                self.send(worker, "close", 0)
            deadline = time.monotonic() + CLOSE_SECONDS
            with suppress(Empty):
                while closing:
                    event = self._events.get(timeout=max(deadline - time.monotonic(), 0))
                    if event.kind == "close":
                        closing.discard(event.worker)
            for call in self._pending.copy():
                call.cancel()
            self._release(*self.workers.values())

    def _refresh(self) -> None:
        present, self._refreshed = workers_of(self.client), time.monotonic()
        for address, worker in self.workers.items():
            if address not in present or (worker.actor and worker.future.status != "finished"):
                self._events.put(Event(worker, "left"))
        for address in sorted(present.keys() - self.workers.keys()):
            name, threads = uuid.uuid4().hex, present[address]["nthreads"]
            arguments = name, self._setup, threads, present[address]["memory_limit"]
            future = self.client.submit(
                WorkerActor, *arguments, actor=True, workers=[address], key=f"hold-blocks-{name}"
            )
            worker = self.workers[address] = Worker(address, threads, name, future)
            self._relay(Event(worker, "joined"), lambda future=future: future)  # type: ignore[misc]

    def _checked(self, event: Event) -> Iterator[Event]:
        worker, failed = event.worker, isinstance(event.answer, BaseException)
        if failed and event.kind == "joined" and worker.address in workers_of(self.client):
            raise ClusterError(
                f"the worker {worker.address} cannot run shoalkit: {event.answer!r}. "
                "`shoalkit cluster check` compares its packages with ours."
            )
        if failed or event.kind == "left":
            self._release(worker)
            if worker.actor:
                yield Event(worker, "left")
            return
        if event.kind == "joined":
            worker.actor = event.answer
        yield event

    def _release(self, *workers: Worker) -> None:
        for worker in workers:
            del self.workers[worker.address]
        # A traceback may hold on to an actor for long, so dropping the future is not enough.
        with suppress(OSError):
            self.client.cancel([worker.future for worker in workers])

    def _relay(self, event: Event, call: Callable[[], Awaitable[Any]]) -> None:
        async def relay() -> None:
            try:
                answer = await call()
            except Exception as error:
                answer = error
            self._events.put(event._replace(answer=answer))

        self._pending.add(pending := on_client_loop(self.client, relay()))
        pending.add_done_callback(self._pending.discard)
