import json
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.stats import zscore
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score as ari

from benchmarks import shapes
from shoalkit import InputError, SeriesClusterer
from shoalkit.clustering.base.stored import from_dataset
from shoalkit.clustering.series import metrics, passes, subclusters
from shoalkit.clustering.series.blend import Blend
from shoalkit.clustering.series.matching import Matcher
from shoalkit.runtime.data.blocks import block_edges

METRICS = ["auto", "dtw", "shape", "euclidean"]


def three_shapes(n, length=48, noise=0.15, seed=0):
    t, classes = np.linspace(0, 1, length), np.arange(n) % 3
    kinds = np.array([np.sin(2 * np.pi * t), 2 * t, 2 * np.exp(-50 * (t - 0.5) ** 2)])
    return kinds[classes] + np.random.default_rng(seed).normal(0, noise, (n, length)), classes


def fourth_shape(n, length=48):
    wave = np.cos(np.linspace(0, 10 * np.pi, length))
    return wave + np.random.default_rng(4).normal(0, 0.15, (n, length))


def units(X):
    return subclusters.normalized(X, X.shape[1])[0]


def plain_dtw(a, b, band, penalty):
    costs = np.full((len(a) + 1, len(a) + 1), np.inf)
    costs[0, 0] = 0
    for i, j in np.ndindex(len(a), len(a)):
        if abs(i - j) <= band:
            before = min(costs[i, j], costs[i, j + 1] + penalty, costs[i + 1, j] + penalty)
            costs[i + 1, j + 1] = before + (a[i] - b[j]) ** 2
    return costs[-1, -1]


@pytest.mark.parametrize("length", [2, 7, 30])
@pytest.mark.parametrize("window", [0, 0.15, 1])
def test_distances_match_their_definitions(length, window):
    series = units(np.random.default_rng(length).normal(size=(70, length)))
    band, penalty = np.ceil(window * length), metrics.WARP_PENALTY / length
    references = {
        "dtw": lambda a, b: plain_dtw(a, b, band, penalty),
        "shape": lambda a, b: 2 - 2 * max(np.correlate(a, b, "full").max(), 0),
        "euclidean": lambda a, b: np.square(a - b).sum(),
    }
    for name, reference in references.items():
        found = metrics.Metric(name, window).pairs(series)
        for i, j in [(0, 1), (3, 69), (66, 17), (64, 65)]:
            assert found[i, j] == pytest.approx(reference(series[i], series[j]), abs=1e-5)


@pytest.mark.parametrize("name", ["dtw", "shape"])
def test_pruned_search_finds_the_nearest_of_all_prototypes(name):
    X = np.random.default_rng(0).normal(size=(140, 40)).cumsum(axis=1)
    series, metric = units(X), metrics.Metric(name, 0.15)
    found = subclusters.Subclusters(
        np.ones(100), series[:100], series[:100] ** 2, X[:100, :2], series[:100]
    )
    matcher = Matcher(Blend({name: 1.0}, metric), found, np.arange(100), X[:100])
    matcher.min_corr[:] = 2
    np.testing.assert_array_equal(matcher(X[100:]), metric.pairs(series)[100:, :100].argmin(axis=1))


def test_normalising_stretches_and_fills():
    rows = np.array([[0, 1, np.nan, 9, 16, np.nan, np.nan], [np.nan, 3, 1, 4, 1, 5, 9.0]])
    series, levels = subclusters.normalized(rows, 9)
    for row, known in enumerate([[0, 1, 5, 9, 16], [3, 1, 4, 1, 5, 9]]):
        even = np.interp(np.linspace(0, 1, 9), np.linspace(0, 1, len(known)), known)
        np.testing.assert_allclose(series[row] * 3, zscore(even), atol=1e-6)
        np.testing.assert_allclose(levels[row], [even.mean(), even.std()])


