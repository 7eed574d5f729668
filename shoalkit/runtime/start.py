"""Choosing the runtime for an array."""

from typing import Any

import numpy as np

from shoalkit.resources import memory_bytes, thread_count
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import BlockSource, Pieces, block_edges
from shoalkit.runtime.data.pieces import pieces_of, sent_with_blocks
from shoalkit.runtime.data.sparse import SparseRows, is_sparse, nominal_width
from shoalkit.runtime.threads.runtime import ThreadRuntime
from shoalkit.waiting import current_client, guard

# The share of a memory limit that blocks may fill. The rest is for reading, samples and labels.
BLOCK_SHARE = 0.6
MIN_MEMO_SHARE = 0.25  # of that, left for memos however large an array in memory is


def block_budget(memory_limit: int | str | None) -> int:
    """The bytes that may be kept of an array, and of what is worked out for its rows."""
    return int(memory_bytes(memory_limit) * BLOCK_SHARE)


def start_runtime(
    rows: Any,
    weights: Any = None,
    n_jobs: int | None = None,
    memory_limit: int | str | None = None,
    *,
    spread: bool = False,
) -> Runtime:
    """A runtime for a 2-D NumPy or Dask array with known lengths, and its float64 weights.

    Passes over a NumPy array stay in this process, unless `spread` sends its blocks to the workers
    of the current client. That pays for a sample whose passes take seconds.
    """
    lazy, edges = hasattr(rows, "dask"), block_edges(rows.shape[0], nominal_width(rows))
    client, budget = current_client() if lazy or spread else None, block_budget(memory_limit)
    # One block cannot be shared out, so it is not worth a round trip for each pass.
    if client and len(edges) == 2:
        rows, weights = (guard(a)[0] if hasattr(a, "dask") else a for a in (rows, weights))
        rows, client = SparseRows.of(rows) if is_sparse(rows) else rows, None

    def pieces(array: Any) -> Pieces:
        if client and isinstance(array, np.ndarray):
            return sent_with_blocks(array, edges)
        return pieces_of(array, client, budget, n_jobs)

    source = BlockSource(edges, pieces(rows), None if weights is None else pieces(weights))
    if client:
        from shoalkit.runtime.dask.runtime import DaskRuntime

        return DaskRuntime(source, nominal_width(rows), client, budget if memory_limit else None)
    if source.rows.held:
        budget = max(budget - rows.nbytes, int(budget * MIN_MEMO_SHARE))
    return ThreadRuntime(source, nominal_width(rows), thread_count(n_jobs), budget)
