"""Wait for Dask work without hanging: Dask itself waits for ever when no worker is left."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import dask
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker, default_client, wait

from shoalkit.errors import ClusterError

POLL_SECONDS = 1.0
DEFAULT_WAIT = "10 minutes"  # for clusters that we did not start; Dask setting `shoalkit.wait`


@dataclass(frozen=True)
class Patience:
    """How long to go without workers, and what whoever starts them knows of the reason."""

    seconds: float
    hopeless: Callable[[], bool] = lambda: False
    explain: Callable[[], str] = lambda: "Check the cluster's workers and their logs."


_patience: WeakKeyDictionary[Client, Patience] = WeakKeyDictionary()


def set_patience(client: Client, patience: Patience) -> None:
    _patience[client] = patience


def current_client() -> Client | None:
    try:
        return default_client()
    except ValueError:
        return None


def running_workers(client: Client) -> dict[str, dict[str, Any]]:
    """The scheduler's facts on each worker that takes tasks, by address."""
    if client.status != "running":
        raise ClusterError("the connection to the Dask scheduler was lost")
    workers = client.scheduler_info(n_workers=-1)["workers"]
    return {address: facts for address, facts in workers.items() if facts["status"] == "running"}


def await_workers(client: Client) -> dict[str, dict[str, Any]]:
    """`running_workers`, once there is at least one."""
    while not (workers := running_workers(client)):
        # A waiting task is also what makes an adaptive cluster start a worker.
        gather(client, [client.submit(int, pure=False)])
    return workers


def gather(
    client: Client, futures: Sequence[Future], tick: Callable[[], None] = lambda: None
) -> list[Any]:
    """`client.gather` that raises ClusterError when no worker comes; `tick` runs now and then."""
    seconds = parse_timedelta(dask.config.get("shoalkit.wait", DEFAULT_WAIT))
    patience, seen = _patience.get(client, Patience(seconds)), time.monotonic()
    try:
        while True:
            with suppress(TimeoutError):
                wait(futures, POLL_SECONDS)
                break
            for future in futures:
                if future.status == "error":
                    future.result()
            tick()
            if running_workers(client):
                seen = time.monotonic()
            elif patience.hopeless():
                raise ClusterError(f"no worker is running, and none will.\n{patience.explain()}")
            elif time.monotonic() - seen > patience.seconds:
                raise ClusterError(
                    f"no worker has been running for {patience.seconds:g} s.\n{patience.explain()}"
                )
        return client.gather(list(futures))
    except KilledWorker as error:
        raise ClusterError(
            f"{error.allowed_failures + 1} workers died while running one task; "
            f"they may be short of memory.\n{patience.explain()}"
        ) from error
    except CancelledError as error:
        raise ClusterError(f"the Dask scheduler dropped our work: {error}") from error


def guard(*collections: Any) -> tuple[Any, ...]:
    """`dask.compute`; on a Dask client, with the bounded wait of `gather`."""
    client = current_client()
    if client is None:
        return dask.compute(*collections)
    return tuple(gather(client, client.compute(list(collections))))
