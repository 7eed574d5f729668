"""Choosing what to cluster from stored arrays and grids."""

from collections.abc import Hashable, Sequence
from typing import Any

import dask
import numpy as np
import xarray as xr

from shoalkit.errors import InputError
from shoalkit.io.arrays.variables import UNNAMED, open_variables
from shoalkit.io.files import InputFile, listed
from shoalkit.io.missing import numeric_marks, refuse_mostly_missing
from shoalkit.io.options import ReadOptions, check_width
from shoalkit.io.tables.columns import ROLES, Finder, choose_columns, match_columns
from shoalkit.io.tables.dialect import unique_names

SPATIAL = ("x", "y", "lat", "lon", "latitude", "longitude", "rlat", "rlon")
ABOUT = ("source", "notes", "columns", "encoding", "grid")  # how a store of ours was made


def open_arrays(
    sources: Sequence[InputFile], options: ReadOptions, fitted: dict | None
) -> xr.Dataset:
    """`features`, with the dimension "feature" last, and the roles on its other dimensions."""
    parts = [_open(source, options, (fitted or {}).get("grid", {})) for source in sources]
    data = _choose(parts[0] if len(parts) == 1 else _join(parts, sources), options, fitted)
    data.attrs["source"] = [source.name for source in sources]
    if marks := numeric_marks(options.na):
        data["features"] = data["features"].where(~data["features"].isin(marks))
    if options.dtype:
        data["features"] = data["features"].astype(options.dtype)
    if not (options.allow_missing or fitted or "shoalkit_kind" in parts[0].attrs):
        # Counting all gaps costs a pass, so it is done only if the first chunk has many.
        head = data["features"].data.blocks[(0,) * data["features"].ndim]
        rows, incomplete, _ = _count_missing(head.compute(scheduler="sync"))
        if 2 * incomplete > rows:
            check_missing(data["features"])
    return data


def check_missing(features: xr.DataArray) -> None:
    """Stop if missing values would exclude most rows."""
    rows, incomplete, missing = dask.compute(*_count_missing(features.data))
    refuse_mostly_missing(rows, incomplete, missing, list(map(str, features["feature"].values)))


def _count_missing(values: Any) -> tuple[Any, Any, Any]:
    gaps = np.isnan(values)
    # A wholly masked grid cell, such as land in a map of the sea, is no row at all.
    real = ~gaps.all(axis=-1, keepdims=True) | (values.ndim == 2)
    gaps = gaps & real
    return real.sum(), gaps.any(axis=-1).sum(), gaps.sum(axis=tuple(range(values.ndim - 1)))


def _open(source: InputFile, options: ReadOptions, grid: dict) -> xr.Dataset:
    """One file. `grid` has a result's variables and feature dimension, as defaults."""
    asked = [part for item in options.var or () for part in item.split(",")]
    group = asked[0].rpartition("/")[0] if asked else ""
    file = open_variables(source, group or None)
    found = file.described
    kind = found.attrs.get("shoalkit_kind")
    if kind not in (None, "data"):
        raise InputError(f"{source.name} holds shoalkit's {kind}, not data to cluster")
    roles = {role: role for role in ROLES if kind and role in found}
    for role in ROLES:
        if (name := (getattr(options, role) or "").removeprefix(f"{group}/")) in found.variables:
            roles[role] = name
    if not asked and all(name in found for name in grid.get("var", ())):
        asked = grid.get("var", [])
    names = [name.removeprefix(f"{group}/") for name in asked] or _main(found, roles, source)
    if absent := [name for name in names if name not in found]:
        raise InputError(f"{source.name} has no variable {absent[0]!r}, only {listed(list(found))}")
    for name in names:
        if found[name].dtype.kind not in "biuf":
            raise InputError(f"{source.name}: {name!r} holds {found[name].dtype}, not real numbers")
        if not found[name].size or not found[name].ndim:
            raise InputError(f"{source.name}: {name!r} holds no rows")
        if set(found[name].dims) != set(found[names[0]].dims):
            raise InputError(f"{source.name}: {listed(names)} do not share their dimensions")

    if len(names) > 1 or found[names[0]].ndim == 1:
        if options.feature_dim and len(names) > 1:
            raise InputError("several variables are themselves the features; omit --feature-dim")
        features = xr.Dataset({name: file.lazy(name) for name in names}).to_dataarray("feature")
        dim: Hashable = "feature"
    else:
        usual = grid.get("feature_dim") if grid.get("feature_dim") in found[names[0]].dims else None
        dim = _feature_dim(found[names[0]], options.feature_dim or usual, source)
        features = file.lazy(names[0], dim)
    features = features.transpose(..., dim)
    samples = features.dims[:-1]
    data = features.to_dataset(name="features")
    for role, name in roles.items():
        if not set(found[name].dims) <= set(samples):
            raise InputError(f"--{role}: {name!r} is not on the dimensions {listed(samples)}")
        data[role] = file.lazy(name).variable.set_dims({d: features.sizes[d] for d in samples})
    unnamed = {axis: old for axis, old in enumerate(samples) if str(old).startswith(UNNAMED)}
    plain = {old: f"dim_{axis}" if samples[1:] else "sample" for axis, old in unnamed.items()}
    data.attrs = {"roles": roles}
    if kind:
        data.attrs |= {k: v for k, v in found.attrs.items() if k in (*ABOUT, "shoalkit_kind")}
    elif not str(dim).startswith(UNNAMED):
        data.attrs["grid"] = {"var": names, "feature_dim": dim}
        if dim != "feature":
            data.attrs["notes"] = [f"the features are {names[0]!r} along {dim!r}"]
    return data.rename({**plain, dim: "feature"} if dim != "feature" else plain)


