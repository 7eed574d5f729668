import itertools
import math

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from shoalkit import KMeans
from shoalkit.clustering.base import assignment
from shoalkit.clustering.base.assignment import Assignment, Targets, all_distances, assign
from shoalkit.clustering.base.measure import measure
from shoalkit.clustering.kmeans import passes
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.kernels import sums
from shoalkit.kernels.costs import Costs
from shoalkit.kernels.tiles import padded
from shoalkit.runtime.data.blocks import NO_WEIGHTS, frozen
from shoalkit.runtime.start import start_runtime


def nearest(rows, centers):
    return cdist(rows, centers, "sqeuclidean").argmin(axis=1)


def frame_of(rows):
    return Frame.around(rows, np.ones(rows.shape[1]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(25))
def test_labels_and_sums_follow_moving_centres(seed, dtype):
    rng = np.random.default_rng(seed)
    n, d, k = rng.integers(1, 9000), rng.choice([1, 2, 3, 7, 16, 17, 33, 130]), rng.integers(1, 40)
    size = 10.0 ** rng.integers(-8, 9)
    rows = frozen((rng.standard_normal((n, d)) + rng.choice([0, 1000])) * size, dtype)
    weights = frozen(rng.integers(0, 4, n) / 3, np.float64)
    centers = rows[rng.integers(n, size=k)] + rng.standard_normal((k, d)) * size / 10
    state = Assignment(n, frame_of(rows), padded(centers))
    for step in (0, 1, 0.1, 0.001, 0.03):
        centers = centers + step * size * rng.standard_normal((k, d)) * (rng.random((k, 1)) < 0.5)
        state.update(rows, weights, padded(centers))
        labels = nearest(rows, centers)
        np.testing.assert_array_equal(state.labels, labels)
    expected = [math.fsum((rows[:, 0] * weights)[labels == j]) for j in range(k)]
    np.testing.assert_array_equal(state.sums.sum(axis=0)[:, 0], expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(10))
def test_all_distances(seed, dtype):
    rng = np.random.default_rng(seed)
    n, d, k = rng.integers(1, [300, 70, 70])
    rows, centers = frozen(rng.normal(100, 1, (n, d)), dtype), rng.normal(100, 1, (k, d))
    found = all_distances(frame_of(centers), centers, rows)
    np.testing.assert_allclose(found, cdist(rows, centers), rtol=50 * np.finfo(dtype).eps)


def test_settled_rows_are_not_read():
    rows = frozen(np.random.default_rng(0).standard_normal((20_000, 4)), np.float32)
    state = Assignment(len(rows), frame_of(rows), padded(rows[:8]))
    assert state.update(rows, NO_WEIGHTS, state.centers) == len(rows)
    assert state.update(rows, NO_WEIGHTS, padded(rows[:8] + 0.001)) < len(rows) / 20


def test_ties_go_to_the_first_centre():
    rows = frozen(np.indices((9, 9)).reshape(2, -1).T, np.float32)
    centers = np.array([[0.0, 0], [8, 8], [0, 8], [8, 8], [4, 4]])
    labels = assign(rows, frame_of(rows), centers).labels
    np.testing.assert_array_equal(labels, nearest(rows, centers))


@pytest.mark.parametrize("far", [1e6, 1e15, 1e25, 9.97e36])
def test_an_outlier_that_passes_through_a_cluster_leaves_no_trace(far):
    rows = np.random.default_rng(0).standard_normal((500, 3))
    rows[7] = far
    rows = frozen(rows, np.float32)
    state = Assignment(len(rows), frame_of(rows), padded(rows[:3]))
    state.update(rows, NO_WEIGHTS, state.centers)
    centers = rows[[0, 1, 7]]
    state.update(rows, NO_WEIGHTS, padded(centers))
    np.testing.assert_array_equal(state.labels, nearest(rows, centers))
    expected = [rows[state.labels == j].sum(axis=0, dtype=float) for j in range(3)]
    np.testing.assert_allclose(state.sums.sum(axis=0)[:, :3], expected, rtol=1e-12)


def test_merging_in_any_order_gives_the_exact_sum():
    rng = np.random.default_rng(0)
    parts = rng.standard_normal((200, 50)) * 10.0 ** rng.integers(-6, 6, (200, 50))
    for _ in range(5):
        pile = [sums.as_sum(part) for part in parts]
        while len(pile) > 1:
            pile.append(sums.merge(*(pile.pop(rng.integers(len(pile))) for _ in range(2))))
        np.testing.assert_array_equal(pile[0].sum(axis=0), [math.fsum(c) for c in parts.T])


@pytest.fixture(params=["plain", "index", "tiles", "in turn"])
def method(request, monkeypatch):
    """Prices that make `Assignment.follow` choose one method, or each in turn."""
    turns = itertools.cycle(["tiles", "tiles", "index", "plain", "tiles"])

    class Prices:
        plain = 1

        def __init__(self, *_):
            chosen = next(turns) if request.param == "in turn" else request.param
            self.index_may_pay = self.tiles_may_pay = lambda n: True
            self.index = lambda prunes: 0.5 if chosen == "index" else 2
            self.tiles = self.new_tiles = lambda _: -1 if chosen == "tiles" else 2

    monkeypatch.setattr(assignment, "Costs", Prices)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["blobs", "whole numbers", "far blobs", "outliers"])
