"""Principal components of all rows, as passes over the blocks.

Narrow rows give their covariance matrix in one pass. For wide rows, each pass multiplies a block of
directions by that matrix without forming it (block Lanczos; Musco and Musco, NeurIPS 2015).
"""

from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np
from scipy.linalg import eigh

from shoalkit.clustering.base.streams import stream
from shoalkit.clustering.prepare.columns import Columns
from shoalkit.clustering.prepare.preparation import Preparation
from shoalkit.errors import InputError
from shoalkit.progress import Report
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import Block

MAX_COVARIANCE_COLUMNS = 2000  # the matrix then takes 32 MB, and about a second to decompose
OVERSAMPLING, SHARE_DIRECTIONS = 10, 48  # in a block: beyond a count, and for a share of variance
MAX_BASIS_VALUES = 2**25  # past this, the basis is cut back to the best directions so far
# Passes end when two estimates of the variance found agree to within a share. Small inputs can
# afford convergence; large ones stop at about the accuracy of scikit-learn's randomised solver.
SMALL_VALUES, SMALL_TOL, LARGE_TOL = 2**25, 1e-7, 2e-3
MAX_PASSES = 100
HELD_RESULTS = 24  # blocks' results that wait for their neighbours, and the basis; measured
# The rows that start it: for each direction, and at most. These keep their cost below a pass's.
START_ROWS_EACH, MAX_START_ROWS, MAX_START_VALUES = 8, 512, 2**24


@dataclass
class Components:
    axes: np.ndarray  # (components, features), of length 1
    variance: np.ndarray
    share: np.ndarray  # of the total variance


def block_size(wanted: float) -> int:
    return int(wanted) + OVERSAMPLING if wanted >= 1 else SHARE_DIRECTIONS


