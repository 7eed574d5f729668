"""Spherical k-means (Dhillon and Modha, Machine Learning 42, 2001), on rows of length 1.

Between unit vectors the squared distance is 2 - 2 cos, so the nearest centre is that of the
highest inner product, and only the update of the centres differs from Lloyd's.
"""

import numpy as np

from shoalkit.clustering.base.descent import Moved
from shoalkit.clustering.kmeans.passes import lloyd_step
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.runtime.base import Runtime


def on_sphere(centers: np.ndarray) -> np.ndarray:
    """Centres of length 1. One at the origin, where opposite rows cancel, takes the first axis."""
    lengths = np.sqrt(np.nansum(np.square(centers, dtype=float), axis=1, keepdims=True))
    first_axis = np.eye(1, centers.shape[1])
    return np.where(lengths > 0, centers / np.where(lengths > 0, lengths, 1), first_axis)


def spherical_step(runtime: Runtime, frame: Frame, centers: np.ndarray) -> Moved:
    moved = lloyd_step(runtime, frame, on_sphere(centers))
    # The rows' summed cosine with their mean is their weight times the mean's length.
    cosines = moved.mass * np.sqrt(np.square(moved.centers).sum(axis=1))
    terms = -2 * frame.unit**2 * cosines
    cost = 2 * frame.unit**2 * moved.mass.sum() + terms.sum()
    return Moved(on_sphere(moved.centers), moved.mass, terms, float(cost))
