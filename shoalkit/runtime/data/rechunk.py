"""Dask arrays that are chunked across their rows, as slabs of whole rows.

A cube with a chunk for each time gives every slab a part of every chunk. A Dask cluster shuffles
that through its workers' disks, but the threaded scheduler would hold the whole array at once.
"""

import os
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from math import prod
from typing import IO, Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.array.core import slices_from_chunks

from shoalkit.errors import InputError
from shoalkit.resources import thread_count
from shoalkit.runtime.data.blocks import frozen, working_type
from shoalkit.waiting import current_client

SLAB_BYTES = 2**26  # the most that joining chunks side by side may make
Place = tuple[slice, ...]


def entangled(array: Any, first: int) -> bool:
    """Whether joining the chunks along the axes from `first` on would make them too large."""
    joined = prod(array.chunksize[:first]) * prod(array.shape[first:]) * array.dtype.itemsize
    return prod(array.numblocks[first:]) > 1 and joined > SLAB_BYTES


def joined(array: Any, first: int, n_jobs: int | None) -> Any:
    """The array, still lazy, with one chunk along each axis from `first` on."""
    if not entangled(array, first):
        return array.rechunk(dict.fromkeys(range(first, array.ndim), -1))
    step = max(SLAB_BYTES // 4 // (prod(array.shape[1:]) * array.dtype.itemsize), 1)
    chunks = da.core.normalize_chunks((step, *array.shape[1:]), array.shape)
    if current_client():
        return array.rechunk(chunks)
    meta = np.empty((0,) * array.ndim, working_type(array.dtype))
    return da.map_blocks(
        _Spool(array, n_jobs), chunks=chunks, meta=meta, name=f"slab-{uuid4().hex}"
    )


def in_memory(array: Any, n_jobs: int | None) -> np.ndarray:
    """`array.compute()`, without holding the chunks beside the result."""
    whole = np.empty(array.shape, working_type(array.dtype))

    def put(place: Place, chunk: Any) -> None:
        masked = np.ma.isMaskedArray(chunk)
        whole[place] = frozen(chunk, whole.dtype) if masked else chunk

    _visit(array, put, n_jobs)
    return whole


def _visit(array: Any, put: Callable[[Place, Any], None], n_jobs: int | None) -> None:
    pairs = zip(slices_from_chunks(array.chunks), array.to_delayed().ravel(), strict=True)
    # A pool of its own, as the caller may itself be a task that fills Dask's.
    with ThreadPoolExecutor(thread_count(n_jobs)) as pool:
        dask.compute([dask.delayed(put)(*pair) for pair in pairs], scheduler="threads", pool=pool)


class _Spool:
    """Copies the chunks to a nameless temporary file on first use, and cuts slabs from that."""

    def __init__(self, array: Any, n_jobs: int | None) -> None:
        self.array, self.n_jobs, self.dtype = array, n_jobs, working_type(array.dtype)
        self.lock = threading.Lock()
        self.file: IO[bytes] | None = None
        self.offsets: list[tuple[Place, int]] = []

    def __reduce__(self) -> tuple[type, tuple[Any, int | None]]:
        return _Spool, (self.array, self.n_jobs)

    def __del__(self) -> None:
        if self.file:
            self.file.close()

    def __call__(self, block_info: Any = None) -> np.ndarray:
        start, stop = block_info[None]["array-location"][0]
        slab = np.empty(block_info[None]["chunk-shape"], self.dtype)
        with self.lock:
            file = self.file = self.file or self._fill()
        for (rows, *across), offset in self.offsets:
            low, high = max(start, rows.start), min(stop, rows.stop)
            if low < high:
                part = slab[low - start : high - start, *across]
                data = os.pread(
                    file.fileno(), part.nbytes, offset + (low - rows.start) * part[:1].nbytes
                )
                part[...] = np.frombuffer(data, self.dtype).reshape(part.shape)
        return slab

    def _fill(self) -> IO[bytes]:
        file, lock, self.offsets = tempfile.TemporaryFile(), threading.Lock(), []  # noqa: SIM115

        def put(place: Place, chunk: Any) -> None:
            values = frozen(chunk, self.dtype)
            with lock:
                self.offsets.append((place, file.tell()))
                try:
                    file.write(values.reshape(-1).data)
                    file.flush()
                except OSError as error:
                    raise InputError(
                        f"cannot reorder the data in {tempfile.gettempdir()}: {error.strerror}; "
                        f"set TMPDIR to a folder with {self.array.nbytes / 1e9:.1f} GB free"
                    ) from None

        _visit(self.array, put, self.n_jobs)
        return file
