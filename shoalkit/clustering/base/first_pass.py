"""The first pass: counts, missing values, a fingerprint, a uniform sample and column moments."""

import hashlib
import zlib
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from shoalkit.clustering.base.streams import stream
from shoalkit.errors import InputError
from shoalkit.kernels import sparse
from shoalkit.kernels.measures import moments
from shoalkit.kernels.tiles import padded
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import Block, frozen
from shoalkit.runtime.data.rows import Layout, warn_skipped
from shoalkit.runtime.data.sparse import SparseRows, dense, is_sparse, stacked

SAMPLE_ROWS = 4096  # enough for a scatter plot and a silhouette, whose cost is quadratic
MAX_SAMPLE_VALUES, MIN_SAMPLE_ROWS = 2**23, 64  # very wide rows give a smaller sample
MAX_NAMED_ROWS = 5  # in a warning


class NoUsableRows(InputError):
    """Every row is missing a value, or has no weight."""


@dataclass
class BlockScan:
    """What the first pass finds in one block. Usable rows are not missing, and weigh above 0."""

    skipped: np.ndarray  # the positions in the block of the rows that are left out as missing
    n_masked: int  # how many of those are masked grid cells, which need no warning
    n_usable: int
    checksum: int
    sample: np.ndarray
    sample_weights: np.ndarray
    weight: float = 0.0
    moments: np.ndarray | None = None  # a usable row, and sums of offsets from it and of squares


@dataclass
class Scanner:
    """Scans blocks for a method that needs complete rows."""

    layout: Layout
    missing: str
    seed: int
    sample_size: int = SAMPLE_ROWS
    quiet: bool = False  # about the rows that are left out

    def scan(self, block: Block, share: float) -> BlockScan:
        """`share` is the part of the block's rows that goes into the sample."""
        rows, weights, n = block.rows, block.weights, len(block.rows)
        self.check_weights(block)
        # Finite sums prove a block clean, which spares nearly all blocks a test of each value.
        usable, skipped, sums = None, np.empty(0, np.intp), _moments(rows, weights, 0)
        if not np.isfinite(sums).all() or not weights.all():
            complete = self.complete(block)
            skipped = np.flatnonzero(~complete)
            weights = frozen(complete * weights if weights.size else complete, np.float64)
            usable = np.flatnonzero(weights)
            sums = _moments(rows, weights, int(usable[0]) if len(usable) else None)

        count = n if usable is None else len(usable)
        size = min(count, int(np.ceil(n * share)))
        picks = np.arange(size)
        if size < count:  # stratified: one row from each of `size` equal stretches
            spots = picks + stream(self.seed, "survey", block.index).random(size)
            picks = (spots * (count / size)).astype(np.intp).clip(max=count - 1)
        picks = picks if usable is None else usable[picks]
        return BlockScan(
            skipped,
            self.layout.masked_cells(rows[skipped]),
            count,
            zlib.crc32(sums.tobytes() + skipped.tobytes()),
            rows[picks] if is_sparse(rows) else rows.take(picks, axis=0),
            (weights[picks] if weights.size else np.ones(size)) * count / max(size, 1),
            float(weights.sum()) if weights.size else n,
            sums[:3],
        )

    def check_weights(self, block: Block) -> None:
        weights = block.weights
        if weights.size and not (valid := np.isfinite(weights) & (weights >= 0)).all():
            at = int(valid.argmin())
            raise InputError(
                f"the weight of {self.layout.row(block.start + at)} is {weights[at]}; "
                "weights must be finite and not negative"
                " (give signed event weights as their magnitude)"
            )

    def complete(self, block: Block) -> np.ndarray:
        return self.layout.check(
            block.rows, lambda i: self.layout.row(block.start + i), self.missing
        )

    def warn(self, count: int, total: int, rows: list[str]) -> None:
        """Say that `count` rows are left out, of which `rows` names the first few."""
        warn_skipped(count, total)


