"""The score that decides k: how surely the rows thin out between two clusters.

k-means cuts a wide or skewed cloud into pieces, and normal distributions fit the pieces well. Only
between real groups does the density fall and rise again. A boundary's separation is the depth of
that dip in standard errors, so it is itself uncertain by about 1.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtri, ndtri_exp

from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.selection.pieces import Piece, pieces_of
from shoalkit.kernels.separation import dip

FALSE_BOUNDARY_RATE = 0.05  # nominal; tuned on the tuning half of `python -m benchmarks auto_k`
CLEAR = 5  # a separation that passes any bar, so that no second axis need be tried
RIDGE = 0.3  # times the mean variance, added to the scatter that gives that axis
NEIGHBOURS = 4  # the nearest clusters with which one may be joined
MIN_TAIL_ROWS, MAX_TAIL_ROWS = 4, 20  # the outermost rows, which show how fast a cluster thins out


class Boundary(NamedTuple):
    separation: float
    needed: float


@dataclass
class Groups:
    labels: np.ndarray
    weakest: Boundary | None  # None for one group
    refused: Boundary | None = None  # the weakest with one group more, if that was tried
    rescaled: bool = False  # whether they show only in rescaled columns

    @property
    def clear(self) -> bool:
        return self.weakest is not None and self.weakest.separation >= CLEAR

    @property
    def k(self) -> int:
        return int(self.labels.max()) + 1


def separate_groups(sample: Sample, labels: np.ndarray) -> Groups:
    """Join clusters across the weakest boundary, until all that are left are clear.

    The bar is Benjamini and Hochberg's: the fewer boundaries are left, the clearer each must be.
    """
    pieces, refused = _Pieces(sample, labels), None
    tested = len(pieces.all) - 1
    for kept in range(tested, 0, -1):
        separation, a, b = pieces.weakest()
        boundary = Boundary(separation, float(-ndtri(FALSE_BOUNDARY_RATE * kept / tested)))
        if separation >= boundary.needed:
            return Groups(pieces.labels(), boundary, refused)
        pieces.join(a, b)
        refused = boundary
    return Groups(pieces.labels(), None, refused)


def weakest_separation(sample: Sample, labels: np.ndarray) -> float:
    """0 if a cluster is empty."""
    pieces = _Pieces(sample, labels)
    return pieces.weakest()[0] if len(pieces.all) > max(labels.max(), 1) else 0.0


class _Pieces:
    def __init__(self, sample: Sample, labels: np.ndarray) -> None:
        self.sample = sample
        self.all = pieces_of(sample, labels)
        self._all_squared = np.concatenate([piece.squared for piece in self.all])
        self._known: dict[tuple[Piece, Piece], float] = {}

    def labels(self) -> np.ndarray:
        labels = np.empty(len(self.sample), np.int64)
        for j, piece in enumerate(self.all):
            labels[piece.members] = j
        return labels

    def join(self, a: Piece, b: Piece) -> None:
        both = Piece(self.sample, np.concatenate([a.members, b.members]))
        self.all = [piece for piece in self.all if piece not in (a, b)] + [both]

    def weakest(self) -> tuple[float, Piece, Piece]:
        """The weakest boundary between neighbours or, to save time, the nearest without any dip."""
        centers, found = np.array([piece.center for piece in self.all]), []
        apart = cdist(centers, centers)
        near = np.zeros(apart.shape, bool)
        np.put_along_axis(near, np.argsort(apart, axis=1)[:, : NEIGHBOURS + 1], True, axis=1)
        places = np.argwhere(np.triu(near | near.T, 1))
        for i, j in places[np.argsort(apart[*places.T], kind="stable")].tolist():
            if (pair := (self.all[i], self.all[j])) not in self._known:
                self._known[pair] = self._separation(*pair)
            found.append((self._known[pair], *pair))
            if self._known[pair] <= 0:
                break
        return min(found, key=lambda boundary: boundary[0])

    def _separation(self, a: Piece, b: Piece) -> float:
        small, large = sorted((a, b), key=len)
        if not (way := large.center - small.center).any():
            return 0.0
        one = small.weights, small.offsets @ way, small.squared
        other = large.weights, large.offsets @ -way, large.squared
        separation = dip(one, other, way @ way, False)
        if separation < CLEAR and (scatter := a.scatter + b.scatter).any():
            # Long clusters side by side part best along Fisher's discriminant.
            scatter.flat[:: len(way) + 1] += RIDGE * scatter.trace() / len(way)
            inverse = np.linalg.inv(scatter)
            turned = _in_metric(small, way, inverse), _in_metric(large, -way, inverse)
            separation = max(separation, dip(*turned, way @ inverse @ way, True))
        if len(small) > MAX_TAIL_ROWS:
            return separation
        tail = large.squared if len(large) >= 2 * MIN_TAIL_ROWS else self._all_squared
        return max(separation, _gap(np.square(small.offsets - way).sum(axis=1).min(), tail))


def _in_metric(piece: Piece, way: np.ndarray, inverse: np.ndarray) -> tuple[np.ndarray, ...]:
    turned = piece.offsets @ inverse
    return piece.weights, turned @ way, np.einsum("ij,ij->i", turned, piece.offsets)


def _gap(nearest: float, squared: np.ndarray) -> float:
    """A separation for too few rows to show a dip: how far they lie beyond a cluster's own tail.

    In a power-law tail, the step in log distance to one more row is exponential, with the mean
    that Hill's estimator gives. Lighter tails make smaller steps.
    """
    count = min(len(squared) // 2, MAX_TAIL_ROWS)
    tail = np.log(np.sort(squared)[-count - 1 :] + 1e-12 * nearest + 1e-300)
    step = np.log(nearest + 1e-300) - tail[-1]
    if step <= np.log(4) or count < 1:  # within twice the radius
        return 0.0
    return float(-ndtri_exp(-count * np.log1p(step / max((tail - tail[0]).sum(), 1e-3))))
