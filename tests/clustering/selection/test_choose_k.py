import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from shoalkit import KMeans

TRUE_K = {"s1": 15, "s2": 15, "s4": 15, "a1": 20, "a3": 50, "unbalance": 8, "d31": 31, "dim032": 16}


def unequal_groups(seed):
    rng = np.random.default_rng(seed)
    k, d = rng.integers(2, 12), rng.choice([2, 3, 8, 40])
    spreads, centers = rng.uniform(0.3, 2, k), []
    while len(centers) < k:
        center = rng.uniform(0, 25 * k ** (1 / d), d)
        if all(np.linalg.norm(center - other) > 14 for other in centers):
            centers.append(center)
    sizes = np.exp(rng.uniform(np.log(40), np.log(2000), k)).astype(int)
    return make_blobs(sizes, centers=centers, cluster_std=spreads, random_state=seed)


@pytest.mark.parametrize("seed", range(12))
def test_groups_of_unequal_size_and_spread(seed):
    X, truth = unequal_groups(seed)
    model = KMeans("auto", random_state=0).fit(X)
    assert model.n_clusters_ == truth.max() + 1
    assert adjusted_rand_score(truth, model.labels_) > 0.99
    assert not model.k_at_edge_


@pytest.mark.parametrize("name", TRUE_K)
def test_public_benchmarks(shared_data, name):
    X = np.loadtxt(shared_data / "benchmarks" / f"{name}.data.gz")
    assert KMeans("auto", random_state=0).fit(X).n_clusters_ == TRUE_K[name]


@pytest.mark.parametrize("shape", [(60, 2), (3000, 1), (3000, 2), (2000, 20)])
@pytest.mark.parametrize("draw", ["standard_normal", "random"])
def test_no_structure_is_one_cluster(draw, shape):
    X = getattr(np.random.default_rng(0), draw)(shape)
    assert KMeans("auto", random_state=0).fit(X).n_clusters_ == 1


def test_a_skewed_blob_is_one_cluster():
    X = np.random.default_rng(0).standard_exponential((3000, 3))
    assert KMeans("auto", random_state=0).fit(X).n_clusters_ == 1


@pytest.mark.parametrize(
    ("X", "k"),
    [
        (np.ones((1, 3)), 1),
        (np.ones((40, 3)), 1),
        (np.eye(3).repeat(50, axis=0), 3),
        (np.vstack([np.random.default_rng(0).normal(size=(63, 6)), np.full(6, 12)]), 2),
    ],
)
def test_repeated_rows_and_a_lone_one(X, k):
    assert KMeans("auto", random_state=0).fit(X).n_clusters_ == k


@pytest.mark.parametrize(
    ("k_range", "k", "edge"), [((2, 4), 4, True), ((9, 12), 9, True), ((2, 9), 6, False)]
)
def test_a_range_is_kept_and_its_edge_is_flagged(k_range, k, edge):
    X = make_blobs(3000, 10, centers=6, random_state=0)[0]
    model = KMeans("auto", k_range=k_range, random_state=0).fit(X)
    assert (model.n_clusters_, model.k_at_edge_) == (k, edge)
    assert [row["k"] for row in model.k_scores_] == list(range(k_range[0], k_range[1] + 1))


def test_the_search_ends_soon_after_a_clear_peak():
    X = make_blobs(200_000, 4, centers=5, cluster_std=0.5, random_state=0)[0]
    model = KMeans("auto", random_state=0).fit(X)
    table = {row["k"]: row for row in model.k_scores_}
    assert model.n_clusters_ == 5
    assert max(table) < 30
    assert table[5]["objective"] == pytest.approx(model.inertia_, rel=0.02)


def test_wide_rows_are_searched_in_their_leading_components():
    X, truth = make_blobs(60, 6000, centers=3, cluster_std=10, random_state=0)
    model = KMeans("auto", random_state=0).fit(X)
    assert adjusted_rand_score(truth, model.labels_) == 1
