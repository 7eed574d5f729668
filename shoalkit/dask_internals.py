"""All that shoalkit uses of dask.distributed beyond its documented API."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, NamedTuple


class ActorAddress(NamedTuple):
    worker: str
    key: str


def on_loop[T](node: Any, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Start a coroutine on a client's or worker's loop, where it can be cancelled."""
    return asyncio.run_coroutine_threadsafe(coroutine, node.loop.asyncio_loop)


def call_soon(node: Any, function: Callable[[], Any]) -> None:
    """Call a function on that loop, which costs less where no future is wanted."""
    node.loop.asyncio_loop.call_soon_threadsafe(function)


async def call_actor(node: Any, actor: ActorAddress, method: str, *arguments: Any) -> Any:
    """Call an actor's method from a client or a worker, on Dask's own connections.

    Dask's `Actor` handle would connect each worker to the scheduler as a client, and takes half as
    much CPU time again for each call. The arguments must be bytes, strings, numbers or sequences.
    """
    message = {"function": method, "actor": actor.key}
    if getattr(node, "address", None) == actor.worker:
        answer = await node.actor_execute(args=arguments, **message)
        answer = {name: getattr(value, "data", value) for name, value in answer.items()}
    else:
        from distributed.protocol import to_serialize

        # Wrapped bytes are sent without a copy.
        args = [
            to_serialize(a) if isinstance(a, bytes) and len(a) > 2**16 else a for a in arguments
        ]
        if _connects_directly(node):
            answer = await node.rpc(actor.worker).actor_execute(args=args, **message)
        else:
            relayed = {"op": "actor_execute", "args": args, **message}
            answer = await node.scheduler.proxy(worker=actor.worker, msg=relayed)
    if answer["status"] != "OK":
        raise answer["exception"]
    return answer["result"]


def _connects_directly(node: Any) -> bool:
    """A client may be outside the cluster's network, unless it says otherwise or is its host."""
    from distributed import LocalCluster

    direct = getattr(node, "direct_to_workers", True)
    return isinstance(node.cluster, LocalCluster) if direct is None else direct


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
