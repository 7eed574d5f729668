"""PBS Pro and OpenPBS, and Torque, which has the same commands."""

import getpass
import os
import re
import shlex
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from shoalkit.cluster_configs.systems import base
from shoalkit.errors import ClusterError

ENDED = r"Unknown Job|has finished|invalid (for )?state"  # what qstat and qdel say of such a job
BRIEF_TIMEOUT_SECONDS = 15  # not tuned; for commands that we can repeat or do without


class Pbs(base.BatchSystem):
    sections: tuple[str, ...] = ("pbs",)
    job_class = "pbs.PBSJob"
    pending = r"[QHWT]\b"
    # A site that starts nodes on demand reports a total (T) of 0 until it has.
    never_starts = r"Q \(Can Never Run(?!.*T: 0\D)"
    force: tuple[str, ...] = ("-W", "force")
    resource_spec = "select=1:ncpus={}:mem={}"

    @classmethod
    def job_settings(cls, settings: dict[str, Any], log: str) -> dict[str, Any]:
        size = settings["cores"], base.memory_request(settings["memory"], "mb", "gb")
        plain = shlex.quote(log) == log and ":" not in log  # directives have no dependable quoting
        output = f"{log}.pbs" if plain else "/dev/null"
        return {
            "resource-spec": settings["resource-spec"] or cls.resource_spec.format(*size),
            "job-extra-directives": ["-j oe", f"-o {output}", "-r n"],  # we replace lost jobs
            # PBS starts in the home folder, and delivers its own log only when the job has ended.
            "job-script-prologue": base.log_and_enter(log),
        }

    def submit(self, script: Path, slot: int) -> str:
        output = base.call("qsub", "-N", self.name, script.name, cwd=script.parent)
        return base.job_id(output, r"\d+(?:\.[\w.-]+)?")

    def states(self, ids: Collection[str]) -> dict[str, str]:
        # qselect also finds a job whose id was never recorded; `ids` may be on other servers.
        named = base.call("qselect", "-N", self.name, "-u", getpass.getuser()).split()
        known = {job.partition(".")[0]: job for job in [*named, *ids] if job[0].isdigit()}
        return {
            known[number]: f"{job['job_state']} ({job.get('comment')})".removesuffix(" (None)")
            for number, job in _describe(*known.values()).items()
            if job.get("Job_Name") == self.name and job["job_state"] not in "CF"
        }

    def cancel(self, ids: Collection[str], force: bool = False) -> None:
        # qdel waits for each job's node, even a dead one.
        base.call(
            "qdel",
            *(self.force if force else ()),
            *ids,
            harmless=ENDED,
            timeout=BRIEF_TIMEOUT_SECONDS,
        )

    @staticmethod
    def node_sizes(queue: str | None) -> list[tuple[int, int]]:
        records = base.call("pbsnodes", "-a", timeout=BRIEF_TIMEOUT_SECONDS).split("\n\n")
        cores: Counter[str] = Counter()
        memory: Counter[str] = Counter()
        for text in records:  # a host may be split into several, one for each socket
            has = dict(re.findall(r"resources_available\.(\w+) = (\S+)", text))
            cores[has.get("host", "")] += int(has.get("ncpus", 0))
            memory[has.get("host", "")] += _bytes(has.get("mem", "0"))
        return [(count, memory[host]) for host, count in cores.items() if count]

    @staticmethod
    def nodes() -> list[base.Node]:
        if not (path := os.getenv("PBS_NODEFILE")):
            return []
        hosts = Path(path).read_text().split()  # a line for each MPI rank, as pbsdsh counts them
        cores, memory = _chunks(os.getenv("PBS_JOBID", ""))
        threads = int(os.getenv("NCPUS", 1))  # of one rank; this is `ompthreads`, not `ncpus`
        return [
            base.Node(
                cores[_short(host)] or ranks * threads,
                memory[_short(host)] or None,
                ["pbsdsh", "-n", str(hosts.index(host)), "--"],
            )
            for host, ranks in Counter(hosts).items()
        ]


class Torque(Pbs):
    sections = ("pbs", "torque")
    resource_spec = "nodes=1:ppn={},mem={}"
    force = ()  # only its administrators can


def _describe(*ids: str, **options: Any) -> dict[str, dict[str, str]]:
    """The attributes of those jobs that the server knows, by number."""
    output = base.call("qstat", "-f", *ids, harmless=ENDED, **options) if ids else ""
    output = output.replace("\n\t", "")  # long values are wrapped
    return {
        number: dict(re.findall(r"(?m)^\s*(\w+) = (.*)$", text))
        for number, text in re.findall(r"(?ms)^Job Id:\s*(\d+)(.*?)(?=^Job Id:|\Z)", output)
    }


def _chunks(job_id: str) -> tuple[Counter[str], Counter[str]]:
    """The cores and bytes that a job has on each host; empty where the server does not say."""
    cores: Counter[str] = Counter()
    memory: Counter[str] = Counter()
    with suppress(ClusterError):  # compute nodes may not be allowed to ask
        for job in _describe(job_id, timeout=BRIEF_TIMEOUT_SECONDS).values():
            # Such as a/0*4+b/0*2 and (a[0]:ncpus=2+a[1]:ncpus=2)+(b:ncpus=2:mem=1048576kb)
            hosts = re.findall(r"(?:^|\+)([^:/+]+)", job.get("exec_host", ""))
            chunks = re.findall(r"\((.*?)\)", job.get("exec_vnode", ""))
            for host, chunk in zip(map(_short, hosts), chunks, strict=False):
                cores[host] += sum(map(int, re.findall(r":ncpus=(\d+)", chunk)))
                memory[host] += sum(map(_bytes, re.findall(r":mem=(\w+)", chunk)))
    return cores, memory


def _short(host: str) -> str:
    return re.sub(r"\.[A-Za-z].*", "", host)


def _bytes(size: str) -> int:
    """Bytes in a size such as 64gb, whose units are powers of 1,024."""
    match = re.match(r"(\d+)([kmgtp]?)", size.lower())
    return int(match[1]) * 1024 ** " kmgtp".index(match[2] or " ") if match else 0
