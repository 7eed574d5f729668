"""New data is matched to the fitted features, whatever its container, order or chunks."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
import zarr
from sklearn.datasets import load_wine

from shoalkit import FuzzyCMeans, InputError, KMeans, SeriesClusterer
from shoalkit.clustering.base.stored import from_dataset
from shoalkit.errors import SpreadWarning

ESTIMATORS = [KMeans, FuzzyCMeans, SeriesClusterer]
LEVELS = [1000, 925, 850, 700, 500, 250]
_rng = np.random.default_rng(0)
X = _rng.normal(0, 3, (3, 6))[_rng.integers(3, size=120)] + _rng.normal(size=(120, 6))
LABELS = {
    "names": [f"t{i}" for i in range(8, 14)],
    "positions": range(6),
    "levels": LEVELS,
    "floats": np.linspace(0.1, 0.6, 6),
    "dates": pd.date_range("2020", periods=6),
    "stacked": pd.MultiIndex.from_product([["u", "v"], [0.5, 1.5, 2.5]], names=["var", "height"]),
}


def cube(levels=LEVELS, **attrs):
    dims = ("y", "x", "level")
    return xr.DataArray(X.reshape(10, 12, 6), {"level": levels}, dims, attrs=attrs)


def containers(frame):
    yield frame
    if frame.columns.nlevels == 1:
        yield dd.from_pandas(frame, npartitions=3)
        yield xr.DataArray(frame.values.T, {"at": frame.columns}, ("at", "row")).rename(
            at="feature"
        )
        as_text = frame.rename(columns=str)
        yield from (as_text, pl.from_pandas(as_text), pa.Table.from_pandas(as_text))
    else:
        coords = xr.Coordinates.from_pandas_multiindex(frame.columns, "feature")
        stacked = xr.DataArray(frame.values, coords, ("row", "feature"))
        yield from (stacked, stacked.reset_index("feature").chunk(row=50, feature=4))


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_container_and_column_order_change_no_label(estimator, labels):
    frame, rng = pd.DataFrame(X, columns=LABELS[labels]), np.random.default_rng(len(labels))
    model = estimator(3, random_state=0).fit(frame)
    for fitted in (model, from_dataset(model.to_dataset())):
        for new in containers(frame.iloc[:, rng.permutation(6)]):
            np.testing.assert_array_equal(fitted.predict(new), model.labels_)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_container_and_chunks_change_no_fit(estimator):
    frame = pd.DataFrame(X, columns=list("abcdef"))
    expected = estimator(3, random_state=0).fit(X).labels_
    for same in (*containers(frame), da.from_array(X, (17, 4)), pl.from_pandas(frame).lazy()):
        np.testing.assert_array_equal(estimator(3, random_state=0).fit(same).labels_, expected)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_several_feature_dimensions_are_matched_by_their_coordinates(estimator):
    maps = xr.DataArray(
        X.reshape(120, 2, 3), {"lat": [0.1, 0.2], "lon": [1, 2, 3]}, ("t", "lat", "lon")
    )
    model = estimator(3, feature_dim=["lat", "lon"], random_state=0).fit(maps)
    np.testing.assert_array_equal(model.labels_, estimator(3, random_state=0).fit(X).labels_)
    other = maps[:, ::-1, [2, 0, 1]].transpose("lon", "t", "lat")
    other["lat"] = other["lat"].astype(np.float32)
    xr.testing.assert_equal(model.predict(other), model.labels_)


def test_other_levels_or_units_are_refused_by_name():
    model = KMeans(3, random_state=0).fit(cube(units="m s**-1"))
    xr.testing.assert_equal(model.predict(cube(units="m s-1")[..., ::-1]), model.labels_)
    with pytest.raises(InputError, match=r"fitted on: 250\. It has 200 instead"):
        model.predict(cube([*LEVELS[:5], 200]))
    with pytest.raises(InputError, match="1000 occurs twice"):
        model.predict(cube([1000, *LEVELS[:5]]))
    with pytest.raises(InputError, match="'knots'"):
        model.predict(cube(units="knots"))
    with pytest.raises(InputError, match="It has 10, 11"):
        KMeans(3).fit(cube(np.arange(6))).predict(cube(np.arange(6) + 10))


def test_unlabelled_columns_go_by_position():
    model = KMeans(3, random_state=0).fit(pd.DataFrame(X, columns=LEVELS))
    for new in (X, pd.DataFrame(X)):
        np.testing.assert_array_equal(model.predict(new), model.labels_)
    model.fit(pd.DataFrame(X))
    np.testing.assert_array_equal(
        model.predict(pd.DataFrame(X, columns=range(1, 7))), model.labels_
    )
    with pytest.raises(InputError, match="X has 7 features"):
        model.predict(pd.DataFrame(np.c_[X, X[:, 0]]))


def test_starting_centres_are_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    found = KMeans(3, init=frame.iloc[:3, ::-1]).fit(frame).seed_centers_
    np.testing.assert_array_equal(found, X[:3])


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_an_axis_of_a_map_is_never_taken_for_the_features(estimator):
    with pytest.raises(InputError, match="say with feature_dim"):
        estimator(2).fit(xr.DataArray(X.reshape(10, 12, 6), dims=("time", "lat", "lon")))


def test_series_of_another_day_are_read_in_time_order():
    model = SeriesClusterer(3, random_state=0).fit(pd.DataFrame(X, columns=LABELS["dates"]))
    for start in ("2020-01-02", "2021-06-01"):
        later = pd.DataFrame(X, columns=pd.date_range(start, periods=6))
        np.testing.assert_array_equal(model.predict(later.iloc[:, ::-1]), model.labels_)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_lazy_labels_of_a_changed_source_are_an_error(estimator):
    source = zarr.create_array({}, data=X, chunks=(50, 6))
    model = estimator(3, random_state=0).fit(source)
    assert np.bincount(model.labels_.compute()).tolist() == model.sizes_.tolist()
    source[:] = X[::-1]
    with pytest.raises(InputError, match="changed since it was fitted"):
        model.labels_.compute()


@pytest.mark.parametrize("shuffle", ["shuffle", "merge"])
def test_a_shuffled_dask_frame_must_be_persisted(shuffle):
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abcdef")), npartitions=4)
    frame = frame.shuffle("a") if shuffle == "shuffle" else frame.merge(frame[["a"]], on="a")
    with pytest.raises(InputError, match=r"persist\(\)"):
        KMeans(3).fit(frame)
    frame = frame.persist()
    model = KMeans(3).fit(frame)
    np.testing.assert_array_equal(model.labels_, model.predict(frame.compute()))


def test_integers_that_floats_cannot_tell_apart_are_refused():
    close = 1_700_000_000_000_000_000 + 100 * np.arange(120)
    for data in (close[:, None], pd.DataFrame({"ns": close, "x": X[:, 0]})):
        with pytest.raises(InputError, match="subtract its minimum"):
            KMeans(2).fit(data)
    days = close + np.arange(120) // 60 * 10**14
    assert KMeans(2).fit(days[:, None]).sizes_.tolist() == [60, 60]


def test_one_wide_column_is_remarked_on_or_standardised():
    wine = load_wine(as_frame=True).data
    with pytest.warns(SpreadWarning, match="proline"):
        KMeans(3).fit(wine)
    automatic = KMeans(3, standardize="auto", random_state=0).fit(wine)
    np.testing.assert_allclose(automatic.scale_, 1 / wine.std(ddof=0))
    spectrum = wine.set_axis([f"{400 + 10 * i}nm" for i in range(13)], axis=1)
    assert not KMeans(3, standardize="auto").fit(spectrum).standardized_
