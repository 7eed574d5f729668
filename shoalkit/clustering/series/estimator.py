"""The estimator for time series."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from shoalkit.clustering.base import settings
from shoalkit.clustering.base.checkpoint import Checkpoint
from shoalkit.clustering.base.estimator import Clusterer
from shoalkit.clustering.base.streams import stream
from shoalkit.clustering.series import passes
from shoalkit.clustering.series.choice import MOST_CLUSTERS, choose_k
from shoalkit.clustering.series.graph import Graph
from shoalkit.clustering.series.metrics import METRICS, Matcher, Metric, typical
from shoalkit.clustering.series.subclusters import (
    ALIKE,
    Compressor,
    Subclusters,
    automatic_threshold,
    unit,
)
from shoalkit.clustering.series.update import absorb, extend, revise
from shoalkit.errors import InputError
from shoalkit.progress import show_progress, stage
from shoalkit.runtime.data.containers import Data, as_data

MAX_PROTOTYPES = 4096  # the work on them grows with the square or the cube


class SeriesClusterer(Clusterer):
    """Clusters time series, one a row, by shape, whatever their level and amplitude.

    Series may differ in length: pass a list, or pad rows with NaN. All are stretched to the width
    of the first data, and gaps inside a series are interpolated.

    Parameters
    ----------
    n_clusters : int or "auto"
        "auto" takes the number of clearly separate groups in `k_range` (1 to 40 by default).
    metric : "dtw", "shape" or "euclidean"
        Forgive local warps, forgive a shift of any size, or compare time step by time step.
    window : float
        The furthest that DTW moves a value, as a share of the length.
    threshold : "auto" or a number between 0 and 1
        The mean similarity, (1 + correlation) / 2, at which a series joins a subcluster.
    max_prototypes : int
        The most subclusters that are kept; the closest merge to stay within it.
    linkage : "graph" or "average"
        Cut the subclusters' neighbour graph, or join them by average linkage.
    missing : "skip" or "error"
        "skip" fills gaps and labels a series with no value -1; "error" refuses any NaN.
    k_range, checkpoint, random_state, n_jobs, memory_limit, feature_dim, verbose
        As for `KMeans`. `feature_dim` is the time dimension.

    Attributes
    ----------
    labels_
        For the series of the latest call.
    n_clusters_, sizes_, n_samples_, n_skipped_
        Over all calls, each series counted as it was labelled then.
    shapes_, spread_
        The mean and standard deviation of each cluster's aligned series, in z-scores.
    cluster_centers_
        The shapes at their clusters' mean level and amplitude, in the input's units.
    distortion_
        The sum of squared Euclidean distances from the z-scored series to their clusters' shapes.
    n_prototypes_, threshold_, scores_
        The subclusters, and how closely they stand for the series.
    k_scores_, k_at_edge_
        With automatic k: each k's separation, and whether the winner was the last.
    """

    n_clusters_: int
    sizes_: np.ndarray

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        metric: str = "dtw",
        window: float = 0.15,
        threshold: float | str = "auto",
        max_prototypes: int = 512,
        linkage: str = "graph",
        k_range: tuple[int, int] | None = None,
        missing: str = "skip",
        checkpoint: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        memory_limit: int | str | None = None,
        feature_dim: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.window = window
        self.threshold = threshold
        self.max_prototypes = max_prototypes
        self.linkage = linkage
        self.k_range = k_range
        self.missing = missing
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory_limit = memory_limit
        self.feature_dim = feature_dim
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the series in X. `y` is ignored."""
        return self._learn(X, {}, Checkpoint(self.checkpoint))

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add series without needing the earlier ones. Clusters keep their numbers.

        A clearly separate new shape gets the next number, even beyond a given `n_clusters`.
        """
        if not self.__sklearn_is_fitted__():
            self.fit(X).provisional_ = True
            return self
        return self._learn(X, dict(vars(self)), Checkpoint())

    def predict(self, X: Any) -> Any:
        """Each series' cluster, or -1 for one with no value. Lazy for lazy input."""
        check_is_fitted(self)
        data, missing = self._series(X)
        matcher = Matcher(self._metric, self._subclusters, self.subcluster_labels_, missing)
        return data.per_row(matcher, np.int32, missing=missing, n_jobs=self.n_jobs)

    def summary(self) -> dict[str, Any]:
        return super().summary() | {
            "metric": self.metric,
            "n_prototypes": self.n_prototypes_,
            "threshold": self.threshold_,
            "compression": self.scores_["compression"],
            "distortion": self.distortion_,
        }

    @property
    def n_prototypes_(self) -> int:
        return len(self.subcluster_counts_)

    @property
    def scores_(self) -> dict[str, float]:
        """Series for each prototype, the share of variance that this loses, and the distortion."""
        found = self._subclusters
        return {
            "compression": float(found.counts.mean()),
            "compression_loss": float(np.average(found.scatter, weights=found.counts)),
            "distortion": self.distortion_,
        }

    def _learn(self, X: Any, before: dict[str, Any], checkpoint: Checkpoint) -> Self:
        """Fit on top of the attributes `before`. Nothing changes unless everything succeeds."""
        self._check_settings()
        data, missing = self._series(X)
        seed = before["seed_"] if before else self._choose_seed(checkpoint)
        length = before.get("n_features_in_", data.n_features)
        about = {"estimator": type(self).__name__, **self._settings(), "random_state": seed}
        checkpoint.claim(about)

        with show_progress(self.verbose), self._open(data, None) as runtime:
            with stage("Reading"):
                seen = passes.survey(
                    runtime, data.layout, missing, length, self.max_prototypes, seed
                )
            checkpoint.claim(about, seen.fingerprint)
            earlier = self._subclusters if before else None
            compressor = self._compressor(seen, earlier, seed)
            with stage("Compressing"):
                if saved := checkpoint.get("subclusters"):
                    found = Subclusters(**saved)
                else:
                    found = passes.compress(runtime, compressor, length, seed)
                    checkpoint.put("subclusters", **vars(found))
                    checkpoint.flush()
            with stage("Clustering"):
                found, fitted = self._cluster(found, earlier, compressor)
            matcher = Matcher(self._metric, found, fitted["subcluster_labels_"], missing)
            with stage("Labelling"):
                labels, sizes, distortion = passes.label(
                    runtime, matcher, fitted["shapes_"], keep=not data.lazy
                )

        if labels is None:
            labels = data.per_row(matcher, np.int32, missing=missing)
        else:
            labels = data.in_kind(labels.reshape(data.array.shape[:-1]))
        if before:
            sizes[: self.n_clusters_] += self.sizes_
        else:
            self._forget()
            if data.layout.names:
                self.feature_names_in_ = np.array(data.layout.names, object)
        self.__dict__.update(fitted)
        self.labels_, self.sizes_, self.n_clusters_ = labels, sizes, len(sizes)
        self.n_features_in_, self.seed_, self.threshold_ = length, seed, compressor.threshold
        self.n_samples_: int = before.get("n_samples_", 0) + seen.n_rows
        self.n_skipped_: int = before.get("n_skipped_", 0) + seen.n_skipped
        self.distortion_: float = before.get("distortion_", 0.0) + distortion
        self.fingerprint_ = seen.fingerprint
        self.worker_seconds_, self.moves_ = runtime.busy, runtime.moves
        return self

    def _compressor(
        self, seen: passes.Survey, earlier: Subclusters | None, seed: int
    ) -> Compressor:
        n, k = seen.n_rows - seen.n_skipped, self._k_bounds()[0]
        if earlier:
            n += int(earlier.counts.sum())
        elif k > n:
            raise InputError(f"cannot make {k:,} clusters from n_samples={n:,} usable series")
        if not isinstance(self.threshold, str):
            return Compressor(float(self.threshold), self.max_prototypes)
        if n <= (room := self.max_prototypes):
            return Compressor(ALIKE, room)
        pool = np.concatenate([seen.sample, unit(earlier.means)]) if earlier else seen.sample
        return Compressor(automatic_threshold(stream(seed, "pool").permutation(pool)[:room]), room)

    def _cluster(
        self, found: Subclusters, earlier: Subclusters | None, compressor: Compressor
    ) -> tuple[Subclusters, dict[str, Any]]:
        """All subclusters, and the fitted attributes that describe them and their clusters."""
        automatic, (low, high) = self.n_clusters == "auto", self._k_bounds()
        if earlier:
            found, history = absorb(compressor, earlier, self.subcluster_labels_, found)
        distances = self._metric.pairs(unit(found.means), self.n_jobs)
        least = max(low, self.n_clusters_) if earlier else low
        most = high if automatic and high else max(MOST_CLUSTERS, 2 * least)
        graph = Graph(found, distances, low, max(most, least) if automatic or earlier else low)
        natural = low
        if automatic or earlier:
            tried = most if automatic and high else min(most, int(found.counts.sum()) // 2)
            natural, k_scores = choose_k(graph, low if automatic else 1, tried)
            natural = min(natural, len(found))
        if automatic and natural > 2:  # small groups need a graph with fewer neighbours
            graph = Graph(found, distances, natural, max(most, least))
        partition = graph.cut if self.linkage == "graph" else graph.average_linkage
        if low > len(found):
            message = (
                f"only {len(found)} of the {low} clusters are real: "
                "the series form no more subclusters at this threshold"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        if earlier:
            # A model that `partial_fit` began may not have seen all of its n_clusters shapes yet.
            provisional = not automatic and hasattr(self, "provisional_")
            kept, k = extend(graph, history, natural, most, provisional)
            # Clusters from a few hundred series are still open to correction.
            settled = k > self.n_clusters_ or (
                history.sum() > self.max_prototypes and not provisional
            )
            k = max(k, natural if automatic else low)
            clusters = revise(graph, partition(min(k, len(found))), kept, settled)
        else:  # numbered from the largest
            clusters = partition(min(natural, len(found)))
            clusters = np.argsort(np.argsort(-np.bincount(clusters, found.counts)))[clusters]
        fitted = self._describe(found, clusters, distances)
        if automatic:
            fitted |= {"k_scores_": k_scores, "k_at_edge_": low < natural == most}
        return found, fitted

    def _describe(
        self, found: Subclusters, clusters: np.ndarray, distances: np.ndarray
    ) -> dict[str, Any]:
        members = [np.flatnonzero(clusters == j) for j in range(clusters.max() + 1)]
        outlines = [typical(self._metric, found, group, distances) for group in members]
        shapes, spread = np.stack(outlines, axis=1)
        totals = found.merged(clusters)
        level, amplitude = totals.levels.T[:, :, None] / totals.counts[:, None]
        return {
            **{f"subcluster_{name}_": values for name, values in vars(found).items()},
            "subcluster_labels_": clusters,
            "shapes_": shapes,
            "spread_": spread,
            "cluster_centers_": level + amplitude * shapes,
        }

    def _series(self, X: Any) -> tuple[Data, str]:
        """The input as rows, and what a NaN in them then means."""
        pandas_column = getattr(X, "ndim", 0) == 1 and getattr(X, "dtype", None) == np.dtype("O")
        if (isinstance(X, list | tuple) or pandas_column) and len(X):
            try:
                lengths = [len(series) for series in X]
            except TypeError:
                return as_data(X), self.missing
            rows = np.zeros((len(X), max(lengths)))
            for i, series in enumerate(X):
                try:
                    rows[i, : lengths[i]] = series
                except (TypeError, ValueError) as error:
                    raise InputError(f"series {i:,} is not a list of numbers: {error}") from None
            data = as_data(rows)
            data.layout.check(rows, data.layout.row, self.missing)
            rows[np.arange(rows.shape[1]) >= np.c_[lengths]] = np.nan
            return data, "skip"
        if isinstance(X, np.ndarray) and X.ndim == 3 and 1 in X.shape[1:]:
            X = X.reshape(len(X), -1)  # as tslearn and aeon hold series with one channel
        return as_data(X, self.feature_dim), self.missing

    def _check_settings(self) -> None:
        super()._check_settings()
        settings.check_choice("metric", self.metric, METRICS)
        settings.check_choice("linkage", self.linkage, ["graph", "average"])
        settings.check_number("max_prototypes", self.max_prototypes, 2, whole=True)
        for name in ["window"] if self.threshold == "auto" else ["window", "threshold"]:
            settings.check_number(name, value := getattr(self, name), 0)
            if value > 1:
                raise InputError(f"{name} must be between 0 and 1, not {value!r}")
        if not (k := self._k_bounds()[0]) <= self.max_prototypes <= MAX_PROTOTYPES:
            raise InputError(
                f"max_prototypes is {self.max_prototypes:,}; it must be from the number of "
                f"clusters ({k:,}) to {MAX_PROTOTYPES:,}"
            )

    @property
    def _metric(self) -> Metric:
        return Metric(self.metric, self.window)

    @property
    def _subclusters(self) -> Subclusters:
        names = Subclusters.__dataclass_fields__
        return Subclusters(*(getattr(self, f"subcluster_{name}_") for name in names))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "skip"
        return tags
