"""What a model keeps of how its data was read, to read more alike and to restore its grid."""

import warnings
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from shoalkit.errors import InputError
from shoalkit.features import Features, default_feature_dim
from shoalkit.missing.decoder import without_coding
from shoalkit.missing.objects import decoded

# The attributes of opened data that a result keeps.
KEPT = ("source", "columns", "marks", "encoding", "grid", "grid_attrs")
KEPT_STEPS = ("where", "anomalies", "area_weights")
CENTERS = "centers_"  # with a variable's name, its centres on their own dimensions
# Attributes that name other variables, or describe values that centres do not have.
NOT_INHERITED = (
    *("bounds", "coordinates", "grid_mapping", "cell_measures", "cell_methods"),
    *("ancillary_variables", "formula_terms", "climatology", "actual_range"),
)


@dataclass
class Origin:
    """How some data was read.

    `open_data` puts it in `features.encoding["origin"]`, and a fit copies it to the estimator.
    """

    attrs: dict[str, Any] = field(default_factory=dict)
    climatology: xr.DataArray | None = None
    # The grid mapping, and coordinates such as lat(y, x) that the features' dimensions carried.
    coords: dict[Any, xr.Variable] = field(default_factory=dict)

    @classmethod
    def of_data(cls, X: xr.Dataset | xr.DataArray, feature_dim: Any, features: Features) -> Self:
        """For data that is being fitted, whether `open_data` or the user opened it."""
        array = X["features"] if isinstance(X, xr.Dataset) and "features" in X else X
        if (self := array.encoding.get("origin")) is not None:
            attrs, climatology = dict(self.attrs), self.climatology
            if not _same_columns(attrs, features):  # the user has chosen among them since
                attrs = {k: v for k, v in attrs.items() if k not in ("columns", "encoding")}
            if climatology is not None:
                from shoalkit.io.arrays.anomalies import for_features

                climatology = for_features(climatology, features)
            return cls(attrs, climatology, self.coords)
        attrs = {"anomalies": str(X["anomalies"].values)} if "anomalies" in X.coords else {}
        if isinstance(array, xr.DataArray):
            feature_dim = feature_dim or default_feature_dim(array.dims)
            array = array.to_dataset(name="values" if array.name is None else array.name)
        dims = list(feature_dim) if isinstance(feature_dim, list | tuple) else [feature_dim]
        if "feature" in dims or not set(dims) <= set(array.dims):
            return cls(attrs)
        if any(array.indexes[dim].nlevels > 1 for dim in dims if dim in array.indexes):
            return cls(attrs)
        names = [name for name in array if set(dims) <= set(array[name].dims)]
        grid = {"var": list(map(str, names)), "feature_dim": dims if dims[1:] else dims[0]}
        about = {"grid": grid, "grid_attrs": grid_attrs(array, [*names, *dims])}
        return cls(attrs | about, None, grid_coords(array, dims))

    @classmethod
    def of_store(cls, stored: xr.Dataset) -> Self:
        """From a result, or from a store of data."""
        attrs = {key: stored.attrs[key] for key in (*KEPT, *KEPT_STEPS) if key in stored.attrs}
        self = cls(attrs, stored["climatology"].compute() if "climatology" in stored else None)
        self.coords = grid_coords(stored, self.dims)
        return self

    @property
    def dims(self) -> list[str]:
        return np.atleast_1d(self.attrs.get("grid", {}).get("feature_dim", [])).tolist()

    def attached(self, data: xr.Dataset) -> xr.Dataset:
        """The data, with this origin and the data's attributes in its features' `encoding`."""
        attrs = {key: data.attrs[key] for key in (*KEPT, *KEPT_STEPS) if key in data.attrs}
        data.variables["features"].encoding = {"origin": replace(self, attrs=attrs)}
        return data

    def added_to(self, result: xr.Dataset, features: Features) -> xr.Dataset:
        """An estimator's result with the attributes, the climatology and centres on the grid."""
        result = result.assign_attrs(self.attrs | result.attrs)
        if self.climatology is not None:
            result = with_climatology(result, self.climatology)
        if self.dims in ([], ["feature"]) or set(self.dims) & {*result.variables, *result.dims}:
            return result
        return result.assign(self._centers(result["centers"].values, features))

    def _centers(self, centers: np.ndarray, features: Features) -> xr.Dataset:
        names, about = self.attrs["grid"]["var"], self.attrs.get("grid_attrs", {})
        labels = {"variable": np.zeros(features.size)} | features.labels
        if not self.dims[1:] and self.dims[0] not in labels:
            labels[self.dims[0]] = labels.get("feature", np.arange(features.size))
        if centers.shape[1:] != (features.size,) or not set(self.dims) <= set(labels):
            return xr.Dataset()
        codes, axes = zip(*(_axis(labels[dim]) for dim in ("variable", *self.dims)), strict=True)
        if len(axes[0]) > 1 or "variable" in features.labels:
            names = axes[0].tolist()
        shape = list(map(len, axes))
        if prod(shape) < features.size:  # a coordinate repeats a value
            return xr.Dataset()
        values = np.full((len(centers), *shape), np.nan, centers.dtype)
        values[:, *codes] = centers
        coords = {d: (d, axis, about.get(d)) for d, axis in zip(self.dims, axes[1:], strict=True)}
        sizes = dict(zip(self.dims, shape[1:], strict=True))
        coords |= {n: c for n, c in self.coords.items() if c.sizes.items() <= sizes.items()}
        maps = {}
        for i, name in enumerate(names[: shape[0]]):
            attrs = dict(about.get(name, {}))
            title = attrs.get("long_name", name)
            if "anomalies" in self.attrs:  # CF's standard name is that of the full value
                title = f"{title} anomaly"
                attrs.pop("standard_name", None)
            attrs["long_name"] = f"{title} at each cluster's centre"
            maps[CENTERS + name.replace("/", "_")] = ("cluster", *self.dims), values[:, i], attrs
        return xr.Dataset(maps, coords)

    def replay(self, X: Any) -> Any:
        """New data after the steps that `open_data` took for the fit, as far as it allows."""
        if isinstance(X, xr.Dataset | xr.DataArray):
            return self._replay_grid(X)
        is_frame = hasattr(X, "iloc")
        if "where" in self.attrs and not is_frame and hasattr(X, "to_pandas"):
            X, is_frame = X.to_pandas(), True
        if "anomalies" in self.attrs:
            _warn("the model was fitted on anomalies, and takes data without dates to be such")
        if "encoding" not in self.attrs and "where" not in self.attrs:
            return X
        from shoalkit.io.tables.frames import FrameEncoder, selected_rows

        encode: Any = FrameEncoder(self.attrs["encoding"]) if "encoding" in self.attrs else None
        if cut := self._cut([str(name) for name in X.columns] if is_frame else []):
            return selected_rows(X, cut, encode)
        return encode(X) if encode else X

    def _replay_grid(self, X: Any) -> Any:
        array = X["features"] if isinstance(X, xr.Dataset) and "features" in X else X
        cuts = "where" in self.attrs and "selected" not in X.coords
        cuts &= "origin" not in array.encoding  # `open_data` has applied the user's own cut
        subtracts = "anomalies" in self.attrs and "anomalies" not in X.coords
        names = self.attrs.get("grid", {}).get("var", [])
        if isinstance(array, xr.Dataset) and names and set(names) <= set(array):
            array = array[names if names[1:] else names[0]]
        if not (cuts or subtracts):
            return array
        from shoalkit.io.arrays import anomalies, select

        array, X = self._arranged(decoded(array)), decoded(X)
        if cuts:
            beside = {str(n): X[n].variable for n in (X if isinstance(X, xr.Dataset) else ())}
            columns = Features.of_xarray(array).names or []
            if cut := self._cut([*columns, *beside, *map(str, array.coords)]):
                selected = select.selection(cut, array, columns, beside)
                array = array.where(selected).assign_coords(selected=selected)
        if subtracts and self.climatology is None:
            raise InputError(
                "the model was fitted on anomalies that had been changed since `open_data`, so it "
                "has no climatology; give it data that was opened and changed in the same way"
            )
        if subtracts:
            array = anomalies.anomalies(array, self.attrs["anomalies"], self.climatology)[0]
        return array

    def _arranged(self, X: Any) -> xr.DataArray:
        """With one dimension "feature", as `open_data` gives it."""
        dims = [dim for dim in self.dims if dim in X.dims]
        if isinstance(X, xr.Dataset):
            units = [str(array.attrs.get("units", "")) for array in X.values()]
            X = X.to_dataarray("variable").assign_coords(units=("variable", units))
            dims = ["variable", *dims]
        if "feature" not in X.dims:
            X = stacked(X, dims or [X.dims[-1]])
        return X.transpose(..., "feature")

    def _cut(self, names: list[str]) -> Any:
        if "where" not in self.attrs:
            return None
        from shoalkit.io.where import Cut

        try:
            return Cut(self.attrs["where"]).among(names)
        except InputError:
            _warn(f"the data lacks columns of the cut {self.attrs['where']!r}, so no row fails it")
            return None


