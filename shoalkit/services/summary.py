"""What is said of a web service's groups, and of their placement on servers."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import product
from typing import Any

import numpy as np

from shoalkit.clustering.series.summary import SeriesSummary
from shoalkit.results.result import Result
from shoalkit.results.summary.page import on_page
from shoalkit.results.terminal import LINE_WIDTH, MOST_ROWS, table
from shoalkit.words import counted, share, title

# The figures of a replay: each one's heading and format.
REPLAY = {
    "peak_load": ("peak load", "{:.0%}"),
    "completion_time": ("completion", "{:,.0f} s"),
    "utilization": ("utilisation", "{:.1%}"),
    "mean_response": ("mean response", "{:,.2f} s"),
    "within_deadline": ("in time", "{:.1%}"),
}
# A plan loses only by more than this: a ratio of peak loads, and a share of the requests.
PEAK_MARGIN, IN_TIME_MARGIN = 1.005, 0.0005


def losses(replay: dict[str, dict[str, float]]) -> list[str]:
    """The figures on which the plan does worse than least-loaded."""
    ours, rival = replay["plan"], replay["least_loaded"]
    worse = {
        "peak load": ours["peak_load"] > PEAK_MARGIN * rival["peak_load"],
        "requests in time": ours["within_deadline"] < rival["within_deadline"] - IN_TIME_MARGIN,
    }
    return [name for name, lost in worse.items() if lost]


@dataclass(kw_only=True)
class ServicesSummary(SeriesSummary):
    kind, method = "services", "Web services"
    item, skipped_for = "service", "too few requests"
    traits_heading = "When it is busy"
    omitted_plots = ("centers", "projection")  # type: ignore[assignment]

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
    # Results of format 1 have none of these.
    grouped_by: str | None = None
    groups: list[dict[str, Any]] | None = None  # as `groups.describe` gives them
    shared_rhythm: bool | None = None
    placed_by: str | None = None
    judged: dict[str, Any] | None = None  # the requests that `replay` is about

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
        header, rows = ["cluster", "services"], [[str(j), f"{n:,}"] for j, n in enumerate(sizes)]
        if self.groups:
            header += ["load", "peak (UTC)", "x mean", "lasts"]
            for row, group in zip(rows, self.groups, strict=True):
                row += [share(group["load_share"]), _peak(group), f"{group['peak_ratio']:.1f}"]
                row.append(_duration(group["peak_seconds"]))
        examples = [[], ["busiest"], *self.examples]
        for line, names in zip(table(header, rows[:MOST_ROWS]), examples, strict=False):
            yield f"{line}  {', '.join(name[:40] for name in names)}"
        for sentences in (self._rhythm_sentences(), self._plan_sentences()):
            if lines := textwrap.wrap(" ".join(sentences), LINE_WIDTH, break_on_hyphens=False):
                yield from ("", *lines)
        if self.replay:
            header, *rows = self._policies()
            yield from table(header, rows)

    def _rhythm_sentences(self) -> Iterator[str]:
        if self.shared_rhythm and self.groups:
            ratio, peak = self.groups[0]["peak_ratio"], _peak(self.groups[0])
            yield f"All services share one rhythm, which peaks at {ratio:.1f} times its mean"
            yield f"({peak} UTC). No difference between them recurs, beyond chance and bursts."
        elif self.grouped_by == "counts":
            yield "The groups come from a model of the request counts, not the curves' shapes."

    def _plan_sentences(self) -> Iterator[str]:
        if not self.replay:
            return
        judged = self.judged or {}
        on, ours, rival = judged.get("on"), self.replay["plan"], self.replay["least_loaded"]
        requests = f"{judged.get('n_requests', 0):,} requests"
        played = {
            "later": f"The last {requests} were replayed under a plan made from the earlier ones",
            "interleaved": f"The {requests} in the last part of each of 24 periods were replayed "
            "under a plan made from the others",
            "replay": f"The other log's {requests} were replayed",
            "same": "The requests that the plan was made from were replayed, which flatters it",
            None: "The log was replayed",
        }
        yield f"{played[on]}, on {counted(self.n_servers or 0, 'server')}."
        yield f"The plan peaks at {ours['peak_load']:.0%} of a server's capacity and answers"
        yield f"{share(ours['within_deadline'])} within {self.deadline:.4g} s;"
        if ours == rival:
            yield "so does least-loaded."
        else:
            yield f"least-loaded, {rival['peak_load']:.0%} and {share(rival['within_deadline'])}."
        if lost := losses(self.replay):
            yield f"The plan loses on {' and '.join(lost)}."
        if self.placed_by == "least_loaded":
            yield "The services are placed as least-loaded does, since nothing did better."
        elif on in ("later", "interleaved"):
            yield "The stored placement is planned on the whole log."

    def _policies(self) -> list[list[str]]:
        return [["policy", *(heading for heading, _ in REPLAY.values())]] + [
            [title(name), *(style.format(row[key]) for key, (_, style) in REPLAY.items())]
            for name, row in (self.replay or {}).items()
        ]

    def findings(self, result: Result) -> Iterator[str]:
        yield from self._rhythm_sentences()
        yield from self._plan_sentences()

    def cautions(self, result: Result) -> Iterator[str]:
        yield from super().cautions(result)
        if self.n_unreadable:
            lines = counted(self.n_unreadable, "line")
            yield f"Unreadable: {lines}, first {self.first_unreadable}."

    def figures(self) -> dict[str, Any]:
        step = timedelta(seconds=self.bin_seconds)
        found = {"requests": self.n_requests, "steps": self.n_features, "each step": step}
        if self.replay:
            for key, policy in product(("peak_load", "within_deadline"), ("plan", "least_loaded")):
                heading, style = REPLAY[key]
                found[f"{heading}, {title(policy)}"] = style.format(self.replay[policy][key])
        return found

    def cluster_row(self, result: Result, j: int) -> dict[str, Any]:
        row = super().cluster_row(result, j)
        if self.groups:
            group = self.groups[j]
            height = f"{group['peak_ratio']:.1f} times its mean"
            peak = f"{_peak(group)} UTC, {height}, for {_duration(group['peak_seconds'])}"
            row["traits"] = [("", "peak", peak), ("", "load", share(group["load_share"]))]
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


def _peak(group: dict[str, Any]) -> str:
    date, _, time = group["peak"].rpartition("T")
    return f"{date} {time[:5]}" if date else f"daily {time}"


def _duration(seconds: float) -> str:
    units = {"days": 86400, "h": 3600, "min": 60}
    unit = next((unit for unit, size in units.items() if seconds >= 1.5 * size), "s")
    return f"{round(seconds / units.get(unit, 1), 1):g} {unit}"


SUMMARY = ServicesSummary
