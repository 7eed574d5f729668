"""The three passes over the series: scan, compress, label."""

import warnings
import zlib
from functools import partial

import numpy as np

from shoalkit.clustering.base.first_pass import BlockScan, Scanner
from shoalkit.clustering.base.streams import stream
from shoalkit.clustering.series.gaps import Normalizer
from shoalkit.clustering.series.matching import Matcher
from shoalkit.clustering.series.odd import Tally
from shoalkit.clustering.series.subclusters import Compressor, Subclusters
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import Block
from shoalkit.runtime.data.rows import LabelRecord

_Labelled = tuple[Tally, dict[int, int]]  # with the checksums of the blocks' labels


class SeriesScanner(Scanner):
    """A series is usable unless all of its values are missing."""

    def scan(self, block: Block, share: float) -> BlockScan:
        rows, empty = block.rows, np.zeros(len(block.rows), bool)
        if not self.complete(block).all():
            empty = np.isnan(rows).all(axis=1)
        usable = stream(self.seed, "survey", block.index).permutation(np.flatnonzero(~empty))
        sample = rows[usable[: int(np.ceil(share * len(rows)))]]
        masked, checksum = self.layout.masked_cells(rows[empty]), zlib.crc32(rows.data)
        return BlockScan(
            np.flatnonzero(empty), masked, len(usable), checksum, sample, np.ones(len(sample))
        )

    def warn(self, count: int, total: int, rows: list[str]) -> None:
        names = ", ".join(rows) + ", ..." * (count > len(rows))
        message = f"{count:,} of {total:,} series have only missing values and get label -1"
        warnings.warn(f"{message}: {names}", UserWarning, stacklevel=5)


def compress(
    runtime: Runtime, compressor: Compressor, normalizer: Normalizer, seed: int
) -> Subclusters:
    work = partial(_compress_block, compressor, normalizer, seed)
    return runtime.reduce_in_order("compress", work, partial(_join, compressor))


def _compress_block(
    compressor: Compressor, normalizer: Normalizer, seed: int, block: Block
) -> Subclusters:
    _, series, levels = normalizer(block.rows)
    return compressor.compress(series, levels, stream(seed, "compress", block.index))


def _join(compressor: Compressor, some: Subclusters, others: Subclusters) -> Subclusters:
    return compressor.join(some + others)[0]


def label(runtime: Runtime, matcher: Matcher, record: LabelRecord) -> Tally:
    """Fill the `record`, and measure each series against its cluster."""
    work = partial(_label_block, matcher, record)
    tally, record.checksums = runtime.reduce_in_order("label", work, _add_labelled)
    return tally


def _label_block(matcher: Matcher, record: LabelRecord, block: Block) -> _Labelled:
    labels, distances, distortion = matcher.measure(block.rows)
    tally = Tally.of(labels, distances, distortion, len(matcher.shapes), block.start)
    return tally, record.add(block, labels)


def _add_labelled(some: _Labelled, others: _Labelled) -> _Labelled:
    return some[0] + others[0], some[1] | others[1]
