import itertools

import numpy as np
import pytest
import sklearn.cluster
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, load_iris

from shoalkit import InputError, KMeans, Swarm
from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.partition import Partition
from shoalkit.clustering.kmeans.moves import MOVES, Forager
from shoalkit.clustering.kmeans.swarm import relative_entropy
from shoalkit.clustering.prepare.frame import Frame

# Proven optima for Fisher's Iris, as tabulated by Bagirov (Pattern Recognition 41, 2008).
IRIS_OPTIMA = {2: 152.348, 3: 78.851, 5: 46.446, 7: 34.298, 10: 25.834}


def sample_of(X):
    return Sample.of(X, np.ones(len(X)), Frame.plain(X.shape[1]))


@pytest.mark.parametrize("k", IRIS_OPTIMA)
def test_reaches_the_published_optima_of_iris(k):
    model = KMeans(k, effort=20, random_state=0).fit(load_iris().data)
    assert model.inertia_ == pytest.approx(IRIS_OPTIMA[k], abs=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_finds_what_trying_every_partition_finds(seed):
    X = np.random.default_rng(seed).lognormal(size=(8, 2))
    best = min(
        sum(X[labels == j].var(axis=0).sum() * (labels == j).sum() for j in set(labels))
        for labels in map(np.array, itertools.product(range(3), repeat=8))
    )
    assert KMeans(3, random_state=seed).fit(X).inertia_ == pytest.approx(best)


def test_beats_ten_starts_of_scikit_learn():
    X = load_digits().data
    peer = sklearn.cluster.KMeans(40, n_init=10, random_state=0).fit(X)
    assert KMeans(40, random_state=0).fit(X).inertia_ < peer.inertia_ * 0.995


def test_finds_every_cluster_of_a_grid():
    truth = np.indices((8, 8)).reshape(2, -1).T * 5.0
    X = np.random.default_rng(0).normal(truth.repeat(60, axis=0))
    for seed in range(5):
        centers = KMeans(64, random_state=seed).fit(X).cluster_centers_
        assert len(set(cdist(centers, truth).argmin(axis=1))) == 64


def test_the_objective_never_rises_with_k():
    X = np.random.default_rng(0).lognormal(0, 1.5, (5000, 3))
    objectives = [KMeans(k, random_state=0).fit(X).inertia_ for k in range(2, 13)]
    assert (np.diff(objectives) < 0).all()


def test_effort_lengthens_the_search_and_agreement_ends_it():
    X = np.random.default_rng(0).random((1000, 2))
    short, long = (KMeans(40, effort=effort, random_state=0).fit(X) for effort in (1, 10))
    assert len(long.search_history_) > len(short.search_history_)
    assert (np.diff(long.search_history_) <= 0).all()
    assert long.inertia_ == pytest.approx(long.search_history_[-1])
    assert long.inertia_ < short.inertia_
    easy = KMeans(2, init=Swarm(generations=400), random_state=0).fit(load_iris().data)
    assert len(easy.search_history_) < 40


@pytest.mark.parametrize("move", ["employed", "onlooker", "prey", "follow"])
def test_each_published_move_improves_the_swarm_alone(move):
    bare = vars(Swarm.published()) | {"moves": (move,), "visual": 0.7, "crowding": 1.0}
    history = KMeans(3, init=Swarm(**bare), random_state=0).fit(load_iris().data).search_history_
    assert history[-1] < history[0]
    assert (np.diff(history) <= 0).all()


def test_a_fish_steps_halfway_to_its_neighbours_mean_if_that_is_better():
    sample = sample_of(np.array([[0.0], [10]]))
    fish = Forager(Swarm.published(), None, Partition(sample, np.array([[4.0], [6]])))
    assert not fish.swarm(np.array([[[5.0], [5]]]))
    assert fish.swarm(np.array([[[-1.0], [9]], [[1], [11]]]))
    np.testing.assert_allclose(fish.here.centers, [[2], [8]])


def test_the_published_form_is_followed_by_lloyd_passes():
    model = KMeans(3, init=Swarm.published(), random_state=0).fit(load_iris().data)
    assert model.search_history_[-1] > model.inertia_
    assert model.inertia_ == pytest.approx(IRIS_OPTIMA[3], rel=1e-3)


def test_relative_entropy_ignores_the_order_of_centres():
    X = np.random.default_rng(0).standard_normal((50, 3))
    sample, a, b = sample_of(X), X[:5], X[5:10]
    assert relative_entropy(a, a[::-1], sample) == 0
    assert relative_entropy(a, b, sample) == pytest.approx(relative_entropy(b, a, sample))
    assert relative_entropy(a, a + 0.01, sample) < relative_entropy(a, b, sample)


def test_utility_is_the_cost_of_losing_a_centre():
    X = np.random.default_rng(0).standard_normal((500, 3))
    partition = Partition(sample_of(X), X[:6], steps=4)
    squared = cdist(X, partition.centers, "sqeuclidean")
    without = [np.delete(squared, j, axis=1).min(axis=1).sum() for j in range(6)]
    np.testing.assert_allclose(partition.utility(), np.subtract(without, partition.cost), rtol=1e-3)


def test_bad_settings_are_named():
    with pytest.raises(InputError, match="moves"):
        Swarm(moves=(*MOVES, "dance"))
    with pytest.raises(InputError, match="visual"):
        Swarm(visual=2)
