import tracemalloc

import dask.array as da
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from sklearn import metrics
from sklearn.datasets import make_blobs

from shoalkit import InputError, KMeans, agreement
from shoalkit.clustering import contingency


def test_internal_scores_match_scikit_learn():
    X = make_blobs(3000, 4, centers=5, cluster_std=2, random_state=0)[0]
    model = KMeans(4, tol=0, random_state=0).fit(X)
    assert model.scores_ == pytest.approx(
        {
            "calinski_harabasz": metrics.calinski_harabasz_score(X, model.labels_),
            "davies_bouldin": metrics.davies_bouldin_score(X, model.labels_),
            "silhouette": metrics.silhouette_score(X, model.labels_),
        }
    )
    assert set(KMeans(1).fit(X).scores_.values()) == {None}


@pytest.mark.parametrize("seed", range(5))
def test_agreement_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(4, size=500)
    labels = np.where(rng.random(500) < 0.6, truth, rng.integers(-1, 7, 500))
    kept = labels >= 0
    for given in (labels, da.from_array(labels, chunks=77)):
        found = agreement(given, np.array(list("abcd"))[truth])
        assert found["ari"] == pytest.approx(metrics.adjusted_rand_score(truth[kept], labels[kept]))
        nmi = metrics.normalized_mutual_info_score(truth[kept], labels[kept])
        assert found["nmi"] == pytest.approx(nmi)


def test_accuracy_and_f_measure_worked_by_hand():
    found = agreement([0, 0, 1, 1, 2, 2, 2, 2], [7, 7, 7, 7, 7, 9, 9, np.nan])
    assert found["accuracy"] == pytest.approx(4 / 7)
    assert found["f_measure"] == pytest.approx(5 / 7 * (4 / 7) + 2 / 7 * (4 / 5))
    with pytest.raises(InputError, match="2 labels but 1 known"):
        agreement([0, 1], [0])


@pytest.mark.parametrize("seed", range(20))
def test_accuracy_and_f_measure_match_a_dense_table(seed, monkeypatch):
    monkeypatch.setattr(contingency, "COUNT_ROWS", 16)
    monkeypatch.setattr(contingency, "READ_ROWS", 20)
    rng = np.random.default_rng(seed)
    labels, truth = rng.integers(rng.integers(1, 30, (2, 1)), size=(2, 50))
    table = metrics.cluster.contingency_matrix(labels, truth)
    f1 = 2 * table / np.add.outer(table.sum(axis=1), table.sum(axis=0))
    found = agreement(labels, np.char.add("c", truth.astype(str)) if seed % 2 else truth)
    best = table[linear_sum_assignment(table, maximize=True)].sum()
    assert found["accuracy"] == pytest.approx(best / 50)
    assert found["f_measure"] == pytest.approx(f1.max(axis=0) @ table.sum(axis=0) / 50)


def test_stretches_without_a_class_are_passed_over(monkeypatch):
    monkeypatch.setattr(contingency, "COUNT_ROWS", 2)
    assert agreement([-1, 0, 0, 1, -1, -1, 1], ["a", None, "b", "a", "a", "a", "a"])["ari"] == 1
    with pytest.raises(InputError, match="no row has both"):
        agreement([-1, 0], [1, np.nan])


def test_memory_does_not_grow_with_classes_times_clusters():
    rows = np.arange(300_000)
    tracemalloc.start()
    found = agreement(rows % 1000, rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found["accuracy"] == 1 / 300 and found["ari"] == 0
    assert peak < 100e6  # a dense table alone is 2.4 GB
