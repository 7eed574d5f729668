"""A Gaussian mixture, started on a sample and finished on all the rows."""

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from shoalkit.clustering import scores
from shoalkit.clustering.base import settings
from shoalkit.clustering.base.assignment import nearest_labels
from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.estimator import with_settings
from shoalkit.clustering.base.first_pass import Statistics, first_pass
from shoalkit.clustering.base.fit import Fit
from shoalkit.clustering.base.prepared import PreparedClusterer
from shoalkit.clustering.base.projection import project_labelled
from shoalkit.clustering.base.samples import Samples
from shoalkit.clustering.mixture.passes import Density, Mixture, em_step
from shoalkit.clustering.mixture.search import Problem, best_start, choose_by_bic
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.clustering.selection.result import KChoice
from shoalkit.errors import InputError
from shoalkit.progress import stage
from shoalkit.resources import single_threaded_blas
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import Block, frozen
from shoalkit.runtime.data.rows import Data, LabelRecord
from shoalkit.runtime.tasks import Tasks

RELATIVE_FLOOR = 1e-6  # of a column's variance; scikit-learn's default is this in absolute terms
MAX_FULL_COLUMNS = 1000  # a component then has half a million parameters
STARTS, SMALL_INPUT_STARTS = 2, 6  # at an effort of 1; a few rows have more local optima
SMALL_INPUT_ROWS = 5000
SECONDS_PER_WORK = 2e-10  # about three passes, for each multiply-add of one


