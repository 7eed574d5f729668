"""Spreadsheets. Titles, headers and totals are told apart as in a text table."""

import csv
import io
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from shoalkit.errors import InputError
from shoalkit.io.files import InputFile, reading
from shoalkit.io.options import ReadOptions
from shoalkit.io.tables.cells import Batch, Batches, is_number
from shoalkit.io.tables.columnar import BATCH_VALUES, steps
from shoalkit.io.tables.dialect import SAMPLE_ROWS, find_dialect
from shoalkit.io.tables.totals import TOTALS, holds_totals


def recognises(source: InputFile) -> bool:
    """Instruments often write text tables under the ending .xls."""
    return source.head(2) in (b"PK", b"\xd0\xcf") or not source.path.lower().endswith(".xls")


class Sheet:
    def __init__(self, source: InputFile, options: ReadOptions) -> None:
        self.options = options
        with reading(source.name):
            sheet = _choose(source)
            rows, top = sheet.to_python(), (sheet.start or (0, 0))[0]
        self.title = f"{source.name}, sheet {sheet.name!r}"
        skipped = max(options.skip_rows - top, 0)
        rows, top = rows[skipped:], top + skipped

        head, plain = rows[:SAMPLE_ROWS], {"delimiter": ",", "ragged": False, "skip_rows": top}
        options = options.but(plain)
        self.decimal: str | None = options.decimal
        dialect = find_dialect(_as_csv(head), self.title, options.but({"decimal": "."}), None)
        # Only numbers that were typed as text can have a decimal comma.
        typed = [[cell if isinstance(cell, str) else 0 for cell in row] for row in head]
        if any("," in str(cell) and _is_number(cell) for row in typed for cell in row):
            self.decimal = find_dialect(_as_csv(typed), self.title, options, None).decimal
        self.names, self.named, self.notes = dialect.names, dialect.named, dialect.notes
        self.index = dialect.names[:1] if dialect.indexed else []

        kept = [at for at in range(dialect.skip, len(rows)) if _holds_data(rows[at])]
        self.rows, self.numbers = [rows[at] for at in kept], [top + at + 1 for at in kept]
        if kept and TOTALS.search(",".join(_line(self.rows[-1])).encode()):
            numeric = [
                name for name, is_so in zip(self.names, dialect.numeric, strict=True) if is_so
            ]
            last = self._batch(numeric, slice(len(kept) - 1, None))
            if numeric and holds_totals(last, [self._batch(numeric, slice(0, -1))]):
                self.notes.append(f"passed over the totals in row {self.numbers.pop():,}")
                self.rows.pop()

    def batches(self, wanted: Sequence[str], text: Sequence[str], shrink: int) -> Batches:
        for rows in steps(0, len(self.rows), max(BATCH_VALUES // len(wanted) // shrink, 256)):
            yield partial(self._batch, wanted, rows)

    def _batch(self, wanted: Sequence[str], span: slice) -> Batch:
        rows, at = self.rows[span], {name: place for place, name in enumerate(self.names)}
        columns = {}
        for name in wanted:
            place = at[name]
            columns[name] = _column([row[place] for row in rows], self.decimal or ".")

        def locate(row: int) -> str:
            return f"{self.title}, row {self.numbers[span.start + row]:,}"

        return Batch(columns, len(rows), locate, self.options.na or (), self.decimal)


def _choose(source: InputFile) -> Any:
    calamine = source.library("python_calamine")
    with calamine.CalamineWorkbook.from_path(source.local_path) as book:
        load = partial(book.get_sheet_by_name, load_merged_cells=False)
        sheets = [s for s in book.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet]
        if source.request.options.var:
            name = source.request.choose(source.name, "sheet", [sheet.name for sheet in sheets])
            return load(name)
        shown = [s.name for s in sheets if s.visible == calamine.SheetVisibleEnum.Visible]
        if (fitted := source.request.asked_part) in [sheet.name for sheet in sheets]:
            shown = [fitted]
        filled = {name: s for name in shown if (s := load(name)).height}
        if not filled:
            raise InputError(f"{source.name} holds no rows")
        heads = {name: chain(*sheet.to_python(nrows=SAMPLE_ROWS)) for name, sheet in filled.items()}
        numeric = [name for name, cells in heads.items() if any(map(_is_number, cells))]
        if usual := numeric[0] if len(numeric) == 1 < len(filled) else None:
            source.request.note(f"read the sheet {usual!r}, as the others hold no numbers")
        return filled[source.request.choose(source.name, "sheet", list(filled), usual)]


def _holds_data(row: list[Any]) -> bool:
    """Not empty, nor a comment in its first cell."""
    first = row[0]
    if isinstance(first, str) and (not first.strip() or first.startswith("# ")):
        return any(cell != "" for cell in row[1:])
    return True


def _is_number(cell: Any) -> bool:
    return is_number(str(cell).strip())


def _as_csv(rows: list[list[Any]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(_line, rows))
    return text.getvalue()


def _written(cell: Any, decimal: str = ".") -> str:
    """A workbook keeps whole numbers as floats."""
    text = str(cell)
    return text.removesuffix(".0").replace(".", decimal) if isinstance(cell, float) else text


def _line(row: list[Any]) -> list[str]:
    return [" ".join(_written(cell).split()) for cell in row]


def _column(cells: list[Any], decimal: str) -> pa.Array:
    types = set(map(type, cells))
    if str in types and len(types) > 1:
        cells = [None if cell == "" else cell for cell in cells]
        types = set(map(type, cells)) - {type(None)}
    if types <= {float, int}:
        return pa.array(cells, pa.float64())
    return pa.array(
        [None if cell is None else _written(cell, decimal) for cell in cells], pa.string()
    )


read = Sheet
