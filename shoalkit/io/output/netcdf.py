"""Results and labels as NetCDF files that follow the CF conventions."""

import json
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import dask
import numpy as np
import xarray as xr

from shoalkit import __version__
from shoalkit.errors import InputError
from shoalkit.features import SPATIAL_DIMS
from shoalkit.io.formats import FORMATS
from shoalkit.io.origin import is_grid_mapping
from shoalkit.missing.decoder import without_coding
from shoalkit.results.migration import JSON_ATTRS

CONVENTIONS = "CF-1.11"
LONG_NAMES = {
    "labels": "cluster of each row; -1 for one that was left out",
    "selected": "whether the row passed the cut",
    "id": "name of each row",
    "cluster": "cluster number",
    "centers": "centre of each cluster",
    "sizes": "number of rows in each cluster",
    "radii": "root mean square distance to the centre",
    "scale": "factor on each feature in distances",
    "feature_std": "standard deviation of each feature",
    "components": "principal components of the scaled features",
    "shifts": "movement of the centres in each pass",
}
IN_FEATURE_UNITS = ("centers", "seed_centers", "feature_mean", "feature_std")


class ResultDataset(xr.Dataset):
    """A result whose `to_netcdf` works, although NetCDF has no nested attributes."""

    __slots__ = ()

    def to_netcdf(self, *args: Any, **kwargs: Any) -> Any:
        from shoalkit.io.output.store import stamped  # zarr is slow to import

        return _encoded(self, stamped("result", self.attrs)).to_netcdf(*args, **kwargs)


def is_netcdf(path: str | Path) -> bool:
    return Path(path).suffix.lower() in FORMATS["netcdf"].suffixes


def check_library(path: str) -> None:
    if not find_spec("netCDF4"):
        raise InputError(f"writing {path} needs: pip install 'shoalkit[netcdf]'")


def attributes(path: Path) -> dict[str, Any]:
    """Those of a NetCDF file; none for anything else."""
    import netCDF4

    try:
        with netCDF4.Dataset(path) as file:
            return file.__dict__
    except OSError:
        return {}


def write(path: Path, dataset: xr.Dataset, attrs: dict[str, Any]) -> None:
    """Write a chunk at a time, in this process, since HDF5 allows only one writer."""
    dataset = _encoded(dataset, attrs)
    for variable in dataset.variables.values():
        if variable.ndim and variable.size and variable.dtype.kind in "biuf":
            # Compression saves little on measured floats. A checksum finds damage in any chunk.
            squeeze = {"zlib": True, "complevel": 1} if variable.dtype.kind != "f" else {}
            chunks = {"chunksizes": variable.data.chunksize} if variable.chunks else {}
            variable.encoding |= {"fletcher32": True, **squeeze, **chunks}
    try:
        with dask.config.set(scheduler="sync"):
            dataset.to_netcdf(path, engine="netcdf4")
    except RuntimeError as error:  # which is how the library reports a full disk
        raise InputError(f"the NetCDF file cannot be written: {error}") from None


def described(dataset: xr.Dataset) -> xr.Dataset:
    """The dataset with CF's attributes on its variables."""
    dataset = dataset.copy()
    variables = dataset.variables
    mappings = [name for name, variable in variables.items() if is_grid_mapping(variable)]
    units = set(dataset["units"].values.tolist()) if "units" in dataset.coords else set()
    for name, variable in variables.items():
        attrs = without_coding(variable.attrs)
        if attrs.get("bounds") not in variables:
            attrs.pop("bounds", None)
        if not ({"long_name", "standard_name"} & set(attrs) or name in mappings):
            attrs["long_name"] = LONG_NAMES.get(str(name), str(name).replace("_", " "))
        if name in IN_FEATURE_UNITS and len(units) == 1 and "" not in units:
            attrs["units"] = next(iter(units))
        spatial = any(_is_horizontal(dataset[dim]) for dim in variable.dims)
        if mappings and spatial and name in dataset.data_vars:
            attrs["grid_mapping"] = mappings[0]
        variable.attrs = attrs
    return dataset


def _is_horizontal(axis: xr.DataArray) -> bool:
    standard = str(axis.attrs.get("standard_name"))
    marked = axis.attrs.get("axis") in ("X", "Y") or re.search("itude|projection_", standard)
    return bool(marked) or str(axis.name).lower() in SPATIAL_DIMS


def _encoded(dataset: xr.Dataset, attrs: dict[str, Any]) -> xr.Dataset:
    """A plain dataset in the types that NetCDF has. Other attributes become JSON text."""
    dataset = described(xr.Dataset(dataset.data_vars, dataset.coords)).drop_encoding()
    for name, variable in list(dataset.variables.items()):
        if _is_text(variable):
            # As characters: with its string type, NetCDF 4.9 can crash on reopening an open file.
            text = variable.values.astype(object)
            dataset[name] = xr.Variable(variable.dims, text, variable.attrs, {"dtype": "S1"})
    for name, variable in dataset.variables.items():
        if name in dataset.coords:
            variable.encoding["_FillValue"] = None
        if variable.dtype.kind == "M":
            variable.attrs.setdefault("units_metadata", "leap_seconds: unknown")
        if "grid_mapping" in variable.attrs:  # from here, xarray does not list it as a coordinate
            variable.encoding["grid_mapping"] = variable.attrs.pop("grid_mapping")
    nested = {key: json.dumps(value) for key, value in attrs.items() if not _is_simple(value)}
    about = {
        "Conventions": CONVENTIONS,
        "title": "Clusters" if "centers" in dataset else "Cluster labels",
        "history": f"written by shoalkit {__version__}",
    }
    return dataset.assign_attrs(about | attrs | nested | {JSON_ATTRS: " ".join(nested)})


def _is_text(variable: xr.Variable) -> bool:
    if variable.dtype == object and variable.size:  # or else dates
        return isinstance(variable[(0,) * variable.ndim].values.item(), str)
    return variable.dtype.kind in "TU"


def _is_simple(value: Any) -> bool:
    if isinstance(value, str):
        return value.isprintable()
    return isinstance(value, float) or (type(value) is int and abs(value) <= np.iinfo("i8").max)
