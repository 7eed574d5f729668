"""Each column's mean and variance, where some features are masked or some values missing."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from shoalkit.clustering.base.first_pass import Scanner
from shoalkit.errors import InputError
from shoalkit.kernels import sparse
from shoalkit.kernels.prepare import column_moments
from shoalkit.kernels.tiles import padded
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import Block, frozen
from shoalkit.runtime.data.sparse import dense, is_sparse


@dataclass
class Columns:
    """Over the rows that count. A feature that none of them has is masked, and has weight 0."""

    moments: np.ndarray  # (3, d): weight, mean and scatter
    n_rows: int
    weight: float
    rows: np.ndarray  # a few of the raw rows, evenly spaced
    sparse: bool
    alike: bool = True  # whether all blocks took the same features for masked

    @property
    def masked(self) -> np.ndarray:
        return self.moments[0] == 0

    @property
    def mean(self) -> np.ndarray:
        return np.where(self.masked, np.nan, self.moments[1])

    @property
    def variance(self) -> np.ndarray:
        """With missing values taken to be the mean."""
        return self.moments[2].clip(0) / self.weight

    def __add__(self, other: Columns) -> Columns:
        """Chan's pooling."""
        (ours, mean, scatter), (theirs, other_mean, other_scatter) = self.moments, other.moments
        mass, gap = ours + theirs, other_mean - mean
        share = theirs / np.where(mass > 0, mass, 1)
        pooled = [mass, mean + gap * share, scatter + other_scatter + ours * gap * gap * share]
        same = not (self.n_rows and other.n_rows) or np.array_equal(self.masked, other.masked)
        rows = np.concatenate([self.rows, other.rows])
        alike = self.alike and other.alike and same
        totals = self.n_rows + other.n_rows, self.weight + other.weight
        return Columns(np.array(pooled), *totals, rows, self.sparse, alike)


def measure_columns(runtime: Runtime, scanner: Scanner, n_kept_rows: int = 0) -> Columns:
    """With `missing="mean"` every value counts, and otherwise only those of complete rows."""
    step = max(runtime.n_rows // n_kept_rows, 1) if n_kept_rows else 0

    def scan(masked: np.ndarray | None) -> Columns:
        work = partial(_scan_block, scanner, masked, step)
        return runtime.reduce_in_order("columns", work, Columns.__add__)

    # Each block first judges by itself which features are masked. They nearly always agree.
    columns = scan(None)
    if not columns.alike and scanner.missing != "mean":
        columns = scan(columns.masked)
    if not columns.n_rows:
        raise InputError("there is nothing to cluster: every row has a missing value (NaN)")
    if not (finite := np.isfinite(columns.moments).all(axis=0)).all():
        column = scanner.layout.column(int(finite.argmin()))
        raise InputError(f"{column} holds values that are too large to square; rescale it")
    return columns


def _scan_block(scanner: Scanner, masked: np.ndarray | None, step: int, block: Block) -> Columns:
    scanner.check_weights(block)
    rows = block.rows
    weights = block.weights if block.weights.size else np.ones(len(rows))
    if is_sparse(rows):
        weights = weights * scanner.complete(block)
    moments = _moments(rows, weights)
    if not np.isfinite(moments).all() or scanner.missing == "error":
        scanner.complete(block)
    mass = moments[0, moments[0] > 0 if masked is None else ~masked]
    gappy = not len(mass) or mass.min() < weights.sum() * (1 - 1e-9)
    if gappy and not is_sparse(rows):
        gaps = np.isnan(rows)[:, moments[0] > 0 if masked is None else ~masked]
        left_out = gaps.all(axis=1) if scanner.missing == "mean" else gaps.any(axis=1)
        weights = weights * (~left_out & bool(len(mass)))
        moments = moments if scanner.missing == "mean" else _moments(rows, weights)
    kept = rows[-block.start % step :: step] if step else rows[:0]
    return Columns(
        moments,
        int(np.count_nonzero(weights)),
        float(weights.sum()),
        dense(kept).copy(),
        is_sparse(rows),
    )


def _moments(rows: Any, weights: np.ndarray) -> np.ndarray:
    d = rows.shape[1]
    if is_sparse(rows):
        moments = np.zeros((3, d))
        sparse.moments(rows.data, rows.indices, rows.indptr, frozen(weights, np.float64), moments)
        mass, (first, second, _) = weights.sum(), moments
        mean = first / (mass or 1)
        return np.array([np.full(len(mean), mass), mean, second - first * mean])
    sums = padded(np.broadcast_to([[np.nan], [0], [0], [0]], (4, d)))
    column_moments(rows, frozen(weights, np.float64), sums)
    origin, mass, first, second = sums[:, :d]
    with np.errstate(invalid="ignore", over="ignore"):  # the caller refuses what is not finite
        offset = first / np.where(mass > 0, mass, 1)
        return np.array([mass, np.where(mass > 0, origin + offset, 0), second - first * offset])
