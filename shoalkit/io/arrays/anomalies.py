"""Departures from a climatology: each place's mean over all times, a month or a day of the year.

A climatology has the dimension `PERIOD` in place of time. Its other dimensions, but for "feature",
start with `PREFIX`, so that a result can hold it beside labels for other rows.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from math import ceil, prod
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.optimization import cull

from shoalkit.budget import Budget
from shoalkit.errors import InputError
from shoalkit.features import Features
from shoalkit.io.arrays.join import COUNTED_TIME, TIME_DIM
from shoalkit.io.chunks import from_memory
from shoalkit.progress import stage
from shoalkit.results.regimes import holds_dates

PREFIX = "climatology_"
PERIOD = f"{PREFIX}period"
SERIES_STEP = 1000  # where a row has several series in time, each adds this to its periods
# Totals are made in runs of chunks. So that they weigh little beside the data, a run has at least
# this many times for each period.
MAX_RUNS, MIN_RUN_TIMES = 16, 48
BYTES_PER_MEAN = 20  # a sum and a count while it is learned, the mean, and a copy for the result
KEPT_SHARE = 0.6  # of the memory for data, as a fit would cache
UNCHECKED_BYTES = 2**28  # any process has this much


@dataclass
class Periods:
    """The dimension of time, and the period to which each of its steps belongs."""

    dim: Hashable
    keys: np.ndarray
    rule: str
    days_in_year: int

    @classmethod
    def of(cls, features: xr.DataArray, rule: str) -> Periods:
        time = _time(features)
        counted = COUNTED_TIME.fullmatch(str(time.attrs.get("units", "")))
        if time.isnull().any():
            raise InputError(f"--anomalies: {time.name!r} has missing values", "anomalies")
        if rule == "mean":
            keys = np.zeros(time.size, int)
        elif holds_dates(time):
            keys = getattr(time.dt, rule).values.astype(int)
        elif rule == "month" and counted and counted[1].lower() == "month":
            keys = (np.floor(time.values).astype(int) + int(counted[3] or 1) - 1) % 12 + 1
        else:
            raise InputError(
                f"--anomalies {rule} needs dates, but {time.name!r} has no units such as "
                "'days since 2000-01-01'",
                "anomalies",
            )
        if time.dims == ("feature",):
            # A label that only follows time, such as a forecast's start, parts no series.
            labels = pd.DataFrame(Features.of_xarray(features).labels)
            parting = labels.groupby(time.values, sort=False).nunique().max() > 1
            if parting.any():
                others = pd.MultiIndex.from_frame(labels.loc[:, parting])
                keys = keys + SERIES_STEP * others.factorize()[0]
        short = holds_dates(time) and time.dt.calendar == "360_day"
        return cls(time.dims[0], keys, rule, 360 if short else 365)


def _time(features: xr.DataArray) -> xr.DataArray:
    """A dimension's own dates, or else other dates along it, or a dimension named as time is."""
    lines = [coord for coord in features.coords.values() if coord.ndim == 1]
    own = [c for c in lines if c.name in features.dims or c.dims == ("feature",)]
    named = [c for c in own if COUNTED_TIME.match(str(c.attrs.get("units", "")))]
    named += [features[dim] for dim in features.dims if TIME_DIM.fullmatch(str(dim))]
    named += [c for c in own if TIME_DIM.fullmatch(str(c.name)) or c.attrs.get("axis") == "T"]
    others = sorted(lines, key=lambda coord: "time" not in (coord.name, *coord.dims))
    for coord in [*filter(holds_dates, own), *filter(holds_dates, others), *named]:
        return coord
    raise InputError("--anomalies needs a dimension of time, and the data has none", "anomalies")


