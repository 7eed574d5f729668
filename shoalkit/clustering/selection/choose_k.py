"""Choosing the number of clusters on a sample."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from shoalkit.clustering import scores
from shoalkit.clustering.base.center_fit import CenterFit
from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.partition import Partition
from shoalkit.clustering.base.streams import stream
from shoalkit.clustering.kmeans.moves import Forager, Swarm, refined
from shoalkit.clustering.selection.components import MAX_AXES, group_means, leading_components
from shoalkit.clustering.selection.evidence import Likelihood, separate_groups
from shoalkit.clustering.selection.result import KChoice
from shoalkit.progress import stage

MAX_CLUSTERS = 256  # where the search ends if no range is given
# The rest were tuned on the labelled sets of benchmarks/search.py. Scores are nats a row.
K_GROWTH = 1.12  # k rises by this factor; the gaps beside the peak are filled in afterwards
MIN_FALL_PAST_PEAK = 0.3  # the score must fall this far below its peak for the search to end
MIN_GAIN_WITHOUT_DIP = 1.0  # over one cluster; with this much there are two groups at least
SCORE_TIE = 0.01  # closer scores count as equal


def choose_k(fit: CenterFit, sample: Sample, low: int, high: int | None) -> KChoice:
    """Search from `low` to `high` or, if that is None, until the score has passed its peak."""
    return fit.once("k", KChoice, partial(_choose, fit, sample, low, high))


def _choose(fit: CenterFit, sample: Sample, low: int, high: int | None) -> KChoice:
    most = max(low, min(high, len(sample)) if high else min(MAX_CLUSTERS, len(sample) // 2))
    with stage("Choosing k") as report:
        narrow = leading_components(sample) if sample.rows.shape[1] > MAX_AXES else sample
        scan = _Scan(narrow, fit.seed, fit.frame.unit, report)
        scan.climb(low, most, until_past_peak=high is None)
        scan.close_in(low, most)
        peak = scan.peak()
        centers = scan.groups(low)
        if len(centers) not in scan.rows:
            scan.record(refined(narrow, Swarm(), centers, np.inf))
        if narrow is not sample:
            lifted = group_means(sample, Partition(narrow, centers).labels)
            centers = lifted[np.arange(len(centers)) % len(lifted)]  # a cluster may be empty
        report(0, f"k = {len(centers)}")
    table = [scan.rows[k] for k in sorted(scan.rows)]
    at_edge = low < most and (peak == most or 1 < len(centers) == low)
    return KChoice(len(centers), table, at_edge, centers)


def keeps_groups(sample: Sample, groups: np.ndarray, centers: np.ndarray) -> bool:
    """Whether other centres describe the sample's groups about as well as their own centres.

    With unequal groups, the lowest sum of squares can split one and merge two others.
    """
    score = Likelihood(sample)
    chosen, other = Partition(sample, groups, steps=10), Partition(sample, centers)
    return score(other.labels) >= score(chosen.labels) - SCORE_TIE


class _Scan:
    def __init__(
        self, sample: Sample, seed: int, unit: float, report: Callable[[int, str], None]
    ) -> None:
        self.sample, self.unit, self.report = sample, unit, report
        self.rng, self.score = stream(seed, "k"), Likelihood(sample)
        self.centers: dict[int, np.ndarray] = {}
        self.rows: dict[int, dict[str, Any]] = {}

    def peak(self) -> int:
        return max(sorted(self.rows), key=lambda k: self.rows[k]["score"])

    def climb(self, low: int, most: int, until_past_peak: bool) -> None:
        k, centers, seen = low, self.sample.mean[None], []
        while True:
            here = self._visit(k, centers)
            centers, peak = here.centers, self.peak()
            seen.append(self.rows[k]["score"])
            fallen = seen[-1] < self.rows[peak]["score"] - MIN_FALL_PAST_PEAK
            past = fallen and k >= 2 * peak + 10 and seen[-1] <= seen[-4]
            exact = here.cost <= 1e-24 * self.sample.weights.sum()  # a centre for each distinct row
            if k == most or exact or (until_past_peak and past):
                return
            k = min(most, max(k + 1, round(k * K_GROWTH)))

    def close_in(self, low: int, most: int) -> None:
        """Try the values of k beside the peak, and the peak again from each, until it stays."""
        done = set()
        while (peak := self.peak()) not in done:
            done.add(peak)
            for k in (peak - 1, peak + 1, peak - 2, peak + 2):
                if low <= k <= most:
                    self._visit(peak, self._visit(k, self.centers[peak]).centers)

    def groups(self, low: int) -> np.ndarray:
        """The centres of the separate groups among the peak's clusters."""
        peak, sample = self.peak(), self.sample
        best = self.rows[peak]["score"]
        fewest = 2 if low == 1 and best - self.rows[1]["score"] > MIN_GAIN_WITHOUT_DIP else low
        labels = separate_groups(Partition(sample, self.centers[peak]), fewest)
        # A small group may get its own centre only at a higher k, where large ones are split.
        for k in [k for k in sorted(self.rows) if peak < k <= 2 * peak + 2 and peak > 1]:
            rival = separate_groups(Partition(sample, self.centers[k]), fewest)
            if (score := self.score(rival)) > best + SCORE_TIE:
                labels, best = rival, score
        centers = group_means(sample, labels)
        return centers if len(centers) >= low else self.centers[low]

    def _visit(self, k: int, centers: np.ndarray) -> Partition:
        """Improve k centres, starting from those of another k."""
        sample, settings = self.sample, Swarm()
        while len(centers) > k:
            centers = np.delete(centers, Partition(sample, centers).utility().argmin(), axis=0)
        if len(centers) < k:
            squared = Partition(sample, centers).squared
            more = sample.plus_plus(k - len(centers), self.rng, squared, trials=8)
            centers = np.concatenate([centers, more])
        forager = Forager(settings, self.rng, refined(sample, settings, centers, np.inf))
        if k > 1:
            forager.prey(depth=min(k // 2, 2 + k // 20), may_wander=False)
        self.record(forager.here)
        self.report(0, f"k = {k}")
        return forager.here

    def record(self, found: Partition) -> None:
        k, score = len(found.centers), self.score(found.labels)
        if k in self.rows and score <= self.rows[k]["score"]:
            return
        self.centers[k] = found.centers
        totals, centers = found.totals, found.centers
        self.rows[k] = {
            "k": k,
            "score": score,
            "objective": found.cost / self.unit**2,
            "calinski_harabasz": scores.calinski_harabasz(totals, centers, self.sample.mean),
            "davies_bouldin": scores.davies_bouldin(totals, centers),
        }
