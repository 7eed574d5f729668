"""Passes on Dask workers.

Each worker has one actor, which keeps its blocks. A pass is one call to each, which takes about a
millisecond where a future takes ten or more. Actors die with their worker, so every block can be
built again from the source by whoever inherits it.
"""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import cloudpickle
import numpy as np

from shoalkit.runtime.balance.ledger import Ledger
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.dask.actors import Event, Member, Roster
from shoalkit.runtime.dask.one_pass import Pass
from shoalkit.runtime.dask.worker import Order, outline
from shoalkit.runtime.data.blocks import Block
from shoalkit.runtime.threads.cache import BlockSource
from shoalkit.waiting import await_workers, wait_for

T = TypeVar("T")

ROUND_TRIP = 0.002  # seconds; a move takes one to suspend and one to resume
BYTES_A_SECOND = 400e6  # between workers, until a move has been measured


class DaskRuntime(Runtime):
    def __init__(
        self, source: BlockSource, n_columns: int, client: Any, budget: int | None
    ) -> None:
        super().__init__(source, n_columns)
        self.client, self._budget = client, budget
        block_bytes = source.edges[1] * n_columns * self.dtype.itemsize
        cost = block_bytes / BYTES_A_SECOND if source.rows.futures else None
        self.ledger: Ledger[Member] = Ledger(2 * ROUND_TRIP, cost)
        self._roster: Roster | None = None
        self.orphans = list(range(self.n_blocks))
        self.told: dict[Member, set[int]] = {}  # the blocks that each knows how to fetch
        self.shadows: list[Any] = []  # Dask would not show a task that is let go too soon
        self.number, self.last_seconds = 0, self.n_blocks * block_bytes / BYTES_A_SECOND / 2

    def reduce(self, name: str, work: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        job = cloudpickle.dumps((work, merge))
        if self._roster is None:
            local = bool(self.source.rows.futures)
            setup = cloudpickle.dumps((outline(self.source), self._budget, job, local))
            self._roster = Roster(self.client, setup)
            self._gather_members(self._roster)
        self.number += 1
        try:
            return Pass(self, self._roster, name, job, merge).run()
        except BaseException:
            self.ledger.changed.update(self.ledger.blocks)
            self.told.clear()
            raise

    def close(self) -> None:
        if self._roster:
            self._roster.close()
        self.shadows = []

    def admit(self, event: Event) -> None:
        if event.kind == "joined":
            self.ledger.join(event.member, event.member.threads)
        elif event.kind == "left":
            self.orphans += self.ledger.leave(event.member)
            self.told.pop(event.member, None)

    def order(self, member: Member, job: bytes, todo: list[int] | None) -> bytes:
        owned, fetch = None, []
        if member in self.ledger.changed:
            self.ledger.changed.remove(member)
            owned, told = self.ledger.blocks[member], self.told.setdefault(member, set())
            spans = [self.source.edges[block : block + 2] for block in owned if block not in told]
            told.update(owned)
            for pieces in filter(None, (self.source.rows, self.source.weights)):
                fetch.append({i: pieces.fetch[i] for span in spans for i in pieces.between(*span)})
        return cloudpickle.dumps(Order(self.number, job, todo, owned, fetch))

    def _gather_members(self, roster: Roster) -> None:
        """Wait for the workers that are there, but not for one that is far behind the first."""
        futures = self.source.rows.futures
        if futures:
            wait_for(self.client, futures)
        started, deadline = time.monotonic(), np.inf
        while not self.ledger.blocks or (
            len(self.ledger.blocks) < len(roster.members) and time.monotonic() < deadline
        ):
            for event in roster.events(0.2):
                self.admit(event)
            if not self.ledger.blocks and time.monotonic() - started > 0.2:
                await_workers(self.client)
            elif self.ledger.blocks:
                deadline = min(deadline, 2 * time.monotonic() - started + 2)
        if futures:
            self._place_beside_their_rows(futures)

    def _place_beside_their_rows(self, futures: Any) -> None:
        holders, edges = self.client.who_has(futures), self.source.edges
        near: dict[str, list[int]] = {member.address: [] for member in self.ledger.blocks}
        blocks, self.orphans = self.orphans, []
        for block in blocks:
            middle = (edges[block] + edges[block + 1]) // 2
            key = futures[self.source.rows.between(middle, middle + 1)[0]].key
            lists = [near[address] for address in holders.get(key, ()) if address in near]
            min(lists, key=len, default=self.orphans).append(block)
        for member in list(self.ledger.blocks):
            self.ledger.assign(near[member.address], member)
