"""Passes on Dask workers.

Each worker has one actor, which keeps its blocks. A pass is one call to each, which takes about a
millisecond where a future takes ten or more. Actors die with their worker, so every block can be
built again from the source by whoever inherits it.
"""

import time
from typing import Any

import cloudpickle
import numpy as np

from shoalkit.runtime.balance.balancer import LoadBalancer
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.dask.one_pass import Pass, track_membership
from shoalkit.runtime.dask.pool import ActorPool, Worker
from shoalkit.runtime.dask.tree import MIN_TREE_BYTES
from shoalkit.runtime.dask.worker import Setup, without_fetchers
from shoalkit.runtime.data.blocks import BlockSource, Merge, Work
from shoalkit.waiting import await_workers, wait_for

# Both measured over TLS on loopback. The second holds only until a move has been timed.
ROUND_TRIP_SECONDS, BYTES_PER_SECOND = 0.002, 400e6
# Showing a pass on the dashboard costs a task for each worker. So it is shown only if the last pass
# took over max(MIN_SHOWN_SECONDS, SHOWN_SECONDS_PER_WORKER * workers).
MIN_SHOWN_SECONDS, SHOWN_SECONDS_PER_WORKER = 0.5, 1 / 32
START_POLL_SECONDS, START_GRACE_SECONDS = 0.2, 2.0


class DaskRuntime(Runtime):
    max_result_bytes = 2**25  # every pass sends its job again, so fewer and larger ones are quicker

    def __init__(
        self, source: BlockSource, n_columns: int, client: Any, budget: int | None
    ) -> None:
        super().__init__(source, n_columns)
        self.client, self._budget = client, budget
        transfer = source.edges[1] * n_columns * self.dtype.itemsize / BYTES_PER_SECOND
        cost = transfer if source.rows.futures else None
        self.balancer = LoadBalancer[Worker](2 * ROUND_TRIP_SECONDS, cost)
        self.pool: ActorPool | None = None
        self._number, self._last_seconds = 0, self.n_blocks * transfer / 2

    def reduce[T](self, name: str, work: Work[T], merge: Merge[T]) -> T:
        job = cloudpickle.dumps((work, merge))
        pool = self.pool or self._start_actors(job)
        self._number += 1
        shown = max(MIN_SHOWN_SECONDS, SHOWN_SECONDS_PER_WORKER * len(pool.workers))
        current = Pass(pool, self.balancer, name, self._number, job, merge)
        try:
            value = current.run(self.passes_ahead, show=self._last_seconds > shown)
        except BaseException:
            for worker in pool.workers.values():
                worker.forget()
            raise
        self._last_seconds = current.elapsed()
        self.moves += current.moves
        for address, seconds in current.busy:
            self.busy[address] = self.busy.get(address, 0.0) + seconds
        return value

    @property
    def threads(self) -> int:
        return max(sum(self.client.nthreads().values()), 1)

    def close(self) -> None:
        if self.pool:
            self.pool.close()

    def _start_actors(self, job: bytes) -> ActorPool:
        """Wait for the workers that are there, but not for one that is far behind the first."""
        futures, ready = self.source.rows.futures, self.balancer.blocks
        # The first job comes along, so that what it imports is loaded before a worker joins.
        warm_ups = [job] if len(job) < MIN_TREE_BYTES else []
        setup = Setup(without_fetchers(self.source), self.n_columns, self._budget, warm_ups)
        pool = self.pool = ActorPool(self.client, self.source, setup)
        if any(future.status != "finished" for future in futures):
            wait_for(self.client, futures)
        started, deadline = time.monotonic(), np.inf
        while not ready or (len(ready) < len(pool.workers) and time.monotonic() < deadline):
            for event in pool.events(START_POLL_SECONDS):
                track_membership(self.balancer, event)
            if ready:  # the others get as long again as the first took
                deadline = min(deadline, 2 * time.monotonic() - started + START_GRACE_SECONDS)
            elif time.monotonic() - started > START_POLL_SECONDS:
                await_workers(self.client)
        if futures:
            self._place_beside_their_rows(pool)
        else:
            self.balancer.unplaced += range(self.n_blocks)
        return pool

    def _place_beside_their_rows(self, pool: ActorPool) -> None:
        rows, edges = self.source.rows, self.source.edges
        near: dict[Worker, list[int]] = {worker: [] for worker in self.balancer.blocks}
        holders = {
            key: [pool.workers[a] for a in addresses if pool.workers.get(a) in near]
            for key, addresses in self.client.who_has(rows.futures).items()
        }
        pool.holders = {key: workers[0] for key, workers in holders.items() if workers}
        for block in range(self.n_blocks):
            middle = (edges[block] + edges[block + 1]) // 2
            key = rows.futures[rows.between(middle, middle + 1)[0]].key
            lists = [near[worker] for worker in holders.get(key, ())]
            min(lists, key=len, default=self.balancer.unplaced).append(block)
        for worker, blocks in near.items():
            self.balancer.assign(blocks, worker)
