"""The actor that holds a shelf on a Dask worker."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import psutil
from distributed import get_client, get_worker

from shoalkit.runtime.blocks import Pieces
from shoalkit.runtime.shelf import Merge, Shelf, Source, Work

# Dask starts to spill at 60% of a worker's limit and pauses it at 80%.
WORKER_SHARE = 0.6


class Keeper:
    def __init__(self, source: Source, budget: int | None) -> None:
        worker = get_worker()
        if budget is None:
            limit = worker.memory_manager.memory_limit or psutil.virtual_memory().total
            budget = int(limit * WORKER_SHARE) - psutil.Process(os.getpid()).memory_info().rss
        weights = source.weights and _reachable(source.weights, worker)
        source = Source(source.edges, _reachable(source.rows, worker), weights)
        self._shelf = Shelf(source, worker.state.nthreads, max(budget, 0))

    def run(self, job: tuple[Work, Merge, np.ndarray, np.ndarray]) -> tuple[Any, float]:
        work, merge, indices, owned = job
        self._shelf.keep_only(owned.tolist())
        return self._shelf.run(work, merge, indices.tolist())

    async def stop(self) -> None:
        """Runs on the event loop, so it gets through while a pass is under way."""
        self._shelf.queue.clear()


def _reachable(pieces: Pieces, worker: Any) -> Pieces:
    if not pieces.futures:
        return pieces

    def fetch(key: Any) -> np.ndarray:
        try:
            return worker.data[key]
        except KeyError:  # elsewhere, or lost and being computed again
            return client.get({}, key)

    client = get_client()
    return replace(pieces, fetch=[partial(fetch, future.key) for future in pieces.futures])
