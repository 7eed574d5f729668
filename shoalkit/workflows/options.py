"""What the commands that fit have in common. Each field is an option and a job file's key."""

import re
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from shoalkit.errors import InputError


@dataclass
class Output:
    output: Annotated[str, "Where to write.", "-o"]
    overwrite: Annotated[bool, "Replace an earlier output of shoalkit's."] = False


@dataclass(kw_only=True)
class ReportedOutput(Output):
    report: Annotated[str | None, "Also write a report, as this .html page."] = None


@dataclass
class ResultOutput(ReportedOutput):
    export: Annotated[str | None, "Also write the labels to this .csv or .parquet file."] = None
    restart: Annotated[bool, "Discard the checkpoint of an interrupted run."] = False


@dataclass
class FitOptions:
    """An estimator's settings. None keeps that estimator's own default."""

    k: Annotated[str | None, "Clusters: a number, 'auto', or a range such as 2:20.", "-k"] = None
    init: Annotated[str | None, "Seeding: the default search, 'k-means++' or 'random'."] = None
    effort: Annotated[float | None, "Scales the search's work; 1 by default."] = None
    max_iter: Annotated[int | None, "Most passes over all rows; 300 by default."] = None
    tol: Annotated[float | None, "Stop at this relative shift; 1e-4 by default."] = None
    standardize: Annotated[bool | None, "Measure each column in its standard deviations."] = None
    feature_weights: Annotated[
        str | None, "'auto', 'esd', 'none', a weight a column (1,0,2) or some by name (x=0,y=2)."
    ] = None
    missing: Annotated[Literal["skip", "error"], "What a row with a missing value does."] = "skip"
    seed: Annotated[int, "The same seed gives the same result anywhere."] = 0

    def settings(self) -> dict[str, Any]:
        """Keyword arguments for the estimator."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        given["random_state"] = given.pop("seed")
        if isinstance(self.feature_weights, str):
            given["feature_weights"] = _weights(self.feature_weights)
        if (k := given.pop("k", None)) is None:
            return given
        if span := re.fullmatch(r"(\d+):(\d+)", str(k)):
            return given | {"n_clusters": "auto", "k_range": (int(span[1]), int(span[2]))}
        if not re.fullmatch(r"auto|0*[1-9]\d*", str(k)):
            raise InputError(f"-k takes a number from 1, 'auto' or a range like 2:20, not {k!r}")
        return given | {"n_clusters": k if k == "auto" else int(k)}


@dataclass
class FuzzyOptions(FitOptions):
    m: Annotated[str, "The fuzzifier: a number above 1, or 'auto'.", "-m"] = "auto"

    def settings(self) -> dict[str, Any]:
        try:
            m = self.m if self.m == "auto" else float(self.m)
        except ValueError:
            raise InputError(f"-m takes a number above 1 or 'auto', not {self.m!r}") from None
        return super().settings() | {"m": m}


@dataclass
class FuzzyOutput(ResultOutput):
    memberships: Annotated[bool, "Also store each row's membership of every cluster."] = False


def _weights(text: str) -> Any:
    if text in ("auto", "esd", "none"):
        return None if text == "none" else text
    try:
        if "=" not in text:
            return [float(part) for part in text.split(",")]
        pairs = [part.rsplit("=", 1) for part in text.split(",")]
        return {name.strip(): float(weight) for name, weight in pairs}
    except ValueError:
        raise InputError(
            "--feature-weights takes 'auto', 'esd', 'none', a list like 1,0,2 or names like "
            f"x=0,y=2, not {text!r}"
        ) from None
