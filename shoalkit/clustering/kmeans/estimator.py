"""k-means, seeded by a swarm on a sample and finished on all the rows."""

from typing import Any

import numpy as np

from shoalkit.clustering.base.centers import CenterClusterer
from shoalkit.clustering.base.fit import Job
from shoalkit.clustering.base.partition import Partition
from shoalkit.clustering.base.streams import stream
from shoalkit.clustering.kmeans.moves import Swarm
from shoalkit.clustering.kmeans.passes import lloyd_step, sum_of_squares
from shoalkit.clustering.kmeans.swarm import swarm_search
from shoalkit.clustering.selection.choose_k import choose_k, keeps_groups
from shoalkit.runtime.tasks import Tasks

FINALISTS = 3  # of the swarm's members, compared on more rows than it searched
LARGE_EFFORT = 2  # on large inputs the passes dwarf the search, so it can afford more
COSTLY_STEP = 200_000_000  # past this, the search makes fewer moves
CHEAP_STEP = 200_000  # up to this, moves hold the GIL most of the time and threads slow them


class KMeans(CenterClusterer):
    """k-means on threads or on the current Dask client.

    Parameters
    ----------
    n_clusters : int or "auto"
        "auto" searches `k_range`, or from 1 upwards, and answers 1 for data without groups.
    init : "swarm", "k-means++", "random", a `Swarm`, or an array of centres
        An array gives plain Lloyd passes from those centres, with no sampling.
    effort : float
        Scales the number of moves that the swarm may make.
    max_iter, tol
        Passes over all rows stop after `max_iter`, or once the centres' squared shift is at most
        `tol` times the columns' mean variance.
    standardize : bool
        Measure each column in its standard deviations. Centres stay in the input's units.
    feature_weights : None, "auto", "esd", an array, or a mapping from column names
        As for `FuzzyCMeans`; `feature_weights_` then holds them.
    k_range : (int, int) or None
        The lowest and highest k for `n_clusters="auto"`.
    missing : "skip" or "error"
        Whether a row with NaN is left out and labelled -1, or refused.
    checkpoint : path or None
        A file that keeps progress. The same fit resumes from it; any other is refused.
    random_state : int, a NumPy generator or None
        The same seed gives the same result on any number of threads or workers.
    n_jobs : int or None
        Threads. None takes the CPUs that this process was given, at most 8 on a login node.
    memory_limit : bytes, a size such as "4GB", or None
        For this process or each worker. Blocks that do not fit are read again on each pass.
    feature_dim : str or None
        The dimension of xarray input that holds features: by default "feature", else the last.
    verbose : bool
        Show progress.

    Attributes
    ----------
    cluster_centers_, labels_, sizes_, n_clusters_, n_iter_
    inertia_
        The weighted sum of squared distances from all rows to the returned centres.
    scores_
        Calinski-Harabasz, Davies-Bouldin and the sampled silhouette.
    seed_centers_, search_history_, shifts_
        The centres that seeding gave, the swarm's best objective by generation, and each pass's
        shift in the units of `tol`.
    k_scores_, k_at_edge_
        With automatic k: a row of scores for each k tried, and whether the winner was the last.
    """

    _inits = ("swarm", "k-means++", "random")
    _search_settings = Swarm

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        init: Any = "swarm",
        effort: float = 1.0,
        max_iter: int = 300,
        tol: float = 1e-4,
        standardize: bool = False,
        feature_weights: Any = None,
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
        self.init = init
        self.effort = effort
        self.max_iter = max_iter
        self.tol = tol
        self.standardize = standardize
        self.feature_weights = feature_weights
        self.k_range = k_range
        self.missing = missing
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory_limit = memory_limit
        self.feature_dim = feature_dim
        self.verbose = verbose

    def _find_centers(self, job: Job, start: np.ndarray | None) -> np.ndarray:
        if start is None:
            start = self._seeded(job)
        self.seed_centers_ = start
        centers, self.shifts_ = job.converge(lloyd_step, start)
        self.n_iter_ = len(self.shifts_)
        return centers

    def _seeded(self, job: Job) -> np.ndarray:
        k, most = self._k_bounds()
        samples, choice = job.samples(most), None
        sample = samples.small
        if self.n_clusters == "auto":
            choice = choose_k(job, sample, k, most)
            k, self.k_scores_, self.k_at_edge_ = len(choice.centers), choice.table, choice.at_edge
        if self.init in ("k-means++", "random"):
            draw = sample.random_rows if self.init == "random" else sample.plus_plus
            leaders = [draw(k, stream(job.seed, "start"))]
            if choice or not samples.whole:
                leaders = [Partition(sample, leaders[0], steps=self.max_iter).centers]
        else:
            settings = Swarm() if self.init == "swarm" else self.init
            work = sample.step_work(k)
            effort = (
                self.effort * min(1, COSTLY_STEP / work) * (LARGE_EFFORT if samples.large else 1)
            )
            known = choice.centers if choice else None
            with Tasks(sample, job.n_jobs if work > CHEAP_STEP else 1) as tasks:
                swarm = swarm_search(tasks, k, settings, effort, job.seed, job.checkpoint, known)
            leaders = swarm.leaders(FINALISTS)
            self.search_history_ = swarm.history / job.frame.unit**2
        if choice and not keeps_groups(sample, choice, leaders[0]):
            leaders = [choice.centers]
        return job.refine(samples, leaders, lloyd_step, sum_of_squares)
