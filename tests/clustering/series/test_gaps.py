"""Missing readings are gaps in a series, and never make a shape of their own."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score as ari

from shoalkit import InputError, SeriesClusterer


def meters(n, shapes=7, length=144, seed=0):
    """Each kind peaks at its own hour, and all have the same daily wave."""
    rng, t, kinds = np.random.default_rng(seed), np.linspace(0, 1, length), np.arange(n) % shapes
    peaks = np.exp(-0.5 * ((t - np.linspace(0.1, 0.8, shapes)[:, None]) / 0.04) ** 2)
    X = 3 * peaks[kinds] + np.sin(2 * np.pi * t * (1 + kinds[:, None] % 3))
    return 10 + (X + rng.normal(0, 0.15, X.shape)) * rng.uniform(1, 5, (n, 1)), kinds


@pytest.mark.parametrize("gap", [slice(0, 72), slice(50, 100), slice(-40, None)])
@pytest.mark.parametrize("form", [np.asarray, lambda X: list(np.ma.masked_invalid(X))])
def test_series_with_a_long_gap_keep_their_cluster(gap, form):
    X, kinds = meters(300, shapes=3)
    X[:30, gap] = np.nan
    assert ari(SeriesClusterer(random_state=0).fit_predict(form(X)), kinds) == 1


def test_masks_hide_whatever_lies_under_them():
    X, kinds = meters(90, shapes=2)
    gaps = np.random.default_rng(0).random(X.shape) < 0.1
    masked = list(np.ma.masked_array(np.where(gaps, -999, X), gaps))
    assert ari(SeriesClusterer(random_state=0).fit_predict(masked), kinds) == 1


@pytest.mark.parametrize("gap", [slice(-20, None), slice(60, 90), slice(0, 20)])
def test_an_outage_opens_no_cluster(gap):
    names = [f"t{i}" for i in range(144)]
    X, kinds = meters(700)
    model = SeriesClusterer(7, metric="euclidean", max_prototypes=128, random_state=0)
    expected = model.fit(pd.DataFrame(X, columns=names)).labels_[:210]
    night = pd.DataFrame(meters(210, seed=1)[0], columns=names)
    night.iloc[:, gap] = np.nan
    for batch in (night, night.dropna(axis=1)):
        np.testing.assert_array_equal(model.partial_fit(batch).labels_, expected)
    assert model.n_clusters_ == 7 and ari(expected, kinds[:210]) == 1


def test_only_a_list_or_ragged_means_other_lengths():
    X, _ = meters(60, shapes=3)
    model = SeriesClusterer(3, random_state=0).fit(X)
    with pytest.raises(InputError, match="ragged=True"):
        model.predict(X[:, ::2])
    np.testing.assert_array_equal(model.predict(list(X[:, ::2])), model.labels_)
    ragged = SeriesClusterer(3, ragged=True, random_state=0).fit(X)
    padded = np.c_[X[:, ::2], np.full((60, 72), np.nan)]
    for shorter in (X[:, ::2], padded, list(padded)):
        np.testing.assert_array_equal(ragged.predict(shorter), ragged.labels_)


def test_whole_blocks_of_empty_series_get_minus_one():
    X, kinds = meters(140_000, shapes=2, length=48)
    X[:70_000] = np.nan
    with pytest.warns(UserWarning, match="70,000 of 140,000"):
        labels = SeriesClusterer(2, metric="euclidean", max_prototypes=32).fit_predict(X)
    assert (labels[:70_000] == -1).all() and ari(labels[70_000:], kinds[70_000:]) == 1


@pytest.mark.parametrize("metric", ["dtw", "euclidean"])
def test_very_long_series_keep_a_bounded_summary(metric, monkeypatch):
    monkeypatch.setattr("shoalkit.clustering.series.estimator.MAX_LENGTH", 50)
    monkeypatch.setattr("shoalkit.clustering.series.estimator.MAX_SUMMARY_VALUES", 1000)
    X, kinds = meters(90, shapes=3, length=203)
    X[0, :60] = np.nan
    model = SeriesClusterer(3, metric=metric, random_state=0).fit(X[:60]).partial_fit(X[60:])
    result = model.to_dataset()
    assert ari(model.predict(X), kinds) == 1 and result["centers"].shape == (3, 203)
    assert result["subcluster_sums"].size <= 24 * 203
