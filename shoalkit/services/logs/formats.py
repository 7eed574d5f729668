"""One block of a log as times, services and costs. Client addresses are never picked out."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from shoalkit.errors import InputError
from shoalkit.io.tables.cells import PLAIN_NUMBER, matches

MONTHS = b"jan feb mar apr may jun jul aug sep oct nov dec".split()
STAMP = re.compile(rb'\[(\d\d)/(\w{3})/(\d{4}):(\d\d):\d\d:\d\d ([-+])(\d\d)(\d\d)\] "')
STAMP_BYTES, MINUTE = 30, 16  # its length, and where its minutes stand
EPOCH = datetime(1970, 1, 1)
MAX_SECONDS = 1e11  # seconds since 1970; larger numbers are in milli-, micro- or nanoseconds
# For numeric times: the value at 1970-01-01, and the seconds in one unit.
UNITS = {"seconds": (0, 1), "spreadsheet": (25569, 86400)}


@dataclass
class Parsed:
    """One entry for each line. A line is unreadable if its time or cost is NaN or its code -1."""

    times: np.ndarray
    codes: np.ndarray  # places in `names`
    names: list[str]
    costs: np.ndarray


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
    seconds = (digits[0] * np.uint8(10) + digits[1]) * 60.0 + (digits[2] * np.uint8(10) + digits[3])
    wrong = (digits[0] > 5) | (digits[1] > 9) | (digits[2] > 6) | (digits[3] > 9)
    # Without minutes and seconds, stamps repeat for an hour, so each distinct one is parsed once.
    for at in (MINUTE, MINUTE + 1, MINUTE + 3, MINUTE + 4, 30, 31):
        stamps[:, at] = ord("0")
    buffers = [None, pa.py_buffer(stamps)]
    hours = pa.Array.from_buffers(pa.binary(32), len(stamps), buffers).dictionary_encode()
    known = np.array([_hour(stamp) for stamp in hours.dictionary.to_pylist()])
    times = known[hours.indices.to_numpy()] + seconds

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


def parse_columns(columns: Sequence[pa.Array], depth: int, time_format: str | None) -> Parsed:
    """From the columns of time, service and perhaps cost."""
    time, service, *cost = columns
    costs = _numbers(cost[0]) if cost else np.ones(len(time))
    with np.errstate(over="ignore"):
        costs = costs.astype(np.float32)
    costs[~((costs >= 0) & (costs < np.inf))] = np.nan
    text = pc.utf8_trim_whitespace(service.cast(pa.string()))
    text = pc.if_else(pc.is_in(text, pa.array(["", "-"])), None, text)
    return Parsed(_seconds(time, time_format), *services(text, depth, plain=True), costs)


def _numbers(column: pa.Array) -> np.ndarray:
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        column = pc.if_else(matches(column, PLAIN_NUMBER), column, None)
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _seconds(column: pa.Array, time_format: str | None) -> np.ndarray:
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _numbers(column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())) / 1e6
    if time_format in UNITS:
        zero, unit = UNITS[time_format]
        times = ((_numbers(column) - zero) * unit).round(3)
        return np.where(np.abs(times) <= MAX_SECONDS, times, np.nan)
    coded = column.dictionary_encode()
    texts = coded.dictionary
    times = np.full(len(texts), np.nan) if time_format else _numbers(texts).copy()
    for _ in range(3):
        times[times > MAX_SECONDS] /= 1000
    times[np.abs(times) > MAX_SECONDS] = np.nan
    for form in [time_format] if time_format else ["ISO8601", "%d/%b/%Y:%H:%M:%S %z"]:
        if len(left := np.flatnonzero(np.isnan(times))):
            words = pc.utf8_trim(texts.take(left).cast(pa.string()), "[] ").to_pandas()
            try:
                moments = pd.to_datetime(words, format=form, errors="coerce", utc=True)
            except (ValueError, re.error) as error:
                raise InputError(f"--time-format: {error}") from None
            times[left] = (moments.dt.tz_localize(None) - EPOCH).dt.total_seconds()
    return np.append(times, np.nan)[coded.indices.fill_null(-1).to_numpy()]


def record(line: bytes) -> dict[str, Any]:
    """A JSON line's values, nested ones under dotted names. Empty if it is no JSON object."""

    def flat(value: Any, name: str) -> dict[str, Any]:
        if not isinstance(value, dict):
            return {name[1:]: value} if name else {}
        return {k: v for key in value for k, v in flat(value[key], f"{name}.{key}").items()}

    try:
        return flat(json.loads(line.decode(errors="replace")), "")
    except (ValueError, RecursionError):
        return {}


def json_columns(block: bytes, example: dict[str, Any]) -> list[pa.Array]:
    """Each line's values under the keys of `example`: by Arrow if all lines are like it."""
    fields = []
    for key, value in example.items():
        kind = pa.string() if isinstance(value, str) else pa.float64()
        outer, *inner = key.split(".")
        for name in reversed(inner):
            kind = pa.struct({name: kind})
        fields.append((outer, kind))
    with suppress(pa.ArrowInvalid, KeyError):
        table = pyarrow.json.read_json(
            pa.py_buffer(block),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            pyarrow.json.ParseOptions(pa.schema(fields), unexpected_field_behavior="ignore"),
        )
        table.validate(full=True)
        for _ in range(max(key.count(".") for key in example)):
            table = table.flatten()
        columns = [table[key].combine_chunks() for key in example]
        if len(table) == block.count(b"\n") and all(c.null_count < len(c) for c in columns):
            return columns
    records = [record(line) for line in block.split(b"\n")[:-1]]
    cells = [[found.get(key) for found in records] for key in example]
    texts = ([v if v is None else str(v).encode(errors="replace") for v in row] for row in cells)
    return [pa.array(row, pa.string()) for row in texts]
