"""Passes on real workers. Work is defined inside functions, so that it is pickled by value."""

import os
import signal
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from operator import add
from unittest.mock import patch

import dask.array as da
import numpy as np
import psutil
import pytest
import zarr
from distributed import get_task_stream, get_worker, wait

from shoalkit import ClusterError, InputError, KMeans, compile_log, waiting
from shoalkit.runtime.dask import one_pass
from shoalkit.runtime.start import start_runtime
from shoalkit.runtime.tasks import Tasks

ROWS = 2_000_000  # 16 blocks


def counting(chunks=70_001):
    return da.arange(ROWS, dtype=float, chunks=chunks)[:, None]


def visit(runtime, before=lambda block, address: None, name="visit"):
    """One pass, checked to cover every row once; gives the number of blocks by worker."""

    def work(block):
        address = get_worker().address
        before(block, address)
        return [(block.index, block.rows.sum(), address)]

    indices, sums, addresses = zip(*runtime.reduce(name, work, add), strict=True)
    assert sorted(indices) == list(range(runtime.n_blocks))
    assert sum(sums) == ROWS * (ROWS - 1) / 2
    return Counter(addresses)


@pytest.fixture
def pair(client):
    client.wait_for_workers(2, timeout=60)
    return sorted(client.nthreads())


def slowed(slow):
    return lambda block, address: time.sleep(0.04 if address == slow else 0.01)


@pytest.mark.parametrize(
    "make",
    [
        counting,
        lambda: counting().persist(),
        lambda: counting(ROWS).persist(),
        lambda: counting() - counting().min(),
        lambda: da.from_array(np.arange(ROWS, dtype=float)[:, None], 300_000),
    ],
    ids=["lazy", "persisted", "one chunk", "entangled", "data in the graph"],
)
@pytest.mark.filterwarnings("ignore:Sending large graph")
def test_every_kind_of_graph(pair, make):
    with start_runtime(make()) as runtime:
        for _ in range(3):
            visit(runtime)


def test_a_slow_worker_is_relieved_within_the_first_pass(pair):
    with start_runtime(counting()) as runtime:
        shares = [visit(runtime, slowed(pair[0]))[pair[0]] for _ in range(5)]
    assert shares[0] < 8
    assert shares[-1] <= 4
    assert runtime.moves[0] | {"blocks": 0} == {
        **{"pass": 1, "name": "visit", "from": pair[0], "to": pair[1]},
        **{"blocks": 0, "reason": "within the pass"},
    }
    assert sorted(runtime.busy) == pair


def test_rows_that_sit_on_one_worker_are_spread(client, pair):
    rows = client.persist(counting(125_000), workers=[pair[0]])
    with start_runtime(rows) as runtime:
        shares = [visit(runtime, slowed(None))[pair[1]] for _ in range(4)]
    assert 6 <= shares[-1] <= 10


@pytest.mark.parametrize("persisted", [False, True])
@pytest.mark.parametrize("victims", [1, 2])
def test_workers_are_killed_in_a_pass(pair, victims, persisted):
    def die(block, address):
        if address in pair[:victims]:
            os.kill(os.getpid(), signal.SIGKILL)

    with start_runtime(counting().persist() if persisted else counting()) as runtime:
        visit(runtime, slowed(None))
        assert not visit(runtime, die).keys() & pair[:victims]
        assert "worker lost" in {move["reason"] for move in runtime.moves}
        # The nanny starts a new worker, which joins late and is given its share.
        deadline = time.monotonic() + 60
        while len(visit(runtime, slowed(None))) < 2:
            assert time.monotonic() < deadline


def test_a_block_that_kills_every_worker_ends_the_fit(pair, monkeypatch):
    monkeypatch.setattr(one_pass, "MAX_LOSSES", 2)
    with start_runtime(counting()) as runtime, pytest.raises(ClusterError, match="2 workers were"):
        visit(runtime, lambda block, _: block.index or os.kill(os.getpid(), signal.SIGKILL))


@contextmanager
def frozen(client, address):
    process = psutil.Process(client.run(os.getpid)[address])
    process.suspend()
    try:
        with patch.object(waiting, "SILENT_SECONDS", 2.0):
            yield
    finally:
        with suppress(psutil.NoSuchProcess):
            process.resume()


def test_a_frozen_worker_is_left_behind(client, pair):
    with start_runtime(counting().persist()) as runtime:
        visit(runtime, slowed(None))
        with frozen(client, pair[0]):
            assert pair[0] not in visit(runtime)
        visit(runtime)


