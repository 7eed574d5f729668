"""Series of one length with missing values, completed from the shapes that are known.

A straight line through a long gap would be a shape of its own, and open a cluster.
"""

from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np

from shoalkit.clustering.series.subclusters import normalized, products_with
from shoalkit.kernels.gaps import fill_gaps
from shoalkit.kernels.series import table_of


@dataclass
class Normalizer:
    """Turns rows into unit series of one length, each channel on its own."""

    length: int
    # Complete unit series, as (channel, time, donor).
    donors: np.ndarray
    ragged: bool  # whether a row's known span is stretched and interpolated instead

    @classmethod
    def with_donors(cls, donors: np.ndarray, channels: int, ragged: bool) -> Self:
        cube = donors.reshape(len(donors), channels, donors.shape[1] // channels)
        return cls(cube.shape[2], np.array(cube.transpose(1, 2, 0), float, order="C"), ragged)

    @classmethod
    def from_sample(
        cls,
        sample: np.ndarray,
        channels: int,
        length: int,
        ragged: bool,
        prototypes: np.ndarray | None,
    ) -> Self:
        """The donors are earlier `prototypes`, and the sample's series with the fewest gaps."""
        lines = stretched(sample.reshape(-1, sample.shape[1] // channels), length)
        gaps = np.isnan(lines).reshape(len(sample), -1).sum(axis=1)
        whole = lines[(gaps <= (np.median(gaps) if prototypes is None else 0)).repeat(channels)]
        times = np.arange(length)
        for row in whole:
            if not (known := ~np.isnan(row)).all():
                row[:] = np.interp(times, times[known], row[known]) if known.any() else 0
        donors = _unit_channels(whole, channels, length)[0]
        donors = donors.reshape(len(donors), channels * length)
        donors = donors if prototypes is None else np.vstack([prototypes, donors])
        return cls.with_donors(donors, channels, ragged)

    def __call__(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which rows are usable; those as unit series; each channel's mean and deviation."""
        channels = len(self.donors)
        lines = rows.reshape(-1, rows.shape[1] // channels)
        if not self.ragged and np.isnan(lines).any():
            lines = self._filled(stretched(lines, self.length).copy())
        series, levels = _unit_channels(lines, channels, self.length)
        absent = np.isnan(levels[:, :, 0])
        if (usable := ~absent.any(axis=1)).all():
            return usable, *_flat(series, levels)
        usable = ~absent.all(axis=1) & ~np.isinf(rows).any(axis=1)
        series, levels, absent = series[usable], levels[usable], absent[usable]
        if absent.any():
            self._borrow_channels(series, levels, absent)
        return usable, *_flat(series, levels)

    def _filled(self, lines: np.ndarray) -> np.ndarray:
        for channel, donors in enumerate(self.donors):
            rows = lines[channel :: len(self.donors)]
            gaps = np.isnan(rows)
            partial = gaps.any(axis=1) & ~gaps.all(axis=1) & ~np.isinf(rows).any(axis=1)
            filled = rows[partial].astype(np.float64)
            fill_gaps(filled, donors)
            rows[partial] = filled
        return lines

    def _borrow_channels(self, series: np.ndarray, levels: np.ndarray, absent: np.ndarray) -> None:
        """A channel with no value takes the shape of the donor that suits the other channels."""
        donors, lacking = self.donors.transpose(2, 0, 1), absent.any(axis=1)
        series[absent], levels[absent] = 0, 0
        known, flat = _flat(series[lacking], donors)
        best = products_with(known, table_of(flat), len(flat)).argmax(axis=1)
        series[absent] = donors[best][absent[lacking]]
        usual = levels.sum(axis=0) / np.maximum((~absent).sum(axis=0), 1)[:, None]
        levels[absent] = usual[np.nonzero(absent)[1]]


def _unit_channels(lines: np.ndarray, channels: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows that are channels, as (series, channel, time) of total length 1, and their levels."""
    series, levels = normalized(lines, length)
    if channels > 1:
        series[np.isnan(levels[:, 0])] = 0
        series /= np.float32(np.sqrt(channels))
    return series.reshape(-1, channels, length), levels.reshape(-1, channels, 2)


def _flat(some: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return some.reshape(-1, prod(some.shape[1:])), others.reshape(-1, prod(others.shape[1:]))


def stretched(rows: np.ndarray, length: int) -> np.ndarray:
    """Rows interpolated to another length. Gaps stay gaps."""
    if rows.shape[1] == length:
        return rows
    times = np.linspace(0, rows.shape[1] - 1, length)
    low, high = rows[:, np.floor(times).astype(int)], rows[:, np.ceil(times).astype(int)]
    with np.errstate(invalid="ignore"):
        between = low + (high - low) * (times % 1).astype(rows.dtype)
    return np.where(np.isnan(between), np.where(times % 1 < 0.5, low, high), between)


def averaged(rows: np.ndarray, step: int, channels: int) -> np.ndarray:
    """The mean of the known values in each run of `step` (piecewise aggregate approximation)."""
    if step == 1:
        return rows
    length, known = rows.shape[1] // channels, ~np.isnan(rows)
    starts = np.add.outer(length * np.arange(channels), np.arange(0, length, step)).ravel()
    sums = np.add.reduceat(np.where(known, rows, 0), starts, axis=1, dtype=np.float64)
    with np.errstate(invalid="ignore"):
        return (sums / np.add.reduceat(known, starts, axis=1, dtype=np.int32)).astype(rows.dtype)
