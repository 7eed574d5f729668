"""Choosing what to cluster from stored arrays and grids."""

from collections.abc import Hashable, Sequence
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from shoalkit.errors import InputError
from shoalkit.features import Features, check_channels, default_feature_dim, series_dims, time_dim
from shoalkit.io import sparse
from shoalkit.io.arrays import select
from shoalkit.io.arrays.join import is_time, join
from shoalkit.io.arrays.screen import screened
from shoalkit.io.arrays.variables import UNNAMED, Variables, open_variables
from shoalkit.io.files import InputFile, listed
from shoalkit.io.options import ReadOptions, check_width
from shoalkit.io.origin import KEPT_STEPS, Origin, grid_attrs, grid_coords, stacked
from shoalkit.io.tables.columns import ROLES, Finder, choose_columns, match_columns
from shoalkit.io.tables.dialect import unique_names
from shoalkit.missing.limits import check_rows
from shoalkit.words import as_str

# How a store of ours was made.
ABOUT = ("source", "source_rows", "notes", "columns", "encoding", "grid", "marks")
ABOUT += ("grid_attrs", *KEPT_STEPS)  # type: ignore[assignment]
TESTED = "where:"  # before the name of a variable that is read for --where alone
MAX_FEATURES = 2**21  # two variables on a global grid of a quarter degree


def open_arrays(
    sources: Sequence[InputFile],
    options: ReadOptions,
    fitted: xr.Dataset | None = None,
    memory: int | str | None = None,
    series: bool = False,
) -> xr.Dataset:
    """`features`, with the dimension "feature" last, and the roles on its other dimensions."""
    asked = [part for item in options.var or () for part in item.split(",")]
    group = asked[0].rpartition("/")[0] if asked else ""
    files = [open_variables(source, group or None) for source in sources]
    grid = fitted.attrs.get("grid", {}) if fitted else {}
    choice = _Choice(files, options, [name.removeprefix(f"{group}/") for name in asked], grid)
    choice.find_roles(group)
    choice.find_dims(series, fitted.attrs.get("n_channels", 1) if fitted else None)
    parts = [choice.open(file, memory) for file in files]
    names = [source.name for source in sources]
    data = join(sparse.alike(parts), names, choice.dims) if parts[1:] else parts[0]
    origin = Origin.of_store(choice.found) if choice.ours else Origin()
    origin.coords |= grid_coords(data, [dim for dim in choice.dims if dim != "variable"])
    if options.area_weights and not data.attrs.get("area_weights"):
        data = select.with_area_weights(data, choice.dims).assign_attrs(area_weights=True)
    data = _choose(choice.select(choice.arrange(data)), options, fitted)
    data = select.weighed_by_area(select.only_selected(data) if choice.cut else data)
    # Our stores were screened as they were made. Fits of release 0.1.0 took marks for values.
    if "marks" not in data.attrs and (not fitted or "marks" in fitted.attrs):
        data["features"] = screened(data, options, fitting=not (fitted or choice.ours))
    if options.dtype:
        data["features"] = data["features"].astype(options.dtype)
    marks = options.with_marks(data.attrs.get("marks", options.marks())).marks()
    return origin.attached(data.assign_attrs(source=names, marks=marks))


