"""How many threads and how much memory this process may use."""

import os
import shutil

from shoalkit.errors import InputError

LOGIN_NODE_THREADS = 8  # the default on a host that many users share


def on_login_node() -> bool:
    """Whether a batch system is present while this process is in none of its jobs."""
    in_job = "SLURM_JOB_ID" in os.environ or "PBS_JOBID" in os.environ
    return not in_job and any(shutil.which(command) for command in ("sbatch", "qsub"))


def thread_count(requested: int | None = None) -> int:
    """Resolve `n_jobs`: None is the polite default, -1 every CPU given, -2 all but one."""
    from dask.system import CPU_COUNT  # honours affinity and cgroup quotas

    if requested is None:
        if CPU_COUNT > LOGIN_NODE_THREADS and on_login_node():
            return LOGIN_NODE_THREADS
        return CPU_COUNT
    if requested == 0:
        raise InputError("the number of threads cannot be 0")
    return requested if requested > 0 else max(1, CPU_COUNT + 1 + requested)


def memory_bytes(requested: int | str | None = None) -> int:
    """Resolve a memory limit: bytes, a size such as "4GB", or None for what the job was given."""
    if requested is None:
        from distributed.system import MEMORY_LIMIT  # honours cgroups and rlimits

        return MEMORY_LIMIT
    size = parse_size(requested) if isinstance(requested, str) else int(requested)
    if size <= 0:
        raise InputError(f"the memory limit must be above 0, not {requested!r}")
    return size


def parse_size(text: str) -> int:
    """Bytes in a size such as "16GB". A bare number is refused: sites disagree on its unit."""
    from dask.utils import parse_bytes

    if not text.strip()[-1:].isalpha():
        raise InputError(f"the memory size {text!r} has no unit; write it like '16GB'")
    try:
        return parse_bytes(text)
    except ValueError:
        raise InputError(f"{text!r} is not a memory size; write it like '16GB'") from None
