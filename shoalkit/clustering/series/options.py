"""The `series` command. `services` shares its settings."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from shoalkit.errors import InputError
from shoalkit.options import Distances, EstimatorOptions, FitCommand, Seed, UpdatedOutput


@dataclass
class SeriesOptions(EstimatorOptions):
    """All default to None, so that an update can tell which were given and must match."""

    seed: Seed = None
    metric: Annotated[
        Literal["auto", "dtw", "convolution", "shape", "euclidean"] | None,
        "By default auto for series, and euclidean for services.",
    ] = None
    window: Annotated[float | None, "DTW's band as a share of the length; 0.15 by default."] = None
    threshold: Annotated[float | None, "Affinity (0 to 1) that joins a subcluster."] = None
    max_prototypes: Annotated[int | None, "Most subclusters kept; 512 by default."] = None
    linkage: Annotated[Literal["graph", "average"] | None, "How subclusters are clustered."] = None
    missing: Annotated[Literal["skip", "error"] | None, "'error' refuses gaps."] = None

    def reading(self, options: Any) -> Any:
        if options.weight or options.encode:
            raise InputError("series take neither --weight nor --encode")
        return replace(options, allow_missing=True)


@dataclass
class SeriesOutput(UpdatedOutput):
    distances: Distances = False


COMMAND = FitCommand(
    "Cluster time series, one a row, by their shape (-k auto by default); or add to a result.",
    SeriesOptions,
    SeriesOutput,
    first="output k id update report",
)
