"""What typed tables share: any columns of any rows can be read alone, and a cell may be a list.

A list of fixed length becomes the columns `name[0]`, `name[1]` and so on. From a list of varying
length, such a name picks one value, which is missing in rows that have too few.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shoalkit.errors import InputError
from shoalkit.io.files import InputFile, reading
from shoalkit.io.options import ReadOptions, check_width
from shoalkit.io.tables.cells import Batch, Batches
from shoalkit.io.tables.columns import Finder
from shoalkit.io.tables.dialect import unique_names

BATCH_VALUES = 2**20  # 8 MB of float64 for each thread
MAX_READ_BYTES = 2**26  # in formats whose whole records are read, however few fields are wanted
SCALAR, VARYING, OPAQUE = 0, -1, -2  # list lengths for: no list, varying lists, unreadable values
PICK = re.compile(r"(.+)\[(\d+)\]")

# By stored name: Arrow arrays, or NumPy arrays, which may be masked or have a list in each row.
# An array of records will also do.
Stored = Mapping[str, Any] | np.ndarray


class ColumnarTable:
    """A format gives its `__init__` the stored columns, and defines `pieces`."""

    named = True
    selective = False  # if so, `names` has only the columns asked for, as the rest are slow to read
    divisible = True  # reading may start anywhere, and not only at one of `edges`

    def __init__(
        self, source: InputFile, options: ReadOptions, stored: Sequence[tuple[str, int]], rows: int
    ) -> None:
        """`stored` has each column's name and the length of its lists."""
        self.source, self.na, self.rows = source.portable(), options.na or (), rows
        self.index: list[str] = []
        self.notes: list[str] = []
        check_width(source.name, sum(max(length, 1) for _, length in stored))
        shown = unique_names(name for name, _ in stored)
        self.lengths = dict(stored)
        # Each column's stored name, and its place in that column's lists.
        self.places: dict[str, tuple[str, int | None]] = {}
        request, finder = source.request, Finder(shown)
        picks = [match for name in request.mentioned if (match := PICK.fullmatch(name))]
        picked: dict[str | None, set[int]] = {}
        for match in picks:
            picked.setdefault(finder.named(match[1]), set()).add(int(match[2]))
        for name, (key, length) in zip(shown, stored, strict=True):
            if length <= 0:
                self.places[name] = key, None
            places = sorted(picked.get(name, ())) if length == VARYING else range(length)
            self.places |= {f"{name}[{place}]": (key, place) for place in places}
        self.names = list(self.places)
        finder = Finder(self.names)
        for given in [*request.features, *request.tested]:
            if (found := finder.named(given)) and self._varies(found):
                raise InputError(
                    f"{source.name}: {found!r} holds lists of varying length; "
                    f"pick one value, such as '{found}[0]'"
                )
        # Naming one of a list's values in --where does not make it a feature.
        tested = {finder.named(name) for name in request.tested} - {None}
        tested -= {finder.named(name) for name in request.features}
        self.only_tested = [n for n in tested if n and self.lengths[self.places[n][0]] == VARYING]
        if self.selective and request.features:
            self._offer_only(finder, request.mentioned, options.columns)

    def _offer_only(self, finder: Finder, mentioned: list[str], columns: list[str] | None) -> None:
        if not any(re.fullmatch(r"-?\d+|\d*:\d*", name) for name in mentioned):  # no positions
            finder.many(columns, "columns")  # a wrong name is refused while all can be listed
            known = [name for name in mentioned if finder.named(name) or finder.elements(name)]
            wanted = set(finder.many(known, "columns"))
            self.names = [name for name in self.names if name in wanted] or self.names

    def _varies(self, name: str) -> bool:
        key, place = self.places[name]
        return place is None and self.lengths[key] == VARYING

    def pieces(self, keys: Sequence[str], start: int, stop: int, size: int) -> Iterator[Stored]:
        """These stored columns from row `start` to `stop`, in pieces of about `size` rows."""
        raise NotImplementedError

    def edges(self, keys: Sequence[str]) -> Sequence[int]:
        """The rows at which reading can start without waste, and the number of rows."""
        return [0, self.rows]

    def complete(self, name: str) -> bool:
        """Whether a column of integers is known to lack no value."""
        key, place = self.places[name]
        return place is None or self.lengths[key] > 0

    def keys(self, names: Sequence[str]) -> list[str]:
        """The stored columns that must be read for these columns."""
        unread = (VARYING, OPAQUE)
        places = (self.places[name] for name in names)
        needed = (key for key, at in places if at is not None or self.lengths[key] not in unread)
        return list(dict.fromkeys(needed))

    def read(
        self, names: Sequence[str], start: int, stop: int, shrink: int = 1
    ) -> Iterator[tuple[int, int, Stored]]:
        """Pieces that hold these columns, each with its first row and its number of rows."""
        keys = self.keys(names)
        size = max(BATCH_VALUES // (sum(max(self.lengths[k], 1) for k in keys) or 1) // shrink, 256)
        with reading(self.source.name):
            for piece in self.pieces(keys, start, stop, size) if keys else [{}]:
                rows = len(piece[keys[0]]) if keys else stop - start
                yield start, rows, piece
                start += rows
            if start != stop:
                raise ValueError(f"its rows end at {start:,}, and not at {stop:,}")

    def head(self, names: Sequence[str]) -> Batch:
        """The first few rows of a table that has some."""
        stop = 1 if self.divisible else self.rows
        return self.batch(names, *next(self.read(names, 0, stop, shrink=BATCH_VALUES)))

    def batches(self, wanted: Sequence[str], text: Sequence[str], shrink: int) -> Batches:
        for start, rows, piece in self.read(wanted, 0, self.rows, shrink):
            yield partial(self.batch, wanted, start, rows, piece)

    def batch(self, names: Sequence[str], start: int, rows: int, piece: Stored) -> Batch:
        columns, lists = {}, {}
        for name in names:
            key, place = self.places[name]
            if place is not None and self.lengths[key] > 0:
                if key not in lists:
                    lists[key] = self.matrix(key, piece[key], start)
                columns[name] = _arrow(lists[key][:, place])
            elif place is not None:
                columns[name] = _pick(piece[key], place)
            elif self.lengths[key] == SCALAR:
                columns[name] = _arrow(piece[key])
            else:  # only its kind matters, so it was not read
                columns[name] = pa.repeat(pa.scalar([], pa.list_(pa.int8())), rows)
        return Batch(columns, rows, partial(self._locate, start), self.na)

    def matrix(self, key: str, lists: Any, start: int) -> np.ndarray:
        """Lists of fixed length as rows, with NaN for a value or a list that is missing."""
        length = self.lengths[key]
        if isinstance(lists, np.ndarray):
            return lists.reshape(len(lists), length)
        lists = lists.storage if isinstance(lists, pa.ExtensionArray) else lists
        if not pa.types.is_fixed_size_list(lists.type):
            found = pc.list_value_length(lists)
            if (row := pc.index(pc.not_equal(found, length), True).as_py()) >= 0:
                raise InputError(
                    f"{self._locate(start, row)}: the list in column {key!r} has {found[row]} "
                    f"values, and those before it {length}; --drop the column, or choose others"
                )
        values = lists.flatten().to_numpy(zero_copy_only=False).reshape(-1, length)
        if not lists.null_count:
            return values
        rows = np.full((len(lists), length), np.nan, np.result_type(values, np.float32))
        rows[lists.is_valid().to_numpy(zero_copy_only=False)] = values
        return rows

    def _locate(self, start: int, row: int) -> str:
        return f"{self.source.name}, row {start + row:,}"


def steps(start: int, stop: int, size: int) -> Iterator[slice]:
    return (slice(at, min(at + size, stop)) for at in range(start, stop, size))


def record_length(dtype: np.dtype) -> int:
    """The length of the lists in a field of a NumPy record."""
    if dtype.base.kind not in ("biuf" if dtype.shape else "biufSU") or 0 in dtype.shape:
        return OPAQUE
    return prod(dtype.shape) if dtype.shape else SCALAR


def _arrow(values: Any) -> pa.Array:
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype.kind == "S":
        return pa.array(np.strings.decode(values, "utf-8", "replace"))
    return pa.array(values.astype(values.dtype.newbyteorder("="), copy=False))


def _pick(lists: pa.Array, place: int) -> pa.Array:
    offsets = lists.offsets.to_numpy()
    absent = np.diff(offsets) <= place
    if lists.null_count:
        absent |= lists.is_null().to_numpy(zero_copy_only=False)
    return lists.values.take(pa.array(offsets[:-1] + place, mask=absent))
