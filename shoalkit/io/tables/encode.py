"""Mixed columns as comparable features, and clusters told in the original columns again.

A number or date becomes a z-score, with the mean for a missing value. A category becomes one 0/1
feature a level, so two rows that differ in it are as far apart as two typical z-scores.
An encoding is a list with one JSON-able entry a column.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shoalkit.errors import InputError
from shoalkit.io.options import MAX_COLUMNS, ReadOptions
from shoalkit.io.tables import dates
from shoalkit.io.tables.cells import BOOLEAN, BadCell, Batch, matches

Encoding = list[dict[str, Any]]

MAX_COUNTED = 20_000  # distinct values tracked in a column, which bounds memory
MIN_COVER = 0.1  # of the rows; a column whose commonest values cover fewer holds identifiers
MAX_TIMED_SPREAD = 3e5  # seconds; dates spread over more than half a week are shown without a time


@dataclass
class _Moments:
    count: int = 0
    mean: float = 0.0
    squares: float = 0.0
    low: float = np.inf
    high: float = -np.inf

    def add(self, values: np.ndarray) -> None:
        if len(values := values[np.isfinite(values)]):
            shift, total = values.mean() - self.mean, self.count + len(values)
            self.squares += len(values) * (values.var() + shift**2 * self.count / total)
            self.mean, self.count = self.mean + shift * len(values) / total, total
            self.low, self.high = min(self.low, values.min()), max(self.high, values.max())

    def entry(self) -> dict[str, float] | None:
        if self.low >= self.high:
            return None
        return {"mean": float(self.mean), "scale": float(np.sqrt(self.squares / self.count))}


def learn(
    batches: Iterable[Batch], kinds: dict[str, str], options: ReadOptions
) -> tuple[Encoding, dict[str, str]]:
    """The encoding of the columns in `kinds`, and the reason for each that it leaves out."""
    numbers = {name: _Moments() for name, kind in kinds.items() if kind == "number"}
    dated = [name for name, kind in kinds.items() if kind == "date"]
    days = {name: {style: _Moments() for style in dates.styles(options.dates)} for name in dated}
    counts = {name: Counter[Any]() for name in kinds if name not in numbers and name not in days}
    rows = 0
    for batch in batches:
        rows += batch.rows
        for name, moments in numbers.items():
            moments.add(batch.numbers(name))
        for name, fitting in days.items():
            _add_dates(batch, name, fitting)
        for name, counter in counts.items():
            values, times = pc.value_counts(_levels(batch, name)).flatten()
            counter.update(dict(zip(values.to_pylist(), times.to_pylist(), strict=True)))
            if len(counter) > 2 * MAX_COUNTED:
                counts[name] = Counter(dict(counter.most_common(MAX_COUNTED)))

    styles = dates.settle({name: list(fitting) for name, fitting in days.items()})
    encoding, left_out = [], {}
    for name in kinds:
        entry: dict[str, Any] | None
        if name in counts:
            entry = _category(counts[name], rows, options.max_categories)
            covered = sum(counts[name][level] for level in entry["levels"]) if entry else rows
            if covered < MIN_COVER * rows and kinds[name] != "category":
                left_out[name] = "too many different values; --categorical would use it"
                continue
        elif name in days:
            entry = days[name][styles[name]].entry()
            entry = entry and {"kind": "date", "style": styles[name], **entry}
        else:
            entry = numbers[name].entry()
            entry = entry and {"kind": "number", **entry}
        if entry:
            encoding.append({"column": name, **entry})
        else:
            left_out[name] = "the same in every row"
    if rows and not 0 < (width := len(feature_names(encoding))) <= MAX_COLUMNS:
        raise InputError(f"the encoding has {width:,} features; it needs 1 to {MAX_COLUMNS:,}")
    return encoding, left_out


def _add_dates(batch: Batch, name: str, fitting: dict[str, _Moments]) -> None:
    """Drop the styles that these dates contradict."""
    iso, failures = None, []
    for style in list(fitting):
        try:
            values = dates.seconds(batch, name, style) if iso is None else iso
        except BadCell as error:
            del fitting[style]
            failures.append(error)
        else:
            iso = values if style == dates.ISO else iso  # which every style reads alike
            fitting[style].add(values)
    if not fitting:
        raise max(failures, key=lambda error: error.row)


def _levels(batch: Batch, name: str) -> pa.Array:
    """A category's values, spelled alike whether they come from text, Parquet or pandas."""
    words = pc.replace_substring_regex(batch.words(name), r"^(-?\d+)\.0*$", r"\1")
    return pc.if_else(matches(words, BOOLEAN), pc.utf8_lower(words), words)


