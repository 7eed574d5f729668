"""`shoalkit cluster ...`, and the cluster options of every command that computes."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from shoalkit.progress import show_progress
from shoalkit.workflows.cluster import ClusterOptions

CLUSTERS = "local, slurm, pbs, torque, allocation, a site file or a scheduler's address."

# name: (placeholder, help)
_OPTIONS = {
    "cluster": ("NAME|FILE|ADDRESS", f"Run on Dask: {CLUSTERS}"),
    "threads": ("N", "Threads to use (with a batch system: in each job)."),
    "memory": ("SIZE", "Memory to use, such as 16GB (with a batch system: in each job)."),
    "dashboard": (None, "Serve the Dask dashboard on loopback."),
    "jobs": ("N", "Jobs to keep running."),
    "cores": ("N", "Cores of each job."),
    "queue": ("NAME", "Queue or partition."),
    "account": ("NAME", "Account to charge."),
    "walltime": ("HH:MM:SS", "Time limit of each job; jobs that reach it are replaced."),
    "interface": ("NAME", "Network interface, such as ib0."),
    "prologue": ("LINE", "Shell line to run first in each job, such as 'module load python'."),
    "scratch": ("DIR", "Node-local folder for workers, such as '$TMPDIR'."),
    "log_dir": ("DIR", "Folder for the jobs' logs."),
    "wait": ("TIME", "Give up after this long without a worker, such as 2h."),
}


def with_cluster_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's parameter `cluster: ClusterOptions` by the options that fill it.

    With a positional parameter `config`, that names the cluster and there is no `--cluster`.
    """
    signature = inspect.signature(command, eval_str=True)
    parameters = [p for p in signature.parameters.values() if p.name != "cluster"]
    for field in fields(ClusterOptions):
        if field.name == "cluster" and "config" in signature.parameters:
            continue
        placeholder, text = _OPTIONS[field.name]
        flag = f"--{field.name.replace('_', '-')}"
        option = typer.Option(flag, metavar=placeholder, help=text, rich_help_panel="Where to run")
        parameters.append(
            inspect.Parameter(
                field.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=field.default,
                annotation=Annotated[field.type, option],
            )
        )

    @functools.wraps(command)
    def wrapper(**values: Any) -> None:
        chosen = {name: values.pop(name) for name in _OPTIONS if name in values}
        command(**values, cluster=ClusterOptions(**{"cluster": values.get("config"), **chosen}))

    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {p.name: p.annotation for p in parameters}
    return wrapper


app = typer.Typer(help="Inspect, test and clean up a cluster set-up.", no_args_is_help=True)

Config = Annotated[str, typer.Argument(help=CLUSTERS)]


@app.command()
@with_cluster_options
def script(config: Config, *, cluster: ClusterOptions) -> None:
    """Print the job script that would be submitted."""
    from shoalkit.workflows.cluster_tools import job_script

    print(job_script(cluster), end="")


@app.command()
@with_cluster_options
def check(
    config: Config,
    data: Annotated[
        list[Path] | None, typer.Option(help="A path that workers must see. Default: this folder.")
    ] = None,
    *,
    cluster: ClusterOptions,
) -> None:
    """Start one worker, run a task, and check its versions and that it sees the data."""
    from shoalkit.workflows.cluster_tools import check_cluster

    with show_progress():
        for line in check_cluster(cluster, data or [Path.cwd()]):
            print(line)


@app.command()
def clean(
    config: Annotated[str | None, typer.Argument(help="Only runs on this batch system.")] = None,
) -> None:
    """Cancel the jobs and remove the keys that killed runs left behind."""
    from shoalkit.workflows.cluster_tools import clean_up

    print("\n".join(clean_up(config)) or "No killed run has left anything behind.")
