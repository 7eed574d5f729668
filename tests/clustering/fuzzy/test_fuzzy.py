import tracemalloc
import warnings

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from scipy.spatial.distance import cdist, pdist
from scipy.special import entr, softmax
from sklearn.datasets import load_wine, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from shoalkit import FuzzyCMeans, Harmony, InputError, open_cluster
from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.stored import from_dataset
from shoalkit.clustering.fuzzy import estimator as cmeans
from shoalkit.clustering.fuzzy import harmony
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.runtime import tasks

PLAIN = {"standardize": False, "feature_weights": None}


def blobs(n, d=5, k=6, spread=2.0, dtype=np.float64):
    X, y = make_blobs(n, d, centers=k, cluster_std=spread, random_state=0)
    return X.astype(dtype), y


def reference(X, centers, m):
    """Squared distances and memberships."""
    squared = cdist(X, centers, "sqeuclidean")
    return squared, softmax(np.log(squared + 1e-300) / (1 - m), axis=1)


def labelled(folder, name):
    return [np.loadtxt(folder / f"benchmarks/{name}.{part}.gz") for part in ("data", "labels0")]


def expected_failures(_):
    reason = "seeding draws rows, so repeating a row changes the draw and the clusters' numbering"
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@parametrize_with_checks(
    [FuzzyCMeans(), FuzzyCMeans(3, m=1.7, init="k-means++", feature_weights="esd")],
    expected_failed_checks=expected_failures,
)
@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("m", [1.0001, 1 + 2 / 7, 1.37, 1.5, 2, 3, 12])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-3), (np.float64, 1e-9)])
@pytest.mark.parametrize(("n", "d", "k"), [(9001, 19, 7), (70, 1, 2)])
@pytest.mark.filterwarnings("ignore:.*(coincide|are real)")
def test_a_step_and_its_measures_agree_with_numpy(m, dtype, tolerance, n, d, k):
    X, rng = blobs(n, d, dtype=dtype)[0], np.random.default_rng(0)
    weights, start = rng.random(n) * 1e50, X[:k].astype(float) + 0.5
    model = FuzzyCMeans(m=m, init=start, max_iter=1, **PLAIN).fit(X, sample_weight=weights)
    pull = reference(X, start, m)[1] ** m * weights[:, None]
    expected = pull.T @ X / pull.sum(axis=0)[:, None]
    np.testing.assert_allclose(model.cluster_centers_, expected, atol=tolerance / 10)

    squared, u = reference(X, model.cluster_centers_, m)
    np.testing.assert_allclose(model.predict_proba(X), u, atol=tolerance)
    np.testing.assert_array_equal(model.labels_, squared.argmin(axis=1))
    objective, gap = weights @ (u**m * squared).sum(axis=1), pdist(model.cluster_centers_).min()
    assert model.objective_ == pytest.approx(objective, tolerance / 100)
    assert model.score(X, sample_weight=weights) == pytest.approx(-objective, tolerance / 100)
    indices = {"partition_coefficient": u**2, "partition_entropy": entr(u)}
    for name, parts in (indices | {"xie_beni": u**2 * squared / gap**2}).items():
        value = np.average(parts.sum(axis=1), weights=weights)
        assert model.summary()["scores"][name] == pytest.approx(value, tolerance / 10, 1e-7)


def test_agrees_with_scikit_fuzzy():
    skfuzzy = pytest.importorskip("skfuzzy")
    X = blobs(3000)[0] * 1e5
    start = X[:6] + 1
    theirs, u, *_ = skfuzzy.cmeans(X.T, 6, 2, 0, 25, init=reference(X, start, 2)[1].T)
    ours = FuzzyCMeans(m=2, init=start, max_iter=25, tol=0, **PLAIN).fit(X)
    np.testing.assert_allclose(ours.cluster_centers_, theirs, rtol=0, atol=1e-5)
    np.testing.assert_allclose(ours.predict_proba(X), u.T, rtol=0, atol=1e-9)


def test_a_weight_is_a_repeated_row():
    X, counts = blobs(500)[0], np.random.default_rng(0).integers(4, size=500)
    model = FuzzyCMeans(init=X[:6], feature_weights=None)
    repeated = model.fit(X.repeat(counts, axis=0)).cluster_centers_
    np.testing.assert_allclose(model.fit(X, sample_weight=counts).cluster_centers_, repeated)


