"""The `fuzzy` command."""

from dataclasses import dataclass
from typing import Annotated, Any

from shoalkit.errors import InputError
from shoalkit.options import Distances, FitCommand, FitOptions, ResultOutput, Stability


@dataclass
class FuzzyOptions(FitOptions):
    m: Annotated[str, "The fuzzifier: a number above 1, or 'auto'.", "-m"] = "auto"

    def settings(self) -> dict[str, Any]:
        try:
            m = self.m if self.m == "auto" else float(self.m)
        except ValueError:
            message = f"-m takes a number above 1 or 'auto', not {self.m!r}"
            raise InputError(message, setting="m") from None
        return super().settings() | {"m": m}


@dataclass
class FuzzyOutput(ResultOutput):
    distances: Distances = False
    stability: Stability = False
    memberships: Annotated[bool, "Also store each row's membership of every cluster."] = False

    def variables(self, estimator: Any, features: Any) -> dict[str, Any]:
        return {"memberships": estimator.predict_proba(features)} if self.memberships else {}


COMMAND = FitCommand(
    "Cluster with fuzzy c-means, choosing k and the informative columns, into a result store.",
    FuzzyOptions,
    FuzzyOutput,
)
