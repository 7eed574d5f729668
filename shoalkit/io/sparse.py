"""Sparse rows: a Dask array whose chunks are SciPy `csr_array`s of whole rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import xarray as xr
from scipy.sparse import csr_array, hstack, issparse

from shoalkit.io.chunks import from_chunks
from shoalkit.io.files import InputFile, reading
from shoalkit.io.output import store
from shoalkit.missing.decoder import Decoder

# From this share of filled cells on, dense float32 rows take less memory than sparse ones.
DENSE_SHARE = 0.5
STORED = ("sparse_values", "sparse_columns", "sparse_lengths")  # in a store, in place of features


def is_sparse(array: Any) -> bool:
    """Whether a DataArray or a Dask array has sparse chunks."""
    array = array.data if isinstance(array, xr.DataArray) else array
    return isinstance(array, da.Array) and issparse(da.utils.meta_from_array(array))


@dataclass
class Compressed:
    """A matrix in CSR form, whose `values` and `columns` may be any arrays that can be sliced."""

    values: Any
    columns: Any
    starts: np.ndarray  # where each row begins in them, and where the last one ends
    width: int

    @classmethod
    def of(cls, matrix: Any) -> Compressed:
        matrix = csr_array(matrix)
        return cls(matrix.data, matrix.indices, matrix.indptr, matrix.shape[1])

    def check(self) -> None:
        count = self.values.shape[0]
        fits = self.starts[0] == 0 and self.starts[-1] <= min(count, self.columns.shape[0])
        if not fits or (self.starts[1:] < self.starts[:-1]).any():
            raise ValueError("the offsets of its rows do not match its values")

    def rows(self, start: int, stop: int) -> Callable[[], csr_array]:
        """What reads these rows. It holds no others, so that it is cheap to send to a worker."""
        starts = self.starts[start : stop + 1]
        span = slice(int(starts[0]), int(starts[-1]))
        if isinstance(self.values, np.ndarray):
            arrays = self.values[span], self.columns[span]
            return partial(_rows, *arrays, slice(None), starts, self.width)
        return partial(_rows, self.values, self.columns, span, starts, self.width)

    def kept(self, source: InputFile) -> Compressed:
        """The same, moved out of memory into the scratch folder."""
        arrays = kept(self.values, source), kept(self.columns, source)
        return Compressed(*arrays, self.starts, self.width)


def _rows(values: Any, columns: Any, span: slice, starts: np.ndarray, width: int) -> csr_array:
    values, columns = np.asarray(values[span]), np.asarray(columns[span])
    # Compiled loops trust the indices. Seen as unsigned, a negative one is too large.
    if len(columns) and columns.view(columns.dtype.str.replace("i", "u")).max() >= width:
        raise ValueError(f"a value lies outside its {width:,} columns")
    index = np.int64 if columns.itemsize == 8 or len(columns) >= 2**31 else np.int32
    arrays = columns.astype(index, copy=False), (starts - starts[0]).astype(index)
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return csr_array((values, *arrays), shape=(len(starts) - 1, width))


@dataclass
class _Kept:
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, span: slice) -> np.ndarray:
        start, stop, _ = span.indices(self.shape[0])
        return np.fromfile(self.path, self.dtype, stop - start, offset=start * self.dtype.itemsize)


def kept(values: np.ndarray, source: InputFile) -> Any:
    if not source.scratch:
        return values
    values.tofile(path := str(source.scratch() / uuid4().hex))
    return _Kept(path, values.shape, values.dtype)


def lazy_rows(
    stripes: Sequence[Compressed], title: str, dtype: Any = None, dense: bool | None = None
) -> da.Array:
    """Matrices side by side, in chunks that hold about a block of values.

    Unless `dense` says, the chunks are dense if most cells are filled.
    """
    for stripe in stripes:
        stripe.check()
    starts = np.array([stripe.starts for stripe in stripes], np.int64).sum(axis=0)
    rows, width = len(starts) - 1, sum(stripe.width for stripe in stripes)
    dense = starts[-1] > DENSE_SHARE * rows * width if dense is None else dense
    dtype = np.dtype(dtype or stripes[0].values.dtype).newbyteorder("=")
    cuts = np.searchsorted(starts, np.arange(store.BLOCK_VALUES, starts[-1], store.BLOCK_VALUES))
    edges = sorted({0, *cuts.tolist(), rows}) if rows else [0, 0]
    readers = [
        partial(_chunk, [s.rows(a, b) for s in stripes], f"{title}[{a}:{b}]", dtype, dense)
        for a, b in pairwise(edges)
    ]
    meta = np.empty((0, 0), dtype) if dense else csr_array((0, 0), dtype=dtype)
    return from_chunks(readers, np.diff(edges), (width,), meta)


def _chunk(stripes: list[Callable], title: str, dtype: np.dtype, dense: bool) -> Any:
    with reading(title):
        parts = [read() for read in stripes]
    rows = parts[0] if len(parts) == 1 else hstack(parts, format="csr")
    rows = rows.astype(dtype, copy=False)
    return rows.toarray() if dense else rows


def alike(parts: list[xr.Dataset]) -> list[xr.Dataset]:
    """Files that are to be joined: if any is sparse, all become so."""
    if not any(is_sparse(part["features"]) for part in parts):
        return parts

    def sparse(features: xr.DataArray) -> xr.DataArray:
        array, meta = features.data.rechunk({1: -1}), csr_array((0, 0), dtype=features.dtype)
        return features.copy(deep=False, data=array.map_blocks(csr_array, meta=meta))

    return [
        p if is_sparse(p["features"]) else p.assign(features=sparse(p["features"])) for p in parts
    ]


def column(features: xr.DataArray, position: int) -> xr.DataArray:
    """One feature of every row, dense."""
    if not is_sparse(features):
        return features.isel(feature=position, drop=True)
    meta = np.empty(0, features.dtype)
    values = features.data.map_blocks(_column, position, drop_axis=1, meta=meta)
    return xr.DataArray(values, dims=features.dims[:1])


def _column(rows: csr_array, position: int) -> np.ndarray:
    return rows[:, [position]].toarray()[:, 0]


def decoded(array: da.Array, decoder: Decoder) -> da.Array:
    """Dense or sparse chunks with NaN in place of the marks for missing values."""
    meta = da.utils.meta_from_array(array, dtype=decoder.dtype)
    return array.map_blocks(partial(_decoded, decoder), meta=meta)


def _decoded(decoder: Decoder, rows: Any) -> Any:
    if not issparse(rows):
        return decoder(rows)
    return csr_array((decoder(rows.data), rows.indices, rows.indptr), shape=rows.shape)


def count_missing(array: da.Array, selected: Any) -> tuple[int, Any, Any]:
    """The selected rows, those with a missing value, and the missing values in each column."""
    chunks = (1,) * array.numblocks[0], (array.shape[1] + 1,)
    counts = array.map_blocks(_count_missing, chunks=chunks, meta=np.empty((0, 0), int)).sum(0)
    failed = (~selected).sum()  # each has one NaN, in the first column
    missing = counts[1:] - failed * (np.arange(array.shape[1]) == 0)
    return array.shape[0] - failed, counts[0] - failed, missing


def _count_missing(rows: csr_array) -> np.ndarray:
    gaps = np.flatnonzero(np.isnan(rows.data))
    incomplete = len(np.unique(np.searchsorted(rows.indptr, gaps, "right")))
    return np.r_[incomplete, np.bincount(rows.indices[gaps], minlength=rows.shape[1])][None]


def packed(data: xr.Dataset) -> xr.Dataset:
    """Data as a store can hold it: sparse features become the three arrays in `STORED`."""
    if not is_sparse(array := data["features"].data):
        return data
    flat = partial(array.map_blocks, drop_axis=1)
    lengths = flat(lambda rows: np.diff(rows.indptr).astype(np.int32), meta=np.empty(0, np.int32))
    lengths = lengths.compute()  # a pass of its own, since writers must know where to write
    counts = np.add.reduceat(lengths, np.cumsum([0, *array.chunks[0][:-1]]), dtype=np.int64)
    flat = partial(flat, chunks=(tuple(counts.tolist()),))
    values = flat(lambda rows: rows.data, meta=np.empty(0, array.dtype))
    indices = flat(lambda rows: rows.indices.astype(np.int32), meta=np.empty(0, np.int32))
    arrays = ("stored", values), ("stored", indices), (data["features"].dims[0], lengths)
    rest = data.assign_coords(feature=data["feature"]).drop_vars("features")
    return rest.assign(dict(zip(STORED, arrays, strict=True)))


def unpacked(group: Any, title: str) -> da.Array:
    """The features of a zarr group that was written from `packed`."""
    values, indices, lengths = (group[name] for name in STORED)
    starts = np.concatenate([[0], np.cumsum(lengths[:], dtype=np.int64)])
    rows = Compressed(values, indices, starts, group["feature"].shape[0])
    return lazy_rows([rows], title, dense=False)
