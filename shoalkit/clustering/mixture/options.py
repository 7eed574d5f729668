"""The `mixture` command."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from shoalkit.clustering.fuzzy.options import FuzzyOutput
from shoalkit.options import FitCommand, PreparationOptions


@dataclass
class MixtureOptions(PreparationOptions):
    covariance_type: Annotated[
        Literal["full", "diag"] | None, "Any ellipsoids (the default), or those along the columns."
    ] = None
    effort: Annotated[float | None, "Scales the number of starts; 1 by default."] = None
    max_iter: Annotated[int | None, "Most passes over all rows; 100 by default."] = None
    tol: Annotated[float | None, "Stop at this gain in mean log density; 1e-3 by default."] = None

    def settings(self) -> dict[str, Any]:
        renamed = {"n_clusters": "n_components"}
        return {renamed.get(name, name): value for name, value in super().settings().items()}


COMMAND = FitCommand(
    "Fit a Gaussian mixture (-k auto by default), for groups that are not round.",
    MixtureOptions,
    FuzzyOutput,
)
