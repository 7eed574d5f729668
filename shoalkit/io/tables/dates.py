"""Dates as seconds since 1970 (UTC), whichever way they are written."""

import numpy as np
import pandas as pd
import pyarrow as pa

from shoalkit.errors import InputError
from shoalkit.io.tables.cells import BadCell, Batch

ISO = "ISO8601"
TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
DAY_FIRST = [f"%d{mark}%m{mark}{year}" for mark in "/.-" for year in ("%Y", "%y")]
MONTH_FIRST = [f"%m{mark}%d{mark}{year}" for mark in "/.-" for year in ("%Y", "%y")]
WORDED = ["%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"]


def styles(order: str | None) -> list[str]:
    """The ways to write a day that `--dates` allows."""
    orders = {"day-first": DAY_FIRST, "month-first": MONTH_FIRST, None: DAY_FIRST + MONTH_FIRST}
    return [ISO, *orders[order], *WORDED]


def seconds(batch: Batch, name: str, style: str) -> np.ndarray:
    """A column's dates, with any time of day. ISO dates are never in doubt, so they always pass."""
    column = batch.columns[name]
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        micros = column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        return micros.to_numpy(zero_copy_only=False) / 1e6
    coded = batch.words(name).dictionary_encode()
    codes = coded.indices.fill_null(-1).to_numpy()
    texts = coded.dictionary.to_numpy(zero_copy_only=False)
    values = np.full(len(texts) + 1, np.nan)  # the last is for missing cells
    formats = [ISO] if style == ISO else [*(style + time for time in TIMES), ISO]
    while len(left := np.flatnonzero(np.isnan(values[:-1]))):
        fitting = (form for form in formats if not np.isnan(_parse(texts[left[:1]], form)[0]))
        if (form := next(fitting, None)) is None:
            problem = "is not a date like the others; correct it, or --drop the column"
            raise BadCell(batch, name, int(np.argmax(codes == left[0])), problem)
        values[left] = _parse(texts[left], form)
    return values[codes]


def _parse(texts: np.ndarray, form: str) -> np.ndarray:
    moments = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
    since = moments.tz_localize(None).to_numpy("M8[us]") - np.datetime64(0, "us")
    return since / np.timedelta64(1, "s")


def settle(fitting: dict[str, list[str]]) -> dict[str, str]:
    """One style a column. Where 01/02 could be either, the table's other dates decide."""
    sure = [found[0] for found in fitting.values() if len(found) == 1]
    proven = {style in DAY_FIRST for style in sure if "%m" in style}
    settled = {}
    for name, found in fitting.items():
        if ISO not in found and len(found) > 1 and "%m" in found[0]:
            if len(proven) != 1:
                raise InputError(
                    f"the dates in column {name!r} could have the day or the month first; "
                    "pass --dates day-first or --dates month-first"
                )
            found = [style for style in found if (style in DAY_FIRST) in proven]
        settled[name] = found[0]
    return settled