@pytest.mark.parametrize(("method", "ward"), [("ward", True), ("average", False)])
def test_merging_matches_scipy(method, ward):
    points = np.random.default_rng(0).normal(size=(60, 3))
    squares = np.square(points[:, None] - points).sum(axis=2)
    found = subclusters.agglomerate(squares if ward else np.sqrt(squares), np.ones(60), 7, ward)
    assert ari(found, fcluster(linkage(points, method), 7, "maxclust")) == 1


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("how", ["graph", "average"])
def test_finds_shapes_whatever_their_level_and_size(metric, how):
    X, classes = three_shapes(900)
    rng = np.random.default_rng(1)
    X = X * 10.0 ** rng.integers(-200, 200, (900, 1)) * rng.uniform(1, 2, (900, 1))
    model = SeriesClusterer(metric=metric, linkage=how, random_state=0).fit(X + 50 * X[:, :1])
    assert ari(model.labels_, classes) == 1
    np.testing.assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("family", shapes.FAMILIES)
def test_default_follows_shifted_and_warped_families(family):
    X, classes = family(1500, seed=5)
    model = SeriesClusterer(classes.max() + 1, random_state=0).fit(X)
    assert ari(model.labels_, classes) > 0.95


def test_shape_metric_forgives_a_shift_that_the_fit_never_saw():
    t = np.arange(100)
    peak = np.exp(-0.2 * (t - 20) ** 2)
    X = np.tile([peak, peak - np.roll(peak, 6), peak + np.roll(peak, 12)], (40, 1))
    X += np.random.default_rng(0).normal(0, 0.02, X.shape)
    model = SeriesClusterer(3, metric="shape", random_state=0).fit(X)
    np.testing.assert_array_equal(model.predict(np.roll(X, 45, axis=1)), model.labels_)


@pytest.mark.parametrize("metric", ["dtw", "shape"])
@pytest.mark.parametrize("length", [100, 1200])
def test_a_cluster_shape_is_not_blurred_by_shifts(metric, length):
    rng, t = np.random.default_rng(0), np.linspace(0, 1, length)
    X = np.exp(-0.5 * ((t - rng.uniform(0.44, 0.56, (40, 1))) / 0.02) ** 2)
    model = SeriesClusterer(1, metric=metric).fit(X)
    assert model.shapes_.max() == pytest.approx(zscore(X[0]).max(), rel=0.08)
    assert model.cluster_centers_.max() == pytest.approx(1, rel=0.08)


def test_reported_figures_match_numpy():
    X, _ = three_shapes(2000)
    model = SeriesClusterer(3, metric="euclidean", max_prototypes=50, random_state=0).fit(X)
    scores, summary = zscore(X, axis=1), json.loads(json.dumps(model.summary()))
    for j in range(3):
        np.testing.assert_allclose(model.shapes_[j], scores[model.labels_ == j].mean(0), atol=1e-5)
        np.testing.assert_allclose(model.spread_[j], scores[model.labels_ == j].std(0), atol=1e-5)
    squares = np.square(scores - model.shapes_[model.labels_]).sum()
    assert summary["distortion"] == pytest.approx(squares, rel=1e-5)
    assert summary["compression"] == 2000 / summary["n_prototypes"] == 40
    assert summary["sizes"] == np.bincount(model.labels_).tolist()


def test_a_given_threshold_decides_the_subclusters():
    X, classes = three_shapes(300)
    loose = SeriesClusterer(3, threshold=0.9, metric="euclidean", linkage="average").fit(X)
    assert loose.n_prototypes_ == 3 and ari(loose.labels_, classes) == 1
    assert SeriesClusterer(3, threshold=0.999).fit(X).n_prototypes_ == 300


def test_unequal_lengths_a_gap_a_constant_and_an_empty_series():
    rng = np.random.default_rng(0)
    series = [three_shapes(3, n, seed=i)[0][i % 3] for i, n in enumerate(rng.integers(20, 61, 60))]
    series[4][8:11] = np.nan
    series += [np.full(30, 0.1), np.full(25, np.nan)]
    for X in (series, pd.Series(series), pd.DataFrame(map(pd.Series, series))):
        ragged = isinstance(X, pd.DataFrame)
        with pytest.warns(UserWarning, match="row 61"):
            model = SeriesClusterer(3, ragged=ragged, random_state=0).fit(X)
        assert ari(model.labels_[:60], np.arange(60) % 3) == 1
        assert model.labels_[60] >= 0 and model.labels_[61] == -1 and model.n_skipped_ == 1
    np.testing.assert_array_equal(model.predict(three_shapes(3, 200)[0]), model.labels_[:3])


