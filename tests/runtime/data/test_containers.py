"""Every container gives the plain array's result, in its own kind."""

import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import zarr

from shoalkit import InputError, KMeans, open_cluster
from shoalkit.runtime.data import rechunk

X = np.random.default_rng(0).normal(size=(600, 4)).round(3)
FRAME = pd.DataFrame(X, columns=list("abcd"))
VALUES = np.random.default_rng(1).normal(size=(12, 18, 36))
VALUES[:, 5] = np.nan
CUBE = xr.DataArray(
    VALUES,
    {"time": pd.date_range("2020", periods=12), "lat": np.linspace(85, -85, 18), "lon": range(36)},
)


def model(**settings):
    return KMeans(3, init="k-means++", random_state=0, **settings)


def filtered():
    padded = pd.concat([FRAME.assign(a=99.0), FRAME], ignore_index=True)
    frame = dd.from_pandas(padded, npartitions=5)
    return frame[frame["a"] < 99]


def unknown_and_split():
    array = da.from_array(np.r_[X + 99, X], (170, 3))
    return array[array[:, 0] < 50]


CONTAINERS = {
    "pandas": lambda: FRAME,
    "nullable pandas": lambda: FRAME.convert_dtypes(),
    "pandas on Arrow": lambda: FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "filtered Dask frame": filtered,
    "nullable Dask frame": lambda: dd.from_pandas(FRAME.convert_dtypes(), npartitions=3),
    "empty chunks": lambda: da.from_array(X, ((0, 350, 0, 250), 4)),
    "split columns": lambda: da.from_array(X, (77, 1)),
    "unknown lengths and split columns": unknown_and_split,
    "sparse": lambda: scipy.sparse.csr_array(X),
    "sparse chunks": lambda: da.from_array(X, (99, 4)).map_blocks(scipy.sparse.csr_matrix),
    "zarr": lambda: zarr.create_array({}, data=X, chunks=(50, 3)),
    "DataArray": lambda: xr.DataArray(X.T, dims=("feature", "row")),
    "Dataset": lambda: FRAME.to_xarray().chunk(100),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_containers_agree_with_the_array(name):
    expected, fitted = model().fit(X), model().fit(CONTAINERS[name]())
    np.testing.assert_array_equal(fitted.cluster_centers_, expected.cluster_centers_)
    np.testing.assert_array_equal(np.asarray(fitted.labels_), expected.labels_)
    for method in ("predict", "transform"):
        found = getattr(fitted, method)(CONTAINERS[name]())
        np.testing.assert_allclose(np.asarray(found), getattr(expected, method)(X))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda gaps: np.ma.masked_array(X, gaps),
        lambda gaps: da.from_array(np.ma.masked_array(X, gaps), (99, 2), asarray=False),
        lambda gaps: FRAME.convert_dtypes().mask(gaps),
        lambda gaps: dd.from_pandas(FRAME.convert_dtypes().mask(gaps), npartitions=2),
    ],
)
@pytest.mark.parametrize("chunk_bytes", [2**26, 100])
def test_masked_values_give_minus_one(wrap, chunk_bytes, monkeypatch):
    monkeypatch.setattr(rechunk, "MAX_CHUNK_BYTES", chunk_bytes)
    with pytest.warns(UserWarning, match="1 of 600 rows"):
        labels = model().fit(wrap(np.arange(X.size).reshape(X.shape) == 29)).labels_
    assert np.flatnonzero(np.asarray(labels) < 0).tolist() == [7]


def check_cube(cube, **settings):
    weights = np.cos(np.radians(CUBE["lat"]))
    fitted = model(feature_dim="time", **settings).fit(cube, sample_weight=weights)
    rows = VALUES.transpose(1, 2, 0).reshape(-1, 12)
    with pytest.warns(UserWarning, match="36 of 648"):
        flat = model().fit(rows, sample_weight=np.repeat(weights.values, 36))
    expected = CUBE.isel(time=0, drop=True).copy(data=flat.labels_.reshape(18, 36))
    for labels in (fitted.labels_, fitted.predict(cube)):
        assert (labels.chunks is None) == (cube.chunks is None)
        xr.testing.assert_equal(labels, expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "chunks", [None, {"lat": 7, "lon": 10}, {"time": 1}, {"time": 5, "lon": 9}]
)
@pytest.mark.parametrize(("chunk_bytes", "memory"), [(2**26, None), (4000, None), (4000, "20kB")])
def test_labels_come_back_on_the_grid(chunks, chunk_bytes, memory, monkeypatch):
    monkeypatch.setattr(rechunk, "MAX_CHUNK_BYTES", chunk_bytes)
    check_cube(CUBE.chunk(chunks) if chunks else CUBE, memory_limit=memory)


def test_a_cube_with_a_chunk_for_each_time_on_a_cluster(monkeypatch):
    monkeypatch.setattr(rechunk, "MAX_CHUNK_BYTES", 2**18)
    cube = xr.DataArray(da.random.default_rng(0).random((6, 200, 300), chunks=(1, -1, -1)))
    expected = model(feature_dim="dim_0").fit(cube.compute()).labels_
    with open_cluster("local", threads=2):
        np.testing.assert_array_equal(model(feature_dim="dim_0").fit(cube).labels_, expected)


def test_a_cube_larger_than_the_memory_limit_is_never_held_whole(monkeypatch):
    monkeypatch.setattr(rechunk, "MAX_CHUNK_BYTES", 2**20)
    cube = xr.DataArray(da.random.default_rng(0).random((60, 400, 400), chunks=(1, -1, -1)))
    fitted = model(feature_dim="dim_0", n_jobs=2).fit(cube[:, :3, :9])
    tracemalloc.start()
    try:
        fitted.predict(cube).compute()
        assert tracemalloc.get_traced_memory()[1] < cube.nbytes / 4
    finally:
        tracemalloc.stop()


def test_a_frame_of_sparse_columns_says_how_to_pass_it():
    with pytest.raises(InputError, match="to_coo"):
        model().fit(FRAME.astype(pd.SparseDtype(float)))


@pytest.mark.parametrize("column", ["x", pd.Timestamp("2020"), pd.Categorical([1] * 600)])
def test_columns_that_are_not_numbers_are_named(column):
    for frame in (FRAME.assign(e=column), dd.from_pandas(FRAME.assign(e=column))):
        with pytest.raises(InputError, match="column 'e' holds"):
            model().fit(frame)
