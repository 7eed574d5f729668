"""A finished fit is never lost, and a store gives away no secret."""

import functools
import http.server
import json
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from shoalkit import InputError, KMeans, load, open_data
from shoalkit.cli.commands import app
from shoalkit.clustering import scores
from shoalkit.io.output import export
from shoalkit.workflows import outputs

FIT = "kmeans t.csv --label kind -k 2 --init k-means++ -o r.zarr"


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kind = np.arange(40) % 2
    rows = np.random.default_rng(0).normal(9 * np.c_[kind, kind])
    pd.DataFrame(rows, columns=["x", "y"]).assign(kind=kind).to_csv("t.csv", index=False)


def run(line):
    return app(line.split(), standalone_mode=False)


def no_memory(*_):
    raise MemoryError


@pytest.mark.parametrize("score", ["agreement_of", "silhouette", "davies_bouldin"])
def test_a_failed_score_is_a_warning(monkeypatch, score):
    monkeypatch.setattr(scores, score, no_memory)
    with pytest.warns(UserWarning, match="scores.*MemoryError"):
        summary = run(FIT)
    assert ("agreement" in summary) == (score != "agreement_of")
    assert load("r.zarr").sizes_.tolist() == summary["sizes"] == [20, 20]


@pytest.mark.parametrize(
    ("module", "name", "path"), [(outputs, "draw", "r.html"), (export, "export", "r.csv")]
)
def test_a_failed_report_or_export_is_an_error_that_leaves_the_fit(monkeypatch, module, name, path):
    monkeypatch.setattr(module, name, no_memory)
    with pytest.raises(InputError, match=f"r.zarr is complete, but {path} failed: MemoryError"):
        run(f"{FIT} --report r.html --export r.csv")
    assert load("r.zarr").sizes_.tolist() == [20, 20] and not Path(path).exists()
    assert not list(Path().glob(".*"))


def test_a_failed_projection_is_a_warning(monkeypatch):
    monkeypatch.setattr(KMeans, "_projection", no_memory)
    with pytest.warns(UserWarning, match="no projection: MemoryError"):
        run(FIT)
    assert load("r.zarr").sizes_.tolist() == [20, 20]


def test_an_export_may_not_go_into_the_store_that_is_replaced():
    run(FIT)
    with pytest.raises(InputError, match=r"would overwrite or change .* r\.zarr"):
        run(f"{FIT} --overwrite --export r.zarr/labels.csv")


@pytest.fixture
def address(tmp_path):
    pytest.importorskip("aiohttp")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_url_is_stored_without_its_password_or_signature(address):
    Path("t.csv").write_text("A title, which is noted\n\n" + Path("t.csv").read_text())
    run(FIT.replace("t.csv", f"http://me:hunter2@{address}/t.csv?signature=abc123"))
    attrs = xr.open_zarr("r.zarr").attrs
    assert attrs["source"] == [f"http://{address}/t.csv"]
    assert "hunter2" not in json.dumps(attrs) and "abc123" not in json.dumps(attrs)


def test_an_absent_chunk_is_noticed_over_http(address):
    run(FIT)
    assert load(f"http://{address}/r.zarr").sizes_.tolist() == [20, 20]
    Path("r.zarr/centers/c/0/0").unlink()
    with pytest.raises(InputError, match="lacks the chunks 'centers/c/0/0'"):
        load(f"http://{address}/r.zarr")


@pytest.mark.filterwarnings("error")
def test_text_ids_of_a_large_table_are_stored_without_a_warning(monkeypatch):
    monkeypatch.setattr("shoalkit.io.tables.lazy.is_large", lambda *_: True)
    names = [f"é{i}" for i in range(40)]
    table = pd.read_csv("t.csv").assign(name=names, kind=["a", "b"] * 20)
    table.to_parquet("t.parquet")
    summary = run(f"{FIT.replace('t.csv', 't.parquet')} --id name --export r.csv")
    assert summary["agreement"]["ari"] == 1
    assert xr.open_zarr("r.zarr")["id"].values.tolist() == names
    assert pd.read_csv("r.csv")["name"].tolist() == names


@pytest.mark.parametrize(("step", "second"), [("1h", "01:00:00"), ("1ms", "00:00:00.001000000")])
def test_exported_times_have_decimals_only_if_they_need_them(step, second):
    times = pd.date_range("2020", periods=2, freq=step, unit="ns")
    labels = xr.Dataset({"labels": ("time", [0, 1])}, {"time": times})
    export.export(Path("r.csv"), labels, None, Path("r.csv"))
    assert Path("r.csv").read_text().splitlines()[2] == f"2020-01-01 {second},1"


def test_an_export_whose_id_has_a_quote_in_its_name_can_be_replaced():
    pd.read_csv("t.csv").rename_axis('size in "').to_csv("named.csv")
    command = "kmeans named.csv --id 0 -k 2 --init k-means++ -o r.zarr --export e.csv --overwrite"
    for _ in range(2):
        app(command.split(), standalone_mode=False)
    assert list(pd.read_csv("e.csv")) == ['size in "', "cluster"]


@pytest.mark.filterwarnings("error::zarr.errors.UnstableSpecificationWarning")
def test_names_stored_as_bytes_become_text():
    pytest.importorskip("netCDF4")
    coords = {"station": np.array([b"=A1", b"Z\xfcrich", "Genève".encode()]), "time": [1, 2]}
    rows = xr.DataArray([[0, 1.5], [9, 8], [1, 1]], coords)
    data = xr.Dataset({"rows": rows, "code": ("station", coords["station"])})
    data.to_netcdf("s.nc", format="NETCDF3_CLASSIC")
    command = "kmeans s.nc -k 2 --init k-means++ -o r.zarr --export e.csv --where station!='Genève'"
    app(command.split(), standalone_mode=False)
    names, table = ["=A1", "Z\ufffdrich", "Genève"], pd.read_csv("e.csv")
    assert xr.open_zarr("r.zarr")["station"].values.tolist() == names
    assert table["station"].tolist() == ["'=A1", *names[1:]]
    assert (table["cluster"] >= 0).tolist() == [True, True, False]
    assert open_data("s.nc", feature_dim="station")["feature"].values.tolist() == names
    for to in ("-k 2 --init k-means++ -o ids.zarr", "--update ids.zarr"):  # adds nothing
        app(f"kmeans s.nc --id code {to}".split(), standalone_mode=False)
    assert xr.open_zarr("ids.zarr")["id"].values.tolist() == names
