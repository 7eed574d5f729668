"""What is said of a web service's groups, and of their placement on servers."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

from shoalkit.clustering.series.summary import SeriesSummary
from shoalkit.results.result import Result
from shoalkit.results.summary import on_page
from shoalkit.results.terminal import MOST_ROWS, table
from shoalkit.words import counted, title

# The figures of a replay: each one's heading and format.
REPLAY = {
    "peak_load": ("peak load", "{:.0%}"),
    "completion_time": ("completion", "{:,.0f} s"),
    "utilization": ("utilisation", "{:.1%}"),
    "mean_response": ("mean response", "{:,.2f} s"),
    "within_deadline": ("in time", "{:.1%}"),
}


@dataclass(kw_only=True)
class ServicesSummary(SeriesSummary):
    kind, method = "services", "Web services"
    item, skipped_for = "service", "too few requests"

    n_requests: int
    n_rare_requests: int
    n_unreadable: int
    first_unreadable: str | None = None
    n_stray: int | None = None
    bin_seconds: float
    start: str
    examples: list[list[str]]  # each cluster's busiest services
    n_servers: int | None = None
    deadline: float | None = None
    replay: dict[str, dict[str, float]] | None = None  # by policy

    def body(self) -> Iterator[str]:
        sizes, step = self.sizes or [], timedelta(seconds=self.bin_seconds)
        yield (
            f"{self.n_requests:,} requests to {self.n_samples:,} services; "
            f"{sum(sizes):,} of them {self.outcome()}"
        )
        yield f"  Curves     {self.n_features:,} bins of {step} from {self.start}"
        if rare := self.n_skipped:
            yield f"  Set aside  {rare:,} rare services with {self.n_rare_requests:,} requests"
        if self.n_unreadable:
            yield f"  Unreadable {self.n_unreadable:,} lines, first {self.first_unreadable}"
        for note in self.notes or ():
            yield f"  Note       {note}"
        yield f"  Scores     compression {self.compression:.3g}, distortion {self.distortion:,.0f}"
        rows = [[str(j), f"{size:,}"] for j, size in enumerate(sizes[:MOST_ROWS])]
        examples = [[], ["busiest"], *self.examples]
        for line, names in zip(table(["cluster", "services"], rows), examples, strict=False):
            yield f"{line}  {', '.join(name[:40] for name in names)}"
        if self.replay:
            yield from ("", f"Replay on {self.n_servers:,} servers, deadline {self.deadline:.4g} s")
            header, *rows = self._policies()
            yield from table(header, rows)

    def _policies(self) -> list[list[str]]:
        return [["policy", *(heading for heading, _ in REPLAY.values())]] + [
            [title(name), *(style.format(row[key]) for key, (_, style) in REPLAY.items())]
            for name, row in (self.replay or {}).items()
        ]

    def findings(self, result: Result) -> Iterator[str]:
        if self.replay:
            ours, rival = (self.replay[name]["peak_load"] for name in ("plan", "round_robin"))
            yield f"With the plan, the busiest server peaks at {ours:.0%} of its capacity;"
            yield f"with round-robin, at {rival:.0%}."

    def cautions(self, result: Result) -> Iterator[str]:
        yield from super().cautions(result)
        if self.n_unreadable:
            lines = counted(self.n_unreadable, "line")
            yield f"Unreadable: {lines}, first {self.first_unreadable}."

    def fit_figures(self) -> dict[str, Any]:
        return {"each step": timedelta(seconds=self.bin_seconds), "requests": self.n_requests}

    def cluster_row(self, result: Result, j: int) -> dict[str, Any]:
        row = super().cluster_row(result, j)
        row["traits"] += [("", "busiest", on_page(names)) for names in self.examples[j : j + 1]]
        return row

    def moment(self, result: Result, step: int) -> str:
        return np.datetime_as_string(result["time"][step], "m").replace("T", " ") + " UTC"

    def tables(self) -> dict[str, list[list[str]]]:
        if not self.replay:
            return {}
        rows = self._policies()
        rows[0][-1] = f"within {self.deadline:.3g} s"
        return {"server_loads": [[cell.capitalize() for cell in row] for row in rows]}


SUMMARY = ServicesSummary