class _Choice:
    """The variables, roles and feature dimensions to read, as the first of some files has them.

    `grid` has a result's variables and feature dimensions, as defaults.
    """

    def __init__(
        self, files: list[Variables], options: ReadOptions, asked: list[str], grid: dict
    ) -> None:
        self.file, self.options, self.grid = files[0], options, grid
        self.found = found = self.file.described
        self.ours = "shoalkit_kind" in found.attrs
        # A store that was made with a cut may lack its columns, and needs only what is added.
        self.done, text = found.attrs.get("where") if self.ours else None, options.where or "true"
        text = "true" if text == self.done else text
        if text.startswith(before := f"({self.done}) and ("):
            text = text.removeprefix(before).removesuffix(")")
        self.cut = options.but({"where": text}).cut
        usual = grid.get("var", [])
        self.asked = asked or (usual if all(name in found for name in usual) else [])
        # A file of one time step may keep its time as a scalar, which joining makes a dimension.
        last = files[-1].described
        differing = [name for name in found.coords if _differs(found, last, name)]
        scalars = [name for name in differing if not found[name].ndim]
        scalars.sort(key=lambda name: name not in (*(options.feature_dim or ()), "time"))
        self.steps = (
            [] if any(is_time(dim) and dim in differing for dim in found.dims) else scalars[:1]
        )

    def find_roles(self, group: str) -> None:
        self.roles = {role: role for role in ROLES if self.ours and role in self.found}
        self.roles |= self.file.roles
        for role in ROLES:
            name = (getattr(self.options, role) or "").removeprefix(f"{group}/")
            self.roles |= {role: name} if name in self.found.variables else {}

    def find_dims(self, series: bool, channels: int | None) -> None:
        """`channels` is the number that a fitted model of series has."""
        self.names = self._variables(self.file)
        array = self.found[self.names[0]]
        dims = [*self.steps, *array.dims]
        usual = np.atleast_1d(self.grid.get("feature_dim", [])).tolist()
        asked = self.options.feature_dim or (usual if set(usual) <= set(dims) else [])
        self.dims: list[Hashable] = list(dict.fromkeys(_named(dims, name) for name in asked))
        self.dropped: list[Hashable] = []
        several = series and channels != 1  # whether the series may have several channels
        if self.names[1:] or len(dims) == 1:
            if several and not self.dims and (time := time_dim(dims)):
                self.dims = [time]
            self.dims = ["variable", *self.dims] if len(dims) > 1 else ["variable"]
        elif not self.dims:
            if series and len(dims) == 3 and not self.steps and 1 in array.shape[1:]:
                # One channel, as tslearn and aeon save series.
                self.dropped = [dims.pop(2 if array.shape[2] == 1 else 1)]
            self.dims = [default_feature_dim(dims)]
            if several and len(dims) == 3 and all(map(_unnamed, dims)):
                self.dims = [dims[axis] for axis in _channel_and_time(array.shape, channels)]
        if several and len(self.dims) == 1:
            self.dims = series_dims(dims, self.dims[0] if asked else None) or self.dims
        if self.dims == [None] or set(dims) <= set(self.dims):
            raise InputError(
                f"{self.file.source.name}: {array.name!r} has the dimensions {listed(dims)}; say "
                "with --feature-dim which of them hold the features, leaving some for the rows"
            )

    def _variables(self, file: Variables) -> list[str]:
        found, title = file.described, file.source.name
        if (kind := found.attrs.get("shoalkit_kind")) not in (None, "data"):
            raise InputError(f"{title} holds shoalkit's {kind}, not data to cluster")
        names = self.asked or _main(file, self.roles)
        for name in [*names, *self.roles.values()]:
            if name not in found.variables:
                offered = listed([*found, *file.nested])
                raise InputError(f"{title} has no variable {name!r}, only {offered}")
        for name in names:
            if found[name].dtype.kind not in "biuf":
                raise InputError(f"{title}: {name!r} holds {found[name].dtype}, not real numbers")
            if not found[name].size or not found[name].ndim:
                raise InputError(f"{title}: {name!r} holds no rows")
            if set(found[name].dims) != set(found[names[0]].dims):
                raise InputError(f"{title}: {listed(names)} do not share their dimensions")
        return names

    def open(self, file: Variables, memory: int | str | None) -> xr.Dataset:
        """One file's features and roles, on their stored dimensions under the first's names."""
        found, title, names = file.described, file.source.name, self._variables(file)
        own, first = found[names[0]].dims, self.found[self.names[0]].dims
        if len(own) != len(first) or (self.names[1:] and set(names) != set(self.names)):
            raise InputError(f"{self.file.source.name} and {title} do not hold the same arrays")
        renamed = {a: b for a, b in zip(own, first, strict=True) if _unnamed(a) and _unnamed(b)}
        dims = [dim for dim in own if renamed.get(dim, dim) in self.dims]
        width = prod(found.sizes[dim] for dim in dims)
        check_width(title, width * len(names), MAX_FEATURES)
        check_rows(f"{title}: {names[0]}", found[names[0]].size // width)
        for name in names:
            file.check_memory(name, memory)
        arrays = {name: file.lazy(name, dims, self.options) for name in names}
        features = arrays[names[0]]
        if "variable" in self.dims:
            features = xr.Dataset(arrays).to_dataarray("variable").transpose(..., "variable")
            if any(units := [str(array.attrs.get("units", "")) for array in arrays.values()]):
                features = features.assign_coords(units=("variable", units))
        data = features.expand_dims(self.steps).to_dataset(name="features")
        rows = {
            dim: n for dim, n in data["features"].sizes.items() if dim not in (*dims, *self.dims)
        }
        for role, name in self.roles.items():
            if not set(found[name].dims) <= set(rows):
                raise InputError(
                    f"--{role}: {name!r} is not on the dimensions {listed(list(rows))}", role
                )
            data[role] = file.role(name, role).variable.set_dims(rows)
        if self.ours and "selected" in found.variables:
            data.coords["selected"] = file.lazy("selected").variable
        finder = Finder(list(map(str, found.variables)))
        for name in filter(None, map(finder.named, self.cut.columns if self.cut else ())):
            if name not in data.coords:
                if not set(found[name].dims) <= set(rows):
                    raise select.off_the_rows(name)
                data[TESTED + name] = file.role(name, "label").variable.set_dims(rows)
        if self.ours:
            data.attrs = {key: found.attrs[key] for key in ABOUT if key in found.attrs}
        data = data.rename({old: new for old, new in renamed.items() if old != new})
        return data.squeeze(self.dropped, drop=True)

    def arrange(self, data: xr.Dataset) -> xr.Dataset:
        """The dimensions of the features as one, which is called "feature" and comes last."""
        about, dims = dict[str, Any](roles=self.roles), self.dims
        if not self.ours and not any(map(_unnamed, dims)):
            stored = [dim for dim in dims if dim != "variable"] or ["feature"]
            about["grid"] = {"var": self.names, "feature_dim": stored if stored[1:] else stored[0]}
            if stored != ["feature"]:
                about["grid_attrs"] = grid_attrs(self.found, [*self.names, *stored])
                about["notes"] = [f"the features are {listed(self.names)} along {listed(stored)}"]
        rows = [dim for dim in data["features"].dims if dim not in dims]
        plain = {dim: f"dim_{axis}" if rows[1:] else "sample" for axis, dim in enumerate(rows)}
        data = data.rename({dim: name for dim, name in plain.items() if _unnamed(dim)})
        if dims[1:]:
            check_width("the input", prod(data.sizes[dim] for dim in dims), MAX_FEATURES)
            axes = {dim: f"axis_{str(dim).split('_')[2]}" for dim in dims if _unnamed(dim)}
            data, dims = data.rename(axes), [axes.get(dim, dim) for dim in dims]
        data = data if dims == ["feature"] else stacked(data, dims)
        return data.transpose(..., "feature").assign_attrs(about)

    def select(self, data: xr.Dataset) -> xr.Dataset:
        """With the coordinate `selected`, while columns that are not clustered are still there."""
        if not self.cut:
            return data
        if varying := [name for name in self.cut.columns if name in self.dims]:
            raise select.off_the_rows(varying[0])
        tested = [str(name) for name in data if str(name).startswith(TESTED)]
        beside = {name.removeprefix(TESTED): data[name].variable for name in tested}
        stored = data.attrs.get("columns", {})
        beside |= {stored[role]: data[role].variable for role in self.roles if role in stored}
        names = _names(data) or stored.get("used") or list(map(str, range(data.sizes["feature"])))
        passed, text = select.selection(self.cut, data["features"], names, beside), self.cut.text
        if self.done:
            passed, text = passed & data["selected"].variable, f"({self.done}) and ({text})"
        return data.drop_vars(tested).assign_coords(selected=passed).assign_attrs(where=text)


def _channel_and_time(shape: tuple[int, ...], channels: int | None) -> tuple[int, int]:
    """The axes of series in a bare array. A model's number of `channels` tells them apart."""
    if channels is None:
        check_channels(shape, "--feature-dim 1,2; for a grid with time last, --feature-dim 2")
    elif channels not in shape[1:]:
        raise InputError(f"the result has {channels} channels, but the array has the shape {shape}")
    return (2, 1) if channels in (None, shape[2]) else (1, 2)


def _unnamed(dim: Hashable) -> bool:
    return str(dim).startswith(UNNAMED)


def _differs(first: xr.Dataset, other: xr.Dataset, name: Hashable) -> bool:
    return name in other.coords and not first[name].variable.identical(other[name].variable)


def _main(file: Variables, roles: dict[str, str]) -> list[str]:
    """The variable to cluster when none is named. Columns that share one dimension all are."""
    if "features" in (found := file.described):
        return ["features"]
    names = [str(name) for name in found if name not in roles.values() and found[name].ndim]
    wide = [name for name in names if found[name].ndim > 1]
    if len(wide) == 1 or (not wide and len({found[name].dims for name in names}) == 1):
        return wide or names
    raise InputError(
        f"{file.source.name} holds {listed([*names, *file.nested]) or 'no variables at its top'}; "
        "say with --var which to cluster"
    )


def _named(dims: list[Hashable], asked: str) -> Hashable:
    """A dimension by its name or its position."""
    if asked in dims:
        return asked
    if asked.removeprefix("-").isdecimal() and -len(dims) <= int(asked) < len(dims):
        return dims[int(asked)]
    raise InputError(
        f"--feature-dim: the data has only the dimensions {listed(dims)}", "feature_dim"
    )


def _names(data: xr.Dataset) -> list[str] | None:
    values = data["feature"].values
    return list(map(as_str, values)) if isinstance(values[0], str | bytes) else None


def _choose(data: xr.Dataset, options: ReadOptions, fitted: xr.Dataset | None) -> xr.Dataset:
    """Apply the column options, or a result's columns, to the feature dimension."""
    about = {key: data.attrs[key] for key in ABOUT if key in data.attrs}
    stored, roles = about.get("columns"), data.attrs["roles"]
    check_width("the input", data.sizes["feature"], MAX_FEATURES)
    for role in roles:
        # A role that the store already has is not looked for among its features again.
        given = getattr(options, role)
        same = given is None or bool(Finder([roles[role]]).named(given.rpartition("/")[2]))
        same |= given == roles[role]
        if same or (stored and Finder(stored["all"]).one(given, role) == stored.get(role)):
            options = options.but({"preset": None, role: None})
    if fitted and fitted.attrs.get("encoding") != about.get("encoding"):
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
        grid = Features.of_xarray(data["features"]) if "grid" in about and not named else None
        grid = grid if grid and grid.labels else None
        columns = match_columns(names, bool(named), kinds, options, fitted, grid)
    else:
        columns = choose_columns(names, kinds, options)
    at = {name: position for position, name in enumerate(names)}
    for role in ROLES:
        if role in columns:
            data[role] = sparse.column(data["features"], at[columns[role]])
    if columns["used"] != names:
        if not Features.of_xarray(data["features"]).labels:  # keep their places in the file
            data = data.assign_coords(feature=data["feature"])
        data = data.isel(feature=[at[name] for name in columns["used"]])
    if stored:
        left_out = stored["left_out"] | columns["left_out"]
        columns = stored | columns | {"all": stored["all"], "left_out": left_out}
    about["columns"] = roles | columns | {"named": bool(named)}
    return data.drop_attrs(deep=False).assign_attrs(about)
