"""A set of centres, prepared once so that any rows can find their nearest ones."""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from shoalkit.kernels.quantize import (
    ERROR,
    LEADING,
    RESIDUAL,
    STEP,
    encode_centers,
    leading_directions,
)
from shoalkit.kernels.ranking import CACHED_SCORES, PANEL, WORDS, Packed, find_nearest, pack
from shoalkit.kernels.tiles import FAR_ROW, PAD, ROUNDOFF

# These were timed on word embeddings, image patches and Gaussian mixtures.
MAX_LEADING = 8
DIRECTION_SAMPLE = 128  # centres from which the leading directions are estimated
# The share of the centres' spread that 4 leading directions may leave, and that 8 may. With more
# left, boxes rule out too few groups to repay the projection.
MAX_LEFT_BY_FOUR, MAX_LEFT_BY_EIGHT = 0.1, 0.25
ENCODED_AT_ONCE = 4096  # centres; this bounds the memory for their residuals
BATCH_VALUES = 2**15  # a batch of rows, their residuals and codes then fit in a 512 kB cache


class CenterIndex:
    """Padded `centers` in a `frame`, for rows of the width and type of `like`.

    Threads may share an index. It keeps a reference to `centers`, which must not change.
    """

    def __init__(self, frame: ndarray, centers: ndarray, like: ndarray) -> None:
        (k, width), d = centers.shape, like.shape[1]
        self._frame, self._centers = frame, centers
        with np.errstate(over="ignore"):
            self._near_frame = frame.astype(like.dtype)
        if not (abs(self._near_frame - frame) <= ROUNDOFF * abs(frame)).all():
            self._near_frame = frame  # it is beyond float32's range
        center_frame = np.array([self._near_frame[0], frame[1]])
        self._basis = _basis(center_frame, centers, d)
        leading = min(len(self._basis), d)

        self._points = _aligned_zeros((k, width), np.float32)
        terms = np.empty((LEADING + len(self._basis), k), np.float32)
        codes = np.empty((k, width), np.uint8)
        for first in range(0, k, ENCODED_AT_ONCE):
            part = slice(first, first + ENCODED_AT_ONCE)
            some = terms[:, part].copy()
            encode_centers(
                centers[part], center_frame, self._basis, self._points[part], some, codes[part]
            )
            terms[:, part] = some

        size = (
            32 * math.ceil(math.sqrt(k) / 64) if leading else min(CACHED_SCORES // 4, k + -k % 32)
        )
        panels, words = -(-k // PANEL), -(-d // 4) if leading < d else 0
        self._packed = Packed(
            order=_grouped(terms[RESIDUAL:], np.arange(k, dtype=np.int32), size),
            words=_aligned_zeros((panels, words, PANEL), np.int32),
            offsets=_aligned_zeros((panels, -(-words // WORDS), PANEL), np.int32),
            terms=_aligned_zeros((panels, 2 + leading, PANEL), np.float32),
            boxes=np.zeros((-(-k // size), 1 + leading, 2), np.float32),
            group_size=size,
            longest=float((terms[RESIDUAL] / terms[STEP]).max()),
            roughest=float(terms[ERROR].max()),
        )
        pack(codes, terms, self._packed)
        self._batch = min(max(BATCH_VALUES // width // PAD, 4), 16) * PAD

    @property
    def prunes(self) -> bool:
        """Whether the centres have leading directions, by which most of them can be skipped."""
        return len(self._basis) > 0

    def nearest(self, rows: ndarray, m: int) -> tuple[ndarray, ndarray]:
        """Each row's `m` nearest centres, nearest first, and their squared distances in the frame.

        The order is that of float64, with ties to the lower label. The distances are float32 and
        the same on every CPU. Labels are -1 beyond the k-th, and for a row that is not finite.
        """
        return self.search(rows, np.arange(len(rows), dtype=np.int32), m)[:2]

    def search(self, rows: ndarray, picks: ndarray, m: int) -> tuple[ndarray, ndarray, ndarray]:
        """As `nearest` for `rows[picks]`, and also those rows' squared lengths in the frame."""
        n = len(picks)
        found = (
            np.full((n, m), -1, np.int32),
            np.full((n, m), np.inf, np.float32),
            np.empty(n, np.float32),
        )
        centers = self._centers, self._points, self._basis, self._packed
        find_nearest(rows, picks, self._frame, self._near_frame, *centers, self._batch, *found)
        return found


def _aligned_zeros(shape: tuple[int, ...], dtype: Any) -> ndarray:
    """Zeros of a 4-byte type that start on a cache line."""
    space = np.zeros(math.prod(shape) + 16, dtype)
    return space[-space.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)


def _basis(frame: ndarray, centers: ndarray, d: int) -> ndarray:
    """The leading directions of the centres, in fours; none if they spread about evenly."""
    width = centers.shape[1]
    if d <= MAX_LEADING:
        return np.eye(-(-d // 4) * 4, width, dtype=np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        sample = (centers[:: -(-len(centers) // DIRECTION_SAMPLE)] - frame[0]) * frame[1]
        sample = sample[np.einsum("ij,ij->i", sample, sample) < FAR_ROW]
    basis, left = np.zeros((MAX_LEADING, width)), np.zeros(MAX_LEADING + 1)
    leading_directions(sample, basis, left)
    if left[4] <= MAX_LEFT_BY_FOUR * left[0]:
        basis = basis[:4]
    elif left[8] > MAX_LEFT_BY_EIGHT * left[0]:
        basis = basis[:0]
    out = _aligned_zeros(basis.shape, np.float32)
    out[:] = basis
    return out


def _grouped(coordinates: ndarray, members: ndarray, size: int) -> ndarray:
    """Order `members` as the leaves of a k-d tree, so that each run of `size` has a small box."""
    if len(members) <= size:
        return members
    own = coordinates.take(members, axis=1)
    half = -(-len(members) // size) // 2 * size
    members = members[own[np.ptp(own, axis=1).argmax()].argpartition(half)]
    return np.concatenate([_grouped(coordinates, part, size) for part in np.split(members, [half])])
