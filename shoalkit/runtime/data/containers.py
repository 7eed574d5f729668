"""Whatever container the user has, as an array whose last axis is the features."""

import sys
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from sklearn.utils import check_array

from shoalkit.dask_internals import has_unordered_shuffle
from shoalkit.errors import InputError
from shoalkit.features import Features, default_feature_dim
from shoalkit.missing.limits import is_instance
from shoalkit.missing.objects import decoded
from shoalkit.runtime.data.blocks import working_type
from shoalkit.runtime.data.pieces import with_known_lengths
from shoalkit.runtime.data.rows import Data, Layout
from shoalkit.runtime.data.sparse import SparseRows, is_sparse
from shoalkit.runtime.start import block_budget, current_client

# Where some features are among those of new data: -1 for one that is absent, None for all in place.
Locate = Callable[[Features], np.ndarray | None]


def as_data(X: Any, feature_dim: Any = None, locate: Locate = lambda _: None) -> Data:
    """Take an array, a data frame or an xarray object, with the features that `locate` picks."""
    X = decoded(X)
    if is_instance(X, "polars", "LazyFrame"):
        X = X.collect()
    if (
        is_instance(X, "polars", "DataFrame")
        or is_instance(X, "pyarrow", "Table")
        or is_instance(X, "pyarrow", "RecordBatch")
    ):
        import pyarrow

        X = pyarrow.table(X).to_pandas()
    if is_instance(X, "xarray", "Dataset"):
        X = X["features"] if "features" in X else _variables_as_features(X, feature_dim)
        feature_dim = "feature" if "variable" in X.coords and "feature" in X.dims else feature_dim
    if grid := is_instance(X, "xarray", "DataArray"):
        X = _features_last(X, feature_dim)
        features = Features.of_xarray(X, X.dims[-1])
    elif is_instance(X, "pandas", "DataFrame") or is_instance(X, "dask.dataframe", "DataFrame"):
        features = Features.of_columns(X.columns)
    else:
        X = _numbers(_bare(X), grid)
        features = Features(X.shape[-1])

    # Columns are picked first, as those that are left out need not be numbers.
    if (places := locate(features)) is not None:
        present = np.where(places < 0, places.max(), places)
        X = X.iloc[:, present.tolist()] if hasattr(X, "iloc") else X[..., present]
        features = features.take(present)
    array = _numbers(_bare(X.data if grid else X), grid)
    if places is not None and (places < 0).any():
        array = np.where(places < 0, working_type(array.dtype).type(np.nan), array)
    layout = Layout(
        features, X.dims[:-1] if grid else (), array.shape[:-1], grid and "selected" in X.coords
    )
    kinds = X.dtypes if hasattr(X, "iloc") else [array.dtype]
    integers = np.array([kind.kind in "iu" for kind in kinds])
    return Data(array, layout, X if grid else None, integers)


def is_trajectories(X: Any) -> bool:
    return isinstance(X, list | tuple) and len(X) > 0 and all(getattr(x, "ndim", 0) == 2 for x in X)


def as_trajectories(parts: Any, feature_dim: Any, locate: Locate) -> Data:
    """Several tables of the same features as one, whose results come back as a list."""
    first = as_data(parts[0], feature_dim, locate)
    arrays = [first.rows()]
    for number, part in enumerate(parts[1:], 1):
        try:
            arrays.append(as_data(part, feature_dim, first.layout.features.positions).rows())
            if arrays[-1].shape[1] != first.n_features:
                raise InputError(f"it has {arrays[-1].shape[1]} features, not {first.n_features}")
        except InputError as error:
            raise InputError(f"array {number} of the list: {error}") from None
    masked = any(map(np.ma.isMaskedArray, arrays))
    array = (np.ma if masked else np).concatenate(arrays)
    ends = tuple(np.cumsum([len(part) for part in arrays]).tolist())
    layout = Layout(first.layout.features, shape=array.shape[:1], ends=ends)
    return Data(array, layout, None, first.integers)


def for_each_row(data: Data, values: Any, name: str) -> Any:
    """One number for each row, such as a weight, lined up with `data.rows()`."""
    if is_instance(values, "xarray", "DataArray") and data.labelled is not None:
        import xarray

        grid = data.labelled.isel({data.labelled.dims[-1]: 0}, drop=True)
        try:
            values, grid = xarray.align(values, grid, join="exact", copy=False)
            values = values.broadcast_like(grid).transpose(*grid.dims)
        except ValueError as error:
            raise InputError(f"{name} is not on the data's grid: {error}") from None
    if data.layout.ends and isinstance(values, list | tuple) and np.ndim(values[0]):
        values = np.concatenate(values)
    shape = data.array.shape[:-1]
    values = decoded(values)
    values = _bare(values.data if is_instance(values, "xarray", "DataArray") else values)
    if is_instance(values, "dask.array", "Array"):
        values = with_known_lengths(values, current_client(), block_budget(None))
        values = values if data.lazy else values.compute()
    else:
        values = np.asarray(values)
        values = np.full(shape, values) if values.ndim == 0 else values
    if values.shape not in (shape, (prod(shape),)):
        raise InputError(f"{name} has the shape {values.shape}, but the rows have {shape}")
    return values.reshape(-1).astype(np.float64, copy=False)


