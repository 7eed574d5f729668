"""Starts for EM, and the number of components, found on a coreset."""

import warnings
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.streams import stream
from shoalkit.clustering.kmeans.estimator import KMeans
from shoalkit.clustering.mixture.ascent import ascend
from shoalkit.clustering.mixture.passes import Density, Mixture, em_step, maximize
from shoalkit.clustering.selection.result import KChoice
from shoalkit.progress import Report
from shoalkit.runtime.tasks import Tasks

# Starts get a few steps each, and the best goes on (Biernacki, Celeux and Govaert's "emEM", 2003).
TRIAL_STEPS, TRIAL_TOL = 20, 1e-3
SAMPLE_TOL_SHARE, SAMPLE_STEPS = 0.1, 300  # steps on a sample are cheap, so they go on longer
# Tuned on benchmarks/mixture.py. On n rows, noise alone gains about parameters / 2n a row.
NOISE_SHARE = 0.01  # of parameters / n, that a step on a coreset must gain
SWARM_EFFORT = 0.7  # times the mixture's own, on a coreset, as EM moves the clusters anyway
MAX_COMPONENTS = 40  # where the search for k ends if no range is given
K_GROWTH, MAX_IDLE_STEPS = 1.15, 3  # k rises by this factor, until the BIC has not fallen so often


@dataclass
class Problem:
    """A sample in the measured rows' units, with what each start needs to know."""

    sample: Sample
    floor: np.ndarray
    full: bool
    seed: int
    effort: float
    whole: bool  # whether the sample is all the rows

    def as_rounded(self) -> Problem:
        """With the variance of each column's rounding, or a component on one value would win."""
        gaps = np.diff(np.sort(self.sample.rows, axis=0).astype(float), axis=0)
        steps = np.nan_to_num(gaps.min(axis=0, where=gaps > 0, initial=np.inf), posinf=0)
        return replace(self, floor=np.maximum(self.floor, steps**2 / 12))

    def step(self, mixture: Mixture) -> Mixture:
        density = Density(mixture)
        sums = density.sums(self.sample.rows, self.sample.weights)
        return maximize(mixture, density, sums, self.floor)

    def least_gain(self, mixture: Mixture, tol: float) -> float:
        """Smaller gains on a coreset mostly fit its noise, and do not hold on all rows."""
        noise = 0 if self.whole else mixture.n_parameters / len(self.sample)
        return max(tol, NOISE_SHARE * noise)

    def refine(self, mixture: Mixture, tol: float, n_jobs: int | None) -> Mixture:
        """Steps on all threads. The likelihood is left unset, as it is not that of all rows."""
        least = self.least_gain(mixture, tol * SAMPLE_TOL_SHARE)
        with self.sample.runtime(n_jobs) as runtime:
            found = ascend(
                lambda m: em_step(runtime, self.floor, m)[0], mixture, SAMPLE_STEPS, least
            )
        return replace(found, log_likelihood=-np.inf)

    def from_labels(self, labels: np.ndarray, centers: np.ndarray) -> Mixture:
        """Each cluster's own mean and covariance. An empty one gets a broad, faint component."""
        parts = []
        for j, center in enumerate(centers):
            filled = (own := labels == j).any()
            rows, weights = (
                part[own if filled else ...] for part in (self.sample.rows, self.sample.weights)
            )
            mean = np.average(rows, 0, weights)
            gaps = (rows - mean) * np.sqrt(weights / weights.sum())[:, None]
            scatter = (
                gaps.T @ gaps + np.diag(self.floor)
                if self.full
                else (gaps**2).sum(axis=0) + self.floor
            )
            parts.append(
                (weights.sum() * (1 if filled else 1e-12), mean if filled else center, scatter)
            )
        weights, means, covariances = map(np.array, zip(*parts, strict=True))
        return Mixture(weights / weights.sum(), means, covariances)

    def rank(self, mixture: Mixture) -> tuple[bool, float]:
        """Higher is better. A component with too few rows to span the space gains without bound."""
        least = mixture.means.shape[1] + 1 if self.full else 2
        return bool(mixture.weights.min() * len(self.sample) >= least), mixture.log_likelihood


def best_start(tasks: Tasks, k: int, count: int) -> Mixture:
    # Threads share the warning filters, so the starts' own cannot be relied on here.
    with warnings.catch_warnings(action="ignore"):
        starts = tasks.map("mixture-start", partial(_start, k), range(count))
    return max(starts, key=tasks.shared.rank)


def _start(k: int, problem: Problem, number: int) -> Mixture:
    """From k-means. The first two search by swarm: in standard deviations, and in given units."""
    seed = int(stream(problem.seed, "mixture", k, number).integers(2**31))
    init = "swarm" if number < 2 else "k-means++"
    model = KMeans(
        k,
        init=init,
        standardize=number % 2 == 0,
        effort=problem.effort * (1 if problem.whole else SWARM_EFFORT),
        random_state=seed,
        n_jobs=1,
    )
    with warnings.catch_warnings(action="ignore"):
        model.fit(problem.sample.rows, sample_weight=problem.sample.weights)
    start = problem.from_labels(model.labels_, model.cluster_centers_)
    return ascend(problem.step, start, TRIAL_STEPS, problem.least_gain(start, TRIAL_TOL))


def choose_by_bic(tasks: Tasks, low: int, high: int | None, report: Report) -> KChoice:
    """The k with the lowest Bayesian information criterion on the sample."""
    problem, rows = tasks.shared, {}
    n = problem.sample.weights.sum() ** 2 / np.square(problem.sample.weights).sum()  # Kish's
    most = max(low, min(high or MAX_COMPONENTS, len(problem.sample) // 2))
    sound: dict[int, bool] = {}

    def visit(k: int) -> int:
        """Gives the best k so far."""
        if low <= k <= most and k not in rows:
            found = best_start(tasks, k, 2 if k > 1 else 1)
            rows[k] = float(found.n_parameters * np.log(n) - 2 * n * found.log_likelihood)
            sound[k] = problem.rank(found)[0]
            report(0, f"k = {k}")
        return min(rows, key=lambda k: (not sound[k], rows[k]))

    k, idle = low, 0
    while True:
        idle = 0 if (best := visit(k)) == k else idle + 1
        if k == most or (high is None and idle == MAX_IDLE_STEPS):
            break
        k = min(most, max(k + 1, round(k * K_GROWTH)))
    while True:  # fill the gaps beside the best
        before = best
        visit(before - 1)
        if (best := visit(before + 1)) == before:
            break
    report(0, f"k = {best}")
    table = [{"k": k, "bic": rows[k]} for k in sorted(rows)]
    return KChoice(best, table, low < most and (best == most or 1 < best == low))
