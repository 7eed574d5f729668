"""The first pass: counts, means, spreads, missing values, a fingerprint and a uniform sample."""

import hashlib
from dataclasses import dataclass
from functools import partial

import numpy as np

from shoalkit.clustering.base.streams import stream
from shoalkit.errors import InputError
from shoalkit.kernels.measures import moments
from shoalkit.kernels.tiles import padded
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import Block, frozen
from shoalkit.runtime.data.containers import Layout, warn_skipped

SAMPLE_ROWS = 4096


@dataclass
class Survey:
    """Statistics of the usable rows: those that are complete and weigh more than 0."""

    n_rows: int
    n_skipped: int
    n_usable: int
    weight: float
    mean: np.ndarray
    variance: np.ndarray
    fingerprint: str
    sample: np.ndarray
    sample_weights: np.ndarray


@dataclass
class _Part:
    counts: np.ndarray  # incomplete rows, those of them that are expected, usable rows
    weight: float
    origin: np.ndarray
    moments: np.ndarray
    sample: np.ndarray
    sample_weights: np.ndarray


def survey(runtime: Runtime, layout: Layout, missing: str, seed: int) -> Survey:
    n = runtime.n_rows
    parts = runtime.collect(
        "survey", partial(_survey_block, layout, missing, seed, SAMPLE_ROWS / n)
    )
    skipped, expected, usable = np.sum([part.counts for part in parts], axis=0).tolist()
    if not usable:
        reason = "has a missing value (NaN)" if skipped == n else "is incomplete or has weight zero"
        raise InputError(f"there is nothing to cluster: every row {reason}")
    warn_skipped(skipped - expected, n)

    found = [part for part in parts if part.weight > 0]
    weights = np.array([part.weight for part in found])[:, None]
    origins = np.array([part.origin for part in found])
    first, second, _ = np.array([part.moments for part in found]).transpose(1, 0, 2)
    # Offsets from one row keep a constant column's variance at exactly 0.
    means = origins - origins[0] + first / weights
    mean = (means * weights).sum(axis=0) / weights.sum()
    with np.errstate(over="ignore", invalid="ignore"):
        scatter = (second - first * (first / weights) + weights * (means - mean) ** 2).sum(axis=0)
    if not np.isfinite(scatter).all():
        column = layout.column(int(np.isfinite(scatter).argmin()))
        raise InputError(f"{column} holds values that are too large to square; rescale it")

    digest = hashlib.sha256(f"{n} {runtime.dtype}".encode())
    for part in parts:
        digest.update(part.origin.tobytes() + part.moments.tobytes() + part.counts.tobytes())
    return Survey(
        n_rows=n,
        n_skipped=skipped,
        n_usable=usable,
        weight=float(weights.sum()),
        mean=origins[0] + mean,
        variance=np.maximum(scatter, 0) / weights.sum(),
        fingerprint=digest.hexdigest()[:32],
        sample=np.concatenate([part.sample for part in parts]),
        sample_weights=np.concatenate([part.sample_weights for part in parts]),
    )


def _survey_block(layout: Layout, missing: str, seed: int, share: float, block: Block) -> _Part:
    rows, weights, n = block.rows, block.weights, len(block.rows)
    if weights.size and not (valid := np.isfinite(weights) & (weights >= 0)).all():
        at = int(valid.argmin())
        raise InputError(
            f"the weight of {layout.row(block.start + at)} is {weights[at]}; "
            "weights must be finite and not negative"
        )
    # Nearly all blocks are clean, which the sums themselves show.
    usable, skipped, expected = None, 0, 0
    origin, sums = _moments(rows, weights, 0)
    if not np.isfinite(sums).all() or not weights.all():
        complete = layout.check(rows, lambda i: layout.row(block.start + i), missing)
        skipped, expected = n - complete.sum(), layout.expected_gaps(rows[~complete])
        weights = frozen(complete * weights if weights.size else complete, np.float64)
        usable = np.flatnonzero(weights)
        origin, sums = _moments(rows, weights, int(usable[0]) if len(usable) else None)

    count = n if usable is None else len(usable)
    size = min(count, int(np.ceil(n * share)))
    picks = np.arange(size)
    if size < count:  # one row from each of `size` equal stretches
        spots = picks + stream(seed, "survey", block.index).random(size)
        picks = (spots * (count / size)).astype(np.intp).clip(max=count - 1)
    picks = picks if usable is None else usable[picks]
    return _Part(
        counts=np.array([skipped, expected, count]),
        weight=float(weights.sum()) if weights.size else n,
        origin=origin,
        moments=sums,
        sample=rows.take(picks, axis=0),
        sample_weights=(weights[picks] if weights.size else np.ones(size)) * count / max(size, 1),
    )


def _moments(
    rows: np.ndarray, weights: np.ndarray, at: int | None
) -> tuple[np.ndarray, np.ndarray]:
    d = rows.shape[1]
    origin = padded(np.zeros((1, d)) if at is None else rows[at : at + 1])
    sums = np.zeros((3, origin.shape[1]))
    moments(rows, weights, origin, sums)
    return origin[0, :d], sums[:, :d]
