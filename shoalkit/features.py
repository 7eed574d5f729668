"""What the columns of the data are, and where new data keeps each of them."""

import re
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from shoalkit.errors import InputError
from shoalkit.words import as_str, first_few

SPATIAL_DIMS = ("x", "y", "lat", "lon", "latitude", "longitude", "rlat", "rlon")
CHANNEL_DIMS = ("variable", "channel", "channels")  # of series
CALENDAR_DIMS = ("year", "month", "week", "day", "date", "time")
# In a result, lat(feature) is called feature_lat, which leaves "lat" to the maps of the centres.
FLAT = "feature_"
# Two coordinates are one if they differ by float32 rounding, and by little of the grid's spacing.
MAX_RELATIVE_GAP, MAX_SPACING_SHARE = 1e-6, 0.01


@dataclass(frozen=True)
class Features:
    """Names, or coordinates on one or more dimensions, with units.

    `labels` has an array of `size` values for each coordinate. It is empty if the columns are
    known by position alone, and names or a single coordinate are under the key "feature".
    """

    size: int
    labels: dict[str, np.ndarray] = field(default_factory=dict)
    units: np.ndarray | None = None  # of each feature's values; "" where unknown
    numbered: bool = True  # whether there are no labels, or just a table's 0, 1, 2...
    separate: bool = False  # whether they are different quantities, whatever their labels say
    weights: np.ndarray | None = None  # in the squared distance, from the coordinate `area_weight`

    @classmethod
    def of_columns(cls, columns: Iterable[Any]) -> Self:
        """From names, or a pandas index with any number of levels."""
        import pandas as pd

        index = columns if isinstance(columns, pd.Index) else pd.Index(list(columns))
        if index.nlevels == 1:
            values = _plain(index)
            numbered = values.dtype.kind in "iu" and np.array_equal(values, range(len(values)))
            return cls(len(index), {"feature": values}, None, numbered)
        names = [f"level_{i}" if name is None else str(name) for i, name in enumerate(index.names)]
        levels = {name: _plain(index.get_level_values(i)) for i, name in enumerate(names)}
        return cls(len(index), levels, None, False)

    @classmethod
    def of_xarray(cls, data: Any, dim: Hashable = "feature") -> Self:
        """From the coordinates along `dim` of a DataArray, or of a result."""
        size, along = data.sizes[dim], {n: c for n, c in data.coords.items() if c.dims == (dim,)}
        units = along.pop("units").values if "units" in along else data.attrs.get("units")
        units = None if units is None else np.broadcast_to(_text(np.atleast_1d(units)), size)
        separate = data.attrs.get("separate_quantities", False)
        weights = along.pop("area_weight").values if "area_weight" in along else None
        if dim not in data.indexes:
            labels = {str(n).removeprefix(FLAT): _plain(c.to_index()) for n, c in along.items()}
            return cls(size, labels, units, not labels, separate, weights)
        columns = cls.of_columns(data.indexes[dim])
        # On a grid's own dimension, 0, 1, 2... are hours or levels like any other.
        table = dim == "feature" or hasattr(data.indexes[dim], "step")
        return cls(size, columns.labels, units, columns.numbered and table, separate, weights)

    def coords(self) -> dict[str, Any]:
        """The coordinates from which `of_xarray` gives these features back."""
        units = {} if self.units is None else {"units": self.units}
        labels = {n if n == "feature" else FLAT + n: values for n, values in self.labels.items()}
        return {name: ("feature", values) for name, values in (labels | units).items()}

    @property
    def names(self) -> list[str] | None:
        values = self.labels.get("feature")
        named = values is not None and values.dtype == object and isinstance(values[0], str)
        return values.tolist() if values is not None and named else None

    @property
    def named_quantities(self) -> bool:
        """Whether the features are different things, not one thing at several places or times."""
        names: Any = self.names or self.labels.get("variable", np.empty(0))
        # A header such as 0.5, 2024-01-31 or t17 is a coordinate written as text.
        return self.separate or len({re.sub(r"[-+\d.:\s]", "", str(name)) for name in names}) > 1

    def take(self, places: np.ndarray) -> Self:
        labels = {name: values[places] for name, values in self.labels.items()}
        units = None if self.units is None else self.units[places]
        return type(self)(len(places), labels, units, not labels)

    def by_channel(self) -> dict[Any, np.ndarray]:
        """For series: the places of each channel's features, by its label; {} for one channel."""
        import pandas as pd

        if (key := self._channel_key()) is None:
            return {}
        codes, names = pd.factorize(self.labels[key])
        return {name: np.flatnonzero(codes == i) for i, name in enumerate(names.tolist())}

    def times(self) -> Self:
        """For series: the features of one channel."""
        if not (channels := self.by_channel()):
            return self
        (times,) = (values for name, values in self.labels.items() if name != self._channel_key())
        return self.of_columns(times[next(iter(channels.values()))])

    def _channel_key(self) -> str | None:
        """Of two coordinates, the one for channels: by its name, or else the outer one."""
        labels = self.labels
        if len(labels) != 2 or all(name.lower() in SPATIAL_DIMS for name in labels):
            return None
        changes = {name: np.count_nonzero(v[1:] != v[:-1]) for name, v in labels.items()}
        key = min(labels, key=lambda name: (name.lower() not in CHANNEL_DIMS, changes[name]))
        if key.lower() in CALENDAR_DIMS or labels[key].dtype.kind in "mM":
            return None  # days and their hours are one long series
        sizes = [len(set(values.tolist())) for values in labels.values()]
        # Two coordinates along one dimension, such as a date and its month, are no channels.
        return key if sizes[0] * sizes[1] == self.size and min(sizes) > 1 else None

    def title(self, index: int) -> str:
        if self.numbered:
            return str(index)
        if names := self.names:
            return repr(names[index])
        parts = {name: _text(values[index : index + 1])[0] for name, values in self.labels.items()}
        return parts.get("feature") or f"({', '.join(map('='.join, parts.items()))})"

    def positions(self, new: Self) -> np.ndarray | None:
        """Where `new` has each of these features, or None if position is all there is to go by.

        Features that only `new` has are ignored. Those that it lacks, or has in other units, are
        refused.
        """
        found = self.find(new)
        if (found < 0).any():
            if not (self.numbered or new.numbered):
                raise self.mismatch(new, found)
            found = np.arange(self.size)
        elif self.numbered and new.size != self.size:
            return None
        if self.units is not None and new.units is not None and found.max() < new.size:
            for i, (ours, theirs) in enumerate(zip(self.units, new.units[found], strict=True)):
                if ours and theirs and _spelling(ours) != _spelling(theirs):
                    raise InputError(
                        f"feature {self.title(i)} was fitted in the units {ours!r}, but the data "
                        f"has it in {theirs!r}; convert it, or correct its `units` attribute"
                    )
        in_place = np.array_equal(found, np.arange(self.size))
        return None if in_place and (new.size == self.size or new.numbered) else found

    def find(self, new: Self) -> np.ndarray:
        """Where `new` has each of these features, by their labels; -1 for one that it lacks."""
        import pandas as pd

        if len(self.labels) == len(new.labels) == 1:  # the dimension's name does not matter
            pairs = list(zip(self.labels.values(), new.labels.values(), strict=True))
        elif self.labels and self.labels.keys() == new.labels.keys():
            pairs = [(values, new.labels[name]) for name, values in self.labels.items()]
        else:
            return np.full(self.size, -1)
        if all(a.dtype == b.dtype and np.array_equal(a, b) for a, b in pairs):
            return np.arange(self.size)
        codes = zip(*(_codes(*pair) for pair in pairs), strict=True)
        ours, theirs = (pd.MultiIndex.from_arrays(side) for side in codes)
        repeated = theirs.duplicated(keep=False)
        if (twice := ours.isin(theirs[repeated]) | (ours.duplicated() & ours.isin(theirs))).any():
            title = self.title(int(twice.argmax()))
            raise InputError(f"feature {title} occurs twice, so the columns cannot be matched")
        return np.append(np.flatnonzero(~repeated), -1)[theirs[~repeated].get_indexer(ours)]

    def mismatch(self, new: Self, found: np.ndarray) -> InputError:
        def some(features: Self, places: np.ndarray) -> str:
            titles = [features.title(i) for i in places[:5].tolist()]
            return first_few([*titles, *places[5:]], 5, str)

        noun = "columns" if self.names else "features"
        message = f"the data lacks {noun} that the model was fitted on: "
        message += some(self, np.flatnonzero(found < 0))
        if len(others := np.setdiff1d(np.arange(new.size), found)):
            message += f". It has {some(new, others)} instead"
            message += "; if those stand for the same things, give them the fitted labels"
        return InputError(message)


