"""A result as one HTML page."""

import os
from typing import TYPE_CHECKING, Any

from shoalkit.options import Output
from shoalkit.workflows.outputs import draw, publish_page, reserve_page

if TYPE_CHECKING:
    from shoalkit.plots.page import Report


def report(
    result: Any, output: str | os.PathLike[str] | None = None, *, overwrite: bool = False
) -> Report:
    """Describe a result in words, tables and plots, on a page that opens offline.

    Parameters
    ----------
    result : path, fitted estimator or xarray.Dataset
        A store of a result or of predicted labels, or a Dataset such as `analyze_profile` gives.
    output : path, optional
        An .html file to write.
    overwrite : bool, default=False
        Replace an earlier report. A page that shoalkit did not write is never replaced.

    Returns
    -------
    Report
        A notebook shows it. Its `html` is the whole page, and its `title` the headline.

    See Also
    --------
    shoalkit.plots : The page's figures, one by one.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from shoalkit import KMeans, report
    >>> model = KMeans(3, random_state=0).fit(load_iris().data)
    >>> report(model, "iris.html")
    <Report: 150 rows in 3 clusters>
    """
    if output is None:
        return draw(result)
    return write_report(result, Output(os.fspath(output), overwrite))


def write_report(result: Any, to: Output) -> Report:
    inputs = [os.fspath(result)] if isinstance(result, str | os.PathLike) else []
    with reserve_page(to.output, to, inputs) as space:
        return publish_page(space, result)
