"""The three passes over the series: survey, compress, label."""

import hashlib
import warnings
import zlib
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from shoalkit.clustering.base.streams import stream
from shoalkit.clustering.series.metrics import Matcher
from shoalkit.clustering.series.subclusters import Compressor, Subclusters, normalized
from shoalkit.errors import InputError
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import Block
from shoalkit.runtime.data.containers import Layout

NAMED = 5  # empty series that a warning names

# Summaries of aligned runs of 2^level blocks, by (level, the run's number).
Runs = dict[tuple[int, int], Subclusters]


@dataclass
class Survey:
    n_rows: int
    n_skipped: int
    fingerprint: str
    sample: np.ndarray  # unit series


def survey(
    runtime: Runtime, layout: Layout, missing: str, length: int, size: int, seed: int
) -> Survey:
    n = runtime.n_rows
    work = partial(_survey_block, layout, missing, length, size / n, seed)
    checks, counts, surprises, rows, samples = zip(*runtime.collect("survey", work), strict=True)
    if sum(counts) == n:
        raise InputError("there is nothing to cluster: every series is all missing values (NaN)")
    if count := sum(surprises):
        names = ", ".join(layout.row(int(row)) for row in np.concatenate(rows)[:NAMED])
        message = f"{count:,} of {n:,} series have only missing values and get label -1: {names}"
        warnings.warn(message + ", ..." * (count > NAMED), UserWarning, stacklevel=4)
    digest = hashlib.sha256(f"{n} {runtime.dtype} {checks}".encode()).hexdigest()[:32]
    return Survey(n, sum(counts), digest, np.concatenate(samples))


def _survey_block(
    layout: Layout, missing: str, length: int, share: float, seed: int, block: Block
) -> tuple[Any, ...]:
    rows, empty = block.rows, np.zeros(len(block.rows), bool)
    if not layout.check(rows, lambda i: layout.row(block.start + i), missing).all():
        empty = np.isnan(rows).all(axis=1)
    usable, count = np.flatnonzero(~empty), int(empty.sum())
    picks = stream(seed, "survey", block.index).permutation(usable)
    sample = normalized(rows[picks[: int(np.ceil(share * len(rows)))]], length)[1]
    named = block.start + np.flatnonzero(empty)[:NAMED]
    return zlib.crc32(rows.data), count, count - layout.expected_gaps(rows[empty]), named, sample


def compress(runtime: Runtime, compressor: Compressor, length: int, seed: int) -> Subclusters:
    """Blocks merge along one fixed tree, so the result is the same wherever they ran."""
    work = partial(_compress_block, compressor, length, seed)
    runs = runtime.reduce("compress", work, partial(_merge_runs, compressor))
    found, *rest = (runs[key] for key in sorted(runs))
    for other in rest:
        found = compressor.join(found + other)[0]
    return found


def _compress_block(compressor: Compressor, length: int, seed: int, block: Block) -> Runs:
    _, series, levels = normalized(block.rows, length)
    rng = stream(seed, "compress", block.index)
    return {(0, block.index): compressor.compress(series, levels, rng)}


def _merge_runs(compressor: Compressor, some: Runs, others: Runs) -> Runs:
    runs = dict(some)
    for (level, number), found in others.items():
        while (mate := runs.pop((level, number ^ 1), None)) is not None:
            found = compressor.join(mate + found if number % 2 else found + mate)[0]
            level, number = level + 1, number // 2
        runs[level, number] = found
    return runs


def label(
    runtime: Runtime, matcher: Matcher, shapes: np.ndarray, keep: bool
) -> tuple[np.ndarray | None, np.ndarray, float]:
    """The labels if they are to be kept, the clusters' sizes, and the distortion."""
    parts = runtime.collect("label", partial(_label_block, matcher, shapes, keep))
    labels, sizes, squares = zip(*parts, strict=True)
    return np.concatenate(labels) if keep else None, np.sum(sizes, axis=0), sum(squares)


def _label_block(matcher: Matcher, shapes: np.ndarray, keep: bool, block: Block) -> tuple[Any, ...]:
    labels, squares = matcher.measure(block.rows, shapes)
    return labels if keep else None, np.bincount(labels + 1, minlength=len(shapes) + 1)[1:], squares
