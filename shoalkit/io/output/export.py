"""Labels as a CSV or Parquet table, beside whatever names their rows."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xarray as xr
from pyarrow import csv

from shoalkit.errors import InputError
from shoalkit.io.output import netcdf
from shoalkit.io.output.store import FORMAT, attributes, without_secrets
from shoalkit.io.tables.cells import PLAIN_NUMBER, matches
from shoalkit.words import as_str, printable

TABLES = (".csv", ".parquet")
DISTANCES = ("distance", "outlier_score")
ROWS = 2**19


def is_table(path: str | Path) -> bool:
    return Path(path).suffix.lower() in TABLES


def is_ours(path: Path) -> bool:
    """Whether we wrote this store or table, and so may replace it."""
    if netcdf.is_netcdf(path) and path.is_file():
        return "shoalkit_kind" in netcdf.attributes(path)
    if path.is_dir() or not is_table(path):
        return not is_table(path) and "shoalkit_kind" in attributes(path)
    if path.suffix.lower() == ".csv":
        # CSV has nowhere to keep a mark, so it is known by its quoted headings.
        with path.open("rb") as file:
            return bool(re.fullmatch(rb'((?:"[^"]*")+,){1,9}"cluster"\n', file.readline(2**16)))
    try:
        return b"shoalkit_format" in (pq.read_schema(path).metadata or {})
    except pa.ArrowInvalid:
        return False


def export(
    path: Path,
    result: xr.Dataset,
    id_name: str | None,
    replaces: Path,
    extra: Sequence[str] = (),
    about: dict[str, Any] | None = None,
) -> None:
    """Write `labels`, any distances and `extra` beside the ids, row numbers or coordinates.

    If the data's attributes, `about`, tell of several files, each row's file is named too.
    """
    if path.suffix.lower() == ".csv":  # which would give whole seconds nine decimals
        for name, index in result.indexes.items():
            if index.dtype.kind == "M" and (index == index.floor("s")).all():
                result = result.assign_coords({name: index.as_unit("s")})
    tables = _tables(result, id_name, [*extra, *(name for name in DISTANCES if name in result)])
    if about and len(about.get("source_rows", ())) > 1:
        names, rows = zip(*without_secrets(about)["source_rows"], strict=True)
        tables = _with_files(tables, names, np.cumsum(rows) * prod(result["labels"].shape[1:]))
    if path.suffix.lower() == ".csv":
        tables = map(_as_text, tables)
    first = next(tables)
    if path.suffix.lower() == ".parquet":
        writer = pq.ParquetWriter(
            path, first.schema.with_metadata({"shoalkit_format": str(FORMAT)})
        )
    else:
        if replaces.exists():
            # A scheduled job may find one file on one night, and several on the next.
            old, new = (
                [name for name in table.schema.names if name not in ("file", *DISTANCES)]
                for table in (csv.open_csv(replaces), first)
            )
            if len(old) > 2 and old != new:
                raise InputError(f"{replaces} has other columns, so it will not be replaced")
        writer = csv.CSVWriter(path, first.schema)
    with writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _tables(result: xr.Dataset, id_name: str | None, extra: Sequence[str]) -> Iterator[pa.Table]:
    labels = result["labels"]
    lead, step = labels.dims[0], max(ROWS // prod(labels.shape[1:]), 1)
    for start in range(0, len(labels), step):
        part = result.isel({lead: slice(start, start + step)})
        if lead not in result.coords:
            part = part.assign_coords({lead: start + np.arange(part.sizes[lead])})
        keys = {str(dim): part[dim] for dim in labels.dims}
        if "id" in part:
            keys = {"id" if id_name in (None, "cluster", *extra) else str(id_name): part["id"]}
        columns = {}
        for name, array in (
            keys | {name: part[name] for name in extra} | {"cluster": part["labels"]}
        ).items():
            values = array.variable.set_dims(dict(part["labels"].sizes)).values.ravel()
            # Objects are text, or dates in a calendar that Arrow does not have.
            columns[name] = list(map(as_str, values)) if values.dtype.kind in "OST" else values
        yield pa.table(columns)


def _with_files(
    tables: Iterator[pa.Table], names: Sequence[str], ends: np.ndarray
) -> Iterator[pa.Table]:
    start, files = 0, pa.array(map(printable, names))
    for table in tables:
        column = files.take(np.searchsorted(ends, start + np.arange(len(table)), "right"))
        heading = "input file" if "file" in table.column_names else "file"
        yield table.add_column(table.num_columns - 1, heading, column)
        start += len(table)


def _as_text(table: pa.Table) -> pa.Table:
    """An apostrophe keeps a spreadsheet from running text as a formula."""

    def quoted(column: pa.Array) -> pa.Array:
        if not pa.types.is_string(column.type):
            return column
        safe = pc.replace_substring_regex(column, r"^(\s*[-=+@]|[\t\r])", r"'\1")
        return pc.if_else(matches(column, PLAIN_NUMBER), column, safe)

    names = quoted(pa.array(table.column_names)).to_pylist()
    return pa.table([quoted(column) for column in table.columns], names)
