"""The estimator for time series."""

import warnings
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from shoalkit.clustering.base import settings
from shoalkit.clustering.base.estimator import Clusterer, with_settings
from shoalkit.clustering.base.first_pass import Scanner
from shoalkit.clustering.base.fit import Fit
from shoalkit.clustering.base.projection import project
from shoalkit.clustering.base.streams import stream
from shoalkit.clustering.selection.result import KChoice
from shoalkit.clustering.series import passes
from shoalkit.clustering.series.choice import MOST_CLUSTERS, choose_k
from shoalkit.clustering.series.gaps import Normalizer, averaged
from shoalkit.clustering.series.graph import Graph
from shoalkit.clustering.series.inputs import is_list, list_as_rows, locate_times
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
from shoalkit.features import Features
from shoalkit.missing.objects import decoded
from shoalkit.progress import stage
from shoalkit.runtime.data.containers import Locate
from shoalkit.runtime.data.rows import Data, LabelRecord
from shoalkit.runtime.mapped import MappedRuntime

MAX_PROTOTYPES = 4096  # the work on them grows with the square or the cube
SECONDS_PER_WORK = 4e-10  # for each series, prototype and time; from the million-series benchmark
# Longer series are averaged down, as warping and shifting see only 512 points anyway.
MAX_LENGTH = 4096
MAX_SUMMARY_VALUES = 2**21  # prototypes times length; the passes hold about twenty such


