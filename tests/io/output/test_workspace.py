"""Killed and competing runs."""

import subprocess
import sys

import pytest

from shoalkit import InputError
from shoalkit.io.output.workspace import claim, temporary_folder


def write(output, text):
    with claim(output, True, lambda path: True) as space:
        space.draft.mkdir()
        (space.draft / "value").write_text(text)
        space.publish()


def killed(code, *args):
    prelude = "import os, sys, pathlib\nfrom shoalkit.io.output.workspace import *\n"
    assert subprocess.run([sys.executable, "-c", prelude + code, *args]).returncode == -9


KILLED_AT_RENAME = """
left = [int(sys.argv[2])]
def count(event, _):
    if event in ("os.rename", "shutil.rmtree"):
        left[0] -= 1
        if left[0] < 0:
            os.kill(os.getpid(), 9)
with claim(sys.argv[1], True, lambda path: True) as space:
    space.draft.mkdir()
    (space.draft / "value").write_text("new")
    sys.addaudithook(count)
    space.publish()
"""


@pytest.mark.parametrize(("step", "expected"), [(0, "old"), (1, "old"), (2, "new"), (3, "new")])
def test_a_kill_at_any_step_of_replacing_leaves_a_whole_output(tmp_path, step, expected):
    output = tmp_path / "out"
    write(output, "old")
    killed(KILLED_AT_RENAME, output, str(step))
    with pytest.raises(InputError, match="--overwrite"), claim(output, False, lambda path: True):
        pass
    assert (output / "value").read_text() == expected
    assert list(tmp_path.iterdir()) == [output]


def test_a_second_run_is_refused_and_disturbs_nothing(tmp_path):
    with claim(tmp_path / "out", False, lambda path: True) as space:
        space.draft.write_text("first")
        with pytest.raises(InputError, match="another run is writing"):
            write(tmp_path / "out", "second")
        space.publish()
    assert (tmp_path / "out").read_text() == "first"


def test_only_the_checkpoint_outlives_a_failure(tmp_path):
    with pytest.raises(KeyboardInterrupt), claim(tmp_path / "out", False, bool) as space:
        space.checkpoint.touch()
        space.draft.touch()
        raise KeyboardInterrupt
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [space.checkpoint]


def test_scratch_of_dead_processes_is_removed_but_not_of_living_ones(tmp_path):
    living = temporary_folder(tmp_path)
    killed("temporary_folder(sys.argv[1])\nos.kill(os.getpid(), 9)", tmp_path)
    assert len(list(tmp_path.glob("*/"))) == 2
    latest = temporary_folder(tmp_path)
    assert {path.stem for path in tmp_path.iterdir()} == {living.name, latest.name}
