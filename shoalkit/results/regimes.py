"""How often, and for how long at a time, a sequence of maps stays in each cluster."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

MAX_STEP_RATIO = 1.5  # to the median step; months differ by a tenth, and a lost step doubles it
# The usual length in days of each name for a step. Calendars' months and years vary by a tenth.
STEPS = {"hour": 1 / 24, "day": 1, "week": 7, "month": 30.4, "season": 91.3, "year": 365}


def holds_dates(coordinate: xr.DataArray) -> bool:
    """Whether it holds dates, on any calendar."""
    return coordinate.dtype.kind == "M" or (
        coordinate.dtype == object and hasattr(coordinate.values.flat[0], "calendar")
    )


def time_dim(labels: xr.DataArray) -> Hashable | None:
    found = (d for d in labels.dims if str(d).lower() == "time" or holds_dates(labels[d]))
    return next(found, None)


def elapsed(time: xr.DataArray) -> np.ndarray:
    """Dates as days from the first; numbers as they are."""
    if holds_dates(time):
        return np.asarray(pd.to_timedelta(time.values - time.values[0]) / pd.Timedelta(days=1))
    return time.values.astype(float) if time.dtype.kind in "iufm" else np.arange(float(time.size))


def regimes(labels: xr.DataArray, k: int) -> tuple[xr.Dataset, str] | None:
    """`frequency` and `persistence`, and a name for the time step; None without a time dimension.

    A spell ends at a change of cluster, a row labelled -1, or a gap in time such as the months
    between two winters. Other dimensions, such as an ensemble's members, have their own spells.
    """
    if (dim := time_dim(labels)) is None or labels.sizes[dim] < 2:
        return None
    times = elapsed(labels[dim])
    order = np.argsort(times, kind="stable")
    series, steps = labels.transpose(..., dim).values[..., order], np.diff(times[order])
    step, starts = np.median(steps), np.ones(series.shape, bool)
    starts[..., 1:] = (np.diff(series) != 0) | (steps > MAX_STEP_RATIO * step)
    rows, spells = (np.bincount(v[v >= 0], minlength=k) for v in (series, series[starts]))
    found = {
        "frequency": ("cluster", rows / max(int(rows.sum()), 1)),
        "persistence": ("cluster", rows / np.where(spells, spells, np.nan)),
    }
    names = (name for name, days in STEPS.items() if abs(step / days - 1) < 0.1)
    return xr.Dataset(found), next(names, "step") if holds_dates(labels[dim]) else "step"
