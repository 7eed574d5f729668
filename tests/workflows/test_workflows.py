"""Whole workflows, called as the commands call them."""

import json
import shutil
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.datasets import make_blobs

from shoalkit import InputError, KMeans, load, open_data
from shoalkit.io.options import ReadOptions
from shoalkit.io.output import store
from shoalkit.io.tables import reader as tables
from shoalkit.options import Output, ResultOutput
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.fit import fit
from shoalkit.workflows.ingest import ingest
from shoalkit.workflows.predict import predict

X, Y = make_blobs(300, 3, centers=3, random_state=1)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(kind=np.array(["x", "y", "z"])[Y])
HERE = ClusterOptions()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("t.csv", index=False)
    yield tmp_path
    assert not list(tmp_path.glob(".*")), "a job left its workspace behind"


def kmeans(source, output="out.zarr", k=3, overwrite=False, export=None, **options):
    estimator = KMeans(k, init="k-means++", random_state=0)
    to = ResultOutput(output, overwrite, export)
    return fit(estimator, source, to, ReadOptions(**options), HERE).to_json()


def label(source, output="l.csv", **options):
    return predict("out.zarr", source, Output(output, True), ReadOptions(**options), HERE).to_json()


def stored_labels():
    return xr.open_zarr("out.zarr")["labels"].values


def nearest(rows, centers):
    return ((rows[..., None, :] - centers) ** 2).sum(axis=-1).argmin(axis=-1)


@pytest.mark.filterwarnings("error")
def test_a_result_is_plain_zarr_and_loads_as_the_estimator():
    summary = kmeans("t.csv", label="kind")
    result = xr.open_zarr("out.zarr")
    centers, labels = result["centers"].values, result["labels"]
    assert (labels.dims, labels.dtype) == (("sample",), np.int32)
    np.testing.assert_array_equal(labels, nearest(X, centers))
    assert summary["inertia"] == pytest.approx(((X - centers[labels]) ** 2).sum())
    assert summary["agreement"]["ari"] == 1
    assert json.loads(json.dumps(summary))["sizes"] == np.bincount(labels).tolist()
    assert {"shoalkit_format", "settings", "seed", "fingerprint", "versions"} <= set(result.attrs)
    model = load("out.zarr")
    np.testing.assert_array_equal(model.predict(FRAME[["c", "b", "a"]]), labels)
    np.testing.assert_array_equal(model.labels_, labels)


def test_a_large_table_and_its_store_give_one_result(monkeypatch):
    monkeypatch.setattr(tables, "BLOCK_VALUES", 64)
    monkeypatch.setattr(store, "BLOCK_VALUES", 64)
    keys = [f"k{i}" for i in range(300)]
    FRAME.assign(key=keys, w=Y + 1.0).to_csv("t.csv", index=False)
    options = {"label": "kind", "id": "key", "weight": "w"}
    ingest("t.csv", Output("data.zarr"), ReadOptions(**options), HERE)
    direct = kmeans("t.csv", "direct.zarr", **options)
    summary = kmeans("data.zarr", export="l.parquet", label=3)
    assert summary | {"output": ""} == direct | {"output": ""}
    expected = KMeans(3, init="k-means++", random_state=0).fit(X, sample_weight=Y + 1.0)
    assert summary["inertia"] == pytest.approx(expected.inertia_, rel=1e-5)
    exported = pd.read_parquet("l.parquet").to_dict("list")
    assert exported == {"key": keys, "cluster": stored_labels().tolist()}
    assert label("t.csv")["sizes"] == summary["sizes"]


def test_predict_matches_columns_by_name_or_else_by_position():
    kmeans("t.csv", label="kind")
    np.save("x.npy", X)
    FRAME.to_csv("bare.csv", index=False, header=False)
    FRAME[["c", "a", "b"]].assign(new=7.5).rename(columns=str.upper).to_parquet("t.parquet")
    for source in ("x.npy", "bare.csv", "t.parquet"):
        label(source)
        np.testing.assert_array_equal(pd.read_csv("l.csv")["cluster"], stored_labels())
    FRAME.rename(columns={"b": "d"}).to_csv("other.csv", index=False)
    with pytest.raises(InputError, match="lacks the fitted columns 'b'"):
        label("other.csv")
    label("other.csv", "l.zarr", columns="a,d,c")
    np.testing.assert_array_equal(xr.open_zarr("l.zarr")["labels"], stored_labels())
    np.save("x.npy", X[:, :2])
    with pytest.raises(InputError, match="fitted on 3 columns, but the input offers 2"):
        label("x.npy")


def test_rows_with_gaps_are_counted_and_labelled():
    FRAME.assign(a=FRAME["a"].mask(FRAME.index == 5)).to_csv("t.csv", index=False)
    with pytest.warns(UserWarning, match="1 of 300 rows"):
        assert kmeans("t.csv")["n_skipped"] == 1
    assert np.flatnonzero(stored_labels() < 0).tolist() == [5]


