"""Start a Dask cluster that only its owner can use, and leave nothing behind."""

import getpass
import logging
import os
import re
import shutil
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import dask
from distributed import Client, LocalCluster, Scheduler, Security, SpecCluster

from shoalkit.cluster_configs import processes, route
from shoalkit.cluster_configs.jobqueue import job_class
from shoalkit.cluster_configs.layout import with_layout, within_nodes
from shoalkit.cluster_configs.network import http_routes, scheduler_options
from shoalkit.cluster_configs.runs import Run, clean
from shoalkit.cluster_configs.script import job_script
from shoalkit.cluster_configs.settings import Site, load_site
from shoalkit.cluster_configs.supervisor import BLOCKED_ADVICE, JobSupervisor
from shoalkit.errors import ClusterError, InputError
from shoalkit.progress import stage
from shoalkit.resources import thread_count
from shoalkit.tls import contain_tls_errors
from shoalkit.waiting import WaitPolicy, set_wait_policy, wait_for

# Sampling that only the dashboard shows, and that takes the GIL from the workers' threads.
WITHOUT_DASHBOARD = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "500ms",
}
WORKER_EXIT_SECONDS = 1.0  # a guess at the time that workers need to remove their scratch files
UNINTERRUPTED = dict.fromkeys([signal.SIGINT, signal.SIGTERM, signal.SIGHUP], signal.SIG_IGN)


@contextmanager
def open_cluster(
    cluster: str | Path = "local", *, dashboard: bool = False, **options: Any
) -> Iterator[Client]:
    """Start a Dask cluster, and on leaving stop all that was started.

    Estimators that are given lazy data inside the ``with`` block run on the cluster's workers.

    Parameters
    ----------
    cluster : str or path-like, default="local"
        "local", "slurm", "pbs", "torque", "allocation", a site file, or the address or scheduler
        file of a running scheduler.
    dashboard : bool, default=False
        Serve the Dask dashboard on loopback, and print its link.
    **options
        Settings that override the site's: `threads`, `memory`, `jobs`, `cores`, `queue`,
        `account`, `walltime`, `interface`, `prologue`, `scratch`, `log_dir`, `wait`, or any other
        key of a site file, with ``_`` for ``-``.

    Yields
    ------
    client : distributed.Client
        The current client, as soon as one worker runs. Later workers join in.

    Raises
    ------
    InputError
        If a setting is unknown or wrong.
    ClusterError
        If the batch system refuses the jobs, or no worker starts within `wait`.

    Notes
    -----
    Site files use the configuration format of Dask-Jobqueue: https://jobqueue.dask.org

    Examples
    --------
    >>> import shoalkit
    >>> with shoalkit.open_cluster("local", threads=1) as client:
    ...     client.submit(sum, [1, 2, 3]).result()
    6
    """
    contain_tls_errors()
    with _exit_on_signals(), ExitStack() as stack:
        if is_address(cluster):
            client = _attach(stack, str(cluster), dashboard=dashboard or None, **options)
        else:
            site = with_layout(within_nodes(_requested(cluster, dashboard=dashboard, **options)))
            stack.enter_context(dask.config.set(site.dask_config))
            client = (_local if site.kind == "local" else _jobs)(stack, site, dashboard)
        yield client


def is_address(cluster: str | Path) -> bool:
    return bool(re.fullmatch(r"\w+://.+|[\w.-]+:\d+|.+\.json", str(cluster)))


def resolve(cluster: str | Path, **options: Any) -> Site:
    """The complete settings that `open_cluster` would use, without asking the queue."""
    return with_layout(_requested(cluster, **options))


def _requested(
    cluster: str | Path, threads: int | None = None, dashboard: bool = False, **options: Any
) -> Site:
    if threads is not None and options.get("cores") is None:
        options["cores"] = thread_count(threads)
    if isinstance(options.get("memory"), int):  # bytes, as everywhere in the Python API
        options["memory"] = f"{options['memory']}B"
    site = load_site(cluster, **options)
    stock = dask.config.merge(*dask.config.defaults)
    for key, value in {} if dashboard else WITHOUT_DASHBOARD.items():
        if dask.config.get(key) == dask.config.get(key, config=stock):
            site.dask_config.setdefault(key, value)
    return site


def _attach(stack: ExitStack, address: str, **options: Any) -> Client:
    """Connect with the user's own Dask settings, TLS included, and change none of them."""
    for name, value in options.items():
        if value is not None and name not in ("threads", "memory", "wait"):
            raise InputError(f"{name!r} does not apply to a scheduler that is already running")
    seconds = options.get("wait") and load_site("local", wait=options["wait"])["wait"]
    if address.endswith(".json") and not Path(address).is_file():
        raise InputError(f"the scheduler file {address} does not exist")
    try:
        where = {"scheduler_file" if address.endswith(".json") else "address": address}
        client = stack.enter_context(Client(**where))
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise ClusterError(
            f"cannot connect to the scheduler at {address}: {error}. "
            "For tls://, name your certificates in Dask's distributed.comm.tls settings."
        ) from None
    if seconds:
        set_wait_policy(client, WaitPolicy(seconds))
    return client


