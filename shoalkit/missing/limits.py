"""Refusing a stored array that declares far more than it holds, or than memory could."""

import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from shoalkit.errors import InputError
from shoalkit.missing.decoder import Decoder

MAX_ROWS = 10**10  # a thousand times HIGGS; their labels alone take 40 GB
MAX_CHUNK_BYTES = 2**32  # as in HDF5. A chunk is unpacked whole, however little of it is wanted
MAX_UNSTORED = 2**32  # values that an array may declare while it stores under 1% of its chunks


def check_chunk(title: str, chunk: Sequence[int], dtype: np.dtype) -> int:
    """The bytes in one stored chunk, if those are within the limit."""
    if (size := prod(chunk) * dtype.itemsize) > MAX_CHUNK_BYTES:
        raise InputError(
            f"{title} is stored in chunks of {size / 2**30:,.1f} GiB; the limit is "
            f"{MAX_CHUNK_BYTES // 2**30} GiB, so write it again in smaller ones"
        )
    return size


def check_rows(title: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{title} declares {rows:,} rows; the limit is {MAX_ROWS:,}")


def check_stored(array: Any, decoder: Decoder) -> None:
    """Say so if a zarr or h5py array lacks chunks, which read as its fill value.

    Writers also omit chunks that hold only that value, so they are not taken for missing.
    """
    if is_instance(array, "zarr", "Array"):
        if not array.store.supports_listing or "http" in str(array.store_path).partition(":")[0]:
            return
        fill, stored = array.fill_value or 0, _count_chunk_files(array, decoder.title)
        total = _count_chunks(array.shape, array.shards or array.chunks)
    elif array.chunks:
        total = _count_chunks(array.shape, array.chunks)
        fill, stored = array.fillvalue, array.id.get_num_chunks()
    else:
        elsewhere = array.is_virtual or array.external
        fill, total, stored = (
            array.fillvalue,
            1,
            int(bool(elsewhere or array.id.get_storage_size())),
        )
    absent = f"{decoder.title} does not store {total - stored:,} of {total:,} chunks"
    if 100 * stored < total and prod(array.shape) > MAX_UNSTORED:
        raise InputError(f"{absent}; the limit for so empty an array is {MAX_UNSTORED:,} values")
    if stored < total and array.ndim > 1:
        value = replace(decoder, doubtful=None)(np.full(1, fill, array.dtype))[0]
        advice = f"if they were never written, pass --na {value:g} (in Python, to open_data)"
        if not np.isnan(value):
            warnings.warn(f"{absent}, which read as {value:g}; {advice}", stacklevel=2)


def _count_chunks(shape: Sequence[int], chunk: Sequence[int]) -> int:
    return prod(-(-length // step) for length, step in zip(shape, chunk, strict=True))


def _count_chunk_files(array: Any, title: str) -> int:
    """zarr's own `nchunks_initialized` takes time in proportion to declared times stored chunks."""
    from zarr.core.sync import sync  # stores can be listed only on zarr's own event loop

    async def count() -> int:
        found = 0
        async for key in array.store.list_prefix(f"{array.path}/".lstrip("/")):
            found += key[-1].isdigit()
            if array.shards and not await array.store.getsize(key):  # zarr would take it for absent
                raise InputError(f"{title} is damaged: its file {key!r} is empty")
        return found

    return sync(count())


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance`, without importing a library that the program has not loaded."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
