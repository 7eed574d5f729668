"""Telling a text table's titles and header from its first rows of data."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

from shoalkit.errors import InputError
from shoalkit.io.tables.cells import DATE, is_number

if TYPE_CHECKING:
    from shoalkit.io.tables.dialect import Dialect

Row = list[str]


@dataclass
class Preamble:
    """The first rows of a table, to be divided into titles, a header and data."""

    rows: list[Row]
    lines: list[int]
    dialect: Dialect
    missing: set[str]
    name: str

    def repeat_of(self, first: Dialect | None) -> tuple[Row, int] | None:
        """The header of an earlier file, if it is numbers such as years and stands here too."""
        if first and first.named and any(map(is_number, first.names)):
            for at, row in enumerate(self.rows):
                if set(row) - {""} == set(first.names) - {"(index)"}:
                    self._note(range(at))
                    return row, at + 1
        return None

    def divide(self, header: bool | None) -> tuple[Row | None, int]:
        """The header if there is one, and the position of the first row of data."""
        rows, width = self.rows, len(self.dialect.numeric)
        full = next((i for i, r in enumerate(rows) if len(r) == width and self._holds_data(r)), 0)
        worded = [i for i in range(full) if not self._is_title(rows[i]) and self._count(rows[i])[1]]
        # Without a header, a short row of numbers is no title.
        first = next((i for i, row in enumerate(rows) if self._holds_data(row)), 0)
        if worded and header is not False:
            # Group names above the header, and units below it, repeat or have gaps.
            at = max(worded, key=lambda i: len(set(rows[i]) - {""}))
            units = at + 1 in worded and self._count(rows[at + 1])[1] > 1
            self._note([*range(at), *[at + 1] * units])
            return rows[at], at + 1 + units
        start = max((i + 1 for i in range(first) if self._is_title(rows[i])), default=0)
        above = rows[start - 1] if start else []
        while 0 < start < first and not any(rows[start]):
            start += 1
        if header or (header is None and self._is_header(start)):
            self._note(range(start))
            return rows[start], start + 1
        if header is None and len(above) != width and (names := self._uneven_header(above, start)):
            self._note(range(start - 1))
            return names, start
        self._note(range(start))
        return None, start

    def _count(self, row: Row) -> tuple[int, int]:
        """How many numbers and how many words a full row has in the numeric columns."""
        if len(row) != len(self.dialect.numeric):
            return 0, 0
        cells = [cell for cell, keep in zip(row, self.dialect.numeric, strict=True) if keep]
        numbers = sum(map(is_number, cells))
        return numbers, sum(cell not in self.missing for cell in cells) - numbers

    def _holds_data(self, row: Row) -> bool:
        if len(row) != len(self.dialect.numeric):  # a ragged row must not pass for a title
            return 2 * sum(map(is_number, row)) > len(row)
        if any(self.dialect.numeric):
            return self._count(row)[0] > 0
        return any(row) and not self._is_title(row)

    def _is_title(self, row: Row) -> bool:
        if len(row) != len(self.dialect.numeric):
            return True
        return len(row) > 1 and row[0] not in self.missing and not any(row[1:])

    def _is_header(self, at: int) -> bool:
        """Whether a row that might be data holds names."""
        row, numeric = self.rows[at], self.dialect.numeric
        if len(row) != len(numeric):
            return False
        below = [other for other in self.rows[at + 1 :] if len(other) == len(row)]
        if not any(numeric):
            repeats = (cell == other[j] for other in below for j, cell in enumerate(row) if cell)
            return any(row) and not any(repeats) and not any(re.fullmatch(DATE, c) for c in row)
        words = self._count(row)[1]
        pairs = [(j, cell) for j, cell in enumerate(row) if numeric[j] and is_number(cell)]
        # pandas names columns 0, 1, 2... when it has nothing better.
        counted = len(pairs) > 1 and [c for _, c in pairs] == [str(i) for i in range(len(pairs))]
        fractions = any(re.search(r"[.,]\d", other[j]) for other in below for j, _ in pairs)
        apart = not counted and self._stands_apart(pairs, below)
        if counted and ((fractions and len(pairs) > 2) or words or not row[0]):
            return True
        if apart and (words or not row[0]):
            return True
        if words or apart or (counted and (fractions or len(pairs) > 2) and len(below) > 4):
            text = self.dialect.delimiter.join(row)[:60]
            raise InputError(
                f"{self.name}, line {self.lines[at]}: {text!r} could be names or data; "
                "pass --header or --no-header, or --skip-rows if it is neither"
            )
        return False

    def _stands_apart(self, pairs: list[tuple[int, str]], below: list[Row]) -> bool:
        """Whether numbers rise like years or wavelengths, each far from its column's values."""

        def value(cell: str) -> float | None:
            plain = re.fullmatch(r"[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?", cell)
            return float(cell.replace(",", ".")) if plain else None

        heads = []
        for j, cell in pairs[:50]:
            column = [v for other in below if (v := value(other[j])) is not None]
            if (head := value(cell)) is None or len(column) < 3:
                return False
            low, high = min(column), max(column)
            if low == high or 2 * low - high <= head <= 2 * high - low:
                return False
            heads.append(head)
        return len(heads) > 1 and all(a < b for a, b in pairwise(heads))

    def _uneven_header(self, above: Row, start: int) -> Row | None:
        """Names from a line of words that is not as wide as the rows below it."""
        width = len(self.dialect.numeric)
        below = [row for row in self.rows[start:] if len(row) == width]
        if len(above) > width and not any(above[width:]):
            return above[:width]
        if len(above) == width - 1 > 0:
            if not any(row[-1] for row in below):
                return [*above, ""]
            labels = [row[0] for row in below]  # R gives its row labels no name
            if not self.dialect.numeric[0] or labels == [str(i + 1) for i in range(len(labels))]:
                return ["", *above]
        if self.dialect.delimiter != " " and width <= 2 * len(above) <= 4 * width:
            raise InputError(
                f"{self.name}, line {self.lines[start - 1]} has {len(above)} cells, but the rows "
                f"below it have {width}; pass --skip-rows {self.lines[start - 1]} if it is a "
                "title, or --delimiter and --decimal if the cells are split wrongly"
            )
        return None

    def _note(self, skipped: Iterable[int]) -> None:
        for i in skipped:
            if text := " ".join(self.rows[i]).strip()[:60]:
                self.dialect.notes.append(f"passed over line {self.lines[i]}: {text!r}")
