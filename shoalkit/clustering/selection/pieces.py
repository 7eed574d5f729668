"""The clusters of a sample, each with its rows gathered about its centre."""

from functools import cached_property

import numpy as np

from shoalkit.clustering.base.coreset import Sample
from shoalkit.kernels.separation import center_rows


class Piece:
    def __init__(self, sample: Sample, members: np.ndarray) -> None:
        self.members, self.weights, d = members, sample.weights[members], sample.rows.shape[1]
        self.center, self.offsets = np.empty(d), np.empty((len(members), d))
        center_rows(sample.rows, sample.weights, members, self.center, self.offsets)

    def __len__(self) -> int:
        return len(self.members)

    @cached_property
    def squared(self) -> np.ndarray:
        """Each row's squared distance from the centre."""
        return np.einsum("ij,ij->i", self.offsets, self.offsets)

    @cached_property
    def scatter(self) -> np.ndarray:
        if (self.weights == self.weights[0]).all():
            return self.offsets.T @ self.offsets * self.weights[0]
        return (self.offsets.T * self.weights) @ self.offsets


def pieces_of(sample: Sample, labels: np.ndarray) -> list[Piece]:
    """A piece for each label that occurs."""
    ends = np.bincount(labels).cumsum().tolist()
    # NumPy sorts short integers in linear time.
    order = np.argsort(labels.astype(np.min_scalar_type(len(ends))), kind="stable")
    return [Piece(sample, order[a:b]) for a, b in zip([0, *ends], ends, strict=False) if a < b]
