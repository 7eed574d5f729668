"""Adding rows or series to a stored result."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from shoalkit.clustering.base.settings import plain
from shoalkit.clustering.base.stored import from_dataset
from shoalkit.errors import InputError
from shoalkit.io.data import as_anomalies, open_result, read
from shoalkit.io.files import Paths
from shoalkit.io.options import ReadOptions
from shoalkit.io.output.export import DISTANCES
from shoalkit.options import Output
from shoalkit.results.summary import Summary
from shoalkit.words import as_str, counted, plural
from shoalkit.workflows import steps
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.describe import describe
from shoalkit.workflows.outputs import reserve, write

HASHED_NAMES = 2**17  # ids turned into text at once: about 10 MB


def update(
    kind: str,
    settings: dict[str, Any],
    inputs: Paths,
    to: Output,
    reading: ReadOptions,
    where: ClusterOptions,
) -> Summary:
    """The result changes all at once or not at all, and a batch is never counted twice."""
    path = str(to.update)
    # The lock comes first, so that two updates cannot both start from the same result.
    with reserve(to, inputs) as outputs:
        result = open_result(path)
        estimator = _estimator(result, path, kind, settings)
        batches = result.attrs.get("batches") or [_batch(result.attrs["fingerprint"], result)]
        if not reading.weight and (weight := result.attrs.get("columns", {}).get("weight")):
            reading = replace(reading, weight=weight)
        data = read(inputs, reading, outputs.scratch, where.threads, result, where.memory)
        if measures := to.distances or "distance" in result.data_vars:
            steps.check_distances(data)
        with steps.computing(where) as limits:
            data = as_anomalies(data, where.memory)
            # A result of format 1 stretches every series, but an outage must not add clusters.
            if (
                hasattr(estimator, "ragged")
                and "ragged" not in result.attrs["settings"]
                and data.sizes["feature"] == result.sizes["feature"]
            ):
                estimator.ragged = False
            steps.allow_ragged(estimator, reading, data)
            estimator.set_params(**limits).partial_fit(data["features"], **steps.weights(data))
            new = steps.with_labels(xr.Dataset(), estimator.labels_, data)
            batch = _batch(estimator.fingerprint_, new)
            # Format 1 knew a batch by its values alone, so there the ids are looked up.
            if batch in batches or (estimator.fingerprint_ in batches and _holds(result, new)):
                summary = Summary.of(kind, result.attrs["summary"])
                summary.n_added, summary.agreement = 0, {}
                summary.notes = [
                    f"these {plural(summary.item)} were added before, so nothing has changed"
                ]
                return outputs.publish_report(summary)
            if measures:
                new = steps.distances(estimator, data["features"]).assign(new.data_vars)
            new = write(outputs.scratch() / "new.zarr", new)
            model = estimator.to_dataset()
            if "feature" in result.coords:
                model = model.assign_coords(feature=result["feature"].variable)
            written = outputs.write(model.merge(_appended(result, new, path), compat="override"))

        summary = Summary.of(kind, estimator.summary() | steps.about_input(data))
        summary.n_added = new["labels"].size
        outputs.add(describe(summary, data, written, (result, new)))
        summary.new_clusters = list(range(result.sizes["cluster"], estimator.n_clusters_))
        opened = "".join(f"; cluster {j} is new" for j in summary.new_clusters)
        summary.notes = [
            *(summary.notes or ()),
            f"added {counted(summary.n_added, summary.item)}{opened}",
        ]
        # --ragged holds for this batch alone, so the settings stay as they were.
        kept = {"settings": result.attrs["settings"], "batches": [*batches, batch]}
        attrs = result.attrs | model.attrs | kept
        outputs.publish(summary, attrs, new, summary.id)
    summary.centers = steps.listed_centers(model["centers"].values)
    return summary


def _names(series: xr.Dataset) -> Iterator[np.ndarray]:
    """Hashes of the ids, or else of the coordinate that batches are joined along, in parts."""
    name = "id" if "id" in series else series["labels"].dims[0]
    names = series[name].variable if name in series.variables else ()
    for start in range(0, len(names), HASHED_NAMES):
        # As text, since numbers become text once a batch has words for ids.
        part = np.ravel(names[start : start + HASHED_NAMES]).tolist()
        yield pd.util.hash_array(np.array(list(map(as_str, part)), object))


def _batch(fingerprint: str, series: xr.Dataset) -> str:
    """What tells one batch from another: its values, and the names of its series."""
    digest = hashlib.sha256()
    for part in _names(series):
        digest.update(part.tobytes())
    return f"{fingerprint}:{digest.hexdigest()[:32]}"


def _holds(result: xr.Dataset, new: xr.Dataset) -> bool:
    known = np.concatenate([np.empty(0, np.uint64), *_names(result)])
    return all(np.isin(part, known).all() for part in _names(new))


def _estimator(result: xr.Dataset, path: str, kind: str, settings: dict[str, Any]) -> Any:
    if result.attrs["kind"] != kind:
        raise InputError(f"{path} is not a result of `shoalkit {kind}`, so it cannot be updated")
    estimator = from_dataset(result)
    for name, value in settings.items():
        if plain(value) != plain(fitted := getattr(estimator, name)):
            raise InputError(f"{path} was made with {name}={fitted!r}; an update cannot change it")
    return estimator


def _appended(result: xr.Dataset, new: xr.Dataset, path: str) -> xr.Dataset:
    """The earlier rows, followed by the new ones. Distances that were not measured are NaN."""
    old = result[[name for name in ("labels", "id", *DISTANCES) if name in result.data_vars]]
    dims = new["labels"].dims
    for name in DISTANCES:
        if name in new.data_vars and name not in old:
            old[name] = xr.full_like(old["labels"], np.nan, new[name].dtype)
    if ("selected" in old.coords) != ("selected" in new.coords):  # only one side had a cut
        old, new = (
            part.assign_coords(
                selected=part.get("selected", xr.ones_like(part["labels"], bool)).variable
            )
            for part in (old, new)
        )
    if ("id" in old) != ("id" in new):
        raise InputError(f"{path} and the new rows must both have an --id, or neither")
    if "id" in old and old["id"].dtype != new["id"].dtype:
        text = np.dtypes.StringDType()
        old, new = (part.assign(id=part["id"].astype(text)) for part in (old, new))
    if old["labels"].dims != dims:
        raise InputError(f"{path} has rows along {old['labels'].dims}, not along {dims}")
    try:
        return xr.concat([old, new], dims[0], coords="minimal", compat="override", join="exact")
    except ValueError as error:
        raise InputError(f"the new rows do not continue those in {path}: {error}") from None
