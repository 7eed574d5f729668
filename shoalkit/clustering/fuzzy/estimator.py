"""Fuzzy c-means, seeded by harmony search on a sample and finished on all the rows."""

import warnings
from functools import partial
from math import isqrt
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from shoalkit.clustering.base import settings
from shoalkit.clustering.base.centers import CenterClusterer
from shoalkit.clustering.base.checkpoint import Checkpoint
from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.fit import Job, Samples
from shoalkit.clustering.base.population import LEAST_EFFORT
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
from shoalkit.clustering.fuzzy.harmony import Harmony, affordable, hard_start, harmony_search
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.clustering.selection.choose_k import choose_k
from shoalkit.errors import InputError
from shoalkit.progress import stage
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.containers import Data
from shoalkit.runtime.tasks import Tasks

FINALISTS = 3  # of the memory, compared on more rows than were searched
POLISHED = 1e-8  # the share of the objective that a last step on a whole input must save
LARGEST_M = 50  # memberships to a higher power than this can vanish in float64


class FuzzyCMeans(CenterClusterer):
    """Fuzzy c-means on threads or on the current Dask client.

    Parameters
    ----------
    n_clusters : int or "auto"
        "auto" searches `k_range`, or from 1 upwards, and answers 1 for data without groups.
    m : float above 1, or "auto"
        The fuzzifier. "auto" is min(2, 1 + 2/d) for d weighted columns, and lower if centres
        would coincide.
    init : "harmony", "k-means++", "random", a `Harmony`, or an array of centres
        An array gives plain fuzzy passes from those centres.
    feature_weights : "auto", "esd", an array, a mapping from column names, or None
        The squared distance is `sum(w * (x - c)**2)`. "auto" finds the informative columns, and
        "esd" lowers a column's weight by its share of outliers. Constant columns get 0.
    standardize : bool
        Measure each column in its standard deviations. Centres stay in the input's units.
    effort : float
        Scales the number of harmonies that the search may try.
    max_iter, tol, k_range, missing, checkpoint, random_state, n_jobs, memory_limit, feature_dim,
    verbose
        As for `KMeans`.

    Attributes
    ----------
    m_, feature_weights_
        The values that were used.
    objective_
        The weighted sum of `u**m * distance**2` over all rows, for the returned centres.
    scores_
        The partition coefficient, partition entropy and Xie-Beni, and those of `KMeans`.

    The rest are those of `KMeans`; `labels_` gives each row's highest membership.
    """

    _inits = ("harmony", "k-means++", "random")
    _search_settings = Harmony
    _always_weighs = True

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        m: float | str = "auto",
        init: Any = "harmony",
        feature_weights: Any = "auto",
        standardize: bool = True,
        effort: float = 1.0,
        max_iter: int = 300,
        tol: float = 1e-4,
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
        self.m = m
        self.init = init
        self.feature_weights = feature_weights
        self.standardize = standardize
        self.effort = effort
        self.max_iter = max_iter
        self.tol = tol
        self.k_range = k_range
        self.missing = missing
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory_limit = memory_limit
        self.feature_dim = feature_dim
        self.verbose = verbose

    def predict_proba(self, X: Any) -> Any:
        """Each row's membership of every cluster; NaN if it has a missing value. Lazy if X is."""
        data = self._like_fitted(X)
        return self._per_row(data, partial(fuzzy.memberships, self.m_), None, self.n_clusters_)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the fuzzy objective of the rows of X."""
        return super().score(X, y, sample_weight)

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
            raise InputError("m must be above 1; m=1 is hard clustering, which KMeans does")
        else:
            settings.check_number("m", self.m, 1, high=LARGEST_M)

    def _cost(self, runtime: Runtime, frame: Frame, centers: np.ndarray) -> float:
        return fuzzy.objective(self.m_, runtime, frame, centers)

    def _find_centers(self, job: Job, start: np.ndarray | None) -> np.ndarray:
        frame, found, given = job.frame, job.survey, start is not None
        usual = usual_m(found.variance * frame.scale**2)
        self.m_ = usual if self.m == "auto" else float(self.m)
        if start is None:
            samples = job.samples(self._k_bounds()[1])
            sample, start = samples.small, self._seeded(job, samples)
        else:
            sample = Sample.of(found.sample, found.sample_weights, frame)
        if saved := job.checkpoint.get("retry"):
            self.m_, start = float(saved["m"]), saved["start"]

        while True:
            centers, self.shifts_ = job.converge(partial(fuzzy.fuzzy_step, self.m_), start)
            self.seed_centers_, self.n_iter_ = start, len(self.shifts_)
            if not (count := coinciding(sample, frame.enter(centers))):
                return centers
            hard = hard_start(sample, len(centers), stream(job.seed, "fuzzifier"))
            if coinciding(sample, hard):  # too few distinct rows, which is reported with the sizes
                return centers
            m, apart = safe_m(sample, min(usual, harder(self.m_)), hard)
            twins = given and len(np.unique(frame.enter(start), axis=0)) < len(start)
            if self.m != "auto" or twins or self.m_ <= HARDEST_M:
                advice = f"try m={1 + float(f'{m - 1:.2g}'):g}, or m='auto'"
                message = f"with m={self.m_:g}, {count} of the {len(centers)} centres coincide; "
                message += "start from centres that differ" if twins else advice
                warnings.warn(message, ConvergenceWarning, stacklevel=3)
                return centers
            self.m_, start = m, start if given else frame.leave(apart)
            job.checkpoint.put("passes")
            job.checkpoint.put("retry", m=self.m_, start=start)

    def _seeded(self, job: Job, samples: Samples) -> np.ndarray:
        (k, most), sample = self._k_bounds(), samples.small
        search = Harmony() if isinstance(self.init, str) else self.init
        groups = known = None
        if self.n_clusters == "auto" and search.fitness == "xie_beni":
            k = self._k_by_xie_beni(job, sample, search)
        elif self.n_clusters == "auto":
            choice = choose_k(job, sample, k, most)
            k, self.k_scores_, self.k_at_edge_ = len(choice.centers), choice.table, choice.at_edge
            groups = known = choice.centers
        effort = self.effort * affordable(sample, k)
        idle = self.init == "harmony" and effort < LEAST_EFFORT
        if self.m == "auto" or idle:
            known = hard_start(sample, k, stream(job.seed, "fuzzifier")) if known is None else known
            if self.m == "auto":
                self.m_, known = safe_m(sample, self.m_, known, keep=groups is not None)
            if idle:  # the passes, which use every thread, will do the rest
                return job.refine(samples, [known], partial(fuzzy.fuzzy_step, self.m_), self._cost)

        if self.init in ("k-means++", "random"):
            draw = sample.random_rows if self.init == "random" else sample.plus_plus
            leaders = [draw(k, stream(job.seed, "start"))]
        else:
            first = known if search.guided else None
            with Tasks(sample, job.n_jobs) as tasks:
                memory = harmony_search(
                    tasks, k, self.m_, search, effort, job.seed, job.checkpoint, first
                )
            leaders = memory.leaders(FINALISTS if search.fitness == "objective" else 1)
            unit = job.frame.unit if search.fitness == "objective" else 1
            self.search_history_ = memory.history / unit**2
        if search.guided:
            leaders[0] = fuzzy.settle(sample, self.m_, leaders[0], self.max_iter, POLISHED)[0]
        if groups is not None and known is not None:
            # With unequal groups, the lowest objective can split one and merge two others.
            leaders = [c for c in leaders if not strayed(groups, c)] or [known]
        return job.refine(samples, leaders, partial(fuzzy.fuzzy_step, self.m_), self._cost)

    def _k_by_xie_beni(self, job: Job, sample: Sample, search: Harmony) -> int:
        """The paper's choice: a search for every k, and the lowest index."""
        low, high = self.k_range or (2, isqrt(len(sample)))
        high = max(low, min(high, len(sample) // 2))
        ks, lowest = range(max(low, min(2, high)), high + 1), []
        with stage("Choosing k", len(ks)) as report, Tasks(sample, job.n_jobs) as tasks:
            for k in ks:
                found = harmony_search(
                    tasks, k, self.m_, search, self.effort, job.seed, Checkpoint()
                )
                lowest.append(float(found.costs.min()))
                report(len(lowest), f"k = {k}")
        self.k_scores_ = [{"k": k, "xie_beni": index} for k, index in zip(ks, lowest, strict=True)]
        best = ks[int(np.argmin(lowest))]
        self.k_at_edge_ = len(ks) > 1 and (best == high or 2 < best == low)
        return best

    def _record(self, job: Job, data: Data, centers: np.ndarray) -> None:
        with stage("Measuring memberships"):
            measured = fuzzy.validity(self.m_, job.runtime, job.frame, centers)
        self.objective_, self.validity_ = measured
        super()._record(job, data, centers)
