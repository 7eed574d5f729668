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
