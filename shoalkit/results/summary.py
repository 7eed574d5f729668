"""The summary of a result, which the terminal, --json, the report and Jupyter all show.

Each kind of result has a subclass in its own package, with its further fields and its own words.
All text is plain: the terminal and the HTML template each escape it.
"""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from shoalkit.kinds import module_of
from shoalkit.results.reliability import about_k, about_rival, about_stability
from shoalkit.results.terminal import LINE_WIDTH, MOST_ROWS, table
from shoalkit.words import counted, first_few, number, printable, share, shortened, title

if TYPE_CHECKING:
    from shoalkit.results.result import Result

# How much is shown. All were chosen by eye, to fit a screen.
MOST_TRAITS = 3  # features that describe a cluster
MOST_CENTER_COLUMNS = 6  # with more, the terminal leaves the centres out
MOST_K_ROWS = 9
MOST_TERMINAL_NAMES, MOST_PAGE_NAMES = 40, 12
MOST_CLASS_COLUMNS = 5  # in the terminal; with more classes, each cluster names its largest
MOST_LISTED_FEATURES = 5000  # with more, their names and the centres are in the store alone
LEAST_ENRICHMENT = 1.2  # of a class that the opening sentences name
LEAST_DEVIATION = 0.2  # standard deviations from the mean that make a trait: Cohen's "small"

# The lowest silhouette for each verdict, as in Kaufman and Rousseeuw's "Finding Groups in Data".
SILHOUETTES = {
    0.7: "are well separated",
    0.5: "are compact, but may touch",
    0.25: "touch or overlap",
}
STANDARDIZED = "columns were standardised, since the widest alone would decide the clusters"
STILL_MOVING = "centres were still moving when the fit stopped at pass"
SEARCH_CUT = "search for a start was cut for its cost; a higher effort allows more"
K_AT_EDGE = "best k is at the edge of the range searched; a wider range may do better"

# What marks a cluster out: an arrow or nothing, a name, and its value.
Trait = tuple[str, str, str]


