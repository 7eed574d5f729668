"""One pass on Dask workers: start each share, relieve the slow, and redo what is lost."""

import pickle
import time
from collections import Counter
from dataclasses import dataclass, field
from functools import reduce
from itertools import count
from math import inf
from typing import Any

from shoalkit.errors import ClusterError
from shoalkit.runtime.balance.balancer import LoadBalancer, WorkStealer
from shoalkit.runtime.dask.pool import ActorPool, Event, Worker
from shoalkit.runtime.dask.tree import MergeTree, Partial, parent_of, tree_threshold
from shoalkit.runtime.dask.worker import Reply, Request, Unreachable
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

    key: int
    blocks: list[int]
    began: float = 0.0  # seconds into the pass
    polled: bool = False  # asked for its progress, and yet to answer
    thieves: list[Worker] = field(default_factory=list)  # who will get the blocks that it gives up
    reply: Reply | None = None  # kept until the worker has said which blocks it gave up


class Pass:
    """All decisions are made on the calling thread, so moves need no lock."""

    def __init__(
        self,
        pool: ActorPool,
        balancer: LoadBalancer,
        name: str,
        number: int,
        job: bytes,
        merge: Merge,
    ) -> None:
        self.pool, self.balancer, self.stealer = pool, balancer, WorkStealer(balancer)
        self.name, self.number, self.job, self.merge = name, number, job, merge
        self.threshold = tree_threshold(max(len(balancer.blocks), 1))
        self.parents: dict[Worker, Worker | None] = {}  # whom each gets the job from; None: us
        self.relays: list[Worker] = []  # those that pass the job on, in the order of their tree
        self.tree, self.keys = MergeTree[Worker](self._send_merge, self._send_fetch), count()
        self.calls: dict[Worker, _Call] = {}
        self.next: dict[Worker, list[int]] = {}  # blocks to run once the worker is free
        self.undone: set[int] = set()  # blocks whose results were lost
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
        self.undone.update(balancer.unplaced)  # if no worker is left
        for worker, blocks in balancer.blocks.items():
            if blocks or worker.owned:
                self._start(worker, None)
        if show:
            self.pool.show(self.name, self.number, self.calls)

        while self.calls or self.next or self.undone or self.tree:
            if not balancer.blocks:
                await_workers(self.pool.client)
            for event in self.pool.events(self.stealer.wake_at - self.elapsed()):
                self._handle(event)
            self._place()
            for worker in [worker for worker in self.next if worker not in self.calls]:
                self._start(worker, self.next.pop(worker))
            self._relieve()
            self.tree.advance(bool(self.calls or self.undone), self.pool.isolated)
        balancer.measure(self.warm, self.fresh)
        return self.merged[0]

    def _start(self, worker: Worker, todo: list[int] | None) -> None:
        owned, key = self.balancer.blocks[worker], next(self.keys)
        self.calls[worker] = _Call(key, owned) if todo is None else _Call(key, todo, self.elapsed())
        threshold = inf if self.pool.isolated(worker) else self.threshold
        job: Any = None
        if worker not in self.parents:
            self.parents[worker] = None
            if len(self.job) >= threshold:
                self.relays.append(worker)
                parent = self.relays[max(parent_of(len(self.relays) - 1), 0)]
                if parent is not worker and self.pool.has(parent):
                    self.parents[worker] = parent
            job = self.parents[worker] or self.job
        self.pool.run(worker, Request(self.number, key, threshold, todo), owned, job)

    def _send_merge(self, target: Partial[Worker], source: Partial[Worker]) -> None:
        arguments = target.key, self.number, tuple(source.worker.actor), source.key
        self.pool.send(target.worker, "merge", self.number, *arguments)

    def _send_fetch(self, part: Partial[Worker]) -> None:
        self.pool.send(part.worker, "take", self.number, part.key)

    def _handle(self, event: Event) -> None:
        worker, call = event.worker, self.calls.get(event.worker)
        track_membership(self.balancer, event)
        if event.kind == "left":
            self._lose(worker)
        if event.tag != self.number:
            return
        answer = pickle.loads(event.answer)
        if isinstance(answer, Exception):
            raise answer
        if event.kind in ("merge", "take"):
            self._transferred(event.key, answer)
        elif call is None or event.kind == "put_job":
            return
        elif event.kind == "progress":
            call.polled = False
            self.stealer.update(worker, answer, self.elapsed())
        elif event.kind == "give_up":
            self._hand_over(worker, call, answer)
        elif isinstance(answer, Unreachable):
            self._cut_off(worker, self.parents[worker])
            self.parents[worker] = None
            worker.forget()
            request = Request(self.number, call.key, inf, call.blocks)
            self.pool.run(worker, request, self.balancer.blocks[worker], self.job)
        else:
            call.reply = answer
        if call and call.reply and not call.thieves:
            self._finish(worker, call.reply)

    def _transferred(self, key: int, answer: Any) -> None:
        parts = self.tree.pending.get(key)  # None if it was given up
        if parts and isinstance(answer, Unreachable):
            self._cut_off(parts[0].worker, parts[1].worker)
            self.undone.update(self.tree.abandon(key))
        elif parts and len(parts) == 2:
            self.tree.merged(key)
        elif parts:
            del self.tree.pending[key]
            self.merged = [reduce(self.merge, self.merged, answer)]

    def _cut_off(self, worker: Worker, other: Worker | None) -> None:
        """While both are in the cluster, they exchange results with the driver alone."""
        if other and self.pool.has(other):
            worker.cut_off_from, other.cut_off_from = other, worker

    def _finish(self, worker: Worker, reply: Reply) -> None:
        call = self.calls.pop(worker)
        self.stealer.update(worker, None, self.elapsed())
        self.busy.append((worker.address, reply.seconds))
        self.pool.compiled.update(reply.compiled)
        if reply.blocks and reply.value:
            self.merged = [reduce(self.merge, self.merged, pickle.loads(reply.value))]
        elif reply.blocks:
            self.tree.ready.append(Partial(worker, call.key, [call.blocks]))
        if reply.fresh_pace:
            self.fresh[worker] = reply.fresh_pace
        if reply.warm_pace:
            # The round trip counts towards a worker's pace, as the pass waits for that too.
            lag = 0 if reply.fresh_pace else self.elapsed() - call.began - reply.seconds
            self.warm[worker] = reply.warm_pace + max(lag, 0) / reply.blocks

    def _lose(self, worker: Worker) -> None:
        running = self.calls.pop(worker).blocks if worker in self.calls else []
        self.undone.update(running, self.next.pop(worker, ()), self.tree.lose(worker))
        self.losses.update(running)
        if any(self.losses[block] >= MAX_LOSSES for block in running):
            raise ClusterError(
                f"{MAX_LOSSES} workers were lost while on the same rows in one pass "
                f"({self.name}); they may be short of memory or of walltime"
            )
        for child in self.calls:
            if self.parents[child] is worker:  # it may still be waiting for the job
                self.pool.send(child, "put_job", self.number, self.number, self.job)

    def _place(self) -> None:
        """Find owners for the blocks that have none, and queue those whose results were lost."""
        if self.balancer.unplaced and self.balancer.blocks:
            for worker, blocks in self.balancer.place().items():
                if self.number > 1 or self.losses:
                    self._record_move(None, worker, blocks, "worker lost")
        for worker, blocks in self.balancer.blocks.items() if self.undone else ():
            if needed := [block for block in blocks if block in self.undone]:
                self.next.setdefault(worker, []).extend(needed)
                self.undone.difference_update(needed)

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
        for victim, thief, wanted in self.stealer.steals(now, idle, busy):
            self.calls[victim].thieves.append(thief)
            counts.setdefault(victim, []).append(wanted)
        for victim, each in counts.items():
            self.pool.send(victim, "give_up", self.number, self.number, each)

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
