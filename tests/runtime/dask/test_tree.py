"""Large jobs and results travel between workers. Work is pickled by value."""

import os
import signal
import time
from collections import Counter
from operator import add

import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import get_worker

from shoalkit import KMeans, compile_log, open_cluster, waiting
from shoalkit.runtime.dask import tree
from shoalkit.runtime.dask.pool import ActorPool
from shoalkit.runtime.dask.worker import WorkerActor
from shoalkit.runtime.start import start_runtime

SIZE = 200_000  # values in a job and in a result: 1.6 MB


@pytest.fixture(scope="module")
def client():
    with open_cluster("local", threads=4, processes=4, memory="8GB") as client:
        yield client


@pytest.fixture
def calls(monkeypatch):
    """The driver's calls by method, and under "job" those that carry a large job."""
    counts, send = Counter(), ActorPool.send

    def counted(pool, worker, method, tag, *arguments):
        counts[method] += 1
        counts["job"] += any(isinstance(a, bytes) and len(a) > SIZE for a in arguments)
        send(pool, worker, method, tag, *arguments)

    monkeypatch.setattr(ActorPool, "send", counted)
    return counts


@pytest.fixture
def runtime(client):
    client.wait_for_workers(4, timeout=90)
    with start_runtime(da.ones((2_000_000, 1), chunks=125_000)) as runtime:
        while len(runtime.balancer.blocks) < 4:
            runtime.reduce("start", lambda block: 1, add)
        yield runtime


def visit(runtime, before=lambda block, address: None, merge=np.add):
    """One pass with a large job and a large result, checked to count each block once."""
    base = np.arange(SIZE, dtype=float)

    def work(block):
        before(block, get_worker().address)
        result = base.copy()
        result[block.index] += 1e6
        return result

    expected = base * runtime.n_blocks + 1e6 * (base < runtime.n_blocks)
    np.testing.assert_array_equal(runtime.reduce("visit", work, merge), expected)


def addresses(runtime):
    """In the order of the tree, whose root is the first."""
    return [worker.address for worker in runtime.balancer.blocks]


def test_the_driver_sends_one_job_and_gets_one_result(runtime, calls):
    visit(runtime)
    assert calls["job"] == calls["take"] == 1
    assert calls["pull_and_run"] == 3 <= calls["merge"]


def test_small_sums_and_lists_go_straight_to_the_driver(runtime, calls):
    assert runtime.reduce("small", lambda block: np.ones(9), np.add)[0] == 16
    assert len(runtime.collect("list", lambda block: np.ones(SIZE))) == 16
    assert calls["merge"] == calls["take"] == calls["pull_and_run"] == 0


def test_blocks_are_stolen(runtime, calls):
    slow = addresses(runtime)[1]
    visit(runtime, lambda _, address: time.sleep(0.01))
    for _ in range(3):
        visit(runtime, lambda _, address: time.sleep(0.4 if address == slow else 0.01))
    assert (slow, "within the pass") in {(move["from"], move["reason"]) for move in runtime.moves}
    assert calls["take"] == 4


def test_an_error_in_a_merge_arrives_and_the_next_pass_is_whole(runtime):
    driver = os.getpid()

    def merge(a, b):
        if (a + b)[-1] > 15 * SIZE:  # the last merge
            raise ArithmeticError(f"on a worker: {os.getpid() != driver}")
        return a + b

    with pytest.raises(ArithmeticError, match="on a worker: True"):
        visit(runtime, merge=merge)
    visit(runtime)


@pytest.mark.parametrize("method", ["get_job", "take"])
def test_workers_that_cannot_reach_each_other_use_the_driver(client, runtime, calls, method):
    def block_calls(blocked):
        async def call(self, actor, name, *arguments):
            if name == blocked:
                raise OSError("no route to host")
            return await WorkerActor.original(self, actor, name, *arguments)

        WorkerActor.original = getattr(WorkerActor, "original", WorkerActor._call)
        WorkerActor._call = call

    client.run(block_calls, method)
    try:
        visit(runtime)
        visit(runtime)
        calls.clear()
        visit(runtime)
    finally:
        client.run(block_calls, None)
    assert calls["job"] >= 3


def test_the_same_fit_as_on_threads(client, calls, monkeypatch):
    monkeypatch.setattr(tree, "MIN_TREE_BYTES", 1)
    monkeypatch.setattr(tree, "MIN_TREE_TOTAL_BYTES", 1)
    X = np.random.default_rng(0).normal(size=(400_000, 6)).astype("f4")
    settings = {"n_clusters": 9, "init": X[:9], "max_iter": 6}
    model, expected = KMeans(**settings).fit(da.from_array(X, 90_001)), KMeans(**settings).fit(X)
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert model.inertia_ == expected.inertia_
    assert calls["merge"] >= 6


def test_a_late_worker_compiles_before_it_joins(client, runtime):
    def use_kernel(block):
        from shoalkit.kernels import sums

        return sums.merge(np.ones((2, 3)), np.ones((2, 3))).size

    runtime.reduce("compile", use_kernel, add)
    before = addresses(runtime)
    os.kill(client.run(os.getpid)[before[0]], signal.SIGKILL)
    while not (new := set(addresses(runtime)) - set(before)):
        runtime.reduce("wait", lambda block: time.sleep(0.02) or 1, add)
    [recipes] = client.run(lambda: compile_log.recipes, workers=list(new)).values()
    assert any(b"shoalkit.kernels.sums" in recipe for recipe in recipes)


def test_a_worker_is_killed_while_it_holds_a_result(client, runtime):
    first, *_, last = addresses(runtime)
    pids = client.run(os.getpid)
    del pids[last]

    def kill(block, address):  # all but the last have ended, and one holds their merged results
        if address == last and psutil.pid_exists(pids[first]):
            time.sleep(1)
            for pid in list(pids.values()):
                os.kill(pid, signal.SIGKILL)
            time.sleep(1)

    visit(runtime, kill)
    assert "worker lost" in {move["reason"] for move in runtime.moves}


def test_a_worker_is_killed_in_a_merge(runtime, tmp_path):
    def merge(a, b):
        if (a + b)[-1] > 15 * SIZE and not (tmp_path / "died").exists():  # the last merge
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return a + b

    visit(runtime, merge=merge)
    assert (tmp_path / "died").exists()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_the_root_is_lost_before_it_passes_the_job_on(client, runtime, number, monkeypatch):
    monkeypatch.setattr(waiting, "SILENT_SECONDS", 3.0)
    os.kill(client.run(os.getpid)[addresses(runtime)[0]], number)
    visit(runtime)
