"""Yields, classes, distances, exemplars and regimes, against a few lines of pandas and NumPy."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from shoalkit import KMeans, load
from shoalkit.cli.commands import app
from shoalkit.clustering import contingency
from shoalkit.results.regimes import regimes
from shoalkit.workflows import steps

FIT = "kmeans t.csv --columns x,y --id name -k 3 --init k-means++ -o r.zarr"
ROLES = "--label kind --weight w"


def run(line):
    summary = app(line.split(), standalone_mode=False)
    json.dumps(summary, allow_nan=False)
    return summary


def events(n, seed):
    rng = np.random.default_rng(seed)
    group = rng.integers(3, size=n)
    rows = rng.normal(20 * np.c_[group, group % 2], 1 + group[:, None])
    return pd.DataFrame(rows, columns=["x", "y"]).assign(
        kind=np.where(rng.random(n) < 0.1 + 0.3 * group, "signal", "background"),
        w=rng.uniform(1, 2, n) * rng.choice([1, -1], n, p=[0.85, 0.15]),
        name=[f"e{seed}-{i}" for i in range(n)],
    )


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = events(300, 0)
    table.loc[5, "x"], table.loc[7:20, "kind"] = np.nan, None
    table.to_csv("t.csv", index=False)
    return table


def check_classes(table, store, summary):
    result = xr.open_zarr(store)
    table = table.assign(cluster=result["labels"].values).query("cluster >= 0")
    by_cluster = table.groupby("cluster")["w"]
    assert summary["yields"] == pytest.approx(by_cluster.sum().tolist())
    assert result["yield_errors"].values == pytest.approx(by_cluster.agg(np.linalg.norm).values)
    yields = table.pivot_table("w", "cluster", "kind", "sum")
    fractions = yields.div(yields.sum(axis=1), axis=0)
    expected = {
        "rows": pd.crosstab(table["cluster"], table["kind"]),
        "yield": yields,
        "yield_error": table.pivot_table("w", "cluster", "kind", np.linalg.norm),
        "fraction": fractions,
        "enrichment": fractions / (yields.sum() / yields.sum().sum()),
    }
    for name, values in expected.items():
        stored = result[f"class_{name}"].sel(known_class=list(values.columns))
        np.testing.assert_allclose(stored, values)
        for j, entries in enumerate(summary["composition"]):
            assert {e["class"]: e[name] for e in entries} == pytest.approx(dict(values.loc[j]))
    return fractions


def test_classes_count_with_the_sign_of_their_weights(table, capsys, monkeypatch):
    monkeypatch.setattr(contingency, "COUNT_ROWS", 7)
    fractions = check_classes(table, "r.zarr", run(f"{FIT} {ROLES}"))
    assert f"{fractions['signal'][0]:.1%} (" in capsys.readouterr().out
    check_classes(table, "p.zarr", run(f"predict r.zarr t.csv {ROLES} -o p.zarr"))


def test_an_update_adds_to_yields_classes_and_distances(table):
    run(f"{FIT} {ROLES}")
    (more := events(90, 1)).to_csv("u.csv", index=False)
    summary = run(f"kmeans u.csv --id name {ROLES} --update r.zarr --distances --export u2.csv")
    both = pd.concat([table, more], ignore_index=True)
    check_classes(both, "r.zarr", summary)
    assert summary["exemplar_ids"] == both["name"][summary["exemplars"]].tolist()
    exported = pd.read_csv("u2.csv")
    gaps = more[["x", "y"]].values - np.array(summary["centers"])[exported["cluster"]]
    np.testing.assert_allclose(exported["distance"], np.hypot(*gaps.T), atol=1e-4)
    events(10, 2).to_csv("v.csv", index=False)
    run("kmeans v.csv --id name --update r.zarr")
    assert np.isnan(xr.open_zarr("r.zarr")["distance"]).values.tolist() == [1] * 300 + [0] * 100


def test_a_weight_alone_gives_yields_and_cancelling_weights_give_no_fraction(capsys):
    rows = {"x": [0, 0, 9, 9], "w": [1, -1, 2, 3], "kind": [1, 2, 1, 1]}
    pd.DataFrame(rows).to_csv("c.csv", index=False)
    summary = run("kmeans c.csv --columns x --weight w -k 2 -o a.zarr")
    assert sorted(summary["yields"]) == [0, 5] and "composition" not in summary
    summary = run(f"kmeans c.csv {ROLES} -k 2 -o b.zarr")
    found = {(e["class"], e["fraction"]) for entries in summary["composition"] for e in entries}
    assert found == {("1", None), ("2", None), ("1", 1)}
    assert "kind=1" in capsys.readouterr().out


def test_very_many_classes_and_features_leave_the_summary_and_the_table_small():
    n = 300_000
    kind = np.where(np.arange(n) < 100, 0, np.arange(n))
    pd.DataFrame({"x": np.arange(n) % 2 * 1.0, "kind": kind}).to_parquet("m.parquet")
    summary = run("kmeans m.parquet --label kind -k 2 --init k-means++ -o m.zarr")
    assert summary["n_classes"] == n - 99 and len(json.dumps(summary)) < 10_000
    assert summary["composition"][0][0]["class"] == "0"
    rows = xr.open_zarr("m.zarr")["class_rows"]
    assert rows.shape == (2, 1000) and rows.sum() == n and rows["known_class"][-1] == "(all others)"
    np.save("w.npy", np.random.default_rng(0).random((6, 100_000), np.float32))
    assert len(json.dumps(run("kmeans w.npy -k 2 --init k-means++ -o w.zarr"))) < 2_000


@pytest.mark.parametrize("more", ["", "--trim 0.02", "--pca 2 --missing mean"])
def test_distances_and_exemplars(table, more, capsys):
    summary = run(f"{FIT} {more} --distances --export a.csv")
    exported, result = pd.read_csv("a.csv"), xr.open_zarr("r.zarr")
    assert list(exported) == ["name", "distance", "outlier_score", "cluster"]
    rows = table[["x", "y"]].fillna(table["x"].mean() if "mean" in more else np.nan).values
    distance = np.linalg.norm(rows[:, None] - result["centers"].values, axis=2).min(axis=1)
    np.testing.assert_allclose(result["distance"], distance, atol=1e-4)
    kept = exported.query("cluster >= 0").groupby("cluster")
    assert kept["outlier_score"].agg(lambda s: (s**2).mean()).values == pytest.approx(1, 1e-4)
    assert summary["exemplars"] == kept["distance"].idxmin().tolist()
    ids = table["name"][summary["exemplars"]].tolist()
    assert summary["exemplar_ids"] == result["exemplar_id"].values.tolist() == ids
    assert ids[0] in capsys.readouterr().out
    again = run("predict r.zarr t.csv --id name --distances -o b.csv")
    assert Path("a.csv").read_text() == Path("b.csv").read_text()
    assert again.get("n_trimmed") == summary.get("n_trimmed")
    assert again["n_skipped"] == summary["n_skipped"]
    run("predict r.zarr t.csv --id name -o b.csv --overwrite")
    assert list(pd.read_csv("b.csv")) == ["name", "cluster"]


def test_labels_and_distances_come_from_one_read():
    rows, reads = np.random.default_rng(0).normal(size=(40, 2)), []
    lazy = xr.DataArray(rows, dims=("sample", "feature")).chunk(sample=10)
    lazy.data = lazy.data.map_blocks(lambda part: reads.append(1) or part, meta=rows[:0])
    model = KMeans(2, init="k-means++", random_state=0).fit(rows)
    assert (steps.distances(model, lazy).compute()["labels"] == model.labels_).all()
    assert len(reads) == 4


def test_a_result_without_radii_shares_one_among_its_clusters():
    run(FIT)
    old = xr.open_zarr("r.zarr").drop_vars("radii").drop_encoding().load()
    old.assign_attrs(shoalkit_format=1).to_zarr("old.zarr", zarr_format=3)
    summary = run("predict old.zarr t.csv --distances -o p.csv")
    assert "one radius" in summary["notes"][-1] and len(set(load("old.zarr").radii_)) == 1
    assert (pd.read_csv("p.csv")["outlier_score"] ** 2).mean() == pytest.approx(1, 1e-4)


def test_a_mixture_gives_mahalanobis_distances(table):
    run("mixture t.csv --columns x,y -k 1 --distances -o m.zarr")
    gaps = (rows := table[["x", "y"]]) - rows.dropna().mean()
    squared = (gaps.values @ np.linalg.inv(rows.dropna().cov(ddof=0)) * gaps.values).sum(axis=1)
    np.testing.assert_allclose(xr.open_zarr("m.zarr")["distance"], np.sqrt(squared), 0.02)


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_a_spell_ends_at_a_gap_in_time_or_an_unlabelled_step(calendar):
    time = xr.date_range("2000-01", periods=14, freq="MS", calendar=calendar)[[*range(7), 12, 13]]
    labels = xr.DataArray([0, 0, 0, 1, -1, 1, 1, 1, 0], {"date": time})
    found, step = regimes(labels[::-1], 3)
    assert step == "month" and found["frequency"].values.tolist() == [0.5, 0.5, 0]
    np.testing.assert_allclose(found["persistence"], [2, 4 / 3, np.nan])
    members = xr.concat([labels, 0 * labels], "member")
    assert regimes(members, 2)[0]["persistence"][0] == 13 / 4
