"""Mixed columns against pandas' own arithmetic."""

import numpy as np
import pandas as pd
import pytest

from shoalkit import InputError, open_data
from shoalkit.io.tables import text

rng = np.random.default_rng(0)
N = 600
FRAME = pd.DataFrame(
    {
        "size": np.where(rng.random(N) < 0.1, np.nan, rng.normal(1e9, 3, N)),
        "colour": rng.choice(np.array(["red", "green", None]), N, p=[0.6, 0.3, 0.1]),
        "open": np.arange(N) % 3 == 0,
        "seen": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(N) * 97, "min"),
        "ticket": [f"T{i}" for i in range(N)],
        "site": "here",
    }
)


def z(column):
    return ((column - column.mean()) / column.std(ddof=0)).fillna(0)


EXPECTED = pd.DataFrame(
    {
        "size": z(FRAME["size"]),
        "colour=red": FRAME["colour"] == "red",
        "colour=green": FRAME["colour"] == "green",
        "colour=(missing)": FRAME["colour"].isna(),
        "open=false": ~FRAME["open"],
        "open=true": FRAME["open"],
        "seen": z(pd.Series(np.arange(N))),
    }
).astype(float)


@pytest.mark.parametrize(
    "dates",
    [None, "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M:%S", "%d %b %Y %H:%M", "parquet"],
)
def test_encoding_is_the_same_however_the_table_is_saved(tmp_path, monkeypatch, dates):
    monkeypatch.setattr(text, "BLOCK", 4096)
    if dates == "parquet":
        FRAME.astype({"colour": "category"}).to_parquet(path := tmp_path / "t.parquet")
    else:
        FRAME.to_csv(path := tmp_path / "t.csv", index=False, date_format=dates, na_rep="?")
    data = open_data(path, encode=True)
    assert list(data["feature"].values) == list(EXPECTED)
    np.testing.assert_allclose(data["features"], EXPECTED, atol=1e-6)
    assert list(data.attrs["columns"]["left_out"]) == ["ticket", "site"]


def test_one_hot_width_is_bounded(tmp_path):
    codes = np.repeat(np.arange(30), np.arange(30, 0, -1))
    pd.DataFrame({"code": codes}).to_csv(tmp_path / "t.csv", index=False)
    data = open_data(tmp_path / "t.csv", encode=True, categorical="code", max_categories=3)
    assert list(data["feature"].values) == ["code=0", "code=1", "code=2", "code=(other)"]
    np.testing.assert_array_equal(data["features"], np.eye(4)[codes.clip(0, 3)])


def test_doubtful_dates_need_an_option_or_another_column(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("a,b\n01/02/2024,13/02/2024\n02/01/2024,14/02/2024\n")
    assert open_data(path, encode=True)["features"][0, 0] == 1
    with pytest.raises(InputError, match="--dates day-first"):
        open_data(path, encode=True, drop="b")
    assert open_data(path, encode=True, drop="b", dates="month-first")["features"][0, 0] == -1
    path.write_text("a\n13/02/2024\n14/02/2024\n31/02/2024\n")
    with pytest.raises(InputError, match="line 4: '31/02/2024'"):
        open_data(path, encode=True)
