"""Whatever container the user has, as rows; and results for each row, in that container's kind."""

import sys
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import inf, prod
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array

from shoalkit.errors import InputError
from shoalkit.runtime.data.blocks import NO_WEIGHTS, Block, block_edges, frozen, working_type
from shoalkit.runtime.data.pieces import with_known_lengths
from shoalkit.runtime.start import block_budget, current_client, start_runtime

STRETCH_VALUES = 2**20  # of a result, made at once and then copied into place
THREAD_WORK = 20_000_000  # multiply-adds; fewer do not repay starting a runtime


def _is(value: Any, module: str, name: str) -> bool:
    """isinstance, without importing a library that the user does not use."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


@dataclass(frozen=True)
class Layout:
    """What it takes to say where a value is."""

    names: list[str] | None = None
    dims: tuple[Hashable, ...] = ()
    shape: tuple[int, ...] = ()

    def column(self, index: int) -> str:
        return f"column {self.names[index]!r}" if self.names else f"column {index}"

    def row(self, index: int) -> str:
        if len(self.dims) < 2:
            return f"row {index:,} (from 0)"
        place = zip(self.dims, np.unravel_index(index, self.shape), strict=True)
        return "cell (" + ", ".join(f"{dim}={at}" for dim, at in place) + ")"

    def check(self, rows: np.ndarray, row: Callable[[int], str], missing: str) -> np.ndarray:
        """Which rows are complete. Raises for infinity, and for NaN if `missing` says so."""
        finite = np.isfinite(rows)
        bad = ~finite if missing == "error" else np.isinf(rows)
        if bad.any():
            i, f = np.unravel_index(bad.argmax(), bad.shape)
            what = "a missing value (NaN)" if np.isnan(rows[i, f]) else "infinity"
            raise InputError(f"{row(int(i))}, {self.column(int(f))} holds {what}")
        return finite.all(axis=1)

    def masked_cells(self, incomplete: np.ndarray) -> int:
        """How many of these rows are wholly masked grid cells, which need no warning."""
        return int(np.isnan(incomplete).all(axis=1).sum()) if len(self.dims) > 1 else 0


def warn_skipped(count: int, total: int) -> None:
    if count:
        message = f"{count:,} of {total:,} rows have a missing value and get label -1"
        warnings.warn(message, UserWarning, stacklevel=2)


@dataclass
class Data:
    """A NumPy or Dask array whose last axis is the features."""

    array: Any
    layout: Layout = field(default_factory=Layout)
    labelled: Any = None  # the xarray input, transposed like `array`
    padded: bool = False  # whether rows of unequal length were filled up with NaN

    @property
    def lazy(self) -> bool:
        return not isinstance(self.array, np.ndarray)

    @property
    def n_features(self) -> int:
        return self.array.shape[-1]

    def rows(self, memory_limit: int | str | None = None, n_jobs: int | None = None) -> Any:
        """The 2-D form, in C order of the sample axes, with known lengths."""
        array = self.array
        if self.lazy:
            from shoalkit.runtime.data import rechunk as slabs

            client, budget = current_client(), block_budget(memory_limit, array)
            array = self.array = with_known_lengths(array, client, budget)
            fits = array.size * working_type(array.dtype).itemsize <= budget
            if not slabs.entangled(array, 1):
                array = slabs.joined(array, 1, n_jobs)
            elif fits and not client:
                array = slabs.in_memory(array, n_jobs)
            else:  # kept, so that the labels need not reorder the data again
                array = self.array = slabs.joined(array, 1, n_jobs)
        return array.reshape(prod(array.shape[:-1]), self.n_features)

    def beside(self, values: Any, name: str) -> Any:
        """One number for each row, such as a weight, lined up with `rows()`."""
        if _is(values, "xarray", "DataArray") and self.labelled is not None:
            import xarray

            grid = self.labelled.isel({self.labelled.dims[-1]: 0}, drop=True)
            try:
                values, grid = xarray.align(values, grid, join="exact", copy=False)
                values = values.broadcast_like(grid).transpose(*grid.dims)
            except ValueError as error:
                raise InputError(f"{name} is not on the data's grid: {error}") from None
        shape = self.array.shape[:-1]
        values = _bare(values.data if _is(values, "xarray", "DataArray") else values)
        if _is(values, "dask.array", "Array"):
            values = with_known_lengths(values, current_client(), block_budget(None, values))
            values = values if self.lazy else values.compute()
        else:
            values = np.asarray(values)
            values = np.full(shape, values) if values.ndim == 0 else values
        if values.shape not in (shape, (prod(shape),)):
            raise InputError(f"{name} has the shape {values.shape}, but the rows have {shape}")
        return values.reshape(-1).astype(np.float64, copy=False)

    def per_row(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        dtype: Any,
        width: int | None = None,
        *,
        missing: str = "skip",
        n_jobs: int | None = None,
        work: float = inf,
    ) -> Any:
        """A number (or `width` numbers) for each row, in kind, lazily for lazy input.

        `function` takes read-only C-ordered rows, and gives -1 or NaN for rows that are not finite.
        `work` is about its multiply-adds for a row, if they are few.
        """
        dtype = dtype or working_type(self.array.dtype)
        apply = _Apply(function, self.layout, missing, () if width is None else (width,))
        if self.lazy:
            from shoalkit.runtime.data.rechunk import joined

            last = self.array.ndim - 1
            array = joined(self.array, last, n_jobs)
            axis = {"chunks": (*array.chunks[:-1], width)} if width else {"drop_axis": last}
            meta = np.empty((0,) * (last + len(apply.tail)), dtype)
            return self.in_kind(array.map_blocks(apply, meta=meta, token="assign", **axis))
        rows = self.rows()
        out = np.empty((len(rows), *apply.tail), dtype)
        if len(rows) * work < THREAD_WORK or len(block_edges(*rows.shape)) == 2:
            gaps = apply.into(out, Block(0, 0, frozen(rows, working_type(rows.dtype)), NO_WEIGHTS))
        else:  # nothing is kept, as each block is seen once
            with start_runtime(rows, None, n_jobs, memory_limit=1) as runtime:
                gaps = runtime.reduce("assign", partial(apply.into, out), int.__add__)
        warn_skipped(gaps, len(out))
        return self.in_kind(out.reshape(*self.array.shape[:-1], *apply.tail))

    def in_kind(self, values: Any) -> Any:
        """Values on the sample axes, and perhaps a cluster axis, with the input's coordinates."""
        if self.labelled is None:
            return values
        import xarray

        *dims, feature = self.labelled.dims
        coords = {name: c for name, c in self.labelled.coords.items() if feature not in c.dims}
        if values.ndim > len(dims):
            return xarray.DataArray(values, coords, [*dims, "cluster"])
        return xarray.DataArray(values, coords, dims, name="labels")


