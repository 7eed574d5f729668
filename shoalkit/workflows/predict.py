"""Using a stored result again."""

import os
from typing import Any

import dask.array as da
import xarray as xr

from shoalkit.clustering.base.stored import from_dataset
from shoalkit.io.data import open_result, read
from shoalkit.io.files import Paths, as_names
from shoalkit.io.options import ReadOptions
from shoalkit.io.output import store
from shoalkit.io.output.export import export, is_table
from shoalkit.profiles.predict import predict_profile
from shoalkit.workflows import steps
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.options import Output
from shoalkit.workflows.report import reported


def load(result_path: str | os.PathLike[str]) -> Any:
    """The fitted estimator in a result store, with its labels as a lazy `labels_`.

    After `--encode`, its `predict` also takes frames of the original columns.
    """
    return from_dataset(open_result(result_path))


@reported
def predict(
    result_path: str, inputs: Paths, output: Output, reading: ReadOptions, where: ClusterOptions
) -> dict[str, Any]:
    """Label new rows with a result's clusters, as a store or a table, and give the summary."""
    result, as_table = open_result(result_path), is_table(output.output)
    sources = [result_path, *as_names(inputs)]
    with steps.reserve(output.output, output.overwrite, sources, table=as_table) as space:
        if "profile" in result.attrs:
            summary = predict_profile(result, inputs, space, reading, where)
            return summary | {"output": output.output}
        data = read(inputs, reading, lambda: space.run, where.threads, result.attrs)
        # The columns are now the result's, in its order, whatever they were called.
        features = data["features"].drop_vars("feature", errors="ignore")
        path = space.run / "labels.zarr" if as_table else space.draft
        with steps.computing(where) as limits:
            labels = from_dataset(result).set_params(**limits).predict(features)
            written = steps.write(path, steps.with_labels(xr.Dataset(), labels, data))

        k = result.sizes["cluster"]
        flat = written["labels"].data.ravel()
        skipped, *sizes = da.bincount(flat + 1, minlength=k + 1).compute().tolist()
        summary = {
            "n_samples": flat.size,
            "n_skipped": skipped,
            "n_features": features.sizes["feature"],
            "n_clusters": k,
            "sizes": sizes,
            **steps.agreement(written, data),
            **steps.about_input(data),
        }
        if as_table:
            export(space.draft, written, summary.get("id"), space.output)
        else:
            store.seal(path, "labels", {**data.attrs, "result": result_path, "summary": summary})
        space.publish()
    return summary | {"output": output.output}
