"""A summary as sentences and tables for the report and Jupyter, which have the result's arrays."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from shoalkit.results.reliability import about_k, about_rival, about_stability
from shoalkit.results.summary.fields import (
    K_AT_EDGE,
    MOST_CLASS_COLUMNS,
    MOST_TRAITS,
    SEARCH_CUT,
    STANDARDIZED,
    STILL_MOVING,
    SummaryFields,
    components,
    largest,
    with_error,
)
from shoalkit.words import counted, first_few, share, shortened

if TYPE_CHECKING:
    from shoalkit.results.result import Result

MOST_PAGE_NAMES = 12
LEAST_ENRICHMENT = 1.2  # of a class that the opening sentences name
LEAST_DEVIATION = 0.2  # standard deviations from the mean that make a trait: Cohen's "small"

# The lowest silhouette for each verdict, as in Kaufman and Rousseeuw's "Finding Groups in Data".
SILHOUETTES = {
    0.7: "are well separated",
    0.5: "are compact, but may touch",
    0.25: "touch or overlap",
}


class PageLayout(SummaryFields):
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
            yield f"They were found on {components(len(shares), shares.sum())}."
        if self.composition and result.k > 1:
            yield from self._most_enriched(self.composition)
        # Accuracy ignores weights, and is bound to be low with far more clusters than classes.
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
            yield f"Left out for failing {self.selection}, and labelled -1: {failed}."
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
            return {"traits": self.encoded_traits(j)}
        gaps, center, mean = result.deviations[j], result["centers"][j], result.moments[0]
        traits = []
        main = np.argsort(-np.abs(gaps), kind="stable")[:MOST_TRAITS]
        if result.map_dims or result.curve_dim:  # one high and one low, not 3 adjacent places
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
        for j in largest(self.sizes):
            cells = {
                e["class"]: with_error(e["yield"], e["yield_error"])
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


def on_page(names: Sequence[str]) -> str:
    return first_few(names, MOST_PAGE_NAMES, lambda name: shortened(name, 120))
