"""From a gridded file to a NetCDF result, against xarray and scikit-learn."""

import json
from pathlib import Path

import dask.dataframe as dd
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn import cluster, decomposition

import shoalkit
from shoalkit import InputError, KMeans, load, open_data
from shoalkit.cli.commands import app
from shoalkit.io.output import store

QUICK = "-k 3 --init k-means++"
MAPS = f"--feature-dim lat,lon {QUICK}"


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line, *more):
    return app([*line.split(), *more], standalone_mode=False)


def grid(path="g.nc", calendar="standard", start="2001", n=48, freq="MS", seed=0):
    """Three regimes on a seasonal cycle, with land."""
    rng = np.random.default_rng(seed)
    time = xr.date_range(start, periods=n, freq=freq, calendar=calendar)
    values = np.random.default_rng(9).normal(0, 3, (3, 4, 5))[rng.integers(3, size=n)]
    values += 280 + 9 * np.sin(np.array(time.month))[:, None, None] + rng.normal(size=values.shape)
    values[:, 1, 2] = np.nan
    about = {"units": "K", "standard_name": "sea_surface_temperature", "grid_mapping": "crs"}
    lat = "lat", [75.0, 50, 25, 0], {"units": "degrees_north", "standard_name": "latitude"}
    data = xr.Dataset(
        {
            "sst": (("time", "lat", "lon"), values, about),
            "crs": ((), 0, {"grid_mapping_name": "latitude_longitude"}),
        },
        {"time": time, "lat": lat, "lon": np.arange(5.0)},
    )
    data.to_netcdf(path)
    return data["sst"]


def less(values, rule, base=None):
    base = values if base is None else base
    if rule == "mean":
        return values - base.mean("time")
    return values.groupby(f"time.{rule}") - base.groupby(f"time.{rule}").mean()


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
@pytest.mark.parametrize("rule", ["mean", "month", "dayofyear"])
def test_anomalies_are_xarrays(monkeypatch, rule, calendar):
    monkeypatch.setattr(store, "BLOCK_VALUES", 1024)
    sst = grid(calendar=calendar, n=200, freq="10D" if calendar == "360_day" else "5D")
    sst[5:90:7, 0, 0] = np.nan
    sst.drop_attrs(deep=False).to_netcdf("g.nc")
    expected = less(sst, rule)
    for dims, order in {"lat,lon": (0, 1, 2), "time": (1, 2, 0), "lon": (0, 1, 2)}.items():
        found = open_data("g.nc", feature_dim=dims, anomalies=rule, allow_missing=True)["features"]
        np.testing.assert_allclose(
            found.values.ravel(), expected.values.transpose(order).ravel(), atol=1e-9
        )


def test_a_second_coordinate_along_time_parts_no_series():
    sst = grid("plain.nc")
    sst.assign_coords(issued=sst.time - np.timedelta64(1, "D")).drop_attrs(deep=False).to_netcdf(
        "g.nc"
    )
    found = open_data("g.nc", feature_dim="time", anomalies="month")["features"]
    np.testing.assert_allclose(found, less(sst, "month").transpose(..., "time"), atol=1e-9)


def test_anomalies_that_cannot_be_taken():
    grid(n=12)
    with pytest.raises(InputError, match="no period occurs twice"):
        open_data("g.nc", feature_dim="lat,lon", anomalies="month")
    grid().drop_vars("time").drop_attrs().to_netcdf("bare.nc")
    with pytest.raises(InputError, match="needs dates"):
        open_data("bare.nc", feature_dim="lat,lon", anomalies="month")
    run(f"kmeans g.nc {MAPS} --anomalies month -o r.zarr --where", "month(time) < 7")
    with pytest.raises(InputError, match="no data in month 7"):
        run("predict r.zarr g.nc -o p.zarr --where true")


@pytest.mark.parametrize("path", ["r.nc", "r.zarr"])
def test_the_cut_and_the_climatology_are_replayed(path):
    old, new = grid(), grid("new.nc", start="2005", n=14, seed=1)
    cut = "month(time) != 3"
    summary = run(f"kmeans g.nc {MAPS} --anomalies month --area-weights -o {path} --where", cut)
    assert (summary["n_filtered"], summary["n_skipped"]) == (4, 0)
    model, expected = load(path), less(new, "month", old).where(new.time.dt.month != 3)
    like = open_data("new.nc", like=path)["features"]
    np.testing.assert_allclose(like.values.reshape(new.shape), expected, atol=1e-9)

    centers = xr.open_dataset(path)["centers_sst"]
    squares = (expected - centers) ** 2 * np.cos(np.deg2rad(new.lat))
    labels = squares.sum(["lat", "lon"]).argmin("cluster").where(new.time.dt.month != 3, -1)
    assert run(f"predict {path} new.nc -o p.nc")["n_filtered"] == 1
    np.testing.assert_array_equal(xr.open_dataset("p.nc")["labels"], labels)
    for X in (like, like * 1, new, new.to_dataset(), new.sortby("lat").transpose().chunk()):
        np.testing.assert_array_equal(model.predict(X), labels)

    run(f"kmeans new.nc --update {path}")
    assert load(path).labels_.shape == (62,) and load(path).n_filtered_ == 5
    np.testing.assert_array_equal(open_data("new.nc", like=path)["features"], like)