def stacked(data: Any, dims: list[Any]) -> Any:
    """A Dataset or DataArray with these dimensions as one, called "feature"."""
    if not dims[1:]:
        return data.rename({dims[0]: "feature"})
    # Only the dimensions' own coordinates say which feature is which.
    others = [n for n in data.coords if set(data[n].dims) & set(dims) and n not in dims]
    data = data.drop_vars([name for name in others if name not in ("units", "area_weight")])
    data = data.assign_coords({dim: data[dim] for dim in dims})
    return data.stack(feature=dims, create_index=False)


def with_climatology(dataset: xr.Dataset, climatology: xr.DataArray) -> xr.Dataset:
    own = {dim: climatology[dim].variable for dim in climatology.indexes if dim != "feature"}
    return dataset.assign(climatology=climatology.variable).assign_coords(own)


def grid_attrs(data: xr.Dataset, names: list[Any]) -> dict[str, dict[str, Any]]:
    """The attributes of these variables that are single texts or numbers, as JSON holds them."""
    return {str(name): _plain(data[name].attrs) for name in names if name in data.variables}


def grid_coords(data: xr.Dataset, dims: list[Any]) -> dict[Any, xr.Variable]:
    """The grid mapping, and the coordinates on `dims` that are not those dimensions' own."""
    found = {}
    for name, variable in data.variables.items():
        on_grid = name in data.coords and variable.ndim and set(variable.dims) <= set(dims)
        if is_grid_mapping(variable):
            found[name] = xr.Variable((), np.int32(0), without_coding(variable.attrs))
        elif on_grid and name not in dims and "feature" not in dims and name != "area_weight":
            found[name] = xr.Variable(variable.dims, variable.values, _plain(variable.attrs))
    return found


def is_grid_mapping(variable: xr.Variable) -> bool:
    return not variable.ndim and not {"grid_mapping_name", "crs_wkt"}.isdisjoint(variable.attrs)


def _plain(attrs: Any) -> dict[str, Any]:
    kept = {str(k): v for k, v in without_coding(attrs).items() if k not in NOT_INHERITED}
    kept = {k: v.item() if isinstance(v, np.number) else v for k, v in kept.items() if k[0] != "_"}
    return {k: v for k, v in kept.items() if type(v) in (str, int, float) and v == v}


def _axis(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each label's place on its axis, and that axis."""
    codes, axis = pd.factorize(labels, use_na_sentinel=False)
    return codes, np.asarray(axis)


def _same_columns(attrs: dict[str, Any], features: Features) -> bool:
    if "encoding" in attrs:
        from shoalkit.io.tables.encode import feature_names

        return feature_names(attrs["encoding"]) == features.names
    used = attrs["columns"]["used"]
    return used == features.names if features.names else len(used) == features.size


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=6)
