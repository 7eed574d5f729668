"""How the cores and memory of a job, a node or this machine are split among workers."""

import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from dask.utils import format_bytes

from shoalkit.cluster_configs.settings import Site
from shoalkit.errors import InputError
from shoalkit.resources import memory_bytes, thread_count

SMALL_MACHINE = 4  # cores
MOST_THREADS = 8  # in one worker; more would queue for its GIL between kernels
LEAST_MEMORY = 300_000_000  # a worker's libraries alone take about this

# Workers bring their own threads, whatever the login shell exports.
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}


def with_layout(site: Site) -> Site:
    """The site with its cores, memory, processes and jobs all decided."""
    cores, memory, jobs = site["cores"], site["memory"], site["jobs"]
    if site.kind == "allocation":
        nodes, node_cores, node_memory = _allocation()
        cores, memory, jobs = cores or node_cores, memory or node_memory, min(jobs or nodes, nodes)
    cores, memory = cores or thread_count(), memory or memory_bytes()
    divisors = [n for n in range(1, cores + 1) if cores % n == 0]
    processes = site["processes"]
    if processes is None:
        threads = 1 if site.kind == "local" and cores <= SMALL_MACHINE else MOST_THREADS
        affordable = [n for n in divisors if n == 1 or memory / n >= 2 * LEAST_MEMORY]
        processes = next((n for n in affordable if cores / n <= threads), affordable[-1])
    if processes not in divisors:
        raise InputError(f"{cores} cores cannot be split evenly among {processes} processes")
    if memory / processes < LEAST_MEMORY:
        raise InputError(
            f"memory: {format_bytes(memory // processes)} for each worker is too little; "
            f"one needs {LEAST_MEMORY // 10**6}MB to start"
        )
    decided = {"cores": cores, "memory": memory, "processes": processes, "jobs": jobs}
    return replace(site, settings=site.settings | decided)


def pbs_slots() -> list[str]:
    """The host of each slot of this PBS job, in the order that pbsdsh counts them."""
    return Path(os.environ["PBS_NODEFILE"]).read_text().split()


def _allocation() -> tuple[int, int, int | None]:
    """The nodes of the job that we run in, and the cores and memory that each has at least."""
    env = os.environ
    if "SLURM_JOB_CPUS_PER_NODE" in env:  # such as 32(x2),16
        cores = min(map(int, re.findall(r"(?:^|,)(\d+)", env["SLURM_JOB_CPUS_PER_NODE"])))
        mib = int(env.get("SLURM_MEM_PER_NODE", 0)) or int(env.get("SLURM_MEM_PER_CPU", 0)) * cores
        return int(env["SLURM_JOB_NUM_NODES"]), cores, mib * 2**20 or None
    if "PBS_NODEFILE" in env:
        slots = Counter(pbs_slots())
        return len(slots), max(int(env.get("NCPUS", 1)), min(slots.values())), None
    raise InputError("the cluster 'allocation' works only inside a SLURM or PBS job")
