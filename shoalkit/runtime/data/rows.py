"""An input as rows of numbers, and results for each row in that input's kind of container."""

import warnings
import zlib
from bisect import bisect_right
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import inf, prod
from typing import Any

import numpy as np

from shoalkit.errors import InputError
from shoalkit.features import Features
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import NO_WEIGHTS, Block, block_edges, frozen, working_type
from shoalkit.runtime.data.pieces import with_known_lengths
from shoalkit.runtime.data.sparse import SparseRows, is_sparse
from shoalkit.runtime.start import block_budget, current_client, start_runtime

SET_ASIDE = -2  # what a function gives for a complete row that is to get the label -1
MAX_BATCH_VALUES = 2**20  # of a result made at once; small enough to stay in the cache
MIN_THREADED_WORK = 20_000_000  # multiply-adds; fewer take less time than starting threads does


@dataclass(frozen=True)
class Layout:
    """What it takes to say where a value is."""

    features: Features
    dims: tuple[Hashable, ...] = ()
    shape: tuple[int, ...] = ()
    filtered: bool = False  # whether rows that failed a selection were made all NaN
    ends: tuple[int, ...] = ()  # of each array, where the input is a list of them

    def column(self, index: int) -> str:
        return f"column {self.features.title(index)}"

    def row(self, index: int) -> str:
        if self.ends:
            number = bisect_right(self.ends, index)
            return f"array {number}, row {index - (0, *self.ends)[number]:,} (from 0)"
        if len(self.dims) < 2:
            return f"row {index:,} (from 0)"
        place = zip(self.dims, np.unravel_index(index, self.shape), strict=True)
        return "cell (" + ", ".join(f"{dim}={at}" for dim, at in place) + ")"

    def check(self, rows: Any, row: Callable[[int], str], missing: str) -> np.ndarray:
        """Which rows are complete. Raises for infinity, and for NaN if `missing` says so."""
        if isinstance(rows, SparseRows):
            return self._check_sparse(rows, row, missing)
        finite = np.isfinite(rows)
        bad = ~finite if missing == "error" else np.isinf(rows)
        if self.filtered:
            bad &= ~np.isnan(rows).all(axis=1, keepdims=True)
        if bad.any():
            i, f = np.unravel_index(bad.argmax(), bad.shape)
            raise self._refusal(row(int(i)), int(f), rows[i, f])
        return finite.all(axis=1)

    def _check_sparse(
        self, rows: SparseRows, row: Callable[[int], str], missing: str
    ) -> np.ndarray:
        entries, complete = np.flatnonzero(~np.isfinite(rows.data)), np.ones(len(rows), bool)
        strict = missing == "error"
        if strict and self.filtered:  # a row that was not selected stores a NaN and no more
            strict = bool((np.diff(rows.indptr)[rows.row_of(entries)] > 1).any())
        if len(bad := entries if strict else entries[np.isinf(rows.data[entries])]):
            at = bad[0]
            raise self._refusal(row(int(rows.row_of(at))), rows.indices[at], rows.data[at])
        complete[rows.row_of(entries)] = False
        return complete

    def _refusal(self, row: str, column: int, value: float) -> InputError:
        what = "a missing value (NaN)" if np.isnan(value) else "infinity"
        return InputError(f"{row}, {self.column(column)} holds {what}")

    def masked_cells(self, incomplete: np.ndarray) -> int:
        """How many of these rows need no warning: masked grid cells, and those not selected."""
        if not (len(self.dims) > 1 or self.filtered):
            return 0
        return (
            len(incomplete)
            if is_sparse(incomplete)
            else int(np.isnan(incomplete).all(axis=1).sum())
        )


def warn_skipped(count: int, total: int) -> None:
    if count:
        message = f"{count:,} of {total:,} rows have a missing value and get label -1"
        warnings.warn(message, UserWarning, stacklevel=2)