def test_ingest_keeps_the_steps():
    grid(), grid("new.nc", start="2005", n=14, seed=1)
    steps = "--feature-dim lat,lon --anomalies month --area-weights --where month(time)!=3"
    run(f"ingest g.nc {steps} -o d.zarr")
    run(f"kmeans d.zarr {QUICK} -o a.nc"), run(f"kmeans g.nc {steps} {QUICK} -o b.nc")
    xr.testing.assert_identical(
        *(xr.load_dataset(p)["centers_sst"].drop_attrs(deep=False) for p in ("a.nc", "b.nc"))
    )
    for source in ("new.nc", "d.zarr"):
        found = [run(f"predict {p}.nc {source} -o p.zarr --overwrite")["sizes"] for p in "ab"]
        assert found[0] == found[1]


def test_cells_as_rows_are_weighed_and_centres_are_curves():
    sst = grid(calendar="noleap")
    run(f"kmeans g.nc --feature-dim time --area-weights {QUICK} -o r.nc --export e.nc")
    result, weights = xr.load_dataset("r.nc"), np.cos(np.deg2rad(sst.lat))
    for j in range(3):
        mean = sst.where(result["labels"] == j).weighted(weights).mean(["lat", "lon"])
        xr.testing.assert_allclose(result["centers_sst"][j].reset_coords(drop=True), mean)
    for path in ("r.nc", "e.nc"):
        with netCDF4.Dataset(path) as file:
            assert file["labels"].grid_mapping == "crs" and file["labels"].dtype == np.int32
            assert file["crs"].grid_mapping_name == "latitude_longitude"
            assert file["lat"].ncattrs() == ["units", "standard_name"]
            assert file.Conventions.startswith("CF-")


def test_several_variables_and_levels():
    sst = grid().drop_attrs(deep=False)
    level = xr.DataArray([1.0, 2.0], {"level": [850, 500]})
    wind = (sst[::-1].assign_coords(time=sst.time) * level).transpose("level", ...)
    both = xr.Dataset(
        {"t": (sst * level).assign_attrs(units="K"), "u": wind.assign_attrs(units="m s-1")}
    )
    both.to_netcdf("two.nc")
    options = "--var t,u --feature-dim level,lat,lon --anomalies month --area-weights"
    run(f"kmeans two.nc {options} {QUICK} -o r.nc")
    result, dims = xr.load_dataset("r.nc"), ["level", "lat", "lon"]
    plain = KMeans(3, feature_dim=dims, init="k-means++", random_state=0).fit(both)
    for name in both:
        for found, labels, values in [
            (result, result["labels"], less(both[name], "month")),
            (plain.to_dataset(), plain.labels_, both[name]),
        ]:
            centers = found[f"centers_{name}"]
            assert centers.dims == ("cluster", *dims) and centers.units == both[name].units
            means = values.groupby(labels.reset_coords(drop=True)).mean().transpose(..., *dims)
            np.testing.assert_allclose(centers, means, atol=1e-9)
    np.testing.assert_array_equal(load("r.nc").predict(both[["u", "t"]]), result["labels"])
    np.testing.assert_array_equal(plain.predict(both), plain.labels_)
    series = open_data("two.nc", var="t,u", feature_dim="time", anomalies="month")["features"]
    expected = less(both, "month").to_dataarray().transpose(*series.dims[:-1], "variable", "time")
    np.testing.assert_allclose(series.values.ravel(), expected.values.ravel(), atol=1e-9)


@pytest.mark.parametrize("path", ["m.nc", "m.zarr"])
def test_a_model_fitted_in_python_is_saved_with_its_steps(path):
    sst = grid()
    data = open_data("g.nc", feature_dim=["lat", "lon"], anomalies="month", area_weights=True)
    model = KMeans(3, pca=4, random_state=0).fit(data["features"])
    shoalkit.save(model, path)
    np.testing.assert_array_equal(load(path).predict(sst), model.labels_)
    assert run(f"predict {path} g.nc -o p.csv")["sizes"] == model.sizes_.tolist()
    with pytest.raises(InputError, match="exists"):
        shoalkit.save(model, path)
    shoalkit.save(load(path), path, overwrite=True)
    np.testing.assert_array_equal(load(path).labels_, model.labels_)
    model.to_dataset().to_netcdf("plain.nc")
    assert load("plain.nc").get_params() == load(path).get_params()