def _variables_as_features(dataset: Any, feature_dim: Any) -> Any:
    """With `feature_dim`, the features are the variables that have it, at each of its places."""
    dims = list(feature_dim) if isinstance(feature_dim, list | tuple) else [feature_dim]
    if names := [name for name in dataset if set(dims) <= set(dataset[name].dims)]:
        dataset = dataset[names]
        if len(names) == 1:
            return dataset[names[0]]
    along = "variable" if names else "feature"
    array = dataset.to_dataarray(along).drop_attrs(deep=False)
    units = [str(variable.attrs.get("units", "")) for variable in dataset.data_vars.values()]
    array = array.assign_coords(units=(along, units)) if any(units) else array
    return array.stack(feature=[along, *dims]) if names else array


def _features_last(X: Any, feature_dim: Any) -> Any:
    if X.ndim < 2:
        raise InputError(f"the data has only the dimensions {X.dims}; it needs one for features")
    dims = list(feature_dim) if isinstance(feature_dim, list | tuple) else [feature_dim]
    # `open_data` calls the dimension "feature", whatever its file did.
    if feature_dim is None or ("feature" in X.dims and not set(dims) & set(X.dims)):
        dims = [default_feature_dim(X.dims)]
    if dims == [None]:
        raise InputError(
            f"the data has the dimensions {X.dims}; say with feature_dim which of them hold "
            "each row's features",
            "feature_dim",
        )
    if not set(dims) < set(X.dims) or not 0 < len(dims) == len(set(dims)):
        message = f"feature_dim {feature_dim!r} is not one of the dimensions {X.dims}"
        raise InputError(message + ", or some of them" * (len(dims) > 1), "feature_dim")
    return X.stack(stacked_features=dims) if len(dims) > 1 else X.transpose(..., *dims)


def _bare(X: Any) -> Any:
    """Frames as NumPy or Dask arrays."""
    if is_instance(X, "dask.dataframe", "DataFrame") or is_instance(X, "dask.dataframe", "Series"):
        array = X.astype(_frame_type(X)).to_dask_array()
        if has_unordered_shuffle(array):
            raise InputError(
                "this Dask frame comes from a shuffle (as in merge, set_index or sort_values), "
                "which orders its rows differently each time, so labels would land on the wrong "
                "rows; fix the order first with `frame = frame.persist()`"
            )
        return array
    if is_instance(X, "pandas", "DataFrame"):
        return X.to_numpy(_frame_type(X), na_value=np.nan)
    return X


def _frame_type(frame: Any) -> np.dtype:
    from pandas import SparseDtype
    from pandas.api.types import is_complex_dtype, is_numeric_dtype

    kinds = frame.dtypes.items() if frame.ndim == 2 else [(frame.name, frame.dtype)]
    narrow = True
    for name, kind in kinds:
        if isinstance(kind, SparseDtype):
            raise InputError(
                f"column {name!r} is sparse; pass frame.sparse.to_coo(), or make it dense"
            )
        if not is_numeric_dtype(kind) or is_complex_dtype(kind):
            raise InputError(f"column {name!r} holds {kind}, not numbers; drop or encode it")
        narrow &= kind.kind == "f" and kind.itemsize <= 4
    return np.dtype(np.float32 if narrow else np.float64)


def _numbers(array: Any, grid: bool) -> Any:
    lazy = is_instance(array, "dask.array", "Array")
    if is_sparse(array):
        array = (
            array.rechunk({1: -1}) if lazy else SparseRows.of(array) if array.ndim == 2 else array
        )
    elif is_instance(
        sys.modules["dask.array"].utils.meta_from_array(array) if lazy else array,
        "sparse",
        "SparseArray",
    ):
        raise InputError("only SciPy's sparse arrays are supported; convert this one with .tocsr()")
    elif not lazy and not (isinstance(array, np.ndarray) and array.dtype.kind in "biuf"):
        array = _converted(array)
    if array.dtype.kind not in "biuf":
        raise InputError(f"the data holds {array.dtype}, not real numbers")
    if array.ndim != 2 and not grid:
        raise InputError(
            f"Expected 2D array, got {array.ndim}D array instead. Reshape your data to "
            "(rows, features), with X.reshape(-1, 1) for one feature, or use xarray for a grid."
        )
    if 0 in array.shape[:-1]:
        raise InputError("the data has no rows")
    if array.shape[-1] == 0:
        raise InputError(
            f"the data has 0 feature(s) (shape={array.shape}) while a minimum of 1 is required."
        )
    return array if lazy or is_sparse(array) or np.ma.isMaskedArray(array) else np.asarray(array)


def _converted(values: Any) -> np.ndarray:
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM":
        return values  # refused, where scikit-learn would count time in unnamed units
    try:
        return check_array(
            values,
            dtype=[np.float64, np.float32],
            ensure_all_finite=False,
            ensure_2d=False,
            allow_nd=True,
            ensure_min_samples=0,
            ensure_min_features=0,
        )
    except ValueError as error:
        raise InputError(str(error)) from None
