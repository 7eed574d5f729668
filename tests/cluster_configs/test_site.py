"""Whole commands on the private sites of .ci/test-site.sh; run them with `.ci/run site`.

Whatever befalls workers, jobs, nodes or the driver, a fit ends with the labels of a run on threads
and an empty queue. Tests wait for events, never for a length of time, so load only slows them.
"""

import json
import os
import re
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
import pytest
import xarray as xr
import yaml

from shoalkit.workflows.demo import mixture

ROOT = Path(__file__).resolve().parents[2]
SCRIPT, GATED = ROOT / ".ci" / "test-site.sh", Path(__file__).with_name("gated.py")
FIT = ["kmeans", "events.zarr", "-k", "8", "--seed", "0", "-o", "clusters.zarr"]
NODES = ["node1", "node2", "node3"]
GIB = 2**30


def sh(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.fixture(
    scope="module",
    params=[pytest.param(kind, marks=pytest.mark.xdist_group(kind)) for kind in ("slurm", "pbs")],
)
def running_site(request):
    if not request.config.getoption("--site"):
        pytest.skip("needs root and a private site; see `.ci/run site`")
    usable = subprocess.run([SCRIPT, "usable", request.param], capture_output=True, text=True)
    if usable.returncode:
        pytest.skip(usable.stderr.strip())
    folder = Path(tempfile.mkdtemp(prefix=f"site-{request.param}-"))
    folder.chmod(0o755)
    # It stops the site when its input closes, and so even if pytest is killed.
    stopper = ["sh", "-c", 'cat; "$0" stop "$1" && rm -rf "$1"', SCRIPT, folder]
    with subprocess.Popen(stopper, stdin=subprocess.PIPE, cwd="/", start_new_session=True):
        try:
            sh(SCRIPT, "start", folder, request.param, cwd="/")
        except AssertionError:
            print(*(log.read_text() for log in folder.glob("*.log")))
            raise
        yield request.param, folder


@pytest.fixture(scope="module")
def reference(running_site, tmp_path_factory):
    """A folder with the data and their fit on threads, which also compiles the kernels."""
    folder = tmp_path_factory.mktemp("reference")
    da.from_array(mixture(600_000, 28), (50_000, 28)).to_zarr(folder / "events.zarr")
    sh(sys.executable, "-m", "shoalkit", *FIT, cwd=folder)
    return folder


class Site:
    def __init__(self, kind, folder, reference, until):
        self.kind, self.folder, self.reference, self.until = kind, folder, reference, until
        self.slurm, self.drivers = kind == "slurm", []

    def run(self, *command):
        return sh(SCRIPT, "run", self.folder, *command)

    def queue(self):
        return self.run(*(["squeue", "-h", "-o", "%i"] if self.slurm else ["qselect"])).split()

    def cancel(self, *jobs):
        self.run(*(["scancel"] if self.slurm else ["qdel", "-W", "force"]), *jobs)

    def crash(self, host):
        sh(SCRIPT, "crash", self.folder, host)

    def file(self, **settings):
        """A site file for one small job, whose workers have gates. It names no network."""
        small = {
            "cores": 1,
            "memory": "2GB",
            "jobs": 1,
            "worker-extra-args": ["--preload", str(GATED)],
        }
        text = yaml.safe_dump({"jobqueue": {self.kind: small | settings}})
        Path("site.yaml").write_text(text)
        return "site.yaml"

    def start(self, *arguments, **variables):
        """Start a shoalkit command on the login host."""
        # A shell starts background programs with Ctrl-C ignored, and they pass that on.
        env = ["env", "--default-signal=INT", *(f"{k}={v}" for k, v in variables.items())]
        with Path(f"driver-{len(self.drivers)}.log").open("w") as log:
            command = [SCRIPT, "run", self.folder, *env, sys.executable, GATED, *arguments]
            self.drivers.append(subprocess.Popen(command, stdout=log, stderr=log))

    def signal(self, number, driver=-1):
        family = psutil.Process(self.drivers[driver].pid).children(recursive=True)
        next(p for p in family if p.cmdline()[:1] == [sys.executable]).send_signal(number)

    def finish(self, code=0):
        """Wait for the last command, and give what it printed."""
        self.until(lambda: self.drivers[-1].poll() is not None)
        said = Path(f"driver-{len(self.drivers) - 1}.log").read_text()
        assert self.drivers[-1].returncode == code, said
        return said

    def close(self, *gates):
        for gate in gates:
            Path(f"{gate}.gate").touch()

    def open(self, gate):
        Path(f"{gate}.gate").unlink()

    def reached(self, gate):
        def alive():
            return self.drivers[-1].poll() is None if self.drivers else self.queue()

        path = Path(f"{gate}.reached")
        self.until(lambda: path.exists() or not alive())
        return json.loads(path.read_text())

    def assert_nothing_left(self):
        assert not self.queue()
        assert not [*Path().rglob("*.keys"), *Path("state").rglob("*.json")]

    def assert_fitted(self):
        ours, theirs = (xr.open_zarr(f / "clusters.zarr") for f in (Path(), self.reference))
        np.testing.assert_array_equal(ours["labels"], theirs["labels"])
        np.testing.assert_array_equal(ours["centers"], theirs["centers"])
        self.assert_nothing_left()


@pytest.fixture
def site(running_site, reference, until, tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_GATES", str(tmp_path))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    Path("events.zarr").symlink_to(reference / "events.zarr")
    site = Site(*running_site, reference, until)
    sh(SCRIPT, "reboot", site.folder, *NODES)
    yield site
    for log in sorted(tmp_path.rglob("*.log")):  # shown after a failure
        print(f"--- {log}\n{log.read_text(errors='replace')[-4000:]}")
    for index, driver in enumerate(site.drivers):
        with suppress(psutil.Error, StopIteration):
            if driver.poll() is None:
                site.signal(signal.SIGKILL, index)
        driver.wait(60)
    if left := site.queue():
        site.cancel(*left)


# Tries each port that our processes on a host have opened to the network, as a stranger would.
STRANGER = r"""
import re, socket, ssl, subprocess
listing = subprocess.check_output(["ss", "-Hltnp"], text=True)
for host, port in re.findall(r"(\S+):(\d+) .*python", listing):
    if host != "127.0.0.1":
        host = socket.gethostname() if host in ("0.0.0.0", "[::]", "*") else host
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        for wrap, request in [(lambda s: s, b"GET / HTTP/1.0\r\n\r\n"), (context.wrap_socket, b"")]:
            with socket.create_connection((host, int(port))) as plain:
                try:
                    connection = wrap(plain)
                    connection.sendall(request)
                    answer = connection.recv(5)
                except OSError:
                    answer = b""
            print("refused" if answer[:1] in (b"", b"\x15") else answer)  # 0x15 is a TLS alert
"""


@pytest.fixture
def decoys(site):
    """Networks that lead nowhere: a fast one on the login host, and node1's default route."""
    links = [("@login", "ib9", "10.78.0.10/24"), ("@node1", "other0", "10.79.0.1/24")]
    for host, name, address in links:
        site.run(host, "ip", "link", "add", name, "up", "type", "bridge")
        site.run(host, "ip", "address", "add", address, "dev", name)
    site.run("@node1", "ip", "route", "add", "default", "dev", "other0")
    yield
    for host, name, _ in links:
        site.run(host, "ip", "link", "delete", name)


def test_a_fit_with_no_options_is_private(site, decoys):
    site.close("passes")
    site.start(*FIT, "--cluster", site.kind, TEST_MODULE="loaded")
    [worker] = site.reached("passes")["workers"]
    assert (worker["host"], worker["threads"], worker["module"]) == ("node1", 4, "loaded")
    assert len(site.queue()) == 2  # work began while the second job was pending
    for host in ("@login", "@node1"):
        assert set(site.run(host, sys.executable, "-c", STRANGER).split()) == {"refused"}
    site.open("passes")
    site.finish()
    site.assert_fitted()


def test_an_allocation_of_uneven_nodes(site):
    names = ("PYTHONPATH", "HOME", "XDG_STATE_HOME", "TEST_GATES", "NUMBA_CACHE_DIR")
    loaded = {name: os.environ[name] for name in names if name in os.environ}
    loaded |= {"TEST_MODULE": "it's $loaded", "TEST_WORKERS": "3"}
    lines = ["#!/bin/bash", f"cd {shlex.quote(str(Path.cwd()))}", "exec >job.log 2>&1"]
    lines += [f"export {name}={shlex.quote(value)}" for name, value in loaded.items()]
    lines += [shlex.join([sys.executable, str(GATED), *FIT, "--cluster", "allocation"])]
    Path("job.sh").write_text("\n".join([*lines, ""]))
    site.close("passes")
    if site.slurm:
        site.run("sbatch", "-N3", "-n8", "--mem-per-cpu=1G", "--export=NONE", "job.sh")
    else:
        chunks = [f"ncpus=2:ompthreads=1:mem=2gb:host={host}" for host in ["node1", *NODES]]
        site.run("qsub", "-l", f"select={'+'.join(chunks)}", "job.sh")
    workers = site.reached("passes")["workers"]
    shares = sorted((w["host"], w["threads"], w["memory"] / GIB) for w in workers)
    assert shares == [("node1", 4, 4), ("node2", 2, 2), ("node3", 2, 2)]
    assert {worker["module"] for worker in workers} == {"it's $loaded"}
    site.open("passes")
    site.until(lambda: not site.queue())
    site.assert_fitted()


def test_the_shipped_job_script(site):
    shutil.copytree(ROOT / "examples" / "batch", ".", dirs_exist_ok=True)
    with Path("job.yaml").open("a") as job:
        job.write("seed: 0\n")
    if site.slurm:
        small = ["sbatch", "--parsable", "--cpus-per-task=2", "--mem=2G", "job.sbatch"]
        _, second = site.run(*small).strip(), site.run(*small).strip()
    else:
        site.run("qsub", "-l", "select=2:ncpus=2:mem=2gb", "job.pbs")
    site.until(lambda: not site.queue())
    if site.slurm:
        assert "clusters.zarr is current" in Path(f"shoalkit-{second}.log").read_text()
    assert Path("clusters.html").exists()
    site.assert_fitted()


def test_the_physics_tutorial(site):
    write = runpy.run_path(str(ROOT / "tests" / "tutorial_files.py"))["collisions"]
    Path("ttbar").mkdir()
    for seed in range(2):
        write(f"ttbar/{seed}.root", 600_000, seed)
    Path("events.zarr").unlink()
    page = (ROOT / "docs" / "tutorials" / "physics.md").read_text("utf-8")
    [commands] = re.findall(r"on the private sites -->\n```sh\n(.*?)```", page, re.DOTALL)
    site.run("bash", "-euc", commands.replace("slurm", site.kind))
    site.assert_nothing_left()
    fit = commands.partition("\n")[2].partition(" --cluster")[0]
    sh("bash", "-euc", fit.replace("events.", "threads."))
    ours, theirs = xr.open_zarr("events.zarr"), xr.open_zarr("threads.zarr")
    np.testing.assert_array_equal(ours["labels"], theirs["labels"])
    assert any(name.startswith("tls://") for name in ours.attrs["worker_seconds"])


def test_a_cancelled_job_amid_contrary_variables(site):
    contrary = {"SQUEUE_PARTITION": "other", "SCANCEL_PARTITION": "other", "SBATCH_WAIT": "1"}
    contrary |= {"SBATCH_PARTITION": "absent", "SBATCH_TIMELIMIT": "5", "SBATCH_ACCOUNT": "theirs"}
    contrary |= {"SBATCH_MEM_PER_CPU": "1", "SBATCH_JOB_NAME": "other"}
    options = ["--queue", "main" if site.slurm else "workq", "--account", "ours"]
    options += ["--walltime", "20min", "--interface", "ib0"]  # the login host has no ib0
    site.close("passes")
    site.start(*FIT, "--cluster", site.file(), *options, **contrary)
    [worker] = site.reached("passes")["workers"]
    if site.slurm:
        asked = site.run("squeue", "-h", "-o", "%P %a %l %m")
        assert asked.split() == ["main", "ours", "20:00", "1908M"]
    site.cancel(worker["job"])
    site.until(lambda: worker["job"] not in site.queue())
    site.open("passes")
    site.finish()
    site.assert_fitted()


def test_a_walltime_shorter_than_the_fit(site):
    site.close("passes")
    site.start(*FIT, "--cluster", site.file(walltime="00:00:40"))
    [worker] = site.reached("passes")["workers"]
    site.until(lambda: worker["job"] not in site.queue())
    site.open("passes")
    site.finish()
    site.assert_fitted()


def test_the_driver_is_killed_and_resumes(site):
    # Only node1 has four cores, so the second job is left pending.
    command = [*FIT, "--cluster", site.file(cores=4, jobs=2)]
    for gate in ("checkpoint", "writing"):
        site.close(gate)
        site.start(*command)
        site.reached(gate)
        site.signal(signal.SIGKILL)
        site.drivers[-1].wait(60)
        site.open(gate)
        assert not Path("clusters.zarr").exists()
        Path("resumed").unlink(missing_ok=True)
    site.start(*command)
    site.finish()
    assert Path("resumed").exists()
    site.assert_fitted()


@pytest.mark.parametrize(
    ("port", "message"),
    [("sport", r"10\.77\.0\.10:8786: timed out"), ("dport", "cannot reach the worker")],
    ids=["to the scheduler", "to the workers"],
)
def test_a_site_that_blocks_connections(site, port, message):
    rule = ["ipproto", "tcp", port, "8786", "to", "10.77.0.0/29", "blackhole"]
    ports = {"scheduler-options": {"port": 8786}, "worker-extra-args": ["--worker-port=8786"]}
    site.run("ip", "rule", "add", *rule)  # like a firewall, it drops and does not refuse
    try:
        site.start("cluster", "check", site.file(**ports))
        said = site.finish(3)
    finally:
        site.run("ip", "rule", "delete", *rule)
    assert re.search(rf"(?s){message}.*--cluster\s+allocation", said)
    site.assert_nothing_left()


def test_jobs_that_do_not_start(site):
    site.start("cluster", "check", site.kind, "--cores", "64")
    assert "cannot run such a job" in site.finish(3)
    site.start("cluster", "check", site.kind, "--queue", "absent")
    assert re.search("invalid partition|Unknown queue", site.finish(3))
    site.assert_nothing_left()

    held = site.file(**{"job-extra-directives": ["--hold" if site.slurm else "-h"]})
    site.start("cluster", "check", held)
    [spared] = site.until(site.queue)
    site.start("cluster", "check", held)
    site.until(lambda: len(site.queue()) == 2)
    site.signal(signal.SIGKILL)
    site.drivers[-1].wait(60)
    [left] = set(site.queue()) - {spared}
    site.start("cluster", "clean")
    assert f"cancelled jobs: {left}" in site.finish()
    assert site.queue() == [spared]
    site.signal(signal.SIGINT if site.slurm else signal.SIGTERM, driver=2)
    assert site.drivers[2].wait(120) == (130 if site.slurm else 143)
    site.assert_nothing_left()


def test_power_cuts_in_the_passes_and_while_writing(site):
    whole_nodes = {"job-extra-directives": ["--exclusive" if site.slurm else "-l place=excl"]}
    site.close("passes", "writing")
    site.start(*FIT, "--cluster", site.file(jobs=3, **whole_nodes), TEST_WORKERS=3)
    site.crash(site.reached("passes")["workers"][0]["host"])
    site.open("passes")
    site.crash(site.reached("writing")["host"])
    site.open("writing")
    site.finish()
    site.assert_fitted()
