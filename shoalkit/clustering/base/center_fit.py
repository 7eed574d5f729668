"""A fit of centres: from samples that are searched, to passes over all rows, and when to stop.

`effort` sets a price on work. A pass is made only while it saves a share of the objective that
repays its work, so passes over a sample go on far longer than passes over all rows.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from shoalkit.clustering.base.assignment import nearest_squared
from shoalkit.clustering.base.checkpoint import Checkpoint
from shoalkit.clustering.base.coreset import Sample, step_work
from shoalkit.clustering.base.descent import Descent, Moved, squared_gaps
from shoalkit.clustering.base.first_pass import SAMPLE_ROWS
from shoalkit.clustering.base.fit import PASSES, Fit
from shoalkit.clustering.base.partition import Partition
from shoalkit.clustering.base.samples import Samples
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.progress import stage
from shoalkit.runtime.base import Runtime

# Tuned on benchmarks/default_fit.py and benchmarks/large_k.py. Work is in multiply-adds.
FINALIST_STEPS = 5  # that each finalist gets before they are compared
FIXED_WORK = 200_000_000  # what any fit costs beside its passes; smaller passes come cheap
# Gains below about k / n fit the noise of these rows. The price doubles at this many rows a
# cluster, and rises no further below the second number.
NOISY_ROWS_PER_CLUSTER, NOISIEST_ROWS_PER_CLUSTER = 20_000, 800
MIN_SAMPLE_SHARE = 1 / 32  # of the full price: finer gains on a sample do not hold on all rows
ROUND_PRICE = 3  # in passes: the next round will save about a third of what the last one did
QUICK_EFFORT = 0.1  # what an effort of 0 counts as
FIRST_GAIN = 3  # about what a first pass saves, in units of k / the rows that the start has seen
MIN_SPREAD_WORK = 1_000_000_000  # of one pass over a sample, for it to go to Dask workers

Step = Callable[[Runtime, Frame, np.ndarray], Moved]
Found = tuple[np.ndarray, float]
Cost = Callable[[Runtime, Frame, np.ndarray], float]


@dataclass
class Passes:
    """Where passes ended, each one's squared shift over the variance, and whether by choice."""

    centers: np.ndarray
    shifts: np.ndarray
    converged: bool = True


@dataclass
class Centers:
    """The state of a stage that has nothing else to keep."""

    centers: np.ndarray


