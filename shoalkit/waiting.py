"""Wait for Dask work without hanging: Dask itself waits for ever when no worker is left."""

import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from shoalkit.dask_internals import on_loop, restart_workers
from shoalkit.errors import ClusterError

if TYPE_CHECKING:  # a fit on threads does not load Dask
    from distributed import Client, Future

POLL_SECONDS = 1.0
SILENT_SECONDS = 60.0  # without a heartbeat, before a worker counts as frozen; Dask waits 300
RESTART_SECONDS = 6.0  # a nanny kills its worker within 5
DEFAULT_WAIT = "10 minutes"  # for clusters that we did not start; Dask setting `shoalkit.wait`


@dataclass(frozen=True)
class WaitPolicy:
    """How long to wait without workers, whether none can come, and how to explain that."""

    seconds: float
    hopeless: Callable[[], bool] = lambda: False
    explain: Callable[[], str] = lambda: "Check the cluster's workers and their logs."


_policies: WeakKeyDictionary[Client, WaitPolicy] = WeakKeyDictionary()
_silent_since: WeakKeyDictionary[Client, dict[str, float]] = WeakKeyDictionary()


def set_wait_policy(client: Client, policy: WaitPolicy) -> None:
    _policies[client] = policy


def current_client() -> Client | None:
    """The Dask client that is in charge, if any. Inside one of its tasks, none is."""
    if "distributed" not in sys.modules:
        return None
    from distributed import Client, get_worker

    with suppress(ValueError):
        get_worker()
        return None
    with suppress(ValueError):
        return Client.current()
    return None


def workers_of(client: Client) -> dict[str, dict[str, Any]]:
    """The scheduler's facts on each worker, by address. Frozen workers are restarted."""
    with suppress(OSError):
        if client.status == "running":
            workers = client.scheduler_info(n_workers=-1)["workers"]
            if frozen := _frozen(client, workers):
                restart_workers(client, sorted(frozen), RESTART_SECONDS)
                _silent_since.pop(client, None)  # they may be listed for a moment yet
            return {address: facts for address, facts in workers.items() if address not in frozen}
    raise ClusterError("the connection to the Dask scheduler was lost")


def _frozen(client: Client, workers: dict[str, dict[str, Any]]) -> set[str]:
    """Workers whose heartbeats have stopped, once the others have run out of tasks.

    A worker must be silent in two calls some seconds apart. Just after the scheduler itself was
    paused, healthy workers look silent too.
    """
    latest = max((facts["last_seen"] for facts in workers.values()), default=0)
    silent = {a for a, facts in workers.items() if latest - facts["last_seen"] > SILENT_SECONDS}
    before = _silent_since.get(client, {})
    since = _silent_since[client] = {address: before.get(address, latest) for address in silent}
    if any(
        workers[a]["metrics"].get("task_counts", {}).get("executing")
        for a in workers.keys() - silent
    ):
        return set()
    return {address for address in silent if latest - since[address] > SILENT_SECONDS / 10}


def running_workers(client: Client) -> dict[str, dict[str, Any]]:
    """Those that take tasks: neither paused nor retiring."""
    workers = workers_of(client)
    return {address: facts for address, facts in workers.items() if facts["status"] == "running"}


def await_workers(client: Client) -> dict[str, dict[str, Any]]:
    """`running_workers`, once there is at least one."""
    while not (workers := running_workers(client)):
        # A waiting task is also what makes an adaptive cluster start a worker.
        wait_for(client, [client.submit(int, pure=False)])
    return workers


def wait_for(
    client: Client, futures: Sequence[Future], tick: Callable[[], None] = lambda: None
) -> None:
    """Wait until all have finished, or raise what stopped one; `tick` runs now and then."""
    import dask
    from dask.utils import parse_timedelta
    from distributed import KilledWorker, wait

    seconds = parse_timedelta(dask.config.get("shoalkit.wait", DEFAULT_WAIT))
    policy, seen = _policies.get(client, WaitPolicy(seconds)), time.monotonic()
    try:
        while True:
            with suppress(TimeoutError):
                wait(futures, POLL_SECONDS)
            for future in futures:
                if future.status == "error":
                    future.result()
            if all(future.status == "finished" for future in futures):
                return
            tick()
            if running_workers(client):
                seen = time.monotonic()
            elif policy.hopeless():
                raise ClusterError(f"no worker is running, and none will.\n{policy.explain()}")
            elif time.monotonic() - seen > policy.seconds:
                raise ClusterError(
                    f"no worker has been running for {policy.seconds:g} s.\n{policy.explain()}"
                )
    except KilledWorker as error:
        raise ClusterError(
            f"{error.allowed_failures + 1} workers died while running one task; "
            f"they may be short of memory.\n{policy.explain()}"
        ) from error
    except CancelledError as error:
        raise ClusterError(f"the Dask scheduler dropped our work: {error}") from error


def gather(client: Client, futures: Sequence[Future]) -> list[Any]:
    """`client.gather` with a bounded wait, also for results lost before they were fetched."""
    while True:
        wait_for(client, futures)
        fetching = on_loop(client, client.gather(list(futures), asynchronous=True))
        try:
            while all(future.status == "finished" for future in futures):
                with suppress(TimeoutError):
                    return fetching.result(POLL_SECONDS)
                workers_of(client)  # the one that holds a result may have frozen
        finally:
            fetching.cancel()


def guard(*collections: Any) -> tuple[Any, ...]:
    """`dask.compute`; on a Dask client, with the bounded wait of `gather`."""
    import dask

    client = current_client()
    if client is None:
        return dask.compute(*collections)
    return tuple(gather(client, client.compute(list(collections))))
