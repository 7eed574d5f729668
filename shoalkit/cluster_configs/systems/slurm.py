"""SLURM."""

import os
import re
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import Any

from shoalkit.cluster_configs.systems.base import BatchSystem, Node, call, job_id, memory_request
from shoalkit.errors import InputError

ENDED = r"BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF|PREEMPTED|TIMEOUT"


class Slurm(BatchSystem):
    """An id is NUMBER, or NUMBER;CLUSTER where a site has several clusters."""

    sections = ("slurm",)
    job_class = "slurm.SLURMJob"
    walltime_unit = 60
    pending = "PENDING"
    # SLURM accepts a job that exceeds a queue's limits, and leaves it pending for ever.
    never_starts = r"Partition(Config|TimeLimit|NodeLimit)|BadConstraints|Invalid|Max\w+PerJob"

    @staticmethod
    def job_settings(settings: dict[str, Any], log: str) -> dict[str, Any]:
        if "\\" in log:
            raise InputError(f"SLURM cannot write logs to a path with a backslash: {log}")
        return {
            "job-extra-directives": [f"-o {shlex.quote(log.replace('%', '%%'))}"],
            "job-mem": settings["job-mem"] or memory_request(settings["memory"], "M", "G"),
        }

    def submit(self, script: Path, slot: int) -> str:
        output = call("sbatch", "--parsable", f"--job-name={self.name}", str(script))
        return job_id(output, r"\d+(?:;\S+)?")

    def states(self, ids: Collection[str]) -> dict[str, str]:
        output = call("squeue", "-h", "-a", "-o", "%i|%T|%r", "-t", "all", *self._filters(ids))
        return {
            f"{number};{_cluster(ids)}".rstrip(";"): f"{state} ({reason})".removesuffix(" (None)")
            for number, state, reason in re.findall(r"(.*?)\|(.*?)\|(.*)", output)
            if not re.match(ENDED, state)
        }

    def cancel(self, ids: Collection[str]) -> None:
        call("scancel", *self._filters(ids))

    def _filters(self, ids: Collection[str]) -> list[str]:
        clusters = [f"--clusters={_cluster(ids)}"] if _cluster(ids) else []
        return [f"--name={self.name}", f"--user={os.getuid()}", *clusters]

    @staticmethod
    def nodes() -> list[Node]:
        # Such as 32(x2),16
        groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.getenv("SLURM_JOB_CPUS_PER_NODE", ""))
        cores = [int(count) for count, times in groups for _ in range(int(times or 1))]
        node, cpu = (int(os.getenv(f"SLURM_MEM_PER_{of}", 0)) * 2**20 for of in ("NODE", "CPU"))
        srun = "srun --overlap --nodes=1 --ntasks=1 --cpus-per-task={cores} --cpu-bind=none"
        return [
            Node(count, node or cpu * count or None, [*srun.split(), f"--relative={index}"])
            for index, count in enumerate(cores)
        ]


def _cluster(ids: Collection[str]) -> str:
    return next((job.partition(";")[2] for job in ids), "")
