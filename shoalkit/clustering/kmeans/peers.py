"""The settings of scikit-learn's and dask-ml's k-means, so that their scripts run unchanged."""

from dataclasses import KW_ONLY, fields
from typing import Any

from shoalkit.clustering.base.estimator import with_settings


@with_settings
class PeerSettings:
    """These tune how another library computes, not what it should find, and have no effect."""

    _: KW_ONLY
    algorithm: str = "lloyd"
    copy_x: bool = True
    # MiniBatchKMeans
    batch_size: int | None = None
    compute_labels: bool = True
    init_size: int | None = None
    max_no_improvement: int | None = None
    reassignment_ratio: float | None = None
    # dask-ml
    init_max_iter: int | None = None
    oversampling_factor: float | None = None
    precompute_distances: Any = None


ALGORITHMS = ("lloyd", "elkan", "auto", "full")
PEER_SETTINGS = frozenset(setting.name for setting in fields(PeerSettings))  # type: ignore[arg-type]
