import dask.array as da
import numpy as np
import pytest
import xarray as xr
from scipy.stats import zscore
from sklearn.metrics import adjusted_rand_score as ari

from benchmarks.shapes import lags
from shoalkit import InputError, SeriesClusterer, load, save
from shoalkit.clustering.series import metrics, subclusters

X, CLASSES = lags(90, 48)
NAMES = ["wind", "level"]


def dataset(values=X):
    variables = {name: (("station", "hour"), values[:, :, c]) for c, name in enumerate(NAMES)}
    return xr.Dataset(variables, {"hour": np.arange(values.shape[1]) / 2})


@pytest.fixture(scope="module")
def model():
    return SeriesClusterer(3, random_state=0).fit(dataset())


def test_one_alignment_serves_all_channels():
    series = subclusters.unit(np.random.default_rng(0).normal(size=(20, 3 * 12)))
    a, b = series[[3, 17]].reshape(2, 3, 12)
    costs, penalty = np.full((13, 13), np.inf), metrics.WARP_PENALTY / 12
    costs[0, 0] = 0
    for i, j in np.ndindex(12, 12):
        if abs(i - j) <= 6:
            before = min(costs[i, j], costs[i, j + 1] + penalty, costs[i + 1, j] + penalty)
            costs[i + 1, j + 1] = before + np.square(a[:, i] - b[:, j]).sum()
    shifted = 2 - 2 * sum(np.correlate(x, y, "full") for x, y in zip(a, b, strict=True)).max()
    for name, expected in {"dtw": costs[-1, -1], "shape": shifted}.items():
        assert metrics.Metric(name, 0.5, 3).pairs(series)[3, 17] == pytest.approx(
            expected, abs=1e-5
        )


@pytest.mark.parametrize("metric", ["auto", "shape"])
def test_groups_that_only_the_lag_between_channels_tells_apart(metric):
    scaled = X * [1e-6, 1e6] + [0, 1e7]
    assert ari(SeriesClusterer(3, metric=metric, random_state=0).fit_predict(scaled), CLASSES) == 1


def test_each_channel_has_its_own_scale_and_its_centre_its_own_units():
    scaled = X * [1, 1000] + [0, 5e4]
    fitted = SeriesClusterer(1, metric="euclidean").fit(scaled)
    shape = zscore(scaled, axis=1).mean(axis=0)
    np.testing.assert_allclose(fitted.shapes_.reshape(2, -1).T, shape, atol=1e-5)
    center = scaled.mean(axis=(0, 1)) + scaled.std(axis=1).mean(axis=0) * shape
    np.testing.assert_allclose(fitted.cluster_centers_.reshape(2, -1).T, center, atol=0.01)


@pytest.mark.parametrize(
    ("data", "feature_dim"),
    [
        (X, None),
        (list(X), None),
        (da.from_array(X, (40, 20, 1)), None),
        (dataset(), "hour"),
        (xr.DataArray(X, dims=("station", "time", "channel")), None),
        (xr.DataArray(X, dims=("station", "hour", "channel")).transpose(), "hour"),
        (xr.DataArray(X, dims=("station", "hour", "channel")), ["hour", "channel"]),
        (xr.DataArray(X, dims=("station", "hour", "sensor")), ["sensor", "hour"]),
    ],
)
def test_every_container_gives_the_same_model(model, data, feature_dim):
    fitted = SeriesClusterer(3, feature_dim=feature_dim, random_state=0).fit(data)
    assert fitted.n_channels_ == 2
    np.testing.assert_array_equal(fitted.labels_, model.labels_)
    np.testing.assert_array_equal(fitted.predict(data), model.labels_)
    np.testing.assert_allclose(fitted.shapes_, model.shapes_, atol=1e-6)


@pytest.mark.parametrize("name", ["result.zarr", "result.nc"])
def test_a_stored_model_matches_channels_by_name(model, tmp_path, name):
    save(model, tmp_path / name)
    stored = load(tmp_path / name)
    np.testing.assert_array_equal(stored.predict(dataset()[NAMES[::-1]]), model.labels_)
    np.testing.assert_array_equal(stored.predict(X), model.labels_)
    tomorrow = dataset().assign_coords(hour=lambda data: data["hour"] + 24)
    np.testing.assert_array_equal(stored.partial_fit(tomorrow).labels_, model.labels_)


def test_gaps_absent_channels_and_other_lengths(model):
    holes = X.copy()
    holes[:, 2:6, 0], holes[0, :, 1], holes[1] = np.nan, np.nan, np.nan
    with pytest.warns(UserWarning, match="row 1 "):
        fitted = SeriesClusterer(3, random_state=0).fit(holes)
    assert ari(fitted.labels_[2:], CLASSES[2:]) == 1 and np.isfinite(fitted.cluster_centers_).all()
    assert fitted.labels_[0] >= 0 and fitted.labels_[1] == -1
    np.testing.assert_array_equal(model.predict(dataset().drop_isel(hour=[2, 3])), model.labels_)
    np.testing.assert_array_equal(model.predict(list(X.repeat(2, axis=1))), model.labels_)


def test_long_channels_are_averaged_each_on_its_own():
    long = X[:12].repeat(101, axis=1)[:, :-1]
    fitted = SeriesClusterer(1, random_state=0).fit(long)
    assert fitted.subcluster_sums_.shape[1] == 2 * 2424 and fitted.shapes_.shape[1] == 2 * 4847
    assert (fitted.distances(long)[0] < 1.5).all()


def test_mismatches_are_named(model):
    for data, message in [
        (dataset().rename(wind="rain"), "lacks channels .*'wind'"),
        (X.reshape(90, 24, 4), r"2 channel\(s\), but these have 4"),
        (X[:, :, 0], r"2 channel\(s\), but these have 1"),
        (X[:, :40], "40 times, but those of the fit had 48"),
        ([X[0], X[1, :, :1]], r"series 1 has 1 channel"),
    ]:
        with pytest.raises(InputError, match=message):
            model.predict(data)
    with pytest.raises(InputError, match=r"X.transpose\(0, 2, 1\)"):
        SeriesClusterer().fit(X.transpose(0, 2, 1))