def test_every_method_gives_the_labels_and_sums_of_float64(method, kind, dtype):
    rng = np.random.default_rng(len(kind))
    for d, k in [(2, 40), (13, 17), (50, 70)]:
        n, spread = rng.integers(500, 1500), 1e4 if kind == "far blobs" else 1
        rows = rng.normal(0, spread, (9, d))[rng.integers(9, size=n)] + rng.normal(0, 1, (n, d))
        if kind == "outliers":
            rows[[1, 2, 100, 101], 0] = 1e9, 1e20, -1e16, 1e30
            rows[200:240, 1] = np.nan
        rows = frozen(rows.round() if kind == "whole numbers" else rows, dtype)
        known, frame, centers = ~np.isnan(rows[:, 1]), frame_of(rows[:99]), padded(rows[:k])
        state = Assignment(n, frame, centers)
        for step in range(12):
            state.follow(rows, NO_WEIGHTS, Targets(frame, centers, np.inf))
            table = cdist(rows[known], centers[:, :d], "sqeuclidean")
            np.testing.assert_array_equal(state.labels[known], table.argmin(axis=1))
            assert (state.labels[~known] == -1).all()
            first, second = np.sqrt(np.sort(table)[:, :2].T)
            assert not (state.slack[known] > second - first).any()
            expected = [math.fsum(rows[state.labels == j, 0]) for j in range(k)]
            np.testing.assert_allclose(state.sums.sum(axis=0)[:, 0], expected, 1e-15, 1e-14)
            centers = centers.copy()
            sums.recenter_all(state.sums, centers)
            if step == 6:
                centers[5, :d] = rows[300]


def test_steps_through_the_index_are_the_same_steps(monkeypatch):
    rows = frozen(np.random.default_rng(0).random((2000, 20)), np.float32)
    found = []
    for indexed in (False, True):
        monkeypatch.setattr(Costs, "index_may_pay", lambda *_, answer=indexed: answer)
        monkeypatch.setattr(Costs, "index", lambda *_, prunes=True: 0)
        state = Assignment(len(rows), frame_of(rows), centers := padded(rows[:30]))
        state.update(rows, NO_WEIGHTS, centers, steps=50, tol=0.05)
        found.append(centers)
    np.testing.assert_array_equal(*found)


def test_sums_taken_afresh_by_ranges_of_clusters_are_the_kept_sums(monkeypatch):
    rows = np.random.default_rng(0).standard_normal((9000, 5))
    start = np.vstack([rows[:28], np.full((2, 5), 50)])  # two clusters start empty
    kept = KMeans(30, init=start, max_iter=5).fit(rows)
    monkeypatch.setattr("shoalkit.runtime.base.Runtime.max_result_bytes", 3000)
    by_ranges = KMeans(30, init=start, max_iter=5).fit(rows)
    monkeypatch.setattr(passes, "SMALL_SUMS_BYTES", 0)
    monkeypatch.setattr(passes, "MAX_KEPT_SHARE", 0)
    afresh = KMeans(30, init=start, max_iter=5).fit(rows)
    assert kept.sizes_.all()
    np.testing.assert_array_equal(by_ranges.cluster_centers_, kept.cluster_centers_)
    np.testing.assert_array_equal(afresh.cluster_centers_, kept.cluster_centers_)


def test_measuring_finds_the_first_row_nearest_each_centre():
    rng = np.random.default_rng(0)
    rows, weights = np.tile(rng.random((5000, 3)), (4, 1)), rng.integers(0, 2, 20_000) * 1.0
    centers = np.vstack([rows[:6], [9, 9, 9]])
    with start_runtime(rows, weights, 2) as runtime:
        assert runtime.n_blocks > 1
        _, exemplars = measure(runtime, frame_of(rows), centers)
    table = np.where(weights[:, None] > 0, cdist(rows, centers[:6]), np.inf)
    assert exemplars.tolist() == [*table.argmin(axis=0), -1]
