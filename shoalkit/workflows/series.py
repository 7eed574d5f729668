"""Clustering series into a new result, or adding them to one."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import xarray as xr

from shoalkit.clustering.base.settings import plain
from shoalkit.clustering.base.stored import from_dataset
from shoalkit.clustering.series.estimator import SeriesClusterer
from shoalkit.errors import InputError
from shoalkit.io.data import open_result, read
from shoalkit.io.files import Paths
from shoalkit.io.options import ReadOptions
from shoalkit.io.output import store
from shoalkit.io.output.export import export
from shoalkit.workflows import steps
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.fit import fit
from shoalkit.workflows.report import reported
from shoalkit.workflows.series_options import SeriesOptions, SeriesOutput


def series(
    inputs: Paths,
    output: SeriesOutput,
    settings: SeriesOptions,
    reading: ReadOptions,
    where: ClusterOptions,
) -> dict[str, Any]:
    if bool(output.output) == bool(output.update):
        raise InputError("give either -o for a new result, or --update for an existing one")
    if reading.weight or reading.encode:
        raise InputError("series take neither --weight nor --encode")
    reading = reading.but({"allow_missing": True})
    if output.update:
        return _update(output.update, inputs, output, settings.settings(), reading, where)
    estimator = SeriesClusterer(**settings.settings(random_state=0))
    return fit(estimator, inputs, output, reading, where)


@reported
def _update(
    path: str,
    inputs: Paths,
    output: SeriesOutput,
    settings: dict[str, Any],
    reading: ReadOptions,
    where: ClusterOptions,
) -> dict[str, Any]:
    """The result changes all at once or not at all, and a batch is never counted twice."""
    with ExitStack() as stack:
        # The lock comes first, so that two updates cannot both start from the same result.
        space = stack.enter_context(steps.reserve(path, True, inputs, table=False))
        table = output.export and stack.enter_context(
            steps.reserve(output.export, output.overwrite, inputs, table=True)
        )
        result = open_result(path)
        estimator = _estimator(result, path, settings)
        batches = result.attrs.get("batches", [result.attrs["fingerprint"]])
        data = read(inputs, reading, lambda: space.run, where.threads, result.attrs)
        with steps.computing(where) as limits:
            estimator.set_params(**limits).partial_fit(data["features"])
            if estimator.fingerprint_ in batches:
                about = {"notes": ["these series were added before, so nothing has changed"]}
                return result.attrs["summary"] | {"n_added": 0, "agreement": {}} | about
            new = steps.with_labels(xr.Dataset(), estimator.labels_, data)
            new = steps.write(space.run / "new.zarr", new)
            model = estimator.to_dataset()
            if "feature" in result.coords:
                model = model.assign_coords(feature=result["feature"].variable)
            steps.write(space.draft, model.merge(_appended(result, new, path)))

        summary = estimator.summary() | steps.agreement(new, data) | steps.about_input(data)
        summary["n_added"] = new["labels"].size
        summary["new_clusters"] = list(range(result.sizes["cluster"], estimator.n_clusters_))
        opened = "".join(f"; cluster {j} is new" for j in summary["new_clusters"])
        summary["notes"] = [*summary["notes"], f"added {summary['n_added']:,} series{opened}"]
        attrs = {"summary": summary, "batches": [*batches, estimator.fingerprint_]}
        store.seal(space.draft, "result", {**result.attrs, **model.attrs, **attrs})
        if table:
            export(table.draft, new, summary.get("id"), table.output)
        space.publish()
        if table:
            table.publish()
    return summary | {"centers": model["centers"].values.tolist(), "output": path}


def _estimator(result: xr.Dataset, path: str, settings: dict[str, Any]) -> Any:
    if result.attrs.get("estimator") != SeriesClusterer.__name__ or "curves" in result:
        raise InputError(f"{path} is not a result of `shoalkit series`, so it cannot be updated")
    estimator = from_dataset(result)
    for name, value in settings.items():
        if plain(value) != plain(fitted := getattr(estimator, name)):
            raise InputError(f"{path} was made with {name}={fitted!r}; an update cannot change it")
    return estimator


def _appended(result: xr.Dataset, new: xr.Dataset, path: str) -> xr.Dataset:
    """The earlier labels and ids, followed by the new ones."""
    old, dims = result[[name for name in ("labels", "id") if name in result]], new["labels"].dims
    if ("id" in old) != ("id" in new):
        raise InputError(f"{path} and the new series must both have an --id, or neither")
    if "id" in old and old["id"].dtype != new["id"].dtype:
        text = np.dtypes.StringDType()
        old, new = (part.assign(id=part["id"].astype(text)) for part in (old, new))
    if old["labels"].dims != dims:
        raise InputError(f"{path} has series along {old['labels'].dims}, not along {dims}")
    try:
        return xr.concat([old, new], dims[0], join="exact")
    except ValueError as error:
        raise InputError(f"the new series do not continue those in {path}: {error}") from None
