"""File systems on which `flock` fails, for all nodes or for some."""

import errno
import fcntl
import os
import socket

import pytest

from shoalkit import InputError
from shoalkit.io.output import locks
from shoalkit.io.output.workspace import claim, temporary_folder


def reserve(output):
    return claim(output, True, lambda path: True)


def write(output, text):
    with reserve(output) as space:
        space.draft.write_text(text)
        space.publish()


def break_flock(monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.fixture(params=[524, errno.ENOLCK, errno.ENOSYS])
def no_flock(request, monkeypatch):
    break_flock(monkeypatch, request.param)


def test_writes_work_one_at_a_time(no_flock, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "RENEWALS", 1000)
    output = tmp_path / "out"
    with reserve(output), pytest.raises(InputError, match="another run is writing"):
        write(output, "second")
    write(output, "third")
    assert output.read_text() == "third"
    assert list(tmp_path.iterdir()) == [output]


def test_a_node_without_flock_respects_one_with_it(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "RENEWALS", 1000)
    with reserve(tmp_path / "out"), monkeypatch.context() as other_node:
        break_flock(other_node, 524)
        with pytest.raises(InputError, match="another run is writing"):
            write(tmp_path / "out", "second")


def test_the_lock_of_a_run_that_died_on_another_host_is_taken_over(no_flock, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.5)
    with reserve(tmp_path / "out"):
        [lease] = tmp_path.glob("*.lease")
        left = lease.read_text()
    assert socket.gethostname() in left
    lease.write_text(left.replace(socket.gethostname(), "elsewhere"))
    write(tmp_path / "out", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"]


def test_a_run_that_lost_its_lock_neither_publishes_nor_tidies(no_flock, tmp_path):
    output = tmp_path / "out"
    first, second = reserve(output), reserve(output)
    stopped = first.__enter__()
    next(tmp_path.glob("*.lease")).unlink()  # as when it expires
    with second as space:
        space.draft.write_text("second")
        with pytest.raises(InputError, match="another run took over"):
            stopped.publish()
        first.__exit__(None, None, None)
        space.publish()
    assert output.read_text() == "second"


def test_a_scratch_folder_in_use_is_kept(no_flock, tmp_path):
    first = temporary_folder(tmp_path)
    assert temporary_folder(tmp_path).is_dir() and first.is_dir()
