"""The commands. Each imports its workflow only when it runs, which keeps --help quick."""

from typing import Annotated

import typer

import shoalkit
from shoalkit.cli import cluster as cluster_commands
from shoalkit.cli.cluster import with_cluster_options
from shoalkit.cli.options import expand
from shoalkit.cli.profile import show_profile
from shoalkit.cli.run import run
from shoalkit.cli.services import show_services
from shoalkit.io.options import ReadOptions
from shoalkit.profiles.options import ProfileOptions, ProfileOutput, TableOptions
from shoalkit.progress import show_progress
from shoalkit.results.terminal import Summary, show
from shoalkit.services.options import LogOptions
from shoalkit.words import printable
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.options import (
    FitOptions,
    FuzzyOptions,
    FuzzyOutput,
    Output,
    ReportedOutput,
    ResultOutput,
)
from shoalkit.workflows.series_options import PlanOptions, SeriesOptions, SeriesOutput

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

Inputs = Annotated[
    list[str],
    typer.Argument(help="Tables, arrays or grids: files, globs, URLs, or - for standard input."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the summary as one JSON object.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"shoalkit {shoalkit.__version__}")
        raise typer.Exit


@app.callback()
def _start(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Fast clustering of very large scientific data, on threads or on Dask."""
    context.with_resource(show_progress())


@app.command()
@with_cluster_options
@expand(settings="Clustering")
def demo(
    rows: Annotated[int, typer.Option(min=1, help="Rows to generate.")] = 1_000_000,
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="Keep the result here.")
    ] = None,
    report: Annotated[str | None, typer.Option(help="Write a report, as this .html page.")] = None,
    json: Json = False,
    *,
    settings: FitOptions,
    cluster: ClusterOptions,
) -> Summary:
    """Run k-means on generated data in the shape of HIGGS."""
    from shoalkit.workflows.demo import demo

    return show(demo(shoalkit.KMeans(**settings.settings()), rows, output, cluster, report), json)


@app.command()
@with_cluster_options
@expand(to="Output", reading="Input")
def ingest(
    inputs: Inputs, json: Json = False, *, to: Output, reading: ReadOptions, cluster: ClusterOptions
) -> Summary:
    """Convert data to a zarr store, which later jobs read much faster."""
    from shoalkit.workflows.ingest import ingest

    return show(ingest(inputs, to, reading, cluster), json)


@app.command()
@with_cluster_options
@expand(to="Output", settings="Clustering", reading="Input")
def kmeans(
    inputs: Inputs,
    json: Json = False,
    *,
    to: ResultOutput,
    settings: FitOptions,
    reading: ReadOptions,
    cluster: ClusterOptions,
) -> Summary:
    """Cluster with k-means (8 clusters unless -k says otherwise) into a result store."""
    from shoalkit.workflows.fit import fit

    return show(fit(shoalkit.KMeans(**settings.settings()), inputs, to, reading, cluster), json)


@app.command()
@with_cluster_options
@expand(to="Output", settings="Clustering", reading="Input")
def fuzzy(
    inputs: Inputs,
    json: Json = False,
    *,
    to: FuzzyOutput,
    settings: FuzzyOptions,
    reading: ReadOptions,
    cluster: ClusterOptions,
) -> Summary:
    """Cluster with fuzzy c-means, choosing k and the informative columns, into a result store."""
    from shoalkit.workflows.fuzzy import fuzzy

    return show(fuzzy(inputs, to, settings, reading, cluster), json)


@app.command()
@with_cluster_options
@expand(to="Output", reading="Input")
def predict(
    result: Annotated[str, typer.Argument(help="A result store.")],
    inputs: Inputs,
    json: Json = False,
    *,
    to: ReportedOutput,
    reading: ReadOptions,
    cluster: ClusterOptions,
) -> Summary:
    """Put new rows into a result's clusters; write a .zarr store, .csv or .parquet."""
    from shoalkit.workflows.predict import predict

    summary = predict(result, inputs, to, reading, cluster)
    return (show_profile if "profile" in summary else show)(summary, json)


@app.command()
@with_cluster_options
@expand(to="Output", settings="Analysis", table="Tables")
def profile(
    path: Annotated[
        str, typer.Argument(help="A Periscope, CUBE or Caliper file, a TAU folder, or a table.")
    ],
    json: Json = False,
    *,
    to: ProfileOutput,
    settings: ProfileOptions,
    table: TableOptions,
    cluster: ClusterOptions,
) -> Summary:
    """Find the ranks of a parallel run that behave alike, and what slows each group."""
    from shoalkit.profiles.workflow import profile

    return show_profile(profile(path, to, settings, table, cluster), json)


@app.command()
@with_cluster_options
@expand(to="Output", settings="Clustering", reading="Input")
def series(
    inputs: Inputs,
    json: Json = False,
    *,
    to: SeriesOutput,
    settings: SeriesOptions,
    reading: ReadOptions,
    cluster: ClusterOptions,
) -> Summary:
    """Cluster time series, one a row, by their shape; or add series to a result."""
    from shoalkit.workflows.series import series

    return show(series(inputs, to, settings, reading, cluster), json)


@app.command()
@with_cluster_options
@expand(to="Output", reading="Logs", planning="Placement", settings="Clustering")
def services(
    logs: Annotated[list[str], typer.Argument(help="Access logs, JSON lines or request tables.")],
    json: Json = False,
    *,
    to: ResultOutput,
    reading: LogOptions,
    planning: PlanOptions,
    settings: SeriesOptions,
    cluster: ClusterOptions,
) -> Summary:
    """Group web services by when they are busy, and place them on servers."""
    from shoalkit.services.workflow import services

    return show_services(services(logs, to, settings, reading, planning, cluster), json)


@app.command()
@expand(to="Output")
def report(
    result: Annotated[str, typer.Argument(help="A result store, or a store of labels.")],
    *,
    to: Output,
) -> Summary:
    """Draw a result as one .html page that opens offline."""
    shoalkit.report(result, to.output, overwrite=to.overwrite)
    print(printable(f"Wrote {to.output}"))
    return {"output": to.output}


app.command()(run)
app.add_typer(cluster_commands.app, name="cluster")
