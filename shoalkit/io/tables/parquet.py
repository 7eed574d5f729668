"""Parquet files, a few row groups' worth at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from shoalkit.errors import InputError
from shoalkit.io.files import InputFile
from shoalkit.io.options import MAX_COLUMNS, ReadOptions
from shoalkit.io.tables.cells import Batch, Batches
from shoalkit.io.tables.dialect import unique_names

BATCH_VALUES = 2**20


class ParquetTable:
    def __init__(self, source: InputFile, options: ReadOptions) -> None:
        self.source, self.options = source, options
        with self._open() as file:
            schema = file.schema_arrow
        if len(schema) > MAX_COLUMNS:
            raise InputError(
                f"{source.name} has {len(schema):,} columns; the limit is {MAX_COLUMNS:,}"
            )
        self._stored = schema.names
        self.names, self.named = unique_names(schema.names), True
        saved = (schema.pandas_metadata or {}).get("index_columns", [])
        self.index = [name for name in self.names if name in saved]
        self.notes: list[str] = []

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with self.source.open() as stream:
            try:
                # Buffered reading keeps one huge row group out of memory.
                yield pq.ParquetFile(stream, buffer_size=2**18, pre_buffer=False)
            except pa.ArrowException as error:
                raise InputError(f"{self.source.name} cannot be read: {error}") from None

    def batches(self, wanted: Sequence[str], text: Sequence[str], shrink: int) -> Batches:
        stored, start = dict(zip(self.names, self._stored, strict=True)), 0
        size = max(BATCH_VALUES // len(wanted) // shrink, 256)
        with self._open() as file:
            for rows in file.iter_batches(size, columns=[stored[name] for name in wanted]):
                columns = {name: rows.column(stored[name]) for name in wanted}
                locate = _row_namer(self.source.name, start)
                yield partial(arrow_batch, columns, locate, self.options.na or ())
                start += len(rows)


def arrow_batch(
    columns: dict[str, pa.Array], locate: Callable[[int], str], na: Sequence[str]
) -> Batch:
    for name, column in columns.items():
        if pa.types.is_dictionary(column.type):
            columns[name] = column.dictionary_decode()
    return Batch(columns, len(next(iter(columns.values()))), locate, na)


def _row_namer(name: str, start: int) -> Callable[[int], str]:
    return lambda row: f"{name}, row {start + row:,}"
