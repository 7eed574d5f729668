"""A fit of centres: from samples that are searched, to passes over all rows."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from shoalkit.clustering.base.checkpoint import Checkpoint
from shoalkit.clustering.base.coreset import Sample, coreset, every_row
from shoalkit.clustering.base.fit import Fit
from shoalkit.clustering.base.partition import Partition
from shoalkit.clustering.base.streams import stream
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.progress import stage
from shoalkit.runtime.base import Runtime

# The sizes below were tuned on benchmarks/default_fit.py and benchmarks/search.py.
# The coreset that is searched has fewer rows if they are wide, and more for many clusters.
SEARCH_ROWS, SEARCH_VALUES, SEARCH_ROWS_PER_CLUSTER = 16_000, 2**19, 100
AUTO_K_ROWS = 32_000  # it takes more rows to show a dip in density than to place a centre
# Inputs within both of these are searched whole.
WHOLE_VALUES, WHOLE_ROWS_PER_CLUSTER = 300_000, 10_000
REFINE_SHARE, REFINE_VALUES = 1 / 24, 2**24  # the most that the larger coreset holds
MAX_ROUGH_CENTERS = 128  # of the rough clustering that guides a coreset's draw
FINALIST_STEPS = 5  # that each finalist gets before they are compared

Step = Callable[[Runtime, Frame, np.ndarray], np.ndarray]
Cost = Callable[[Runtime, Frame, np.ndarray], float]


@dataclass
class Samples:
    """`small` is searched, and `large`, on inputs that need one, refines the search's result."""

    small: Sample
    large: Sample | None
    whole: bool  # whether `small` is all the rows


@dataclass
class _State:
    centers: np.ndarray


@dataclass
class CenterFit(Fit):
    frame: Frame
    tol: float
    max_iter: int
    variance: float  # the columns' mean variance in the frame, to which `tol` is relative

    def samples(self, k: int | None) -> Samples:
        """Samples that can stand for the data in a fit of up to `k` clusters, or of any number."""
        n, d = self.stats.n_usable, self.runtime.n_columns
        least = SEARCH_ROWS_PER_CLUSTER * max(k or 0, 20)
        if k is None:
            k, least = 1, max(least, min(AUTO_K_ROWS, SEARCH_VALUES // d))
        small = max(min(SEARCH_ROWS, SEARCH_VALUES // d), least)
        large = int(min(n * REFINE_SHARE, max(REFINE_VALUES // d, 4 * small)))
        with stage("Sampling"):
            if n <= max(2 * small, min(WHOLE_VALUES // d, WHOLE_ROWS_PER_CLUSTER * k)):
                return Samples(every_row(self.runtime, self.frame), None, whole=True)
            uniform = self.uniform_sample()
            start = uniform.plus_plus(min(k, MAX_ROUGH_CENTERS), stream(self.seed, "rough"))
            rough = Partition(uniform, start, steps=3).centers
            draw = partial(coreset, self.runtime, self.frame, self.frame.leave(rough))
            if large < 2 * small:
                # A smaller coreset, or the search would take longer than the passes.
                small = min(small, max(n // 12, SEARCH_VALUES // 4 // d, least))
                return Samples(draw(small / n, self.seed), None, whole=False)
            larger = draw(large / n, self.seed)
            with larger.runtime(self.n_jobs) as runtime:
                smaller = coreset(runtime, larger.frame, rough, small / len(larger), self.seed)
            return Samples(smaller, larger, whole=False)

    def uniform_sample(self) -> Sample:
        return Sample.of(self.stats.sample, self.stats.sample_weights, self.frame)

    def refine(
        self, samples: Samples, finalists: list[np.ndarray], step: Step, cost: Cost
    ) -> np.ndarray:
        """The best of a search's finalists on more rows, in the input's units."""
        if samples.whole:
            return self.frame.leave(finalists[0])
        with ExitStack() as stack:
            stack.enter_context(stage("Refining"))
            trial = replace(self, checkpoint=Checkpoint())
            if samples.large:
                runtime = stack.enter_context(samples.large.runtime(self.n_jobs))
                trial = replace(trial, runtime=runtime, frame=samples.large.frame)
            finalists = [trial.frame.leave(centers) for centers in finalists]
            if len(finalists) > 1:  # the small sample is too noisy to rank close rivals
                brief = replace(trial, max_iter=FINALIST_STEPS)
                finalists = [brief.converge(step, centers)[0] for centers in finalists]
                finalists.sort(key=partial(cost, trial.runtime, trial.frame))
            if not samples.large:
                return finalists[0]
            return self.frame.leave(trial.converge(step, finalists[0])[0])

    def converge(self, step: Step, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Step on all rows until the centres' squared shift is at most `tol` times the variance.

        Gives the centres, and each step's shift as a share of the variance.
        """

        def advance(state: _State) -> tuple[_State, float]:
            moved = step(self.runtime, self.frame, state.centers)
            shift = float(np.square((moved - state.centers) * self.frame.scale).sum())
            return _State(moved), shift / (self.variance or 1.0)

        state, shifts = self.iterate(advance, _State(centers), self.tol, self.max_iter)
        return state.centers, shifts