@with_settings
class SeriesClusterer(Clusterer):
    """Clusters time series, one a row, by shape, whatever their level and amplitude.

    The series are compressed into subclusters, block by block, and those are clustered [1]_.

    Parameters
    ----------
    n_clusters : int or "auto", default="auto"
        "auto" takes the number of clearly separate groups in `k_range`.
    metric : {"dtw", "shape", "euclidean"}, default="dtw"
        Forgive local warps, forgive a shift of any size, or compare time step by time step.
    window : float, default=0.15
        The furthest that DTW moves a value, as a share of the length.
    threshold : float or "auto", default="auto"
        The mean similarity, (1 + correlation) / 2, at which a series joins a subcluster.
    max_prototypes : int, default=512
        The most subclusters that are kept; the closest merge to stay within it.
    linkage : {"graph", "average"}, default="graph"
        Cut the subclusters' neighbour graph, or join them by average linkage.
    ragged : bool, default=False
        Whether NaN at either end of a row means that its series is shorter. Each series is then
        stretched to the width of the first data, as those in a list always are. Otherwise NaN is
        a gap, which is filled from the most alike complete series.
    k_range : (int, int), default=None
        The lowest and highest k for `n_clusters="auto"`; None means 1 to 40.
    missing : {"skip", "error"}, default="skip"
        "skip" fills gaps and labels a series with no value -1; "error" refuses any NaN.
    checkpoint : path, default=None
        A file that keeps progress. The same fit resumes from it; any other is refused.
    random_state : int, numpy.random.Generator or RandomState, default=None
        The same seed gives the same result on any number of threads or workers.
    n_jobs : int, default=None
        Threads. None takes the CPUs that this process was given, at most 8 on a login node.
    memory_limit : int or str, default=None
        Bytes, or a size such as "4GB", for this process or each worker. Blocks that do not fit
        are read again on each pass.
    feature_dim : str or list of str, default=None
        The dimension of xarray input that holds time: by default "feature", else the last,
        unless that is an axis of a map.
    verbose : bool, default=False
        Show progress.

    Attributes
    ----------
    labels_ : array of int32, shape (n_series,)
        For the series of the latest call.
    cluster_centers_ : ndarray of shape (n_clusters, n_times)
        The shapes at their clusters' mean level and amplitude, in the input's units.
    shapes_, spread_ : ndarray of shape (n_clusters, n_times)
        The mean and standard deviation of each cluster's aligned series, in z-scores.
    sizes_ : ndarray of shape (n_clusters,)
        Over all calls, each series counted as it was labelled then.
    n_clusters_, n_samples_, n_skipped_ : int
        The clusters, and the series seen and left out over all calls.
    distortion_ : float
        The sum of squared Euclidean distances from the z-scored series to their clusters' shapes.
    n_prototypes_ : int
        The number of subclusters.
    threshold_ : float
        The threshold that was used.
    scores_ : dict
        How closely the subclusters stand for the series.
    k_scores_ : list of dict
        With automatic k, the separation and contrast of each k tried.
    k_at_edge_ : bool
        With automatic k, whether the range may have cut the search short.

    References
    ----------
    .. [1] Chen, Ke and Xu, Modern Electronics Technique, 2016,
       doi:10.16652/j.issn.1004-373x.2016.14.002.

    Examples
    --------
    >>> from shoalkit import SeriesClusterer
    >>> rising = [[1, 2, 3, 4], [10, 20, 30, 41], [5, 6, 8, 9]]
    >>> falling = [[4, 3, 2, 1], [90, 70, 40, 10]]
    >>> model = SeriesClusterer(2, random_state=0).fit(rising + falling)
    >>> model.labels_.tolist()
    [0, 0, 0, 1, 1]
    >>> model.predict([[7, 5, 2, 0]]).tolist()
    [1]
    """

    kind = "series"
    _stored_arrays = Clusterer._stored_arrays | {
        "shapes_": ("shapes", ("cluster", "feature")),
        "spread_": ("spread", ("cluster", "feature")),
        "subcluster_labels_": ("subcluster_labels", ("subcluster",)),
        "subcluster_counts_": ("subcluster_counts", ("subcluster",)),
        "subcluster_sums_": ("subcluster_sums", ("subcluster", "subcluster_time")),
        "subcluster_squares_": ("subcluster_squares", ("subcluster", "subcluster_time")),
        "subcluster_levels_": ("subcluster_levels", ("subcluster", "moment")),
    }
    _stored_values = (
        *Clusterer._stored_values,
        "threshold_",
        "distortion_",
        "provisional_",
        "from_list_",
        "step_",
    )

    n_clusters: int | str = "auto"
    _: KW_ONLY
    metric: str = "dtw"
    window: float = 0.15
    threshold: float | str = "auto"
    max_prototypes: int = 512
    linkage: str = "graph"
    ragged: bool = False

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the series in X.

        Parameters
        ----------
        X : array-like of shape (n_series, n_times), or a list of series
            In any container that `KMeans` takes.
        y : ignored

        Returns
        -------
        self
        """
        return self._learn(X)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add series without needing the earlier ones.

        Clusters keep their numbers. A clearly separate new shape gets the next number, even
        beyond a given `n_clusters`.

        Parameters
        ----------
        X : array-like of shape (n_series, n_times), or a list of series
        y : ignored

        Returns
        -------
        self
        """
        if self.__sklearn_is_fitted__():
            return self._learn(X, update=True)
        self.fit(X).provisional_ = True
        return self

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

    def _fit(self, fit: Fit, data: Data) -> None:
        earlier = self._subclusters if self.__sklearn_is_fitted__() else None
        if not earlier and self.metric != "euclidean":
            self.step_ = -(-self.n_features_in_ // MAX_LENGTH)
        coarsen = partial(averaged, step=self._step)
        runtime, sample = MappedRuntime(fit.runtime, coarsen), coarsen(fit.stats.sample)
        known, length = (
            unit(earlier.means) if earlier else None,
            -(-self.n_features_in_ // self._step),
        )
        normalizer = Normalizer(length, None)
        if not self.ragged:
            normalizer = Normalizer.from_sample(sample, length, known)
        compressor = self._compressor(fit, normalizer(sample)[1], earlier)
        work = fit.stats.n_usable * compressor.capacity * length
        fit.expect_seconds(work * SECONDS_PER_WORK / fit.runtime.threads)
        with stage("Compressing"):
            arguments = runtime, compressor, normalizer, fit.seed
            batch = fit.once("subclusters", Subclusters, partial(passes.compress, *arguments))
        with stage("Clustering"):
            self._cluster(batch, earlier, compressor)
        matcher, record = self._matcher(), LabelRecord(fit.runtime)
        with stage("Labelling"):
            sizes, distortion = passes.label(
                runtime, matcher, self.shapes_[:, :: self._step], record
            )
        distortion *= self._step
        self.sizes_: np.ndarray
        self.distortion_: float
        if earlier:
            sizes[: len(self.sizes_)] += self.sizes_
            distortion += self.distortion_
        self.sizes_, self.distortion_, self.threshold_ = sizes, distortion, compressor.threshold
        self.labels_ = data.fitted_labels(record, partial(_label, matcher, self._step))

    def _capacity(self, length: int) -> int:
        """The most subclusters to keep: fewer of very long series, but 8 for each cluster."""
        held = len(getattr(self, "subcluster_counts_", ()))
        affordable = max(MAX_SUMMARY_VALUES // length, 8 * self._k_bounds()[0], 16, held)
        return self.max_prototypes if length <= MAX_LENGTH else min(self.max_prototypes, affordable)

    def _compressor(self, fit: Fit, pool: np.ndarray, earlier: Subclusters | None) -> Compressor:
        capacity = self._capacity(pool.shape[1])
        if not isinstance(self.threshold, str):
            return Compressor(float(self.threshold), capacity)
        if fit.stats.n_usable + (earlier.counts.sum() if earlier else 0) <= capacity:
            return Compressor(ALIKE, capacity)
        pool = np.concatenate([pool, unit(earlier.means)]) if earlier else pool
        pool = stream(fit.seed, "pool").permutation(pool)[:capacity]
        return Compressor(automatic_threshold(pool), capacity)

    def _cluster(
        self, found: Subclusters, earlier: Subclusters | None, compressor: Compressor
    ) -> None:
        """Set all subclusters, and their clusters."""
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
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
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
        self._describe(found, clusters, distances)
        if automatic:
            self._keep_choice(KChoice(natural, k_scores, low < natural == most))

    def _describe(self, found: Subclusters, clusters: np.ndarray, distances: np.ndarray) -> None:
        members = [np.flatnonzero(clusters == j) for j in range(clusters.max() + 1)]
        outlines = [typical(self._metric, found, group, distances) for group in members]
        self.shapes_, self.spread_ = self._at_full_length(np.stack(outlines, axis=1))
        totals = found.merged(clusters)
        level, amplitude = totals.levels.T[:, :, None] / totals.counts[:, None]
        self.cluster_centers_, self.subcluster_labels_ = level + amplitude * self.shapes_, clusters
        for name, values in vars(found).items():
            setattr(self, f"subcluster_{name}_", values)

    def _projection(self) -> dict[str, Any]:
        """No sample is kept, so the subclusters stand for the series."""
        found, labels, length = (
            self._subclusters,
            self.subcluster_labels_,
            self.subcluster_sums_.shape[1],
        )
        means = found.means * np.sqrt(length)
        # `shapes_` are means of aligned series, so they need not lie among these points.
        totals = [(labels == j) * found.counts for j in range(self.n_clusters_)]
        centers = [
            np.average(means, axis=0, weights=counts) if counts.any() else shape
            for counts, shape in zip(totals, self.shapes_[:, :: self._step], strict=True)
        ]
        plane = project(means, labels, np.array(centers), np.ones(length))
        dims, axes = plane["projection_axes"]
        return plane | {"projection_axes": (dims, self._at_full_length(axes) / self._step)}

    def _at_full_length(self, values: np.ndarray) -> np.ndarray:
        return values.repeat(self._step, axis=-1)[..., : self.n_features_in_]

    def _labels(self, data: Data) -> Any:
        return data.per_row(
            partial(_label, self._matcher(), self._step),
            np.int32,
            missing=self.missing,
            n_jobs=self.n_jobs,
        )

    def _matcher(self) -> Matcher:
        clusters = self.subcluster_labels_
        return Matcher(self._metric, self._subclusters, clusters, self.missing, self.ragged)

    def _scanner(self, data: Data, seed: int) -> Scanner:
        size = self.max_prototypes
        return passes.SeriesScanner(data.layout, self.missing, seed, size)

    def _as_data(self, X: Any, locate: Locate = lambda _: None) -> Data:
        X = decoded(X)
        if is_list(X):
            length = getattr(self, "n_features_in_", None)
            if length is None:
                self.from_list_ = True
            X = list_as_rows(X, length, self.ragged, self.missing)
        elif getattr(X, "ndim", 0) == 3 and 1 in X.shape[1:] and not hasattr(X, "dims"):
            X = X.reshape(len(X), -1)  # as tslearn and aeon hold series with one channel
        return super()._as_data(X, locate)

    def _locate(self, new: Features) -> np.ndarray | None:
        return locate_times(self._features, new, self.ragged)

    def _check_width(self, data: Data) -> None:
        if data.n_features != self.n_features_in_ and not (
            self.ragged or hasattr(self, "from_list_")
        ):
            raise InputError(
                f"X has {data.n_features} features, but SeriesClusterer is expecting "
                f"{self.n_features_in_} features as input. Give missing readings as NaN; to "
                "stretch series of other lengths, pass a list or fit with ragged=True (--ragged)"
            )

    def _restore(self, result: Any) -> None:
        # Results from before this setting existed took every missing end for a shorter series.
        self.ragged = result.attrs["settings"].get("ragged", True)

    def _check_settings(self) -> None:
        super()._check_settings()
        settings.check_choice("metric", self.metric, METRICS)
        settings.check_choice("linkage", self.linkage, ["graph", "average"])
        settings.check_number("max_prototypes", self.max_prototypes, 2, whole=True)
        for name in ["window"] if self.threshold == "auto" else ["window", "threshold"]:
            settings.check_number(name, value := getattr(self, name), 0)
            if value > 1:
                raise InputError(f"{name} must be between 0 and 1, not {value!r}", name)
        if not (k := self._k_bounds()[0]) <= self.max_prototypes <= MAX_PROTOTYPES:
            raise InputError(
                f"max_prototypes is {self.max_prototypes:,}; it must be from the number of "
                f"clusters ({k:,}) to {MAX_PROTOTYPES:,}",
                "max_prototypes",
            )

    @property
    def _step(self) -> int:
        """How many times are averaged into one."""
        return getattr(self, "step_", 1)

    @property
    def _metric(self) -> Metric:
        return Metric(self.metric, self.window)

    @property
    def _subclusters(self) -> Subclusters:
        names = Subclusters.__dataclass_fields__
        return Subclusters(*(getattr(self, f"subcluster_{name}_") for name in names))


def _label(matcher: Matcher, step: int, rows: np.ndarray) -> np.ndarray:
    return matcher(averaged(rows, step))
