"""Dask arrays made of row chunks that any thread or worker can read alone."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np

from shoalkit.io.output import store


def from_chunks(
    readers: Iterable[Callable[[], Any]], lengths: Any, row: Sequence[int], meta: Any
) -> da.Array:
    """Each reader gives that many rows of the shape `row`, in an array like `meta`."""
    return _array([(read,) for read in readers], lengths, row, meta)


def from_memory(values: np.ndarray) -> da.Array:
    """Views of an array's rows. `dask.array.from_array` would copy them."""
    step = store.grown(values.shape, (1, *values.shape[1:]), store.BLOCK_VALUES)[0]
    views = [values[start : start + step] for start in range(0, len(values) or 1, step)]
    meta = np.empty((0,) * values.ndim, values.dtype)
    return _array(views, [len(view) for view in views], values.shape[1:], meta)


def _array(nodes: list[Any], lengths: Any, row: Sequence[int], meta: Any) -> da.Array:
    name = f"read-{uuid4().hex}"
    graph = {(name, i, *[0] * len(row)): node for i, node in enumerate(nodes)}
    return da.Array(graph, name, (tuple(map(int, lengths)), *((n,) for n in row)), meta=meta)
