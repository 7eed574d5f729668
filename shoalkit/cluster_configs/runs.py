"""What a run keeps on disk: its keys, its logs, and a record that outlives a kill -9."""

import json
import os
import secrets
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil
from distributed import Security

from shoalkit.cluster_configs.settings import LAUNCHERS, Site
from shoalkit.cluster_configs.systems.base import BatchSystem
from shoalkit.errors import ClusterError, InputError

# A run on another host is dead if its record is this old: 20 of its saves have been missed.
STALE_RECORD_SECONDS = 600


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "shoalkit"


def _folder(text: str) -> Path:
    return Path(os.path.expandvars(text)).expanduser().absolute()


def _started(pid: int) -> float | None:
    """Seconds from boot to the start of a live process, which tells it from a reused pid."""
    with suppress(psutil.NoSuchProcess):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return process.create_time() - psutil.boot_time()
    return None


@dataclass
class Run:
    """One use of `open_cluster` with jobs. The driver is the process that called it."""

    name: str  # of its jobs too
    kind: str
    keys: str
    logs: str
    host: str
    pid: int
    started: float
    jobs: list[str] = field(default_factory=list)

    @classmethod
    def plan(cls, site: Site, token: str | None = None) -> "Run":
        """Name a run and its folders; nothing is written yet."""
        name = f"{site['name']}-{token or secrets.token_hex(3)}"
        shared = _folder(site["shared-temp-directory"] or str(state_folder()))
        logs = _folder(site["log-directory"]) if site["log-directory"] else shared / f"{name}.logs"
        driver = socket.gethostname(), os.getpid(), _started(os.getpid()) or 0.0
        return cls(name, site.kind, str(shared / f"{name}.keys"), str(logs), *driver)

    @property
    def record(self) -> Path:
        return state_folder() / f"{self.name}.json"

    @property
    def key_files(self) -> tuple[Path, Path]:
        return Path(self.keys, "certificate.pem"), Path(self.keys, "key.pem")

    def worker_name(self, number: int) -> str:
        return f"{self.name}-{number}"

    def log(self, number: int) -> Path:
        return Path(self.logs, f"{self.worker_name(number)}.log")

    def create(self, security: Security) -> None:
        try:
            self.record.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.save()
            Path(self.logs).mkdir(0o700, parents=True, exist_ok=True)
            Path(self.keys).mkdir(0o700, parents=True)
            texts = security.tls_worker_cert, security.tls_worker_key
            for path, text in zip(self.key_files, texts, strict=True):
                path.touch(0o600)
                path.write_text(text)
        except OSError as error:
            raise InputError(
                f"cannot write {error.filename} ({error.strerror}); see shared-temp-directory, "
                "log-directory and XDG_STATE_HOME"
            ) from None

    def save(self) -> None:
        draft = self.record.with_suffix(".tmp")
        draft.write_text(json.dumps(asdict(self)))
        draft.replace(self.record)

    def end(self, system: BatchSystem) -> list[str]:
        """Remove the keys and cancel the jobs. The record stays if a job may be left."""
        shutil.rmtree(self.keys, ignore_errors=True)
        cancelled = system.cancel_and_wait(self.jobs)
        with suppress(OSError):
            self.record.unlink()
        return cancelled

    def killed(self) -> bool:
        if self.host != socket.gethostname():
            return time.time() - self.record.stat().st_mtime > STALE_RECORD_SECONDS
        started = _started(self.pid)
        return started is None or abs(started - self.started) > 2


def clean(kind: str | None = None, this_host: bool = False) -> Iterator[tuple[str, list[str]]]:
    """End the recorded runs whose driver is dead; yield each one's name and cancelled jobs."""
    failures = []
    for path in sorted(state_folder().glob("*.json")):
        try:
            run = Run(**json.loads(path.read_text()))
            elsewhere = this_host and run.host != socket.gethostname()
            if kind in (None, run.kind) and not elsewhere and run.killed():
                yield run.name, run.end(LAUNCHERS[run.kind](run.name))
        except FileNotFoundError:
            continue  # it has just ended
        except (ClusterError, KeyError, TypeError, ValueError) as error:
            failures.append(f"{path}: {error}")
    if failures:
        raise ClusterError("could not clean up after:\n" + "\n".join(failures))
