"""Stored arrays and grids, whole and damaged."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from shoalkit import InputError, open_data
from shoalkit.io.output import store

X = np.random.default_rng(0).normal(size=(50, 4))
CUBE = xr.DataArray(
    np.random.default_rng(1).normal(size=(6, 4, 5)),
    {"time": pd.date_range("2020", periods=6), "lat": [30, 20, 10, 0], "lon": range(5)},
    name="sst",
)


def write_hdf5(path):
    with netCDF4.Dataset(path, "w") as file:
        group = file.createGroup("run")
        dims = [group.createDimension(f"phony_dim_{i}", n) for i, n in enumerate(X.shape)]
        group.createVariable("x", "f8", dims)[:] = X


WRITERS = {
    "c.npy": lambda path: np.save(path, X),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(X.astype(">f8"))),
    "2.zarr": lambda path: zarr.create_array(path, data=X, chunks=(7, 3), zarr_format=2),
    "3.zarr": lambda path: zarr.create_array(path, data=X, chunks=(5, 4), shards=(20, 4)),
    "group": lambda path: zarr.open_group(path).create_array("x", data=X),
    "group.h5": write_hdf5,
}


@pytest.mark.parametrize("name", WRITERS)
def test_bare_arrays(tmp_path, name):
    WRITERS[name](tmp_path / name)
    var = "run/x" if name.endswith(".h5") else None
    data = open_data([tmp_path / name] * 2, var=var, label=0, drop=[2])
    assert data["features"].dims == ("sample", "feature")
    np.testing.assert_array_equal(data["features"], np.r_[X, X][:, [1, 3]])
    np.testing.assert_array_equal(data["label"], np.r_[X, X][:, 0])


@pytest.mark.parametrize("name", ["cube.nc", "cube.zarr"])
def test_grids(tmp_path, name):
    path, both = tmp_path / name, xr.Dataset({"sst": CUBE, "wind": -CUBE})
    both = both.assign(area=CUBE["lat"] * 2.0)
    both.to_netcdf(path) if name.endswith(".nc") else both.to_zarr(path, zarr_format=2)
    data = open_data(path, var="sst", feature_dim="time", weight="area")
    expected = CUBE.transpose(..., "time").rename(time="feature")
    xr.testing.assert_equal(data["features"], expected)
    assert data["weight"].values.tolist() == [[2.0 * lat] * 5 for lat in (30, 20, 10, 0)]
    stacked = open_data(path, var="sst,wind")["features"]
    np.testing.assert_array_equal(stacked, np.stack([CUBE, -CUBE], axis=-1))
    for options, message in [
        ({}, "'sst', 'wind'.*--var"),
        ({"var": "rain"}, "no variable 'rain'"),
        ({"var": "sst"}, "--feature-dim"),
        ({"var": "sst", "feature_dim": "depth"}, "only the dimensions"),
    ]:
        with pytest.raises(InputError, match=message):
            open_data(path, **options)


def test_files_of_later_times_are_more_features(tmp_path):
    for i in range(3):
        CUBE[2 * i : 2 * i + 2].to_netcdf(tmp_path / f"{i}.nc")
    features = open_data(tmp_path / "*.nc", feature_dim="time")["features"]
    np.testing.assert_array_equal(features, CUBE.transpose(..., "time"))


def test_a_mostly_missing_column_stops_but_masked_cells_do_not(tmp_path):
    np.save(tmp_path / "x.npy", np.where([0, 0, 1, 0], np.nan, X))
    with pytest.raises(InputError, match=r"because of '2' \(100%\)"):
        open_data(tmp_path / "x.npy")
    CUBE.where(CUBE["lat"] == 0).to_netcdf(tmp_path / "sea.nc")
    assert open_data(tmp_path / "sea.nc", feature_dim="time")["features"].shape == (4, 5, 6)


@pytest.mark.parametrize(
    ("values", "message"),
    [(np.array([["a"]]), "not real numbers"), (X[:0], "no rows"), (X.astype(object), "be read")],
)
def test_arrays_that_cannot_be_clustered(tmp_path, values, message):
    np.save(tmp_path / "x.npy", values)
    with pytest.raises(InputError, match=message):
        open_data(tmp_path / "x.npy")


def test_absent_chunks_of_another_writer_are_reported(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(10, 4))
    (tmp_path / "x.zarr/c/3/0").unlink()
    with pytest.warns(UserWarning, match="1 of 5 chunks"):
        open_data(tmp_path / "x.zarr")


@pytest.fixture
def sharded(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "BLOCK_VALUES", 8)
    path = tmp_path / "data.zarr"
    store.write_rows(path, [{"features": X[:33]}, {"features": X[33:]}], list("abcd"))
    store.seal(path, "data", {})
    return path


def test_our_store_is_plain_zarr_with_a_block_a_chunk(sharded):
    np.testing.assert_array_equal(xr.open_zarr(sharded)["features"], X)
    assert store.grown((11_000_000, 28), (1, 1), 2**22) == (2**17, 28)
    assert len(list(sharded.glob("features/c/*/0"))) == 4


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(b"\1\2" + path.read_bytes()[2:]),
    ],
)
def test_damage_to_our_store_is_an_error(sharded, damage):
    damage(sharded / "features/c/2/0")
    with pytest.raises(InputError, match=r"data\.zarr.* is damaged"):
        open_data(sharded).compute()


def test_a_later_format_is_refused(sharded):
    zarr.open_group(sharded).attrs["shoalkit_format"] = store.FORMAT + 1
    with pytest.raises(InputError, match="upgrade shoalkit"):
        open_data(sharded)
