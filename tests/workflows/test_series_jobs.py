import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.metrics import adjusted_rand_score as ari
from typer.testing import CliRunner

import shoalkit
from benchmarks.services import log_text, traffic
from benchmarks.shapes import events
from shoalkit import InputError
from shoalkit.cli.commands import app
from shoalkit.io.output import store
from shoalkit.services.demand import Demand
from shoalkit.services.logs import requests
from shoalkit.services.planning import place
from shoalkit.services.replay import replay, responses
from shoalkit.services.servers import Servers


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

    summary = run("series tue --update r.zarr --export tue.csv --json")
    assert (summary["n_samples"], summary["n_added"], summary["new_clusters"]) == (320, 20, [4])
    assert "nothing has changed" in run("series tue --update r.zarr")
    result = xr.open_zarr("r.zarr")
    assert result["labels"].values.tolist() == [*before, *[4] * 20]
    assert result["id"].values[[0, -1]].tolist() == ["mon0", "tue19"]
    assert result["sizes"].values.tolist() == np.bincount(result["labels"]).tolist()
    assert pd.read_csv("tue.csv")["cluster"].tolist() == [4] * 20
    np.testing.assert_array_equal(shoalkit.load("r.zarr").partial_fit(wave).predict(X), before)
    assert run("predict r.zarr tue -o again.csv --json")["sizes"] == [0, 0, 0, 0, 20]


@pytest.mark.parametrize("order", [1, -1])
def test_an_update_keeps_numbers_and_words_as_ids(run, order):
    ids = [[10**12 + i for i in range(60)], [f"meter number {i}" for i in range(60)]][::order]
    for seed, names in enumerate(ids):
        frame = pd.DataFrame(events(60, 32, seed=seed)[0]).add_prefix("t")
        frame.assign(meter=names).to_csv(f"{seed}.csv", index=False)
    run("series 0.csv --id meter -k 4 -o r.zarr")
    run("series 1.csv --update r.zarr")
    assert xr.open_zarr("r.zarr")["id"].values.tolist() == [*map(str, ids[0] + ids[1])]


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


def test_services_are_grouped_and_placed_and_no_client_is_kept(run, tmp_path):
    classes, day = traffic(120, seed=0, mean=1200)
    rare = '10.1.0.9 - - [16/Jun/2025:10:00:00 +0000] "GET /rare HTTP/1.1" 200 1\n10.1.0.9 - - [\n'
    (tmp_path / "mon.log").write_text(rare + log_text(*day(0)[:2]))
    (tmp_path / "tue.log").write_text(log_text(*day(1)[:2]).replace("/s7/", "/unseen/"))
    speeds = np.random.default_rng(0).uniform(1, 4, 20)
    pd.DataFrame({"server": [f"n{i}" for i in range(20)], "speed": speeds}).to_csv("servers.csv")
    with pytest.warns(UserWarning, match="mon.log, line 2: <address>"):
        summary = run(
            "services mon.log -o r.zarr --servers servers.csv --utilization 0.9 --replay tue.log "
            "--deadline 10min --export plan.csv --json"
        )
    assert (summary["n_samples"], summary["n_skipped"], summary["n_unreadable"]) == (121, 1, 1)
    plan = pd.read_csv("plan.csv", index_col="service")
    assert plan.loc["/rare", "cluster"] == -1 and plan["placement"].str.match(r"n\d+$").all()
    assert ari(plan.loc[[f"/api/s{i}" for i in range(120)], "cluster"], classes) > 0.9
    ours, *others = summary["replay"].values()
    for other in others:
        assert ours["peak_load"] < other["peak_load"]
        assert ours["within_deadline"] > other["within_deadline"]
    result = xr.open_zarr("r.zarr").load()
    assert result["server_load"].sel(policy="plan").max() == ours["peak_load"]
    assert "10.1." not in str(result.to_dict(data="list")) + json.dumps(summary)
    np.save("curves.npy", result["curves"])
    assert run("predict r.zarr curves.npy -o p.zarr --json")["sizes"] == summary["sizes"]
    assert "least-loaded" in run("services tue.log -o s.zarr --servers 3 --bin 1h")


def test_services_that_peak_together_are_spread():
    curves, clusters = np.repeat(np.eye(3), 8, axis=1)[np.arange(18) // 6], np.arange(18) // 6
    speeds = np.array([1.0, 2, 4])
    for known in (clusters, clusters * 0):
        servers = place(curves, known, speeds, loads=np.array([0.0, 0, 1]))
        assert pd.crosstab(clusters, servers).to_numpy().tolist() == [[1, 2, 3]] * 3


def test_replay_matches_a_queue_worked_by_hand(tmp_path, monkeypatch):
    monkeypatch.setattr(requests, "RUN", 100)
    rng, log = np.random.default_rng(0), requests.Requests(lambda: tmp_path)
    times, codes, costs = rng.uniform(0, 300, 900), rng.integers(5, size=900), rng.gamma(2, 1, 900)
    for rows in np.split(np.arange(900), 9):
        log.add(times[rows], codes[rows], list("abcde"), costs[rows])
    log.close()
    demand, plan = Demand.of(log), np.array([0, 2, 2, 0, 2])
    servers = Servers(list("xyz"), np.array([3.0, 1, 4]), np.array([100.0, 0, 0]))
    spare = servers.speeds - servers.loads / (np.ptp(times) + 1)
    work, seen, expected = np.zeros(3), np.full(3, times.min()), []
    for i in np.argsort(times):
        j = plan[codes[i]]
        work[j] = max(work[j] - (times[i] - seen[j]) * spare[j], 0) + costs[i]
        seen[j] = times[i]
        expected.append(work[j] / servers.speeds[j])
    found = np.concatenate([waits for _, waits in responses(demand, plan, servers)])
    np.testing.assert_allclose(found, expected)
    figures = replay(demand, plan, servers, deadline=3)
    assert figures["within_deadline"] == np.mean(np.array(expected) <= 3)
    assert figures["completion_time"] == pytest.approx(max(np.sort(times) + expected) - min(times))
