"""The one way in for every command and for `open_data`."""

import os
from functools import cache, partial
from pathlib import Path
from typing import Any

import xarray as xr

from shoalkit.errors import InputError
from shoalkit.features import Features
from shoalkit.io.arrays.anomalies import Periods, anomalies
from shoalkit.io.arrays.reader import open_arrays
from shoalkit.io.arrays.screen import screened
from shoalkit.io.arrays.variables import open_variables
from shoalkit.io.files import Paths, Scratch, find_sources, reading
from shoalkit.io.formats import FORMATS
from shoalkit.io.options import ReadOptions
from shoalkit.io.origin import Origin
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
        A stored result whose columns, encoding, cut and climatology to use, for predicting.
    scratch : str or path-like, optional
        Where the copy of a large table is kept until this process ends; by default the
        temporary folder. The workers of a Dask cluster must be able to see it.
    n_jobs : int, optional
        Threads that parse a table. By default all that the process may use, up to 8.
    memory_limit : int or str, optional
        Bytes, or a size such as "4GB", that reading must stay within.
    **options
        The commands' input options: `label`, `id`, `weight`, `columns`, `drop`, `var`,
        `feature_dim`, `encode`, `where`, `anomalies`, `area_weights` and the others in
        docs/inputs.md.

    Returns
    -------
    xarray.Dataset
        `features` of shape (n_samples, n_features), and `label`, `id` and `weight` of shape
        (n_samples,) where they are named. A grid keeps its dimensions and coordinates in place
        of "sample". Large data is lazy. `attrs["columns"]` says which columns were used, and
        why the others were not. With `where`, the coordinate `selected` is False for the rows
        that fail, and their features are NaN.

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
        data = read(path, ReadOptions(**options), folder, n_jobs, fitted, memory_limit)
    except OSError as error:
        raise InputError(f"cannot write a scratch copy of the table: {error}") from None
    with limit_threads(n_jobs):
        return as_anomalies(data, memory_limit)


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

    `fitted` is a result to match. `series` says that each row is to be a series. Anomalies may
    take a pass over the data, so they are left to `as_anomalies`, once any cluster has started.
    """
    try:
        data = _read(paths, _with_steps(options, fitted), scratch, threads, fitted, memory, series)
    except InputError as error:
        if not fitted or options.where is not None or getattr(error, "setting", "") != "where":
            raise
        raise InputError(
            f"{error}. The result was fitted with --where {fitted.attrs['where']!r}; give another "
            "condition, or --where true for all rows"
        ) from None
    origin = data["features"].encoding.get("origin", Origin())
    rule = fitted.attrs.get("anomalies") if fitted else options.anomalies
    if (taken := data.attrs.get("anomalies")) and taken != rule and (fitted or rule):
        raise InputError(f"the input holds anomalies by {taken} already", "anomalies")
    if rule and not taken:
        if fitted and "climatology" not in fitted:
            raise InputError("the result was fitted on anomalies, but has no climatology")
        Periods.of(data["features"], rule)  # a lack of dates is refused now
        data.attrs["anomalies"] = rule
        origin.climatology = fitted["climatology"] if fitted else None
    return origin.attached(data)


def as_anomalies(data: xr.Dataset, memory: int | str | None, keep: bool = False) -> xr.Dataset:
    """What `read` gave, less its climatology if that was asked for."""
    if "anomalies" not in data.attrs or "anomalies" in data.coords:
        return data
    origin, rule = data["features"].encoding["origin"], data.attrs["anomalies"]
    found = anomalies(data["features"], rule, origin.climatology, memory, keep)
    features, origin.climatology = found
    return origin.attached(data.assign(features=features.variable).assign_coords(anomalies=rule))


def _with_steps(options: ReadOptions, fitted: xr.Dataset | None) -> ReadOptions:
    """The options with a result's cut, unless they have their own, and its area weights."""
    if not fitted:
        return options
    for name in ("anomalies", "area_weights"):
        if getattr(options, name) not in (None, False, fitted.attrs.get(name)):
            option = f"--{name.replace('_', '-')}"
            raise InputError(f"{option} differs from the fit, whose steps are repeated", name)
    where = fitted.attrs.get("where") if options.where is None else options.where
    return options.but({"where": where, "area_weights": fitted.attrs.get("area_weights", False)})


def _read(
    paths: Paths,
    options: ReadOptions,
    scratch: Scratch,
    threads: int | None,
    fitted: xr.Dataset | None,
    memory: int | str | None,
    series: bool,
) -> xr.Dataset:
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
    elif options.anomalies or options.area_weights:
        raise InputError("--anomalies and --area-weights are for grids, and this is a table")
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
    labels = {name for name in data.coords if data[name].dims == ("feature",)}
    about = {name: data[name].attrs for name in labels}
    data = data.drop_vars(labels - {"units", "area_weight"})
    if data.sizes["feature"] == fitted.size:
        coords = {name: ("feature", at, about.get(name)) for name, at in fitted.labels.items()}
        data = data.assign_coords(coords)
        fitted.positions(Features.of_xarray(data["features"]))  # which compares the units
    return data


def open_result(path: str | os.PathLike[str], kinds: tuple[str, ...] = ("result",)) -> xr.Dataset:
    """A stored result: the model in memory, and what it has for each row left on the disk."""
    source = find_sources(path, temporary_folder)[0]
    file = open_variables(source) if source.format in ("zarr", "netcdf") else None
    if file is None or file.described.attrs.get("shoalkit_kind") not in kinds:
        raise InputError(f"{path} is not a shoalkit result")
    result = file.described.copy()
    rows = set(result["labels"].dims if "labels" in result else ())
    for name, array in file.described.variables.items():
        with reading(f"{path}: {name}"):
            if not rows & set(array.dims):
                result.variables[name].load()
            elif name in result.data_vars or name == "selected":
                result[name] = file.lazy(name).variable
    return migrated(result)
