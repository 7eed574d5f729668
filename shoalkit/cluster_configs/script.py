"""The job script. dask-jobqueue lays it out but quotes nothing, so all text is quoted here."""

import re
import shlex
import sys
from pathlib import Path
from typing import Any

import dask

from shoalkit.cluster_configs.jobqueue import render
from shoalkit.cluster_configs.processes import ONE_THREAD
from shoalkit.cluster_configs.runs import Run
from shoalkit.cluster_configs.settings import LAUNCHERS, Site
from shoalkit.errors import InputError


def job_script(site: Site, run: Run, number: int, *addresses: str) -> str:
    """The script of a run's job `number`, whose workers use the first address that works."""
    config: dict[str, Any] = site.dask_config | {"distributed.worker.http.routes": []}
    exports = ONE_THREAD | {
        "DASK_" + key.upper().replace(".", "__").replace("-", "_"): str(value)
        for key, value in config.items()
    }
    system, python = LAUNCHERS[site.kind], site["python"] or sys.executable
    own = system.job_settings(site.settings, str(run.log(number)))
    settings = site.settings | own
    python = shlex.quote(python) if Path(python).exists() else python
    find_route = shlex.join([str(run.route_script), *map(str, run.key_files), *addresses])
    settings["job-script-prologue"] = [
        *own.get("job-script-prologue", []),
        *([] if system.passes_environment else [f". {shlex.quote(str(run.environment))}"]),
        *(site["job-script-prologue"] or []),
        *(f"export {name}={shlex.quote(value)}" for name, value in exports.items()),
        f"scheduler=$({python} {find_route}) || exit",
    ]
    for key in ("job-extra-directives", "job-directives-skip"):
        settings[key] = own.get(key, []) + (site[key] or [])
    settings |= {
        **{key: site[key] and shlex.quote(site[key]) for key in ("queue", "account")},
        **{key: site[key] and _word(site[key]) for key in ("interface", "local-directory")},
        "name": run.name,
        "walltime": site["walltime"] and _clock(site["walltime"]),
        "python": python,
        "death-timeout": f"{site['death-timeout']:g}",
        "log-directory": None,
        "worker-command": "distributed.cli.dask_worker",
        "worker-extra-args": _worker_arguments(site, run),
    }
    return render(system.job_class, '"$scheduler"', run.worker_name(number), settings)


def lifetime(walltime: int) -> tuple[int, int]:
    """Seconds into a job at which its workers retire, and the stagger (plus or minus)."""
    # Time to hand data over: 5% of the walltime, from 15 s to 5 minutes, and at most a quarter.
    margin = min(max(15, walltime // 20), 300, walltime // 4)
    return walltime - margin - margin // 3, margin // 3


def _worker_arguments(site: Site, run: Run) -> list[str]:
    certificate, key = (shlex.quote(str(path)) for path in run.key_files)
    arguments = ["--protocol tls", f"--tls-ca-file {certificate} --tls-cert {certificate}"]
    arguments += [f"--tls-key {key}", "--no-dashboard --dashboard-address 127.0.0.1:0"]
    for option, process in {"--preload": "worker", "--preload-nanny": "nanny"}.items():
        # The option overrides Dask's setting, so the user's own modules are named too.
        setting = f"distributed.{process}.preload"
        own = site.dask_config.get(setting, dask.config.get(setting, None)) or []
        for module in [run.tls_script, *([own] if isinstance(own, str) else own)]:
            arguments.append(f"{option} {shlex.quote(str(module))}")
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


def _clock(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