@dataclass(kw_only=True)
class Summary:
    """The fields are the keys of --json, as docs/commands.md lists them. None leaves a key out.

    This class itself describes predicted labels.
    """

    kind: ClassVar[str] = "labels"
    method: ClassVar[str] = "Prediction"
    # The words for a row, a cluster and a feature, and why a row may be left out.
    item: ClassVar[str] = "row"
    cluster: ClassVar[str] = "cluster"
    feature: ClassVar[str] = "feature"
    skipped_for: ClassVar[str] = "missing values"
    # The page's table of clusters: an extra column, the last one, and what an empty cell says.
    column: ClassVar[str] = ""
    traits_heading: ClassVar[str] = "What sets it apart"
    no_traits: ClassVar[str] = "close to the mean throughout"
    iterative: ClassVar[bool] = True  # whether passes over all rows gave the clusters
    omitted_plots: ClassVar[tuple[str, ...]] = ()  # they could be drawn, but would say nothing

    n_samples: int
    n_skipped: int | None = None
    n_filtered: int | None = None
    n_trimmed: int | None = None
    n_features: int
    n_masked_features: int | None = None
    n_clusters: int | None = None
    sizes: list[int] | None = None
    yields: list[float] | None = None
    yield_errors: list[float] | None = None
    n_classes: int | None = None
    composition: list[list[dict[str, Any]]] | None = None
    exemplars: list[int | None] | None = None
    exemplar_ids: list[int | str | None] | None = None
    frequency: list[float] | None = None
    persistence: list[float | None] | None = None
    time_step: str | None = None

    seed: int | None = None
    scores: dict[str, float | None] | None = None
    k_scores: list[dict[str, Any]] | None = None
    k_at_edge: bool | None = None
    k_evidence: dict[str, Any] | None = None
    stability: dict[str, Any] | None = None
    rival: dict[str, float] | None = None
    inertia: float | None = None
    n_iter: int | None = None
    standardized: bool | None = None  # where that was left to the data
    n_components: int | None = None
    explained_variance: float | None = None
    converged: bool | None = None
    search_cut: bool | None = None
    feature_weights: dict[str, float] | None = None
    agreement: dict[str, float] | None = None
    profiles: list[dict[str, str]] | None = None
    centers: list[list[float | None]] | None = None
    n_added: int | None = None
    new_clusters: list[int] | None = None

    columns: list[str] | None = None
    left_out: dict[str, str] | None = None
    label: str | None = None
    id: str | None = None
    weight: str | None = None
    where: str | None = None
    notes: list[str] | None = None

    resumed: bool | None = None
    output: str | None = None
    report: str | None = None
    other: dict[str, Any] = field(default_factory=dict)  # keys that only --json shows

    @staticmethod
    def of(kind: str, values: Mapping[str, Any]) -> Summary:
        """The summary of this kind, from the values that `to_json` gives."""
        typed = Summary if kind == Summary.kind else module_of(kind, "summary").SUMMARY
        return typed.from_json(values)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        names = {f.name for f in fields(cls)}
        known = {name: value for name, value in values.items() if name in names}
        return cls(**known, other={n: v for n, v in values.items() if n not in names})

    def to_json(self) -> dict[str, Any]:
        given = {name: v for name, v in vars(self).items() if v is not None and name != "other"}
        return {"kind": self.kind} | given | self.other

    def about_input(self, listed: Callable[[Sequence[str]], str]) -> Iterator[tuple[str, str]]:
        """Headings and texts that say how the input was read."""
        for role in ("label", "id", "weight"):
            yield role.capitalize(), getattr(self, role) or ""
        by_reason = defaultdict(list)
        for name, reason in (self.left_out or {}).items():
            by_reason[reason].append(name)
        for reason, names in by_reason.items():
            yield "Left out", f"{listed(names)} ({reason})"
        for note in self.notes or ():
            yield "Note", note

    # The terminal

    def lines(self) -> Iterator[str]:
        yield from self.body()
        if self.resumed:
            yield from ("", "Resumed from the checkpoint of an interrupted run")
        if paths := [path for path in (self.output, self.report) if path]:
            yield from ("", f"Wrote {' and '.join(paths)}")

    def body(self) -> Iterator[str]:
        yield f"{self.n_samples:,} rows x {self.n_features:,} features {self.outcome()}"
        for heading, text in self.facts():
            wrapper = textwrap.TextWrapper(LINE_WIDTH, f"  {heading:<10}", " " * 12)
            wrapper.break_on_hyphens = False  # which would split an option's name
            yield from wrapper.wrap(printable(text))
        if self.k_scores and self.n_clusters and not self.k_evidence:
            yield from _k_table(self.k_scores, self.n_clusters)
        if self.sizes:
            yield from self._cluster_table(self.sizes)
        if self.sizes and self.composition:
            yield from self._class_table(self.composition, _largest(self.sizes))

    def outcome(self) -> str:
        return f"in {counted(self.n_clusters or 0, 'cluster')}"

    def facts(self) -> Iterator[tuple[str, str]]:
        if self.columns != list(map(str, range(len(self.columns or [])))):
            yield "Columns", _on_terminal(self.columns or [])
        weights = sorted((self.feature_weights or {}).items(), key=lambda pair: -pair[1])
        if any(weight != 1 for _, weight in weights):
            yield "Weights", _on_terminal([f"{name[:50]}={value:.3g}" for name, value in weights])
        yield from self.about_input(_on_terminal)
        if self.standardized:
            yield "Note", f"the {STANDARDIZED}; --no-standardize keeps their units"
        if self.n_masked_features:
            masked = counted(self.n_masked_features, "feature")
            yield "Masked", f"{masked} with no value in any row, left out"
        if self.n_filtered:
            yield "Cut", f"{counted(self.n_filtered, 'row')} failed {self._cut}, labelled -1"
        if self.n_skipped:
            yield "Skipped", f"{self.n_skipped:,} rows with a missing value, labelled -1"
        if self.n_trimmed:
            yield "Trimmed", f"{counted(self.n_trimmed, 'row')} far from any centre, labelled -1"
        if self.n_components and self.explained_variance is not None:
            yield "PCA", _components(self.n_components, self.explained_variance)
        if self.n_iter is not None:
            yield "Fit", f"{_named(self.costs())}, passes {self.n_iter}, seed {self.seed}"
        yield "Scores", _named(self.scores or {})
        yield "Agreement", _named(self.agreement or {})
        if self.k_evidence:
            yield "Chosen k", " ".join(about_k(self.k_evidence, self.n_clusters or 0))
        if self.stability:
            yield "Stability", " ".join(about_stability(self.stability))
        elif self.rival:
            yield "Note", f"{about_rival(self.rival)} --stability shows which clusters hold."
        if self.k_at_edge:
            yield "Note", f"the {K_AT_EDGE}"
        if self.converged is False:
            yield "Note", f"the {STILL_MOVING} {self.n_iter:,}"
        if self.search_cut:
            yield "Note", f"the {SEARCH_CUT}"

    def costs(self) -> dict[str, Any]:
        return {"inertia": self.inertia}

    @property
    def _cut(self) -> str:
        return f"“{self.where}”" if self.where else "the selection"

    def cluster_columns(self) -> dict[str, list[str]]:
        """Further columns for the table of clusters, by their headings."""
        columns = {}
        if self.yields and self.yield_errors:
            columns["yield"] = list(map(_with_error, self.yields, self.yield_errors, strict=True))
        if self.persistence:
            heading = f"persistence ({self.time_step}s)"
            columns[heading] = ["" if v is None else f"{v:,.1f}" for v in self.persistence]
        if self.exemplar_ids:
            columns["exemplar"] = [shortened(printable(number(v)), 40) for v in self.exemplar_ids]
        elif self.exemplars:
            columns["exemplar"] = ["" if row is None else f"row {row}" for row in self.exemplars]
        return columns

    @property
    def share_heading(self) -> str:
        return "frequency" if self.frequency else "share"

    def class_name(self, name: str) -> str:
        """A bare number would read as a cluster's."""
        return f"{self.label}={name}" if self.label and name.lstrip("-").isdecimal() else name

    def main_classes(self, j: int, most: int = MOST_TRAITS) -> list[Trait]:
        """The largest known classes in cluster j."""
        entries = self.composition[j][:most] if self.composition else []
        return [("", self.class_name(entry["class"]), _part(entry)) for entry in entries]

    def _class_table(self, lists: list[list[dict[str, Any]]], shown: list[int]) -> Iterator[str]:
        about = f"share of each cluster's {'yield' if self.yields else 'rows'} (enrichment)"
        yield from ("", f"  {self.label or 'Classes'}: {about}")
        names = sorted({entry["class"] for entries in lists for entry in entries})
        if (self.n_classes or 0) <= MOST_CLASS_COLUMNS:
            cells = [{entry["class"]: _part(entry) for entry in entries} for entries in lists]
            rows = [[str(j), *(cells[j].get(name, "-") for name in names)] for j in shown]
            headings = [shortened(printable(self.class_name(name)), 24) for name in names]
            yield from table(["cluster", *headings], rows)[1:]
            return
        for j in shown:
            parts = (f"{shortened(name, 32)} {text}" for _, name, text in self.main_classes(j))
            yield f"{j:>9}  {', '.join(parts)}"

    def _cluster_table(self, sizes: list[int]) -> Iterator[str]:
        shown, names, total = _largest(sizes), self.columns or [], max(sum(sizes), 1)
        header, more = ["cluster", "rows", self.share_heading], self.cluster_columns()
        rows = [[str(j), f"{sizes[j]:,}", f"{sizes[j] / total:.1%}"] for j in shown]
        if self.centers and not self.profiles and len(names) <= MOST_CENTER_COLUMNS:
            for i, name in enumerate(names):
                header.append(name[:20])
                for j, row in zip(shown, rows, strict=True):
                    row.append(number(self.centers[j][i]))
        header += more
        for j, row in zip(shown, rows, strict=True):
            row += (column[j] for column in more.values())
        lines = table(header, rows)
        yield from lines[:2]
        for j, line in zip(shown, lines[2:], strict=True):
            traits = [f"{name}: {value}" for _, name, value in self._encoded_traits(j)]
            for i, trait in enumerate(traits or [""]):
                yield f"{' ' * len(line) if i else line}  {trait}"
        if len(sizes) > len(shown):
            yield f"  and {len(sizes) - len(shown):,} smaller clusters"

    def _encoded_traits(self, j: int) -> list[Trait]:
        """With --encode, a cluster in the terms of the original columns."""
        typical = self.profiles[j] if self.profiles else {}
        return [("", name, text) for name, text in typical.items()][:MOST_TRAITS]

    # The report and Jupyter, which have the result's arrays at hand

    def sentences(self, result: Result) -> Iterator[str]:
        sizes, k = result.sizes, result.k
        if self.k_scores is not None and k == 1:
            yield "The search for the number of clusters found no separate groups."
        elif self.k_scores is not None:
            yield "The number of clusters was chosen automatically."
        if self.k_evidence:
            yield from about_k(self.k_evidence, k)
        if self.stability:
            yield from about_stability(self.stability)
        if k > 1 and sizes.min() == sizes.max():
            yield f"Each {self.cluster} has {counted(sizes[0], result.item)}."
        elif k > 1:
            most = f"{share(sizes.max() / sizes.sum())} of the {result.items}"
            yield f"The largest {self.cluster} holds {most}, and the smallest has {sizes.min():,}."
        yield from self.findings(result)

    def findings(self, result: Result) -> Iterator[str]:
        if (silhouette := (self.scores or {}).get("silhouette")) is not None:
            verdicts = (text for least, text in SILHOUETTES.items() if silhouette >= least)
            yield f"The clusters {next(verdicts, 'overlap heavily')} (silhouette {silhouette:.2f})."
        field = result.map_dims or result.curve_dim
        if (
            "feature_mean" in result
            and result.k > 1
            and self.n_features > MOST_TRAITS
            and not field
        ):
            main = np.argsort(-(result.sizes @ result.deviations**2))[:MOST_TRAITS]
            *first, last = (f"“{shortened(result.name(i), 60)}”" for i in main)
            yield f"They differ most in {', '.join(first)} and {last}."
        if "explained_variance_ratio" in result:
            shares = result["explained_variance_ratio"]
            yield f"They were found on {_components(len(shares), shares.sum())}."
        if self.composition and result.k > 1:
            yield from self._most_enriched(self.composition)
        # With weights, or few classes for many clusters, the count of rows right says little.
        if self.agreement and not self.yields and result.k <= 2 * (self.n_classes or result.k):
            right = f"{share(self.agreement['accuracy'])} of the {result.items}"
            yield f"Paired one to one with the known classes, they get {right} right."

    def _most_enriched(self, lists: list[list[dict[str, Any]]]) -> Iterator[str]:
        # Enrichment is highest for one stray row of a rare class, so weigh it by the yield.
        def gain(pair: tuple[int, dict[str, Any]]) -> float:
            times = pair[1]["enrichment"] or 0
            return pair[1]["yield"] * np.log(times) if times >= LEAST_ENRICHMENT else 0

        j, entry = max(((j, e) for j, entries in enumerate(lists) for e in entries), key=gain)
        if gain((j, entry)) > 0:
            part = f"{share(entry['fraction'])} “{shortened(self.class_name(entry['class']), 60)}”"
            part += " by yield" * bool(self.yields)
            overall = share(entry["fraction"] / entry["enrichment"])
            yield f"{self.cluster.capitalize()} {j} is {part}, against {overall} overall."

    def cautions(self, result: Result) -> Iterator[str]:
        if self.n_filtered:
            failed = counted(self.n_filtered, result.item)
            yield f"Left out for failing {self._cut}, and labelled -1: {failed}."
        if self.n_trimmed:
            trimmed = counted(self.n_trimmed, result.item)
            yield f"Trimmed for lying far from any centre, and labelled -1: {trimmed}."
        if "feature_mean" in result and (masked := int(np.isnan(result["feature_mean"]).sum())):
            yield f"Left out for having no value in any row: {counted(masked, self.feature)}."
        if self.n_skipped:
            skipped = counted(self.n_skipped, result.item)
            yield f"Left out for {self.skipped_for}, and labelled -1: {skipped}."
        if "encoding" in result.attrs and "centers" in result:
            yield "Centres are encoded: numbers and dates as z-scores, and categories as shares."
        if self.standardized and result.settings["standardize"] == "auto":
            yield f"The {STANDARDIZED}."
        if self.rival:
            yield about_rival(self.rival)
        if self.k_at_edge:
            yield f"The {K_AT_EDGE}."
        if self.iterative and self.converged is False:
            yield f"The {STILL_MOVING} {self.n_iter:,}."
        if self.search_cut:
            yield f"The {SEARCH_CUT}."
        if empty := int(np.count_nonzero(result.sizes == 0)):
            yield f"Empty: {counted(empty, self.cluster)}."

    def figures(self) -> dict[str, Any]:
        """The few numbers that stand at the top of the page."""
        agreement = None if self.yields else self.agreement  # which takes no account of weights
        scores = {**(self.scores or {}), **(agreement or {})}
        width = {self.feature + "s" * (self.n_features != 1): self.n_features}
        return width | self.fit_figures() | {n: v and round(v, 3) for n, v in scores.items()}

    def fit_figures(self) -> dict[str, Any]:
        return {"inertia": self.inertia}

    def cluster_row(self, result: Result, j: int) -> dict[str, Any]:
        """Cluster j's `traits`, and its `members` or `spark` for the extra column."""
        if "centers" not in result or not result.sizes[j]:
            return {}
        if self.profiles:
            return {"traits": self._encoded_traits(j)}
        gaps, center, mean = result.deviations[j], result["centers"][j], result.moments[0]
        traits = []
        main = np.argsort(-np.abs(gaps), kind="stable")[:MOST_TRAITS]
        if result.map_dims or result.curve_dim:  # the largest gaps would be each other's neighbours
            apart = np.nan_to_num((center - mean) / result.field_spread)
            ends = [
                i for i, sign in ((apart.argmax(), 1), (apart.argmin(), -1)) if sign * apart[i] > 0
            ]
            main = np.array(ends, int)
        for i in main:
            if abs(gaps[i]) >= LEAST_DEVIATION:
                text = result.rounded(center[i], i)
                text += "" if result.anomalies else f" (overall {result.rounded(mean[i], i)})"
                traits.append(("▼▲"[int(gaps[i] > 0)], result.name(i), text))
        return {"traits": traits}

    def tables(self) -> dict[str, list[list[str]]]:
        """Rows of text, headings first, by the name of the plot that they follow."""
        if not (self.composition and self.sizes) or (self.n_classes or 0) > MOST_CLASS_COLUMNS:
            return {}
        names = sorted({entry["class"] for entries in self.composition for entry in entries})
        unit = "Yield" if self.yields else "Rows"
        rows = [
            ["Cluster", *(f"{unit} of {shortened(self.class_name(name), 24)}" for name in names)]
        ]
        for j in _largest(self.sizes):
            cells = {
                e["class"]: _with_error(e["yield"], e["yield_error"])
                if self.yields
                else f"{e['rows']:,}"
                for e in self.composition[j]
            }
            rows.append([str(j), *(cells.get(name, "0") for name in names)])
        return {"classes": rows}

    def details(self, result: Result) -> Iterator[tuple[str, str]]:
        """Where the result came from, and how to make it again."""
        attrs = result.attrs
        yield "Input", on_page(attrs.get("source", []))
        yield "Clusters from", attrs.get("result", "")
        if attrs.get("columns", {}).get("named"):
            yield "Columns", on_page(attrs["columns"]["used"])
        yield "Selection", self.where or ""
        yield from self.about_input(on_page)
        given = {name: value for name, value in result.settings.items() if value is not None}
        yield "Settings", ", ".join(f"{n}={shortened(str(v), 60)}" for n, v in given.items())
        yield "Full passes", str(self.n_iter or "") * self.iterative
        yield "Seed", str(attrs.get("seed", ""))
        yield "Fingerprint", attrs.get("fingerprint", "")
        yield "Versions", ", ".join(" ".join(pair) for pair in attrs.get("versions", {}).items())