def test_exported_text_stays_text():
    keys = ["=1+1", "@cmd", "-5", "+x", "007", 'a,"b"'] * 50
    FRAME.assign(**{"=key": keys}).to_csv("t.csv", index=False)
    kmeans("t.csv", id="=key", export="l.csv")
    exported = pd.read_csv("l.csv", dtype=str)
    assert exported["'=key"][:6].tolist() == ["'=1+1", "'@cmd", "-5", "'+x", "007", 'a,"b"']
    label("t.csv", "l.parquet")
    assert pd.read_parquet("l.parquet")["=key"].tolist() == keys


def test_an_encoding_is_stored_and_copes_with_new_categories():
    ingest("t.csv", Output("data.zarr"), ReadOptions(encode=True), HERE)
    summary, labels = kmeans("data.zarr"), stored_labels()
    for j, profile in enumerate(summary["profiles"]):
        assert profile["kind"] == f"{FRAME['kind'][labels == j].iloc[0]} (100%, overall 33%)"
        assert profile["a"].startswith(f"{X[labels == j, 0].mean():.4g} ")
    new = FRAME[["kind", "c", "b", "a"]].assign(kind="unseen")
    new.to_csv("new.csv", index=False)
    label("new.csv")
    model = load("out.zarr")
    for found in (
        pd.read_csv("l.csv")["cluster"],
        model.predict(new),
        model.predict(dd.from_pandas(new, npartitions=3)).compute(),
        model.predict(open_data("new.csv", like="out.zarr")["features"]),
    ):
        np.testing.assert_array_equal(found, labels)


@pytest.mark.filterwarnings("error::UserWarning")
def test_labels_go_back_on_the_grid():
    values = np.random.default_rng(0).normal(size=(12, 18, 36))
    values[:, 3] = np.nan
    coords = {"time": pd.date_range("2020", periods=12), "lat": np.linspace(85, -85, 18)}
    cube = xr.DataArray(values, coords | {"lon": np.arange(36) * 10.0}, name="sst")
    cube["lat"].attrs["units"] = "degrees_north"
    cube.to_netcdf("cube.nc", encoding={"sst": {"chunksizes": (1, 9, 12), "zlib": True}})
    assert kmeans("cube.nc", feature_dim="time")["n_skipped"] == 36
    result = xr.open_zarr("out.zarr")
    expected = nearest(values.transpose(1, 2, 0), result["centers"].values)
    expected[3] = -1
    xr.testing.assert_equal(result["labels"], cube.isel(time=0, drop=True).copy(data=expected))
    assert result["lat"].attrs["units"] == "degrees_north"
    np.testing.assert_array_equal(load("out.zarr").predict(cube), expected)
    label("cube.nc")
    table = pd.read_csv("l.csv").set_index(["lat", "lon"])["cluster"]
    assert table.to_dict() == result["labels"].to_series().to_dict()


def test_only_our_own_outputs_are_replaced_and_only_on_request(folder):
    kmeans("t.csv")
    with pytest.raises(InputError, match="--overwrite"):
        kmeans("t.csv", k=2)
    with pytest.raises(InputError, match="cannot make 999 clusters"):
        kmeans("t.csv", k=999, overwrite=True)
    assert load("out.zarr").n_clusters_ == 3
    kmeans("t.csv", k=2, overwrite=True)
    assert load("out.zarr").n_clusters_ == 2

    xr.Dataset({"x": ("n", [1])}).to_zarr("theirs.zarr", zarr_format=2)
    FRAME.to_parquet("theirs.parquet")
    FRAME.assign(cluster=1).to_csv("theirs.csv", index=False, quoting=2)
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    for output in ("theirs.zarr", "theirs.parquet", "theirs.csv", "t.csv", "out.zarr", "."):
        with pytest.raises(InputError, match=r"not be replaced|change the input"):
            label("t.csv", output)
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_result_is_not_data_nor_data_a_result(folder):
    kmeans("t.csv")
    with pytest.raises(InputError, match="not data to cluster"):
        open_data("out.zarr")
    with pytest.raises(InputError, match="not a shoalkit result"):
        load("t.csv")
    (folder / "out.zarr/centers/c/0/0").unlink()
    with pytest.raises(InputError, match="lacks the chunks 'centers/c/0/0'"):
        load("out.zarr")


def test_a_result_of_format_1_still_opens():
    """The archive stands for users' stored results, so it is never made again."""
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), "out.zarr")
    model = load("out.zarr")
    assert model.labels_.values.tolist() == [1, 1, 0, 0]
    assert model.summary()["inertia"] == pytest.approx(1.0063853740913875)
    Path("new.csv").write_text("key,seen,colour,size\nx,01/04/2024,blue,9\ny,04/01/2024,pink,1\n")
    label("new.csv")
    assert pd.read_csv("l.csv").values.tolist() == [["x", 0], ["y", 1]]


def test_the_incident_log_keeps_every_row(shared_data):
    path = shared_data / "tables" / "incident_event_log.csv.gz"
    summary = kmeans(str(path), encode=True, label="incident_state", max_categories=4)
    assert (summary["n_samples"], summary["n_skipped"]) == (141_712, 0)
    raw = pd.read_csv(path, usecols=["opened_at"])["opened_at"]
    opened = pd.to_datetime(raw, format="%d/%m/%Y %H:%M")[stored_labels() == 0].mean()
    assert summary["profiles"][0]["opened_at"].startswith(f"{opened:%Y-%m-%d}")