def _category(counts: Counter[Any], rows: int, most: int) -> dict[str, Any] | None:
    ranked = sorted(counts, key=lambda level: (-counts[level], level or ""))
    if len(ranked) < 2:
        return None
    # A value that occurs once gets no feature, unless the column has few values in all.
    few = len(ranked) <= min(most, rows / 2)
    levels = [level for level in ranked[:most] if few or counts[level] > 1]
    return {"kind": "category", "levels": levels, "other": len(levels) < len(ranked)}


def _level_names(entry: dict[str, Any]) -> list[str]:
    names = ["(missing)" if level is None else level for level in entry["levels"]]
    return names + ["(other)"] * entry["other"]


def feature_names(encoding: Encoding) -> list[str]:
    names = []
    for entry in encoding:
        levels = [f"={name}" for name in _level_names(entry)] if "levels" in entry else [""]
        names += [entry["column"] + level for level in levels]
    return names


def apply(batch: Batch, names: Sequence[str], encoding: Encoding) -> np.ndarray:
    """The features of a batch. `names` are its columns, in the encoding's order."""
    out, at = np.zeros((batch.rows, len(feature_names(encoding)))), 0
    for name, entry in zip(names, encoding, strict=True):
        if entry["kind"] == "category":
            levels, width = pa.array(entry["levels"], pa.string()), len(_level_names(entry))
            codes = pc.index_in(_levels(batch, name), levels).fill_null(len(levels)).to_numpy()
            # A new value joins "(other)", or has no feature set where there is no such level.
            rows = np.flatnonzero(codes < width)
            out[rows, at + codes[rows]] = 1
            at += width
        else:
            dated = entry["kind"] == "date"
            values = dates.seconds(batch, name, entry["style"]) if dated else batch.numbers(name)
            out[:, at] = np.where(np.isnan(values), 0, (values - entry["mean"]) / entry["scale"])
            at += 1
    return out


def _decoded(entry: dict[str, Any], score: float) -> str:
    """A z-score as a number or a date again."""
    value = entry["mean"] + entry["scale"] * score
    if entry["kind"] != "date":
        return f"{value:.4g}"
    unit = "D" if entry["scale"] > MAX_TIMED_SPREAD else "m"
    return str(np.datetime64(round(value), "s").astype(f"M8[{unit}]"))


def describe(centers: np.ndarray, sizes: np.ndarray, encoding: Encoding) -> list[dict[str, str]]:
    """Each cluster's typical value in every column, those that set it apart first.

    A centre is a mean, so its 0/1 features are the shares of a category's levels.
    """
    gaps = centers - np.average(centers, axis=0, weights=sizes)
    profiles = []
    for center, gap in zip(centers, gaps, strict=True):
        found, at = [], 0
        for entry in encoding:
            width = len(_level_names(entry)) if entry["kind"] == "category" else 1
            part, at = slice(at, at + width), at + width
            if entry["kind"] == "category":
                level = int(gap[part].argmax())
                share, usual = center[part][level], center[part][level] - gap[part][level]
                text = f"{_level_names(entry)[level]} ({share:.0%}, overall {usual:.0%})"
            else:
                mean, usual = (_decoded(entry, score) for score in (center[part][0], 0))
                text = f"{mean} (overall {usual})"
            found.append((-float((gap[part] ** 2).sum()), entry["column"], text))
        profiles.append({column: text for _, column, text in sorted(found)})
    return profiles