def anomalies(
    features: xr.DataArray,
    rule: str,
    fitted: xr.DataArray | None,
    memory: Any = None,
    keep: bool = False,
) -> tuple[xr.DataArray, xr.DataArray]:
    """The features less their climatology, and that: the `fitted` one, or else one pass's.

    With `keep`, features that fit in memory are read once, and stay there for a fit.
    """
    periods = Periods.of(features, rule)
    dtype = np.result_type(features.dtype, np.float32)
    if keep := keep and features.size * dtype.itemsize <= KEPT_SHARE * Budget(memory).spare:
        with stage("Reading"):
            whole = np.empty(features.shape, dtype)
            da.store(da.asarray(features.data), whole, lock=False)
        features = features.copy(deep=False, data=from_memory(whole))
    climatology = None if fitted is None else _aligned(fitted, features, periods)
    if climatology is None:
        climatology = _learn(features, periods, memory)
    known = pd.Index(climatology[PERIOD].values)
    places = known.get_indexer(periods.keys)
    if rule == "dayofyear":  # the fit may have seen no leap year
        leap = (places < 0) & (periods.keys % SERIES_STEP == 366)
        places[leap] = known.get_indexer(periods.keys[leap] - 1)
    array, axis = features.data, features.dims.index(periods.dim)
    subtract = _Subtract(climatology.values, axis, places, periods, in_place=keep)
    if isinstance(array, da.Array):
        meta = np.empty((0,) * array.ndim, subtract.means.dtype)
        values = array.map_blocks(subtract, meta=meta, name=f"anomalies-{uuid4().hex}")
        values = values.persist() if keep else values
    else:
        values = subtract(array, [{"array-location": [(0, n) for n in array.shape]}])
    # A coordinate outlasts arithmetic, so a model will not subtract its climatology again.
    return features.copy(deep=False, data=values).assign_coords(anomalies=rule), climatology


def for_features(climatology: xr.DataArray, new: Features) -> xr.DataArray:
    """The climatology of these features. One that it lacks, and no model uses, gets any value."""
    if "feature" not in climatology.dims:
        return climatology
    own = Features.of_xarray(climatology)
    places = new.find(own)
    if (places < 0).all() and new.size != own.size:
        raise InputError(f"the data has {new.size:,} features, and the climatology {own.size:,}")
    in_place = (places < 0).all() or np.array_equal(places, np.arange(own.size))
    return climatology if in_place else climatology.isel(feature=places)


def _aligned(fitted: xr.DataArray, features: xr.DataArray, periods: Periods) -> Any:
    """A fit's climatology on the grid of new data; None for new series, which have their own."""
    if periods.rule == "dayofyear" and fitted.attrs["days_in_year"] != periods.days_in_year:
        raise InputError(
            f"the climatology has years of {fitted.attrs['days_in_year']} days, and the data's "
            f"calendar of {periods.days_in_year}"
        )
    dims, series = _other_dims(features, periods), periods.dim == "feature"
    problem = None if {PERIOD, *dims.values()} == set(fitted.dims) else "dimensions"
    for dim, name in {} if problem else dims.items():
        if dim == "feature":
            fitted = for_features(fitted, Features.of_xarray(features))
        elif dim in features.indexes and name in fitted.indexes:
            ours, theirs = (
                Features.of_columns(a.indexes[d]) for a, d in [(features, dim), (fitted, name)]
            )
            fitted = fitted.isel({name: (places := ours.find(theirs))})
            problem = repr(dim) if (places < 0).any() else problem
        elif series or fitted.sizes[name] != features.sizes[dim]:
            problem = repr(dim)
    if problem and not series:
        raise InputError(f"the data differs from the fitted climatology in its {problem}")
    return None if problem else fitted.transpose(PERIOD, *dims.values())


def _other_dims(features: xr.DataArray, periods: Periods) -> dict[Hashable, Hashable]:
    others = [dim for dim in features.dims if dim != periods.dim]
    return {dim: dim if dim == "feature" else f"{PREFIX}{dim}" for dim in others}


def _learn(features: xr.DataArray, periods: Periods, memory: Any) -> xr.DataArray:
    from shoalkit.waiting import guard

    keys, places = np.unique(periods.keys, return_inverse=True)
    if len(keys) == len(places):
        raise InputError(
            f"--anomalies {periods.rule}: no period occurs twice, so every anomaly would be 0",
            "anomalies",
        )
    array, axis = da.asarray(features.data), features.dims.index(periods.dim)
    shape = (len(keys), *np.delete(array.shape, axis))
    if (need := BYTES_PER_MEAN * prod(shape)) > UNCHECKED_BYTES:
        Budget(memory).check(need, "the climatology is held in memory", "raise --memory")
    means = np.empty(shape, np.result_type(array.dtype, np.float32))
    tiles = dict(_tiles(array, axis, places, len(keys), means.dtype))
    with stage("Climatology"):
        (found,) = guard(dask.delayed(list)(list(tiles.values())))
    for spans, tile in zip(tiles, found, strict=True):
        means[:, *(slice(*span) for span in spans)] = tile

    dims = _other_dims(features, periods)
    coords: Any = {new: features[d].values for d, new in dims.items() if d in features.indexes}
    coords |= Features.of_xarray(features).coords() if "feature" in dims else {}
    about = {"long_name": f"climatology by {periods.rule}", "days_in_year": periods.days_in_year}
    about |= {"units": features.attrs["units"]} if "units" in features.attrs else {}
    whole = xr.DataArray(means, coords | {PERIOD: keys}, [PERIOD, *dims.values()], attrs=about)
    seen = [not np.isnan(period).all() for period in means]  # --where may leave out whole periods
    return whole if all(seen) else whole[seen]