@dataclass
class CenterFit(Fit):
    frame: Frame
    tol: float
    max_iter: int
    effort: float
    variance: float  # the columns' mean variance in the frame, to which shifts are relative
    sample: Sample | None = None  # the rows of `runtime`, if they are not the data's

    @property
    def n_rows(self) -> int:
        return len(self.sample) if self.sample else self.stats.n_usable

    @property
    def _stage(self) -> tuple[str, str]:
        return (f"refining {len(self.sample)}", "Refining") if self.sample else PASSES

    def samples(self, k: int | None) -> Samples:
        return Samples(self.runtime, self.frame, self.stats, self.seed, k, self.effort)

    def uniform_sample(self) -> Sample:
        """A few thousand rows that stand for those of the runtime."""
        if not self.sample:
            return Sample.of(self.stats.sample, self.stats.sample_weights, self.frame)
        picks = np.arange(0, len(self.sample), -(-len(self.sample) // SAMPLE_ROWS))
        weights = self.sample.weights[picks] * (len(self.sample) / len(picks))
        return Sample.of(self.sample.rows, weights, self.frame, picks)

    @contextmanager
    def on(self, sample: Sample | None, k: int) -> Iterator[CenterFit]:
        """This fit, on the rows of a sample if there is one."""
        if sample is None:
            yield self
            return
        with sample.runtime(self.n_jobs, sample.step_work(k) >= MIN_SPREAD_WORK) as runtime:
            yield replace(self, runtime=runtime, frame=sample.frame, sample=sample)

    def least_gain(self, k: int) -> float:
        """The share of the objective that a pass with k centres must save to earn another."""
        d, n = self.runtime.n_columns, self.n_rows
        noise = 1 + NOISY_ROWS_PER_CLUSTER / max(n / k, NOISIEST_ROWS_PER_CLUSTER)
        share = step_work(n, k, d) / (step_work(self.stats.n_usable, k, d) + FIXED_WORK)
        if self.sample:
            share = max(share, MIN_SAMPLE_SHARE)
        effort = QUICK_EFFORT + (1 - QUICK_EFFORT) * self.effort
        return self.tol * noise * share / effort / effort

    def worth_a_pass(self, k: int, seen_rows: int) -> bool:
        """For centres that were found on so many rows. A low effort may spare all the rows."""
        return (
            bool(self.sample) or self.effort >= 1 or self.least_gain(k) < FIRST_GAIN * k / seen_rows
        )

    def best_of(self, finalists: list[np.ndarray], step: Step, cost: Cost) -> np.ndarray:
        """Compare a search's finalists on these rows: its own are too few to rank close rivals."""
        finalists = [self.frame.leave(centers) for centers in finalists]
        if len(finalists) == 1:
            return finalists[0]
        brief = replace(self, max_iter=FINALIST_STEPS, checkpoint=Checkpoint())
        with stage("Comparing finalists"):
            finalists = [brief.descend(step, centers).centers for centers in finalists]
            return min(finalists, key=partial(cost, self.runtime, self.frame))

    def converge(self, step: Step, centers: np.ndarray) -> Passes:
        """Plain steps, until the centres' squared shift is at most `tol` times the variance."""

        def advance(state: Centers) -> tuple[Centers, float]:
            moved = step(self.runtime, self.frame, state.centers).centers
            return Centers(moved), self.shift(state.centers, moved)

        state, shifts = self.iterate(
            advance, Centers(centers.astype(np.float64)), self.tol, self.max_iter, self._stage
        )
        return Passes(state.centers, shifts, bool(shifts[-1] <= self.tol))

    def descend(self, step: Step, centers: np.ndarray) -> Passes:
        """Steps with momentum, until one no longer repays its work."""
        least, rough = self.least_gain(len(centers)), self._rough_cost(centers)

        def advance(state: Descent) -> tuple[Descent, float]:
            moved = step(self.runtime, self.frame, state.next_start)
            state, change = state.after(self.frame, moved)
            return state, change / max(moved.cost or rough, 1e-300)

        first = Descent(centers.astype(np.float64))
        state, changes = self.iterate(advance, first, least, self.max_iter, self._stage)
        shifts = np.array(state.shifts) / (self.variance or 1.0)
        return Passes(state.centers, shifts, bool(changes[-1] <= least))

    def rounds(self, make: Callable[[np.ndarray, int], Found], centers: np.ndarray) -> Passes:
        """Repeat `make(centers, number)`, which gives new centres and the share that they save."""
        least = self.least_gain(len(centers)) * ROUND_PRICE

        def advance(state: Descent) -> tuple[Descent, float]:
            moved, gain = make(state.centers, len(state.shifts))
            return Descent(moved, shifts=[*state.shifts, self.shift(state.centers, moved)]), gain

        state, gains = self.iterate(
            advance, Descent(centers.astype(np.float64)), least, self.max_iter, self._stage
        )
        return Passes(state.centers, np.array(state.shifts), bool(gains[-1] <= least))

    def shift(self, before: np.ndarray, after: np.ndarray) -> float:
        return float(squared_gaps(self.frame, after, before).sum()) / (self.variance or 1.0)

    def _rough_cost(self, centers: np.ndarray) -> float:
        """The sum of squares, near enough to judge gains by, without a pass."""
        if self.runtime.sparse:
            squared = nearest_squared(self.frame, centers, self.stats.sample)[1]
            return float((squared * self.stats.sample_weights).sum())
        return Partition(self.uniform_sample(), self.frame.enter(centers)).cost
