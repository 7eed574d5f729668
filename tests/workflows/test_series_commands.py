import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.metrics import adjusted_rand_score as ari
from typer.testing import CliRunner

import shoalkit
from benchmarks.shapes import days, events, lags
from shoalkit import InputError
from shoalkit.cli.commands import app
from shoalkit.io.output import store


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command):
        printed = CliRunner().invoke(app, command.split(), catch_exceptions=False).stdout
        return json.loads(printed) if "--json" in command else printed

    return run


def night(name, X, classes):
    """A table whose columns are named after the night's own dates."""
    frame = pd.DataFrame(X).add_prefix(f"{name}_")
    frame.assign(kind=classes, meter=[f"{name}{i}" for i in range(len(X))]).to_csv(
        name, index=False
    )


def test_nightly_updates_append_labels_and_open_clusters(run):
    X, classes = events(300, 64)
    night("mon", X, classes)
    wave = np.sin(np.linspace(0, 40, 50)) + np.random.default_rng(0).normal(0, 0.1, (20, 50))
    night("tue", wave, 9)
    first = run("series mon -o r.zarr --label kind --id meter --json")
    assert first["n_clusters"] == 4 and first["agreement"]["ari"] > 0.95
    before = xr.open_zarr("r.zarr")["labels"].values

    summary = run("series tue --ragged --update r.zarr --export tue.csv --json")
    assert (summary["n_samples"], summary["n_added"], summary["new_clusters"]) == (320, 20, [4])
    assert "nothing has changed" in run("series tue --ragged --update r.zarr")
    result = xr.open_zarr("r.zarr")
    assert result["labels"].values.tolist() == [*before, *[4] * 20]
    assert result["id"].values[[0, -1]].tolist() == ["mon0", "tue19"]
    assert result["sizes"].values.tolist() == np.bincount(result["labels"]).tolist()
    assert pd.read_csv("tue.csv")["cluster"].tolist() == [4] * 20
    np.testing.assert_array_equal(shoalkit.load("r.zarr").partial_fit([*wave]).predict(X), before)
    assert run("predict r.zarr tue --ragged -o again.csv --json")["sizes"] == [0, 0, 0, 0, 20]


@pytest.mark.parametrize("order", [1, -1])
def test_an_update_keeps_numbers_and_words_as_ids(run, order):
    ids = [[10**12 + i for i in range(60)], [f"meter number {i}" for i in range(60)]][::order]
    for seed, names in enumerate(ids):
        frame = pd.DataFrame(events(60, 32, seed=seed)[0]).add_prefix("t")
        frame.assign(meter=names).to_csv(f"{seed}.csv", index=False)
    run("series 0.csv --id meter -k 4 -o r.zarr")
    run("series 1.csv --update r.zarr")
    assert xr.open_zarr("r.zarr")["id"].values.tolist() == [*map(str, ids[0] + ids[1])]


@pytest.mark.parametrize("form", ["csv", "zarr"])
def test_equal_values_are_a_new_batch_unless_the_names_are_equal_too(run, form):
    values = {"a": events(20, 32)[0], "b": events(20, 32, seed=1)[0]}

    def batch(key, first):
        name, ids = f"{key}{first}.{form}", pd.RangeIndex(first, first + 20, name="meter")
        if form == "csv":
            pd.DataFrame(values[key], ids).add_prefix("t").to_csv(name)
            return f"{name} --id meter"
        cube = xr.DataArray(values[key], {"meter": ids}, ["meter", "time"], name="load")
        cube.to_zarr(name, mode="w", zarr_format=2)
        return f"{name} --feature-dim time"

    run(f"series {batch('a', 0)} -k 2 --metric euclidean -o r.zarr")
    for key, first, added in [
        ("a", 0, 0),
        ("a", 20, 20),
        ("a", 20, 0),
        ("b", 40, 20),
        ("a", 40, 20),
    ]:
        assert run(f"series {batch(key, first)} --update r.zarr --json")["n_added"] == added


