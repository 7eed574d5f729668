"""Parquet files, a part of a row group at a time."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from shoalkit.io.files import InputFile, reading
from shoalkit.io.options import ReadOptions
from shoalkit.io.tables.arrow import list_lengths, saved_index
from shoalkit.io.tables.columnar import ColumnarTable, Stored

HEAD_ROWS = 1024  # if this many lists have one length, all are taken to have it


class ParquetTable(ColumnarTable):
    divisible = False

    def __init__(self, source: InputFile, options: ReadOptions) -> None:
        self.source = source
        with reading(source.name), self._open() as file:
            schema, groups = file.schema_arrow, range(file.num_row_groups)
            self.starts = [0, *accumulate(file.metadata.row_group(i).num_rows for i in groups)]

            def head(key: str) -> pa.Array:
                columns = (rows[key] for rows in file.iter_batches(HEAD_ROWS, columns=[key]))
                return next(columns, pa.array([], schema.field(key).type))

            stored, index = list_lengths(schema, head), saved_index(schema)
        super().__init__(source, options, stored, self.starts[-1])
        self.index = [name for name in self.names if name in index]

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with ExitStack() as stack:
            local = self.source.local  # Arrow's own file needs no GIL
            stream = stack.enter_context(
                pa.OSFile(self.source.path) if local else self.source.open()
            )
            # Buffered reading keeps one huge row group out of memory.
            yield pq.ParquetFile(
                stream, buffer_size=2**18, pre_buffer=False, page_checksum_verification=True
            )

    def pieces(self, keys: Sequence[str], start: int, stop: int, size: int) -> Iterator[Stored]:
        groups = range(self.starts.index(start), self.starts.index(stop))
        with self._open() as file:
            # Arrow may use threads on a whole file. Parts are already read in parallel tasks.
            threads = stop - start == self.rows
            for rows in file.iter_batches(size, groups, keys, use_threads=threads):
                yield {key: rows[key] for key in keys}

    def edges(self, keys: Sequence[str]) -> Sequence[int]:
        return self.starts

    def complete(self, name: str) -> bool:
        key, place = self.places[name]
        with reading(self.source.name), self._open() as file:
            paths = [column.path for column in file.schema]
            if place is not None or key not in paths:
                return False
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            facts = [group.column(paths.index(key)).statistics for group in groups]
            return all(f is not None and f.has_null_count and not f.null_count for f in facts)


read = ParquetTable
