"""The arrays in one file, as Dask arrays whose chunks any worker can read alone."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, Self
from uuid import uuid4

import dask.array as da
import numpy as np
import xarray as xr

from shoalkit.budget import Budget
from shoalkit.io import sparse
from shoalkit.io.files import InputFile, reading
from shoalkit.io.options import ReadOptions
from shoalkit.io.output import store
from shoalkit.missing.decoder import DEFAULT_FILL, DOUBTFUL_FILL, Decoder, without_coding
from shoalkit.missing.limits import check_chunk

UNNAMED = "phony_dim_"  # as the NetCDF library calls the dimensions of plain HDF5
MAX_SPAN_BLOCKS = 4  # a chunk may be this many blocks large, if that spares a rechunking
CHUNK_COPIES = 3  # of a stored chunk while it is read: packed, unpacked and decoded
MIN_MEMORY = 2**28  # any process has this much, so smaller needs are not checked


def open_variables(source: InputFile, group: str | None = None) -> Variables:
    with reading(source.name):
        return source.reader.read(source, group)


@dataclass
class _Reader:
    """Slices of a stored array, with errors that say which one failed."""

    stored: Any
    title: str
    shape: tuple[int, ...]
    dtype: np.dtype
    decoder: Decoder | None = None
    ndim = property(lambda self: len(self.shape))

    def __getitem__(self, key: Any) -> np.ndarray:
        first = key[0] if isinstance(key, tuple) and key else key
        where = f"[{first.start or 0}:{first.stop or ''}]" if isinstance(first, slice) else ""
        with reading(f"{self.title}{where}"):
            values = self.stored[key]
            return self.decoder(values) if self.decoder else np.asarray(values, self.dtype)


@dataclass
class Variables:
    """`raw` has a file's variables with no decoding, and `stored` any that are read otherwise."""

    source: InputFile
    raw: xr.Dataset
    stored: Mapping[Any, Any] = field(default_factory=dict)
    nested: Sequence[str] = ()  # arrays in the groups below, which messages can offer
    roles: Mapping[str, str] = field(default_factory=dict)  # variables that the format gives one

    def __post_init__(self) -> None:
        for name in set(self.raw.variables).intersection(self.raw.dims):  # these are read whole
            check_chunk(f"{self.source.name}: {name}", self.raw[name].shape, self.raw[name].dtype)
        # xarray decodes coordinates and text. Numbers are left to `Decoder`.
        decode = {"decode_coords": "all", "decode_timedelta": False}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(fill values|_FillValue)")
            try:
                self.described = xr.decode_cf(self.raw, **decode)  # type: ignore[arg-type]
            except ValueError:  # a unit such as "months since" names no exact times
                self.described = xr.decode_cf(self.raw, decode_times=False, **decode)  # type: ignore[arg-type]
        for name, labels in list(self.described.coords.items()):
            if labels.dims == ("feature",) and labels.dtype.kind == "T" and name != "feature":
                self.described.coords[name] = labels.variable.astype(object)

    @classmethod
    def from_arrays(cls, source: InputFile, arrays: Mapping, dims: Mapping | None = None) -> Self:
        """Arrays by name: anything that pickles, slices, and has `shape` and `dtype`.

        A Dask array, dense or sparse, keeps its chunks. Others may have `chunks` and `attrs`.
        `dims` names their dimensions, where those are known.
        """
        variables = {}
        for name, array in arrays.items():
            unnamed = [f"{UNNAMED}{axis}_{length}" for axis, length in enumerate(array.shape)]
            whole, chunks = array, {}
            if not isinstance(array, da.Array):
                reader = _Reader(array, f"{source.name}: {name}", array.shape, array.dtype)
                whole, chunks = _chunked(reader, -1), {"chunks": getattr(array, "chunks", None)}
            attrs = getattr(array, "attrs", {})
            variables[name] = (dims or {}).get(name) or unnamed, whole, dict(attrs), chunks
        own = {name: variables.pop(name) for name in arrays if name in variables[name][0]}
        return cls(source, xr.Dataset(variables, xr.Coordinates(own, indexes={})), arrays)

    def check(self, name: Hashable, decoder: Decoder) -> None:
        """For a format whose library fills in absent chunks silently."""

    def stored_chunk(self, name: Hashable) -> Sequence[int]:
        array = self.described[name]
        unit = array.encoding.get("chunks") or array.encoding.get("chunksizes")
        return unit[: array.ndim] if unit else [1] * array.ndim

    def check_memory(self, name: Hashable, memory: int | str | None) -> None:
        title = f"{self.source.name}: {name}"
        need = CHUNK_COPIES * check_chunk(title, self.stored_chunk(name), self.raw[name].dtype)
        if need > MIN_MEMORY:
            advice = "raise --memory, or write it in smaller chunks"
            Budget(memory).check(need, f"{title} is read a whole stored chunk at a time", advice)

    def lazy(
        self, name: Hashable, whole: Sequence[Hashable] = (), marks: ReadOptions | None = None
    ) -> xr.DataArray:
        """A variable in chunks made of whole stored chunks, spanning `whole` if that fits.

        Numbers are NaN where the file or `marks` say that they are missing.
        """
        array, raw, title = self.described[name], self.raw[name], f"{self.source.name}: {name}"
        if isinstance(ready := self.stored.get(name), da.Array):
            if marks and marks.na:
                ready = sparse.decoded(ready, Decoder.of(title, ready.dtype, {}, **marks.marks()))
            return array.copy(deep=False, data=ready)
        steps = dict(zip(array.dims, self.stored_chunk(name), strict=True))
        across = steps | {dim: array.sizes[dim] for dim in whole if dim in steps}
        steps = across if prod(across.values()) <= MAX_SPAN_BLOCKS * store.BLOCK_VALUES else steps
        text = array.dtype.kind in "OUT"
        if array.dtype.kind in "iuf" and raw.dtype.kind in "iuf":
            decoder = Decoder.of(title, raw.dtype, raw.attrs, **(marks.marks() if marks else {}))
            self.check(name, decoder)
            stored = self.stored.get(name, raw.variable)
            reader = _Reader(stored, title, array.shape, decoder.dtype, decoder)
        else:
            dtype = np.dtypes.StringDType() if text else array.dtype.newbyteorder("=")
            stored = self.stored.get(name) if raw.dtype == array.dtype else None
            reader = _Reader(
                array.variable if stored is None else stored, title, array.shape, dtype
            )
        values = store.TEXT_VALUES if text else store.BLOCK_VALUES
        data = _chunked(reader, store.grown(array.shape, list(steps.values()), values))
        array = array.copy(deep=False, data=data).drop_encoding()
        array.attrs = without_coding(array.attrs)
        return array

    def role(self, name: Hashable, role: str) -> xr.DataArray:
        """A label, id or weight. Integers that declare no mark stay integers, and so exact."""
        attrs = self.raw[name].attrs
        attrs.pop(DOUBTFUL_FILL, None)  # 0 is an ordinary class, id or weight
        if role != "weight" and self.raw[name].dtype.kind in "iu":
            attrs.pop(DEFAULT_FILL, None)
        return self.lazy(name)


def open_raw(path: Any, **backend: Any) -> xr.Dataset:
    """A file through one of xarray's engines, with nothing decoded or loaded."""
    backend |= {"cache": False, "decode_cf": False, "create_default_indexes": False}
    return xr.open_dataset(path, **backend)


def _chunked(reader: _Reader, chunks: Any) -> da.Array:
    meta = np.empty((0,) * reader.ndim, reader.dtype)
    return da.from_array(reader, chunks, f"read-{uuid4().hex}", fancy=False, meta=meta)
