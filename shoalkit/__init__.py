"""Fast clustering of very large scientific data, on threads or on Dask."""

from importlib import import_module
from typing import Any

from shoalkit.kinds import ESTIMATORS

__version__ = "0.2.0"

# Public names load on first use, so that importing the package costs nothing.
_HOMES = {
    **ESTIMATORS,
    "ClusterError": "errors",
    "Harmony": "clustering.fuzzy.harmony",
    "InputError": "errors",
    "MiniBatchKMeans": "clustering.kmeans.estimator",
    "Swarm": "clustering.kmeans.moves",
    "analyze_profile": "profiles.workflow",
    "agreement": "clustering.scores",
    "load": "workflows.predict",
    "open_data": "io.data",
    "open_cluster": "cluster_configs.start",
    "report": "workflows.report",
    "save": "workflows.save",
    "schedule": "runtime.balance.placement",
    "stability": "clustering.selection.resampling",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'shoalkit' has no attribute {name!r}")
    return getattr(import_module(f"shoalkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
