"""Gaussian mixtures against scikit-learn's."""

import dask.array as da
import numpy as np
import pytest
import sklearn.mixture
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.utils.estimator_checks import parametrize_with_checks

from shoalkit import GaussianMixture, InputError, load, open_cluster
from shoalkit.cli.commands import app
from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.mixture.ascent import ascend
from shoalkit.clustering.mixture.search import Problem


def ellipsoids(n, d, k=3, seed=0):
    rng = np.random.default_rng(seed)
    truth, shapes = rng.integers(k, size=n), rng.normal(size=(k, d, d)) / d**0.5
    noise = np.einsum("ij,ijk->ik", rng.normal(size=(n, d)), shapes[truth])
    return rng.normal(0, 2, (k, d))[truth] + noise + 0.2 * rng.normal(size=(n, d)), truth


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("d", [1, 5, 12])
@pytest.mark.parametrize("shape", ["full", "diag"])
def test_the_same_start_gives_scikit_learn_s_mixture(shape, d, dtype):
    X = (ellipsoids(700, d)[0] + 100).astype(dtype)
    wide, unit = (
        X.astype(float),
        np.tile(np.eye(d), (3, 1, 1)) if shape == "full" else np.ones((3, d)),
    )
    start = {"weights_init": [0.2, 0.3, 0.5], "means_init": wide[:3], "precisions_init": unit / 4}
    settings = {"covariance_type": shape, "reg_covar": 1e-6, "max_iter": 8, **start}
    ours = GaussianMixture(3, **settings).fit(X)
    theirs = sklearn.mixture.GaussianMixture(3, **settings).fit(wide)
    assert ours.n_iter_ == theirs.n_iter_
    for name in ("weights_", "means_", "covariances_", "lower_bound_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-4)
    np.testing.assert_allclose(ours.precisions_, theirs.precisions_, rtol=1e-3, atol=1e-3)
    for method in ("predict_proba", "score_samples", "score", "bic", "aic"):
        np.testing.assert_allclose(
            getattr(ours, method)(X), getattr(theirs, method)(wide), 1e-4, 1e-3
        )


def test_weights_count_as_repeated_rows():
    X, weights = ellipsoids(300, 3)[0], np.arange(300) % 4
    model = GaussianMixture(3, means_init=X[:3], reg_covar=1e-6)
    expected = model.fit(X.repeat(weights, axis=0)).covariances_
    np.testing.assert_allclose(model.fit(X, sample_weight=weights * 1e9).covariances_, expected)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_iris_in_any_unit(unit):
    X, truth = load_iris(return_X_y=True)
    assert ari(GaussianMixture(3, random_state=1).fit_predict(X * unit), truth) > 0.9


def test_uneven_columns_are_not_said_to_be_standardised():
    X = load_iris(as_frame=True).data * [1, 1, 1, 1000]
    assert not GaussianMixture(3, standardize="auto").fit(X).summary()["standardized"]


def test_k_is_chosen_by_bic():
    X, _ = ellipsoids(1200, 3, k=4, seed=2)
    model = GaussianMixture(random_state=0).fit(X)
    peer = sklearn.mixture.GaussianMixture(4, n_init=3, random_state=0).fit(X)
    assert model.n_clusters_ == 4 and model.score(X) > peer.score(X) - 1e-3
    assert GaussianMixture(random_state=0).fit(ellipsoids(500, 3, k=1)[0]).n_clusters_ == 1


def test_a_component_on_one_rounded_value_does_not_raise_k():
    # 29 of the flowers have a petal width of exactly 0.2, which this seed's search comes upon.
    assert GaussianMixture(random_state=2).fit(load_iris().data).n_clusters_ == 2


def test_a_column_of_codes_does_not_draw_the_components_from_the_groups():
    X, truth = ellipsoids(400, 3, seed=2)
    codes = np.random.default_rng(0).integers(3, size=400)
    assert ari(GaussianMixture(3, random_state=0).fit_predict(np.c_[X, codes]), truth) > 0.9


@pytest.mark.parametrize("full", [True, False])
def test_momentum_reaches_the_likelihood_of_plain_steps_in_half_as_many(full):
    X = np.random.default_rng(0).lognormal(0, 0.4, (2000, 3))
    problem = Problem(Sample(X, np.ones(2000)), np.full(3, 1e-6), full, 0, 1.0, True)
    plain = start = problem.from_labels(np.arange(2000) % 3, X[:3])
    for _ in range(60):
        plain = problem.step(plain)
    assert ascend(problem.step, start, 30, 0).log_likelihood >= plain.log_likelihood


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_collapsing_components_and_far_or_missing_rows_are_survived(dtype):
    X = ellipsoids(200, 4)[0].astype(dtype)
    X[:, 1], X[:, 2], X[:60], X[61, 0], X[62, 3] = 7, X[:, 0] * 3, X[0].round(), 1e30, np.nan
    with pytest.warns(UserWarning, match="1 of 200"):
        model = GaussianMixture(5, random_state=0).fit(X)
    assert np.flatnonzero(model.labels_ < 0).tolist() == [62]
    assert np.isfinite(model.log_likelihood_) and np.isfinite(model.precisions_).all()


def test_a_seed_gives_one_result_on_threads_and_workers(tmp_path):
    X = ellipsoids(40_000, 4)[0]
    expected = GaussianMixture(3, random_state=0, n_jobs=1).fit(X)
    with open_cluster("local", threads=2):
        model = GaussianMixture(3, random_state=0, checkpoint=tmp_path / "saved")
        found = model.fit(da.from_array(X, (7000, 2)))
        np.testing.assert_array_equal(found.labels_.compute(), expected.labels_)
    np.testing.assert_array_equal(found.covariances_, expected.covariances_)
    with pytest.warns(UserWarning, match="resumed"):
        np.testing.assert_array_equal(model.fit(X).covariances_, expected.covariances_)


def test_distances_are_mahalanobis_s():
    model = GaussianMixture(3, random_state=0).fit(X := ellipsoids(200, 3)[0])
    gaps = X - model.means_[model.labels_]
    squares = np.einsum("ij,ijk,ik->i", gaps, model.precisions_[model.labels_], gaps)
    np.testing.assert_allclose(model.distances(X)[0] ** 2, squares)


def test_drawn_rows_follow_the_mixture():
    X = ellipsoids(2000, 3)[0]
    rows, _ = GaussianMixture(3, random_state=0).fit(X).sample(50_000)
    np.testing.assert_allclose(np.cov(rows.T), np.cov(X.T), atol=0.1)


@pytest.mark.parametrize(
    "options", ["--covariance-type diag --memberships --distances", "--pca 3 --report r.html"]
)
def test_the_command_stores_a_model_that_predicts(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X := ellipsoids(300, 4)[0])
    summary = app(f"mixture x.npy -k 3 -o r.zarr {options}".split(), standalone_mode=False)
    model = load("r.zarr")
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    assert summary["kind"] == "mixture" and summary["bic"] == pytest.approx(model.bic(X))


def test_bad_starts_are_named():
    with pytest.raises(InputError, match="precisions_init must be positive definite"):
        GaussianMixture(1, means_init=[[0]], precisions_init=[[[-1]]]).fit([[0], [1]])


# Seeding draws rows, so that repeating one changes the draw; from given means it does not.
@parametrize_with_checks(
    [GaussianMixture(3, effort=0, random_state=0)],
    expected_failed_checks=lambda _: {"check_sample_weight_equivalence_on_dense_data": "seeding"},
)
def test_scikit_learn_s_checks(estimator, check):
    check(estimator)
