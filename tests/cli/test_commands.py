"""The command line, in real processes."""

import gzip
import json
import os
import resource
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from shoalkit import InputError, __version__
from shoalkit.options import FitOptions
from shoalkit.workflows.demo import mixture

TABLE = "\x1b[31mx,[bold]y°\n" + "".join(f"{i % 2 * 9}.{i},{i % 7}.5\n" for i in range(60))


@pytest.fixture
def run(tmp_path):
    def run(*args, **options):
        command = [sys.executable, "-m", "shoalkit", *args]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)

    return run


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "shoalkit", "kmeans", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--label" in done.stdout
    assert not loaded & {"numpy", "dask", "pandas", "xarray", "pyarrow", "zarr", "numba"}


def test_output_may_go_to_a_stream_that_is_no_file_as_in_a_notebook():
    script = """
import contextlib, io, shoalkit.cli
with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
    shoalkit.cli.main()
print("caught", out.getvalue())
"""
    done = subprocess.run(
        [sys.executable, "-c", script, "--version"], capture_output=True, text=True
    )
    assert done.stdout.split() == ["caught", "shoalkit", __version__], done.stderr


def test_standard_input_to_a_result_to_a_table(run, tmp_path):
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = run("kmeans", "-", "-k", "2", "-o", "out.zarr", input=TABLE, env=ascii_only)
    assert done.returncode == 0 and r"y\xb0" in done.stdout, done.stderr
    assert "60 rows x 2 features in 2 clusters" in done.stdout
    assert r"\x1b[31mx, [bold]y" in done.stdout and "\x1b" not in done.stdout
    done = run("predict", "out.zarr", "-", "-o", "labels.csv", "--json", input=TABLE)
    assert json.loads(done.stdout)["sizes"] == [30, 30]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["labels.csv", "out.zarr"]


def test_the_demo_gives_the_same_labels_on_threads_and_on_a_cluster(run, tmp_path):
    for name, where in (("a.zarr", []), ("b.zarr", ["--cluster", "local", "--threads", "2"])):
        done = run("demo", "--rows", "200000", "--effort", "0.1", "-o", name, "--json", *where)
        assert json.loads(done.stdout)["n_samples"] == 200_000, done.stderr
    a, b = (xr.open_zarr(tmp_path / name) for name in ("a.zarr", "b.zarr"))
    xr.testing.assert_equal(a[["labels", "centers"]], b[["labels", "centers"]])
    gaps = ((mixture(200_000, 28)[-500:, None] - a["centers"].values) ** 2).sum(axis=2)
    np.testing.assert_array_equal(a["labels"][-500:], gaps.argmin(axis=1))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.zarr", "b.zarr"]


def no_room():
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))


@pytest.mark.parametrize(
    ("cut", "limit", "message"), [(-99, None, "cut short"), (None, no_room, "cannot write d.zarr")]
)
def test_a_failed_ingest_says_why_and_leaves_nothing(run, tmp_path, cut, limit, message):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"1.5,2.5,3.5\n" * 1_500_000, 1)[:cut])
    done = run("ingest", "t.csv.gz", "-o", "d.zarr", preexec_fn=limit)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr.splitlines()[-1] and "Traceback" not in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv.gz"]


def test_forms_of_k():
    assert FitOptions(k="5").settings()["n_clusters"] == 5
    assert FitOptions(k="2:20").settings().items() >= {("n_clusters", "auto"), ("k_range", (2, 20))}
    with pytest.raises(InputError, match="-k takes"):
        FitOptions(k="0").settings()
