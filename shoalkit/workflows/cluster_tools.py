"""The jobs behind `shoalkit cluster script`, `check` and `clean`."""

import os
import platform
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from shoalkit.cluster_configs.runs import Run, clean
from shoalkit.cluster_configs.settings import Site, load_site
from shoalkit.cluster_configs.start import is_address, open_cluster, resolve
from shoalkit.errors import ClusterError, InputError
from shoalkit.waiting import gather
from shoalkit.workflows.cluster import ClusterOptions

# Their objects travel between driver and workers as pickles.
PACKAGES = ("shoalkit", "dask", "distributed", "numpy", "numba", "xarray", "zarr")


def _site(options: ClusterOptions) -> Site | None:
    """None for a scheduler that is already running."""
    given = options.given()
    return None if is_address(given["cluster"]) else resolve(**given)


def job_script(options: ClusterOptions) -> str:
    """The first job's script; a real run fills in RUN and the scheduler's address."""
    from shoalkit.cluster_configs import script

    site = _site(options)
    if site is None or site.kind == "local":
        raise InputError(f"the cluster {options.cluster!r} submits no jobs, so it has no script")
    return script.job_script(site, Run.plan(site, "RUN"), 1, "tls://SCHEDULER:PORT")


def check_cluster(options: ClusterOptions, paths: list[Path]) -> Iterator[str]:
    """Yield a line for each check that passes, then raise ClusterError if any did not."""
    paths = [path.absolute() for path in paths]
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist")
    given = options.given()
    if site := _site(options):
        one = {"cores": 1, "processes": 1} if site.kind == "local" else {"jobs": 1}
        given |= one
    started, faults = time.monotonic(), []
    with open_cluster(**given) as client:
        [host] = gather(client, [client.submit(platform.node, pure=False)])
        yield f"ok: a worker on {host} ran a task after {time.monotonic() - started:.1f} s"
        # Only functions of the standard library, since shoalkit may be what is missing.
        probes = [("Python", platform.python_version, ())]
        probes += [(name, version, (name,)) for name in PACKAGES]  # type: ignore[misc]
        for name, probe, arguments in probes:
            ours, answers = probe(*arguments), client.run(probe, *arguments, on_error="return")
            theirs = {text if isinstance(text, str) else "missing" for text in answers.values()}
            if theirs == {ours}:
                yield f"ok: {name} {ours}"
            else:
                faults.append(f"{name} is {ours} here but {', '.join(sorted(theirs))} on workers")
        for path in paths:
            if all(client.run(os.access, str(path), os.R_OK).values()):
                yield f"ok: workers can read {path}"
            else:
                faults.append(f"workers cannot read {path}; use a shared file system")
    if faults:
        raise ClusterError("\n".join(faults))


def clean_up(config: str | None) -> Iterator[str]:
    for name, jobs in clean(config and load_site(config).kind):
        yield f"{name}: removed its keys; cancelled jobs: {', '.join(jobs) or 'none were left'}"
