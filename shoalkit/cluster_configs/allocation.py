"""Workers on the nodes of the job that this process runs in."""

import subprocess
from collections.abc import Collection
from pathlib import Path
from typing import Any

from shoalkit.cluster_configs.systems import SYSTEMS
from shoalkit.cluster_configs.systems.base import BatchSystem, Node, log_and_enter
from shoalkit.errors import ClusterError, InputError


class Allocation(BatchSystem):
    """Job steps stand in for jobs: slot i runs on node i, and its id is its launcher's pid."""

    sections = ("allocation",)
    job_class = "local.LocalJob"  # writes no directives

    def __init__(self, name: str, clusters: Collection[str] = ()) -> None:
        super().__init__(name)
        self.launchers: list[list[str]] = []
        self.steps: dict[str, subprocess.Popen[bytes]] = {}

    @staticmethod
    def job_settings(settings: dict[str, Any], log: str) -> dict[str, Any]:
        return {"job-script-prologue": log_and_enter(log)}

    def submit(self, script: Path, slot: int) -> str:
        self.launchers = self.launchers or [node.launcher for node in self.nodes()]
        command = self.launchers[slot]
        try:
            with script.with_suffix(".log").open("ab") as log:
                step = subprocess.Popen(
                    [*command, script], stdin=subprocess.DEVNULL, stdout=log, stderr=log
                )
        except FileNotFoundError:
            raise ClusterError(f"{command[0]} was not found") from None
        self.steps[str(step.pid)] = step
        return str(step.pid)

    def states(self, ids: Collection[str]) -> dict[str, str]:
        return {pid: "RUNNING" for pid, step in self.steps.items() if step.poll() is None}

    def cancel(self, ids: Collection[str], force: bool = False) -> None:
        for pid in ids:
            (self.steps[pid].kill if force else self.steps[pid].terminate)()

    @staticmethod
    def nodes() -> list[Node]:
        for system in SYSTEMS.values():
            if nodes := system.nodes():
                return nodes
        raise InputError("the cluster 'allocation' works only inside a SLURM or PBS job")
