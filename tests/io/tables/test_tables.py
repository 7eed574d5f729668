"""Tables as people save them give the clean table, or a message that names the cause."""

import bz2
import functools
import gzip
import http.server
import io
import re
import threading
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from shoalkit import InputError, open_data
from shoalkit.io.tables import reader as tables
from shoalkit.io.tables import text

X = np.random.default_rng(0).normal(5, 2, (40, 3)).round(2)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
CLEAN = FRAME.to_csv(index=False)
HEADER, *ROWS = CLEAN.splitlines()


def lines(*parts):
    return "\n".join(parts) + "\n"


def saved(**options):
    buffer = io.StringIO()
    np.savetxt(buffer, X, **options)
    return buffer.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return open_data(tmp_path / name, scratch=tmp_path, **options)

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a few thousand rows count as a large table of many blocks."""
    monkeypatch.setattr(text, "BLOCK", 4096)
    monkeypatch.setattr(tables, "BLOCK_VALUES", 500)


NAMED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": FRAME.to_string(index=False),
    "spaces after commas": CLEAN.replace(",", ", "),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "blank lines": lines("", HEADER, "", *ROWS[:9], "   ", "", *ROWS[9:], "", ""),
    "comments": lines("# made, by, hand", HEADER, *ROWS[:9], '# 5" off', "#1,2,3", *ROWS[9:]),
    "title": lines("Survey of 2024", "", HEADER, *ROWS),
    "padded title": lines("Survey,,", ",,", HEADER, *ROWS),
    "units": lines(HEADER, "cm,cm,kg", *ROWS),
    "excel's separator line": lines("sep=,", HEADER, *ROWS),
    "pandas index": FRAME.to_csv(),
    "shuffled pandas index": FRAME.set_axis(np.arange(40)[::-1] * 7).to_csv(),
    "index saved twice": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "R row names": lines(HEADER, *(f'"{i + 1}",{row}' for i, row in enumerate(ROWS))),
    "row numbers": FRAME.assign(n=range(1, 41)).to_csv(index=False),
    "ids": FRAME.assign(user_id=np.arange(40) ** 2 + 900).to_csv(index=False),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "trailing commas below the header": lines(HEADER, *(row + "," for row in ROWS)),
    "bare delimiters below": CLEAN + ",,\n,,\n",
    "totals": lines("who,a,b,c", *(f"x,{row}" for row in ROWS), "Total,200,201,202"),
    "numpy's header": saved(header="a b c"),
    "text with line breaks": FRAME.assign(note='x,\n# "y"\n\nz').to_csv(index=False),
    "a stray quote": lines("a,b,c,size", ROWS[0] + ',5" disk', *(r + ",big" for r in ROWS[1:])),
    "rows that start with #": lines("#,a,b,c", *(f"#f{i}x,{row}" for i, row in enumerate(ROWS))),
}
UNNAMED = {
    "commas": lines(*ROWS),
    "byte-order mark": "\ufeff" + lines(*ROWS),
    "spaces": saved(),
    "fortran": saved(fmt="%24.16E").replace("E", "D"),
    "title": lines("Survey", *ROWS),
    "decimal commas": FRAME.to_csv(index=False, header=False, sep=";", decimal=","),
    "row numbers": FRAME.to_csv(header=False),
    "pandas' default names": pd.DataFrame(X).to_csv(index=False),
    "pandas' default names and index": pd.DataFrame(X).to_csv(),
}


@pytest.mark.parametrize("form", NAMED)
def test_forms_with_a_header(read, form):
    data = read(NAMED[form])
    assert list(data["feature"].values) == ["a", "b", "c"]
    np.testing.assert_array_equal(data["features"], X)


@pytest.mark.parametrize("form", UNNAMED)
def test_forms_without_names(read, form):
    np.testing.assert_array_equal(read(UNNAMED[form])["features"], X)


@pytest.mark.parametrize("form", ["comments", "text with line breaks", "a stray quote", "aligned"])
def test_block_edges_do_not_matter(read, monkeypatch, form):
    whole = text.TextTable._blocks
    for size in (7, 50, 333):
        cut = lambda self, n, skip, size=size: whole(self, size if skip else n, skip)  # noqa: E731
        monkeypatch.setattr(text.TextTable, "_blocks", cut)
        np.testing.assert_array_equal(read(NAMED[form])["features"], X)


@pytest.mark.parametrize("mark", ["?", "NA", "", " NA ", "nan", "#N/A"])
@pytest.mark.parametrize("header", [[HEADER], []])
def test_missing_marks_keep_their_row(read, mark, header):
    features = read(lines(*header, f"{mark},1.5,2.5", *ROWS))["features"]
    np.testing.assert_array_equal(features, [[np.nan, 1.5, 2.5], *X])


def test_other_missing_marks_and_thousands(read):
    data = read(lines("a;b", "1.234,5;-999,0", "0,5;2", "3;4", "5;6", "-;1"), na=["-", -999])
    np.testing.assert_array_equal(
        data["features"], [[1234.5, np.nan], [0.5, 2], [3, 4], [5, 6], [np.nan, 1]]
    )


REFUSED = {
    "a word": (lines(HEADER, *ROWS[:5], "", "1,oops,3", *ROWS[5:]), "line 8: 'oops' in column 'b'"),
    "a word in the first row": (lines("1,oops,3", *ROWS), "line 1.*--no-header"),
    "a spreadsheet's error": (lines(HEADER, *ROWS, "#DIV/0!,2,3"), "line 42: '#DIV/0!'"),
    "1.234 among whole numbers": (lines("a\tb", "999\t5", "1.234\t6"), "--decimal"),
    "percentages": (lines("a,b", *(f"{x},{i}%" for i, x in enumerate(X[:, 0]))), "'0%'"),
    "infinity": (lines(HEADER, *ROWS, "1,2,-inf"), "line 42.*column 'c' is infinite"),
    "a short row": (lines(HEADER, *ROWS[:3], "1,2", *ROWS[3:]), "line 5 has 2 cells"),
    "a long row": (lines(HEADER, *ROWS, "1,2,3,4"), "line 42 has 4 cells"),
    "a short first row": (lines("1,2", *ROWS), "line 1 has 2 cells"),
    "a short header": (lines("a,b", *ROWS), "line 1 has 2 cells.*--skip-rows"),
    "an open quote": (lines("a,b", "1,x", '2,"y', "3,z", "4,z"), "line 3: a quote"),
    "years for names": (lines("2019,2020,2021", *ROWS), "--header or --no-header"),
    "1,234": (lines("a;b", "1,234;5", "2,345;6"), "--decimal"),
    "one column of decimal commas": (lines("a", "5,1", "4,9", "3,2"), "--decimal"),
    "only text": (lines("a,b", "x,y", "z,w"), "no column of numbers"),
    "nothing": ("", "no rows"),
    "only a header": (lines(HEADER), "no rows"),
    "another character set": (lines("é,b", "1,2").encode("cp1252"), "--text-encoding"),
    "mostly missing": (
        FRAME.assign(b=[1.0] + [None] * 39).to_csv(index=False),
        r"39 of 40 rows, because of 'b' \(98%\);",
    ),
    "too many columns": ("1," * 100_001, "limit is 100,000"),
    "too long a line": ("1" * (2**24 + 1), "line 1 is longer"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals_name_the_cause(read, case):
    content, message = REFUSED[case]
    with pytest.raises(InputError, match=message):
        read(content)


def test_options_settle_what_is_ambiguous(read):
    years = REFUSED["years for names"][0]
    assert list(read(years, header=True)["feature"].values) == ["2019", "2020", "2021"]
    assert read(years, header=False).sizes["sample"] == 41
    assert read(REFUSED["1,234"][0], decimal=",")["features"][0, 0] == 1.234
    assert read(REFUSED["1,234"][0], decimal=".")["features"][0, 0] == 1234
    assert read(REFUSED["a short header"][0], skip_rows=1).sizes["sample"] == 40
    assert read(CLEAN.encode("utf-16"), text_encoding="utf-16").sizes["sample"] == 40
    assert read(REFUSED["mostly missing"][0], allow_missing=True).sizes["sample"] == 40
    single = read(REFUSED["one column of decimal commas"][0], delimiter=";")
    assert single["features"].values.tolist() == [[5.1], [4.9], [3.2]]


@pytest.mark.parametrize("mark", [",", " ", "\t"])
def test_ragged_rows_are_padded_on_request(tmp_path, mark):
    rows = [[0.5] * n for n in [*[2, 4, 3] * 200, 6, 9]]
    for name, part in (("a.txt", rows[:-1]), ("b.txt", rows[-1:])):
        (tmp_path / name).write_text(lines(*(mark.join(map(str, row)) for row in part)))
    data = open_data(tmp_path, ragged=True, allow_missing=True)
    np.testing.assert_array_equal(
        data["features"], [row + [np.nan] * (9 - len(row)) for row in rows]
    )


def test_columns_are_chosen_and_accounted_for(read):
    ids = [f"{i:03}" for i in range(40)]
    content = FRAME.assign(key=ids, kind=["x", "y"] * 20, w=2.5, on=True).to_csv(index=False)
    data = read(content, label="kind", id="key", weight=-2, drop="B")
    np.testing.assert_array_equal(data["features"], X[:, [0, 2]])
    assert data["id"].values.tolist() == ids
    assert data["label"].values.tolist() == ["x", "y"] * 20
    assert (data["weight"] == 2.5).all()
    assert list(data.attrs["columns"]["left_out"]) == ["b", "on"]
    for columns in ("c,a,b", ["2", "0:2"]):
        np.testing.assert_array_equal(read(content, columns=columns)["features"], X[:, [2, 0, 1]])
    with pytest.raises(InputError, match="no column 'd', only 'a', 'b'"):
        read(content, label="d")
    with pytest.raises(InputError, match="line 2: 'x' in column 'kind'"):
        read(content, columns="kind")
    with pytest.raises(InputError, match=r"line 42.*not a weight"):
        read(CLEAN + "1,2,inf\n", weight="c", drop="a")


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


PACKED = {
    "t.csv.gz": gzip.compress(CLEAN.encode()),
    "what? [1].CSV.GZ": gzip.compress(CLEAN.encode()),
    "t.csv.bz2": bz2.compress(CLEAN.encode()),
    "t.csv.zst": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "t.zip": zipped(**{"t.csv": CLEAN, "__MACOSX/._t.csv": "x", "README.txt": "x"}),
    "gz.zip": zipped(**{"t.csv.gz": gzip.compress(CLEAN.encode())}),
    "t.parquet": FRAME.set_axis(np.arange(40) * 3.5).to_parquet(),
}


@pytest.mark.parametrize("name", PACKED)
def test_containers_whole_and_cut_short(read, name):
    np.testing.assert_array_equal(read(PACKED[name], name)["features"], X)
    with pytest.raises(
        InputError, match=f"{re.escape(name)} (is cut short|(is damaged or )?cannot be read)"
    ):
        read(PACKED[name][:-20], name)


def test_a_zip_of_two_tables_says_how_to_pick_one(read, tmp_path):
    with pytest.raises(InputError, match="zip://NAME::"):
        read(zipped(**{"a.csv": "1,2", "b.csv": CLEAN}), "t.zip")
    np.testing.assert_array_equal(open_data(f"zip://b.csv::{tmp_path}/t.zip")["features"], X)


def test_several_files_in_natural_order_matched_by_name(tmp_path):
    folder = tmp_path / "runs [1]"
    folder.mkdir()
    FRAME[:10].to_csv(folder / "p2.csv", index=False)
    FRAME[:0].to_csv(folder / "p3.csv", index=False)
    FRAME[10:30][["c", "a", "b"]].to_csv(folder / "p10.csv", index=False, sep=";")
    FRAME[30:].to_csv(folder / "p11.csv", index=False, header=False)
    (folder / "_SUCCESS").touch()
    for path in (folder, tmp_path / "*" / "p*.csv"):
        np.testing.assert_array_equal(open_data(path)["features"], X)
    FRAME.rename(columns={"c": "d"}).to_csv(folder / "p12.csv", index=False)
    with pytest.raises(InputError, match="differ in the columns 'c', 'd'"):
        open_data(folder)
    with pytest.raises(InputError, match="does not exist"):
        open_data(tmp_path / "*.nothing")


def test_urls(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(PACKED["t.csv.gz"])
    np.save(tmp_path / "t.npy", X)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            for name in ("t.csv.gz", "t.npy"):
                data = open_data(f"{url}/{name}", scratch=tmp_path)
                np.testing.assert_array_equal(data["features"], X)
            with pytest.raises(InputError, match="does not exist"):
                open_data(f"{url}/absent.csv")
        finally:
            server.shutdown()


LARGE = pd.DataFrame(np.random.default_rng(1).normal(size=(3000, 2)), columns=["a", "b"])


@pytest.mark.usefixtures("small_blocks")
class TestLargeTables:
    def test_are_lazy_and_single_precision(self, read):
        features = read(LARGE.to_csv(index=False))["features"]
        assert features.chunks and features.dtype == np.float32
        np.testing.assert_array_equal(features, LARGE.to_numpy(np.float32))

    @pytest.mark.parametrize(
        "column",
        [
            np.r_[np.zeros(2999), 2**24 + 1],
            1.7e9 + LARGE["a"],
            48.137 + LARGE["a"] / 1000,
            LARGE["a"] * 1e-60,
            LARGE["a"] * 1e60,
        ],
    )
    def test_keep_what_single_precision_would_round(self, read, column):
        frame = LARGE.assign(c=column)
        np.testing.assert_array_equal(read(frame.to_csv(index=False))["features"], frame)

    def test_late_rows_overturn_early_guesses(self, read):
        frame = LARGE.assign(
            late=np.r_[[np.nan] * 1000, LARGE["a"][1000:]],
            key=[*map(str, range(2999)), "007"],
            kind=[*["1"] * 2999, "other"],
        )
        data = read(frame.to_csv(index=False), id="key", label="kind", dtype="float64")
        np.testing.assert_array_equal(data["features"], frame[["a", "b", "late"]])
        assert data["id"].values.tolist() == frame["key"].tolist()
        assert data["label"].values.tolist() == frame["kind"].tolist()

    def test_a_late_word_is_found_by_its_line(self, read):
        with pytest.raises(InputError, match="line 3,002: 'x' in column 'b'"):
            read(LARGE.to_csv(index=False) + "1,x\n")


def test_presets_name_the_original_files(shared_data):
    for preset, last in (("higgs", "m_wwbb"), ("susy", "cos_theta_r1")):
        path = shared_data / "physics" / f"{preset}_head.csv"
        data, raw = open_data(path, preset=preset), np.loadtxt(path, delimiter=",")
        np.testing.assert_array_equal(data["features"], raw[:, 1:].astype(np.float32))
        np.testing.assert_array_equal(data["label"], raw[:, 0])
        assert data["feature"].values[-1] == last
    with pytest.raises(InputError, match="19 columns, but the higgs preset describes 29"):
        open_data(path, preset="higgs")
