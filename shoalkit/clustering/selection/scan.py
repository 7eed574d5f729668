"""A scan over k: how finely a sample is best cut, and which of the pieces are separate groups."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from shoalkit.clustering import scores
from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.partition import Partition
from shoalkit.clustering.kmeans.moves import Forager, Swarm, refined
from shoalkit.clustering.selection.components import group_means
from shoalkit.clustering.selection.likelihood import Likelihood
from shoalkit.clustering.selection.separation import (
    Boundary,
    Groups,
    separate_groups,
    weakest_separation,
)

# Tuned on the tuning sets of benchmarks/auto_k.py. Scores are nats a row.
K_GROWTH = 1.4  # k rises by this factor; the gaps beside the peak are filled in afterwards
CLIMB_STEPS = 6  # of Lloyd's algorithm at each k on the way up
MIN_FALL_PAST_PEAK = 0.3  # the score must fall this far below its peak for the search to end
SCORE_TIE = 0.01  # closer scores count as equal
# The search goes SPARE_PIECES past so many times the peak, or so many times the groups.
SPARE_PIECES, TIMES_PEAK, TIMES_GROUPS = 10, 1.5, 6
OTHER_CUTS = 3  # values of k whose clusters are joined too, if a boundary is a close call
NEEDED_PAST_PEAK = 3.5  # the separation for more groups than the likelihood favours


class Scan:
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
        k, here, seen, groups = self.low, Partition(self.sample, self.sample.mean[None]), [], 1
        while True:
            self.record(here := self.rough(self._grown(here, k)))
            peak = self.peak()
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
                if gained and k >= TIMES_GROUPS * groups + SPARE_PIECES:
                    groups = self._joined(k).k
                    if k >= TIMES_GROUPS * groups + SPARE_PIECES:
                        return
            k = min(self.most, max(k + 1, int(k * K_GROWTH)))

    def close_in(self) -> None:
        """Improve the peak and the values of k beside it, until it stays."""
        done = set()
        while (peak := self.peak()) not in done:
            done.add(peak)
            groups = self._joined(peak)
            spare = peak >= 2 * groups.k + 2  # as skewed groups have; the peak then tells little
            if spare and not self.low <= groups.k > 1:
                return
            # A rough climb can overshoot by many pieces, which joining takes away at once.
            if self.low <= groups.k < peak:
                self._improve(group_means(self.sample, groups.labels), search=not groups.clear)
                if self.peak() != peak:
                    continue
            middle = groups.k if spare else peak
            for step in (1,) if groups.clear else (0, -1, 1, -2, 2):
                if self.low <= (k := middle + step) <= self.most:
                    self._improve(self._resized(self.centers[middle], k), search=not groups.clear)

    def groups(self) -> Groups:
        """The separate groups at the peak, or those at another k if they fit better."""
        peak = self.peak()
        groups = self._joined(peak)
        if groups.k > 1:
            # A small group may get its own centre only at a higher k, where large ones are split.
            others = [k for k in sorted(self.rows) if k > peak + 2][:1]
            if not groups.clear:  # close calls depend on where the cuts happen to fall
                finer = [k for k in self.rows if k > groups.k and k not in (peak, *others)]
                others += sorted(finer, key=lambda k: -self.rows[k]["score"])[:OTHER_CUTS]
            best = self.score(groups.labels)
            for rival in map(self._joined, others):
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
        return centers if len(centers) == k else self._grown(Partition(sample, centers), k)

    def _grown(self, found: Partition, k: int) -> np.ndarray:
        if not (more := k - len(found.centers)):
            return found.centers
        return np.vstack([found.centers, self.sample.plus_plus(more, self.rng, found.squared, 8)])

    def rough(self, centers: np.ndarray) -> Partition:
        return Partition(self.sample, centers, CLIMB_STEPS)

    def _improve(self, centers: np.ndarray, search: bool) -> None:
        if not search:
            self.record(self.rough(centers))
            return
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
