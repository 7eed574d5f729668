import numpy as np
import pytest
from scipy.spatial.distance import cdist

from shoalkit.clustering.prepare.frame import Frame
from shoalkit.kernels.index import CenterIndex
from shoalkit.kernels.tiles import padded
from shoalkit.runtime.data.blocks import frozen


def shortlists(rows, centers, m, scale=None):
    frame = Frame.around(centers, np.ones(rows.shape[1]) if scale is None else scale)
    labels, squared = CenterIndex(frame.array, padded(centers), rows).nearest(rows, m)
    return labels, squared.astype(float) / frame.unit**2


def expected(rows, centers, m):
    return np.argsort(cdist(rows, centers, "sqeuclidean"), axis=1, kind="stable")[:, :m]


SHAPES = {
    "even": lambda rng, n, d: rng.standard_normal((n, d)),
    "flat": lambda rng, n, d: (
        rng.standard_normal((n, 3)) @ rng.standard_normal((3, d)) + rng.normal(0, 0.05, (n, d))
    ),
    "decaying": lambda rng, n, d: rng.standard_normal((n, d)) * 0.8 ** np.arange(d),
    "heavy tails": lambda rng, n, d: rng.standard_t(1, (n, d)),
    "tight blobs": lambda rng, n, d: (
        rng.standard_normal((30, d))[rng.integers(30, size=n)] + rng.normal(0, 1e-4, (n, d))
    ),
    # Aligned signs give the largest sums that the 16-bit accumulators can meet.
    "signs": lambda rng, n, d: rng.choice([-1, 1], (n, 1)) * rng.uniform(0.99, 1, (n, d)),
    "sparse": lambda rng, n, d: (rng.random((n, d)) < 0.05) + rng.normal(0, 1e-3, (n, d)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", SHAPES)
def test_lists_are_those_of_float64(shape, dtype):
    rng = np.random.default_rng(len(shape))
    for d in (1, 3, 8, 9, 17, 64, 65, 200):
        n, k, m = rng.integers(1, 600), rng.choice([1, 5, 33, 300, 1100]), rng.integers(1, 20)
        size = 10.0 ** rng.integers(-8, 9)
        points = (SHAPES[shape](rng, n + k, d) + rng.choice([0, 100])) * size
        rows, centers = frozen(points[:n], dtype), points[n:]
        labels, _ = shortlists(rows, centers, m)
        np.testing.assert_array_equal(labels[:, :k], expected(rows, centers, m))
        assert (labels[:, k:] == -1).all()


def test_distances_follow_the_scale_of_each_column():
    rng = np.random.default_rng(0)
    rows, centers = frozen(rng.random((300, 40)), np.float32), rng.random((90, 40))
    scale = np.r_[0, 1e-60, rng.random(38)]
    labels, squared = shortlists(rows, centers, 3, scale)
    table = cdist(rows * scale, centers * scale, "sqeuclidean")
    np.testing.assert_array_equal(labels, table.argsort()[:, :3])
    np.testing.assert_allclose(squared, np.sort(table)[:, :3], rtol=1e-5)


@pytest.mark.parametrize("d", [2, 30])
def test_ties_go_to_the_lower_label(d):
    points = np.random.default_rng(0).integers(0, 3, (700, d)).astype(float)
    rows, centers = frozen(points[:500], np.float32), np.vstack([points[400:], points[450:]])
    np.testing.assert_array_equal(shortlists(rows, centers, 4)[0], expected(rows, centers, 4))


@pytest.mark.parametrize("far", [1e6, 1e14, 1e17, 1e25, 9.97e36])
@pytest.mark.parametrize("d", [3, 30])
def test_outliers_and_missing_values(d, far):
    rng = np.random.default_rng(0)
    rows, centers = rng.standard_normal((200, d)), rng.standard_normal((70, d))
    rows[7], rows[8], centers[3], centers[40, 0], centers[41] = far, far / 3, far, -far, far / 2
    rows[9, 1], rows[10, 2] = np.nan, np.inf
    rows, finite = frozen(rows, np.float32), np.isfinite(rows).all(axis=1)
    labels, _ = shortlists(rows, centers, 2)
    np.testing.assert_array_equal(labels[finite], expected(rows[finite], centers, 2))
    assert (labels[~finite] == -1).all()
