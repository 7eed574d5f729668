"""The `kmeans` command."""

from shoalkit.options import FitCommand, FitOptions

COMMAND = FitCommand(
    "Cluster with k-means (8 clusters unless -k says otherwise) into a result store.", FitOptions
)