def test_rows_of_weight_zero_do_not_count():
    X = np.repeat([0.0, 4, 200], 50)[:, None]
    model = FuzzyCMeans(2, random_state=0).fit(X, sample_weight=X[:, 0] < 100)
    assert sorted(model.cluster_centers_[:, 0]) == pytest.approx([0, 4])


@pytest.mark.parametrize("m", [1.0001, 2, 30])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.filterwarnings("ignore:.*(coincide|are real)")
def test_a_row_on_a_centre_belongs_to_it_wholly(m, dtype):
    X = blobs(600, dtype=dtype)[0]
    model = FuzzyCMeans(6, m=m, random_state=0).fit(X)
    np.testing.assert_array_equal(model.predict_proba(model.cluster_centers_), np.eye(6))
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"m": 1}, "above 1.*KMeans"),
        ({"m": 0.5}, "m must be"),
        ({"m": np.nan}, "m must be"),
        ({"m": "soft"}, "m must be"),
        ({"init": "swarm"}, "'harmony'"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        FuzzyCMeans(**settings).fit(blobs(50)[0])


def test_missing_and_infinite_values():
    X = blobs(400, dtype=np.float32)[0]
    settings = {"init": X[1:7].copy(), "feature_weights": [1, 1, 1, 1, 0]}
    clean = FuzzyCMeans(**settings).fit(X[2:])
    X[0, 0] = X[1, 4] = np.nan
    with pytest.warns(UserWarning, match="2 of 400"):
        model = FuzzyCMeans(**settings).fit(X)
        shares = model.predict_proba(X)
    np.testing.assert_allclose(model.cluster_centers_, clean.cluster_centers_, atol=1e-4)
    assert np.isnan(shares[:2]).all() and np.isfinite(shares[2:]).all()
    X[9, 2] = np.inf
    with pytest.raises(InputError, match=r"row 9.*column 2 holds infinity"):
        model.predict_proba(X)


def test_float32_far_from_zero_and_with_a_huge_row():
    X, y = make_blobs(2000, centers=[[0, 0], [1, 0]], cluster_std=0.1, random_state=0)
    X = (X + 10_000).astype(np.float32)
    model = FuzzyCMeans(2, random_state=0, **PLAIN).fit(X)
    assert adjusted_rand_score(y, model.predict_proba(X).argmax(axis=1)) == 1
    X[0] = 1e30
    assert sorted(FuzzyCMeans(3, random_state=0, **PLAIN).fit(X).sizes_) == [1, 999, 1000]


def test_a_small_objective_is_not_lost_in_float32():
    X = np.tile(np.float32([-5.0005, -4.9995, 4.9995, 5.0005]), 100)[:, None]
    model = FuzzyCMeans(2, random_state=0, **PLAIN).fit(X)
    assert model.objective_ == pytest.approx(400 * 0.0005**2, rel=0.01)


@pytest.mark.parametrize("factor", [1e-3, 1e6])
def test_units_do_not_matter(factor):
    X = blobs(2000)[0]
    a, b = (FuzzyCMeans(standardize=False, random_state=0).fit(X * f) for f in (1, factor))
    assert adjusted_rand_score(a.labels_, b.labels_) == 1
    assert a.n_iter_ == b.n_iter_


def test_no_table_of_rows_by_clusters():
    X = np.random.default_rng(0).random((100_000, 2), np.float32)
    FuzzyCMeans(m=1.2, init=X[:3], max_iter=1).fit(X)
    tracemalloc.start()
    FuzzyCMeans(m=1.2, init=X[:2000], max_iter=1).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 * 2000 * 4 / 20


def test_too_few_distinct_rows():
    X = np.repeat([[0.0, 1], [3, 1], [5, 9]], 100, axis=0)
    with pytest.warns(ConvergenceWarning, match="only 3 of the 5") as caught:
        assert FuzzyCMeans(5, random_state=0).fit(X).objective_ == pytest.approx(0)
    assert len(caught) == 1
    assert FuzzyCMeans().fit(np.ones((30, 2))).n_clusters_ == 1


@pytest.mark.parametrize("k", [4, "auto"])
def test_a_rare_group_that_is_far_in_one_column_is_found(k):
    X, y = make_blobs(1_000_000, centers=[[0, 0], [8, 0], [0, 8]], random_state=0)
    X = np.c_[X, np.random.default_rng(0).normal(size=len(X))].astype(np.float32)
    X[:50, 2], y[:50] = X[:50, 2] + 1000, 3
    model = FuzzyCMeans(k, random_state=0).fit(X)
    assert model.sizes_.min() == 50 and model.n_clusters_ == 4


@pytest.mark.parametrize("draw", ["normal", "uniform"])
def test_no_structure_is_one_cluster(draw):
    X = getattr(np.random.default_rng(0), draw)(size=(2000, 4))
    model = FuzzyCMeans(random_state=0).fit(X)
    assert model.n_clusters_ == 1
    assert model.scores_["xie_beni"] is None and (model.predict_proba(X) == 1).all()


def test_many_columns_keep_their_centres_apart():
    X, y = blobs(3000, 100, 25, spread=1.0)
    model = FuzzyCMeans(25, random_state=0).fit(X)
    assert adjusted_rand_score(y, model.labels_) == 1
    assert pdist(model.cluster_centers_).min() > 10


@pytest.mark.parametrize("init", ["harmony", "random", "array"])
def test_automatic_m_is_lowered_until_centres_part(init):
    # One long column makes d count as 1, while each group is round in 12 columns.
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 12))
    X[:2000, 0] += 100
    init = X[[0, 1, -1, -2]] if init == "array" else init
    model = FuzzyCMeans(4, init=init, tol=1e-9, random_state=0, **PLAIN).fit(X)
    assert model.m_ < 1.3
    assert pdist(model.cluster_centers_).min() > 0.45


