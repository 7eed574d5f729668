"""What holds for every format."""

import pickle
import sys

import cloudpickle
import fsspec
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from shoalkit import InputError, open_data
from shoalkit.io.options import ReadOptions
from shoalkit.io.sparse import is_sparse
from shoalkit.options import Output
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.ingest import ingest

ROLES = {"label": "kind", "id": "event", "weight": "w"}


@pytest.mark.parametrize("large", [False, True])
def test_columns_and_roles_of_two_files(name, write, frame, values, large, request):
    if large:
        request.getfixturevalue("small_blocks")
    paths = [write(name, frame[:25], "1"), write(name, frame[25:], "2")]
    data = open_data(paths, columns="d,a,b", **ROLES)
    data = pickle.loads(cloudpickle.dumps(data))  # as a worker gets it
    assert data["feature"].values.tolist() == ["d", "a", "b"]
    assert_array_equal(values(data), frame[["d", "a", "b"]])
    for role, column in ROLES.items():
        assert_array_equal(data[role], frame[column])
    assert data.attrs["source_rows"] == [[str(paths[0]), 25], [str(paths[1]), 35]]
    assert is_sparse(data["features"]) == name.startswith("cs")


def test_ingest_keeps_values_roles_and_sparseness(name, write, frame, values, tmp_path):
    output = str(tmp_path / "stored.zarr")
    ingest(write(name, frame), Output(output), ReadOptions(**ROLES), ClusterOptions())
    data = open_data(output, drop="b")
    assert_array_equal(values(data), frame[["a", "c", "d"]])
    assert_array_equal(data["id"], frame["event"])
    assert is_sparse(data["features"]) == name.startswith("cs")


@pytest.mark.parametrize("share", [0, 0.03, 0.5, 0.9])
def test_a_truncated_file_is_named(name, write, frame, values, share):
    path = write(name, frame)
    if path.is_dir():
        path = next(file for file in (path / "X" / "data").rglob("0") if file.is_file())
    whole = path.read_bytes()
    path.write_bytes(whole[: int(share * len(whole.rstrip(b"\0")))])
    with pytest.raises(InputError, match=name):
        values(open_data(_top(path, name), **ROLES))


def _top(path, name):
    return next(part for part in (path, *path.parents) if part.name == name)


def test_a_wrong_column_is_named(name, write, frame):
    with pytest.raises(InputError, match=r"--label.* no column 'sort', only.*'kind'"):
        open_data(
            write(name, frame),
            label="sort",
            **({"var": "a,b"} if name[2:] in ("npz", "mat") else {}),
        )


@pytest.mark.parametrize("file", ["t.parquet", "t.root", "t.h5", "t.fits", "t.feather"])
def test_a_large_table_is_not_copied(file, write, frame, small_blocks, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    data = open_data(write(file, frame), scratch=scratch, **ROLES)
    assert data["features"].data.numblocks[0] > 3
    assert not list(scratch.iterdir())


def test_a_large_table_is_checked_as_a_small_one(write, frame, values, small_blocks):
    frame.loc[40, "a"] = -999.5
    data = open_data(write("t.parquet", frame), na=-999.5, dtype="float32", **ROLES)
    assert data["features"].dtype == np.float32
    assert np.argwhere(np.isnan(values(data))).tolist() == [[40, 0]]
    frame.loc[1:, "b"] = np.nan
    with pytest.raises(InputError, match="missing values would exclude 59 of 60"):
        open_data(write("t.parquet", frame))
    with pytest.raises(InputError, match="differ in the columns 'a'"):
        open_data([write("t.parquet", frame), write("t.parquet", frame.drop(columns="a"), "2")])


@pytest.mark.parametrize(
    ("file", "library", "extra"),
    [
        ("x.root", "uproot", "root"),
        ("x.fits.gz", "astropy.io", "fits"),
        ("x.h5ad", "anndata", "hdf5"),
        ("x.xlsx", "python_calamine", "excel"),
    ],
)
def test_an_absent_library_names_its_extra(file, library, extra, tmp_path, monkeypatch):
    for module in ("root", "fits"):
        monkeypatch.delitem(sys.modules, f"shoalkit.io.tables.{module}", raising=False)
    monkeypatch.setitem(sys.modules, library, None)
    (tmp_path / file).touch()
    with pytest.raises(InputError, match=rf"pip install 'shoalkit\[{extra}\]'"):
        open_data(tmp_path / file)


@pytest.mark.parametrize("start", [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"\x80\x05\x95", bytes(500)])
def test_an_unknown_binary_file_is_refused_with_the_known_endings(start, tmp_path):
    (path := tmp_path / "x.dat").write_bytes(start + np.random.default_rng(0).bytes(3000))
    with pytest.raises(InputError, match=r"x\.dat is not utf-8 text.* binary .* \.parquet "):
        open_data(path)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_text_in_another_encoding_names_the_option(encoding, tmp_path):
    (path := tmp_path / "x.dat").write_text("größe,b\n1,2\n3,5\n", encoding)
    with pytest.raises(InputError, match="--text-encoding"):
        open_data(path)


@pytest.mark.parametrize("file", ["t.root", "t.h5ad", "t.csv"])
def test_fit_predict_and_export_name_each_file(file, write, frame, tmp_path, monkeypatch):
    from typer.testing import CliRunner

    from shoalkit.cli.commands import app

    monkeypatch.chdir(tmp_path)
    for prefix, part in (("1", frame[:25]), ("2", frame[25:])):
        part.to_csv(prefix + file, index=False) if file == "t.csv" else write(file, part, prefix)
    for command in (
        f"kmeans 1{file} 2{file} -k 2 --columns a,b --id event -o r.zarr --export fit.csv",
        f"predict r.zarr 2{file} 1{file} -o new.csv",
    ):
        ran = CliRunner().invoke(app, command.split())
        assert ran.exit_code == 0, (ran.output, ran.exception)
    fit, new = pd.read_csv("fit.csv"), pd.read_csv("new.csv")
    assert list(fit) == ["event", "file", "cluster"]
    assert fit["file"].tolist() == [f"1{file}"] * 25 + [f"2{file}"] * 35
    assert (fit["cluster"] == frame["kind"]).nunique() == 1
    assert_array_equal(new, pd.concat([fit[25:], fit[:25]]))


def test_workers_read_the_files_themselves(write, frame, small_blocks, tmp_path):
    from distributed import Client

    from shoalkit import KMeans

    rows = frame[list("abcd")].to_numpy()
    expected = KMeans(2, random_state=0).fit(rows).cluster_centers_
    (scratch := tmp_path / "scratch").mkdir()
    with Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        for file in ("t.parquet", "t.root", "t.h5"):
            data = open_data(write(file, frame), scratch=scratch, **ROLES)
            model = KMeans(2, random_state=0).fit(data["features"])
            assert np.allclose(model.cluster_centers_, expected)
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("file", ["t.root", "t.fits.gz", "t.h5", "t.parquet", "csr.h5ad", "t.xlsx"])
def test_a_remote_file(file, write, frame, values, small_blocks, tmp_path):
    url = f"memory://{tmp_path.name}/{file}"
    fsspec.filesystem("memory").put_file(write(file, frame), url)
    assert_array_equal(values(open_data(url, **ROLES)), frame[list("abcd")])


@pytest.mark.parametrize("encoding", ["utf-9", "hex"])
def test_an_unknown_character_set_is_refused(encoding, tmp_path):
    (path := tmp_path / "t.csv").write_text("1,2\n3,5\n")
    with pytest.raises(InputError, match=f"--text-encoding: .*{encoding}"):
        open_data(path, text_encoding=encoding)
