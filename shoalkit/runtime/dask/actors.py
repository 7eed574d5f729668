"""One actor on each Dask worker, as workers come and go, with all answers in one queue."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from shoalkit.errors import ClusterError
from shoalkit.runtime.dask.worker import WorkerActor

ROLL_CALL_SECONDS = 1.0
CLOSE_SECONDS = 2.0


@dataclass(eq=False)
class Member:
    address: str
    threads: int
    future: Any
    actor: Any = None  # None until it is ready


class Event(NamedTuple):
    member: Member
    kind: str  # "joined", "left", or the method that answered
    tag: int = 0
    answer: Any = None


class Roster:
    def __init__(self, client: Any, setup: bytes) -> None:
        self.client, self._setup = client, setup
        self.members: dict[str, Member] = {}
        self._events: SimpleQueue[Event] = SimpleQueue()
        self._tasks: set[asyncio.Task[None]] = set()
        self._called = -ROLL_CALL_SECONDS

    def send(self, member: Member, method: str, tag: int, *arguments: Any) -> None:
        actor = member.actor
        self._relay(Event(member, method, tag), lambda: getattr(actor, method)(*arguments))

    def events(self, timeout: float) -> Iterator[Event]:
        """What has happened, waiting up to `timeout` seconds for the first thing."""
        if time.monotonic() - self._called >= ROLL_CALL_SECONDS:
            self.roll_call()
        with suppress(Empty):
            event = self._events.get(timeout=min(max(timeout, 0), ROLL_CALL_SECONDS))
            while True:
                if self.members.get(event.member.address) is event.member:
                    yield from self._checked(event)
                event = self._events.get_nowait()

    def roll_call(self) -> None:
        present = self._present()
        self._called = time.monotonic()
        for address, member in self.members.items():
            if address not in present or (member.actor and member.future.status != "finished"):
                self._events.put(Event(member, "left"))
        for address in sorted(present.keys() - self.members.keys()):
            key = f"hold-blocks-{uuid.uuid4().hex}"
            future = self.client.submit(
                WorkerActor, f"keeper of {key}", self._setup, actor=True, workers=[address], key=key
            )
            member = self.members[address] = Member(address, present[address], future)
            self._relay(Event(member, "joined"), lambda future=future: future)  # type: ignore[misc]

    def dismiss(self, member: Member) -> None:
        """If its worker is still there, it gets a new actor at the next roll call."""
        self._events.put(Event(member, "left"))

    def close(self) -> None:
        """Free the workers' blocks now, since the next fit's budget depends on it."""
        closing = {member for member in self.members.values() if member.actor}
        if self.client.status == "running":
            for member in closing:
                self.send(member, "close", 0)
            deadline = time.monotonic() + CLOSE_SECONDS
            with suppress(Empty):
                while closing:
                    event = self._events.get(timeout=max(deadline - time.monotonic(), 0))
                    if event.kind == "close":
                        closing.discard(event.member)
            self.client.loop.add_callback(lambda: [task.cancel() for task in self._tasks])
            self._release(*self.members.values())

    def _present(self) -> dict[str, int]:
        with suppress(OSError):
            if self.client.status == "running":
                return self.client.nthreads()
        raise ClusterError("the connection to the Dask scheduler was lost")

    def _checked(self, event: Event) -> Iterator[Event]:
        member, failed = event.member, isinstance(event.answer, BaseException)
        if failed and event.kind == "joined" and member.address in self._present():
            raise ClusterError(
                f"the worker {member.address} cannot run shoalkit: {event.answer!r}. "
                "`shoalkit cluster check` compares its packages with ours."
            )
        if failed or event.kind == "left":
            ready = member.actor is not None
            self._release(member)
            if ready:
                yield Event(member, "left")
            return
        if event.kind == "joined":
            member.actor = event.answer
        yield event

    def _release(self, *members: Member) -> None:
        for member in members:
            del self.members[member.address]
        # A traceback may hold on to an actor for long, so letting go would not be enough.
        with suppress(OSError):
            self.client.cancel([member.future for member in members])

    def _relay(self, event: Event, call: Callable[[], Awaitable[Any]]) -> None:
        async def relay() -> None:
            try:
                answer = await call()
            except Exception as error:
                answer = error
            self._events.put(event._replace(answer=answer))

        def start() -> None:
            self._tasks.add(task := asyncio.ensure_future(relay()))
            task.add_done_callback(self._tasks.discard)

        self.client.loop.asyncio_loop.call_soon_threadsafe(start)
