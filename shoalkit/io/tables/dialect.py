"""Telling from the start of a text table how it is laid out, or which option would tell."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, compress, pairwise

from shoalkit.errors import InputError
from shoalkit.io.options import MAX_COLUMNS, ReadOptions, check_width
from shoalkit.io.tables.cells import DATE, MISSING, NUMBER

DELIMITERS = "\t;,| "  # a space stands for any run of white space
# The start of a file that decides its dialect. Splitting this much in Python takes milliseconds.
SAMPLE_ROWS = 400
SAMPLE_CHARACTERS = 300_000

SPREADSHEET_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]")

# A comment that names the columns, as PLUMED's "#! FIELDS time d1 d2" does.
FIELDS = re.compile(r"(?i)\s*#[#!]?\s*(?:fields|columns)(?::\s*|\s+)(.+)")

_number = re.compile(NUMBER).fullmatch
Row = list[str]


@dataclass
class Dialect:
    delimiter: str
    names: list[str] = field(default_factory=list)
    named: bool = False
    indexed: bool = False  # the first column holds saved row labels
    skip: int = 0  # lines above the first row of data
    numeric: list[bool] = field(default_factory=list)
    decimal: str | None = None
    notes: list[str] = field(default_factory=list)

    def split(self, record: str) -> Row:
        if '"' in record and len(record) < csv.field_size_limit():
            cells = next(csv.reader([record], delimiter=self.delimiter, skipinitialspace=True))
        else:
            cells = record.split(self.delimiter)
        return [cell.strip() for cell in cells]

    def records(self, lines: Iterable[str]) -> Iterator[tuple[int, str]]:
        """Each row's line number from 0 and its text, without blank lines and comments."""
        numbered = enumerate(lines)
        for number, line in numbered:
            if self.delimiter == " ":
                line = " ".join(line.split())
            if not line.strip(" " if self.delimiter == "\t" else None) or self._is_comment(line):
                continue
            if self.quote_is_open(line):
                parts = [line]
                for _, more in numbered:
                    parts.append(more)
                    if more.count('"') % 2:
                        break
                line = "\n".join(parts)
            yield number, line

    def quote_is_open(self, record: str) -> bool:
        if not record.count('"') % 2:
            return False
        return bool(re.search(rf'(?:^|{re.escape(self.delimiter)})"(?:[^"]|"")*+\Z', record))

    def holds_rows(self, record: str) -> bool:
        """Whether a record of several lines is really rows, joined by two stray quotes."""
        rows = (
            line.split(self.delimiter if self.delimiter != " " else None)
            for line in record.split("\n")
        )
        return any(self.numeric) and sum(map(self._is_row, rows)) > 1

    def _is_row(self, cells: Row) -> bool:
        numbers = [cell.strip(' "') for cell in compress(cells, self.numeric)]
        plausible = all(cell in MISSING or _number(cell) for cell in numbers)
        return len(cells) == len(self.numeric) and plausible and any(numbers)

    def _is_comment(self, line: str) -> bool:
        line = line.lstrip()
        if not line.startswith(("#", "```")) or SPREADSHEET_ERROR.match(line):
            return False
        # "#ff0000,1,2" is a row if it is as wide as one and the first column holds text.
        if line[0] == "#" and line[1:2].strip(" #!") and not (self.numeric and self.numeric[0]):
            return len(self.split(line)) < max(len(self.names), 2)
        return True


