"""Groups of ranks, from Python and from the command line."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.metrics import adjusted_rand_score

from benchmarks.profiles import generate, predicted_share, write_periscope
from shoalkit import InputError, analyze_profile, load
from shoalkit.io.options import ReadOptions
from shoalkit.options import Output
from shoalkit.profiles.options import ProfileOptions, ProfileOutput, TableOptions
from shoalkit.profiles.workflow import profile
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.predict import predict


def uniform(ranks):
    """Three bottlenecks with noise, one region that no rank enters, and two tiny, bimodal ones."""
    rng = np.random.default_rng(ranks)
    tiny = rng.choice([0.01, 0.9], (ranks, 2))
    return np.c_[rng.normal([30, 12, 6], 0.4, (ranks, 3)), np.zeros(ranks), tiny]


def groups(values, **options):
    return analyze_profile(values, **options)["ranks"].values.tolist()


@pytest.mark.parametrize(("seed", "noise"), [(0, (1, 0.05)), (1, (0, 0.15)), (2, (2, 0))])
def test_the_papers_shape(tmp_path, seed, noise):
    values, truth, missed = generate(seed, noise=noise)
    write_periscope(tmp_path / "run.psc", values)
    result = analyze_profile(tmp_path / "run.psc")
    assert result.sizes["cluster"] == 8
    assert adjusted_rand_score(truth, result["labels"]) >= 0.99
    assert predicted_share(result, missed) >= 0.95
    np.testing.assert_allclose(result["membership"].sum("cluster"), 1, 1e-5)
    np.testing.assert_allclose(result["severity"], result["observed"].groupby(result.labels).mean())


@pytest.mark.parametrize("ranks", [2, 4, 8, 64, 5000])
def test_jitter_makes_no_group_but_an_odd_rank_does(ranks):
    values = uniform(ranks)
    assert groups(values) == [f"0-{ranks - 1}"]
    values[0, 3] = 9
    assert len(found := groups(values)) == 2 and "0" in found


def test_one_gap_is_predicted_and_many_are_a_group():
    values = uniform(64)
    values[5, 1] = 0
    result = analyze_profile(values)
    assert result.sizes["cluster"] == 1
    assert np.argwhere(result["predicted"].values).tolist() == [[5, 1]]
    assert result["priority"].values.tolist() == [[1, 2, 3, 0, 0, 0]]
    values[[*range(16), 32], 1] = 0
    assert groups(values) == ["16-31,33-63", "0-15,32"]


def test_half_of_a_small_group_may_lack_a_finding_by_chance():
    values, truth, _ = generate(13)
    assert adjusted_rand_score(truth, analyze_profile(values)["labels"]) == 1


def test_settings():
    values = uniform(16)
    values[:4, 0] += 20
    assert groups(values / 100, threshold=0.05) == groups(values * 1e6) == ["4-15", "0-3"]
    assert groups(values, resolution=30) == ["0-15"]
    assert len(groups(values, n_clusters=3)) == 3
    assert groups(values[:1]) == ["0"]
    with pytest.raises(InputError, match="threshold"):
        groups(values, threshold=np.nan)


def run_profile(path, output):
    options = ProfileOutput(str(output)), ProfileOptions(), TableOptions(), ClusterOptions()
    return profile(str(path), *options)


def run_predict(result, path, output):
    return predict(str(result), [str(path)], Output(str(output)), ReadOptions(), ClusterOptions())


def test_every_sample(shared_data, tmp_path):
    found = {}
    for path in sorted(shared_data.glob("profiles/*/*")):
        summary = run_profile(path, stored := tmp_path / f"{path.stem}.zarr")
        found[path.stem] = text = "\n".join(summary.lines())
        assert len(text.splitlines()) <= 80
        json.dumps(summary.to_json(), allow_nan=False)
        again = run_predict(stored, path, tmp_path / f"{path.stem}.csv")
        assert again.n_samples == xr.open_zarr(stored).sizes["process"]
        assert np.abs(np.subtract(again.sizes, summary.sizes)).sum() <= 4, path
    assert "no findings" in found["cojack-classical-INIT3-64"]
    assert "one group" in found["kripke-p8"]
    for name in ("gccg-cojack-classical-p64", "gccg-cojack-dual-p64", "graph-isend-p16"):
        assert "rank 0 alone" in found[name]


def test_predict_matches_bottlenecks_by_name(tmp_path):
    values, truth, _ = generate(3)
    table = pd.DataFrame(values).add_prefix("b")
    table[:900].to_csv(tmp_path / "a.csv", index=False)
    other = table[900:].iloc[:, ::-1].assign(new=[50.0] + [0.0] * 123)
    other.to_csv(tmp_path / "b.csv", index_label="rank")
    run_profile(tmp_path / "a.csv", stored := tmp_path / "a.zarr")
    run_predict(stored, tmp_path / "b.csv", tmp_path / "b.zarr")
    result = xr.open_zarr(tmp_path / "b.zarr")
    labels = np.r_[load(stored).labels_, result["labels"]]
    assert adjusted_rand_score(truth, labels) >= 0.99
    assert result["unlike"].sel(process=900)
    (tmp_path / "c.csv").write_text("x,y\n1.5,2\n3,4.5\n")
    with pytest.raises(InputError, match="none of the result's bottlenecks"):
        run_predict(stored, tmp_path / "c.csv", tmp_path / "c.zarr")


def test_command(tmp_path):
    rows = [f"{rank},wait,solve,{30 if rank < 6 else 8}" for rank in range(16)]
    rows += [f"{rank},=io\x1b[2J,dump,12" for rank in range(16) if rank != 9]
    command = [sys.executable, "-m", "shoalkit", "profile", "-", "-o", "r.zarr", "--export=r.csv"]
    text = "\n".join(["process,property,region,severity", *rows])
    done = subprocess.run(command, input=text, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "6 ranks, 0-5" in done.stdout and "\x1b" not in done.stdout
    table = pd.read_csv(tmp_path / "r.csv", index_col="process")
    assert table["cluster"].tolist() == [1] * 6 + [0] * 10
    assert table["predicted"].dropna().to_dict() == {9: "'=io\x1b[2J in dump"}


def test_a_straggler_stays_alone_at_one_end_of_a_wide_group(tmp_path):
    waits = np.linspace(10, 38, 64)
    table = pd.DataFrame({"receive": waits, "reduce": 45 - waits, "write": 0.0, "finalize": 11.0})
    table.loc[0, ["write", "finalize"]] = 9.0, 0.1
    table.to_csv(tmp_path / "run.csv", index=False)
    summary = run_profile(tmp_path / "run.csv", tmp_path / "run.zarr")
    assert "rank 0 alone" in "\n".join(summary.lines())
