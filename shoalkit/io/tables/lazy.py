"""Large typed tables, left in their files: each thread or worker reads the rows that it needs."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import xarray as xr
from numpy.lib.recfunctions import structured_to_unstructured

from shoalkit.io.arrays.select import only_selected
from shoalkit.io.chunks import from_chunks
from shoalkit.io.options import ReadOptions
from shoalkit.io.output import store
from shoalkit.io.tables.cells import Batch
from shoalkit.io.tables.columnar import SCALAR, ColumnarTable, Stored, steps
from shoalkit.io.tables.columns import ROLES
from shoalkit.missing.decoder import in_type, numbers

MAX_CHUNK_VALUES = 2**26  # a row group with more would crowd a worker, so it is copied in parts
TILE_VALUES = 2**17  # columns become rows within the processor's cache
TEXT: np.dtype = np.dtypes.StringDType()  # xarray would load all objects to learn their type


def open_lazily(
    tables: Iterable[ColumnarTable],
    names: list[Any],
    attrs: dict[str, Any],
    options: ReadOptions,
    cut: Any,
) -> xr.Dataset | None:
    """The dataset that `names` and `attrs` plan, or None if it is small or has to be copied."""
    columns = attrs["columns"]
    used, roles = columns["used"], {role: columns[role] for role in ROLES if role in columns}
    # Only a pass over all rows can tell whether a column that starts empty stays so.
    if "encoding" in attrs or "empty" in columns["left_out"].values():
        return None
    wanted, parts, counts, narrow = [*used, *roles.values()], [], [], True
    wanted += [name for name in cut.wanted if name not in wanted] if cut else []
    carried: dict[str, list[np.dtype]] = {role: [] for role in roles}
    for table in tables:
        counts.append([table.source.name, table.rows])
        if table.rows:
            table, head = _slim(table, wanted), table.head(wanted).columns
            parts += [_Rows(table, *span) for span in _spans(table, used)]
            narrow &= all(_is_narrow(head[name].type) for name in used)
            for role, name in roles.items():
                carried[role].append(_role_type(role, head[name].type, table, name))
    lengths = [part.stop - part.start for part in parts]
    if not is_large(sum(lengths), len(used)) or max(lengths) * len(used) > MAX_CHUNK_VALUES:
        return None

    dtype = np.dtype(options.dtype or ("float32" if narrow else "float64"))
    readers = [partial(part.features, used, dtype) for part in parts]
    features = from_chunks(readers, lengths, [len(used)], np.empty((0, 0), dtype))
    variables: dict[str, Any] = {"features": (("sample", "feature"), features)}
    for role, name in roles.items():
        mixed = role == "id" and len(set(carried[role])) > 1
        kind = TEXT if mixed or TEXT in carried[role] else np.result_type(*carried[role])
        readers = [partial(part.role, role, name, kind) for part in parts]
        variables[role] = "sample", from_chunks(readers, lengths, [], np.empty(0, kind))
    data = xr.Dataset(variables, {"feature": names}, attrs | {"source_rows": counts})
    if not cut:
        return data
    readers = [partial(part.selected, cut) for part in parts]
    selected = from_chunks(readers, lengths, [], np.empty(0, bool))
    return only_selected(data.assign_coords(selected=("sample", selected)))


def is_large(rows: int, width: int) -> bool:
    return rows * width > store.BLOCK_VALUES


def _spans(table: ColumnarTable, used: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Ranges of rows that hold about a block of values, and end where the file's own units do."""
    size, start = max(store.BLOCK_VALUES // len(used), 1), 0
    edges = sorted({*table.edges(table.keys(used))})
    for (before, at), after in zip(pairwise(edges), [*edges[2:], None], strict=False):
        if table.divisible and at - before > 2 * size:
            yield from ((rows.start, rows.stop) for rows in steps(start, at, size))
            start = at
        elif after is None or after - start > size:
            yield start, at
            start = at


def _is_narrow(type: pa.DataType) -> bool:
    """Whether float32 holds every value of this type."""
    if pa.types.is_floating(type):
        return type.bit_width <= 32
    return pa.types.is_boolean(type) or (pa.types.is_integer(type) and type.bit_width <= 16)


def _role_type(role: str, type: pa.DataType, table: ColumnarTable, name: str) -> np.dtype:
    if role != "weight" and pa.types.is_integer(type) and table.complete(name):
        return np.dtype(np.uint64 if type == pa.uint64() else np.int64)
    numeric = pa.types.is_integer(type) or pa.types.is_floating(type) or type == pa.bool_()
    return np.dtype(float) if role == "weight" or (role == "label" and numeric) else TEXT


def _slim(table: ColumnarTable, names: list[str]) -> ColumnarTable:
    """The table without its other columns, since every task carries it."""
    table = copy(table)
    table.names, table.places = names, {name: table.places[name] for name in names}
    table.lengths = {key: table.lengths[key] for key, _ in table.places.values()}
    return table


@dataclass
class _Rows:
    table: ColumnarTable
    start: int
    stop: int

    def features(self, names: Sequence[str], dtype: np.dtype) -> np.ndarray:
        out = np.empty((self.stop - self.start, len(names)), dtype)
        for start, rows, piece in self.table.read(names, self.start, self.stop):
            columns = [self._unmarked(v) for v in self._columns(names, start, rows, piece)]
            target = out[start - self.start :][:rows]
            for tile in steps(0, rows, max(TILE_VALUES // len(columns), 1024)):
                np.concatenate([c[tile] for c in columns], 1, target[tile], casting="unsafe")
        return out

    def _columns(
        self, names: Sequence[str], start: int, rows: int, piece: Stored
    ) -> Iterator[np.ndarray]:
        """The values as matrices to set side by side."""
        table = self.table
        keys = table.keys(names)
        if isinstance(piece, np.ndarray) and all(piece.dtype[key].kind in "biuf" for key in keys):
            yield structured_to_unstructured(piece[keys])  # one copy, with no transposing
            return
        for key, group in groupby(names, lambda name: table.places[name][0]):
            members = list(group)
            if table.lengths[key] > 0:
                values = table.matrix(key, piece[key], start)
                places: list[Any] = [table.places[name][1] for name in members]
                blocks = [values if places == list(range(values.shape[1])) else values[:, places]]
            elif table.lengths[key] == SCALAR and _is_plain(piece[key]):
                blocks = [np.asanyarray(piece[key])[:, None]]
            else:
                batch = table.batch(members, start, rows, piece)
                blocks = [batch.numbers(name)[:, None] for name in members]
            yield from blocks

    def _unmarked(self, values: np.ndarray) -> np.ndarray:
        """NaN in place of the values that the file or the user marks as missing."""
        if marks := in_type(numbers(self.table.na), values.dtype.newbyteorder("=")):
            values = np.ma.array(values, mask=np.isin(values, marks))
        if np.ma.isMaskedArray(values):
            return np.ma.filled(values.astype(np.result_type(values, np.float32)), np.nan)
        return values

    def selected(self, cut: Any) -> np.ndarray:
        if not cut.wanted:
            return np.full(self.stop - self.start, cut.on_arrays())
        pieces = self.table.read(cut.wanted, self.start, self.stop)
        return np.concatenate([cut(self.table.batch(cut.wanted, *piece)) for piece in pieces])

    def role(self, role: str, name: str, dtype: np.dtype) -> np.ndarray:
        pieces = self.table.read([name], self.start, self.stop)
        batches = (self.table.batch([name], *piece) for piece in pieces)
        return np.concatenate([_carried(batch, role, name, dtype) for batch in batches])


def _is_plain(values: Any) -> bool:
    if isinstance(values, np.ndarray):
        return values.dtype.kind in "biuf"
    return pa.types.is_floating(values.type) or pa.types.is_integer(values.type)


def _carried(batch: Batch, role: str, name: str, dtype: np.dtype) -> np.ndarray:
    if dtype.kind in "iu":
        return batch.columns[name].to_numpy().astype(dtype, copy=False)
    if dtype.kind == "f":
        return batch.numbers(name)
    text = batch.text(name) if role == "id" else batch.words(name)
    return text.fill_null("").to_numpy(zero_copy_only=False).astype(dtype)
