"""Pictures of a result.

Each function takes a fitted estimator or a result's `xarray.Dataset`, and gives a matplotlib
figure. It raises `InputError` if the result holds nothing of the kind.
"""

from shoalkit.plots.clusters import centers, label_map, projection, sizes
from shoalkit.plots.fitting import convergence, feature_weights, k_scores, workers
from shoalkit.plots.profiles import bottlenecks, rank_map
from shoalkit.plots.series import prototypes, server_loads

__all__ = [
    "bottlenecks",
    "centers",
    "convergence",
    "feature_weights",
    "k_scores",
    "label_map",
    "projection",
    "prototypes",
    "rank_map",
    "server_loads",
    "sizes",
    "workers",
]
