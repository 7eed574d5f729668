"""Web logs as requests: Common and Combined Log Format, JSON lines, or tables."""

import codecs
import re
from collections import defaultdict
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import chain
from operator import call
from typing import Any

import numpy as np
import pyarrow as pa

from shoalkit.budget import Budget
from shoalkit.errors import InputError
from shoalkit.io.files import InputFile, Paths, Scratch, as_names, expand, text_stream
from shoalkit.io.options import MAX_LINE, ReadOptions
from shoalkit.io.tables.cells import Batch, Table
from shoalkit.io.tables.reader import MAX_THREADS, open_table
from shoalkit.progress import stage
from shoalkit.resources import thread_count
from shoalkit.services.logs import formats
from shoalkit.services.logs.columns import Columns, choose, without_addresses
from shoalkit.services.logs.formats import Parsed
from shoalkit.services.logs.requests import Requests
from shoalkit.services.options import LogOptions

BLOCK_BYTES = 2**22
THREAD_BYTES = 32 * BLOCK_BYTES  # an allowance for one thread's blocks and temporary arrays
HEAD_LINES = 100  # JSON keys are chosen from this many lines
MAX_FRAGMENT_LINES = 3  # rotation can leave a file with just a notice or part of a line
W3C_FIELDS = re.compile(rb"^#Fields: *(.*)", re.MULTILINE)  # the header of IIS and CloudFront

# A parsed block, a function from a row to its place and text, and one that tells blank rows.
Part = tuple[Parsed, Callable[[int], tuple[str, str]], Callable[[np.ndarray], np.ndarray]]


