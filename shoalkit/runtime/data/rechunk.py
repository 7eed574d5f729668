"""Dask arrays that are chunked across their rows, rechunked into whole rows.

In a cube with a chunk for each time, every row has a value in every chunk. A Dask cluster shuffles
that through its workers' disks, but the threaded scheduler would hold the whole array at once.
"""

import os
import tempfile
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from math import inf, prod
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np

from shoalkit.errors import InputError
from shoalkit.resources import thread_count
from shoalkit.runtime.data.blocks import HEADROOM_SHARE, affordable_threads, frozen, working_type
from shoalkit.waiting import current_client

MAX_CHUNK_BYTES = 2**26  # of a chunk joined from others; half of Dask's default chunk size


def entangled(array: Any, first: int) -> bool:
    """Whether joining the chunks along the axes from `first` on would make them too large."""
    joined = prod(array.chunksize[:first]) * prod(array.shape[first:]) * array.dtype.itemsize
    return prod(array.numblocks[first:]) > 1 and joined > MAX_CHUNK_BYTES


def joined(array: Any, first: int, n_jobs: int | None, budget: float = inf) -> Any:
    """The array, still lazy, with one chunk along each axis from `first` on."""
    if not entangled(array, first):
        return array.rechunk(dict.fromkeys(range(first, array.ndim), -1))
    step = max(MAX_CHUNK_BYTES // 4 // (prod(array.shape[1:]) * array.dtype.itemsize), 1)
    chunks = da.core.normalize_chunks((step, *array.shape[1:]), array.shape)
    return array.rechunk(chunks) if current_client() else on_disk(array, chunks, n_jobs, budget)


def on_disk(array: Any, chunks: Any, n_jobs: int | None, budget: float) -> Any:
    """The array in new chunks of whole rows, read from a temporary copy."""
    meta = np.empty((0,) * array.ndim, working_type(array.dtype))
    file = _SpillFile(array, _threads(array, n_jobs, budget))
    return da.map_blocks(file, chunks=chunks, meta=meta, name=f"read-rows-{uuid4().hex}")


def in_memory(array: Any, n_jobs: int | None, budget: float = inf) -> np.ndarray:
    """`array.compute()`, without holding the chunks beside the result."""
    whole = np.empty(array.shape, working_type(array.dtype))
    _store(array, whole, _threads(array, n_jobs, budget * HEADROOM_SHARE))
    return whole


def _threads(array: Any, n_jobs: int | None, budget: float) -> int:
    chunk_bytes = prod(array.chunksize) * working_type(array.dtype).itemsize
    return affordable_threads(thread_count(n_jobs), chunk_bytes, budget)


def _store(array: Any, target: Any, threads: int) -> None:
    def unmasked(chunk: Any) -> Any:
        return frozen(chunk, working_type(chunk.dtype)) if np.ma.isMaskedArray(chunk) else chunk

    # A pool of its own, as the caller may itself be a task that fills Dask's.
    with ThreadPoolExecutor(threads) as pool:
        plain = array.map_blocks(unmasked, meta=np.empty((0,) * array.ndim, array.dtype))
        da.store(plain, target, lock=False, scheduler="threads", pool=pool)


class _SpillFile:
    """Stores the chunks in a nameless temporary file on first use, and reads rows from that.

    Chunks are appended whole. In a memory map each would write to every page: for a cube of
    400 MB, that took 440 MB of memory where this takes 55 MB.
    """

    def __init__(self, array: Any, threads: int) -> None:
        self.array, self.threads, self.dtype = array, threads, working_type(array.dtype)
        self.filling, self.writing, self.filled = threading.Lock(), threading.Lock(), False
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.offsets: list[tuple[tuple[slice, ...], int]] = []
        weakref.finalize(self, self.file.close)

    def __reduce__(self) -> tuple[type, tuple[Any, int]]:
        return _SpillFile, (self.array, self.threads)

    def __call__(self, block_info: Any = None) -> np.ndarray:
        start, stop = block_info[None]["array-location"][0]
        out = np.empty(block_info[None]["chunk-shape"], self.dtype)
        with self.filling:
            if not self.filled:
                _store(self.array, self, self.threads)
                self.filled = True
        for (rows, *across), offset in self.offsets:
            low, high = max(start, rows.start), min(stop, rows.stop)
            if low < high:
                part = out[low - start : high - start, *across]
                at = offset + (low - rows.start) * part[:1].nbytes
                data = os.pread(self.file.fileno(), part.nbytes, at)
                part[...] = np.frombuffer(data, self.dtype).reshape(part.shape)
        return out

    def __setitem__(self, place: tuple[slice, ...], chunk: Any) -> None:
        values = frozen(chunk, self.dtype)
        with self.writing:
            self.offsets.append((place, self.file.tell()))
            try:
                self.file.write(values.reshape(-1).data)
                self.file.flush()
            except OSError as error:
                raise InputError(
                    f"cannot reorder the data in {tempfile.gettempdir()}: {error.strerror}; "
                    f"set TMPDIR to a folder with {self.array.nbytes / 1e9:.1f} GB free"
                ) from None
