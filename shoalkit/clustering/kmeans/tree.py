"""A start for many clusters: cut the rows into about sqrt(k) parts, and cluster each part alone.

A row then meets about 2 sqrt(k) centres in a step, where flat seeding would show it all k.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import ceil, sqrt

import numpy as np

from shoalkit.clustering.base.assignment import SIZE, SQUARES, assign
from shoalkit.clustering.base.center_fit import CenterFit, Centers
from shoalkit.clustering.base.coreset import Sample, coreset, every_row, joined, step_work
from shoalkit.clustering.base.partition import Partition
from shoalkit.clustering.base.streams import stream
from shoalkit.clustering.kmeans.shortlists import shortlist_rounds, suits_shortlists
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.kernels import sums
from shoalkit.progress import stage
from shoalkit.runtime.data.blocks import Block
from shoalkit.runtime.tasks import Tasks

# Tuned on the tokens, the patches and the mixture of benchmarks/large_k.py.
MAX_FLAT_CLUSTERS = 32  # up to here there is one part
SEED_ROWS_PER_CLUSTER, MIN_SEED_ROWS = 40, 1000
TOP_ROWS_PER_PART = 200
PART_STEPS = 3  # of Lloyd's, on all the rows of a part
PART_SECONDS = 2e-10  # that a part takes for each multiply-add of one step, roughly
# Parts share the centres by their error to this power. Quantisation theory gives p / (p + 2) for
# rows that spread in p dimensions.
ERROR_POWER = 0.8
# Parts are gathered in batches of about this many values, or an eighth of the data if that is more.
BATCH_VALUES, MAX_BATCHES = 2**24, 8


def quick_start(sample: Sample, k: int, rng: np.random.Generator) -> np.ndarray:
    """k centres for a sample, with no search."""
    few = sample.thinned(max(SEED_ROWS_PER_CLUSTER * k, MIN_SEED_ROWS), rng)
    found = Partition(few, few.plus_plus(k, rng, trials=2), steps=1)
    # On wide rows, Lloyd's steps alone would leave many seeds with no row but their own.
    found.hartigan(sweeps=1)
    return sample.stepped(found.centers, PART_STEPS)


def tree(fit: CenterFit, k: int) -> np.ndarray:
    """k centres for the fit's rows, in their units."""
    if k <= MAX_FLAT_CLUSTERS:
        return fit.frame.leave(
            quick_start(fit.sample or _sample(fit, 1), k, stream(fit.seed, "tree"))
        )
    return fit.once("tree", Centers, lambda: Centers(_grow(fit, k))).centers


def sample_start(fit: CenterFit, sample: Sample, k: int) -> np.ndarray:
    """Good centres for a small sample, in its frame, where a search would cost too much.

    Rounds follow the tree, as they can move a centre that it put in the wrong region.
    """
    with fit.on(sample, k) as trial:
        centers = tree(trial, k)
        if suits_shortlists(len(sample), k):
            return shortlist_rounds(trial, centers).centers
        return centers


def _sample(fit: CenterFit, share: float) -> Sample:
    if share >= 1:
        return every_row(fit.runtime, fit.frame)
    middle = fit.frame.leave(fit.uniform_sample().mean[None])
    return coreset(fit.runtime, fit.frame, middle, share, fit.seed)


def _grow(fit: CenterFit, k: int) -> np.ndarray:
    runtime, frame, rng = fit.runtime, fit.frame, stream(fit.seed, "tree")
    with stage("Seeding") as report, Tasks(None, fit.n_jobs) as tasks:
        count = round(sqrt(k))
        top = _sample(fit, TOP_ROWS_PER_PART * count / fit.n_rows)
        tops = frame.leave(quick_start(top, count, rng))
        totals = runtime.reduce("parts", partial(_tally_block, frame, tops), sums.merge).sum(axis=0)
        sizes = totals[:, SIZE].astype(np.int64)
        counts = shares(k, totals[:, SQUARES], sizes)

        values = sizes.cumsum() * runtime.n_columns
        batches = min(ceil(values[-1] / BATCH_VALUES), MAX_BATCHES)
        edges = np.searchsorted(values, np.arange(batches) * values[-1] // batches, "right")
        seconds = step_work(fit.n_rows // count, count, runtime.n_columns) * PART_SECONDS
        # In the rows' type: with very many clusters, each copy of the centres counts.
        centers, ends = np.empty((k, runtime.n_columns), runtime.dtype), counts.cumsum()
        for first, stop in pairwise(np.unique([*edges, count]).tolist()):
            pieces = runtime.collect("parts", partial(_gather_block, frame, tops, first, stop))
            parts = [j for j in range(first, stop) if counts[j]]
            items = [(j, int(counts[j]), [own[j - first] for own in pieces]) for j in parts]
            found = tasks.map("tree-part", partial(_seed_part, fit.seed), items, seconds)
            for j, own in zip(parts, found, strict=True):
                centers[ends[j] - counts[j] : ends[j]] = frame.leave(own)
            del pieces, items
            report(stop, f"{stop} of {count} parts")
    return centers


def shares(k: int, errors: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """How many of k centres each part gets: at least one, and at most its number of rows."""
    counts = np.minimum(sizes, 1)
    # Rounded, as the last bits of a power differ between CPUs.
    wants = ((errors / (errors.max() or 1)) ** ERROR_POWER).astype(np.float32).astype(np.float64)
    while left := k - counts.sum():
        room = sizes - counts
        claims = wants * (room > 0) if wants[room > 0].any() else room
        given = np.diff(np.round(claims.cumsum() / claims.sum() * left), prepend=0)
        counts += np.minimum(given.astype(np.int64), room)
    return counts


@dataclass
class _Parts:
    tops: np.ndarray
    labels: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.labels.nbytes


def _tally_block(frame: Frame, tops: np.ndarray, block: Block) -> np.ndarray:
    near = assign(block.rows, frame, tops)
    if block.weights.size:
        near.labels[block.weights == 0] = -1
    block.memo["parts"] = _Parts(tops, near.labels)
    return sums.as_sum(near.tally(block.rows, block.weights))


def _gather_block(
    frame: Frame, tops: np.ndarray, first: int, stop: int, block: Block
) -> list[Sample]:
    """A block's rows in each of the parts from `first` to `stop`."""
    if not ((known := block.memo.get("parts")) and np.array_equal(known.tops, tops)):
        _tally_block(frame, tops, block)
    labels = block.memo["parts"].labels
    if stop == len(tops):
        del block.memo["parts"]
    picks = np.flatnonzero((labels >= first) & (labels < stop))
    picks = picks[np.argsort(labels[picks].astype(np.uint16), kind="stable")]
    weights = block.weights[picks] if block.weights.size else np.ones(len(picks))
    rows = Sample.of(block.rows, weights, frame, picks).rows
    edges = np.searchsorted(labels[picks], np.arange(first, stop + 1))
    return [Sample(rows[a:b], weights[a:b]) for a, b in pairwise(edges.tolist())]


def _seed_part(seed: int, _: None, item: tuple[int, int, list[Sample]]) -> np.ndarray:
    part, k, pieces = item
    return quick_start(joined(pieces), k, stream(seed, "part", part))
