"""Fuzzy c-means, seeded by harmony search on a sample and finished on all the rows."""

import warnings
from dataclasses import KW_ONLY
from functools import partial
from math import isqrt
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from shoalkit.clustering.base import settings
from shoalkit.clustering.base.center_fit import CenterFit, Passes
from shoalkit.clustering.base.centers import CenterClusterer
from shoalkit.clustering.base.checkpoint import Checkpoint
from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.estimator import with_settings
from shoalkit.clustering.base.population import LEAST_EFFORT
from shoalkit.clustering.base.samples import Samples
from shoalkit.clustering.base.streams import stream
from shoalkit.clustering.fuzzy import passes as fuzzy
from shoalkit.clustering.fuzzy.fuzzifier import (
    HARDEST_M,
    coinciding,
    harder,
    safe_m,
    strayed,
    usual_m,
)
from shoalkit.clustering.fuzzy.harmony import Harmony, hard_start, harmony_search
from shoalkit.clustering.kmeans.tree import sample_start
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.clustering.selection.choose_k import choose_k
from shoalkit.clustering.selection.result import KChoice
from shoalkit.errors import InputError
from shoalkit.progress import stage
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.rows import Data
from shoalkit.runtime.mapped import RowMap
from shoalkit.runtime.tasks import Tasks

FINALISTS = 3  # of the memory, compared on more rows than were searched
FINAL_TOL = 1e-8  # the best harmony steps on until it saves less than this share of the objective
MAX_M = 50  # memberships to a higher power than this can vanish in float64