@dataclass
class Data:
    """A NumPy or Dask array whose last axis is the features."""

    array: Any
    layout: Layout
    labelled: Any  # the xarray input, transposed like `array`
    integers: np.ndarray  # which features were given as integers

    @property
    def lazy(self) -> bool:
        return hasattr(self.array, "dask")

    @property
    def n_features(self) -> int:
        return self.array.shape[-1]

    def rows(self, memory_limit: int | str | None = None, n_jobs: int | None = None) -> Any:
        """The 2-D form, in C order of the sample axes, with known lengths."""
        array = self.array
        if is_sparse(array):
            return array
        if self.lazy:
            from shoalkit.runtime.data import rechunk

            client, budget = current_client(), block_budget(memory_limit)
            array = self.array = with_known_lengths(array, client, budget)
            fits = array.size * working_type(array.dtype).itemsize <= budget
            if not rechunk.entangled(array, 1):
                array = rechunk.joined(array, 1, n_jobs, budget)
            elif fits and not client:
                array = rechunk.in_memory(array, n_jobs, budget)
            else:  # kept, so that the labels need not reorder the data again
                array = self.array = rechunk.joined(array, 1, n_jobs, budget)
        return array.reshape(prod(array.shape[:-1]), self.n_features)

    def per_row(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        dtype: Any,
        width: int | None = None,
        *,
        missing: str = "skip",
        n_jobs: int | None = None,
        work: float = inf,
        in_kind: bool = True,
    ) -> Any:
        """A number (or `width` numbers) for each row, in kind, lazily for lazy input.

        `function` takes read-only C-ordered rows, and gives -1 or NaN for rows that are not finite.
        `work` is about its multiply-adds for a row, if they are few.
        """
        dtype = dtype or working_type(self.array.dtype)
        apply = _Apply(function, self.layout, missing, () if width is None else (width,))
        wrap = self.in_kind if in_kind else lambda values: values
        if self.lazy:
            from shoalkit.runtime.data.rechunk import joined

            last = self.array.ndim - 1
            array = self.array if is_sparse(self.array) else joined(self.array, last, n_jobs)
            axis = {"chunks": (*array.chunks[:-1], width)} if width else {"drop_axis": last}
            meta = np.empty((0,) * (last + len(apply.tail)), dtype)
            return wrap(array.map_blocks(apply, meta=meta, token="assign", **axis))
        rows = self.rows()
        out = np.empty((len(rows), *apply.tail), dtype)
        if len(rows) * work < MIN_THREADED_WORK or len(block_edges(*rows.shape)) == 2:
            gaps = apply.into(out, Block(0, 0, frozen(rows, working_type(rows.dtype)), NO_WEIGHTS))
        else:  # nothing is kept, as each block is seen once
            with start_runtime(rows, None, n_jobs, memory_limit=1) as runtime:
                gaps = runtime.reduce("assign", partial(apply.into, out), int.__add__)
        warn_skipped(gaps, len(out))
        return wrap(out.reshape(*self.array.shape[:-1], *apply.tail))

    def fitted_labels(self, record: LabelRecord, function: Callable[..., np.ndarray]) -> Any:
        """A fit's labels. Lazy ones come from `function` again, and must be those of the fit."""
        shape = self.array.shape[:-1]
        if record.labels is not None and not self.lazy:
            return self.in_kind(record.labels.reshape(shape))
        lazy = self.per_row(function, np.int32, in_kind=False)
        if record.labels is not None:
            import dask.array

            return self.in_kind(dask.array.from_array(record.labels.reshape(shape), lazy.chunks))
        blocks = (tuple(np.diff(record.edges).tolist()),)
        flat = lazy.reshape(-1).rechunk(blocks, method="tasks")
        flat = flat.map_blocks(record.check, meta=np.empty(0, np.int32), token="check-labels")
        return self.in_kind(flat.reshape(shape).rechunk(lazy.chunks, method="tasks"))

    def in_kind(self, values: Any) -> Any:
        """Values on the sample axes, and perhaps a cluster axis, with the input's coordinates."""
        if self.layout.ends:
            return [values[start:stop] for start, stop in pairwise((0, *self.layout.ends))]
        if self.labelled is None:
            return values
        import xarray

        *dims, feature = self.labelled.dims
        coords = {name: c for name, c in self.labelled.coords.items() if feature not in c.dims}
        if values.ndim > len(dims):
            return xarray.DataArray(values, coords, [*dims, "cluster"])
        return xarray.DataArray(values, coords, dims, name="labels")


