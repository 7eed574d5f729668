"""Choosing the runtime for an array."""

from typing import Any

import numpy as np

from shoalkit.resources import memory_bytes, thread_count
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import BlockSource, block_edges
from shoalkit.runtime.data.pieces import pieces_of
from shoalkit.runtime.threads.runtime import ThreadRuntime
from shoalkit.waiting import current_client, guard

# The share of a memory limit that blocks may fill. The rest is for reading, samples and labels.
BLOCK_SHARE = 0.6
ALWAYS_FITS = 2**27  # bytes; less than importing our dependencies takes


def block_budget(memory_limit: int | str | None, array: Any) -> int:
    """The bytes that may be kept of an array, and of what is worked out for its rows."""
    # Asking for the job's limit loads all of dask.distributed, which outlasts a small fit.
    if memory_limit is None and array.size <= ALWAYS_FITS // 32:
        return ALWAYS_FITS
    return int(memory_bytes(memory_limit) * BLOCK_SHARE)


def start_runtime(
    rows: Any, weights: Any = None, n_jobs: int | None = None, memory_limit: int | str | None = None
) -> Runtime:
    """A runtime for a 2-D NumPy or Dask array with known lengths, and its float64 weights."""
    client = None if isinstance(rows, np.ndarray) else current_client()
    budget, edges = block_budget(memory_limit, rows), block_edges(*rows.shape)
    if client and isinstance(weights, np.ndarray):
        import dask.array

        weights = dask.array.from_array(weights, chunks=(tuple(np.diff(edges)),), name=False)
    # One block cannot be shared out, so it is not worth a round trip for each pass.
    if client and len(edges) == 2:
        [rows] = guard(rows)
        [weights] = [None] if weights is None else guard(weights)
        return start_runtime(rows, weights, n_jobs, memory_limit)
    source = BlockSource(
        edges,
        pieces_of(rows, client, budget),
        None if weights is None else pieces_of(weights, client, budget),
    )
    if client:
        from shoalkit.runtime.dask.runtime import DaskRuntime

        return DaskRuntime(source, rows.shape[1], client, budget if memory_limit else None)
    return ThreadRuntime(source, rows.shape[1], thread_count(n_jobs), budget)