@pytest.mark.parametrize("metric", METRICS)
def test_constant_series_are_one_shape(metric):
    X, classes = three_shapes(90)
    X[classes == 0] = np.random.default_rng(0).normal(size=(30, 1))
    X[0] = 0
    model = SeriesClusterer(metric=metric).fit(X.astype(np.float32))
    assert ari(model.labels_, classes) == 1
    np.testing.assert_allclose(model.shapes_[model.labels_[0]], 0, atol=1e-6)


def test_few_distinct_series_give_fewer_clusters():
    with pytest.warns(ConvergenceWarning, match="only 3 of the 5"):
        model = SeriesClusterer(5).fit(np.tile(three_shapes(3)[0], (400, 1)))
    assert model.sizes_.tolist() == [400] * 3


@pytest.mark.parametrize("n", [1, 2, 3, 5])
@pytest.mark.parametrize("length", [1, 2, 9])
def test_tiny_inputs(n, length):
    X = np.random.default_rng(0).normal(size=(n, length))
    model = SeriesClusterer().fit(X).partial_fit(X[:1] ** 2)
    assert np.isfinite(model.cluster_centers_).all() and model.sizes_.sum() == n + 1
    if length == 9:
        assert sorted(SeriesClusterer(n).fit_predict(X)) == list(range(n))


@pytest.mark.parametrize("n", [100, 2000])
def test_one_shape_or_noise_is_one_cluster(n):
    noise = np.random.default_rng(0).normal(size=(n, 48))
    assert SeriesClusterer(random_state=0).fit(noise).n_clusters_ == 1
    assert SeriesClusterer(random_state=0).fit(fourth_shape(n)).n_clusters_ == 1
    assert 3 <= SeriesClusterer(k_range=(3, 5), random_state=0).fit(noise).n_clusters_ <= 5


def test_a_rare_shape_survives_compression():
    X = np.concatenate([three_shapes(30_000)[0], fourth_shape(20)])
    labels = SeriesClusterer(4, random_state=0).fit_predict(X)
    assert np.flatnonzero(labels == 3).tolist() == list(range(30_000, 30_020))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metric": "cosine"}, "metric must be one of"),
        ({"threshold": 2}, "between 0 and 1"),
        ({"threshold": "high"}, "threshold must be"),
        ({"n_clusters": 600}, "max_prototypes"),
        ({"n_clusters": 31}, "31 clusters from n_samples=30"),
        ({"missing": "error"}, "row 2 .*column 5 holds a missing value"),
    ],
)
def test_bad_settings(settings, message):
    X = three_shapes(30)[0]
    X[2, 5] = np.nan
    with pytest.raises(InputError, match=message):
        SeriesClusterer(**settings).fit(X)


def test_a_refused_batch_leaves_the_model_as_it_was():
    X = three_shapes(60)[0]
    model = SeriesClusterer(3, missing="error").fit([row[: 40 + i % 8] for i, row in enumerate(X)])
    before = pickle.dumps(model)
    X[7, 3] = np.inf
    for method in (model.partial_fit, model.predict):
        with pytest.raises(InputError, match=r"row 7 .*column 3 holds infinity"):
            method(X)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("k", ["auto", 3])
@pytest.mark.parametrize("first", ["fit", "partial_fit"])
@pytest.mark.parametrize(("n_old", "n_new"), [(90, 30), (3000, 4), (40_000, 3), (900, 2000)])
def test_a_new_shape_opens_a_cluster_and_old_numbers_stay(k, first, n_old, n_new):
    X = three_shapes(n_old)[0]
    model = getattr(SeriesClusterer(k, random_state=0), first)(X)
    labels = model.labels_
    assert set(model.partial_fit(fourth_shape(n_new)).labels_) == {3}
    model.partial_fit(three_shapes(300, seed=1)[0])
    np.testing.assert_array_equal(model.predict(X), labels)
    assert model.n_clusters_ == 4 and model.sizes_[3] == n_new


