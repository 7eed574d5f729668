"""Results of earlier releases, brought up to date as they are opened."""

import json

import numpy as np
import xarray as xr

JSON_ATTRS = "shoalkit_json"  # in NetCDF, the names of the attributes that are JSON text
# Release 0.1.0 named the estimator, but not the kind of result.
KINDS_IN_0_1 = {"KMeans": "kmeans", "FuzzyCMeans": "fuzzy", "SeriesClusterer": "series"}


def with_nested_attrs(result: xr.Dataset) -> xr.Dataset:
    """One of our NetCDF files, with the attributes that a zarr store would have."""
    if JSON_ATTRS not in result.attrs:
        return result
    attrs = {k: v.item() if isinstance(v, np.generic) else v for k, v in result.attrs.items()}
    attrs |= {key: json.loads(attrs[key]) for key in attrs.pop(JSON_ATTRS).split()}
    result = result.copy()
    result.attrs = {k: v for k, v in attrs.items() if k not in ("Conventions", "title", "history")}
    return result


def migrated(result: xr.Dataset) -> xr.Dataset:
    """The result with the attributes that this release would have written."""
    if "kind" in result.attrs:
        return with_nested_attrs(result)
    kind = KINDS_IN_0_1.get(result.attrs.get("estimator", ""), "labels")
    if "profile" in result.attrs:
        kind = "profile"
    elif "curves" in result:
        kind = "services"
    if "shifts" in result:  # release 0.1.0 stopped only when the centres' shift fell to `tol`
        converged = result["shifts"].values[-1] <= result.attrs["settings"]["tol"]
        result = result.assign_attrs(converged=bool(converged))
    return result.assign_attrs(kind=kind)
