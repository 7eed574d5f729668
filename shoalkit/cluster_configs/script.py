"""The job script. dask-jobqueue lays it out but quotes nothing, so all text is quoted here."""

import math
import re
import shlex
import signal
import sys
from pathlib import Path
from typing import Any

import dask

from shoalkit.cluster_configs.layout import ONE_THREAD
from shoalkit.cluster_configs.runs import Run
from shoalkit.cluster_configs.settings import Site
from shoalkit.errors import InputError

# Importing dask-jobqueue turns Ctrl-C into a silent exit with status 0.
_on_interrupt = signal.getsignal(signal.SIGINT)
from dask_jobqueue import PBSCluster, SLURMCluster  # noqa: E402

signal.signal(signal.SIGINT, _on_interrupt)


def job_script(site: Site, run: Run, number: int, address: str) -> str:
    """The script of a run's job `number`, whose workers report to `address`."""
    log = str(run.log(number))
    config: dict[str, Any] = site.dask_config | {"distributed.worker.http.routes": []}
    exports = ONE_THREAD | {
        "DASK_" + key.upper().replace(".", "__").replace("-", "_"): str(value)
        for key, value in config.items()
    }
    prologue = [
        *(site["job-script-prologue"] or []),
        *(f"export {name}={shlex.quote(value)}" for name, value in exports.items()),
    ]
    directives, skip = site["job-extra-directives"] or [], site["job-directives-skip"] or []
    asked: dict[str, Any]
    if site.kind == "slurm":
        if "\\" in log:
            raise InputError(f"SLURM cannot write logs to a path with a backslash: {log}")
        directives = [f"-o {shlex.quote(log.replace('%', '%%'))}", *directives]
        asked = {"job_cpu": site["job-cpu"], "job_mem": site["job-mem"] or _size(site, "M", "G")}
    else:
        # PBS starts in the home folder, and hands over its own log only when the job has ended.
        prologue[:0] = [f"exec >>{shlex.quote(log)} 2>&1", f"cd {shlex.quote(str(Path.cwd()))}"]
        spec = "nodes=1:ppn={},mem={}" if site.kind == "torque" else "select=1:ncpus={}:mem={}"
        spec = site["resource-spec"] or spec.format(site["cores"], _size(site, "mb", "gb"))
        asked = {"resource_spec": spec}
        # Its directives have no dependable quoting.
        plain = shlex.quote(log) == log and ":" not in log
        directives = ["-j oe", f"-o {f'{log}.pbs' if plain else '/dev/null'}", *directives]
    python = site["python"] or sys.executable
    job = (SLURMCluster if site.kind == "slurm" else PBSCluster).job_cls(
        shlex.quote(address),
        name=run.worker_name(number),
        job_name=run.name,
        cores=site["cores"],
        memory=site["memory"],
        processes=site["processes"],
        queue=site["queue"] and shlex.quote(site["queue"]),
        account=site["account"] and shlex.quote(site["account"]),
        walltime=site["walltime"] and _clock(site["walltime"]),
        shebang=site["shebang"],
        python=shlex.quote(python) if Path(python).exists() else python,
        interface=site["interface"] and _word(site["interface"]),
        local_directory=site["local-directory"] and _word(site["local-directory"]),
        death_timeout=f"{site['death-timeout']:g}",
        worker_command="distributed.cli.dask_worker",
        worker_extra_args=_worker_arguments(site, run),
        job_script_prologue=prologue,
        job_extra_directives=directives,
        job_directives_skip=skip,
        config_name=_blank_section(),
        **asked,
    )
    if site.kind == "allocation":
        job.job_header = ""
    return job.job_script()


def _blank_section() -> str:
    """A section with nothing set, so that dask-jobqueue does not add unquoted settings."""
    keys = [*dask.config.get("jobqueue.slurm"), *dask.config.get("jobqueue.pbs")]
    dask.config.set({"jobqueue.shoalkit": dict.fromkeys(keys)})
    return "shoalkit"


def lifetime(walltime: int) -> tuple[int, int]:
    """Seconds into a job at which its workers retire, and the stagger (plus or minus)."""
    margin = min(max(15, walltime // 20), 300, walltime // 4)
    return walltime - margin - margin // 3, margin // 3


def _worker_arguments(site: Site, run: Run) -> list[str]:
    certificate, key = (shlex.quote(str(path)) for path in run.key_files)
    arguments = ["--protocol tls", f"--tls-ca-file {certificate} --tls-cert {certificate}"]
    arguments += [f"--tls-key {key}", "--no-dashboard --dashboard-address 127.0.0.1:0"]
    if site["walltime"]:
        # The worker's clock starts after the prologue; SECONDS is what that took.
        seconds, stagger = lifetime(site["walltime"])
        arguments.append(f"--lifetime $(({seconds} - SECONDS))s --lifetime-stagger {stagger}s")
    for item in site["worker-extra-args"] or []:
        try:
            arguments += map(_word, shlex.split(item) if item.startswith("-") else [item])
        except ValueError as error:
            raise InputError(f"worker-extra-args: {item!r}: {error}") from None
    return arguments


def _word(text: str) -> str:
    """One shell word, in which only a leading ~/ and variables such as $TMPDIR are expanded."""
    parts = re.split(r"(\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*\})", re.sub("^~/", "${HOME}/", text))
    return "".join(f'"{p}"' if i % 2 else shlex.quote(p) for i, p in enumerate(parts) if p) or "''"


def _size(site: Site, mib_unit: str, gib_unit: str) -> str:
    mib = math.ceil(site["memory"] / 2**20)
    return f"{mib}{mib_unit}" if mib % 1024 else f"{mib // 1024}{gib_unit}"


def _clock(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
