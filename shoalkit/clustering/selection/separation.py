"""The score that decides k: how surely the rows thin out between two clusters.

k-means cuts a wide or skewed cloud into pieces, and normal distributions fit the pieces well. Only
between real groups does the density fall and rise again. A boundary's separation is the depth of
that dip in standard errors, so it is itself uncertain by about 1.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtri, ndtri_exp

from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.selection.likelihood import members_of

FALSE_BOUNDARY_RATE = 0.05  # nominal; tuned on the tuning half of `python -m benchmarks auto_k`
CLEAR = 5  # a separation that passes any bar, so that no second axis need be tried
RIDGE = 0.3  # times the mean variance, added to the scatter that gives that axis
NEIGHBOURS = 4  # the nearest clusters with which one may be joined
MIN_TAIL_ROWS, MAX_TAIL_ROWS = 4, 20  # the outermost rows, which show how fast a cluster thins out

# Density is estimated along the line from one centre, at 0, to the other, at 1.
BANDWIDTH = 0.1
PLACES = np.linspace(-0.2, 1.2, 15)
VALLEYS = slice(4, 11)  # the places from 0.2 to 0.8
BINS = np.linspace(-0.7, 1.7, 97)
KERNEL = np.exp(-0.5 * ((BINS - PLACES[:, None]) / BANDWIDTH) ** 2)


class Boundary(NamedTuple):
    separation: float
    needed: float


@dataclass
class Groups:
    labels: np.ndarray
    weakest: Boundary | None  # None for one group
    refused: Boundary | None = None  # the weakest with one group more, if that was tried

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


class _Piece:
    def __init__(self, sample: Sample, members: np.ndarray) -> None:
        self.members, self.weights = members, sample.weights[members]
        self.rows, mass = sample.rows[members].astype(float), self.weights.sum()
        self.center = self.weights @ self.rows / mass
        self.rows -= self.center
        self.squared = np.einsum("ij,ij->i", self.rows, self.rows)
        # The share of its offset by which a row draws the centre towards itself.
        self.pull = self.weights / np.maximum(mass - self.weights, 1e-9 * mass)

    @cached_property
    def scatter(self) -> np.ndarray:
        return (self.rows.T * self.weights) @ self.rows

    def towards(self, other: _Piece, inverse: np.ndarray | None = None) -> np.ndarray:
        """Each row's place on the way to the other centre, in the metric of an inverse scatter.

        The axis is that which the other rows alone would give, as in many columns a row's own
        pull on it would feign a dip.
        """
        way, pull = other.center - self.center, self.pull
        if inverse is None:
            return (self.rows @ way + pull * self.squared) / (way @ way)
        turned = self.rows @ inverse
        along, own = turned @ way, np.einsum("ij,ij->i", turned, self.rows)
        # Sherman and Morrison's formula takes the row out of the scatter.
        share = self.weights * (1 + pull)
        ahead, rest = along + pull * own, np.maximum(1 - share * own, 1e-9)
        length = way @ inverse @ way + pull * (along + ahead) + share * ahead**2 / rest
        return (1 + pull) * ahead / rest / np.maximum(length, 1e-300)


class _Pieces:
    def __init__(self, sample: Sample, labels: np.ndarray) -> None:
        self.sample = sample
        self.all = [_Piece(sample, rows) for rows in members_of(labels) if len(rows)]
        self._all_squared = np.concatenate([piece.squared for piece in self.all])
        self._known: dict[tuple[_Piece, _Piece], float] = {}

    def labels(self) -> np.ndarray:
        labels = np.empty(len(self.sample), np.int64)
        for j, piece in enumerate(self.all):
            labels[piece.members] = j
        return labels

    def join(self, a: _Piece, b: _Piece) -> None:
        both = _Piece(self.sample, np.concatenate([a.members, b.members]))
        self.all = [piece for piece in self.all if piece not in (a, b)] + [both]
        self._known = {pair: z for pair, z in self._known.items() if not {a, b} & {*pair}}

    def weakest(self) -> tuple[float, _Piece, _Piece]:
        """The weakest boundary between neighbours or, to save time, any that has no dip at all."""
        centers = np.array([piece.center for piece in self.all])
        nearest = np.argsort(cdist(centers, centers), axis=1)[:, : NEIGHBOURS + 1].tolist()
        places = {(min(i, j), max(i, j)) for i, near in enumerate(nearest) for j in near if i != j}
        pairs = [(self.all[i], self.all[j]) for i, j in sorted(places)]
        for pair in sorted(pairs, key=lambda pair: self._known.get(pair, np.inf)):
            if pair not in self._known:
                self._known[pair] = self._separation(*pair)
            if self._known[pair] <= 0:
                return self._known[pair], *pair
        pair = min(pairs, key=self._known.__getitem__)
        return self._known[pair], *pair

    def _separation(self, a: _Piece, b: _Piece) -> float:
        small, large = sorted((a, b), key=lambda piece: len(piece.members))
        if np.array_equal(a.center, b.center):
            return 0.0
        separation = _dip(small, large)
        if separation < CLEAR and (scatter := a.scatter + b.scatter).any():
            # Long clusters side by side part best along Fisher's discriminant.
            ridge = RIDGE * np.trace(scatter) / len(scatter) * np.eye(len(scatter))
            separation = max(separation, _dip(small, large, np.linalg.inv(scatter + ridge)))
        if len(small.members) > MAX_TAIL_ROWS:
            return separation
        tail = large.squared if len(large.members) >= 2 * MIN_TAIL_ROWS else self._all_squared
        nearest = np.square(small.rows + (small.center - large.center)).sum(axis=1).min()
        return max(separation, _gap(nearest, tail))


def _dip(a: _Piece, b: _Piece, inverse: np.ndarray | None = None) -> float:
    """The standard errors by which the density between two clusters is below that on each side."""
    along = np.concatenate([a.towards(b, inverse), 1 - b.towards(a, inverse)])
    bins = np.rint((along.clip(BINS[0], BINS[-1]) - BINS[0]) / (BINS[1] - BINS[0])).astype(int)
    weights = np.concatenate([a.weights, b.weights])
    density = KERNEL @ np.bincount(bins, weights, len(BINS))
    variance = KERNEL**2 @ np.bincount(bins, weights**2, len(BINS))
    # What one row adds, by which the density becomes a count. A count's root has variance 1/4.
    unit = np.maximum(variance / (density + 1e-300), a.weights.mean() / np.sqrt(2))
    peaks = np.sqrt(np.maximum(density - unit, 0))  # one row makes no peak
    depth = (peaks[:, None] - np.sqrt(density)) * 2 / np.sqrt(unit[:, None] + unit)
    left, right = np.triu(depth, 1).max(axis=0), np.tril(depth, -1).max(axis=0)
    return float(np.minimum(left, right)[VALLEYS].max())


def _gap(nearest: float, squared: np.ndarray) -> float:
    """As `_dip`, for too few rows to show one: how far they lie beyond a cluster's own tail.

    In a power-law tail, the step in log distance to one more row is exponential, with the mean
    that Hill's estimator gives. Lighter tails make smaller steps.
    """
    count = min(len(squared) // 2, MAX_TAIL_ROWS)
    tail = np.log(np.sort(squared)[-count - 1 :] + 1e-12 * nearest + 1e-300)
    step = np.log(nearest + 1e-300) - tail[-1]
    if step <= np.log(4) or count < 1:  # within twice the radius
        return 0.0
    return float(-ndtri_exp(-count * np.log1p(step / max((tail - tail[0]).sum(), 1e-3))))
