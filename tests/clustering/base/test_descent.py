import numpy as np
import pytest

from shoalkit import FuzzyCMeans, KMeans
from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.descent import Descent, Moved
from shoalkit.clustering.base.partition import Partition
from shoalkit.clustering.base.population import population_size, search_effort
from shoalkit.clustering.kmeans import annealing
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.workflows.demo import mixture


def moved(center, cost):
    return Moved(np.array([[center]], float), np.ones(1), np.array([cost], float))


def test_a_pass_that_ends_higher_is_thrown_away_with_its_momentum():
    frame = Frame.plain(1)
    first, _ = Descent(np.zeros((1, 1))).after(frame, moved(1, 10))
    assert first.next_start > first.centers
    second, change = first.after(frame, moved(2, 12))
    assert (second.centers, second.next_start, change) == (1, 1, 2)


def test_momentum_gets_further_than_as_many_plain_passes():
    X = mixture(30_000, 8)
    fast = KMeans(40, init="random", tol=0, max_iter=25, random_state=0).fit(X)
    plain = KMeans(40, init=fast.seed_centers_, tol=0, max_iter=25).fit(X)
    assert fast.inertia_ < plain.inertia_


def test_no_tolerance_ends_at_the_means_of_the_labels():
    X = mixture(5000, 4).astype(float)
    model = KMeans(6, init="random", tol=0, random_state=0).fit(X)
    means = [X[model.labels_ == j].mean(axis=0) for j in range(6)]
    assert model.converged_
    np.testing.assert_allclose(model.cluster_centers_, means)


@pytest.mark.parametrize("kind", [KMeans, FuzzyCMeans])
def test_an_effort_of_zero_makes_no_search(kind):
    X = mixture(2000, 5)
    quick, usual = (kind(5, effort=effort, random_state=0).fit(X) for effort in (0, 1))
    assert hasattr(usual, "search_history_") and not hasattr(quick, "search_history_")
    assert quick.inertia_ < 1.05 * usual.inertia_


def test_effort_buys_back_a_costly_search_and_fills_a_cluster():
    assert [search_effort(effort, 10**9) for effort in (1, 200)] == [0, 200]
    assert 0 < search_effort(10, 10**9) < 10
    assert population_size(3, 20) >= 32


def test_annealing_does_as_well_as_exact_passes_on_the_same_sample(monkeypatch):
    X = np.random.default_rng(0).standard_normal((500_000, 12), np.float32)

    def seeds_cost():
        fits = (KMeans(20, init="k-means++", random_state=seed).fit(X) for seed in range(2))
        return sum(Partition(Sample(X, np.ones(len(X))), m.seed_centers_).cost for m in fits)

    annealed = seeds_cost()
    monkeypatch.setattr(annealing, "MIN_BATCHES", 1000)
    exact = seeds_cost()
    assert annealed != exact
    assert annealed < 1.0005 * exact
