"""The `kmeans` command."""

from dataclasses import dataclass
from typing import Annotated, Literal

from shoalkit.options import Distances, FitCommand, FitOptions, Stability, UpdatedOutput


@dataclass
class KMeansOptions(FitOptions):
    metric: Annotated[Literal["euclidean", "cosine"] | None, "cosine clusters directions."] = None
    trim: Annotated[float | None, "Leave this share of the rows, the farthest, out: 0.01."] = None


@dataclass
class KMeansOutput(UpdatedOutput):
    distances: Distances = False
    stability: Stability = False


COMMAND = FitCommand(
    "Cluster with k-means (8 clusters unless -k says otherwise) into a result store.",
    KMeansOptions,
    KMeansOutput,
)
