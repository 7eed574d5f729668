"""Series with several channels. A row holds the channels one after the other."""

from typing import Any

import numpy as np

from shoalkit.clustering.series.inputs import locate_times
from shoalkit.errors import InputError
from shoalkit.features import Features, check_channels, series_dims, time_dim
from shoalkit.words import first_few


def feature_dims(X: Any, feature_dim: Any) -> Any:
    """`feature_dim` for an xarray object, completed with what its channels and time are called."""
    if isinstance(feature_dim, list | tuple):
        return feature_dim
    if hasattr(X, "ndim"):
        return series_dims(X.dims, feature_dim) or feature_dim
    if feature_dim is None and "features" not in X and len(X.data_vars) > 1:
        return time_dim(max((variable.dims for variable in X.data_vars.values()), key=len))
    return feature_dim


def channel_order(features: Features) -> np.ndarray | None:
    """The places that put each channel's times together; None if they are so already."""
    return _unless_in_place(list(features.by_channel().values()), features.size)


def locate_channels(fitted: Features, new: Features, ragged: bool) -> np.ndarray | None:
    """Where new series have each fitted channel and time, as `locate_times` gives it."""
    if new.size == fitted.size and len(new.labels) == 2 and (found := fitted.find(new)).min() >= 0:
        return _unless_in_place([found], new.size)
    ours, theirs = fitted.by_channel(), new.by_channel()
    if not (ours or theirs):
        return locate_times(fitted, new, ragged)
    if ours and new.numbered and new.size == fitted.size:  # such as the model's own centres
        return None
    if ours and theirs and all(isinstance(name, str) for name in (*ours, *theirs)):
        if absent := [name for name in ours if name not in theirs]:
            raise InputError(
                f"the data lacks channels that the model was fitted on: "
                f"{first_few(absent, 5, repr)}. It has {first_few(list(theirs), 5, repr)}"
            )
        theirs = {name: theirs[name] for name in ours}
    elif len(ours) != len(theirs):
        raise InputError(
            f"the model was fitted on series with {max(len(ours), 1)} channel(s), "
            f"but these have {max(len(theirs), 1)}"
        )
    elif ours.keys() == theirs.keys():
        theirs = {name: theirs[name] for name in ours}
    times = locate_times(fitted.times(), new.times(), ragged)
    parts = list(theirs.values())
    if times is not None:
        parts = [np.where(times < 0, -1, places[times]) for places in parts]
    return _unless_in_place(parts, new.size)


def _unless_in_place(parts: list[np.ndarray], size: int) -> np.ndarray | None:
    places = np.concatenate(parts) if parts else np.arange(size)
    return None if np.array_equal(places, np.arange(size)) else places


def flattened(cube: Any, fitted: bool) -> tuple[Any, Features]:
    """An array of (series, time, channel) as rows, and their features."""
    n, length, channels = cube.shape
    if not fitted:
        check_channels(cube.shape, "X.transpose(0, 2, 1); or name the dimensions with xarray")
    numbers = {
        "channel": np.arange(channels).repeat(length),
        "step": np.tile(range(length), channels),
    }
    features = Features(length * channels, numbers, numbered=False)
    return cube.transpose(0, 2, 1).reshape(n, length * channels), features