@pytest.mark.parametrize("kind", ["KMeans", "FuzzyCMeans", "SeriesClusterer"])
def test_every_estimator_comes_back_from_netcdf(kind):
    rows = np.sin(np.outer(np.arange(40) % 2 + 1, np.arange(12))) + np.linspace(
        0, 0.1, 480
    ).reshape(40, 12)
    frame = pd.DataFrame(rows).add_prefix("hour ")
    model = getattr(shoalkit, kind)(2, random_state=0).fit(frame)
    shoalkit.save(model, "m.nc")
    assert json.dumps(load("m.nc").summary()) == json.dumps(model.summary())
    np.testing.assert_array_equal(load("m.nc").predict(frame), model.labels_)


def test_tables_in_netcdf_and_frames_through_the_cut():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["x", "y", "w"])
    frame["name"] = [f"é{i}" for i in range(60)]
    frame.to_csv("t.csv", index=False)
    line = f"kmeans t.csv --columns x,y --id name --weight w --where w<0.5 {QUICK} -o r.nc"
    assert run(line)["n_filtered"] == (frame.w >= 0.5).sum()
    result, model = xr.load_dataset("r.nc"), load("r.nc")
    assert result["id"].values.tolist() == frame["name"].tolist()
    for X in (frame, dd.from_pandas(frame, 2)):
        np.testing.assert_array_equal(np.asarray(model.predict(X)), result["labels"])
    with pytest.warns(UserWarning, match="lacks columns of the cut"):
        assert model.predict(frame[["x", "y"]]).min() == 0
    frame[["x", "y"]].to_csv("few.csv", index=False)
    with pytest.raises(InputError, match="--where true"):
        run("predict r.nc few.csv -o p.csv")

    before = Path("r.nc").read_bytes()
    grid("theirs.nc")
    with pytest.raises(InputError, match="not shoalkit's"):
        run(line.replace("r.nc", "theirs.nc --overwrite"))
    at = before.index(result["centers"].values.tobytes())
    Path("bad.nc").write_bytes(before[:at] + b"\x55" * 4 + before[at + 4 :])
    with pytest.raises(InputError, match=r"bad\.nc"):
        load("bad.nc")


def test_regimes_of_ostia_agree_with_xarray_and_scikit_learn(shared_data):
    path = shared_data / "wild" / "ostia_monthly.nc"
    options = "--feature-dim latitude,longitude --anomalies month --area-weights --pca 10 -k 4"
    summary = run(f"kmeans {options} -o regimes.nc", str(path))
    result = xr.load_dataset("regimes.nc", decode_coords="all")

    anomalies = less(xr.load_dataset(path)["surface_temperature"].astype(float), "month")
    weighted = anomalies * np.sqrt(np.cos(np.deg2rad(anomalies.latitude)))
    rows = weighted.stack(cell=["latitude", "longitude"]).dropna("cell")
    pca = decomposition.PCA(10, svd_solver="full")
    scores = pca.fit_transform(rows.values)
    np.testing.assert_allclose(result["explained_variance"], pca.explained_variance_, rtol=1e-3)
    best = cluster.KMeans(4, n_init=50, random_state=0).fit(scores)
    assert summary["inertia"] <= best.inertia_ * 1.001

    labels, maps = result["labels"].values, result["centers_surface_temperature"]
    centers = np.array([scores[labels == j].mean(axis=0) for j in range(4)])
    np.testing.assert_array_equal(cluster.KMeans(4, init=centers).fit(scores).labels_, labels)
    expected = (
        rows[:4].copy(data=pca.inverse_transform(centers)).unstack().reindex_like(anomalies[0])
    )
    expected /= np.sqrt(np.cos(np.deg2rad(anomalies.latitude)))
    np.testing.assert_allclose(maps, expected, atol=5e-3)
    assert maps.units == "K" and maps.encoding["grid_mapping"] == "latitude_longitude"


def test_a_dask_cluster_gives_the_same_regimes(monkeypatch):
    from distributed import Client

    monkeypatch.setattr(store, "BLOCK_VALUES", 256)
    grid()

    def fitted():
        steps = {"anomalies": "month", "area_weights": True, "where": "month(time) != 3"}
        data = open_data("g.nc", feature_dim="lat,lon", **steps)
        return KMeans(3, pca=3, init="k-means++", random_state=0).fit(data)

    here = fitted()
    with Client(processes=False, n_workers=2, threads_per_worker=1, dashboard_address=None):
        shoalkit.save(fitted(), "r.nc")
    np.testing.assert_array_equal(load("r.nc").cluster_centers_, here.cluster_centers_)
    np.testing.assert_array_equal(load("r.nc").labels_, here.labels_)


def test_a_job_file_takes_the_steps_and_series_take_a_cut():
    grid()
    steps = "feature_dim: time\nanomalies: month\nwhere: lat > 10\noutput: r.nc\n"
    Path("job.yaml").write_text(f"command: series\ninputs: g.nc\nk: 2\n{steps}")
    run("run job.yaml")
    assert (load("r.nc").n_filtered_, load("r.nc").n_skipped_) == (5, 1)
    run("predict r.nc g.nc -o p.nc")
    assert (xr.load_dataset("p.nc")["labels"] < 0).sum() == 6
