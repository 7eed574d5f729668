"""Small weighted samples (coresets) that stand for all the rows during a search."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from shoalkit.clustering.base.assignment import MASS, SIZE, SQUARES, Assignment, assign
from shoalkit.clustering.base.streams import stream
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.kernels.draw import draw, enter
from shoalkit.kernels.seeding import SPAN, add_centers, runner_up_gaps
from shoalkit.kernels.sums import COUNT, WEIGHT
from shoalkit.kernels.tiles import padded
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import Block, frozen
from shoalkit.runtime.start import start_runtime

# How a coreset's rows are shared out: by weight, by distance from a rough centre (which keeps far
# groups), and equally between the rough clusters (which keeps small ones).
BY_WEIGHT, BY_DISTANCE, BY_CLUSTER = 0.6, 0.3, 0.1
FARTHEST = 1e12  # in the frame; beyond this, seeding need not tell distances apart
MIN_THINNING = 1.5  # a smaller cut in rows would not repay the draw


@dataclass
class Sample:
    """Complete rows in a frame's coordinates, with positive weights."""

    rows: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(
        cls, rows: np.ndarray, weights: np.ndarray, frame: Frame, picks: np.ndarray | None = None
    ) -> Self:
        """All `rows`, or those at `picks`. `weights` has one value for each row taken."""
        picks = np.arange(len(rows)) if picks is None else picks.astype(np.int64, copy=False)
        entered, most = np.empty((len(picks), rows.shape[1]), rows.dtype), np.finfo(rows.dtype).max
        near_frame = frame.array.clip(-most, most).astype(rows.dtype)
        enter(frozen(rows, rows.dtype), picks, near_frame, most, entered)
        return cls(frozen(entered, rows.dtype), frozen(weights, np.float64))

    def __len__(self) -> int:
        return len(self.rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.rows, self.weights)

    @cached_property
    def frame(self) -> Frame:
        return Frame.plain(self.rows.shape[1])

    @cached_property
    def mean(self) -> np.ndarray:
        return np.einsum("i,ij->j", self.weights, self.rows) / self.weights.sum()

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.rows.min(axis=0).astype(float), self.rows.max(axis=0).astype(float)

    def step_work(self, k: int) -> int:
        return step_work(len(self), k, self.rows.shape[1])

    def runtime(self, n_jobs: int | None, spread: bool = False) -> Runtime:
        """With `spread`, on the workers of the current Dask client if there is one."""
        return start_runtime(self.rows, self.weights, n_jobs, spread=spread)

    def thinned(
        self, size: int, rng: np.random.Generator, rough: np.ndarray | None = None
    ) -> Sample:
        """A coreset of about `size` rows, guided by `rough` centres or else by the mean."""
        if size * MIN_THINNING > len(self):
            return self
        rough = self.mean[None] if rough is None else rough
        return _draw(self.rows, self.weights, self.frame, rough, size / len(self), rng)

    def stepped(self, centers: np.ndarray, steps: int) -> np.ndarray:
        """Centres after Lloyd steps, with none of the work that only their cost would need."""
        state = Assignment(len(self), self.frame, padded(centers))
        state.update(self.rows, self.weights, state.centers, steps - 1)
        totals, d = state.sums.sum(axis=0), centers.shape[1]
        filled, last = totals[:, COUNT, None] > 0, state.centers[:, :d].copy()
        return np.divide(totals[:, :d], totals[:, WEIGHT, None], out=last, where=filled)

    def random_rows(self, count: int, rng: np.random.Generator) -> np.ndarray:
        shares = self.weights / self.weights.sum()
        picks = rng.choice(
            len(self), count, replace=bool(count > np.count_nonzero(shares)), p=shares
        )
        return self.rows[picks].astype(np.float64)

    def plus_plus(
        self,
        count: int,
        rng: np.random.Generator,
        squared: np.ndarray | None = None,
        trials: int | None = None,
    ) -> np.ndarray:
        """`count` new centres by greedy k-means++; `squared` gives distances to existing ones."""
        tiles, weights = self._tiles
        nearest = np.zeros(len(weights), np.float32)
        draws = rng.random((count, trials or 2 + int(np.log(count))))
        if squared is None:
            nearest[:], draws[0] = (FARTHEST * 1e4) ** 2, draws[0, 0]
        else:
            nearest[: len(self)] = np.minimum(squared, FARTHEST**2)
        chosen = np.empty(count, np.int64)
        add_centers(tiles, weights, nearest, draws, chosen)
        return self.rows[chosen].astype(np.float64)

    def runner_up_gaps(self, centers: np.ndarray) -> np.ndarray:
        """What each row's squared distance would rise by without its nearest centre."""
        tiles, weights = self._tiles
        gaps = np.empty(len(weights), np.float32)
        runner_up_gaps(
            tiles, np.array(centers.clip(-FARTHEST, FARTHEST), np.float32, order="C"), gaps
        )
        return gaps[: len(self)]

    @cached_property
    def _tiles(self) -> tuple[np.ndarray, np.ndarray]:
        size, d = -(-len(self) // SPAN) * SPAN, self.rows.shape[1]
        rows, weights = np.zeros((size, d), np.float32), np.zeros(size, np.float32)
        rows[: len(self)] = self.rows.clip(-FARTHEST, FARTHEST)
        weights[: len(self)] = self.weights / self.weights.max()
        return rows.reshape(-1, SPAN, d).transpose(0, 2, 1).copy(), weights


def _restored(rows: np.ndarray, weights: np.ndarray) -> Sample:
    return Sample(frozen(rows, rows.dtype), frozen(weights, np.float64))


def every_row(runtime: Runtime, frame: Frame) -> Sample:
    return joined(runtime.collect("sample", partial(_whole_block, frame)))


def coreset(runtime: Runtime, frame: Frame, rough: np.ndarray, share: float, seed: int) -> Sample:
    """About `share` of the usable rows, drawn in one pass with the help of `rough` centres."""
    work = partial(_draw_block, frame, rough, share, seed)
    return joined(runtime.collect("sample", work))


def joined(parts: list[Sample]) -> Sample:
    rows = np.concatenate([part.rows for part in parts])
    return _restored(rows, np.concatenate([part.weights for part in parts]))


def step_work(n: int, k: int, d: int) -> int:
    """About the multiply-adds in one step of n rows of d columns, with k centres."""
    return n * k * (d + 8)


def _whole_block(frame: Frame, block: Block) -> Sample:
    weights = block.weights if block.weights.size else np.ones(len(block.rows))
    usable = np.flatnonzero((weights > 0) & ~np.isnan(block.rows).any(axis=1))
    return Sample.of(block.rows, weights[usable], frame, usable)


def _draw_block(frame: Frame, rough: np.ndarray, share: float, seed: int, block: Block) -> Sample:
    rng = stream(seed, "coreset", len(block.rows), block.index)
    return _draw(block.rows, block.weights, frame, rough, share, rng)


def _draw(
    rows: np.ndarray,
    weights: np.ndarray,
    frame: Frame,
    rough: np.ndarray,
    share: float,
    rng: np.random.Generator,
) -> Sample:
    squared, totals = np.empty(len(rows)), np.array(np.nan)
    if len(rough) == 1:  # it is every row's nearest, unless a row has a missing value
        near = Assignment(len(rows), frame, padded(rough), keep_sums=False)
        near.labels[:] = 0
        totals = near.tally(rows, weights, squared)
    if np.isnan(totals).any():
        near = assign(rows, frame, rough)
        totals = near.tally(rows, weights, squared)
    mass, cost = totals[:, MASS], totals[:, SQUARES].sum()
    usable = np.count_nonzero(weights[near.labels >= 0]) if weights.size else None
    size = np.ceil(share * (totals[:, SIZE].sum() if usable is None else usable))
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        base = size * (BY_WEIGHT / mass.sum() + BY_CLUSTER / (np.count_nonzero(mass) * mass))
    slope = float(size * BY_DISTANCE / cost) if cost else 0.0
    jitter = rng.random(int(size) + 2)
    picks, stands_for = np.empty(len(jitter), np.int64), np.empty(len(jitter))
    count = draw(weights, near.labels, squared, base, slope, jitter, picks, stands_for)
    return Sample.of(rows, stands_for[:count], frame, picks[:count])
