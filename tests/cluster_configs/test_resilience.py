"""Whatever happens to workers, jobs or the driver, the result is the undisturbed run's."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import dask.array as da
import numpy as np
import pytest
import xarray as xr

from shoalkit import KMeans, open_cluster
from shoalkit.cluster_configs import guard
from shoalkit.clustering.base.checkpoint import Checkpoint
from shoalkit.runtime.dask.runtime import DaskRuntime
from shoalkit.workflows.demo import mixture

KILLS = int(os.environ.get("SHOALKIT_TEST_KILLS", 2))
SETTINGS = {"n_clusters": 24, "tol": 0, "max_iter": 150, "random_state": 0}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("data") / "data.zarr")
    da.from_array(mixture(800_000, 28), (50_000, 28)).to_zarr(path)
    return path


@pytest.fixture(scope="module")
def expected(store):
    return KMeans(**SETTINGS).fit(da.from_zarr(store).compute())


def assert_same(centers, labels, expected):
    np.testing.assert_allclose(centers, expected.cluster_centers_, rtol=0, atol=1e-6)
    np.testing.assert_array_equal(labels, expected.labels_)


@pytest.fixture
def fit(store, expected, monkeypatch):
    """Fit on the current cluster, calling `disturb` with the number of passes made, before each."""

    def run(disturb):
        numbers = itertools.count()

        def expect(runtime, passes):
            runtime.passes_ahead = 10_000  # as in a long fit, where a new worker is worth using
            disturb(next(numbers))

        monkeypatch.setattr(DaskRuntime, "expect", expect)
        model = KMeans(**SETTINGS).fit(da.from_zarr(store))
        assert_same(model.cluster_centers_, *guard(model.labels_), expected)
        return model

    return run


@pytest.mark.parametrize("event", ["kill -9", "scancel", "all lost"])
def test_workers_are_lost(slurm, fit, until, event):
    with open_cluster(slurm.site(jobs=2)) as client:
        client.wait_for_workers(2, timeout=90)
        workers = client.run(lambda: (os.getpid(), os.environ["SLURM_JOB_ID"]))
        victims = dict(list(workers.items())[: 2 if event == "all lost" else 1])
        pids, jobs = zip(*victims.values(), strict=True)

        def strike():
            if event == "kill -9":
                os.kill(pids[0], signal.SIGKILL)
            else:
                slurm.call("scancel", *jobs)

        def disturb(number):
            if number == 5:
                threading.Timer(0.002, strike).start()
            if number == 20:
                until(lambda: not victims.keys() & client.nthreads().keys())

        model = fit(disturb)
    assert "worker lost" in {move["reason"] for move in model.moves_}
    assert not slurm.queue()


def test_a_walltime_shorter_than_the_fit(slurm, fit, until):
    with open_cluster(slurm.site(walltime="00:00:16")) as client:
        [first] = client.nthreads()

        def outlast(number):
            if number == 5:
                until(lambda: first not in client.nthreads())

        model = fit(outlast)
    assert len(model.worker_seconds_) > 1
    assert not slurm.queue()


def test_a_late_job_joins_in(slurm, fit, until):
    blocker = slurm.call("sbatch", "--parsable", "-c", "3", "--wrap", "sleep 600").strip()
    with open_cluster(slurm.site(jobs=2)) as client:

        def make_room(number):
            if number == 2:
                slurm.call("scancel", blocker)
            if number in (2, 3, 4):  # it connects, is found, and gets ready
                until(lambda: len(client.nthreads()) == 2)
                time.sleep(1.1)
            if number == 4:
                until(
                    lambda: all(
                        client.run(lambda dask_worker: len(dask_worker.state.actors)).values()
                    )
                )

        model = fit(make_room)
    assert len(model.worker_seconds_) == 2


class Command:
    seconds = None  # that an undisturbed run takes

    def __init__(self, store, site):
        self.words = [sys.executable, "-m", "shoalkit", "kmeans", store, "-o", "out.zarr"]
        self.words += ["-k", "24", "--tol", "0", "--max-iter", "150", "--seed", "0"]
        self.words += ["--cluster", site, "--overwrite"]

    def run(self, timeout=None):
        with suppress(subprocess.TimeoutExpired):  # which sends SIGKILL
            subprocess.run(self.words, check=True, timeout=timeout)


@pytest.mark.parametrize("kill", range(KILLS))
def test_the_driver_is_killed_and_run_again(slurm, store, expected, kill):
    command = Command(store, slurm.site(jobs=2))
    if Command.seconds is None:
        started = time.monotonic()
        command.run()
        Command.seconds = time.monotonic() - started
        shutil.rmtree("out.zarr")
    # One moment from each of KILLS equal stretches of the run.
    command.run(Command.seconds * (kill + np.random.default_rng(kill).random()) / KILLS)
    command.run()
    result = xr.open_zarr("out.zarr")
    assert_same(result["centers"], result["labels"], expected)
    assert not slurm.queue()


def test_the_driver_is_killed_with_a_checkpoint_half_made(slurm, store, expected, until, tmp_path):
    command = Command(store, slurm.site(jobs=2))
    with subprocess.Popen(command.words) as process:
        [path] = until(lambda: [p for p in tmp_path.rglob("checkpoint*") if p.suffix != ".draft"])
        process.kill()
    assert Checkpoint(path).get("search")
    command.run()
    result = xr.open_zarr("out.zarr")
    assert_same(result["centers"], result["labels"], expected)
    assert not slurm.queue()
