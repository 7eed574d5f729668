"""The `kmeans` command."""

from dataclasses import dataclass
from typing import Annotated

from shoalkit.options import FitCommand, FitOptions


@dataclass
class KMeansOptions(FitOptions):
    trim: Annotated[float | None, "Leave this share of the rows, the farthest, out: 0.01."] = None


COMMAND = FitCommand(
    "Cluster with k-means (8 clusters unless -k says otherwise) into a result store.", KMeansOptions
)
