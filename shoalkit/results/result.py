"""One view of whatever is to be shown: a fitted estimator, a result, or predicted labels."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from shoalkit.errors import InputError
from shoalkit.features import SPATIAL_DIMS, Features
from shoalkit.results.migration import migrated
from shoalkit.results.regimes import holds_dates
from shoalkit.results.summary import Summary
from shoalkit.words import PLACE_DIGITS, as_text, number, plural, to_spacing

EASTWARD = ("lon", "longitude", "rlon", "x")
MIN_CURVE_POINTS = 4  # fewer read better as a table


class Absent(InputError):
    """The result holds nothing for this plot."""


class Result:
    """A result's arrays, by name, beside its summary."""

    def __init__(self, source: Any) -> None:
        if hasattr(source, "fit") and hasattr(source, "to_dataset"):
            labels, source = getattr(source, "labels_", None), source.to_dataset()
            if isinstance(labels, xr.DataArray):
                source = source.assign(labels=labels)
        if not isinstance(source, xr.Dataset) or not (
            "sizes" in source or "summary" in source.attrs
        ):
            raise InputError(
                "expected a fitted estimator or a result, as xarray.open_zarr opens it, "
                f"not this {type(source).__name__}"
            )
        self.data = migrated(source)
        self.attrs = self.data.attrs
        self._read: dict[str, np.ndarray] = {}
        self.settings: dict[str, Any] = self.attrs.get("settings", {})
        # An estimator's dataset has no summary, but has the fitted values under the same names.
        values = self.attrs | {"n_features": source.sizes.get("feature")}
        if "exemplars" in source:
            values["exemplars"] = [i if i >= 0 else None for i in self["exemplars"].tolist()]
        self.summary = Summary.of(self.attrs["kind"], values | self.attrs.get("summary", {}))
        self.sizes = self["sizes"] if "sizes" in source else np.array(self.summary.sizes)
        self.k = len(self.sizes)
        self.item, self.cluster = self.summary.item, self.summary.cluster
        if self.item == "row" and "labels" in source and source["labels"].ndim > 1:
            self.item = "cell"
        elif self.summary.frequency:
            self.item = "time step"

    def __contains__(self, name: str) -> bool:
        return name in self.data

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._read:
            self._read[name] = self.variable(name).values
        return self._read[name]

    def variable(self, name: str) -> xr.DataArray:
        if name not in self.data:
            raise Absent(f"this result has no {name!r} to plot")
        return self.data[name]

    @property
    def items(self) -> str:
        return plural(self.item)

    @cached_property
    def features(self) -> Features:
        return Features.of_xarray(self.variable("centers"))

    @cached_property
    def channels(self) -> list[str]:
        """The names of the channels of series, which follow each other; [""] for just one."""
        if self.attrs.get("n_channels", 1) == 1:
            return [""]
        names = self.features.by_channel()
        return [name if isinstance(name, str) else f"channel {name}" for name in names]

    @cached_property
    def coords(self) -> dict[str, np.ndarray]:
        """Each feature's place on the input's own dimensions; none for a table's columns."""
        if "centers" not in self or "shapes" in self:  # series have plots of their own
            return {}
        name = self.attrs.get("grid", {}).get("feature_dim", "feature")
        if (values := self.features.labels.get("feature")) is None:
            labels = self.features.labels  # a store may list these in any order
            order = ["variable", *np.atleast_1d(name).tolist(), *sorted(labels)]
            return {dim: labels[dim] for dim in order if dim in labels}
        if name == "feature" and holds_dates(xr.DataArray(values)):
            name = "time"
        return {} if name == "feature" else {name: values}

    @cached_property
    def map_dims(self) -> tuple[str, str] | None:
        """The features' northward and eastward dimensions, if they have both."""
        spatial = [name for name in self.coords if name.lower() in SPATIAL_DIMS]
        east = [name for name in spatial if name.lower() in EASTWARD]
        north = [name for name in spatial if name not in east]
        return (north[0], east[0]) if north and east else None

    @cached_property
    def curve_dim(self) -> str | None:
        """The longest ordered dimension of features that make no map."""
        lengths = {
            name: len(np.unique(values))
            for name, values in self.coords.items()
            if values.dtype.kind in "iufm" or holds_dates(xr.DataArray(values))
        }
        if self.map_dims or max(lengths.values(), default=0) < MIN_CURVE_POINTS:
            return None
        return max(lengths, key=lengths.__getitem__)

    @property
    def anomalies(self) -> bool:
        return bool(self.attrs.get("anomalies"))

    def name(self, feature: int | np.integer) -> str:
        """A feature's name or place. One that has only a position is called a column."""
        parts = []
        for dim, values in self._places.items():
            text = as_text(values[feature : feature + 1], PLACE_DIGITS)[0]
            parts.append(text if values.dtype.kind in "MOUT" else f"{dim} {text}")
        return ", ".join(parts)

    @cached_property
    def _places(self) -> dict[str, np.ndarray]:
        places = self.coords or {"column": self.data["feature"].values}
        return {dim: to_spacing(values) for dim, values in places.items()}

    @cached_property
    def field_spread(self) -> np.ndarray:
        """For each feature, the usual standard deviation of its variable."""
        variables = self.coords.get("variable", np.zeros(self.features.size))
        spread = pd.Series(self.moments[1]).groupby(variables).transform("mean").to_numpy()
        return np.where(spread > 0, spread, np.inf)

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's mean and standard deviation: over all rows, else over the centres."""
        if "feature_mean" in self:
            return self["feature_mean"], self["feature_std"]
        mean = np.average(self["centers"], axis=0, weights=self.sizes)
        return mean, np.sqrt(np.average((self["centers"] - mean) ** 2, axis=0, weights=self.sizes))

    @cached_property
    def deviations(self) -> np.ndarray:
        """The centres, in standard deviations from the mean of all rows."""
        mean, spread = self.moments
        return np.nan_to_num((self["centers"] - mean) / np.where(spread > 0, spread, np.inf))

    def rounded(self, value: float, feature: int) -> str:
        """A feature's value, with the digits that matter beside that feature's spread."""
        if np.isnan(value):
            return ""
        if not (spread := self.moments[1][feature]):
            return number(float(value))
        places = 2 - int(np.floor(np.log10(3 * spread)))
        if not -9 <= places <= 6:
            return f"{value:.4g}"
        return f"{round(float(value), places):z,.{max(places, 0)}f}"

    def largest(self, most: int, chosen: Sequence[int] | None = None) -> np.ndarray:
        """The clusters to show, in order of number: those chosen, or else the largest."""
        if chosen is None:
            return np.sort(np.argsort(-self.sizes, kind="stable")[:most])
        if not len(chosen) or not set(chosen) <= set(range(self.k)):
            raise InputError(f"clusters must be numbers from 0 to {self.k - 1}, not {chosen!r}")
        return np.array(chosen, int)

    def of_all(self, shown: np.ndarray) -> str:
        """An axis label that says how many clusters are shown, if not all."""
        return self.cluster + f" ({len(shown):,} of {self.k:,} shown)" * (len(shown) < self.k)
