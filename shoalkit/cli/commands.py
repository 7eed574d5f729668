"""The commands. Each imports its workflow only when it runs, which keeps --help quick."""

import functools
import inspect
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

import shoalkit
from shoalkit.cli import cluster as cluster_commands
from shoalkit.cli.options import Command, StrictCommand, expand, keyword, with_parameters
from shoalkit.cli.run import run
from shoalkit.clustering.series.options import SeriesOptions
from shoalkit.io.options import ReadOptions
from shoalkit.kinds import KINDS, module_of
from shoalkit.options import (
    FitCommand,
    FitOptions,
    LabelsOutput,
    Output,
    ReportedOutput,
    ResultOutput,
)
from shoalkit.profiles.options import ProfileOptions, ProfileOutput, TableOptions
from shoalkit.progress import show_progress
from shoalkit.results.terminal import show
from shoalkit.services.options import LogOptions, PlanOptions
from shoalkit.words import printable
from shoalkit.workflows.cluster import ClusterOptions

if TYPE_CHECKING:
    from shoalkit.results.summary import Summary

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

Inputs = Annotated[
    list[str],
    typer.Argument(help="Tables, arrays or grids: files, globs, URLs, or - for standard input."),
]
Json = Annotated[
    bool,
    typer.Option("--json", help="Print the summary as one JSON object.", rich_help_panel="Output"),
]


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


def command(first: str, name: str | None = None, **panels: str) -> Callable[[Command], Command]:
    """Make a command of a function that takes `to` and `where`, and gives a summary.

    `first` names the five options that most people need, which lead the help. `panels` has the
    heading for each of its other groups of options.
    """

    def register(workflow: Callable[..., Summary]) -> Command:
        @functools.wraps(workflow)
        def printing(context: typer.Context, json: bool, **values: Any) -> dict[str, Any]:
            from shoalkit.workflows.steps import limited

            values["to"].record = context.obj  # which `run` sets
            with limited(values["where"]):
                summary = workflow(**values)
            show(summary.to_json(), summary.lines(), json)
            return summary.to_json()

        own = inspect.signature(workflow, annotation_format=Format.FORWARDREF).parameters.values()
        added = keyword("context", typer.Context), keyword("json", Json, False)
        expanded = expand(first.split(), to="Output", **panels, where="Where to run")
        return app.command(name, cls=StrictCommand)(
            expanded(with_parameters(printing, [*own, *added]))
        )

    return register


def _add_estimator(kind: str, estimator: str, declared: FitCommand) -> None:
    def fit_or_update(
        inputs: Inputs,
        to: declared.output,  # type: ignore[name-defined]
        settings: declared.settings,  # type: ignore[name-defined]
        reading: ReadOptions,
        where: ClusterOptions,
    ) -> Summary:
        from shoalkit.workflows.fit import fit
        from shoalkit.workflows.update import update

        reading = settings.reading(reading)
        if to.update:
            return update(kind, settings.changed(), inputs, to, reading, where)
        return fit(settings.estimator(getattr(shoalkit, estimator)), inputs, to, reading, where)

    fit_or_update.__doc__ = declared.help
    command(declared.first, kind, settings="Clustering", reading="Input")(fit_or_update)


@dataclass
class DemoOutput(ReportedOutput):
    output: Annotated[str, "Keep the result here.", "-o"] = ""


@command("output k report threads", settings="Clustering")
def demo(
    rows: Annotated[int, typer.Option(min=1, help="Rows to generate.")] = 1_000_000,
    *,
    to: DemoOutput,
    settings: FitOptions,
    where: ClusterOptions,
) -> Summary:
    """Run k-means on generated data in the shape of HIGGS."""
    from shoalkit.workflows.demo import demo

    return demo(settings.estimator(shoalkit.KMeans), rows, to, where)


@command("output columns label id encode", reading="Input")
def ingest(inputs: Inputs, to: Output, reading: ReadOptions, where: ClusterOptions) -> Summary:
    """Convert data to a zarr store, which later commands read much faster."""
    from shoalkit.workflows.ingest import ingest

    return ingest(inputs, to, reading, where)


for _name, _kind in KINDS.items():
    if _kind.estimator:
        _add_estimator(_name, _kind.estimator, module_of(_name, "options").COMMAND)


@command("output id label report overwrite", reading="Input")
def predict(
    result: Annotated[str, typer.Argument(help="A result store.")],
    inputs: Inputs,
    to: LabelsOutput,
    reading: ReadOptions,
    where: ClusterOptions,
) -> Summary:
    """Put new rows into a result's clusters; write .zarr, .nc, .csv or .parquet."""
    from shoalkit.workflows.predict import predict

    return predict(result, inputs, to, reading, where)


@command("output threshold metric export report", settings="Analysis", table="Tables")
def profile(
    path: Annotated[
        str, typer.Argument(help="A Periscope, CUBE or Caliper file, a TAU folder, or a table.")
    ],
    to: ProfileOutput,
    settings: ProfileOptions,
    table: TableOptions,
    where: ClusterOptions,
) -> Summary:
    """Find the ranks of a parallel run that behave alike, and what slows each group."""
    from shoalkit.profiles.workflow import profile

    return profile(path, to, settings, table, where)


@command(
    "output servers bin export report", reading="Logs", planning="Placement", settings="Clustering"
)
def services(
    logs: Annotated[list[str], typer.Argument(help="Access logs, JSON lines or request tables.")],
    to: ResultOutput,
    reading: LogOptions,
    planning: PlanOptions,
    settings: SeriesOptions,
    where: ClusterOptions,
) -> Summary:
    """Group web services by when they are busy, and place them on servers."""
    from shoalkit.services.workflow import services

    return services(logs, to, settings, reading, planning, where)


@app.command(cls=StrictCommand)
@expand(["output", "overwrite"], to="Output")
def report(
    context: typer.Context,
    result: Annotated[str, typer.Argument(help="A result store, or a store of labels.")],
    to: Output,
) -> dict[str, Any]:
    """Draw a result as one .html page that opens offline."""
    from shoalkit.workflows.report import write_report
    from shoalkit.workflows.steps import limited

    with limited(ClusterOptions()):
        write_report(result, replace(to, record=context.obj))
    print(printable(f"Wrote {to.output}"))
    return {"output": to.output}


app.command()(run)
app.add_typer(cluster_commands.app, name="cluster")
