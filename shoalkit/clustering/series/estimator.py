"""The estimator for time series."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any, Self

import numpy as np

from shoalkit.clustering.base import settings
from shoalkit.clustering.base.estimator import with_settings
from shoalkit.clustering.base.first_pass import Scanner
from shoalkit.clustering.base.fit import Fit
from shoalkit.clustering.base.streams import stream
from shoalkit.clustering.series import passes
from shoalkit.clustering.series.blend import NAMES, Neighbours
from shoalkit.clustering.series.gaps import Normalizer, averaged
from shoalkit.clustering.series.model import SeriesModel
from shoalkit.clustering.series.partition import History, Partitioner
from shoalkit.clustering.series.subclusters import (
    ALIKE,
    Compressor,
    Subclusters,
    automatic_threshold,
    unit,
)
from shoalkit.clustering.series.update import absorb
from shoalkit.errors import InputError
from shoalkit.progress import stage
from shoalkit.resources import single_threaded_blas
from shoalkit.runtime.data.rows import Data, LabelRecord
from shoalkit.runtime.mapped import MappedRuntime

MAX_PROTOTYPES = 4096  # the work on them grows with the square or the cube
SECONDS_PER_WORK = 4e-10  # for each series, prototype and time; from the million-series benchmark
# Longer series are averaged down, as warping and shifting see only 512 points anyway.
MAX_LENGTH = 4096
MAX_SUMMARY_VALUES = 2**21  # prototypes times length; the passes hold about twenty such


@with_settings
class SeriesClusterer(SeriesModel):
    """Clusters time series, one a row, by shape, whatever their level and amplitude.

    The series are compressed into subclusters, block by block, and those are clustered [1]_.

    Parameters
    ----------
    n_clusters : int or "auto", default="auto"
        "auto" takes the number of groups in `k_range`, which is 1 if there are none.
    metric : {"auto", "dtw", "convolution", "shape", "euclidean"}, default="auto"
        "dtw" forgives local warps, "shape" a shift of any size, and "euclidean" neither.
        "convolution" compares which short patterns occur, wherever they do. "auto" takes "dtw",
        "convolution" or a blend, by how well each separates the series.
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
        unless that is an axis of a map. Channels are a Dataset's variables, a dimension called
        "channel" or "variable", or the first of two dimensions given here.
    verbose : bool, default=False
        Show progress.

    Attributes
    ----------
    labels_ : array of int32, shape (n_series,)
        For the series of the latest call.
    cluster_centers_ : ndarray of shape (n_clusters, n_channels * n_times)
        The shapes at their clusters' mean level and amplitude, in the input's units. A row holds
        its channels one after the other.
    shapes_, spread_ : ndarray of shape (n_clusters, n_channels * n_times)
        The mean and standard deviation of each cluster's aligned series, in z-scores.
    sizes_ : ndarray of shape (n_clusters,)
        Over all calls, each series counted as it was labelled then.
    n_clusters_, n_samples_, n_skipped_ : int
        The clusters, and the series seen and left out over all calls.
    n_channels_ : int
    metric_ : str
        The metric that was used; "dtw+convolution" for a blend.
    metric_weights_ : dict
        Each metric's share in it.
    radii_ : ndarray of shape (n_clusters,)
        The root mean square of `distances` in each cluster.
    odd_limits_ : ndarray of shape (n_clusters,)
        The distance from which a series is odd: unlike even its own cluster.
    n_odd_ : int
        The number of odd series in the latest call.
    odd_series_ : list of dict
        The `row`, `cluster`, `distance` and `outlier_score` of up to 100 of them, farthest first.
    distortion_ : float
        The sum of squared Euclidean distances from the z-scored series to their clusters' shapes.
    n_prototypes_ : int
        The number of subclusters.
    threshold_ : float
        The threshold that was used.
    scores_ : dict
        How closely the subclusters stand for the series.
    k_scores_ : list of dict
        With automatic k, the scores of each k tried.
    overlapping_ : bool
        With automatic k, whether the clusters were found with no clear gaps between them.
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

    n_clusters: int | str = "auto"
    _: KW_ONLY
    metric: str = "auto"
    window: float = 0.15
    threshold: float | str = "auto"
    max_prototypes: int = 512
    linkage: str = "graph"
    ragged: bool = False

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the series in X.

        Parameters
        ----------
        X : array-like of shape (n_series, n_times) or (n_series, n_times, n_channels)
            In any container that `KMeans` takes, or as a list of series.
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
        X : array-like of shape (n_series, n_times) or (n_series, n_times, n_channels)
        y : ignored

        Returns
        -------
        self
        """
        if self.__sklearn_is_fitted__():
            return self._learn(X, update=True)
        self.fit(X).provisional_ = True
        return self

    def distances(self, X: Any) -> tuple[Any, Any]:
        """Measure each series against the shape of the cluster that `predict` gives it.

        Parameters
        ----------
        X : array-like of shape (n_series, n_times) or (n_series, n_times, n_channels)

        Returns
        -------
        distance : array of shape (n_series,)
            The root mean square difference in z-scores, after alignment: 0 for the same shape,
            and about 1.4 for an unrelated one. NaN for a series with no value.
        outlier_score : array of shape (n_series,)
            The distance over the cluster's entry in `radii_`, so about 1 is usual.
        """
        found = self._own_distances(X)
        return found[..., 0], found[..., 1]

    def _fit(self, fit: Fit, data: Data) -> None:
        earlier = self._subclusters if self.__sklearn_is_fitted__() else None
        channels = self.n_channels_
        if not earlier and self.metric != "euclidean":
            self.step_ = -(-self._n_times // MAX_LENGTH)
        coarsen = partial(averaged, step=self._step, channels=channels)
        sample, length = coarsen(fit.stats.sample), -(-self._n_times // self._step)
        known = unit(earlier.means) if earlier else None
        normalizer = Normalizer.from_sample(sample, channels, length, self.ragged, known)
        compressor = self._compressor(fit, normalizer(sample)[1], earlier)
        work = fit.stats.n_usable * compressor.capacity * length * channels
        fit.expect_seconds(work * SECONDS_PER_WORK / fit.runtime.threads)
        with stage("Compressing"):
            arguments = MappedRuntime(fit.runtime, coarsen), compressor, normalizer, fit.seed
            batch = fit.once("subclusters", Subclusters, partial(passes.compress, *arguments))
        with stage("Clustering"), single_threaded_blas():
            self._cluster(batch, earlier, compressor)
        matcher, record = self._matcher(), LabelRecord(fit.runtime)
        with stage("Labelling"):
            self._keep_tally(passes.label(fit.runtime, matcher, record))
        self.threshold_ = compressor.threshold
        self.labels_ = data.fitted_labels(record, matcher)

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
        """Set all subclusters, the metric and the clusters."""
        automatic, history, open_metric = self.n_clusters == "auto", None, self.metric == "auto"
        if earlier:
            found, counts = absorb(compressor, earlier, self.subcluster_labels_, found)
            streamed, long = hasattr(self, "provisional_"), counts.sum() > self.max_prototypes
            history = History(counts, streamed and not automatic, long)
            # A stream may change its metric for as long as it may redraw its clusters.
            open_metric &= history.provisional or (streamed and not long)
        blend = self._blend.with_weights({}) if open_metric else self._blend
        neighbours = Neighbours(found, blend, self.n_jobs)
        rng = stream(self.seed_, "surrogates")
        partition = Partitioner(
            self._k_bounds(), automatic, self.metric == "auto", self.linkage, rng
        )(neighbours, blend.weights, history)
        self._keep_blend(neighbours.blend.with_weights(partition.weights))
        self._keep_clusters(found, partition.clusters, neighbours.aligned)
        if partition.choice:
            self._keep_choice(partition.choice)
            self.overlapping_: bool = partition.overlapping or getattr(self, "overlapping_", False)

    def _scanner(self, data: Data, seed: int) -> Scanner:
        size = self.max_prototypes
        return passes.SeriesScanner(data.layout, self.missing, seed, size)

    def _check_settings(self) -> None:
        super()._check_settings()
        settings.check_choice("metric", self.metric, NAMES)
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