def find_dialect(
    head: str, name: str, options: ReadOptions, first: Dialect | None = None
) -> Dialect:
    """The dialect of the table that starts with `head`.

    `first` is that of the first file in the same input, which settles what a short one cannot.
    """
    lines = head.split("\n")
    trials = [_sample(lines, delimiter) for delimiter in options.delimiter or DELIMITERS]
    score = _count_numbers if options.ragged else _regularity  # ragged widths say nothing
    dialect, numbers, rows = max(trials, key=lambda trial: score(trial[2], trial[0].delimiter))
    if not rows:
        raise InputError(f"{name} holds no rows")
    width = _width(rows)
    if width == 1 and not (options.delimiter or options.ragged):
        dialect, numbers, rows = _sample(lines, ",")
    if first and not options.ragged and width != len(first.names):
        alike = _sample(lines, first.delimiter)
        if alike[2] and len(alike[2][-1]) == len(first.names):
            (dialect, numbers, rows), width = alike, len(first.names)
    if options.ragged:
        width = max(map(len, rows))
        rows = [row + [""] * (width - len(row)) for row in rows]
    check_width(name, width)

    missing = {*MISSING, *(options.na or ())}
    full = [row for row in rows if len(row) == width and any(row)]
    body = full[-max(1, len(full) * 3 // 4) :]  # titles and headers stand above this
    columns = [[row[j] for row in body if row[j] not in missing] for j in range(width)]
    dialect.numeric = [0 < 2 * sum(map(bool, map(_number, c))) >= len(c) for c in columns]
    usual = first.decimal if first and first.delimiter == dialect.delimiter else None
    dialect.decimal = options.decimal or _decimal_mark(columns, dialect, name, usual)

    places = [number + options.skip_rows + 1 for number in numbers]
    preamble = _Preamble(rows, places, dialect, missing, name)
    header, start = preamble.repeat_of(first) or preamble.divide(options.header)
    dialect.skip = numbers[start] if start < len(rows) else len(lines)
    if header is None and options.header is not False and dialect.skip:
        header = _commented_header(lines[: dialect.skip], dialect)
    dialect.named = header is not None
    dialect.indexed = header is not None and width > 1 and header[0] in ("", "Unnamed: 0")
    if header and dialect.indexed:
        header = [header[0] or "(index)", *header[1:]]
    dialect.names = unique_names(header or [""] * width)
    return dialect


def _commented_header(above: list[str], dialect: Dialect) -> Row | None:
    """Names in a comment: one that says so, or the last one, where numpy.savetxt puts them."""
    texts = [found[1] for found in map(FIELDS.fullmatch, above) if found]
    for text in texts + re.findall(r"^\s*#(.*)", above[-1]):
        cells = dialect.split(" ".join(text.split()) if dialect.delimiter == " " else text)
        cells = text.split() if len(cells) == 1 and text in texts else cells
        if len(cells) == len(dialect.numeric) and not any(map(_number, cells)):
            return cells
    return None


def unique_names(cells: Iterable[str]) -> list[str]:
    """Names in one Unicode form; an empty one becomes its position, and a repeat gets a suffix."""
    names: dict[str, None] = {}
    for position, cell in enumerate(cells):
        name = unicodedata.normalize("NFC", cell.strip()) or str(position)
        while name in names:
            name = f"{name}.{position}"
        names[name] = None
    return list(names)


def _sample(lines: list[str], delimiter: str) -> tuple[Dialect, list[int], list[Row]]:
    dialect, numbers, rows, size = Dialect(delimiter), [], [], 0
    for number, record in dialect.records(lines):
        numbers.append(number)
        rows.append(dialect.split(record))
        size += len(record)
        enough = len(rows) >= SAMPLE_ROWS or (size > SAMPLE_CHARACTERS and len(rows) >= 8)
        if enough or len(rows[-1]) > MAX_COLUMNS:
            break
    return dialect, numbers, rows


def _width(rows: list[Row]) -> int:
    """The usual number of cells. Lines of one cell above a table do not count against it."""
    widths = [len(row) for row in rows]
    counts = Counter(width for width in widths if width > 1)
    if not counts:
        return 1
    width = max(counts, key=lambda width: (counts[width], width))
    return width if counts[width] > widths[widths.index(width) :].count(1) else 1


def _count_numbers(rows: list[Row], delimiter: str) -> tuple[int, float]:
    return sum(map(bool, map(_number, chain(*rows)))), 0


def _regularity(rows: list[Row], delimiter: str) -> tuple[int, float]:
    """How well a delimiter fits: the rows that agree on a width, then their share of numbers."""
    width = _width(rows)
    full = [row for row in rows if len(row) == width > 1]
    cells = [cell for row in full[-20:] for cell in row[:50] if cell]
    share = sum(map(bool, map(_number, cells))) / max(len(cells), 1)
    # Spaces also occur inside cells, so they win a tie only if they leave nothing but numbers.
    return len(full), share if delimiter != " " or share == 1 else -1


def _decimal_mark(columns: list[Row], dialect: Dialect, name: str, usual: str | None) -> str | None:
    """The decimal mark, from the numbers that can be read in one way only, as "1,234" cannot."""
    proofs, doubt = {}, None
    for column, numeric in zip(columns[:2000], dialect.numeric, strict=False):
        whole = any(map(str.isdecimal, column))
        for cell in filter(_number, column if numeric else ()):
            marks = re.findall("[.,]", cell)
            if re.fullmatch(r"[-+]?[1-9]\d?\d?[.,]\d{3}", cell):
                # 1.234 is in doubt only where a spreadsheet may have grouped whole numbers.
                grouped = dialect.delimiter == ";" or (dialect.delimiter == "\t" and whole)
                doubt = cell if marks == [","] or grouped else doubt
            elif marks and marks.count(marks[-1]) == 1:
                proofs[marks[-1]] = cell
    if len(proofs) == 1 or not (proofs or (doubt and not usual)):
        return next(iter(proofs), usual)
    cells = " and ".join(map(repr, proofs.values() if proofs else [doubt]))
    raise InputError(
        f"{name}: the decimal mark cannot be told from {cells}; pass --decimal . or --decimal ,"
    )


@dataclass
class _Preamble:
    """The first rows of a table, to be divided into titles, a header and data."""

    rows: list[Row]
    lines: list[int]
    dialect: Dialect
    missing: set[str]
    name: str

    def repeat_of(self, first: Dialect | None) -> tuple[Row, int] | None:
        """The header of an earlier file, if it is numbers such as years and stands here too."""
        if first and first.named and any(map(_number, first.names)):
            for at, row in enumerate(self.rows):
                if set(row) - {""} == set(first.names) - {"(index)"}:
                    self._note(range(at))
                    return row, at + 1
        return None

    def divide(self, header: bool | None) -> tuple[Row | None, int]:
        """The header if there is one, and the position of the first row of data."""
        rows, width = self.rows, len(self.dialect.numeric)
        data = [i for i, row in enumerate(rows) if self._holds_data(row)]
        full = next((i for i in data if len(rows[i]) == width), 0)
        worded = [i for i in range(full) if not self._is_title(rows[i]) and self._count(rows[i])[1]]
        first = data[0] if data else 0  # without a header, a short row of numbers is no title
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
        numbers = sum(map(bool, map(_number, cells)))
        return numbers, sum(cell not in self.missing for cell in cells) - numbers

    def _holds_data(self, row: Row) -> bool:
        if len(row) != len(self.dialect.numeric):  # a ragged row must not pass for a title
            return 2 * sum(map(bool, map(_number, row))) > len(row)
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
        pairs = [(j, cell) for j, cell in enumerate(row) if numeric[j] and _number(cell)]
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
