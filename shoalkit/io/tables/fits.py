"""FITS tables, binary and ASCII, with their null values.

astropy describes the table. Its `data` is not used, as that copies every row when it is released,
however few were read.
"""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from astropy.io import fits

from shoalkit.io.files import InputFile, reading
from shoalkit.io.options import ReadOptions
from shoalkit.io.tables.columnar import (
    MAX_READ_BYTES,
    OPAQUE,
    VARYING,
    ColumnarTable,
    Stored,
    record_length,
    steps,
)

NUMBERS = {"B": "u1", "I": ">i2", "J": ">i4", "K": ">i8", "E": ">f4", "D": ">f8"}


@dataclass
class _Coding:
    """How one column's values are stored."""

    letter: str  # of TFORM; for lists of varying length, that of their values
    varying: bool
    null: Any
    scale: float
    zero: float

    @classmethod
    def of(cls, column: fits.Column) -> _Coding:
        varying, letter = re.findall(r"([PQ]?)([A-Z])", str(column.format))[0]
        null = None if column.null == "" else column.null
        return cls(letter, bool(varying), null, column.bscale or 1, column.bzero or 0)

    @property
    def plain(self) -> bool:
        coded = self.varying or self.null is not None or (self.scale, self.zero) != (1, 0)
        return self.letter in NUMBERS and not coded

    def length(self, field: np.dtype) -> int:
        if self.varying:
            return VARYING if self.letter in NUMBERS else OPAQUE
        return OPAQUE if self.letter == "X" else record_length(field)

    def decode(self, raw: np.ndarray, is_ascii: bool) -> np.ndarray:
        if self.letter == "A":
            return np.strings.rstrip(raw)
        if self.letter == "L":
            return np.ma.array(raw == ord("T"), mask=raw == 0)
        if is_ascii:
            text = np.strings.strip(raw)
            absent = np.isin(text, [b"", str(self.null or "").strip().encode()])
            text = np.strings.replace(np.where(absent, b"0", text), b"D", b"E")
            return np.ma.array(
                self._scaled(text.astype(int if self.letter == "I" else float)), mask=absent
            )
        values = self._scaled(raw)
        if self.null is None or raw.dtype.kind == "f":
            return values
        # The standard's null is a stored value. astropy writes an unsigned column's as it is read.
        is_stored = np.iinfo(raw.dtype).min <= self.null <= np.iinfo(raw.dtype).max
        return np.ma.array(values, mask=(raw if is_stored else values) == self.null)

    def _scaled(self, raw: np.ndarray) -> np.ndarray:
        if (self.scale, self.zero) == (1, 0):
            return raw
        if self.scale == 1 and raw.dtype.kind == "i" and self.zero == 2 ** (8 * raw.itemsize - 1):
            unsigned = np.dtype(f"u{raw.itemsize}")  # which is how FITS stores such integers
            return raw.astype(unsigned) + unsigned.type(self.zero)
        return raw.astype(np.float64) * self.scale + self.zero


class FitsTable(ColumnarTable):
    def __init__(self, source: InputFile, options: ReadOptions) -> None:
        self.path = source.local_path
        with reading(source.name), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # astropy only warns of a short file; we refuse it
            with fits.open(self.path, lazy_load_hdus=False) as file:
                _check_whole(self.path, file)
                table = file[position := _choose(source, file)]
                width, rows = table.header["NAXIS1"], table.header["NAXIS2"]
                self.offset = file.fileinfo(position)["datLoc"]
                self.heap = self.offset + table.header.get("THEAP", width * rows)
                self.is_ascii = isinstance(table, fits.TableHDU)
                self.codings = {column.name: _Coding.of(column) for column in table.columns}
                record = table.columns.dtype.newbyteorder(">")
            formats, offsets = zip(*(record.fields[name][:2] for name in record.names), strict=True)
            layout = {"names": record.names, "formats": formats, "offsets": offsets}
            self.record = np.dtype(layout | {"itemsize": width})  # type: ignore[call-overload]
            stored = [(name, c.length(self.record[name])) for name, c in self.codings.items()]
        super().__init__(source, options, stored, rows)

    def pieces(self, keys: Sequence[str], start: int, stop: int, size: int) -> Iterator[Stored]:
        width = self.record.itemsize
        plain = not self.is_ascii and all(self.codings[key].plain for key in keys)
        for rows in steps(start, stop, min(size, MAX_READ_BYTES // width + 1)):
            at = self.offset + rows.start * width
            records = np.fromfile(self.path, self.record, rows.stop - rows.start, offset=at)
            yield records if plain else {key: self._column(key, records[key]) for key in keys}

    def _column(self, key: str, raw: np.ndarray) -> Any:
        if not (coding := self.codings[key]).varying:
            return coding.decode(raw, self.is_ascii)
        # Each row has its list's length, and its place in the heap that follows the table.
        (counts, places), dtype = raw.T.astype(np.int64), np.dtype(NUMBERS[coding.letter])
        offsets = np.r_[0, counts.cumsum()]
        firsts = np.repeat(self.heap + places - offsets[:-1] * dtype.itemsize, counts)
        at = firsts[:, None] + np.arange(offsets[-1] * dtype.itemsize).reshape(-1, dtype.itemsize)
        values = coding.decode(
            np.asarray(np.memmap(self.path, mode="r")[at]).view(dtype)[:, 0], False
        )
        values = values.astype(values.dtype.newbyteorder("="))
        return pa.LargeListArray.from_arrays(offsets, pa.array(values))

    def complete(self, name: str) -> bool:
        coding = self.codings[self.places[name][0]]
        return super().complete(name) and coding.null is None and not self.is_ascii


def _check_whole(path: str, file: fits.HDUList) -> None:
    last = file.fileinfo(len(file) - 1)
    with open(path, "rb") as stream:  # noqa: PTH123
        size = stream.seek(0, 2)
        stream.seek(last["datLoc"] + last["datSpan"])
        unread = stream.read(8)
    if size < last["datLoc"] + file[-1].size or (unread and b"XTENSION".startswith(unread)):
        raise ValueError(f"it is cut short, at {size:,} bytes")


def _choose(source: InputFile, file: fits.HDUList) -> int:
    """A table is known by its name, and also by its number."""
    tables = [i for i, hdu in enumerate(file) if isinstance(hdu, fits.BinTableHDU | fits.TableHDU)]
    names = [file[i].name for i in tables]
    choices = {
        name if name and names.count(name) == 1 else str(i): i
        for i, name in zip(tables, names, strict=True)
    }
    if source.request.asked_part in [str(i) for i in tables]:
        choices = {str(i): i for i in tables}
    return choices[source.request.choose(source.name, "table", list(choices))]


read = FitsTable
