"""What is said of the groups of a parallel run."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from shoalkit.results.result import Result
from shoalkit.results.summary import Summary
from shoalkit.results.terminal import LINE_WIDTH
from shoalkit.words import counted, number, shortened

# How much is shown. All were chosen by eye, to fit a screen.
MOST_GROUPS = 12
MOST_BOTTLENECKS, MOST_PAGE_BOTTLENECKS = 6, 5
MOST_PREDICTED = 3
RANGES_WIDTH = 48
NAME_WIDTH = 64

Entry = dict[str, Any]  # a group or one of its bottlenecks, as `description.summarize` gives them


@dataclass(kw_only=True)
class ProfileSummary(Summary):
    kind, method = "profile", "Performance profile"
    item, cluster, column = "rank", "group", "Members"
    traits_heading = "Mean severities; arrows mark what sets it apart"
    no_traits = "none above the threshold"
    # The stored estimator only works out the memberships, so its fit is of no interest.
    iterative, omitted_plots = False, ("centers", "convergence", "feature_weights")

    profile: dict[str, Any]  # the run's format, metric and unit, and the analysis's settings
    highest: float
    in_every_group: list[str]
    groups: list[Entry]
    unlike: str | None = None  # after `predict`, the ranks that fit no stored group

    def body(self) -> Iterator[str]:
        about, groups, common = self.profile, self.groups, self.in_every_group
        run = f"{about['format']} profile of {counted(self.n_samples, 'rank')}"
        if not self.highest:
            yield f"{run[0].upper()}{run[1:]}: no findings, so there is no bottleneck to report"
        else:
            verdict = "one group" if len(groups) == 1 else f"{len(groups):,} groups"
            yield f"{run[0].upper()}{run[1:]}: {verdict}"
            yield from textwrap.wrap(_legend(about, len(groups) > 1), LINE_WIDTH)
        for note in self.notes or ():
            yield f"Note: {note}"
        if self.unlike:
            yield f"Note: unlike any rank of their stored group: ranks {_short(self.unlike)}"
        if not self.highest:
            return
        if self.highest <= about["threshold"]:
            yield f"Note: the highest severity is {self.highest:.3g}; lower --threshold to see it"
        if common:
            yield from ("", "In every group")
            yield from _table([_overall(groups, title) for title in common], [], about, False)
        # The smallest groups are often the odd ranks that matter, so the middle is left out.
        hidden = groups[MOST_GROUPS - 3 : -3] if len(groups) > MOST_GROUPS else []
        for group in groups:
            if group not in hidden:
                yield from _group(group, common, about, len(groups) > 1)
        if hidden:
            yield from ("", f"The result and --json have {counted(len(hidden), 'more group')}")

    def findings(self, result: Result) -> Iterator[str]:
        found = [
            (entry["severity"], entry["bottleneck"], group["cluster"])
            for group in self.groups
            for entry in group["bottlenecks"]
        ]
        if not self.highest:
            yield "The run has no findings."
        elif not found:
            yield f"No group has a mean severity above {self.profile['threshold']:g}."
        else:
            severity, name, group = max(found)
            where = f"a mean severity of {severity:.3g} in group {group}"
            yield f"The worst bottleneck is “{shortened(name, 100)}”, with {where}."

    def cautions(self, result: Result) -> Iterator[str]:
        yield from super().cautions(result)
        if self.unlike:
            yield f"Unlike any rank of their stored group: ranks {shortened(self.unlike, 200)}."

    def figures(self) -> dict[str, Any]:
        about = self.profile
        whole = f"{number(about['whole'])} {about['unit']}" if about["whole"] else None
        found = {"format": about["format"], "metric": about["metric"], "counts as 100%": whole}
        return found | {"threshold": about["threshold"], "highest severity": self.highest}

    def cluster_row(self, result: Result, j: int) -> dict[str, Any]:
        if not (group := next((g for g in self.groups if g["cluster"] == j), None)):
            return {"members": ""}
        entries, traits = group["bottlenecks"][:MOST_PAGE_BOTTLENECKS], []
        for entry in entries + [entry for entry in group["apart"] if entry not in entries]:
            arrow, text = "", f"{entry['severity']:.3g}"
            if entry in group["apart"]:
                arrow = "▼▲"[entry["severity"] > entry["others"]]
                text += f" (others {entry['others']:.3g})"
            name, source = _name_and_source(entry)
            traits.append((arrow, name, f"{text} · {source}" if source else text))
        for entry in group["predicted"][:MOST_PREDICTED]:
            ranks = f"rank{'s' * (entry['count'] > 1)} {shortened(entry['ranks'], 30)}"
            traits.append(("?", entry["bottleneck"], f"predicted for {ranks}"))
        return {"members": shortened(group["ranks"], 80), "traits": traits}

    def details(self, result: Result) -> Iterator[tuple[str, str]]:
        # The analysis sets up the estimator, so its settings are not the user's.
        return (pair for pair in super().details(result) if pair[0] != "Settings")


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


def _name_and_source(entry: Entry) -> tuple[str, str]:
    source = entry["source"].rpartition("/")[2]
    return entry["bottleneck"].removesuffix(f" at {source}"), source


def _title(entry: Entry) -> str:
    name, source = _name_and_source(entry)
    return f"{_cut(name)} ({source})" if source else _cut(name)


def _cut(name: str) -> str:
    half = NAME_WIDTH // 2
    return name if len(name) <= NAME_WIDTH else f"{name[: half - 3]}...{name[-half:]}"


def _short(ranges: str, width: int = RANGES_WIDTH) -> str:
    return ranges if len(ranges) <= width else f"{ranges[:width].rpartition(',')[0]},..."


SUMMARY = ProfileSummary
