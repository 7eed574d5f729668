"""Arrow's own files, which Feather 2 files are, and its streams, as Hugging Face saves them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, islice

import pyarrow as pa
import pyarrow.compute as pc

from shoalkit.io.files import InputFile, reading
from shoalkit.io.options import ReadOptions
from shoalkit.io.tables.columnar import SCALAR, VARYING, ColumnarTable, Stored, steps


def list_lengths(schema: pa.Schema, head: Callable[[str], pa.Array]) -> list[tuple[str, int]]:
    """Each column's name and the length of its lists.

    pandas saves embeddings as lists of any length, so the first rows, from `head`, decide.
    """

    def length(field: pa.Field) -> int:
        type = getattr(field.type, "storage_type", field.type)
        fixed = pa.types.is_fixed_size_list(type)
        if not (fixed or pa.types.is_list(type) or pa.types.is_large_list(type)):
            return SCALAR
        if not (pa.types.is_floating(type.value_type) or pa.types.is_integer(type.value_type)):
            return SCALAR  # the reader leaves it out as nested
        if fixed:
            return type.list_size
        found = pc.list_value_length(head(field.name)).drop_null().unique().to_pylist()
        return found[0] if len(found) == 1 and found[0] else VARYING

    return [(field.name, length(field)) for field in schema]


def saved_index(schema: pa.Schema) -> list:
    return (schema.pandas_metadata or {}).get("index_columns", [])


class ArrowTable(ColumnarTable):
    divisible = False

    def __init__(self, source: InputFile, options: ReadOptions) -> None:
        self.path = source.local_path
        with reading(source.name):
            with self._open(None) as reader:
                schema = reader.schema
            self.fields = schema.names
            # The metadata has no row counts, so one column is read, of a fixed width if possible.
            flat = [field.name for field in schema if pa.types.is_primitive(field.type)]
            counts = [len(batch) for batch in self._batches((flat or self.fields)[:1])]
            self.starts = [0, *accumulate(counts)]

            def head(key: str) -> pa.Array:
                columns = (batch[key] for batch in self._batches([key]) if len(batch))
                return next(columns, pa.array([], schema.field(key).type))

            stored, index = list_lengths(schema, head), saved_index(schema)
        super().__init__(source, options, stored, self.starts[-1])
        self.index = [name for name in self.names if name in index]

    @contextmanager
    def _open(self, keys: Sequence[str] | None) -> Iterator[pa.RecordBatchReader]:
        positions = None if keys is None else sorted(map(self.fields.index, keys))
        options = pa.ipc.IpcReadOptions(included_fields=positions)
        with pa.memory_map(self.path) as file:
            is_file = file.read(6) == b"ARROW1"
            file.seek(0)
            yield (pa.ipc.open_file if is_file else pa.ipc.open_stream)(file, options=options)

    def _batches(self, keys: Sequence[str], first: int = 0) -> Iterator[pa.RecordBatch]:
        with self._open(keys) as reader:
            batches: Iterator[pa.RecordBatch]
            if isinstance(reader, pa.ipc.RecordBatchFileReader):
                batches = map(reader.get_batch, range(first, reader.num_record_batches))
            else:
                batches = islice(reader, first, None)
            for batch in batches:
                batch.validate(full=True)  # these files have no checksums, and offsets are trusted
                yield batch

    def pieces(self, keys: Sequence[str], start: int, stop: int, size: int) -> Iterator[Stored]:
        first, last = self.starts.index(start), self.starts.index(stop)
        for batch in islice(self._batches(keys, first), last - first):
            for rows in steps(0, len(batch), size):
                yield {key: batch[key][rows] for key in keys}

    def edges(self, keys: Sequence[str]) -> Sequence[int]:
        return self.starts

    def complete(self, name: str) -> bool:
        key, place = self.places[name]
        with reading(self.source.name):
            return place is None and not any(b[key].null_count for b in self._batches([key]))


read = ArrowTable
