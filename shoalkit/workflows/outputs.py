"""The one path from reserving a command's outputs to publishing them.

Every output is checked and locked before any work starts, and built beside its place. A table or
a report that fails is an error, but a finished fit is published all the same.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xarray as xr

from shoalkit.errors import InputError
from shoalkit.io.data import open_result
from shoalkit.io.files import Paths, as_names
from shoalkit.io.output import export, netcdf, store
from shoalkit.io.output.workspace import Workspace, claim
from shoalkit.options import Output
from shoalkit.progress import stage
from shoalkit.results.summary import Summary
from shoalkit.words import cause

if TYPE_CHECKING:
    from shoalkit.plots.page import Report

PAGE_MARK = b'<meta name="generator" content="shoalkit">'  # as in plots/page.html
NOT_STORES = (*export.TABLES, ".gz", ".npy", ".tsv")


@dataclass
class Outputs:
    to: Output
    contents: str  # of the store: "data", "result" or "labels"
    main: Workspace
    table: Workspace | None  # this is `main` itself where labels go to a table alone
    page: Workspace | None
    resumed: bool = False  # whether the fit went on from a checkpoint

    @property
    def keeps_store(self) -> bool:
        return self.table is not self.main

    @property
    def _store(self) -> Path:
        """Workers write zarr side by side. Any other format is made from that at the end."""
        is_zarr = self.keeps_store and not netcdf.is_netcdf(self.main.draft)
        return self.main.draft if is_zarr else self.scratch() / "rows.zarr"

    def scratch(self) -> Path:
        """A folder that the workers see, and that lasts as long as the reservation."""
        return self.main.run

    def write(self, dataset: xr.Dataset) -> xr.Dataset:
        """Draft the store, and open it again so that lazy labels are worked out only once."""
        return write(self._store, dataset if self.contents == "data" else netcdf.described(dataset))

    def add(self, variables: xr.Dataset) -> None:
        """Put arrays that are in memory into the store that `write` has drafted."""
        if self.keeps_store and variables:
            store.write_dataset(self._store, variables, "a")

    def publish[S: Summary](
        self,
        summary: S,
        attrs: dict[str, Any] | None,
        rows: xr.Dataset | None = None,
        id_name: str | None = None,
        columns: Sequence[str] = (),
    ) -> S:
        """Finish the drafts and put them in place. Gives the summary, now with their paths.

        `attrs` are the store's; None means that it has them already. The table takes the labels
        in `rows`, their id under `id_name`, and the variables named in `columns`.
        """
        about = {"kind": summary.kind, "summary": summary.to_json()}
        if self.keeps_store and attrs is not None:
            described = attrs if self.contents == "data" else attrs | about
            if self._store == self.main.draft:
                store.seal(self.main.draft, self.contents, described)
            else:
                whole = xr.open_zarr(self._store, consolidated=False)
                netcdf.write(self.main.draft, whole, store.stamped(self.contents, described))
        try:
            if self.table and rows is not None and netcdf.is_netcdf(self.table.draft):
                names = ["labels", "id", *columns, *export.DISTANCES]
                labels = rows[[name for name in names if name in rows.data_vars]]
                marks = store.stamped("labels", about | {"kind": Summary.kind})
                netcdf.write(self.table.draft, labels, marks)
            elif self.table and rows is not None:
                read = None if self.to.update else attrs  # an update's rows include earlier ones
                export.export(self.table.draft, rows, id_name, self.table.output, columns, read)
            # The table goes first: once an update is published, a rerun would not export it.
            if self.table and self.keeps_store:
                self.table.publish()
        except Exception as error:
            if self.to.update or not self.keeps_store:
                raise
            self.main.publish()
            raise self._failed(self.to.export, error) from error
        self.main.publish()
        summary.output, summary.resumed = self.to.path, self.resumed or None
        return self.publish_report(summary, None if self.keeps_store else xr.Dataset(attrs=about))

    def publish_report[S: Summary](self, summary: S, result: xr.Dataset | None = None) -> S:
        if self.page:
            try:
                publish_page(self.page, self.to.path if result is None else result)
            except Exception as error:
                raise self._failed(self.to.report, error) from error
            summary.report = self.to.report
        return summary

    def _failed(self, name: str | None, error: Exception) -> InputError:
        return InputError(f"{self.to.path} is complete, but {name} failed: {cause(error)}")


@contextmanager
def reserve(to: Output, inputs: Paths, contents: str = "result") -> Iterator[Outputs]:
    """Claim all that `to` names. Nothing at those paths changes until `Outputs.publish`."""
    path, names = to.path, as_names(inputs)
    table_alone = contents == "labels" and export.is_table(path)
    if to.export and not (export.is_table(to.export) or netcdf.is_netcdf(to.export)):
        raise InputError(f"{to.export}: a table of labels must end in .csv or .parquet, or in .nc")
    for name in filter(netcdf.is_netcdf, filter(None, [path, to.export])):
        if contents == "data":
            raise InputError(f"{path}: this output is a zarr store, so end it in .zarr")
        netcdf.check_library(name)
    if not table_alone and Path(path).suffix.lower() in NOT_STORES:
        raise InputError(
            f"{path}: this output is a zarr store, so end it in .zarr, or in .nc for NetCDF; "
            "`predict` and --export write labels as .csv or .parquet"
        )
    with ExitStack() as stack:
        hold = stack.enter_context
        page = hold(reserve_page(to.report, to, [path])) if to.report else None
        main = hold(claim(path, to.overwrite or bool(to.update), export.is_ours, names, to.record))
        table = main if table_alone else None
        if to.export:
            table = hold(claim(to.export, to.overwrite, export.is_ours, [*names, path], to.record))
        if to.restart:
            main.checkpoint.unlink(missing_ok=True)
        yield Outputs(to, contents, main, table, page)


def write(path: Path, dataset: xr.Dataset) -> xr.Dataset:
    """Write a store that is yet to be sealed, and open it."""
    from shoalkit.waiting import guard

    with stage("Writing"):
        guard(store.write_dataset(path, dataset))
    return xr.open_zarr(path, consolidated=False)


def reserve_page(path: str, to: Output, inputs: Sequence[str]) -> AbstractContextManager[Workspace]:
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: a report is a web page, so end it in .html")
    return claim(path, to.overwrite, _is_our_page, inputs, to.record)


def publish_page(space: Workspace, result: Any) -> Report:
    drawn = draw(result)
    space.draft.write_text(drawn.html, encoding="utf-8")
    space.publish()
    return drawn


def draw(result: Any) -> Report:
    """The report on a store's path, a fitted estimator or a result's Dataset."""
    name = ""
    if isinstance(result, str | os.PathLike):
        name, result = Path(result).name, open_result(result, ("result", "labels"))
    with stage("Drawing"):
        from shoalkit.plots.page import page  # commands without a report need no matplotlib

        return page(result, name)


def _is_our_page(path: Path) -> bool:
    with path.open("rb") as file:
        return PAGE_MARK in file.read(200)
