"""`shoalkit run`: job files, reruns and runs that collide."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import typer
import xarray as xr

from shoalkit import InputError, KMeans
from shoalkit.cli.commands import app
from shoalkit.cli.jobfile import JobFile
from shoalkit.io.output import stamps
from shoalkit.io.output.workspace import Workspace
from shoalkit.workflows import outputs

COMMANDS = typer.main.get_command(app).commands
SHOALKIT = [sys.executable, "-m", "shoalkit"]
JOB = "command: kmeans\ninputs: events.csv\noutput: out.zarr\ninit: k-means++\n"


@pytest.fixture(autouse=True)
def inside(example_folder, monkeypatch):
    monkeypatch.chdir(example_folder)


@pytest.fixture
def run(capsys):
    def run(text, *flags, path="job.yaml"):
        Path(path).write_text(text)
        capsys.readouterr()
        app(["run", path, "--json", *flags], standalone_mode=False)
        return json.loads(capsys.readouterr().out)

    return run


def change(name="events.csv"):
    """Another value, in a file of the same size and modification time."""
    before = Path(name).stat()
    Path(name).write_text(Path(name).read_text().replace("1", "2", 1))
    os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))


def interrupt(*_):
    raise SystemExit(143)


def test_values_mean_what_they_do_on_the_command_line():
    text = (
        "k: 2:20\nlabel: no\nwalltime: 10:30:00\naccount: 010\ntol: 1e-3\nmax_iter: 5\nid:\n"
        "standardize: false\nencode: yes\nna: [null, -1]\ndrop: a b\nskip-rows: 2\n"
    )
    Path("job.yaml").write_text(JOB + text, "utf-16", newline="\r\n")
    typed = (
        "events.csv -o out.zarr --init k-means++ -k 2:20 --label no --walltime 10:30:00 --account "
        "010 --tol 1e-3 --max-iter 5 --no-standardize --encode --na null --na -1 --skip-rows 2"
    )
    expected = COMMANDS["kmeans"].make_context("kmeans", [*typed.split(), "--drop", "a b"])
    assert JobFile(Path("job.yaml")).parse(COMMANDS).params == expected.params


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOB + "max-itre: 3", ", line 5: unknown key 'max-itre' .* mean 'max-iter'"),
        (JOB + "servers: 3", ", line 5: unknown key 'servers' for kmeans"),
        (JOB + "max_iter: 2.5", ", line 5: max-iter: .*integer"),
        (JOB + "missing: drop", ", line 5: missing: .*drop"),
        (JOB + "overwrite: maybe", ", line 5: overwrite: .*boolean"),
        (JOB + "k: many", ", line 5: k takes .*'many'"),
        (JOB + "k: [2, 20]", ", line 5: k takes one value"),
        (JOB + "drop: [[a]]", ", line 5: drop takes one value or a list"),
        (JOB + "queue: short", ", line 5: queue needs --cluster"),
        (JOB + "delimiter: ab", ", line 5: delimiter takes one"),
        (JOB + "label: absent", ", line 5: label: there is no column"),
        (JOB + "effort: -1", ", line 5: effort"),
        (JOB + "seed: -1", ", line 5: seed must"),
        (JOB + "threads: 0", ".*threads"),
        (JOB + "memory: lots", ".*memory"),
        (JOB + "output: b.zarr", ", line 3: output is given again on line 5"),
        (JOB + "drop: " + "[" * 50_000, ", line 5: values may be nested at most"),
        (JOB + "drop: &a [*a]", ", line 5: values may be nested at most"),
        (JOB + "max_iter: 1\nmax-iter: 2", ", line 5: max-iter is given again on line 6"),
        (JOB + "<<: {k: 3}", ", line 5: unknown key '<<'"),
        (JOB + "k: [", ": not valid YAML"),
        (JOB.replace("events", "absent"), ": absent.csv does not exist"),
        ("command: fuzzy\ninputs: a", ": fuzzy needs the key 'output'"),
        ("command: kmeans\ninputs: a", ": give either -o for a new result, or --update"),
        ("command: run", ", line 1: unknown command 'run'; choose from .*kmeans"),
        ("k: 3", ": the key 'command' is missing"),
        ("", ": a job file has lines of"),
    ],
    ids=lambda value: value.removeprefix(JOB)[:20],
)
def test_a_bad_job_names_the_file_and_the_key_and_leaves_nothing(run, text, message):
    before = set(Path().iterdir())
    with pytest.raises(InputError, match=f"^job.yaml{message}"):
        run(text)
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("command: ingest\ninputs: [events.csv, new_events.csv]", "new_events.csv"),
        ("command: fuzzy\ninputs: '*events.csv'\nk: 2\neffort: 0.1", "events.csv"),
        ("command: series\ninputs: meters.csv\nid: meter", "meters.csv"),
        ("command: services\nlogs: access.log\nservers: servers.csv", "servers.csv"),
        ("command: services\nlogs: monday.log.gz\nservers: 2\nreplay: access.log", "access.log"),
        ("command: profile\npath: ranks.csv", "ranks.csv"),
    ],
    ids=lambda value: value.split("\n")[0],
)
def test_each_command_is_current_until_something_that_it_reads_changes(run, text, read):
    text += "\noutput: out.zarr"
    first = run(text)
    assert run(text) == first | {"current": True} != first
    change(read)
    with pytest.raises(InputError, match=r"out\.zarr is out of date: .* has changed"):
        run(text)


def test_what_a_rerun_does(run):
    first, stamp = run(JOB), stamps.output_stamp(Path("out.zarr"))
    Path("events.csv").touch()
    assert run(JOB + "threads: 1\nseed: 0\noverwrite: true") == first | {"current": True}
    with pytest.raises(InputError, match="k was unset and is now 3"):
        run(JOB + "k: 3")
    with pytest.raises(InputError, match="9,999"):
        run(JOB + "k: 9999", "--overwrite")
    assert run(JOB)["current"] and stamps.output_stamp(Path("out.zarr")) == stamp
    assert "current" not in run(JOB, "--restart")
    assert run(JOB + "k: 3", "--overwrite")["n_clusters"] == 3
    shutil.rmtree("out.zarr")
    assert "current" not in run(JOB + "k: 3") and Path("out.zarr").exists()


def test_a_result_that_something_else_wrote_is_neither_current_nor_replaced(run):
    run(JOB)
    app(["kmeans", "events.csv", "-k", "2", "-o", "out.zarr", "--overwrite"], standalone_mode=False)
    with pytest.raises(InputError, match="changed since this job wrote it"):
        run(JOB)
    Path("mine.zarr").mkdir()
    with pytest.raises(InputError, match="not shoalkit's"):
        run(JOB.replace("out.zarr", "mine.zarr"), "--overwrite")


def test_paths_start_from_the_job_file_and_a_new_model_renews_its_labels(run):
    run(JOB)
    Path("sub").mkdir()
    text = "command: predict\nresult: ../out.zarr\ninputs: ../new_events.csv\noutput: labels.csv"
    run(text, path="sub/job.yaml")
    assert run(text, path="sub/job.yaml")["current"] and Path("sub/labels.csv").exists()
    run(JOB + "k: 2", "--overwrite")
    assert run(text, "--overwrite", path="sub/job.yaml")["n_clusters"] == 2


def test_large_inputs_are_known_without_being_read(monkeypatch):
    monkeypatch.setattr(stamps, "MOST_HASHED_BYTES", 0)
    table, store = stamps.input_stamp("events.csv"), stamps.input_stamp("events.zarr")
    assert (table, store) == (stamps.input_stamp("events.csv"), stamps.input_stamp("events.zarr"))
    change()
    Path("events.zarr/features/0.0").unlink()
    assert stamps.input_stamp("events.csv") != table and stamps.input_stamp("events.zarr") != store
    assert stamps.input_stamp("-") is None


def test_a_run_stopped_between_its_outputs_is_finished_by_the_next(run, monkeypatch):
    text = JOB + "report: out.html\nexport: labels.csv"
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(outputs, "draw", interrupt)
        run(text)
    assert Path("out.zarr").exists() and not Path("out.html").exists()
    assert "current" not in run(text) and Path("out.html").exists()
    Path("labels.csv").unlink()
    assert "current" not in run(text) and Path("labels.csv").exists()


@pytest.fixture
def interrupted(run, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Workspace, "publish", interrupt)
        run(JOB)


def test_a_rerun_resumes_and_says_so(run, interrupted):
    assert run(JOB)["resumed"] and "resumed" not in run(JOB, "--restart")


def test_the_terminal_says_so_too(interrupted, capsys):
    app(["run", "job.yaml"], standalone_mode=False)
    assert "Resumed from the checkpoint" in capsys.readouterr().out


def test_only_overwrite_drops_progress_on_data_that_has_changed(run, interrupted):
    change()
    with pytest.raises(InputError, match="the data has changed"):
        run(JOB)
    with pytest.warns(UserWarning, match="dropped a checkpoint"):
        summary = run(JOB + "overwrite: true")
    assert "resumed" not in summary
    X = np.loadtxt("events.csv", delimiter=",", skiprows=1)
    fresh = KMeans(init="k-means++", random_state=0).fit(X)
    assert summary["inertia"] == pytest.approx(fresh.inertia_, rel=1e-5)


def test_a_nightly_update_adds_each_file_once(run):
    run("command: series\ninputs: meters.csv\nid: meter\noutput: out.zarr")
    text = "command: series\ninputs: tonight.csv\nupdate: out.zarr"
    assert run(text)["n_added"] == 90
    assert run(text)["current"]
    assert run(text, "--restart")["n_added"] == 0
    Path(".out.zarr.job").unlink()
    assert run(text)["n_added"] == 0
    Path("tonight.csv").write_text(Path("meters.csv").read_text().replace("0.1", "0.2"))
    assert run(text)["n_added"] == 90
    assert xr.open_zarr("out.zarr").sizes["sample"] == 270


def test_the_job_that_began_a_result_does_not_discard_its_updates(run):
    first = "command: series\ninputs: meters.csv\nid: meter\noutput: out.zarr\noverwrite: true"
    run(first)
    run("command: series\ninputs: tonight.csv\nupdate: out.zarr")
    with pytest.raises(InputError, match="which this job would discard"):
        run(first)
    assert xr.open_zarr("out.zarr").sizes["sample"] == 180
    assert run(first, "--restart")["n_samples"] == 90


def start(*args):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*SHOALKIT, *args], text=True, **pipes)


def test_a_run_in_progress_keeps_others_out_and_a_killed_one_does_not(run):
    run(JOB + "k: 2\noverwrite: true")
    Path("slow.yaml").write_text(JOB.replace("events.csv", "'-'") + "overwrite: true")
    with start("run", "slow.yaml") as holder:  # which waits for its standard input
        while not list(Path().glob(".out.zarr.work/*")):
            assert holder.poll() is None
            time.sleep(0.05)
        for args in (["run", "job.yaml"], ["ingest", "events.csv", "-o", "out.zarr"]):
            other = start(*args, "--overwrite")
            assert "another run is writing out.zarr" in other.communicate()[1]
            assert other.returncode == 2
        holder.kill()
    assert run(JOB + "k: 2")["current"]
    assert run(JOB + "k: 3", "--overwrite")["n_clusters"] == 3
    assert [path.name for path in Path().glob(".out*")] == [".out.zarr.job"]


def test_racing_runs_leave_one_whole_result(run):
    for k in (2, 3, 4):
        Path(f"{k}.yaml").write_text(JOB + f"k: {k}\noverwrite: true")
    racers = {k: start("run", f"{k}.yaml") for k in (2, 3, 4)}
    errors = {k: racer.communicate()[1] for k, racer in racers.items()}
    assert all(racers[k].returncode == 0 or "another run" in errors[k] for k in racers), errors
    result = xr.open_zarr("out.zarr").load()
    k = result.sizes["cluster"]
    X = np.loadtxt("events.csv", delimiter=",", skiprows=1)
    nearest = ((X[:, None] - result["centers"].values) ** 2).sum(axis=2).argmin(axis=1)
    np.testing.assert_array_equal(result["labels"], nearest)
    assert racers[k].returncode == 0 and run(JOB + f"k: {k}")["current"]


def test_a_cluster_that_fails_is_exit_code_3():
    with socket.socket() as closed:  # ours, and never listening
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        Path("job.yaml").write_text(JOB + f"cluster: {address}\nwait: 1s")
        env = os.environ | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"}
        done = subprocess.run([*SHOALKIT, "run", "job.yaml"], env=env, capture_output=True)
    assert done.returncode == 3, done.stderr
    assert not list(Path().glob("*out.zarr*"))


def test_every_feature_dim_counts_and_an_older_record_of_one_stays_current(run):
    text = "command: kmeans\ninputs: sst_2023.nc\noutput: out.zarr\nk: 2\ninit: random\n"
    assert run(text + "feature-dim: [lat, lon]")["n_features"] == 18 * 36
    assert run(text + "feature-dim: time", "--overwrite")["n_features"] == 12
    record = json.loads(Path(".out.zarr.job").read_text())
    record["settings"]["feature_dim"] = "time"  # as release 0.1.0 wrote it
    Path(".out.zarr.job").write_text(json.dumps(record))
    assert run(text + "feature-dim: time")["current"]