@dataclass
class Statistics:
    layout: Layout
    blocks: list[BlockScan]
    n_rows: int
    n_skipped: int
    fingerprint: str

    @cached_property
    def n_usable(self) -> int:
        return sum(block.n_usable for block in self.blocks)

    @cached_property
    def weight(self) -> float:
        return float(np.sum([block.weight for block in self.blocks if block.weight > 0]))

    @cached_property
    def sample(self) -> Any:
        return stacked([block.sample for block in self.blocks])

    @cached_property
    def sample_weights(self) -> np.ndarray:
        return np.concatenate([block.sample_weights for block in self.blocks])

    @property
    def mean(self) -> np.ndarray:
        return self._mean_and_variance[0]

    @property
    def variance(self) -> np.ndarray:
        return self._mean_and_variance[1]

    @cached_property
    def _mean_and_variance(self) -> tuple[np.ndarray, np.ndarray]:
        """Chan's pooling of the blocks' moments."""
        filled = [block for block in self.blocks if block.weight > 0]
        weights = np.array([block.weight for block in filled])[:, None]
        origins, first, second = np.array([block.moments for block in filled]).transpose(1, 0, 2)
        # Offsets from one row keep a constant column's variance at exactly 0.
        means = origins - origins[0] + first / weights
        mean = (means * weights).sum(axis=0) / self.weight
        with np.errstate(over="ignore", invalid="ignore"):
            within = second - first * (first / weights)
            scatter = (within + weights * (means - mean) ** 2).sum(axis=0)
        if not np.isfinite(scatter).all():
            column = self.layout.column(int(np.isfinite(scatter).argmin()))
            raise InputError(f"{column} holds values that are too large to square; rescale it")
        return origins[0] + mean, np.maximum(scatter, 0) / self.weight


def first_pass(runtime: Runtime, scanner: Scanner) -> Statistics:
    n = runtime.n_rows
    most = n if runtime.sparse else max(MAX_SAMPLE_VALUES // runtime.n_columns, MIN_SAMPLE_ROWS)
    work = partial(_scan, scanner, min(scanner.sample_size, most) / n)
    counts, blocks = zip(*runtime.collect("survey", work), strict=True)
    checksums = tuple(block.checksum for block in blocks)
    fingerprint = hashlib.sha256(f"{n} {runtime.dtype} {checksums}".encode()).hexdigest()[:32]
    stats = Statistics(scanner.layout, list(blocks), n, sum(counts), fingerprint)
    if not stats.n_usable:
        missing = stats.n_skipped == n
        reason = "has a missing value (NaN)" if missing else "is incomplete or has weight zero"
        raise NoUsableRows(f"there is nothing to cluster: every row {reason}")
    count = stats.n_skipped - sum(block.n_masked for block in blocks)
    if count and not scanner.quiet:
        first = np.concatenate([block.skipped for block in blocks])[:MAX_NAMED_ROWS]
        scanner.warn(count, n, [scanner.layout.row(int(row)) for row in first])
    return stats


def dense_sample(sample: Any) -> np.ndarray:
    """A uniform sample as an array of the usual size, even if it is sparse."""
    if not is_sparse(sample):
        return sample
    most = min(SAMPLE_ROWS, max(MAX_SAMPLE_VALUES // 2 // sample.width, MIN_SAMPLE_ROWS))
    return dense(sample[:: -(-len(sample) // most)])


def _scan(scanner: Scanner, share: float, block: Block) -> tuple[int, BlockScan]:
    """The number of skipped rows, and the scan with only the first few, by their place in all."""
    scan = scanner.scan(block, share)
    count, scan.skipped = len(scan.skipped), block.start + scan.skipped[:MAX_NAMED_ROWS]
    return count, scan


def _moments(rows: Any, weights: np.ndarray, at: int | None) -> np.ndarray:
    """Row `at`, then each column's sum of offsets from it, of their squares, and a checksum."""
    d = rows.shape[1]
    if isinstance(rows, SparseRows):  # from the origin, as most values are 0
        sums = np.zeros((4, d))
        sparse.moments(rows.data, rows.indices, rows.indptr, weights, sums[1:])
        return sums
    origin = padded(np.zeros((1, d)) if at is None else rows[at : at + 1])
    sums = np.zeros((3, origin.shape[1]))
    moments(rows, weights, origin, sums)
    return np.concatenate([origin, sums])[:, :d]
