"""The settings of the `series` and `services` commands."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from shoalkit.errors import InputError
from shoalkit.workflows.options import FitOptions, ResultOutput


@dataclass
class SeriesOutput(ResultOutput):
    output: Annotated[str, "Where to write a new result.", "-o"] = ""
    update: Annotated[str | None, "Add the series to this result, in place."] = None


@dataclass
class SeriesOptions:
    """None keeps the default."""

    k: Annotated[
        str | None, "Clusters: a number, 'auto' (default), or a range like 2:20.", "-k"
    ] = None
    metric: Annotated[
        Literal["dtw", "shape", "euclidean"] | None,
        "By default dtw for series, and euclidean for services.",
    ] = None
    window: Annotated[float | None, "DTW's band as a share of the length; 0.15 by default."] = None
    threshold: Annotated[float | None, "Affinity (0 to 1) that joins a subcluster."] = None
    max_prototypes: Annotated[int | None, "Most subclusters kept; 512 by default."] = None
    linkage: Annotated[Literal["graph", "average"] | None, "How subclusters are clustered."] = None
    missing: Annotated[Literal["skip", "error"] | None, "'error' refuses gaps."] = None
    seed: Annotated[int | None, "The same seed gives the same result anywhere; 0 by default."] = (
        None
    )

    def settings(self, **defaults: Any) -> dict[str, Any]:
        """Keyword arguments for the estimator: those that were given, over `defaults`."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        common = FitOptions(given.pop("k", None)).settings()
        given |= {name: common[name] for name in ("n_clusters", "k_range") if name in common}
        return defaults | {"random_state" if n == "seed" else n: given[n] for n in given}


@dataclass
class PlanOptions:
    servers: Annotated[str | None, "Place the services: a count, or a table of speed and load."] = (
        None
    )
    utilization: Annotated[
        float | None, "Scale speeds so that the busiest hour takes this share; 0.7 for a count."
    ] = None
    deadline: Annotated[str | None, "Response time that counts as served, such as 2s."] = None
    replay: Annotated[list[str] | None, "Judge the plan on this other log."] = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is not None and self.servers is None:
                raise InputError(f"--{name} needs --servers")
        if self.utilization is not None and not 0 < self.utilization <= 1:
            raise InputError(
                f"--utilization is a share above 0 and up to 1, not {self.utilization}"
            )
