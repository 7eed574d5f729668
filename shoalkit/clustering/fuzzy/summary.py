"""What is said of a fuzzy c-means fit."""

from dataclasses import dataclass
from typing import Any

from shoalkit.results.summary import Summary


@dataclass(kw_only=True)
class FuzzySummary(Summary):
    kind, method = "fuzzy", "Fuzzy c-means"

    m: float
    objective: float

    def costs(self) -> dict[str, Any]:
        return {"objective": self.objective, "m": self.m} | super().costs()

    def fit_figures(self) -> dict[str, Any]:
        return {"fuzzifier m": self.m, "objective": self.objective}


SUMMARY = FuzzySummary
