"""What a run keeps on disk: its keys, its logs, and a record that outlives a kill -9."""

import json
import os
import re
import secrets
import shlex
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil
from distributed import Security

from shoalkit import tls
from shoalkit.cluster_configs import route
from shoalkit.cluster_configs.settings import LAUNCHERS, Site
from shoalkit.cluster_configs.systems.base import BatchSystem
from shoalkit.errors import ClusterError, InputError

# A run on another host is dead if its record is this old: 20 of its saves have been missed.
STALE_RECORD_SECONDS = 600
# Variables that describe one job, host, login or shell, and so are not passed on to workers.
LOCAL_VARIABLES = re.compile(
    r"(PBS|SLURMD?|SRUN|PMIX?|SSH)_.*|.*_VISIBLE_DEVICES|NCPUS|ENVIRONMENT|HOST(NAME)?|TMPDIR"
    r"|XDG_(RUNTIME|SESSION).*|KRB5CCNAME|DISPLAY|(OLD)?PWD|SHLVL|SECONDS|(BASH|SHELL)OPTS|E?UID|PPID|_"
)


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


def exported_environment() -> str:
    """Shell lines that give a job this process's variables, and functions such as `module`."""
    lines = []
    for name, value in os.environ.items():
        if function := re.fullmatch(r"BASH_FUNC_([\w.-]+)(%%|\(\))", name):
            definition = f"{function[1]} {value}\nexport -f {function[1]}"
            lines.append(f'[ -z "$BASH_VERSION" ] || eval {shlex.quote(definition)}')
        elif re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and not LOCAL_VARIABLES.fullmatch(name):
            lines.append(f"export {name}={shlex.quote(value)}")
    return "\n".join([*lines, ""])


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
    clusters: list[str] = field(default_factory=list)  # other ones that it may submit to
    controller: str = ""  # one home folder may serve several sites

    @classmethod
    def plan(cls, site: Site, token: str | None = None) -> Run:
        """Name a run and its folders; nothing is written yet."""
        name = f"{site['name']}-{token or secrets.token_hex(3)}"
        shared = _folder(site["shared-temp-directory"] or str(state_folder()))
        logs = _folder(site["log-directory"]) if site["log-directory"] else shared / f"{name}.logs"
        driver = socket.gethostname(), os.getpid(), _started(os.getpid()) or 0.0
        clusters = LAUNCHERS[site.kind].target_clusters(site.settings)
        return cls(name, site.kind, str(shared / f"{name}.keys"), str(logs), *driver, [], clusters)

    def system(self) -> BatchSystem:
        return LAUNCHERS[self.kind](self.name, self.clusters)

    @property
    def record(self) -> Path:
        return state_folder() / f"{self.name}.json"

    @property
    def key_files(self) -> tuple[Path, Path]:
        return Path(self.keys, "certificate.pem"), Path(self.keys, "key.pem")

    @property
    def route_script(self) -> Path:
        return Path(self.keys, "route.py")

    @property
    def tls_script(self) -> Path:
        return Path(self.keys, "shoalkit_tls.py")

    @property
    def environment(self) -> Path:
        """A private file, since `qsub -V` would show the variables to whoever runs qstat."""
        return Path(self.keys, "environment.sh")

    def worker_name(self, number: int) -> str:
        return f"{self.name}-{number}"

    def log(self, number: int) -> Path:
        return Path(self.logs, f"{self.worker_name(number)}.log")

    def create(self, security: Security) -> None:
        system = LAUNCHERS[self.kind]
        with suppress(ClusterError):
            self.controller = system.controller()
        try:
            self.record.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.save()
            Path(self.logs).mkdir(0o700, parents=True, exist_ok=True)
            Path(self.keys).mkdir(0o700, parents=True)
            texts = security.tls_worker_cert, security.tls_worker_key
            contents = dict(zip(self.key_files, texts, strict=True))
            contents[self.route_script] = Path(route.__file__).read_text()
            contents[self.tls_script] = Path(tls.__file__).read_text()
            if not system.passes_environment:
                contents[self.environment] = exported_environment()
            for path, text in contents.items():
                path.touch(0o600)
                path.write_bytes(os.fsencode(text))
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
            stale = time.time() - self.record.stat().st_mtime > STALE_RECORD_SECONDS
            # Only a host of the same site can see the run's jobs, and so cancel them.
            return stale and (not self.controller or self.controller == self.system().controller())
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
                yield run.name, run.end(run.system())
        except FileNotFoundError:
            continue  # it has just ended
        except (ClusterError, KeyError, TypeError, ValueError) as error:
            failures.append(f"{path}: {error}")
    if failures:
        raise ClusterError("could not clean up after:\n" + "\n".join(failures))