def test_a_collapse_is_reported_with_a_value_that_works():
    X = np.random.default_rng(0).normal(size=(2000, 20))
    with pytest.warns(ConvergenceWarning, match="m=2, 4 of the 4 centres coincide") as caught:
        FuzzyCMeans(4, m=2, random_state=0).fit(X)
    m = float(str(caught[0].message).split("try m=")[1].split(",")[0])
    with warnings.catch_warnings(action="error"):
        assert pdist(FuzzyCMeans(4, m=m, random_state=0).fit(X).cluster_centers_).min() > 0.45


@pytest.mark.parametrize("k", [2, 8])
def test_higgs_centres_are_distinct(shared_data, k):
    X = np.loadtxt(shared_data / "physics/higgs_sample.csv.gz", delimiter=",")[:, 1:]
    model = FuzzyCMeans(k, random_state=0).fit(X)
    assert pdist(model.cluster_centers_ / X.std(axis=0)).min() > 1


@pytest.mark.parametrize("name", ["s1", "s4", "unbalance", "d31", "dim032"])
def test_defaults_find_the_true_k(shared_data, name):
    X, y = labelled(shared_data, name)
    assert FuzzyCMeans(random_state=0).fit(X).n_clusters_ == len(set(y))


def test_the_search_beats_ten_plain_starts():
    X = make_blobs(3000, centers=40, cluster_std=0.3, center_box=(-20, 20), random_state=1)[0]
    plain = min(
        FuzzyCMeans(40, init="k-means++", random_state=s).fit(X).objective_ for s in range(10)
    )
    for seed in range(5):
        model = FuzzyCMeans(40, random_state=seed).fit(X)
        assert model.objective_ <= plain * (1 + 1e-4)
        assert (np.diff(model.search_history_) <= 0).all()


def test_the_published_form():
    X, y = make_blobs(600, centers=[[0, 0], [9, 0], [0, 9], [9, 9]], random_state=0)
    published = Harmony.published()
    assert (published.size, published.hmcr, published.par, published.bw) == (20, 0.9, 0.25, 0.2)
    settings = {"m": 2, "feature_weights": "esd", "k_range": (2, 6), "random_state": 0}
    model = FuzzyCMeans(init=published, **settings).fit(X)
    assert adjusted_rand_score(y, model.labels_) == 1
    assert min(model.k_scores_, key=lambda row: row["xie_beni"])["k"] == 4
    assert model.search_history_[-1] == pytest.approx(model.scores_["xie_beni"], abs=0.1)


