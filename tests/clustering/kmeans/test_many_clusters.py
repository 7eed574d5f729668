"""The tree, rounds on shortlists, and `effort` as the dial for both."""

import dask.array as da
import numpy as np
import pytest
import sklearn.cluster
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from shoalkit import KMeans, open_cluster, report
from shoalkit.clustering.base import checkpoint, population
from shoalkit.clustering.base.checkpoint import Checkpoint
from shoalkit.clustering.kmeans import tree
from shoalkit.clustering.kmeans.shortlists import Round
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.runtime import tasks
from shoalkit.runtime.start import start_runtime
from shoalkit.workflows.demo import mixture

X = mixture(9000, 12)  # two blocks


@pytest.fixture(autouse=True)
def no_search(monkeypatch):
    """Small inputs take the path of large ones."""
    monkeypatch.setattr(population, "MAX_FULL_SEARCH_WORK", 1)


def objective(X, centers, weights=1):
    return (cdist(X, centers, "sqeuclidean").min(axis=1) * weights).sum()


def test_effort_lowers_the_objective_to_below_scikit_learns():
    quick, usual, long = (KMeans(100, effort=e, random_state=0).fit(X) for e in (0, 0.5, 5))
    peer = sklearn.cluster.KMeans(100, random_state=0).fit(X)
    assert long.inertia_ < usual.inertia_ < min(quick.inertia_, 0.99 * peer.inertia_)
    assert usual.summary()["search_cut"] and usual.summary()["converged"]
    assert not quick.search_cut_
    for model in (quick, usual):
        np.testing.assert_array_equal(model.labels_, cdist(X, model.cluster_centers_).argmin(1))
        assert model.sizes_.min() > 0


@pytest.mark.parametrize(("k", "d", "n"), [(20, 30, 4000), (150, 10, 6000), (40, 6, 60_000)])
@pytest.mark.parametrize("seed", range(3))
def test_separate_groups_are_all_found_without_a_search(k, d, n, seed):
    rows, truth = make_blobs(n, d, centers=k, cluster_std=0.3, random_state=seed)
    model = KMeans(k, random_state=seed).fit(rows.astype(np.float32))
    assert adjusted_rand_score(truth, model.labels_) == 1


def test_a_round_knows_what_it_has_saved():
    weights = np.random.default_rng(0).integers(0, 3, len(X)).astype(float)
    with start_runtime(X, weights) as runtime:
        found = Round(runtime, Frame.plain(12), X[:60].astype(float), np.random.default_rng(0))
        found.run(1e-5)
    first = objective(X, X[:60], weights)
    # Its own partition costs a little more than the one by nearest centres.
    assert 0.97 < objective(X, found.best, weights) / (first - found.saved) <= 1 + 1e-6
    assert found.saved > 0.2 * first


def test_threads_workers_and_lost_lists_change_nothing(monkeypatch):
    first = KMeans(50, random_state=0, n_jobs=1).fit(X)
    monkeypatch.setattr(tree, "BATCH_VALUES", 20_000)
    others = [KMeans(50, random_state=0, n_jobs=3).fit(X)]
    others.append(KMeans(50, random_state=0, memory_limit="400kB").fit(X))  # one block's lists
    monkeypatch.setattr(tasks, "CLUSTER_SECONDS", 0)
    with open_cluster("local", threads=2) as client:
        others.append(KMeans(50, random_state=0).fit(da.from_array(X, chunks=(2000, -1))))
        names = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert "tree-part" in names
    for other in others:
        np.testing.assert_array_equal(other.cluster_centers_, first.cluster_centers_)


@pytest.mark.parametrize("effort", [0, 1])
@pytest.mark.filterwarnings("ignore:.*rows")
def test_missing_and_weightless_rows_attract_no_centre(effort):
    rows, weights = X.copy(), np.ones(len(X))
    rows[::7, 3], rows[1::7], weights[1::7] = np.nan, 1000, 0
    model = KMeans(50, effort=effort, random_state=0).fit(rows, sample_weight=weights)
    assert np.abs(model.cluster_centers_).max() < 100
    assert (model.labels_[::7] == -1).all()


@pytest.mark.parametrize("effort", [0, 1])
@pytest.mark.filterwarnings("ignore")
def test_far_rows_do_not_take_the_centres_of_the_rest(effort):
    rows = X.copy()
    rows[:30], rows[30:33, 0] = 1e30, [1e6, 1e9, -1e12]
    plain = KMeans(96, effort=effort, random_state=0).fit(X[33:])
    assert KMeans(100, effort=effort, random_state=0).fit(rows).inertia_ < 1.03 * plain.inertia_


@pytest.mark.parametrize("effort", [0, 1])
def test_as_many_clusters_as_distinct_rows_or_more(effort):
    rows = X[:80].repeat(np.arange(1, 81), axis=0)
    assert KMeans(80, effort=effort, random_state=0).fit(X[:80]).inertia_ == 0
    assert KMeans(80, effort=effort, random_state=0).fit(rows).inertia_ == 0
    with pytest.warns(ConvergenceWarning, match="only 80 of the 100"):
        assert KMeans(100, effort=effort, random_state=0).fit(rows).converged_


@pytest.mark.parametrize(("k", "stage"), [(50, "tree"), (50, "passes"), (8, "passes")])
@pytest.mark.filterwarnings("ignore:resumed")
def test_a_fit_resumes_where_it_stopped(tmp_path, monkeypatch, k, stage):
    whole, put = KMeans(k, random_state=0).fit(X), Checkpoint.put
    assert whole.n_iter_ > 1

    def put_then_stop(self, name, **state):
        put(self, name, **state)
        if name == stage:
            raise KeyboardInterrupt

    model = KMeans(k, random_state=0, checkpoint=tmp_path / "fit")
    monkeypatch.setattr(checkpoint, "MIN_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "MAX_WRITING_SHARE", np.inf)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "put", put_then_stop)
        model.fit(X)
    monkeypatch.setattr(tree, "_grow", None)
    np.testing.assert_array_equal(model.fit(X).cluster_centers_, whole.cluster_centers_)
    np.testing.assert_array_equal(model.shifts_, whole.shifts_)


def test_a_fit_that_ends_on_max_iter_says_so():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = KMeans(8, max_iter=1, random_state=0).fit(X)
    assert model.summary()["converged"] is False


def test_a_fit_with_no_pass_is_stored_and_reported():
    model = KMeans(64, effort=0, random_state=0).fit(mixture(120_000, 64))
    assert model.n_iter_ == len(model.to_dataset()["shifts"]) == 0
    assert "still moving" not in report(model).html


@pytest.mark.parametrize("seed", range(20))
def test_parts_share_all_the_centres_within_their_sizes(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(0, 20, 8)
    errors = rng.lognormal(0, 5, 8) * (sizes > 1) * rng.integers(2, size=8)
    k = rng.integers(8, sizes.sum() + 1)
    counts = tree.shares(k, errors, sizes)
    assert counts.sum() == k
    assert ((counts <= sizes) & ((counts > 0) == (sizes > 0))).all()
