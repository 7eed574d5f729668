"""Plain tables: a row for each rank (wide), or a row for each finding (long)."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from shoalkit.budget import Budget
from shoalkit.errors import InputError
from shoalkit.io import data
from shoalkit.io.files import InputFile, Scratch, listed
from shoalkit.io.options import ReadOptions
from shoalkit.io.tables.cells import BadCell, Batch
from shoalkit.io.tables.columns import Finder, choose_columns
from shoalkit.io.tables.reader import TableReader, open_table
from shoalkit.profiles.readers.model import (
    Bottleneck,
    MatrixBuilder,
    Profile,
    check_size,
    position,
    precision,
)

HEADINGS = {
    "process": ("process", "rank", "mpi_rank", "mpi.rank", "proc", "process_id", "rank_id"),
    "thread": ("thread", "thread_id"),
    "property": ("property", "bottleneck"),
    "region": ("region", "function"),
    "file": ("file",),
    "line": ("line",),
    "severity": ("severity",),
}
BATCH_DIVISOR = 4  # the table reader's usual batches would take as much memory as the matrix
# Subtracting timers leaves small negative values. Beyond this share of the highest severity (a
# round number), they are taken for a missing-value mark or for another quantity.
MAX_NEGATIVE_SHARE = 0.25
MIN_TOTAL_SHARE = 0.8  # all ranks run about as long: the median total over the highest; not tuned
PLACE = ("property", "region", "file", "line")
IN_ORDER = ("process", "property", "region", "severity")  # of a long table without a header


def read(
    name: str,
    sources: list[InputFile],
    metric: str | None,
    options: ReadOptions,
    scratch: Scratch,
    budget: Budget,
) -> Profile:
    if not sources[0].is_table:
        return _array(name, options, scratch, budget)
    reader = TableReader(sources, options, 1, None)
    first, kinds, notes = reader.first, reader.kinds, list[str]()
    roles = _roles(name, first.names, options.id, metric)
    if not first.named and len(first.names) == len(IN_ORDER) and kinds[first.names[1]] == "text":
        roles = dict(zip(IN_ORDER, first.names, strict=True))
    if "severity" in roles:
        text = [column for column in roles.values() if column != roles["severity"]]
        batches = _batches(sources, options, [roles["severity"]], text, notes)
        return _long(name, batches, roles, notes, budget)

    # A rare finding's column may be empty throughout the first rows.
    kinds = {column: "number" if kind == "empty" else kind for column, kind in kinds.items()}
    dropped = [*(options.drop or ()), *filter(None, [roles.get("thread")])]
    changes = {"id": roles.get("process"), "drop": dropped}
    columns = choose_columns(first.names, kinds, options.but(changes))
    used, ids = columns["used"], [columns["id"]] if "id" in columns else []
    values, ranks = np.zeros((0, len(used))), list[Any]()
    for batch in _batches(sources, options, used, ids, notes, first.names):
        check_size(name, rows := len(values) + batch.rows, len(used), budget)
        values = values.astype(precision(rows), copy=False)
        values.resize((rows, len(used)), refcheck=False)  # grows in place, unlike concatenating
        block = np.stack([batch.numbers(column) for column in used], axis=1)
        values[-batch.rows :] = np.where(np.isnan(block), 0, block)
        ranks += batch.words(ids[0]).to_pylist() if ids else range(rows - batch.rows, rows)
    if first.named and used[-1].isdigit() and len(used) > 1 and not values[:, -1].any():
        values, used = values[:, :-1], used[:-1]  # rows that end in a delimiter
    profile = _wide(name, values, np.array(ranks, object), used, "thread" in roles)
    profile.notes += notes
    if left := [column for column, why in columns["left_out"].items() if why != "not chosen"]:
        profile.notes.append(f"left out, as they hold no severities: {listed(left)}")
    return profile


def _array(name: str, options: ReadOptions, scratch: Scratch, budget: Budget) -> Profile:
    found = data.read(name, options.but({"allow_missing": True}), scratch)
    if found["features"].ndim != 2:
        raise InputError(f"{name} must have two dimensions, ranks and bottlenecks")
    features = found["features"].transpose(..., "feature")
    check_size(name, features.shape[0], features.shape[1], budget)
    values = features.data
    if not isinstance(values, np.ndarray):  # `compute` would hold every block twice
        values = np.empty(features.shape, features.dtype)
        features.data.store(values, lock=False, scheduler="synchronous")
    ranks = found["id"] if "id" in found else features[features.dims[0]]
    return _wide(name, values, ranks.values, found.attrs["columns"]["used"], False)


def from_memory(table: Any, metric: str | None, budget: Budget) -> Profile:
    """A matrix of ranks by bottlenecks, or a frame in the form of either kind of table."""
    name, ranks, names, roles = "the table", None, None, {}
    if isinstance(table, xr.DataArray) and table.ndim == 2:
        table = table.transpose(*(d for d in table.dims if d in HEADINGS["process"]), ...)
        table, ranks, names = table.values, *(table[dim].values for dim in table.dims)
    if isinstance(table, pd.DataFrame):
        table = table.rename(columns=str)
        roles = _roles(name, list(table), None, metric)
        if "severity" in roles:
            columns = {n: pa.array(table[n].astype("string")) for n in roles.values()}
            return _long(name, [Batch(columns, len(table), "row {}".format)], roles, [], budget)
        ranks = np.asarray(table[roles["process"]] if "process" in roles else table.index)
        table = table.drop(columns=[roles[r] for r in ("process", "thread") if r in roles])
        names = list(table)
    try:
        if isinstance(table, pd.DataFrame) and set(table.dtypes) != {np.dtype(np.float32)}:
            table = table.to_numpy(float, na_value=np.nan)
        values = np.asarray(table)
        values = values if values.dtype == np.float32 else values.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"severities must be numbers: {error}") from None
    if values.ndim != 2 or not len(values):
        raise InputError(f"a profile has a row for each rank, but the shape is {values.shape}")
    check_size(name, values.shape[0], values.shape[1], budget)
    ranks = np.arange(len(values)) if ranks is None else ranks
    names = range(values.shape[1]) if names is None else names
    return _wide(name, values, ranks, names, "thread" in roles)


def with_times(profile: Profile) -> Profile:
    """Take a table for all of a run's time if it names MPI calls, and ranks' totals agree."""
    calls = np.array([b.communicates for b in profile.bottlenecks], bool)
    if calls.any() and not calls.all():
        totals = profile.values.sum(axis=1, dtype=float)
        if np.median(totals) >= MIN_TOTAL_SHARE * totals.max() > 0:
            profile.elapsed = totals
            profile.waiting = profile.values.sum(axis=1, dtype=float, where=calls)
            profile.notes.append("the efficiencies take the table to hold all of the run's time")
        else:
            profile.notes.append("no efficiencies: the ranks' totals differ, so time is missing")
    return profile


def _roles(name: str, names: list[str], rank: str | None, metric: str | None) -> dict[str, str]:
    """The columns that have a meaning. A table with a "severity" role is a long one."""
    finder = Finder(names)
    found = {role: next(filter(None, map(finder.named, HEADINGS[role])), None) for role in HEADINGS}
    found |= {"process": finder.one(rank, "id")} if rank else {}
    found |= {"severity": finder.one(metric, "metric")} if metric else {}
    roles = {role: column for role, column in found.items() if column}
    if not (metric or "property" in roles or "region" in roles):
        return {role: roles[role] for role in ("process", "thread") if role in roles}
    if "property" not in roles and "region" not in roles:
        raise InputError(f"{name} has no column 'property' or 'region', so --metric does not apply")
    for role, option in (("process", "id"), ("severity", "metric")):
        if role not in roles:
            raise InputError(
                f"{name} has no column {role!r}; name one of {listed(names)} with --{option}"
            )
    return roles


def _batches(
    sources: list[InputFile],
    options: ReadOptions,
    numbers: list[str],
    text: list[str],
    notes: list[str],
    known: list[str] | None = None,
) -> Iterator[Batch]:
    """Adds each file's notes to `notes`. With `known`, any other column is refused."""
    wanted = list(dict.fromkeys(numbers + text))
    for source in sources:
        table = open_table(source, options)
        if absent := sorted(set(wanted).difference(table.names)):
            raise InputError(f"{source.name} lacks the columns {listed(absent)}")
        if known and (extra := [column for column in table.names if column not in known]):
            raise InputError(
                f"{sources[0].name} lacks the columns {listed(extra)} of {source.name}"
            )
        parsed = (parse() for parse in table.batches(wanted, text, BATCH_DIVISOR))
        yield from (batch for batch in parsed if batch.rows)
        notes += [note for note in table.notes if note not in notes]


