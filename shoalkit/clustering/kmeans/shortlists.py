"""Rounds of cheap k-means steps, for many clusters.

A round starts with one pass that lists each row's few nearest centres. Its steps then look at
those alone, with Hartigan's rule and momentum. Between steps it *breathes*, as in Fritzke's
breathing k-means: it splits the clusters of highest error, lets all adapt, and drops as many of
the least useful.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil

import numpy as np

from shoalkit.clustering.base.center_fit import CenterFit, Passes
from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.descent import ahead, squared_gaps
from shoalkit.clustering.base.streams import stream
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.kernels import sums
from shoalkit.kernels.index import CenterIndex
from shoalkit.kernels.reassign import (
    BARRED,
    DRIFT,
    LIGHTNESS,
    LISTED,
    NOTES,
    OWN,
    RISE,
    TRAITS,
    move_rows,
    reassign,
)
from shoalkit.kernels.sums import COUNT, WEIGHT
from shoalkit.kernels.tiles import padded
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import Block, frozen

# Tuned on the tokens, the patches and the mixture of benchmarks/large_k.py.
MIN_CLUSTERS = 12  # with fewer, a list would hold nearly all
# Rounds suit small clusters, where Hartigan's rule matters, and large k, where a step is far
# cheaper than a full pass. They are used if n / k <= min(MAX_SIZE_OVER_K * k, MAX_SIZE).
MAX_SIZE_OVER_K, MAX_SIZE = 16, 8192
BREATH_SHARE = 0.1  # of the clusters, split and dropped in one breath
BREATH_STEPS = 4  # before the splits, and again before the drops
MAX_BREATHS, MAX_STEPS = 12, 40  # in a round, and after its last breath
# The share of a centre's move that counts against a row's slack. All of it would count only if
# the centre went straight for the row.
DRIFT_SHARE = 0.3
STEP_CENTERS = 64  # a step takes about as long as a full pass with this many centres
OPENING_WEIGHT = 0.05  # the first round's saving before its first breath counts this much
NO_GAIN = 1e-7  # a smaller share of the cost is float32's rounding
SPLIT_RADII = 0.05  # how far apart a cluster's halves start


@dataclass
class _Order:
    """One step, as `reassign` takes it."""

    centers: np.ndarray
    traits: np.ndarray
    twins: np.ndarray
    tally: bool  # whether errors and utilities are wanted


@dataclass
class _Lists:
    """A block's state after `steps` steps of the round that `key` names."""

    key: int
    lists: np.ndarray
    notes: np.ndarray
    steps: int = 0

    @property
    def nbytes(self) -> int:
        return self.lists.nbytes + self.notes.nbytes


@dataclass
class _Report:
    """What blocks send back from a step.

    Few rows move, so they travel as they are (rows, weights, old and new clusters) until a table
    of sums for all clusters would be smaller.
    """

    tallies: np.ndarray  # a sum: each cluster's error, and what dropping it would add
    saved: np.ndarray = field(default_factory=lambda: np.zeros(2))  # a sum: by the moves alone
    moves: list[tuple[np.ndarray, ...]] = field(default_factory=list)
    tables: list[np.ndarray] = field(default_factory=list)
    lost: list[int] = field(default_factory=list)  # blocks that no longer have their lists

    def merge(self, other: _Report) -> _Report:
        both = _Report(
            sums.merge(self.tallies, other.tallies),
            sums.merge(self.saved, other.saved),
            self.moves + other.moves,
            self.tables + other.tables,
            self.lost + other.lost,
        )
        k = both.tallies.shape[1]
        if len(both.tables) < 2 and sum(len(rows) for rows, *_ in both.moves) < 8 * k:
            return both
        if both.tables:
            table = sums.merge(*both.tables) if both.tables[1:] else both.tables[0].copy()
        else:
            table = _empty_sums(k, both.moves[0][0].shape[1])
        for move in both.moves:
            move_rows(*move, table)
        return replace(both, moves=[], tables=[table])


def _empty_sums(k: int, d: int) -> np.ndarray:
    return sums.cluster_sums(padded(np.zeros((1, d)))).repeat(k, axis=1)


def suits_shortlists(n: int, k: int) -> bool:
    return k >= MIN_CLUSTERS and n / k <= min(MAX_SIZE_OVER_K * k, MAX_SIZE)


def shortlist_rounds(fit: CenterFit, centers: np.ndarray) -> Passes:
    return fit.rounds(partial(_one_round, fit), centers)


