"""Results of earlier releases, brought up to date as they are opened. Nothing else guesses."""

import xarray as xr

# Release 0.1.0 named the estimator, but not the kind of result.
KINDS_IN_0_1 = {"KMeans": "kmeans", "FuzzyCMeans": "fuzzy", "SeriesClusterer": "series"}


def migrated(result: xr.Dataset) -> xr.Dataset:
    """The result with the attributes that this release would have written."""
    if "kind" in result.attrs:
        return result
    kind = KINDS_IN_0_1.get(result.attrs.get("estimator", ""), "labels")
    if "profile" in result.attrs:
        kind = "profile"
    elif "curves" in result:
        kind = "services"
    if "shifts" in result:  # its passes stopped by the centres' shift alone
        converged = result["shifts"].values[-1] <= result.attrs["settings"]["tol"]
        result = result.assign_attrs(converged=bool(converged))
    return result.assign_attrs(kind=kind)
