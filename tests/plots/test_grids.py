"""Maps and curves put each centre's values at their own coordinates."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from shoalkit import InputError, KMeans, plots, report
from shoalkit.cli.commands import app

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def quick(X, dims):
    return KMeans(2, init="k-means++", random_state=0, feature_dim=dims).fit(X)


@pytest.fixture
def sea():
    """Six warm months and four cold ones, across the meridian, with one cell of land."""
    coords = {
        "time": pd.date_range("2001", periods=10, freq="MS"),
        "lat": [70.0, 60, 50],
        "lon": [0.0, 10, 340, 350],
    }
    sign = np.array([1, 1, 1, -1, -1, 1, 1, 1, -1, -1])[:, None, None]
    values = 280 + sign * np.arange(1.0, 13).reshape(3, 4)
    values[:, 0, 0] = np.nan
    return xr.DataArray(values, coords, name="sst", attrs={"units": "K"})


def test_a_map_has_north_up_a_true_aspect_and_blank_land(sea):
    model = quick(sea, ["lat", "lon"])
    warm = int(model.labels_[0])
    axes, bar = plots.maps(model, clusters=[warm]).axes
    mesh = axes.collections[0]
    assert mesh.get_coordinates()[0, :, 0].tolist() == [-25, -15, -5, 5, 15]
    expected = sea[0].sel(lat=[50, 60, 70], lon=[340, 350, 0, 10])
    np.testing.assert_allclose(mesh.get_array().filled(np.nan), expected)
    assert axes.get_aspect() == pytest.approx(2) and bar.get_xlabel().endswith("(K)")
    low, high = plots.maps(model, relative=True).axes[0].collections[0].get_clim()
    assert mesh.get_cmap().name == "viridis" and low == -high
    with pytest.raises(InputError, match="no centres along"):
        plots.curves(model)


def test_each_variable_and_level_has_its_own_maps_and_scale(sea, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    levels = sea.expand_dims(level=[500, 850], axis=1)
    xr.Dataset({"t": levels, "u": (levels - 280).assign_attrs(units="m/s")}).to_zarr("in.zarr")
    line = "kmeans in.zarr --var t,u --feature-dim level,lat,lon -k 2 -o r.zarr --report r.html"
    summary = app(line.split(), standalone_mode=False)
    assert sorted(summary["frequency"]) == [0.4, 0.6] and sorted(summary["persistence"]) == [2, 3]
    assert summary["n_masked_features"] == 4 and summary["centers"][0].count(None) == 4
    assert sorted(summary["exemplar_ids"]) == ["2001-01-01", "2001-04-01"]
    page = Path("r.html").read_text("utf-8")
    for text in ("t (K), level 500", "u (m/s), level 850", "in spells of 3.0 months"):
        assert text in page
    assert 'id="timeline"' in page and 'id="centers"' not in page and "nan" not in page.split()


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_regions_have_curves_in_time_order(sea, calendar):
    sea["time"] = xr.date_range("2001", periods=10, freq="MS", calendar=calendar)
    model = quick(sea.isel(time=np.random.default_rng(0).permutation(10)), "time")
    for j, line in enumerate(plots.curves(model).axes[0].lines):
        mean = sea.where(model.labels_ == j).mean(["lat", "lon"])
        np.testing.assert_allclose(line.get_ydata(), mean)
    assert plots.label_map(model).axes[0].get_aspect() == pytest.approx(2)
    assert 'id="curves"' in report(model).html
