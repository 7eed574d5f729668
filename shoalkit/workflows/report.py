"""A result as one HTML page."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec

import xarray as xr

from shoalkit.errors import InputError
from shoalkit.io.data import open_result
from shoalkit.io.output.export import is_table
from shoalkit.io.output.workspace import Workspace, claim
from shoalkit.progress import stage
from shoalkit.workflows.options import Output

if TYPE_CHECKING:
    from shoalkit.plots.page import Report

MARK = b'<meta name="generator" content="shoalkit">'

P = ParamSpec("P")
Summary = dict[str, Any]


def report(
    result: Any, output: str | os.PathLike[str] | None = None, *, overwrite: bool = False
) -> "Report":
    """The report on a result. A notebook shows it, and its `html` is the whole page.

    Parameters
    ----------
    result
        A store's path, a fitted estimator, or a Dataset such as `analyze_profile` gives.
    output
        An .html file to write.
    overwrite
        Replace an earlier report.
    """
    if output is None:
        return _draw(result)
    with _reserve(output, overwrite, result) as space:
        return _publish(space, result)


def reported(job: Callable[P, Summary]) -> Callable[P, Summary]:
    """Give a job the report that its `Output` asks for. A bad path is refused before it starts."""

    @wraps(job)
    def run(*args: P.args, **options: P.kwargs) -> Summary:
        to: Any = next(given for given in (*args, *options.values()) if isinstance(given, Output))
        if not getattr(to, "report", None):
            return job(*args, **options)
        path = to.output or to.update
        with _reserve(to.report, to.overwrite, path) as space:
            summary = job(*args, **options)
            # A table of labels leaves no store to draw from.
            _publish(space, xr.Dataset(attrs={"summary": summary}) if is_table(path) else path)
        return summary | {"report": to.report}

    return run


def _reserve(
    output: str | os.PathLike[str], overwrite: bool, result: Any
) -> AbstractContextManager[Workspace]:
    if Path(output).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{output}: a report is a web page, so end it in .html")
    return claim(output, overwrite, _is_ours, [os.fspath(result)] if _is_path(result) else [])


def _publish(space: Workspace, result: Any) -> "Report":
    drawn = _draw(result)
    space.draft.write_text(drawn.html, encoding="utf-8")
    space.publish()
    return drawn


def _draw(result: Any) -> "Report":
    name = ""
    if _is_path(result):
        name, result = Path(result).name, open_result(result, ("result", "labels"))
    with stage("Drawing"):
        from shoalkit.plots.page import page  # jobs without a report need no matplotlib

        return page(result, name)


def _is_path(result: Any) -> bool:
    return isinstance(result, str | os.PathLike)


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return MARK in file.read(200)
