"""Locks that hold between machines, on file systems with or without `flock`.

`flock` ends with its process, but Cray DVS, and NFS and Lustre on some mounts, lack it or keep it
to one node. A lease is a file that its holder keeps touching, and works anywhere. One file system
can offer `flock` on some nodes only, so a lock is both.
"""

import errno
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, SoftFileLease

# 524 is the kernel's own ENOTSUPP, which DVS passes on to programs.
NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)
LEASE_SECONDS = 30.0  # filelock's default; a dead holder on this host is noticed at once
RENEWALS = 15  # of a lease in that time; a second run gives up as soon as it sees one


@contextmanager
def locked(folder: Path, wait: bool = True, shared: bool = True) -> Iterator[Callable[[], bool]]:
    """Hold the lock beside `folder`, or raise `filelock.Timeout`; yields a test that it is held.

    `wait` allows time to find out that a holder on another host is dead. Unless the folder is
    `shared` with runs that want the same one, `flock` alone is enough where it works.
    """
    path = folder.with_name(f"{folder.name}.lock")
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, 0, thread_local=False, fallback_to_soft=False))
        except OSError as error:
            if error.errno not in NO_FLOCK:
                raise
            shared = True
        stack.callback(_remove, path)
        if not shared:
            yield lambda: True
            return
        marker = path.with_suffix(".lease")
        lease = SoftFileLease(
            marker,
            lease_duration=LEASE_SECONDS,
            heartbeat_interval=LEASE_SECONDS / RENEWALS,
            thread_local=False,
        )
        found = _stamp(marker)
        with lease.acquire(
            timeout=2 * LEASE_SECONDS if wait else 0,
            cancel_check=lambda: _stamp(marker) not in (found, None),
        ):
            owner = marker.read_bytes()
            yield lambda: marker.exists() and marker.read_bytes() == owner


def _stamp(path: Path) -> int | None:
    with suppress(OSError), path.open("rb"):  # opening makes NFS ask its server
        return path.stat().st_mtime_ns
    return None


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