@dataclass
class _Apply:
    function: Callable[[np.ndarray], np.ndarray]
    layout: Layout
    missing: str
    tail: tuple[int, ...]

    def __call__(self, chunk: np.ndarray, block_info: Any = None) -> np.ndarray:
        rows = frozen(chunk, working_type(chunk.dtype)).reshape(-1, chunk.shape[-1])

        def where(i: int) -> str:
            place = np.add(np.unravel_index(i, chunk.shape[:-1]), _corner(block_info[0]))
            if np.isnan(place).any():
                return f"row {i:,} of chunk {block_info[0]['chunk-location'][0]}"
            return self.layout.row(int(np.ravel_multi_index(place, self.layout.shape)))

        return self._checked(rows, where)[0].reshape(*chunk.shape[:-1], *self.tail)

    def into(self, out: np.ndarray, block: Block) -> int:
        gaps, step = 0, max(STRETCH_VALUES // prod(self.tail), 256)
        for at in range(0, len(block.rows), step):
            rows, start = block.rows[at : at + step], block.start + at
            where = partial(self._row_from, start)
            out[start : start + len(rows)], more = self._checked(rows, where)
            gaps += more
        return gaps

    def _row_from(self, start: int, i: int) -> str:
        return self.layout.row(start + i)

    def _checked(self, rows: np.ndarray, where: Callable[[int], str]) -> tuple[np.ndarray, int]:
        values = self.function(rows)
        first = values[:, 0] if self.tail else values
        failed = first < 0 if values.dtype.kind == "i" else ~np.isfinite(first)
        if not failed.any():
            return values, 0
        complete = self.layout.check(rows, where, self.missing)
        if (failed & complete).any():
            raise InputError(f"{where(int((failed & complete).argmax()))} is too large to square")
        return values, int(failed.sum()) - self.layout.masked_cells(rows[failed])


def _corner(info: dict[str, Any]) -> list[int]:
    return [start for start, _ in info["array-location"][:-1]]


def as_data(X: Any, feature_dim: Hashable | None = None, wanted: Sequence[str] = ()) -> Data:
    """Take NumPy, pandas, Dask (array or frame), zarr or xarray input.

    If its columns have names, the `wanted` ones are picked, in that order.
    """
    if _is(X, "xarray", "Dataset"):
        X = X["features"] if "features" in X else X.to_dataarray("feature")
    grid = _is(X, "xarray", "DataArray")
    X = _features_last(X, feature_dim) if grid else X
    columns = X.indexes.get(X.dims[-1]) if grid else getattr(X, "columns", None)
    names = None if columns is None else list(columns)
    names = names if names and all(isinstance(name, str) for name in names) else None
    if names and wanted and names != list(wanted):
        if absent := [name for name in wanted if name not in names]:
            raise InputError(f"the data lacks columns that the model was fitted on: {absent}")
        names = list(wanted)
        X = X.sel({X.dims[-1]: names}) if grid else X[names]
    labelled, dims = (X, X.dims[:-1]) if grid else (None, ())
    array = _numbers(_bare(X.data if grid else X), grid)
    return Data(array, Layout(names, dims, array.shape[:-1]), labelled)


def _features_last(X: Any, feature_dim: Hashable | None) -> Any:
    if X.ndim < 2:
        raise InputError(f"the data has only the dimensions {X.dims}; it needs one for features")
    # `open_data` calls the dimension "feature", whatever its file did.
    if feature_dim is None or (feature_dim not in X.dims and "feature" in X.dims):
        feature_dim = "feature" if "feature" in X.dims else X.dims[-1]
    if feature_dim not in X.dims:
        raise InputError(f"feature_dim {feature_dim!r} is not one of the dimensions {X.dims}")
    return X.transpose(..., feature_dim)


def _bare(X: Any) -> Any:
    """Frames and zarr arrays as NumPy or Dask arrays."""
    if _is(X, "zarr", "Array"):
        import dask.array

        return dask.array.from_zarr(X, chunks="auto" if prod(X.chunks) < 2**16 else None)
    if _is(X, "dask.dataframe", "DataFrame") or _is(X, "dask.dataframe", "Series"):
        dtype = _frame_type(X)
        return X.astype(dtype).to_dask_array()
    if _is(X, "pandas", "DataFrame"):
        return X.to_numpy(_frame_type(X), na_value=np.nan)
    return X


def _frame_type(frame: Any) -> np.dtype:
    from pandas import SparseDtype
    from pandas.api.types import is_complex_dtype, is_numeric_dtype

    kinds = frame.dtypes.items() if frame.ndim == 2 else [(frame.name, frame.dtype)]
    narrow = True
    for name, kind in kinds:
        if isinstance(kind, SparseDtype):
            raise InputError(f"column {name!r} is sparse, which is not supported; make it dense")
        if not is_numeric_dtype(kind) or is_complex_dtype(kind):
            raise InputError(f"column {name!r} holds {kind}, not numbers; drop or encode it")
        narrow &= kind.kind == "f" and kind.itemsize <= 4
    return np.dtype(np.float32 if narrow else np.float64)


def _numbers(array: Any, grid: bool) -> Any:
    lazy = _is(array, "dask.array", "Array")
    chunk = sys.modules["dask.array"].utils.meta_from_array(array) if lazy else array
    if issparse(chunk) or _is(chunk, "sparse", "SparseArray"):
        raise InputError("sparse input is not supported; pass a dense array, such as X.toarray()")
    if not lazy and not (isinstance(array, np.ndarray) and array.dtype.kind in "biuf"):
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
    return array if lazy or np.ma.isMaskedArray(array) else np.asarray(array)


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
