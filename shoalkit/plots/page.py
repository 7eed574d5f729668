"""A result as HTML: the whole report, or the short card that a notebook shows for an estimator."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib.colors import to_hex

from shoalkit import plots
from shoalkit.plots.canvas import Plot, colors
from shoalkit.plots.clusters import MOST_FEATURES
from shoalkit.results.result import Absent, Result
from shoalkit.words import counted, number, printable, share, shortened, title

CARD_ROWS, PAGE_ROWS = 24, 200  # the most clusters in a table

# A report's plots in order, each with its heading and caption.
SECTIONS: dict[Callable[[Any], Plot], tuple[str, str]] = {
    plots.balance: ("Balance", "Ranks that compute for less than the slowest one wait for it."),
    plots.functions: (
        "Functions",
        "Each over all its call paths. A bar is the mean rank, and a line the range of all ranks. "
        "Communication is orange.",
    ),
    plots.rank_map: ("Rank map", "A cell for each rank, from left to right and then down."),
    plots.bottlenecks: ("Bottlenecks", "The mean over each group's ranks, worst first."),
    plots.label_map: ("Label map", "Each cell of the grid in its cluster's colour."),
    plots.maps: ("Maps", "Each cluster's centre. Places with no value in any row are blank."),
    plots.timeline: ("Timeline", "The cluster of each time step."),
    plots.curves: ("Curves", "Each cluster's centre."),
    plots.classes: (
        "Classes",
        "Each known class's share of a cluster. Red is more than its share of all clusters "
        "together, and blue is less.",
    ),
    plots.prototypes: (
        "Prototypes",
        "The mean of each cluster's aligned series, and one standard deviation on either side.",
    ),
    plots.server_loads: (
        "Server loads",
        "The requests replayed under the plan and under two simple rules. Above the dashed line, "
        "requests queue up.",
    ),
    plots.projection: (
        "Projection",
        "A sample, with the centres marked. Clusters that overlap here may be apart in other "
        "directions.",
    ),
    plots.centers: ("Centres", "Red is above the mean of all rows, and blue is below it."),
    plots.sizes: ("Sizes", ""),
    plots.components: ("Principal components", "Distances are measured on these."),
    plots.feature_weights: ("Feature weights", "How much each feature counts in distances."),
    plots.k_scores: (
        "Score against k",
        "Clusters with no dip between them count as one, so the choice can lie off the peak.",
    ),
    plots.convergence: ("Convergence", "Passes stop once they no longer gain."),
    plots.workers: ("Workers", "Each worker's load, and any blocks that the balancer moved."),
}

_templates = Environment(
    loader=PackageLoader("shoalkit.plots", ""),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"printable": printable, "shortened": shortened}


@dataclass(repr=False)
class Report:
    """A page that needs no other file and no network. A notebook shows its `body`."""

    title: str
    body: str

    @property
    def html(self) -> str:
        return _templates.get_template("page.html").render(title=self.title, body=self.body)

    def _repr_html_(self) -> str:
        return self.body

    def __repr__(self) -> str:
        return f"<Report: {self.title}>"


def page(source: Any, name: str = "") -> Report:
    result = Result(source)
    body = _render(
        result,
        PAGE_ROWS,
        name=name,
        sections=list(_sections(result)),
        tables=result.summary.tables(),
        details=[pair for pair in result.summary.details(result) if pair[1]],
    )
    return Report(printable(": ".join(filter(None, [name, _headline(result)]))), body)


def card(estimator: Any) -> str:
    return _render(Result(estimator), CARD_ROWS, card=True, name=repr(estimator))


def _headline(result: Result) -> str:
    return f"{counted(result.sizes.sum(), result.item)} in {counted(result.k, result.cluster)}"


def _render(result: Result, most_rows: int, **more: Any) -> str:
    summary = result.summary
    figures = {title(key): value for key, value in summary.figures().items() if value is not None}
    return _templates.get_template("report.html").render(
        result=result,
        summary=summary,
        headline=_headline(result),
        figures={key: f"{v:,}" if isinstance(v, int) else number(v) for key, v in figures.items()},
        rows=list(_cluster_rows(result, most_rows)),
        **more,
    )


def _cluster_rows(result: Result, most: int) -> Iterator[dict[str, Any]]:
    palette, sizes, more = colors(result.k), result.sizes, result.summary.cluster_columns()
    for j in result.largest(most):
        row = {"number": j, "color": to_hex(palette[j]), "size": f"{sizes[j]:,}"}
        row["share"] = share(sizes[j] / max(sizes.sum(), 1))
        row["bar"] = 100 * sizes[j] / max(sizes.max(), 1)
        row["more"] = {heading: cells[j] for heading, cells in more.items()}
        row["classes"] = result.summary.main_classes(j)
        yield row | result.summary.cluster_row(result, j)


def _sections(result: Result) -> Iterator[dict[str, str]]:
    omitted = {*result.summary.omitted_plots, *_trivial_plots(result)}
    for draw, (heading, caption) in SECTIONS.items():
        if draw.__name__ not in omitted:
            with suppress(Absent):
                svg = draw(result)._repr_svg_()
                yield {"id": draw.__name__, "heading": heading, "caption": caption, "svg": svg}


def _trivial_plots(result: Result) -> Iterator[str]:
    """The plots that would add nothing, such as one bar, or bars that are all alike."""
    if result.k == 1:
        yield from ("sizes", "rank_map")
    if result.map_dims or (result.curve_dim and result.features.size > MOST_FEATURES):
        yield "centers"  # a few of so many places would say less than the maps or curves
    if "feature_weights" in result and (result["feature_weights"] == 1).all():
        yield "feature_weights"
    if list(result.attrs.get("worker_seconds", {})) == ["threads"]:
        yield "workers"
