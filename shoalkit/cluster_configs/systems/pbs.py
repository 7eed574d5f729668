"""PBS Pro and OpenPBS, and Torque, which has the same commands."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

from shoalkit.cluster_configs.systems import base

ENDED = r"Unknown Job|has finished|invalid state"  # what qstat and qdel say of such a job


class Pbs(base.BatchSystem):
    sections: tuple[str, ...] = ("pbs",)
    job_class = "pbs.PBSJob"
    pending = "[QHW]"
    resource_spec = "select=1:ncpus={}:mem={}"

    @classmethod
    def job_settings(cls, settings: dict[str, Any], log: str) -> dict[str, Any]:
        size = settings["cores"], base.memory_request(settings["memory"], "mb", "gb")
        plain = shlex.quote(log) == log and ":" not in log  # directives have no dependable quoting
        return {
            "resource-spec": settings["resource-spec"] or cls.resource_spec.format(*size),
            "job-extra-directives": ["-j oe", f"-o {f'{log}.pbs' if plain else '/dev/null'}"],
            # PBS starts in the home folder, and delivers its own log only when the job has ended.
            "job-script-prologue": base.log_and_enter(log),
        }

    def submit(self, script: Path, slot: int) -> str:
        output = base.call("qsub", "-N", self.name, script.name, cwd=script.parent)
        return base.job_id(output, r"\d+(?:\.[\w.-]+)?")

    def states(self, ids: Collection[str]) -> dict[str, str]:
        output = base.call("qstat", "-f", *ids, harmless=ENDED) if ids else ""
        by_number, found = {job.partition(".")[0]: job for job in ids}, {}
        for number, text in re.findall(r"(?s)Job Id:\s*(\d+)(.*?)(?=Job Id:|\Z)", output):
            job = dict(re.findall(r"(?m)^\s*(\w+) = (.*)$", text))
            if job.get("Job_Name") == self.name and job["job_state"] not in "CF":
                state = f"{job['job_state']} ({job.get('comment')})".removesuffix(" (None)")
                found[by_number[number]] = state
        return found

    def cancel(self, ids: Collection[str]) -> None:
        base.call("qdel", *ids, harmless=ENDED)

    @staticmethod
    def nodes() -> list[base.Node]:
        path = os.getenv("PBS_NODEFILE")
        hosts = Path(path).read_text().split() if path else []  # pbsdsh counts these lines
        cores = int(os.getenv("NCPUS", 1))
        return [
            base.Node(max(cores, lines), None, ["pbsdsh", "-n", str(hosts.index(host)), "--"])
            for host, lines in Counter(hosts).items()
        ]


class Torque(Pbs):
    sections = ("pbs", "torque")
    resource_spec = "nodes=1:ppn={},mem={}"
