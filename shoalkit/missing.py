"""What is missing in a stored array, whether it comes as a file or as a Python object.

The rules are those of the CF conventions (section 2.5.1, and 8.1 for packing) and of each
format's own library. A file's module only supplies the stored values and their attributes.
"""

import re
import struct
import sys
import warnings
from base64 import b64decode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import inf, prod
from typing import Any, Self
from uuid import uuid4

import numpy as np

from shoalkit.errors import InputError
from shoalkit.sentinels import is_sentinel

# Attributes that hold a mark for missing values: CF's two, and those of raster libraries.
MARK_NAME = re.compile(r"(?i)_?(fill_?value|missing_?value|no_?data(_?value|vals)?)")
CODING = ("valid_range", "valid_min", "valid_max", "scale_factor", "add_offset", "_Unsigned")
# A format's module adds these attributes, for what its files say in other ways.
DEFAULT_FILL = "shoalkit_default_fill"  # the library masks this value, though nothing declares it
DOUBTFUL_FILL = "shoalkit_doubtful_fill"  # this value may be a mark, or a real value

# NC_FILL_* in netcdf.h: what the NetCDF library stores where nothing was written. Bytes are
# left out, as in netCDF4, since all their values are commonly in use.
NETCDF_FILLS = {
    **{"i2": -32767, "i4": -(2**31) + 1, "i8": -(2**63) + 2},
    **{"u2": 65535, "u4": 2**32 - 1, "u8": 2**64 - 2},
    **dict.fromkeys(("f4", "f8"), 9.969209968386869e36),
}

MAX_ROWS = 10**10  # a thousand times HIGGS; their labels alone take 40 GB
MAX_CHUNK_BYTES = 2**32  # as in HDF5. A chunk is unpacked whole, however little of it is wanted
MAX_UNSTORED = 2**32  # values that an array may declare while it stores under 1% of its chunks
PYTHON_CHUNK = "32MiB"  # of an array that is given as an object; about one block of rows


def numbers(value: Any) -> list[Any]:
    """The numbers in an attribute or an option, which may be a list or text. Words are ignored."""
    found = []
    for item in np.ravel(np.asarray(value, object)):
        item = item.item() if isinstance(item, np.generic) else item
        with suppress(TypeError, ValueError):
            found.append(item if isinstance(item, int) else float(item))
    return found


