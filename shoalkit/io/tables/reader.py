"""Streaming tables into a Dataset, with a record of why each column is used or left out."""

import re
import shutil
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xarray as xr

from shoalkit.budget import Budget
from shoalkit.errors import InputError, no_row_passes
from shoalkit.io.files import InputFile, listed
from shoalkit.io.options import PRESETS, ReadOptions, check_width
from shoalkit.io.output.store import BLOCK_VALUES, SHARD_BYTES, seal, write_rows
from shoalkit.io.tables import encode
from shoalkit.io.tables.cells import BadCell, Batch, Table, joined
from shoalkit.io.tables.columnar import ColumnarTable
from shoalkit.io.tables.columns import ROLES, Finder, choose_columns, counts_rows, match_columns
from shoalkit.io.tables.lazy import is_large, open_lazily
from shoalkit.io.tables.text import block_size
from shoalkit.missing.decoder import numbers
from shoalkit.missing.sentinels import (
    Extremes,
    loses_digits,
    refuse_mostly_missing,
    refuse_rounding,
)
from shoalkit.progress import stage

MAX_THREADS = 8  # of parsers; the one thread that reads the file cannot keep more of them busy
MAX_OPEN_COLUMNS = 25_000  # over all threads; work on each column of a batch holds Python's lock
BLOCK_COPIES = 12  # memory that a thread takes, in sizes of its block of text; an estimate
MAX_SHRINK = 8  # of a block, to fit the memory limit; smaller ones save little
# The first rows, from as many files as it takes, that tell what each column holds.
HEAD_ROWS, HEAD_VALUES = 5000, 2**19
MIN_LATE_CELLS = 20  # fewer numbers in a later batch do not make a column of text numeric
Part = dict[str, np.ndarray]  # some rows of the features and of each role's column


def open_table(source: InputFile, options: ReadOptions, width: int = 0, first: Any = None) -> Table:
    """One file as a table. Text is padded to `width` columns, and read like the `first` table."""
    if not source.is_table:
        raise InputError(f"{source.name} is an array, not a log or a table")
    like = [first.dialect] if first and source.format == "text" else []
    table = source.reader.read(source, options, *like)
    if width:
        table.widen(width)
    return table


@dataclass
class _WrongGuess(Exception):
    """Later rows contradict what the first ones suggested. It carries the corrections."""

    kinds: dict[str, str] = field(default_factory=dict)
    dtypes: dict[str, str] = field(default_factory=dict)


