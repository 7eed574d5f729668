"""One block of a log as times, services and costs. Client addresses are never picked out."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from shoalkit.errors import InputError
from shoalkit.io.tables.cells import PLAIN_NUMBER, BadCell, Batch, matches, with_decimal_point

MONTHS = b"jan feb mar apr may jun jul aug sep oct nov dec".split()
STAMP = re.compile(rb'\[(\d\d)/(\w{3})/(\d{4}):(\d\d):\d\d:\d\d ([-+])(\d\d)(\d\d)\] "')
STAMP_BYTES, MINUTE = 30, 16  # its length, and where its minutes stand
EPOCH = datetime(1970, 1, 1)
MAX_SECONDS = 1e11  # seconds since 1970; larger numbers are in milli-, micro- or nanoseconds
MAX_KEY_DEPTH, MAX_KEY_LENGTH = 8, 100  # JSON objects past either are not looked into
# For numeric times: the value at 1970-01-01, and the seconds in one unit.
UNITS = {"seconds": (0, 1), "spreadsheet": (25569, 86400)}


@dataclass
class Parsed:
    """One entry for each line. A line is unreadable if its time or cost is NaN or its code -1."""

    times: np.ndarray
    codes: np.ndarray  # places in `names`
    names: list[str]
    costs: np.ndarray
    seen: dict[str, list[str]] = field(default_factory=dict)  # up to two values of each watched key


def parse_common(block: bytes, depth: int) -> Parsed:
    """Common and Combined Log Format. Each step works on all lines at once."""
    data = np.frombuffer(block + b"\n" * 32, np.uint8)
    ends = np.flatnonzero(data[: len(block)] == ord("\n"))
    starts = np.append(0, ends[:-1] + 1)
    # A bracket may also open an IPv6 address.
    opens = np.flatnonzero(data == ord("["))
    opens = np.append(opens[data[opens + STAMP_BYTES - 1] == ord('"')], len(block))
    if len(opens) != len(ends) + 1 or (opens[:-1] > ends).any() or (opens[:-1] < starts).any():
        opens = opens[np.searchsorted(opens, starts)]
    opens = np.minimum(opens[: len(ends)], ends)

    windows = np.ndarray(len(block) + 1, "V32", data, strides=(1,))
    stamps = windows[opens].view(np.uint8).reshape(-1, 32)
    digits = [stamps[:, MINUTE + at] - np.uint8(ord("0")) for at in (0, 1, 3, 4)]
    in_hour = (digits[0] * np.uint8(10) + digits[1]) * 60.0 + (digits[2] * np.uint8(10) + digits[3])
    wrong = (digits[0] > 5) | (digits[1] > 9) | (digits[2] > 6) | (digits[3] > 9)
    # Without minutes and seconds, stamps repeat for an hour, so each distinct one is parsed once.
    for at in (MINUTE, MINUTE + 1, MINUTE + 3, MINUTE + 4, 30, 31):
        stamps[:, at] = ord("0")
    buffers = [None, pa.py_buffer(stamps)]
    hours = pa.Array.from_buffers(pa.binary(32), len(stamps), buffers).dictionary_encode()
    known = np.array([_hour(stamp) for stamp in hours.dictionary.to_pylist()])
    times = known[hours.indices.to_numpy()] + in_hour

    # The request runs to its query or its closing quote.
    stops = np.append(np.flatnonzero((data == ord('"')) | (data == ord("?"))), len(data))
    first = np.minimum(opens + STAMP_BYTES, ends)
    last = np.minimum(stops[np.searchsorted(stops, first)], ends)
    times[wrong | (last == ends)] = np.nan
    offsets = np.stack([first, last], axis=1).astype(np.int32).ravel()
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    pieces = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
    requests = pieces.take(np.arange(0, len(pieces), 2))
    return Parsed(times, *services(requests, depth, plain=False), np.ones(len(times), np.float32))


@lru_cache(2**16)
def _hour(stamp: bytes) -> float:
    with suppress(ValueError):
        if found := STAMP.match(stamp):
            day, month, year, hour, sign, *zone = found.groups()
            local = datetime(int(year), MONTHS.index(month.lower()) + 1, int(day), int(hour))
            ahead = timedelta(hours=int(sign + zone[0]), minutes=int(sign + zone[1]))
            return (local - EPOCH - ahead).total_seconds()
    return np.nan


def services(values: pa.Array, depth: int, plain: bool) -> tuple[np.ndarray, list[str]]:
    """Requests, URLs and paths as paths of `depth` parts; with `plain`, other text as it is."""
    coded = values.cast(pa.binary()).dictionary_encode()
    parts = f"{{1,{depth}}}" if depth else "+"
    path = rf"(?:/+[^/?#\s]+){parts}|/"
    pattern = rf"^(?:[A-Z]+ +)?(?:\w+://[^/?#\s]*(?P<far>{path}|)|(?P<near>{path}))"
    found = pc.extract_regex(coded.dictionary, pattern)
    far, near = found.flatten()
    names = pc.if_else(pc.equal(near, b""), pc.if_else(pc.equal(far, b""), b"/", far), near)
    if plain:
        names = pc.coalesce(names, coded.dictionary)
    else:  # OPTIONS * and paths without their first slash; a CONNECT names a host, not a service
        other = pc.extract_regex(coded.dictionary, r"^[A-Z]+ +(?P<name>[^/?#:\s]+)(?:[/#\s]|$)")
        names = pc.coalesce(names, other.flatten()[0]) if names.null_count else names
    named = names.dictionary_encode()
    codes = named.indices.take(coded.indices).fill_null(-1).to_numpy()
    return codes, [name.decode(errors="backslashreplace") for name in named.dictionary.to_pylist()]


def costs(batch: Batch, name: str) -> np.ndarray:
    try:
        values = batch.numbers(name)
    except BadCell:  # which spoils only its own line
        values = _numbers(batch.columns[name], batch.decimal)
    with np.errstate(over="ignore"):
        values = values.astype(np.float32)
    return np.where((values >= 0) & (values < np.inf), values, np.nan)


def _numbers(column: pa.Array, decimal: str | None = None) -> np.ndarray:
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        column = pc.utf8_trim_whitespace(column)
        if decimal == ",":
            column = with_decimal_point(column)
        column = pc.if_else(matches(column, PLAIN_NUMBER), column, None)
    elif pa.types.is_temporal(column.type) or pa.types.is_nested(column.type):
        return np.full(len(column), np.nan)
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def seconds(column: pa.Array, time_format: str | None, decimal: str | None = None) -> np.ndarray:
    """Seconds since 1970, and NaN for what is no time."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _numbers(column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())) / 1e6
    if time_format in UNITS:
        zero, unit = UNITS[time_format]
        times = ((_numbers(column, decimal) - zero) * unit).round(3)
        return np.where(np.abs(times) <= MAX_SECONDS, times, np.nan)
    coded = column.dictionary_encode()
    texts = coded.dictionary
    times = np.full(len(texts), np.nan) if time_format else _numbers(texts, decimal).copy()
    for _ in range(3):
        times[times > MAX_SECONDS] /= 1000
    times[np.abs(times) > MAX_SECONDS] = np.nan
    for form in [time_format] if time_format else ["ISO8601", "%d/%b/%Y:%H:%M:%S %z"]:
        if len(left := np.flatnonzero(np.isnan(times))):
            words = pc.utf8_trim(texts.take(left).cast(pa.string()), "[] ").to_pandas()
            try:
                moments = pd.to_datetime(words, format=form, errors="coerce", utc=True)
            except (ValueError, re.error) as error:
                raise InputError(f"--time-format: {error}", "time_format") from None
            times[left] = (moments.dt.tz_localize(None) - EPOCH).dt.total_seconds()
    return np.append(times, np.nan)[coded.indices.fill_null(-1).to_numpy()]


