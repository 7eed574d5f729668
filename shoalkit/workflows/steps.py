"""The steps that the jobs share."""

import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import dask
import dask.threaded
import xarray as xr

from shoalkit.errors import InputError
from shoalkit.io.files import Paths, as_names
from shoalkit.io.output import export, store
from shoalkit.io.output.workspace import Workspace, claim
from shoalkit.progress import stage
from shoalkit.resources import memory_bytes, thread_count
from shoalkit.workflows.cluster import ClusterOptions


def reserve(
    path: str, overwrite: bool, inputs: Paths, *, table: bool
) -> AbstractContextManager[Workspace]:
    """Claim an output that is to be a table of labels, or else a store."""
    if table and not export.is_table(path):
        raise InputError(f"{path}: a table of labels must end in .csv or .parquet")
    if not table and Path(path).suffix.lower() in (*export.TABLES, ".gz", ".nc", ".npy", ".tsv"):
        raise InputError(
            f"{path}: this output is a zarr store, so end it in .zarr; "
            "`predict` and --export write labels as .csv or .parquet"
        )
    return claim(path, overwrite, export.is_ours, as_names(inputs))


@contextmanager
def computing(where: ClusterOptions) -> Iterator[dict[str, Any]]:
    """Run Dask work where the user asked. Gives the estimator settings that go with that."""
    with where.open() as client:
        if client is not None:
            yield {}
            return
        if where.memory is not None:
            memory_bytes(where.memory)  # a bad size is refused now
        # Leaving a pool of our own waits for its writers, so none outlives a failed job.
        # Given its scheduler, Dask need not load dask.distributed to look for a client.
        with (
            ThreadPoolExecutor(thread_count(where.threads)) as pool,
            dask.config.set(pool=pool, scheduler=dask.threaded.get),
        ):
            yield {"n_jobs": where.threads, "memory_limit": where.memory}


def write(path: Path, dataset: xr.Dataset) -> xr.Dataset:
    """Write a store, yet to be sealed, and open it again: labels are worked out only once."""
    from shoalkit.waiting import guard

    with stage("Writing"):
        guard(store.write_dataset(path, dataset))
    return xr.open_zarr(path, consolidated=False)


def with_labels(model: xr.Dataset, labels: xr.DataArray, data: xr.Dataset) -> xr.Dataset:
    ids = {"id": data["id"]} if "id" in data else {}
    return model.assign({"labels": labels, **ids})


def agreement(written: xr.Dataset, data: xr.Dataset) -> dict[str, Any]:
    """The summary's scores against the true classes, if the data has any."""
    from shoalkit.clustering import scores

    if "label" not in data:
        return {}
    truth = data["label"]
    truth = truth.astype(object).where(truth != "") if truth.dtype.kind in "OUT" else truth
    try:
        return {"agreement": scores.agreement(written["labels"], truth)}
    except InputError as error:  # which is no reason to lose the fit
        warnings.warn(f"no scores against the label: {error}", stacklevel=2)
        return {}


def about_input(data: xr.Dataset) -> dict[str, Any]:
    """The summary's account of the input's columns."""
    columns = data.attrs["columns"]
    roles = {role: columns[role] for role in ("label", "id", "weight") if role in columns}
    return {
        "columns": columns["used"],
        "left_out": columns["left_out"],
        **roles,
        "notes": data.attrs.get("notes", []),
    }
