"""Pictures of a result.

Each function takes a fitted estimator or a result's `xarray.Dataset`, and gives a matplotlib
figure. It raises `InputError` if the result holds nothing of the kind.
"""

from shoalkit.plots.clusters import centers, classes, projection, sizes
from shoalkit.plots.fitting import components, convergence, feature_weights, k_scores, workers
from shoalkit.plots.grids import curves, label_map, maps, timeline
from shoalkit.plots.profiles import balance, bottlenecks, functions, rank_map
from shoalkit.plots.series import prototypes, server_loads

__all__ = [
    "balance",
    "bottlenecks",
    "centers",
    "classes",
    "components",
    "convergence",
    "curves",
    "feature_weights",
    "functions",
    "k_scores",
    "label_map",
    "maps",
    "projection",
    "prototypes",
    "rank_map",
    "server_loads",
    "sizes",
    "timeline",
    "workers",
]
