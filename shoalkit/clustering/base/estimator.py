"""What all estimators share: the common settings, the seed, and opening the data."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from shoalkit.clustering.base import settings
from shoalkit.clustering.base.checkpoint import Checkpoint
from shoalkit.errors import InputError
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.containers import Data
from shoalkit.runtime.start import start_runtime


class Clusterer(ClusterMixin, BaseEstimator):
    n_clusters: int | str
    k_range: tuple[int, int] | None
    missing: str
    checkpoint: Any
    random_state: Any
    n_jobs: int | None
    memory_limit: int | str | None
    feature_dim: Any
    verbose: bool

    def summary(self) -> dict[str, Any]:
        """The fit in plain numbers, ready for JSON."""
        check_is_fitted(self)
        summary = {
            "n_samples": self.n_samples_,
            "n_skipped": self.n_skipped_,
            "n_features": self.n_features_in_,
            "n_clusters": self.n_clusters_,
            "sizes": self.sizes_.tolist(),
            "seed": self.seed_,
            "scores": self.scores_,
        }
        if hasattr(self, "k_scores_"):
            summary |= {"k_scores": self.k_scores_, "k_at_edge": self.k_at_edge_}
        return summary

    def to_dataset(self) -> Any:
        """Everything but the labels, as an `xarray.Dataset`."""
        from shoalkit.clustering.base.stored import to_dataset

        check_is_fitted(self)
        return to_dataset(self)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """A notebook shows the clusters once there are any, and until then the settings."""
        if not self.__sklearn_is_fitted__():
            return super()._repr_mimebundle_(**options)
        from shoalkit.plots.page import card

        return {"text/plain": repr(self), "text/html": card(self)}

    def _check_settings(self) -> None:
        if isinstance(self.n_clusters, str):
            settings.check_choice("n_clusters", self.n_clusters, ["auto"])
        else:
            settings.check_number("n_clusters", self.n_clusters, 1, whole=True)
        if self.k_range is not None:
            if np.shape(self.k_range) != (2,):
                raise InputError(f"k_range must be (lowest, highest), not {self.k_range!r}")
            if self.n_clusters != "auto":
                raise InputError("k_range needs n_clusters='auto'")
            settings.check_number("the start of k_range", self.k_range[0], 1, whole=True)
            settings.check_number(
                "the end of k_range", self.k_range[1], self.k_range[0], whole=True
            )
        settings.check_choice("missing", self.missing, ["skip", "error"])
        if not isinstance(self.random_state, np.random.RandomState | np.random.Generator | None):
            settings.check_number("random_state", self.random_state, 0, whole=True)

    def _k_bounds(self) -> tuple[int, int | None]:
        """The fewest and the most clusters allowed; None leaves the search to find its end."""
        if isinstance(self.n_clusters, str):
            return (1, None) if self.k_range is None else (self.k_range[0], self.k_range[1])
        return int(self.n_clusters), int(self.n_clusters)

    def _settings(self) -> dict[str, Any]:
        """The settings that decide the result, apart from the seed."""
        left_out = (*settings.RUN_SETTINGS, "random_state")
        given = self.get_params(deep=False)
        return {name: settings.plain(given[name]) for name in given if name not in left_out}

    def _choose_seed(self, checkpoint: Checkpoint) -> int:
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        if "random_state" in checkpoint.about:
            return checkpoint.about["random_state"]
        if isinstance(self.random_state, np.random.Generator):
            return int(self.random_state.integers(2**31))
        return int(check_random_state(self.random_state).randint(2**31))

    def _forget(self) -> None:
        """Drop an earlier fit, as not every fit sets every attribute."""
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)

    def _open(self, data: Data, sample_weight: Any) -> Runtime:
        rows = data.rows(self.memory_limit, self.n_jobs)
        if not len(rows):
            raise InputError("the data has no rows")
        weights = None if sample_weight is None else data.beside(sample_weight, "sample_weight")
        return start_runtime(rows, weights, self.n_jobs, self.memory_limit)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")