def test_a_worker_that_freezes_while_labels_are_written(client, pair, tmp_path):
    written = counting(125_000).to_zarr(tmp_path / "labels.zarr", compute=False)
    with frozen(client, pair[0]):
        waiting.guard(written)
    assert pair[0] not in client.nthreads()
    np.testing.assert_array_equal(zarr.open(tmp_path / "labels.zarr")[:, 0], np.arange(ROWS))


def test_an_array_in_memory_can_be_spread(pair):
    with start_runtime(np.arange(ROWS, dtype=float)[:, None], spread=True) as runtime:
        assert sorted(visit(runtime, slowed(None))) == pair


def test_errors_arrive_as_themselves_and_the_next_pass_is_whole(pair):
    def fail(block, address):
        time.sleep(0.02)
        if block.index == 1:
            raise InputError("row 7 is odd")

    with start_runtime(counting()) as runtime:
        with pytest.raises(InputError, match="row 7 is odd"):
            visit(runtime, fail)
        with pytest.raises(TypeError, match="pickle"):
            runtime.collect("lock", lambda block: threading.Lock())
        visit(runtime, slowed(pair[0]))


def test_an_interrupt_frees_the_blocks_and_leaves_the_client_usable(client, pair):
    timer = threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), start_runtime(counting()) as runtime:
        timer.start()
        visit(runtime, lambda *_: time.sleep(0.5))
    signal.signal(signal.SIGINT, before)
    deadline = time.monotonic() + 30
    while any(client.run(lambda dask_worker: len(dask_worker.state.actors)).values()):
        assert time.monotonic() < deadline
    with start_runtime(counting()) as runtime:
        visit(runtime)


def test_long_passes_appear_in_the_task_stream(client, pair):
    with get_task_stream(client) as stream, start_runtime(counting()) as runtime:
        visit(runtime, lambda *_: time.sleep(0.08))
        visit(runtime, lambda *_: time.sleep(0.04), "second")
        wait(runtime.pool.dashboard_tasks)
    shown = [task for task in stream.data if task["key"].startswith("second-")]
    assert sorted(task["worker"] for task in shown) == pair


def test_tasks_keep_their_order_and_survive_a_kill(client, pair):
    driver = os.getpid()

    def scale(factor, item):
        if item < 0 and os.getpid() != driver and get_worker().address == pair[0]:
            os.kill(os.getpid(), signal.SIGKILL)
        until = time.thread_time() + 0.03
        while time.thread_time() < until:
            pass
        return factor * item, os.getpid()

    with Tasks(3) as tasks:
        for items in (range(12), range(12), range(-12, 0)):
            values, pids = zip(*tasks.map("scale", scale, items), strict=True)
            assert list(values) == [3 * item for item in items]
            if items[0] == 0:
                used = set(pids)
    assert len(used - {driver}) == 2


@pytest.mark.parametrize("estimate", [None, 0.3])
def test_the_first_long_stage_goes_out_as_futures(pair, estimate):
    def slow(_, item):
        time.sleep(0.3)
        return len(item), os.getpid()

    items = [bytes(2**20 * (i % 2) + i) for i in range(5)]  # small and large
    with Tasks(None, n_jobs=1) as tasks:
        lengths, pids = zip(*tasks.map("slow", slow, items, estimate), strict=True)
        assert set(tasks.map("quick", lambda *_: os.getpid(), range(5))) == {os.getpid()}
    assert list(lengths) == list(map(len, items))
    assert pids.count(os.getpid()) == (0 if estimate else 1)
    assert len(set(pids) - {os.getpid()}) == 2


def test_compiling_does_not_make_a_stage_look_long(pair, monkeypatch):
    def compile_first(_, item):
        if not item:
            with compile_log.compiling(b""):
                time.sleep(0.6)
        return os.getpid()

    monkeypatch.setattr(compile_log, "recipes", [])
    with Tasks(None, n_jobs=1) as tasks:
        for _ in range(2):
            assert set(tasks.map("cheap", compile_first, range(6))) == {os.getpid()}


def test_the_same_fit_on_threads_and_on_one_to_four_workers(client, pair):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(400_000, 6)) + rng.integers(3, size=(400_000, 6))).astype("f4")
    weights = rng.random(len(X))
    settings = {"n_clusters": 5, "init": "k-means++", "random_state": 0, "tol": 1e-7}
    expected = KMeans(**settings, n_jobs=1).fit(X, sample_weight=weights)
    for workers in (4, 3, 1, 2):
        client.cluster.scale(workers)
        while len(client.nthreads()) != workers:
            time.sleep(0.05)
        model = KMeans(**settings).fit(da.from_array(X, (90_001, 6)), sample_weight=weights)
        np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
        np.testing.assert_array_equal(model.labels_, expected.labels_)
