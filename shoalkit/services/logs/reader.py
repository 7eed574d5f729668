"""Web logs as requests: Common and Combined Log Format, JSON lines, or tables."""

import codecs
import re
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import chain

import numpy as np

from shoalkit.errors import InputError
from shoalkit.io.files import InputFile, Paths, Scratch, as_names, find_sources, listed
from shoalkit.io.options import MAX_LINE, ReadOptions
from shoalkit.io.tables.cells import Batch
from shoalkit.io.tables.columns import Finder
from shoalkit.io.tables.reader import MAX_THREADS, ahead, open_table
from shoalkit.progress import stage
from shoalkit.resources import thread_count
from shoalkit.services.logs import formats
from shoalkit.services.logs.formats import Parsed
from shoalkit.services.logs.requests import Requests
from shoalkit.services.options import LogOptions

BLOCK_BYTES = 2**22
HEAD_LINES = 100  # a file's format is decided from this many lines

# Names that are taken without being asked for, best first. None of them names a client.
KEYS = {
    "time": "time timestamp @timestamp ts time_iso8601 time_local datetime date_time StartUTC date",
    "service": "service path url.path uri request.uri request_uri RequestPath url url.original "
    "httpRequest.requestUrl endpoint request",
    "cost": "cost",
}

# A log line's first field, IPv4, and IPv6 (which a time of day must not pass for).
ADDRESS = re.compile(
    r"^\S+(?= \S+ \S+ \[| - )|\b\d{1,3}(\.\d{1,3}){3}\b"
    r"|(?i:[\da-f:]*::[\da-f:]+|([\da-f]{1,4}:){7}[\da-f]+)"
)

# A parsed block, a function from a row to its place and text, and one that marks blank lines.
Part = tuple[Parsed, Callable[[int], tuple[str, str]], Callable[[], np.ndarray | bool]]


def read_logs(
    paths: Paths, options: LogOptions, scratch: Scratch, threads: int | None = None
) -> Requests:
    requests, threads = Requests(scratch), min(thread_count(threads), MAX_THREADS)
    sources = [source for name in as_names(paths) for source in find_sources(name, scratch)]
    with stage("Reading") as report, ThreadPoolExecutor(threads) as pool:
        for source in sources:
            with closing(_parts(source, options)) as parts:
                line = 1
                for parsed, show, blank in ahead(map(pool.submit, parts), threads + 1):
                    bad = np.isnan(parsed.times + parsed.costs) | (parsed.codes < 0)
                    good = ~bad if bad.any() else slice(None)
                    if bad.any() and (bad := bad & np.logical_not(blank())).any():
                        requests.unreadable += int(bad.sum())
                        if not requests.first_unreadable:
                            place, text = show(row := int(bad.argmax()))
                            place = place or f"{source.name}, line {line + row:,}"
                            requests.first_unreadable = place, _without_addresses(text)
                    line += len(bad)
                    requests.add(
                        parsed.times[good], parsed.codes[good], parsed.names, parsed.costs[good]
                    )
                    report(requests.count, f"{requests.count:,} requests")
    requests.close()
    if requests.count < max(requests.unreadable, 1):
        if not requests.first_unreadable:
            raise InputError(f"there are no requests in {', '.join(as_names(paths)[:8])}")
        place, text = requests.first_unreadable
        raise InputError(
            f"{requests.unreadable:,} of {requests.unreadable + requests.count:,} lines have no "
            f"readable time, service or cost; the first is {place}: {text!r}. --time-column, "
            "--service-column and --time-format say how to read JSON and tables"
        )
    low, high = np.quantile(requests.sample(), [0, 1])
    if not options.time_format and 30_000 < low <= high < min(low + 4000, 60_000):
        raise InputError(
            f"times such as {low:g} could be seconds or a spreadsheet's days; "
            "pass --time-format seconds or --time-format spreadsheet"
        )
    return requests


