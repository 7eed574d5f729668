"""A sample of the rows on a plane, kept with a result so that it can be drawn without the data."""

from typing import Any

import numpy as np
from sklearn.utils.extmath import randomized_svd

from shoalkit.clustering.base.assignment import nearest_labels
from shoalkit.clustering.base.first_pass import dense_sample
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.clustering.prepare.preparation import Preparation
from shoalkit.runtime.data.blocks import frozen

# Rows are shrunk to this share of their distance from their centre before the principal axes
# are found, so that the plane mostly shows how the centres differ. Chosen by eye.
WITHIN_SHARE = 0.2

Variables = dict[str, Any]


def project_sample(
    frame: Frame, centers: np.ndarray, sample: np.ndarray, preparation: Preparation
) -> Variables:
    sample = dense_sample(sample)
    labels = nearest_labels(frame, centers, frozen(sample, sample.dtype))
    return project_labelled(sample, labels, centers, frame.scale / frame.unit, preparation)


def project_labelled(
    rows: np.ndarray,
    labels: np.ndarray,
    centers: np.ndarray,
    scale: np.ndarray,
    preparation: Preparation,
) -> Variables:
    """From measured rows. The axes are given for the input's features."""
    plane = project(rows, labels, centers, scale)
    if preparation.components is not None:
        dims, axes = plane["projection_axes"]
        plane["projection_axes"] = dims, axes @ preparation.components * preparation.scale
    return plane


def project(
    rows: np.ndarray, labels: np.ndarray, centers: np.ndarray, scale: np.ndarray
) -> Variables:
    """The result's variables for the plane in which the clusters lie furthest apart.

    Where only one or two columns count, they are the plane, in their own units.
    """
    rows, centers, counted = rows.astype(float), centers.astype(float), np.flatnonzero(scale)
    if len(counted) <= 2:
        axes = np.zeros((2, len(scale)))
        axes[np.arange(len(counted)), counted] = 1
    else:
        origin = rows.mean(axis=0)
        rows, centers = rows - origin, centers - origin
        # Two centres give only a line, and the rows' own scatter then adds the second axis.
        shrunk = centers[labels] + WITHIN_SHARE * (rows - centers[labels])
        axes = randomized_svd(shrunk * scale, 2, random_state=0)[2]
        axes = np.pad(axes, [(0, 2 - len(axes)), (0, 0)]) * scale
    return {
        "projection": (("plane_point", "plane_axis"), rows @ axes.T),
        "projection_labels": ("plane_point", labels.astype(np.int32)),
        "projection_centers": (("cluster", "plane_axis"), centers @ axes.T),
        "projection_axes": (("plane_axis", "feature"), axes),
    }