def _largest(sizes: list[int]) -> list[int]:
    return sorted(sorted(range(len(sizes)), key=lambda j: -sizes[j])[:MOST_ROWS])


def _components(count: int, explained: float) -> str:
    return f"{counted(count, 'principal component')}, with {share(explained)} of the variance"


def _with_error(value: float | None, error: float | None) -> str:
    """To two digits of the error."""
    if value is None or not error or not 1e-4 <= error < 1e9:
        return " ± ".join(map(number, (value, error) if error else (value,)))
    places = 1 - int(np.floor(np.log10(error)))
    return " ± ".join(f"{round(v, places):z,.{max(places, 0)}f}" for v in (value, error))


def _part(entry: dict[str, Any]) -> str:
    """A class's fraction of a cluster, and its enrichment there."""
    if entry["fraction"] is None:
        return "undefined"
    times = entry["enrichment"]
    factor = "" if times is None else f" ({times:,.{2 if abs(times) < 10 else 0}f}x)"
    return share(entry["fraction"]) + factor


def on_page(names: Sequence[str]) -> str:
    return first_few(names, MOST_PAGE_NAMES, lambda name: shortened(name, 120))


def _on_terminal(names: Sequence[str]) -> str:
    return first_few(names, MOST_TERMINAL_NAMES, lambda name: name[:60])


def _named(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{title(n)} {number(v)}" for n, v in values.items() if v is not None)


def _k_table(scores: list[dict[str, Any]], best: int) -> Iterator[str]:
    near = sorted(scores, key=lambda row: abs(row.get("k", best) - best))[:MOST_K_ROWS]
    yield from table(list(scores[0]), [[*map(number, r.values())] for r in scores if r in near])
    peak = max(scores, key=lambda row: row.get("score") or float("-inf"))
    if "objective" in peak and peak["k"] > best:
        yield f"  The score peaks at {peak['k']}, but its clusters form only {best} groups."