def in_type(marks: Sequence[Any], dtype: np.dtype) -> list[Any]:
    """Marks as an array of this type holds them: -999.9 is another number in float32."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return [int(m) for m in marks if limits.min <= m <= limits.max and m == int(m)]
    if dtype.kind != "f":
        return []
    with np.errstate(over="ignore"):  # float64 that was once float32 holds the rounded mark
        forms = [(m, dtype.type(kind(m))) for m in marks for kind in (np.float32, np.float64)]
    return list({form for mark, form in forms if np.isfinite(form) or form == mark})


def without_coding(attrs: Mapping) -> dict:
    """The attributes that still hold once the values are decoded."""
    spent = (*CODING, DEFAULT_FILL, DOUBTFUL_FILL)
    return {k: v for k, v in attrs.items() if k not in spent and not MARK_NAME.fullmatch(str(k))}


@dataclass
class Decoder:
    """Turns stored values into those that they stand for, and into NaN where they are missing."""

    title: str
    stored: np.dtype
    marks: list[Any] = field(default_factory=list)  # these three are in stored units
    low: float = -inf
    high: float = inf
    scale: Any = None
    offset: Any = None
    doubtful: Any = None

    @classmethod
    def of(
        cls, title: str, dtype: np.dtype, attrs: Mapping, na: Any = (), not_na: Any = ()
    ) -> Self:
        """From an array's attributes. `na` adds marks, and `not_na` takes them away."""
        dtype = declared = np.dtype(dtype).newbyteorder("=")
        if dtype.kind in "iu" and "_Unsigned" in attrs:  # NetCDF 3 has only signed integers
            dtype = np.dtype(f"{'iu'[str(attrs['_Unsigned']).lower() == 'true']}{dtype.itemsize}")

        def viewed(value: Any) -> list[Any]:
            found = numbers(value)
            for i, number in enumerate(found if dtype != declared else ()):
                for whole in in_type([number], declared):
                    found[i] = declared.type(whole).view(dtype).item()
            return found

        self = cls(title, dtype)
        self.scale, self.offset = (_factor(attrs, key) for key in ("scale_factor", "add_offset"))
        marks = [m for key in attrs if MARK_NAME.fullmatch(str(key)) for m in viewed(attrs[key])]
        marks += numbers(attrs.get(DEFAULT_FILL)) if dtype == declared else []
        doubtful = numbers(attrs.get(DOUBTFUL_FILL))
        added, kept = ([self._pack(m, doubtful) for m in numbers(given)] for given in (na, not_na))
        real = in_type([*kept, *numbers(not_na)], dtype)
        self.marks = [m for m in in_type([*marks, *added], dtype) if m not in real]

        limits = viewed(attrs.get("valid_range"))
        if len(limits) != 2:
            limits = [*viewed(attrs.get("valid_min")), -inf][:1]
            limits += [*viewed(attrs.get("valid_max")), inf][:1]
        self.low, self.high = self._stored_range(limits)
        for mark in doubtful:
            if mark not in self.marks and mark not in real and self.low <= mark <= self.high:
                self.doubtful = mark
        return self

    @property
    def packed(self) -> bool:
        return self.scale is not None or self.offset is not None

    @property
    def masks(self) -> bool:
        return bool(self.marks) or self.low > -inf or self.high < inf

    @property
    def dtype(self) -> np.dtype:
        """The type of the decoded values: the stored one, or the narrowest float that serves."""
        factors = [np.result_type(f) for f in (self.scale, self.offset) if f is not None]
        if not (factors or self.masks):
            return self.stored
        return np.result_type(np.float32, self.stored, *factors)

    def _to_stored(self, value: float) -> float:
        return (value - float(self.offset or 0)) / float(self.scale or 1)

    def _can_store(self, value: float) -> bool:
        return np.isfinite(value) and bool(in_type([round(self._to_stored(value))], self.stored))

    def _pack(self, mark: float, doubtful: list[Any]) -> float:
        """A user's mark is an unpacked value, unless no stored value could unpack to it."""
        if not self.packed or mark in doubtful or not self._can_store(mark):
            return mark
        return self._to_stored(mark) if self.stored.kind == "f" else round(self._to_stored(mark))

    def _stored_range(self, limits: list[Any]) -> list[Any]:
        """CF gives a valid range in packed units, but some archives give floats in real units."""
        given = [limit for limit in limits if np.isfinite(limit)]
        if self.stored.kind == "f":
            with np.errstate(over="ignore"):
                return [self.stored.type(limit) for limit in limits]
        floats = self.packed and any(isinstance(limit, float) for limit in given)
        if floats and (any(limit % 1 for limit in given) or all(map(self._can_store, given))):
            return sorted(np.round([self._to_stored(limit) for limit in limits]))
        return limits

    def missing(self, values: np.ndarray) -> np.ndarray:
        """Which stored values are missing."""
        found = values == self.marks[0] if self.marks else np.zeros(values.shape, bool)
        for mark in self.marks[1:]:
            found |= values == mark
        if self.low > -inf or self.high < inf:
            found |= (values < self.low) | (values > self.high)
        return found

    def __call__(self, values: Any) -> np.ndarray:
        values = np.asarray(values)
        values = values.astype(values.dtype.newbyteorder("="), copy=False).view(self.stored)
        if self.doubtful is not None and (values == self.doubtful).any():
            raise InputError(
                f"{self.title} holds zeros and has the fill value 0, which zarr 2 writes by "
                "default and xarray reads as missing; pass --not-na 0 if they are real, or --na 0 "
                "if they are missing (in Python, to open_data)"
            )
        gaps = self.missing(values) if self.masks else np.False_
        out = values.astype(self.dtype, copy=self.packed or bool(gaps.any()))
        if gaps.any():
            np.copyto(out, np.nan, where=gaps)
        if self.scale is not None:
            out *= self.scale
        if self.offset is not None:
            out += self.offset
        return out


