"""Where a command runs."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

from shoalkit.budget import Budget
from shoalkit.errors import InputError

if TYPE_CHECKING:
    from distributed import Client


CLUSTERS = "local, slurm, pbs, torque, allocation, a site file or a scheduler's address."


@dataclass(frozen=True)
class _Target:
    cluster: Annotated[str | None, f"Run on Dask: {CLUSTERS}"] = None


@dataclass(frozen=True)
class JobOptions:
    """What overrides a site's settings; None leaves one as it is."""

    threads: Annotated[int | None, "Threads to use; with a batch system, in each job."] = None
    memory: Annotated[str | None, "Memory, such as 16GB; with a batch system, of each job."] = None
    dashboard: Annotated[bool, "Serve the Dask dashboard on loopback."] = False
    jobs: Annotated[int | None, "Jobs to keep running."] = None
    cores: Annotated[int | None, "Cores of each job."] = None
    queue: Annotated[str | None, "Queue or partition."] = None
    account: Annotated[str | None, "Account to charge."] = None
    walltime: Annotated[str | None, "Each job's limit, HH:MM:SS; then it is replaced."] = None
    interface: Annotated[str | None, "Network interface, such as ib0."] = None
    prologue: Annotated[list[str] | None, "A job's first line, such as 'module load x'."] = None
    scratch: Annotated[str | None, "Node-local folder for workers, such as '$TMPDIR'."] = None
    log_dir: Annotated[str | None, "Folder for the jobs' logs."] = None
    wait: Annotated[str | None, "Give up after this long without a worker, such as 2h."] = None

    def on(self, cluster: str) -> ClusterOptions:
        return ClusterOptions(cluster, **asdict(self))


@dataclass(frozen=True)
class ClusterOptions(JobOptions, _Target):
    """The options that every computing command shares."""

    def given(self) -> dict[str, Any]:
        """The keyword arguments for `open_cluster`."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def budget(self) -> Budget:
        """This process's memory. With a batch system, --memory is that of each job instead."""
        return Budget(self.memory if self.cluster in (None, "local") else None)

    def open(self) -> AbstractContextManager[Client | None]:
        """Start the cluster and make its client the current one; None means threads."""
        if self.cluster is not None:
            from shoalkit.cluster_configs.start import open_cluster

            return open_cluster(**self.given())
        for name, value in self.given().items():
            if value and name not in ("threads", "memory"):
                raise InputError(f"--{name.replace('_', '-')} needs --cluster", setting=name)
        return nullcontext()
