"""Parquet files, a few row groups' worth at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from shoalkit.errors import InputError
from shoalkit.io.files import InputFile
from shoalkit.io.options import ReadOptions, check_width
from shoalkit.io.tables.cells import Batch, Batches
from shoalkit.io.tables.dialect import unique_names

BATCH_VALUES = 2**20  # 8 MB of float64 for each thread


class ParquetTable:
    def __init__(self, source: InputFile, options: ReadOptions) -> None:
        self.source, self.options = source, options
        with self._open() as file:
            schema = file.schema_arrow
        check_width(source.name, len(schema))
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
                locate = partial(self._locate, start)
                yield partial(Batch, columns, len(rows), locate, self.options.na or ())
                start += len(rows)

    def _locate(self, start: int, row: int) -> str:
        return f"{self.source.name}, row {start + row:,}"


read = ParquetTable
