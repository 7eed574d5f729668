"""`--where` and `--area-weights` on arrays and grids, as lazy steps."""

import re
import warnings
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import dask.array as da
import numpy as np
import xarray as xr
from scipy.sparse import csr_array

from shoalkit.errors import InputError
from shoalkit.io import sparse
from shoalkit.io.tables.columns import Finder

if TYPE_CHECKING:
    from shoalkit.io.where import Cut

NORTH = re.compile(r"(?i)degrees?[_ ]?n(orth)?")  # the units by which CF knows a latitude
LATITUDES = ("lat", "latitude", "nav_lat", "xlat")


def selection(
    cut: Cut, features: xr.DataArray, names: Sequence[str], beside: dict[str, xr.Variable]
) -> xr.Variable:
    """Which rows pass. A name is a variable `beside` them, a coordinate or one of the `names`."""
    rows = {dim: features.sizes[dim] for dim in features.dims[:-1]}
    known = {str(name): coord.variable for name, coord in features.coords.items()} | beside
    usable = {name: v.to_base_variable() for name, v in known.items() if set(v.dims) <= set(rows)}
    for name in cut.columns:
        if name not in usable and Finder(list(known)).named(name) not in (None, *usable):
            raise off_the_rows(name)
    cut = cut.among([*names, *(name for name in usable if name not in names)])
    operands = [
        usable[name] if name in usable else sparse.column(features, names.index(name)).variable
        for name in cut.wanted
    ]
    if not operands:
        return xr.Variable((), cut.on_arrays()).set_dims(rows)
    passed = xr.apply_ufunc(cut.on_arrays, *operands, dask="parallelized", output_dtypes=[bool])
    return passed.set_dims(rows)


def off_the_rows(name: str) -> InputError:
    return InputError(f"--where chooses rows, but {name!r} varies within each row", "where")


def only_selected(data: xr.Dataset) -> xr.Dataset:
    """NaN for the features of the rows that the coordinate `selected` rules out."""
    features, selected = data["features"].variable, data["selected"].variable
    if sparse.is_sparse(array := features.data):
        mask = da.asarray(selected.data).rechunk(array.chunks[:1])[:, None]
        meta = csr_array((0, 0), dtype=np.result_type(array.dtype, np.float32))
        features = features.copy(data=da.map_blocks(_sparse_selected, array, mask, meta=meta))
    else:
        features = features.where(selected)
    data = data.assign(features=features)
    if "weight" in data:  # such a row need not have one
        weight = data["weight"].variable
        data["weight"] = weight.where(selected | np.isfinite(weight), 0)
    return data


def _sparse_selected(rows: csr_array, selected: np.ndarray) -> csr_array:
    """One stored NaN stands for a whole row of them."""
    lengths, selected = np.diff(rows.indptr), selected[:, 0]
    kept, new = np.repeat(selected, lengths), np.where(selected, lengths, 1)
    values = np.full(new.sum(), np.nan, np.result_type(rows.dtype, np.float32))
    columns, places = np.zeros(len(values), rows.indices.dtype), np.repeat(selected, new)
    values[places], columns[places] = rows.data[kept], rows.indices[kept]
    return csr_array((values, columns, np.r_[0, new.cumsum()].astype(columns.dtype)), rows.shape)


def with_area_weights(data: xr.Dataset, feature_dims: Sequence[Hashable]) -> xr.Dataset:
    """With cos(latitude) as the coordinate `area_weight`."""
    latitude = _latitude(data["features"])
    radians = str(latitude.attrs.get("units", "")).startswith("rad")
    degrees = np.asarray(latitude.values, float) * (180 / np.pi if radians else 1)
    if not (np.abs(degrees) <= 90.001).all():
        raise InputError(f"--area-weights: {latitude.name!r} is not between -90 and 90 throughout")
    # As a sine, it is exactly 0 at the poles.
    weights = xr.Variable(latitude.dims, np.sin(np.deg2rad(90 - np.abs(degrees))).clip(0))
    if len({dim in feature_dims for dim in latitude.dims}) > 1:
        raise InputError(f"--area-weights: {latitude.name!r} spans both the rows and the features")
    if latitude.ndim > 1:
        warnings.warn(
            f"{latitude.name!r} varies along {latitude.ndim} dimensions, and on such a grid its "
            "cosine is seldom a cell's area",
            stacklevel=2,
        )
    return data.assign_coords(area_weight=weights)


def weighed_by_area(data: xr.Dataset) -> xr.Dataset:
    """Where cells are rows, their areas become a factor of their `weight`."""
    if "area_weight" not in data.coords or "feature" in data["area_weight"].dims:
        return data
    rows = {dim: data.sizes[dim] for dim in data["features"].dims[:-1]}
    weights = data["area_weight"].variable.set_dims(rows)
    weights = data["weight"].variable * weights if "weight" in data else weights
    return data.drop_vars("area_weight").assign(weight=weights)


def _latitude(features: xr.DataArray) -> xr.DataArray:
    found = []
    for name, coord in features.coords.items():
        standard, units = coord.attrs.get("standard_name"), str(coord.attrs.get("units", ""))
        if standard == "grid_latitude" or name == "rlat":  # cells shrink towards a rotated pole
            return coord
        if standard == "latitude" or NORTH.fullmatch(units) or str(name).lower() in LATITUDES:
            found += [coord] if coord.ndim else []
    if not found:
        raise InputError(
            "--area-weights needs a coordinate of latitude: one in degrees_north, or called lat",
            "area_weights",
        )
    return min(found, key=lambda coord: coord.ndim)
