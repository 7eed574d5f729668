"""Lists, null values and parts in ROOT, FITS, HDF5, Arrow, Parquet and spreadsheets."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from pyarrow import feather

from shoalkit import InputError, open_data

nan = np.nan


@pytest.fixture(params=["small", "large"])
def any_size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr("shoalkit.io.output.store.BLOCK_VALUES", 2)


@pytest.fixture
def uproot():
    return pytest.importorskip("uproot")


@pytest.mark.parametrize("kind", ["mktree", "mkrntuple"])
def test_root_lists(kind, uproot, tmp_path, any_size):
    import awkward as ak

    jets, p = ak.Array([[5.0, 4], [], [3], [9, 8, 7]]), np.arange(8.0).reshape(4, 2)
    with uproot.recreate(path := tmp_path / "a:b.root") as file:
        getattr(file, kind)("t", {"Jet_pt": jets, "p": p})
    data = open_data(path, columns="Jet_pt[0],Jet_pt[1],p", allow_missing=True)
    assert_array_equal(data["features"], np.c_[[5, nan, 3, 9], [4, nan, nan, 8], p])
    with pytest.raises(InputError, match=r"varying length; pick one value, such as 'Jet_pt\[0\]'"):
        open_data(path, columns="Jet_pt")


def test_root_reads_only_the_branches_needed(uproot, write, frame, monkeypatch, any_size):
    path, read, basket = write("t.root", frame), set(), uproot.TBranch.array
    monkeypatch.setattr(uproot.TBranch, "array", lambda b, **k: read.add(b.name) or basket(b, **k))
    open_data(path, columns="a,c", label="kind").compute()
    assert read == {"a", "c", "kind"}


def test_an_rntuple_with_a_damaged_count_is_refused(uproot, tmp_path):
    with uproot.recreate(path := tmp_path / "t.root") as file:
        file.mkrntuple("t", {"x": np.arange(50) / 7})
    with uproot.open(path) as file:
        place = file["t"].footer.cluster_group_records[0].page_list_link.locator
    whole = path.read_bytes()
    counts = [at for at in range(place.offset, place.offset + place.num_bytes) if whole[at] == 50]
    assert len(counts) >= 2  # of the cluster's rows, and of the page's values
    for at in counts:
        path.write_bytes(whole[: at + 3] + b"\x7f" + whole[at + 4 :])
        with pytest.raises(InputError, match=r"t\.root is damaged.*checksum"):
            open_data(path)


def test_root_trees_are_listed(uproot, tmp_path):
    with uproot.recreate(path := tmp_path / "t.root") as file:
        file.mktree("signal", {"x": np.array([1.5, 2])})
        file.mktree("more/noise", {"x": np.array([3.5, 4])})
        file["histogram"] = np.histogram([1, 2])
    with pytest.raises(InputError, match="'signal', 'more/noise'; say with --var which tree"):
        open_data(path)
    with pytest.raises(InputError, match="no tree 'x'; --var takes 'signal', 'more/noise'"):
        open_data(path, var="x")
    assert_array_equal(open_data(path, var="noise")["features"], [[3.5], [4]])


def test_fits_nulls_scaling_and_extensions(tmp_path, any_size):
    fits = pytest.importorskip("astropy.io.fits")
    binary = [
        fits.Column("n", "J", null=-99, array=[7, -99, 3]),
        fits.Column("u", "I", bzero=32768, array=np.array([1, 65535, 9], np.uint16)),
        fits.Column("v", "2J", null=0, array=[[1, 2], [0, 4], [5, 6]]),
        fits.Column("p", "PE()", array=[np.float32([1.5]), np.float32([]), np.float32([2, 3])]),
        fits.Column("name", "5A", array=["Vega", "M 31", "x"]),
    ]
    text = [fits.Column("n", "I4", null="-99", array=[7, -99, 3])]
    tables = fits.BinTableHDU.from_columns(binary, name="STARS"), fits.TableHDU.from_columns(text)
    fits.HDUList([fits.PrimaryHDU(), *tables]).writeto(path := tmp_path / "t.fits")
    with pytest.raises(InputError, match="'STARS', '2'; say with --var which table"):
        open_data(path)
    data = open_data(path, var="stars", columns="n,u,v,p[0]", id="name")
    expected = [[7, 1, 1, 2, 1.5], [nan, 65535, nan, 4, nan], [3, 9, 5, 6, 2]]
    assert_array_equal(data["features"], expected)
    assert data["id"].values.tolist() == ["Vega", "M 31", "x"]
    assert_array_equal(open_data(path, var=2)["features"], [[7], [nan], [3]])
    assert open_data(path, var=1)["feature"].values.tolist() == ["n", "u", "v[0]", "v[1]"]


def test_fits_values_are_astropys(tmp_path, any_size):
    fits = pytest.importorskip("astropy.io.fits")
    columns = [
        fits.Column("bits", "11X", array=np.ones((3, 11), bool)),
        fits.Column("flag", "L", array=[True, False, True]),
        fits.Column("scaled", "E", bscale=0.5, bzero=10, array=[10.5, 12, 7]),
        fits.Column("grid", "4I", dim="(2,2)", array=np.arange(12).reshape(3, 2, 2)),
        fits.Column("long", "QD()", array=[np.array([1.0, 2]), np.array([3.0, 4, 5]), np.ones(2)]),
        fits.Column("id", "K", bzero=2**63, array=np.array([2**64 - 1, 0, 5], np.uint64)),
    ]
    fits.BinTableHDU.from_columns(columns).writeto(path := tmp_path / "t.fits")
    data, rows = open_data(path, columns="flag,scaled,grid,long[1]", id="id"), fits.getdata(path)
    second = [values[1] for values in rows["long"]]
    expected = np.c_[rows["flag"], rows["scaled"], rows["grid"].reshape(3, 4), second]
    assert_array_equal(data["features"], expected)
    assert list(map(int, data["id"].values)) == [2**64 - 1, 0, 5]

    text = [fits.Column("s", "A3", array=["a", "bc"]), fits.Column("x", "D12.4", array=[1.5, -2e9])]
    fits.TableHDU.from_columns(text).writeto(path, overwrite=True)
    assert_array_equal(open_data(path, id="s")["features"], [[1.5], [-2e9]])


def test_hdf5_records_beside_an_array(tmp_path, any_size):
    h5py = pytest.importorskip("h5py")
    fields = [("p", ">f4", (2,)), ("name", h5py.string_dtype()), ("tag", "S3")]
    rows = np.array([([1, 2], "é", b"x"), ([3, 5], "b", b"y\xfc")], fields)
    with h5py.File(path := tmp_path / "t.h5", "w") as file:
        file["hits"], file["image"] = rows, np.eye(3)
    data = open_data(path, var="hits", id="name", label="tag")
    assert_array_equal(data["features"], [[1, 2], [3, 5]])
    assert data["id"].values.tolist() == ["é", "b"]
    assert data["label"].values.tolist() == ["x", "y\ufffd"]  # a byte that is not UTF-8
    assert_array_equal(open_data(path, var="image")["features"], np.eye(3))


@pytest.mark.parametrize("save", [pq.write_table, feather.write_feather])
@pytest.mark.parametrize("type", [pa.list_(pa.float32(), 3), pa.large_list(pa.float32())])
def test_embeddings(save, type, tmp_path, any_size):
    vectors = pa.array([[1, 2, 3], [4, None, 6], [7, 8, 9], [1, 1, 2], [0, 1, 0]], type)
    path = tmp_path / ("t.parquet" if save is pq.write_table else "t.feather")
    save(pa.table({"text": list("vwxyz"), "score": [0.5] * 5, "vector": vectors}), path)
    data = open_data(path, columns="vector", id="text")
    assert data["features"].dtype == np.float32
    assert_array_equal(data["features"], np.array(vectors.to_pylist(), float))
    assert open_data(path, drop="vector")["feature"].values.tolist() == ["score"]
    assert_array_equal(open_data(path, columns="vector[2]")["features"][:, 0], [3, 6, 9, 2, 0])


def test_a_missing_embedding_and_one_of_another_length(tmp_path, any_size):
    vectors = [[1.0, 2.0], None] + [[3.0, 5.0]] * 1100
    pq.write_table(pa.table({"v": vectors}), path := tmp_path / "t.parquet")
    assert_array_equal(open_data(path)["features"][:3], [[1, 2], [nan, nan], [3, 5]])
    pq.write_table(pa.table({"v": [*vectors, [1.0]]}), path)
    with pytest.raises(InputError, match="row 1,102: the list in column 'v' has 1 values"):
        open_data(path).compute()


def test_a_sheet_as_people_lay_it_out(tmp_path):
    pytest.importorskip("python_calamine")
    book = pytest.importorskip("openpyxl").Workbook()
    body = [[7, 1.5, 10], [8, "2.5", "n/a"], [], [9, 3, 30], ["Total", 7, 40]]
    for row in [["Birds of 2024"], [], ["ring", "wing", "mass"], *body, []]:
        book.active.append(row)
    book.create_sheet("Empty")
    book.save(path := tmp_path / "t.xlsx")
    data = open_data(path, id="ring")
    assert_array_equal(data["features"], [[1.5, 10], [2.5, nan], [3, 30]])
    assert data["id"].values.tolist() == [7, 8, 9]

    book.create_sheet("Notes").append(["by", "me"])
    book.active["B4"], book.active["B5"] = 1.234, "2,5"
    book.save(path)
    assert_array_equal(open_data(path, columns="wing")["features"][:3, 0], [1.234, 2.5, 3])

    book.active["B7"] = "three"
    book["Notes"].append(["year", 2024])
    book.save(path)
    with pytest.raises(InputError, match="'Sheet', 'Notes'; say with --var which sheet"):
        open_data(path)
    with pytest.raises(InputError, match="sheet 'Sheet', row 7: 'three' in column 'wing'"):
        open_data(path, var="Sheet", columns="wing")


def test_text_under_a_binary_ending_stays_text(tmp_path):
    for name in ("t.xls", "t.mat"):
        pd.DataFrame({"a": [1.5, 4]}).to_csv(tmp_path / name, sep="\t", index=False)
        assert_array_equal(open_data(tmp_path / name)["features"], [[1.5], [4]])


def test_real_files(shared_data, uproot):
    path = shared_data / "wild" / "nanoAOD_2015_CMS_Open_Data_ttbar.root"
    data = open_data(path, columns="Jet_pt[0],MET_pt", id="event")
    tree = uproot.open(path)["Events"].arrays(["Jet_pt", "MET_pt", "event"], library="np")
    leading = [jets[0] if len(jets) else nan for jets in tree["Jet_pt"]]
    assert_array_equal(data["features"], np.c_[leading, tree["MET_pt"]])
    assert_array_equal(data["id"], tree["event"])

    path = shared_data / "wild" / "gammacat.fits.gz"
    table = pytest.importorskip("astropy.table").Table.read(path, unit_parse_strict="silent")
    data = open_data(path, columns="glon,significance", id="common_name", allow_missing=True)
    assert_array_equal(data["features"], np.c_[table["glon"], table["significance"].filled(nan)])
    assert data["id"].values.tolist() == [name.strip() for name in table["common_name"]]
