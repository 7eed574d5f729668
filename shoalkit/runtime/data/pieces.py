"""Turning NumPy and Dask arrays into pieces that any thread or worker can fetch for itself."""

from collections import Counter
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from shoalkit.runtime.data.blocks import Pieces, working_type
from shoalkit.runtime.data.sparse import SparseRows, is_sparse, nominal_width, stacked
from shoalkit.waiting import wait_for

MAX_GRAPH_SHARE = 0.1  # a graph above this share of its array's size holds the data itself
MAX_TASK_REPEATS = 2  # a stored chunk that straddles a boundary is read for both sides


def pieces_of(array: Any, client: Any, budget: int, n_jobs: int | None = None) -> Pieces:
    """Pieces of an array whose first axis is its rows.

    Where each chunk of a Dask array can be computed on its own, as from a store, that is left
    to whoever needs it. Other arrays are computed once, and kept by Dask or on this machine.
    """
    dtype = working_type(array.dtype)
    if not hasattr(array, "dask"):
        return Pieces([0, len(array)], {0: lambda: array}, dtype, held=True)

    import dask
    from dask.sizeof import sizeof

    array = array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
    graph = dict(array.__dask_graph__())
    keys = [(array.name, *index) for index in np.ndindex(array.numblocks)]
    offsets = [0, *np.cumsum(array.chunks[0]).tolist()]
    size = len(array) * nominal_width(array) * dtype.itemsize if is_sparse(array) else array.nbytes
    if client:
        from distributed import futures_of
    # Every worker gets the whole graph, so it must not carry the data.
    needs_dask = client and (futures_of(array) or sizeof(graph) > size * MAX_GRAPH_SHARE)
    if not needs_dask and (subgraphs := _subgraphs(graph, keys)):
        fetch = [partial(dask.get, *pair) for pair in zip(subgraphs, keys, strict=True)]
        held = not any(map(dask.istask, graph.values()))
        return Pieces(offsets, dict(enumerate(fetch)), dtype, held)
    if client:
        from shoalkit.runtime.dask.kept import kept_by_dask

        futures = futures_of(client.persist(array))
        return kept_by_dask(offsets, sorted(futures, key=lambda future: future.key[1]), dtype)
    if is_sparse(array):
        chunks = dask.compute(*array.to_delayed().ravel())
        return pieces_of(stacked(list(map(SparseRows.of, chunks))), None, budget)
    from shoalkit.runtime.data import rechunk

    if array.size * dtype.itemsize <= budget:
        return pieces_of(rechunk.in_memory(array, n_jobs, budget), None, budget)
    return pieces_of(rechunk.on_disk(array, array.chunks, n_jobs, budget), None, budget)


def sent_with_blocks(array: np.ndarray, edges: np.ndarray) -> Pieces:
    """An array of this process, of which each worker is sent the blocks that it owns."""
    fetch: list[Any] = [partial(np.asanyarray, array[a:b]) for a, b in pairwise(edges)]
    return Pieces(edges.tolist(), dict(enumerate(fetch)), working_type(array.dtype), held=True)


def with_known_lengths(array: Any, client: Any, budget: int) -> Any:
    """Count the rows of chunks that lack a length, keeping what that computes if it fits."""
    if not np.isnan(sum(array.shape)):
        return array
    if client or array.blocks[0].compute().nbytes * array.numblocks[0] * 2 <= budget:
        array = array.persist()
    if client:
        from distributed import futures_of

        wait_for(client, futures_of(array))
    return array.copy().compute_chunk_sizes()


def _subgraphs(graph: dict[Any, Any], keys: list[Any]) -> list[dict[Any, Any]] | None:
    """Each key's own part of the graph, or None if that would repeat work many times."""
    from dask import istask
    from dask.optimization import cull

    subgraphs, uses = [], Counter[Any]()
    for key in keys:
        subgraphs.append(cull(graph, [key])[0])
        tasks = [name for name, node in subgraphs[-1].items() if istask(node)]
        uses.update(tasks)
        if any(uses[name] > MAX_TASK_REPEATS for name in tasks):
            return None
    return subgraphs
