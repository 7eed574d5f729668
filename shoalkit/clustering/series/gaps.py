"""Series of one length with missing values, completed from the shapes that are known.

A straight line through a long gap would be a shape of its own, and open a cluster.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from shoalkit.clustering.series.subclusters import normalized
from shoalkit.kernels.gaps import fill_gaps


@dataclass
class Normalizer:
    """Turns rows into unit series of one length."""

    length: int
    # As (time, donor). None for ragged rows, whose known span is stretched and interpolated.
    donors: np.ndarray | None

    @classmethod
    def with_donors(cls, donors: np.ndarray) -> Self:
        return cls(donors.shape[1], np.ascontiguousarray(donors.T, np.float64))

    @classmethod
    def from_sample(cls, sample: np.ndarray, length: int, prototypes: np.ndarray | None) -> Self:
        """The donors are earlier `prototypes`, and the sample's series with the fewest gaps."""
        sample = stretched(sample, length)
        gaps = np.isnan(sample).sum(axis=1)
        whole = sample[gaps <= (np.median(gaps) if prototypes is None else 0)]
        times = np.arange(length)
        for row in whole:
            if not (known := ~np.isnan(row)).all():
                row[:] = np.interp(times, times[known], row[known]) if known.any() else 0
        donors = normalized(whole, length)[1]
        return cls.with_donors(donors if prototypes is None else np.vstack([prototypes, donors]))

    def __call__(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which rows are usable; those as unit series; and their means and standard deviations."""
        if self.donors is not None and (gaps := np.isnan(rows)).any():
            rows = stretched(rows, self.length).copy()
            gaps = gaps if gaps.shape == rows.shape else np.isnan(rows)
            partial = gaps.any(axis=1) & ~gaps.all(axis=1) & ~np.isinf(rows).any(axis=1)
            filled = rows[partial].astype(np.float64)
            fill_gaps(filled, self.donors)
            rows[partial] = filled
        return normalized(rows, self.length)


def stretched(rows: np.ndarray, length: int) -> np.ndarray:
    """Rows interpolated to another length. Gaps stay gaps."""
    if rows.shape[1] == length:
        return rows
    times = np.linspace(0, rows.shape[1] - 1, length)
    low, high = rows[:, np.floor(times).astype(int)], rows[:, np.ceil(times).astype(int)]
    with np.errstate(invalid="ignore"):
        between = low + (high - low) * (times % 1).astype(rows.dtype)
    return np.where(np.isnan(between), np.where(times % 1 < 0.5, low, high), between)


def averaged(rows: np.ndarray, step: int) -> np.ndarray:
    """The mean of the known values in each run of `step` (piecewise aggregate approximation)."""
    if step == 1:
        return rows
    starts, known = np.arange(0, rows.shape[1], step), ~np.isnan(rows)
    sums = np.add.reduceat(np.where(known, rows, 0), starts, axis=1, dtype=np.float64)
    with np.errstate(invalid="ignore"):
        return (sums / np.add.reduceat(known, starts, axis=1, dtype=np.int32)).astype(rows.dtype)
