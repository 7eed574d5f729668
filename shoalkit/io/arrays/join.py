"""Several files of arrays as one, along the dimension in which they continue each other."""

import re
from collections.abc import Hashable, Sequence
from itertools import pairwise

import numpy as np
import xarray as xr

from shoalkit.errors import InputError
from shoalkit.features import SPATIAL_DIMS, Features
from shoalkit.io.files import listed

TIME_DIM = re.compile(r"(?i)t|.*time.*|date|day|month|year|step")
# Units that name no exact times, and so are left as numbers when a file is opened.
COUNTED_TIME = re.compile(r"(?i)\s*(month|year)s? since (\d{1,4})(?:-(\d\d?))?(.*)")


def join(parts: list[xr.Dataset], names: Sequence[str], dims: Sequence[Hashable]) -> xr.Dataset:
    """The files called `names` end to end. `dims` are the dimensions of the features."""
    try:
        first = parts[0]
        for part in parts:
            _check_alike(first, part)
        parts = [_on_grid_of(first, part) for part in parts]
        along = _along(parts, dims)
        parts = [part.assign_attrs(source=name) for part, name in zip(parts, names, strict=True)]
        if along in first.indexes and (along in dims or _is_spatial(along)):
            parts = _in_order(parts, along)
        whole = xr.concat(parts, along, "minimal", "minimal", "override", join="exact")
    except ValueError as error:
        raise InputError(f"{listed(names)} cannot be joined: {error}") from None
    notes = [note for part in parts for note in part.attrs.get("notes", ())]
    by_rows = along == next(dim for dim in whole["features"].dims if dim not in dims)
    rows = [[part.attrs["source"], part.sizes[along]] for part in parts if by_rows]
    return whole.assign_attrs(notes=list(dict.fromkeys(notes)), source_rows=rows)


def _check_alike(first: xr.Dataset, part: xr.Dataset) -> None:
    if part.attrs.get("encoding") != first.attrs.get("encoding"):
        raise ValueError("they are encoded differently")
    for what, ours, theirs in (
        ("dimensions", first["features"].dims, part["features"].dims),
        ("variables", first.data_vars, part.data_vars),
        ("coordinates", first.indexes, part.indexes),
    ):
        if odd := set(ours).symmetric_difference(theirs):
            raise ValueError(f"only some have the {what} {listed(sorted(map(str, odd)))}")
    units = [_units(first), _units(part)]
    try:
        Features.positions(*(Features(len(each), units=each) for each in units))
    except InputError:
        raise ValueError(
            f"their units differ: {'; '.join(listed(list(u)) for u in units)}"
        ) from None


def _units(data: xr.Dataset) -> np.ndarray:
    if "units" in data.coords:  # of several variables, which each file may keep in its own order
        return data["units"].sortby(list(data["units"].dims)).values.ravel()
    return np.array([str(data["features"].attrs.get("units", ""))])


def _on_grid_of(first: xr.Dataset, part: xr.Dataset) -> xr.Dataset:
    """A file with the first one's coordinates, where its own differ by order or rounding only."""
    for dim in first.indexes:
        part = _in_units_of(first[dim], part)
        ours, theirs = first.indexes[dim], part.indexes[dim]
        if len(ours) != len(theirs) or ours.equals(theirs) or not ours.is_unique:
            continue
        if len(ours) == 1 and is_time(dim):  # one time has no spacing to judge rounding by
            continue
        places = Features.of_columns(ours).find(Features.of_columns(theirs))
        if (places >= 0).all():
            part = part.isel({dim: places} if (np.diff(places) != 1).any() else {})
            part = part.assign_coords({dim: first[dim].variable})
    return part


def _in_units_of(coordinate: xr.DataArray, part: xr.Dataset) -> xr.Dataset:
    """A file whose months or years are counted from the same date as `coordinate`'s."""
    dim = coordinate.name
    units = [str(array.attrs.get("units", "")) for array in (coordinate, part[dim])]
    if units[0] == units[1] or not any(" since " in text for text in units):
        return part
    ours, theirs = map(COUNTED_TIME.fullmatch, units)
    if not (ours and theirs and ours[1].lower() == theirs[1].lower()):
        raise ValueError(f"their {dim!r} is counted in {listed(units)}")
    months = 12 * (int(theirs[2]) - int(ours[2])) + int(theirs[3] or 1) - int(ours[3] or 1)
    shift = months if ours[1].lower() == "month" else months / 12
    values = part[dim].values + np.asarray(shift)
    return part.assign_coords({dim: (dim, values, coordinate.attrs)})


def _along(parts: list[xr.Dataset], features: Sequence[Hashable]) -> Hashable:
    """The dimension that differs between the files, or else the one that they leave open."""
    first = parts[0]
    dims = first["features"].dims  # in their stored order
    rows = [dim for dim in dims if dim not in features]
    differing = [dim for dim in dims if any(not _same(first, part, dim) for part in parts)]
    if differing[1:]:
        raise ValueError(f"they differ along more than one dimension, {listed(differing)}")
    for dim in differing:
        # Other times or levels are more features, but other names or another width are a mistake.
        counted = first[dim].dtype.kind in "iufmM" or is_time(dim)
        if dim in rows or is_time(dim) or (dim in first.indexes and counted and dim != "feature"):
            return dim
        if dim == "feature" and "grid" in first.attrs and counted and dim in first.indexes:
            return dim  # stores that `ingest` made of such files
        sides = [part[dim].values.tolist() for part in parts]
        odd = set().union(*sides) - set(sides[0]).intersection(*sides)
        raise ValueError(f"they differ in the features {listed(sorted(odd, key=str))}")

    free = [dim for dim in dims if dim not in first.indexes]
    for dim in filter(is_time, free):
        # (series, time) with nothing to tell the series apart is more series, not more times.
        fixed = (d in first.indexes or _is_spatial(d) for d in dims if d != dim)
        if dim == dims[0] or all(fixed):
            return dim
    if not rows[1:] or (rows[0] == dims[0] and dims[0] in free and not _is_spatial(dims[0])):
        return rows[0]
    raise ValueError(
        f"no coordinate differs between them, so nothing says along which of {listed(dims)} they "
        "continue each other; give that dimension a coordinate"
    )


def _same(first: xr.Dataset, part: xr.Dataset, dim: Hashable) -> bool:
    if dim in first.indexes:
        return first.indexes[dim].equals(part.indexes[dim])
    return first.sizes[dim] == part.sizes[dim]


def _in_order(parts: list[xr.Dataset], dim: Hashable) -> list[xr.Dataset]:
    """Times in their order, whatever the files are called. No stretch may be in two files."""
    ranges = sorted((p.indexes[dim].min(), p.indexes[dim].max(), i) for i, p in enumerate(parts))
    values = np.concatenate([part[dim].values for part in parts])
    overlap = any(a[1] >= b[0] for a, b in pairwise(ranges))
    if overlap and (_is_spatial(dim) or len(np.unique(values)) < len(values)):
        raise ValueError(f"their {dim!r} coordinates overlap, but are not the same")
    timed = is_time(dim) or values.dtype.kind == "M"
    return [parts[i] for *_, i in ranges] if timed and not isinstance(values[0], str) else parts


def is_time(dim: Hashable) -> bool:
    return bool(TIME_DIM.fullmatch(str(dim)))


def _is_spatial(dim: Hashable) -> bool:
    return str(dim).lower() in SPATIAL_DIMS
