"""`shoalkit cluster script`, `check` and `clean`."""

from pathlib import Path
from typing import Annotated

import typer

from shoalkit.cli.options import StrictCommand, expand
from shoalkit.progress import show_progress
from shoalkit.workflows.cluster import CLUSTERS, JobOptions

app = typer.Typer(help="Inspect, test and clean up a cluster set-up.", no_args_is_help=True)

Config = Annotated[str, typer.Argument(help=CLUSTERS)]


@app.command(cls=StrictCommand)
@expand(options="Overrides")
def script(config: Config, *, options: JobOptions) -> None:
    """Print the job script that would be submitted."""
    from shoalkit.workflows.cluster_tools import job_script

    print(job_script(options.on(config)), end="")


@app.command(cls=StrictCommand)
@expand(options="Overrides")
def check(
    config: Config,
    data: Annotated[
        list[Path] | None, typer.Option(help="A path that workers must see. Default: this folder.")
    ] = None,
    *,
    options: JobOptions,
) -> None:
    """Start one worker, run a task, and check its versions and that it sees the data."""
    from shoalkit.workflows.cluster_tools import check_cluster

    with show_progress():
        for line in check_cluster(options.on(config), data or [Path.cwd()]):
            print(line)


@app.command(cls=StrictCommand)
def clean(
    config: Annotated[str | None, typer.Argument(help="Only runs on this batch system.")] = None,
) -> None:
    """Cancel the jobs and remove the keys that killed runs left behind."""
    from shoalkit.workflows.cluster_tools import clean_up

    print("\n".join(clean_up(config)) or "No killed run has left anything behind.")
