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
# These are not tuned. A controller that restarts or fails over can answer with an empty list.
CONFIRMING_REPLIES = 2  # in a row, before a job that is not listed counts as ended
RETRY_SECONDS = 5  # between requests to cancel the same job
MAX_FAILED_REPLIES = 5  # while cancelling; then the run's record is left for `cluster clean`


class Node(NamedTuple):
    """One node's part of the job that this process runs in."""

    cores: int
    memory: int | None  # bytes, if the batch system tells
    launcher: list[str]  # the start of a command that runs a program there


class BatchSystem(ABC):
    """The jobs of one run. They are matched by its name, so a reused id is never cancelled."""

    sections: tuple[str, ...]  # of `jobqueue` settings; each overrides the one before
    job_class: str  # in dask-jobqueue, as MODULE.CLASS
    walltime_unit = 1  # seconds that a walltime of "1" stands for
    passes_environment = False  # whether a job starts with the variables of whoever submits it
    # Patterns for the states of a job that waits its turn, and of one that the queue cannot run.
    pending = never_starts = "(?!)"

    def __init__(self, name: str, clusters: Collection[str] = ()) -> None:
        self.name, self.clusters = name, clusters

    @staticmethod
    @abstractmethod
    def job_settings(settings: dict[str, Any], log: str) -> dict[str, Any]:
        """What to change in the job class's settings, for a job that writes to `log`."""

    @abstractmethod
    def submit(self, script: Path, slot: int) -> str:
        """Submit the script as the run's job number `slot`, or its replacement; return the id."""

    @abstractmethod
    def states(self, ids: Collection[str]) -> dict[str, str]:
        """The state of each of the run's jobs that has not ended, also of those not in `ids`."""

    @abstractmethod
    def cancel(self, ids: Collection[str], force: bool = False) -> None:
        """Ask for these jobs to end; with `force`, even if their node does not answer."""

    def cancel_unseen(self, ids: Collection[str]) -> None:  # noqa: B027
        """Cancel the run's jobs while they cannot be listed, if that can harm no other job."""

    @staticmethod
    def environment_settings() -> dict[str, str]:
        """The settings that the system's own environment variables make."""
        return {}

    @staticmethod
    def target_clusters(settings: dict[str, Any]) -> list[str]:
        """The other clusters that these settings may send jobs to."""
        return []

    @staticmethod
    def controller() -> str:
        """A name for the batch system that this host talks to, if job ids do not tell."""
        return ""

    @staticmethod
    def node_sizes(queue: str | None) -> list[tuple[int, int]]:
        """The cores and bytes of memory of each kind of node that a job could get."""
        return []

    @staticmethod
    def nodes() -> list[Node]:
        """The nodes of the job that this process runs in; none outside a job of this system."""
        return []

    def cancel_and_wait(self, ids: Collection[str]) -> list[str]:
        """Cancel the run's jobs and wait until they have left the queue; return those it had."""
        jobs: dict[str, str] = {}
        started, pause, empty, failed, cancelled = time.monotonic(), 0.2, 0, 0, -math.inf
        while True:
            try:
                left = self.states([*ids, *jobs])
            except ClusterError:
                with suppress(ClusterError):
                    self.cancel_unseen(ids)
                empty, failed = 0, failed + 1
                if failed == MAX_FAILED_REPLIES:
                    raise
            else:
                empty = 0 if left else empty + 1
                if empty == CONFIRMING_REPLIES:
                    return list(jobs)
                if left and time.monotonic() - started > CANCEL_TIMEOUT_SECONDS:
                    raise ClusterError(f"these jobs are still in the queue: {', '.join(left)}")
                if left.keys() - jobs.keys() or (
                    left and time.monotonic() > cancelled + RETRY_SECONDS
                ):
                    with suppress(ClusterError):  # one may just have ended; the next reply tells
                        # Pending jobs first: only they would not end by themselves.
                        order = sorted(left, key=lambda job: not re.match(self.pending, left[job]))
                        self.cancel(order, force=left.keys() <= jobs.keys())
                    jobs, cancelled = jobs | left, time.monotonic()
            time.sleep(0.3 if empty else (pause := min(1.5 * pause, 3)))


def call(*command: str, harmless: str | None = None, **options: Any) -> str:
    """A command's output. It may fail with error lines that all match `harmless`."""
    # Its own session keeps Ctrl-C from ending it halfway through a submission.
    options = {"timeout": COMMAND_TIMEOUT_SECONDS, "start_new_session": True, **options}
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", **options
        )
    except FileNotFoundError:
        raise ClusterError(f"{command[0]} was not found; is this a login node?") from None
    except OSError as error:
        raise ClusterError(f"{command[0]} could not be run: {error}") from None
    except subprocess.TimeoutExpired as error:
        raise ClusterError(f"{command[0]} gave no answer in {error.timeout:.0f} s") from None
    errors = done.stderr.strip().splitlines()
    excused = harmless and errors and all(re.search(harmless, line) for line in errors)
    if done.returncode < 0 or (done.returncode and not excused):
        reason = (done.stderr or done.stdout).strip() or f"exit code {done.returncode}"
        raise ClusterError(f"{command[0]} failed: {reason}")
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
