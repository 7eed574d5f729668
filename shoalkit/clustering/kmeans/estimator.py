"""k-means, seeded by a swarm on a sample and finished on all the rows."""

from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any

import numpy as np

from shoalkit.clustering.base.center_fit import CenterFit, Passes, Step
from shoalkit.clustering.base.coreset import step_work
from shoalkit.clustering.base.estimator import with_settings
from shoalkit.clustering.base.first_pass import Scanner, Statistics
from shoalkit.clustering.base.fit import Fit
from shoalkit.clustering.base.measure import sum_of_squares
from shoalkit.clustering.base.partition import Partition
from shoalkit.clustering.base.prepared import stays_sparse
from shoalkit.clustering.base.samples import Samples
from shoalkit.clustering.base.settings import check_choice, check_number
from shoalkit.clustering.base.streams import stream
from shoalkit.clustering.kmeans import sketch, trimming
from shoalkit.clustering.kmeans.annealing import anneal, suits_annealing
from shoalkit.clustering.kmeans.incremental import Incremental
from shoalkit.clustering.kmeans.moves import Swarm
from shoalkit.clustering.kmeans.passes import lloyd_step
from shoalkit.clustering.kmeans.peers import ALGORITHMS, PEER_SETTINGS, PeerSettings
from shoalkit.clustering.kmeans.shortlists import shortlist_rounds, suits_shortlists
from shoalkit.clustering.kmeans.spherical import on_sphere, spherical_step
from shoalkit.clustering.kmeans.swarm import swarm_search
from shoalkit.clustering.kmeans.tree import sample_start, tree
from shoalkit.clustering.selection.choose_k import choose_k, keeps_groups
from shoalkit.clustering.selection.overlap import rival
from shoalkit.errors import InputError
from shoalkit.progress import stage
from shoalkit.runtime.data.rows import Data
from shoalkit.runtime.tasks import Tasks

# Tuned on benchmarks/default_fit.py. Work is in multiply-adds for one step on the sample.
FINALISTS = 3  # of the swarm's members, compared on more rows than it searched
MIN_THREADED_WORK = 200_000  # below this, moves mostly hold the GIL and threads slow them
ROUGH_CLUSTERS = 20  # with automatic k, the centres that pick the outliers before k is chosen