def _tiles(array: da.Array, axis: int, places: np.ndarray, count: int, dtype: Any) -> Iterator:
    """For each chunk of the other axes, its spans and its delayed means.

    Each task reads a run of chunks itself, one at a time. As tasks of their own, all chunks could
    be read before the first was added up.
    """
    graph, edges = dict(array.__dask_graph__()), [np.cumsum([0, *c]) for c in array.chunks]
    times, grid = edges.pop(axis), np.delete(array.numblocks, axis)
    runs = min(len(times) - 1, ceil(MAX_RUNS / prod(grid)), len(places) // count // MIN_RUN_TIMES)
    for index in np.ndindex(*grid):
        totals = []
        for run in np.array_split(np.arange(len(times) - 1), max(runs, 1)):
            keys = [(array.name, *index[:axis], i, *index[axis:]) for i in run.tolist()]
            readers = [partial(dask.get, cull(graph, [key])[0], key) for key in keys]
            steps = [places[times[i] : times[i + 1]] for i in run]
            work = partial(_totals, readers, steps, axis, count)
            totals.append(dask.delayed(work, name=f"climatology-{uuid4().hex}")())
        spans = tuple((int(at[i]), int(at[i + 1])) for at, i in zip(edges, index, strict=True))
        yield spans, dask.delayed(_means)(reduce(dask.delayed(_added), totals), dtype)


def _totals(readers: list[Any], steps: list[np.ndarray], axis: int, count: int) -> tuple:
    """Each period's sums and counts of the values that are not missing."""
    from shoalkit.kernels.prepare import add_by_period

    sums: Any = None
    for read, places in zip(readers, steps, strict=True):
        chunk = np.moveaxis(read(), axis, 0)
        if sums is None:
            sums, counts = (np.zeros((count, *chunk.shape[1:]), kind) for kind in ("f8", "i4"))
        rows = np.ascontiguousarray(chunk, np.result_type(chunk, np.float32)).reshape(
            len(chunk), -1
        )
        add_by_period(rows, places, sums.reshape(count, -1), counts.reshape(count, -1))
    return sums, counts


def _added(some: tuple, more: tuple) -> tuple:
    return some[0] + more[0], some[1] + more[1]


def _means(totals: tuple, dtype: Any) -> np.ndarray:
    if np.isinf(totals[0]).any():
        raise InputError("the data holds infinity; pass --na inf if it marks a missing value")
    with np.errstate(invalid="ignore"):
        return np.divide(
            totals[0], totals[1], out=np.empty(totals[0].shape, dtype), casting="unsafe"
        )


def _groups(places: np.ndarray) -> Iterator[tuple[int, Any]]:
    """Each period with its steps, as a slice where they are evenly spaced."""
    for place in np.unique(places).tolist():
        steps = np.flatnonzero(places == place)
        gaps = set(np.diff(steps).tolist()) or {1}
        yield place, slice(steps[0], steps[-1] + 1, gaps.pop()) if len(gaps) == 1 else steps


@dataclass
class _Subtract:
    means: Any
    axis: int
    places: np.ndarray  # of each time's period in `means`; -1 if it has none
    periods: Periods
    in_place: bool

    def __call__(self, chunk: np.ndarray, block_info: Any = None) -> np.ndarray:
        spans = [slice(*span) for span in block_info[0]["array-location"]]
        span = spans.pop(self.axis)
        out = chunk if self.in_place else np.empty(chunk.shape, self.means.dtype)
        source, target = (np.moveaxis(array, self.axis, 0) for array in (chunk, out))
        for place, times in _groups(self.places[span]):
            if place < 0:
                self._refuse_values(source[times], self.periods.keys[span][times])
                target[times] = np.nan
            elif isinstance(times, slice):
                np.subtract(source[times], self.means[place, *spans], out=target[times])
            else:
                target[times] = source[times] - self.means[place, *spans]
        return out

    def _refuse_values(self, values: np.ndarray, keys: np.ndarray) -> None:
        if (present := ~np.isnan(values).reshape(len(keys), -1).all(axis=1)).any():
            period = f"{self.periods.rule} {keys[present][0] % SERIES_STEP}"
            raise InputError(f"the fit saw no data in {period}, so it has no climatology for it")
