"""Missing values in the zarr, netCDF4, h5py and xarray objects that estimators are given."""

from dataclasses import dataclass
from math import prod
from typing import Any
from uuid import uuid4

import numpy as np

from shoalkit.errors import InputError
from shoalkit.missing.attributes import hdf5_attrs, netcdf_attrs, zarr_attrs
from shoalkit.missing.decoder import Decoder, without_coding
from shoalkit.missing.limits import check_chunk, check_rows, check_stored, is_instance
from shoalkit.missing.sentinels import is_sentinel

PYTHON_CHUNK = "32MiB"  # of an array that is given as an object; about one block of rows


def decoded(X: Any) -> Any:
    """A zarr, netCDF4, h5py or xarray object as `open_data` would read its file.

    Stored arrays become Dask arrays, xarray objects stay what they are, and anything else is
    given back as it is.
    """
    if is_instance(X, "xarray", "Dataset"):
        return X.assign({name: decoded(array) for name, array in X.data_vars.items()})
    if is_instance(X, "xarray", "DataArray"):
        return _decoded_labelled(X) if X.dtype.kind in "iuf" else X
    is_zarr, is_netcdf = is_instance(X, "zarr", "Array"), is_instance(X, "netCDF4", "Variable")
    if not (is_zarr or is_netcdf or is_instance(X, "h5py", "Dataset")):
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
