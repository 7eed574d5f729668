"""Start a Dask cluster, and leave nothing behind."""

from collections.abc import Iterator
from contextlib import contextmanager

import dask
from distributed import Client, LocalCluster

from shoalkit.errors import InputError
from shoalkit.resources import memory_bytes, thread_count

NO_HTTP = {f"distributed.{role}.http.routes": [] for role in ("scheduler", "worker")}


@contextmanager
def open_cluster(
    cluster: str = "local", *, threads: int | None = None, memory: int | str | None = None
) -> Iterator[Client]:
    """Start workers on this machine, with `threads` and `memory` in all."""
    if cluster != "local":
        raise InputError(f"unknown cluster {cluster!r}")
    workers = thread_count(threads)
    with (
        dask.config.set(NO_HTTP),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=memory_bytes(memory) // workers,
            security=True,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as local,
        Client(local, direct_to_workers=True) as client,
    ):
        yield client
