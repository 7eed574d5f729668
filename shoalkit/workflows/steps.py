"""The steps that the workflows share."""

import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import dask
import dask.threaded
import xarray as xr

from shoalkit.errors import InputError, StaleCheckpoint
from shoalkit.io.options import ReadOptions
from shoalkit.io.output import store
from shoalkit.io.output.export import DISTANCES
from shoalkit.resources import limit_threads, memory_bytes, thread_count
from shoalkit.results.summary.fields import MOST_LISTED_FEATURES
from shoalkit.words import json_numbers
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.outputs import Outputs

# The most that one of Dask's tasks holds. Writing a 64 MiB shard was measured to take 400 MB.
TASK_BYTES = 6 * store.SHARD_BYTES
CLIMATOLOGIES = {
    "mean": "the mean over time",
    "month": "each calendar month's mean",
    "dayofyear": "the mean for each day of the year",
}


@contextmanager
def limited(where: ClusterOptions) -> Iterator[None]:
    """Hold every library in this process to --threads, and Dask's tasks to --memory."""
    # With a cluster these options describe its jobs, which may be larger than this machine's share.
    threads, memory = thread_count(where.threads), where.memory
    if where.cluster:
        threads, memory = min(threads, thread_count()), None
    # Given its scheduler, Dask need not load dask.distributed to look for a client.
    scheduler = {} if where.cluster else {"scheduler": dask.threaded.get}
    with limit_threads(threads), dask.config.set(scheduler, num_workers=_tasks(threads, memory)):
        yield


def _tasks(threads: int | None, memory: str | None) -> int:
    return min(thread_count(threads), max(memory_bytes(memory) // TASK_BYTES, 1))


@contextmanager
def computing(where: ClusterOptions) -> Iterator[dict[str, Any]]:
    """Run Dask work where the user asked. Gives the estimator settings that go with that."""
    with where.open() as client:
        if client is not None:
            yield {}
            return
        # Leaving a pool of our own waits for its writers, so none outlives a failed run.
        with (
            ThreadPoolExecutor(_tasks(where.threads, where.memory)) as pool,
            dask.config.set(pool=pool, scheduler=dask.threaded.get),
        ):
            yield {"n_jobs": where.threads, "memory_limit": where.memory}


def allow_ragged(estimator: Any, reading: ReadOptions, data: xr.Dataset) -> None:
    """Tell an estimator for series if --ragged was given, now or when the data was ingested."""
    if hasattr(estimator, "ragged") and (reading.ragged or data.attrs["columns"].get("ragged")):
        estimator.ragged = True


def fit_resumably(estimator: Any, X: Any, outputs: Outputs, **fit_options: Any) -> None:
    """Fit with a checkpoint beside the output, going on from the one that is there."""
    to, checkpoint = outputs.to, outputs.main.checkpoint
    try:
        estimator.set_params(checkpoint=checkpoint).fit(X, **fit_options)
    except StaleCheckpoint:
        # One killed night must not stop a scheduled job on all the nights after it.
        if not (to.record and to.overwrite):
            raise
        warnings.warn("dropped a checkpoint for other data or settings", stacklevel=2)
        checkpoint.unlink()
        estimator.fit(X, **fit_options)
    outputs.resumed = estimator.resumed_


def weights(data: xr.Dataset) -> dict[str, Any]:
    """The keyword for `fit`. Simulated events may have signed weights, which fit by magnitude."""
    return {"sample_weight": abs(data["weight"])} if "weight" in data else {}


def with_labels(model: xr.Dataset, labels: xr.DataArray, data: xr.Dataset) -> xr.Dataset:
    ids = {"id": data["id"]} if "id" in data else {}
    return model.assign({"labels": labels, **ids})


def check_distances(data: xr.Dataset) -> None:
    """Refuse --distances where it cannot work, before any time is spent."""
    if taken := [name for name in DISTANCES if name in {*data.coords, *data.dims}]:
        raise InputError(f"--distances: the input has a coordinate {taken[0]!r}", "distances")


def distances(estimator: Any, features: xr.DataArray) -> xr.Dataset:
    """Lazy `labels`, `distance` and `outlier_score`, which share one read of the features."""
    found = estimator._own_distances(features)
    rows = {name: found[..., i] for i, name in enumerate(DISTANCES)}
    return xr.Dataset(rows | {"labels": found[..., 2].astype("int32")})


def listed_centers(centers: Any) -> list[Any] | None:
    return json_numbers(centers) if centers.shape[1] <= MOST_LISTED_FEATURES else None


def about_input(data: xr.Dataset) -> dict[str, Any]:
    """The summary's fields that say how the input was read."""
    columns = data.attrs["columns"]
    roles = {role: columns[role] for role in ("label", "id", "weight") if role in columns}
    used, left_out, notes = columns["used"], columns["left_out"], data.attrs.get("notes", [])
    if len(left_out) > MOST_LISTED_FEATURES:
        left_out, notes = {}, [*notes, f"{len(left_out):,} columns were left out"]
    used = used if len(used) <= MOST_LISTED_FEATURES else None
    if rule := data.attrs.get("anomalies"):
        notes = [*notes, f"the values are anomalies from {CLIMATOLOGIES[rule]}"]
    if data.attrs.get("area_weights"):
        notes = [*notes, "cells are weighed by the cosine of their latitude"]
    about = {"columns": used, "left_out": left_out, "where": data.attrs.get("where")}
    return about | roles | {"notes": notes}