def default_feature_dim(dims: Sequence[Hashable]) -> Hashable | None:
    """The dimension "feature" or the last; None where that is one axis of a map."""
    if "feature" in dims:
        return "feature"
    return None if len(dims) > 2 and str(dims[-1]).lower() in SPATIAL_DIMS else dims[-1]


def time_dim(dims: Sequence[Hashable]) -> Hashable | None:
    """For variables that are channels: "time", or else the last dimension unless it is a map's."""
    if len(dims) < 2:
        return None
    return "time" if "time" in dims else None if str(dims[-1]).lower() in SPATIAL_DIMS else dims[-1]


def series_dims(dims: Sequence[Hashable], time: Hashable | None) -> list[Hashable] | None:
    """The dimensions of channels and of time, if the former is there by its name."""
    named = [dim for dim in dims if str(dim).lower() in CHANNEL_DIMS and dim != time]
    if len(dims) < 3 or not named or "feature" in dims:
        return None
    others = [dim for dim in dims if dim != named[0]]
    return [named[0], time or ("time" if "time" in others else others[-1])]


def check_channels(shape: tuple[int, ...], remedy: str) -> None:
    """Refuse an array of series whose axes seem to be in another order."""
    if shape[2] > shape[1]:
        raise InputError(
            f"an array is read as (series, time, channel), and {shape} would have more channels "
            f"than times. For (series, channel, time), give {remedy}"
        )


