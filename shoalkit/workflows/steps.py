"""The steps that the workflows share."""

import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import dask
import dask.threaded
import xarray as xr

from shoalkit.errors import StaleCheckpoint
from shoalkit.io.options import ReadOptions
from shoalkit.io.output import store
from shoalkit.resources import limit_threads, memory_bytes, thread_count
from shoalkit.words import cause
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.outputs import Outputs

# The most that one of Dask's tasks holds. Writing a 64 MiB shard was measured to take 400 MB.
TASK_BYTES = 6 * store.SHARD_BYTES


@contextmanager
def limited(where: ClusterOptions) -> Iterator[None]:
    """Hold every library in this process to --threads, and Dask's tasks to --memory."""
    # With a cluster these options describe its jobs, which may be larger than this machine's share.
    threads, memory = thread_count(where.threads), where.memory
    if where.cluster:
        threads, memory = min(threads, thread_count()), None
    with limit_threads(threads), dask.config.set(num_workers=_tasks(threads, memory)):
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
        # Given its scheduler, Dask need not load dask.distributed to look for a client.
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


def agreement(written: xr.Dataset, data: xr.Dataset) -> dict[str, float] | None:
    """The summary's scores against the true classes, if the data has any."""
    from shoalkit.clustering import scores

    if "label" not in data:
        return None
    truth = data["label"]
    truth = truth.astype(object).where(truth != "") if truth.dtype.kind in "OUT" else truth
    try:
        return scores.agreement(written["labels"], truth)
    except Exception as error:  # which is no reason to lose the fit
        warnings.warn(f"no scores against the label: {cause(error)}", stacklevel=2)
        return None


def about_input(data: xr.Dataset) -> dict[str, Any]:
    """The summary's fields that say how the input was read."""
    columns = data.attrs["columns"]
    roles = {role: columns[role] for role in ("label", "id", "weight") if role in columns}
    return {
        "columns": columns["used"],
        "left_out": columns["left_out"],
        **roles,
        "notes": data.attrs.get("notes", []),
    }
