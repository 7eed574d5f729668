"""HDF5 tables: datasets with a record of named fields in each row, as PyTables writes them."""

from collections.abc import Iterator, Sequence
from typing import Any

import h5py
import numpy as np
import pyarrow as pa

from shoalkit.io.files import InputFile, reading
from shoalkit.io.options import ReadOptions
from shoalkit.io.request import called
from shoalkit.io.tables.columnar import (
    MAX_READ_BYTES,
    SCALAR,
    VARYING,
    ColumnarTable,
    Stored,
    record_length,
    steps,
)


def _datasets(file: h5py.File) -> tuple[list[str], list[str]]:
    """The names of the tables, and of the arrays that could be clustered in their place."""
    tables: list[str] = []
    arrays: list[str] = []

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and "/_i_" not in f"/{name}":  # PyTables' indexes
            if item.dtype.names and item.ndim == 1:
                tables.append(name)
            elif item.dtype.kind in "biuf" and item.ndim and item.size > 1:
                arrays.append(name)

    file.visititems(visit)
    return tables, arrays


def recognises(source: InputFile) -> bool:
    if not h5py.is_hdf5(source.local_path):
        return False
    with reading(source.name), h5py.File(source.local_path) as file:
        tables, arrays = _datasets(file)
    asked = (source.request.asked_part or "").removeprefix("/")
    return bool(tables) and (not arrays or (asked not in arrays and bool(called(asked, tables))))


class Hdf5Table(ColumnarTable):
    def __init__(self, source: InputFile, options: ReadOptions) -> None:
        self.path = source.local_path
        with reading(source.name), h5py.File(self.path) as file:
            self.key = source.request.choose(source.name, "table", _datasets(file)[0])
            dataset = file[self.key]
            stored = [(name, _length(dataset.dtype[name])) for name in dataset.dtype.names]
            rows, self.step = len(dataset), dataset.chunks and dataset.chunks[0]
        super().__init__(source, options, stored, rows)

    def pieces(self, keys: Sequence[str], start: int, stop: int, size: int) -> Iterator[Stored]:
        with h5py.File(self.path) as file:
            dataset, step = file[self.key], self.step or 1
            size = min(size, MAX_READ_BYTES // dataset.dtype.itemsize)
            for rows in steps(start, stop, max(size // step, 1) * step):
                records = dataset[rows]  # HDF5 is slower at picking fields than at reading all
                plain = not records.dtype.hasobject
                yield records if plain else {key: self._column(records[key], key) for key in keys}

    def _column(self, values: np.ndarray, key: str) -> Any:
        if values.dtype != object:
            return values
        if self.lengths[key] == VARYING:
            return pa.array(list(values))
        return pa.array([value.decode(errors="replace") for value in values], pa.string())

    def edges(self, keys: Sequence[str]) -> Sequence[int]:
        return [*range(0, self.rows, self.step or self.rows), self.rows]


def _length(dtype: np.dtype) -> int:
    if h5py.check_string_dtype(dtype):
        return SCALAR
    return VARYING if h5py.check_vlen_dtype(dtype) is not None else record_length(dtype)


read = Hdf5Table
