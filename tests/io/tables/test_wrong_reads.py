"""Tables that could be read wrongly without a word, alone or split over files."""

import threading
import uuid
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shoalkit import InputError, open_data
from shoalkit.io.tables import reader, text

X = np.random.default_rng(0).normal(15, 2, (120, 3)).round(2)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
HEADER, *ROWS = FRAME.to_csv(index=False).splitlines()


@pytest.fixture
def read(tmp_path):
    def read(*files, **options):
        paths = [tmp_path / f"{i}.csv" for i in range(len(files))]
        for path, content in zip(paths, files, strict=True):
            if isinstance(content, pd.DataFrame):
                content = content.to_csv(index=False).splitlines()
            path.write_text("\n".join(content) + "\n", "utf-8")
        return open_data(paths, scratch=tmp_path, **options)

    return read


@pytest.mark.parametrize(
    ("last", "kept"),
    [
        ("Total,2,2", True),
        ("Total,3,2", True),
        ("Total,3,5", False),
        ("TOTAL:,3,2.5", False),
        ("Total,,5", False),
    ],
)
def test_a_last_row_named_total_goes_only_if_it_holds_the_totals(read, last, kept):
    data = read(["who,a,b", "Shell,1,2", "BP,2,3", last])
    assert data.sizes["sample"] == 2 + kept
    assert data.attrs["notes"][0].startswith("kept line 4" if kept else "passed over the totals")


def test_totals_are_those_of_the_whole_file(read, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 256)
    totals = ",".join(map(str, X.sum(axis=0).round(1)))
    data = read(["n,who," + HEADER, *(f"x,y,{row}" for row in ROWS), f",Total,{totals}"])
    np.testing.assert_array_equal(data["features"], X)


def test_a_column_named_total_is_no_row_of_totals(read):
    header = "a,b,total"
    assert read([header, *ROWS], [header], [header, ROWS[0]]).sizes["sample"] == 121


@pytest.mark.parametrize("form", ["({})", "{}-", "<{}"])
def test_other_ways_to_write_numbers_are_refused_rather_than_left_out(read, form):
    with pytest.raises(InputError, match=r"line 2: .* column 'b' is not a number"):
        read(FRAME.assign(b=FRAME["b"].map(form.format)))


@pytest.mark.parametrize("marks", [{}, {"sep": ";", "decimal": ","}, {"sep": " ", "na_rep": "?"}])
def test_wide_text_reads_as_narrow_text_does(read, monkeypatch, marks):
    frame = FRAME.mask(X > 19).assign(key=[f"{i:03}" for i in range(120)], note="x")
    lines = frame.to_csv(index=False, **marks).splitlines()
    lines[9:9] = ["", "# a pause"]
    narrow = read(lines, id="key")
    monkeypatch.setattr(text, "MIN_WIDE", 2)
    assert read(lines, id="key", memory_limit="100MB").identical(narrow)
    with pytest.raises(InputError, match="line 124 has 1 cells"):
        read([*lines, "7"])


def test_each_file_has_its_notes(read):
    plain = ["who,a,b", "x,1,2", "y,2,3"]
    notes = read(plain, ["March", *plain], [*plain, "Total,3,5"]).attrs["notes"]
    assert len(notes) == 2
    assert "1.csv: passed over line 1: 'March'" in notes[0]
    assert "2.csv: passed over the totals" in notes[1]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("block_values", [2, 2**22])
def test_the_wider_type_wins(tmp_path, monkeypatch, order, block_values):
    monkeypatch.setattr(reader, "BLOCK_VALUES", block_values)
    columns = [np.float32([0.5, 1.5, 2.5]), 1.7e9 + np.arange(3.0)][::order]
    for i, column in enumerate(columns):
        pd.DataFrame({"t": column}).to_parquet(tmp_path / f"{i}.parquet")
    features = open_data(tmp_path / "*.parquet", scratch=tmp_path)["features"]
    np.testing.assert_array_equal(features[:, 0], np.concatenate(columns))


@pytest.mark.parametrize("space", [" ", "\u00a0", "\u202f", "'"])
def test_thousands_grouped_by_spaces(read, space):
    data = read(["a;b", f"1{space}234,5;1", f"\u221212{space}345{space}678,25;2", "999,5;4"])
    assert data["features"].values[:, 0].tolist() == [1234.5, -12345678.25, 999.5]


