"""How NetCDF, zarr and HDF5 each declare missing values, as the attributes that `Decoder` reads."""

import struct
from base64 import b64decode
from collections.abc import Mapping
from typing import Any

import numpy as np

from shoalkit.missing.decoder import DEFAULT_FILL, DOUBTFUL_FILL
from shoalkit.missing.sentinels import is_sentinel

# NC_FILL_* in netcdf.h: what the NetCDF library stores where nothing was written. Bytes are
# left out, as in netCDF4, since all their values are commonly in use.
NETCDF_FILLS = {
    **{"i2": -32767, "i4": -(2**31) + 1, "i8": -(2**63) + 2},
    **{"u2": 65535, "u4": 2**32 - 1, "u8": 2**64 - 2},
    **dict.fromkeys(("f4", "f8"), 9.969209968386869e36),
}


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
