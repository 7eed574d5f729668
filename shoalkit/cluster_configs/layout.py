"""How the cores and memory of a job, a node or this machine are split among workers."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from dask.utils import format_bytes

from shoalkit.cluster_configs.allocation import Allocation
from shoalkit.cluster_configs.settings import Site
from shoalkit.cluster_configs.systems import SYSTEMS
from shoalkit.errors import ClusterError, InputError
from shoalkit.resources import memory_bytes, thread_count

# Neither is tuned. Threads of one worker wait for its GIL between kernels, and each further
# worker costs memory and start-up time.
MAX_SINGLE_THREAD_WORKERS = 4
MAX_WORKER_THREADS = 8
MIN_WORKER_BYTES = 300_000_000  # about what a worker's libraries take


def within_nodes(site: Site) -> Site:
    """The site with our default cores and memory lowered to what the queue's nodes have."""
    system, free = SYSTEMS.get(site.kind), {"cores", "memory"} - site.chosen
    placed = site["job-extra-directives"] or site["resource-spec"] or site["processes"]
    if system and free and not placed and not system.target_clusters(site.settings):
        with suppress(ClusterError):  # submitting will say what is wrong
            cores, memory = max(system.node_sizes(site["queue"]), default=(0, 0))
            # A site that does not share out memory reports none, or 1 MiB.
            most = {"cores": cores, "memory": memory if memory >= MIN_WORKER_BYTES else 0}
            lowered = {key: min(site[key], most[key]) for key in free if most[key]}
            return replace(site, settings=site.settings | lowered)
    return site


def with_layout(site: Site) -> Site:
    """The site with its cores, memory, processes and jobs all decided."""
    if site.kind != "allocation":
        return replace(site, settings=site.settings | _split(site, site["cores"], site["memory"]))
    shares = []
    for node in Allocation.nodes()[: site["jobs"]]:
        memory = min(filter(None, [site["memory"], node.memory]), default=None)
        share = _split(site, min(site["cores"] or node.cores, node.cores), memory)
        if memory is None:  # Dask takes this share of what it finds on that node
            fraction = f"--memory-limit={1 / share['processes']:.4f}"
            share["worker-extra-args"] = [fraction, *(site["worker-extra-args"] or [])]
        shares.append(share)
    settings = site.settings | {"jobs": len(shares)}
    return replace(site, settings=settings | shares[0], shares=[settings | s for s in shares])


def _split(site: Site, cores: int | None, memory: int | None) -> dict[str, Any]:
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
    return {"cores": cores, "memory": memory, "processes": processes}