class TableReader:
    """Reads tables with the same columns as one.

    `fitted` is a result whose columns and encoding are to be used.
    """

    def __init__(
        self,
        sources: Sequence[InputFile],
        options: ReadOptions,
        threads: int,
        fitted: xr.Dataset | None,
        memory: int | str | None = None,
    ) -> None:
        self.sources, self.options, self.fitted = sources, options, fitted
        self.width = 0
        if options.ragged and sources[0].format == "text":
            self.width = max(source.reader.read(source, options).widest() for source in sources)
            check_width("a row", self.width)
        self.first = first = open_table(sources[0], options, self.width)
        self.threads = min(threads, MAX_THREADS, 1 + MAX_OPEN_COLUMNS // len(first.names))
        self._shrink = 1
        if memory is not None:  # a copy is written with up to three shards in memory
            room = max(Budget(memory).spare - 3 * SHARD_BYTES, 1)
            need = BLOCK_COPIES * block_size(len(first.names))
            self.threads = max(min(self.threads, room // need - 1), 1)
            self._shrink = min(1 + need // room, MAX_SHRINK)
        if options.preset and len(names := PRESETS[options.preset]) != len(first.names):
            raise InputError(
                f"{sources[0].name} has {len(first.names)} columns, but the {options.preset} "
                f"preset describes {len(names)}"
            )
        if options.preset and not first.named:
            first.names, first.named = names, True
        self._notes: dict[str, list[str]] = {sources[0].name: first.notes}
        head = joined(heads := self._heads())
        self.kinds = {name: head.kind(name) for name in first.names}
        for name, kind in self.kinds.items():
            if name in first.index:
                self.kinds[name] = "saved index"
            elif kind == "empty" and self.width:
                self.kinds[name] = "number"
            elif kind == "number" and counts_rows(heads, name):
                self.kinds[name] = "row numbers"
        categorical = Finder(first.names).many(options.categorical, "categorical")
        self.kinds |= dict.fromkeys(categorical, "category")
        self.kinds |= dict.fromkeys(getattr(first, "only_tested", ()), "not chosen")
        self.cut = cut.among(first.names) if (cut := options.cut) else None
        self._index_kinds = {name: head.kind(name) for name in first.names if name in first.index}
        # The narrowest types that have held every value so far.
        self.dtypes = {"features": options.dtype or "float32", "label": "int64", "id": "int64"}

    def _heads(self) -> list[Batch]:
        heads, rows = [], 0
        try:
            with closing(self._batches(self.first.names, ())) as batches:
                for batch in (parse() for parse in batches):
                    heads += [batch] if batch.rows else []
                    rows += batch.rows
                    if rows >= HEAD_ROWS or rows * len(batch.columns) >= HEAD_VALUES:
                        break
        except InputError:
            if not heads:  # otherwise reading reports it, if it is in a column that is wanted
                raise
        if not heads:
            raise InputError(f"{self.sources[0].name} holds no rows")
        return heads

    @property
    def notes(self) -> list[str]:
        """What was passed over in the files that have been read so far."""
        if len(self.sources) == 1:
            return self.first.notes
        notes = [f"{name}: {note}" for name, found in self._notes.items() for note in found]
        keys = [set(re.findall(r"/([^/=]+)=[^/]*(?=/)", source.path)) for source in self.sources]
        if absent := sorted(set.intersection(*keys).difference(self.first.names)):
            notes.append(f"the keys in the folders' names are not columns: {listed(absent)}")
        return notes

    def read(self, store: Callable[[], Path]) -> xr.Dataset | Path:
        """A small table in memory; a large one in its files, or in a new store at `store()`."""
        names, attrs = self._plan()
        if isinstance(self.first, ColumnarTable) and (
            self.sources[1:] or is_large(self.first.rows, len(names))
        ):
            tables: Any = self._tables()
            if lazy := open_lazily(tables, names, attrs, self.options, self.cut):
                return lazy.assign_attrs(notes=self.notes)
        while True:
            try:
                return self._read(store, names, attrs)
            except _WrongGuess as wrong:  # by now, the threads of that attempt have ended
                self.kinds, self.dtypes = self.kinds | wrong.kinds, self.dtypes | wrong.dtypes
                names, attrs = self._plan() if wrong.kinds else (names, attrs)

    def _read(self, store: Callable[[], Path], names: list[Any], attrs: dict) -> xr.Dataset | Path:
        with closing(self._parts(attrs["columns"], attrs.get("encoding"))) as parts:
            held, size = [], 0
            for part in parts:
                held.append(part)
                if (size := size + part["features"].size) > BLOCK_VALUES:
                    shutil.rmtree(path := store(), ignore_errors=True)  # an earlier attempt
                    released = (held.pop(0) for _ in range(len(held)))
                    write_rows(path, map(self._narrow, chain(released, parts)), names)
                    seal(path, "data", attrs | self._about_files())
                    return path
        whole = {name: np.concatenate([part[name] for part in held]) for name in held[0]}
        values = whole.pop("features")
        features = (("sample", "feature"), values.astype(self.options.dtype or values.dtype, "C"))
        attrs = attrs | self._about_files()
        variables = {role: ("sample", column) for role, column in whole.items()}
        data = xr.Dataset({"features": features, **variables}, {"feature": names}, attrs)
        return data.set_coords("selected") if self.cut else data

    def _about_files(self) -> dict[str, Any]:
        pairs = zip(self.sources, self._counts, strict=True)
        return {"notes": self.notes, "source_rows": [[s.name, sum(rows)] for s, rows in pairs]}

    def _plan(self) -> tuple[list[Any], dict[str, Any]]:
        """The names of the features, and the attributes that say how they were made."""
        first, encoding = self.first, None
        if self.fitted:
            encoding = self.fitted.attrs.get("encoding")
            columns = match_columns(first.names, first.named, self.kinds, self.options, self.fitted)
        else:
            columns = choose_columns(first.names, self.kinds, self.options)
            if self.options.encode:
                encoding = self._learn(columns)
        columns |= {"named": first.named, "table": True, "ragged": self.options.ragged}
        attrs: dict[str, Any] = {"source": [s.name for s in self.sources]}
        attrs["marks"] = self.options.marks()
        attrs |= {"where": self.cut.text} if self.cut else {}
        attrs |= {"columns": columns} | ({"encoding": encoding} if encoding else {})
        if encoding:
            return encode.feature_names(encoding), attrs
        return [name if first.named else int(name) for name in columns["used"]], attrs

    def _learn(self, columns: dict[str, Any]) -> encode.Encoding:
        kinds = {name: self._index_kinds.get(name, self.kinds[name]) for name in columns["used"]}
        kinds = {name: "number" if kind == "row numbers" else kind for name, kind in kinds.items()}
        text = [name for name, kind in kinds.items() if kind != "number"]
        with closing(self._map(self._passing, list(kinds), text, "Surveying")) as found:
            batches = (batch for batch, _ in found if batch.rows)
            if (first := next(batches, None)) is None:
                raise no_row_passes(self.options.where)
            encoding, left_out = encode.learn(chain([first], batches), kinds, self.options)
        columns["used"] = [entry["column"] for entry in encoding]
        columns["left_out"] |= left_out
        return encoding

    def _passing(self, batch: Batch) -> tuple[Batch, np.ndarray | None]:
        """The rows that pass the cut, and which those are. The others' cells are not looked at."""
        if not self.cut:
            return batch, None
        return batch.filtered(selected := self.cut(batch)), selected

    def _parts(self, columns: dict[str, Any], encoding: encode.Encoding | None) -> Generator[Part]:
        used, roles = columns["used"], {role: columns[role] for role in ROLES if role in columns}
        unsure = ("empty",) if encoding else ("empty", "text")
        was = self.kinds
        # Columns left out for what their first rows hold, which later rows may contradict.
        left_out = columns["left_out"]
        watched = [n for n in left_out if was[n] in unsure and left_out[n] != "not chosen"]
        text = [used[i] for i, entry in enumerate(encoding or ()) if entry["kind"] != "number"]

        numeric = [name for name in used if name not in text]
        width = len(encode.feature_names(encoding)) if encoding else len(used)

        def convert(batch: Batch) -> tuple[Part, np.ndarray | None, Extremes | None]:
            seen = {name: batch.kind(name, 100) for name in watched}
            news = {n: k for n, k in seen.items() if k == "number" or was[n] == "empty" != k}
            if news := {n: k for n, k in news.items() if _is_proof(batch, n, was[n])}:
                raise _WrongGuess(kinds=news)
            kept, selected = self._passing(batch)
            part = {role: self._carry(batch, role, name, selected) for role, name in roles.items()}
            part |= {} if selected is None else {"selected": selected}
            if not kept.rows:
                return part | {"features": np.full((batch.rows, width), np.nan, "f4")}, None, None
            features = _stacked(kept, numeric)
            extremes = Extremes.of(features)
            for j in np.flatnonzero(np.isinf(extremes.low) | np.isinf(extremes.high)):
                problem = "is infinite; pass --na if it marks a missing value"
                raise BadCell(kept, numeric[j], int(np.isinf(features[:, j]).argmax()), problem)
            features = encode.apply(kept, used, encoding) if encoding else features
            gaps = np.isnan(features)
            if selected is not None:
                passed, features = features, np.full((batch.rows, width), np.nan, features.dtype)
                features[selected] = passed
            return {"features": features, **part}, gaps if gaps.any() else None, extremes

        wanted = list(dict.fromkeys([*used, *roles.values(), *watched]))
        as_text = [*text, *watched, *(roles[role] for role in roles if self._is_text(role))]
        # Encoding makes rows wider, so it takes fewer at a time.
        shrink = 1 + len(encode.feature_names(encoding or [])) // len(used) // 3
        rows, incomplete, missing = 0, 0, np.zeros(len(used), int)
        extremes: Any = None
        with closing(self._map(convert, wanted, as_text, "Parsing", shrink)) as results:
            for part, gaps, more in results:
                if more is not None:
                    extremes = extremes + more if rows else more
                    rows += more.rows
                if gaps is not None:
                    incomplete += int(gaps.any(axis=1).sum())
                    missing += gaps.sum(axis=0)
                yield part
        if not rows:
            if self.fitted:
                return
            raise no_row_passes(self.options.where)
        if not self.fitted or "marks" in self.fitted.attrs:  # release 0.1.0 did not check
            extremes.refuse_sentinels(numeric, numbers(self.options.not_na))
        if not self.fitted and rows > 1:
            refuse_rounding(extremes.low, extremes.high, numeric)
        if not (self.options.allow_missing or self.fitted):
            refuse_mostly_missing(rows, incomplete, missing, used.__getitem__)

    def _is_text(self, role: str) -> bool:
        return role == "id" or self.dtypes.get(role) == "str"

    def _carry(self, batch: Batch, role: str, name: str, selected: Any) -> np.ndarray:
        """A column that is kept beside the features, without changing any of its values."""
        if role == "weight":
            weights = batch.numbers(name)
            if selected is not None:  # a row that fails the cut need not have a weight
                weights = np.where(selected | np.isfinite(weights), weights, 0)
            if (bad := ~np.isfinite(weights)).any():
                raise BadCell(batch, name, int(bad.argmax()), "is not a weight, which is a number")
            return weights
        dtype = self.dtypes[role]
        if dtype == "str":
            text = batch.text(name) if role == "id" else batch.words(name)
            return text.fill_null("").to_numpy(zero_copy_only=False)
        try:
            if role == "id":  # "007" is no integer
                text = batch.text(name)
                if not text.null_count and (ids := text.cast(pa.int64())).cast(pa.string()) == text:
                    return ids.to_numpy()
            else:
                values = batch.numbers(name)
                exact = not (np.abs(values) > 2**53).any()  # beyond it, classes could merge
                if exact and (dtype == "float64" or (values == np.trunc(values)).all()):
                    return values.astype(dtype)
            wider = "float64" if role != "id" and exact else "str"
        except BadCell, pa.ArrowInvalid:
            wider = "str"
        raise _WrongGuess(dtypes={role: wider})

    def _narrow(self, part: Part) -> Part:
        with np.errstate(over="ignore"):
            features = part["features"].astype(self.dtypes["features"], copy=False)
        if not self.options.dtype and loses_digits(part["features"], features):
            raise _WrongGuess(dtypes={"features": "float64"})
        return part | {"features": features}

    def _batches(self, wanted: Sequence[str], text: Sequence[str], shrink: int = 1) -> Generator:
        def counted(parse: Callable[[], Batch], counts: list[int]) -> Batch:
            counts.append((batch := parse()).rows)
            return batch

        self._counts: list[list[int]] = [[] for _ in self.sources]  # each file's batches' rows
        for table, counts in zip(self._tables(), self._counts, strict=True):
            with closing(table.batches(wanted, text, shrink * self._shrink)) as batches:
                yield from (partial(counted, parse, counts) for parse in batches)

    def _tables(self) -> Generator[Table]:
        yield self.first
        names = self.first.names
        for source in self.sources[1:]:
            table = open_table(source, self.options, self.width, self.first)
            self._notes[source.name] = table.notes
            if not table.named and len(table.names) == len(names):
                table.names = names
            elif odd := sorted(set(names).symmetric_difference(table.names)):
                raise InputError(
                    f"{self.sources[0].name} and {source.name} differ in the columns {listed(odd)}"
                )
            yield table

    def _map[T](
        self, work: Callable[[Batch], T], wanted: list, text: list, title: str, shrink: int = 1
    ) -> Generator[T]:
        """Parse and work on batches in threads, a few ahead of the caller, and in order."""

        if self.cut:
            wanted = list(dict.fromkeys([*wanted, *self.cut.wanted]))
            text = [*text, *self.cut.wanted_as_text]

        def run(parse: Callable[[], Batch]) -> tuple[int, T | None]:
            batch = parse()
            return batch.rows, work(batch) if batch.rows else None

        with (
            stage(title) as report,
            ThreadPoolExecutor(self.threads) as pool,
            closing(self._batches(wanted, text, shrink)) as batches,
        ):
            # With one thread, reading and parsing take turns on the caller's.
            total, threaded = 0, partial(pool.map, buffersize=self.threads + 1)
            results = threaded(run, batches) if self.threads > 1 else map(run, batches)
            for rows, result in results:
                if result is not None:
                    total += rows
                    report(total, f"{total:,} rows")
                    yield result


def _stacked(batch: Batch, names: list[str]) -> np.ndarray:
    """Columns side by side, as float32 if they all are, and each in one piece of memory."""
    single = all(batch.columns[name].type == pa.float32() for name in names)
    rows = np.empty((batch.rows, len(names)), np.float32 if single else np.float64, "F")
    for j, name in enumerate(names):
        rows[:, j] = batch.numbers(name)
    return rows


def _is_proof(batch: Batch, name: str, was: str) -> bool:
    """Whether a batch has enough cells to overrule what the first rows of a column held."""
    return was == "empty" or len(batch.words(name).drop_null()) >= MIN_LATE_CELLS