@with_settings
class GaussianMixture(PreparedClusterer):
    """A Gaussian mixture on threads or on the current Dask client.

    The k-means swarm gives starts on a coreset, and expectation-maximisation [1]_ finishes the
    best on all rows.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        "auto" takes the lowest BIC on a sample, within `k_range` or from 1 upwards.
    covariance_type : {"full", "diag"}, default="full"
    tol : float, default=1e-3
        Passes stop once the mean log density changes by no more than this.
    reg_covar : float, default=None
        Added to each variance. None adds a millionth of the column's own.
    max_iter : int, default=100
        The most passes over all rows.
    effort : float, default=1.0
        Scales the number of starts, and the search for each.
    n_init : int, default=1
        The least number of starts.
    weights_init, means_init, precisions_init : array-like, default=None
        As scikit-learn's. With `means_init` there is no search.
    standardize, pca, missing, feature_dim
        As for `KMeans`. `standardize` matters only to `pca`.
    k_range, checkpoint, random_state, n_jobs, memory_limit, verbose
        As for `KMeans`.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
    means_ : ndarray of shape (n_components, n_features)
        With `pca`, this and the covariances are for the principal components.
    covariances_, precisions_, precisions_cholesky_ : ndarray
        Of shape (n_components, n_features, n_features), or (n_components, n_features) for "diag".
    cluster_centers_ : ndarray of shape (n_components, n_features)
        The means in the input's features.
    labels_ : array of int32, shape (n_samples,)
        Each row's most probable component, or -1.
    log_likelihood_ : float
        The rows' mean log density under the returned mixture. `lower_bound_` is that before the
        last step, as in scikit-learn.
    converged_ : bool
    n_iter_ : int

    References
    ----------
    .. [1] Dempster, Laird and Rubin, "Maximum likelihood from incomplete data via the EM
       algorithm", Journal of the Royal Statistical Society B 39(1), 1977.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from shoalkit import GaussianMixture
    >>> model = GaussianMixture(3, random_state=0).fit(load_iris().data)
    >>> sorted(model.sizes_.tolist())
    [45, 50, 55]
    """

    kind = "mixture"
    _k_setting = "n_components"
    _stored_arrays = PreparedClusterer._stored_arrays | {
        "weights_": ("mixture_weights", ("cluster",)),
        "means_": ("means", ("cluster", "axis")),
        "covariances_": ("covariances", ("cluster", "axis", "other_axis")),
    }
    _stored_values = (
        *PreparedClusterer._stored_values,
        *("log_likelihood_", "lower_bound_", "bic_", "converged_", "n_iter_"),
    )
    feature_weights: ClassVar[None] = None  # type: ignore[misc]  # covariances do their work

    n_components: int | str = "auto"
    _: KW_ONLY
    covariance_type: str = "full"
    tol: float = 1e-3
    reg_covar: float | None = None
    max_iter: int = 100
    effort: float = 1.0
    n_init: int = 1
    weights_init: Any = None
    means_init: Any = None
    precisions_init: Any = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture to the rows of X. The arguments are those of `KMeans.fit`."""
        return self._learn(X, sample_weight)

    def predict_proba(self, X: Any) -> Any:
        """Give each row the probability of every component.

        Returns
        -------
        probabilities : array of shape (n_samples, n_components)
            NaN for a row with a missing value. Lazy if X is.
        """
        data = self._like_fitted(X)
        return self._per_row(data, self._density.responsibilities, None, self.n_clusters_)

    def score_samples(self, X: Any) -> Any:
        """Give each row its log density, which is low for an anomaly.

        Returns
        -------
        log_density : array of shape (n_samples,)
            NaN for a row with a missing value. Lazy if X is.
        """
        data = self._like_fitted(X)
        return self._per_row(data, self._density.log_density, np.float64)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density of the rows of X."""
        return self._evaluate(X, sample_weight)[0]

    def bic(self, X: Any) -> float:
        """The Bayesian information criterion on X; lower is better."""
        return self._bic(*self._evaluate(X))

    def aic(self, X: Any) -> float:
        """Akaike's information criterion on X; lower is better."""
        mean, n = self._evaluate(X)
        return 2 * self._mixture.n_parameters - 2 * n * mean

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows from the mixture. Gives them, and the component of each."""
        check_is_fitted(self)
        settings.check_number("n_samples", n_samples, 1, whole=True)
        seeded = isinstance(self.random_state, np.random.Generator)
        rng = self.random_state if seeded else check_random_state(self.random_state)
        counts, parts = rng.multinomial(n_samples, self.weights_ / self.weights_.sum()), []
        for count, mean, whitener in zip(
            counts, self.means_, self._mixture.whiteners(), strict=True
        ):
            noise = rng.standard_normal((count, len(mean)))
            parts.append(
                mean
                + (np.linalg.solve(whitener, noise.T).T if whitener.ndim > 1 else noise / whitener)
            )
        return self._preparation.undo(np.concatenate(parts)), np.arange(len(counts)).repeat(counts)

    @property
    def precisions_cholesky_(self) -> np.ndarray:
        whiteners = self._mixture.whiteners()
        return whiteners.transpose(0, 2, 1) if self._mixture.full else whiteners

    @property
    def precisions_(self) -> np.ndarray:
        factors = self.precisions_cholesky_
        return factors @ factors.transpose(0, 2, 1) if self._mixture.full else factors**2

    def summary(self) -> dict[str, Any]:
        names = ("log_likelihood", "bic", "n_iter", "converged")
        fitted = {name: getattr(self, f"{name}_") for name in names}
        return super().summary() | {"covariance_type": self.covariance_type, **fitted}

    def _fit(self, fit: Fit, data: Data) -> None:
        stats, (k, d) = fit.stats, (self._k_bounds()[0], fit.runtime.n_columns)
        full, spread = self.covariance_type == "full", _robust_spread(fit.stats)
        if full and d > MAX_FULL_COLUMNS:
            advice = "use covariance_type='diag', or pca"
            raise InputError(f"full covariances take up to {MAX_FULL_COLUMNS:,} columns; {advice}")
        if self.pca is None:
            self._scale(stats.mean, stats.variance, data, quiet=True)
            self.standardized_ = False  # a mixture has the same shape in any units
        floor = RELATIVE_FLOOR * spread**2
        if self.reg_covar is not None:
            floor = np.maximum(self.reg_covar, floor * 1e-12)
        work = stats.n_usable * k * d * (d if full else 4)
        fit.expect_seconds(work * SECONDS_PER_WORK / fit.runtime.threads)
        # BLAS rounds differently on another number of threads.
        with single_threaded_blas():
            start = self._start_mixture(fit, Frame.around(stats.sample, 1 / spread), floor)
            step = partial(em_step, fit.runtime, floor)
            found, changes = fit.iterate(step, start, self.tol, self.max_iter)
        fit.checkpoint.flush()
        self.weights_, self.means_, self.covariances_ = (
            found.weights,
            found.means,
            found.covariances,
        )
        self.lower_bound_, self.n_iter_ = found.log_likelihood, len(changes)
        self.converged_ = bool(changes[-1] <= self.tol)
        if not self.converged_:
            message = f"the fit stopped at max_iter={self.max_iter}, while its passes still gained"
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        self._measure(fit, data, 1 / spread)

    def _start_mixture(self, fit: Fit, frame: Frame, floor: np.ndarray) -> Mixture:
        def problem(sample: Sample, whole: bool = False) -> Problem:
            rows = frozen(frame.leave(sample.rows), sample.rows.dtype)
            full = self.covariance_type == "full"
            return Problem(Sample(rows, sample.weights), floor, full, fit.seed, self.effort, whole)

        if self.means_init is not None:
            uniform = Sample.of(fit.stats.sample, fit.stats.sample_weights, frame)
            return self._given_start(problem(uniform), frame)
        k, most = self._k_bounds()
        samples = Samples(fit.runtime, frame, fit.stats, fit.seed, most, self.effort)
        small = problem(samples.small, samples.whole)
        few = samples.whole and len(samples.small) < SMALL_INPUT_ROWS
        count = max(round((SMALL_INPUT_STARTS if few else STARTS) * self.effort), self.n_init)
        with Tasks(small.as_rounded(), fit.n_jobs) as tasks:
            if self.n_components == "auto":
                with stage("Choosing k") as report:
                    choice = fit.once("k", KChoice, partial(choose_by_bic, tasks, k, most, report))
                self._keep_choice(choice)
                k = choice.k

            def searched() -> Mixture:
                larger = problem(samples.large) if samples.large else small
                return larger.refine(best_start(tasks, k, count), self.tol, fit.n_jobs)

            with stage("Searching"):
                return fit.once("start", Mixture, searched)

    def _given_start(self, problem: Problem, frame: Frame) -> Mixture:
        """What is not given comes from the sample's rows nearest each mean."""
        (k, _), d = self._k_bounds(), frame.n_features
        means = _checked("means_init", self.means_init, (k, d))
        start = problem.from_labels(nearest_labels(frame, means, problem.sample.rows), means)
        start.means = means
        if self.weights_init is not None:
            start.weights = _checked("weights_init", self.weights_init, (k,))
            if (start.weights <= 0).any() or not np.isclose(start.weights.sum(), 1):
                raise InputError("weights_init must be above 0, and sum to 1", "weights_init")
        if self.precisions_init is not None:
            given = _checked("precisions_init", self.precisions_init, start.covariances.shape)
            if ((np.linalg.eigvalsh(given) if problem.full else given) <= 0).any():
                raise InputError("precisions_init must be positive definite", "precisions_init")
            start.covariances = np.linalg.inv(given) if problem.full else 1 / given
        return start

    def _measure(self, fit: Fit, data: Data, scale: np.ndarray) -> None:
        stats, record, density = fit.stats, LabelRecord(fit.runtime), self._density
        with stage("Measuring"):
            self.sizes_, total = _label(fit.runtime, density, record)
        self.log_likelihood_ = total / stats.weight
        self.bic_ = self._bic(self.log_likelihood_, stats.n_usable)
        self._keep_centers(self.means_.astype(fit.runtime.dtype), scale, stats)
        self.labels_ = data.fitted_labels(record, self._on_raw_rows(density.labels))
        sample = frozen(stats.sample, stats.sample.dtype)
        labels = density.labels(sample)
        self._scores = partial(_scores, sample, labels, scale)
        self._plane = partial(
            project_labelled, sample, labels, self.means_, scale, self._preparation
        )

    def _evaluate(self, X: Any, weights: Any = None) -> tuple[float, int]:
        """The mean log density, and the number of rows."""
        data = self._like_fitted(X)
        with self._open(data, weights) as raw:
            stats = first_pass(runtime := self._as_measured(raw), self._scanner(data, self.seed_))
            return _label(runtime, self._density, None)[1] / stats.weight, stats.n_usable

    def _bic(self, mean_log_density: float, n: int) -> float:
        return float(self._mixture.n_parameters * np.log(n) - 2 * n * mean_log_density)

    @property
    def _mixture(self) -> Mixture:
        return Mixture(self.weights_, self.means_, self.covariances_)

    @property
    def _density(self) -> Density:
        with single_threaded_blas():
            return Density(self._mixture)

    def _own_distances(self, X: Any) -> Any:
        data = self._like_fitted(X)
        return self._per_row(data, self._density.own_distances, None, 3)

    def _labels(self, data: Data) -> Any:
        return self._per_row(data, self._density.labels, np.int32)

    def _per_row(
        self, data: Data, function: Callable[..., Any], dtype: Any, width: int | None = None
    ) -> Any:
        options: dict[str, Any] = {"missing": self.missing, "n_jobs": self.n_jobs}
        return data.per_row(
            self._on_raw_rows(function), dtype, width, work=self.covariances_.size, **options
        )

    def _k_bounds(self) -> tuple[int, int | None]:
        if self.means_init is None or self.n_components != "auto":
            return super()._k_bounds()
        return len(self.means_init), len(self.means_init)

    def _check_settings(self) -> None:
        super()._check_settings()
        settings.check_choice("covariance_type", self.covariance_type, ["full", "diag"])
        for name in ("tol", "effort", *["reg_covar"] * (self.reg_covar is not None)):
            settings.check_number(name, getattr(self, name), 0)
        for name in ("max_iter", "n_init"):
            settings.check_number(name, getattr(self, name), 1, whole=True)
        if self.means_init is None and not (self.weights_init is self.precisions_init is None):
            raise InputError("weights_init and precisions_init need means_init", "means_init")


