"""The samples that stand for all the rows in the early stages of a fit, and their sizes."""

from functools import cached_property

import numpy as np

from shoalkit.clustering.base.coreset import Sample, coreset, every_row
from shoalkit.clustering.base.first_pass import Statistics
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
REFINE_SHARE, REFINE_VALUES = 1 / 12, 2**24  # the most that the larger coreset holds
REFINE_ROWS_PER_CLUSTER = 512, 32_768  # at an effort of 0, and of 1 or more
MAX_ROUGH_CENTERS = 128  # of the rough clustering that guides a coreset's draw
# The mean alone guides the draw unless a rough clustering leaves less than this share of the
# scatter: distances from the mean then stand out much as distances from the clusters would.
MIN_LEFT_BY_MEAN = 0.25


class Samples:
    """For a fit of up to `k` clusters, or of any number. Each is drawn when it is first used.

    `small` is searched. `large`, on inputs that need one, refines the search's result.
    """

    def __init__(
        self,
        runtime: Runtime,
        frame: Frame,
        stats: Statistics,
        seed: int,
        k: int | None,
        effort: float,
    ) -> None:
        self._runtime, self._frame, self._stats, self._seed = runtime, frame, stats, seed
        n, d = stats.n_usable, runtime.n_columns
        least = SEARCH_ROWS_PER_CLUSTER * max(k or 0, 20)
        if k is None:
            least = max(least, min(AUTO_K_ROWS, SEARCH_VALUES // d))
        self._k = k or 1
        small = max(min(SEARCH_ROWS, SEARCH_VALUES // d), least)
        wanted = np.interp(effort, (0, 1), REFINE_ROWS_PER_CLUSTER) * max(k or 20, 8)
        large = int(
            min(n * REFINE_SHARE, max(min(REFINE_VALUES // d, wanted), 4 * least, 2 * small))
        )
        # Whether `small` is all the rows.
        self.whole = n <= max(2 * small, min(WHOLE_VALUES // d, WHOLE_ROWS_PER_CLUSTER * self._k))
        self.large_rows = large if large >= 2 * small and not self.whole else 0
        if not self.large_rows:
            # A smaller coreset, or the search would take longer than the passes.
            small = min(small, max(n // 12, SEARCH_VALUES // 4 // d, least))
        self.small_rows = n if self.whole else small

    @cached_property
    def small(self) -> Sample:
        if self.whole:
            return every_row(self._runtime, self._frame)
        if self.large:
            return self.large.thinned(self.small_rows, stream(self._seed, "small"), self._rough)
        return self._draw(self.small_rows)

    @cached_property
    def large(self) -> Sample | None:
        return self._draw(self.large_rows) if self.large_rows else None

    def _draw(self, rows: int) -> Sample:
        with stage("Sampling"):
            rough, share = self._frame.leave(self._rough), rows / self._stats.n_usable
            return coreset(self._runtime, self._frame, rough, share, self._seed)

    @cached_property
    def _rough(self) -> np.ndarray:
        uniform = Sample.of(self._stats.sample, self._stats.sample_weights, self._frame)
        count, rng = min(self._k, MAX_ROUGH_CENTERS), stream(self._seed, "rough")
        rough = Partition(uniform, uniform.plus_plus(count, rng, trials=2), steps=3)
        mean = Partition(uniform, uniform.mean[None])
        return mean.centers if rough.cost > MIN_LEFT_BY_MEAN * mean.cost else rough.centers
