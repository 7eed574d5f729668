"""What shoalkit needs of a batch system beyond dask-jobqueue's job classes.

Those write job scripts. They cannot list jobs, they take any digits in a site's banner for a job
id, and they do not wait for a cancelled job to leave the queue.
"""

import math
import re
import shlex
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from shoalkit.errors import ClusterError

COMMAND_TIMEOUT_SECONDS = 120  # above the 100 s at which slurm.conf(5) warns of MessageTimeout
CANCEL_TIMEOUT_SECONDS = 60  # twice SLURM's default KillWait


class Node(NamedTuple):
    """One node's part of the job that this process runs in."""

    cores: int
    memory: int | None  # bytes, if the batch system tells
    launcher: list[str]  # runs a program there; `{cores}` stands for the cores that it may use


class BatchSystem(ABC):
    """The jobs of one run. They are matched by its name, so a reused id is never cancelled."""

    sections: tuple[str, ...]  # of `jobqueue` settings; each overrides the one before
    job_class: str  # in dask-jobqueue, as MODULE.CLASS
    walltime_unit = 1  # seconds that a walltime of "1" stands for
    # Patterns for the states of a job that waits its turn, and of one that the queue cannot run.
    pending = never_starts = "(?!)"

    def __init__(self, name: str) -> None:
        self.name = name

    @staticmethod
    @abstractmethod
    def job_settings(settings: dict[str, Any], log: str) -> dict[str, Any]:
        """What to change in the job class's settings, for a job that writes to `log`."""

    @abstractmethod
    def submit(self, script: Path, slot: int) -> str:
        """Submit the script as the run's job number `slot`, or its replacement; return the id."""

    @abstractmethod
    def states(self, ids: Collection[str]) -> dict[str, str]:
        """The state of each of the run's jobs that has not ended."""

    @abstractmethod
    def cancel(self, ids: Collection[str]) -> None: ...

    @staticmethod
    def nodes() -> list[Node]:
        """The nodes of the job that this process runs in; none outside a job of this system."""
        return []

    def cancel_and_wait(self, ids: Collection[str]) -> list[str]:
        """Cancel the run's jobs and wait until they have left the queue; return those it had."""
        jobs = left = self.states(ids)
        deadline, pause = time.monotonic() + CANCEL_TIMEOUT_SECONDS, 0.1
        if jobs:
            with suppress(ClusterError):  # one may just have ended; the queue is checked below
                self.cancel(jobs)
        while left:
            if time.monotonic() > deadline:
                raise ClusterError(f"these jobs are still in the queue: {', '.join(left)}")
            time.sleep(pause := min(1.5 * pause, 5))
            left = self.states(ids)
        return list(jobs)


def call(*command: str, harmless: str | None = None, **options: Any) -> str:
    """A command's output. It may fail if every line of its error output matches `harmless`."""
    # Its own session keeps Ctrl-C from ending it halfway through a submission.
    options |= {"timeout": COMMAND_TIMEOUT_SECONDS, "start_new_session": True}
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", **options)
    except FileNotFoundError:
        raise ClusterError(f"{command[0]} was not found; is this a login node?") from None
    except subprocess.TimeoutExpired:
        raise ClusterError(f"{command[0]} gave no answer in {COMMAND_TIMEOUT_SECONDS} s") from None
    errors = done.stderr.strip().splitlines()
    if done.returncode and not (harmless and all(re.search(harmless, line) for line in errors)):
        raise ClusterError(f"{command[0]} failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout


def job_id(output: str, pattern: str) -> str:
    """The last line that holds an id alone, since sites print banners and balances too."""
    if ids := re.findall(rf"^\s*({pattern})\s*$", output, re.MULTILINE):
        return ids[-1]
    raise ClusterError(f"the batch system answered with no job id: {output.strip()!r}")


def memory_request(size: int, mib_unit: str, gib_unit: str) -> str:
    """Bytes as whole MiB. dask-jobqueue rounds up to GiB, which can be more than a node has."""
    mib = math.ceil(size / 2**20)
    return f"{mib}{mib_unit}" if mib % 1024 else f"{mib // 1024}{gib_unit}"


def log_and_enter(log: str) -> list[str]:
    """Shell lines that send a script's output to `log` and enter this process's folder."""
    return [f"exec >>{shlex.quote(log)} 2>&1", f"cd {shlex.quote(str(Path.cwd()))}"]
