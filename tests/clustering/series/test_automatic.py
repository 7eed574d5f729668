"""The automatic metric, automatic k, and odd series."""

import numpy as np
import pytest
from scipy.stats import zscore
from sklearn.metrics import adjusted_rand_score as ari

from benchmarks import shapes
from shoalkit import SeriesClusterer
from shoalkit.clustering.base.stored import from_dataset
from shoalkit.clustering.series import convolution, subclusters
from shoalkit.clustering.series.blend import Blend, Neighbours
from shoalkit.clustering.series.matching import Matcher
from shoalkit.clustering.series.metrics import Metric


def test_convolution_features_match_numpy():
    X = np.random.default_rng(0).normal(size=(21, 2, 70)).astype(np.float32)
    fitted = convolution.Convolutions.fit(X.reshape(21, -1), 2)
    biases, shares = iter(fitted.constants[0]), []
    for channel, dilation in np.ndindex(2, 3):
        step = 2**dilation
        padded = np.pad(X[:, channel], [(0, 0), (4 * step, 4 * step)], "edge")
        for peaks in convolution.PEAKS:
            weights = np.where(np.isin(range(9), peaks), 2, -1)
            outputs = sum(w * padded[:, i * step :][:, :70] for i, w in enumerate(weights))
            shares.append((outputs > next(biases)).mean(axis=1))
    expected = (np.transpose(shares) - fitted.constants[1]) / fitted.constants[2]
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    assert (np.abs(fitted(X.reshape(21, -1)) - expected) < 1e-3).mean() > 0.99


def test_a_blend_labels_by_the_nearest_prototype_under_the_weighted_distance():
    X = np.random.default_rng(0).normal(size=(140, 40)).cumsum(axis=1)
    series, weights = subclusters.normalized(X, 40)[0], {"dtw": 0.3, "convolution": 0.7}

    def singles(n):
        return subclusters.Subclusters(np.ones(n), series[:n], series[:n], X[:n], series[:n])

    neighbours = Neighbours(singles(140), Blend({}, Metric("dtw", 0.15)), 1)
    distances = 0.3 * neighbours.aligned + 0.7 * neighbours.convolved()
    matcher = Matcher(neighbours.blend.with_weights(weights), singles(100), np.arange(100), X[:100])
    matcher.min_corr[:] = 2
    np.testing.assert_array_equal(matcher(X[100:]), distances[100:, :100].argmin(axis=1))


@pytest.mark.parametrize("n", [150, 1500])
def test_patterns_at_any_offset_are_found_and_the_metric_stays(n):
    X, classes = shapes.textures(n + 200)
    model = SeriesClusterer(3, max_prototypes=256, random_state=0).fit(X[:n])
    assert "convolution" in model.metric_ and ari(model.labels_, classes[:n]) > 0.9
    weights, stored = model.metric_weights_, from_dataset(model.to_dataset())
    np.testing.assert_array_equal(stored.predict(X[:n]), model.labels_)
    assert ari(stored.partial_fit(X[n:]).labels_, classes[n:]) > 0.9
    assert stored.metric_weights_ == weights and stored.n_clusters_ == 3


def test_clear_shapes_keep_dtw():
    model = SeriesClusterer(random_state=0).fit(shapes.days(300, noise=0.1)[0])
    assert model.summary()["metric"] == "dtw" and model.n_clusters_ == 6 and not model.overlapping_


@pytest.mark.parametrize("n", [30, 100, 300])
@pytest.mark.parametrize("seed", range(3))
def test_random_walks_and_white_noise_are_one_cluster(n, seed):
    noise = np.random.default_rng(seed).normal(size=(n, 64))
    for X in (noise, noise.cumsum(axis=1)):
        assert SeriesClusterer(random_state=0).fit(X).n_clusters_ == 1


def test_overlapping_real_groups_are_counted_and_updates_keep_their_number(shared_data):
    table = np.loadtxt(shared_data / "timeseries" / "MedicalImages_TRAIN.tsv.gz")
    model = SeriesClusterer(random_state=0).fit(table[:300, 1:])
    assert model.overlapping_ and 5 <= (k := model.n_clusters_) <= 15
    assert model.partial_fit(table[300:, 1:]).n_clusters_ <= k + 1


def test_many_small_tight_groups_are_counted():
    X, classes = shapes.warped(60, noise=0.05, k=12)
    assert ari(SeriesClusterer(random_state=0).fit_predict(X), classes) > 0.8


def test_distances_and_radii_match_numpy_over_batches():
    X = shapes.days(500, 48)[0].astype(float)
    model, found = SeriesClusterer(6, metric="euclidean", random_state=0), []
    for batch in (X[:300], X[300:]):
        labels = (model.partial_fit if found else model.fit)(batch).labels_
        gaps = zscore(batch, axis=1) - zscore(model.shapes_, axis=1)[labels]
        found.append([labels, expected := np.sqrt(np.square(gaps).mean(axis=1))])
        distance, score = model.distances(batch)
        np.testing.assert_allclose(distance, expected, atol=1e-5)
        np.testing.assert_allclose(score, expected / model.radii_[labels], atol=1e-4)
    labels, distances = np.concatenate(found, axis=1)
    radii = [np.sqrt(np.square(distances[labels == j]).mean()) for j in range(6)]
    np.testing.assert_allclose(model.radii_, radii, atol=1e-5)


@pytest.mark.parametrize("k", ["auto", 6])
def test_noise_and_a_dead_sensor_are_odd_and_open_no_cluster(k):
    X, model = shapes.days(600, noise=0.15)[0], SeriesClusterer(k, random_state=0)
    X[[5, 420]], X[[9, 450]] = np.random.default_rng(0).normal(size=(2, 144)), 7
    X[11] = np.nan
    with pytest.warns(UserWarning, match="row 11"):
        model.fit(X[:400])
    assert {odd["row"] for odd in model.odd_series_} == {5, 9} and model.n_odd_ == 2
    model.partial_fit(X[400:])
    assert {odd["row"] for odd in model.odd_series_} == {20, 50} and model.n_clusters_ == 6
    beyond = model.distances(X[400:])[0] >= model.odd_limits_[model.labels_]
    assert np.flatnonzero(beyond).tolist() == [20, 50]


def test_odd_series_are_counted_over_blocks_and_the_farthest_listed():
    X = shapes.days(50_000, 96, noise=0.1)[0]
    X[::300] = np.random.default_rng(0).normal(size=X[::300].shape)
    model = SeriesClusterer(1, metric="euclidean", max_prototypes=16, random_state=0)
    X[:, 40:50] += 10 * (np.arange(len(X)) % 300 > 0)[:, None]  # which makes the rest one shape
    distances = model.fit(X).distances(X)[0]
    assert model.n_odd_ == len(X[::300])
    assert [odd["row"] for odd in model.odd_series_] == np.argsort(-distances)[:100].tolist()


def test_a_small_separate_group_does_not_hide_overlapping_ones(shared_data):
    X = np.loadtxt(shared_data / "timeseries" / "MedicalImages_TRAIN.tsv.gz")[:300, 1:]
    waves = np.sin(np.arange(99)) + np.random.default_rng(0).normal(0, 0.1, (20, 99))
    labels = SeriesClusterer(random_state=0).fit_predict(np.vstack([X, waves]))
    assert labels.max() >= 5 and np.flatnonzero(labels == labels[-1]).tolist() == [*range(300, 320)]
