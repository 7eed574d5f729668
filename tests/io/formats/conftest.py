"""The same rows in every format, each written by that format's own library."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import io, sparse

from shoalkit.io.output import store

ROWS = 60


def records(frame):
    return frame.to_records(index=False)


def write_root(path, frame, kind="mktree"):
    uproot = pytest.importorskip("uproot")
    columns = {name: values.to_numpy() for name, values in frame.items()}
    with uproot.recreate(path) as file:
        tree = getattr(file, kind)("events", {name: v.dtype for name, v in columns.items()})
        for start in range(0, len(frame), 7):
            tree.extend({name: values[start : start + 7] for name, values in columns.items()})


def write_fits(path, frame):
    pytest.importorskip("astropy.table").Table(records(frame)).write(path)


def write_compound(path, frame):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.create_dataset("run/table", data=records(frame), chunks=(7,), compression="gzip")


def write_stream(path, frame):
    table = pa.table(frame)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 7)


def write_excel(path, frame):
    pytest.importorskip("python_calamine")
    frame.to_excel(path, index=False)


def write_anndata(path, frame, form=np.asarray):
    anndata = pytest.importorskip("anndata")
    obs = pd.DataFrame({name: frame[name].to_numpy() for name in ("kind", "event", "w")})
    obs.index = [f"cell{i}" for i in range(len(frame))]
    genes = pd.DataFrame(index=list("abcd"))
    cells = anndata.AnnData(form(frame[list("abcd")].to_numpy()), obs, genes)
    (cells.write_h5ad if path.suffix == ".h5ad" else cells.write_zarr)(path)


def columns_of(frame):
    return {name: values.to_numpy() for name, values in frame.items()}


WRITERS = {
    "t.root": write_root,
    "rntuple.root": lambda path, frame: write_root(path, frame, "mkrntuple"),
    "t.fits": write_fits,
    "t.fits.gz": write_fits,
    "t.h5": write_compound,
    "t.parquet": lambda path, frame: pq.write_table(pa.table(frame), path, row_group_size=7),
    "t.feather": lambda path, frame: frame.to_feather(path, chunksize=7),
    "t.arrow": write_stream,
    "t.xlsx": write_excel,
    "t.h5ad": write_anndata,
    "csr.h5ad": lambda path, frame: write_anndata(path, frame, sparse.csr_matrix),
    "csc.zarr": lambda path, frame: write_anndata(path, frame, sparse.csc_matrix),
    "t.npz": lambda path, frame: np.savez_compressed(path, **columns_of(frame)),
    "t.mat": lambda path, frame: io.savemat(path, columns_of(frame)),
}


@pytest.fixture
def frame():
    """Four features, mostly 0, in two groups; and a column for each role."""
    rng = np.random.default_rng(0)
    kind = np.arange(ROWS) % 2
    values = np.zeros((ROWS, 4))
    values[np.arange(ROWS), kind] = 10 + rng.integers(9, size=ROWS) / 8
    values[::3, 2], values[::5, 3] = 0.5, -0.25
    features = pd.DataFrame(values, columns=list("abcd"))
    return features.assign(kind=kind, event=rng.permutation(ROWS) + 5000, w=1 + kind / 2)


@pytest.fixture(params=WRITERS)
def name(request):
    return request.param


@pytest.fixture
def write(tmp_path):
    def write(name, frame, prefix=""):
        WRITERS[name](path := tmp_path / f"{prefix}{name}", frame)
        return path

    return write


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a few rows count as large data."""
    monkeypatch.setattr(store, "BLOCK_VALUES", 32)


@pytest.fixture
def values():
    def values(data):
        array = data["features"].data
        array = array.compute(scheduler="sync") if hasattr(array, "compute") else array
        return array.toarray() if sparse.issparse(array) else array

    return values
