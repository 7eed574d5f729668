"""AnnData, 10x, LIBSVM, .npz and .mat files, and sparse rows."""

import gzip

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from scipy import io, sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from shoalkit import InputError, open_data
from shoalkit.io.arrays import libsvm, matrix
from shoalkit.io.arrays.screen import check_missing
from shoalkit.io.data import read
from shoalkit.io.options import ReadOptions
from shoalkit.io.sparse import is_sparse

X = sparse.random_array((40, 9), density=0.2, format="csr", rng=0)
X.data = np.ceil(X.data * 50)
DENSE, Y = X.toarray(), np.arange(40) % 3


@pytest.fixture
def h5py():
    return pytest.importorskip("h5py")


def like(data, path, tmp_path):
    """What `predict` reads for a result that was fitted on `data`."""
    centers = data["features"][:1].rename(sample="cluster")
    result = xr.Dataset({"centers": centers}, attrs=data.attrs | {"kind": "kmeans"})
    return read(path, ReadOptions(), lambda: tmp_path, None, result)


@pytest.mark.parametrize("name", ["t.h5ad", "t.zarr"])
def test_anndata_parts(name, tmp_path, values, small_blocks, monkeypatch):
    anndata = pytest.importorskip("anndata")
    monkeypatch.setattr(matrix, "MAX_STRIPE_VALUES", 20)
    obs = pd.DataFrame({"sample": pd.Categorical(["T", "B", None, "T"] * 10)})
    cells = anndata.AnnData(sparse.csr_matrix(X), obs.set_axis([f"c{i}" for i in range(40)]))
    cells.layers["counts"], cells.obsm["X_pca"] = sparse.csc_matrix(2 * X), DENSE[:, :2] + 1
    cells.raw = cells[:, :5].copy()
    (cells.write_h5ad if name == "t.h5ad" else cells.write_zarr)(path := tmp_path / name)
    parts = {None: DENSE, "counts": 2 * DENSE, "obsm/X_pca": DENSE[:, :2] + 1, "raw": DENSE[:, :5]}
    for var, expected in parts.items():
        data = open_data(path, var=var, label="sample")
        assert_array_equal(values(data), expected)
        assert is_sparse(data["features"]) == (var != "obsm/X_pca")
        assert_array_equal(values(like(data, path, tmp_path)), expected)
    assert data["label"].values[:4].tolist() == ["T", "B", "", "T"]
    assert data["id"].values[:2].tolist() == ["c0", "c1"]
    with pytest.raises(InputError, match="takes 'X', 'raw', 'layers/counts', 'obsm/X_pca'"):
        open_data(path, var="umap")


def write_10x(h5py, path, group="matrix"):
    with h5py.File(path, "w") as file:
        stored = file.create_group(group)
        stored.update(data=X.data.astype(np.int32), indices=X.indices, indptr=X.indptr)
        stored.update(shape=[9, 40], barcodes=np.array([f"A{i}" for i in range(40)], "S"))
        stored["features/name" if group == "matrix" else "gene_names"] = np.array(
            [*"abcdefgaz"], "S"
        )
        stored["features/feature_type"] = [b"Gene Expression"] * 8 + [b"Antibody Capture"]
    return path


def test_10x_in_hdf5(h5py, tmp_path, values):
    data = open_data(path := write_10x(h5py, tmp_path / "t.h5"))
    assert_array_equal(values(data), DENSE[:, :8])
    assert (data["id"].values[1], data["feature"].values[-1]) == ("A1", "a.7")
    assert "Antibody Capture" in data.attrs["notes"][0]
    assert_array_equal(values(open_data(path, var="antibody capture")), DENSE[:, 8:])
    assert_array_equal(values(open_data(write_10x(h5py, path, "GRCh38"))), DENSE)