def _long(
    name: str, batches: Iterable[Batch], roles: dict[str, str], notes: list[str], budget: Budget
) -> Profile:
    matrix, rows = MatrixBuilder(name, np.maximum, budget), dict[str, int]()
    for batch in batches:
        severity = batch.numbers(roles["severity"])
        if (bad := (severity < 0) | np.isinf(severity)).any():
            row = int(bad.argmax())
            raise BadCell(batch, roles["severity"], row, "is not a severity, 0 or more")
        codes, ranks = _codes(batch, roles["process"])
        if "" in ranks:
            raise BadCell(
                batch, roles["process"], (codes == ranks.index("")).argmax(), "is no rank"
            )
        row = np.array([rows.setdefault(rank, len(rows)) for rank in ranks])[codes]
        parts = {role: _codes(batch, roles[role]) for role in PLACE if role in roles}
        frame = pd.DataFrame({role: codes for role, (codes, _) in parts.items()})
        for at in frame.groupby(list(parts), sort=False).indices.values():
            if len(at := at[~np.isnan(severity[at])]):
                cells = {role: words[codes[at[0]]] for role, (codes, words) in parts.items()}
                title, region = cells.get("property"), cells.get("region", "")
                place = position(cells.get("file"), cells.get("line"))
                within = region if title else ""
                key = Bottleneck(title or region or "(unnamed)", region, place, within)
                matrix.add(key, row[at], severity[at])
    if not rows:
        raise InputError(f"{name} holds no rows")
    profile = matrix.findings(_ranks(name, np.array(list(rows), object)), "table")
    profile.metric = roles["severity"] if not roles["severity"].isdigit() else "severity"
    profile.notes += notes
    return profile


