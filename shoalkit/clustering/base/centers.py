"""What estimators that describe each cluster by a centre have in common."""

import warnings
from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import KW_ONLY, replace
from functools import partial
from operator import attrgetter
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from shoalkit.clustering import scores
from shoalkit.clustering.base import settings
from shoalkit.clustering.base.assignment import (
    MASS,
    SIZE,
    SQUARES,
    all_distances,
    nearest_labels,
    own_distances,
)
from shoalkit.clustering.base.center_fit import CenterFit, Passes
from shoalkit.clustering.base.coreset import step_work
from shoalkit.clustering.base.estimator import with_settings
from shoalkit.clustering.base.first_pass import first_pass
from shoalkit.clustering.base.fit import Fit
from shoalkit.clustering.base.measure import measure, sum_of_squares
from shoalkit.clustering.base.population import LEAST_EFFORT, search_effort
from shoalkit.clustering.base.prepared import PreparedClusterer
from shoalkit.clustering.base.projection import project_sample
from shoalkit.clustering.base.streams import stream
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.clustering.prepare.weights import check_weights, find_weights
from shoalkit.errors import InputError
from shoalkit.progress import stage
from shoalkit.resources import limit_threads
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.containers import as_data
from shoalkit.runtime.data.rows import Data, LabelRecord
from shoalkit.runtime.data.sparse import stacked
from shoalkit.runtime.mapped import RowMap


