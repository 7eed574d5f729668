"""The package as users get it: from a wheel or from conda-forge, and where nothing is writable."""

import json
import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[1]
HEAVY = {"bokeh", "dask", "distributed", "matplotlib", "numba", "numpy", "pandas", "pyarrow"}
HEAVY |= {"scipy", "sklearn", "xarray", "zarr"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        yield archive


def test_the_wheel_holds_the_whole_package_and_nothing_else(wheel):
    packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    files = [path for path in (ROOT / "shoalkit").rglob("*") if path.is_file()]
    assert packed == {str(f.relative_to(ROOT)) for f in files if "__pycache__" not in f.parts}
    assert {f"shoalkit/cluster_configs/{kind}.yaml" for kind in ("slurm", "pbs", "local")} <= packed
    assert any(".html" in name for name in packed)


def test_every_file_asks_for_the_same_python():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    version = (ROOT / ".python-version").read_text().strip()
    environment = yaml.safe_load((ROOT / "environment.yml").read_text())
    assert project["requires-python"] == f">={version}"
    assert f"python={version}" in environment["dependencies"]
    assert environment["channels"] == ["conda-forge", "nodefaults"]


@pytest.mark.parametrize(
    "args",
    [("-c", "import shoalkit"), ("-m", "shoalkit", "--help"), ("-m", "shoalkit", "run", "--help")],
    ids=" ".join,
)
def test_no_heavy_library_is_loaded(args):
    command = [sys.executable, "-X", "importtime", *args]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.split("|")[-1].strip() for line in log.splitlines()}
    assert "shoalkit" in loaded and not loaded & HEAVY


def test_a_read_only_install_with_a_read_only_home(wheel, tmp_path):
    site, home, work = (tmp_path / name for name in ("site", "home", "work"))
    wheel.extractall(site)
    home.mkdir()
    work.mkdir()
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONPATH": str(site)}
    # Root obeys permissions like anyone else once it gives up the right to override them.
    humble = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] * (os.getuid() == 0)

    def python(*args):
        command = [*humble, sys.executable, *args]
        done = subprocess.run(command, cwd=work, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    subprocess.run(["chmod", "-R", "a-w", site, home], check=True)
    before = {*site.rglob("*"), *home.rglob("*")}
    try:
        assert python("-c", "import shoalkit; print(shoalkit.__file__)").startswith(str(site))
        assert "#SBATCH" in python("-m", "shoalkit", "cluster", "script", "slurm")
        job = "demo --rows 5000 --effort 0.1 --cluster local --threads 1 --report r.html --json"
        assert json.loads(python("-m", "shoalkit", *job.split()))["n_samples"] == 5000
        assert (work / "r.html").exists()
        assert {*site.rglob("*"), *home.rglob("*")} == before
    finally:
        subprocess.run(["chmod", "-R", "u+w", site, home], check=True)


RACER = """
import sys, numpy as np
from shoalkit import KMeans
X = np.random.default_rng(0).normal(size=(500, 3)).astype(sys.argv[1])
print("ready", flush=True)
sys.stdin.read()
model = KMeans(3, init=X[:3]).fit(X)
nearest = ((X[:, None] - model.cluster_centers_) ** 2).sum(axis=2).argmin(axis=1)
assert (model.labels_ == nearest).all()
"""


def test_processes_that_compile_at_once_leave_a_cache_that_later_ones_use(tmp_path):
    def race(*dtypes):
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        racers = [
            subprocess.Popen([sys.executable, "-c", RACER, dtype], env=env, **pipes)
            for dtype in dtypes
        ]
        for racer in racers:
            racer.stdout.readline()
        for racer in racers:
            racer.stdin.close()
        for racer in racers:
            with racer:
                assert racer.wait() == 0
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb*")}

    cache = race("float32", "float64", "float32")
    assert cache and race("float32", "float64") == cache
