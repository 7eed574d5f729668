"""Grids split over files, stored in other orders, and matched to a result."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from shoalkit import InputError, load, open_data
from shoalkit.cli.commands import app
from shoalkit.io.output import store

RNG = np.random.default_rng(0)
CUBE = xr.DataArray(
    RNG.normal(size=(6, 4, 5)),
    {
        "time": pd.date_range("2020", periods=6),
        "lat": [30.1, 20.1, 10.1, 0.1],
        "lon": np.arange(5.0),
    },
    name="sst",
    attrs={"units": "K"},
)
LEVELS = CUBE.rename(time="level").assign_coords(level=[1000, 850, 700, 500, 300, 250])
BY_TIME = CUBE.transpose(..., "time")


def run(*words):
    return app(list(map(str, words)), standalone_mode=False)


def labels(path):
    return xr.open_zarr(path)["labels"].compute()


@pytest.fixture
def saved(tmp_path):
    def saved(*arrays):
        start = len(list(tmp_path.iterdir()))
        paths = [tmp_path / f"{start + i}.nc" for i in range(len(arrays))]
        for array, path in zip(arrays, paths, strict=True):
            array.to_netcdf(path)
        return paths

    return saved


def months(part, year):
    return part.assign_coords(time=("time", np.arange(3), {"units": f"months since {year}-01-01"}))


SPLITS = {
    "no time coordinate": [CUBE[:3].drop_vars("time"), CUBE[3:].drop_vars("time")],
    "no coordinates": [part.drop_vars(list(CUBE.coords)) for part in (CUBE[:3], CUBE[3:])],
    "months since each year": [months(CUBE[:3], 2001), months(CUBE[3:], 2002)],
    "latitudes off by rounding": [CUBE[:3], CUBE[3:].assign_coords(lat=CUBE["lat"] + 1e-13)],
    "latitudes as float32": [CUBE[:3], CUBE[3:].assign_coords(lat=CUBE["lat"].astype("f4"))],
    "latitudes reversed": [CUBE[:3], CUBE[3:, ::-1]],
    "dimensions in another order": [CUBE[:3], CUBE[3:].T],
    "named out of order": [CUBE[4:], CUBE[:2], CUBE[2:4]],
    "a scalar time in each": list(CUBE),
    "a scalar beside the times": [CUBE[:3].assign_coords(run=1), CUBE[3:].assign_coords(run=2)],
    "one Julian day in each": [CUBE[[i]].assign_coords(time=[2459000.5 + i]) for i in range(6)],
    "bands of latitude": [CUBE[:, :1], CUBE[:, 1:]],
}


@pytest.mark.parametrize("split", SPLITS)
def test_files_are_joined_where_they_continue(saved, split):
    features = open_data(saved(*SPLITS[split]), feature_dim="time")["features"]
    np.testing.assert_array_equal(features, BY_TIME)
    if split.startswith("months"):
        assert features["feature"].values.tolist() == [0, 1, 2, 12, 13, 14]


UNJOINABLE = {
    "no coordinate differs": [CUBE, CUBE + 1],
    "more than one dimension": [CUBE[:3], CUBE[3:].assign_coords(lat=CUBE["lat"] + 0.5)],
    "'lat' coordinates overlap": [CUBE, CUBE.assign_coords(lat=CUBE["lat"] + 0.5)],
    "'time' coordinates overlap": [CUBE[:4], CUBE[3:]],
    "units differ: 'K'; 'degC'": [CUBE[:3], CUBE[3:].assign_attrs(units="degC")],
    "only some have the coordinates 'time'": [CUBE[:3], CUBE[3:].drop_vars("time")],
}


@pytest.mark.parametrize("cause", UNJOINABLE)
def test_files_that_do_not_continue_each_other(saved, cause):
    with pytest.raises(InputError, match=f"cannot be joined: .*{cause}"):
        open_data(saved(*UNJOINABLE[cause]), feature_dim="time")


def test_rows_of_any_type_and_order_of_names(saved, tmp_path):
    table = xr.DataArray(RNG.normal(size=(9, 3)), {"band": list("rgb")}, ("row", "band"), "x")
    data = open_data(saved(table[:4].round().astype("i2"), table[4:, ::-1]))
    np.testing.assert_array_equal(data["features"], np.r_[table[:4].round(), table[4:]])
    with pytest.raises(InputError, match="differ in the features 'b', 'y'"):
        open_data(saved(table, table.assign_coords(band=list("rgy"))))
    for name, shape in (("a", (4, 3)), ("b", (5, 3)), ("c", (4, 2))):
        np.save(tmp_path / f"{name}.npy", np.ones(shape))
    assert open_data(tmp_path / "[ab].npy")["features"].shape == (9, 3)
    with pytest.raises(InputError, match="differ in the features"):
        open_data(tmp_path / "[ac].npy")


def test_several_feature_dimensions(saved, tmp_path):
    sea = CUBE.where((CUBE["lat"] > 1) | (CUBE["lon"] > 1))
    (path,) = saved(xr.Dataset({"sst": sea, "wind": -CUBE.assign_attrs(units="m/s")}))
    expected = sea.stack(feature=["lat", "lon"])
    for given in ("lat,lon", ["lat", "lon"]):
        data = open_data(path, var="sst", feature_dim=given)
        for name in ("lat", "lon"):
            np.testing.assert_array_equal(data[name], expected[name])
        np.testing.assert_array_equal(data["features"], expected)
    both = open_data(path, var="sst,wind", feature_dim="lat,lon")
    np.testing.assert_array_equal(both["features"], np.c_[expected, -CUBE.values.reshape(6, 20)])
    assert both["variable"].values.tolist() == ["sst"] * 20 + ["wind"] * 20

    dims, out = ["--feature-dim", "lat", "--feature-dim", "lon"], tmp_path / "r.zarr"
    assert run("kmeans", path, "--var", "sst", *dims, "-k", 3, "-o", out)["n_samples"] == 6
    run("predict", out, *saved(sea[:, ::-1].T), "-o", tmp_path / "again.zarr")
    xr.testing.assert_equal(labels(tmp_path / "again.zarr"), labels(out))
    np.testing.assert_array_equal(load(out).predict(sea), labels(out))
    run("ingest", path, "--var", "sst", *dims, "-o", tmp_path / "data.zarr")
    like = open_data(tmp_path / "data.zarr", like=out)
    np.testing.assert_array_equal(like["features"], expected)


def test_levels_are_matched_by_coordinate(saved, tmp_path):
    out = tmp_path / "r.zarr"
    run("kmeans", *saved(LEVELS), "--feature-dim", "level", "--drop", 1, "-k", 4, "-o", out)
    expected = LEVELS.drop_sel(level=850).transpose(..., "level")
    table = tmp_path / "levels.csv"
    LEVELS[::-1].stack(cell=["lat", "lon"]).T.to_pandas().to_csv(table, index=False)
    for i, path in enumerate([*saved(LEVELS[::-1], expected), table]):
        run("predict", out, path, "--header", "-o", new := tmp_path / f"{i}.zarr")
        np.testing.assert_array_equal(labels(new).values.ravel(), labels(out).values.ravel())
        like = open_data(path, like=out, header=True)["features"]
        np.testing.assert_allclose(like.values.ravel(), expected.values.ravel())

    other = LEVELS.assign_coords(level=[1000, 850, 600, 500, 300, 250])
    with pytest.raises(InputError, match="lacks the fitted coordinates 700;"):
        open_data(saved(other), like=out)
    by_hand = open_data(saved(other), like=out, columns="0,2:6")["features"]
    np.testing.assert_array_equal(load(out).predict(by_hand), labels(out))
    with pytest.raises(InputError, match="units 'K'"):
        open_data(saved(LEVELS.assign_attrs(units="degC")), like=out)


@pytest.mark.filterwarnings("ignore:Consolidated")
def test_variables_on_a_curvilinear_grid_are_matched_by_name(tmp_path):
    both = xr.Dataset({"sst": CUBE, "wind": (CUBE**2).assign_attrs(units="m/s")})
    both = both.assign_coords(east=CUBE["lat"] * CUBE["lon"])
    both.to_zarr(tmp_path / "a.zarr", zarr_format=2)
    both[["wind", "sst"]].to_netcdf(tmp_path / "b.nc")
    run(
        "kmeans",
        tmp_path / "a.zarr",
        "--var",
        "sst,wind",
        "-k",
        3,
        "-o",
        out := tmp_path / "r.zarr",
    )
    run("predict", out, tmp_path / "b.nc", "--var", "wind,sst", "-o", tmp_path / "p.zarr")
    xr.testing.assert_equal(labels(tmp_path / "p.zarr"), labels(out))
    np.testing.assert_array_equal(labels(out)["east"], both["east"])


def test_a_result_remembers_what_is_missing(tmp_path):
    values = np.where(np.arange(24)[:, None] % 8, CUBE.values.reshape(24, 5), -999)
    np.save(path := tmp_path / "x.npy", values)
    run("kmeans", path, "--na", -999, "-k", 2, "-o", out := tmp_path / "r.zarr")
    assert np.isnan(open_data(path, like=out)["features"]).sum() == 15
    assert not np.isnan(open_data(path, like=out, not_na=-999)["features"]).any()


@pytest.mark.parametrize("shape", [(30, 40, 1), (30, 1, 40)])
def test_series_with_one_channel(tmp_path, shape):
    curves = np.sin(np.outer(1 + np.arange(30) % 2, np.arange(40)) / 4)
    np.save(path := tmp_path / "x.npy", (curves + RNG.normal(0, 0.05, (30, 40))).reshape(shape))
    summary = run("series", path, "-k", 2, "-o", tmp_path / "r.zarr")
    assert (summary["n_samples"], summary["n_features"]) == (30, 40)
    assert open_data(path, like=tmp_path / "r.zarr")["features"].shape == (30, 40)


@pytest.mark.filterwarnings("ignore:Consolidated")
@pytest.mark.parametrize("seed", range(8))
def test_split_coordinate_order_and_chunks_change_nothing(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(store, "BLOCK_VALUES", int(rng.choice([16, 2**22])))
    dims = [["time"], ["lat", "lon"]][seed % 2]
    along = rng.choice(CUBE.dims)
    cut = int(rng.integers(1, CUBE.sizes[along]))
    for i, stretch in enumerate((slice(cut), slice(cut, None))):
        order = {dim: rng.permutation(n) for dim, n in CUBE.sizes.items()} | {along: stretch}
        part = CUBE.isel(order).transpose(*rng.permutation(CUBE.dims))
        chunks = tuple(int(rng.integers(1, n + 1)) for n in part.shape)
        part.to_zarr(tmp_path / f"{i}.zarr", encoding={"sst": {"chunks": chunks}})
    found = open_data(tmp_path / "*.zarr", feature_dim=dims)["features"].compute()
    if dims[1:]:
        found = found.set_index(feature=dims).unstack()
    found = found if dims[1:] else found.rename(feature="time")
    xr.testing.assert_equal(found.reindex_like(CUBE).transpose(*CUBE.dims), CUBE)
