"""A job's summary, for people or as JSON."""

import json
import sys
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from shoalkit.words import first_few, number, printable, title

MOST_ROWS = 40
MOST_NAMES = 40
CENTER_COLUMNS = 6
TRAITS = 3

Summary = dict[str, Any]


def complain(level: str, message: object) -> None:
    lines = "\n".join(map(printable, str(message).split("\n")))
    print(f"shoalkit: {level}: {lines}", file=sys.stderr)


def show(
    summary: Summary, as_json: bool, lines: Callable[[Summary], Iterator[str]] | None = None
) -> Summary:
    """Print a summary and hand it on, as `run` keeps it for the next time."""
    text = (printable(line).rstrip() for line in (lines or _lines)(summary))
    print(json.dumps(summary) if as_json else "\n".join(text))
    return summary


def _lines(summary: dict[str, Any]) -> Iterator[str]:
    shape = f"{summary['n_samples']:,} rows x {summary['n_features']:,} features"
    if "n_clusters" in summary:
        yield f"{shape} in {summary['n_clusters']:,} cluster{'s' * (summary['n_clusters'] > 1)}"
    else:
        yield f"{shape} ({summary['dtype']})"
    for heading, text in _facts(summary):
        yield from textwrap.wrap(
            printable(text), 100, initial_indent=f"  {heading:<10}", subsequent_indent=" " * 12
        )
    if scores := summary.get("k_scores"):
        best = summary["n_clusters"]
        near = sorted(scores, key=lambda row: abs(row.get("k", best) - best))[:9]
        rows = [[number(value) for value in row.values()] for row in scores if row in near]
        yield from _table(list(scores[0]), rows)
        peak = max(scores, key=lambda row: row.get("score") or float("-inf"))
        if "objective" in peak and peak["k"] > best:
            yield f"  The score peaks at {peak['k']}, but its clusters form only {best} groups."
    if "sizes" in summary:
        yield from _clusters(summary)
    yield from wrote(summary)


def wrote(summary: dict[str, Any]) -> list[str]:
    paths = [summary[key] for key in ("output", "report") if summary.get(key)]
    return ["", f"Wrote {' and '.join(paths)}"] if paths else []


def _facts(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Columns", _names(summary["columns"])
    weights = sorted(summary.get("feature_weights", {}).items(), key=lambda pair: -pair[1])
    if any(weight != 1 for _, weight in weights):
        yield "Weights", _names([f"{name[:50]}={weight:.3g}" for name, weight in weights])
    for role in ("label", "id", "weight"):
        if role in summary:
            yield role.capitalize(), summary[role]
    by_reason = defaultdict(list)
    for name, reason in summary["left_out"].items():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        yield "Left out", f"{_names(names)} ({reason})"
    for note in summary["notes"]:
        yield "Note", note
    if summary.get("n_skipped"):
        yield "Skipped", f"{summary['n_skipped']:,} rows with a missing value, labelled -1"
    if "n_iter" in summary:
        objective = _scores({name: summary.get(name) for name in ("objective", "m", "inertia")})
        yield "Fit", f"{objective}, passes {summary['n_iter']}, seed {summary['seed']}"
    yield "Scores", _scores(summary.get("scores", {}))
    yield "Agreement", _scores(summary.get("agreement", {}))
    if summary.get("k_at_edge"):
        yield "Note", "the best k is at the edge of the range searched; a wider range may do better"


def _clusters(summary: dict[str, Any]) -> Iterator[str]:
    sizes, names = summary["sizes"], summary["columns"]
    shown = sorted(sorted(range(len(sizes)), key=lambda j: -sizes[j])[:MOST_ROWS])
    header = ["cluster", "rows", "share"]
    rows = [[str(j), f"{sizes[j]:,}", f"{sizes[j] / max(sum(sizes), 1):.1%}"] for j in shown]
    if "centers" in summary and "profiles" not in summary and len(names) <= CENTER_COLUMNS:
        header += [name[:20] for name in names]
        rows = [
            [*row, *map(number, summary["centers"][j])] for j, row in zip(shown, rows, strict=True)
        ]
    lines = _table(header, rows)
    yield from lines[:2]
    for j, line in zip(shown, lines[2:], strict=True):
        traits = list(summary["profiles"][j].items())[:TRAITS] if "profiles" in summary else []
        for i, (column, value) in enumerate(traits):
            yield f"{' ' * len(line) if i else line}  {column}: {value}"
        if not traits:
            yield line
    if len(sizes) > len(shown):
        yield f"  and {len(sizes) - len(shown):,} smaller clusters"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) + 2 for column in zip(header, *rows, strict=True)]
    return ["", *("".join(map(str.rjust, row, widths)) for row in (header, *rows))]


def _names(names: Sequence[str]) -> str:
    return first_few(names, MOST_NAMES, lambda name: name[:60])


def _scores(scores: dict[str, Any]) -> str:
    known = {name: value for name, value in scores.items() if value is not None}
    return ", ".join(f"{title(n)} {number(v)}" for n, v in known.items())
