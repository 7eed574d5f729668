"""Options that commands share.

A field declared as `Annotated[type, help, *short flags]` is an option and a job file's key.
"""

import re
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Literal, NamedTuple

from shoalkit.errors import InputError

DEFAULT_SEED = 0

K = Annotated[str | None, "Clusters: a number, 'auto', or a range such as 2:20.", "-k"]
Seed = Annotated[int | None, "The same seed gives the same result anywhere."]
Distances = Annotated[bool, "Also give each row's distance to its centre, and an outlier score."]
Stability = Annotated[bool, "Refit on resamples, to see which clusters come back."]

# The estimators' settings whose option has another name.
OPTION_NAMES = {"random_state": "seed", "n_clusters": "k", "k_range": "k"}


@dataclass
class Output:
    """All that a command may write. Subclasses turn the plain fields into options."""

    output: Annotated[str, "Where to write.", "-o"]
    overwrite: Annotated[bool, "Replace an earlier output of shoalkit's."] = False
    export: str | None = None
    restart: bool = False
    report: str | None = None
    update: str | None = None
    distances: bool = False
    stability: bool = False
    record: Any = None  # the `workflows.rerun.RunRecord` of a run from a job file

    @property
    def path(self) -> str:
        return self.update or self.output

    def variables(self, estimator: Any, features: Any) -> dict[str, Any]:
        """What the result is to hold for each row, besides its label."""
        return {}


@dataclass
class ReportedOutput(Output):
    report: Annotated[str | None, "Also write a report, as this .html page."] = None


@dataclass
class LabelsOutput(ReportedOutput):
    distances: Distances = False


@dataclass
class ResultOutput(ReportedOutput):
    export: Annotated[str | None, "Also write the labels to this .csv, .parquet or .nc."] = None
    restart: Annotated[bool, "Discard the checkpoint of an interrupted run."] = False


@dataclass
class UpdatedOutput(ResultOutput):
    output: Annotated[str, "Where to write a new result: .zarr or .nc.", "-o"] = ""
    update: Annotated[str | None, "Add the input to this result, in place."] = None

    def __post_init__(self) -> None:
        if bool(self.output) == bool(self.update):
            raise InputError("give either -o for a new result, or --update for an existing one")
        if self.update and self.stability:
            raise InputError("--stability needs all the rows, and so a new result", "stability")


@dataclass
class EstimatorOptions:
    """An estimator's settings. None keeps that estimator's own default."""

    k: K = None
    seed: Seed = DEFAULT_SEED

    def settings(self) -> dict[str, Any]:
        """The estimator's keyword arguments, for the options that have a value."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        if "seed" in given:
            given["random_state"] = given.pop("seed")
        if (k := given.pop("k", None)) is None:
            return given
        if span := re.fullmatch(r"(\d+):(\d+)", str(k)):
            return given | {"n_clusters": "auto", "k_range": (int(span[1]), int(span[2]))}
        if not re.fullmatch(r"auto|0*[1-9]\d*", str(k)):
            message = f"-k takes a number from 1, 'auto' or a range like 2:20, not {k!r}"
            raise InputError(message, setting="k")
        return given | {"n_clusters": k if k == "auto" else int(k)}

    def changed(self) -> dict[str, Any]:
        """Those of `settings` that differ from the options' defaults."""
        usual = type(self)().settings()
        return {name: value for name, value in self.settings().items() if value != usual.get(name)}

    def estimator(self, make: Any, **defaults: Any) -> Any:
        """An instance of the class `make`. Unlike in Python, it always has a seed."""
        return make(**{"random_state": DEFAULT_SEED} | defaults | self.settings())

    def reading(self, options: Any) -> Any:
        """The user's `ReadOptions`, as this estimator needs them."""
        return options


@dataclass
class PreparationOptions(EstimatorOptions):
    """What is done to the rows before they are measured."""

    standardize: Annotated[bool | None, "Measure each column in its standard deviations."] = None
    missing: Annotated[
        Literal["skip", "error", "mean"],
        "What a row with a missing value does; 'mean' fills it.",
    ] = "skip"
    pca: Annotated[
        float | None, "Cluster on principal components: a number of them, or a share such as 0.9."
    ] = None

    def settings(self) -> dict[str, Any]:
        given = super().settings()
        if self.pca is not None and self.pca % 1 == 0:
            given["pca"] = int(self.pca)
        return given

    def estimator(self, make: Any, **defaults: Any) -> Any:
        estimator = super().estimator(make, **defaults)
        # Weights given as numbers are the user's own choice of units.
        weighed = isinstance(self.settings().get("feature_weights"), list | dict)
        if self.standardize is None and not (estimator.standardize or weighed):
            estimator.standardize = "auto"
        return estimator

    def reading(self, options: Any) -> Any:
        return replace(options, allow_missing=True) if self.missing == "mean" else options


@dataclass
class FitOptions(PreparationOptions):
    """The settings of the estimators that describe each cluster by a centre."""

    init: Annotated[str | None, "Seeding: the default search, 'k-means++' or 'random'."] = None
    effort: Annotated[float | None, "From time to quality: 0 is quick; 1 by default."] = None
    max_iter: Annotated[int | None, "Most passes over all rows; 300 by default."] = None
    tol: Annotated[float | None, "Relative gain that earns a pass; 1e-4 by default."] = None
    feature_weights: Annotated[
        str | None, "'auto', 'esd', 'none', a weight a column (1,0,2) or some by name (x=0,y=2)."
    ] = None

    def settings(self) -> dict[str, Any]:
        given = super().settings()
        if self.feature_weights is not None:
            given["feature_weights"] = _weights(self.feature_weights)
        return given


class FitCommand(NamedTuple):
    """The command that fits an estimator."""

    help: str
    settings: type[EstimatorOptions]
    output: type[Output] = ResultOutput
    first: str = "output k columns export report"  # the options that lead the help


def _weights(text: str) -> Any:
    if text in ("auto", "esd", "none"):
        return None if text == "none" else text
    try:
        if "=" not in text:
            return [float(part) for part in text.split(",")]
        pairs = [part.rsplit("=", 1) for part in text.split(",")]
        weights = {name.strip(): float(weight) for name, weight in pairs}
    except ValueError:
        raise InputError(
            "--feature-weights takes 'auto', 'esd', 'none', a list like 1,0,2 or names like "
            f"x=0,y=2, not {text!r}",
            setting="feature_weights",
        ) from None
    if len(weights) < len(pairs):
        raise InputError(f"--feature-weights names a column twice in {text!r}", "feature_weights")
    return weights
