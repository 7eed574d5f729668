"""Which columns of a table, or keys of JSON lines, hold a request's time, service and cost."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shoalkit.errors import InputError
from shoalkit.io.files import listed
from shoalkit.io.tables import dates
from shoalkit.io.tables.cells import Batch, matches
from shoalkit.io.tables.columns import Finder
from shoalkit.services.logs import formats
from shoalkit.services.options import LogOptions

# The column names that are recognised by default, best first. None of them identifies a client.
KEYS = {
    "time": "time timestamp @timestamp ts time_iso8601 time_local datetime date_time StartUTC date",
    "service": "service path url.path uri request.uri request_uri RequestPath url url.original "
    "httpRequest.requestUrl cs-uri-stem endpoint request",
    "cost": "cost",
}
DATE_KEYS = ("date", "day")
TIME_OF_DAY = r"\d\d?:\d\d.*|\d{6}"
MIN_CALENDAR_SECONDS = 1e8  # 1973: a smaller number is more likely a duration than a time

# A log line's first field, IPv4, and IPv6 (which a time of day must not pass for).
ADDRESS = re.compile(
    r"^\S+(?= \S+ \S+ \[| - )|\b\d{1,3}(\.\d{1,3}){3}\b"
    r"|(?i:[\da-f:]*::[\da-f:]+|([\da-f]{1,4}:){7}[\da-f]+)"
)


def without_addresses(line: str) -> str:
    """A line without clients' addresses, for messages that may end up in a batch job's log."""
    return ADDRESS.sub("<address>", line[:300].strip())[:200]


@dataclass
class Columns:
    time: list[str]  # one column, or a date and a time of day
    time_format: str | None
    service: str
    cost: list[str]  # none or one
    # Columns that may name the service and have shown one value so far, by their name in `KEYS`.
    watched: dict[str, str]
    note: str | None

    @property
    def text(self) -> list[str]:
        return list(dict.fromkeys([*self.time, self.service, *self.watched.values()]))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.text + self.cost))

    def parse(self, batch: Batch, depth: int) -> formats.Parsed:
        cells = batch.columns
        times = formats.seconds(_moments(cells, self.time), self.time_format, batch.decimal)
        costs = formats.costs(batch, self.cost[0]) if self.cost else np.ones(len(times))
        codes, names = formats.services(_words(cells[self.service]), depth, plain=True)
        readable = pa.array(~np.isnan(times))
        seen = {
            key: _words(cells[name]).filter(readable).unique().drop_null()[:2].to_pylist()
            for key, name in self.watched.items()
        }
        return formats.Parsed(times, codes, names, costs.astype(np.float32), seen)


def _words(column: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    return pc.if_else(pc.is_in(text, pa.array(["", "-"])), None, text)


def _moments(cells: Mapping[str, pa.Array], names: list[str]) -> pa.Array:
    """One column as it is, or a date and a time of day joined."""
    if len(names) == 1:
        return cells[names[0]]
    date, time = (_words(cells[name]) for name in names)
    date = pc.replace_substring_regex(date, "[ T]00:00.*", "")  # a date stored as a timestamp
    return pc.binary_join_element_wise(date, time, " ")


def choose(
    names: Sequence[str],
    named: bool,
    head: Callable[[list[str]], Mapping[str, pa.Array]],
    file: str,
    options: LogOptions,
    varied: Collection[str],
) -> Columns:
    """`head` gives the first cells of some columns. `varied` keys have shown several values."""
    finder, found, taken = Finder(names), {}, list[str]()
    for place, (role, keys) in enumerate(KEYS.items()):
        if given := getattr(options, f"{role}_column"):
            parts = given.split(",", 1) if role == "time" and not finder.named(given) else [given]
            found[role] = {part: finder.one(part.strip(), f"{role}-column") for part in parts}
        elif named:
            found[role] = {key: name for key in keys.split() if (name := finder.named(key))}
        else:
            usual = names[place : place + 1] if len(names) <= len(KEYS) else []
            found[role] = {name: name for name in usual if name not in taken}
        if not found[role] and role != "cost":
            raise InputError(
                f"{file} is not in Common Log Format and has no column that is known to hold the "
                f"{role}; pick one of its {len(names)} with --{role}-column"
                + (f": {listed([without_addresses(n) for n in names], 20)}" if named else "")
            )
        taken += found[role].values()

    time, date = list(found["time"].values()), next(filter(None, map(finder.named, DATE_KEYS)), "")
    cells = head(list(dict.fromkeys(filter(None, [*time, date]))))
    if not (options.time_column and len(time) == 2):
        time = _time(time, date, cells, options.time_format)
    # A key with one value throughout, such as "service": "nginx", names the log, not a service.
    candidates = found["service"]
    keys_in_order = list(candidates)
    key = next((key for key in candidates if key in varied), None)
    watched = keys_in_order[: keys_in_order.index(key)] if key else keys_in_order
    service = candidates[key or keys_in_order[0]]
    others = [name for name in candidates.values() if name != service]
    return Columns(
        time,
        options.time_format or _time_format(_moments(cells, time), file),
        service,
        list(found["cost"].values()),
        {key: candidates[key] for key in watched if len(candidates) > 1},
        f"services are named by {service!r}; --service-column picks another of {listed(others)}"
        if others
        else None,
    )


def _time(
    candidates: list[str], date: str, cells: Mapping[str, pa.Array], time_format: str | None
) -> list[str]:
    """The first candidate that holds a calendar time. A key `time` may also be a duration."""
    dated = not time_format or re.search("%[dj]", time_format)
    for name in candidates:
        clock = pc.mean(matches(_words(cells[name]), TIME_OF_DAY)).as_py() or 0
        if date and name != date and dated and clock > 0.5:
            return [date, name]
        times = formats.seconds(cells[name], time_format)
        times = times[times > MIN_CALENDAR_SECONDS]
        if 2 * len(times) > len(cells[name]) - cells[name].null_count and (times % 86400).any():
            return [name]
    return candidates[:1]


def _time_format(moments: pa.Array, file: str) -> str | None:
    """The one way to read dates such as 13/11/2023. None if the usual forms serve, or none does."""
    texts = _words(moments).drop_null().unique()
    if not len(texts) or not np.isnan(formats.seconds(texts, None)).all():
        return None
    # A year of two digits could stand at either end.
    forms = [day + time for day in dates.styles(None) if "%Y" in day for time in dates.TIMES]
    forms = [form for form in forms if not np.isnan(formats.seconds(texts[:1], form)[0])]
    unread = {form: np.isnan(formats.seconds(texts, form)).sum() for form in forms}
    best = [form for form in forms if unread[form] == min(unread.values())]
    if len(best) > 1 and "%m" in best[0]:
        raise InputError(
            f"{file}: {texts[0].as_py()!r} could have the day or the month first; "
            f"pass --time-format {best[0]!r} or {best[1]!r}"
        )
    return best[0] if best else None