def _main(found: xr.Dataset, roles: dict[str, str], source: InputFile) -> list[str]:
    """The variable to cluster when none is named. Columns that share one dimension all are."""
    if "features" in found:
        return ["features"]
    names = [str(name) for name in found if name not in roles.values() and found[name].ndim]
    wide = [name for name in names if found[name].ndim > 1]
    if len(wide) == 1 or (not wide and len({found[name].dims for name in names}) == 1):
        return wide or names
    raise InputError(
        f"{source.name} holds {listed(names) or 'no variables at its top'}; "
        "say with --var which to cluster"
    )


def _feature_dim(array: xr.DataArray, asked: str | None, source: InputFile) -> Hashable:
    dims = array.dims
    if asked in dims:
        return asked
    if asked is not None:
        if asked.removeprefix("-").isdecimal() and -len(dims) <= int(asked) < len(dims):
            return dims[int(asked)]
        raise InputError(f"--feature-dim: {array.name!r} has only the dimensions {listed(dims)}")
    if "feature" not in dims and len(dims) > 2 and str(dims[-1]).lower() in SPATIAL:
        raise InputError(
            f"{source.name}: {array.name!r} has the dimensions {listed(dims)}; "
            "say with --feature-dim which one holds each cell's features"
        )
    return "feature" if "feature" in dims else dims[-1]


def _join(parts: list[xr.Dataset], sources: Sequence[InputFile]) -> xr.Dataset:
    """Files end to end, along the coordinate in which they differ or else along their rows."""
    first, second = parts[0].indexes, parts[1].indexes
    differing = [dim for dim in first if dim in second and not first[dim].equals(second[dim])]
    # Files with other feature names do not match, but files of other times add features.
    differing = [dim for dim in differing if dim != "feature" or _names(parts[0]) is None]
    along = differing[0] if differing else parts[0]["features"].dims[0]
    try:
        if any(part.attrs.get("encoding") != parts[0].attrs.get("encoding") for part in parts):
            raise ValueError("they are encoded differently")
        return xr.concat(parts, along, "minimal", "minimal", "override", join="exact")
    except ValueError as error:
        raise InputError(f"{listed([s.name for s in sources])} cannot be joined: {error}") from None


def _names(data: xr.Dataset) -> list[str] | None:
    values = data["feature"].values
    if isinstance(values[0], bytes):
        return [name.decode() for name in values]
    return list(map(str, values)) if isinstance(values[0], str) else None


def _choose(data: xr.Dataset, options: ReadOptions, fitted: dict | None) -> xr.Dataset:
    """Apply the column options, or a result's columns, to the feature dimension."""
    about = {key: data.attrs[key] for key in ABOUT if key in data.attrs}
    stored, roles = about.get("columns"), data.attrs["roles"]
    check_width("the input", data.sizes["feature"])
    for role in roles:
        # A role that the store already has is not looked for among its features again.
        given = getattr(options, role)
        same = given in (None, roles[role])
        if same or (stored and Finder(stored["all"]).one(given, role) == stored.get(role)):
            options = options.but({"preset": None, role: None})
    if fitted and fitted.get("encoding") != about.get("encoding"):
        raise InputError("the result and this input are not encoded alike; predict from the table")
    if "encoding" in about:
        if options.columns or options.drop or any(getattr(options, role) for role in ROLES):
            raise InputError("the columns of an encoded store are fixed; choose them in `ingest`")
        return data.drop_attrs(deep=False).assign_attrs(about)
    if options.encode:
        raise InputError("--encode is for tables; --standardize scales the columns of an array")

    if named := _names(data):
        data = data.assign_coords(feature=(named := unique_names(named)))
    names = stored["used"] if stored else named or list(map(str, range(data.sizes["feature"])))
    kinds = dict.fromkeys(names, "number")
    if fitted:
        columns = match_columns(names, bool(named), kinds, options, fitted)
    else:
        columns = choose_columns(names, kinds, options)
    at = {name: position for position, name in enumerate(names)}
    for role in ROLES:
        if role in columns:
            data[role] = data["features"].isel(feature=at[columns[role]], drop=True)
    if columns["used"] != names:
        data = data.assign_coords(feature=data["feature"])
        data = data.isel(feature=[at[name] for name in columns["used"]])
    if stored:
        left_out = stored["left_out"] | columns["left_out"]
        columns = stored | columns | {"all": stored["all"], "left_out": left_out}
    about["columns"] = roles | columns | {"named": bool(named)}
    return data.drop_attrs(deep=False).assign_attrs(about)
