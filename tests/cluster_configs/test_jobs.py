import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import dask
import pytest

from shoalkit import ClusterError, InputError, open_cluster
from shoalkit.cluster_configs import guard
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.cluster_tools import check_cluster, clean_up

HELD = {"job-extra-directives": ["--hold"]}


def driver(site):
    code = f"import shoalkit\nwith shoalkit.open_cluster({site!r}): pass"
    return subprocess.Popen(
        [sys.executable, "-c", code],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


@pytest.mark.parametrize("kind", ["slurm", "pbs", "torque"])
def test_check(slurm, kind, tmp_path):
    lines = list(check_cluster(ClusterOptions(slurm.site(kind, jobs=3)), [tmp_path]))
    assert "ran a task" in lines[0]
    assert lines[-1] == f"ok: workers can read {tmp_path}"
    assert not list((tmp_path / "state" / "shoalkit").iterdir())


def test_check_names_another_version_and_an_invisible_path(slurm, tmp_path):
    Path("zarr-0.1.dist-info").mkdir()
    Path("zarr-0.1.dist-info/METADATA").write_text("Name: zarr\nVersion: 0.1\n")
    Path("data").touch()
    options = ClusterOptions(slurm.site(), prologue=[f"export PYTHONPATH={tmp_path}", "rm data"])
    with pytest.raises(ClusterError, match=r"here but 0\.1 on workers\nworkers cannot read .*data"):
        list(check_cluster(options, [Path("data")]))


def test_work_starts_with_the_first_job_and_an_error_cancels_all(slurm):
    # The node has 4 cores, so the second job stays pending.
    with pytest.raises(ZeroDivisionError), open_cluster(slurm.site(cores=3, jobs=2)):
        assert len(slurm.queue("-t", "pending")) == 1
        guard(dask.delayed(divmod)(1, 0))
    assert not slurm.queue()


def test_a_lost_job_is_replaced_up_to_the_cap(slurm, until):
    job_id = dask.delayed(os.getenv, pure=False)
    with open_cluster(slurm.site(replacements=1)) as client:
        seen = []
        for _ in range(2):
            seen += guard(job_id("SLURM_JOB_ID"))
            until(lambda: client.cluster.scheduler_info["workers"])
            slurm.call("scancel", seen[-1])
            until(lambda: not client.nthreads())
        assert seen[0] != seen[1]
        with pytest.raises(ClusterError, match=r"(?s)no more replacements.*The end of .*\.log"):
            guard(job_id("SLURM_JOB_ID"))


def test_a_job_that_stays_pending(slurm):
    message = r"(?s)for 2 s.*PENDING \(JobHeldUser\).*--wait"
    with pytest.raises(ClusterError, match=message), open_cluster(slurm.site(**HELD), wait="2s"):
        pass


def test_a_job_that_can_never_start(slurm):
    message = r"(?s)none will.*PartitionConfig.*--cores"
    with pytest.raises(ClusterError, match=message), open_cluster(slurm.site(cores=8)):
        pass


def test_a_worker_that_cannot_reach_the_scheduler(slurm):
    # A port of our own, on which nothing listens.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        wrong = {"contact_address": f"tls://127.0.0.1:{closed.getsockname()[1]}"}
        site = slurm.site(**{"scheduler-options": wrong, "death-timeout": 1})
        message = r"(?s)ended before a worker connected.*The end of.*--interface"
        with pytest.raises(ClusterError, match=message) as caught, open_cluster(site):
            pass
    [log] = [line for line in str(caught.value).splitlines() if line.startswith("The end of")]
    assert Path(log.removeprefix("The end of ").rstrip(":")).exists()


def test_a_refused_job_and_a_missing_interface(slurm):
    with (
        pytest.raises(ClusterError, match="invalid partition"),
        open_cluster(slurm.site(queue="x")),
    ):
        pass
    with pytest.raises(InputError, match="'ib9'"), open_cluster(slurm.site(interface="ib9")):
        pass


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_empties_the_queue(slurm, until, number):
    with driver(slurm.site(jobs=3, **HELD)) as process:
        until(slurm.queue)
        process.send_signal(number)
    assert process.returncode in (-number, 128 + number)


def test_clean_cancels_only_what_a_killed_run_left(slurm, until):
    site = slurm.site(**HELD)
    other = slurm.call("sbatch", "--parsable", "--hold", "-J", "shoalkit", "--wrap", "true").strip()
    with driver(site) as alive:
        until(lambda: len(slurm.queue()) == 2)
        spared = slurm.queue()
        with driver(site) as killed:
            until(lambda: len(slurm.queue()) == 3)
            killed.kill()
        [left] = set(slurm.queue()) - set(spared)
        [line] = clean_up(site)
        found = slurm.queue()
        alive.terminate()
    slurm.call("scancel", other)
    assert line.endswith(f"cancelled jobs: {left}")
    assert sorted(found) == sorted(spared)


def test_inside_an_allocation(slurm):
    Path("inside.py").write_text(
        "import os, shoalkit\n"
        "with shoalkit.open_cluster('allocation', interface='lo') as client:\n"
        "    print(client.submit(os.getenv, 'SLURM_JOB_ID').result(), *client.nthreads().values())"
    )
    options = ["--parsable", "--wait", "-c", "2", "--mem", "2G", "-o", "out", "-e", "err"]
    job = slurm.call("sbatch", *options, "--wrap", f"{sys.executable} inside.py").strip()
    assert Path("out").read_text().split() == [job, "2"]
