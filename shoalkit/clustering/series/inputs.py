"""What is particular to series as input: lists of them, and times that move on between batches."""

from typing import Any

import numpy as np

from shoalkit.clustering.series.gaps import stretched
from shoalkit.errors import InputError
from shoalkit.features import Features


def is_list(X: Any) -> bool:
    pandas_column = getattr(X, "ndim", 0) == 1 and getattr(X, "dtype", None) == np.dtype("O")
    listed = isinstance(X, list | tuple) or pandas_column
    return listed and len(X) > 0 and all(hasattr(series, "__len__") for series in X)


def list_as_cube(X: Any, length: int | None, ragged: bool, missing: str) -> np.ndarray:
    """As (series, time, channel), each series stretched to `length`, or to that of the longest.

    Masked values are gaps.
    """
    lines = [_channels_of(series, i) for i, series in enumerate(X)]
    cube = np.full((len(X), len(lines[0]), length or max(map(len, X))), np.nan)
    for i, channels in enumerate(lines):
        if len(channels) != cube.shape[1]:
            counts = f"{len(channels)} channel(s), but the first has {cube.shape[1]}"
            raise InputError(f"series {i:,} has {counts}; each is read as (time, channel)")
        if not (known := np.isfinite(channels)).all():
            if (bad := ~known if missing == "error" else np.isinf(channels)).any():
                channel, at = np.argwhere(bad)[0]
                what = "a missing value (NaN)" if np.isnan(channels[channel, at]) else "infinity"
                raise InputError(f"row {i:,} (from 0), column {at} holds {what}")
            if ragged and known.any():
                channels = _known_span(channels, known)
        if channels.size:
            cube[i] = stretched(channels, cube.shape[2])
    return cube.transpose(0, 2, 1)


def _channels_of(series: Any, number: int) -> np.ndarray:
    try:
        values: np.ndarray = np.ma.filled(np.ma.asarray(series, float), np.nan)
        return values.T if values.ndim == 2 else values.reshape(1, len(values))
    except (TypeError, ValueError) as error:
        raise InputError(f"series {number:,} is not a list of numbers: {error}") from None


def _known_span(channels: np.ndarray, known: np.ndarray) -> np.ndarray:
    """From the first known time to the last, with the gaps between interpolated."""
    times = np.flatnonzero(known.any(axis=0))
    span = np.arange(times[0], times[-1] + 1)
    filled = np.full((len(channels), len(span)), np.nan)
    for c in np.flatnonzero(known.any(axis=1)):
        filled[c] = np.interp(span, np.flatnonzero(known[c]), channels[c, known[c]])
    return filled


def locate_times(fitted: Features, new: Features, ragged: bool) -> np.ndarray | None:
    """Where new series have each fitted time: -1 for one that they lack, None to go by position.

    Unlike other features, times may all be new, as tomorrow's are.
    """
    found = fitted.find(new)
    shared = found[found >= 0]
    if len(shared) == fitted.size and not (new.numbered or (ragged and not new.names)):
        return found
    if len(shared) == new.size and not (new.numbered or fitted.numbered or ragged):
        return found
    if new.numbered:
        return None
    ours, theirs = _time_order(fitted), _time_order(new)
    if theirs is not None and ours is not None and fitted.size == new.size:
        return theirs[np.argsort(ours)]
    if theirs is not None and (ours is None or np.array_equal(ours, np.arange(fitted.size))):
        return theirs if ours is not None else None
    if (np.diff(shared) < 0).any():
        raise fitted.mismatch(new, found)
    return None


def _time_order(features: Features) -> np.ndarray | None:
    """The positions from the first time to the last, if the labels are numbers or times."""
    if len(features.labels) != 1 or features.names:
        return None
    return np.argsort(next(iter(features.labels.values())), kind="stable")
