"""Text tables, cut into blocks of whole rows that Arrow parses on any thread."""

import io
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from itertools import compress, islice

import numpy as np
import pyarrow as pa
from pyarrow import csv

from shoalkit.errors import InputError
from shoalkit.io.files import InputFile, text_stream
from shoalkit.io.formats import FORMATS
from shoalkit.io.options import MAX_LINE, ReadOptions
from shoalkit.io.tables.cells import MISSING, Batch, Batches
from shoalkit.io.tables.dialect import Dialect, find_dialect, unique_names
from shoalkit.io.tables.totals import TOTALS, holds_totals
from shoalkit.io.tables.wide import MIN_WIDE, read_wide

BLOCK = 2**22  # characters that one thread parses at once
MAX_BLOCK = 2**25  # the same for the widest tables
LINES_IN_CELL = 1000  # a quote that is open for longer is taken to be a stray one


def block_size(columns: int) -> int:
    """Each column of a block has a fixed cost, so wide tables get larger blocks."""
    return min(max(BLOCK, 4096 * columns), MAX_BLOCK)


class TextTable:
    def __init__(
        self, source: InputFile, options: ReadOptions, first: Dialect | None = None
    ) -> None:
        self.source, self.options = source, options
        self._totals: bool | None = False  # whether a last row named "Total" is passed over
        with closing(self._blocks(BLOCK, 0)) as blocks:
            _, head = next(blocks, (0, b""))
        above, _, last = head.rstrip().rpartition(b"\n")
        if b"\n" in above and TOTALS.search(last):  # it may not look like the other rows
            head = above
        if 10 * head.count(0, 0, 1000) > len(head[:1000]):  # zero bytes are valid UTF-8
            raise self._not_text()
        self.dialect = dialect = find_dialect(head.decode(), source.name, options, first)
        self.names, self.named, self.notes = dialect.names, dialect.named, dialect.notes
        self._totals = None
        self.index = dialect.names[:1] if dialect.indexed else []

    def widest(self) -> int:
        """The most cells in any row."""
        dialect = self.dialect
        with closing(self._blocks(BLOCK, dialect.skip)) as blocks:
            rows = (r for _, text in blocks for _, r in dialect.records(text.decode().split("\n")))
            return max((len(dialect.split(row)) for row in rows), default=0)

    def widen(self, width: int) -> None:
        """Add numeric columns, for rows that are longer than the first ones."""
        more = width - len(self.names)
        self.names = self.dialect.names = unique_names(self.names + [""] * more)
        self.dialect.numeric += [True] * more

    def batches(self, wanted: Sequence[str], text: Sequence[str], shrink: int) -> Batches:
        plain = dict.fromkeys(wanted, pa.string())
        pairs = zip(self.names, self.dialect.numeric, strict=True)
        numeric = {name for name, is_numeric in pairs if is_numeric}.intersection(wanted)
        typed = plain | dict.fromkeys(numeric.difference(text), pa.float64())
        size = block_size(len(self.names)) // shrink
        with closing(self._blocks(size, self.dialect.skip)) as blocks:
            for line, block in blocks:
                yield partial(self._parse, block, line, typed, plain)

    def _blocks(self, size: int, skip: int) -> Generator[tuple[int, bytes]]:
        """Blocks that end between rows, each with the number of its first line."""
        line = 1 + self.options.skip_rows + skip
        with self.source.open() as stream:
            file = text_stream(stream, self.options.text_encoding)
            try:
                for number in range(1, line):
                    if not self._rest_of_line(file, number):
                        return
                block = file.read(size).encode()
                while block:
                    lines = _count(block, "\n")
                    begun = len(block) - block.rfind(b"\n") - 1
                    rest = [self._rest_of_line(file, line + lines, begun)]
                    if _odd_quotes(block) != _odd_quotes(rest[0]):
                        for more in range(1, LINES_IN_CELL):
                            rest.append(self._rest_of_line(file, line + lines + more))
                            if _odd_quotes(rest[-1]) or sum(map(len, rest)) > MAX_LINE:
                                break
                    following = file.read(size).encode()
                    block = b"".join([block, *rest])
                    yield line, block if following else self._without_footer(block, line)
                    line, block = line + lines + len(rest), following
            except UnicodeError:
                raise self._not_text() from None

    def _rest_of_line(self, file: io.TextIOWrapper, line: int, begun: int = 0) -> bytes:
        rest = file.readline(max(MAX_LINE - begun, 0) + 1).encode()
        if begun + len(rest.rstrip(b"\n")) > MAX_LINE:
            raise InputError(
                f"{self.source.name}, line {line:,} is longer than the limit of {MAX_LINE:,} bytes"
            )
        return rest

    def _without_footer(self, block: bytes, line: int) -> bytes:
        """Spreadsheets end a table with rows of bare delimiters, and often with totals."""
        end = len(block.rstrip(b",;|\t \n"))
        start = block.rfind(b"\n", 0, end) + 1
        block = block[: block.find(b"\n", end) + 1 or None]
        if not TOTALS.search(block, start) or _odd_quotes(block[start:]):
            return block
        if self._totals is None:
            self._totals = True  # while the rows above it are read, to add them up
            self._totals = self._adds_up(block[start:], line + _count(block[:start], "\n"))
        return block[:start] if self._totals else block

    def _adds_up(self, row: bytes, line: int) -> bool:
        names = list(compress(self.names, self.dialect.numeric))
        _, record = next(self.dialect.records([row.decode()]), (0, ""))
        cells = dict(zip(self.names, self.dialect.split(record), strict=False))
        columns = {name: pa.array([cells.get(name, "")]) for name in names}
        last = Batch(columns, 1, str, self.options.na or (), self.dialect.decimal)
        with closing(self.batches(names, (), 1)) as batches:
            found = bool(names) and holds_totals(last, (parse() for parse in batches))
        text = row.decode().strip()[:60]
        if found:
            self.notes.append(f"passed over the totals in line {line:,}: {text!r}")
        else:
            self.notes.append(f"kept line {line:,}, as it does not hold the totals: {text!r}")
        return found

    def _not_text(self) -> InputError:
        endings = " ".join(form.suffixes[0] for form in FORMATS.values() if any(form.suffixes))
        return InputError(
            f"{self.source.name} is not {self.options.text_encoding} text. For other text, pass "
            f"--text-encoding (such as cp1252 or utf-16). A binary file's name must end in one of "
            f"{endings}"
        )

    def _parse(self, block: bytes, line: int, typed: dict, plain: dict) -> Batch:
        """Parse a block as it stands if that works, and with more care if not."""
        dialect = self.dialect

        def locate(row: int) -> str:
            number, _ = next(islice(dialect.records(block.decode().split("\n")), row, None))
            return f"{self.source.name}, line {line + number:,}"

        table = None
        if dialect.delimiter != " " and b"#" not in block and not _odd_quotes(block):
            table = self._read(block, typed)
        if table is None:
            records = [record for _, record in dialect.records(block.decode().split("\n"))]
            if records and dialect.quote_is_open(records[-1]):
                raise InputError(f"{locate(len(records) - 1)}: a quote opens here and never closes")
            if self.options.ragged:
                gap, width = f"{dialect.delimiter}NA", len(self.names)
                records = [row + gap * (width - len(dialect.split(row))) for row in records]
            clean = "\n".join(records).encode() or b"\n"
            if (table := self._read(clean, typed)) is None:
                table = self._read(clean, plain)
            if table is None:
                widths = [len(dialect.split(record)) for record in records]
                row = next((i for i, n in enumerate(widths) if n != len(self.names)), None)
                if row is None:
                    raise InputError(f"{locate(0)} or later: a quote is misplaced")
                raise InputError(
                    f"{locate(row)} has {widths[row]:,} cells, but the table has "
                    f"{len(self.names):,} columns"
                )
        rows = len(next(iter(table.values())))
        if b'"' in block and _count(block, "\n") > rows:  # some cells hold line breaks
            self._refuse_swallowed_rows(block, line)
        return Batch(table, rows, locate, self.options.na or (), dialect.decimal)

    def _refuse_swallowed_rows(self, block: bytes, line: int) -> None:
        for number, record in self.dialect.records(block.decode().split("\n")):
            if "\n" in record and self.dialect.holds_rows(record):
                last = line + number + record.count("\n")
                raise InputError(
                    f"{self.source.name}, line {line + number:,}: a quote opens here and closes in "
                    f"line {last:,}, so one cell holds lines that look like rows; close or remove "
                    "the stray quotes"
                )

    def _read(self, data: bytes, types: dict[str, pa.DataType]) -> dict[str, pa.Array] | None:
        missing = [*MISSING, *(self.options.na or ())]
        if len(self.names) >= MIN_WIDE and b'"' not in data and data.strip():
            return read_wide(data, self.dialect, self.names, types, missing)
        once = csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=self.names)
        parse = csv.ParseOptions(delimiter=self.dialect.delimiter, newlines_in_values=b'"' in data)
        convert = csv.ConvertOptions(
            check_utf8=False,
            column_types=types,
            include_columns=list(types),
            null_values=missing,
            decimal_point=self.dialect.decimal or ".",
        )
        try:
            table = csv.read_csv(pa.py_buffer(data), once, parse, convert)
        except pa.ArrowInvalid:
            return None
        chunked = zip(table.column_names, table.columns, strict=True)
        return {name: column.combine_chunks() for name, column in chunked}


read = TextTable


def _count(data: bytes, character: str) -> int:
    """Several times faster than `bytes.count`, and other threads run meanwhile."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def _odd_quotes(data: bytes) -> bool:
    return b'"' in data and _count(data, '"') % 2 == 1
