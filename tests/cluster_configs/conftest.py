import os
import time

import dask
import pytest

from shoalkit.cluster_configs.jobqueue import job_class

BATCH_VARIABLES = ("SLURM", "SBATCH", "SQUEUE", "SCANCEL", "PBS", "NCPUS", "DASK_JOBQUEUE")


@pytest.fixture(autouse=True)
def private_settings(tmp_path, monkeypatch):
    """Keep the developer's own site settings and run records out of the tests."""
    for name in list(os.environ):
        if name.startswith(BATCH_VARIABLES):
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
    def wait(condition, seconds=240):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, "timed out"
            time.sleep(0.1)
        return result

    return wait
