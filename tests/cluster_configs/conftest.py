import os
import shutil
import subprocess
import time
from pathlib import Path

import dask
import pytest
import yaml

from shoalkit.cluster_configs.jobqueue import job_class


@pytest.fixture(autouse=True)
def private_settings(tmp_path, monkeypatch):
    """Keep the developer's own site settings and run records out of the tests."""
    for name in list(os.environ):
        if name.startswith(("SLURM", "SBATCH", "SQUEUE", "SCANCEL", "PBS", "DASK_JOBQUEUE")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DASK_CONFIG", str(tmp_path / "dask"))
    monkeypatch.chdir(tmp_path)
    job_class("slurm.SLURMJob")  # loads dask-jobqueue's own sections

    blank = {kind: dict.fromkeys(dask.config.get(f"jobqueue.{kind}")) for kind in ("slurm", "pbs")}
    with dask.config.set(jobqueue=blank):
        yield


@pytest.fixture
def until():
    def wait(condition, seconds=90):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, "timed out"
            time.sleep(0.05)
        return result

    return wait


class PrivateSlurm:
    def __init__(self, folder):
        self.folder = folder

    def site(self, kind="slurm", **settings):
        """A site file for one small job on loopback."""
        if kind in ("pbs", "torque") and b"Slurm" not in Path(shutil.which("qsub")).read_bytes():
            pytest.skip("qsub is not SLURM's wrapper, so it may belong to a real site")
        small = {"cores": 1, "memory": "2GB", "jobs": 1, "interface": "lo", "wait": "90s"}
        path = self.folder / "site.yaml"
        path.write_text(yaml.safe_dump({"jobqueue": {kind: small | settings}}))
        return str(path)

    def queue(self, *options):
        return self.call("squeue", "-h", "-o", "%i", *options).split()

    def call(self, *command):
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def slurm(private_settings, tmp_path, monkeypatch, until):
    """The SLURM of .ci/local-slurm.sh. A test fails if it leaves a job or a key behind."""
    conf = os.environ.get("SHOALKIT_TEST_SLURM")
    if not conf:
        pytest.skip("no test SLURM; start one with .ci/local-slurm.sh, as .ci/run does")
    assert "ClusterName=shoalkit_test\n" in Path(conf).read_text()
    monkeypatch.setenv("SLURM_CONF", conf)
    private = PrivateSlurm(tmp_path)
    yield private
    # The PBS wrappers call a job complete while SLURM is still completing it.
    if left := private.queue("-t", "pending,running"):
        private.call("scancel", *left)
    until(lambda: not private.queue())
    assert not left
    assert not list(tmp_path.rglob("*.pem"))
