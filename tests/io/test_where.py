"""--where, against the same conditions in pandas and NumPy."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from scipy.sparse import random_array

from shoalkit import InputError, KMeans, open_data
from shoalkit.io.output import store
from shoalkit.io.tables import reader


@pytest.fixture
def events(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, n = np.random.default_rng(0), 300
    frame = pd.DataFrame(rng.normal(size=(n, 3)).round(1), columns=["x", "y", "eta"])
    frame["met"] = np.where(rng.random(n) < 0.1, np.nan, rng.integers(60, size=n))
    frame["class"], frame["good run"] = rng.choice(["mu", "e", "a&b"], n), rng.random(n) < 0.7
    frame["day"] = pd.date_range("2023-11-01", periods=n, freq="12h")
    frame["w"] = rng.normal(1, 1, n)
    frame.to_csv("t.csv", index=False)
    frame.astype({"eta": "f4"}).to_parquet("t.parquet", row_group_size=70)
    return frame


CUTS = {
    "met > 30 and abs(eta) < 0.7": lambda t: (t.met > 30) & (t.eta.abs() < 0.7),
    "eta <= 0.3 && !(met>=1e1) || class=='a&b'": lambda t: (
        (t.eta <= 0.3) & (t.met < 10) | (t["class"] == "a&b")
    ),
    "met != 3 & ~`good run`": lambda t: t.met.notna() & (t.met != 3) & ~t["good run"],
    "-1 < x - y**2 <= 0.55 OR missing(met)": lambda t: (
        (t.x - t.y**2).between(-1, 0.55, "right") | t.met.isna()
    ),
    "class not in ['mu', \"e\"] and met % 2 == 1": lambda t: (
        (t["class"] == "a&b") & (t.met % 2 == 1)
    ),
    "'2023-12' <= day <= '2024-01-31'": lambda t: t.day.dt.month.isin([12, 1]),
    "month(day) in (2, 3) and hour(day) == 12": lambda t: (
        t.day.dt.month.isin([2, 3]) & (t.day.dt.hour == 12)
    ),
    "not sqrt(x) > 1": lambda t: t.x.between(0, 1),
}


@pytest.mark.parametrize("path", ["t.csv", "t.parquet"])
@pytest.mark.parametrize("cut", CUTS)
def test_conditions(events, path, cut):
    data, expected = open_data(path, columns="x,y", where=cut), CUTS[cut](events)
    np.testing.assert_array_equal(data["selected"], expected)
    np.testing.assert_allclose(data["features"], events[["x", "y"]].where(expected))


@pytest.mark.parametrize(
    ("cut", "message"),
    [
        ("__import__('os').mkdir('ran') == 1", "can compute only"),
        ("x.__class__ > 0", "no column"),
        ("[x for x in y]", "not a condition"),
        ("x = 1", "not a condition"),
        ("", "not a condition|must stand"),
        ("x & 4", "must stand"),
        ("class > 1", "line 2.*in quotes"),
        ("class > '2020-01'", "not a date"),
        ("nope > 1", "no column 'nope'"),
        ("x > 99", "no row passes"),
        pytest.param("-" * 50_000 + "x > 0", "not a condition", id="deep"),
    ],
)
def test_refusals(events, tmp_path, cut, message):
    with pytest.raises(InputError, match=message):
        open_data("t.csv", columns="x,y", where=cut)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("path", ["t.csv", "t.parquet"])
@pytest.mark.filterwarnings("error")
def test_failed_rows_are_not_checked_and_are_counted_apart(events, monkeypatch, path, large):
    if large:  # a copy of the text, and the Parquet file in place
        monkeypatch.setattr(store, "BLOCK_VALUES", 128)
        monkeypatch.setattr(reader, "BLOCK_VALUES", 128)
    passes = events.met > 45
    events.loc[~passes, ["x", "y", "w"]] = -999, np.inf, np.nan
    events.loc[passes.idxmax(), "x"] = np.nan
    events.to_csv("t.csv", index=False)
    events.to_parquet("t.parquet", row_group_size=70)
    data = open_data(path, columns="x,y", weight="w", where="met > 45")
    assert bool(data["features"].chunks) == large and data["weight"].min() < 0
    with pytest.warns(UserWarning, match="^1 of"):
        model = KMeans(2, init="k-means++", random_state=0).fit(data, None, abs(data["weight"]))
    assert (model.n_filtered_, model.n_skipped_) == ((~passes).sum(), 1)
    np.testing.assert_array_equal(model.labels_ >= 0, passes & events.x.notna())


def test_encoding_is_learned_from_the_rows_that_pass(events):
    events[events.eta > 0].to_csv("cut.csv", index=False)
    data = open_data("t.csv", columns="x,class", encode=True, where="eta > 0")
    alone = open_data("cut.csv", columns="x,class", encode=True)
    np.testing.assert_allclose(data["features"][data["selected"].values], alone["features"])


def test_a_value_of_a_list_is_tested_but_not_clustered(events):
    pq.write_table(pa.table({"x": [1.5, 2, 3], "pt": [[50.0, 9], [], [20]]}), "jets.parquet")
    data = open_data("jets.parquet", where="pt[0] > 30")
    assert data["selected"].values.tolist() == [True, False, False]
    assert data["feature"].values.tolist() == ["x"]
    with pytest.raises(InputError, match="pick one value"):
        open_data("jets.parquet", where="pt > 30")


def test_root(shared_data):
    uproot = pytest.importorskip("uproot")
    path = shared_data / "wild" / "nanoAOD_2015_CMS_Open_Data_ttbar.root"
    cut = "Jet_pt[0] > 40 and MET_pt > 30 and HLT_IsoMu20"
    data = open_data(path, columns="Jet_eta[0],MET_phi", weight="genWeight", where=cut)
    tree = uproot.open(path)["Events"].arrays(["Jet_pt", "MET_pt", "HLT_IsoMu20"], library="np")
    leading = np.array([jets[0] if len(jets) else 0 for jets in tree["Jet_pt"]])
    expected = (leading > 40) & (tree["MET_pt"] > 30) & tree["HLT_IsoMu20"]
    np.testing.assert_array_equal(data["selected"], expected)
    assert data["weight"].min() < 0


def test_arrays_and_grids(events):
    np.save("a.npy", values := events[["x", "y", "eta"]].to_numpy())
    data = open_data("a.npy", drop=2, where="`2` > 0")
    np.testing.assert_array_equal(
        data["features"], np.where(values[:, 2:] > 0, values[:, :2], np.nan)
    )

    time = xr.date_range("2000-01", periods=30, freq="MS", calendar="360_day", use_cftime=True)
    grid = {"t": (("time", "lat", "lon"), np.ones((30, 5, 6)))}
    grid["sea"] = ("lat", "lon"), (sea := np.arange(30).reshape(5, 6) % 4)
    xr.Dataset(grid, {"time": time, "lat": np.arange(5.0)}).to_netcdf("g.nc")
    cells = open_data("g.nc", var="t", feature_dim="time", where="sea > 0 and lat >= 2")
    np.testing.assert_array_equal(cells["selected"], (sea > 0) & (np.c_[:5] >= 2))
    maps = open_data("g.nc", var="t", feature_dim="lat,lon", where="month(time) in [12, 1, 2]")
    np.testing.assert_array_equal(maps["features"].notnull().all("feature"), time.month % 12 < 3)
    for name in ("lat", "sea"):
        with pytest.raises(InputError, match=f"'{name}' varies within each row"):
            open_data("g.nc", var="t", feature_dim="lat,lon", where=f"{name} > 1")


@pytest.mark.filterwarnings("error::UserWarning")
def test_sparse_rows_by_a_column_beside_them(events):
    anndata = pytest.importorskip("anndata")
    counts = random_array((300, 200), density=0.05, rng=0, format="csr")
    obs = pd.DataFrame({"depth": events.eta.to_numpy()}, list(map(str, range(300))))
    anndata.AnnData(counts, obs).write_h5ad("cells.h5ad")
    passes = (events.eta > 0.5).to_numpy()
    settings = {"init": counts[:2].toarray(), "missing": "error", "max_iter": 3, "tol": 0}
    model = KMeans(2, **settings).fit(open_data("cells.h5ad", where="depth > 0.5"))
    expected = np.full(300, -1)
    expected[passes] = KMeans(2, **settings).fit(counts[passes]).labels_
    np.testing.assert_array_equal(model.labels_, expected)
