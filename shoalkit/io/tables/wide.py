"""Very wide text, parsed as one long column, since Arrow sets kilobytes aside for each column."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shoalkit.io.tables.cells import with_decimal_point
from shoalkit.io.tables.dialect import Dialect

MIN_WIDE = 5000  # columns, from which Arrow's own reader takes more memory than the text


def read_wide(
    data: bytes, dialect: Dialect, names: Sequence[str], types: dict, missing: list[str]
) -> dict[str, pa.Array] | None:
    """Text without quotes as columns of `types`; None if a row or a number does not fit."""
    lines = pc.split_pattern(pa.array([data.strip(b"\n")], pa.large_string()), "\n").values
    rows = pc.split_pattern(lines, dialect.delimiter)
    if not pc.all(pc.equal(pc.list_value_length(rows), len(names))).as_py():
        return None
    columns, starts = dict[str, pa.Array](), np.arange(len(rows)) * len(names)
    for kind in set(types.values()):
        at = [j for j, name in enumerate(names) if types.get(name) == kind]
        cells = rows.values.take(np.add.outer(at, starts).ravel())
        if kind != pa.string():
            cells = pc.utf8_trim_whitespace(cells)
            cells = pc.if_else(pc.is_in(cells, pa.array(missing, cells.type)), None, cells)
            if dialect.decimal == ",":
                cells = with_decimal_point(cells)
        try:
            cells = cells.cast(kind)
        except pa.ArrowInvalid:
            return None
        columns |= {names[j]: cells.slice(i * len(rows), len(rows)) for i, j in enumerate(at)}
    return columns
