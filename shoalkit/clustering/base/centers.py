"""What estimators that describe each cluster by a centre have in common."""

import warnings
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from shoalkit.clustering import scores
from shoalkit.clustering.base import settings
from shoalkit.clustering.base.assignment import MASS, SIZE, SQUARES, all_distances, nearest_labels
from shoalkit.clustering.base.center_fit import CenterFit, Passes
from shoalkit.clustering.base.estimator import Clusterer, with_settings
from shoalkit.clustering.base.first_pass import first_pass
from shoalkit.clustering.base.fit import Fit
from shoalkit.clustering.base.measure import measure, sum_of_squares
from shoalkit.clustering.base.population import LEAST_EFFORT, search_effort
from shoalkit.clustering.base.projection import project_sample
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.clustering.prepare.scale import column_scale, refuse_rounded_integers
from shoalkit.clustering.prepare.weights import check_weights, find_weights
from shoalkit.progress import stage
from shoalkit.resources import limit_threads
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.containers import as_data
from shoalkit.runtime.data.rows import Data, LabelRecord


@with_settings
class CenterClusterer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Clusterer):
    """Scales the columns, leaves `_find_centers` to the method, and measures the result."""

    _stored_arrays = Clusterer._stored_arrays | {
        "scale_": ("scale", ("feature",)),
        "feature_mean_": ("feature_mean", ("feature",)),
        "feature_std_": ("feature_std", ("feature",)),
        "feature_weights_": ("feature_weights", ("feature",)),
        "shifts_": ("shifts", ("iteration",)),
        "search_history_": ("search_history", ("generation",)),
        "seed_centers_": ("seed_centers", ("cluster", "feature")),
    }
    _stored_values = (
        *Clusterer._stored_values,
        *("inertia_", "n_iter_", "standardized_", "converged_", "search_cut_"),
    )

    # The names that `init` takes, and the class of its settings object.
    _inits: ClassVar[tuple[str, ...]]
    _search_settings: ClassVar[type]
    # Whether constant columns are dropped, and weights reported, without `feature_weights` too.
    _always_weighs: ClassVar[bool] = False

    _: KW_ONLY
    init: Any = None
    effort: float = 1.0
    max_iter: int = 300
    tol: float = 1e-4
    standardize: bool | str = False
    feature_weights: Any = None

    @abstractmethod
    def _find_centers(self, fit: CenterFit, start: np.ndarray | None) -> np.ndarray:
        """Centres in the input's units, from `start` if `init` was an array."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A NumPy, pandas, Dask, zarr or xarray container. xarray may have several sample
            dimensions.
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight, finite and not negative.

        Returns
        -------
        self
        """
        return self._learn(X, sample_weight)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Call `fit` with the same arguments, and give `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def transform(self, X: Any) -> Any:
        """Measure each row's distance to every centre.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        distances : array of shape (n_samples, n_clusters)
            In the scaled units. Lazy if X is.
        """
        return self._per_row(self._like_fitted(X), all_distances, None, self.n_clusters_)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Evaluate the method's objective for these centres on X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        score : float
            Minus the objective, so that higher is better.
        """
        data = self._like_fitted(X)
        with self._open(data, sample_weight) as runtime:
            first_pass(runtime, self._scanner(data, self.seed_))
            return -self._cost(runtime, self._frame(), self.cluster_centers_)

    def summary(self) -> dict[str, Any]:
        summary = super().summary() | {"inertia": self.inertia_, "n_iter": self.n_iter_}
        if self.standardize == "auto":
            summary["standardized"] = self.standardized_
        names = [name for name in ("converged", "search_cut") if hasattr(self, f"{name}_")]
        summary |= {name: getattr(self, f"{name}_") for name in names}
        if hasattr(self, "feature_weights_"):
            names = map(str, getattr(self, "feature_names_in_", range(self.n_features_in_)))
            summary["feature_weights"] = dict(
                zip(names, self.feature_weights_.tolist(), strict=True)
            )
        return summary

    def _fit(self, fit: Fit, data: Data) -> None:
        stats = fit.stats
        refuse_rounded_integers(stats, data)
        weighted = self.feature_weights is not None
        scale, self.standardized_ = column_scale(self.standardize, weighted, stats)

        def scaled(scale: np.ndarray) -> CenterFit:
            frame = Frame.around(stats.sample, scale)
            variance = float(np.mean(stats.variance * frame.scale**2))
            return CenterFit(
                **vars(fit),
                frame=frame,
                variance=variance,
                tol=self.tol,
                max_iter=self.max_iter,
                effort=self.effort,
            )

        if weighted or self._always_weighs:
            rule = check_weights(self.feature_weights, data.layout, data.n_features)
            self.feature_weights_ = find_weights(rule, scaled(scale))
            scale = scale * np.sqrt(self.feature_weights_)
        fit = scaled(scale)
        centers = self._find_centers(fit, self._given_centers(data)).astype(fit.runtime.dtype)
        fit.checkpoint.flush()
        self._measure(fit, data, centers)

    def _search_effort(self, work: int) -> float:
        """For a search whose steps take `work`. One with settings of its own always runs."""
        effort = search_effort(self.effort, work)
        if isinstance(self.init, self._search_settings):
            effort = max(effort, LEAST_EFFORT)
        self.search_cut_ = bool(effort < self.effort)
        return effort

    @property
    def _starts_from_centers(self) -> bool:
        return not isinstance(self.init, str | self._search_settings)

    def _keep_passes(self, start: np.ndarray, passes: Passes) -> np.ndarray:
        """Set the attributes that describe the passes over all rows, and give their centres."""
        self.seed_centers_, self.shifts_ = start, passes.shifts
        self.n_iter_, self.converged_ = len(passes.shifts), passes.converged
        # With given centres or no tolerance, `max_iter` is a usual way to ask for so many passes.
        if not passes.converged and self.tol and not self._starts_from_centers:
            message = f"the fit stopped at max_iter={self.max_iter}, while its passes still gained"
            warnings.warn(message, ConvergenceWarning, stacklevel=6)
        return passes.centers

    def _measure(self, fit: CenterFit, data: Data, centers: np.ndarray) -> None:
        """Set the attributes that describe the centres on all rows."""
        frame, stats, record = fit.frame, fit.stats, LabelRecord(data)
        with stage("Measuring"):
            totals = measure(fit.runtime, frame, centers, record)
        self.labels_ = data.fitted_labels(record, partial(nearest_labels, frame, centers))
        self.cluster_centers_, self.scale_ = centers, frame.scale / frame.unit
        self.sizes_ = totals[:, SIZE].astype(np.int64)
        self.inertia_ = float(totals[:, SQUARES].sum())
        self.feature_mean_, self.feature_std_ = stats.mean, np.sqrt(stats.variance)
        # These two are worked out on first use, as each can take longer than a small fit.
        self._scores: Any = partial(
            scores.internal, totals, frame, centers, stats.mean, stats.sample
        )
        self._plane: Any = partial(project_sample, frame, centers, stats.sample)
        if (real := np.count_nonzero(totals[:, MASS])) < len(centers):
            message = f"only {real} of the {len(centers)} clusters are real, and the rest are empty"
            if self.inertia_ * frame.unit**2 <= 1e-9 * fit.variance * stats.weight:
                message += ": the data probably has no more distinct rows"
            warnings.warn(message, ConvergenceWarning, stacklevel=5)

    @property
    def scores_(self) -> dict[str, float | None]:
        """Calinski-Harabasz, Davies-Bouldin and the sampled silhouette; None where undefined."""
        if callable(self._scores):
            with limit_threads(self.n_jobs):
                self._scores = self._scores()
        return self._scores

    def _projection(self) -> dict[str, Any]:
        return self._plane() if callable(self._plane) else self._plane

    def _restore(self, result: Any) -> None:
        if isinstance(self.init, dict):
            self.init = self._search_settings(**self.init)
        self._scores = result.attrs["scores"]
        names = [name for name in map(str, result) if name.startswith("projection")]
        self._plane = {name: result[name].variable.compute() for name in names}

    def _cost(self, runtime: Runtime, frame: Frame, centers: np.ndarray) -> float:
        return sum_of_squares(runtime, frame, centers)

    def _check_settings(self) -> None:
        super()._check_settings()
        if isinstance(self.init, str):
            settings.check_choice("init", self.init, self._inits)
        if isinstance(self.standardize, str):
            settings.check_choice("standardize", self.standardize, ["auto"])
        settings.check_number("effort", self.effort, 0)
        settings.check_number("max_iter", self.max_iter, 1, whole=True)
        settings.check_number("tol", self.tol, 0)

    def _check_data(self, data: Data) -> None:
        self._given_centers(data)
        check_weights(self.feature_weights, data.layout, data.n_features)

    def _given_centers(self, data: Data) -> np.ndarray | None:
        if isinstance(self.init, str | self._search_settings):
            return None
        centers = self.init
        if hasattr(centers, "columns"):
            centers = as_data(centers, None, data.layout.features.positions).array
        return settings.check_centers(centers, self.n_clusters, data.n_features)

    def _k_bounds(self) -> tuple[int, int | None]:
        if isinstance(self.init, str | self._search_settings):
            return super()._k_bounds()
        return len(self.init), len(self.init)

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
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
