import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.datasets import make_blobs

from shoalkit import InputError
from shoalkit.cli.commands import app


def run(line):
    return app(line.split(), standalone_mode=False)


def test_nightly_rows_move_the_centres_and_count_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, truth = make_blobs(600, centers=[[0, 0], [0, 20], [20, 0]], random_state=0)
    table = pd.DataFrame(X, columns=["x", "y"]).assign(w=np.arange(600) % 3 + 0.5)
    table[:300].to_csv("mon.csv", index=False)
    table[300:].iloc[:, ::-1].to_csv("tue.csv", index=False)
    first = run("kmeans mon.csv -k 3 --seed 4 --weight w -o r.zarr")
    summary = run("kmeans tue.csv --update r.zarr")
    assert (summary["n_samples"], summary["n_added"], summary["sizes"]) == (600, 300, [200] * 3)
    np.testing.assert_allclose(summary["centers"], first["centers"], atol=0.3)

    labels = xr.open_zarr("r.zarr")["labels"].values
    assert len(set(zip(labels, truth, strict=True))) == 3
    means = [np.average(X[labels == j], 0, table["w"][labels == j]) for j in range(3)]
    np.testing.assert_allclose(summary["centers"], means, atol=1e-6)
    assert run("kmeans tue.csv --update r.zarr")["n_added"] == 0
    with pytest.raises(InputError, match="cannot change"):
        run("kmeans tue.csv -k 4 --update r.zarr")
