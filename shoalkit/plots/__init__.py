"""Pictures of a result.

Each function takes a fitted estimator or a result's `xarray.Dataset`, and gives a matplotlib
figure. It raises `InputError` if the result holds nothing of the kind.
"""

from shoalkit.plots.clusters import centers, label_map, projection, sizes
from shoalkit.plots.fitting import convergence, feature_weights, k_scores, workers
from shoalkit.plots.profiles import balance, bottlenecks, functions, rank_map
from shoalkit.plots.series import prototypes, server_loads

__all__ = [
    "balance",
    "bottlenecks",
    "centers",
    "convergence",
    "feature_weights",
    "functions",
    "k_scores",
    "label_map",
    "projection",
    "prototypes",
    "rank_map",
    "server_loads",
    "sizes",
    "workers",
]
