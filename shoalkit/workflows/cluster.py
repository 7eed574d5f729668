"""Where a command runs."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from shoalkit.errors import InputError

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class ClusterOptions:
    """The options that every computing command shares; None leaves a setting as it is."""

    cluster: str | None = None
    threads: int | None = None
    memory: str | None = None
    dashboard: bool = False
    jobs: int | None = None
    cores: int | None = None
    queue: str | None = None
    account: str | None = None
    walltime: str | None = None
    interface: str | None = None
    prologue: list[str] | None = None
    scratch: str | None = None
    log_dir: str | None = None
    wait: str | None = None

    def given(self) -> dict[str, Any]:
        """The keyword arguments for `open_cluster`."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def open(self) -> AbstractContextManager["Client | None"]:
        """Start the cluster and make its client the current one; None means threads."""
        if self.cluster is not None:
            from shoalkit.cluster_configs import open_cluster

            return open_cluster(**self.given())
        for name, value in self.given().items():
            if value and name not in ("threads", "memory"):
                raise InputError(f"--{name.replace('_', '-')} needs --cluster")
        return nullcontext()
