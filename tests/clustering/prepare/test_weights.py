import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_wine, make_blobs
from sklearn.metrics import adjusted_rand_score

from shoalkit import FuzzyCMeans, InputError, KMeans
from shoalkit.clustering.prepare.relevance import valley_chances
from shoalkit.clustering.prepare.weights import esd_outliers, esd_statistics

# Rosner's data, from section 1.3.5.17.3 of the NIST/SEMATECH e-Handbook of Statistical Methods.
ROSNER = np.fromstring(
    """-0.25 0.68 0.94 1.15 1.20 1.26 1.26 1.34 1.38 1.43 1.49 1.49 1.55 1.56 1.58 1.65 1.69 1.70
    1.76 1.77 1.81 1.91 1.94 1.96 1.99 2.06 2.09 2.10 2.14 2.15 2.23 2.24 2.26 2.35 2.37 2.40 2.47
    2.54 2.62 2.64 2.90 2.92 2.92 2.93 3.21 3.26 3.30 3.59 3.68 4.30 4.64 5.34 5.42 6.01""",
    sep=" ",
)
NOISES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "uniform": lambda rng, size: rng.random(size),
    "skewed": lambda rng, size: rng.lognormal(size=size),
    "heavy": lambda rng, size: rng.standard_cauchy(size),
    "counts": lambda rng, size: rng.poisson(3, size),
}


def with_noise(X, kind, columns=8, seed=0):
    return np.c_[X, NOISES[kind](np.random.default_rng(seed), (len(X), columns))]


def fitted(X, y, **settings):
    model = FuzzyCMeans(len(set(y)), random_state=0, **settings).fit(X)
    return model, adjusted_rand_score(y, model.labels_)


def test_esd_reproduces_the_nist_example():
    rows = np.c_[ROSNER, -ROSNER]
    statistics, critical = esd_statistics(rows, 10)
    expected = [3.119, 2.943, 3.179, 2.810, 2.816, 2.848, 2.279, 2.310, 2.102, 2.067]
    np.testing.assert_allclose(statistics.T, [expected] * 2, atol=1e-3)
    expected = [3.159, 3.151, 3.144, 3.136, 3.128, 3.120, 3.112, 3.103, 3.094, 3.085]
    np.testing.assert_allclose(critical, expected, atol=1e-3)
    model = FuzzyCMeans(2, feature_weights="esd").fit(np.c_[ROSNER, np.arange(54)])
    assert model.feature_weights_ == pytest.approx([1 - 3 / 54, 1])


def test_esd_counts_the_same_beside_a_huge_outlier_and_among_equal_values():
    rows = np.c_[np.r_[ROSNER, -1e100], np.r_[np.zeros(53), 1, 2]]
    assert esd_outliers(rows).tolist() == [4, 2]


@pytest.mark.parametrize("kind", NOISES)
def test_noise_columns_get_no_weight(kind):
    X, y = make_blobs(3000, centers=12, cluster_std=0.4, random_state=3)
    model, score = fitted(with_noise(X, kind), y)
    assert model.feature_weights_.tolist() == [1, 1] + [0] * 8
    assert score == pytest.approx(fitted(X, y)[1], abs=0.01)
    assert model.m_ == 2


def test_independent_columns_count_by_their_modes():
    rng = np.random.default_rng(0)
    X = 6 * rng.integers(3, size=(2000, 2)) + rng.normal(size=(2000, 2))
    model = FuzzyCMeans(random_state=0).fit(with_noise(X, "uniform"))
    assert model.feature_weights_.tolist() == [1, 1] + [0] * 8
    assert model.n_clusters_ == 9


@pytest.mark.parametrize("kind", NOISES)
def test_one_mode_is_seldom_taken_for_two(kind):
    rng = np.random.default_rng(0)
    chances = valley_chances([NOISES[kind](rng, 1000) for _ in range(200)], np.ones(1000), rng)
    assert np.mean(np.less(chances, 0.01)) <= 0.01


@pytest.mark.parametrize("kind", NOISES)
def test_without_an_informative_column_all_weigh_the_same(kind):
    X = with_noise(np.empty((1500, 0)), kind, 12)
    assert (KMeans(1, feature_weights="auto", random_state=0).fit(X).feature_weights_ == 1).all()


def test_many_weak_columns_are_kept():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1000)
    X = 0.4 * y[:, None] + rng.normal(size=(1000, 100))
    model, score = fitted(with_noise(X, "skewed", 100), y)
    assert score > fitted(X, y, feature_weights=None)[1] - 0.03
    assert model.feature_weights_[:100].mean() > 0.8 > 0.2 > model.feature_weights_[100:].mean()


def test_clean_real_data_loses_nothing():
    X, y = load_wine(return_X_y=True)
    assert fitted(X, y)[1] >= fitted(X, y, feature_weights=None)[1] - 0.01


@pytest.mark.parametrize("rule", ["auto", "esd", None, [1, 1, 5]])
def test_a_constant_column_gets_no_weight(rule):
    X = np.c_[make_blobs(300, random_state=0)[0], np.full(300, 7.1)]
    model = FuzzyCMeans(3, feature_weights=rule, random_state=0).fit(X)
    assert model.feature_weights_[2] == 0 < model.feature_weights_[:2].min()
    np.testing.assert_allclose(model.cluster_centers_[:, 2], 7.1)


@pytest.mark.parametrize("kind", [KMeans, FuzzyCMeans])
def test_given_weights_set_the_metric_and_are_reported_by_name(kind):
    X, y = make_blobs(900, 3, centers=3, cluster_std=0.5, random_state=2)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    settings = {"standardize": False, "random_state": 0}
    model = kind(3, feature_weights=pd.Series({"c": 0, "a": 4}), **settings).fit(frame)
    assert model.summary()["feature_weights"] == {"a": 4, "b": 1, "c": 0}
    expected = cdist(X, model.cluster_centers_, w=[4, 1, 0])
    np.testing.assert_allclose(model.transform(frame), expected)
    # The ignored column's centres are still its groups' means.
    means = frame.groupby(y)["c"].mean()
    np.testing.assert_allclose(sorted(model.cluster_centers_[:, 2]), sorted(means), atol=0.05)


def test_kmeans_weighs_only_on_request():
    X, y = make_blobs(2000, centers=8, cluster_std=0.3, random_state=3)
    clean = adjusted_rand_score(y, KMeans(standardize=True, random_state=0).fit_predict(X))
    X = with_noise(X, "normal")
    assert not hasattr(KMeans(random_state=0).fit(X), "feature_weights_")
    model = KMeans(standardize=True, feature_weights="auto", random_state=0)
    assert adjusted_rand_score(y, model.fit_predict(X)) > clean - 0.01


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("pca", "'auto', 'esd', None"),
        ([1, 2, 3], "there are 2 columns"),
        ([1, -1], "column 'b' is -1"),
        ([np.nan, 1], "column 'a' is nan"),
        ([0, 0], "all 0"),
        ({"z": 1}, r"lacks: \['z'\]"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(InputError, match=message):
        FuzzyCMeans(feature_weights=weights).fit(pd.DataFrame(np.eye(2), columns=["a", "b"]))