def record(line: bytes) -> dict[str, Any]:
    """A JSON line's values, nested ones under dotted names. Empty if it is no JSON object."""

    def flat(value: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
        for key, inner in value.items():
            if isinstance(inner, dict) and depth < MAX_KEY_DEPTH and len(key) <= MAX_KEY_LENGTH:
                yield from flat(inner, f"{prefix}{key}.", depth + 1)
            elif not isinstance(inner, dict | list):
                yield prefix + key, inner

    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(line.decode(errors="replace").lstrip("\ufeff")), dict):
            return dict(flat(found, "", 1))
    return {}


def as_columns(records: Iterable[dict[str, Any]], keys: Collection[str]) -> dict[str, pa.Array]:
    """The records' values under these keys, as text."""
    cells: dict[str, list[bytes | None]] = {key: [] for key in keys}
    for found in records:
        for key, column in cells.items():
            value = found.get(key)
            column.append(None if value is None else str(value).encode(errors="replace"))
    return {key: pa.array(column, pa.string()) for key, column in cells.items()}


def json_columns(block: bytes, example: dict[str, Any]) -> dict[str, pa.Array]:
    """Each line's values under the keys of `example`: by Arrow if all lines are like it."""
    with suppress(pa.ArrowInvalid, KeyError):
        table = pyarrow.json.read_json(
            pa.py_buffer(block),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            pyarrow.json.ParseOptions(
                pa.schema(_fields(example)), unexpected_field_behavior="ignore"
            ),
        )
        table.validate(full=True)
        for _ in range(max(key.count(".") for key in example)):
            table = table.flatten()
        columns = {key: table[key].combine_chunks() for key in example}
        filled = all(column.null_count < len(column) for column in columns.values())
        if filled and len(table) == block.count(b"\n"):
            return columns
    return as_columns(map(record, block.split(b"\n")[:-1]), example)


def _fields(example: dict[str, Any]) -> dict[str, pa.DataType]:
    """Arrow's types for these values, with dotted names as structs."""
    nested: dict[str, dict[str, Any]] = {}
    for key, value in example.items():
        outer, _, inner = key.partition(".")
        nested.setdefault(outer, {})[inner] = value
    return {
        name: (pa.string() if isinstance(parts[""], str) else pa.float64())
        if "" in parts
        else pa.struct(_fields(parts))
        for name, parts in nested.items()
    }