@with_settings
class FuzzyCMeans(CenterClusterer):
    """Fuzzy c-means on threads or on the current Dask client.

    A harmony search [1]_ on a coreset finds good centres, and fuzzy c-means [2]_ finishes them
    on all rows. It minimises the weighted sum of ``u**m * distance**2``, where u is a row's
    membership of a cluster.

    Parameters
    ----------
    n_clusters : int or "auto", default="auto"
        "auto" searches `k_range`, or from 1 upwards, and answers 1 for data without groups.
    m : float or "auto", default="auto"
        The fuzzifier, above 1. "auto" is min(2, 1 + 2/d) for d weighted columns, and lower if
        centres would coincide.
    init : {"harmony", "k-means++", "random"}, Harmony or array of shape \
            (n_clusters, n_features), default="harmony"
        An array gives plain fuzzy passes from those centres.
    feature_weights : {"auto", "esd"}, array of shape (n_features,), dict or None, default="auto"
        The squared distance is ``sum(w * (x - c)**2)``. "auto" finds the informative columns,
        "esd" lowers a column's weight by its share of outliers, and a dict gives weights by
        column name. Constant columns get 0.
    standardize : bool, default=True
        Measure each column in its standard deviations. Centres stay in the input's units.
    n_init : int or "auto", default="auto"
        Whole runs with different seeds, of which the best is kept. "auto" is one.
    effort : float, default=1.0
        From time to quality: how long the search is, and how small a gain earns another pass.
        0 is a quick fit.
    max_iter : int, default=300
        The most passes over all rows.
    tol : float, default=1e-4
        About the share of the objective that a pass must save at an effort of 1. With an array as
        `init`, passes stop once the centres' squared shift is at most this times the columns'
        mean variance.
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

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        In the input's units.
    labels_ : array of int32, shape (n_samples,)
        Each row's cluster of highest membership, or -1.
    m_ : float
        The fuzzifier that was used.
    feature_weights_ : ndarray of shape (n_features,)
        The weights that were used.
    objective_ : float
        The objective on all rows, for the returned centres.
    scores_ : dict
        The partition coefficient, partition entropy and Xie-Beni index, and those of `KMeans`.

    See Also
    --------
    KMeans : Its other attributes are set here too.

    References
    ----------
    .. [1] Wang, Luo, Gerndt and Petkov, Computer Engineering and Applications 49(19), 2013.
    .. [2] Bezdek, Pattern Recognition with Fuzzy Objective Function Algorithms, Plenum, 1981.

    Examples
    --------
    >>> from shoalkit import FuzzyCMeans
    >>> X = [[0.0], [1.0], [2.0], [8.0], [9.0], [10.0]]
    >>> FuzzyCMeans(2, random_state=0).fit(X).predict_proba([[5.0]]).round(2)
    array([[0.5, 0.5]])
    """

    kind = "fuzzy"
    _stored_values = (*CenterClusterer._stored_values, "m_", "objective_", "validity_")
    _inits = ("harmony", "k-means++", "random")
    _search_settings = Harmony
    _always_weighs = True
    _seconds_per_work = 5e-10  # about five passes of the fuzzy kernel

    _: KW_ONLY
    m: float | str = "auto"
    init: Any = "harmony"
    feature_weights: Any = "auto"
    standardize: bool | str = True

    def predict_proba(self, X: Any) -> Any:
        """Give each row its membership of every cluster.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        memberships : array of shape (n_samples, n_clusters)
            Each row sums to 1, or is NaN if it has a missing value. Lazy if X is.
        """
        data = self._like_fitted(X)
        return self._per_row(data, partial(fuzzy.memberships, self.m_), None, self.n_clusters_)

    @property
    def scores_(self) -> dict[str, float | None]:
        """The fuzzy validity indices, then the scores of the labels; None where undefined."""
        return self.validity_ | super().scores_

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"m": self.m_, "objective": self.objective_}

    def _check_settings(self) -> None:
        super()._check_settings()
        if isinstance(self.m, str):
            settings.check_choice("m", self.m, ["auto"])
        elif np.ndim(self.m) == 0 and self.m == 1:
            raise InputError("m must be above 1; m=1 is hard clustering, which KMeans does", "m")
        else:
            settings.check_number("m", self.m, 1, high=MAX_M)

    def _cost(self, runtime: Runtime, frame: Frame, centers: np.ndarray) -> float:
        return fuzzy.objective(self.m_, runtime, frame, centers)

    def _find_centers(self, fit: CenterFit, start: np.ndarray | None) -> np.ndarray:
        frame, stats, given = fit.frame, fit.stats, start is not None
        usual = usual_m(stats.variance * frame.scale**2)
        self.m_ = usual if self.m == "auto" else float(self.m)
        if start is None:
            samples = fit.samples(self._k_bounds()[1])
            sample, (start, seen) = samples.small, self._seed(fit, samples)
            del samples
        else:
            sample, seen = fit.uniform_sample(), 0
        if saved := fit.checkpoint.get("retry"):
            self.m_, start = float(saved["m"]), saved["start"]

        while True:
            passes = self._improve(fit, start, seen)
            if not (count := coinciding(sample, frame.enter(passes.centers))):
                break
            k = len(start)
            hard = hard_start(sample, k, stream(fit.seed, "fuzzifier"))
            if coinciding(sample, hard):  # too few distinct rows, which is reported with the sizes
                break
            m, apart = safe_m(sample, min(usual, harder(self.m_)), hard)
            twins = given and len(np.unique(frame.enter(start), axis=0)) < k
            if self.m != "auto" or twins or self.m_ <= HARDEST_M:
                advice = f"try m={1 + float(f'{m - 1:.2g}'):g}, or m='auto'"
                message = f"with m={self.m_:g}, {count} of the {k} centres coincide; "
                message += "start from centres that differ" if twins else advice
                warnings.warn(message, ConvergenceWarning, stacklevel=5)
                break
            self.m_, start = m, start if given else frame.leave(apart)
            fit.checkpoint.put("passes")
            fit.checkpoint.put("retry", m=self.m_, start=start)
        return self._keep_passes(start, passes)

    def _seed(self, fit: CenterFit, samples: Samples) -> tuple[np.ndarray, int]:
        """Centres in the input's units, and the rows of the sample whose passes gave them, or 0."""
        finalists = self._search(fit, samples)
        step = partial(fuzzy.fuzzy_step, self.m_)
        with fit.on(samples.large, len(finalists[0])) as trial:
            centers = trial.best_of(finalists[:1] if samples.whole else finalists, step, self._cost)
            if trial is fit:
                return centers, 0
            refined = self._improve(trial, centers, 0)
            return fit.frame.leave(refined.centers), trial.n_rows

    def _search(self, fit: CenterFit, samples: Samples) -> list[np.ndarray]:
        """The best centres for the small sample, in its frame. Lowers `m_` if need be."""
        (k, most), sample, search = self._k_bounds(), samples.small, self._harmony
        groups = known = None
        if self.n_clusters == "auto":
            if search.fitness == "xie_beni":
                choice = self._k_by_xie_beni(fit, sample, search)
            else:
                choice = choose_k(fit, sample, k, most)
            self._keep_choice(choice)
            k, groups, known = choice.k, choice.centers, choice.centers
        drawn, rng = self.init in ("k-means++", "random"), stream(fit.seed, "fuzzifier")
        effort = 0.0 if drawn else self._search_effort(sample.step_work(k))
        if not (drawn or effort or known is not None):
            # The passes, which use every thread or worker, will show whether m is safe.
            return [sample_start(fit, sample, k)]
        if self.m == "auto":
            known = hard_start(sample, k, rng) if known is None else known
            self.m_, known = safe_m(sample, self.m_, known, keep=groups is not None)

        if drawn:
            draw = sample.random_rows if self.init == "random" else sample.plus_plus
            finalists = [draw(k, stream(fit.seed, "start"))]
        elif not effort and known is not None:
            return [known]
        else:
            first = known if search.guided else None
            with Tasks(sample, fit.n_jobs) as tasks:
                memory = harmony_search(
                    tasks, k, self.m_, search, effort, fit.seed, fit.checkpoint, first
                )
            compared = search.fitness == "objective" and not self.search_cut_
            finalists = memory.finalists(FINALISTS if compared else 1)
            unit = fit.frame.unit if search.fitness == "objective" else 1
            self.search_history_ = memory.history / unit**2
        if search.guided:
            finalists[0] = fuzzy.settle(sample, self.m_, finalists[0], self.max_iter, FINAL_TOL)[0]
        if groups is not None and known is not None:
            # With unequal groups, the lowest objective can split one and merge two others.
            finalists = [c for c in finalists if not strayed(groups, c)] or [known]
        return finalists

    def _improve(self, fit: CenterFit, centers: np.ndarray, seen: int) -> Passes:
        """Passes over the fit's rows, from centres that fuzzy passes gave on `seen` rows."""
        step = partial(fuzzy.fuzzy_step, self.m_)
        if self._starts_from_centers or not self._harmony.guided:
            return fit.converge(step, centers)
        if seen and not fit.worth_a_pass(len(centers), seen):
            return Passes(centers, np.empty(0))
        return fit.descend(step, centers)

    @property
    def _harmony(self) -> Harmony:
        return self.init if isinstance(self.init, Harmony) else Harmony()

    def _k_by_xie_beni(self, fit: CenterFit, sample: Sample, search: Harmony) -> KChoice:
        """The paper's choice: a search for every k, and the lowest index."""
        low, high = self.k_range or (2, isqrt(len(sample)))
        high = max(low, min(high, len(sample) // 2))
        ks, lowest = range(max(low, min(2, high)), high + 1), []
        with stage("Choosing k", len(ks)) as report, Tasks(sample, fit.n_jobs) as tasks:
            for k in ks:
                memory = harmony_search(
                    tasks,
                    k,
                    self.m_,
                    search,
                    max(self.effort, LEAST_EFFORT),
                    fit.seed,
                    Checkpoint(),
                )
                lowest.append(float(memory.costs.min()))
                report(len(lowest), f"k = {k}")
        scores = [{"k": k, "xie_beni": index} for k, index in zip(ks, lowest, strict=True)]
        best = ks[int(np.argmin(lowest))]
        return KChoice(best, scores, len(ks) > 1 and (best == high or 2 < best == low))

    def _measure(self, fit: CenterFit, data: Data, centers: np.ndarray, label: RowMap) -> None:
        with stage("Measuring memberships"):
            measured = fuzzy.validity(self.m_, fit.runtime, fit.frame, centers)
        self.objective_, self.validity_ = measured
        super()._measure(fit, data, centers, label)