def _codes(batch: Batch, column: str) -> tuple[np.ndarray, list[str]]:
    """A text column as positions in a list of its words, which are tidied once each."""
    coded = batch.text(column).fill_null("").dictionary_encode()
    words = Batch({column: coded.dictionary}, len(coded.dictionary), batch.locate).words(column)
    return coded.indices.to_numpy(), [" ".join((w or "").split()) for w in words.to_pylist()]


def _wide(
    name: str, values: np.ndarray, ranks: np.ndarray, names: Sequence[Any], threads: bool
) -> Profile:
    ranks, bottlenecks = _ranks(name, ranks), [Bottleneck(str(title)) for title in names]
    if values.size and not (values.min() >= 0 and values.max() < np.inf):
        if np.isinf(values).any():
            row, column = np.argwhere(np.isinf(values))[0]
            raise InputError(f"{name}: {str(names[column])!r} is infinite for rank {ranks[row]}")
        row, column = np.unravel_index(np.fmin(values, 0).argmin(), values.shape)
        if values[row, column] < -MAX_NEGATIVE_SHARE * np.fmax(values, 0).max():
            raise InputError(
                f"{name}: {str(names[column])!r} is {values[row, column]:g} for rank {ranks[row]}, "
                "but a severity is 0 or more; if that marks a missing value, pass it as --na"
            )
        if negative := np.count_nonzero(values < 0):
            warnings.warn(f"{negative:,} negative severities count as no finding", stacklevel=2)
        values = np.fmax(values, 0)
    distinct, rows, counts = np.unique(ranks, return_inverse=True, return_counts=True)
    if len(distinct) < len(ranks):
        if not threads:
            raise InputError(
                f"{name} has several rows for rank {distinct[counts.argmax()]}; that needs a "
                "column 'thread', or the columns process, property, region and severity"
            )
        worst = np.zeros((len(distinct), len(names)), values.dtype)
        np.maximum.at(worst, rows, values)
        values, ranks = worst, distinct
    return Profile(values, ranks, bottlenecks, "table")


def _ranks(name: str, given: np.ndarray) -> np.ndarray:
    """Whole numbers if all of them are, however they are written, and text otherwise."""
    if given.dtype.kind in "iu":
        return given.astype(np.int64)
    text = pd.Series(np.where(pd.isna(given), "", given.astype(object))).map(str).str.strip()
    if (text == "").any():
        raise InputError(f"{name}: row {(text == '').argmax() + 1:,} has no rank")
    digits = text.str.replace(r"[.,]0{1,2}$", "", regex=True)
    return np.asarray(digits.map(int) if digits.str.fullmatch(r"\d{1,18}").all() else text.array)