def _factor(attrs: Mapping, key: str) -> Any:
    """A scale or an offset in its own type, which CF makes the type of the unpacked values."""
    found = numbers(attrs.get(key))
    single = np.asarray(attrs.get(key)).dtype == np.float32
    return (np.float32 if single else np.float64)(found[0]) if found else None


def netcdf_attrs(attrs: Mapping, dtype: Any) -> dict:
    """A NetCDF variable's attributes, with the default fill value where netCDF4 would mask it."""
    code = np.dtype(dtype).str[1:]
    if "_FillValue" in attrs or code not in NETCDF_FILLS:
        return dict(attrs)
    return {**attrs, DEFAULT_FILL: NETCDF_FILLS[code]}


def zarr_dims(array: Any) -> tuple[str, ...] | None:
    names = array.attrs.get("_ARRAY_DIMENSIONS", getattr(array.metadata, "dimension_names", None))
    return () if not array.ndim else tuple(names) if names and None not in names else None


def zarr_attrs(array: Any) -> dict:
    """A zarr array's attributes, with its fill value where that stands for a missing one."""
    attrs = {key: value for key, value in array.attrs.items() if key != "_ARRAY_DIMENSIONS"}
    if array.dtype.kind not in "iuf":
        return attrs
    if isinstance(text := attrs.get("_FillValue"), str) and text.endswith("="):
        (attrs["_FillValue"],) = struct.unpack("<d", b64decode(text))  # as xarray writes floats
    fill = array.metadata.fill_value
    if fill is None or "_FillValue" in attrs:
        return attrs
    # In zarr 2, xarray keeps `_FillValue` as the fill value; but 0 is also zarr's default.
    if array.metadata.zarr_format == 2 and zarr_dims(array):
        return attrs | {DOUBTFUL_FILL if fill == 0 else "_FillValue": fill}
    return attrs | ({DEFAULT_FILL: fill} if is_sentinel(np.float64(fill)) else {})


def hdf5_attrs(dataset: Any) -> dict:
    """An HDF5 dataset's attributes with text decoded, and a fill value that is a usual mark."""
    attrs = {}
    for key in set(dataset.attrs) - {"DIMENSION_LIST", "REFERENCE_LIST", "CLASS", "NAME"}:
        value = dataset.attrs[key]
        attrs[key] = value.decode(errors="replace") if isinstance(value, bytes) else value
    if dataset.dtype.kind in "iuf" and is_sentinel(dataset.fillvalue):
        attrs[DEFAULT_FILL] = dataset.fillvalue
    return attrs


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
    if _is(array, "zarr", "Array"):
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


def decoded(X: Any) -> Any:
    """A zarr, netCDF4, h5py or xarray object as `open_data` would read its file.

    Stored arrays become Dask arrays, xarray objects stay what they are, and anything else is
    given back as it is.
    """
    if _is(X, "xarray", "Dataset"):
        return X.assign({name: decoded(array) for name, array in X.data_vars.items()})
    if _is(X, "xarray", "DataArray"):
        return _decoded_labelled(X) if X.dtype.kind in "iuf" else X
    is_zarr, is_netcdf = _is(X, "zarr", "Array"), _is(X, "netCDF4", "Variable")
    if not (is_zarr or is_netcdf or _is(X, "h5py", "Dataset")):
        return X
    import dask.array as da

    title, dtype = "the array", np.dtype(X.dtype)
    chunk = X.chunking() if is_netcdf else X.chunks
    chunk = chunk if isinstance(chunk, list | tuple) else [1] * X.ndim
    check_rows(title, prod(X.shape[:-1]))
    check_chunk(title, chunk, dtype)
    if dtype.kind not in "biuf":
        raise InputError(f"the data holds {dtype}, not real numbers")
    if is_netcdf:
        attrs = netcdf_attrs(X.__dict__, dtype)
    else:
        attrs = zarr_attrs(X) if is_zarr else hdf5_attrs(X)
    decoder = Decoder.of(title, dtype, attrs)
    if not is_netcdf:
        check_stored(X, decoder)
    chunks = da.core.normalize_chunks("auto", X.shape, PYTHON_CHUNK, dtype, tuple(chunk))
    meta = np.empty((0,) * X.ndim, dtype)
    stored = _RawNetCDF(X) if is_netcdf else X
    array = da.from_array(stored, chunks, f"read-{uuid4().hex}", fancy=False, meta=meta)
    return array.map_blocks(decoder, meta=meta.astype(decoder.dtype), name=f"decode-{array.name}")


