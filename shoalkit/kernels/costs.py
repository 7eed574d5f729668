"""What each way of finding nearest centres should cost, in nanoseconds.

The figures were fitted on one Zen 3 core, for 3 to 384 columns and 8 to 2,048 centres, and hold
there within about a fifth. They choose between methods that give the same labels, so a poor fit
to another CPU costs only time.
"""

from numpy import ndarray

# The share of the centres that newly sorted tiles go on to rank, where leading directions prune
# and where they do not; and the share that the index scores where they do.
PRUNED_TILE_SHARE, TILE_SHARE, PRUNED_INDEX_SHARE = 0.05, 0.3, 0.2
MIN_TILED_PASS = 500_000  # a shorter pass would not repay the further calls from Python
MAX_CENTERS_PER_BYTE = 4  # of a row; gaps then take at most half as much memory as the rows


class Costs:
    """For these rows and k centres. Costs are for one row unless they say otherwise."""

    def __init__(self, rows: ndarray, k: int) -> None:
        self._k, self._d, self._row_bytes = k, rows.shape[1], rows.shape[1] * rows.itemsize
        self._reading, self._center = 6 + self._row_bytes / 10, 0.15 + self._d / 68
        self.plain = self._reading + k * self._center

    def index(self, prunes: bool) -> float:
        scoring = self._k * (0.2 + self._d / 130) * (PRUNED_INDEX_SHARE if prunes else 1)
        return 130 + 0.15 * self._d + self._reading + scoring

    def index_may_pay(self, n: int) -> bool:
        """Whether `n` rows could repay building the index."""
        building = 300_000 + 1000 * self._d + self._k * (600 + 3 * self._d)
        return n * (self.plain - self.index(prunes=True)) > 2 * building

    def tiles(self, ranked: float) -> float:
        """Where tiles have no gap to this many centres."""
        return self._reading + 12 + 0.06 * self._k + ranked * (self._center + 0.25)

    def new_tiles(self, prunes: bool) -> float:
        """With a fifth added, which has to repay the sorting."""
        return 1.2 * self.tiles(self._k * (PRUNED_TILE_SHARE if prunes else TILE_SHARE))

    def tiles_may_pay(self, n: int) -> bool:
        fits = self._k <= MAX_CENTERS_PER_BYTE * self._row_bytes
        return fits and self.new_tiles(False) < self.plain and n * self.plain > MIN_TILED_PASS
