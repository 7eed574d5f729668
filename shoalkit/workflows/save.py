"""Storing an estimator that was fitted in Python."""

import os
from typing import Any

import numpy as np
import xarray as xr

from shoalkit.options import Output
from shoalkit.results.summary import Summary
from shoalkit.workflows import steps
from shoalkit.workflows.outputs import reserve


def save(model: Any, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write a fitted estimator and its labels, as a command would have.

    Parameters
    ----------
    model : estimator
        Fitted, or given by `load`. Lazy labels are computed as they are written.
    path : str or path-like
        Ends in .zarr for a zarr store, or in .nc for a NetCDF file.
    overwrite : bool, default=False
        Whether to replace an earlier output of shoalkit's. Nothing else is ever replaced.

    Raises
    ------
    InputError
        If the path is taken, or cannot be written. Nothing appears there unless it is whole.

    Examples
    --------
    >>> import shoalkit
    >>> model = shoalkit.KMeans(2, random_state=0).fit([[0.0], [1.0], [9.0]])
    >>> shoalkit.save(model, "result.zarr")
    >>> sorted(shoalkit.load("result.zarr").sizes_.tolist())
    [1, 2]
    """
    result = model.to_dataset()
    labels: Any = model.labels_
    if not isinstance(labels, xr.DataArray):
        if isinstance(labels, list) or np.isnan(labels.size):  # trajectories, or a Dask frame's
            labels = np.concatenate(labels) if isinstance(labels, list) else np.asarray(labels)
        labels = xr.DataArray(labels, dims="sample")
    about = steps.about_input(result) if "columns" in result.attrs else {}
    summary = Summary.of(model.kind, model.summary() | about)
    with reserve(Output(os.fspath(path), overwrite), []) as outputs:
        outputs.write(result.assign(labels=labels))
        outputs.publish(summary, result.attrs)
