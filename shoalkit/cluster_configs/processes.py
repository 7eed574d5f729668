"""Starting worker processes on this machine. It loads no library, so it can run first."""

import ctypes
import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# Workers bring their own threads, whatever the login shell exports.
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}
# What most commands' workers import. Anything else is loaded when a task needs it.
PRELOADED = [
    "distributed",
    "dask.array",
    "zarr",
    "xarray",
    "shoalkit.runtime.dask.worker",
    "shoalkit.clustering.base.first_pass",
    "shoalkit.clustering.kmeans.passes",
]
# Dask makes glibc return all freed memory at once, and faulting it in again took a quarter of the
# workers' time in a fit of 5,000,000 rows. Left alone, glibc keeps up to 64 MiB for each thread.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h
GLIBC_KEPT_BYTES = 2**26
MAX_KEPT_SHARE = 0.05  # of a worker's memory; Dask pauses it at 20% above what blocks may fill

_start_method = "spawn"


def start_method() -> str:
    """The `multiprocessing` method for new workers."""
    return _start_method


def prepare_workers() -> None:
    """Load the workers' libraries in a fork server, while this process loads its own.

    Workers then start at once, as copies of it. The server lasts as long as this process and keeps
    today's environment, so this suits a command and not a library call.
    """
    global _start_method
    from multiprocessing import forkserver

    if sys.platform != "linux":  # elsewhere, system libraries do not survive a fork
        return
    forkserver.set_forkserver_preload(PRELOADED)
    # Without these, the server would import from the current folder first.
    path = {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    trim = {"MALLOC_TRIM_THRESHOLD_": os.getenv("MALLOC_TRIM_THRESHOLD_", "65536")}  # as Dask sets
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server inherits this
    with worker_environment(**path, **trim), suppress(OSError):  # TMPDIR may not take a socket
        forkserver.ensure_running()
        _start_method = "forkserver"
    signal.signal(signal.SIGINT, on_interrupt)


def set_up_worker(bytes_per_thread: int) -> None:
    """Run in each new worker, before its first task."""
    # Jupyter interrupts the kernel's whole process group, which would end the workers too.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.freeze()  # the libraries' objects need not be searched for garbage
    if MAX_KEPT_SHARE * bytes_per_thread >= GLIBC_KEPT_BYTES:
        with suppress(AttributeError):  # another C library
            ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, GLIBC_KEPT_BYTES)
            ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, GLIBC_KEPT_BYTES // 2)


@contextmanager
def worker_environment(**variables: str) -> Iterator[None]:
    """Cap the workers' libraries at one thread, and undo what Dask exports to start them."""
    before = os.environ.copy()
    os.environ.update(ONE_THREAD | variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
