"""What is said of clustered time series."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shoalkit.results.result import Result
from shoalkit.results.summary import Summary
from shoalkit.results.summary.fields import MOST_TRAITS
from shoalkit.results.terminal import table
from shoalkit.words import counted, number, printable, shortened

SPARK_WIDTH, SPARK_HEIGHT, SPARK_MARGIN = 120, 30, 2  # pixels, as in plots/report.html
MOST_TERMINAL_ODD, MOST_PAGE_ODD = 10, 20
OVERLAPPING = (
    "clusters have no clear gaps between them, so another k may suit as well, "
    "and they may be parts of one gradual range"
)
METRIC_WORDS = {
    "dtw": "dynamic time warping",
    "convolution": "convolution features",
    "shape": "cross-correlation",
    "euclidean": "Euclidean distance",
}


@dataclass(kw_only=True)
class SeriesSummary(Summary):
    kind, method = "series", "Time series"
    item, feature, column = "series", "step", "Shape"
    iterative, omitted_plots = False, ("centers",)

    n_channels: int | None = None
    metric: str | None = None
    metric_weights: dict[str, float] | None = None
    overlapping: bool | None = None
    n_prototypes: int | None = None
    threshold: float | None = None
    compression: float | None = None
    distortion: float | None = None
    n_odd: int | None = None
    odd_series: list[dict[str, Any]] | None = None

    def body(self) -> Iterator[str]:
        yield from super().body()
        if self.odd_series:
            header, *rows = self._odd_table(MOST_TERMINAL_ODD)
            yield from ("", f"  {self._about_odd(len(rows))}")
            yield from table([name.lower() for name in header], rows)[1:]

    def facts(self) -> Iterator[tuple[str, str]]:
        yield from super().facts()
        if (channels := self.n_channels or 1) > 1:
            yield (
                "Channels",
                f"{channels:,}, of {counted(self.n_features // channels, 'step')} each",
            )
        yield "Metric", self._metrics({})
        if self.overlapping:
            yield "Note", f"the {OVERLAPPING}"

    def findings(self, result: Result) -> Iterator[str]:
        if self.metric_weights:
            yield f"The {result.items} were compared by {self._metrics(METRIC_WORDS)}."
        yield from super().findings(result)

    def cautions(self, result: Result) -> Iterator[str]:
        yield from super().cautions(result)
        if self.overlapping:
            yield f"The {OVERLAPPING}."
        if self.odd_series:
            names = ", ".join(self._odd_name(odd) for odd in self.odd_series[:3])
            yield f"{self._about_odd(3)} {names}."

    def figures(self) -> dict[str, Any]:
        if (channels := self.n_channels or 1) == 1:
            return super().figures()
        width = {"steps": self.n_features // channels, "channels": channels}
        return super().figures() | width

    def tables(self) -> dict[str, list[list[str]]]:
        odd = {"prototypes": self._odd_table(MOST_PAGE_ODD)} if self.odd_series else {}
        return super().tables() | odd

    def _metrics(self, words: dict[str, str]) -> str:
        weights = sorted((self.metric_weights or {}).items(), key=lambda pair: -pair[1])
        return " and ".join(
            words.get(name, name) + f" ({weight:.0%})" * (weight < 1) for name, weight in weights
        )

    def _about_odd(self, shown: int) -> str:
        count, batch = self.n_odd or 0, " in this batch" * bool(self.n_added)
        found = f"{count:,} odd series{batch} {'is' if count == 1 else 'are'} unlike every cluster"
        return found + (f"; the farthest {shown}:" if count > shown else ":")

    def _odd_name(self, odd: dict[str, Any]) -> str:
        return shortened(printable(str(odd["id"])), 40) if "id" in odd else f"row {odd['row']}"

    def _odd_table(self, most: int) -> list[list[str]]:
        rows = [["Odd series", "Cluster", "Distance", "Outlier score"]]
        for odd in (self.odd_series or [])[:most]:
            figures = f"{odd['distance']:.2f}", f"{odd['outlier_score']:,.1f}"
            rows.append([self._odd_name(odd), str(odd["cluster"]), *figures])
        return rows

    def cluster_row(self, result: Result, j: int) -> dict[str, Any]:
        names, traits = result.channels, []
        for name, center in zip(names, result["centers"][j].reshape(len(names), -1), strict=True):
            peak = f"{number(float(center.max()))} at {self.moment(result, center.argmax())}"
            traits.append(("", f"{name} peak".lstrip(), peak))
        # The sparkline shows the channels side by side.
        return {"spark": _sparkline(result["shapes"][j]), "traits": traits[:MOST_TRAITS]}

    def moment(self, result: Result, step: int) -> str:
        return f"step {step:,}"


def _sparkline(shape: np.ndarray) -> str:
    """The points of an SVG polyline, at most one for each pixel of its width."""
    values = np.array([part.mean() for part in np.array_split(shape, min(len(shape), SPARK_WIDTH))])
    drops = (values.max() - values) / np.ptp(values) if np.ptp(values) else np.ones(len(values))
    heights = SPARK_MARGIN + (SPARK_HEIGHT - 2 * SPARK_MARGIN) * drops
    places = np.linspace(0, SPARK_WIDTH, len(values))
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(places, heights, strict=True))


SUMMARY = SeriesSummary
