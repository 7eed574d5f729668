"""What is said of a Gaussian mixture."""

from dataclasses import dataclass
from typing import Any

from shoalkit.results.summary import Summary


@dataclass(kw_only=True)
class MixtureSummary(Summary):
    kind, method = "mixture", "Gaussian mixture"

    covariance_type: str
    log_likelihood: float
    bic: float

    def costs(self) -> dict[str, Any]:
        return {"mean log density": self.log_likelihood, "BIC": self.bic}

    def fit_figures(self) -> dict[str, Any]:
        return self.costs()


SUMMARY = MixtureSummary
