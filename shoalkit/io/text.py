"""Text tables, cut into blocks of whole rows that Arrow parses on any thread."""

import codecs
import io
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice

import pyarrow as pa
from pyarrow import csv

from shoalkit.errors import InputError
from shoalkit.io.cells import MISSING, Batch, Batches
from shoalkit.io.files import Source
from shoalkit.io.layout import find_layout
from shoalkit.io.options import MAX_LINE, ReadOptions

BLOCK = 2**22  # characters
MAX_BLOCK = 2**25
LINES_IN_CELL = 1000  # a quote that is open for longer is taken to be a stray one


class TextTable:
    def __init__(self, source: Source, options: ReadOptions) -> None:
        self.source, self.options = source, options
        with closing(self._blocks(BLOCK, 0)) as blocks:
            _, head = next(blocks, (0, ""))
        if "\0" in head[:1000]:
            raise self._not_text()
        self.layout = layout = find_layout(head, source.name, options)
        self.names, self.named, self.notes = layout.names, layout.named, layout.notes
        self.index = layout.names[:1] if layout.indexed else []

    def batches(self, wanted: Sequence[str], text: Sequence[str], shrink: int) -> Batches:
        plain = dict.fromkeys(wanted, pa.string())
        pairs = zip(self.names, self.layout.numeric, strict=True)
        numeric = {name for name, is_numeric in pairs if is_numeric}.intersection(wanted)
        typed = plain | dict.fromkeys(numeric.difference(text), pa.float64())
        # Each column of a block has a fixed cost, so wide tables get larger blocks.
        size = min(max(BLOCK, 4096 * len(self.names)), MAX_BLOCK) // shrink
        with closing(self._blocks(size, self.layout.skip)) as blocks:
            for line, block in blocks:
                yield partial(self._parse, block, line, typed, plain)

    def _blocks(self, size: int, skip: int) -> Generator[tuple[int, str], None, None]:
        """Blocks that end between rows, each with the number of its first line."""
        try:
            encoding = codecs.lookup(self.options.text_encoding).name
        except LookupError as error:
            raise InputError(f"--text-encoding: {error}") from None
        line = 1 + self.options.skip_rows + skip
        with self.source.open() as stream:
            file = io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding)
            try:
                for number in range(1, line):
                    if not self._rest_of_line(file, number):
                        return
                block = file.read(size)
                while block:
                    lines = block.count("\n")
                    rest = [self._rest_of_line(file, line + lines, block)]
                    if _odd_quotes(block) != _odd_quotes(rest[0]):
                        for more in range(1, LINES_IN_CELL):
                            rest.append(self._rest_of_line(file, line + lines + more))
                            if rest[-1].count('"') % 2 or sum(map(len, rest)) > MAX_LINE:
                                break
                    following = file.read(size)
                    block = "".join([block, *rest])
                    yield line, block if following else _without_empty_rows(block)
                    line, block = line + lines + len(rest), following
            except UnicodeError:
                raise self._not_text() from None

    def _rest_of_line(self, file: io.TextIOWrapper, line: int, before: str = "") -> str:
        room = MAX_LINE - (len(before) - before.rfind("\n") - 1)
        rest = file.readline(max(room, 0) + 1)
        if len(rest.rstrip("\n")) > room:
            raise InputError(
                f"{self.source.name}, line {line:,} is longer than {MAX_LINE:,} characters, "
                "which is the limit"
            )
        return rest

    def _not_text(self) -> InputError:
        return InputError(
            f"{self.source.name} is not {self.options.text_encoding} text; if it is a table, pass "
            "--text-encoding (such as cp1252 or utf-16), or end its name as its format does"
        )

    def _parse(self, block: str, line: int, typed: dict, plain: dict) -> Batch:
        """Parse a block as it stands if that works, and with more care if not."""
        layout = self.layout

        def locate(row: int) -> str:
            number, _ = next(islice(layout.records(block.split("\n")), row, None))
            return f"{self.source.name}, line {line + number:,}"

        table = None
        if layout.delimiter != " " and "#" not in block and not _odd_quotes(block):
            table = self._read(block, typed)
        if table is None:
            records = [record for _, record in layout.records(block.split("\n"))]
            if records and layout.quote_is_open(records[-1]):
                raise InputError(f"{locate(len(records) - 1)}: a quote opens here and never closes")
            clean = "\n".join(records)
            table = self._read(clean, typed)
            if table is None:
                table = self._read(clean, plain)
            if table is None:
                widths = [len(layout.split(record)) for record in records]
                row = next((i for i, n in enumerate(widths) if n != len(self.names)), None)
                if row is None:
                    raise InputError(f"{locate(0)} or later: a quote is misplaced")
                raise InputError(
                    f"{locate(row)} has {widths[row]:,} cells, but the table has "
                    f"{len(self.names):,} columns"
                )
        chunked = zip(table.column_names, table.columns, strict=True)
        columns = {name: column.combine_chunks() for name, column in chunked}
        return Batch(columns, len(table), locate, self.options.na or (), layout.decimal)

    def _read(self, text: str, types: dict[str, pa.DataType]) -> pa.Table | None:
        data = text.encode() or b"\n"
        try:
            return csv.read_csv(
                pa.py_buffer(data),
                csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=self.names
                ),
                csv.ParseOptions(delimiter=self.layout.delimiter, newlines_in_values='"' in text),
                csv.ConvertOptions(
                    check_utf8=False,
                    column_types=types,
                    include_columns=list(types),
                    null_values=[*MISSING, *(self.options.na or ())],
                    decimal_point=self.layout.decimal or ".",
                ),
            )
        except pa.ArrowInvalid:
            return None


def _odd_quotes(text: str) -> bool:
    return '"' in text and text.count('"') % 2 == 1


def _without_empty_rows(block: str) -> str:
    """Spreadsheets save rows of bare delimiters below a table."""
    end = block.find("\n", len(block.rstrip(",;|\t \n")))
    return block if end < 0 else block[: end + 1]
