"""What the cells of a table mean: numbers, words, dates or nothing."""

import re
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shoalkit.errors import InputError
from shoalkit.missing.decoder import in_type, numbers

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None")

MINUS = "\u2212"
SPACES = " \u00a0\u2009\u202f'\u2019"  # what groups thousands, besides a point or a comma
# Also matches forms that cannot be converted, such as "12%". Such a column then counts as numeric
# and is refused with its line, and is not silently left out as text.
NUMBER = (
    rf"(?i)[-+{MINUS}]?[$€£]?(?:(?:\d{{1,3}}(?:[,.{SPACES}]\d{{3}})+|\d+)(?:[.,]\d*)?|[.,]\d+|inf|infinity)"
    rf"(?:[ed][-+]?\d+)?(?:[{SPACES}]?[%€])?"
)
_NUMBER = re.compile(NUMBER)
# Accounts write -5 as (5) or 5-, and laboratories "<0.5" below what they can detect.
NUMBER_LIKE = rf"{NUMBER}|\([$€£]?\d[\d.,]*\)|\d[\d.,]*-|<\s?\d*[.,]\d+"
PLAIN_NUMBER = r"(?i)[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|infinity|nan)"
QUANTITY = (
    rf"[-+{MINUS}]?\d[\d.,]*[{SPACES}]?(?P<unit>[A-Za-z°µμΩÅ‰][A-Za-z°µμΩ²³/^·]{{0,9}}(?:-?[123])?)"
)
# Units that one column may mix. Any other ending is taken for a unit only if all cells share it.
UNITS = r"(?i)[nuµμmckg]?(?:m|g|s|l|b|ib|w|wh|v|hz|pa|ev)|h|min|sec|in|ft|lbs?|oz|t|°[cf]|k"
MIN_QUANTITIES = 10  # fewer different whole numbers with a unit are categories, such as 4G and 5G
FORTRAN_NUMBER = r"^([-+]?[\d.]+)[dD]([-+]\d+)$"
DATE = r"(?:\d{1,4}[-/. ]\w{1,9}[-/. ]\d{2,4}|[A-Za-z]{3,9} \d{1,2}, \d{4})(?:[ T]\d.*)?"
BOOLEAN = r"(?i)true|false|yes|no"


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def with_decimal_point(words: pa.Array) -> pa.Array:
    """Numbers with a decimal comma as Arrow reads them. Any with a point become unreadable."""
    return pc.replace_substring(pc.replace_substring(words, ".", "?"), ",", ".")


