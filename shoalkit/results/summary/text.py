"""A summary as lines for the terminal."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shoalkit.results.reliability import about_k, about_rival, about_stability
from shoalkit.results.summary.fields import (
    K_AT_EDGE,
    MOST_CLASS_COLUMNS,
    SEARCH_CUT,
    STANDARDIZED,
    STILL_MOVING,
    SummaryFields,
    class_share,
    components,
    largest,
)
from shoalkit.results.terminal import LINE_WIDTH, table
from shoalkit.words import counted, first_few, number, printable, shortened, title

# How much is shown. All were chosen by eye, to fit a screen.
MOST_CENTER_COLUMNS = 6  # with more, the centres are left out
MOST_K_ROWS = 9
MOST_TERMINAL_NAMES = 40


class TextLayout(SummaryFields):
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
            yield from self._class_table(self.composition, largest(self.sizes))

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
            yield "Cut", f"{counted(self.n_filtered, 'row')} failed {self.selection}, labelled -1"
        if self.n_skipped:
            yield "Skipped", f"{self.n_skipped:,} rows with a missing value, labelled -1"
        if self.n_trimmed:
            yield "Trimmed", f"{counted(self.n_trimmed, 'row')} far from any centre, labelled -1"
        if self.n_components and self.explained_variance is not None:
            yield "PCA", components(self.n_components, self.explained_variance)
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

    def _class_table(self, lists: list[list[dict[str, Any]]], shown: list[int]) -> Iterator[str]:
        about = f"share of each cluster's {'yield' if self.yields else 'rows'} (enrichment)"
        yield from ("", f"  {self.label or 'Classes'}: {about}")
        names = sorted({entry["class"] for entries in lists for entry in entries})
        if (self.n_classes or 0) <= MOST_CLASS_COLUMNS:
            cells = [{entry["class"]: class_share(entry) for entry in entries} for entries in lists]
            rows = [[str(j), *(cells[j].get(name, "-") for name in names)] for j in shown]
            headings = [shortened(printable(self.class_name(name)), 24) for name in names]
            yield from table(["cluster", *headings], rows)[1:]
            return
        for j in shown:
            parts = (f"{shortened(name, 32)} {text}" for _, name, text in self.main_classes(j))
            yield f"{j:>9}  {', '.join(parts)}"

    def _cluster_table(self, sizes: list[int]) -> Iterator[str]:
        shown, names, total = largest(sizes), self.columns or [], max(sum(sizes), 1)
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
            traits = [f"{name}: {value}" for _, name, value in self.encoded_traits(j)]
            for i, trait in enumerate(traits or [""]):
                yield f"{' ' * len(line) if i else line}  {trait}"
        if len(sizes) > len(shown):
            yield f"  and {len(sizes) - len(shown):,} smaller clusters"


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
