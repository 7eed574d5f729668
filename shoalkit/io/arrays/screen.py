"""Looking through an array's values for what must stop the read, without a pass of its own."""

from collections.abc import Sequence
from functools import partial
from typing import Any
from uuid import uuid4

import dask
import numpy as np
import xarray as xr

from shoalkit.features import Features
from shoalkit.io import sparse
from shoalkit.io.options import ReadOptions
from shoalkit.io.output import store
from shoalkit.missing.decoder import numbers
from shoalkit.missing.sentinels import Extremes, refuse_mostly_missing, refuse_rounding

MIN_CHUNK_ROWS = 16  # fewer do not show what a column's usual values are


def screened(data: xr.Dataset, options: ReadOptions, fitting: bool) -> xr.DataArray:
    """The features, checked now if they fit one block, and else chunk by chunk as they are read."""
    features, names = data["features"], data.attrs["columns"]["used"]
    if sparse.is_sparse(features):  # columns that are mostly 0 have no usual range to judge by
        return features
    array, not_na = features.data, numbers(options.not_na)
    small, cuts = array.size <= store.BLOCK_VALUES, "selected" in features.coords
    if not small:
        guard = partial(_guarded, names=names, not_na=not_na)
        checked = array.map_blocks(guard, meta=array, name=f"screen-{uuid4().hex}")
        features = features.copy(deep=False, data=checked)
    if small or fitting:
        head = (array if small else array.blocks[(0,) * array.ndim]).compute(scheduler="sync")
        extremes = Extremes.of(rows := head.reshape(-1, head.shape[-1]))
        if small or len(rows) >= MIN_CHUNK_ROWS:
            extremes.refuse_sentinels(names[: rows.shape[1]], not_na)
    if fitting:
        if len(rows) > 1:
            refuse_rounding(extremes.low, extremes.high, names)
        # Counting all gaps costs a pass, so it is done only if the first rows have many.
        selected = features["selected"][tuple(map(slice, head.shape[:-1]))] if cuts else True
        if _is_map(features):  # the fit counts again, should these places have values later on
            head = head[..., ~np.isnan(extremes.low)]
        real, incomplete, _ = _count_missing(head, np.asarray(selected))
        if 2 * incomplete > real and not options.allow_missing:
            check_missing(features)
    return features


def _guarded(chunk: np.ndarray, block_info: Any, names: Sequence[str], not_na: list) -> np.ndarray:
    if len(rows := chunk.reshape(-1, chunk.shape[-1])) >= MIN_CHUNK_ROWS:
        columns = slice(*block_info[0]["array-location"][-1])
        Extremes.of(rows).refuse_sentinels(names[columns], not_na)
    return chunk


def check_missing(features: xr.DataArray) -> None:
    """Stop if missing values would exclude most rows."""
    if _is_map(features):
        # The estimators leave out features that are missing in every row, such as land.
        masked = features.isnull().all(features.dims[:-1]).values
        features = features if masked.all() else features.isel(feature=~masked)
    count = sparse.count_missing if sparse.is_sparse(features) else _count_missing
    selected = features["selected"].data if "selected" in features.coords else np.True_
    rows, incomplete, missing = dask.compute(*count(features.data, selected))
    described = Features.of_xarray(features)
    refuse_mostly_missing(rows, incomplete, missing, lambda j: described.title(j).strip("'"))


def _is_map(features: xr.DataArray) -> bool:
    """Whether several dimensions were stacked as the features."""
    along = [name for name, coord in features.coords.items() if coord.dims == ("feature",)]
    return "feature" not in along and bool(set(along) - {"units", "area_weight"})


def _count_missing(values: Any, selected: Any) -> tuple[Any, Any, Any]:
    gaps = np.isnan(values)
    # A wholly masked grid cell, such as land in a map of the sea, is no row at all.
    real = (~gaps.all(axis=-1, keepdims=True) | (values.ndim == 2)) & selected[..., None]
    gaps = gaps & real
    return real.sum(), gaps.any(axis=-1).sum(), gaps.sum(axis=tuple(range(values.ndim - 1)))
