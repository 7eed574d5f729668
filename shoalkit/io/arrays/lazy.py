"""zarr, NetCDF, HDF5 and .npy files as Dask arrays whose chunks any worker can read alone."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from math import prod
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import xarray as xr
import zarr

from shoalkit.errors import InputError
from shoalkit.io.files import InputFile, Scratch
from shoalkit.io.output import store

UNNAMED = "phony_dim_"  # as the NetCDF library calls the dimensions of plain HDF5


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Codecs and file libraries raise errors of every type for damaged bytes."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{what} is damaged or cannot be read: {error}") from error


@dataclass
class _Reader:
    """Slices of a stored array, or of the .npy file at a path."""

    stored: Any
    title: str
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> np.ndarray:
        first = key[0] if isinstance(key, tuple) and key else key
        where = f"[{first.start or 0}:{first.stop or ''}]" if isinstance(first, slice) else ""
        with reading(f"{self.title}{where}"):
            if isinstance(self.stored, str):
                return np.array(np.load(self.stored, mmap_mode="r")[key], self.dtype)
            return np.asarray(self.stored[key], self.dtype)


class Variables:
    """The arrays in one file. `described` has their names and shapes, but perhaps no values."""

    def __init__(self, source: InputFile, scratch: Scratch, group: str | None = None) -> None:
        self.source, self.node = source, None
        self._bare: dict[Hashable, Any] = {}
        path = source.path if source.local else source.name
        with reading(source.name):
            if source.format == "zarr":
                self.described = self._zarr(path, group)
                return
            if not source.local:
                path = str(scratch() / uuid4().hex)
                source.fs.get_file(source.path, path)
            if source.format == "npy":
                self.described = self._describe({"features": np.load(path, mmap_mode="r")})
                self._bare["features"] = path
            elif find_spec("netCDF4"):
                self.described = _with_xarray(path, engine="netcdf4", group=group)
            else:
                raise InputError(f"reading {source.name} needs: pip install 'shoalkit[netcdf]'")

    def _zarr(self, path: str, group: str | None) -> xr.Dataset:
        self.node = node = zarr.open(path, mode="r", path=group)  # type: ignore[assignment]
        if isinstance(node, zarr.Array):
            return self._describe({"features": node})
        arrays = dict(node.arrays())
        store.check(self.source, node, arrays if "shoalkit_format" in node.attrs else ())
        if all(_dims(array) is not None for array in arrays.values()):
            consolidated = node.metadata.consolidated_metadata is not None
            return _with_xarray(path, engine="zarr", group=group, consolidated=consolidated)
        return self._describe(arrays)

    def _describe(self, arrays: dict[str, Any]) -> xr.Dataset:
        self._bare.update(arrays)
        variables = {}
        for name, array in arrays.items():
            unnamed = [f"{UNNAMED}{axis}_{length}" for axis, length in enumerate(array.shape)]
            blank = np.broadcast_to(np.zeros((), array.dtype), array.shape)
            stored = {"chunks": getattr(array, "chunks", None)}
            variables[name] = xr.Variable(_dims(array) or unnamed, blank, encoding=stored)
        return xr.Dataset(variables)

    def lazy(self, name: Hashable, whole: Hashable | None = None) -> xr.DataArray:
        """A variable in chunks made of whole stored chunks, spanning `whole` if that fits."""
        array = self.described[name]
        if self.node is not None and "shoalkit_format" not in self.node.attrs:
            store.check(self.source, self.node, [str(name)])
        unit = array.encoding.get("chunks") or array.encoding.get("chunksizes") or [1] * array.ndim
        steps = dict(zip(array.dims, unit, strict=True))
        if whole in steps:
            across = steps | {whole: array.sizes[whole]}
            steps = across if prod(across.values()) <= 4 * store.BLOCK_VALUES else steps
        text = array.dtype.kind in "OUT"
        values = store.TEXT_VALUES if text else store.BLOCK_VALUES
        dtype = np.dtypes.StringDType() if text else array.dtype.newbyteorder("=")
        title = f"{self.source.name}: {name}"
        data = da.from_array(
            _Reader(self._bare.get(name, array.variable), title, array.shape, dtype),
            store.grown(array.shape, list(steps.values()), values),
            name=f"read-{uuid4().hex}",
            meta=np.empty((0,) * array.ndim, dtype),
            fancy=False,
        )
        return array.copy(deep=False, data=data).drop_encoding()


def _dims(array: Any) -> Any:
    if not isinstance(array, zarr.Array):
        return None
    names: Any = array.attrs.get(
        "_ARRAY_DIMENSIONS", getattr(array.metadata, "dimension_names", None)
    )
    return () if not array.ndim else names if names and None not in names else None


def _with_xarray(path: str, **backend: Any) -> xr.Dataset:
    backend |= {"chunks": None, "cache": False, "decode_coords": "all", "decode_timedelta": False}
    try:
        return xr.open_dataset(path, **backend)
    except ValueError:  # a unit such as "months since" names no exact times
        return xr.open_dataset(path, decode_times=False, **backend)
