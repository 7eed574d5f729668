"""One pass on Dask workers: start each share, relieve the slow, and redo what is lost."""

import pickle
import time
from collections import Counter
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from shoalkit.errors import ClusterError
from shoalkit.runtime.balance.balancer import LoadBalancer, WorkStealer
from shoalkit.runtime.dask.pool import ActorPool, Event, Worker
from shoalkit.runtime.dask.worker import Reply, Request
from shoalkit.runtime.data.blocks import Merge
from shoalkit.waiting import await_workers

MAX_LOSSES = 8  # workers lost on one block in one pass, before the block is taken for the cause


def track_membership(balancer: LoadBalancer[Worker], event: Event) -> None:
    if event.kind == "joined":
        balancer.join(event.worker, event.worker.threads)
    elif event.kind == "left":
        balancer.leave(event.worker)


@dataclass
class _Call:
    """One worker's share of a pass, under way."""

    blocks: list[int]
    began: float = 0.0  # seconds into the pass
    polled: bool = False  # asked for its progress, and yet to answer
    thieves: list[Worker] = field(default_factory=list)  # for the blocks it is asked to give up
    reply: Reply | None = None  # held back until it has said which those were


class Pass:
    """All decisions are made on the calling thread, so moves need no lock."""

    def __init__(
        self, pool: ActorPool, balancer: LoadBalancer, name: str, request: Request, merge: Merge
    ) -> None:
        self.pool, self.balancer, self.stealer = pool, balancer, WorkStealer(balancer)
        self.name, self.number, self.request, self.merge = name, request.number, request, merge
        self.calls: dict[Worker, _Call] = {}
        self.next: dict[Worker, list[int]] = {}  # blocks to run once the worker is free
        self.undone = set(balancer.unplaced)  # blocks without an owner that this pass still needs
        self.losses: Counter[int] = Counter()
        self.warm: dict[Worker, float] = {}  # paces on blocks that a worker had before
        self.fresh: dict[Worker, float] = {}  # and on those that were new to it
        self.merged: list[Any] = []
        self.busy: list[tuple[str, float]] = []
        self.moves: list[dict[str, Any]] = []
        self.started = time.monotonic()

    def run(self, passes_ahead: float | None, show: bool) -> Any:
        balancer = self.balancer
        self._place()
        for victim, thief, blocks in balancer.rebalance(passes_ahead):
            self._record_move(victim.address, thief, blocks, "between passes")
        self.next.clear()
        for worker, blocks in balancer.blocks.items():
            if blocks or worker.owned:
                self._start(worker, None)
        if show:
            self.pool.show(self.name, self.number, self.calls)

        while self.calls or self.next or self.undone:
            if not balancer.blocks:
                await_workers(self.pool.client)
            for event in self.pool.events(self.stealer.wake_at - self.elapsed()):
                self._handle(event)
            self._place()
            for worker in [worker for worker in self.next if worker not in self.calls]:
                self._start(worker, self.next.pop(worker))
            self._relieve()
        balancer.measure(self.warm, self.fresh)
        return self.merged[0]

    def _start(self, worker: Worker, todo: list[int] | None) -> None:
        owned = self.balancer.blocks[worker]
        self.calls[worker] = _Call(owned) if todo is None else _Call(todo, self.elapsed())
        self.pool.run(worker, self.request._replace(todo=todo), owned)

    def _handle(self, event: Event) -> None:
        worker, call = event.worker, self.calls.get(event.worker)
        track_membership(self.balancer, event)
        if event.kind == "left":
            self._lose(worker)
        if event.tag != self.number or call is None:
            return
        answer = pickle.loads(event.answer)
        if isinstance(answer, Exception):
            raise answer
        if event.kind == "progress":
            call.polled = False
            self.stealer.update(worker, answer, self.elapsed())
        elif event.kind == "give_up":
            self._hand_over(worker, call, answer)
        else:
            call.reply = answer
        if call.reply and not call.thieves:
            self._finish(worker, call.reply)

    def _finish(self, worker: Worker, reply: Reply) -> None:
        call = self.calls.pop(worker)
        self.stealer.update(worker, None, self.elapsed())
        self.busy.append((worker.address, reply.seconds))
        if reply.blocks:
            self.merged = [reduce(self.merge, self.merged, reply.value)]
        if reply.fresh_pace:
            self.fresh[worker] = reply.fresh_pace
        if reply.warm_pace:
            # The round trip counts towards a worker's pace, as the pass waits for that too.
            lag = 0 if reply.fresh_pace else self.elapsed() - call.began - reply.seconds
            self.warm[worker] = reply.warm_pace + max(lag, 0) / reply.blocks

    def _lose(self, worker: Worker) -> None:
        running = self.calls.pop(worker, _Call([])).blocks
        self.undone.update(running, self.next.pop(worker, ()))
        self.losses.update(running)
        if any(self.losses[block] >= MAX_LOSSES for block in running):
            raise ClusterError(
                f"{MAX_LOSSES} workers were lost while on the same rows in one pass "
                f"({self.name}); they may be short of memory or of walltime"
            )

    def _place(self) -> None:
        """Find owners for the blocks that have none."""
        if not (self.balancer.unplaced and self.balancer.blocks):
            return
        for worker, blocks in self.balancer.place().items():
            if needed := [block for block in blocks if block in self.undone]:
                self.next.setdefault(worker, []).extend(needed)
            if self.number > 1 or self.losses:
                self._record_move(None, worker, blocks, "worker lost")
        self.undone.clear()

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def _relieve(self) -> None:
        """While some worker is idle, ask the others how far they are, and move blocks to it."""
        now = self.elapsed()
        if not 0 < len(self.calls) < len(self.balancer.blocks):
            self.stealer.pause()
            return
        if self.stealer.should_plan(now):
            self._steal(now)
        if self.stealer.should_poll(now, len(self.calls)):
            for worker, call in self.calls.items():
                if not call.polled:
                    call.polled = True
                    self.pool.send(worker, "progress", self.number)

    def _steal(self, now: float) -> None:
        taken = {thief for call in self.calls.values() for thief in call.thieves}
        idle = {
            worker: self.warm.get(worker) or self.fresh.get(worker)
            for worker in self.balancer.blocks
            if worker not in self.calls and worker not in taken
        }
        busy = [worker for worker, call in self.calls.items() if not call.thieves]
        counts: dict[Worker, list[int]] = {}
        for victim, thief, count in self.stealer.steals(now, idle, busy):
            self.calls[victim].thieves.append(thief)
            counts.setdefault(victim, []).append(count)
        for victim, wanted in counts.items():
            self.pool.send(victim, "give_up", self.number, self.number, wanted)

    def _hand_over(self, victim: Worker, call: _Call, given: list[list[int]]) -> None:
        gone = {block for blocks in given for block in blocks}
        call.blocks = [block for block in call.blocks if block not in gone]
        for thief, blocks in zip(call.thieves, given, strict=True):
            if blocks and thief in self.balancer.blocks:
                self.balancer.assign(blocks, thief, victim)
                self._record_move(victim.address, thief, blocks, "within the pass")
            if blocks:  # back to the victim if the thief has left meanwhile
                owner = thief if thief in self.balancer.blocks else victim
                self.next.setdefault(owner, []).extend(blocks)
        call.thieves = []

    def _record_move(
        self, victim: str | None, thief: Worker, blocks: list[int], reason: str
    ) -> None:
        where = {"pass": self.number, "name": self.name, "from": victim, "to": thief.address}
        self.moves.append(where | {"blocks": len(blocks), "reason": reason})
