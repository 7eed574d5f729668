"""One view of whatever is to be shown: a fitted estimator, a result, or predicted labels."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from shoalkit.errors import InputError
from shoalkit.results.migration import migrated
from shoalkit.results.summary import Summary
from shoalkit.words import number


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
        self.settings: dict[str, Any] = self.attrs.get("settings", {})
        # An estimator's dataset has no summary, but has the fitted values under the same names.
        values = self.attrs | {"n_features": source.sizes.get("feature")}
        self.summary = Summary.of(self.attrs["kind"], values | self.attrs.get("summary", {}))
        self.sizes = self["sizes"] if "sizes" in source else np.array(self.summary.sizes)
        self.k = len(self.sizes)
        self.item, self.cluster = self.summary.item, self.summary.cluster
        if self.item == "row" and "labels" in source and source["labels"].ndim > 1:
            self.item = "cell"

    def __contains__(self, name: str) -> bool:
        return name in self.data

    def __getitem__(self, name: str) -> np.ndarray:
        return self.variable(name).values

    def variable(self, name: str) -> xr.DataArray:
        if name not in self.data:
            raise Absent(f"this result has no {name!r} to plot")
        return self.data[name]

    @property
    def items(self) -> str:
        return f"{self.item.removesuffix('s')}s"

    @cached_property
    def names(self) -> list[str]:
        """The features' names. Those that have only a position are called columns."""
        names = self.data["feature"].values
        if names.dtype.kind == "M":
            return list(np.datetime_as_string(names, "auto"))
        dimension = self.attrs.get("grid", {}).get("feature_dim", "feature")
        prefix = "column" if dimension == "feature" else dimension
        return [str(name) if names.dtype.kind in "OUT" else f"{prefix} {name}" for name in names]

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
        return (self["centers"] - mean) / np.where(spread > 0, spread, np.inf)

    def rounded(self, value: float, feature: int) -> str:
        """A feature's value, with the digits that matter beside that feature's spread."""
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
