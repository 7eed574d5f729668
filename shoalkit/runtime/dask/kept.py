"""Pieces of an array that Dask keeps in its workers' memory, as after `persist()`."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from operator import getitem
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef

from shoalkit.dask_internals import ActorAddress, call_actor, is_spilling, on_loop
from shoalkit.runtime.data.blocks import Pieces

PULL_SECONDS = 10.0  # the longest wait for a block from another worker, before we ask Dask for it


def kept_by_dask(offsets: list[int], futures: list[Any], dtype: np.dtype) -> Pieces:
    """Pieces that only a worker can fetch, once it has set `worker` in each."""
    fetch: dict[int, Any] = {i: KeptPiece(future.key) for i, future in enumerate(futures)}
    return Pieces(offsets, fetch, dtype, _held, futures)


def _held(piece: Callable[[], Any]) -> bool:
    """Once Dask is spilling, a view would pin memory that it wants back."""
    assert isinstance(piece, KeptPiece)
    return piece.key in piece.worker.data and not is_spilling(piece.worker)


@dataclass
class KeptPiece:
    key: Any
    holder: ActorAddress | None = None  # our actor on a worker that had it when the fit began
    worker: Any = None  # the one that reads it

    def __call__(self) -> Any:
        """The piece if it is here; otherwise a stand-in, from which only slices travel."""
        return self.worker.data.get(self.key, self)

    def __getitem__(self, rows: slice) -> np.ndarray:
        if holder := self.holder:
            pull = call_actor(self.worker, holder, "rows", self.key, rows.start, rows.stop)
            with suppress(Exception):
                return on_loop(self.worker, pull).result(PULL_SECONDS)
            self.holder = None
        # A task takes longer, but finds the piece wherever it is, or computes it again.
        name = f"cut-rows-{uuid.uuid4().hex}"
        graph = {name: Task(name, getitem, TaskRef(self.key), rows)}
        return self.worker.client.get(graph, name, direct=True)