def _one_round(fit: CenterFit, centers: np.ndarray, number: int) -> tuple[np.ndarray, float]:
    """Better centres, and the share of the objective that they save, as a guide to the next."""
    k, rng = len(centers), stream(fit.seed, "round", fit.n_rows, number)
    found = Round(fit.runtime, fit.frame, centers, rng)
    found.run(max(fit.least_gain(k) * STEP_CENTERS / k, NO_GAIN))
    # The first steps from a new start save much that no later round could save again.
    saved = found.saved - (0 if number else (1 - OPENING_WEIGHT) * found.opening)
    gain = saved / found.cost if found.cost else 0.0
    return found.best, gain if gain > NO_GAIN else 0.0


class Round:
    """Starts from `centers`, in the rows' units.

    `best` holds the k best centres so far. `cost` is the objective after the first step, `saved`
    is how far `best` has lowered the objective, and `opening` is `saved` before the first breath.
    """

    def __init__(
        self, runtime: Runtime, frame: Frame, centers: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._runtime, self._frame, self._rng = runtime, frame, rng
        k, self._key = len(centers), int(rng.integers(2**62))
        like = np.empty((0, centers.shape[1]), runtime.dtype)
        self._index = CenterIndex(frame.array, padded(centers), like)
        self._orders: list[_Order] = []

        # Spare centres, for the halves of split clusters, follow the k that are in use.
        self._centers = np.concatenate([centers, centers[: ceil(BREATH_SHARE * k)]])
        self._seen, self._start = self._centers, self._centers
        self._spare = np.arange(len(self._centers)) >= k
        self._sums = _empty_sums(*self._centers.shape)
        self._absorb(self._visit())
        self._saved = self.saved = float(self._offsets().sum())
        self.best = self._centers[:k]
        self._step(tally=True)
        self.cost = float(self._errors.sum())

    def run(self, least_gain: float) -> None:
        """Breathe, and then step, for as long as a step saves this share of the cost."""
        least = least_gain * self.cost
        self._adapt(steps=BREATH_STEPS - 1)
        self.opening = self.saved
        for _ in range(MAX_BREATHS):
            before = self._saved
            self._adapt(self._split())
            self._drop()
            self._adapt()
            if self._saved - before <= 2 * BREATH_STEPS * least:
                break
        for _ in range(MAX_STEPS):
            if self._step() <= least:
                break

    def _adapt(self, twins: np.ndarray | None = None, steps: int = BREATH_STEPS) -> None:
        for step in range(steps):
            self._step(None if step else twins, tally=step == steps - 1)

    def _step(self, twins: np.ndarray | None = None, tally: bool = False) -> float:
        """Reassign rows and move the centres. Gives the fall in the cost."""
        frame, mass = self._frame, self._mass
        traits = np.zeros((len(mass), len(TRAITS)))
        np.divide(1, mass, out=traits[:, LIGHTNESS], where=mass > 0)
        traits[:, DRIFT] = DRIFT_SHARE * np.sqrt(squared_gaps(frame, self._start, self._seen))
        traits[self._spare, BARRED] = np.inf
        traits[self._spare, DRIFT] = np.where(mass[self._spare] > 0, np.inf, 0)
        if twins is None:
            twins = np.full(len(mass), -1, np.int32)
        # Hartigan's rule would send all the rows of a split cluster to its empty half.
        traits[twins >= 0, LIGHTNESS], traits[twins >= 0, DRIFT] = 0, np.inf
        # Rounded as the rows are, so that a row on a centre is at a distance of exactly 0.
        self._seen = frozen(self._start, self._runtime.dtype)
        entered = np.zeros((len(mass), frame.array.shape[1]), self._seen.dtype)
        entered[:, : frame.n_features] = Sample.of(self._seen, mass, frame).rows
        self._orders.append(_Order(entered, traits, twins, tally))
        before, report = self._offsets(), self._visit()
        self._absorb(report)

        gain = float(report.saved.sum() + (self._offsets() - before).sum())
        self._saved += gain
        if self._saved > self.saved and self._spare.any() and not self._mass[self._spare].any():
            self.best, self.saved = self._centers[~self._spare], self._saved
        return gain

    def _offsets(self) -> np.ndarray:
        """How much less each cluster costs about its mean than about the centre that rows saw."""
        return self._mass * squared_gaps(self._frame, self._centers, self._seen)

    def _visit(self) -> _Report:
        """One pass for the latest order. A block that has lost its lists replays them all."""
        steps, k = len(self._orders), len(self._centers)
        work = partial(_visit_block, self._frame, self._key, k, steps)
        if not steps:
            return self._reduce(partial(work, self._index, [], None))
        report = self._reduce(partial(work, None, self._orders[-1:], None))
        if report.lost:
            again = partial(work, self._index, self._orders, set(report.lost))
            report = report.merge(self._reduce(again))
        return report

    def _reduce(self, work: partial[_Report]) -> _Report:
        return self._runtime.reduce("shortlists", work, _Report.merge)

    def _absorb(self, report: _Report) -> None:
        for table in report.tables:
            self._sums = sums.merge(self._sums, table)
        for move in report.moves:
            move_rows(*move, self._sums)
        self._errors, self._utility = report.tallies.sum(axis=0).T
        totals, before = self._sums[0] + self._sums[1], self._centers
        filled = (totals[:, COUNT] > 0) & (totals[:, WEIGHT] > 0)
        self._sums[:, totals[:, COUNT] == 0] = 0  # no rounding error is left for a later use
        self._mass = np.where(filled, totals[:, WEIGHT], 0)
        self._centers = totals[:, : before.shape[1]] / np.where(filled, self._mass, 1)[:, None]
        self._centers[~filled] = before[~filled]
        self._start = ahead(before, self._centers)

    def _split(self) -> np.ndarray:
        """Give the spare centres to the clusters of highest error; name each one's twin."""
        spare, scale = np.flatnonzero(self._spare), self._frame.scale
        noisy = self._errors * self._rng.uniform(0.7, 1, len(self._errors))
        chosen = np.argsort(np.where(self._spare, 1, -noisy), kind="stable")[: len(spare)]
        radii = np.sqrt(self._errors[chosen] / np.maximum(self._mass[chosen], 1e-300) / len(scale))
        offsets = self._rng.uniform(-SPLIT_RADII, SPLIT_RADII, (len(spare), len(scale)))
        offsets *= radii[:, None] / np.where(scale > 0, scale, np.inf)
        middles, self._centers = self._centers[chosen], self._centers.copy()
        self._centers[spare] = middles
        self._start[chosen], self._start[spare] = middles - offsets, middles + offsets
        self._spare[:] = False
        twins = np.full(len(self._spare), -1, np.int32)
        twins[chosen] = spare
        return twins

    def _drop(self) -> None:
        """Make spares of the least useful centres."""
        count, centers = len(self._centers) - len(self.best), padded(self._centers)
        idle = np.argsort(np.where(self._mass > 0, self._utility, -np.inf), kind="stable")[
            : 3 * count
        ]
        rows = frozen(self._centers[idle], self._runtime.dtype)
        neighbours = CenterIndex(self._frame.array, centers, rows).nearest(rows, 3)[0]
        # Each of two close centres has a low utility, but only while the other stays.
        needed, dropped, kept = set(), [], []
        for j, near in zip(idle.tolist(), neighbours.tolist(), strict=True):
            if j in needed and self._mass[j]:
                kept.append(j)
            else:
                dropped.append(j)
                needed.update(near)
        self._spare[(dropped + kept)[:count]] = True


def _visit_block(
    frame: Frame,
    key: int,
    k: int,
    steps: int,
    index: CenterIndex | None,
    orders: list[_Order],
    only: set[int] | None,
    block: Block,
) -> _Report:
    """Bring a block to step `steps`: by the last order or, given the `index`, from the start."""
    rows, weights, tallies = block.rows, block.weights, np.zeros((2, k, 2))
    if only is not None and block.index not in only:
        return _Report(tallies)
    # Taken out meanwhile, so that a failure cannot leave it half updated.
    state = block.memo.pop("shortlists", None)
    if index is not None:
        lists = index.nearest(rows, LISTED)[0]
        state = _Lists(key, lists, np.zeros((len(rows), len(NOTES)), np.float32))
        if weights.size:
            lists[weights == 0] = -1
    elif not (state and state.key == key and state.steps == steps - 1):
        return _Report(tallies, lost=[block.index])

    moved, left = np.empty(len(rows) + 1, np.int32), np.full(len(rows), -1, np.int32)
    with np.errstate(over="ignore"):
        near_frame = frame.array.astype(rows.dtype)
    picks: slice | np.ndarray = slice(None)  # with no order, every row joins a cluster
    saved = 0.0
    for order in orders:
        step = order.centers, order.traits, order.twins
        count, saved = reassign(
            rows, weights, near_frame, *step, state.lists, state.notes, moved, left
        )
        picks = moved[:count]
    state.steps, block.memo["shortlists"] = steps, state

    labels = state.lists[:, 0]
    for column, note in enumerate((OWN, RISE) if orders and orders[-1].tally else ()):
        values = state.notes[:, note] * weights if weights.size else state.notes[:, note]
        tallies[0, :, column] = np.bincount(labels + 1, values, k + 1)[1:]
    new = labels[picks].copy()
    taken = (
        frozen(rows[picks], rows.dtype),
        frozen(weights[picks] if weights.size else weights, float),
    )
    return _Report(tallies, np.array([saved, 0]), [(*taken, left[: len(new)].copy(), new)])
