"""One pass on Dask workers: start each share, relieve the slow, and redo what is lost."""

import pickle
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field
from functools import reduce
from typing import TYPE_CHECKING, Any

from shoalkit.errors import ClusterError
from shoalkit.runtime.balance.ledger import Lookout
from shoalkit.runtime.dask.actors import Event, Member, Roster
from shoalkit.runtime.dask.worker import Outcome, shadow
from shoalkit.runtime.threads.cache import Merge
from shoalkit.waiting import await_workers

if TYPE_CHECKING:
    from shoalkit.runtime.dask.runtime import DaskRuntime

SILENT_SECONDS = 60.0  # a worker that is this slow to say how far it is counts as lost
MOST_LOSSES = 8  # of one block's worker in one pass; then the block is what kills them
SHOWN_SECONDS = 0.5  # longer passes appear on the dashboard


@dataclass
class _Call:
    """One worker's share of a pass, under way."""

    blocks: list[int]
    began: float = 0.0  # seconds into the pass
    asked: float | None = None  # when it was asked for its progress, until it answers
    takers: list[Member] = field(default_factory=list)  # for the blocks it is asked to give up
    outcome: Outcome | None = None  # held back until it has said which those were


class Pass:
    """Only this thread decides on moves, which is all the scheduling lock that they need."""

    def __init__(
        self, runtime: "DaskRuntime", roster: Roster, name: str, job: bytes, merge: Merge
    ) -> None:
        self.runtime, self.ledger, self.roster = runtime, runtime.ledger, roster
        self.name, self.job, self.merge, self.number = name, job, merge, runtime.number
        self.calls: dict[Member, _Call] = {}
        self.next: dict[Member, list[int]] = {}  # blocks to run once the worker is free
        self.undone: set[int] = set()  # orphans that this pass still needs
        self.losses: Counter[int] = Counter()
        self.lookout = Lookout(self.ledger)
        self.warm: dict[Member, float] = {}
        self.fresh: dict[Member, float] = {}
        self.merged: list[Any] = []
        self.started = time.monotonic()

    def run(self) -> Any:
        runtime, ledger = self.runtime, self.ledger
        if runtime.orphans and ledger.blocks:
            self._adopt()
        self.undone.update(runtime.orphans)
        for giver, taker, blocks in ledger.rebalance(runtime.passes_ahead):
            self._note(giver.address, taker, blocks, "between passes")
        for member, blocks in ledger.blocks.items():
            if blocks or member in ledger.changed:
                self._start(member, None)
        if runtime.last_seconds > SHOWN_SECONDS * max(1, len(self.calls) / 16):
            runtime.shadows = [self._shadow(member) for member in self.calls]

        while self.calls or self.next or self.undone:
            if not ledger.blocks:
                await_workers(runtime.client)
            for event in self.roster.events(self.lookout.wake_at - self._now()):
                self._handle(event)
            if runtime.orphans and ledger.blocks:
                self._adopt()
            for member in [member for member in self.next if member not in self.calls]:
                self._start(member, self.next.pop(member))
            self._relieve()
        ledger.measure(self.warm, self.fresh)
        runtime.last_seconds = self._now()
        return self.merged[0]

    def _start(self, member: Member, todo: list[int] | None) -> None:
        call = _Call(self.ledger.blocks[member]) if todo is None else _Call(todo, self._now())
        self.calls[member] = call
        self.roster.send(member, "run", self.number, self.runtime.order(member, self.job, todo))

    def _handle(self, event: Event) -> None:
        member, call = event.member, self.calls.get(event.member)
        self.runtime.admit(event)
        if event.kind == "left":
            self._lose(member)
        if event.tag != self.number or call is None:
            return
        answer = pickle.loads(event.answer)
        if isinstance(answer, Exception):
            raise answer
        if event.kind == "progress":
            call.asked = None
            self.lookout.hear(member, answer, self._now())
        elif event.kind == "give_up":
            self._hand_over(member, call, answer)
        else:
            call.outcome = answer
        if call.outcome and not call.takers:
            self._finish(member, call.outcome)

    def _finish(self, member: Member, outcome: Outcome) -> None:
        call = self.calls.pop(member)
        self.lookout.hear(member, None, self._now())
        busy = self.runtime.busy
        busy[member.address] = busy.get(member.address, 0.0) + outcome.seconds
        if outcome.blocks:
            self.merged = [reduce(self.merge, self.merged, outcome.value)]
        if outcome.fresh_pace:
            self.fresh[member] = outcome.fresh_pace
        if outcome.warm_pace:
            # Getting to a busy or distant worker and back is part of how slow it is.
            lag = 0 if outcome.fresh_pace else self._now() - call.began - outcome.seconds
            self.warm[member] = outcome.warm_pace + max(lag, 0) / outcome.blocks

    def _lose(self, member: Member) -> None:
        running = self.calls.pop(member, _Call([])).blocks
        self.undone.update(running, self.next.pop(member, ()))
        self.losses.update(running)
        if any(self.losses[block] >= MOST_LOSSES for block in running):
            raise ClusterError(
                f"{MOST_LOSSES} workers were lost while on the same rows in one pass "
                f"({self.name}); they may be short of memory or of walltime"
            )

    def _adopt(self) -> None:
        orphans, self.runtime.orphans = self.runtime.orphans, []
        for member, blocks in self.ledger.place(orphans).items():
            if needed := [block for block in blocks if block in self.undone]:
                self.next.setdefault(member, []).extend(needed)
            if self.number > 1 or self.undone:
                self._note(None, member, blocks, "worker lost")
        self.undone.clear()

    def _now(self) -> float:
        return time.monotonic() - self.started

    def _relieve(self) -> None:
        """While some worker is idle, ask the others how far they are, and move blocks to it."""
        now = self._now()
        if not 0 < len(self.calls) < len(self.ledger.blocks):
            self.lookout.rest()
            return
        if self.lookout.should_plan(now):
            self._steal(now)
        if self.lookout.should_ask(now, len(self.calls)):
            for member, call in self.calls.items():
                if call.asked is None:
                    call.asked = now
                    self.roster.send(member, "progress", self.number)
                elif now - call.asked > SILENT_SECONDS:
                    self.roster.dismiss(member)

    def _steal(self, now: float) -> None:
        taken = {taker for call in self.calls.values() for taker in call.takers}
        idle = {
            member: self.warm.get(member) or self.fresh.get(member)
            for member in self.ledger.blocks
            if member not in self.calls and member not in taken
        }
        busy = [member for member, call in self.calls.items() if not call.takers]
        counts: dict[Member, list[int]] = {}
        for giver, taker, count in self.lookout.steals(now, idle, busy):
            self.calls[giver].takers.append(taker)
            counts.setdefault(giver, []).append(count)
        for giver, wanted in counts.items():
            self.roster.send(giver, "give_up", self.number, self.number, wanted)

    def _hand_over(self, giver: Member, call: _Call, given: list[list[int]]) -> None:
        gone = {block for blocks in given for block in blocks}
        call.blocks = [block for block in call.blocks if block not in gone]
        for taker, blocks in zip(call.takers, given, strict=True):
            if blocks and taker in self.ledger.blocks:
                self.ledger.assign(blocks, taker, giver)
                self._note(giver.address, taker, blocks, "within the pass")
            if blocks:  # back to the giver if the taker has left meanwhile
                owner = taker if taker in self.ledger.blocks else giver
                self.next.setdefault(owner, []).extend(blocks)
        call.takers = []

    def _note(self, giver: str | None, taker: Member, blocks: list[int], reason: str) -> None:
        where = {"pass": self.number, "name": self.name, "from": giver, "to": taker.address}
        self.runtime.moves.append(where | {"blocks": len(blocks), "reason": reason})

    def _shadow(self, member: Member) -> Any:
        key, keeper = f"{self.name}-{uuid.uuid4().hex}", f"keeper of {member.future.key}"
        return self.runtime.client.submit(
            shadow, keeper, self.number, key=key, workers=[member.address]
        )