@pytest.mark.parametrize(("array", "value"), [("indices", 9), ("indices", -1), ("indptr", 999)])
def test_damaged_indices_never_reach_a_kernel(array, value, h5py, tmp_path, values):
    with h5py.File(path := write_10x(h5py, tmp_path / "t.h5"), "r+") as file:
        file["matrix"][array][5] = value
    with pytest.raises(InputError, match=r"t\.h5.* is damaged"):
        values(open_data(path))


def test_10x_folder_and_bare_matrix_market(tmp_path, values):
    (folder := tmp_path / "counts").mkdir()
    with gzip.open(folder / "matrix.mtx.gz", "wb") as file:
        io.mmwrite(file, X.T)
    assert_array_equal(values(open_data(folder / "matrix.mtx.gz")), DENSE.T)
    (folder / "barcodes.tsv").write_text("".join(f"A{i}\n" for i in range(40)))
    (folder / "genes.tsv").write_text("".join(f"ENSG{i}\tg{i}\n" for i in range(9)))
    for path in (folder, folder / "matrix.mtx.gz"):
        data = open_data(path, columns="g3,g1")
        assert_array_equal(values(data), DENSE[:, [3, 1]])
        assert data["id"].values[-1] == "A39"


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_in_blocks(zero_based, tmp_path, values, monkeypatch):
    monkeypatch.setattr(libsvm, "BLOCK_BYTES", 100)
    rows = sparse.csr_matrix(DENSE)
    with gzip.open(path := tmp_path / "train.gz", "wb") as file:
        dump_svmlight_file(rows, Y, file, zero_based=zero_based, comment="made up")
    data = open_data(path)
    assert is_sparse(data["features"])
    assert_array_equal(values(data), DENSE)
    assert_array_equal(data["label"], Y)
    assert data["feature"].values[0] == ("0" if zero_based else "1")


def test_libsvm_files_of_unequal_width(tmp_path, values):
    (wide := tmp_path / "wide").write_text("+1 1:2 2:3 3:4\n-1 1:5 2:6 3:7\n")
    (narrow := tmp_path / "narrow.txt").write_bytes(b"\xef\xbb\xbf1 1:8 2:9\r\n\r\n-1\r\n")
    both = open_data([narrow, wide])
    assert not is_sparse(both["features"])  # mostly filled
    assert_array_equal(values(both), [[8, 9, 0], [0, 0, 0], [2, 3, 4], [5, 6, 7]])
    assert_array_equal(values(like(open_data(wide), narrow, tmp_path)), [[8, 9, 0], [0, 0, 0]])


@pytest.mark.parametrize("line", ["1 1:2 3:", "1 3:2 2:1", "1 2:x", "1 4", "1 99999999999:1"])
def test_libsvm_names_a_bad_line(line, tmp_path):
    (path := tmp_path / "t.svm").write_text("1 1:2 2:3\n" * 6 + line)
    with pytest.raises(InputError, match=f"line 7: '{line}'"):
        open_data(path)


def test_times_of_day_are_not_libsvm(tmp_path):
    (path := tmp_path / "t.txt").write_text("1.5 12:30\n4 13:45\n")
    assert_array_equal(open_data(path)["features"], [[1.5], [4]])
    path.write_text("1 1:0.5\n-1 2:0.25\n")
    assert open_data(path)["features"].shape == (2, 2)


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_sparse_npz(form, tmp_path, values, small_blocks):
    sparse.save_npz(path := tmp_path / "t.npz", X.asformat(form))
    data = open_data(path, label=0, weight=1, drop=8, na=DENSE.max(), dtype="float32")
    assert data["features"].data.numblocks == (3, 1)
    assert isinstance(data["features"].data.blocks[1].compute(), sparse.csr_array)
    assert_array_equal(values(data), np.where(DENSE.max() == DENSE, np.nan, DENSE)[:, 2:8])
    assert_array_equal(data["weight"], DENSE[:, 1])


