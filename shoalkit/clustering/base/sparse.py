"""`Assignment`'s counterpart for sparse rows, which the same passes then work on."""

import numpy as np

from shoalkit.clustering.prepare.frame import Frame
from shoalkit.kernels import sparse
from shoalkit.kernels.sums import COUNT, WEIGHT
from shoalkit.runtime.data.sparse import SparseRows


class CenterTable:
    """Centres as the kernel reads them: a line for each column."""

    def __init__(self, frame: Frame, centers: np.ndarray) -> None:
        k, squares = len(centers), frame.scale**2
        lines, width = (
            centers[:, : frame.n_features].T.astype(np.float64, copy=False),
            k + -k % sparse.CENTERS_AT_ONCE,
        )
        table, norms = np.zeros((len(lines), width)), np.full(width, np.inf)
        np.multiply(lines, -2 * squares[:, None], out=table[:, :k])
        norms[:k] = np.einsum("fj,fj->j", table[:, :k], lines) / -2
        self.k, self.arrays = k, (table, norms, squares)


class SparseAssignment:
    """Rows matched to their nearest centres, once. With `every`, all distances are kept too."""

    def __init__(self, rows: SparseRows, table: CenterTable, every: bool = False) -> None:
        self.k, self.every = table.k, np.empty((len(rows), table.k * every))
        self.labels, self.squared = np.empty(len(rows), np.int32), np.empty(len(rows))
        results = self.labels, self.squared, self.every
        sparse.nearest(rows.data, rows.indices, rows.indptr, *table.arrays, *results)

    def tally(
        self,
        rows: SparseRows,
        weights: np.ndarray,
        each: np.ndarray | None = None,
        closest: np.ndarray | None = None,
    ) -> np.ndarray:
        """As `Assignment.tally`."""
        known = np.flatnonzero(self.labels >= 0)
        labels, squared = self.labels[known], self.squared[known]
        mass = weights[known] if weights.size else np.ones(len(known))
        if each is not None and each.size:
            each[known] = squared
        if closest is not None:
            order = np.argsort(squared, kind="stable")[::-1]  # so that the nearest is written last
            order = order[mass[order] > 0]
            closest[labels[order]] = np.c_[squared, known][order]
        columns = np.ones(len(known)), mass, mass * squared, mass * np.sqrt(squared)
        return np.stack([np.bincount(labels, values, self.k) for values in columns], axis=1)


def sum_clusters(
    rows: SparseRows, weights: np.ndarray, labels: np.ndarray, first: int, sums: np.ndarray
) -> None:
    """As `kernels.sums.sum_clusters`. A block is summed in its rows' order, wherever it is."""
    weights = weights if weights.size else np.ones(len(rows))
    groups, k = labels - np.int32(first), sums.shape[1]
    sparse.add_rows(rows.data, rows.indices, rows.indptr, np.array(weights), groups, sums[0])
    own = (groups >= 0) & (groups < k) & (weights > 0)
    sums[0, :, WEIGHT] = np.bincount(groups[own], weights[own], k)
    sums[0, :, COUNT] = np.bincount(groups[own], minlength=k)
