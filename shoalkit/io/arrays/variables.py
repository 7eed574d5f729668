"""The arrays in one file, as Dask arrays whose chunks any worker can read alone."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import prod
from typing import Any, Self
from uuid import uuid4

import dask.array as da
import numpy as np
import xarray as xr

from shoalkit.errors import InputError
from shoalkit.io.files import InputFile
from shoalkit.io.output import store

UNNAMED = "phony_dim_"  # as the NetCDF library calls the dimensions of plain HDF5
MAX_SPAN_BLOCKS = 4  # a chunk may be this many blocks large, if that spares a rechunking


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Codecs and file libraries raise errors of every type for damaged bytes."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{what} is damaged or cannot be read: {error}") from error


def open_variables(source: InputFile, group: str | None = None) -> "Variables":
    with reading(source.name):
        return source.reader.read(source, group)


@dataclass
class _Reader:
    """Slices of a stored array, with errors that say which one failed."""

    stored: Any
    title: str
    shape: tuple[int, ...]
    dtype: np.dtype
    ndim = property(lambda self: len(self.shape))

    def __getitem__(self, key: Any) -> np.ndarray:
        first = key[0] if isinstance(key, tuple) and key else key
        where = f"[{first.start or 0}:{first.stop or ''}]" if isinstance(first, slice) else ""
        with reading(f"{self.title}{where}"):
            return np.asarray(self.stored[key], self.dtype)


@dataclass
class Variables:
    """`described` has the names, shapes and coordinates; `stored` any values that it lacks."""

    source: InputFile
    described: xr.Dataset
    stored: Mapping[Any, Any] = field(default_factory=dict)

    @classmethod
    def from_xarray(cls, source: InputFile, path: str, **backend: Any) -> Self:
        """A file that one of xarray's engines opens."""
        backend |= {"cache": False, "decode_coords": "all", "decode_timedelta": False}
        try:
            return cls(source, xr.open_dataset(path, **backend))
        except ValueError:  # a unit such as "months since" names no exact times
            return cls(source, xr.open_dataset(path, decode_times=False, **backend))

    @classmethod
    def from_arrays(cls, source: InputFile, arrays: Mapping, dims: Mapping | None = None) -> Self:
        """Arrays by name: anything that pickles, slices, and has `shape` and `dtype`.

        `dims` has the names of their dimensions, where those are known.
        """
        variables = {}
        for name, array in arrays.items():
            unnamed = [f"{UNNAMED}{axis}_{length}" for axis, length in enumerate(array.shape)]
            blank = np.broadcast_to(np.zeros((), array.dtype), array.shape)
            chunks = {"chunks": getattr(array, "chunks", None)}
            variables[name] = xr.Variable((dims or {}).get(name) or unnamed, blank, None, chunks)
        return cls(source, xr.Dataset(variables), arrays)

    def lazy(self, name: Hashable, whole: Hashable | None = None) -> xr.DataArray:
        """A variable in chunks made of whole stored chunks, spanning `whole` if that fits."""
        array = self.described[name]
        unit = array.encoding.get("chunks") or array.encoding.get("chunksizes") or [1] * array.ndim
        steps = dict(zip(array.dims, unit, strict=True))
        across = steps | ({whole: array.sizes[whole]} if whole in steps else {})
        steps = across if prod(across.values()) <= MAX_SPAN_BLOCKS * store.BLOCK_VALUES else steps
        text = array.dtype.kind in "OUT"
        values = store.TEXT_VALUES if text else store.BLOCK_VALUES
        dtype = np.dtypes.StringDType() if text else array.dtype.newbyteorder("=")
        stored, title = self.stored.get(name, array.variable), f"{self.source.name}: {name}"
        data = da.from_array(
            _Reader(stored, title, array.shape, dtype),
            store.grown(array.shape, list(steps.values()), values),
            name=f"read-{uuid4().hex}",
            meta=np.empty((0,) * array.ndim, dtype),
            fancy=False,
        )
        return array.copy(deep=False, data=data).drop_encoding()
