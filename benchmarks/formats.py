"""Reading each format, beside its library's own read of the same values into memory."""

import argparse
import tempfile
from pathlib import Path

import anndata
import dask
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import uproot
from astropy.table import Table
from pyarrow import feather
from python_calamine import CalamineWorkbook
from scipy import io, sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from benchmarks.common import header, mixture, row, timed
from shoalkit import open_data

WIDTH, TEXT_SHARE, SHEET_SHARE = 28, 16, 100  # slow formats get this fraction of the rows


def formats(rows):
    """By file name: what writes it, the bare read, and what makes a matrix of that."""
    X = mixture(rows, WIDTH)
    columns = {f"x{j}": np.ascontiguousarray(X[:, j]) for j in range(WIDTH)}
    records = X.view([(name, X.dtype) for name in columns])[:, 0]
    vectors = pa.table(
        {"v": pa.FixedSizeListArray.from_arrays(X.ravel()[: X.size // 384 * 384], 384)}
    )
    cells, rng = rows * WIDTH // 200, np.random.default_rng(0)
    genes = (np.arange(100) * 200 + rng.integers(200, size=(cells, 100))).ravel().astype(np.int32)
    counts = rng.geometric(0.3, genes.size).astype(np.float32)
    S = sparse.csr_matrix((counts, genes, np.arange(cells + 1) * 100), (cells, 20_000))

    def write_root(path):
        with uproot.recreate(path) as file:
            tree = file.mktree("t", dict.fromkeys(columns, X.dtype))
            for at in range(0, rows, 50_000):
                tree.extend({name: values[at : at + 50_000] for name, values in columns.items()})

    def write_hdf5(path, **datasets):
        with h5py.File(path, "w") as file:
            for name, values in datasets.items():
                file.create_dataset(name, data=values, compression="gzip" if "/" in name else None)

    def write_10x(path):
        arrays = {"data": S.data.astype(np.int32), "indices": S.indices.astype(np.int64)}
        arrays |= {"indptr": S.indptr, "shape": S.shape[::-1]}
        arrays |= {"barcodes": np.arange(cells).astype("S")}
        arrays |= {"features/name": np.arange(20_000).astype("S")}
        arrays |= {"features/feature_type": np.full(20_000, b"Gene Expression")}
        write_hdf5(path, **{f"matrix/{name}": values for name, values in arrays.items()})

    def read_10x(path):
        with h5py.File(path) as file:
            return [file["matrix"][name][:] for name in ("data", "indices", "indptr", "barcodes")]

    def write_anndata(path, matrix):
        data = anndata.AnnData(matrix)
        (data.write_h5ad if path.suffix == ".h5ad" else data.write_zarr)(path)

    def stacked(found):
        return np.column_stack([np.asarray(found[name]) for name in columns])

    def listed(found):
        return found["v"].combine_chunks().flatten().to_numpy().reshape(-1, 384)

    wide, text = X.ravel()[: X.size // 384 * 384].reshape(-1, 384), X[: rows // TEXT_SHARE]
    return {
        "table.parquet": (
            lambda p: pq.write_table(pa.table(columns), p, 2**17),
            pq.read_table,
            stacked,
        ),
        "vectors.parquet": (lambda p: pq.write_table(vectors, p, 2**13), pq.read_table, listed),
        "table.feather": (
            lambda p: feather.write_feather(pa.table(columns), p),
            feather.read_table,
            stacked,
        ),
        "tree.root": (write_root, lambda p: uproot.open(p)["t"].arrays(library="np"), stacked),
        "table.fits": (lambda p: Table(records).write(p), Table.read, stacked),
        "records.h5": (lambda p: write_hdf5(p, t=records), lambda p: h5py.File(p)["t"][:], stacked),
        "array.h5": (lambda p: write_hdf5(p, X=X), lambda p: h5py.File(p)["X"][:], None),
        "dense.h5ad": (lambda p: write_anndata(p, wide), anndata.read_h5ad, None),
        "sparse.h5ad": (lambda p: write_anndata(p, S), anndata.read_h5ad, None),
        "sparse.zarr": (lambda p: write_anndata(p, S), anndata.read_zarr, None),
        "10x.h5": (write_10x, read_10x, None),
        "dense.npz": (lambda p: np.savez(p, X=X), lambda p: np.load(p)["X"], None),
        "sparse.npz": (lambda p: sparse.save_npz(p, S), sparse.load_npz, None),
        "dense.mat": (lambda p: io.savemat(p, {"X": X}), io.loadmat, None),
        "rows.libsvm": (
            lambda p: dump_svmlight_file(text, np.zeros(len(text)), str(p)),
            load_svmlight_file,
            lambda found: found[0].toarray(),
        ),
        "sheet.xlsx": (
            lambda p: pd.DataFrame(records[: rows // SHEET_SHARE]).to_excel(p, index=False),
            lambda p: CalamineWorkbook.from_path(p).get_sheet_by_index(0).to_python(),
            lambda found: np.array(found[1:]),
        ),
    }


def ours(path):
    """Every chunk of the features in memory, as a fit holds them."""
    return dask.persist(open_data(path)["features"].data, scheduler="threads")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="files to time; by default all")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--folder", type=Path, help="keep the files here, for the next run")
    parser.add_argument("--repeats", type=int, default=3, help="the best time counts")
    options = parser.parse_args()
    titles = "file", "MB", "bare read, s", "shoalkit, s", "ratio", "ratio to bare read as a matrix"
    header(f"{options.rows:,} x {WIDTH} values, or fewer in slow formats", *titles)
    with tempfile.TemporaryDirectory() as folder:
        for name, (write, bare, as_matrix) in formats(options.rows).items():
            if options.names and name not in options.names:
                continue
            if not (path := Path(options.folder or folder, name)).exists():
                write(path)
            if not options.repeats:
                continue
            library, found = timed(lambda: bare(path), options.repeats, 2)  # noqa: B023
            more = timed(lambda: as_matrix(found), options.repeats)[0] if as_matrix else 0  # noqa: B023
            seconds = timed(lambda: ours(path), options.repeats, 3)[0]
            size = sum(file.stat().st_size for file in (path, *path.rglob("*")))
            row(
                name,
                round(size / 1e6),
                library,
                seconds,
                seconds / library,
                seconds / (library + more),
            )


if __name__ == "__main__":
    main()