@with_settings
class CenterClusterer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, PreparedClusterer):
    """Leaves `_find_centers` to the method, and measures the result."""

    _stored_arrays = PreparedClusterer._stored_arrays | {
        "exemplars_": ("exemplars", ("cluster",)),
        "radii_": ("radii", ("cluster",)),
        "shifts_": ("shifts", ("iteration",)),
        "search_history_": ("search_history", ("generation",)),
        "seed_centers_": ("seed_centers", ("cluster", "feature")),
    }
    _stored_values = (
        *PreparedClusterer._stored_values,
        *("inertia_", "n_iter_", "converged_", "search_cut_"),
    )

    # The names that `init` takes, and the class of its settings object.
    _inits: ClassVar[tuple[str, ...]]
    _search_settings: ClassVar[type]
    # Whether constant columns are dropped, and weights reported, without `feature_weights` too.
    _always_weighs: ClassVar[bool] = False
    # What a fit takes at the least, for each multiply-add of one plain step on one thread.
    _seconds_per_work: ClassVar[float]

    n_clusters: int | str = "auto"
    _: KW_ONLY
    init: Any = None
    n_init: int | str = "auto"
    effort: float = 1.0
    max_iter: int = 300
    tol: float = 1e-4

    @abstractmethod
    def _find_centers(self, fit: CenterFit, start: np.ndarray | None) -> np.ndarray:
        """Centres in the input's units, from `start` if `init` was an array."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A NumPy, pandas, Dask, zarr or xarray container. xarray may have several sample
            dimensions. A list of 2-D arrays, such as trajectories, is fitted whole, and gives
            lists of labels.
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight, finite and not negative.

        Returns
        -------
        self
        """
        return self._learn(X, sample_weight)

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

    def _own_distances(self, X: Any) -> Any:
        data, limit = self._like_fitted(X), getattr(self, "trim_limit_", np.inf)
        radii = getattr(self, "radii_", np.full(self.n_clusters_, np.nan))
        return self._per_row(data, partial(own_distances, radii, limit), None, 3)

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
        with limit_threads(self.n_jobs), self._open(data, sample_weight) as raw:
            first_pass(runtime := self._as_measured(raw), self._scanner(data, self.seed_))
            return -self._cost(runtime, *self._frame_and_centers())

    def summary(self) -> dict[str, Any]:
        summary = super().summary() | {"inertia": self.inertia_, "n_iter": self.n_iter_}
        names = [name for name in ("converged", "search_cut") if hasattr(self, f"{name}_")]
        summary |= {name: getattr(self, f"{name}_") for name in names}
        return summary

    def _fit(self, fit: Fit, data: Data) -> None:
        fit, centers = self._solve(fit, data)
        self._measure(fit, data, centers, partial(nearest_labels, fit.frame, centers))

    def _solve(self, fit: Fit, data: Data) -> tuple[CenterFit, np.ndarray]:
        """The fit with its columns scaled and weighed, and the centres that it finds."""
        stats, scale = fit.stats, np.ones(fit.runtime.n_columns)
        if self.pca is None:  # or the scale and the weights went into the components
            scale = self._scale(stats.mean, stats.variance, data)
            if self.feature_weights is not None or self._always_weighs:
                rule = check_weights(self.feature_weights, data.layout, data.n_features)
                self.feature_weights_ = find_weights(rule, self._scaled(fit, scale))
                scale = scale * np.sqrt(self.feature_weights_)
        fit, start = self._scaled(fit, scale), self._given_centers(data)
        if start is not None:
            start = self._on_raw_rows(np.array)(start)
        work = step_work(stats.n_usable, self._k_bounds()[0], len(scale))
        fit.expect_seconds(work * self._seconds_per_work / fit.runtime.threads)
        centers = self._best_run(fit, start).astype(fit.runtime.dtype, copy=False)
        fit.checkpoint.flush()
        return fit, centers

    def _best_run(self, fit: CenterFit, start: np.ndarray | None) -> np.ndarray:
        """The best of `n_init` whole runs, with its attributes. The first is that of `n_init=1`."""
        runs = 1 if self.n_init == "auto" or start is not None else int(self.n_init)
        if runs == 1:
            return self._find_centers(fit, self._called_init(fit) if start is None else start)
        best, base = None, copy(self)
        for number in range(runs):
            seed = int(stream(fit.seed, "restart", number).integers(2**31)) if number else fit.seed
            model, run = (
                copy(base),
                replace(fit, seed=seed, checkpoint=fit.checkpoint.part(str(number))),
            )
            centers = model._find_centers(run, self._called_init(run))
            cost = model._cost(fit.runtime, fit.frame, centers)
            if best is None or cost < best[0]:
                best = cost, centers, model
            # Objectives can be compared at one k only, so the first run's choice stands.
            base.n_clusters, base.k_range = len(centers), None
            if not number:
                self.__dict__.update(_fitted(model))
        assert best is not None
        self.__dict__.update(_fitted(best[2]))
        return best[1]

    def _called_init(self, fit: CenterFit) -> np.ndarray | None:
        """The centres that a function as `init` gives, for all rows in memory or else a sample."""
        if not callable(self.init):
            return None
        rows = fit.stats.sample
        if fit.runtime.in_memory and not fit.stats.n_skipped:
            rows = stacked(fit.runtime.collect("rows", attrgetter("rows")))
        k = self._k_bounds()[0]
        centers = self.init(
            getattr(rows, "csr", rows), k, random_state=np.random.RandomState(fit.seed)
        )
        return settings.check_centers(centers, k, rows.shape[1])

    def _scaled(self, fit: Fit, scale: np.ndarray) -> CenterFit:
        frame = Frame.around(fit.stats.sample, scale)
        variance = float(np.mean(fit.stats.variance * frame.scale**2))
        return CenterFit(
            *(fit.runtime, fit.stats, fit.seed, fit.checkpoint, fit.n_jobs),
            frame=frame,
            variance=variance,
            tol=self.tol,
            max_iter=self.max_iter,
            effort=self.effort,
        )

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

    def _measure(self, fit: CenterFit, data: Data, centers: np.ndarray, label: RowMap) -> None:
        """Set the attributes that describe the centres on all rows, which `label` labels."""
        frame, stats, record = fit.frame, fit.stats, LabelRecord(fit.runtime)
        with stage("Measuring"):
            totals, self.exemplars_ = measure(fit.runtime, frame, centers, record)
        self._keep_centers(centers, frame.scale / frame.unit, stats)
        self.seed_centers_ = self._preparation.undo(self.seed_centers_)
        self.labels_ = data.fitted_labels(record, self._on_raw_rows(label))
        self.radii_ = np.sqrt(totals[:, SQUARES] / np.maximum(totals[:, MASS], 1e-300))
        self.sizes_ = totals[:, SIZE].astype(np.int64)
        self.inertia_ = float(totals[:, SQUARES].sum())
        # These two are worked out on first use, as each can take longer than a small fit.
        self._scores = partial(scores.internal, totals, frame, centers, stats.mean, stats.sample)
        self._plane = partial(project_sample, frame, centers, stats.sample, self._preparation)
        self._keep_totals(fit, centers, totals)

    def _keep_totals(self, fit: CenterFit, centers: np.ndarray, totals: np.ndarray) -> None:
        if (real := np.count_nonzero(totals[:, MASS])) < len(centers):
            message = f"only {real} of the {len(centers)} clusters are real, and the rest are empty"
            if self.inertia_ * fit.frame.unit**2 <= 1e-9 * fit.variance * fit.stats.weight:
                message += ": the data probably has no more distinct rows"
            warnings.warn(message, ConvergenceWarning, stacklevel=5)

    def _restore(self, result: Any) -> None:
        if isinstance(self.init, dict):
            self.init = self._search_settings(**self.init)
        super()._restore(result)
        # Format 1 has only the clusters' summed error, and lacks the total of any weights.
        if "radii" not in result and "weight" not in result.attrs.get("columns", {}):
            self.radii_ = np.full(self.n_clusters_, np.sqrt(self.inertia_ / self.sizes_.sum()))

    def _cost(self, runtime: Runtime, frame: Frame, centers: np.ndarray) -> float:
        return sum_of_squares(runtime, frame, centers)

    def _check_settings(self) -> None:
        super()._check_settings()
        if isinstance(self.init, str):
            settings.check_choice("init", self.init, self._inits)
        if self.n_init != "auto":
            settings.check_number("n_init", self.n_init, 1, whole=True)
        if callable(self.init) and self.n_clusters == "auto":
            raise InputError("a function as init needs a number as n_clusters", "init")
        settings.check_number("effort", self.effort, 0)
        settings.check_number("max_iter", self.max_iter, 1, whole=True)
        settings.check_number("tol", self.tol, 0)

    def _check_data(self, data: Data) -> None:
        super()._check_data(data)
        self._given_centers(data)

    def _given_centers(self, data: Data) -> np.ndarray | None:
        if not self._starts_from_centers or callable(self.init):
            return None
        centers = self.init
        if hasattr(centers, "columns"):
            centers = as_data(centers, None, data.layout.features.positions).array
        return settings.check_centers(centers, self.n_clusters, data.n_features)

    def _k_bounds(self) -> tuple[int, int | None]:
        if not self._starts_from_centers or callable(self.init):
            return super()._k_bounds()
        return len(self.init), len(self.init)

    def _frame_and_centers(self) -> tuple[Frame, np.ndarray]:
        centers, scale = self._measured()
        return Frame.around(centers, scale), centers

    def _labels(self, data: Data) -> Any:
        return self._per_row(data, nearest_labels, np.int32)

    def _per_row(
        self, data: Data, function: Callable[..., np.ndarray], dtype: Any, width: int | None = None
    ) -> Any:
        """Apply `function(frame, centers, rows)`. A dtype of None means the rows' own."""
        function = self._on_raw_rows(partial(function, *self._frame_and_centers()))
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


def _fitted(model: CenterClusterer) -> dict[str, Any]:
    return {name: value for name, value in vars(model).items() if name.endswith("_")}
