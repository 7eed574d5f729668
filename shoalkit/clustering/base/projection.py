"""A sample of the rows on a plane, kept with a result so that it can be drawn without the data."""

from typing import Any

import numpy as np
from sklearn.utils.extmath import randomized_svd

from shoalkit.clustering.base.assignment import nearest_labels
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.runtime.data.blocks import frozen

WITHIN = 0.2  # the say that the scatter within clusters has in the choice of plane

Variables = dict[str, Any]


def project_sample(frame: Frame, centers: np.ndarray, sample: np.ndarray) -> Variables:
    labels = nearest_labels(frame, centers, frozen(sample, sample.dtype))
    return project(sample, labels, centers, frame.scale / frame.unit)


def project_prototypes(series: Any) -> Variables:
    """A `SeriesClusterer` keeps no sample, but its subclusters stand for all the series."""
    length = series.n_features_in_
    means = series.subcluster_sums_ / series.subcluster_counts_[:, None] * np.sqrt(length)
    labels = series.subcluster_labels_
    # Shapes are aligned first, so they need not lie among their members.
    centers = [
        np.average(means[labels == j], axis=0, weights=series.subcluster_counts_[labels == j])
        if j in labels
        else series.shapes_[j]
        for j in range(series.n_clusters_)
    ]
    return project(means, labels, np.array(centers), np.ones(length))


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
        drawn_in = centers[labels] + WITHIN * (rows - centers[labels])
        axes = randomized_svd(drawn_in * scale, 2, random_state=0)[2]
        axes = np.pad(axes, [(0, 2 - len(axes)), (0, 0)]) * scale
    return {
        "projection": (("plane_point", "plane_axis"), rows @ axes.T),
        "projection_labels": ("plane_point", labels.astype(np.int32)),
        "projection_centers": (("cluster", "plane_axis"), centers @ axes.T),
        "projection_axes": (("plane_axis", "feature"), axes),
    }