@pytest.mark.parametrize("in_class_order", [False, True])
def test_batches_match_one_fit_in_bounded_memory(in_class_order):
    X, classes = shapes.events(3000)
    model, sizes = SeriesClusterer(4, random_state=0), []
    for rows in np.array_split(np.argsort(classes) if in_class_order else np.arange(3000), 10):
        sizes.append(len(pickle.dumps(model.partial_fit(X[rows]))))
    assert ari(model.predict(X), classes) > 0.98
    assert sizes[-1] < 1.01 * sizes[2] and model.n_samples_ == model.sizes_.sum() == 3000


def test_a_low_threshold_cannot_merge_earlier_clusters():
    X = three_shapes(600)[0]
    model = SeriesClusterer(3).fit(X)
    labels = model.labels_
    model.set_params(threshold=0.1).partial_fit(X[:1])
    np.testing.assert_array_equal(model.predict(X), labels)


def test_a_stored_model_goes_on_as_the_original_does():
    X, more = shapes.days(700)[0], shapes.days(300, seed=1)[0]
    model = SeriesClusterer(k_range=(2, 9), random_state=3).fit(X)
    copy = from_dataset(model.to_dataset())
    xr.testing.assert_equal(
        copy.partial_fit(more).to_dataset(), model.partial_fit(more).to_dataset()
    )


def test_a_checkpoint_spares_compression_and_refuses_other_data(tmp_path, monkeypatch):
    X = three_shapes(900)[0]
    model = SeriesClusterer(3, checkpoint=tmp_path / "saved.npz").fit(X)
    monkeypatch.setattr(passes, "compress", lambda *_: pytest.fail("compressed again"))
    np.testing.assert_array_equal(clone(model).fit(X).shapes_, model.shapes_)
    with pytest.raises(InputError, match="data has changed"):
        clone(model).fit(X[::-1])


def test_a_grid_keeps_its_coordinates():
    X = three_shapes(60)[0].reshape(6, 10, 48).copy()
    X[2] = np.nan
    cube = xr.DataArray(X, {"lat": np.arange(6.0)[::-1]}, ("lat", "lon", "time"))
    cube = cube.transpose("time", ...).chunk(lat=2, lon=5)
    labels = SeriesClusterer(feature_dim="time").fit_predict(cube)
    assert labels.chunks and labels.dims == ("lat", "lon") and labels["lat"][0] == 5
    assert np.bincount(labels.values.ravel() + 1).tolist() == [10, 17, 17, 16]


def test_threads_and_dask_agree():
    X = shapes.events(70_000, 48)[0]
    empty = block_edges(*X.shape)[1] + 500  # a whole block, and part of the next
    X[:empty] = np.nan
    model = SeriesClusterer(4, max_prototypes=128, random_state=1, n_jobs=1)
    with pytest.warns(UserWarning, match=f"{empty:,} of 70,000"):
        expected = clone(model).fit(X)
        others = [clone(model).set_params(n_jobs=3).fit(X)]
        options = {
            "processes": False,
            "protocol": "tcp://",
            "dashboard_address": "127.0.0.1:0",
            "host": "127.0.0.1",
        }
        with Client(n_workers=2, threads_per_worker=1, **options):
            others.append(model.fit(da.from_array(X, chunks=(9999, 20))))
            model.labels_ = model.labels_.compute()
    for other in others:
        np.testing.assert_array_equal(other.subcluster_sums_, expected.subcluster_sums_)
        np.testing.assert_array_equal(other.labels_, expected.labels_)
        assert other.distortion_ == expected.distortion_


def test_public_sets_beat_the_published_peers(shared_data):
    scores = []
    for name in "CBF Chinatown ECG200 GunPoint ItalyPowerDemand SyntheticControl Trace".split():  # noqa: SIM905
        train = shared_data / "timeseries" / f"{name}_TRAIN.tsv.gz"
        table = np.vstack([np.loadtxt(train), np.loadtxt(str(train).replace("TRAIN", "TEST"))])
        model = SeriesClusterer(len(set(table[:, 0])), random_state=0)
        scores.append(ari(table[:, 0], model.fit_predict(table[:, 1:])))
    assert np.mean(scores) > 0.38