def _plain(index: Any) -> np.ndarray:
    """Labels as numbers, times or text, which a store can hold."""
    if getattr(index, "tz", None):
        index = index.tz_convert(None)
    values = np.asarray(index.infer_objects() if index.dtype == object else index)
    if values.dtype.kind in "iufmM" or not len(values) or hasattr(values[0], "calendar"):
        return values
    return _text(values)


def _text(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "M":
        values = np.datetime_as_string(values, "auto")
    return np.array(list(map(as_str, values)), object)


def _spelling(units: str) -> str:
    """Files write one unit as "m s**-1", "m s-1" or "m.s^-1"."""
    return units.translate(str.maketrans("", "", " *^._"))


def _codes(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Integers for the labels of both sides, equal where the labels mean the same."""
    import pandas as pd

    with suppress(ValueError, TypeError):  # a table's header has numbers and dates as text
        if ours.dtype == object and theirs.dtype != object:
            ours = ours.astype(float if theirs.dtype.kind in "iuf" else theirs.dtype)
        elif theirs.dtype == object and ours.dtype != object:
            theirs = theirs.astype(float if ours.dtype.kind in "iuf" else ours.dtype)
    kinds = {ours.dtype.kind, theirs.dtype.kind}
    if "f" in kinds and kinds <= set("iuf"):
        grid = np.unique(ours).astype(float)
        spacing = np.diff(grid).min(initial=np.inf)
        gap = min(MAX_RELATIVE_GAP * np.abs(grid).max(), MAX_SPACING_SHARE * spacing)
        nearest = grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, theirs)]
        theirs = np.where(np.abs(nearest - theirs) <= gap, nearest, theirs)
    elif not (kinds <= set("iu") or kinds in ({"m"}, {"M"})):
        ours, theirs = _text(ours), _text(theirs)
    codes = pd.factorize(np.concatenate([ours, theirs]), use_na_sentinel=False)[0]
    return codes[: len(ours)], codes[len(ours) :]
