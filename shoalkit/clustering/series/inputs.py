"""The containers that only series come in: lists, and arrays with one channel."""

from typing import Any

import numpy as np

from shoalkit.errors import InputError
from shoalkit.runtime.data.containers import Data, as_data


def as_series(X: Any, feature_dim: Any, missing: str) -> Data:
    pandas_column = getattr(X, "ndim", 0) == 1 and getattr(X, "dtype", None) == np.dtype("O")
    is_list = isinstance(X, list | tuple) or pandas_column
    if is_list and len(X) and all(hasattr(series, "__len__") for series in X):
        return _padded(list(X), missing)
    if isinstance(X, np.ndarray) and X.ndim == 3 and 1 in X.shape[1:]:
        X = X.reshape(len(X), -1)  # as tslearn and aeon hold series with one channel
    return as_data(X, feature_dim)


def _padded(series: list[Any], missing: str) -> Data:
    lengths = [len(values) for values in series]
    rows = np.zeros((len(series), max(lengths)))
    for i, values in enumerate(series):
        try:
            rows[i, : lengths[i]] = values
        except (TypeError, ValueError) as error:
            raise InputError(f"series {i:,} is not a list of numbers: {error}") from None
    data = as_data(rows)
    data.layout.check(rows, data.layout.row, missing)
    rows[np.arange(rows.shape[1]) >= np.c_[lengths]] = np.nan
    data.padded = True
    return data
