"""What is said of the groups of a parallel run."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from shoalkit.results.result import Result
from shoalkit.results.summary import Summary
from shoalkit.results.terminal import LINE_WIDTH, table
from shoalkit.words import counted, number, printable, shortened

# How much is shown. All were chosen by eye, to fit a screen.
MOST_GROUPS = 12
MOST_BOTTLENECKS, MOST_PAGE_BOTTLENECKS = 6, 5
MOST_PREDICTED = 3
MOST_STRAGGLERS, MOST_FUNCTIONS = 8, 6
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
    # As `balance.balance` gives them. Results of format 1 have none.
    balance: Entry | None = None
    stragglers: list[int | str] | None = None
    n_stragglers: int | None = None
    causes: list[Entry] | None = None
    functions: list[Entry] | None = None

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
        yield from self._balance_lines()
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

    def _balance_lines(self) -> Iterator[str]:
        if self.balance:
            yield ""
            if efficiencies := self._efficiencies():
                yield ", ".join(" ".join(pair) for pair in efficiencies.items()).capitalize()
            yield from textwrap.wrap(" ".join(self._balance_sentences()), LINE_WIDTH)
        if self.causes:
            yield from _aligned(self._cause_rows())
        if self.functions and any(entry["paths"] > 1 for entry in self.functions):
            yield from ("", "By function, over all call paths")
            yield from _aligned(self._function_rows()[: 1 + MOST_FUNCTIONS])

    def _efficiencies(self) -> dict[str, str]:
        names = ("load_balance", "communication_efficiency", "parallel_efficiency")
        figures = self.balance or {}
        return {name.replace("_", " "): f"{figures[name]:.1%}" for name in names if name in figures}

    def _balance_sentences(self) -> Iterator[str]:
        if not (figures := self.balance):
            return
        if "saving" in figures:
            unit = self.profile["unit"]
            time = f" ({figures['saving_time']:.3g} {unit})" if unit else ""
            yield f"The mean rank computes for {figures['computing']:.1f}% of the run, and"
            yield f"communicates or waits for {figures['waiting']:.1f}%."
            yield f"Perfect balance would save {figures['saving']:.1f}%{time}."
        elif not figures["waiting"]:
            yield "No MPI call was recorded, so waiting cannot be told from computing."
        if late := self.stragglers:
            shown = ", ".join(shortened(str(rank), 30) for rank in late[:MOST_STRAGGLERS])
            more = (self.n_stragglers or 0) - MOST_STRAGGLERS
            shown += f" and {more:,} more" * (more > 0)
            yield (
                f"Stragglers, worst first: ranks {shown}."
                if late[1:]
                else f"Straggler: rank {shown}."
            )
            worst = "The first" if late[1:] else "It"
            yield f"{worst} computes for {figures['slowest_computing']:.1f}% of the run."
            if figures["waiting"]:
                yield "A rank that is worst in an MPI call is usually waiting for a straggler."
        elif "saving" in figures and self.n_samples > 1:
            yield "No rank is a straggler."

    def _cause_rows(self) -> list[list[str]]:
        return [["stragglers", "all ranks", "extra", "function that makes them late"]] + [
            [
                *(f"{x:.1f}" for x in (e["severity"] + e["excess"], e["severity"])),
                f"{e['excess']:+.1f}",
                printable(_cut(e["function"])),
            ]
            for e in self.causes or ()
        ]

    def _function_rows(self) -> list[list[str]]:
        return [["mean", "range", "paths", "function"]] + [
            [
                f"{e['severity']:.1f}",
                f"{e['lowest']:.1f}-{e['highest']:.1f}",
                f"{e['paths']:,}",
                printable(_cut(e["function"])),
            ]
            for e in self.functions or ()
        ]

    def tables(self) -> dict[str, list[list[str]]]:
        if not self.causes:
            return {}
        header = ["Function that makes them late", "Stragglers (%)", "All ranks (%)", "Extra"]
        return {"balance": [header, *([row[-1], *row[:-1]] for row in self._cause_rows()[1:])]}

    def findings(self, result: Result) -> Iterator[str]:
        yield from self._balance_sentences()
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
        found = self._efficiencies() | found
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


def _aligned(rows: list[list[str]]) -> Iterator[str]:
    """Numbers in columns, and last a name."""
    lines = table(rows[0][:-1], [row[:-1] for row in rows[1:]])[1:]
    return (f"    {line}  {row[-1]}" for line, row in zip(lines, rows, strict=True))


def _legend(about: dict[str, Any], several: bool) -> str:
    text = f"Bottlenecks have a mean {about['metric']} above {about['threshold']:g}."
    if about["whole"] is not None:
        whole = f" ({about['whole']:.4g} {about['unit']})" if about["unit"] else ""
        timed = about["unit"] == "s" or "time" in about["metric"].lower()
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