class LabelRecord:
    """What a fit's last pass keeps: the labels of in-memory rows, or a checksum for each block."""

    def __init__(self, runtime: Runtime) -> None:
        self.edges = runtime.source.edges
        self.labels = np.empty(runtime.n_rows, np.int32) if runtime.in_memory else None
        self.checksums: dict[int, int] = {}

    def add(self, block: Block, labels: np.ndarray) -> dict[int, int]:
        """Runs where the block is. The pass brings what this gives back to `checksums`."""
        if self.labels is None:
            return {block.index: zlib.crc32(labels.data)}
        self.labels[block.start : block.start + len(labels)] = labels
        return {}

    def check(self, labels: np.ndarray, block_id: Any = None) -> np.ndarray:
        if zlib.crc32(np.ascontiguousarray(labels).data) != self.checksums[block_id[0]]:
            raise InputError(
                "the data has changed since it was fitted, so these labels would not be the "
                "fit's. Fit a copy that stays as it is, or persist() a Dask collection first; "
                "predict labels the data as it is now"
            )
        return labels


@dataclass
class _Apply:
    function: Callable[[np.ndarray], np.ndarray]
    layout: Layout
    missing: str
    tail: tuple[int, ...]

    def __call__(self, chunk: np.ndarray, block_info: Any = None) -> np.ndarray:
        rows = frozen(chunk, working_type(chunk.dtype))
        rows = rows if rows.ndim == 2 else rows.reshape(-1, chunk.shape[-1])

        def where(i: int) -> str:
            place = np.add(np.unravel_index(i, chunk.shape[:-1]), _corner(block_info[0]))
            if np.isnan(place).any():
                return f"row {i:,} of chunk {block_info[0]['chunk-location'][0]}"
            return self.layout.row(int(np.ravel_multi_index(place, self.layout.shape)))

        return self._checked(rows, where)[0].reshape(*chunk.shape[:-1], *self.tail)

    def into(self, out: np.ndarray, block: Block) -> int:
        gaps, step = 0, max(MAX_BATCH_VALUES // prod(self.tail), 256)
        for at in range(0, len(block.rows), step):
            rows, start = block.rows[at : at + step], block.start + at
            where = partial(self._row_from, start)
            out[start : start + len(rows)], more = self._checked(rows, where)
            gaps += more
        return gaps

    def _row_from(self, start: int, i: int) -> str:
        return self.layout.row(start + i)

    def _checked(self, rows: Any, where: Callable[[int], str]) -> tuple[np.ndarray, int]:
        values = self.function(rows)
        first = values[:, 0] if self.tail else values
        failed = first == -1 if values.dtype.kind == "i" else ~np.isfinite(first)
        values = values.clip(-1) if values.dtype.kind == "i" else values
        if not failed.any():
            return values, 0
        complete = self.layout.check(rows, where, self.missing)
        # With the cosine metric a row of zeros is missing too.
        complete &= np.asarray(abs(rows.csr if is_sparse(rows) else rows).sum(axis=1)) > 0
        if (failed & complete).any():
            raise InputError(f"{where(int((failed & complete).argmax()))} is too large to square")
        return values, int(failed.sum()) - self.layout.masked_cells(rows[failed])


def _corner(info: dict[str, Any]) -> list[int]:
    return [start for start, _ in info["array-location"][:-1]]
