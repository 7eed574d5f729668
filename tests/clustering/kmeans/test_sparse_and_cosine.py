"""Sparse rows and the cosine metric, against scikit-learn and a few lines of NumPy."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.cluster
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.preprocessing import normalize

from benchmarks.sparse import documents
from shoalkit import FuzzyCMeans, InputError, KMeans, SeriesClusterer, open_cluster
from shoalkit.clustering.base.stored import from_dataset

X, TOPICS = documents(900, 400, 5, words=40)
DENSE = X.toarray()


@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_matrix, sp.coo_array])
def test_given_centres_give_scikit_learn_s(form):
    weights, start = np.arange(900) % 3, DENSE[:5].astype(float)
    ours = KMeans(5, init=start, tol=0).fit(form(X.astype(float)), sample_weight=weights)
    theirs = sklearn.cluster.KMeans(5, init=start, tol=0).fit(DENSE.astype(float), None, weights)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    np.testing.assert_allclose(ours.transform(form(X)), theirs.transform(DENSE.astype(float)), 1e-5)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_topics_are_found_alike_in_any_chunks(metric):
    model = KMeans(5, metric=metric, random_state=0).fit(X)
    assert ari(model.labels_, TOPICS) > 0.95
    lazy = KMeans(5, metric=metric, random_state=0).fit(da.from_array(X, (170, -1), asarray=False))
    np.testing.assert_array_equal(lazy.cluster_centers_, model.cluster_centers_)
    loaded = from_dataset(model.to_dataset())
    for labels in (lazy.labels_.compute(), loaded.predict(X), loaded.predict(DENSE)):
        np.testing.assert_array_equal(labels, model.labels_)
    np.testing.assert_array_equal(model.exemplars_, model.transform(X).argmin(axis=0))


def test_sparse_rows_on_workers_give_the_result_of_threads():
    rows = documents(20_000, 300, 4, words=20)[0]
    expected = KMeans(4, random_state=0).fit(rows)
    with open_cluster("local", threads=2):
        found = KMeans(4, random_state=0).fit(da.from_array(rows, (3000, -1), asarray=False))
        np.testing.assert_array_equal(found.labels_.compute(), expected.labels_)
    np.testing.assert_array_equal(found.cluster_centers_, expected.cluster_centers_)


def test_narrow_sparse_rows_give_the_dense_result():
    narrow, dense = (KMeans(5, random_state=0).fit(rows[:, :100]) for rows in (X, DENSE))
    np.testing.assert_array_equal(narrow.cluster_centers_, dense.cluster_centers_)


def test_duplicate_entries_are_summed_and_the_input_is_left_alone():
    halves = sp.csr_array((X.data.repeat(2) / 2, X.indices.repeat(2), X.indptr * 2), X.shape)
    inertias = [KMeans(5, init=DENSE[:5]).fit(rows).inertia_ for rows in (halves, X)]
    assert inertias[0] == pytest.approx(inertias[1]) and halves.nnz == 2 * X.nnz


def test_stored_nan_and_infinity():
    rows = X.copy()
    rows.data[rows.indptr[7]] = np.nan
    with pytest.warns(UserWarning, match="1 of 900"):
        assert np.flatnonzero(KMeans(5).fit_predict(rows) < 0).tolist() == [7]
    rows.data[rows.indptr[7]] = np.inf
    with pytest.raises(
        InputError, match=f"row 7 .*column {rows.indices[rows.indptr[7]]} holds inf"
    ):
        KMeans(5).fit(rows)


def test_sparse_components_match_scikit_learn_and_open_other_methods():
    model = FuzzyCMeans(5, pca=4, standardize=False, random_state=0).fit(X)
    np.testing.assert_allclose(
        model.components_, PCA(4, svd_solver="full").fit(DENSE).components_, atol=2e-3
    )
    for other in (FuzzyCMeans(5), SeriesClusterer(5)):
        with pytest.raises(InputError, match="KMeans can"):
            other.fit(X)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_cosine_is_spherical_k_means(form):
    rows = DENSE * np.random.default_rng(0).lognormal(0, 3, (900, 1))
    rows[3] = 0
    unit = normalize(np.delete(rows, 3, axis=0))
    centers = unit[:5]
    for _ in range(4):
        labels = (unit @ centers.T).argmax(axis=1)
        centers = normalize([unit[labels == j].sum(axis=0) for j in range(5)])
    with pytest.warns(UserWarning, match="1 of 900"):
        model = KMeans(5, metric="cosine", init=unit[:5] * 7, max_iter=4, tol=0).fit(form(rows))
        np.testing.assert_array_equal(model.predict(form(rows)), model.labels_)
    np.testing.assert_allclose(model.cluster_centers_, centers, atol=1e-12)
    np.testing.assert_array_equal(
        model.labels_, np.insert((unit @ centers.T).argmax(axis=1), 3, -1)
    )
    assert model.inertia_ == pytest.approx((2 - 2 * (unit @ centers.T).max(axis=1)).sum())


@pytest.mark.parametrize("settings", [{}, {"pca": 6}, {"trim": 0.02}])
def test_cosine_ignores_each_row_s_length(settings):
    lengths = 2.0 ** np.random.default_rng(0).integers(-20, 20, (900, 1))
    model = KMeans(5, metric="cosine", random_state=0, **settings)
    expected = model.fit(DENSE.astype(float)).labels_
    np.testing.assert_array_equal(model.fit(DENSE * lengths).labels_, expected)
    np.testing.assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)


def test_cosine_centres_are_drawn_among_their_rows():
    rows = np.random.default_rng(0).normal(3 * np.eye(3, 40).repeat(300, axis=0))
    result = KMeans(3, metric="cosine", random_state=0).fit(rows).to_dataset()
    means = result["projection"].groupby(result["projection_labels"]).mean()
    np.testing.assert_allclose(result["projection_centers"], means, atol=0.03)
