import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_wine, make_blobs
from sklearn.metrics import adjusted_rand_score

from shoalkit import KMeans
from shoalkit.results.reliability import about_k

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


@pytest.mark.parametrize("shape", [(300, 2), (3000, 3), (2000, 10)])
@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, shape: rng.standard_exponential(shape),
        lambda rng, shape: rng.lognormal(size=shape),
        lambda rng, shape: rng.standard_t(3, shape),
        lambda rng, shape: rng.integers(1, 6, shape),
        lambda rng, shape: rng.normal(size=shape).cumsum(axis=1),
    ],
)
def test_skewed_discrete_or_correlated_noise_is_one_cluster(draw, shape):
    X = draw(np.random.default_rng(0), shape)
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
    tried = [row["k"] for row in model.k_scores_]
    assert (tried[0], tried[-1]) == k_range and k in tried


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


def four_blobs():
    return make_blobs(2000, centers=10 * np.eye(4, 3), random_state=0)


@pytest.mark.parametrize(
    "draw", [lambda rng: rng.lognormal(0, 2, 2000), lambda rng: rng.zipf(1.5, 2000)]
)
def test_weights_unrelated_to_position_do_not_matter(draw):
    X, truth = four_blobs()
    model = KMeans("auto", random_state=0).fit(X, sample_weight=draw(np.random.default_rng(0)))
    assert model.n_clusters_ == 4
    assert adjusted_rand_score(truth, model.labels_) > 0.99


@pytest.mark.parametrize("far", [[1e2], [1e9], [1e20], [1e9, -1e9, 1e20]])
def test_extreme_rows_leave_the_groups_apart(far):
    X, truth = four_blobs()
    model = KMeans("auto", random_state=0).fit(np.vstack([X, np.outer(far, np.ones(3))]))
    assert model.n_clusters_ == 4 + len(far)
    assert adjusted_rand_score(truth, model.labels_[:2000]) == 1


def test_one_column_makes_groups_by_its_modes_but_not_by_its_codes():
    rng = np.random.default_rng(0)
    noise, codes = rng.normal(size=(2000, 3)), rng.choice([0, 4, 8], 2000, p=[0.5, 0.05, 0.45])
    coded = KMeans("auto", random_state=0).fit(np.c_[noise, codes])
    assert (coded.n_clusters_, coded.k_evidence_["few_valued"]) == (1, 1)
    modes = np.rint(3 * rng.normal(6 * (codes > 0))) / 3
    assert KMeans("auto", random_state=0).fit(np.c_[noise, modes]).n_clusters_ == 2


def test_the_b_tags_of_the_higgs_sample_make_no_groups(shared_data):
    X = np.loadtxt(shared_data / "physics" / "higgs_sample.csv.gz", delimiter=",")[:, 1:]
    assert [KMeans("auto", random_state=seed).fit(X).n_clusters_ for seed in (1, 3)] == [1, 1]


def test_a_code_that_names_real_groups_leaves_them_apart():
    X, truth = make_blobs(600, centers=[[0, 0], [8, 0], [0, 8]], random_state=0)
    assert KMeans("auto", random_state=0).fit(np.c_[X, 10 * truth]).n_clusters_ == 3


def test_many_groups_in_many_columns_are_not_split():
    X = make_blobs(20_000, 20, centers=50, center_box=(-50, 50), random_state=0)[0]
    assert KMeans("auto", random_state=0).fit(X).n_clusters_ == 50


def test_a_grid_of_groups():
    X = make_blobs(1600, centers=6 * np.mgrid[:4, :4].reshape(2, -1).T, random_state=0)[0]
    assert KMeans("auto", random_state=0).fit(X).n_clusters_ == 16


def test_the_evidence_shows_what_decided():
    evidence = KMeans("auto", random_state=0).fit(four_blobs()[0]).summary()["k_evidence"]
    kept, refused = evidence["boundaries"]
    assert (kept["groups"], refused["groups"], evidence["runner_up"]) == (4, 5, 5)
    assert kept["separation"] > kept["needed"]
    assert refused["separation"] < refused["needed"]


def test_a_cloud_that_a_range_divides_is_called_one():
    X = np.random.default_rng(0).lognormal(size=(2000, 3))
    model = KMeans("auto", k_range=(3, 8), random_state=0).fit(X)
    assert model.n_clusters_ == 3
    assert "one continuous cloud" in next(about_k(model.k_evidence_, 3))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("load", "k"), [(load_breast_cancer, 2), (load_wine, 3)])
@pytest.mark.filterwarnings("ignore:column")
def test_groups_that_units_and_skew_hide_are_found(load, k, seed):
    model = KMeans("auto", random_state=seed).fit(load().data)
    assert model.n_clusters_ == k
    assert "skew removed" in next(about_k(model.k_evidence_, k))


def test_a_stray_row_does_not_hide_such_groups():
    X = load_breast_cancer().data
    X = np.vstack([X / X.std(axis=0), np.full(30, 100)])
    assert sorted(KMeans("auto", random_state=0).fit(X).sizes_ > 100) == [False, True, True]


@pytest.mark.filterwarnings("ignore:column")
def test_groups_that_k_means_cannot_follow_in_the_given_units_do_not_count():
    X = make_blobs(600, centers=[[0, 0, 0], [9, 9, 9]], random_state=0)[0]
    X = np.c_[X, np.random.default_rng(0).normal(0, 1e4, (600, 40))]
    assert KMeans("auto", random_state=0).fit(X).n_clusters_ == 1


def test_standardized_digits():
    model = KMeans("auto", standardize=True, random_state=0).fit(load_digits().data)
    assert 8 <= model.n_clusters_ <= 20
