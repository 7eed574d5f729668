"""The `report` command, and the --report option of the jobs."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from shoalkit import InputError, load
from shoalkit.cli.commands import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    load_iris(as_frame=True).frame.to_csv("iris.csv", index=False)
    return lambda command: app(command.split(), standalone_mode=False)


def page(name="r.html"):
    return Path(name).read_text("utf-8")


def sections(name="r.html"):
    return set(re.findall(r'<section id="(\w+)"', page(name))) - {"details"}


def test_the_option_and_the_command_give_one_page_that_needs_nothing_else(run, capsys):
    run("kmeans iris.csv --label target -k 3:8 -o r.zarr --report r.html")
    assert "Wrote r.zarr and r.html" in capsys.readouterr().out
    Path("iris.csv").unlink()
    run("report r.zarr -o again.html")
    assert page() == page("again.html")
    assert sections() == {"classes", "projection", "centers", "sizes", "k_scores", "convergence"}
    assert "150 rows in 3 clusters" in page() and "89.3% of the rows" in page()
    links = re.findall(r'(?:href=|src=|url\()"?(.{1,5})', page())
    assert links and all(link.startswith(("#", "data:")) for link in links)
    assert "150 rows in 3 clusters" in load("r.zarr")._repr_mimebundle_()["text/html"]


def test_only_our_own_page_is_replaced_and_a_bad_path_stops_the_job_early(run):
    Path("mine.html").write_text("<p>mine")
    for name, message in [("mine.html", "not shoalkit's"), ("r.pdf", r"end it in \.html")]:
        with pytest.raises(InputError, match=message):
            run(f"kmeans iris.csv -o r.zarr --overwrite --report {name}")
    assert sorted(path.name for path in Path().iterdir()) == ["iris.csv", "mine.html"]
    run("fuzzy iris.csv -k 2 --feature-weights 1,2,3,4,0 -o r.zarr --report r.html")
    assert "feature_weights" in sections()
    with pytest.raises(InputError, match="pass --overwrite"):
        run("report r.zarr -o r.html")
    run("report r.zarr -o r.html --overwrite")
    with pytest.raises(InputError, match="not a shoalkit result"):
        run("report iris.csv -o other.html")


@pytest.mark.parametrize("labels", ["l.zarr", "l.csv"])
def test_predictions(run, labels):
    run("kmeans iris.csv -k 3 -o r.zarr")
    pd.read_csv("iris.csv")[:50].to_csv("new.csv", index=False)
    run(f"predict r.zarr new.csv -o {labels} --report r.html")
    assert "50 rows in 3 clusters" in page() and sections() == {"sizes"}


def test_an_encoded_table_is_described_in_its_own_terms(run):
    table = pd.DataFrame({"city": ["Oslo", "Rome"] * 20, "heat": [1.5, 30.5] * 20})
    table.to_csv("t.csv", index=False)
    run("kmeans t.csv --encode -k 2 -o r.zarr --report r.html")
    assert "Oslo (100%, overall 50%)" in page() and "30.5 (overall 16)" in page()
    assert (
        "as z-scores" in page() and "as z-scores" in load("r.zarr")._repr_mimebundle_()["text/html"]
    )


def test_the_demo(run):
    run("demo --rows 2000 --effort 0.1 --report r.html")
    assert "2,000 rows in 8 clusters" in page()


def test_series_and_an_update(run):
    rng = np.random.default_rng(0)
    for name in ("a.npy", "b.npy"):
        waves = np.sin(np.outer(1 + np.arange(40) % 2, np.arange(30)) / 4)
        np.save(name, waves + rng.normal(0, 0.1, waves.shape))
    run("series a.npy -k 2 --metric euclidean -o r.zarr")
    run("series b.npy --update r.zarr --report r.html")
    assert "80 series in 2 clusters" in page() and "prototypes" in sections()


@pytest.mark.parametrize("servers", [2, 12])
def test_services(run, servers):
    line = '192.0.2.1 - - [01/Jan/2024:{:02}:{:02}:00 +0000] "GET /<b>{} HTTP/1.1" 200 5\n'
    lines = [line.format(s % 2 * 9 + i % 6, i, s) for s in range(14) for i in range(60)]
    Path("a.log").write_text("".join(lines))
    run(f"services a.log -k 2 --servers {servers} -o r.zarr --report r.html")
    assert {"prototypes", "server_loads"} <= sections()
    assert "/&lt;b&gt;0" in page() and "/<b>" not in page() and "Round-robin" in page()


def test_profiles(run):
    pd.DataFrame({"<i>wait": [9.5] * 18 + [40.5] * 2, "solve": 20.5}).to_csv("p.csv", index=False)
    run("profile p.csv -o r.zarr --report r.html")
    assert {"rank_map", "bottlenecks"} <= sections()
    assert "18-19" in page() and "&lt;i&gt;wait" in page() and "<i>wait" not in page()
    for labels in ("l.zarr", "l.csv"):
        run(f"predict r.zarr p.csv -o {labels} --report l.html --overwrite")
        assert "20 ranks in 2 groups" in page("l.html")


def test_a_result_without_a_projection(run):
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), "old.zarr")
    run("report old.zarr -o r.html")
    assert "centers" in sections() and "projection" not in sections()
