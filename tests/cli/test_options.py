"""How options are parsed, listed and obeyed, and which stages get a line."""

import io
import re
import time

import dask
import pyarrow
import pytest
import typer
from threadpoolctl import threadpool_info
from typer.testing import CliRunner

from shoalkit import InputError, progress
from shoalkit.cli.commands import app
from shoalkit.clustering import scores
from shoalkit.io.output import export
from shoalkit.options import FitOptions
from shoalkit.workflows import fit, outputs

COMMANDS = typer.main.get_command(app).commands
COMMANDS = COMMANDS | COMMANDS["cluster"].commands


@pytest.mark.parametrize("name", sorted(set(COMMANDS) - {"cluster", "run"}))
def test_no_repeated_option_is_dropped(name):
    for option in COMMANDS[name].params:
        if option.secondary_opts:
            given = [option.opts[0], option.secondary_opts[0]]
        elif option.param_type_name == "option" and not (option.is_flag or option.multiple):
            given = [option.opts[0], "1", option.opts[-1], "2"]
        else:
            continue
        with pytest.raises(InputError, match="is given 2 times, but takes one value"):
            COMMANDS[name].make_context(name, given)


def test_lists_and_plain_flags_may_be_repeated():
    line = "a.csv -o r.zarr --drop a --drop b --json --json"
    assert list(COMMANDS["kmeans"].make_context("", line.split()).params["drop"]) == ["a", "b"]


def test_a_column_gets_one_weight():
    with pytest.raises(InputError, match="names a column twice"):
        FitOptions(feature_weights="x=1,y=2,x=0").settings()


@pytest.mark.parametrize(
    "name", ["demo", "ingest", "kmeans", "fuzzy", "series", "services", "profile", "predict"]
)
def test_five_options_lead_the_help(name):
    text = CliRunner().invoke(app, [name, "--help"]).stdout
    first = re.search(r"─ Options ─(.*?)╰", text, re.S)[1]
    listed = re.findall(r"^│[ *]{1,4}(--[\w-]+)", first, re.M)
    assert len(listed) == 6 and "--output" in listed and listed[-1] == "--help"


@pytest.mark.parametrize("terminal", [False, True])
def test_only_a_stage_that_took_time_leaves_a_line(monkeypatch, terminal):
    monkeypatch.setenv("TERM", "xterm")
    for seconds, stays in [(10, False), (0.01, True)]:
        monkeypatch.setattr(progress, "LEAST_SECONDS", seconds)
        monkeypatch.setattr("sys.stderr", screen := io.StringIO())
        screen.isatty = lambda: terminal
        with progress.show_progress(), progress.stage("Reading"):
            time.sleep(0.02)
        after_the_last_erasure = screen.getvalue().rpartition("\x1b[2K")[2]
        assert ("Reading" in after_the_last_erasure) == stays


@pytest.mark.parametrize("limit", ["--threads=1", "--memory=500MB"])
def test_limits_hold_from_reading_to_the_report(example_folder, monkeypatch, limit):
    monkeypatch.chdir(example_folder)
    seen = []

    def spy(owner, name):
        real = getattr(owner, name)

        def call(*args, **options):
            blas = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
            libraries = [pyarrow.cpu_count(), *blas] if "threads" in limit else []
            seen.append(max([dask.config.get("num_workers"), *libraries]))
            return real(*args, **options)

        monkeypatch.setattr(owner, name, call)

    for step in [(fit, "read"), (outputs, "write"), (scores, "agreement_of"), (export, "export")]:
        spy(*step)
    spy(outputs, "draw")
    line = "kmeans events.csv --label kind --init random -o r.zarr --export r.csv --report r.html"
    app([*line.split(), limit], standalone_mode=False)
    assert seen == [1] * 5
