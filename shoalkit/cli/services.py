"""The summary of `services`, for people."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from shoalkit.results.terminal import MOST_ROWS, Summary, _table, show, wrote
from shoalkit.words import replay_figures


def show_services(summary: Summary, as_json: bool) -> Summary:
    return show(summary, as_json, _lines)


def _lines(summary: dict[str, Any]) -> Iterator[str]:
    sizes, step = summary["sizes"], timedelta(seconds=summary["bin_seconds"])
    yield (
        f"{summary['n_requests']:,} requests to {summary['n_samples']:,} services; "
        f"{sum(sizes):,} of them in {len(sizes):,} cluster{'s' * (len(sizes) > 1)}"
    )
    yield f"  Curves     {summary['n_features']:,} bins of {step} from {summary['start']}"
    if rare := summary["n_skipped"]:
        yield f"  Set aside  {rare:,} rare services with {summary['n_rare_requests']:,} requests"
    if count := summary["n_unreadable"]:
        yield f"  Unreadable {count:,} lines, first {summary['first_unreadable']}"
    scores = f"compression {summary['compression']:.3g}, distortion {summary['distortion']:,.0f}"
    yield f"  Scores     {scores}"
    rows = [[str(j), f"{size:,}"] for j, size in enumerate(sizes[:MOST_ROWS])]
    examples = [[], ["busiest"], *summary["examples"]]
    for line, names in zip(_table(["cluster", "services"], rows), examples, strict=False):
        yield f"{line}  {', '.join(name[:40] for name in names)}".rstrip()
    if "replay" in summary:
        yield ""
        yield f"Replay on {summary['n_servers']:,} servers, deadline {summary['deadline']:.4g} s"
        header = ["policy", "peak load", "completion", "utilisation", "mean response", "in time"]
        rows = [
            [name.replace("_", "-"), *replay_figures(row)]
            for name, row in summary["replay"].items()
        ]
        yield from _table(header, rows)
    yield from wrote(summary)
