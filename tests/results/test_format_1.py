"""Stores written by release 0.1.0 open whole, predict as they did, and draw a report."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import shoalkit
from shoalkit.cli.commands import app

# Each result, the new input that the release predicted for, and what its report says.
RESULTS = {
    "kmeans": ("new_table.csv", "k-means", "60 rows in 3 clusters"),
    "encoded": ("new_table.csv", "k-means", "60 rows in 3 clusters"),
    "grid": ("new_grid.nc", "k-means", "29 cells in 3 clusters"),
    "fuzzy": ("new_table.csv", "Fuzzy c-means", "60 rows in 3 clusters"),
    "series": ("new_series.csv", "Time series", "24 series in 2 clusters"),
    "updated": ("new_series.csv", "Time series", "48 series in 3 clusters"),
    "services": ("new_curves.npy", "Web services", "8 services in 2 clusters"),
    "profile": ("new_ranks.csv", "Performance profile", "16 ranks in 2 groups"),
}
PAGES = {name: said for name, (_, *said) in RESULTS.items()} | {
    "labels": ("Prediction", "60 rows in 3 clusters"),
    "profile_labels": ("Performance profile", "16 ranks in 2 groups"),
}


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format_1")
    shutil.unpack_archive(Path(__file__).with_name("format_1") / "stores.zip", folder)
    return folder


@pytest.fixture(autouse=True)
def inside(stores, monkeypatch):
    monkeypatch.chdir(stores)


def run(*arguments):
    return app(list(map(str, arguments)), standalone_mode=False)


def released_labels(name):
    return pd.read_csv(f"{name}.labels.csv")["cluster"].to_numpy()


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_loads_whole(name):
    stored, model = xr.open_zarr(f"{name}.zarr"), shoalkit.load(f"{name}.zarr")
    np.testing.assert_array_equal(model.labels_, stored["labels"])
    again = model.to_dataset()
    assert {"centers", "sizes", "projection"} <= set(again) & set(stored)
    for variable in set(again) & set(stored):
        np.testing.assert_array_equal(again[variable], stored[variable])
    summary = model.summary()
    assert (summary["seed"], summary["scores"]) == (stored.attrs["seed"], stored.attrs["scores"])


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_predicts_as_it_did(name, tmp_path):
    run("predict", f"{name}.zarr", RESULTS[name][0], "-o", tmp_path / "labels.csv")
    found = pd.read_csv(tmp_path / "labels.csv")
    pd.testing.assert_frame_equal(found, pd.read_csv(f"{name}.labels.csv"), atol=1e-5)


def test_loaded_estimators_predict_as_they_did():
    table = pd.read_csv("new_table.csv")
    for name, X in {
        "kmeans": table[["z", "x", "y"]],
        "fuzzy": table[["x", "y", "z"]],
        "encoded": table,
        "grid": xr.load_dataarray("new_grid.nc"),
        "series": pd.read_csv("new_series.csv", index_col="meter"),
        "services": np.load("new_curves.npy"),
    }.items():
        labels = shoalkit.load(f"{name}.zarr").predict(X)
        np.testing.assert_array_equal(np.ravel(labels), released_labels(name), name)


def test_memberships_are_those_that_were_stored():
    found = shoalkit.load("fuzzy.zarr").predict_proba(pd.read_csv("table.csv")[["x", "y", "z"]])
    np.testing.assert_allclose(found, xr.open_zarr("fuzzy.zarr")["memberships"], atol=1e-5)


@pytest.mark.parametrize("name", PAGES)
def test_a_store_draws_its_report(name):
    method, headline = PAGES[name]
    page = shoalkit.report(f"{name}.zarr").html
    assert f">{method}<" in page and headline in page and "<svg" in page


@pytest.mark.parametrize(("name", "result"), [("data", None), ("data_encoded", "encoded")])
def test_ingested_data_opens_whole(name, result, tmp_path):
    stored, data = xr.open_zarr(f"{name}.zarr"), shoalkit.open_data(f"{name}.zarr")
    for variable in stored:
        np.testing.assert_array_equal(data[variable], stored[variable])
    summary = run("kmeans", f"{name}.zarr", "-k", 3, "-o", tmp_path / "out.zarr")
    assert summary["sizes"] == [20] * 3 and ("profiles" in summary) == bool(result)
    if result:
        assert run("predict", "encoded.zarr", f"{name}.zarr", "-o", tmp_path / "l.csv")
        labels = pd.read_csv(tmp_path / "l.csv")["cluster"]
        np.testing.assert_array_equal(labels, xr.open_zarr("encoded.zarr")["labels"])


def test_an_updated_result_knows_its_batches_and_takes_more(tmp_path):
    path = shutil.copytree("updated.zarr", tmp_path / "updated.zarr")
    for batch in ("series.csv", "more_series.csv"):
        assert run("series", batch, "--update", path)["n_added"] == 0
    assert run("series", "new_series.csv", "--update", path)["n_added"] == 24
    np.testing.assert_array_equal(xr.open_zarr(path)["labels"][48:], released_labels("updated"))
    again = pd.read_csv("more_series.csv")
    again.assign(meter="other_" + again["meter"]).to_csv(tmp_path / "other.csv", index=False)
    assert run("series", tmp_path / "other.csv", "--update", path)["n_added"] == 24


def test_outages_add_no_cluster_to_an_old_result(tmp_path):
    path = shutil.copytree("series.zarr", tmp_path / "series.zarr")
    for lost in (8, 10):
        table = pd.read_csv("series.csv")
        table.iloc[:, -lost:] = np.nan
        table.to_csv(tmp_path / "outage.csv", index=False)
        assert run("series", tmp_path / "outage.csv", "--update", path)["sizes"][2:] == []
