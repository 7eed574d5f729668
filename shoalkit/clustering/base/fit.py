"""One fit in progress: its data, its metric, and the stages that lead up to all the rows."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np

from shoalkit.clustering.base.checkpoint import Checkpoint
from shoalkit.clustering.base.coreset import Sample, coreset, every_row
from shoalkit.clustering.base.first_pass import Survey
from shoalkit.clustering.base.partition import Partition
from shoalkit.clustering.base.streams import stream
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.progress import Report, stage
from shoalkit.runtime.balance.stealing import passes_left
from shoalkit.runtime.base import Runtime

# The sample that is searched: fewer rows if they are wide, and more for many clusters.
SEARCH_ROWS, SEARCH_VALUES, SEARCH_ROWS_PER_CLUSTER = 16_000, 2**19, 100
OPEN_ROWS = 32_000  # when k is open: it takes more rows to show a dip than to place a centre
# Inputs within both of these are searched whole.
WHOLE_VALUES, WHOLE_ROWS_PER_CLUSTER = 300_000, 10_000
REFINE_SHARE, REFINE_VALUES = 1 / 24, 2**24  # the most that the larger sample holds
ROUGH_CENTERS = 128
HEAT_STEPS = 5  # that each leader gets before they are compared

Step = Callable[[Runtime, Frame, np.ndarray], np.ndarray]
Cost = Callable[[Runtime, Frame, np.ndarray], float]


@dataclass
class Samples:
    """`small` is searched, and `large`, on inputs that need one, refines the search's result."""

    small: Sample
    large: Sample | None
    whole: bool  # whether `small` is all the rows


@dataclass
class Job:
    runtime: Runtime
    survey: Survey
    frame: Frame
    seed: int
    checkpoint: Checkpoint
    n_jobs: int | None
    tol: float
    max_iter: int

    @property
    def variance(self) -> float:
        """The columns' mean variance in the frame, to which `tol` is relative."""
        return float(np.mean(self.survey.variance * self.frame.scale**2))

    def samples(self, k: int | None) -> Samples:
        """Samples that can stand for the data in a fit of up to `k` clusters, or of any number."""
        n, d = self.survey.n_usable, self.runtime.n_columns
        least = SEARCH_ROWS_PER_CLUSTER * max(k or 0, 20)
        if k is None:
            k, least = 1, max(least, min(OPEN_ROWS, SEARCH_VALUES // d))
        small = max(min(SEARCH_ROWS, SEARCH_VALUES // d), least)
        large = int(min(n * REFINE_SHARE, max(REFINE_VALUES // d, 4 * small)))
        with stage("Sampling"):
            if n <= max(2 * small, min(WHOLE_VALUES // d, WHOLE_ROWS_PER_CLUSTER * k)):
                return Samples(every_row(self.runtime, self.frame), None, whole=True)
            uniform = Sample.of(self.survey.sample, self.survey.sample_weights, self.frame)
            start = uniform.plus_plus(min(k, ROUGH_CENTERS), stream(self.seed, "rough"))
            rough = Partition(uniform, start, steps=3).centers
            draw = partial(coreset, self.runtime, self.frame, self.frame.leave(rough))
            if large < 2 * small:
                # Fewer still, or the search would outlast the passes.
                small = min(small, max(n // 12, SEARCH_VALUES // 4 // d, least))
                return Samples(draw(small / n, self.seed), None, whole=False)
            larger = draw(large / n, self.seed)
            with larger.runtime(self.n_jobs) as runtime:
                smaller = coreset(runtime, larger.frame, rough, small / len(larger), self.seed)
            return Samples(smaller, larger, whole=False)

    def refine(
        self, samples: Samples, leaders: list[np.ndarray], step: Step, cost: Cost
    ) -> np.ndarray:
        """The best of a search's leaders on more rows, in the input's units."""
        if samples.whole:
            return self.frame.leave(leaders[0])
        with ExitStack() as stack:
            stack.enter_context(stage("Refining"))
            runtime, frame = self.runtime, self.frame
            if samples.large:
                runtime = stack.enter_context(samples.large.runtime(self.n_jobs))
                frame = samples.large.frame

            def advanced(centers: np.ndarray, steps: int) -> np.ndarray:
                return self._iterate(step, runtime, frame, centers, steps, Checkpoint())[0]

            leaders = [frame.leave(centers) for centers in leaders]
            if len(leaders) > 1:  # the small sample is too noisy to rank close rivals
                leaders = [advanced(centers, HEAT_STEPS) for centers in leaders]
                leaders.sort(key=partial(cost, runtime, frame))
            if not samples.large:
                return leaders[0]
            return self.frame.leave(advanced(leaders[0], self.max_iter))

    def converge(self, step: Step, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Step on all rows until the centres' squared shift is at most `tol` times the variance.

        Gives the centres, and each step's shift as a share of the variance.
        """
        with stage("Passes over all rows") as report:
            place = self.runtime, self.frame
            return self._iterate(step, *place, centers, self.max_iter, self.checkpoint, report)

    def _iterate(
        self,
        step: Step,
        runtime: Runtime,
        frame: Frame,
        centers: np.ndarray,
        most: int,
        checkpoint: Checkpoint,
        report: Report | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        shifts: list[float] = []
        if saved := checkpoint.get("passes"):
            centers, shifts = saved["centers"], saved["shifts"].tolist()
        variance = self.variance or 1.0
        while len(shifts) < most and not (shifts and shifts[-1] <= self.tol):
            runtime.expect(passes_left(shifts, self.tol, most))
            before, centers = centers, step(runtime, frame, centers)
            shifts.append(float(np.square((centers - before) * frame.scale).sum()) / variance)
            checkpoint.put("passes", centers=centers, shifts=shifts)
            if report:
                report(len(shifts), f"pass {len(shifts)}, shift {shifts[-1]:.1e}")
        return centers, np.array(shifts)
