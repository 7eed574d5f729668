"""The steps between a raw row and the one that is measured: fitted once, replayed, and undone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shoalkit.kernels.prepare import AXES_AT_ONCE, ROWS_AT_ONCE, fill_and_scale, multiply
from shoalkit.runtime.data.blocks import frozen
from shoalkit.runtime.data.sparse import dense, is_sparse

BATCH_VALUES, MIN_BATCH_ROWS = 2**17, 64  # projected at once, to stay in the second-level cache


@dataclass
class Preparation:
    """Leaves out masked features, may fill missing values, and may project on components."""

    mean: np.ndarray  # NaN for a feature that was masked in every row
    fills: bool  # whether a missing value becomes its column's mean
    # With components, what is projected is `(row - mean) * scale`.
    scale: np.ndarray | None = None
    components: np.ndarray | None = None

    @property
    def width(self) -> int:
        return len(self.mean if self.components is None else self.components)

    def __call__(self, rows: Any) -> np.ndarray:
        """Measured rows of the same type. Those that are left out as missing hold NaN."""
        if self.components is None:
            return self.scaled(dense(rows))[0]
        if is_sparse(rows):  # centred after the product, or the rows would fill up
            axes, offset = self._sparse_axes
            return frozen(rows.csr @ axes.astype(rows.dtype, copy=False) - offset, rows.dtype)
        n, axes = len(rows), self._axes.astype(rows.dtype, copy=False)
        out = np.zeros((n + ROWS_AT_ONCE, axes.shape[1]), rows.dtype)
        step = max(BATCH_VALUES // rows.shape[1], MIN_BATCH_ROWS) // ROWS_AT_ONCE * ROWS_AT_ONCE
        for at in range(0, n, step):
            multiply(self.scaled(rows[at : at + step])[0], axes, out[at:])
        return frozen(out[:n, : self.width], rows.dtype)

    def scaled(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows before any projection, and which are usable. Masked features are 0."""
        out, usable = np.empty(rows.shape, rows.dtype), np.empty(len(rows), bool)
        fill_and_scale(frozen(rows, rows.dtype), self._steps, out, usable)
        return frozen(out, rows.dtype), usable

    def undo(self, points: np.ndarray) -> np.ndarray:
        """Measured points in the input's units, with NaN for the masked features."""
        if self.components is None or self.scale is None:
            return np.where(np.isnan(self.mean), np.nan, points).astype(points.dtype, copy=False)
        offsets = points @ self.components / np.where(self.scale > 0, self.scale, np.inf)
        return (self.mean + offsets).astype(points.dtype)

    @cached_property
    def _steps(self) -> np.ndarray:
        present, d = ~np.isnan(self.mean), len(self.mean)
        fill = self.mean if self.fills else np.full(d, np.nan)
        if self.scale is None:
            return np.array([fill, np.zeros(d), present])
        return np.array([fill, self.mean, self.scale * present])

    @cached_property
    def _axes(self) -> np.ndarray:
        assert self.components is not None
        return np.pad(self.components.T, [(0, 0), (0, -self.width % AXES_AT_ONCE)]).copy()

    @cached_property
    def _sparse_axes(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.components is not None and self.scale is not None
        axes = (self.components * self.scale).T.copy()
        return axes, np.einsum("f,fj->j", np.nan_to_num(self.mean), axes)