class LogReader:
    """Reads several files as one log, and any later log with the same choice of columns."""

    def __init__(
        self,
        options: LogOptions,
        scratch: Scratch,
        threads: int | None = None,
        budget: Budget | None = None,
    ) -> None:
        self.options, self.scratch, self.budget = options, scratch, budget or Budget()
        affordable = max(self.budget.spare // THREAD_BYTES, 1)
        self.threads = min(thread_count(threads), MAX_THREADS, affordable)
        self._varied: set[str] = set()  # service keys that have shown several values
        self._values: dict[str, set[str]] = defaultdict(set)
        self._settled = False
        self._notes: list[str] = []
        self._header: list[str] = []  # the latest table's, for parts that were split off it
        self._errors: list[InputError] = []  # of files that were taken for fragments

    def read(self, paths: Paths) -> Requests:
        sources = [source for name in as_names(paths) for source in expand(name, self.scratch)]
        with stage("Reading") as report, ThreadPoolExecutor(self.threads) as pool:
            while (requests := self._attempt(sources, pool, report)) is None:
                pass
        requests.close()
        requests.notes, self._settled = list(dict.fromkeys(self._notes)), True
        self._check(requests, paths)
        return requests

    def _attempt(
        self, sources: list[InputFile], pool: ThreadPoolExecutor, report: Callable[..., Any]
    ) -> Requests | None:
        """None if another key has turned out to name the service, so that reading starts again."""
        requests = Requests(self.scratch, self.budget)
        self._header, self._errors, self._notes = [], [], []
        for source in sources:
            with closing(self._parts(source)) as parts:
                line = 1
                for part in pool.map(call, parts, buffersize=self.threads + 1):
                    if self._newly_varied(part[0].seen):
                        return None
                    line += _add(requests, part, source.name, line)
                    report(requests.count, f"{requests.count:,} requests")
        return requests

    def _newly_varied(self, seen: Mapping[str, list[str]]) -> bool:
        for key, values in seen.items():
            self._values[key].update(values)
        varied = set() if self._settled else {key for key in seen if len(self._values[key]) > 1}
        self._varied |= varied
        return bool(varied)

    def _check(self, requests: Requests, paths: Paths) -> None:
        if requests.count < max(requests.unreadable, 1):
            if self._errors:
                raise self._errors[0]
            if not requests.first_unreadable:
                raise InputError(f"there are no requests in {', '.join(as_names(paths)[:8])}")
            place, text = requests.first_unreadable
            raise InputError(
                f"{requests.unreadable:,} of {requests.unreadable + requests.count:,} lines have "
                f"no readable time, service or cost; the first is {place}: {text!r}. "
                "--time-column, --service-column and --time-format say how to read JSON and tables"
            )
        low, high = np.quantile(requests.sample(), [0, 1])
        if not self.options.time_format and 30_000 < low <= high < min(low + 4000, 60_000):
            raise InputError(
                f"times such as {low:g} could be seconds or a spreadsheet's days; "
                "pass --time-format seconds or --time-format spreadsheet"
            )

    def _parts(self, source: InputFile) -> Generator[Callable[[], Part]]:
        """Work that parses the file, a block at a time."""
        head = b""
        if source.format == "text":
            with closing(_blocks(source, self.options.text_encoding)) as blocks:
                if not (head := next((block for block in blocks if block.strip()), b"")):
                    return
                if parse := self._line_parser(head, source.name):
                    yield from (partial(_lines, parse, block) for block in chain([head], blocks))
                    return
        try:
            table, columns = self._table(source, head)
        except InputError as error:
            if not 0 < head.count(b"\n") <= MAX_FRAGMENT_LINES:
                raise
            self._errors.append(error)
            yield partial(_lines, partial(formats.parse_common, depth=0), head)
            return
        with closing(table.batches(columns.names, columns.text, 1)) as batches:
            yield from (partial(_rows, batch, columns, self.options.depth) for batch in batches)
        self._notes += map(without_addresses, table.notes)

    def _line_parser(self, head: bytes, name: str) -> Callable[[bytes], Parsed] | None:
        """How to parse a file that starts with this block; None for a table."""
        if re.match(rb"\s*\[\s*\{", head):
            raise InputError(f"{name} is one JSON array; a log must have one object on each line")
        options, lines = self.options, head.split(b"\n", HEAD_LINES)[:-1]
        records = [found for found in map(formats.record, lines) if found]
        if example := {k: v for found in records for k, v in found.items() if v is not None}:
            first = partial(formats.as_columns, records)
            columns = self._choose(list(example), True, first, name)
            example = {key: example[key] for key in columns.names}
            return lambda block: columns.parse(
                Batch(formats.json_columns(block, example), 0, str), options.depth
            )
        if re.search(formats.STAMP.pattern + b'[^"]', head):  # in a CSV cell, quotes are doubled
            if options.time_column or options.service_column or options.cost_column:
                raise InputError(f"{name} is in Common Log Format, which has no columns to choose")
            return partial(formats.parse_common, depth=options.depth)
        return None

    def _table(self, source: InputFile, head: bytes) -> tuple[Table, Columns]:
        reading = ReadOptions(text_encoding=self.options.text_encoding)
        if fields := W3C_FIELDS.search(head):
            self._header = fields[1].decode(errors="replace").split()
            delimiter = "\t" if b"\t" in head else " "
            reading = reading.but({"header": False, "delimiter": delimiter})
        table = open_table(source, reading)
        if not table.named and len(table.names) == len(self._header):
            table.names, table.named = self._header, True
        self._header = table.names if table.named else self._header

        def first(names: list[str]) -> Mapping[str, pa.Array]:
            with closing(table.batches(names, names, 64)) as batches:
                empty = dict.fromkeys(names, pa.nulls(0, pa.string()))
                return next((read().columns for read in batches), empty)

        return table, self._choose(table.names, table.named, first, source.name)

    def _choose(self, names: list[str], named: bool, first: Any, file: str) -> Columns:
        columns = choose(names, named, first, file, self.options, self._varied)
        self._notes += [columns.note] if columns.note else []
        return columns


def _add(requests: Requests, part: Part, file: str, line: int) -> int:
    """Add the requests of a block that starts at `line`, and give its number of lines."""
    parsed, show, blank = part
    bad = np.isnan(parsed.times + parsed.costs) | (parsed.codes < 0)
    good = ~bad if bad.any() else slice(None)
    if len(rows := np.flatnonzero(bad)) and len(rows := rows[~blank(rows)]):
        requests.unreadable += len(rows)
        if not requests.first_unreadable:
            place, text = show(row := int(rows[0]))
            place = place or f"{file}, line {line + row:,}"
            requests.first_unreadable = place, without_addresses(text)
    requests.add(parsed.times[good], parsed.codes[good], parsed.names, parsed.costs[good])
    return len(bad)


def _blocks(source: InputFile, encoding: str) -> Generator[bytes]:
    """Whole lines in UTF-8. Logs hold whatever bytes clients sent, so none is an error."""
    with source.open() as stream:
        text = text_stream(stream, encoding, "replace")
        plain = text.encoding == "utf-8-sig"  # which is parsed as it is, to save time
        file: Any = stream if plain else text
        as_bytes: Any = bytes if plain else str.encode
        block = as_bytes(file.read(BLOCK_BYTES)).removeprefix(codecs.BOM_UTF8)
        while block:
            if len(rest := as_bytes(file.readline(MAX_LINE + 1))) > MAX_LINE:
                raise InputError(f"{source.name} has a line of more than {MAX_LINE:,} bytes")
            if b"\n" not in block:
                block, rest = block.replace(b"\r", b"\n"), rest.replace(b"\r", b"\n")
            yield b"".join([block, rest, b"" if (rest or block).endswith(b"\n") else b"\n"])
            block = as_bytes(file.read(BLOCK_BYTES))


def _lines(parse: Callable[[bytes], Parsed], block: bytes) -> Part:
    def blank(rows: np.ndarray) -> np.ndarray:
        ends = np.append(0, np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        return np.array([not block[ends[row] : ends[row + 1]].strip() for row in rows])

    def show(row: int) -> tuple[str, str]:
        return "", block.split(b"\n", row + 1)[row].decode(errors="replace")

    return parse(block), show, blank


def _rows(read: Callable[[], Batch], columns: Columns, depth: int) -> Part:
    batch = read()

    def show(row: int) -> tuple[str, str]:
        shown = [*columns.time, columns.service, *columns.cost]
        return batch.locate(row), ", ".join(str(batch.columns[name][row]) for name in shown)

    def blank(rows: np.ndarray) -> np.ndarray:
        cells = (batch.text(name).take(rows).fill_null("").to_numpy(False) for name in columns.text)
        return np.all([column == "" for column in cells], axis=0)

    return columns.parse(batch, depth), show, blank
