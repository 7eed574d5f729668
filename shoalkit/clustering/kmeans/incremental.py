"""The part of `KMeans` that adds rows to a fit."""

import warnings
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from shoalkit.clustering.base.assignment import MASS, nearest_labels
from shoalkit.clustering.base.center_fit import CenterFit
from shoalkit.clustering.base.centers import CenterClusterer
from shoalkit.clustering.base.fit import Fit
from shoalkit.clustering.base.projection import project_sample
from shoalkit.clustering.kmeans import update
from shoalkit.clustering.kmeans.update import Coreset
from shoalkit.errors import InputError
from shoalkit.progress import stage
from shoalkit.runtime.data.rows import Data


class Incremental(CenterClusterer):
    _stored_arrays = CenterClusterer._stored_arrays | {
        "coreset_": ("coreset", ("coreset_row", "coreset_column")),
        "coreset_weights_": ("coreset_weights", ("coreset_row",)),
    }
    _stored_values = (*CenterClusterer._stored_values, "searched_at_")

    coreset_: np.ndarray
    coreset_weights_: np.ndarray
    sizes_: np.ndarray
    radii_: np.ndarray
    exemplars_: np.ndarray

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add rows to the fit, without needing the earlier ones.

        The centres are fitted again to a bounded weighted sample of all rows so far, so the order
        of the batches hardly matters. Clusters keep their numbers. The first batch fixes their
        count, the columns' scale and any principal components.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            `labels_` and `inertia_` are then for these rows, and `sizes_` for all so far.
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        self
        """
        if getattr(self, "trim", 0):
            raise InputError(
                "a trimmed fit cannot be added to, as it needs all rows at once", "trim"
            )
        if not self.__sklearn_is_fitted__():
            # Fit to get centres, then forget the rows: the update below adds them to the coreset.
            self._learn(X, sample_weight)
            self.coreset_, self.coreset_weights_ = self.coreset_[:0], self.coreset_weights_[:0]
            self.sizes_, self.n_samples_, self.n_skipped_ = 0 * self.sizes_, 0, 0
        return self._learn(X, sample_weight, update=True)

    @property
    def _spherical(self) -> bool:
        """Whether centres are held to length 1. Principal components are clustered as they are."""
        return self._unit_rows and self.pca is None

    def _update(self, fit: Fit, data: Data) -> None:
        if fit.runtime.sparse:
            raise InputError("wide sparse rows can be added to a fit only if it has pca (--pca 50)")
        (before, scale), sizes = self._measured(), self.sizes_
        earlier, radii = (
            Coreset(self.coreset_, self.coreset_weights_),
            getattr(self, "radii_", None),
        )
        with stage("Updating"):
            coreset = update.absorb(earlier, fit, before, scale, self.n_samples_)
            found = self._refit(coreset, before, scale, fit.seed)
        centers = found.cluster_centers_
        if found.init is not before:
            centers = centers[
                linear_sum_assignment(cdist(before * scale, centers * scale, "sqeuclidean"))[1]
            ]
        self.seed_centers_, self.shifts_, self.n_iter_ = before, found.shifts_, found.n_iter_
        fit, centers = self._scaled(fit, scale), centers.astype(fit.runtime.dtype)
        with warnings.catch_warnings(action="ignore"):  # a batch need not reach every cluster
            self._measure(fit, data, centers, partial(nearest_labels, fit.frame, centers))
        if radii is not None:
            squares = sizes * radii**2 + self.sizes_ * self.radii_**2
            self.radii_ = np.sqrt(squares / np.maximum(sizes + self.sizes_, 1))
        self.sizes_ = self.sizes_ + sizes
        self.exemplars_ = np.where(self.exemplars_ < 0, -1, self.exemplars_ + self.n_samples_)
        self.coreset_, self.coreset_weights_ = coreset.rows, coreset.weights

    def _refit(self, coreset: Coreset, before: np.ndarray, scale: np.ndarray, seed: int) -> Any:
        """A model of the coreset: from the present centres or, if that is better, afresh."""

        def fitted(**settings: Any) -> Any:
            metric = {"metric": "cosine"} if self._spherical else {"feature_weights": scale**2}
            shared = {**metric, "random_state": seed, "n_jobs": self.n_jobs}
            with warnings.catch_warnings(action="ignore"):
                model = type(self)(len(before), **shared, **settings)
                return model.fit(coreset.rows, sample_weight=coreset.weights)

        kept, weight = fitted(init=before, tol=self.tol), float(coreset.weights.sum())
        last_weight, last_cost = getattr(self, "searched_at_", (0.0, 0.0))
        grown = weight >= update.SEARCH_AT_WEIGHT * last_weight
        if not grown and kept.inertia_ < update.SEARCH_AT_COST * last_cost:
            return kept
        fresh = fitted(effort=self.effort)
        self.searched_at_ = [weight, min(kept.inertia_, fresh.inertia_)]
        return fresh if fresh.inertia_ < kept.inertia_ * (1 - update.MIN_GAIN_TO_REDRAW) else kept

    def _keep_totals(self, fit: CenterFit, centers: np.ndarray, totals: np.ndarray) -> None:
        super()._keep_totals(fit, centers, totals)
        if self._spherical:
            # Centres of length 1 would be drawn outside their rows, whose mean is shorter.
            mean_cosine = 1 - self.inertia_ / 2 / totals[:, MASS].sum()
            drawn = fit.frame, centers * mean_cosine, fit.stats.sample, self._preparation
            self._plane = partial(project_sample, *drawn)
        # A plain fit keeps none of the user's rows: each centre stands for its cluster.
        filled = totals[:, MASS] > 0
        self.coreset_, self.coreset_weights_ = centers[filled], totals[filled, MASS]

    def _restore(self, result: Any) -> None:
        super()._restore(result)
        if "coreset" not in result:  # format 1
            filled = self.sizes_ > 0
            self.coreset_ = self.cluster_centers_[filled]
            self.coreset_weights_ = self.sizes_[filled].astype(np.float64)
