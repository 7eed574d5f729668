import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from sklearn.datasets import make_blobs

from shoalkit import InputError
from shoalkit.cli.commands import app


def test_the_summary_the_store_and_the_report_say_how_sure_a_fit_is(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", make_blobs(300, centers=20 * np.eye(3), random_state=0)[0])
    line = "kmeans x.npy -k auto --stability -o r.zarr --report r.html"
    summary = app(line.split(), standalone_mode=False)
    json.dumps(summary, allow_nan=False)
    assert summary["stability"]["jaccard"] == pytest.approx([1, 1, 1])
    np.testing.assert_allclose(xr.open_zarr("r.zarr")["jaccard"], 1)
    for text in (" ".join(capsys.readouterr().out.split()), Path("r.html").read_text("utf-8")):
        assert "The weakest boundary of the 3 groups has a separation" in text
        assert "Every cluster is stable" in text
    with pytest.raises(InputError, match="needs all the rows"):
        app(["kmeans", "x.npy", "--stability", "--update", "r.zarr"], standalone_mode=False)
