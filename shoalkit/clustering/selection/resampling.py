"""Stability: whether the same clusters come back when the rows are resampled."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from shoalkit.clustering.base.assignment import nearest_labels, nearest_squared
from shoalkit.clustering.base.coreset import coreset, every_row
from shoalkit.clustering.base.first_pass import first_pass
from shoalkit.clustering.base.prepared import PreparedClusterer
from shoalkit.clustering.base.settings import check_number
from shoalkit.clustering.base.streams import stream
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.clustering.selection.overlap import overlap
from shoalkit.errors import InputError
from shoalkit.progress import show_progress, stage
from shoalkit.resources import limit_threads
from shoalkit.runtime.data.blocks import frozen
from shoalkit.runtime.data.sparse import is_sparse
from shoalkit.runtime.tasks import Tasks

# The coreset that is resampled: fewer rows if they are wide, and more for many clusters.
ROWS, VALUES, ROWS_PER_CLUSTER = 16_000, 2**22, 100


def stability(model: Any, X: Any, sample_weight: Any = None, n_resamples: int = 10) -> xr.Dataset:
    """Refit a model on bootstrap resamples, and measure how well its clusters come back.

    Large inputs are read into a coreset, which is resampled in their place. The refits keep the
    model's k and its preparation of the columns, and run as futures on the current Dask client.

    Parameters
    ----------
    model : fitted KMeans, FuzzyCMeans or GaussianMixture
    X : array-like of shape (n_samples, n_features)
        The rows that it was fitted to, in any container that `fit` takes.
    sample_weight : array-like of shape (n_samples,), default=None
    n_resamples : int, default=10

    Returns
    -------
    stability : xarray.Dataset
        `ari` is the mean adjusted Rand index of the refits with the model, and `ari_error` its
        standard error. `jaccard(cluster)` is each cluster's mean Jaccard index with the most
        similar cluster of a refit [1]_: stable from 0.75, and dissolved at 0.5 or less.

    References
    ----------
    .. [1] Hennig, "Cluster-wise assessment of cluster stability", Computational Statistics and
       Data Analysis 52(1), 2007.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from shoalkit import KMeans, stability
    >>> X = make_blobs(300, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)[0]
    >>> stability(KMeans(3, random_state=0).fit(X), X)["jaccard"].values
    array([1., 1., 1.])
    """
    check_number("n_resamples", n_resamples, 2, whole=True)
    check_stability(model, X)
    check_is_fitted(model)
    quiet = warnings.catch_warnings(action="ignore")  # the fit has given its warnings already
    with show_progress(model.verbose), limit_threads(model.n_jobs), stage("Stability"), quiet:
        refits = _Refits.of(model, X, sample_weight)
        with Tasks(refits, model.n_jobs) as tasks:
            found = tasks.map("stability", _Refits.compare, range(n_resamples))
    ari, jaccard = map(np.array, zip(*found, strict=True))
    variables = {
        "ari": ari.mean(),
        "ari_error": ari.std(ddof=1) / np.sqrt(n_resamples),
        "jaccard": xr.DataArray(jaccard, dims=("resample", "cluster")).mean("resample"),
    }
    attrs = {"n_resamples": n_resamples, "n_rows": len(refits.rows)}
    return xr.Dataset(variables, {"cluster": np.arange(model.n_clusters_)}, attrs)


def check_stability(model: Any, X: Any) -> None:
    """Refuse what `stability` cannot do. The model need not be fitted yet."""
    if not isinstance(model, PreparedClusterer):
        raise InputError("stability needs k-means, fuzzy c-means or a mixture", "stability")
    if is_sparse(X.data if isinstance(X, xr.DataArray) else X) and model.pca is None:
        raise InputError("on sparse rows, stability needs pca", "stability")


@dataclass
class _Refits:
    rows: np.ndarray  # prepared and scaled
    weights: np.ndarray
    labels: np.ndarray  # the model's
    k: int
    seed: int
    kind: Any  # the estimator's class
    settings: dict[str, Any]

    @classmethod
    def of(cls, model: Any, X: Any, sample_weight: Any) -> _Refits:
        data, k, (centers, scale) = model._like_fitted(X), model.n_clusters_, model._measured()
        frame, wanted = Frame.around(centers, scale), min(ROWS, VALUES // len(scale))
        with model._open(data, sample_weight) as raw:
            runtime = model._as_measured(raw)
            usable = first_pass(runtime, model._scanner(data, model.seed_)).n_usable
            if (share := max(wanted, ROWS_PER_CLUSTER * k) / usable) < 0.5:
                sample = coreset(runtime, frame, centers, share, model.seed_)
            else:
                sample = every_row(runtime, frame)
        dtype, weights = sample.rows.dtype, sample.weights
        rows = frozen(frame.leave(sample.rows), dtype)
        if hasattr(model, "trim_limit_"):
            kept = nearest_squared(frame, centers, rows)[1] <= model.trim_limit_ * frame.unit**2
            rows, weights = frozen(rows[kept], dtype), weights[kept]
        if model.kind == "mixture":
            labels, settings = model._density.labels(rows), _mixture_settings(model)
        else:
            labels, settings = nearest_labels(frame, centers, rows), _center_settings(model)
            rows = (rows * scale).astype(dtype)
        return cls(rows, weights, labels, k, model.seed_, type(model), settings)

    def compare(self, number: int) -> tuple[float, np.ndarray]:
        """Refit on one resample, and compare the clusterings on its distinct rows."""
        rng, n = stream(self.seed, "stability", number), len(self.rows)
        counts = np.bincount(rng.integers(n, size=n), minlength=n)
        counts[rng.permutation(n)[: self.k]] += np.count_nonzero(counts) < self.k  # tiny inputs
        drawn = np.flatnonzero(counts)
        refit = self.kind(self.k, **self.settings, random_state=int(rng.integers(2**31)), n_jobs=1)
        refit.fit(self.rows[drawn], sample_weight=(self.weights * counts)[drawn])
        return overlap(self.labels[drawn], refit.labels_, self.weights[drawn], self.k)


def _mixture_settings(model: Any) -> dict[str, Any]:
    names = ("covariance_type", "reg_covar", "effort", "tol", "max_iter")
    standardize = model.pca is None and bool(model.standardized_)
    return {name: getattr(model, name) for name in names} | {"standardize": standardize}


def _center_settings(model: Any) -> dict[str, Any]:
    settings = {name: getattr(model, name) for name in ("effort", "tol", "max_iter")}
    settings |= {"standardize": False, "feature_weights": None}
    if hasattr(model, "m_"):
        settings["m"] = model.m_
    if model._unit_rows and model.pca is None:
        settings["metric"] = model.metric
    evidence = getattr(model, "k_evidence_", None)
    if evidence and evidence["groups"] + evidence["far_clusters"] == model.n_clusters_:
        # Automatic k keeps its groups even where a search at that k would cut them otherwise.
        centers, scale = model._measured()
        settings["init"] = centers * scale
    elif not (model._starts_from_centers or callable(model.init)):
        settings["init"] = model.init
    return settings
