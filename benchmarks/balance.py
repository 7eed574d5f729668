"""Balancing on two one-thread workers, against static placement and Dask's own stealing."""

import argparse
import multiprocessing
import os
import signal
import tempfile
import time
import uuid
from contextlib import contextmanager, nullcontext
from functools import partial, reduce
from unittest.mock import patch

import dask.array as da
import numpy as np
import zarr
from distributed import futures_of, get_worker, wait

from benchmarks.common import header, mixture, row, timed
from shoalkit import KMeans, open_cluster
from shoalkit.runtime.balance.balancer import LoadBalancer, WorkStealer
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import NO_WEIGHTS, Block, BlockSource, Pieces, block_edges, frozen
from shoalkit.runtime.tasks import Tasks

CASES = ("slow", "skewed", "balanced", "scaling", "threads", "tasks")
K, D = 64, 28


class Stealing(Runtime):
    """A future for each block, placed and stolen by Dask. Each worker keeps its blocks' bounds."""

    def __init__(self, client, rows):
        self.client, self.name = client, uuid.uuid4().hex
        self.starts = np.cumsum([0, *rows.chunks[0]]).tolist()
        pieces = Pieces(self.starts, {}, rows.dtype, held=False)
        super().__init__(BlockSource(np.array(self.starts), pieces, None), rows.shape[1])
        self.futures = sorted(futures_of(rows.persist()), key=lambda future: future.key[1])

    def reduce(self, name, work, merge):
        def task(rows, index, start, fit=self.name):
            memo = vars(get_worker()).setdefault("memos", {}).setdefault((fit, index), {})
            return work(Block(index, start, frozen(rows, rows.dtype), NO_WEIGHTS, memo))

        places = range(self.n_blocks), self.starts[:-1]
        futures = self.client.map(task, self.futures, *places, key=name, pure=False)
        return reduce(merge, self.client.gather(futures))

    def close(self):
        self.client.run(lambda dask_worker: vars(dask_worker).pop("memos", None) and None)


@contextmanager
def static():
    """The first placement, and no move after it."""
    with (
        patch.object(LoadBalancer, "rebalance", lambda *_: ()),
        patch.object(WorkStealer, "should_poll", lambda *_: False),
    ):
        yield


def stealing(client):
    return patch(
        "shoalkit.clustering.base.estimator.start_runtime", lambda X, *_, **__: Stealing(client, X)
    )


def _throttle(pid, stop):
    """Let the process run for 3 ms in every 12."""
    tick = time.perf_counter()
    while not stop.is_set():
        for number, seconds in ((signal.SIGSTOP, 0.009), (signal.SIGCONT, 0.003)):
            os.kill(pid, number)
            tick += seconds
            time.sleep(max(tick - time.perf_counter(), 0))


@contextmanager
def slowed(pid):
    context = multiprocessing.get_context("fork")
    stop = context.Event()
    throttle = context.Process(target=_throttle, args=(pid, stop))
    throttle.start()
    try:
        yield
    finally:
        stop.set()
        throttle.join()


@contextmanager
def store(n):
    with tempfile.TemporaryDirectory() as folder:
        chunks = (int(block_edges(n, D)[1]), D)
        zarr.create_array(folder, data=mixture(n, D), chunks=chunks, compressors=None)
        yield da.from_zarr(folder)


def compare(case, methods, data, fit, repeats):
    """The methods take turns, and each one's median counts."""
    times = []
    for method in methods * repeats:
        rows = data()
        with method():
            times.append(timed(partial(fit, rows))[0])
        del rows
    fixed, *others = np.median(np.reshape(times, (repeats, -1)), axis=0)
    row(case, fixed, *(f"{seconds:.3g} ({fixed / seconds:.2f}x)" for seconds in others))


def balancing(cases, stored, fit, repeats, with_dask=False):
    title = f"{len(stored):,} x {D}, k={K}: seconds for a fit, and speed-up over static placement"
    header(title, "case", "static", "shoalkit", *["Dask stealing"] * with_dask)
    with open_cluster("local", threads=2) as client:
        client.wait_for_workers(2)
        methods = [static, nullcontext, *[partial(stealing, client)] * with_dask]
        (first, pid), (second, _) = client.run(os.getpid).items()
        fit(stored[:400_000], 10)

        def skewed():
            cut = round(0.9 * stored.numblocks[0])
            parts = (stored.blocks[:cut], first), (stored.blocks[cut:], second)
            parts = [client.persist(part, workers=[worker]) for part, worker in parts]
            rows = da.concatenate(parts).persist()
            wait(rows)
            return rows

        if "slow" in cases:
            with slowed(pid):
                compare("one worker 4x slower", methods, lambda: stored, fit, repeats)
        if "skewed" in cases:
            compare("90% of the rows on one", methods, skewed, fit, repeats)
        if "balanced" in cases:
            compare("balanced", methods, lambda: stored, fit, repeats)


def scaling(cases, stored, fit, repeats):
    header(f"{len(stored):,} x {D}, k={K}: seconds for a fit", "on", "one", "two", "speed-up")

    def turns(*runs):
        times = [[timed(run)[0] for run in runs] for _ in range(repeats)]
        one, two = np.median(times, axis=0)
        return one, two, one / two

    def on(client, rows=stored, **settings):
        with client.as_current():
            fit(rows, **settings)

    if "scaling" in cases:
        with open_cluster("local", threads=1) as one, open_cluster("local", threads=2) as two:
            for client in (one, two):
                on(client, stored[:400_000], passes=10)
            row("Dask workers", *turns(partial(on, one), partial(on, two)))
    if "threads" in cases:
        fit(stored[:400_000], 10)
        row("threads", *turns(partial(fit, stored, n_jobs=1), partial(fit, stored, n_jobs=2)))


def uneven_tasks():
    """Search tasks as futures, each spinning for a time drawn from gamma(2)."""

    def spin(_, seconds):
        until = time.thread_time() + seconds
        while time.thread_time() < until:
            np.sort(np.arange(20_000.0))

    header("Uneven tasks on two workers", "tasks", "mean seconds", "speed-up over their sum")
    rng = np.random.default_rng(0)
    with open_cluster("local", threads=2), Tasks(None) as tasks:
        for count, mean in ((4, 0.4), (16, 0.1), (64, 0.02)):
            rounds = rng.gamma(2, mean / 2, (6, count)).tolist()
            times = [timed(partial(tasks.map, "spin", spin, items))[0] for items in rounds]
            row(count, mean, np.sum(rounds[2:]) / sum(times[2:]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; default: all")
    parser.add_argument("--rows", type=int, help="default: 4,000,000, and 11,000,000 for scaling")
    parser.add_argument("--passes", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--dask-stealing", action="store_true", help="time that too")
    options = parser.parse_args()
    cases, start = options.cases or CASES, mixture(K, D)

    def fit(rows, passes=options.passes, n_jobs=None):
        return KMeans(K, init=start, tol=0, max_iter=passes, n_jobs=n_jobs).fit(rows)

    if set(cases) - {"scaling", "threads", "tasks"}:
        with store(options.rows or 4_000_000) as stored:
            balancing(cases, stored, fit, options.repeats, options.dask_stealing)
    if {"scaling", "threads"} & set(cases):
        with store(options.rows or 11_000_000) as stored:
            scaling(cases, stored, fit, options.repeats)
    if "tasks" in cases:
        uneven_tasks()


if __name__ == "__main__":
    main()
