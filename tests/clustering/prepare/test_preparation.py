"""Principal components, filled values, masked features and trimming, against scikit-learn."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.preprocessing import StandardScaler

from shoalkit import FuzzyCMeans, InputError, KMeans
from shoalkit.clustering.base import fit, prepared
from shoalkit.clustering.base.stored import from_dataset
from shoalkit.clustering.prepare import pca


def low_rank(n, d, dtype=float):
    rng = np.random.default_rng(d)
    scores, truth = make_blobs(n, 6, centers=3, random_state=0)
    X = scores * 0.8 ** np.arange(6) @ rng.normal(size=(6, d)) + rng.normal(290, 1, (n, d))
    return X.astype(dtype), truth


@pytest.mark.parametrize("wanted", [4, 0.9])
@pytest.mark.parametrize(("n", "d"), [(9000, 12), (60, 500), (54, 2100), (700, 2100)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_components_match_scikit_learn(n, d, wanted, dtype):
    X, truth = low_rank(n, d, dtype)
    model = KMeans(3, pca=wanted, random_state=0).fit(X)
    expected = PCA(wanted, svd_solver="full").fit(X.astype(float))
    np.testing.assert_allclose(model.components_, expected.components_, atol=1e-3)
    np.testing.assert_allclose(model.explained_variance_, expected.explained_variance_, rtol=1e-4)
    scores = expected.transform(X.astype(float))
    means = np.array([scores[model.labels_ == j].mean(axis=0) for j in range(3)])
    np.testing.assert_allclose(model.cluster_centers_, expected.inverse_transform(means), atol=0.02)
    assert model.inertia_ == pytest.approx(np.square(scores - means[model.labels_]).sum(), 1e-3)
    assert ari(model.labels_, truth) > 0.9


def test_a_basis_that_is_cut_back_finds_the_same_components(monkeypatch):
    X = np.random.default_rng(0).normal(size=(200, 2100)) * 0.995 ** np.arange(2100)
    monkeypatch.setattr(pca, "MAX_BASIS_VALUES", 2100 * 40)
    found, expected = KMeans(2, pca=5).fit(X), PCA(5, svd_solver="full").fit(X)
    np.testing.assert_allclose(found.explained_variance_, expected.explained_variance_, rtol=1e-4)


def test_weights_count_as_repeated_rows_in_standardised_components():
    X = low_rank(300, 8)[0] * np.arange(1, 9)
    weights = np.random.default_rng(0).integers(3, size=300)
    model = KMeans(3, pca=3, standardize=True).fit(X, sample_weight=weights)
    expected = PCA(3).fit(StandardScaler().fit_transform(X.repeat(weights, axis=0)))
    np.testing.assert_allclose(model.components_, expected.components_, atol=1e-9)


@pytest.mark.parametrize("estimator", [KMeans, FuzzyCMeans])
@pytest.mark.parametrize(
    "settings", [{"pca": 3}, {"missing": "mean"}, {"pca": 3, "missing": "mean"}]
)
def test_a_preparation_is_stored_replayed_and_the_same_for_any_chunks(
    estimator, settings, monkeypatch
):
    X = low_rank(9000, 8)[0]
    X[::7, 2] = np.nan if "missing" in settings else 290
    model = estimator(3, random_state=0, init="k-means++", **settings).fit(X)
    loaded = from_dataset(model.to_dataset())
    np.testing.assert_array_equal(loaded.predict(X), model.labels_)
    assert loaded.score(X) == pytest.approx(-getattr(model, "objective_", model.inertia_))
    for gathered in (0, 2**27):
        monkeypatch.setattr(prepared, "MAX_GATHERED_BYTES", gathered)
        lazy = estimator(**model.get_params()).fit(da.from_array(X, (1234, 3)))
        np.testing.assert_array_equal(lazy.cluster_centers_, model.cluster_centers_)
        np.testing.assert_array_equal(lazy.labels_.compute(), model.labels_)


def test_missing_values_take_their_column_mean():
    X = make_blobs(500, 6, centers=3, random_state=1)[0]
    X[np.random.default_rng(0).random(X.shape) < 0.3] = np.nan
    X = X[~np.isnan(X).all(axis=1)]
    filled = SimpleImputer().fit_transform(X)
    expected = KMeans(3, init=filled[:3], standardize=True).fit(filled)
    with pytest.warns(UserWarning, match="1 of"):
        model = KMeans(3, init=filled[:3], standardize=True, missing="mean").fit([*X, [np.nan] * 6])
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_)
    assert model.labels_.tolist() == [*expected.labels_, -1]


@pytest.mark.parametrize("settings", [{}, {"pca": 4}])
def test_land_is_left_out_and_areas_weigh_the_distance(settings):
    X, _ = low_rank(90, 24)
    lat = np.array([0.0, 30, 60, 80])
    maps = xr.DataArray(X.reshape(90, 4, 6), {"lat": lat}, ("time", "lat", "lon")).copy()
    maps[:, 1, 2:5] = np.nan
    stacked = maps.stack(feature=["lat", "lon"])
    stacked = stacked.assign_coords(area_weight=np.cos(np.radians(stacked["lat"])))
    model = KMeans(3, random_state=0, **settings).fit(stacked)
    sea = ~np.isnan(stacked.values[0])
    rows = (stacked * np.sqrt(stacked["area_weight"])).values[:, sea]
    expected = KMeans(3, random_state=0, **settings).fit(rows)
    assert ari(model.labels_, expected.labels_) == 1
    assert model.inertia_ == pytest.approx(expected.inertia_)
    assert (np.isnan(model.cluster_centers_) == ~sea).all()
    xr.testing.assert_equal(from_dataset(model.to_dataset()).predict(stacked), model.labels_)


@pytest.mark.parametrize("wrap", [np.asarray, lambda X: da.from_array(X, (333, 2))])
@pytest.mark.parametrize("standardize", [False, True])
def test_trimmed_outliers_take_no_cluster(wrap, standardize):
    X, truth = make_blobs(2000, centers=[[0, 0], [0, 9], [9, 0], [9, 9]], random_state=0)
    X[:3] = [[1e4, 0], [0, -1e5], [-1e6, 1e6]]
    model = KMeans(4, trim=0.01, standardize=standardize, random_state=0).fit(wrap(X))
    labels, distances = np.asarray(model.labels_), model.transform(X).min(axis=1)
    kept = labels >= 0
    assert set(np.flatnonzero(~kept)) == set(np.argsort(distances)[-20:]) >= {0, 1, 2}
    assert (model.n_trimmed_, model.n_skipped_, model.sizes_.sum()) == (20, 0, 1980)
    assert ari(labels[kept], truth[kept]) == 1
    means = [X[labels == j].mean(axis=0) for j in range(4)]
    np.testing.assert_allclose(model.cluster_centers_, means, atol=0.02)
    np.testing.assert_array_equal(from_dataset(model.to_dataset()).predict(X), labels)


def test_outlier_scores_are_distances_in_their_clusters_radius():
    X, _ = make_blobs(400, centers=[[0, 0], [50, 0]], cluster_std=[0.1, 3], random_state=0)
    model = KMeans(2, random_state=0).fit(X)
    distance, score = model.distances(X)
    np.testing.assert_allclose(distance, model.transform(X).min(axis=1))
    for j in range(2):
        assert np.square(score[model.labels_ == j]).mean() == pytest.approx(1)


@pytest.mark.parametrize("wanted", [0, 1.0, 1.5, True, "mle", 9])
def test_impossible_components_are_refused(wanted):
    with pytest.raises(InputError, match="pca"):
        KMeans(2, pca=wanted).fit(low_rank(30, 8)[0])


@pytest.mark.filterwarnings("error")
def test_a_long_fit_says_so_before_its_search(monkeypatch):
    monkeypatch.setattr(fit, "LONG_SECONDS", 1e-9)
    monkeypatch.setattr(KMeans, "_find_centers", lambda *_: pytest.fail("searched first"))
    with pytest.raises(UserWarning, match="will take about"):
        KMeans(2).fit(low_rank(30, 8)[0])
