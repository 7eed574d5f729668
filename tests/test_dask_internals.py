"""What shoalkit assumes of Dask's undocumented parts."""

import asyncio

import numpy as np
import pytest
from distributed import Client, wait

from shoalkit import dask_internals


@pytest.fixture(scope="module")
def client():
    with Client(
        host="127.0.0.1",
        protocol="tcp",
        worker_dashboard_address="127.0.0.1:0",
        processes=False,
        n_workers=2,
        memory_limit="1TB",
        dashboard_address="127.0.0.1:0",
    ) as client:
        yield client


def test_a_coroutine_runs_on_the_clients_loop_and_can_be_cancelled(client):
    gather = client.gather([client.submit(abs, -3)], asynchronous=True)
    assert dask_internals.on_loop(client, gather).result(10) == [3]
    assert dask_internals.on_loop(client, asyncio.sleep(60)).cancel()


def test_a_worker_without_a_nanny_is_removed_in_place_of_a_restart(client):
    client.cluster.scale(3)
    client.wait_for_workers(3)
    address = client.cluster.workers[2].address
    dask_internals.restart_workers(client, [address], timeout=5)
    assert address not in client.nthreads()


@pytest.mark.parametrize("caller", ["client", "client by proxy", "same worker", "other worker"])
def test_an_actor_can_be_called_by_its_address(client, caller, monkeypatch):
    class Echo:
        def echo(self, data, times):
            return data * (2 // times)

    host, other = client.cluster.workers[0], client.cluster.workers[1]
    future = client.submit(Echo, actor=True, workers=[host.address], pure=False)
    wait(future)
    monkeypatch.setattr(client, "direct_to_workers", caller == "client")
    node = {"same worker": host, "other worker": other}.get(caller, client)

    def echo(*arguments):
        address = dask_internals.ActorAddress(host.address, future.key)
        call = dask_internals.call_actor(node, address, "echo", *arguments)
        return dask_internals.on_loop(node, call).result(10)

    for data in (b"small", bytes(2**17)):
        assert echo(data, 1) == data * 2
    with pytest.raises(ZeroDivisionError):
        echo(b"", 0)


def test_spilling_is_seen(client):
    worker = client.cluster.workers[0]
    future = client.submit(np.ones, 1000, workers=[worker.address])
    future.result()
    assert not dask_internals.is_spilling(worker)
    worker.data.evict()
    assert dask_internals.is_spilling(worker)