def matches(words: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(words, f"^(?:{pattern})$")


class BadCell(InputError):
    """A cell that cannot be used. Finding its line is slow, so that waits until it is shown."""

    setting = None

    def __init__(self, batch: Batch, name: str, row: int, problem: str) -> None:
        self.batch, self.name, self.row, self.problem = batch, name, int(row), problem

    def __str__(self) -> str:
        value = str(self.batch.columns[self.name][self.row].as_py())[:60]
        return f"{self.batch.locate(self.row)}: {value!r} in column {self.name!r} {self.problem}"

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return InputError, (str(self),)


@dataclass
class Batch:
    """Some rows of a table. A column is still text unless its reader knew better."""

    columns: dict[str, pa.Array]
    rows: int
    locate: Callable[[int], str]  # where a row stands in its file, for messages
    na: Sequence[str] = ()
    decimal: str | None = None

    def __post_init__(self) -> None:
        for name, column in self.columns.items():
            if pa.types.is_dictionary(column.type):
                self.columns[name] = column.dictionary_decode()

    def filtered(self, selected: np.ndarray) -> Batch:
        """Some of the rows, which still know their places in the file."""
        places, mask = np.flatnonzero(selected), pa.array(selected)
        columns = {name: column.filter(mask) for name, column in self.columns.items()}
        return replace(
            self, columns=columns, rows=len(places), locate=lambda i: self.locate(int(places[i]))
        )

    def text(self, name: str) -> pa.Array:
        """The cells as they are written, without the spaces around them."""
        column = self.columns[name]
        column = column.storage if isinstance(column, pa.ExtensionArray) else column
        if column.type == pa.binary(16):
            return pa.array([b and str(UUID(bytes=b)) for b in column.to_pylist()], pa.string())
        try:
            return pc.utf8_trim_whitespace(column.cast(pa.string()))
        except pa.ArrowInvalid, pa.ArrowNotImplementedError:
            raise BadCell(self, name, 0, "is neither a number nor text") from None

    def words(self, name: str) -> pa.Array:
        """The text in one Unicode form, and null where a value is missing."""
        text = self.text(name)
        missing = pc.is_in(text, pa.array([*MISSING, *self.na]))
        return pc.if_else(missing, None, pc.utf8_normalize(text, "NFC"))

    def numbers(self, name: str) -> np.ndarray:
        """The cells as float64, and NaN where a value is missing."""
        column = self.columns[name]
        if not (_is_numeric(column.type) or pa.types.is_boolean(column.type)):
            column = self._parse(name)
        values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if self.na and (marks := in_type(numbers(self.na), values.dtype)):
            values = np.where(np.isin(values, marks), np.nan, values)
        return values

    def _parse(self, name: str) -> pa.Array:
        words = pc.replace_substring(self.words(name), MINUS, "-")
        spaced = matches(words, rf"[-+]?\d{{1,3}}(?:[{SPACES}]\d{{3}})+(?:[.,]\d*)?")
        if pc.any(spaced).as_py():
            words = pc.if_else(spaced, pc.replace_substring_regex(words, f"[{SPACES}]", ""), words)
        if self.decimal:
            group = "," if self.decimal == "." else "."
            pattern = rf"[-+]?[1-9]\d?\d?(?:\{group}\d{{3}})+(?:\{self.decimal}\d*)?"
            ungrouped = pc.replace_substring(words, group, "")
            words = pc.if_else(matches(words, pattern), ungrouped, words)
        if self.decimal == ",":
            words = with_decimal_point(words)
        words = pc.replace_substring_regex(words, FORTRAN_NUMBER, r"\1e\2")
        try:
            return words.cast(pa.float64())
        except pa.ArrowInvalid:
            row = pc.index(matches(words, PLAIN_NUMBER), False).as_py()
            if unit := re.fullmatch(QUANTITY, self.words(name)[row].as_py()):
                problem = f"has the unit {unit['unit']!r} in its cell; remove the units from the"
                raise BadCell(self, name, row, f"{problem} column, or --drop it") from None
            advice = "correct it, pass --na if it marks a missing value, or --drop the column"
            raise BadCell(self, name, row, f"is not a number; {advice}") from None

    def kind(self, name: str, most: int = 5000) -> str:
        """What most cells hold: number, boolean, date, text, nested, binary or empty."""
        column = self.columns[name]
        if column.null_count == len(column):
            return "empty"
        if _is_numeric(column.type):
            return "number"
        if pa.types.is_nested(column.type):
            return "nested"
        if "binary" in str(column.type) or isinstance(column, pa.ExtensionArray):
            return "binary"
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            return "date"
        words = self.words(name).drop_null()[:most]
        if not len(words):
            return "empty"

        def share(values: pa.Array, pattern: str) -> float:
            return pc.mean(matches(values, pattern)).as_py()

        # Distinct values count too: many numbers among one repeated word are still numbers.
        if share(words, NUMBER_LIKE) >= 0.5 or share(words.unique(), NUMBER_LIKE) > 0.5:
            return "number"
        # So are numbers with units, which are then refused by name rather than left out.
        if share(words, QUANTITY) >= 0.5 and _are_quantities(words):
            return "number"
        if share(words, BOOLEAN) == 1:
            return "boolean"
        return "date" if share(words, DATE) >= 0.5 else "text"


def _are_quantities(words: pa.Array) -> bool:
    distinct = words.filter(matches(words, QUANTITY)).unique()
    units = pc.extract_regex(distinct, f"^{QUANTITY}$").field("unit").unique()
    many = len(distinct) >= min(MIN_QUANTITIES, max(len(words) / 2, 3))
    fractions = pc.any(pc.match_substring_regex(distinct, r"\d[.,]\d")).as_py()
    return (many or fractions) and (len(units) == 1 or pc.all(matches(units, UNITS)).as_py())


def joined(batches: Sequence[Batch]) -> Batch:
    """Batches of several files as one, for telling kinds. Columns whose types differ are text."""
    if len(batches) == 1:
        return batches[0]
    columns = {}
    for name in batches[0].columns:
        parts = [batch.columns[name] for batch in batches]
        parts = [part for part in parts if part.null_count < len(part)] or parts[:1]
        if len({part.type for part in parts}) > 1:
            with suppress(pa.ArrowException):
                parts = [part.cast(pa.string()) for part in parts]
        columns[name] = pa.concat_arrays([part for part in parts if part.type == parts[0].type])
    return replace(batches[0], columns=columns, rows=sum(batch.rows for batch in batches))


def _is_numeric(type: pa.DataType) -> bool:
    return pa.types.is_floating(type) or pa.types.is_integer(type) or pa.types.is_decimal(type)


Batches = Generator[Callable[[], Batch]]


class Table(Protocol):
    """One file's rows, in batches that can be parsed on any thread."""

    names: list[str]  # a caller may replace these before reading
    named: bool  # False where the names are only positions
    index: list[str]  # row labels that pandas or R saved with the table
    notes: list[str]  # what was passed over, for the summary

    def batches(self, wanted: Sequence[str], text: Sequence[str], shrink: int) -> Batches:
        """The `wanted` columns, those in `text` as written; `shrink` divides a batch's size."""
