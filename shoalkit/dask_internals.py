"""All that shoalkit uses of dask.distributed beyond its documented API."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


def on_client_loop(client: Any, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Start a coroutine on the client's event loop. Dask's blocking calls cannot be cancelled."""
    return asyncio.run_coroutine_threadsafe(coroutine, client.loop.asyncio_loop)


def is_spilling(worker: Any) -> bool:
    """Whether the worker has moved any task's result to disk."""
    return bool(getattr(worker.data, "slow", None))


def restart_workers(client: Any, addresses: list[str], timeout: float) -> None:
    """Restart workers as the scheduler does when they time out, or else remove them.

    `Client.restart_workers` refuses workers that have no nanny, and waits for the new ones.
    """
    options = {"wait_for_workers": False, "on_error": "return", "stimulus_id": "shoalkit-frozen"}
    client.sync(client.scheduler.restart_workers, workers=addresses, timeout=timeout, **options)


def has_unordered_shuffle(collection: Any) -> bool:
    """Whether a graph shuffles a frame by disk or peer to peer, where rows land as they arrive.

    Both methods wait at a task named for its barrier.
    """
    from dask.utils import key_split

    return any("barrier" in key_split(key) for key in collection.__dask_graph__())