def _local(stack: ExitStack, site: Site, dashboard: bool) -> Client:
    options = scheduler_options(site, dashboard)
    # Dask would write off a worker that takes over 15 s to restart, and never replace it.
    config = {"distributed.deploy.lost-worker-timeout": "1000 days"}
    if dask.config.get("distributed.worker.multiprocessing-method") == "spawn":
        config["distributed.worker.multiprocessing-method"] = processes.start_method()
    stack.enter_context(dask.config.set(config))
    share = site["memory"] // site["cores"]
    set_up = f"import {processes.__name__} as module; module.set_up_worker({share})"
    with http_routes(dashboard), processes.worker_environment():
        cluster = LocalCluster(
            n_workers=site["processes"],
            threads_per_worker=site["cores"] // site["processes"],
            memory_limit=site["memory"] // site["processes"],
            local_directory=site["local-directory"] and os.path.expandvars(site["local-directory"]),
            security=True,
            silence_logs=logging.ERROR,
            scheduler_kwargs=options,
            preload=[*dask.config.get("distributed.worker.preload"), "shoalkit.tls", set_up],
            # Also for workers that are added or restarted later.
            config=dask.config.merge(dask.config.config),
        )
    client = _connect(stack, cluster, dashboard)
    advice = "The workers on this machine stopped or paused; they may be short of memory."
    set_wait_policy(client, WaitPolicy(site["wait"], explain=lambda: advice))
    return client


def _jobs(stack: ExitStack, site: Site, dashboard: bool) -> Client:
    run, security = Run.plan(site), Security.temporary()
    job_script(site, run, 1, "")  # refuse what cannot be written before anything starts
    options = scheduler_options(site, dashboard) | {"security": security, "protocol": "tls"}
    system, served = run.system(), False
    if (command := job_class(system.job_class).submit_command) and not shutil.which(command):
        raise ClusterError(f"{command} was not found; is this a login node of a {site.kind} site?")
    with suppress(ClusterError):  # `cluster clean` reports these
        list(clean(site.kind, this_host=True))

    @stack.push
    def end(failure: type[BaseException] | None, *_: Any) -> None:
        with _signals(UNINTERRUPTED):
            # The scheduler has told its workers to stop; let them remove their scratch files.
            time.sleep(WORKER_EXIT_SECONDS if served else 0)
            try:
                run.end(system)
            except ClusterError as error:  # a finished fit must keep its result
                warnings.warn(f"{error}; run `shoalkit cluster clean` later", stacklevel=1)
            if not site["log-directory"] and not (failure is ClusterError and run.jobs):
                shutil.rmtree(run.logs, ignore_errors=True)

    run.create(security)
    try:
        with http_routes(dashboard):
            spec = {"cls": Scheduler, "options": options}
            cluster = SpecCluster(scheduler=spec, security=security, silence_logs=logging.CRITICAL)
    except RuntimeError as error:
        raise ClusterError(str(error)) from None
    client = _connect(stack, cluster, dashboard)

    def workers() -> list[str]:
        return [facts["name"] for facts in list(cluster.scheduler_info["workers"].values())]

    addresses = [listener.contact_address for listener in cluster.scheduler.listeners]
    if contact := options.get("contact_address"):
        addresses = [contact]
    jobs = JobSupervisor(site, run, system, addresses, workers)
    stack.callback(_signals(UNINTERRUPTED)(jobs.stop))
    jobs.start()
    set_wait_policy(client, WaitPolicy(site["wait"], lambda: not jobs.is_alive(), jobs.explain))
    with stage("Waiting for a worker") as report:
        wait_for(client, [client.submit(int, pure=False)], lambda: report(0, jobs.summary()))
        report(0, f"jobs {run.name}")
    served = True
    _check_way_back(run, cluster.scheduler_info["workers"])
    return client


def _check_way_back(run: Run, workers: dict[str, Any]) -> None:
    """Check that this host can connect to a worker. A firewall may allow only the reverse."""
    for address in list(workers)[:1]:
        reason = route.failure(address, *map(str, run.key_files))
        if reason and not _leaves(address, workers):
            raise ClusterError(f"cannot reach the worker {address}: {reason}\n{BLOCKED_ADVICE}")


def _leaves(address: str, workers: dict[str, Any]) -> bool:
    """Whether a worker that did not answer has left the cluster a moment later."""
    time.sleep(2 * WORKER_EXIT_SECONDS)
    return address not in workers


def _connect(stack: ExitStack, cluster: SpecCluster, dashboard: bool) -> Client:
    stack.enter_context(cluster)
    # The runtime talks to one actor on each worker, which need not go through the scheduler.
    client = stack.enter_context(Client(cluster, direct_to_workers=True))
    if dashboard:
        port, host = cluster.scheduler_info["services"]["dashboard"], socket.gethostname()
        print(
            f"Dashboard: http://127.0.0.1:{port}/status\n"
            f"From your own machine: ssh -N -L {port}:127.0.0.1:{port} {getpass.getuser()}@{host}\n"
            f"Other users of {host} can view it too.",
            file=sys.stderr,
        )
    return client


@contextmanager
def _signals(handlers: dict[signal.Signals, Any]) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def _exit_on_signals() -> AbstractContextManager[None]:
    """Let SIGTERM and a lost terminal unwind like Ctrl-C, unless the caller handles them."""
    fatal = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) == signal.SIG_DFL]
    return _signals(dict.fromkeys(fatal, lambda number, _: sys.exit(128 + number)))
