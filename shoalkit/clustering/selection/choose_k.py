"""Choosing the number of clusters on a sample.

A scan over k finds how finely the rows are best cut. Pieces with no dip in density between them
are then joined, and the groups that are left are the answer.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from shoalkit.clustering import scores
from shoalkit.clustering.base.center_fit import CenterFit
from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.partition import Partition
from shoalkit.clustering.base.streams import stream
from shoalkit.clustering.kmeans.moves import Forager, Swarm, refined
from shoalkit.clustering.selection.components import group_means
from shoalkit.clustering.selection.likelihood import Likelihood
from shoalkit.clustering.selection.result import KChoice
from shoalkit.clustering.selection.separation import (
    Boundary,
    Groups,
    separate_groups,
    weakest_separation,
)
from shoalkit.clustering.selection.view import View
from shoalkit.progress import stage

MAX_CLUSTERS = 256  # where the search ends if no range is given
# The rest were tuned on the tuning half of benchmarks/auto_k.py. Scores are nats a row.
K_GROWTH = 1.2  # k rises by this factor; the gaps beside the peak are filled in afterwards
CLIMB_STEPS = 6  # of Lloyd's algorithm at each k on the way up
MIN_FALL_PAST_PEAK = 0.3  # the score must fall this far below its peak for the search to end
SCORE_TIE = 0.01  # closer scores count as equal
# The search goes SPARE_PIECES past so many times the peak, or so many times the groups.
SPARE_PIECES, TIMES_PEAK, TIMES_GROUPS = 10, 1.5, 6
NEEDED_PAST_PEAK = 3.5  # the separation for more groups than the likelihood favours


def choose_k(fit: CenterFit, sample: Sample, low: int, high: int | None) -> KChoice:
    """Search from `low` to `high` or, if that is None, until the score has passed its peak."""
    return fit.once("k", KChoice, partial(_choose, fit, sample, low, high))


def _choose(fit: CenterFit, sample: Sample, low: int, high: int | None) -> KChoice:
    most = max(low, min(high, len(sample)) if high else min(MAX_CLUSTERS, len(sample) // 2))
    with stage("Choosing k") as report:
        rng = stream(fit.seed, "k")
        view = View.of(sample, rng, most)
        far = int(view.far.max()) + 1  # clusters, which count towards the range
        scan = _Scan(view.sample, rng, max(low - far, 1), most - far, fit.frame.unit, report)
        scan.climb(until_past_peak=high is None)
        scan.close_in()
        groups = scan.groups()
        labels = groups.labels if groups.k >= scan.low else scan.labels[scan.low]
        centers = group_means(sample, view.all_labels(labels))
        centers = centers[np.arange(k := max(len(centers), low)) % len(centers)]  # if any is empty
        if k - far not in scan.rows:
            scan.record(refined(scan.sample, Swarm(), group_means(scan.sample, labels), np.inf))
        evidence = _evidence(groups) | {"far_clusters": far, "few_valued": view.n_few_valued}
        report(0, f"k = {k}")
    table = [scan.rows[j] | {"k": j + far} for j in sorted(scan.rows)]
    cut_above = scan.peak() == scan.most and groups.k > scan.most / 2
    return KChoice(k, table, low < most and (cut_above or 1 < k == low), centers, evidence)


def _evidence(groups: Groups) -> dict[str, Any]:
    """The runner-up lies beyond whichever boundary was the closer call."""
    k = groups.k
    found = {j: b for j, b in {k: groups.weakest, k + 1: groups.refused}.items() if b}
    closer = min(found, key=lambda j: abs(found[j].separation - found[j].needed), default=None)
    return {
        "groups": k,
        "runner_up": k - 1 if closer == k else closer,
        "boundaries": [{"groups": j, **boundary._asdict()} for j, boundary in found.items()],
    }


def keeps_groups(sample: Sample, groups: np.ndarray, centers: np.ndarray) -> bool:
    """Whether other centres give each of the sample's groups a cluster of its own.

    With unequal groups, the lowest sum of squares can split one and merge two others.
    """
    shared = np.zeros((len(groups), len(centers)))
    np.add.at(shared, (Partition(sample, groups).labels, Partition(sample, centers).labels), 1)
    return len(set(shared.argmax(axis=1))) == len(groups)


class _Scan:
    def __init__(
        self,
        sample: Sample,
        rng: np.random.Generator,
        low: int,
        most: int,
        unit: float,
        report: Callable[[int, str], None],
    ) -> None:
        self.sample, self.rng, self.low, self.most = sample, rng, low, most
        self.unit, self.report, self.score = unit, report, Likelihood(sample)
        self.centers: dict[int, np.ndarray] = {}
        self.labels: dict[int, np.ndarray] = {}
        self.joined: dict[int, Groups] = {}
        self.rows: dict[int, dict[str, Any]] = {}

    def peak(self) -> int:
        return max(sorted(self.rows), key=lambda k: self.rows[k]["score"])

    def climb(self, until_past_peak: bool) -> None:
        k, centers, seen = self.low, self.sample.mean[None], []
        while True:
            here = Partition(self.sample, self._resized(centers, k), CLIMB_STEPS)
            self.record(here)
            centers, peak = here.centers, self.peak()
            seen.append(self.rows[k]["score"])
            exact = here.cost <= 1e-24 * self.sample.weights.sum()  # a centre for each distinct row
            if k == self.most or exact:
                return
            if until_past_peak and k > SPARE_PIECES:
                fallen = seen[-1] < self.rows[peak]["score"] - MIN_FALL_PAST_PEAK
                if fallen and k >= TIMES_PEAK * peak + SPARE_PIECES and seen[-1] <= min(seen[-3:]):
                    return
                # The pieces of a skewed cloud go on gaining likelihood, but make no more groups.
                gained = not fallen and seen[-1] > seen[0] + MIN_FALL_PAST_PEAK
                if (
                    gained
                    and len(seen) % 2
                    and k >= TIMES_GROUPS * self._joined(k).k + SPARE_PIECES
                ):
                    return
            k = min(self.most, max(k + 1, int(k * K_GROWTH)))

    def close_in(self) -> None:
        """Improve the peak and the values of k beside it, until it stays or has spare pieces."""
        done = set()
        while (peak := self.peak()) not in done and peak < 2 * self._joined(peak).k + 2:
            done.add(peak)
            # A rough climb can overshoot by many pieces, which joining takes away at once.
            if self.low <= (groups := self._joined(peak)).k < peak:
                self._improve(group_means(self.sample, groups.labels))
                if self.peak() != peak:
                    continue
            for k in (peak, peak - 1, peak + 1, peak - 2, peak + 2):
                if self.low <= k <= self.most:
                    self._improve(self._resized(self.centers[peak], k))

    def groups(self) -> Groups:
        """The separate groups among the peak's clusters."""
        peak = self.peak()
        groups, best = self._joined(peak), self.rows[peak]["score"]
        # A small group may get its own centre only at a higher k, where large ones are split.
        higher = [k for k in sorted(self.rows) if 0 < k - peak <= min(peak + 2, SPARE_PIECES)]
        for rival in map(self._joined, higher[::-3] if groups.k > 1 else []):
            if (score := self.score(rival.labels)) > best + SCORE_TIE:
                groups, best = rival, score
        # The likelihood is slow to part groups that overlap, so a very clear dip overrules it.
        while groups.refused is None and (k := groups.k + 1) in self.labels:
            labels = self.labels[k]
            separation = weakest_separation(self.sample, labels) if labels.max() == k - 1 else 0.0
            boundary = Boundary(separation, NEEDED_PAST_PEAK)
            if separation < boundary.needed:
                return replace(groups, refused=boundary)
            groups = Groups(labels, boundary)
        return groups

    def _joined(self, k: int) -> Groups:
        if k not in self.joined:
            self.joined[k] = separate_groups(self.sample, self.labels[k])
        return self.joined[k]

    def _resized(self, centers: np.ndarray, k: int) -> np.ndarray:
        sample = self.sample
        while len(centers) > k:
            centers = np.delete(centers, Partition(sample, centers).utility().argmin(), axis=0)
        if len(centers) == k:
            return centers
        squared = Partition(sample, centers).squared
        return np.vstack([centers, sample.plus_plus(k - len(centers), self.rng, squared, trials=8)])

    def _improve(self, centers: np.ndarray) -> None:
        k, settings = len(centers), Swarm()
        forager = Forager(settings, self.rng, refined(self.sample, settings, centers, np.inf))
        if k > 1:
            forager.prey(depth=min(k // 2, 2 + k // 20), may_wander=False)
        self.record(forager.here)

    def record(self, found: Partition) -> None:
        k, score = len(found.centers), self.score(found.labels)
        if k in self.rows and score <= self.rows[k]["score"]:
            return
        self.report(0, f"k = {k}")
        self.centers[k], self.labels[k] = found.centers, found.labels
        self.joined.pop(k, None)
        totals, centers = found.totals, found.centers
        self.rows[k] = {
            "k": k,
            "score": score,
            "objective": found.cost / self.unit**2,
            "calinski_harabasz": scores.calinski_harabasz(totals, centers, self.sample.mean),
            "davies_bouldin": scores.davies_bouldin(totals, centers),
        }