def test_a_failed_update_changes_nothing(run, tmp_path, monkeypatch):
    np.save("a.npy", events(60, 32)[0])
    np.save("b.npy", events(60, 32, seed=1)[0])
    run("series a.npy -k 4 -o r.zarr")
    before = xr.open_zarr("r.zarr").load()
    for options, message in [("-k 5", "n_clusters=4"), ("-o x.zarr", "either -o")]:
        with pytest.raises(InputError, match=message):
            run(f"series b.npy --update r.zarr {options}")
    monkeypatch.setattr(store, "seal", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run("series b.npy --update r.zarr")
    xr.testing.assert_identical(xr.open_zarr("r.zarr").load(), before)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.npy", "b.npy", "r.zarr"]


def test_rows_of_unequal_length(run, tmp_path):
    rows = [np.sin(np.linspace(0, 6 + 12 * (i % 2), 20 + i)).round(3) for i in range(40)]
    (tmp_path / "a.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    assert run("series a.csv --ragged -k 2 -o r.zarr --json")["n_skipped"] == 0
    assert ari(xr.open_zarr("r.zarr")["labels"], np.arange(40) % 2) == 1
    run("ingest a.csv --ragged --allow-missing -o a.zarr")
    run("series a.zarr -k 2 -o again.zarr")
    assert shoalkit.load("r.zarr").ragged and shoalkit.load("again.zarr").ragged


def test_ragged_holds_for_one_batch_and_otherwise_missing_ends_are_gaps(run):
    def waves(length, seed):
        shapes = np.sin(np.outer([6, 18] * 20, np.linspace(0, 1, length)))
        return np.random.default_rng(seed).normal(shapes, 0.05)

    np.save("a.npy", waves(48, 0))
    np.save("short.npy", np.c_[waves(30, 1), np.full((40, 18), np.nan)])
    np.save("outage.npy", np.c_[waves(48, 2)[:, :38], np.full((40, 10), np.nan)])
    run("series a.npy --metric euclidean -o r.zarr")
    run("predict r.zarr short.npy --ragged -o l.csv")
    assert run("series short.npy --ragged --update r.zarr --json")["new_clusters"] == []
    assert run("series outage.npy --update r.zarr --json")["new_clusters"] == []
    first, *later = xr.open_zarr("r.zarr")["labels"].values.reshape(3, 40)
    np.testing.assert_array_equal([*later, pd.read_csv("l.csv")["cluster"]], [first] * 3)


def test_distances_and_odd_series_on_fit_update_and_predict(run, tmp_path):
    X, classes = days(500, 48, noise=0.1)
    X[[5, 420]], X[9] = np.random.default_rng(0).normal(size=(2, 48)), 3
    frame = pd.DataFrame(X, pd.Index([f"<m{i}>" for i in range(500)], name="meter")).add_prefix("t")
    frame[:400].to_csv("a.csv")
    frame[400:].to_csv("b.csv")
    summary = run("series a.csv --id meter --distances -o r.zarr --report r.html --json")
    assert summary["metric"] == "dtw" and summary["n_odd"] == 2
    assert {odd["id"] for odd in summary["odd_series"]} == {"<m5>", "<m9>"}
    assert "<td>&lt;m5&gt;</td>" in (tmp_path / "r.html").read_text()
    (odd,) = run("series b.csv --update r.zarr --json")["odd_series"]
    assert (odd["id"], odd["row"]) == ("<m420>", 20)
    run("predict r.zarr b.csv --distances -o labels.csv")
    result = xr.open_zarr("r.zarr")
    assert ari(np.delete(result["labels"], [5, 9, 420]), np.delete(classes, [5, 9, 420])) == 1
    assert result["distance"][420] == pytest.approx(odd["distance"])
    np.testing.assert_allclose(pd.read_csv("labels.csv")["distance"], result["distance"][400:])


def test_channels_from_variables_and_from_bare_arrays(run):
    X, classes = lags(90, 48)
    variables = {name: (("station", "hour"), X[:, :, c]) for c, name in enumerate("ab")}
    xr.Dataset(variables, {"hour": np.arange(48)}).to_netcdf("x.nc")
    np.save("x.npy", X)
    np.save("aeon.npy", X.transpose(0, 2, 1))
    np.save("four.npy", X.reshape(90, 24, 4))
    inputs = ["x.nc --var a,b --feature-dim hour", "x.nc --var a,b", "x.npy"]
    for given in [*inputs, "aeon.npy --feature-dim 1,2"]:
        assert run(f"series {given} -k 3 -o r.zarr --overwrite --json")["n_channels"] == 2
        labels = xr.open_zarr("r.zarr")["labels"].values
        assert ari(labels, classes) == 1
        run(f"predict r.zarr {given.split()[0]} -o p.zarr --overwrite")
        np.testing.assert_array_equal(xr.open_zarr("p.zarr")["labels"], labels)
    with pytest.raises(InputError, match="has 2 channels"):
        run("predict r.zarr four.npy -o q.zarr")