def test_values_are_remembered_shifted_and_redrawn_at_the_set_rates():
    rng = np.random.default_rng(0)
    rows = np.repeat([[-100.0], [100.0]], 50, axis=1)
    sample = Sample.of(rows, np.ones(2), Frame.plain(50))
    memory = np.full((2, 400, 50), 500.0) * [[[1]], [[2]]]
    new = harmony.by_values(Harmony.published(), memory, sample, rng)
    shifts = np.abs(new[new > 100] - new[new > 100].round(-2))
    assert np.mean(new > 100) == pytest.approx(0.9, abs=0.01)
    assert np.mean(new > 750) == pytest.approx(0.45, abs=0.02)
    assert np.mean(shifts > 0) == pytest.approx(0.25, abs=0.01)
    assert shifts.max() == pytest.approx(0.2 * 100, rel=0.01)


def test_an_alike_memory_boosts_the_pitch():
    assert Harmony().for_memory(np.array([1.0, 2.0])) == Harmony()
    assert Harmony().for_memory(np.array([1.0, 1.001])) == Harmony(par=0.5, bw=0.4)


def test_memberships_are_lazy_and_in_kind():
    X = blobs(600)[0]
    cube = xr.DataArray(X.reshape(20, 30, 5), {"lat": np.arange(20.0)}, ["lat", "lon", "feature"])
    model = FuzzyCMeans(6, random_state=0).fit(X)
    shares = model.predict_proba(cube.chunk(lat=7, feature=2))
    assert shares.chunks and shares.dims == ("lat", "lon", "cluster")
    np.testing.assert_array_equal(shares.values.reshape(600, 6), model.predict_proba(X))


@pytest.mark.parametrize("init", ["harmony", Harmony.published()])
def test_a_stored_model_is_whole(init):
    X = load_wine(as_frame=True).data
    model = FuzzyCMeans(3, init=init, feature_weights={"ash": 0}, random_state=0).fit(X)
    again = from_dataset(model.to_dataset())
    np.testing.assert_array_equal(again.predict_proba(X), model.predict_proba(X))
    assert again.summary() == model.summary()


def test_threads_and_workers_give_identical_results(monkeypatch):
    X = blobs(150_000, dtype=np.float32)[0]
    one, two = (FuzzyCMeans(9, random_state=0, n_jobs=n).fit(X) for n in (1, 2))
    monkeypatch.setattr(tasks, "CLUSTER_SECONDS", 0)
    with open_cluster("local", threads=2) as client:
        workers = FuzzyCMeans(9, random_state=0).fit(da.from_array(X, (40_000, 3)))
        names = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert "harmony-improvise" in names
    for other in (two, workers):
        np.testing.assert_array_equal(other.cluster_centers_, one.cluster_centers_)
        assert other.objective_ == one.objective_


@pytest.mark.parametrize("target", ["harmony._improvise", "cmeans.coinciding"])
def test_an_interrupted_fit_resumes_to_the_same_result(tmp_path, monkeypatch, target):
    def interrupt(*_):
        raise KeyboardInterrupt

    X, (module, name) = blobs(3000)[0], target.split(".")
    whole = FuzzyCMeans(9, random_state=0).fit(X)
    model = FuzzyCMeans(9, random_state=0, n_jobs=1, checkpoint=tmp_path / "run.npz")
    monkeypatch.setattr("shoalkit.clustering.base.checkpoint.MIN_SECONDS", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr({"harmony": harmony, "cmeans": cmeans}[module], name, interrupt)
        model.fit(X)
    monkeypatch.setattr(harmony, "_first", interrupt)  # the search must not start again
    np.testing.assert_array_equal(model.fit(X).cluster_centers_, whole.cluster_centers_)


@pytest.mark.parametrize("m", ["auto", 1.5])
def test_a_search_that_would_be_too_costly_is_left_out(m, monkeypatch):
    X, classes = make_blobs(3000, 6, centers=20, cluster_std=0.3, random_state=0)
    searched = FuzzyCMeans(20, m=m, random_state=0).fit(X)
    monkeypatch.setattr("shoalkit.clustering.base.population.MAX_FULL_SEARCH_WORK", 1000)
    model = FuzzyCMeans(20, m=m, random_state=0).fit(X)
    assert hasattr(searched, "search_history_") and not hasattr(model, "search_history_")
    assert model.summary()["search_cut"] and not searched.summary()["search_cut"]
    assert adjusted_rand_score(classes, model.labels_) == 1
    assert model.objective_ == pytest.approx(searched.objective_, rel=1e-4)