@with_settings
class KMeans(PeerSettings, Incremental):
    """k-means on threads or on the current Dask client.

    A bee and fish swarm [1]_ searches a coreset for good centres, and Lloyd's algorithm [2]_
    finishes them on all rows. Many clusters start from a tree instead, and move by Hartigan's rule.

    Parameters
    ----------
    n_clusters : int or "auto", default=8
        "auto" searches `k_range`, or from 1 upwards, and answers 1 for data without groups.
    init : {"swarm", "k-means++", "random"}, Swarm, callable or array, default="swarm"
        An array of shape (n_clusters, n_features) gives plain Lloyd passes from those centres, as
        does a function `init(X, n_clusters, random_state)` that returns one. dask-ml's
        "k-means||" means the default.
    n_init : int or "auto", default="auto"
        Whole runs with different seeds, of which the best is kept. "auto" is one, as a higher
        `effort` usually gains more in the same time.
    effort : float, default=1.0
        From time to quality: how long the search is, and how small a gain earns another pass.
        0 is a quick fit.
    max_iter : int, default=300
        The most passes over all rows.
    tol : float, default=1e-4
        About the share of the objective that a pass must save at an effort of 1. With an array as
        `init`, passes stop once the centres' squared shift is at most this times the columns'
        mean variance.
    standardize : bool or "auto", default=False
        Measure each column in its standard deviations. Centres stay in the input's units. "auto"
        does so for named columns of which the widest has over 20 times the median spread.
    feature_weights : {"auto", "esd"}, array of shape (n_features,) or dict, default=None
        As for `FuzzyCMeans`.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" clusters the rows' directions: centres have length 1, a row goes to that of the
        highest inner product, and a row of zeros is missing.
    trim : float, default=0.0
        The share of the rows, up to 0.5, that lie farthest from their centres and are left out of
        them. They are labelled -1, as are new rows that lie as far.
    pca : int or float, default=None
        Cluster on this many principal components of the scaled columns, or on those that explain
        this share of the variance. Centres are still given in the input's features.
    k_range : (int, int), default=None
        The lowest and highest k for `n_clusters="auto"`.
    missing : {"skip", "error", "mean"}, default="skip"
        Whether a row with NaN is left out and labelled -1, refused, or given the columns' means.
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
        The dimension of xarray input that holds features: by default "feature", else the last,
        unless that is an axis of a map.
    verbose : bool, default=False
        Show progress.
    algorithm, copy_x, batch_size, oversampling_factor, ...
        Settings of scikit-learn's and dask-ml's that say how to compute. They have no effect.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        In the input's units.
    labels_ : array of int32, shape (n_samples,)
        Each row's nearest centre, or -1. Lazy for lazy input, and on the grid of xarray input.
    sizes_ : ndarray of shape (n_clusters,)
        The rows in each cluster.
    inertia_ : float
        The weighted sum of squared distances from all rows to the returned centres.
    scores_ : dict
        Calinski-Harabasz, Davies-Bouldin and the sampled silhouette.
    n_clusters_ : int
        The number given or chosen.
    n_iter_ : int
        The passes over all rows, which may be 0 at an effort below 1.
    converged_ : bool
        Whether they ended before `max_iter`.
    search_cut_ : bool
        Whether the search was shortened or left out for its cost. Only if `init` names a search.
    n_samples_, n_skipped_ : int
        All rows, and those labelled -1.
    n_features_in_ : int
    feature_names_in_ : ndarray of str, shape (n_features,)
        Only if the columns have names.
    feature_weights_ : ndarray of shape (n_features,)
        Only with `feature_weights`.
    exemplars_ : ndarray of shape (n_clusters,)
        The position of the row nearest each centre.
    radii_ : ndarray of shape (n_clusters,)
        The root mean square distance of each cluster's rows from its centre.
    components_ : ndarray of shape (n_components, n_features)
        With `pca`; `explained_variance_` and `explained_variance_ratio_` are as scikit-learn's.
    n_trimmed_ : int
        With `trim`, the rows that were left out for their distance.
    seed_centers_ : ndarray of shape (n_clusters, n_features)
        The centres from which the passes over all rows started.
    search_history_ : ndarray of shape (n_generations + 1,)
        The swarm's best objective at its start and after each generation, if it ran.
    shifts_ : ndarray of shape (n_iter,)
        Each pass's squared shift of the centres, over the columns' mean variance.
    k_scores_ : list of dict
        With automatic k, the scores of each k tried.
    k_at_edge_ : bool
        With automatic k, whether the range may have cut the search short.
    k_evidence_ : dict
        With automatic k, the separation that decided it, and the runner-up.
    rival_ : dict
        Only if the search found an equally good but different clustering: its `ari` with the
        best, and the `excess` of its objective as a share.

    References
    ----------
    .. [1] Tao and Mao, Science Technology and Engineering 21(21), 2021.
    .. [2] Lloyd, "Least squares quantization in PCM", IEEE Transactions on Information Theory
       28(2), 1982.

    Examples
    --------
    >>> from shoalkit import KMeans
    >>> X = [[1, 2], [1, 4], [1, 0], [10, 2], [10, 4], [10, 0]]
    >>> model = KMeans(2, random_state=0).fit(X)
    >>> sorted(model.cluster_centers_.tolist())
    [[1.0, 2.0], [10.0, 2.0]]
    >>> model.cluster_centers_[model.predict([[12, 3]])]
    array([[10.,  2.]])
    """

    kind = "kmeans"
    _inits = ("swarm", "k-means++", "random", "k-means||")
    _search_settings = Swarm
    _seconds_per_work = 3e-11  # about three passes of the nearest-centre kernel
    _stored_values = (*Incremental._stored_values, "n_trimmed_", "trim_limit_")

    n_clusters: int | str = 8
    _: KW_ONLY
    init: Any = "swarm"
    metric: str = "euclidean"
    trim: float = 0.0

    def summary(self) -> dict[str, Any]:
        trimmed = {"n_trimmed": self.n_trimmed_} if hasattr(self, "n_trimmed_") else {}
        return super().summary() | trimmed

    def _check_settings(self) -> None:
        super()._check_settings()
        check_number("trim", self.trim, 0, high=0.5)
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        check_choice("metric", self.metric, ["euclidean", "cosine"])
        scaled = self.standardize not in (False, "auto") or self.feature_weights is not None
        if self._unit_rows and scaled:
            raise InputError("the cosine metric takes the columns as they are, unscaled", "metric")

    def _check_data(self, data: Data) -> None:
        super()._check_data(data)
        if (
            stays_sparse(data)
            and self.pca is None
            and (self.trim or isinstance(self.feature_weights, str))
        ):
            raise InputError("on sparse rows, trim and rules for feature weights need pca")

    @property
    def _takes_sparse(self) -> bool:
        return True

    @property
    def _unit_rows(self) -> bool:
        return self.metric == "cosine"

    def _scanner(self, data: Data, seed: int) -> Scanner:
        scanner = super()._scanner(data, seed)
        if stays_sparse(data) and self.pca is None:
            scanner.sample_size = sketch.sample_size(self._k_bounds()[1])
        return scanner

    def _keep_centers(self, centers: np.ndarray, scale: np.ndarray, stats: Statistics) -> None:
        super()._keep_centers(centers, scale, stats)
        if self._unit_rows and not self._spherical:
            self.cluster_centers_: np.ndarray = on_sphere(self.cluster_centers_).astype(
                centers.dtype
            )

    def _settings(self) -> dict[str, Any]:
        return {n: value for n, value in super()._settings().items() if n not in PEER_SETTINGS}

    def _fit(self, fit: Fit, data: Data) -> None:
        if not (count := int(self.trim * fit.stats.n_usable + 1e-9)):
            super()._fit(fit, data)
            return
        # Outliers would attract centres in the search, so rough centres trim them before it.
        spread, scanner = np.sqrt(fit.stats.variance), self._scanner(data, fit.seed)
        scale = 1 / np.where(spread > 0, spread, 1) if self.standardize else np.ones_like(spread)
        rough, k = self._scaled(fit, scale), self._k_bounds()[1] or ROUGH_CLUSTERS
        with stage("Trimming"):
            rng = stream(fit.seed, "trim")
            start = trimming.rough_centers(rough.uniform_sample(), k, self.trim, rng)
            trimmer = trimming.trimmer_for(
                fit.runtime, rough.frame, rough.frame.leave(start), count
            )
            core = trimming.trimmed(fit, scanner, trimmer)
        core, centers = self._solve(core, data)
        with stage("Trimming"):
            trimmer = trimming.concentrate(fit.runtime, core, centers, count, self._step)
            final = trimming.trimmed(fit, scanner, trimmer)
        core = replace(core, runtime=final.runtime, stats=final.stats)
        self._measure(core, data, trimmer.centers, trimmer.labels)
        self.n_trimmed_ = final.stats.n_skipped - fit.stats.n_skipped
        self.trim_limit_ = trimmer.limit / core.frame.unit**2

    def _labels(self, data: Data) -> Any:
        if not hasattr(self, "trim_limit_"):
            return super()._labels(data)
        return self._per_row(data, partial(trimming.labels_within, self.trim_limit_), np.int32)

    def _find_centers(self, fit: CenterFit, start: np.ndarray | None) -> np.ndarray:
        step = self._step
        if start is not None:
            return self._keep_passes(start, fit.converge(step, start))
        if fit.runtime.sparse:
            start = self._seed_sparse(fit)
            return self._keep_passes(start, fit.descend(step, start))
        start, seen = self._seed(fit)
        passes = self._improve(fit, start, seen)
        if self._spherical:  # Euclidean centres of unit rows need only a few passes more
            start = on_sphere(passes.centers)
            passes = fit.descend(step, start)
        return self._keep_passes(start, passes)

    def _seed_sparse(self, fit: CenterFit) -> np.ndarray:
        shared = ("n_clusters", "k_range", "init", "effort", "n_jobs")
        unfitted = KMeans(**{name: getattr(self, name) for name in shared})
        with stage("Seeding"):
            found = sketch.sketch_model(unfitted, fit, self._k_bounds()[1])
        for name in ("k_scores_", "k_at_edge_", "k_evidence_", "rival_", "search_cut_"):
            if hasattr(found, name):
                setattr(self, name, getattr(found, name))
        return found.cluster_centers_.astype(np.float64)

    def _seed(self, fit: CenterFit) -> tuple[np.ndarray, int]:
        """Centres in the input's units, and the number of rows that they were found on."""
        k, most = self._k_bounds()
        samples, groups = fit.samples(most), None
        if self.n_clusters == "auto":
            self._keep_choice(choice := choose_k(fit, samples.small, k, most))
            k, groups = choice.k, choice.centers
        finalists, seen = self._search(fit, samples, k, groups), samples.small_rows
        if groups is not None and not (
            finalists and keeps_groups(samples.small, groups, finalists[0])
        ):
            finalists = [groups]
        rows = samples.large_rows or fit.n_rows
        if not finalists and not samples.whole and not suits_shortlists(rows, k):
            finalists = [sample_start(fit, samples.small, k)]

        with fit.on(samples.large, k) as trial:
            if finalists:
                finalists = finalists[:1] if samples.whole else finalists
                centers = trial.best_of(finalists, lloyd_step, sum_of_squares)
            else:
                centers, seen = tree(trial, k), trial.n_rows
            if trial is fit:
                return centers, seen
            return fit.frame.leave(self._improve(trial, centers, seen).centers), trial.n_rows

    def _search(
        self, fit: CenterFit, samples: Samples, k: int, groups: np.ndarray | None
    ) -> list[np.ndarray]:
        """The best centres for the small sample, in its frame; none if they are left to `tree`."""
        rng = stream(fit.seed, "start")
        if self.init in ("k-means++", "random"):
            sample = samples.small
            start = (sample.random_rows if self.init == "random" else sample.plus_plus)(k, rng)
            if groups is None and samples.whole:
                return [start]
            return [Partition(sample, start, steps=self.max_iter).centers]
        work = step_work(samples.small_rows, k, fit.runtime.n_columns)
        if not (effort := self._search_effort(work)):
            return []
        with Tasks(samples.small, fit.n_jobs if work > MIN_THREADED_WORK else 1) as tasks:
            swarm = swarm_search(tasks, k, self._swarm, effort, fit.seed, fit.checkpoint, groups)
        self.search_history_ = swarm.history / fit.frame.unit**2
        if groups is None and (other := rival(samples.small, swarm)):
            self.rival_ = other
        return swarm.finalists(1 if self.search_cut_ else FINALISTS)

    def _improve(self, fit: CenterFit, centers: np.ndarray, seen: int) -> Passes:
        """Passes over the fit's rows, from centres that were found on `seen` rows."""
        k = len(centers)
        if not self._swarm.lloyd_steps:
            return fit.converge(lloyd_step, centers)
        if not fit.worth_a_pass(k, seen):
            return Passes(centers, np.empty(0))
        # Shortlist rounds relocate centres, which is needed if the swarm was cut short or saw only
        # a sample. With automatic k they are skipped, as they could merge the groups it found.
        relocates = self.init not in ("k-means++", "random") and self._swarm.relocate
        searched = hasattr(self, "search_history_") and not self.search_cut_ and seen == fit.n_rows
        if (
            relocates
            and not searched
            and self.n_clusters != "auto"
            and suits_shortlists(fit.n_rows, k)
        ):
            return shortlist_rounds(fit, centers)
        if fit.sample and fit.effort and suits_annealing(fit.n_rows, k):
            return Passes(anneal(fit, centers), np.empty(0))
        return fit.descend(lloyd_step, centers)

    @property
    def _step(self) -> Step:
        return spherical_step if self._spherical else lloyd_step

    @property
    def _swarm(self) -> Swarm:
        return self.init if isinstance(self.init, Swarm) else Swarm()


MiniBatchKMeans = KMeans  # for scripts written for scikit-learn's
