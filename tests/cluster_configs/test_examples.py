"""The scripts in examples/batch, as they are shipped."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr

BIN = Path(sys.executable).parent


@pytest.fixture
def activated(example_folder, monkeypatch):
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("DASK_JOBQUEUE__ALLOCATION__INTERFACE", "lo")


def test_sbatch_twice_fits_once(slurm, activated):
    small = ["--parsable", "--nodes=1", "--cpus-per-task=2", "--mem=2G"]
    first = slurm.call("sbatch", *small, "job.sbatch").strip()
    second = slurm.call("sbatch", *small, "--wait", "job.sbatch").strip()
    assert "Wrote clusters.zarr and clusters.html" in Path(f"shoalkit-{first}.log").read_text()
    assert "clusters.zarr is current" in Path(f"shoalkit-{second}.log").read_text()
    assert xr.open_zarr("clusters.zarr")["sizes"].sum() == 3000


def test_the_pbs_script_runs_its_job_in_the_folder_of_submission(activated, tmp_path):
    env = os.environ | {"PBS_O_WORKDIR": str(tmp_path), "JOB": "nightly.yaml"}
    subprocess.run(["bash", tmp_path / "job.pbs"], cwd=tmp_path.parent, env=env, check=True)
    assert xr.open_zarr("services.zarr").sizes["sample"] == 12


def test_the_cron_line_is_silent_unless_it_fails(example_folder):
    Path("jobs").symlink_to(".")
    Path("shoalkit-env").symlink_to(BIN.parent)
    line = Path("crontab").read_text().splitlines()[-1].split(maxsplit=5)[-1]
    env = {"HOME": str(example_folder), "PATH": "/usr/bin:/bin"}
    assert subprocess.check_output(["sh", "-c", line], env=env, stderr=subprocess.STDOUT) == b""
    assert "Wrote services.zarr" in Path("nightly.log").read_text()
    Path("access.log").unlink()
    mail = subprocess.check_output(["sh", "-c", line], env=env, text=True)
    assert mail.startswith("exit code 2") and "access.log* does not exist" in mail
