import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.metrics import adjusted_rand_score as ari
from typer.testing import CliRunner

from benchmarks.services import bursts, log_text, traffic
from shoalkit import InputError
from shoalkit.cli.commands import app
from shoalkit.io.output import store
from shoalkit.services.summary import ServicesSummary


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command):
        printed = CliRunner().invoke(app, command.split(), catch_exceptions=False).stdout
        return json.loads(printed) if "--json" in command else printed

    return run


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


def test_services_resume_unless_restarted(run, tmp_path, monkeypatch):
    (tmp_path / "a.log").write_text(log_text(*traffic(12, seed=0, mean=100)[1](0)[:2]))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(store, "seal", lambda *_: 1 / 0)
        run("services a.log -k 2 -o r.zarr")
    with pytest.raises(InputError, match="from another run"):
        run("services a.log -k 3 -o r.zarr")
    assert run("services a.log -k 3 -o r.zarr --restart --json")["n_clusters"] == 3


def test_thin_curves_are_grouped_by_counts_and_described(run, tmp_path):
    classes, day = traffic(200, seed=7, mean=60)
    (tmp_path / "a.log").write_text(log_text(*day(0)[:2]))
    summary = run("services a.log -o r.zarr --servers 4 --json")
    result = xr.open_zarr("r.zarr").load()
    grouped = result.isel(sample=result["labels"] >= 0)
    assert summary["grouped_by"] == "counts" and not summary["shared_rhythm"]
    assert ari(classes[[int(name[6:]) for name in grouped["id"].values]], grouped["labels"]) > 0.7
    shares = np.bincount(grouped["labels"], grouped["requests"]) / summary["n_requests"]
    np.testing.assert_allclose(result["load_share"], shares)
    assert np.bincount(grouped["labels"]).tolist() == summary["sizes"]
    assert result["peak"].values.tolist() == [group["peak"] for group in summary["groups"]]
    text = " ".join(" ".join(ServicesSummary.from_json(summary).lines()).split())
    assert "were replayed under a plan made from the" in text and "x mean" in text


def test_one_rhythm_is_said_to_be_shared(run, tmp_path):
    (tmp_path / "a.log").write_text(log_text(*bursts(30, 7, 100, 5)[:2]))
    assert "All services share one rhythm" in run("services a.log -o r.zarr")
    with pytest.raises(InputError, match="--holdout"):
        run("services a.log -o s.zarr --servers 2 --holdout 1")
