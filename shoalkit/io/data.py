"""The one way in for every command and for `open_data`."""

import os
from functools import cache, partial
from pathlib import Path
from typing import Any

import xarray as xr

from shoalkit.errors import InputError
from shoalkit.features import Features
from shoalkit.io.arrays.reader import open_arrays
from shoalkit.io.arrays.screen import screened
from shoalkit.io.arrays.variables import open_variables
from shoalkit.io.files import Paths, Scratch, find_sources, reading
from shoalkit.io.formats import FORMATS
from shoalkit.io.options import ReadOptions
from shoalkit.io.output.workspace import temporary_folder
from shoalkit.io.request import Request
from shoalkit.io.tables.reader import TableReader
from shoalkit.kinds import KINDS
from shoalkit.resources import limit_threads, thread_count
from shoalkit.results.migration import migrated

TABLE_COPY = "table.zarr"  # in the scratch folder


def open_data(
    path: Paths,
    *,
    like: str | os.PathLike[str] | None = None,
    scratch: str | os.PathLike[str] | None = None,
    n_jobs: int | None = None,
    memory_limit: int | str | None = None,
    **options: Any,
) -> xr.Dataset:
    """Open tables, arrays or grids as `features(sample, feature)`.

    Parameters
    ----------
    path : str, path-like, or a sequence of them
        Files, globs, folders or fsspec URLs, which are read as one; "-" is standard input.
    like : str or path-like, optional
        A stored result whose columns and encoding to use, in order to predict with it.
    scratch : str or path-like, optional
        Where the copy of a large table is kept until this process ends; by default the
        temporary folder. The workers of a Dask cluster must be able to see it.
    n_jobs : int, optional
        Threads that parse a table. By default all that the process may use, up to 8.
    memory_limit : int or str, optional
        Bytes, or a size such as "4GB", that reading must stay within.
    **options
        The commands' input options: `label`, `id`, `weight`, `columns`, `drop`, `var`,
        `feature_dim`, `encode` and the others in docs/inputs.md.

    Returns
    -------
    xarray.Dataset
        `features` of shape (n_samples, n_features), and `label`, `id` and `weight` of shape
        (n_samples,) where they are named. A grid keeps its dimensions and coordinates in place
        of "sample". Large data is lazy. `attrs["columns"]` says which columns were used, and
        why the others were not.

    Raises
    ------
    InputError
        If the input is damaged, or can be read in two ways. The message names the place, and
        the option that settles it.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from shoalkit import open_data
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "birds.csv")
    ...     _ = path.write_text("species;wing;mass\\nwren;4,8;9\\nrook;31,5;480\\n")
    ...     data = open_data(path, label="species")
    >>> data["features"].values.tolist()
    [[4.8, 9.0], [31.5, 480.0]]
    >>> data["feature"].values.tolist(), data["label"].values.tolist()
    (['wing', 'mass'], ['wren', 'rook'])
    """
    fitted = None if like is None else open_result(like)
    folder = cache(partial(temporary_folder, scratch))
    try:
        return read(path, ReadOptions(**options), folder, n_jobs, fitted, memory_limit)
    except OSError as error:
        raise InputError(f"cannot write a scratch copy of the table: {error}") from None


def read(
    paths: Paths,
    options: ReadOptions,
    scratch: Scratch,
    threads: int | None = None,
    fitted: xr.Dataset | None = None,
    memory: int | str | None = None,
    series: bool = False,
) -> xr.Dataset:
    """`open_data` for a caller that has its own scratch folder.

    `fitted` is a result to match. `series` says that each row is to be a series.
    """
    if fitted:
        options = options.with_marks(fitted.attrs.get("marks", options.marks()))
        series = KINDS[fitted.attrs["kind"]].any_width
    request = Request(options, fitted.attrs.get("columns", {}) if fitted else {})
    sources = find_sources(paths, scratch, request)
    if FORMATS[sources[0].format].parts:  # such a format has seen --var in the request
        options = options.but({"var": None})
    if not sources[0].is_table:
        with limit_threads(threads):
            data = open_arrays(sources, options, fitted, memory, series)
    elif options.feature_dim or options.var:
        raise InputError("--var and --feature-dim are for arrays; a table has --columns")
    else:
        with limit_threads(threads):
            reader = TableReader(sources, options, thread_count(threads), fitted, memory)
            data = _read_table(reader, scratch)
    if request.part:
        data.attrs["columns"]["part"] = request.part
    if request.notes:
        data.attrs["notes"] = [*request.notes, *data.attrs.get("notes", ())]
    return _as_fitted(data, fitted, options) if fitted and "columns" in fitted.attrs else data


def _read_table(reader: TableReader, scratch: Scratch) -> xr.Dataset:
    table = reader.read(lambda: scratch() / TABLE_COPY)
    if isinstance(table, Path):
        table = open_arrays(find_sources(table, scratch), ReadOptions())
    elif table["features"].chunks:  # still in its files, where no value has been looked at
        table["features"] = screened(table, reader.options, fitting=not reader.fitted)
    return table.assign_attrs(source=[source.name for source in reader.sources])


def _as_fitted(data: xr.Dataset, result: xr.Dataset, options: ReadOptions) -> xr.Dataset:
    """Give columns that are now in a result's order its labels, whatever they were called."""
    labelled = (part.attrs["columns"]["named"] or "grid" in part.attrs for part in (data, result))
    if KINDS[result.attrs["kind"]].any_width and all(labelled) and not options.columns:
        return data  # series have their own rules for other times
    fitted = Features.of_xarray(result["centers"])
    labels = [name for name in data.coords if data[name].dims == ("feature",) and name != "units"]
    data = data.drop_vars(labels)
    if data.sizes["feature"] == fitted.size:
        data = data.assign_coords({name: ("feature", at) for name, at in fitted.labels.items()})
        fitted.positions(Features.of_xarray(data["features"]))  # which compares the units
    return data


def open_result(path: str | os.PathLike[str], kinds: tuple[str, ...] = ("result",)) -> xr.Dataset:
    """A stored result: the model in memory, and what it has for each row left on the disk."""
    source = find_sources(path, temporary_folder)[0]
    file = open_variables(source) if source.format == "zarr" else None
    if file is None or file.described.attrs.get("shoalkit_kind") not in kinds:
        raise InputError(f"{path} is not a shoalkit result")
    result, rows = file.described.copy(), set(file.described["labels"].dims)
    for name, array in file.described.items():
        with reading(f"{path}: {name}"):
            result[name] = file.lazy(name) if rows & set(array.dims) else array.compute()
    return migrated(result)
