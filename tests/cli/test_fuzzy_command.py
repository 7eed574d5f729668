import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.datasets import make_blobs
from typer.testing import CliRunner

from shoalkit import InputError, load
from shoalkit.cli.commands import app
from shoalkit.clustering.fuzzy.options import FuzzyOptions


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = make_blobs(900, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)[0]
    frame = pd.DataFrame(X, columns=["x", "y"]).assign(hum=np.random.default_rng(0).random(900))
    frame.to_csv("rows.csv", index=False)
    return frame


def run(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout


def test_memberships_are_stored_on_request(table):
    summary = json.loads(run("fuzzy rows.csv -o out.zarr --memberships --json"))
    assert summary["sizes"] == [300] * 3 and summary["m"] == 2
    assert summary["feature_weights"] == {"x": 1, "y": 1, "hum": 0}
    result = xr.open_zarr("out.zarr")
    assert result["feature_weights"].sel(feature="hum") == 0
    np.testing.assert_array_equal(result["memberships"].argmax("cluster"), result["labels"])
    np.testing.assert_allclose(load("out.zarr").predict_proba(table), result["memberships"])

    printed = run("fuzzy rows.csv -o out.zarr --overwrite -k 2:5 -m 1.5")
    assert all(text in printed for text in ("hum=0", "m 1.5", "Xie-Beni", "partition entropy"))
    assert "memberships" not in xr.open_zarr("out.zarr")


def test_kmeans_takes_weights_and_unnamed_columns_keep_their_places(table):
    table.to_csv("bare.csv", index=False, header=False)
    line = "kmeans bare.csv -o out.zarr -k 2 --label 0 --feature-weights 2,0 --json"
    assert json.loads(run(line))["feature_weights"] == {"1": 2, "2": 0}


def test_options_become_settings():
    for text, value in {"none": None, "esd": "esd", "1, 0": [1, 0], "a=b=2": {"a=b": 2}}.items():
        assert FuzzyOptions(feature_weights=text).settings()["feature_weights"] == value
    for bad in ({"feature_weights": "a=1,2"}, {"feature_weights": "pca"}, {"m": "soft"}):
        with pytest.raises(InputError, match="takes"):
            FuzzyOptions(**bad).settings()