@pytest.mark.parametrize("units", [[" mm"], ["kg"], [" °C"], [" m/s"], [" mm", " cm"]])
def test_units_in_cells_are_refused_by_name(read, units):
    frame = FRAME.assign(b=[f"{x}{units[i % len(units)]}" for i, x in enumerate(X[:, 1])])
    with pytest.raises(
        InputError, match=f"line 2: .* column 'b' has the unit '{units[0].strip()}'"
    ):
        read(frame)
    assert read(frame, drop="b").sizes["feature"] == 2


@pytest.mark.parametrize(
    "words",
    [["4G", "5G"], ["36 months", "60 months"], [f"{n}{c}" for n in range(9) for c in "ACD"]],
)
def test_codes_that_start_with_digits_stay_text(read, words):
    np.testing.assert_array_equal(read(FRAME.assign(code=np.resize(words, 120)))["features"], X)


@pytest.mark.parametrize(("second", "cell"), [(101, '"6 inch'), (51, '"6 inch'), (101, '6"')])
@pytest.mark.parametrize("block", [300, 2**22])
def test_two_stray_quotes_swallow_no_rows(read, monkeypatch, second, cell, block):
    monkeypatch.setattr(text, "BLOCK", block)
    sizes = {50: '"5 inch', second: cell}
    rows = [f"{row},{sizes.get(i, 'big')}" for i, row in enumerate(ROWS)]
    with pytest.raises(InputError, match=f"line 52: .* line {second + 2}.*look like rows"):
        read([HEADER + ",size", *rows])


@pytest.mark.parametrize("kind", [pa.binary(16), pa.uuid()])
def test_uuids_are_left_out_or_name_the_rows(tmp_path, kind):
    ids = [uuid.UUID(int=2**127 + i) for i in range(120)]
    column = pa.array([key.bytes for key in ids], kind)
    pq.write_table(pa.table(FRAME).append_column("key", column), path := tmp_path / "t.parquet")
    for options in ({}, {"drop": "key"}, {"encode": True}):
        assert open_data(path, **options)["feature"].values.tolist() == ["a", "b", "c"]
    assert open_data(path, id="key")["id"].values.tolist() == list(map(str, ids))


