"""How the cores and memory of a job, a node or this machine are split among workers."""

from dataclasses import replace

from dask.utils import format_bytes

from shoalkit.cluster_configs.allocation import Allocation
from shoalkit.cluster_configs.settings import Site
from shoalkit.errors import InputError
from shoalkit.resources import memory_bytes, thread_count

# Both are judgements. Threads of one worker wait for its GIL between kernels, and each further
# worker costs memory and start-up time.
MAX_SINGLE_THREAD_WORKERS = 4
MAX_WORKER_THREADS = 8
MIN_WORKER_BYTES = 300_000_000  # about what a worker's libraries take

# Workers bring their own threads, whatever the login shell exports.
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}


def with_layout(site: Site) -> Site:
    """The site with its cores, memory, processes and jobs all decided."""
    cores, memory, jobs = site["cores"], site["memory"], site["jobs"]
    if site.kind == "allocation":
        nodes = Allocation.nodes()
        least = min(nodes, key=lambda node: node.cores)
        cores, memory = cores or least.cores, memory or least.memory
        jobs = len(nodes[:jobs])
    cores, memory = cores or thread_count(), memory or memory_bytes()
    divisors = [n for n in range(1, cores + 1) if cores % n == 0]
    processes = site["processes"]
    if processes is None:
        small = site.kind == "local" and cores <= MAX_SINGLE_THREAD_WORKERS
        threads = 1 if small else MAX_WORKER_THREADS
        affordable = [n for n in divisors if n == 1 or memory / n >= 2 * MIN_WORKER_BYTES]
        processes = next((n for n in affordable if cores / n <= threads), affordable[-1])
    if processes not in divisors:
        raise InputError(f"{cores} cores cannot be split evenly among {processes} processes")
    if memory / processes < MIN_WORKER_BYTES:
        raise InputError(
            f"memory: {format_bytes(memory // processes)} for each worker is too little; "
            f"one needs {MIN_WORKER_BYTES // 10**6}MB to start"
        )
    decided = {"cores": cores, "memory": memory, "processes": processes, "jobs": jobs}
    return replace(site, settings=site.settings | decided)