def _without_addresses(line: str) -> str:
    """Messages end up in the logs of batch jobs."""
    return ADDRESS.sub("<address>", line[:300].strip())[:200]


def _parts(source: InputFile, options: LogOptions) -> Generator[Callable[[], Part], None, None]:
    """Work that parses the file, a block at a time."""
    if source.format not in ("text", "parquet"):
        raise InputError(f"{source.name} is an array, not a log or a table")
    if source.format == "text":
        with closing(_blocks(source)) as blocks:
            head = next(blocks, b"")
            if not head.strip():
                return
            if parse := _line_parser(head.split(b"\n", HEAD_LINES)[:-1], source.name, options):
                yield from (partial(_lines, parse, block) for block in chain([head], blocks))
                return
    table = open_table(source, ReadOptions(text_encoding=options.text_encoding))
    names = _choose(table.names, table.named, source.name, options)
    with closing(table.batches(names, names[:2], 1)) as batches:
        yield from (partial(_rows, batch, names, options) for batch in batches)


def _blocks(source: InputFile) -> Generator[bytes, None, None]:
    with source.open() as stream:
        block = stream.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
        while block:
            if len(rest := stream.readline(MAX_LINE + 1)) > MAX_LINE:
                raise InputError(f"{source.name} has a line of more than {MAX_LINE:,} bytes")
            block = block if b"\n" in block else block.replace(b"\r", b"\n")
            yield b"".join([block, rest, b"" if (rest or block).endswith(b"\n") else b"\n"])
            block = stream.read(BLOCK_BYTES)


def _line_parser(
    head: list[bytes], name: str, options: LogOptions
) -> Callable[[bytes], Parsed] | None:
    """How to parse a file that starts with these lines; None for a table."""
    if example := {k: v for line in head for k, v in formats.record(line).items() if v != None}:  # noqa: E711
        example = {key: example[key] for key in _choose(list(example), True, name, options)}
        return lambda block: formats.parse_columns(
            formats.json_columns(block, example), options.depth, options.time_format
        )
    if any(map(formats.STAMP.search, head)):
        if options.time_column or options.service_column or options.cost_column:
            raise InputError(f"{name} is in Common Log Format, which has no columns to choose")
        return partial(formats.parse_common, depth=options.depth)
    return None


def _choose(names: Sequence[str], named: bool, file: str, options: LogOptions) -> list[str]:
    """The columns of time, service and, if there is one, cost."""
    finder, chosen = Finder(names), []
    for place, (role, keys) in enumerate(KEYS.items()):
        usual = map(finder.named, keys.split()) if named else names[place : place + 1]
        if given := getattr(options, f"{role}_column"):
            chosen.append(finder.one(given, f"{role}-column"))
        elif found := next(filter(None, usual), None):
            chosen += [found] if named or (len(names) <= 3 and found not in chosen) else []
        if len(chosen) <= place < 2:
            raise InputError(
                f"{file} is not in Common Log Format and has no column that is known to hold the "
                f"{role}; pick one of its {len(names)} with --{role}-column"
                + (f": {listed([_without_addresses(n) for n in names], 20)}" if named else "")
            )
    return chosen


def _lines(parse: Callable[[bytes], Parsed], block: bytes) -> Part:
    def blank() -> np.ndarray:
        ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
        return np.diff(ends, prepend=-1) <= 2  # with or without a carriage return

    def show(row: int) -> tuple[str, str]:
        return "", block.split(b"\n", row + 1)[row].decode(errors="replace")

    return parse(block), show, blank


def _rows(read: Callable[[], Batch], names: list[str], options: LogOptions) -> Part:
    batch = read()
    columns = [batch.columns[name] for name in names]

    def show(row: int) -> tuple[str, str]:
        return batch.locate(row), ", ".join(str(column[row]) for column in columns)

    return formats.parse_columns(columns, options.depth, options.time_format), show, bool
