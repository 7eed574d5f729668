"""Passes on Dask workers.

Each worker has one actor, which keeps its blocks. A pass is one call to each, which takes about a
millisecond where a future takes ten or more. Actors die with their worker, so every block can be
built again from the source by whoever inherits it.
"""

import asyncio
import time
import uuid
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from shoalkit.errors import ClusterError
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.blocks import Block
from shoalkit.runtime.placement import schedule
from shoalkit.runtime.shelf import Source
from shoalkit.runtime.worker import Keeper

T = TypeVar("T")

ROLL_CALL_SECONDS = 1.0
PATIENCE_SECONDS = 600.0


@dataclass
class _Member:
    threads: int
    future: Any
    actor: Any = None
    blocks: list[int] = field(default_factory=list)


class DaskRuntime(Runtime):
    def __init__(self, source: Source, n_columns: int, client: Any, budget: int | None) -> None:
        super().__init__(source, n_columns)
        self._client, self._budget = client, budget
        self._members: dict[str, _Member] = {}
        self._orphans = list(range(self.n_blocks))
        self._sizes = np.diff(source.edges)
        self._roll_called = -np.inf

    def reduce(self, name: str, work: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        return reduce(merge, self._on_loop(self._pass(work, merge)))

    def close(self) -> None:
        for member in self._members.values():
            if member.actor and member.future.status == "finished":
                member.actor.stop()
            member.future.release()
        self._members.clear()

    def _on_loop(self, coroutine: Coroutine[Any, Any, T]) -> T:
        running = asyncio.run_coroutine_threadsafe(coroutine, self._client.loop.asyncio_loop)
        try:
            return running.result()
        finally:
            running.cancel()

    async def _pass(self, work: Any, merge: Any) -> list[Any]:
        values: list[Any] = []
        todo = set(range(self.n_blocks))
        calls: dict[asyncio.Task[Any], tuple[str, list[int]]] = {}
        deserted = time.monotonic()
        try:
            while todo or calls:
                if time.monotonic() - self._roll_called > ROLL_CALL_SECONDS or not self._members:
                    await self._roll_call()
                for call, (address, indices) in list(calls.items()):
                    if address not in self._members:
                        call.cancel()
                        todo.update(indices)
                        del calls[call]
                if not self._members:
                    if time.monotonic() - deserted > PATIENCE_SECONDS:
                        raise ClusterError("no Dask worker is left, and none came back")
                    await asyncio.sleep(0.1)
                    continue
                deserted = time.monotonic()
                await self._adopt_orphans()
                occupied = {address for address, _ in calls.values()}
                for address, member in self._members.items():
                    indices = [index for index in member.blocks if index in todo]
                    if indices and address not in occupied:
                        todo.difference_update(indices)
                        job = (work, merge, np.array(indices), np.array(member.blocks))
                        calls[asyncio.create_task(self._call(member, job))] = (address, indices)
                done, _ = await asyncio.wait(
                    calls, timeout=ROLL_CALL_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                for call in done:
                    address, indices = calls.pop(call)
                    try:
                        value, seconds = call.result()
                    except (OSError, RuntimeError):
                        await asyncio.sleep(0.5)
                        await self._roll_call()
                        if address in self._members:
                            raise
                        todo.update(indices)
                    else:
                        values.append(value)
                        self.busy[address] = self.busy.get(address, 0.0) + seconds
        finally:
            for call in calls:
                call.cancel()
        return values

    async def _call(self, member: _Member, job: tuple[Any, ...]) -> tuple[Any, float]:
        member.actor = member.actor or await member.future
        return await member.actor.run(job)

    async def _roll_call(self) -> None:
        present = await self._client.nthreads()
        self._roll_called = time.monotonic()
        for address in self._members.keys() - present.keys():
            member = self._members.pop(address)
            member.future.release()
            self._orphans += member.blocks
        for address in sorted(present.keys() - self._members.keys()):
            key = f"hold-blocks-{uuid.uuid4().hex}"
            future = self._client.submit(
                Keeper, self.source, self._budget, actor=True, workers=[address], key=key
            )
            self._members[address] = _Member(present[address], future)

    async def _adopt_orphans(self) -> None:
        """Give unowned blocks to the worker that has their rows, or else by `schedule`."""
        if not self._orphans:
            return
        orphans, self._orphans = sorted(self._orphans), []
        if futures := self.source.rows.futures:
            from distributed import wait

            await wait(futures)
            holders = await self._client.who_has(futures)
            middles = (self.source.edges[:-1] + self.source.edges[1:]) // 2
            pieces = np.searchsorted(self.source.rows.offsets, middles, side="right") - 1
            for index in list(orphans):
                if near := set(holders.get(futures[pieces[index]].key, ())) & self._members.keys():
                    self._members[min(near)].blocks.append(index)
                    orphans.remove(index)
        members = list(self._members.values())
        loads = [self._sizes[member.blocks].sum() for member in members]
        owners = schedule(self._sizes[orphans], [member.threads for member in members], loads)
        # Blocks are alike in size, so each worker's number of them can be taken as one run.
        for index, owner in zip(orphans, np.sort(owners), strict=True):
            members[owner].blocks.append(index)
