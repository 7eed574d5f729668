import dask.array as da
import numpy as np
import pytest
from distributed import Client
from scipy.sparse import csr_array
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from shoalkit import FuzzyCMeans, GaussianMixture, InputError, KMeans, SeriesClusterer, stability
from shoalkit.clustering.selection.overlap import overlap
from shoalkit.runtime import tasks

BLOBS = make_blobs(600, centers=20 * np.eye(3), random_state=0)[0]


def test_overlap_against_sets_and_scikit_learn():
    rng = np.random.default_rng(0)
    ours = rng.integers(3, size=5000)
    theirs, counts = np.where(rng.random(5000) < 0.3, 3, ours), rng.integers(1, 4, 5000)
    ari, jaccard = overlap(ours, theirs, counts, 4)
    a, b = ours.repeat(counts), theirs.repeat(counts)
    assert ari == pytest.approx(adjusted_rand_score(a, b), abs=1e-3)
    shares = [
        [sum((a == i) & (b == j)) / sum((a == i) | (b == j)) for j in range(4)] for i in range(3)
    ]
    np.testing.assert_allclose(jaccard, [*np.max(shares, axis=1), np.nan])


@pytest.mark.parametrize(
    "model",
    [
        KMeans(3),
        KMeans("auto"),
        KMeans(3, pca=2, standardize=True),
        KMeans(3, metric="cosine"),
        KMeans(3, trim=0.02),
        KMeans(3, init=20 * np.eye(3)),
        FuzzyCMeans(3),
        GaussianMixture(3),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:1 of 601 rows")
def test_separate_groups_come_back(model):
    X = np.vstack([BLOBS, [[np.nan, 0, 0]]])
    found = stability(model.set_params(random_state=0).fit(X), X, n_resamples=3)
    assert found["ari"] == pytest.approx(1)
    np.testing.assert_allclose(found["jaccard"], np.ones(3))


def test_only_the_pieces_of_a_round_cloud_are_unstable():
    X = make_blobs([1500, 200], centers=[[0] * 6, [30] * 6], random_state=0)[0]
    model = KMeans(4, random_state=0).fit(X)
    jaccard = stability(model, X, n_resamples=5)["jaccard"].values
    assert jaccard[model.labels_[np.argmax(X[:, 0])]] == 1
    assert np.sort(jaccard)[2] < 0.75


def test_a_coreset_keeps_a_small_group_and_futures_change_nothing(monkeypatch):
    X = make_blobs([60_000, 30], centers=[[0, 0], [500, 0]], random_state=0)[0]
    model = KMeans(3, random_state=0).fit(X)
    here = stability(model, X, n_resamples=3)
    assert here.attrs["n_rows"] < 20_000
    assert here["jaccard"][model.sizes_.argmin()] == 1
    monkeypatch.setattr(tasks, "CLUSTER_SECONDS", 0)
    with Client(processes=False, n_workers=1, dashboard_address="127.0.0.1:0") as client:
        there = stability(model, da.from_array(X, chunks=(20_000, 2)), n_resamples=3)
        assert any("stability" in name for name in client.cluster.scheduler.task_prefixes)
    assert there.equals(here)


def test_as_many_clusters_as_rows():
    X = np.arange(4.0)[:, None]
    assert stability(KMeans(4, random_state=0).fit(X), X, n_resamples=3)["ari"] == 1


def test_refusals():
    with pytest.raises(InputError, match="needs k-means"):
        stability(SeriesClusterer(), BLOBS)
    with pytest.raises(InputError, match="needs pca"):
        stability(KMeans(3), csr_array(BLOBS))


def test_equally_good_finalists_that_disagree_are_reported():
    noise = np.random.default_rng(0).normal(size=(3000, 10))
    found = KMeans(6, random_state=0).fit(noise).summary()["rival"]
    assert found["ari"] < 0.8
    assert 0 < found["excess"] <= 0.005
    assert "rival" not in KMeans(3, random_state=0).fit(BLOBS).summary()
