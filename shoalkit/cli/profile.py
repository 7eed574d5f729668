"""The groups of a parallel run, as a table for people."""

import textwrap
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from shoalkit.results.terminal import Summary, show, wrote
from shoalkit.words import counted

MOST_GROUPS = 12
MOST_BOTTLENECKS = 6
MOST_PREDICTED = 3
RANGES_WIDTH = 48
NAME_WIDTH = 64

Entry = dict[str, Any]


def show_profile(summary: Summary, as_json: bool) -> Summary:
    return show(summary, as_json, _lines)


def _lines(summary: dict[str, Any]) -> Iterator[str]:
    about, groups = summary["profile"], summary["groups"]
    run = f"{about['format']} profile of {counted(summary['n_samples'], 'rank')}"
    if not summary["highest"]:
        yield f"{run[0].upper()}{run[1:]}: no findings, so there is no bottleneck to report"
    else:
        verdict = "one group" if len(groups) == 1 else f"{len(groups):,} groups"
        yield f"{run[0].upper()}{run[1:]}: {verdict}"
        yield from textwrap.wrap(_legend(about, len(groups) > 1), 100)
    for note in summary["notes"]:
        yield f"Note: {note}"
    if summary.get("unlike"):
        yield f"Note: unlike any rank of their stored group: ranks {_short(summary['unlike'])}"
    if 0 < summary["highest"] <= about["threshold"]:
        yield f"Note: the highest severity is {summary['highest']:.3g}; lower --threshold to see it"
    if summary["highest"]:
        common = summary["in_every_group"]
        if common:
            yield from ("", "In every group")
            yield from _table([_overall(groups, title) for title in common], [], about, False)
        # The smallest groups are often the odd ranks that matter, so the middle gives way.
        hidden = groups[MOST_GROUPS - 3 : -3] if len(groups) > MOST_GROUPS else []
        for group in groups:
            if group not in hidden:
                yield from _group(group, common, about, len(groups) > 1)
        if hidden:
            yield from ("", f"The result and --json have {counted(len(hidden), 'more group')}")
    yield from wrote(summary)


def _legend(about: dict[str, Any], several: bool) -> str:
    text = f"Bottlenecks have a mean {about['metric']} above {about['threshold']:g}."
    if about["whole"] is not None:
        whole = f" ({about['whole']:.4g} {about['unit']})" if about["unit"] else ""
        timed = about["unit"] == "s" or about["metric"].endswith("time.duration")
        share = "time in % of the run" if timed else f"{about['metric']} in % of the top total"
        text = f"Severity is exclusive {share}{whole}. "
        text += f"Bottlenecks have a mean above {about['threshold']:g}."
    return text + " + and - mark what sets a group apart from the other ranks." * several


def _overall(groups: list[Entry], title: str) -> Entry:
    """One entry for all ranks, from a bottleneck's entry in each group."""
    each = [e for group in groups for e in group["bottlenecks"] if e["bottleneck"] == title]
    sizes = [group["size"] for group in groups]
    return max(each, key=lambda entry: entry["highest"]) | {
        "severity": fmean([entry["severity"] for entry in each], sizes),
        "lowest": min(entry["lowest"] for entry in each),
    }


def _table(entries: list[Entry], more: list[Entry], about: Entry, several: bool) -> Iterator[str]:
    """The highest of `entries`, and all of `more`."""
    shown = sorted(entries, key=lambda entry: -entry["severity"])[:MOST_BOTTLENECKS]
    shown = list({entry["bottleneck"]: entry for entry in shown + more}.values())
    if shown:
        yield f"    {'mean':>6} {'others' * several:>7} {'range':>12} {'worst':>6}"
    digits = 1 if about["resolution"] >= 0.4 else 3
    for entry in sorted(shown, key=lambda entry: -entry["severity"]):
        mean, low, high = (f"{entry[n]:.{digits}f}" for n in ("severity", "lowest", "highest"))
        others = f"{entry['others']:.{digits}f}" if several else ""
        spread, worst = ("", "") if low == high else (f"{low}-{high}", entry["worst"])
        start = f"  {entry.get('mark', ' ')} {mean:>6} {others:>7}"
        yield f"{start} {spread:>12} {worst:>6}  {_title(entry)}"
    if left := len({e["bottleneck"] for e in entries} - {e["bottleneck"] for e in shown}):
        yield f"    and {counted(left, 'smaller bottleneck')}"


def _group(group: Entry, common: list[str], about: Entry, several: bool) -> Iterator[str]:
    yield ""
    if group["size"] == 1:
        yield f"Group {group['cluster']}: rank {group['ranks']} alone"
    else:
        ranks = f"{group['size']:,} ranks, {_short(group['ranks'])}"
        yield f"Group {group['cluster']}: {ranks}; representative {group['representative']}"
    if not group["bottlenecks"]:
        yield f"    no bottleneck above {about['threshold']:g}"
    if several and not group["apart"]:
        yield "    near the other ranks' mean throughout"
    own = [entry for entry in group["bottlenecks"] if entry["bottleneck"] not in common]
    marked = [e | {"mark": "-+"[e["severity"] > e["others"]]} for e in group["apart"]]
    yield from _table(own, group["on_some_ranks"][:2] + marked, about, several)
    for entry in group["predicted"][:MOST_PREDICTED]:
        ranks = f"rank{'s' * (entry['count'] > 1)} {_short(entry['ranks'], RANGES_WIDTH // 2)}"
        yield f"    predicted for {ranks}: {_cut(entry['bottleneck'])}"
    if more := len(group["predicted"][MOST_PREDICTED:]):
        yield f"    and predictions of {counted(more, 'more bottleneck')}"


def _title(entry: dict[str, Any]) -> str:
    source = entry["source"].rpartition("/")[2]
    title = _cut(entry["bottleneck"].removesuffix(f" at {source}"))
    return f"{title} ({source})" if source else title


def _cut(name: str) -> str:
    half = NAME_WIDTH // 2
    return name if len(name) <= NAME_WIDTH else f"{name[: half - 3]}...{name[-half:]}"


def _short(ranges: str, width: int = RANGES_WIDTH) -> str:
    return ranges if len(ranges) <= width else f"{ranges[:width].rpartition(',')[0]},..."
