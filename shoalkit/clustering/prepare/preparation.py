"""The steps between a raw row and the one that is measured: fitted once, replayed, and undone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shoalkit.kernels.prepare import fill_and_scale
from shoalkit.kernels.projection import AXES_AT_ONCE, multiply
from shoalkit.runtime.data.blocks import frozen
from shoalkit.runtime.data.sparse import dense, is_sparse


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
        return frozen(self._scores(frozen(rows, rows.dtype))[:, : self.width], rows.dtype)

    def times_scatter(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The usable rows' scatter matrix times the components, as (live features, padded width).

        The result still lacks its factor `scale` on each feature.
        """
        scores = self._scores(rows)
        scores[np.isnan(scores[:, 0])] = 0
        if weights.size:
            scores *= weights.astype(rows.dtype)[:, None]
        centring = self._centring.astype(rows.dtype)
        centring[1] = 0  # or a missing value would spread, though its row counts for nothing
        out = np.zeros_like(self._axes(rows.dtype))
        multiply(rows, centring, self.live, scores, True, out)
        return out

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        axes = self._axes(rows.dtype)
        out = np.zeros((len(rows), axes.shape[1]), rows.dtype)
        multiply(rows, self._centring.astype(rows.dtype), self.live, axes, False, out)
        if self.fills:  # a row with no value at all was filled up to the mean
            suspects = np.flatnonzero(out[:, 0] == 0)
            out[suspects[np.isnan(rows[suspects][:, self.live]).all(axis=1)]] = np.nan
        return out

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
    def live(self) -> np.ndarray:
        """The features that count in a projection."""
        return np.flatnonzero(self._steps[2])

    @cached_property
    def _centring(self) -> np.ndarray:
        steps = [np.nan_to_num(self.mean), np.full(len(self.mean), 0 if self.fills else np.nan)]
        return np.pad(steps, [(0, 0), (0, AXES_AT_ONCE)])

    def _axes(self, dtype: np.dtype) -> np.ndarray:
        """The scaled components as padded columns. Converting them anew would slow each block."""
        assert self.components is not None and self.scale is not None
        if dtype not in self._typed_axes:
            axes = np.zeros((len(self.live), self.width + -self.width % AXES_AT_ONCE), dtype)
            axes[:, : self.width] = (self.components * self.scale)[:, self.live].T
            self._typed_axes[dtype] = axes
        return self._typed_axes[dtype]

    @cached_property
    def _typed_axes(self) -> dict[np.dtype, np.ndarray]:
        return {}

    @cached_property
    def _sparse_axes(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.components is not None and self.scale is not None
        axes = (self.components * self.scale).T.copy()
        return axes, np.einsum("f,fj->j", np.nan_to_num(self.mean), axes)
