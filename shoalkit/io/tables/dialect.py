"""Telling from the start of a text table how it is laid out, or which option would tell."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, compress, islice

from shoalkit.errors import InputError
from shoalkit.io.options import MAX_COLUMNS, ReadOptions, check_width
from shoalkit.io.tables.cells import MISSING, is_number
from shoalkit.io.tables.preamble import Preamble, Row

DELIMITERS = "\t;,| "  # a space stands for any run of white space
# The start of a file that decides its dialect. Splitting this much in Python takes milliseconds.
SAMPLE_ROWS = 400
SAMPLE_CHARACTERS = 300_000

SPREADSHEET_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]")

# A comment that names the columns, as PLUMED's "#! FIELDS time d1 d2" does.
FIELDS = re.compile(r"(?i)\s*#[#!]?\s*(?:fields|columns)(?::\s*|\s+)(.+)")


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
        plausible = all(cell in MISSING or is_number(cell) for cell in numbers)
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
    # Marks that never occur all give one column, so the first of them stands for the rest.
    absent = [mark for mark in DELIMITERS.strip(" ") if mark not in head][1:]
    marks = options.delimiter or [mark for mark in DELIMITERS if mark not in absent]
    trials = [_sample(lines, delimiter) for delimiter in marks]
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
    dialect.numeric = list(map(_is_numeric, columns))
    usual = first.decimal if first and first.delimiter == dialect.delimiter else None
    dialect.decimal = options.decimal or _decimal_mark(columns, dialect, name, usual)

    places = [number + options.skip_rows + 1 for number in numbers]
    preamble = Preamble(rows, places, dialect, missing, name)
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
        if len(cells) == len(dialect.numeric) and not any(map(is_number, cells)):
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


def _is_numeric(cells: Row) -> bool:
    """Whether at least half of them are numbers."""
    numbers = (cell for cell in cells if is_number(cell))
    return bool(cells) and any(islice(numbers, (len(cells) - 1) // 2, None))


def _width(rows: list[Row]) -> int:
    """The usual number of cells. Lines of one cell above a table do not count against it."""
    widths = [len(row) for row in rows]
    counts = Counter(width for width in widths if width > 1)
    if not counts:
        return 1
    width = max(counts, key=lambda width: (counts[width], width))
    return width if counts[width] > widths[widths.index(width) :].count(1) else 1


def _count_numbers(rows: list[Row], delimiter: str) -> tuple[int, float]:
    return sum(map(is_number, chain(*rows))), 0


def _regularity(rows: list[Row], delimiter: str) -> tuple[int, float]:
    """How well a delimiter fits: the rows that agree on a width, then their share of numbers."""
    width = _width(rows)
    full = [row for row in rows if len(row) == width > 1]
    cells = [cell for row in full[-20:] for cell in row[:50] if cell]
    share = sum(map(is_number, cells)) / max(len(cells), 1)
    # Spaces also occur inside cells, so they win a tie only if they leave nothing but numbers.
    return len(full), share if delimiter != " " or share == 1 else -1


def _decimal_mark(columns: list[Row], dialect: Dialect, name: str, usual: str | None) -> str | None:
    """The decimal mark, from the numbers that can be read in one way only, as "1,234" cannot."""
    proofs, doubt = {}, None
    for column, numeric in zip(columns[:2000], dialect.numeric, strict=False):
        whole = any(map(str.isdecimal, column))
        if "." in proofs:  # only a comma could still change the answer
            column = [cell for cell in column if "," in cell]
        for cell in filter(is_number, column if numeric else ()):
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
