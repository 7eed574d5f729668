"""The coordinates in which kernels measure distance."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from shoalkit.kernels.tiles import padded
from shoalkit.runtime.data.sparse import dense


@dataclass(frozen=True)
class Frame:
    """`(row - shift) * scale` puts typical rows near 0 at a size near 1, which float32 needs.

    The scale is the metric's, for each column, times `unit`: a power of two, so that it changes
    no comparison and is taken out again exactly.
    """

    array: np.ndarray
    n_features: int
    unit: float

    @classmethod
    def around(cls, points: np.ndarray, scale: np.ndarray) -> Self:
        """Medians of a few points are enough, and outliers do not pull them."""
        points = np.array(dense(points[:: max(1, len(points) // 32)]), np.float64)
        shift = np.sort(points, axis=0)[len(points) // 2]
        sizes = np.sort(np.abs((points - shift) * scale).max(axis=1))
        sizes = sizes[sizes > 0]
        power = np.frexp(sizes[(len(sizes) - 1) // 2])[1] if len(sizes) else 0
        unit = 2.0 ** -min(max(int(power), -500), 500)
        return cls(padded(np.array([shift, scale * unit])), len(shift), unit)

    @classmethod
    def plain(cls, n_features: int) -> Self:
        """The frame of rows that have already entered one."""
        return cls(padded(np.array([np.zeros(n_features), np.ones(n_features)])), n_features, 1.0)

    @property
    def shift(self) -> np.ndarray:
        return self.array[0, : self.n_features]

    @property
    def scale(self) -> np.ndarray:
        return self.array[1, : self.n_features]

    def enter(self, points: np.ndarray) -> np.ndarray:
        return (points - self.shift) * self.scale

    def leave(self, points: np.ndarray) -> np.ndarray:
        """Columns that the metric ignores come back at the shift."""
        return points / np.where(self.scale > 0, self.scale, np.inf) + self.shift
