import pickle
import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from shoalkit import InputError, KMeans

INITS = ["swarm", "k-means++", "random"]


def blobs(n, d=5, k=6, dtype=np.float64, spread=3.0):
    return make_blobs(n, d, centers=k, cluster_std=spread, random_state=0)[0].astype(dtype)


def objective(X, centers, weights=1):
    return (cdist(X, centers, "sqeuclidean").min(axis=1) * weights).sum()


def expected_failures(_):
    reason = "seeding draws rows, so repeating a row changes the draw and the clusters' numbering"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@parametrize_with_checks(
    [KMeans(), KMeans("auto"), KMeans(3, init="k-means++", missing="error")],
    expected_failed_checks=expected_failures,
)
@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("weighted", [False, True])
def test_lloyd_agrees_with_scikit_learn(dtype, weighted):
    X = blobs(20_000, dtype=dtype)
    weights = np.random.default_rng(0).random(len(X)) if weighted else None
    settings = {"n_clusters": 9, "init": X[:9], "tol": 0, "max_iter": 15}
    ours = KMeans(**settings).fit(X, sample_weight=weights)
    theirs = sklearn.cluster.KMeans(**settings).fit(X.astype(float), sample_weight=weights)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-5)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    assert ours.n_iter_ == theirs.n_iter_
    assert ours.cluster_centers_.dtype == dtype


def test_an_empty_cluster_takes_the_farthest_row_as_in_scikit_learn():
    X = blobs(10_000)
    start = np.vstack([X[:3], np.full(5, 1e4)])
    ours, theirs = (kind(4, init=start).fit(X) for kind in (KMeans, sklearn.cluster.KMeans))
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)


@pytest.mark.parametrize("init", INITS)
@pytest.mark.parametrize("max_iter", [1, 300])
@pytest.mark.filterwarnings("ignore:the fit stopped")
def test_results_describe_the_returned_centres_on_all_rows(init, max_iter):
    X = blobs(100_000, dtype=np.float32)
    weights = np.random.default_rng(0).random(len(X))
    model = KMeans(7, init=init, max_iter=max_iter, random_state=0).fit(X, sample_weight=weights)
    distances = cdist(X, model.cluster_centers_)
    assert model.inertia_ == pytest.approx(objective(X, model.cluster_centers_, weights), rel=1e-12)
    assert model.score(X, sample_weight=weights) == pytest.approx(-model.inertia_, rel=1e-12)
    np.testing.assert_array_equal(model.labels_, distances.argmin(axis=1))
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    np.testing.assert_array_equal(model.sizes_, np.bincount(model.labels_))
    np.testing.assert_allclose(model.transform(X), distances, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_threads_layout_and_memory_limit_change_nothing(dtype):
    X = blobs(600_000, dtype=dtype)
    first = KMeans(8, random_state=3, n_jobs=1).fit(X)
    for data, settings in [
        (X, {"n_jobs": 3}),
        (np.asfortranarray(X), {"memory_limit": "1MB"}),
        (da.from_array(X, chunks=(70_001, 2)), {}),
        (da.from_array(X, chunks=50_000) + 0, {"memory_limit": "8MB"}),
    ]:
        other = KMeans(8, random_state=3, **settings).fit(data)
        np.testing.assert_array_equal(other.cluster_centers_, first.cluster_centers_)
        np.testing.assert_array_equal(other.labels_, first.labels_)
        assert other.inertia_ == first.inertia_


def test_awkward_blocks_give_the_plain_result():
    X = blobs(12, d=4, k=2)
    frame = pd.DataFrame(np.vstack([X, np.full((9, 4), 1e3)]), columns=list("abcd"))
    filtered = dd.from_pandas(frame, npartitions=4)
    plain = KMeans(3, random_state=0).fit(X)
    for lazy in (filtered[filtered.a < 1e3], da.from_array(X, chunks=((0, 7, 0, 5), (1, 3)))):
        model = KMeans(3, random_state=0).fit(lazy)
        np.testing.assert_array_equal(model.cluster_centers_, plain.cluster_centers_)
        np.testing.assert_array_equal(model.labels_.compute(), plain.labels_)


@pytest.mark.parametrize("factor", [1e-30, 0.001, 1e6, 1e30])
@pytest.mark.parametrize("n", [3000, 100_000])
def test_scale_does_not_matter(factor, n):
    X = blobs(n, spread=2.0)
    plain, scaled = (KMeans(6, random_state=0).fit(data) for data in (X, X * factor))
    assert adjusted_rand_score(plain.labels_, scaled.labels_) == 1
    assert scaled.n_iter_ == plain.n_iter_


def test_no_table_of_rows_by_clusters_exists():
    X = np.random.default_rng(0).random((250_000, 2))
    KMeans(2).fit(X[:50]).predict(X[:50])  # compiling is not part of the fit's memory
    tracemalloc.start()
    model = KMeans(6000, init=X[:6000], max_iter=2).fit(X)
    model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    assert model.sizes_.min() > 0


@pytest.mark.parametrize("with_group_at_zero", [False, True])
def test_float32_far_from_the_origin_gets_the_labels_of_float64(with_group_at_zero):
    middles = [10_000, 10_001] + [0, 0, 0] * with_group_at_zero
    noise = np.random.default_rng(0).normal(0, 0.1, (500 * len(middles), 2))
    X, k = (np.repeat(middles, 500)[:, None] + noise).astype(np.float32), len(set(middles))
    model = KMeans(k, random_state=0).fit(X)
    assert adjusted_rand_score(model.labels_, np.repeat(middles, 500)) == 1
    np.testing.assert_array_equal(model.predict(X), cdist(X, model.cluster_centers_).argmin(axis=1))


def test_a_tiny_float32_objective_is_not_lost():
    X = np.array([[-5.0005], [-4.9995], [4.9995], [5.0005]], np.float32)
    assert KMeans(2, random_state=0).fit(X).inertia_ == pytest.approx(4 * 0.0005**2, rel=2e-3)


@pytest.mark.parametrize("init", INITS)
def test_fewer_distinct_rows_than_clusters(init):
    X = np.repeat([[0.1, 0.7], [0.3, 0.2], [5.1, 0.9]], 100, axis=0)
    with pytest.warns(ConvergenceWarning, match="only 3 of the 5 clusters are real"):
        model = KMeans(5, init=init, random_state=0).fit(X)
    assert model.n_iter_ < 10
    assert model.inertia_ == pytest.approx(0, abs=1e-25)
    assert sorted(model.sizes_) == [0, 0, 100, 100, 100]


@pytest.mark.parametrize("init", INITS)
def test_rows_of_weight_zero_attract_no_centre(init):
    X, weights = np.repeat([0.0, 4, 200], 30)[:, None], np.repeat([1, 1, 0], 30)
    model = KMeans(2, init=init, random_state=0).fit(X, sample_weight=weights)
    assert sorted(model.cluster_centers_.ravel()) == [0, 4]


def test_a_weight_counts_as_repeated_rows():
    X, weights = blobs(300), np.random.default_rng(0).integers(0, 4, 300)
    weighted = KMeans(4, init=X[:4], tol=0).fit(X, sample_weight=weights)
    repeated = KMeans(4, init=X[:4], tol=0).fit(X.repeat(weights, axis=0))
    np.testing.assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_)
    assert weighted.inertia_ == pytest.approx(repeated.inertia_)