def test_sparse_and_filled_files_are_joined(tmp_path, values):
    sparse.save_npz(tmp_path / "1.npz", sparse.csr_array(DENSE + 1))
    sparse.save_npz(tmp_path / "2.npz", X)
    assert not is_sparse(open_data(tmp_path / "1.npz")["features"])
    assert_array_equal(values(open_data(tmp_path / "*.npz")), np.r_[DENSE + 1, DENSE])


def test_npz_arrays_are_listed_and_pickles_refused(tmp_path):
    np.savez(path := tmp_path / "t.npz", train=DENSE, test=DENSE[:5], y=Y, o=Y.astype(object))
    with pytest.raises(InputError, match="'train', 'test'; say with --var"):
        open_data(path)
    assert_array_equal(open_data(path, var="train", label="y")["label"], Y)
    with pytest.raises(InputError, match=r"'y' has the shape \(40,\)"):
        open_data(path, var="test", label="y")
    with pytest.raises(InputError, match="Object arrays cannot be loaded"):
        open_data(path, var="train", label="o")


def test_mat(tmp_path, values):
    words = np.array(["ab", "c"] * 20, object)
    io.savemat(path := tmp_path / "t.mat", {"S": X, "T": DENSE.T, "y": Y, "words": words, "k": 3})
    data = open_data(path, var="S", label="y", id="words")
    assert is_sparse(data["features"])
    assert_array_equal(values(data), DENSE)
    assert data["id"].values.tolist() == words.tolist()
    data = open_data(path, var="T", feature_dim=0, label="y")
    assert_array_equal(values(data), DENSE)
    assert_array_equal(data["label"], Y)


def test_mat_in_hdf5(h5py, tmp_path, values):
    columns = X.tocsc()
    with h5py.File(path := tmp_path / "t.mat", "w", userblock_size=512) as file:
        file.update(D=DENSE.T, y=Y[None], c=np.array([[97, 98] * 20], np.uint16))
        stored = file.create_group("S")
        stored.update(data=columns.data, ir=columns.indices.astype("u8"), jc=columns.indptr)
        stored.attrs["MATLAB_sparse"] = 40
        for name, item in file.items():
            item.attrs["MATLAB_class"] = np.bytes_("char" if name == "c" else "double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    for var in "DS":
        data = open_data(path, var=var, label="y", id="c")
        assert_array_equal(values(data), DENSE)
        assert_array_equal(data["label"], Y)
        assert data["id"].values[:2].tolist() == ["a", "b"]


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::PendingDeprecationWarning")
def test_real_files(shared_data, values, h5py):
    rows, labels = load_svmlight_file(path := shared_data / "wild" / "heart_scale")
    assert_array_equal((data := open_data(path))["features"], rows.toarray())
    assert_array_equal(data["label"], labels)

    path = shared_data / "wild" / "10x_pbmc68k_reduced.h5ad"
    cells = pytest.importorskip("anndata").read_h5ad(path)
    for var, rows in {
        "X": cells.X,
        "X_pca": cells.obsm["X_pca"],
        "raw": cells.raw.X.toarray(),
    }.items():
        data = open_data(path, var=var, label="bulk_labels")
        assert_array_equal(values(data), rows)
        assert data["label"].values.tolist() == cells.obs["bulk_labels"].tolist()

    data = open_data(path := shared_data / "wild" / "filtered_feature_bc_matrix.h5")
    with h5py.File(path) as file:
        arrays = tuple(file["matrix"][name][:] for name in ("data", "indices", "indptr"))
    assert_array_equal(values(data), sparse.csc_array(arrays, shape=(507, 1107)).T.toarray())


def test_missing_sparse_values_are_counted(tmp_path, small_blocks):
    rows = DENSE.copy()
    rows[:30, 2] = rows[:5, 4] = np.nan
    sparse.save_npz(path := tmp_path / "t.npz", sparse.csr_array(rows))
    with pytest.raises(InputError, match=r"30 of 40 rows, because of .*2.* \(75%\), .*4.* \(12%\)"):
        check_missing(open_data(path)["features"])
