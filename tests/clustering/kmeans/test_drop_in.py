"""Scripts written for scikit-learn and dask-ml, streams of batches, and lists of arrays."""

import pickle

import dask.array as da
import numpy as np
import pytest
import sklearn.cluster
from sklearn.datasets import make_blobs

from shoalkit import InputError, KMeans, MiniBatchKMeans
from shoalkit.clustering.base.stored import from_dataset
from shoalkit.workflows.demo import mixture

X, _ = make_blobs(1500, 4, centers=12, cluster_std=2, random_state=0)


@pytest.mark.parametrize("peer", [sklearn.cluster.KMeans, sklearn.cluster.MiniBatchKMeans])
def test_every_setting_of_scikit_learn_is_taken(peer):
    theirs = peer(12, random_state=0, n_init=2)
    ours = KMeans(**theirs.get_params()).fit(X)
    assert ours.inertia_ <= 1.1 * theirs.fit(X).inertia_


def test_a_dask_ml_script_runs():
    settings = {"oversampling_factor": 2, "init_max_iter": 3, "algorithm": "full", "n_jobs": 1}
    model = KMeans(12, init="k-means||", random_state=0, **settings).fit(da.from_array(X, 500))
    assert model.labels_.compute().tolist() == KMeans(12, random_state=0).fit_predict(X).tolist()


def test_restarts_differ_and_the_best_is_kept():
    starts = []

    def first_rows(rows, n_clusters, random_state):
        starts.append(rows[random_state.choice(len(rows), n_clusters, replace=False)])
        return starts[-1]

    model = KMeans(12, init=first_rows, n_init=5, random_state=0).fit(X)
    costs = [sklearn.cluster.KMeans(12, init=start).fit(X).inertia_ for start in starts]
    assert len(set(costs)) == 5 and model.inertia_ == pytest.approx(min(costs))
    np.testing.assert_array_equal(model.seed_centers_, starts[np.argmin(costs)])
    one, ten = (KMeans(12, init="random", n_init=n, random_state=0).fit(X) for n in (1, 10))
    assert ten.inertia_ < one.inertia_


def test_restarts_resume_from_their_checkpoint(tmp_path):
    model = KMeans(12, init="random", n_init=3, random_state=0, checkpoint=tmp_path / "saved")
    first = model.fit(X).cluster_centers_
    with pytest.warns(UserWarning, match="resumed"):
        np.testing.assert_array_equal(model.fit(X).cluster_centers_, first)


@pytest.mark.parametrize(("k", "begin"), [(5, "fit"), (24, "partial_fit")])
def test_a_stream_sorted_by_cluster_ends_near_one_fit(k, begin):
    rows = mixture(90_000, 10, seed=3)
    whole = KMeans(k, random_state=0).fit(rows)
    model = MiniBatchKMeans(k, random_state=0)
    first, *later = np.array_split(rows[np.argsort(whole.labels_, kind="stable")], 6)
    getattr(model, begin)(first)
    for batch in later:
        model.partial_fit(batch)
    assert -model.score(rows) < 1.01 * whole.inertia_
    assert model.sizes_.sum() == model.n_samples_ == len(rows)
    assert model.to_dataset().sizes["coreset_row"] < 37_000


@pytest.mark.parametrize("settings", [{}, {"pca": 3}, {"feature_weights": [1, 1, 1, 0]}])
def test_clusters_keep_their_numbers_through_a_stored_result(settings):
    rows, truth = make_blobs(9000, 4, centers=5, cluster_std=0.3, random_state=2)
    model = KMeans(5, random_state=0, **settings).fit(rows[:6000])
    before = model.predict(rows)
    for fitted in (from_dataset(model.to_dataset()), pickle.loads(pickle.dumps(model))):
        fitted.partial_fit(rows[6000:][truth[6000:] == 1] + 0.1)
        np.testing.assert_array_equal(fitted.predict(rows), before)
        moved = np.abs(fitted.cluster_centers_ - model.cluster_centers_).max(axis=1)
        assert 0.01 < moved.max() < 0.1 and np.sort(moved)[-2] < 1e-6


def test_trajectories_are_fitted_whole():
    parts, whole = np.split(X, [100, 900]), KMeans(3, random_state=0).fit(X)
    model = KMeans(3, random_state=0).fit(parts)
    for labels in (model.labels_, model.predict(parts)):
        assert [len(part) for part in labels] == [100, 800, 600]
        np.testing.assert_array_equal(np.concatenate(labels), whole.labels_)
    with pytest.raises(InputError, match="array 1 of the list: it has 3 features"):
        model.fit([X, X[:, :3]])
    with pytest.raises(InputError, match=r"array 1, row 0 \(from 0\), column 0 holds infinity"):
        model.fit([X, X * np.inf])