@pytest.mark.parametrize("init", ["swarm", "k-means++"])
@pytest.mark.parametrize("seed", range(4))
def test_a_rare_far_group_survives_sampling(init, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((1_000_000, 4), np.float32)
    X[:, 0] += 40 * rng.integers(3, size=len(X))
    rare = rng.choice(len(X), 50, replace=False) if seed % 2 else np.arange(50) + 777_000
    X[rare, 1] += 400
    labels = KMeans(4, init=init, random_state=seed).fit(X).labels_
    np.testing.assert_array_equal(np.flatnonzero(labels == labels[rare[0]]), np.sort(rare))


def test_missing_values_are_left_out_and_counted():
    X = blobs(20_000)
    holed = X.copy()
    holed[:10_001, 2] = np.nan  # the whole first block, too
    with pytest.warns(UserWarning, match="10,001 of 20,000 rows"):
        model = KMeans(6, init=X[-6:]).fit(holed)
    clean = KMeans(6, init=X[-6:]).fit(X[10_001:])
    np.testing.assert_array_equal(model.cluster_centers_, clean.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, [-1] * 10_001 + clean.labels_.tolist())
    assert model.summary()["n_skipped"] == 10_001
    with pytest.raises(InputError, match=r"row 0 .*column 2.*NaN"):
        KMeans(missing="error").fit(holed[10_000:])


def test_standardize_matches_a_scaler_in_a_pipeline():
    X = load_iris().data * [1, 100, 0.01, 5]
    pipeline = make_pipeline(StandardScaler(), KMeans(3, effort=5, random_state=0)).fit(X)
    model = KMeans(3, standardize=True, effort=5, random_state=0).fit(X)
    assert adjusted_rand_score(pipeline.predict(X), model.predict(X)) == 1
    assert model.inertia_ == pytest.approx(pipeline[-1].inertia_)
    means = [X[model.labels_ == j].mean(axis=0) for j in range(3)]
    np.testing.assert_allclose(model.cluster_centers_, means)
    assert pickle.loads(pickle.dumps(model)).summary() == model.summary()


def test_infinity_is_refused_with_its_place():
    X = blobs(20_000)
    model = KMeans(2, random_state=0).fit(X)
    X[15_000, 3] = -np.inf
    for call in (KMeans().fit, model.predict, model.transform, model.score):
        with pytest.raises(InputError, match=r"row 15,000 .*column 3 holds infinity"):
            call(X)


@pytest.mark.parametrize(
    ("settings", "X", "weights", "message"),
    [
        ({"n_clusters": 4}, np.eye(3), None, "4 clusters from n_samples=3"),
        ({}, np.empty((0, 3)), None, "no rows"),
        ({}, [["1", "x"]], None, "'x'"),
        ({}, np.full((9, 2), np.nan), None, "every row"),
        ({}, np.eye(9) * 1e200, None, "too large"),
        ({}, np.eye(9), [1] * 8 + [-1], "weight of row 8"),
        ({}, np.eye(9), [1, 2], "shape"),
        ({"n_clusters": 2.5}, np.eye(9), None, "n_clusters must be a whole number"),
        ({"init": "bees"}, np.eye(9), None, "init must be one of"),
        ({"init": np.eye(3)}, np.eye(9), None, r"init has the shape \(3, 3\)"),
        ({"n_clusters": "auto", "k_range": (5, 2)}, np.eye(9), None, "k_range"),
        ({"memory_limit": "4000"}, np.eye(9), None, "no unit"),
    ],
)
def test_bad_input_names_its_cause(settings, X, weights, message):
    with pytest.raises(InputError, match=message):
        KMeans(**settings).fit(X, sample_weight=weights)


def test_progress_is_silent_unless_asked_for(capsys, monkeypatch):
    monkeypatch.setattr("shoalkit.progress.LEAST_SECONDS", 0)
    KMeans(2).fit(blobs(100))
    assert capsys.readouterr() == ("", "")
    KMeans(2, verbose=True).fit(blobs(100))
    out, err = capsys.readouterr()
    assert not out
    assert "Passes over all rows: done" in err
    assert "\x1b" not in err