class _RawNetCDF:
    """A netCDF4 variable's stored values, under xarray's lock: the library is not thread-safe."""

    def __init__(self, variable: Any) -> None:
        self.variable = variable
        self.shape, self.dtype, self.ndim = variable.shape, variable.dtype, variable.ndim

    def __getitem__(self, key: Any) -> np.ndarray:
        from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK  # which has no public name

        with NETCDF4_PYTHON_LOCK:
            mask, scale = self.variable.mask, self.variable.scale
            self.variable.set_auto_maskandscale(False)
            try:
                return self.variable[key]
            finally:
                self.variable.set_auto_mask(mask)
                self.variable.set_auto_scale(scale)


def _decoded_labelled(X: Any) -> Any:
    """Apply what xarray has not: a valid range, `nodata`, and NetCDF's default fill value."""
    import xarray as xr

    # Arithmetic keeps the attributes but drops the encoding, and may change the units.
    as_read, factors = "dtype" in X.encoding, {"scale_factor", "add_offset"}
    raw = X.dtype.kind != "f" or (as_read and not factors.isdisjoint(X.attrs))
    stored, attrs = X.dtype if raw else X.encoding.get("dtype", X.dtype), dict(X.attrs)
    if "original_shape" in X.encoding and "_FillValue" not in X.encoding:  # from a NetCDF engine
        attrs = netcdf_attrs(attrs, stored)
    if not raw:
        attrs = {key: value for key, value in attrs.items() if key not in factors}
        attrs |= {key: X.encoding[key] for key in (*factors, "_Unsigned") if key in X.encoding}
    decoder = Decoder.of("the array", stored, attrs)
    if not (decoder.masks or (raw and decoder.packed)):
        return X
    function, dtype = (decoder, decoder.dtype) if raw else (_Masker(decoder, as_read), X.dtype)
    array = xr.apply_ufunc(function, X, dask="parallelized", output_dtypes=[dtype], keep_attrs=True)
    array.attrs, array.encoding = without_coding(X.attrs), {}
    return array


@dataclass
class _Masker:
    """Masks floats that are already unpacked, by the stored values that they came from."""

    decoder: Decoder
    as_read: bool

    def __call__(self, values: np.ndarray) -> np.ndarray:
        decoder, stored = self.decoder, values
        if decoder.packed:
            stored = (values.astype(np.float64) - (decoder.offset or 0)) / (decoder.scale or 1)
            stored = stored if decoder.stored.kind == "f" else stored.round()
        gaps = decoder.missing(stored)
        if decoder.packed and decoder.stored.itemsize > 2:  # xarray may have unpacked to float32
            for mark in decoder.marks:
                gaps |= np.isclose(stored, mark, rtol=2 * np.finfo(values.dtype).eps, atol=0)
        if not self.as_read:  # the range may be for other units, so only marks can be trusted
            gaps[gaps] = is_sentinel(values[gaps]) | np.isin(values[gaps], decoder.marks)
        return np.where(gaps, np.nan, values) if gaps.any() else values


def _is(value: Any, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