def _robust_spread(stats: Statistics) -> np.ndarray:
    """Each column's standard deviation, or less if a few far rows make most of that."""
    spread, (low, high) = np.sqrt(stats.variance), np.quantile(stats.sample, [0.01, 0.99], axis=0)
    spread = np.where(high > low, np.minimum(spread, high - low), spread)
    return np.where(spread > 0, spread, 1.0)


def _checked(name: str, given: Any, shape: tuple[int, ...]) -> np.ndarray:
    values = np.array(given, np.float64)
    if values.shape != shape or not np.isfinite(values).all():
        raise InputError(f"{name} must be finite and of shape {shape}, not {values.shape}", name)
    return values


def _scores(sample: np.ndarray, labels: np.ndarray, scale: np.ndarray) -> dict[str, float | None]:
    return {"silhouette": scores.silhouette(sample * scale, labels)}


def _label(
    runtime: Runtime, density: Density, record: LabelRecord | None
) -> tuple[np.ndarray, float]:
    """One pass. Gives the components' sizes, and the weighted sum of the log densities."""
    sizes, totals, checksums = zip(
        *runtime.collect("label", partial(_label_block, density, record)), strict=True
    )
    if record:
        record.checksums = {index: value for part in checksums for index, value in part.items()}
    return np.sum(sizes, axis=0), float(sum(totals))


def _label_block(density: Density, record: LabelRecord | None, block: Block) -> tuple[Any, ...]:
    labels, logs = density.labelled(block.rows)
    sizes = np.bincount(labels + 1, minlength=len(density.means) + 1)[1:]
    total = np.nansum(logs * block.weights if block.weights.size else logs)
    return sizes, total, record.add(block, labels) if record else {}
