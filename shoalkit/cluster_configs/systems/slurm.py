"""SLURM."""

import os
import re
import shlex
from collections.abc import Collection
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from shoalkit.cluster_configs.systems.base import BatchSystem, Node, call, job_id, memory_request
from shoalkit.errors import ClusterError, InputError

ENDED = r"BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF|PREEMPTED|TIMEOUT"
# Variables that would hide our jobs from squeue and scancel, or make them ask for confirmation.
QUERY_VARIABLES = ("SQUEUE_", "SCANCEL_", "SINFO_", "SLURM_CLUSTERS")
# Removed before submitting, as they make sbatch wait or submit an array, or split the log.
UNFIT_VARIABLES = ("SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_ERROR")


class Slurm(BatchSystem):
    """An id is NUMBER, or NUMBER;CLUSTER where a site has several clusters."""

    sections = ("slurm",)
    job_class = "slurm.SLURMJob"
    walltime_unit = 60
    passes_environment = True
    pending = "PENDING"
    # SLURM accepts a job that exceeds a queue's limits, and leaves it pending for ever. Limits per
    # user, account or group pass as other jobs end, and PartitionNodeLimit as nodes come back.
    never_starts = (
        r"PENDING \((Partition(Config|TimeLimit)|BadConstraints|Invalid|DependencyNeverSatisfied"
        r"|QOSMin|(QOS|Account)NotAllowed|MaxMemPerLimit|(QOS|Assoc)Max\w+Per(Job|Node))"
    )

    @staticmethod
    def job_settings(settings: dict[str, Any], log: str) -> dict[str, Any]:
        if "\\" in log:
            raise InputError(f"SLURM cannot write logs to a path with a backslash: {log}")
        return {
            # A job whose node fails is replaced at once; SLURM would hold it for two minutes.
            "job-extra-directives": [f"-o {shlex.quote(log.replace('%', '%%'))}", "--no-requeue"],
            "job-mem": settings["job-mem"] or memory_request(settings["memory"], "M", "G"),
        }

    def submit(self, script: Path, slot: int) -> str:
        env = {name: value for name, value in os.environ.items() if name not in UNFIT_VARIABLES}
        # Variables override a script's directives, and only the command line overrides them.
        overridden = any(name.startswith(("SBATCH_", "SLURM_CLUSTERS")) for name in env)
        options = _options(script.read_text().splitlines()) if overridden else []
        options += ["--parsable", f"--job-name={self.name}"]
        return job_id(call("sbatch", *options, str(script), env=env), r"\d+(?:;\S+)?")

    def states(self, ids: Collection[str]) -> dict[str, str]:
        found = {}
        for cluster in self._clusters(ids):
            output = self._ask("squeue", cluster, "-h", "-a", "-o", "%i|%T|%r", "-t", "all")
            for number, state, reason in re.findall(r"(?m)^\s*(\d\S*?)\|(.*?)\|(.*)", output):
                if not re.match(ENDED, state):
                    job = f"{number};{cluster}".rstrip(";")
                    found[job] = f"{state} ({reason})".removesuffix(" (None)")
        return found

    def cancel(self, ids: Collection[str], force: bool = False) -> None:
        for cluster in {_cluster(job) for job in ids}:
            numbers = [job.partition(";")[0] for job in ids if _cluster(job) == cluster]
            with suppress(ClusterError):  # the other clusters' jobs must still be cancelled
                self._ask("scancel", cluster, *numbers)

    def cancel_unseen(self, ids: Collection[str]) -> None:
        for cluster in self._clusters(ids):
            with suppress(ClusterError):
                self._ask("scancel", cluster)

    def _clusters(self, ids: Collection[str]) -> list[str]:
        """Where the run may have jobs; "" is this host's own cluster."""
        return sorted({*self.clusters, *map(_cluster, ids)}) or [""]

    def _ask(self, command: str, cluster: str, *arguments: str) -> str:
        where = [f"--clusters={cluster}"] if cluster else []
        return _query(command, f"--name={self.name}", f"--user={os.getuid()}", *where, *arguments)

    @staticmethod
    def environment_settings() -> dict[str, str]:
        found = {"account": os.getenv("SBATCH_ACCOUNT"), "queue": os.getenv("SBATCH_PARTITION")}
        if re.search("[1-9]", limit := os.getenv("SBATCH_TIMELIMIT", "")) and limit != "-1":
            found["walltime"] = limit  # the other values all mean no limit
        return {key: value for key, value in found.items() if value}

    @staticmethod
    def target_clusters(settings: dict[str, Any]) -> list[str]:
        directives = " ".join(settings["job-extra-directives"] or [])
        lists = [os.getenv("SBATCH_CLUSTERS") or os.getenv("SLURM_CLUSTERS", "")]
        lists += re.findall(r"""(?:^|\s)(?:-M|--clusters?[= ])\s*["']?([\w,.-]+)""", directives)
        return [name for name in lists[-1].split(",") if name not in ("", "all")]

    @staticmethod
    def controller() -> str:
        return "".join(re.findall(r"ClusterName\s*=\s*(\S+)", _query("scontrol", "show", "config")))

    @staticmethod
    def node_sizes(queue: str | None) -> list[tuple[int, int]]:
        rows = re.findall(r"(\S+) (\d+) (\d+)", _query("sinfo", "-h", "-a", "-e", "-o", "%P %c %m"))
        return [
            (int(cores), int(mib) * 2**20)
            for name, cores, mib in rows
            if (name.rstrip("*") in queue.split(",") if queue else name.endswith("*"))
        ]

    @staticmethod
    def nodes() -> list[Node]:
        # Such as 32(x2),16
        groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.getenv("SLURM_JOB_CPUS_PER_NODE", ""))
        cores = [int(count) for count, times in groups for _ in range(int(times or 1))]
        node, cpu = (int(os.getenv(f"SLURM_MEM_PER_{of}", 0)) * 2**20 for of in ("NODE", "CPU"))
        # Without --export, the steps of a job from `sbatch --export=NONE` have no PATH.
        srun = (
            "srun --overlap --nodes=1 --ntasks=1 --ntasks-per-node=1 --cpu-bind=none --export=ALL"
        )
        return [
            Node(n, node or cpu * n or None, [*srun.split(), f"-c{n}", f"--relative={index}"])
            for index, n in enumerate(cores)
        ]


def _cluster(job: str) -> str:
    return job.partition(";")[2]


def _query(*command: str) -> str:
    env = {key: value for key, value in os.environ.items() if not key.startswith(QUERY_VARIABLES)}
    return call(*command, env=env)


def _options(script: list[str]) -> list[str]:
    """The words of a script's directives, which end at its first command."""
    header = takewhile(lambda line: line.strip()[:1] in ("", "#"), script)
    lines = [line.removeprefix("#SBATCH") for line in header if line.startswith("#SBATCH")]
    try:
        return [word for line in lines for word in shlex.split(line, comments=True)]
    except ValueError as error:
        raise ClusterError(f"job-extra-directives: {error}") from None
