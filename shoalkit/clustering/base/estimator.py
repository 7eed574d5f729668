"""The lifecycle of a fit, which every estimator shares."""

from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from shoalkit.clustering.base import settings
from shoalkit.clustering.base.checkpoint import Checkpoint
from shoalkit.clustering.base.first_pass import Scanner, first_pass
from shoalkit.clustering.base.fit import Fit
from shoalkit.clustering.selection.result import KChoice
from shoalkit.errors import InputError
from shoalkit.progress import show_progress, stage
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.containers import Data, as_data
from shoalkit.runtime.start import start_runtime

# For each fitted array, its attribute's name, then its variable and dimensions in a result.
StoredArrays = dict[str, tuple[str, tuple[str, ...]]]


class Clusterer(ClusterMixin, BaseEstimator):
    """Checks settings, opens the data, makes the first pass, and leaves `_fit` to the method."""

    kind: ClassVar[str]
    # What a result keeps of a fit. Values become attributes, named without the underscore.
    _stored_arrays: ClassVar[StoredArrays] = {
        "cluster_centers_": ("centers", ("cluster", "feature")),
        "sizes_": ("sizes", ("cluster",)),
    }
    _stored_values: ClassVar[tuple[str, ...]] = (
        *("n_samples_", "n_skipped_", "seed_", "fingerprint_"),
        *("k_scores_", "k_at_edge_", "worker_seconds_", "moves_"),
    )

    n_clusters: int | str
    k_range: tuple[int, int] | None
    missing: str
    checkpoint: Any
    random_state: Any
    n_jobs: int | None
    memory_limit: int | str | None
    feature_dim: Any
    verbose: bool

    cluster_centers_: np.ndarray
    sizes_: np.ndarray
    n_samples_: int
    n_skipped_: int
    # Turns a frame of a table's original columns into features, for a result of `--encode`.
    _encoder: Callable[[Any], Any] | None = None

    @abstractmethod
    def _fit(self, fit: Fit, data: Data) -> np.ndarray | None:
        """Set the centres, the sizes and the method's own attributes, on top of any it has.

        Gives the labels of in-memory rows, or None for lazy ones.
        """

    @abstractmethod
    def _labels(self, data: Data) -> Any:
        """Each row's cluster, in the input's kind of container."""

    @abstractmethod
    def _projection(self) -> dict[str, Any]:
        """The result's variables that show the clusters on a plane."""

    def predict(self, X: Any) -> Any:
        """Give each row its cluster.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            In any container that `fit` takes. Named columns are matched by name.

        Returns
        -------
        labels : array of int32, shape (n_samples,)
            -1 for a row that is left out as missing. Lazy if X is, and on its grid for xarray.
        """
        return self._labels(self._like_fitted(X))

    def summary(self) -> dict[str, Any]:
        """Describe the fit in plain numbers.

        Returns
        -------
        summary : dict
            The counts, sizes and scores, ready for JSON.
        """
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
        """Gather everything but the labels.

        Returns
        -------
        result : xarray.Dataset
            With the variables and attributes of a stored result.
        """
        from shoalkit.clustering.base.stored import to_dataset

        check_is_fitted(self)
        return to_dataset(self)

    def _learn(self, X: Any, sample_weight: Any = None, update: bool = False) -> Self:
        """Fit, or with `update` add to the fit. A failure leaves the estimator as it was."""
        self._check_settings()
        model = copy(self) if update else self._unfitted()
        data = model._like_fitted(X) if update else model._as_data(X)
        model._check_data(data)
        checkpoint = Checkpoint(None if update else self.checkpoint)
        seed = self.seed_ if update else self._choose_seed(checkpoint)
        about = {"estimator": type(self).__name__, **self._settings(), "random_state": seed}
        checkpoint.claim(about)

        with show_progress(self.verbose), self._open(data, sample_weight) as runtime:
            with stage("Reading"):
                stats = first_pass(runtime, model._scanner(data, seed))
            checkpoint.claim(about, stats.fingerprint)
            if not update:
                model._begin(data, stats.n_usable, seed)
            labels = model._fit(Fit(runtime, stats, seed, checkpoint, self.n_jobs), data)

        model.n_clusters_ = len(model.cluster_centers_)
        model.n_samples_ += stats.n_rows
        model.n_skipped_ += stats.n_skipped
        model.fingerprint_ = stats.fingerprint
        model.worker_seconds_, model.moves_ = runtime.busy, runtime.moves
        if labels is None:
            model.labels_ = model._labels(data)
        else:
            model.labels_ = data.in_kind(labels.reshape(data.array.shape[:-1]))
        self.__dict__ = model.__dict__
        return self

    def _unfitted(self) -> Self:
        """A copy without an earlier fit, as not every fit sets every attribute."""
        model = copy(self)
        for name in vars(self):
            if name == "_encoder" or (name.endswith("_") and name[0] != "_"):
                delattr(model, name)
        return model

    def _begin(self, data: Data, n_usable: int, seed: int) -> None:
        """Set what a first fit fixes for good."""
        if (k := self._k_bounds()[0]) > n_usable:
            raise InputError(f"cannot make {k:,} clusters from n_samples={n_usable:,} usable rows")
        self.seed_, self.n_features_in_ = seed, data.n_features
        self.n_samples_ = self.n_skipped_ = 0
        if data.layout.names:
            self.feature_names_in_ = np.array(data.layout.names, object)

    def _keep_choice(self, choice: KChoice) -> None:
        self.k_scores_, self.k_at_edge_ = choice.scores, choice.at_edge

    def _restore(self, result: Any) -> None:
        """Take from a result whatever the method needs beyond what it declares as stored."""

    def _as_data(self, X: Any) -> Data:
        return as_data(X, self.feature_dim)

    def _like_fitted(self, X: Any) -> Data:
        """New data, with its columns checked against those of the fit."""
        check_is_fitted(self)
        X = self._encoder(X) if self._encoder else X
        data = as_data(X, self.feature_dim, list(getattr(self, "feature_names_in_", ())))
        if data.n_features != self.n_features_in_:
            raise InputError(
                f"X has {data.n_features} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        return data

    def _scanner(self, data: Data, seed: int) -> Scanner:
        return Scanner(data.layout, self.missing, seed)

    def _check_data(self, data: Data) -> None:
        """Refuse settings that do not suit the data's shape, before any of it is read."""

    def _check_settings(self) -> None:
        if isinstance(self.n_clusters, str):
            settings.check_choice("n_clusters", self.n_clusters, ["auto"])
        else:
            settings.check_number("n_clusters", self.n_clusters, 1, whole=True)
        if self.k_range is not None:
            settings.check_range("k_range", self.k_range)
            if self.n_clusters != "auto":
                raise InputError("k_range needs n_clusters='auto'", "k_range")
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

    def _open(self, data: Data, sample_weight: Any) -> Runtime:
        rows = data.rows(self.memory_limit, self.n_jobs)
        if not len(rows):
            raise InputError("the data has no rows")
        weights = None if sample_weight is None else data.beside(sample_weight, "sample_weight")
        return start_runtime(rows, weights, self.n_jobs, self.memory_limit)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """A notebook shows the clusters once there are any, and until then the settings."""
        if not self.__sklearn_is_fitted__():
            return super()._repr_mimebundle_(**options)
        from shoalkit.plots.page import card

        return {"text/plain": repr(self), "text/html": card(self)}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "skip"
        return tags
