"""Estimators that prepare their rows: they scale and weigh columns, fill gaps, and project."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any

import numpy as np

from shoalkit.clustering.base import settings
from shoalkit.clustering.base.estimator import Clusterer, with_settings
from shoalkit.clustering.base.first_pass import NoUsableRows, Scanner, Statistics
from shoalkit.clustering.prepare.columns import Columns, measure_columns
from shoalkit.clustering.prepare.directions import unit_rows
from shoalkit.clustering.prepare.pca import principal_components, start_rows, working_bytes
from shoalkit.clustering.prepare.preparation import Preparation
from shoalkit.clustering.prepare.scale import column_scale, refuse_rounded_integers
from shoalkit.clustering.prepare.weights import check_weights
from shoalkit.errors import InputError
from shoalkit.features import Features
from shoalkit.progress import stage
from shoalkit.resources import limit_threads, memory_bytes, single_threaded_blas
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import Block, frozen
from shoalkit.runtime.data.rows import Data
from shoalkit.runtime.data.sparse import MAX_DENSIFIED_COLUMNS, dense, is_sparse
from shoalkit.runtime.mapped import MappedRuntime, RowMap
from shoalkit.runtime.start import BLOCK_SHARE, block_budget, start_runtime

MAX_GATHERED_BYTES = 2**27  # of projected lazy rows; so few are quicker to fit in this process


@with_settings
class PreparedClusterer(Clusterer):
    """`_fit` sees the *measured* rows. What it finds is put back in the input's units."""

    _missing_rules = ("skip", "error", "mean")
    _stored_arrays = Clusterer._stored_arrays | {
        "scale_": ("scale", ("feature",)),
        "feature_mean_": ("feature_mean", ("feature",)),
        "feature_std_": ("feature_std", ("feature",)),
        "feature_weights_": ("feature_weights", ("feature",)),
        "components_": ("components", ("component", "feature")),
        "explained_variance_": ("explained_variance", ("component",)),
        "explained_variance_ratio_": ("explained_variance_ratio", ("component",)),
        "component_centers_": ("component_centers", ("cluster", "component")),
    }
    _stored_values = (*Clusterer._stored_values, "standardized_")

    _: KW_ONLY
    standardize: bool | str = False
    feature_weights: Any = None
    pca: float | None = None

    @property
    def _takes_sparse(self) -> bool:
        return self.pca is not None

    @property
    def _unit_rows(self) -> bool:
        """Whether rows count by their direction alone."""
        return False

    def _open(self, data: Data, weights: Any) -> Runtime:
        raw = super()._open(data, weights)
        if not (self._unit_rows or is_sparse(data.array)):
            return raw
        view = MappedRuntime(raw, partial(_entered, self._unit_rows), data.n_features, True)
        if stays_sparse(data):  # which keep no labels, so that sums are best taken in one pass
            view.sparse, view.max_result_bytes = True, 2**26
        return view

    def _start(self, rows: Any, weights: Any) -> Runtime:
        limit = self.memory_limit
        if limit and self.pca and not hasattr(self, "components_"):  # leave room to find them
            needed = working_bytes(self.pca, rows.shape[1], rows.dtype.itemsize) / BLOCK_SHARE
            limit = int(max(memory_bytes(limit) - needed, memory_bytes(limit) / 4))
        return start_runtime(rows, weights, self.n_jobs, limit)

    @contextmanager
    def _read(self, data: Data, weights: Any, seed: int) -> Iterator[tuple[Runtime, Statistics]]:
        scanner = self._scanner(data, seed)
        with self._open(data, weights) as raw:
            if self.__sklearn_is_fitted__():  # an update keeps the preparation
                measured = self._as_measured(raw)
                yield measured, self._first_pass(measured, scanner)
                return
            if self.pca is None:
                if stats := self._plain_first_pass(raw, scanner):
                    yield raw, stats
                    return
                self._measure_columns(raw, data, scanner)
                mapped = MappedRuntime(raw, self._preparation)
                yield mapped, self._first_pass(mapped, scanner)
                return
            self._find_components(raw, data, scanner)
            rows, weights = self._projected(raw, data, weights)
        layout = replace(data.layout, features=Features(rows.shape[1]))
        with self._start(rows, weights) as runtime:
            yield runtime, self._first_pass(runtime, replace(scanner, layout=layout))

    def _plain_first_pass(self, raw: Runtime, scanner: Scanner) -> Statistics | None:
        """None if the rows are not usable as they are, but may be once they are prepared."""
        if self.missing == "mean":
            return None
        try:
            return self._first_pass(raw, scanner)
        except NoUsableRows:
            # A place that is always masked, such as land, is usual. An empty column is a mistake.
            if scanner.layout.features.numbered or scanner.layout.features.names:
                raise
            return None

    def _measure_columns(self, raw: Runtime, data: Data, scanner: Scanner) -> Columns:
        with stage("Measuring columns"):
            kept = start_rows(self.pca, raw.n_columns) if self.pca else 0
            columns = measure_columns(raw, scanner, kept)
        self.feature_mean_ = columns.mean
        self.feature_std_ = np.where(columns.masked, np.nan, np.sqrt(columns.variance))
        return columns

    def _find_components(self, raw: Runtime, data: Data, scanner: Scanner) -> None:
        assert self.pca is not None
        columns = self._measure_columns(raw, data, scanner)
        self.scale_ = self._scale(columns.mean, columns.variance, data) * ~columns.masked
        if self.feature_weights is not None and not isinstance(self.feature_weights, str):
            given = check_weights(self.feature_weights, data.layout, data.n_features)
            self.feature_weights_, self.scale_ = given, self.scale_ * np.sqrt(given)
        steps = Preparation(self.feature_mean_, self.missing == "mean", self.scale_)
        # BLAS rounds differently on another number of threads.
        with stage("Principal components") as report, single_threaded_blas():
            found = principal_components(raw, steps, columns, self.pca, scanner.seed, report)
        self.components_, self.explained_variance_ = found.axes, found.variance
        self.explained_variance_ratio_ = found.share

    def _projected(self, raw: Runtime, data: Data, weights: Any) -> tuple[Any, Any]:
        """The rows' coordinates on the components, and their weights."""
        project = self._preparation
        size = raw.n_rows * project.width * raw.dtype.itemsize
        if data.lazy and size > min(MAX_GATHERED_BYTES, block_budget(self.memory_limit) // 2):
            rows = data.per_row(self._on_raw_rows(np.asarray), None, project.width, in_kind=False)
            return rows.reshape(-1, project.width), self._weights(data, weights)
        with stage("Projecting"):
            parts = raw.collect("project", partial(_project_block, project))
        rows, kept = (np.concatenate(part) for part in zip(*parts, strict=True))
        return rows, None if weights is None else kept

    def _scale(
        self, mean: np.ndarray, variance: np.ndarray, data: Data, quiet: bool = False
    ) -> np.ndarray:
        """The factor on each column, before any feature weights of the estimator's."""
        refuse_rounded_integers(mean, variance, data)
        if self._unit_rows:
            self.standardized_ = False
            return np.ones(len(mean))
        quiet = quiet or self.feature_weights is not None or is_sparse(data.array)
        scale, self.standardized_ = column_scale(self.standardize, quiet, variance, data.layout)
        areas = data.layout.features.weights
        return scale if areas is None else scale * np.sqrt(areas)

    def _keep_centers(self, centers: np.ndarray, scale: np.ndarray, stats: Statistics) -> None:
        """From the centres, scale and statistics of the measured rows."""
        if not hasattr(self, "feature_mean_"):
            self.feature_mean_, self.feature_std_ = stats.mean, np.sqrt(stats.variance)
        if self.pca is None:
            self.scale_ = scale * ~np.isnan(self.feature_mean_)
        else:
            self.component_centers_ = centers
        self.cluster_centers_ = self._preparation.undo(centers)

    @property
    def _preparation(self) -> Preparation:
        fills = self.missing == "mean"
        if not hasattr(self, "components_"):
            return Preparation(self.feature_mean_, fills)
        return Preparation(self.feature_mean_, fills, self.scale_, self.components_)

    @property
    def _prepares(self) -> bool:
        """Whether measured rows differ from raw ones in more than their scale."""
        masked = np.isnan(getattr(self, "feature_mean_", 0)).any()
        return bool(hasattr(self, "components_") or self.missing == "mean" or masked)

    def _measured(self) -> tuple[np.ndarray, np.ndarray]:
        """The centres among the measured rows, and the factor on each of their columns."""
        if hasattr(self, "components_"):
            return self.component_centers_, np.ones(len(self.components_))
        masked = np.isnan(getattr(self, "feature_mean_", 0))
        return np.where(masked, 0, self.cluster_centers_), self.scale_

    def _on_raw_rows(self, function: Callable[[np.ndarray], Any]) -> Callable[[np.ndarray], Any]:
        preparation = self._preparation if self._prepares else None
        return partial(_chained, function, self._unit_rows, preparation)

    def _as_measured(self, raw: Runtime) -> Runtime:
        if not self._prepares:
            return raw
        return MappedRuntime(raw, self._preparation, self._preparation.width)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Call `fit` with the same arguments, and give `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def distances(self, X: Any) -> Any:
        """Measure how far each row lies from its cluster's centre.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        distance, outlier_score : arrays of shape (n_samples,)
            The distance in the scaled units (for a mixture, Mahalanobis's), and that over the
            cluster's root mean square distance, which can be compared between clusters. Lazy if
            X is.
        """
        found = self._own_distances(X)
        if isinstance(found, list):
            return [part[:, 0] for part in found], [part[:, 1] for part in found]
        return found[..., 0], found[..., 1]

    @abstractmethod
    def _own_distances(self, X: Any) -> Any:
        """The distance, the outlier score and the label on a last axis, from one read of X."""

    def _restore(self, result: Any) -> None:
        self._scores: Any = result.attrs["scores"]
        names = [name for name in map(str, result) if name.startswith("projection")]
        self._plane: Any = {name: result[name].variable.compute() for name in names}

    @property
    def scores_(self) -> dict[str, float | None]:
        """The scores that need no known classes; None where one is undefined."""
        if callable(self._scores):
            with limit_threads(self.n_jobs):
                self._scores = self._scores()
        return self._scores

    def _projection(self) -> dict[str, Any]:
        return self._plane() if callable(self._plane) else self._plane

    def summary(self) -> dict[str, Any]:
        summary = super().summary()
        if self.standardize == "auto":
            summary["standardized"] = self.standardized_
        if hasattr(self, "feature_weights_"):
            names = map(str, getattr(self, "feature_names_in_", range(self.n_features_in_)))
            weights = self.feature_weights_.tolist()
            summary["feature_weights"] = dict(zip(names, weights, strict=True))
        if hasattr(self, "components_"):
            summary["n_components"] = len(self.components_)
            summary["explained_variance"] = float(self.explained_variance_ratio_.sum())
        if masked := int(np.isnan(getattr(self, "feature_mean_", 0)).sum()):
            summary["n_masked_features"] = masked
        return summary

    def _check_settings(self) -> None:
        super()._check_settings()
        if isinstance(self.standardize, str):
            settings.check_choice("standardize", self.standardize, ["auto"])
        share = isinstance(self.pca, float | np.floating) and 0 < self.pca < 1
        count = isinstance(self.pca, int | np.integer) and not isinstance(self.pca, bool)
        if not (self.pca is None or share or (count and self.pca >= 1)):
            choices = "a number of components, or a share of the variance between 0 and 1"
            raise InputError(f"pca must be {choices}, not {self.pca!r}", "pca")

    def _check_data(self, data: Data) -> None:
        check_weights(self.feature_weights, data.layout, data.n_features)
        if self.missing == "mean" and stays_sparse(data):
            raise InputError("missing='mean' needs dense rows", "missing")


def stays_sparse(data: Data) -> bool:
    return is_sparse(data.array) and data.n_features > MAX_DENSIFIED_COLUMNS


def _project_block(project: Preparation, block: Block) -> tuple[np.ndarray, np.ndarray]:
    return project(block.rows), block.weights


def _entered(unit: bool, rows: Any) -> Any:
    """Narrow sparse rows are quicker dense, a block at a time."""
    if is_sparse(rows) and rows.width <= MAX_DENSIFIED_COLUMNS:
        rows = frozen(dense(rows), rows.dtype)
    return unit_rows(rows) if unit else rows


def _chained(function: RowMap, unit: bool, preparation: Preparation | None, rows: Any) -> Any:
    rows = _entered(unit, rows)
    return function(preparation(rows) if preparation else rows)
