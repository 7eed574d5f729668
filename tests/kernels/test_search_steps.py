"""Greedy k-means++ and Hartigan's moves, against a few lines of NumPy."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.partition import Partition
from shoalkit.clustering.prepare.frame import Frame


def sample_of(rng, dtype):
    n, d = rng.integers(200, 600), rng.choice([1, 3, 20, 70])
    rows = rng.standard_normal((n, d)).astype(dtype)
    return Sample.of(rows, rng.uniform(0.5, 2, n), Frame.plain(d))


@pytest.mark.parametrize("trials", [1, 2, 3, 6])
@pytest.mark.parametrize("seed", range(3))
def test_each_new_centre_is_the_best_of_its_draws(seed, trials):
    sample = sample_of(np.random.default_rng(seed), np.float64)
    squared = cdist(sample.rows, sample.rows, "sqeuclidean")
    found = sample.plus_plus(10, np.random.default_rng(0), squared[0], trials)
    nearest = squared[0]
    for center, draws in zip(found, np.random.default_rng(0).random((10, trials)), strict=True):
        running = np.cumsum(nearest * sample.weights)
        drawn = np.searchsorted(running, draws * running[-1])
        best = drawn[(np.minimum(nearest, squared[drawn]) @ sample.weights).argmin()]
        np.testing.assert_array_equal(center, sample.rows[best])
        nearest = np.minimum(nearest, squared[best])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("k", [2, 9, 32, 45])
def test_no_single_row_can_lower_the_cost_after_hartigan(k, dtype):
    sample = sample_of(np.random.default_rng(k), dtype)
    found = Partition(sample, sample.rows[:k], steps=300)
    before = found.cost
    found.hartigan(sweeps=300)
    weights, mine = sample.weights[:, None], found.labels[:, None] == np.arange(k)
    masses = np.bincount(found.labels, sample.weights, k)
    squared = cdist(sample.rows, found.centers, "sqeuclidean")
    saved = (squared * masses / np.maximum(masses - weights, 1e-9))[mine]
    added = np.where(mine, np.inf, squared * masses / (masses + weights)).min(axis=1)
    assert found.cost <= before
    assert (added >= saved * (1 - 1e-6)).all()
