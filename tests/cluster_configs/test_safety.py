import os
import re
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import dask
import psutil
import pytest
from distributed import Client, LocalCluster, Security

from shoalkit import ClusterError, InputError, open_cluster
from shoalkit.cluster_configs import guard
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.cluster_tools import check_cluster


def status(port, path):
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("GET", path)
    return connection.getresponse().status


def assert_private(client):
    address, info = client.scheduler.address, client.scheduler_info(n_workers=-1)
    stranger = Security.temporary()
    # It trusts the cluster, so only the cluster's own check of its certificate can stop it.
    stranger.tls_ca_file = client.security.tls_ca_file
    for target, security in [(address, stranger), (address.replace("tls:", "tcp:"), None)]:
        with pytest.raises(OSError):
            Client(target, security=security, timeout=0.3, set_as_default=False)
    for server in [info, *info["workers"].values()]:
        for path in ("/health", "/metrics", "/status", "/info/main/logs.html", "/json/counts.json"):
            assert status(server["services"]["dashboard"], path) == 404
    assert all(worker.startswith("tls://") for worker in info["workers"])
    for pid in [os.getpid(), *client.run(os.getpid).values()]:
        sockets = psutil.Process(pid).net_connections()
        assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}


def test_a_local_cluster_is_private(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    environment = dict(os.environ)
    with open_cluster("local", threads=2, memory="2GB") as client:
        assert_private(client)
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        assert [(w["nthreads"], w["memory_limit"]) for w in workers] == [(1, 10**9)] * 2
        assert set(client.run(os.getenv, "OMP_NUM_THREADS").values()) == {"1"}
    assert dict(os.environ) == environment


def test_a_local_worker_that_restarts_slowly_is_kept():
    # Any restart takes longer than this.
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1ms"}),
        open_cluster("local", threads=1) as client,
    ):
        [first] = client.run(os.getpid).values()
        os.kill(first, signal.SIGKILL)
        assert guard(dask.delayed(os.getpid)()) != (first,)


PREPARED = """
import os, sys
from shoalkit.cluster_configs import processes
processes.prepare_workers()
import shoalkit
with shoalkit.open_cluster("local", threads=1) as client:
    names = set(processes.PRELOADED)
    print(*client.submit(lambda: (names - set(sys.modules), os.getenv("OMP_NUM_THREADS"))).result())
"""


def test_prepared_workers_have_their_libraries_and_none_from_this_folder(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    Path("zarr.py").write_text("raise ImportError")
    assert subprocess.check_output([sys.executable, "-P", "-c", PREPARED], text=True) == "set() 1\n"


@pytest.fixture
def allocation(tmp_path, monkeypatch):
    """A job of one node, this one, with an srun that just runs its script. Use it on `lo` only."""
    Path("srun").write_text('#!/bin/sh\nfor script; do :; done\nexec "$script"\n')
    Path("srun").chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_CPUS_PER_NODE", "1")


def test_a_cluster_of_jobs_is_private_and_starts_off_the_main_thread(allocation, tmp_path):
    odd = tmp_path / 'it\'s "100%j" #1'
    folders = {"shared_temp_directory": odd, "log_dir": odd / "logs", "scratch": odd / "scratch"}

    def use():
        with open_cluster("allocation", interface="lo", **folders) as client:
            assert_private(client)
            [keys] = odd.glob("*.keys")
            assert stat.S_IMODE(keys.stat().st_mode) == 0o700
            assert {stat.S_IMODE(path.stat().st_mode) for path in keys.iterdir()} == {0o600}
            assert (odd / "scratch").is_dir()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(use).result()
    [log] = odd.glob("logs/*.log")
    assert "Start worker" in log.read_text()
    assert not [*odd.glob("*.keys"), *tmp_path.rglob("*.json")]


def test_check_names_another_version_and_an_invisible_path(allocation, tmp_path):
    Path("old/zarr-0.1.dist-info").mkdir(parents=True)
    Path("old/zarr-0.1.dist-info/METADATA").write_text("Name: zarr\nVersion: 0.1\n")
    Path("data").touch()
    prologue = [f"export PYTHONPATH={tmp_path}/old:$PYTHONPATH", "rm data"]
    options = ClusterOptions("allocation", interface="lo", prologue=prologue)
    with pytest.raises(ClusterError, match=r"here but 0\.1 on workers\nworkers cannot read .*data"):
        list(check_cluster(options, [Path("data")]))


def test_jobs_that_fail_are_given_up_with_their_log(allocation):
    message = r"(?s)none will.*before a worker connected.*The end of.*no such module.*--prologue"
    with (
        pytest.raises(ClusterError, match=message),
        open_cluster("allocation", interface="lo", prologue=["echo no such module; exit 1"]),
    ):
        pass
    assert list(Path("state").rglob("*.log"))


def test_the_dashboard_is_on_loopback_and_announced(capsys):
    with open_cluster("local", threads=1, dashboard=True):
        told = capsys.readouterr().err
        port = re.search(r"http://127\.0\.0\.1:(\d+)/status", told)[1]
        assert status(port, "/status") == 200
    assert f"ssh -N -L {port}:127.0.0.1:{port} " in told
    assert "Other users" in told


def test_attaching_leaves_the_cluster_running_and_bounds_the_wait():
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(1, processes=False, **options) as theirs:
        address = theirs.scheduler_address
        with open_cluster(address):
            assert guard(dask.delayed(abs)(-2)) == (2,)
        with (
            pytest.raises(InputError, match="'queue' does not apply"),
            open_cluster(address, queue="a"),
        ):
            pass
        theirs.scale(0)
        with open_cluster(address, wait="1s") as client:
            client.retire_workers(list(client.nthreads()))
            with pytest.raises(ClusterError, match="no worker has been running for 1 s"):
                guard(dask.delayed(abs)(-3))
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}),
        pytest.raises(ClusterError, match="cannot connect to the scheduler"),
        open_cluster(address),
    ):
        pass


def test_guard_needs_no_cluster():
    assert guard(dask.delayed(abs)(-2), dask.delayed(abs)(1)) == (2, 1)
