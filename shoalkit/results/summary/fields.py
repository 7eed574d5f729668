"""What a summary holds, and the wording that the terminal and the page share."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

import numpy as np

from shoalkit.results.terminal import MOST_ROWS
from shoalkit.words import counted, number, printable, share, shortened

# How much is shown. All were chosen by eye, to fit a screen.
MOST_TRAITS = 3  # features that describe a cluster
MOST_CLASS_COLUMNS = 5  # with more classes, each cluster names its largest
MOST_LISTED_FEATURES = 5000  # with more, their names and the centres are in the store alone

STANDARDIZED = "columns were standardised, since the widest alone would decide the clusters"
STILL_MOVING = "centres were still moving when the fit stopped at pass"
SEARCH_CUT = "search for a start was cut for its cost; a higher effort allows more"
K_AT_EDGE = "best k is at the edge of the range searched; a wider range may do better"

# What marks a cluster out: an arrow or nothing, a name, and its value.
Trait = tuple[str, str, str]


@dataclass(kw_only=True)
class SummaryFields:
    """The fields are the keys of --json, as docs/commands.md lists them. None leaves a key out."""

    kind: ClassVar[str] = "labels"
    method: ClassVar[str] = "Prediction"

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
    standardized: bool | None = None  # only if `standardize` was "auto"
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

    @property
    def selection(self) -> str:
        return f"“{self.where}”" if self.where else "the selection"

    def cluster_columns(self) -> dict[str, list[str]]:
        """Further columns for the table of clusters, by their headings."""
        columns = {}
        if self.yields and self.yield_errors:
            columns["yield"] = list(map(with_error, self.yields, self.yield_errors, strict=True))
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
        """A numeric class is shown as "label=3", so that it is not taken for cluster 3."""
        return f"{self.label}={name}" if self.label and name.lstrip("-").isdecimal() else name

    def main_classes(self, j: int, most: int = MOST_TRAITS) -> list[Trait]:
        """The largest known classes in cluster j."""
        entries = self.composition[j][:most] if self.composition else []
        return [("", self.class_name(entry["class"]), class_share(entry)) for entry in entries]

    def encoded_traits(self, j: int) -> list[Trait]:
        """With --encode, a cluster in the terms of the original columns."""
        typical = self.profiles[j] if self.profiles else {}
        return [("", name, text) for name, text in typical.items()][:MOST_TRAITS]


def largest(sizes: list[int]) -> list[int]:
    return sorted(sorted(range(len(sizes)), key=lambda j: -sizes[j])[:MOST_ROWS])


def components(count: int, explained: float) -> str:
    return f"{counted(count, 'principal component')}, with {share(explained)} of the variance"


def with_error(value: float | None, error: float | None) -> str:
    """Such as "120.0 ± 3.4", with both rounded to two significant digits of the error."""
    if value is None or not error or not 1e-4 <= error < 1e9:
        return " ± ".join(map(number, (value, error) if error else (value,)))
    places = 1 - int(np.floor(np.log10(error)))
    return " ± ".join(f"{round(v, places):z,.{max(places, 0)}f}" for v in (value, error))


def class_share(entry: dict[str, Any]) -> str:
    """A class's fraction of a cluster, and its enrichment there."""
    if entry["fraction"] is None:
        return "undefined"
    times = entry["enrichment"]
    factor = "" if times is None else f" ({times:,.{2 if abs(times) < 10 else 0}f}x)"
    return share(entry["fraction"]) + factor
