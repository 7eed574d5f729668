"""The commands of each batch system: submit a script, list a run's jobs, cancel them."""

import os
import re
import subprocess
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from shoalkit.cluster_configs.layout import pbs_slots
from shoalkit.errors import ClusterError

COMMAND_SECONDS = 120
CANCEL_SECONDS = 60


class System(Protocol):
    """Jobs are matched by the run's name, so an id that has been reused is never cancelled."""

    def submit(self, script: Path, slot: int) -> str: ...

    def states(self, ids: Collection[str]) -> dict[str, str]:
        """The state of each of the run's jobs that has not ended."""

    def cancel(self, ids: Collection[str]) -> None: ...


def _call(*command: str, cwd: Path | None = None, harmless: str | None = None) -> str:
    """A command's output. It may fail if every line of its complaint matches `harmless`."""
    try:
        # Its own session keeps Ctrl-C from ending it halfway through a submission.
        done = subprocess.run(
            command,
            cwd=cwd,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=COMMAND_SECONDS,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise ClusterError(f"{command[0]} was not found; is this a login node?") from None
    except subprocess.TimeoutExpired:
        raise ClusterError(f"{command[0]} gave no answer in {COMMAND_SECONDS} s") from None
    complaints = done.stderr.strip().splitlines()
    if done.returncode and not (harmless and all(re.search(harmless, c) for c in complaints)):
        raise ClusterError(f"{command[0]} failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout


def _job_id(output: str, pattern: str) -> str:
    """Sites print banners and balances too, so the id is the last line that is nothing else."""
    if ids := re.findall(rf"^\s*({pattern})\s*$", output, re.MULTILINE):
        return ids[-1]
    raise ClusterError(f"the batch system answered with no job id: {output.strip()!r}")


class Slurm:
    """An id is NUMBER, or NUMBER;CLUSTER where a site has several clusters."""

    def __init__(self, name: str) -> None:
        self.name = f"--name={name}"
        self.job_name = f"--job-name={name}"

    def submit(self, script: Path, slot: int) -> str:
        return _job_id(_call("sbatch", "--parsable", self.job_name, str(script)), r"\d+(?:;\S+)?")

    def states(self, ids: Collection[str]) -> dict[str, str]:
        cluster = self._cluster(ids)
        out = _call("squeue", "-h", "-a", "-o", "%i|%T|%r", "-t", "all", *self._ours(ids))
        jobs = [line.split("|", 2) for line in out.splitlines() if "|" in line]
        ended = r"BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF|PREEMPTED|TIMEOUT"
        return {
            f"{number};{cluster}".rstrip(";"): f"{state} ({reason})".removesuffix(" (None)")
            for number, state, reason in jobs
            if not re.match(ended, state)
        }

    def cancel(self, ids: Collection[str]) -> None:
        _call("scancel", *self._ours(ids))

    def _cluster(self, ids: Collection[str]) -> str:
        return next((job.partition(";")[2] for job in ids), "")

    def _ours(self, ids: Collection[str]) -> list[str]:
        cluster = self._cluster(ids)
        return [self.name, f"--user={os.getuid()}", *([f"--clusters={cluster}"] if cluster else [])]


class Pbs:
    ENDED = r"Unknown Job|has finished|invalid state"

    def __init__(self, name: str) -> None:
        self.name = name

    def submit(self, script: Path, slot: int) -> str:
        out = _call("qsub", "-N", self.name, script.name, cwd=script.parent)
        return _job_id(out, r"\d+(?:\.[\w.-]+)?")

    def states(self, ids: Collection[str]) -> dict[str, str]:
        out = _call("qstat", "-f", *ids, harmless=self.ENDED) if ids else ""
        by_number, found = {job.partition(".")[0]: job for job in ids}, {}
        for number, text in re.findall(r"(?s)Job Id:\s*(\d+)(.*?)(?=Job Id:|\Z)", out):
            job = dict(re.findall(r"(?m)^\s*(\w+) = (.*)$", text))
            if job.get("Job_Name") == self.name and job["job_state"] not in "CF":
                state = f"{job['job_state']} ({job.get('comment')})".removesuffix(" (None)")
                found[by_number[number]] = state
        return found

    def cancel(self, ids: Collection[str]) -> None:
        _call("qdel", *ids, harmless=self.ENDED)


class Allocation:
    """Job steps on the nodes of the job that we run in; slot i is node i."""

    def __init__(self, cores: int) -> None:
        self.cores = cores
        self.steps: dict[str, subprocess.Popen[bytes]] = {}

    def submit(self, script: Path, slot: int) -> str:
        if "SLURM_JOB_CPUS_PER_NODE" in os.environ:
            launch = ["srun", "--overlap", "--nodes=1", "--ntasks=1", f"--relative={slot}"]
            launch += [f"--cpus-per-task={self.cores}", "--cpu-bind=none"]
        else:
            slots = pbs_slots()
            launch = ["pbsdsh", "-n", str(slots.index(list(dict.fromkeys(slots))[slot])), "--"]
        try:
            with script.with_suffix(".log").open("ab") as log:
                step = subprocess.Popen(
                    [*launch, str(script)], stdin=subprocess.DEVNULL, stdout=log, stderr=log
                )
        except FileNotFoundError:
            raise ClusterError(f"{launch[0]} was not found") from None
        self.steps[str(step.pid)] = step
        return str(step.pid)

    def states(self, ids: Collection[str]) -> dict[str, str]:
        return {job: "RUNNING" for job, step in self.steps.items() if step.poll() is None}

    def cancel(self, ids: Collection[str]) -> None:
        for job in ids:
            self.steps[job].terminate()


def system_for(kind: str, name: str, cores: int = 1) -> System:
    if kind == "allocation":
        return Allocation(cores)
    return Slurm(name) if kind == "slurm" else Pbs(name)


def cancel_all(system: System, ids: Collection[str]) -> list[str]:
    """Cancel a run's jobs and wait until they have left the queue; return those it had."""
    jobs = left = system.states(ids)
    deadline, pause = time.monotonic() + CANCEL_SECONDS, 0.1
    if jobs:
        with suppress(ClusterError):  # one may just have ended; the queue has the last word
            system.cancel(jobs)
    while left:
        if time.monotonic() > deadline:
            raise ClusterError(f"these jobs are still in the queue: {', '.join(left)}")
        time.sleep(pause := min(1.5 * pause, 5))
        left = system.states(ids)
    return list(jobs)
