"""What estimators that describe each cluster by a centre have in common."""

import warnings
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from shoalkit.clustering import scores
from shoalkit.clustering.base import settings
from shoalkit.clustering.base.assignment import MASS, SIZE, SQUARES, all_distances, nearest_labels
from shoalkit.clustering.base.checkpoint import Checkpoint
from shoalkit.clustering.base.estimator import Clusterer
from shoalkit.clustering.base.first_pass import survey
from shoalkit.clustering.base.fit import Job
from shoalkit.clustering.base.projection import project_sample
from shoalkit.clustering.kmeans.passes import measure, sum_of_squares
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.clustering.prepare.weights import check_weights, find_weights
from shoalkit.errors import InputError
from shoalkit.progress import show_progress, stage
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.containers import Data, as_data


class CenterClusterer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Clusterer):
    """Opens the data, leaves `_find_centers` to the method, and measures the result."""

    # The settings that every subclass takes.
    init: Any
    effort: float
    max_iter: int
    tol: float
    standardize: bool
    feature_weights: Any

    # Set by `_find_centers`; the last two only when it chooses k.
    n_iter_: int
    k_scores_: list[dict[str, Any]]
    k_at_edge_: bool

    # The names that `init` takes, and the class of its settings object.
    _inits: ClassVar[tuple[str, ...]]
    _search_settings: ClassVar[type]
    # Whether constant columns are dropped, and weights reported, without `feature_weights` too.
    _always_weighs: ClassVar[bool] = False

    @abstractmethod
    def _find_centers(self, job: Job, start: np.ndarray | None) -> np.ndarray:
        """Centres in the input's units, from `start` if `init` was an array."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. `y` is ignored."""
        self._check_settings()
        data = as_data(X, self.feature_dim)
        start = None
        if not isinstance(self.init, str | self._search_settings):
            start = settings.check_centers(self.init, self.n_clusters, data.n_features)
        rule = check_weights(self.feature_weights, data.layout, data.n_features)
        checkpoint = Checkpoint(self.checkpoint)
        seed = self._choose_seed(checkpoint)
        about = {"estimator": type(self).__name__, **self._settings(), "random_state": seed}
        checkpoint.claim(about)

        with show_progress(self.verbose), self._open(data, sample_weight) as runtime:
            with stage("Reading"):
                found = survey(runtime, data.layout, self.missing, seed)
            checkpoint.claim(about, found.fingerprint)
            least = self._k_bounds()[0] if start is None else len(start)
            if least > found.n_usable:
                raise InputError(
                    f"cannot make {least:,} clusters from n_samples={found.n_usable:,} usable rows"
                )
            self._forget()
            spread = np.sqrt(found.variance)
            scale = (
                1 / np.where(spread > 0, spread, 1) if self.standardize else np.ones_like(spread)
            )
            frame = Frame.around(found.sample, scale)
            job = Job(runtime, found, frame, seed, checkpoint, self.n_jobs, self.tol, self.max_iter)
            if self.feature_weights is not None or self._always_weighs:
                self.feature_weights_ = find_weights(rule, job)
                job.frame = Frame.around(found.sample, scale * np.sqrt(self.feature_weights_))
            centers = self._find_centers(job, start).astype(runtime.dtype)
            checkpoint.flush()
            self._record(job, data, centers)
        return self

    def _record(self, job: Job, data: Data, centers: np.ndarray) -> None:
        """Measure the centres on all rows, and set the fitted attributes."""
        frame, found = job.frame, job.survey
        with stage("Measuring"):
            measured = measure(job.runtime, frame, centers, labels=not data.lazy)
        totals = measured.totals
        self.cluster_centers_, self.n_clusters_ = centers, len(centers)
        self.scale_ = frame.scale / frame.unit
        self.n_features_in_ = data.n_features
        if data.layout.names:
            self.feature_names_in_ = np.array(data.layout.names, object)
        self.sizes_ = totals[:, SIZE].astype(np.int64)
        self.inertia_ = float(totals[:, SQUARES].sum())
        self.n_samples_, self.n_skipped_ = found.n_rows, found.n_skipped
        self.seed_, self.fingerprint_ = job.seed, found.fingerprint
        self.worker_seconds_, self.moves_ = job.runtime.busy, job.runtime.moves
        self._scores: Any = partial(
            scores.internal, totals, frame, centers, found.mean, found.sample
        )
        self._projection = partial(project_sample, frame, centers, found.sample)
        self.feature_mean_, self.feature_std_ = found.mean, np.sqrt(found.variance)
        if measured.labels is None:
            self.labels_ = self._labels(data)
        else:
            self.labels_ = data.in_kind(measured.labels.reshape(data.array.shape[:-1]))
        if (real := np.count_nonzero(totals[:, MASS])) < len(centers):
            message = f"only {real} of the {len(centers)} clusters are real, and the rest are empty"
            if self.inertia_ * frame.unit**2 <= 1e-9 * job.variance * found.weight:
                message += ": the data probably has no more distinct rows"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and give `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict(self, X: Any) -> Any:
        """Each row's cluster, or -1 for a row with a missing value. Lazy for lazy input."""
        return self._labels(self._like_fitted(X))

    def transform(self, X: Any) -> Any:
        """Each row's distance to every centre. Lazy for lazy input."""
        data = self._like_fitted(X)
        return self._per_row(data, all_distances, None, self.n_clusters_)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the sum of squared distances from the rows of X to their nearest centres."""
        data = self._like_fitted(X)
        with self._open(data, sample_weight) as runtime:
            survey(runtime, data.layout, self.missing, self.seed_)
            return -self._cost(runtime, self._frame(), self.cluster_centers_)

    @property
    def scores_(self) -> dict[str, float | None]:
        """Calinski-Harabasz, Davies-Bouldin and the sampled silhouette; None where undefined."""
        if callable(self._scores):  # worked out on first use: the silhouette can outlast a fit
            self._scores = self._scores()
        return self._scores

    def summary(self) -> dict[str, Any]:
        summary = super().summary() | {"inertia": self.inertia_, "n_iter": self.n_iter_}
        if hasattr(self, "feature_weights_"):
            names = map(str, getattr(self, "feature_names_in_", range(self.n_features_in_)))
            summary["feature_weights"] = dict(
                zip(names, self.feature_weights_.tolist(), strict=True)
            )
        return summary

    def _cost(self, runtime: Runtime, frame: Frame, centers: np.ndarray) -> float:
        return sum_of_squares(runtime, frame, centers)

    def _check_settings(self) -> None:
        super()._check_settings()
        if isinstance(self.init, str):
            settings.check_choice("init", self.init, self._inits)
        settings.check_number("effort", self.effort, 0)
        settings.check_number("max_iter", self.max_iter, 1, whole=True)
        settings.check_number("tol", self.tol, 0)

    def _like_fitted(self, X: Any) -> Data:
        """New data, with its columns checked against those of the fit."""
        check_is_fitted(self)
        # A model that was fitted to an encoded table is given the encoding when it is loaded.
        X = self.prepare_(X) if hasattr(self, "prepare_") else X
        data = as_data(X, self.feature_dim, list(getattr(self, "feature_names_in_", ())))
        if data.n_features != self.n_features_in_:
            raise InputError(
                f"X has {data.n_features} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        return data

    def _frame(self) -> Frame:
        return Frame.around(self.cluster_centers_, self.scale_)

    def _labels(self, data: Data) -> Any:
        return self._per_row(data, nearest_labels, np.int32)

    def _per_row(
        self, data: Data, function: Callable[..., np.ndarray], dtype: Any, width: int | None = None
    ) -> Any:
        """Apply `function(frame, centers, rows)`. A dtype of None means the rows' own."""
        function = partial(function, self._frame(), self.cluster_centers_)
        work = (data.n_features + 8) * (self.n_clusters_ + 8)
        return data.per_row(
            function, dtype, width, missing=self.missing, n_jobs=self.n_jobs, work=work
        )

    @property
    def _n_features_out(self) -> int:
        return self.n_clusters_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "skip"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
