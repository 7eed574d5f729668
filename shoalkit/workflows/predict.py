"""Using a stored result again."""

import os
from typing import Any

import dask.array as da
import xarray as xr

from shoalkit.clustering.base.stored import from_dataset
from shoalkit.errors import InputError
from shoalkit.io.data import as_anomalies, open_result, read
from shoalkit.io.files import Paths, as_names
from shoalkit.io.options import ReadOptions
from shoalkit.kinds import find, module_of
from shoalkit.options import Output
from shoalkit.results.summary import Summary
from shoalkit.workflows import steps
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.describe import describe
from shoalkit.workflows.outputs import reserve, write


def load(result_path: str | os.PathLike[str]) -> Any:
    """The fitted estimator in a result, whether a zarr store or a NetCDF file.

    Parameters
    ----------
    result_path : path or URL
        What `save` or a command such as `shoalkit kmeans` wrote, in this or an earlier release.

    Returns
    -------
    estimator
        As it was fitted, with `labels_` as a lazy `xarray.DataArray` that is read from the store.
        Its `predict` repeats `--encode` and `--where` on frames, and `--where` and `--anomalies`
        on xarray objects.

    Raises
    ------
    InputError
        If the path holds no result, a damaged one, or one of a later format.

    Examples
    --------
    >>> import subprocess, sys
    >>> import numpy as np
    >>> import shoalkit
    >>> np.save("points.npy", [[0.0, 0.0], [0.0, 1.0], [0.0, 2.0], [9.0, 9.0]])
    >>> command = "shoalkit kmeans points.npy -k 2 -o result.zarr"
    >>> _ = subprocess.run([sys.executable, "-m", *command.split()], capture_output=True)
    >>> model = shoalkit.load("result.zarr")
    >>> model.cluster_centers_[model.predict([[8.0, 8.0]])].tolist()
    [[9.0, 9.0]]
    """
    return from_dataset(open_result(result_path))


def predict(
    result_path: str, inputs: Paths, to: Output, reading: ReadOptions, where: ClusterOptions
) -> Summary:
    """Label new rows with a result's clusters, as a store or a table."""
    result = open_result(result_path)
    with reserve(to, [result_path, *as_names(inputs)], "labels") as outputs:
        kind = result.attrs["kind"]
        if to.distances and not find(kind).estimator:
            raise InputError(f"a {kind} result gives no --distances", "distances")
        if find(kind).predicts:
            if reading.where or reading.anomalies or reading.area_weights:
                raise InputError(f"a {kind} result takes no --where, --anomalies or --area-weights")
            return module_of(kind, "predict").predict(result, inputs, outputs, reading, where)
        data = read(inputs, reading, outputs.scratch, where.threads, result, where.memory)
        with steps.computing(where) as limits:
            features = as_anomalies(data, where.memory)["features"]
            estimator = from_dataset(result).set_params(**limits)
            steps.allow_ragged(estimator, reading, data)
            if (trims := hasattr(estimator, "trim_limit_")) or to.distances:
                steps.check_distances(data)
                rows = steps.distances(estimator, features)
            else:
                rows = xr.Dataset({"labels": estimator.predict(features)})
            trimmed = None
            if trims:  # only its distance tells a trimmed row from a missing one
                rows = write(outputs.scratch() / "measured.zarr", rows)
                trimmed = int(((rows["labels"] < 0) & rows["distance"].notnull()).sum())
                rows = rows if to.distances else rows[["labels"]]
            written = outputs.write(steps.with_labels(rows, rows["labels"], data))

        k, flat = result.sizes["cluster"], written["labels"].data.ravel()
        skipped, *sizes = da.bincount(flat + 1, minlength=k + 1).compute().tolist()
        failed = int((~written["selected"]).sum()) if "selected" in written.coords else None
        summary = Summary(
            n_samples=flat.size,
            n_skipped=skipped - (trimmed or 0) - (failed or 0),
            n_filtered=failed,
            n_trimmed=trimmed,
            n_features=features.sizes["feature"],
            n_clusters=k,
            sizes=sizes,
            **steps.about_input(data),
        )
        if to.distances and "radii" not in result and "radii_" in estimator._stored_arrays:
            summary.notes = [*(summary.notes or ()), _no_radii(hasattr(estimator, "radii_"))]
        outputs.add(describe(summary, data, written))
        return outputs.publish(summary, data.attrs | {"result": result_path}, written, summary.id)


def _no_radii(pooled: bool) -> str:
    scores = "use one radius for all clusters" if pooled else "are missing"
    return f"outlier scores {scores}, as release 0.1.0 did not store the radii; fit again for those"