def test_a_delta_lake_folder_is_refused(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log" / "0.json").write_text("{}")
    FRAME.to_parquet(tmp_path / "part-0.parquet")
    for name in (tmp_path, tmp_path / "*.parquet"):
        with pytest.raises(InputError, match="Delta Lake"):
            open_data(name)
    assert open_data(tmp_path / "part-0.parquet").sizes["sample"] == 120


def test_partition_keys_are_said_to_be_left_out(tmp_path):
    FRAME.assign(year=[2020, 2021] * 60).to_parquet(tmp_path / "t", partition_cols="year")
    assert "not columns: 'year'" in open_data(tmp_path / "t").attrs["notes"][0]


@pytest.mark.parametrize(
    "top",
    [
        ["723170,-5.0,36.1,-79.9,273", HEADER],
        ["#! FIELDS a b c", "#! SET min_a -pi"],
        ["# run 7", "# Columns: a b c", "# in metres, roughly"],
    ],
)
def test_names_below_a_line_of_numbers_or_in_a_comment(read, top):
    data = read([*top, *(ROWS if HEADER in top else [row.replace(",", " ") for row in ROWS])])
    assert data["feature"].values.tolist() == ["a", "b", "c"]
    np.testing.assert_array_equal(data["features"], X)


def test_a_weather_year_with_its_station_line(shared_data):
    path = shared_data / "wild" / "723170TYA.CSV"
    data, frame = open_data(path), pd.read_csv(path, skiprows=1)
    np.testing.assert_allclose(data["features"], frame[data["feature"].values])
    assert "GREENSBORO" in data.attrs["notes"][0]


def test_integers_that_floats_would_round_are_refused(read, tmp_path):
    frame = FRAME.assign(t=1_700_000_000_000_000_000 + 100 * np.arange(120))
    frame.to_parquet(tmp_path / "t.parquet")
    np.save(tmp_path / "t.npy", frame[["t", "t"]])
    for name in ("t.parquet", "t.npy"):
        with pytest.raises(InputError, match="float64 rounds"):
            open_data(tmp_path / name)
    with pytest.raises(InputError, match=r"column 't' has values near 1\.7e\+18"):
        read(frame)
    assert read(frame, id="t")["id"].values.tolist() == frame["t"].tolist()
    assert len(set(read(frame, label="t")["label"].values)) == 120
    assert read(frame.assign(t=frame["t"] + 10**9 * np.arange(120))).sizes["feature"] == 4


@pytest.mark.parametrize("mark", [-99, -999, -999.9, -9999.9, -7999, 9999, 1e20, 9.96921e36])
@pytest.mark.parametrize("options", [{}, {"encode": True}])
def test_a_pile_at_a_usual_mark_stops_the_read(read, mark, options):
    frame = FRAME.assign(b=np.where(np.arange(120) % 40, X[:, 1], mark))
    with pytest.raises(InputError, match=r"in 'b' \(3 of 120\); pass --na (\S+) .* --not-na \1 "):
        read(frame[:50], frame[50:], **options)
    assert np.isnan(read(frame, na=mark)["features"]).sum() == 3
    np.testing.assert_array_equal(read(frame, not_na=mark)["features"], frame)


@pytest.mark.parametrize(
    "column",
    [
        np.arange(120) % 100,  # scores that reach 99
        -(np.arange(120) % 100),
        np.resize([4.5, 99, 450, 999, 999], 120),  # prices
        np.resize([0, 65535], 120),  # a mask
        np.r_[X[1:, 0], 1e20],  # one outlier
        np.full(120, -999),
    ],
)
def test_real_values_at_a_mark_do_not(read, column):
    np.testing.assert_array_equal(read(FRAME.assign(b=column))["features"][:, 1], column)


def test_a_radiometer_day(shared_data):
    path = shared_data / "wild" / "midc_raw_20181018.txt"
    with pytest.raises(InputError, match=r"-7999, .*'Temp CHP1.*--na -7999.*--not-na -7999"):
        open_data(path)
    assert open_data(path, na=-7999, allow_missing=True)["features"].min() > -7999


def test_a_mark_is_compared_in_the_columns_type(tmp_path):
    FRAME.mask(X > 18, -999.9).astype("f4").to_parquet(tmp_path / "t.parquet")
    features = open_data(tmp_path / "t.parquet", na=-999.9)["features"]
    np.testing.assert_array_equal(np.isnan(features), X > 18)


def test_one_thread_means_the_callers(read, monkeypatch):
    seen, parse = set(), text.TextTable._parse

    def watched(*arguments):
        seen.add(threading.get_ident())
        return parse(*arguments)

    monkeypatch.setattr(text.TextTable, "_parse", watched)
    read(FRAME, n_jobs=1)
    assert seen == {threading.get_ident()}


@pytest.mark.parametrize("seed", range(12))
def test_file_split_column_order_and_block_size_change_nothing(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    names = ["2019", "2020", "2021"] if seed % 4 == 0 else ["a", "b", "c"]
    frame = pd.DataFrame(np.where(rng.random(X.shape) < 0.05, np.nan, X), columns=names).assign(
        n=range(120),
        late=np.where(np.arange(120) < 15, np.nan, rng.integers(2000, size=120)),
        town=rng.choice(["Ely", "Rye", "Hay", "Ayr", "7"], 120),
        kind=rng.choice(["1", "2", "x"], 120),
        key=[f"{i:02}" for i in rng.permutation(120)],
    )

    def opened(folder, parts):
        (tmp_path / folder).mkdir()
        for i, part in enumerate(parts):
            part = part[rng.permutation(part.columns)] if i else part
            if seed % 2:
                part.to_parquet(tmp_path / folder / f"{i}.parquet", row_group_size=7, index=False)
            else:
                marks = {"sep": ";", "decimal": ","} if seed % 3 else {}
                part.to_csv(tmp_path / folder / f"{i}.csv", index=False, **marks)
        return open_data(tmp_path / folder, label="kind", id="key")

    whole = opened("whole", [frame])
    assert whole["feature"].values.tolist() == [*names, "late"]
    monkeypatch.setattr(text, "BLOCK", int(rng.integers(500, 2000)))
    least = 20 if seed % 4 == 0 else rng.integers(1, 9)  # years above a few rows are ambiguous
    edges = np.unique([0, least, *rng.integers(least, 120, size=3), 119, 120])
    split = opened("split", [frame[a:b] for a, b in pairwise(edges)])
    assert split.equals(whole)
    assert split.attrs["columns"] == whole.attrs["columns"]
