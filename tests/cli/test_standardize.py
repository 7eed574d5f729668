"""When a command standardises columns that nobody asked it to."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score

from shoalkit import load
from shoalkit.cli.commands import app
from shoalkit.errors import SpreadWarning

pytestmark = pytest.mark.filterwarnings("error::shoalkit.errors.SpreadWarning")

WINE, CULTIVAR = load_wine(return_X_y=True, as_frame=True)


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    WINE.to_csv("named.csv", index=False)
    WINE.assign(kind=CULTIVAR).iloc[:, ::-1].to_csv("bare.csv", index=False, header=False)
    WINE.set_axis([f"V{i}" for i in range(13)], axis=1).to_parquet("numbered.parquet")
    WINE.set_axis([f"{400 + i}.5" for i in range(13)], axis=1).to_parquet("spectra.parquet")
    WINE.rename(columns=lambda name: name[:12].replace("/", "")).to_xarray().to_netcdf("vars.nc")
    cube = xr.DataArray(WINE.values, {"level": np.arange(13) * 50.0}, ["cell", "level"], name="t")
    cube.to_netcdf("levels.nc")
    np.save("array.npy", WINE)


def kmeans(line):
    """The summary, and whether the clusters are the cultivars, which proline alone hides."""
    summary = app(f"kmeans {line} -k 3 -o r.zarr".split(), standalone_mode=False)
    return summary, adjusted_rand_score(CULTIVAR, load("r.zarr").labels_) > 0.8


@pytest.mark.parametrize("line", ["named.csv", "bare.csv --label 0", "numbered.parquet", "vars.nc"])
def test_separate_quantities_are_standardised_with_a_note(line, capsys):
    summary, found = kmeans(line)
    assert summary["standardized"] and found and "--no-standardize" in capsys.readouterr().out
    assert np.max(summary["centers"]) > 1000


def test_an_ingested_table_is_still_a_table():
    app(["ingest", "bare.csv", "--label", "0", "-o", "d.zarr"], standalone_mode=False)
    assert kmeans("d.zarr")[1]


@pytest.mark.parametrize(
    "line",
    [
        "named.csv --no-standardize",
        "named.csv --feature-weights alcohol=2",
        "spectra.parquet",
        "levels.nc --feature-dim level",
    ],
)
def test_units_that_are_meant_are_kept_without_a_word(line, capsys):
    summary, found = kmeans(line)
    assert not (summary.get("standardized") or found or "standard" in capsys.readouterr().out)


def test_a_bare_array_keeps_its_units_with_a_warning():
    with pytest.warns(SpreadWarning, match="--standardize"):
        assert not kmeans("array.npy")[1]


def test_similar_spreads_are_left_alone():
    pd.DataFrame(WINE / WINE.std() * np.arange(1, 14)).to_csv("mild.csv", index=False)
    assert kmeans("mild.csv")[0]["standardized"] is False and (load("r.zarr").scale_ == 1).all()
