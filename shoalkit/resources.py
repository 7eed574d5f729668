"""The threads and memory that this process may use, and sizes and times as users write them."""

import os
import re
import resource
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, lru_cache, partial
from itertools import product
from pathlib import Path
from typing import Any

from shoalkit.errors import InputError

MAX_SECONDS = 1e10  # 300 years; dates and timeouts overflow not far beyond
LOGIN_NODE_THREADS = 8  # the default on a host that many users share


def on_login_node() -> bool:
    """Whether a batch system is present while this process is in none of its jobs."""
    in_job = "SLURM_JOB_ID" in os.environ or "PBS_JOBID" in os.environ
    return not in_job and any(shutil.which(command) for command in ("sbatch", "qsub"))


def thread_count(requested: int | None = None) -> int:
    """Resolve `n_jobs`: -1 is every CPU given, -2 all but one, and None all (8 on a login node)."""
    from dask.system import CPU_COUNT  # honours affinity and cgroup quotas

    if requested is None:
        if CPU_COUNT > LOGIN_NODE_THREADS and on_login_node():
            return LOGIN_NODE_THREADS
        return CPU_COUNT
    if requested == 0:
        raise InputError("the number of threads cannot be 0")
    return requested if requested > 0 else max(1, CPU_COUNT + 1 + requested)


def limit_threads(n_jobs: int | None) -> AbstractContextManager[None]:
    """Hold BLAS, Arrow, zarr and Dask's threaded scheduler to `n_jobs` threads.

    The limit applies to the whole process. Where blocks nest or overlap, the lowest one holds.
    """
    threads = thread_count(n_jobs)
    return nullcontext() if threads >= (os.cpu_count() or 1) else _limited(threads, _all_pools())


def single_threaded_blas() -> AbstractContextManager[None]:
    """Hold BLAS to one thread while our own threads, each of which may call it, are working."""
    return _limited(1, _native_pools(len(sys.modules)))


# A library's thread pool: a name, and functions that get and set its size.
_Pool = tuple[str, Callable[[], Any], Callable[[Any], Any]]
_limits: dict[str, list[Any]] = {}  # for each pool its own size, then the limits in force
_limits_lock = threading.Lock()


@contextmanager
def _limited(threads: int, pools: list[_Pool]) -> Iterator[None]:
    with _limits_lock:
        # A pool that the program has resized inside an outer limit is left as it is.
        pools = [p for p in pools if p[0] not in _limits or p[1]() == _lowest(_limits[p[0]])]
        for name, size, resize in pools:
            sizes = _limits[name] = [*(_limits.get(name) or [size()]), threads]
            resize(_lowest(sizes))
    try:
        yield
    finally:
        with _limits_lock:
            for name, _, resize in pools:
                sizes = _limits[name]
                del sizes[sizes.index(threads, 1)]
                resize(_lowest(sizes) if sizes[1:] else _limits.pop(name)[0])


def _lowest(sizes: list[Any]) -> int:
    return min(filter(None, sizes))


@lru_cache(maxsize=1)
def _native_pools(n_modules: int) -> list[_Pool]:
    """The BLAS pools. Finding them takes milliseconds, so `n_modules` keys a cache on imports."""
    from threadpoolctl import ThreadpoolController

    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [(lib.filepath, lib.get_num_threads, lib.set_num_threads) for lib in libraries]


def _all_pools() -> list[_Pool]:
    import dask
    import pyarrow  # loads NumPy's BLAS too

    def setting(config: Any, key: str) -> _Pool:
        return key, partial(config.get, key, None), lambda size: config.set({key: size})

    pools = [
        ("arrow", pyarrow.cpu_count, pyarrow.set_cpu_count),
        setting(dask.config, "num_workers"),
    ]
    if zarr := sys.modules.get("zarr"):  # how many chunks of one read are decoded at once
        pools.append(setting(zarr.config, "async.concurrency"))
    return pools + _native_pools(len(sys.modules))


def memory_bytes(requested: int | str | None = None) -> int:
    """Resolve a memory limit: bytes, a size such as "4GB", or None for what the job was given."""
    if requested is None:
        return _granted_memory()
    size = parse_size(requested) if isinstance(requested, str) else int(requested)
    if size <= 0:
        raise InputError(f"the memory limit must be above 0, not {requested!r}")
    return size


@cache
def _granted_memory() -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [physical, resource.getrlimit(resource.RLIMIT_RSS)[1], *cgroup_memory_limits()]
    return min(limit for limit in limits if limit > 0)


def cgroup_memory_limits(root: Path = Path("/")) -> Iterator[int]:
    """The limits of this process's cgroup and of all above it. Dask reads only the topmost."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers:  # version 2
                files = ["memory.max", "memory.high"]
            elif "memory" in controllers.split(","):
                files = ["memory.limit_in_bytes"]
            else:
                continue
            group = Path(name.lstrip("/"))
            for folder, file in product([group, *group.parents], files):
                with suppress(OSError, ValueError):  # absent, or "max"
                    yield int((root / "sys/fs/cgroup" / controllers / folder / file).read_text())


def parse_size(text: str) -> int:
    """Bytes in a size such as "16GB". A bare number is refused: sites disagree on its unit."""
    from dask.utils import parse_bytes

    if not text.strip()[-1:].isalpha():
        raise InputError(f"the memory size {text!r} has no unit; write it like '16GB'")
    try:
        return parse_bytes(text)
    except ValueError, OverflowError:
        raise InputError(f"{text!r} is not a memory size; write it like '16GB'") from None


def parse_seconds(text: str) -> float | None:
    """Seconds in a length of time such as "10min"; None if it is no such thing."""
    from dask.utils import parse_timedelta

    with suppress(ValueError, LookupError, OverflowError):
        if 0 < (seconds := parse_timedelta(re.sub("mins?$", "m", text))) < MAX_SECONDS:
            return seconds
    return None