def start_rows(wanted: float, d: int) -> int:
    """How many rows to keep, from which the iteration for wide rows starts."""
    size = block_size(wanted)
    return max(size, min(START_ROWS_EACH * size, MAX_START_VALUES // d, MAX_START_ROWS))


def working_bytes(wanted: float, d: int, itemsize: int) -> int:
    """About what finding the components holds at once, beside the blocks."""
    if d <= MAX_COVARIANCE_COLUMNS:
        return HELD_RESULTS * d * d * 8
    return (2 * start_rows(wanted, d) + HELD_RESULTS * block_size(wanted)) * d * itemsize


def principal_components(
    runtime: Runtime, steps: Preparation, columns: Columns, wanted: float, seed: int, report: Report
) -> Components:
    """`wanted` is a count, or a share of the variance. `steps` centres and scales the rows."""
    assert steps.scale is not None
    n, d = columns.n_rows, runtime.n_columns
    if wanted > min(n, d):
        message = f"pca={wanted:g} needs as many rows and features, but the data is {n:,} x {d:,}"
        raise InputError(message, "pca")
    total = float(columns.moments[2].clip(0) @ steps.scale**2)
    # Scaled to a total scatter of 1, the sums are safe in float32.
    unit = Preparation(steps.mean, steps.fills, steps.scale / np.sqrt(total or 1))
    if d <= MAX_COVARIANCE_COLUMNS and not columns.sparse:
        scatter = runtime.reduce_in_order("covariance", partial(_scatter, unit), add).astype(float)
        shares, axes = eigh(
            scatter, subset_by_index=[d - int(wanted), d - 1] if wanted >= 1 else None
        )
        shares, axes = shares[::-1], axes[:, ::-1].T
    else:
        shares, axes = _lanczos(runtime, unit, columns, wanted, seed, report)
    count = _count(shares, wanted)
    shares, axes = shares[:count].clip(0), axes[:count].astype(np.float64)
    # scikit-learn's conventions: the largest entry is positive, and variances divide by n - 1.
    axes *= np.sign(axes[np.arange(count), np.abs(axes).argmax(axis=1)])[:, None]
    return Components(axes, shares * total / columns.weight * n / max(n - 1, 1), shares)


def _count(shares: np.ndarray, wanted: float) -> int:
    count = wanted if wanted >= 1 else np.searchsorted(shares.cumsum(), wanted, "right") + 1
    return min(int(count), len(shares))


def _lanczos(
    runtime: Runtime, unit: Preparation, columns: Columns, wanted: float, seed: int, report: Report
) -> tuple[np.ndarray, np.ndarray]:
    """Shares of the variance and their axes, highest first."""
    d, size, dtype = runtime.n_columns, block_size(wanted), runtime.dtype
    tol = SMALL_TOL if columns.n_rows * d <= SMALL_VALUES else LARGE_TOL
    # Rows already lean towards the leading components, which saves a pass. Noise adds the rest.
    rows = _usable(*unit.scaled(columns.rows))
    if len(rows) > size:  # and their own components lean further
        rows = eigh(rows @ rows.T)[1][:, -size:].T @ rows
    fresh = stream(seed, "pca").standard_normal((size, d), dtype) * (columns.variance > 0)
    fresh = fresh.astype(dtype)
    rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
    fresh[: len(rows)] += rows * (100 * d**0.5)
    basis, projected = np.empty((0, d), dtype), np.empty((0, 0))
    shares, axes = np.zeros(1), np.zeros((1, d))
    for number in range(1, MAX_PASSES + 1):
        if not len(block := _orthonormal(fresh, basis)):
            break
        product = _times_scatter(runtime, replace(unit, components=block), columns.sparse)
        basis = np.concatenate([basis, block])
        projected = np.pad(projected, (0, len(block)))
        projected[-len(block) :] = product @ basis.T
        fresh = product - projected[-len(block) :].astype(dtype) @ basis
        ritz, vectors = (part[..., ::-1] for part in eigh(projected))
        shares, on_basis, on_fresh = _nystrom(ritz, vectors, fresh)
        count = _count(shares, wanted)
        found = float(shares[:count].sum())
        axes = on_basis[:count].astype(dtype) @ basis + on_fresh[:count].astype(dtype) @ fresh
        report(number, f"pass {number}, {found:.1%} of the variance")
        if (wanted >= 1 or found > wanted) and found - ritz[:count].sum() <= tol * found:
            break
        if basis.size > MAX_BASIS_VALUES and len(basis) > (keep := count + size):
            basis, projected = vectors[:, :keep].T.astype(dtype) @ basis, np.diag(ritz[:keep])
    return shares[: len(axes)], axes


def _nystrom(ritz: np.ndarray, vectors: np.ndarray, residual: np.ndarray) -> tuple[np.ndarray, ...]:
    """The eigenvalues of the Nystrom approximation, and its axes' parts on basis and residual.

    It also uses the part of the last product that lies outside the basis, so it is closer than the
    Ritz values are. The gap between the two shows how far the passes are from converging.
    """
    floor = max(ritz[0], 1e-30) * 10 * np.finfo(residual.dtype).eps
    root = np.sqrt(ritz.clip(floor))
    mix = vectors[-len(residual) :].T * np.where(ritz > floor, 1 / root, 0)[:, None]
    gram = np.diag(root**2) + mix @ (residual @ residual.T) @ mix.T
    values, turn = (part[..., ::-1] for part in eigh(gram))
    turn = turn.T / np.sqrt(values)[:, None]
    return np.where(values > 2 * floor, values, 0), turn * root @ vectors.T, turn @ mix


def _orthonormal(rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """A basis for what `rows` add to `basis`, beyond rounding."""
    rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
    for _ in range(2):  # one round of Gram-Schmidt leaves errors as large as a small remainder
        rows = rows - rows @ basis.T @ basis
        wide = rows.astype(np.float64)
        lengths, mix = eigh(wide @ wide.T)
        real = lengths > max(lengths.max(initial=0) * 1e-13, (100 * np.finfo(rows.dtype).eps) ** 2)
        rows = ((mix[:, real] / np.sqrt(lengths[real])).T @ wide).astype(rows.dtype)
    return rows


def _weighted(unit: Preparation, block: Block) -> np.ndarray:
    """The usable rows, centred and times the root of their weights."""
    rows, usable = unit.scaled(block.rows)
    if block.weights.size:
        rows = rows * np.sqrt(block.weights).astype(rows.dtype)[:, None]
    return _usable(rows, usable)


def _usable(rows: np.ndarray, usable: np.ndarray) -> np.ndarray:
    return rows if usable.all() else rows[usable]


def _scatter(unit: Preparation, block: Block) -> np.ndarray:
    rows = _weighted(unit, block)
    return rows.T @ rows


def _times_scatter(runtime: Runtime, unit: Preparation, sparse: bool) -> np.ndarray:
    """One pass: the components of `unit` times the scatter matrix."""
    assert unit.components is not None and unit.scale is not None
    if sparse:
        return runtime.reduce_in_order("components", partial(_sparse_product, unit), add)
    sums = runtime.reduce_in_order("components", partial(_dense_product, unit), add)
    product = np.zeros_like(unit.components)
    product[:, unit.live] = sums[:, : unit.width].T * unit.scale[unit.live]
    return product


def _dense_product(unit: Preparation, block: Block) -> np.ndarray:
    return unit.times_scatter(block.rows, block.weights)


def _sparse_product(unit: Preparation, block: Block) -> np.ndarray:
    """The mean is taken out of the products, and never out of the rows."""
    scores = unit(block.rows)
    rows, usable = block.rows.csr, ~np.isnan(scores[:, 0])
    if block.weights.size:
        scores = scores * block.weights.astype(scores.dtype)[:, None]
    rows, scores = (rows, scores) if usable.all() else (rows[usable], scores[usable])
    product = (rows.T @ scores).T - np.outer(scores.sum(axis=0), unit.mean)
    return (product * unit.scale).astype(scores.dtype)
